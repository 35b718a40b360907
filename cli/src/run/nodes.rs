//! The line between the `run`s of a job across nodes, by which a failure on one node ends the ranks on all.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use nearwire::{Config, Endpoint, ErrorKind, Event, Filter, Job, Transport};
use serde_json::{Value, json};

use super::plan::Plan;
use super::processes::Ending;

const NEWS: u64 = 1;
/// How long a `run` that is leaving waits for its news to reach a node that does not answer.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// Why a job has to end.
#[derive(Clone, Copy, PartialEq)]
pub enum Failure {
    Rank {
        rank: u32,
        pid: i32,
        ending: Ending,
    },
    /// The node's `run` has gone or is out of reach, and its ranks had not all ended.
    Node(u32),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rank { rank, pid, ending } => write!(f, "rank {rank} (pid {pid}) {ending}"),
            Self::Node(node) => write!(f, "node {node} was lost: its `run` ended or is out of reach"),
        }
    }
}

impl Failure {
    fn encode(self) -> Vec<u8> {
        let value = match self {
            Self::Node(node) => json!({"node": node}),
            Self::Rank { rank, pid, ending: Ending::Exited(status) } => {
                json!({"rank": rank, "pid": pid, "status": status})
            }
            Self::Rank { rank, pid, ending: Ending::Killed { signal, core_dumped } } => {
                json!({"rank": rank, "pid": pid, "signal": signal, "core": core_dumped})
            }
        };
        value.to_string().into()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let value: Value = serde_json::from_slice(bytes).ok()?;
        let number = |name: &str| u32::try_from(value[name].as_u64()?).ok();
        let Some(rank) = number("rank") else { return number("node").map(Self::Node) };
        let ending = match number("status") {
            Some(status) => Ending::Exited(status as u8),
            None => Ending::Killed { signal: number("signal")? as i32 & 0x7f, core_dumped: value["core"] == true },
        };
        Some(Self::Rank { rank, pid: number("pid")? as i32, ending })
    }
}

/// The `run`s are a job of their own, with a rank for each node.
pub struct Nodes(Job);

impl Nodes {
    /// Waits for the `run` of every other node. They meet at the root, and have left it when this returns.
    pub fn join(plan: &Plan) -> Result<Self> {
        let config = Config::from_env()?.name("nearwire run").key(&*plan.key).routes([Transport::Shm, Transport::Tcp]);
        // The barrier also links each node to a few others, which then notice if it is lost.
        let joined = Job::join(config, plan.node as usize, plan.nodes as usize, &plan.root)
            .and_then(|mut job| job.barrier().map(|()| job));
        joined.map(Self).context("the nodes cannot meet (each counts here as one rank, numbered by --node-index)")
    }

    pub fn tell(&mut self, failure: Failure) {
        let (own, peers) = (self.0.rank(), self.0.ranks().peers().to_vec());
        for (_, peer) in peers.iter().enumerate().filter(|&(node, _)| node != own) {
            self.0.endpoint().start_send(peer, NEWS, failure.encode());
        }
    }

    /// Makes progress, and does not wait.
    pub fn next_failure(&mut self) -> Option<Failure> {
        loop {
            match self.0.endpoint().try_watch(Filter::from(NEWS)) {
                Some(Event::Message(status)) => {
                    let news = self.0.endpoint().recv_vec(status.source(), NEWS).ok();
                    if let Some(failure) = news.and_then(|(bytes, _)| Failure::decode(&bytes)) {
                        return Some(failure);
                    }
                }
                // A node that was never linked can only end by refusing news, because it has finished.
                Some(Event::Ended(peer)) if peer.route().is_some() => {
                    let is_lost = peer.ending().is_some_and(|ending| ending.kind() != ErrorKind::Closed);
                    if let Some(node) = self.0.rank_of(&peer).filter(|_| is_lost) {
                        self.tell(Failure::Node(node as u32));
                        return Some(Failure::Node(node as u32));
                    }
                }
                Some(_) => {}
                None => return None,
            }
        }
    }

    /// The descriptor to sleep on, or `None` if there may be news already.
    pub fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        let endpoint = self.0.endpoint();
        endpoint.arm().then(|| Endpoint::as_fd(endpoint))
    }

    /// `is_early` if the ranks here are being cut short for a reason that the other nodes have not heard of.
    pub fn leave(mut self, is_early: bool) {
        if is_early {
            self.tell(Failure::Node(self.0.rank() as u32));
        }
        // A node that has finished takes no news, and needs none.
        let _ = self.0.into_parts().0.close_within(LAST_WORDS);
    }
}
