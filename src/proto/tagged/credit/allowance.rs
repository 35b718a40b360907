//! A sender's view: what it may still send.

use super::{Grant, cost, in_range};
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Allowance {
    pub left: Grant,
    pub request: CreditRequest,
    /// Whether it has said that it is out of envelopes, and has had none since.
    is_blocked: bool,
    /// Whether the answer to a recall has not left.
    is_returning: bool,
}

/// Where the sender's request for more byte credit stands.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum CreditRequest {
    #[default]
    NotMade,
    /// The send that it was made for still lacks this much. Credit that crosses the request counts too.
    Unanswered { lacking: usize },
    /// It is unanswered, and the receiver has been told that the bytes in the answer will be ignored.
    Cancelled,
    /// The answer fell short. What lacks credit goes by rendezvous, until there is reason to ask again.
    Denied,
}

impl Allowance {
    #[inline]
    pub fn covers(&self, len: usize) -> bool {
        self.left.envelopes > 0 && cost(len) <= self.left.bytes
    }

    #[inline]
    pub fn spend(&mut self, len: usize) {
        self.left.envelopes -= 1;
        self.left.bytes -= cost(len);
    }

    pub(super) fn add(&mut self, bytes: u64, envelopes: u64, answer: bool) -> Result<()> {
        let is_void = answer && self.request == CreditRequest::Cancelled;
        let bytes = if is_void { 0 } else { bytes };
        self.left.bytes = in_range(bytes.saturating_add(self.left.bytes as u64), "bytes")?;
        self.left.envelopes = in_range(envelopes.saturating_add(self.left.envelopes as u64), "envelopes")?;
        self.is_blocked &= envelopes == 0;
        match self.request {
            CreditRequest::Unanswered { lacking } => {
                self.request = match lacking.saturating_sub(bytes as usize) {
                    lacking if !answer => CreditRequest::Unanswered { lacking },
                    0 => CreditRequest::NotMade,
                    _ => CreditRequest::Denied,
                }
            }
            _ if is_void => self.request = CreditRequest::NotMade,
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

    /// A send lacks an envelope. True if the receiver has not been told.
    pub(super) fn note_blocked(&mut self) -> bool {
        !std::mem::replace(&mut self.is_blocked, true)
    }

    /// Gives up all but `kept`, and says how much that is.
    pub(super) fn surrender(&mut self, kept: Grant) -> Result<Grant> {
        if std::mem::replace(&mut self.is_returning, true) {
            return Err(Error::protocol("it recalled credit again before it had its answer"));
        }
        let Grant { bytes, envelopes } = self.left;
        self.left = Grant { bytes: bytes.min(kept.bytes), envelopes: envelopes.min(kept.envelopes) };
        // The answer that is on its way counts on the credit given up here, so it is no denial if it falls short.
        if let CreditRequest::Unanswered { lacking } = &mut self.request {
            *lacking = 0;
        }
        Ok(Grant { bytes: bytes - self.left.bytes, envelopes: envelopes - self.left.envelopes })
    }

    pub(super) fn return_left(&mut self) {
        self.is_returning = false;
    }
}
