//! The view for people. The library has already made all text from other processes printable.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use nearwire::PeerId;
use nearwire::inspect::{PeerSnapshot, Sighting, Snapshot, UnexpectedMessage, WaitingCollective, WaitingOperation};

use super::collectives;
use super::rates::{Rates, Sample};
use super::words::{self, first};
use crate::{table, units};

/// How many peers, and how many of each other thing, an endpoint lists unless all are asked for.
const FEW_PEERS: usize = 8;
const FEW: usize = 3;

pub fn view(sample: &Sample, all: bool) -> String {
    if sample.endpoints.is_empty() {
        return "No endpoint of this user is open.\n".to_owned();
    }
    let sections = sample.endpoints.iter().map(|seen| match &seen.snapshot {
        Ok(snapshot) => endpoint(sample, seen, snapshot, all),
        Err(error) => format!("pid {}  {error}\n", seen.pid),
    });
    sections.collect::<Vec<_>>().join("\n")
}

fn endpoint(sample: &Sample, seen: &Sighting, snapshot: &Snapshot, all: bool) -> String {
    let heading = format!(
        "pid {}  \"{}\"{}  up {} s  peers {}  waiting {}  unexpected {} ({})  strangers {}\n",
        seen.pid,
        snapshot.name,
        snapshot.rank.map_or_else(String::new, |rank| format!("  rank {rank}")),
        snapshot.uptime.as_secs(),
        snapshot.peers.len(),
        snapshot.operations,
        snapshot.messages_held,
        units::bytes(snapshot.bytes_held),
        snapshot.strangers,
    );
    let (most_peers, most) = if all { (usize::MAX, usize::MAX) } else { (FEW_PEERS, FEW) };
    let errors = snapshot.errors.iter().rev().map(|past| format!("error {} s ago: {}", past.age.as_secs(), past.error));
    let by_id: HashMap<_, _> = snapshot.peers.iter().map(|peer| (peer.id, peer)).collect();
    let whom = |id| by_id.get(&id).map_or("a peer that has gone".to_owned(), |peer| who(peer));
    let operations = snapshot.waiting.iter().filter(|operation| !collectives::is_transfer(snapshot, operation));
    let details = [
        first(most_peers.saturating_add(1), "peers", peers(sample, seen, snapshot)),
        first(most, "waiting", operations.map(|operation| waiting(snapshot, operation, most, whom)).collect()),
        first(most, "unexpected", snapshot.unexpected.iter().map(|message| unexpected(message, whom)).collect()),
        kept(snapshot),
        pools(snapshot),
        first(most, "readers", readers(snapshot)),
        first(most, "resumed links", resumed(snapshot)),
        first(most, "errors", errors.collect()),
        first(most, "refusals", refusals(snapshot)),
    ];
    details.concat().iter().fold(heading, |text, line| text + "  " + line + "\n")
}

/// A table with the busiest first.
fn peers(sample: &Sample, seen: &Sighting, snapshot: &Snapshot) -> Vec<String> {
    let mut peers: Vec<_> = snapshot.peers.iter().map(|peer| (peer, sample.rates(seen, peer))).collect();
    if peers.is_empty() {
        return Vec::new();
    }
    peers.sort_by_key(|(peer, rates)| {
        let rates = rates.unwrap_or_default();
        Reverse(((rates.messages_sent + rates.messages_received) as u64, peer.counters.messages_held))
    });
    let mut rows = vec![table::heading(&["peer", "route", "sent", "/s", "B/s", "received", "/s", "B/s", "unexpected"])];
    rows.extend(peers.into_iter().map(|(peer, rates)| {
        let rate = |pick: fn(Rates) -> f64| rates.map_or_else(|| "-".to_owned(), |rates| short(pick(rates)));
        let route = match (&peer.ending, &peer.route) {
            (Some(ending), _) => format!("{:?}", ending.kind()).to_lowercase(),
            (None, Some(route)) => crate::route::short(route),
            (None, None) => "not connected".to_owned(),
        };
        vec![
            who(peer),
            route,
            short(peer.counters.messages_sent as f64),
            rate(|rates| rates.messages_sent),
            rate(|rates| rates.bytes_sent),
            short(peer.counters.messages_received as f64),
            rate(|rates| rates.messages_received),
            rate(|rates| rates.bytes_received),
            peer.counters.messages_held.to_string(),
        ]
    }));
    table::format("<<>>>>>>>", &rows).lines().map(String::from).collect()
}

fn who(peer: &PeerSnapshot) -> String {
    let name = words::title(peer.rank, &peer.name);
    match peer.host.as_ref().zip(peer.pid) {
        Some((host, pid)) => format!("{name} ({host}, pid {pid})"),
        None if peer.rank.is_some() => name,
        None => peer.name.clone(),
    }
}

fn waiting(snapshot: &Snapshot, operation: &WaitingOperation, most: usize, whom: impl Fn(PeerId) -> String) -> String {
    let what = match operation.collective() {
        Some(it) => collective(snapshot, it, most, whom),
        None => words::operation(operation, &operation.peer.map_or("any peer".to_owned(), whom)),
    };
    format!("waiting {} s: {what}", operation.age.as_secs())
}

/// Its sends and receives get no lines of their own, so this names up to `most` of their peers.
fn collective(snapshot: &Snapshot, it: WaitingCollective, most: usize, whom: impl Fn(PeerId) -> String) -> String {
    let (name, awaited) = (words::collective(it), collectives::awaited(snapshot, it.group));
    let named = Vec::from_iter(awaited.iter().copied().take(most).map(whom)).join(", ");
    match awaited.len() {
        _ if collectives::is_queued(snapshot, it) => format!("{name}, behind an earlier one"),
        0 => name,
        count if count <= most => format!("{name}, for {named}"),
        count => format!("{name}, for {named} and {} more", count - most),
    }
}

fn unexpected(message: &UnexpectedMessage, whom: impl Fn(PeerId) -> String) -> String {
    let what = if message.is_internal { "nearwire's own".to_owned() } else { words::tag(message.tag, message.space) };
    let (age, len, whom) = (message.age.as_secs(), units::bytes(message.len), whom(message.peer));
    format!("unexpected {age} s: {len} from {whom}, {what}{}", if message.is_rendezvous { ", rendezvous" } else { "" })
}

/// Nothing for an endpoint that keeps no copy and no call.
fn kept(snapshot: &Snapshot) -> Vec<String> {
    let parts = words::kept(snapshot.kept).into_iter().filter(|&(_, bytes)| bytes > 0);
    let parts: Vec<_> =
        parts.map(|(what, bytes)| format!("{} of {}", units::bytes(bytes), what.replace('_', " "))).collect();
    let copies = (!parts.is_empty()).then(|| format!("kept: {}", parts.join(", ")));
    let calls = (snapshot.calls_waiting > 0).then(|| format!("calls not taken: {}", snapshot.calls_waiting));
    copies.into_iter().chain(calls).collect()
}

/// Nothing for an endpoint whose pools are empty.
fn pools(snapshot: &Snapshot) -> Vec<String> {
    let [pool, limit, warm] = [snapshot.pool_bytes, snapshot.pool_limit, snapshot.recv_buffer_bytes].map(units::bytes);
    let pool = (snapshot.pool_bytes > 0).then(|| format!("shared buffers: {pool} of {limit}"));
    pool.into_iter().chain((snapshot.recv_buffer_bytes > 0).then(|| format!("received buffers: {warm}"))).collect()
}

/// The links that have been resumed or have failed over, those with most changes first. A route's detail has the reason.
fn resumed(snapshot: &Snapshot) -> Vec<String> {
    let mut peers = Vec::from_iter(snapshot.peers.iter().filter(|peer| peer.counters.resumptions > 0));
    peers.sort_by_key(|peer| Reverse(peer.counters.resumptions));
    let line = |peer: &PeerSnapshot| {
        let (count, route) = (peer.counters.resumptions, peer.route.as_ref()?);
        Some(format!("new links: {count} to {}, now {}, {}", who(peer), route.kind(), route.detail()))
    };
    peers.into_iter().filter_map(line).collect()
}

/// The peers that hold shared buffers, those with most first.
fn readers(snapshot: &Snapshot) -> Vec<String> {
    let mut readers = Vec::from_iter(snapshot.peers.iter().filter(|peer| peer.counters.bytes_lent > 0));
    readers.sort_by_key(|peer| Reverse(peer.counters.bytes_lent));
    readers.iter().map(|peer| format!("lent: {} to {}", units::bytes(peer.counters.bytes_lent), who(peer))).collect()
}

/// Each distinct refusal once, the commonest first.
fn refusals(snapshot: &Snapshot) -> Vec<String> {
    let mut counts = BTreeMap::<String, usize>::new();
    for refusal in snapshot.peers.iter().flat_map(|peer| &peer.route).flat_map(|route| route.refusals()) {
        *counts.entry(refusal.to_string()).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts.iter().map(|(refusal, count)| format!("{count} of {} peers, {refusal}", snapshot.peers.len())).collect()
}

fn short(value: f64) -> String {
    match [(1e12, 'T'), (1e9, 'G'), (1e6, 'M'), (1e3, 'k')].into_iter().find(|&(scale, _)| value >= scale) {
        Some((scale, suffix)) => format!("{}{suffix}", units::rounded(value / scale)),
        None => format!("{value:.0}"),
    }
}
