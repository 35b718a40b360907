//! Waiting, in the library or in the program's own event loop.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use super::{
    Endpoint,
    pacer::{Lull, Pace},
};
use crate::sys::host::coarse_now;

/// A sleeper that holds a lane wakes this often, to give it back once it has lain idle.
const TRIM_EVERY: Duration = Duration::from_millis(600);
const NAP_WITHOUT_BARRIER: Duration = Duration::from_millis(2);
/// While other traffic keeps a wait busy, its deadline is checked once in this many rounds.
const BUSY_ROUNDS_PER_GLANCE: u32 = 16;

impl Endpoint {
    /// Prepares for the program to sleep on the endpoint's [descriptor](Self::as_fd).
    ///
    /// If this returns true, the descriptor becomes readable as soon as there is anything to do. If it returns false,
    /// something has just moved: look for completions, and arm again. Any other call on the endpoint undoes the arming.
    /// Completions that are already waiting do not make the descriptor readable. Watch it level-triggered.
    pub fn arm(&mut self) -> bool {
        // The program's sleep has no time limit of ours to make up for a barrier that has failed.
        self.announce_sleep() && !self.links.may_miss_wakeups
    }

    fn announce_sleep(&mut self) -> bool {
        if self.birth.is_inherited() || self.round() || self.pull_all_that_wait() {
            return false;
        }
        let mut blocked = self.proto.pending().to_vec();
        blocked.sort_unstable();
        for &index in &blocked {
            self.links.heat(index);
            self.links.watch_for_room(index);
        }
        let hot = self.links.hot.clone();
        self.links.announce_naps(&hot, &blocked, self.common.has_barrier);
        if self.serve_cards() | self.serve_hot_links() {
            self.links.disarm();
            return false;
        }
        let cooled: foldhash::HashSet<u32> = hot.into_iter().filter(|&index| self.may_cool(index)).collect();
        self.links.cool(|index, _| cooled.contains(&index));
        self.links.armed = true;
        true
    }

    /// A sleeper cannot tell that a sender has stalled, so it takes what it can first.
    fn pull_all_that_wait(&mut self) -> bool {
        let waiting: Vec<u32> = self.links.hot.iter().copied().filter(|&index| self.proto.could_pull(index)).collect();
        let moved = waiting.into_iter().fold(false, |moved, index| moved | self.pull_stalled(index));
        if moved {
            self.settle();
        }
        moved
    }

    /// Makes progress until `is_done`, and says whether that came before the deadline.
    #[inline(always)]
    pub(super) fn wait_until(&mut self, deadline: Option<Instant>, mut is_done: impl FnMut(&mut Self) -> bool) -> bool {
        let (mut lull, mut busy_rounds) = (Lull::default(), 0u32);
        while !is_done(self) {
            let now = if self.turn() {
                (lull, busy_rounds) = (Lull::default(), busy_rounds.wrapping_add(1));
                if deadline.is_none() || !busy_rounds.is_multiple_of(BUSY_ROUNDS_PER_GLANCE) {
                    continue;
                }
                Instant::now()
            } else {
                match self.pacer.idle(&mut lull) {
                    Pace::Spin => continue,
                    Pace::Glanced(now) => now,
                    Pace::Sleep => self.sleep(deadline, &mut lull),
                }
            };
            self.proto.prefers_pull = self.pacer.is_crowded();
            if deadline.is_some_and(|deadline| now >= deadline) {
                self.progress();
                return is_done(self);
            }
        }
        true
    }

    /// The one copy of a round's code that all waits share.
    #[inline(never)]
    pub(super) fn turn(&mut self) -> bool {
        self.round()
    }

    /// Arms the endpoint, and gives the longest that it may sleep if there is a limit. `None` if something moved instead.
    pub(super) fn prepare_to_sleep(&mut self) -> Option<Option<Duration>> {
        let trim = self.links.trim(coarse_now()).then_some(TRIM_EVERY);
        let is_armed = self.announce_sleep();
        let nap = self.links.may_miss_wakeups.then_some(NAP_WITHOUT_BARRIER);
        is_armed.then(|| trim.into_iter().chain(nap).min())
    }

    /// Returns the time of waking.
    #[cold]
    fn sleep(&mut self, deadline: Option<Instant>, lull: &mut Lull) -> Instant {
        if self.pacer.put_off_sleep(lull, std::mem::take(&mut self.proto.long_bytes)) {
            return Instant::now();
        }
        let moved = self.prepare_to_sleep().is_none_or(|limit| {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            self.serve_ready_links(left.into_iter().chain(limit).min())
        });
        if moved {
            *lull = Lull::default();
        }
        Instant::now()
    }
}

/// A descriptor for `poll` or `epoll`, to be used with [`Endpoint::arm`].
impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.links.poller.as_fd()
    }
}
