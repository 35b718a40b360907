//! The view for people. The library has already made all text from other processes printable.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use nearwire::inspect::{PeerSnapshot, Sighting, Snapshot, WaitingOperation};

use super::rates::{Rates, Sample};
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
        "pid {}  \"{}\"  up {} s  peers {}  waiting {}  unexpected {} ({})  strangers {}\n",
        seen.pid,
        snapshot.name,
        snapshot.uptime.as_secs(),
        snapshot.peers.len(),
        snapshot.operations,
        snapshot.messages_held,
        units::bytes(snapshot.bytes_held),
        snapshot.strangers,
    );
    let (most_peers, most) = if all { (usize::MAX, usize::MAX) } else { (FEW_PEERS, FEW) };
    let errors = snapshot.errors.iter().rev().map(|past| format!("error {} s ago: {}", past.age.as_secs(), past.error));
    let details = [
        first(most_peers.saturating_add(1), "peers", peers(sample, seen, snapshot)),
        first(most, "waiting", snapshot.waiting.iter().map(|operation| waiting(snapshot, operation)).collect()),
        first(most, "errors", errors.collect()),
        first(most, "refusals", refusals(snapshot)),
    ];
    details.concat().iter().fold(heading, |text, line| text + "  " + line + "\n")
}

fn first(most: usize, what: &str, mut lines: Vec<String>) -> Vec<String> {
    let left_out = lines.len().saturating_sub(most);
    lines.truncate(most);
    lines.extend((left_out > 0).then(|| format!("{what}: {left_out} more with --all")));
    lines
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
            (None, Some(route)) => route.kind().to_string(),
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
    match peer.host.as_ref().zip(peer.pid) {
        Some((host, pid)) => format!("\"{}\" ({host}, pid {pid})", peer.name),
        None => peer.name.clone(),
    }
}

fn waiting(snapshot: &Snapshot, operation: &WaitingOperation) -> String {
    let whom = operation.peer.map_or("any peer".to_owned(), |id| {
        snapshot.peers.iter().find(|peer| peer.id == id).map_or("a peer that has gone".to_owned(), who)
    });
    let what = if operation.is_send { "send to" } else { "receive from" };
    format!("waiting {} s: {what} {whom}, tag {:#x}", operation.age.as_secs(), operation.tag)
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
