//! The view for scripts. `docs/command.md` lists its keys, and a test holds the two together.

use nearwire::Error;
use nearwire::inspect::{PeerSnapshot, Sighting, UnexpectedMessage, WaitingOperation};
use serde_json::{Value, json};

use super::rates::{Rates, Sample};
use super::words;
use crate::route;

pub fn view(sample: &Sample) -> Value {
    json!({ "endpoints": Value::from_iter(sample.endpoints.iter().map(|seen| endpoint(sample, seen))) })
}

fn endpoint(sample: &Sample, seen: &Sighting) -> Value {
    let snapshot = match &seen.snapshot {
        Ok(snapshot) => snapshot,
        Err(error) => return json!({ "pid": seen.pid, "id": seen.id, "unavailable": error.to_string() }),
    };
    let errors =
        snapshot.errors.iter().map(|past| json!({ "age_seconds": past.age.as_secs(), "error": error(&past.error) }));
    let tells_all = words::tells_all(snapshot);
    json!({
        "pid": seen.pid,
        "id": seen.id,
        "name": snapshot.name,
        "uptime_seconds": snapshot.uptime.as_secs(),
        "operations": snapshot.operations,
        "messages_held": snapshot.messages_held,
        "bytes_held": snapshot.bytes_held,
        "strangers": snapshot.strangers,
        "identity": snapshot.identity,
        "rank": snapshot.rank,
        "bytes_kept": tells_all.then_some(snapshot.bytes_kept),
        "kept": tells_all.then(|| Value::from_iter(words::kept(snapshot.kept))),
        "calls_waiting": tells_all.then_some(snapshot.calls_waiting),
        "pool_bytes": tells_all.then_some(snapshot.pool_bytes),
        "pool_limit": tells_all.then_some(snapshot.pool_limit),
        "recv_buffer_bytes": tells_all.then_some(snapshot.recv_buffer_bytes),
        "registrations": tells_all.then_some(snapshot.registrations),
        "waiting": Value::from_iter(snapshot.waiting.iter().map(|operation| waiting(operation, tells_all))),
        "unexpected": tells_all.then(|| Value::from_iter(snapshot.unexpected.iter().map(unexpected))),
        "errors": Value::from_iter(errors),
        "peers": Value::from_iter(snapshot.peers.iter().map(|each| peer(each, sample.rates(seen, each), tells_all))),
    })
}

/// As text, because many readers of JSON round numbers above 2^53.
fn hex(bits: impl Into<u64>) -> String {
    format!("{:#x}", bits.into())
}

fn waiting(operation: &WaitingOperation, tells_all: bool) -> Value {
    let collective = operation.collective();
    let has_filter = tells_all && collective.is_none();
    json!({
        "operation": if operation.is_send { "send" } else { "receive" },
        "peer": operation.peer.map(|peer| peer.to_bits()),
        "tag": hex(collective.map_or(operation.tag, |it| it.group)),
        "age_seconds": operation.age.as_secs(),
        "kind": tells_all.then(|| words::kind(operation.kind)),
        "space": has_filter.then(|| hex(operation.space)),
        "mask": has_filter.then(|| hex(operation.mask)),
        "space_mask": has_filter.then(|| hex(operation.space_mask)),
        "collective": collective.map(|it| json!({ "group": hex(it.group), "number": it.number, "call": it.to_string() })),
    })
}

fn unexpected(message: &UnexpectedMessage) -> Value {
    json!({
        "peer": message.peer.to_bits(),
        "tag": hex(message.tag),
        "space": hex(message.space),
        "bytes": message.len,
        "age_seconds": message.age.as_secs(),
        "rendezvous": message.is_rendezvous,
        "internal": message.is_internal,
    })
}

fn peer(peer: &PeerSnapshot, rates: Option<Rates>, tells_all: bool) -> Value {
    let per_second = rates.map(|Rates { messages_sent, bytes_sent, messages_received, bytes_received }| {
        json!({
            "messages_sent": messages_sent, "bytes_sent": bytes_sent,
            "messages_received": messages_received, "bytes_received": bytes_received,
        })
    });
    json!({
        "id": peer.id.to_bits(),
        "name": peer.name,
        "host": peer.host,
        "pid": peer.pid,
        "route": peer.route.as_ref().map(route::json),
        "ending": peer.ending.as_ref().map(error),
        "messages_sent": peer.counters.messages_sent,
        "bytes_sent": peer.counters.bytes_sent,
        "messages_received": peer.counters.messages_received,
        "bytes_received": peer.counters.bytes_received,
        "bytes_pulled": peer.counters.bytes_pulled,
        "messages_held": peer.counters.messages_held,
        "identity": peer.identity,
        "rank": peer.rank,
        "bytes_kept": tells_all.then_some(peer.counters.bytes_kept),
        "calls_waiting": tells_all.then_some(peer.counters.calls_waiting),
        "bytes_lent": tells_all.then_some(peer.counters.bytes_lent),
        "resumptions": tells_all.then_some(peer.counters.resumptions),
        "per_second": per_second,
    })
}

fn error(error: &Error) -> Value {
    json!({ "kind": format!("{:?}", error.kind()), "message": error.to_string() })
}
