//! When to look at the links that are not polled. A look takes a system call, so it comes once in many rounds.

use std::time::Duration;

/// A look is due when rounds and calls have added up to this, or rounds in a row that found nothing to the second.
pub(super) const WEIGHT_PER_LOOK: u32 = 4096;
const IDLE_WEIGHT_PER_LOOK: u32 = 256;
/// Rule 5: of calls that make no round, one in this many is made to.
const CALLS_PER_LOOK: u32 = 256;
const COUNTS_PER_CLOCK_READING: u32 = 16;
const UPKEEP_EVERY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Cadence {
    weight: u32,
    idle_weight: u32,
    counts: u32,
    last_look: Duration,
    last_upkeep: Duration,
}

impl Cadence {
    /// Counts a call that may finish with no round. True if it must make one.
    #[inline(always)]
    pub fn count_call(&mut self) -> bool {
        self.weight += WEIGHT_PER_LOOK / CALLS_PER_LOOK;
        self.weight >= WEIGHT_PER_LOOK
    }

    /// Counts a round, and says whether a look is due.
    #[inline(always)]
    pub fn count_round(&mut self, weight: u32, moved: bool) -> bool {
        self.weight += weight;
        self.idle_weight = if moved { 0 } else { self.idle_weight + weight };
        self.weight >= WEIGHT_PER_LOOK || self.idle_weight >= IDLE_WEIGHT_PER_LOOK
    }

    /// True once in a few times, when the clock may be read.
    #[inline(always)]
    pub fn may_read_clock(&mut self) -> bool {
        self.counts = self.counts.wrapping_add(1);
        self.counts.is_multiple_of(COUNTS_PER_CLOCK_READING)
    }

    /// Makes a look due if the clock has ticked since the last, and says so. A program that works long between its
    /// calls would take seconds to count enough of them.
    #[inline]
    pub fn note_time(&mut self, now: Duration) -> bool {
        let has_ticked = now != self.last_look;
        if has_ticked {
            self.weight = WEIGHT_PER_LOOK;
        }
        has_ticked
    }

    /// Notes a look, and says whether upkeep is due too.
    pub fn look(&mut self, now: Duration) -> bool {
        (self.weight, self.idle_weight, self.last_look) = (0, 0, now);
        let is_due = now.saturating_sub(self.last_upkeep) >= UPKEEP_EVERY;
        if is_due {
            self.last_upkeep = now;
        }
        is_due
    }
}
