//! Flow control: how much a sender may push at a receiver that has not asked for it.
//!
//! Every envelope costs one envelope credit. An eager payload costs its length in byte credit as well, unless it is
//! tiny. Byte credit that is out, plus unexpected payloads, never exceeds the budget.
//!
//! Only a peer can give credit back, and one that computes, is stopped or is of release 1 does not. So what is granted
//! ahead of need comes out of parts of the budget, and the rest goes only to a send that waits for it:
//!
//! | credit | at most | comes back |
//! |---|---|---|
//! | The *base* of each window, which is the first grant | Half | When the peer ends |
//! | The *excess* of windows that have grown | A quarter | When an idle peer answers a recall |
//! | The answer to a request, for sends that wait | All that is free | As those messages are received |
//!
//! The library's own messages have reserved tags, and take their envelopes from a [`ReservedCredit`]. They share the
//! byte credit, because a message that lacks that goes by rendezvous and does not wait.

mod account;
mod allowance;
mod budget;
mod exchange;
mod reserved;
mod window;

pub(super) use account::Account;
pub(super) use allowance::{Allowance, CreditRequest};
pub(crate) use budget::Budget;
pub(crate) use reserved::RESERVED_WINDOW;
pub(super) use reserved::ReservedCredit;
pub(super) use window::Pools;

use crate::{Error, Result};

/// A payload of up to this length counts as part of its envelope.
pub(super) const FREE_PAYLOAD: usize = 32;
/// No version grants or asks for more than this, of bytes or of envelopes.
const MOST_CREDIT: usize = u32::MAX as usize;

#[inline]
pub(super) fn cost(len: usize) -> usize {
    if len > FREE_PAYLOAD { len } else { 0 }
}

/// Checks an amount of credit that a peer has named.
fn in_range(credit: u64, unit: &str) -> Result<usize> {
    if credit > MOST_CREDIT as u64 {
        return Err(Error::protocol(format_args!("a credit of {credit} {unit} is out of range")));
    }
    Ok(credit as usize)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Grant {
    pub bytes: usize,
    pub envelopes: usize,
}
