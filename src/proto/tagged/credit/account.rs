//! A receiver's view: what one peer may still send.

use super::{Budget, Grant, MOST_CREDIT, Pools, cost, window::Window};
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Account {
    bytes: Window,
    envelopes: Window,
    /// Credit that was spent on payloads which no longer take memory, and is not yet back in the budget.
    released: usize,
    /// Envelope credit in frames that have not left.
    unsent: usize,
    /// Whether the answer to a request has not left.
    is_answering: bool,
    /// The bytes in the last answer, unless the peer has cancelled its request.
    answered: Option<usize>,
    /// Whether a recall has had no answer.
    is_recalling: bool,
}

/// The unexpected messages that count against the cap on envelopes.
#[derive(Clone, Copy)]
pub(super) struct Waiting {
    pub in_all: usize,
    pub from_peer: usize,
}

/// The payloads for which a peer has asked for credit.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub next: usize,
    pub behind: usize,
}

impl Account {
    pub fn new(first: Grant) -> Self {
        Self { bytes: Window::new(first.bytes), envelopes: Window::new(first.envelopes), ..Self::default() }
    }

    #[inline]
    pub fn covers(&self, len: usize) -> bool {
        self.envelopes.out > 0 && cost(len) <= self.bytes.out
    }

    #[inline]
    pub fn spend(&mut self, len: usize) {
        self.envelopes.out -= 1;
        self.bytes.out -= cost(len);
    }

    /// For a message whose envelope is paid for elsewhere. False if the credit falls short.
    pub fn spend_bytes(&mut self, len: usize) -> bool {
        self.bytes.out.checked_sub(cost(len)).map(|left| self.bytes.out = left).is_some()
    }

    #[inline]
    pub(super) fn is_low(&self) -> bool {
        self.is_low_on_envelopes() || self.is_low_on_bytes()
    }

    #[inline]
    fn is_low_on_bytes(&self) -> bool {
        2 * self.bytes.out < self.bytes.size
    }

    #[inline]
    pub(super) fn is_low_on_envelopes(&self) -> bool {
        2 * self.envelopes.out <= self.envelopes.size
    }

    /// The peer lacks the credit for `len` bytes. A refill must follow.
    pub(super) fn hear_request(&mut self, len: usize) -> Result<()> {
        if std::mem::replace(&mut self.is_answering, true) {
            return Err(Error::protocol("it asked for credit again before it had its answer"));
        }
        self.bytes.widen(len);
        Ok(())
    }

    /// The peer will ignore the bytes in the last answer, so they are free at once. A refill must follow.
    pub(super) fn cancel_request(&mut self) -> Result<()> {
        let bytes = self.answered.take().filter(|&bytes| bytes <= self.bytes.out);
        let bytes = bytes.ok_or_else(|| Error::protocol("it cancelled a request for credit that is not open"))?;
        self.bytes.out -= bytes;
        self.released += bytes;
        Ok(())
    }

    /// The peer has run out of envelopes. A refill must follow.
    pub(super) fn widen_envelopes(&mut self) {
        self.envelopes.widen(0);
    }

    /// A frame with this much envelope credit has left.
    pub(super) fn grant_left(&mut self, envelopes: usize, is_answer: bool) {
        self.unsent -= envelopes;
        self.is_answering &= !is_answer;
    }

    /// A peer that spent credit without reading it could make the frames that wait for it pile up without end.
    pub fn check_not_ahead(&self) -> Result<()> {
        if self.envelopes.out < self.unsent {
            return Err(Error::protocol("it spent credit that had not been sent to it"));
        }
        Ok(())
    }

    /// Tops the peer's credit up to its windows, or to the bytes that it has `asked` for, as far as the limits allow.
    ///
    /// Unless the peer has asked, this grants nothing that is not worth a frame.
    pub(super) fn refill(
        &mut self,
        budget: &Budget,
        pools: &mut Pools,
        waiting: Waiting,
        asked: Option<Need>,
    ) -> Grant {
        self.settle(budget);
        let (before, widest) = (self.bytes.out, budget.widest_window(self.bytes.out));
        self.bytes.fit(&pools.bytes, widest);
        self.bytes.add(budget.grant(self.bytes.size.saturating_sub(before)));
        if let Some(Need { next, behind }) = asked {
            self.bytes.add(budget.grant_whole(next.saturating_sub(self.bytes.out)));
            if next + behind <= widest {
                self.bytes.add(budget.grant_whole((next + behind).saturating_sub(self.bytes.out)));
            }
            // So that spending it brings the refill which gives the pool its part back.
            self.bytes.size = self.bytes.size.max(self.bytes.out);
            self.answered = Some(self.bytes.out - before);
        }
        let bytes = self.bytes.out - before;

        let below_cap = budget.envelope_cap.saturating_sub(waiting.in_all);
        self.envelopes.fit(&pools.envelopes, self.envelopes.base + below_cap / 2);
        // At the cap, a peer whose messages find their receives goes on as before.
        let withheld = if below_cap == 0 { waiting.from_peer } else { 0 };
        let worth_a_frame = asked.is_some() || bytes > 0 || self.is_low_on_envelopes();
        let envelopes =
            if worth_a_frame { self.envelopes.size.saturating_sub(withheld + self.envelopes.out) } else { 0 };
        self.envelopes.add(envelopes);
        self.unsent += envelopes;
        self.charge(pools);
        Grant { bytes, envelopes }
    }

    /// Narrows the windows that have been little used since the last call. If the peer `can_return` credit and has too
    /// much, gives what a recall is to leave it.
    pub(super) fn narrow_if_idle(&mut self, budget: &Budget, pools: &mut Pools, can_return: bool) -> Option<Grant> {
        self.settle(budget);
        let (bytes, envelopes) = (self.bytes.narrow_if_idle(), self.envelopes.narrow_if_idle());
        self.charge(pools);
        let is_due = can_return && !self.is_recalling && bytes.or(envelopes).is_some();
        self.is_recalling |= is_due;
        is_due.then(|| Grant { bytes: bytes.unwrap_or(MOST_CREDIT), envelopes: envelopes.unwrap_or(MOST_CREDIT) })
    }

    /// The peer has answered a recall. A refill must follow.
    pub(super) fn take_back(&mut self, Grant { bytes, envelopes }: Grant) -> Result<()> {
        if !std::mem::take(&mut self.is_recalling) || bytes > self.bytes.out || envelopes > self.envelopes.out {
            return Err(Error::protocol("it returned credit that it did not have, or that was not recalled"));
        }
        self.bytes.out -= bytes;
        self.envelopes.out -= envelopes;
        self.released += bytes;
        Ok(())
    }

    /// Whether a full budget has left the peer with less than it began with.
    pub(super) fn is_short(&self) -> bool {
        self.bytes.size < self.bytes.base || self.is_low_on_bytes()
    }

    pub(super) fn is_wide(&self) -> bool {
        self.bytes.size > self.bytes.base || self.envelopes.size > self.envelopes.base
    }

    pub(super) fn has_excess(&self) -> bool {
        self.bytes.has_excess() || self.envelopes.has_excess()
    }

    /// A payload no longer takes memory. The budget hears in batches, because telling it is a locked instruction. A
    /// peer that then falls silent is left with little more of the budget than its window.
    #[inline]
    pub fn release(&mut self, cost: usize, budget: &Budget) {
        self.released += cost;
        if cost > 0 && self.released + self.bytes.out > self.bytes.size + self.bytes.base / 8 {
            self.settle(budget);
        }
    }

    fn settle(&mut self, budget: &Budget) {
        budget.release(std::mem::take(&mut self.released));
    }

    fn charge(&mut self, pools: &mut Pools) {
        self.bytes.charge(&mut pools.bytes);
        self.envelopes.charge(&mut pools.envelopes);
    }

    /// The peer will send no more.
    pub fn close(&mut self, budget: &Budget, pools: &mut Pools) {
        budget.release(std::mem::take(&mut self.bytes.out) + std::mem::take(&mut self.released));
        budget.forget_base(self.bytes.base);
        (self.bytes.size, self.envelopes.size, self.envelopes.out) = (0, 0, 0);
        self.charge(pools);
        *self = Self::default();
    }
}
