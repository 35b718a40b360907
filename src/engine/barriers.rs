//! How often an endpoint may call `membarrier`, which interrupts every running process of the node that uses nearwire.

use std::time::Duration;

/// The calls that are allowed: one in this time, and a burst of that many at once.
pub(crate) const BARRIER_EVERY: Duration = Duration::from_millis(50);
pub(crate) const BARRIER_BURST: u32 = 32;

#[derive(Default)]
pub(super) struct BarrierBudget {
    /// When the calls so far will have been paid off.
    paid_at: Duration,
}

impl BarrierBudget {
    pub fn spend(&mut self, now: Duration) {
        // Peers of release 1 overdraw it.
        self.paid_at = (self.paid_at.max(now) + BARRIER_EVERY).min(now + BARRIER_BURST * BARRIER_EVERY);
    }

    pub fn allows_one(&self, now: Duration) -> bool {
        self.paid_at + BARRIER_EVERY <= now + BARRIER_BURST * BARRIER_EVERY
    }
}
