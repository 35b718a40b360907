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
    Attempt, Budget, BufferPools, Destination, Ended, Grant, Limits, Notify, Ops, Outcome, Owner, Place, Protocol,
    Pull, SendMode, Summary, Tagged, Terms,
};
pub use tagged::{Message, OpId};
#[cfg(feature = "tokio")]
pub(crate) use tagged::{Prefetch, prefetch::Form};

/// The entry at `index`, in a table that grows to hold it.
#[inline]
fn grown<T: Default>(table: &mut Vec<T>, index: u32) -> &mut T {
    if table.len() <= index as usize {
        table.resize_with(index as usize + 1, T::default);
    }
    &mut table[index as usize]
}
