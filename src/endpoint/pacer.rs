//! How to wait: spin briefly, then yield, then sleep, and less of the first two when cores are short.

use std::time::{Duration, Instant};

use crate::sys::host;

/// The clock is read once in this many spins.
const SPINS_PER_GLANCE: u32 = 64;
const SPIN_FOR: Duration = Duration::from_micros(20);
const YIELD_FOR: Duration = Duration::from_millis(2);
/// A peer takes time to use a long message, and waking from sleep can cost a tenth of that. So long messages earn the
/// next wait more time, about as much as copying them took.
const BYTES_PER_EARNED_NANOSECOND: usize = 4;
const MOST_EARNED: Duration = Duration::from_millis(40);
/// A yield that takes this long may have let another thread run.
const SLOW_YIELD: Duration = Duration::from_nanos(900);
/// A yield that takes this long has given a whole time slice to a thread that does not yield back.
const LOST_SLICE: Duration = Duration::from_micros(700);
/// A sleeper is woken ahead of such a thread, so this many waits then go straight to sleep.
const SLEEPS_AFTER_A_LOST_SLICE: u32 = 16;
const CROWDED: u32 = 8;
const MOST_CONTENTION: u32 = 16;

/// What the endpoint has learnt of its node's load.
#[derive(Default)]
pub(super) struct Pacer {
    /// Rises with each contested yield and falls with each free one.
    contention: u32,
    sleeps_owed: u32,
    yields: u32,
    /// The thread's count, when last read.
    preemptions: i64,
}

/// One stretch of waiting in which nothing has moved.
#[derive(Default)]
pub(super) struct Lull {
    spins: u32,
    since: Option<Instant>,
    /// How long it had lasted at its latest yield.
    yielded_at: Duration,
    yielding: bool,
    earned: Duration,
}

pub(super) enum Pace {
    Spin,
    /// The clock has been read, so a deadline can be checked for free.
    Glanced(Instant),
    Sleep,
}

impl Pacer {
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.contention >= CROWDED
    }

    /// Called after a round that found nothing.
    #[inline(always)]
    pub fn idle(&mut self, lull: &mut Lull) -> Pace {
        lull.spins += 1;
        // A pause delays the quickest replies, and spares a sibling hardware thread during longer waits.
        if lull.since.is_some() {
            std::hint::spin_loop();
        }
        if lull.spins < SPINS_PER_GLANCE && !lull.yielding && !self.is_crowded() {
            Pace::Spin
        } else {
            self.glance(lull)
        }
    }

    #[inline(never)]
    pub fn glance(&mut self, lull: &mut Lull) -> Pace {
        let now = Instant::now();
        let waited = now - *lull.since.get_or_insert(now);
        lull.spins = 0;
        if waited < lull.yielded_at + SPIN_FOR && !lull.yielding && !self.is_crowded() {
            return Pace::Glanced(now);
        }
        if waited >= YIELD_FOR + lull.earned || self.sleeps_owed > 0 {
            self.sleeps_owed = self.sleeps_owed.saturating_sub(1);
            return Pace::Sleep;
        }
        let after = self.give_way(now);
        // A yield delays the next message, so while nobody else wants the core there is a spell of spinning between two.
        (lull.yielded_at, lull.yielding) = (waited, self.contention > 0);
        Pace::Glanced(after)
    }

    /// Puts off the lull's sleep for `long_bytes` that have moved since the last was put off. False if it does not.
    pub fn put_off_sleep(&self, lull: &mut Lull, long_bytes: usize) -> bool {
        lull.earned = Duration::from_nanos((long_bytes / BYTES_PER_EARNED_NANOSECOND) as u64).min(MOST_EARNED);
        !lull.earned.is_zero() && !self.is_crowded()
    }

    /// Yields, learns from how long that took, and returns the time.
    pub fn give_way(&mut self, now: Instant) -> Instant {
        std::thread::yield_now();
        let after = Instant::now();
        self.learn(after - now);
        after
    }

    fn learn(&mut self, took: Duration) {
        self.yields = self.yields.wrapping_add(1);
        // A yield is also slow on a slow machine, so the kernel is asked; seldom, once the answer is plain.
        let is_plain = self.contention == MOST_CONTENTION && !self.yields.is_multiple_of(16);
        if took < SLOW_YIELD {
            self.contention = self.contention.saturating_sub(1);
        } else if is_plain || std::mem::replace(&mut self.preemptions, host::preemptions()) != self.preemptions {
            self.contention = (self.contention + 3).min(MOST_CONTENTION);
        } else {
            self.contention /= 2;
        }
        if took >= LOST_SLICE && self.is_crowded() {
            self.sleeps_owed = SLEEPS_AFTER_A_LOST_SLICE;
        }
    }
}
