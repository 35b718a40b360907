//! A copy's entry in the counters of what the library keeps.

use std::sync::Arc;

use crate::{
    Peer,
    stats::{Pool, Stats},
};

/// About what the operation that holds a copy takes. It also bounds the number of short copies.
const OVERHEAD: usize = 256;

/// It is taken out of the counters when it is dropped, so no way of ending an operation can forget that.
pub(crate) struct Charge {
    peer: Peer,
    stats: Arc<Stats>,
    pool: Pool,
    bytes: usize,
}

impl Charge {
    pub fn new(peer: Peer, stats: Arc<Stats>, pool: Pool, len: usize) -> Self {
        let bytes = len + OVERHEAD;
        peer.0.traffic.kept.add(pool, bytes);
        stats.kept.add(pool, bytes);
        Self { peer, stats, pool, bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.peer.0.traffic.kept.sub(self.pool, self.bytes);
        self.stats.kept.sub(self.pool, self.bytes);
    }
}
