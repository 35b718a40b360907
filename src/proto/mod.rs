//! The protocols. They do no I/O and read no clock, so a simulator can drive them.

#![forbid(unsafe_code)]

pub(crate) mod collective;
pub(crate) mod handshake;
pub(crate) mod quota;
pub(crate) mod rma;
pub(crate) mod rpc;
mod tagged;

#[cfg(test)]
pub(crate) use tagged::RESERVED_WINDOW;
#[cfg(any(test, feature = "internals"))]
pub(crate) use tagged::matching;
pub(crate) use tagged::{
    Attempt, Budget, BufferPools, Destination, Ended, Grant, Limits, Notify, Ops, Outcome, Owner, Place, Pull,
    SendMode, Summary, Tagged, Terms,
};
pub use tagged::{Message, OpId};
#[cfg(feature = "tokio")]
pub(crate) use tagged::{Prefetch, prefetch::Form};
