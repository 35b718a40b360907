//! How much credit of one kind a receiver keeps a peer supplied with.
//!
//! A sender runs out when its window is less than it can send in a round trip, and each time it says so the window
//! doubles. So a window follows the link's round trip with no need to measure that.

use super::{Budget, MOST_CREDIT};

/// What all windows of one kind together may have beyond their bases.
pub(crate) struct Pool {
    size: usize,
    /// Answers to requests may take this past the size.
    used: usize,
}

pub(crate) struct Pools {
    pub(super) bytes: Pool,
    pub(super) envelopes: Pool,
}

impl Pools {
    pub fn new(budget: &Budget) -> Self {
        let quarter = |total: usize| Pool { size: (total / 4).min(MOST_CREDIT / 2), used: 0 };
        Self { bytes: quarter(budget.total), envelopes: quarter(budget.envelope_cap) }
    }
}

#[derive(Default)]
pub(super) struct Window {
    /// What the peer may still send, once the frames on their way have reached it.
    pub out: usize,
    /// What a refill brings that up to.
    pub size: usize,
    pub base: usize,
    /// Its part of the pool.
    excess: usize,
    /// What has been granted since the last upkeep.
    turnover: usize,
}

impl Window {
    pub fn new(base: usize) -> Self {
        Self { out: base, size: base, base, excess: 0, turnover: 0 }
    }

    /// The peer has run out, and needs this much at once.
    pub fn widen(&mut self, need: usize) {
        self.size = self.size.max(need).saturating_mul(2);
        self.turnover = usize::MAX;
    }

    /// Keeps the size within `limit`, and its excess within half of what other windows leave of the pool.
    pub fn fit(&mut self, pool: &Pool, limit: usize) {
        let share = pool.size.saturating_sub(pool.used - self.excess) / 2;
        self.size = self.size.clamp(self.base, self.base + share).min(limit);
    }

    pub fn add(&mut self, granted: usize) {
        self.out += granted;
        self.turnover = self.turnover.saturating_add(granted);
    }

    /// Brings the pool up to date.
    pub fn charge(&mut self, pool: &mut Pool) {
        let excess = self.size.max(self.out).saturating_sub(self.base);
        pool.used = pool.used - std::mem::replace(&mut self.excess, excess) + excess;
    }

    /// Goes back to the base if little has been granted since the last call. Gives the credit that the peer may keep,
    /// if it has more.
    pub fn narrow_if_idle(&mut self) -> Option<usize> {
        if std::mem::take(&mut self.turnover) < self.size / 2 {
            self.size = self.size.min(self.base);
        }
        (self.size <= self.base && self.out > self.base).then_some(self.base)
    }

    pub fn has_excess(&self) -> bool {
        self.excess > 0
    }
}
