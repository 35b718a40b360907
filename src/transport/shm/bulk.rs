//! The bulk ring: a large ring that a busy link takes out of its endpoint's allowance and gives back when idle.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use super::layout::{FULL_LEN, LARGEST_BULK, SMALLEST_BULK, Side};
use crate::{
    log::{Size, first_time, log},
    ring::{Mapped, Placement, Record, Writer},
    sys::{Mapping, host::coarse_now, segment},
    wire::{Header, Kind},
};

const ALLOWANCE: usize = 2 << 20;
const IDLE_LIFE: Duration = Duration::from_secs(1);
/// How long a link goes without a bulk ring after one could not be reserved.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Reserving a bulk ring takes as long as moving about this much through the small ring.
const BYTES_BEFORE_BULK: usize = 32 << 10;

/// What is left of an endpoint's allowance.
pub(crate) struct BulkPool(AtomicUsize);

impl Default for BulkPool {
    fn default() -> Self {
        Self(AtomicUsize::new(ALLOWANCE))
    }
}

impl BulkPool {
    /// The first busy link gets the largest bulk ring. The rest get shorter as the allowance runs out, so that ten fit.
    fn next_len(&self) -> Option<usize> {
        match self.0.load(Relaxed) {
            ALLOWANCE => Some(LARGEST_BULK),
            free => (free >= SMALLEST_BULK).then(|| (1 << (free / 4).ilog2()).max(SMALLEST_BULK)),
        }
    }
}

/// A share of the allowance. Only the endpoint's thread takes one.
struct Lease {
    pool: Arc<BulkPool>,
    placement: Placement,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.0.fetch_add(self.placement.len, Relaxed);
    }
}

enum State {
    /// The link writes to the small ring.
    Small { counted: usize, not_before: Duration },
    /// The link writes to the bulk ring, and the small ring is parked.
    Bulk { lease: Lease, parked: Writer<Mapped>, records: u32, since: Duration },
    /// The link is back on the small ring, and the reader may still be in the bulk ring.
    Draining { lease: Lease, bulk: Writer<Mapped> },
}

const SMALL: State = State::Small { counted: 0, not_before: Duration::ZERO };

/// Moves a link's writer between its small ring and its bulk ring.
pub(super) struct BulkRing {
    state: State,
    pool: Arc<BulkPool>,
    mapping: Arc<Mapping>,
    side: Side,
}

impl BulkRing {
    pub fn new(pool: Arc<BulkPool>, mapping: Arc<Mapping>, side: Side) -> Self {
        Self { state: SMALL, pool, mapping, side }
    }

    /// Whether the link has no bulk ring, and would get none now.
    pub fn is_unavailable(&self) -> bool {
        match self.state {
            State::Small { not_before, .. } => {
                self.mapping.len() < FULL_LEN || self.pool.next_len().is_none() || coarse_now() < not_before
            }
            State::Bulk { .. } => false,
            State::Draining { .. } => true,
        }
    }

    pub fn is_held(&self) -> bool {
        !matches!(self.state, State::Small { .. })
    }

    /// Counts a payload that the small ring must take in pieces. True once such payloads justify a bulk ring.
    pub fn count_payload(&mut self, len: usize) -> bool {
        let State::Small { counted, .. } = &mut self.state else { return false };
        *counted = counted.saturating_add(len);
        *counted >= BYTES_BEFORE_BULK
    }

    /// Moves `writer` to a bulk ring, if it is on the small ring and a bulk ring can be had.
    pub fn switch_to_bulk(&mut self, writer: &mut Writer<Mapped>) -> bool {
        self.finish_draining();
        if self.is_held() || self.is_unavailable() {
            return false;
        }
        let Some(placement) = self.pool.next_len().and_then(|len| self.side.bulk(len)) else { return false };
        let bulk = Mapped::new(&self.mapping, placement);
        let switched = self.reserve(placement) && {
            bulk.reset();
            switch(writer, placement.len)
        };
        if !switched {
            self.mapping.release(placement.at, placement.len);
            self.state = State::Small { counted: 0, not_before: coarse_now() + RETRY_AFTER };
            return false;
        }
        self.pool.0.fetch_sub(placement.len, Relaxed);
        let (lease, parked) =
            (Lease { pool: self.pool.clone(), placement }, std::mem::replace(writer, Writer::new(bulk)));
        self.state = State::Bulk { lease, parked, records: 0, since: coarse_now() };
        true
    }

    fn reserve(&self, Placement { at, len, .. }: Placement) -> bool {
        let size = Size(len as u64);
        let reserved = segment::check_memory(len).and_then(|()| {
            let advice = "Give /dev/shm more space (`docker run --shm-size`), or set NEARWIRE_SHM_DIR=none";
            self.mapping.reserve(at, len).map_err(|error| format!("cannot reserve {size}: {error}. {advice}"))
        });
        match &reserved {
            Ok(()) => log!(DEBUG, "segment: reserve a bulk ring of {size}: done"),
            Err(why) if first_time(why) => {
                log!(WARN, "a busy link stays on its small, slower ring, as this process {why}")
            }
            Err(_) => {}
        }
        reserved.is_ok()
    }

    /// Moves `writer` back to the small ring if the bulk ring has lain idle. True if it did.
    pub fn switch_back_if_idle(&mut self, writer: &mut Writer<Mapped>, now: Duration) -> bool {
        self.finish_draining();
        let State::Bulk { records, since, .. } = &mut self.state else { return false };
        if *records != writer.records_written() {
            (*records, *since) = (writer.records_written(), now);
        }
        if now.saturating_sub(*since) < IDLE_LIFE || !switch(writer, 0) {
            return false;
        }
        if let State::Bulk { lease, parked, .. } = std::mem::replace(&mut self.state, SMALL) {
            self.state = State::Draining { lease, bulk: std::mem::replace(writer, parked) };
        }
        true
    }

    fn finish_draining(&mut self) {
        if let State::Draining { lease, bulk } = &mut self.state
            && bulk.is_drained()
        {
            self.mapping.release(lease.placement.at, lease.placement.len);
            log!(DEBUG, "segment: give back a bulk ring of {}: done", Size(lease.placement.len as u64));
            self.state = SMALL;
        }
    }
}

/// `bulk_len` is 0 for the small ring.
fn switch(writer: &mut Writer<Mapped>, bulk_len: usize) -> bool {
    writer.push(Record::Switch, Header::new(Kind::Data, 0, bulk_len as u64, 0), [][..].into())
}
