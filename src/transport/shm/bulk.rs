//! The bulk ring: a large ring that a busy link takes out of its endpoint's allowance and gives back when idle.
//!
//! A link takes what it can at once. Links that stay busy then trade their rings for even shares. The end of a long
//! lease is a cell, which lasts as long as the ring.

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
    ring::{CELL_LEN, Cells, Mapped, Placement, Record, Writer},
    sys::{Mapping, headroom, host::coarse_now},
    wire::{Header, Kind},
};

const ALLOWANCE: usize = 2 << 20;
/// Left out of the shares, so that a link which becomes busy finds some at once, and is counted.
const HEADROOM: usize = 256 << 10;
/// Reserving a ring takes time, so none is traded before it has lived this long.
const SHORTEST_LIFE: Duration = Duration::from_millis(100);
const IDLE_LIFE: Duration = Duration::from_secs(1);
/// How long a link goes without a bulk ring after one could not be reserved.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Reserving a bulk ring takes as long as moving about this much through the small ring.
const BYTES_BEFORE_BULK: usize = 32 << 10;
/// A shorter lease would leave too little for the ring.
const SHORTEST_WITH_CELL: usize = 256 << 10;

/// An endpoint's allowance.
pub(crate) struct BulkPool {
    free: AtomicUsize,
    leases: AtomicUsize,
}

impl Default for BulkPool {
    fn default() -> Self {
        Self { free: ALLOWANCE.into(), leases: 0.into() }
    }
}

impl BulkPool {
    /// The first busy link gets the largest bulk ring. The rest get shorter as the allowance runs out, so that ten fit.
    fn next_len(&self) -> Option<usize> {
        match self.free.load(Relaxed) {
            ALLOWANCE => Some(LARGEST_BULK),
            free => (free >= SMALLEST_BULK).then(|| (1 << (free / 4).ilog2()).max(SMALLEST_BULK)),
        }
    }

    /// The length for a link that has `held` now: an even share, or as much of that as is free.
    fn due_len(&self, held: usize) -> usize {
        let share = (ALLOWANCE - HEADROOM) / self.leases.load(Relaxed) / SMALLEST_BULK * SMALLEST_BULK;
        share.clamp(SMALLEST_BULK, LARGEST_BULK).min(held + self.free.load(Relaxed))
    }

    fn lease(self: &Arc<Self>, placement: Placement) -> Lease {
        self.free.fetch_sub(placement.len, Relaxed);
        self.leases.fetch_add(1, Relaxed);
        Lease { pool: self.clone(), placement }
    }
}

/// A share of the allowance. Only the endpoint's thread takes one.
struct Lease {
    pool: Arc<BulkPool>,
    placement: Placement,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.free.fetch_add(self.placement.len, Relaxed);
        self.pool.leases.fetch_sub(1, Relaxed);
    }
}

enum State {
    /// The link writes to the small ring.
    Small { counted: usize, not_before: Duration },
    /// The link writes to the bulk ring, and the small ring is parked.
    Bulk { lease: Lease, parked: Writer<Mapped>, records: u32, since: Duration, born: Duration },
    /// The link is back on the small ring, and the reader may still be in the bulk ring. If it `trades`, another follows.
    Draining { lease: Lease, bulk: Writer<Mapped>, trades: bool },
}

const SMALL: State = State::Small { counted: 0, not_before: Duration::ZERO };

/// Moves a link's writer between its small ring and its bulk ring.
pub(super) struct BulkRing {
    state: State,
    pool: Arc<BulkPool>,
    mapping: Arc<Mapping>,
    side: Side,
    /// `None` with a peer of release 1.
    pub cells: Option<Arc<Cells>>,
}

impl BulkRing {
    pub fn new(pool: Arc<BulkPool>, mapping: Arc<Mapping>, side: Side, cells: Option<Arc<Cells>>) -> Self {
        Self { state: SMALL, pool, mapping, side, cells }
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
        if matches!(self.state, State::Draining { .. }) {
            return self.finish_draining(writer, coarse_now()) || (!self.is_held() && self.switch_to_bulk(writer));
        }
        let len = self.pool.next_len().filter(|_| !self.is_held() && !self.is_unavailable());
        len.is_some_and(|len| self.take(writer, len, coarse_now()))
    }

    fn take(&mut self, writer: &mut Writer<Mapped>, len: usize, now: Duration) -> bool {
        let cell_len = if self.cells.is_some() && len >= SHORTEST_WITH_CELL { CELL_LEN } else { 0 };
        let Some((placement, ring)) = self.side.bulk(len).zip(self.side.bulk(len - cell_len)) else { return false };
        let bulk = Mapped::new(&self.mapping, ring).with_cells(&self.cells);
        let switched = self.reserve(placement) && {
            bulk.reset();
            self.mapping.word(self.side.other().cell_left_at()).store(0, Relaxed);
            switch(writer, ring.len, cell_len)
        };
        if !switched {
            self.mapping.release(placement.at, placement.len);
            self.state = State::Small { counted: 0, not_before: now + RETRY_AFTER };
            return false;
        }
        if let Some(cells) = self.cells.as_ref().filter(|_| cell_len > 0) {
            cells.add(self.side as usize, ring.at + ring.len, true);
        }
        let (lease, parked) = (self.pool.lease(placement), std::mem::replace(writer, Writer::new(bulk)));
        self.state = State::Bulk { lease, parked, records: 0, since: now, born: now };
        true
    }

    fn reserve(&self, Placement { at, len, .. }: Placement) -> bool {
        let size = Size(len as u64);
        let reserved = headroom::check_memory(len).and_then(|()| {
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

    /// Gives back a ring that has lain idle, and trades one that is not of its due length. True if `writer` has moved.
    pub fn keep_up(&mut self, writer: &mut Writer<Mapped>, now: Duration) -> bool {
        if self.finish_draining(writer, now) {
            return true;
        }
        let State::Bulk { lease, records, since, born, .. } = &mut self.state else { return false };
        let is_busy = std::mem::replace(records, writer.records_written()) != *records;
        if is_busy {
            *since = now;
        }
        let (len, is_idle) = (lease.placement.len, now.saturating_sub(*since) >= IDLE_LIFE);
        let trades = is_busy && now.saturating_sub(*born) >= SHORTEST_LIFE && self.pool.due_len(len) != len;
        if !(is_idle || trades) || !switch(writer, 0, 0) {
            return false;
        }
        self.cells.iter().for_each(|cells| cells.recall(self.side as usize));
        if let State::Bulk { lease, parked, .. } = std::mem::replace(&mut self.state, SMALL) {
            self.state = State::Draining { lease, bulk: std::mem::replace(writer, parked), trades };
        }
        true
    }

    /// True if `writer` has moved to a new ring. That follows at once, so that the other links count this one throughout.
    fn finish_draining(&mut self, writer: &mut Writer<Mapped>, now: Duration) -> bool {
        let State::Draining { lease: Lease { placement, .. }, bulk, trades } = &mut self.state else { return false };
        if !bulk.is_drained() {
            return false;
        }
        if let Some(cells) = &self.cells {
            // The reader's last position orders this load. If it is 0, a frame in the cell is on its way here.
            let was_left = self.mapping.word(self.side.other().cell_left_at()).load(Relaxed) != 0;
            if cells.is_away(self.side as usize) && !was_left {
                return false;
            }
            cells.remove(self.side as usize);
        }
        self.mapping.release(placement.at, placement.len);
        log!(DEBUG, "segment: give back a bulk ring of {}: done", Size(placement.len as u64));
        let next = trades.then(|| self.pool.due_len(placement.len));
        self.state = SMALL;
        next.is_some_and(|len| self.take(writer, len, now))
    }
}

/// `bulk_len` is 0 for the small ring.
fn switch(writer: &mut Writer<Mapped>, bulk_len: usize, cell_len: usize) -> bool {
    writer.push(Record::Switch, Header::new(Kind::Data, 0, bulk_len as u64, cell_len as u64), [][..].into())
}
