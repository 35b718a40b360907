//! The protocols. They do no I/O and read no clock, so a simulator can drive them.

#![forbid(unsafe_code)]

pub(crate) mod handshake;
mod tagged;

pub(crate) use tagged::*;
pub use tagged::{Message, OpId};
