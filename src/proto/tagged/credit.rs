//! Flow control: how much a sender may push at a receiver that has not asked for it.
//!
//! Every envelope costs one envelope credit. An eager payload costs its length in byte credit as well, unless it is
//! tiny. Byte credit that is out, plus unexpected payloads, never exceeds the budget.
//!
//! The library's own messages have reserved tags, and take their envelopes from a [`ReservedCredit`]. They share the
//! byte credit, because a message that lacks that goes by rendezvous and does not wait.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Error, Result};

/// A payload of up to this length counts as part of its envelope.
pub(super) const FREE_PAYLOAD: usize = 32;
const ENVELOPE_WINDOW: usize = 1024;
/// Fixed by the format, so that it needs no grant.
pub(crate) const RESERVED_WINDOW: usize = 4096;
const RESERVED_BATCH: usize = RESERVED_WINDOW / 4;
const FIRST_WINDOW: usize = 256 << 10;
const SMALLEST_WINDOW: usize = 4 << 10;
const LARGEST_WINDOW: usize = 8 << 20;
/// No version grants or asks for more than this, of bytes or of envelopes.
const MOST_CREDIT: u64 = u32::MAX as u64;

#[inline]
pub(super) fn cost(len: usize) -> usize {
    if len > FREE_PAYLOAD { len } else { 0 }
}

/// Checks an amount of credit that a peer has named.
pub(super) fn in_range(credit: u64, unit: &str) -> Result<usize> {
    if credit > MOST_CREDIT {
        return Err(Error::protocol(format_args!("a credit of {credit} {unit} is out of range")));
    }
    Ok(credit as usize)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Grant {
    pub bytes: usize,
    pub envelopes: usize,
}

impl Grant {
    #[inline]
    fn covers(&self, len: usize) -> bool {
        self.envelopes > 0 && cost(len) <= self.bytes
    }

    #[inline]
    fn spend(&mut self, len: usize) {
        self.envelopes -= 1;
        self.bytes -= cost(len);
    }
}

/// An endpoint's limits. The background thread shares it, so that a new peer can send while the program computes.
pub(crate) struct Budget {
    total: usize,
    free: AtomicUsize,
    pub envelope_cap: usize,
}

impl Budget {
    pub fn new(bytes: usize, envelope_cap: usize) -> Self {
        Self { total: bytes, free: AtomicUsize::new(bytes), envelope_cap }
    }

    /// A new peer's credit. It shrinks as peers come, so that about half of the budget is left to follow demand.
    pub fn first_grant(&self) -> Grant {
        let free = self.free.load(Relaxed);
        let share = (free.saturating_sub(self.total / 2) / 64).clamp(SMALLEST_WINDOW, FIRST_WINDOW);
        Grant { bytes: self.take(share.min(free / 16), 0), envelopes: self.envelope_window() }
    }

    pub fn give_back(&self, bytes: usize) {
        self.free.fetch_add(bytes, Relaxed);
    }

    fn envelope_window(&self) -> usize {
        ENVELOPE_WINDOW.min(self.envelope_cap)
    }

    fn take(&self, wanted: usize, leaving: usize) -> usize {
        let share = |free: usize| wanted.min(free.saturating_sub(leaving));
        self.free.fetch_update(Relaxed, Relaxed, |free| Some(free - share(free))).map_or(0, share)
    }
}

/// A sender's view: what it may still send.
#[derive(Default)]
pub(super) struct Allowance {
    pub left: Grant,
    pub request: CreditRequest,
}

/// Where the sender's request for more byte credit stands.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum CreditRequest {
    #[default]
    NotMade,
    /// For a payload of this length.
    Unanswered(usize),
    /// The answer fell short. What lacks credit goes by rendezvous, until the receiver shows that it is consuming again.
    Denied,
}

impl Allowance {
    #[inline]
    pub fn covers(&self, len: usize) -> bool {
        self.left.covers(len)
    }

    #[inline]
    pub fn spend(&mut self, len: usize) {
        self.left.spend(len);
    }

    pub fn add(&mut self, bytes: u64, envelopes: u64, answer: bool) -> Result<()> {
        self.left.bytes = in_range(bytes.saturating_add(self.left.bytes as u64), "bytes")?;
        self.left.envelopes = in_range(envelopes.saturating_add(self.left.envelopes as u64), "envelopes")?;
        match self.request {
            CreditRequest::Unanswered(len) if answer => {
                self.request = if len <= self.left.bytes { CreditRequest::NotMade } else { CreditRequest::Denied }
            }
            _ if bytes > 0 => self.may_ask_again(),
            _ => {}
        }
        Ok(())
    }

    pub fn may_ask_again(&mut self) {
        if self.request == CreditRequest::Denied {
            self.request = CreditRequest::NotMade;
        }
    }
}

/// A receiver's view: what one peer may still send.
#[derive(Default)]
pub(super) struct Account {
    out: Grant,
    window: Grant,
    /// Credit that was spent on payloads which no longer take memory, and is not yet back in the budget.
    released: usize,
    /// Envelope credit in frames that have not left.
    unsent: usize,
}

impl Account {
    pub fn new(first: Grant) -> Self {
        Self { out: first, window: first, released: 0, unsent: 0 }
    }

    #[inline]
    pub fn covers(&self, len: usize) -> bool {
        self.out.covers(len)
    }

    #[inline]
    pub fn spend(&mut self, len: usize) {
        self.out.spend(len);
    }

    /// For a message whose envelope is paid for elsewhere. False if the credit falls short.
    pub fn spend_bytes(&mut self, len: usize) -> bool {
        self.out.bytes.checked_sub(cost(len)).map(|left| self.out.bytes = left).is_some()
    }

    #[inline]
    pub fn is_low(&self) -> bool {
        self.is_low_on_envelopes() || 2 * self.out.bytes < self.window.bytes
    }

    #[inline]
    pub fn is_low_on_envelopes(&self) -> bool {
        2 * self.out.envelopes <= self.window.envelopes
    }

    /// The peer lacked the credit for `len` bytes.
    pub fn widen(&mut self, len: usize) {
        self.window.bytes = self.window.bytes.max(len).saturating_mul(2).min(LARGEST_WINDOW);
    }

    /// A frame with this much envelope credit has left.
    pub fn grant_left(&mut self, envelopes: usize) {
        self.unsent -= envelopes;
    }

    /// A peer that spent credit without reading it could make the frames that wait for it pile up without end.
    pub fn check_not_ahead(&self) -> Result<()> {
        if self.out.envelopes < self.unsent {
            return Err(Error::protocol("it spent credit that had not been sent to it"));
        }
        Ok(())
    }

    /// Tops the peer's credit up, as far as the budget allows. `withheld` envelopes are left out.
    ///
    /// Unless the peer has `asked`, this grants nothing that is not worth a frame.
    pub fn refill(&mut self, budget: &Budget, withheld: usize, asked: bool) -> Grant {
        self.settle(budget);
        // The window shrinks with the budget, so that a few peers cannot sit on all of it.
        let share = (budget.free.load(Relaxed) + self.out.bytes) / 4;
        self.window.bytes = self.window.bytes.min(share.max(SMALLEST_WINDOW));
        let bytes = budget.take(self.window.bytes.saturating_sub(self.out.bytes), budget.total / 32);
        let envelopes = self.window.envelopes.saturating_sub(withheld).saturating_sub(self.out.envelopes);
        let worth_a_frame = asked || bytes > 0 || self.is_low_on_envelopes();
        let grant = Grant { bytes, envelopes: if worth_a_frame { envelopes } else { 0 } };
        self.out.bytes += grant.bytes;
        self.out.envelopes += grant.envelopes;
        self.unsent += grant.envelopes;
        grant
    }

    /// A payload no longer takes memory. The budget hears in batches, because telling it is a locked instruction.
    #[inline]
    pub fn release(&mut self, cost: usize, budget: &Budget) {
        self.released += cost;
        if self.released > self.window.bytes {
            self.settle(budget);
        }
    }

    fn settle(&mut self, budget: &Budget) {
        budget.give_back(std::mem::take(&mut self.released));
    }

    /// The peer will send no more.
    pub fn close(&mut self, budget: &Budget) {
        budget.give_back(self.out.bytes + self.released);
        *self = Self::default();
    }
}

/// Envelope credit for reserved tags, in both directions. It comes back as the library consumes its messages, whatever
/// the program leaves unreceived.
#[derive(Default)]
pub(super) struct ReservedCredit {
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
