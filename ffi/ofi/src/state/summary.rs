//! The line by which a user sees that nearwire carried the traffic.

use std::{collections::BTreeMap, fmt};

use nearwire::{Peer, inspect::Counters};

pub(super) struct Summary<'a> {
    pub peers: &'a [Peer],
    /// Reads, writes and atomics that this endpoint started.
    pub accesses: u64,
    pub registrations: u64,
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sum = |figure: fn(Counters) -> u64| self.peers.iter().map(|peer| figure(peer.counters())).sum::<u64>();
        write!(
            f,
            "libfabric endpoint closed: messages_sent={} bytes_sent={} messages_received={} bytes_received={} one_sided={}",
            sum(|counters| counters.messages_sent),
            sum(|counters| counters.bytes_sent),
            sum(|counters| counters.messages_received),
            sum(|counters| counters.bytes_received),
            self.accesses,
        )?;
        let mut by_route = BTreeMap::new();
        for route in self.peers.iter().filter_map(Peer::route) {
            let name = route.kind().transport().map_or("self".into(), |transport| transport.to_string());
            *by_route.entry(name).or_insert(0) += 1;
        }
        by_route.iter().try_for_each(|(route, peers)| write!(f, " peers_{route}={peers}"))?;
        if self.registrations > 0 { write!(f, " registrations={}", self.registrations) } else { Ok(()) }
    }
}
