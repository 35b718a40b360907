//! An endpoint's figures, copied off its stats.

use std::{cmp::Reverse, time::Duration};

use super::lock::read_locked;
use crate::{
    Error, Peer, PeerId, Route,
    stats::{Activity, Stats},
};

/// An endpoint's state. The figures are read one by one while it runs, so they need not add up exactly.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Snapshot {
    /// The endpoint's [name](crate::Config::name).
    pub name: String,
    /// How long it has been open, in whole seconds.
    pub uptime: Duration,
    /// Sends and receives that have started and not ended.
    pub operations: u64,
    /// Unexpected messages: those that have arrived and wait for a receive.
    pub messages_held: u64,
    /// The memory that their payloads take.
    pub bytes_held: u64,
    /// Connections that were dropped without having proved that they know the address or the key.
    pub strangers: u64,
    /// Up to 256 of the operations, oldest first.
    pub waiting: Vec<WaitingOperation>,
    /// The latest failures of peers, oldest first.
    pub errors: Vec<PastError>,
    /// Every peer that the endpoint remembers.
    pub peers: Vec<PeerSnapshot>,
    /// The memory in the other copies that nearwire keeps: of sends, calls and replies that have not left, and of
    /// payloads that were fetched before the program took them.
    pub bytes_kept: u64,
    /// Calls that have arrived and that the program has not taken.
    pub calls_waiting: u64,
}

/// One peer of a [`Snapshot`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerSnapshot {
    /// Its id, in the endpoint's process.
    pub id: PeerId,
    /// The name that it gave; until it has connected, its identity.
    pub name: String,
    /// The host name that it gave, once it has connected.
    pub host: Option<String>,
    /// Its process id in its own namespace, once it has connected.
    pub pid: Option<u32>,
    /// The route and the refusals, once it has connected.
    pub route: Option<Route>,
    /// How it ended, if it has.
    pub ending: Option<Error>,
    /// The traffic so far.
    pub counters: Counters,
}

/// Traffic with one peer. A message counts, at its full length, when its envelope passes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Messages to the peer.
    pub messages_sent: u64,
    /// Their payload bytes.
    pub bytes_sent: u64,
    /// Messages from the peer.
    pub messages_received: u64,
    /// Their payload bytes.
    pub bytes_received: u64,
    /// The part of `bytes_received` that was read straight from the peer's memory.
    pub bytes_pulled: u64,
    /// Unexpected messages from the peer: those that wait for a receive.
    pub messages_held: u64,
    /// This peer's part of [`Snapshot::bytes_kept`].
    pub bytes_kept: u64,
    /// Calls from the peer that the program has not taken.
    pub calls_waiting: u64,
}

/// A send or a receive that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitingOperation {
    /// Whether it is a send, and not a receive.
    pub is_send: bool,
    /// Whom it waits for; `None` for a receive from any source.
    pub peer: Option<PeerId>,
    /// The 64 match bits of its tag.
    pub tag: u64,
    /// How long it has waited, to within a second.
    pub age: Duration,
}

/// Why a peer failed. It stays after the endpoint has forgotten the peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PastError {
    /// The error that the peer's operations got.
    pub error: Error,
    /// How long ago, to within a second.
    pub age: Duration,
}

/// Every peer that an endpoint remembers. It needs no hold on the endpoint.
pub(crate) fn peers(stats: &Stats) -> Vec<Peer> {
    read_locked(|| stats.peers(), |peers| peers.values().cloned().collect())
}

/// As [`peers`], for the one with this id.
pub(crate) fn peer(stats: &Stats, id: PeerId) -> Option<Peer> {
    read_locked(|| stats.peers(), |peers| peers.get(&id.index).filter(|peer| peer.id() == id).cloned())
}

impl Snapshot {
    pub(crate) fn of(stats: &Stats, name: &str) -> Self {
        Self { peers: peers(stats).iter().map(PeerSnapshot::of).collect(), ..Self::without_peers(stats, name) }
    }

    pub(super) fn without_peers(stats: &Stats, name: &str) -> Self {
        let now = stats.seconds.get();
        let age = |then: u64| Duration::from_secs(now.saturating_sub(then));
        let past = |(at, error): &(u64, Error)| PastError { error: error.clone(), age: age(*at) };
        let errors = read_locked(|| stats.errors(), |errors| errors.iter().map(past).collect());
        let id_of = |index| read_locked(|| stats.peers(), |peers| peers.get(&index).map(Peer::id));
        let waiting = stats.waiting.iter().filter_map(|entry| {
            let summary = entry.summary.get();
            let peer = match (summary >> 32) as u32 {
                _ if summary == 0 => return None,
                u32::MAX => None,
                index => Some(id_of(index)?),
            };
            let is_send = [Activity::Send, Activity::Access].iter().any(|&it| summary & 7 == it as u64);
            Some(WaitingOperation { is_send, peer, tag: entry.tag_bits.get(), age: age((summary as u32 >> 3).into()) })
        });
        let mut waiting: Vec<_> = waiting.collect();
        waiting.sort_by_key(|operation| Reverse(operation.age));
        Self {
            name: crate::log::printable(name),
            uptime: age(0),
            operations: stats.operations.get(),
            messages_held: stats.messages_held.get(),
            bytes_held: stats.bytes_held.get(),
            strangers: stats.strangers.get(),
            waiting,
            errors,
            peers: Vec::new(),
            bytes_kept: stats.kept.total() as u64,
            calls_waiting: stats.calls_waiting.get(),
        }
    }
}

impl PeerSnapshot {
    pub(super) fn of(peer: &Peer) -> Self {
        Self {
            id: peer.id(),
            name: peer.name().map_or_else(|| peer.0.identity.to_string(), String::from),
            host: peer.host().map(String::from),
            pid: peer.pid(),
            route: peer.route().cloned(),
            ending: peer.ending().cloned(),
            counters: peer.counters(),
        }
    }
}

impl Peer {
    /// The traffic with this peer so far. Any thread may ask.
    pub fn counters(&self) -> Counters {
        let traffic = &self.0.traffic;
        Counters {
            messages_sent: traffic.messages_sent.get(),
            bytes_sent: traffic.bytes_sent.get(),
            messages_received: traffic.messages_received.get(),
            bytes_received: traffic.bytes_received.get(),
            bytes_pulled: traffic.bytes_pulled.get(),
            messages_held: traffic.messages_held.get(),
            bytes_kept: traffic.kept.total() as u64,
            calls_waiting: traffic.calls_waiting.get(),
        }
    }
}
