//! One domain's state. Objects refer to each other by their places in its tables.

mod access;
mod atomic;
mod finish;
mod label;
mod lent;
mod linger;
mod memory;
mod multi;
mod peers;
mod port;
mod queue;
mod receive;
mod report;
mod send;
mod summary;
mod vector;

use std::{
    ffi::c_int,
    os::fd::{AsFd, BorrowedFd},
};

pub use access::Transfer;
pub use atomic::{Atomic, AtomicCall};
pub use lent::Lent;
use linger::Linger;
use memory::Registry;
use nearwire::{Tag, raw::Backoff};
pub use port::Port;
pub use queue::{Counter, Queue};
pub use report::Request;
pub use send::INJECT_SIZE;
use slab::Slab;
pub use vector::Vector;

/// The classes of traffic, each of which has its own space of tags. Peers of other releases rely on the numbers.
#[derive(Clone, Copy)]
pub enum Space {
    Tagged = 0,
    Untagged = 1,
    /// Tells a target that a write with completion data has landed. The tag's bits are the write's length.
    Written = 2,
}

impl Space {
    #[inline(always)]
    pub const fn tag(self, bits: u64) -> Tag {
        Tag::new(bits).in_space(self as u32)
    }

    const fn bit(self) -> u64 {
        1 << self as u32
    }
}

/// What endpoints are bound to.
#[derive(Default)]
pub struct Shared {
    pub queues: Slab<Queue>,
    pub counters: Slab<Counter>,
    pub vectors: Slab<Vector>,
    registry: Registry,
    linger: Linger,
}

pub struct State {
    pub ports: Slab<Port>,
    pub shared: Shared,
    /// Whether a thread may be asleep on the endpoints' descriptors, or about to be.
    pub has_sleepers: bool,
    /// The queue that the latest call read to its end, after a poll.
    pub just_drained: Option<usize>,
    empty_polls: u32,
    patience: u32,
}

impl State {
    pub fn new(mr_mode: c_int) -> Self {
        Self {
            ports: Slab::new(),
            shared: Shared { registry: Registry::new(mr_mode), ..Shared::default() },
            has_sleepers: false,
            just_drained: None,
            empty_polls: 0,
            patience: Backoff::default().patience(),
        }
    }

    /// Serves every endpoint, whatever it is bound to, so that none starves. True if anything moved.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let mut moved = false;
        for (_, port) in &mut self.ports {
            moved |= port.progress(&mut self.shared);
        }
        self.empty_polls = if moved { 0 } else { self.empty_polls.saturating_add(1) };
        moved
    }

    /// Whether a read of up to `most` entries of this queue should make progress first.
    ///
    /// Open MPI reads again until it gets nothing, and only then lets the program reply. So that one read does not poll.
    #[inline(always)]
    pub fn should_poll(&mut self, queue: usize, most: usize) -> bool {
        (self.just_drained.take() != Some(queue) && self.shared.queues[queue].is_empty()) || most == 0
    }

    /// Whether so many polls have found nothing that the thread should yield its core.
    #[inline(always)]
    pub fn has_idled(&self) -> bool {
        self.empty_polls >= self.patience
    }

    pub fn pace_by(&mut self, backoff: &Backoff) {
        (self.empty_polls, self.patience) = (0, backoff.patience());
        self.shared.linger.is_oversubscribed = backoff.is_crowded();
        self.ports.iter_mut().for_each(|(_, port)| port.endpoint.raw().set_crowded(backoff.is_crowded()));
    }

    /// Prepares for a sleep on the [descriptors](Self::descriptors). False if something has moved instead.
    pub fn arm(&mut self) -> bool {
        self.ports.iter_mut().all(|(_, port)| port.endpoint.arm())
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.ports.iter().map(|(_, port)| port.endpoint.as_fd())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recorded_numbers_of_spaces_hold() {
        assert_eq!([Space::Tagged, Space::Untagged, Space::Written].map(|space| space.tag(0).space()), [0, 1, 2]);
    }
}
