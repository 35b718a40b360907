//! The bridge that joins one test's nodes.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use nix::unistd::geteuid;

use super::NodeBuilder;
use super::network::Network;
use crate::skip;

/// A bridge, in a network namespace of its own: no packet of a node can reach the machine's network.
pub struct Bed {
    pub(super) switch: Network,
    /// The ranks' user. The next uid is the other user.
    pub(super) uid: u32,
    nodes: AtomicU8,
}

impl Bed {
    /// A bed with no node yet. [Skips](skip) the test without root, iproute2 or nftables.
    pub fn new() -> Option<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let switch = match geteuid().is_root() {
            true => Network::switch(),
            false => Err("nodes need root".into()),
        };
        // The kernel counts threads and descriptors in flight by user, so beds that run at once must not share one.
        let uid = 1_000_000 + std::process::id() * 256 + CREATED.fetch_add(2, Ordering::Relaxed) % 256;
        Some(Self { switch: switch.inspect_err(|why| skip(why)).ok()?, uid, nodes: AtomicU8::new(0) })
    }

    /// Describes a node called `hostname`. Unless told otherwise it has its own network, with one IPv4 address on
    /// `eth0`, and its own 64 MiB /dev/shm; it shares the test's pids, and its ranks run as the bed's user.
    pub fn node(&self, hostname: &str) -> NodeBuilder<'_> {
        NodeBuilder::new(self, hostname)
    }

    pub(super) fn next_port(&self) -> u8 {
        self.nodes.fetch_add(1, Ordering::Relaxed).checked_add(1).expect("at most 255 nodes")
    }
}
