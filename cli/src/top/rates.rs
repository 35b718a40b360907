//! Rates, from two looks at the counters.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;
use nearwire::PeerId;
use nearwire::inspect::{self, Counters, PeerSnapshot, Sighting};

pub struct Sample {
    pub taken: Instant,
    pub endpoints: Vec<Sighting>,
    earlier: HashMap<(String, PeerId), Counters>,
    seconds_since_earlier: f64,
}

/// Each is per second.
#[derive(Clone, Copy, Default)]
pub struct Rates {
    pub messages_sent: f64,
    pub bytes_sent: f64,
    pub messages_received: f64,
    pub bytes_received: f64,
}

impl Sample {
    pub fn take(pids: &[u32], earlier: Option<&Self>) -> Result<Self> {
        let taken = Instant::now();
        let endpoints = if pids.is_empty() { inspect::node() } else { inspect::processes(pids) }?;
        let seconds_since_earlier = earlier.map_or(0.0, |earlier| (taken - earlier.taken).as_secs_f64());
        Ok(Self { taken, endpoints, earlier: earlier.map(Self::counters).unwrap_or_default(), seconds_since_earlier })
    }

    fn counters(&self) -> HashMap<(String, PeerId), Counters> {
        let mut counters = HashMap::new();
        for endpoint in &self.endpoints {
            let peers = endpoint.snapshot.iter().flat_map(|snapshot| &snapshot.peers);
            counters.extend(peers.map(|peer| ((endpoint.id.clone(), peer.id), peer.counters)));
        }
        counters
    }

    /// `None` for a peer that the earlier look did not see.
    pub fn rates(&self, endpoint: &Sighting, peer: &PeerSnapshot) -> Option<Rates> {
        let (now, then) = (&peer.counters, self.earlier.get(&(endpoint.id.clone(), peer.id))?);
        let rate = |now: u64, then: u64| now.saturating_sub(then) as f64 / self.seconds_since_earlier;
        Some(Rates {
            messages_sent: rate(now.messages_sent, then.messages_sent),
            bytes_sent: rate(now.bytes_sent, then.bytes_sent),
            messages_received: rate(now.messages_received, then.messages_received),
            bytes_received: rate(now.bytes_received, then.bytes_received),
        })
    }
}
