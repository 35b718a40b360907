//! The memory for unexpected payloads, out of which all byte credit comes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Grant;

const BASE_ENVELOPES: usize = 1024;
const LARGEST_BASE: usize = 256 << 10;
const SMALLEST_WINDOW: usize = 4 << 10;

/// An endpoint's limits. The background thread shares it, so that a new peer can send while the program computes.
pub(crate) struct Budget {
    pub(super) total: usize,
    /// Neither granted nor taken by a payload.
    free: AtomicUsize,
    /// The sum of the first grants of the peers that have not ended.
    bases: AtomicUsize,
    pub envelope_cap: usize,
}

impl Budget {
    pub fn new(bytes: usize, envelope_cap: usize) -> Self {
        Self { total: bytes, free: AtomicUsize::new(bytes), bases: AtomicUsize::new(0), envelope_cap }
    }

    /// A new peer's credit. It shrinks as peers come, and does not depend on what they have sent.
    pub fn first_grant(&self) -> Grant {
        let (bases, free) = (self.bases.load(Relaxed), self.free.load(Relaxed));
        let share = ((self.total / 8 * 3).saturating_sub(bases) / 32).clamp(SMALLEST_WINDOW, LARGEST_BASE);
        let bytes = self.take(share.min((self.total / 2).saturating_sub(bases) / 8).min(free / 8), 0);
        self.bases.fetch_add(bytes, Relaxed);
        Grant { bytes, envelopes: BASE_ENVELOPES.min(self.envelope_cap) }
    }

    /// Undoes a first grant of which nothing was spent.
    pub fn give_back(&self, bytes: usize) {
        self.forget_base(bytes);
        self.release(bytes);
    }

    pub(super) fn forget_base(&self, bytes: usize) {
        self.bases.fetch_sub(bytes, Relaxed);
    }

    pub(super) fn release(&self, bytes: usize) {
        self.free.fetch_add(bytes, Relaxed);
    }

    /// Up to `wanted` bytes. This and the next leave some for the first grants of peers to come.
    pub(super) fn grant(&self, wanted: usize) -> usize {
        self.take(wanted, self.total / 32)
    }

    /// All of `needed` or nothing, since a part would only lie idle.
    pub(super) fn grant_whole(&self, needed: usize) -> usize {
        let rest = |free: usize| free.checked_sub(needed).filter(|&rest| rest >= self.total / 32);
        self.free.fetch_update(Relaxed, Relaxed, rest).map_or(0, |_| needed)
    }

    /// The widest window for a peer that has `out` already. It narrows as payloads fill the budget, so that the last of
    /// that is not idle as credit.
    pub(super) fn widest_window(&self, out: usize) -> usize {
        ((self.free.load(Relaxed) + out) / 4).max(SMALLEST_WINDOW)
    }

    /// The bytes that are neither free nor in a base, allowing for the batches in which they are released.
    #[cfg(test)]
    pub fn beyond_bases(&self) -> usize {
        (self.total - self.free.load(Relaxed)).saturating_sub(self.bases.load(Relaxed) * 9 / 8)
    }

    #[cfg(any(test, feature = "internals"))]
    pub fn is_whole(&self) -> bool {
        (self.free.load(Relaxed), self.bases.load(Relaxed)) == (self.total, 0)
    }

    fn take(&self, wanted: usize, leaving: usize) -> usize {
        let share = |free: usize| wanted.min(free.saturating_sub(leaving));
        self.free.fetch_update(Relaxed, Relaxed, |free| Some(free - share(free))).map_or(0, share)
    }
}
