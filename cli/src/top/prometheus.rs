//! The view for Prometheus, in version 0.0.4 of its text format.

use nearwire::inspect::{Counters, PeerSnapshot, Sighting, Snapshot};

use super::words::{self, tells_all};

/// A name without its prefix, a help text, and the value if the endpoint tells it. A name in `_total` is a counter's.
type Metric<Of> = (&'static str, &'static str, fn(&Of) -> Option<u64>);

const OF_ENDPOINTS: [Metric<Snapshot>; 12] = [
    ("uptime_seconds", "How long the endpoint has been open.", |it| Some(it.uptime.as_secs())),
    ("peers", "Peers that are connected.", |it| Some(it.peers.iter().filter(|peer| is_connected(peer)).count() as u64)),
    ("operations", "Operations that have started and not ended.", |it| Some(it.operations)),
    ("oldest_operation_seconds", "How long the oldest listed operation has waited.", |it| {
        Some(it.waiting.first().map_or(0, |operation| operation.age.as_secs()))
    }),
    ("unexpected_messages", "Messages that wait for a receive.", |it| Some(it.messages_held)),
    ("unexpected_bytes", "The memory in the payloads of unexpected messages.", |it| Some(it.bytes_held)),
    ("waiting_calls", "Calls that the program has not taken.", |it| tells_all(it).then_some(it.calls_waiting)),
    ("strangers_total", "Connections dropped for not knowing the address or the key.", |it| Some(it.strangers)),
    ("pool_bytes", "The memory in the pool of shared buffers.", |it| tells_all(it).then_some(it.pool_bytes)),
    ("pool_limit_bytes", "The most that the pool may take.", |it| tells_all(it).then_some(it.pool_limit)),
    ("recv_buffer_bytes", "The memory of long messages received as buffers.", |it| {
        tells_all(it).then_some(it.recv_buffer_bytes)
    }),
    ("registrations_total", "How often memory was registered with a NIC.", |it| {
        tells_all(it).then_some(it.registrations)
    }),
];

const OF_PEERS: [Metric<PeerSnapshot>; 11] = [
    ("peer_up", "1 while the peer is connected.", |it| Some(is_connected(it).into())),
    ("peer_sent_messages_total", "Messages to the peer.", |it| Some(it.counters.messages_sent)),
    ("peer_sent_bytes_total", "Payload bytes to the peer.", |it| Some(it.counters.bytes_sent)),
    ("peer_received_messages_total", "Messages from the peer.", |it| Some(it.counters.messages_received)),
    ("peer_received_bytes_total", "Payload bytes from the peer.", |it| Some(it.counters.bytes_received)),
    ("peer_pulled_bytes_total", "Payload bytes read straight from the peer's memory.", |it| {
        Some(it.counters.bytes_pulled)
    }),
    ("peer_unexpected_messages", "Messages from the peer that wait for a receive.", |it| {
        Some(it.counters.messages_held)
    }),
    ("peer_waiting_calls", "Calls from the peer that the program has not taken.", |it| {
        told(it).map(|it| it.calls_waiting)
    }),
    ("peer_kept_bytes", "The memory in copies that are kept for the peer.", |it| told(it).map(|it| it.bytes_kept)),
    ("peer_lent_bytes", "The shared buffers that the peer holds in place.", |it| told(it).map(|it| it.bytes_lent)),
    ("peer_resumptions_total", "How often the link was resumed or failed over.", |it| {
        told(it).map(|it| it.resumptions)
    }),
];

fn is_connected(peer: &PeerSnapshot) -> bool {
    peer.route.is_some() && peer.ending.is_none()
}

/// `None` from an endpoint of release 1.
fn told(peer: &PeerSnapshot) -> Option<&Counters> {
    peer.identity.as_ref().map(|_| &peer.counters)
}

pub fn view(sightings: &[Sighting]) -> String {
    let place = |seen: &Sighting| format!("pid=\"{}\",endpoint={}", seen.pid, quoted(&seen.id));
    let endpoints = sightings.iter().filter_map(|seen| {
        let snapshot = seen.snapshot.as_ref().ok()?;
        Some((format!("{},name={}{}", place(seen), quoted(&snapshot.name), rank("rank", snapshot.rank)), snapshot))
    });
    let endpoints: Vec<_> = endpoints.collect();
    let peers = endpoints.iter().flat_map(|(labels, snapshot)| {
        snapshot.peers.iter().map(move |peer| {
            let (id, name, rank) = (peer.id.to_bits(), quoted(&peer.name), rank("peer_rank", peer.rank));
            (format!("{labels},peer=\"{id}\",peer_name={name}{rank}"), peer)
        })
    });
    let kept = endpoints.iter().filter(|(_, snapshot)| tells_all(snapshot)).flat_map(|(labels, snapshot)| {
        words::kept(snapshot.kept).map(|(purpose, bytes)| (format!("{labels},purpose=\"{purpose}\""), bytes))
    });
    let answers = sightings.iter().map(|seen| (place(seen), seen.snapshot.is_ok().into()));
    [
        family("up", "1 if the endpoint answered.", answers),
        families(&OF_ENDPOINTS, &endpoints),
        family("kept_bytes", "The memory in the other copies that nearwire keeps.", kept),
        families(&OF_PEERS, &Vec::from_iter(peers)),
    ]
    .concat()
}

fn families<Of>(metrics: &[Metric<Of>], labelled: &[(String, &Of)]) -> String {
    let of_metric = |&(name, help, value): &Metric<Of>| {
        family(name, help, labelled.iter().filter_map(|(labels, it)| Some((labels, value(it)?))))
    };
    metrics.iter().map(of_metric).collect()
}

fn family(name: &str, help: &str, samples: impl Iterator<Item = (impl AsRef<str>, u64)>) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let head = format!("# HELP nearwire_{name} {help}\n# TYPE nearwire_{name} {kind}\n");
    samples.fold(head, |text, (labels, value)| text + &format!("nearwire_{name}{{{}}} {value}\n", labels.as_ref()))
}

fn rank(label: &str, rank: Option<usize>) -> String {
    rank.map_or_else(String::new, |rank| format!(",{label}=\"{rank}\""))
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
