//! The pace of a wait: spin briefly, then yield, then sleep, and less of the first two when cores are short.

use std::time::{Duration, Instant};

use crate::sys::host;

/// The clock is read once in this many rounds.
const ROUNDS_PER_PAUSE: u32 = 64;
const SPIN_FOR: Duration = Duration::from_micros(20);
const YIELD_FOR: Duration = Duration::from_millis(2);
/// Sleeping and waking cost about this much, so even a waiter that should spare its core stays awake this long.
pub(crate) const COST_OF_SLEEP: Duration = Duration::from_micros(50);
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
const OVERSUBSCRIBED: u32 = 8;
const MOST_CONTENTION: u32 = 16;

/// What a thread has learnt of its node's load.
#[derive(Default)]
pub(crate) struct Pacer {
    /// Rises with each contested yield and falls with each free one.
    contention: u32,
    sleeps_owed: u32,
    yields: u32,
    /// The thread's count, when last read.
    preemptions: i64,
}

/// One stretch of waiting in which nothing has moved.
#[derive(Default)]
pub(crate) struct Idle {
    since: Option<Instant>,
    /// How long it had lasted at its latest yield.
    yielded_at: Duration,
    is_yielding: bool,
    earned: Duration,
}

impl Idle {
    /// A hint to the CPU before a round. It would delay the quickest replies, so it starts with the first pause.
    #[inline(always)]
    pub fn relax(&self) {
        if self.since.is_some() {
            std::hint::spin_loop();
        }
    }

    /// How long the stretch has lasted, counted from the first time that this was asked.
    pub fn length(&mut self, now: Instant) -> Duration {
        now - *self.since.get_or_insert(now)
    }
}

impl Pacer {
    /// Whether more threads want to run than there are cores.
    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        self.contention >= OVERSUBSCRIBED
    }

    #[inline(always)]
    pub fn rounds_per_pause(&self, idle: &Idle) -> u32 {
        if idle.is_yielding || self.is_oversubscribed() { 1 } else { ROUNDS_PER_PAUSE }
    }

    /// Yields if that is due. True if it is time to sleep instead.
    #[inline(never)]
    pub fn pause(&mut self, idle: &mut Idle) -> bool {
        let now = Instant::now();
        let waited = idle.length(now);
        if waited < idle.yielded_at + SPIN_FOR && !idle.is_yielding && !self.is_oversubscribed() {
            return false;
        }
        if waited >= YIELD_FOR + idle.earned || self.sleeps_owed > 0 {
            self.sleeps_owed = self.sleeps_owed.saturating_sub(1);
            return true;
        }
        self.give_way(now);
        // A yield delays the next message, so while nobody else wants the core there is a spell of spinning between two.
        (idle.yielded_at, idle.is_yielding) = (waited, self.contention > 0);
        false
    }

    /// Puts off sleep for `long_bytes` that have moved since it was last put off. False if it does not.
    pub fn put_off_sleep(&self, idle: &mut Idle, long_bytes: usize) -> bool {
        idle.earned = Duration::from_nanos((long_bytes / BYTES_PER_EARNED_NANOSECOND) as u64).min(MOST_EARNED);
        !idle.earned.is_zero() && !self.is_oversubscribed()
    }

    /// Yields if the core is shared with threads that yield it back. False if it is not, and the wait loop must take over.
    #[inline(never)]
    pub fn pass_turn(&mut self) -> bool {
        let takes_turns = self.is_oversubscribed() && self.sleeps_owed == 0;
        if takes_turns {
            self.give_way(Instant::now());
        }
        takes_turns
    }

    /// Yields, and learns from how long that took.
    pub fn give_way(&mut self, now: Instant) {
        std::thread::yield_now();
        self.learn(now.elapsed());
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
        if took >= LOST_SLICE && self.is_oversubscribed() {
            self.sleeps_owed = SLEEPS_AFTER_A_LOST_SLICE;
        }
    }
}
