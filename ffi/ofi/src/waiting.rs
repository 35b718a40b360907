//! Waiting for a domain: in a blocking call, or on a descriptor in the program's own loop. No sleeper holds the lock.
//!
//! 1. A thread adds its doorbell to the sleepers before its last look. So whatever another thread does after that look
//!    rings the doorbell.
//! 2. A round disarms the endpoints that others sleep on. If it finds something, it wakes them. If not, its thread arms
//!    the endpoints again and sleeps too, or sleepers would wake each other for ever.
//! 3. A thread that leaves its wait wakes the sleepers, as it may have disarmed their endpoints.

use std::{
    os::fd::{AsRawFd, RawFd},
    sync::Arc,
    time::{Duration, Instant},
};

use nearwire::internals::wait::{Stop, Waiter, above_standard_streams, wait};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use crate::{
    domain::Domain,
    errno::{Errno, Result},
    sleep::{Doorbell, Moment, sleep_on},
    state::State,
};

/// How long a blocking call polls in vain before it sleeps.
const POLL_FOR: Duration = Duration::from_millis(1);
/// An endpoint that declines to be armed this often in a row, with nothing to report, cannot be armed at all.
const MOST_DECLINED: u32 = 64;
/// How often such an endpoint is polled.
const UNARMED_SLEEP: Duration = Duration::from_millis(1);

/// The steps of one thread's wait for a domain.
pub struct Poller<'a> {
    domain: &'a Domain,
    doorbell: Option<Arc<Doorbell>>,
    idle_since: Option<Instant>,
    /// Whether the latest round found nothing, and disarmed the endpoints under a sleeper.
    must_arm: bool,
    should_yield: bool,
    declined: u32,
}

impl<'a> Poller<'a> {
    /// With no doorbell, it makes one when it first has to sleep.
    pub fn new(domain: &'a Domain, doorbell: Option<Arc<Doorbell>>) -> Self {
        Self { domain, doorbell, idle_since: None, must_arm: false, should_yield: false, declined: 0 }
    }

    pub fn round(&mut self) -> bool {
        self.domain.without_waking(|state| {
            let moved = state.progress();
            if moved {
                self.domain.wake_sleepers(state);
                (self.idle_since, self.declined) = (None, 0);
            }
            (self.must_arm, self.should_yield) = (state.has_sleepers, state.has_idled());
            moved
        })
    }

    /// Joins the sleepers, if it is time to sleep after polling in vain for `patience`.
    pub fn joins_sleepers(&mut self, patience: Duration) -> bool {
        let now = Instant::now();
        if !self.must_arm && now - *self.idle_since.get_or_insert(now) < patience {
            return false;
        }
        if self.doorbell.is_none() {
            self.doorbell = Doorbell::new().ok().map(Arc::new);
        }
        if let Some(doorbell) = &self.doorbell {
            self.domain.without_waking(|state| self.domain.add_sleeper(state, doorbell));
        }
        true
    }

    /// Polls for the whole of its patience again before it next sleeps.
    pub fn renew_patience(&mut self) {
        self.idle_since = None;
    }

    /// Ends the wait (rule 3).
    pub fn leave(&self) {
        self.domain.with(|_| ());
    }

    /// Arms the endpoints, and gives what to sleep on and until when. `None` if something has moved instead.
    pub fn arm(&mut self, deadline: Option<Moment>) -> Option<(Vec<RawFd>, Option<Moment>)> {
        let doorbell = self.doorbell.as_ref().map_or(-1, |doorbell| doorbell.descriptor());
        self.domain.without_waking(|state| {
            // Another thread's call may have ended an operation since the last round, which arming would not notice.
            let moved = state.progress();
            if !moved && doorbell >= 0 && state.arm() {
                self.declined = 0;
                let endpoints = state.descriptors().map(|descriptor| descriptor.as_raw_fd());
                return Some((endpoints.chain([doorbell]).collect(), deadline));
            }
            self.declined = if moved { 0 } else { self.declined.saturating_add(1) };
            if self.declined >= MOST_DECLINED {
                return Some((vec![doorbell], deadline.into_iter().chain([Moment::now() + UNARMED_SLEEP]).min()));
            }
            self.domain.wake_sleepers(state);
            self.idle_since = None;
            None
        })
    }
}

/// A thread of the program, in a blocking call.
struct Caller<'a> {
    poller: Poller<'a>,
    has_polled: bool,
    took_a_signal: bool,
}

impl Waiter for Caller<'_> {
    fn round(&mut self) -> bool {
        self.has_polled = true;
        self.poller.domain.note_poll();
        self.poller.round()
    }

    fn rounds_per_pause(&mut self) -> u32 {
        1
    }

    fn pause(&mut self, moved: bool, deadline: Option<Moment>) -> bool {
        if moved || deadline.is_some_and(Moment::has_passed) {
            return false;
        }
        if self.poller.joins_sleepers(POLL_FOR) {
            return true;
        }
        if self.poller.should_yield {
            self.poller.domain.give_way()
        } else {
            std::hint::spin_loop()
        }
        false
    }

    fn sleep(&mut self, deadline: Option<Moment>) {
        self.took_a_signal =
            self.poller.arm(deadline).is_some_and(|(descriptors, until)| !sleep_on(&descriptors, until));
    }

    fn is_interrupted(&mut self) -> bool {
        self.took_a_signal
    }
}

impl Domain {
    /// Makes progress until `look` finds something, the deadline passes or a signal comes.
    pub fn wait<T>(
        &self,
        deadline: Option<Moment>,
        mut look: impl FnMut(&mut State) -> Option<T>,
    ) -> std::result::Result<T, Stop> {
        let mut caller = Caller { poller: Poller::new(self, None), has_polled: false, took_a_signal: false };
        let found = wait(&mut caller, deadline, |caller| {
            // A program whose waits never have to wait must still serve its peers.
            caller.has_polled.then_some(())?;
            self.without_waking(|state| look(state).inspect(|_| self.wake_sleepers(state)))
        });
        found.inspect_err(|_| caller.poller.leave())
    }
}

/// The descriptor of a queue or counter that was opened with `FI_WAIT_FD`.
pub struct WaitObject {
    epoll: Epoll,
    doorbell: Arc<Doorbell>,
}

impl WaitObject {
    pub fn new() -> Result<Self> {
        let (epoll, doorbell) =
            (Epoll(above_standard_streams(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?.0)?), Doorbell::new()?);
        epoll.add(&doorbell, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Self { epoll, doorbell: Arc::new(doorbell) })
    }

    pub fn descriptor(&self) -> RawFd {
        self.epoll.0.as_raw_fd()
    }

    /// Makes it safe to sleep on the descriptor, unless the object `is_ready` or something has just moved.
    pub fn arm(&self, domain: &Domain, is_ready: impl FnOnce(&mut State) -> bool) -> Result {
        domain.note_poll();
        domain.without_waking(|state| {
            domain.add_sleeper(state, &self.doorbell);
            if state.progress() | is_ready(state) || !state.arm() {
                domain.wake_sleepers(state);
                return Err(Errno::AGAIN);
            }
            state.descriptors().try_for_each(|endpoint| {
                match self.epoll.add(endpoint, EpollEvent::new(EpollFlags::EPOLLIN, 0)) {
                    Err(nix::Error::EEXIST) => Ok(()),
                    added => Ok(added?),
                }
            })
        })
    }
}
