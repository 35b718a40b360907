//! When to scan the links that are not polled. A scan takes a system call, so it comes once in many rounds.

use std::time::Duration;

/// A scan is due when rounds and calls have added up to this, or rounds in a row that found nothing to the second.
pub(super) const WEIGHT_PER_SCAN: u32 = 4096;
const IDLE_WEIGHT_PER_SCAN: u32 = 256;
/// Rule 5: of calls that make no round, one in this many is made to.
const CALLS_PER_SCAN: u32 = 256;
const COUNTS_PER_CLOCK_READING: u32 = 16;
const UPKEEP_EVERY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Cadence {
    weight: u32,
    idle_weight: u32,
    counts: u32,
    last_scan: Duration,
    last_upkeep: Duration,
}

impl Cadence {
    /// Counts a call that may finish with no round. True if it must make one.
    #[inline(always)]
    pub fn count_call(&mut self) -> bool {
        self.weight += WEIGHT_PER_SCAN / CALLS_PER_SCAN;
        self.weight >= WEIGHT_PER_SCAN
    }

    /// Counts a round, and says whether a scan is due.
    #[inline(always)]
    pub fn count_round(&mut self, weight: u32, moved: bool) -> bool {
        self.weight += weight;
        self.idle_weight = if moved { 0 } else { self.idle_weight + weight };
        self.weight >= WEIGHT_PER_SCAN || self.idle_weight >= IDLE_WEIGHT_PER_SCAN
    }

    /// True once in a few times, when the clock may be read.
    #[inline(always)]
    pub fn may_read_clock(&mut self) -> bool {
        self.counts = self.counts.wrapping_add(1);
        self.counts.is_multiple_of(COUNTS_PER_CLOCK_READING)
    }

    /// Makes a scan due if the clock has ticked since the last, and says so. A program that works long between its
    /// calls would take seconds to count enough of them.
    #[inline]
    pub fn note_time(&mut self, now: Duration) -> bool {
        let has_ticked = now != self.last_scan;
        if has_ticked {
            self.weight = WEIGHT_PER_SCAN;
        }
        has_ticked
    }

    /// Notes a scan, and says whether upkeep is due too.
    pub fn scan(&mut self, now: Duration) -> bool {
        (self.weight, self.idle_weight, self.last_scan) = (0, 0, now);
        let is_due = now.saturating_sub(self.last_upkeep) >= UPKEEP_EVERY;
        if is_due {
            self.last_upkeep = now;
        }
        is_due
    }
}
