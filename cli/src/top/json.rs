//! The view for scripts.

use nearwire::Error;
use nearwire::inspect::{PeerSnapshot, Sighting, WaitingOperation};
use serde_json::{Value, json};

use super::rates::{Rates, Sample};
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
    json!({
        "pid": seen.pid,
        "id": seen.id,
        "name": snapshot.name,
        "uptime_seconds": snapshot.uptime.as_secs(),
        "operations": snapshot.operations,
        "messages_held": snapshot.messages_held,
        "bytes_held": snapshot.bytes_held,
        "strangers": snapshot.strangers,
        "waiting": Value::from_iter(snapshot.waiting.iter().map(waiting)),
        "errors": Value::from_iter(errors),
        "peers": Value::from_iter(snapshot.peers.iter().map(|each| peer(each, sample.rates(seen, each)))),
    })
}

fn waiting(operation: &WaitingOperation) -> Value {
    json!({
        "operation": if operation.is_send { "send" } else { "receive" },
        "peer": operation.peer.map(|peer| peer.to_bits()),
        // As text, because many readers of JSON round numbers above 2^53.
        "tag": format!("{:#x}", operation.tag),
        "age_seconds": operation.age.as_secs(),
    })
}

fn peer(peer: &PeerSnapshot, rates: Option<Rates>) -> Value {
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
        "per_second": per_second,
    })
}

fn error(error: &Error) -> Value {
    json!({ "kind": format!("{:?}", error.kind()), "message": error.to_string() })
}
