//! The bound on the work of one call: each step of a round stops once it has copied a quantum.

/// Long enough that a step's fixed costs vanish, and short enough to take well under a millisecond.
pub(crate) const QUANTUM: usize = 1 << 20;

/// Counts the bytes that the protocols have copied.
#[derive(Default)]
pub(crate) struct Meter(usize);

/// The meter's reading when a step began.
#[derive(Clone, Copy)]
pub(crate) struct Quota(usize);

impl Meter {
    #[inline(always)]
    pub fn add(&mut self, bytes: usize) {
        self.0 = self.0.wrapping_add(bytes);
    }

    /// The count so far, which wraps around.
    #[inline(always)]
    pub fn total(&self) -> usize {
        self.0
    }

    #[inline(always)]
    pub fn quota(&self) -> Quota {
        Quota(self.0)
    }

    #[inline(always)]
    pub fn since(&self, quota: Quota) -> usize {
        self.0.wrapping_sub(quota.0)
    }

    #[inline(always)]
    pub fn has_spent(&self, quota: Quota) -> bool {
        self.since(quota) >= QUANTUM
    }
}
