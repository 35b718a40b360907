//! An endpoint's figures, copied off its stats.

use std::time::Duration;

use data_encoding::HEXLOWER;

use super::{
    lock::read_locked,
    waiting::{UnexpectedMessage, WaitingOperation},
};
use crate::{
    Error, Peer, PeerId, Route,
    stats::{Pool, Stats},
};

/// An endpoint's state. The figures are read one by one while it runs, so they need not add up exactly.
///
/// An endpoint of release 1 has no [`identity`](Self::identity), and tells nothing that is listed after that field.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Snapshot {
    /// The endpoint's [name](crate::Config::name).
    pub name: String,
    /// How long it has been open, in whole seconds.
    pub uptime: Duration,
    /// Operations that have started and not ended.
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
    /// The hash of its secret, in hex. Its peers have the same in [`PeerSnapshot::identity`].
    pub identity: Option<String>,
    /// Its rank, if it belongs to a [`Job`](crate::Job).
    pub rank: Option<usize>,
    /// Up to 256 of the unexpected messages, oldest first.
    pub unexpected: Vec<UnexpectedMessage>,
    /// The memory in the other copies that nearwire keeps: of sends, calls, replies and accesses that are under way, and
    /// of payloads that were fetched before the program took them.
    pub bytes_kept: u64,
    /// The same bytes, by what they are kept for.
    pub kept: KeptBytes,
    /// Calls that have arrived and that the program has not taken.
    pub calls_waiting: u64,
    /// The memory that the pool of [shared buffers](crate::Endpoint::take_buffer) has reserved, in use or idle.
    pub pool_bytes: u64,
    /// The [most](crate::Config::pool_limit) that it may.
    pub pool_limit: u64,
    /// The private memory of long messages that were [received as buffers](crate::Endpoint::recv_buffer), in use or idle.
    pub recv_buffer_bytes: u64,
    /// How often the endpoint has registered the program's memory with an RDMA NIC. If this rises with each message, a
    /// [`RegisteredBuffer`](crate::RegisteredBuffer) would save time.
    pub registrations: u64,
}

/// The parts of [`Snapshot::bytes_kept`]. Each has a bound of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeptBytes {
    /// Sends that nobody waits for, and accesses whose futures were dropped.
    pub sends: u64,
    /// Payloads that were fetched for an async receive.
    pub prefetches: u64,
    /// Calls on their way out.
    pub outgoing_calls: u64,
    /// Calls that were fetched for the program.
    pub incoming_calls: u64,
    /// Replies on their way out.
    pub replies: u64,
    /// The bytes of peers' accesses to regions, which wait for their turn or for the link.
    pub accesses: u64,
}

impl KeptBytes {
    pub(super) fn from_parts([sends, prefetches, outgoing_calls, incoming_calls, replies, accesses]: [u64; 6]) -> Self {
        Self { sends, prefetches, outgoing_calls, incoming_calls, replies, accesses }
    }

    pub(super) fn parts(self) -> [u64; 6] {
        [self.sends, self.prefetches, self.outgoing_calls, self.incoming_calls, self.replies, self.accesses]
    }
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
    /// The peer's own [`Snapshot::identity`].
    pub identity: Option<String>,
    /// Its rank, if it is in the endpoint's job.
    pub rank: Option<usize>,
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
    /// The bytes of the shared buffers that the peer holds in place. One that it has dropped counts for up to a second.
    pub bytes_lent: u64,
    /// How often the peer's link has been [resumed](crate::Config::resume), or has moved between RDMA and TCP.
    pub resumptions: u64,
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
        let peers = peers(stats).iter().map(|peer| PeerSnapshot::of(stats, peer)).collect();
        Self { peers, ..Self::without_peers(stats, name) }
    }

    pub(super) fn without_peers(stats: &Stats, name: &str) -> Self {
        let now = stats.seconds.get();
        let age = |then: u64| Duration::from_secs(now.saturating_sub(then));
        let past = |(at, error): &(u64, Error)| PastError { error: error.clone(), age: age(*at) };
        let errors = read_locked(|| stats.errors(), |errors| errors.iter().map(past).collect());
        let pools = [Pool::Sends, Pool::Prefetches, Pool::Calls, Pool::Fetches, Pool::Replies, Pool::Accesses];
        let mut kept = pools.map(|pool| stats.kept.get(pool) as u64);
        // Nobody waits for these either.
        kept[0] += stats.kept.get(Pool::Dropped) as u64;
        Self {
            name: crate::log::printable(name),
            uptime: age(0),
            operations: stats.operations.get(),
            messages_held: stats.messages_held.get(),
            bytes_held: stats.bytes_held.get(),
            strangers: stats.strangers.get(),
            waiting: WaitingOperation::all(stats),
            errors,
            peers: Vec::new(),
            identity: stats.identity.get().map(|identity| HEXLOWER.encode(&identity.0)),
            rank: stats.job.get().map(|job| job.own),
            unexpected: UnexpectedMessage::all(stats),
            bytes_kept: kept.iter().sum(),
            kept: KeptBytes::from_parts(kept),
            calls_waiting: stats.calls_waiting.get(),
            pool_bytes: stats.pool_bytes.get(),
            pool_limit: stats.pool_limit.get(),
            recv_buffer_bytes: stats.recv_buffer_bytes.get(),
            registrations: stats.registrations.get(),
        }
    }
}

impl PeerSnapshot {
    pub(super) fn of(stats: &Stats, peer: &Peer) -> Self {
        Self {
            id: peer.id(),
            name: peer.name().map_or_else(|| peer.0.identity.to_string(), String::from),
            host: peer.host().map(String::from),
            pid: peer.pid(),
            route: peer.route().cloned(),
            ending: peer.ending().cloned(),
            counters: peer.counters(),
            identity: Some(HEXLOWER.encode(&peer.0.identity.0)),
            rank: stats.job.get().and_then(|job| job.by_identity.get(&peer.0.identity).copied()),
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
            bytes_lent: traffic.bytes_lent.get(),
            resumptions: traffic.resumptions.get(),
        }
    }
}
