//! Pairs messages with receives, oldest first.
//!
//! Both queues are indexed lazily. An entry waits in a plain queue, and moves to a hashed index only when a search
//! passes over it. Traffic that arrives in the order of its receives therefore never hashes, and any other traffic
//! pays for each entry once.
//!
//! A *mask* says which bits of the tag and the space a receive compares, and whether it compares the source. Keys are
//! hashed with their other bits cleared, so the cost of a match grows only with the number of masks in use.

mod chains;
mod index;
mod key;
mod posted;
mod unexpected;

pub(crate) use key::{Key, Want};
pub(crate) use posted::Posted;
#[cfg(test)]
pub(crate) use unexpected::MOST_INDEXES;
pub(crate) use unexpected::UnexpectedQueue;

#[cfg(test)]
thread_local! {
    /// How often this thread has looked up a list, changed one or visited a member.
    pub(crate) static STEPS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

#[inline(always)]
fn count_step() {
    #[cfg(test)]
    STEPS.set(STEPS.get() + 1);
}
