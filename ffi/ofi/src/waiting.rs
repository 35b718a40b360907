//! Waiting for a domain: in a blocking call, or on a descriptor in the program's own loop. No sleeper holds the lock.

use std::{
    ffi::c_int,
    os::fd::{AsRawFd, RawFd},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use nix::sys::{
    epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
    eventfd::{EfdFlags, EventFd},
};

use crate::{
    domain::{Domain, lock},
    errno::{Errno, Result},
    state::State,
};

const POLL_FOR: Duration = Duration::from_millis(1);

/// A descriptor that is readable from when it is rung until it is cleared.
pub struct Doorbell(EventFd);

impl Doorbell {
    pub fn new() -> Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?))
    }

    pub fn ring(&self) {
        let _ = self.0.write(1);
    }

    pub fn clear(&self) {
        let _ = self.0.read();
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Each sleeper has a doorbell of its own, so that none can clear another's.
#[derive(Default)]
pub struct Sleepers(Mutex<Vec<Arc<Doorbell>>>);

impl Sleepers {
    #[cold]
    pub fn wake(&self) {
        lock(&self.0).drain(..).for_each(|doorbell| doorbell.ring());
    }

    fn add(&self, doorbell: &Arc<Doorbell>) {
        let mut doorbells = lock(&self.0);
        // Also drops the doorbells of those who have given up.
        doorbells.retain(|other| !Arc::ptr_eq(other, doorbell) && Arc::strong_count(other) > 1);
        doorbell.clear();
        doorbells.push(doorbell.clone());
    }
}

/// When a call with this time-out in milliseconds gives up.
pub fn deadline(timeout: c_int) -> Option<Instant> {
    u64::try_from(timeout).ok().map(|milliseconds| Instant::now() + Duration::from_millis(milliseconds))
}

/// Sleeps until a descriptor is readable or the deadline passes. False if a signal came first.
pub fn sleep(descriptors: &[RawFd], deadline: Option<Instant>) -> bool {
    let mut polled: Vec<_> =
        descriptors.iter().map(|&fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000));
    let timeout = left.map_or(-1, |left| c_int::try_from(left).unwrap_or(c_int::MAX));
    // SAFETY: the list is as long as is said. Another thread may close an endpoint, which only ends the sleep.
    unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as libc::nfds_t, timeout) >= 0 }
}

enum Round<T> {
    Found(T),
    Busy,
    Idle { should_yield: bool },
    Armed(Vec<RawFd>),
}

impl Domain {
    /// Makes progress until `look` finds something. `None` if the deadline or a signal comes first.
    pub fn wait<T>(&self, deadline: Option<Instant>, mut look: impl FnMut(&mut State) -> Option<T>) -> Option<T> {
        let (mut doorbell, mut busy_at) = (None, Instant::now());
        loop {
            let now = Instant::now();
            let is_tired = now - busy_at >= POLL_FOR;
            match self.without_waking(|state| self.round(state, is_tired, &mut doorbell, &mut look)) {
                Round::Found(found) => return Some(found),
                _ if deadline.is_some_and(|deadline| now >= deadline) => return None,
                Round::Busy => busy_at = now,
                Round::Idle { should_yield: true } => self.give_way(),
                Round::Idle { should_yield: false } => std::hint::spin_loop(),
                Round::Armed(descriptors) if sleep(&descriptors, deadline) => {}
                Round::Armed(_) => return None,
            }
        }
    }

    /// A round that finds nothing leaves the endpoints armed if they were, or sleepers would wake each other for ever.
    fn round<T>(
        &self,
        state: &mut State,
        is_tired: bool,
        doorbell: &mut Option<Arc<Doorbell>>,
        look: &mut impl FnMut(&mut State) -> Option<T>,
    ) -> Round<T> {
        let moved = state.progress();
        let should_sleep = !moved && (is_tired || state.is_armed);
        if should_sleep && doorbell.is_none() {
            *doorbell = Doorbell::new().ok().map(Arc::new);
        }
        // Before the look, as `fi_cq_signal` takes no lock.
        let doorbell = doorbell.as_ref().filter(|_| should_sleep).inspect(|doorbell| self.sleepers.add(doorbell));
        let round = match (look(state), doorbell) {
            (Some(found), _) => Round::Found(found),
            (None, Some(doorbell)) if state.arm() => {
                let endpoints = state.descriptors().map(|descriptor| descriptor.as_raw_fd());
                return Round::Armed(endpoints.chain([doorbell.descriptor()]).collect());
            }
            (None, _) if moved || should_sleep => Round::Busy,
            (None, _) => Round::Idle { should_yield: state.has_idled() },
        };
        self.wake_sleepers(state);
        round
    }
}

/// The descriptor of a queue or counter that was opened with `FI_WAIT_FD`.
pub struct WaitObject {
    epoll: Epoll,
    doorbell: Arc<Doorbell>,
}

impl WaitObject {
    pub fn new() -> Result<Self> {
        let (epoll, doorbell) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, Doorbell::new()?);
        epoll.add(&doorbell.0, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Self { epoll, doorbell: Arc::new(doorbell) })
    }

    pub fn descriptor(&self) -> RawFd {
        self.epoll.0.as_raw_fd()
    }

    /// Makes it safe to sleep on the descriptor, unless the object `is_ready` or something has just moved.
    pub fn arm(&self, domain: &Domain, is_ready: impl FnOnce(&mut State) -> bool) -> Result {
        domain.without_waking(|state| {
            domain.sleepers.add(&self.doorbell);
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
