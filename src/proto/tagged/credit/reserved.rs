//! The envelopes of the library's own messages.

use super::in_range;
use crate::Result;

/// Fixed by the format, so that it needs no grant.
pub(crate) const RESERVED_WINDOW: usize = 4096;
const RESERVED_BATCH: usize = RESERVED_WINDOW / 4;

/// Envelope credit for reserved tags, in both directions. It comes back as the library consumes its messages, whatever
/// the program leaves unreceived.
#[derive(Default)]
pub(crate) struct ReservedCredit {
    /// What this side may still send.
    pub allowance: usize,
    /// What the peer may still send.
    out: usize,
    /// Credit in frames that have not left.
    unsent: usize,
    /// The peer's messages that wait here.
    pub waiting: usize,
}

impl ReservedCredit {
    pub fn new() -> Self {
        Self { allowance: RESERVED_WINDOW, out: RESERVED_WINDOW, unsent: 0, waiting: 0 }
    }

    pub fn add(&mut self, envelopes: u64) -> Result<()> {
        self.allowance = in_range(envelopes.saturating_add(self.allowance as u64), "envelopes")?;
        Ok(())
    }

    /// Books a message of the peer's. False if it had no credit.
    pub fn spend(&mut self) -> bool {
        self.out.checked_sub(1).map(|left| self.out = left).is_some()
    }

    /// The credit to give back now, if that is worth a frame.
    pub fn refill(&mut self) -> Option<usize> {
        let consumed = RESERVED_WINDOW.saturating_sub(self.out + self.unsent + self.waiting);
        (consumed >= RESERVED_BATCH).then(|| {
            self.unsent += consumed;
            consumed
        })
    }

    /// A frame with this much credit has left.
    pub fn grant_left(&mut self, envelopes: usize) {
        (self.unsent, self.out) = (self.unsent - envelopes, self.out + envelopes);
    }
}
