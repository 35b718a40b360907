//! The nodes of a job.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nearwire_testbed::{Bed, Node, NodeBuilder};

use super::peers;

/// MPI ranks spin, so two jobs at once would starve each other.
pub(super) fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Nodes that know each other as `node0`, `node1` and so on.
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub(super) names: Vec<String>,
    _bed: Bed,
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    /// Skips the test without root.
    pub fn of(count: usize) -> Option<Self> {
        Self::shaped(count, |node, _| node)
    }

    /// `shape` is also given the nodes that are already made.
    pub fn shaped(
        count: usize,
        shape: impl for<'a> Fn(NodeBuilder<'a>, &'a [Node]) -> NodeBuilder<'a>,
    ) -> Option<Self> {
        let (turn, bed) = (take_turn(), Bed::new()?);
        let names: Vec<_> = (0..count).map(|index| format!("node{index}")).collect();
        let mut nodes = Vec::new();
        for name in &names {
            // Launchers start ranks in process groups of their own. Those still end with their pid namespace.
            let node = shape(bed.node(name).own_pids(), &nodes).start();
            nodes.push(node);
        }
        let hosts: String =
            nodes.iter().zip(&names).map(|(node, name)| format!("{} {name}\n", node.address())).collect();
        for node in &nodes {
            node.reveal(Path::new(peers()));
            node.replace_file("/etc/hosts", &format!("127.0.0.1 localhost\n{hosts}"));
        }
        Some(Self { nodes, names, _bed: bed, _turn: turn })
    }
}
