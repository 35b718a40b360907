//! Pairs messages with receives, oldest first.
//!
//! Both queues are indexed lazily. An entry waits in a plain queue, and moves to the hashed index only when a search
//! passes over it. Traffic that arrives in the order of its receives therefore never hashes, and any other traffic
//! pays for each entry once.

mod chains;
mod key;
mod posted;
mod unexpected;

pub(crate) use key::{Key, Want};
pub(crate) use posted::Posted;
pub(crate) use unexpected::UnexpectedQueue;
