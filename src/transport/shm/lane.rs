//! A lane is a larger ring, which a busy link takes out of its endpoint's allowance and gives back when idle.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use super::layout::{FULL_LEN, LARGEST_LANE, SMALLEST_LANE, Side};
use crate::{
    log::{Size, first_time, log},
    ring::{Mapped, Placement, Record, Writer},
    sys::{Mapping, host::coarse_now, segment},
    wire::{Header, Kind},
};

const ALLOWANCE: usize = 2 << 20;
const IDLE_LIFE: Duration = Duration::from_secs(1);
/// How long a link goes without a lane after one could not be reserved.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Reserving a lane takes as long as moving about this much through the small ring.
const BYTES_TO_EARN_A_LANE: usize = 32 << 10;

/// What is left of an endpoint's allowance.
pub(crate) struct LanePool(AtomicUsize);

impl Default for LanePool {
    fn default() -> Self {
        Self(AtomicUsize::new(ALLOWANCE))
    }
}

impl LanePool {
    /// The first busy link gets the largest lane. The rest get shorter as the allowance runs out, so that ten fit.
    fn next_len(&self) -> Option<usize> {
        match self.0.load(Relaxed) {
            ALLOWANCE => Some(LARGEST_LANE),
            free => (free >= SMALLEST_LANE).then(|| (1 << (free / 4).ilog2()).max(SMALLEST_LANE)),
        }
    }
}

/// A share of the allowance. Only the endpoint's thread takes one.
struct Lease {
    pool: Arc<LanePool>,
    placement: Placement,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.0.fetch_add(self.placement.len, Relaxed);
    }
}

enum State {
    /// The link writes to the small ring.
    Narrow { earned: usize, not_before: Duration },
    /// The link writes to the lane, and the small ring is parked.
    Wide { lease: Lease, parked: Writer<Mapped>, records: u32, since: Duration },
    /// The link is back on the small ring, and the reader may still be in the lane.
    Draining { lease: Lease, lane: Writer<Mapped> },
}

const NARROW: State = State::Narrow { earned: 0, not_before: Duration::ZERO };

/// Moves a link's writer between its small ring and its lane.
pub(super) struct Lane {
    state: State,
    pool: Arc<LanePool>,
    mapping: Arc<Mapping>,
    side: Side,
}

impl Lane {
    pub fn new(pool: Arc<LanePool>, mapping: Arc<Mapping>, side: Side) -> Self {
        Self { state: NARROW, pool, mapping, side }
    }

    /// Whether the link has no lane, and would get none now.
    pub fn is_out_of_reach(&self) -> bool {
        match self.state {
            State::Narrow { not_before, .. } => {
                self.mapping.len() < FULL_LEN || self.pool.next_len().is_none() || coarse_now() < not_before
            }
            State::Wide { .. } => false,
            State::Draining { .. } => true,
        }
    }

    pub fn is_held(&self) -> bool {
        !matches!(self.state, State::Narrow { .. })
    }

    /// Counts a payload that the small ring must take in pieces. True once such payloads have earned a lane.
    pub fn earn(&mut self, len: usize) -> bool {
        let State::Narrow { earned, .. } = &mut self.state else { return false };
        *earned = earned.saturating_add(len);
        *earned >= BYTES_TO_EARN_A_LANE
    }

    /// Moves `writer` to a lane, if it is on the small ring and a lane can be had.
    pub fn widen(&mut self, writer: &mut Writer<Mapped>) -> bool {
        self.finish_draining();
        if self.is_held() || self.is_out_of_reach() {
            return false;
        }
        let Some(placement) = self.pool.next_len().and_then(|len| self.side.lane(len)) else { return false };
        let lane = Mapped::new(&self.mapping, placement);
        let switched = self.reserve(placement) && {
            lane.reset();
            switch(writer, placement.len)
        };
        if !switched {
            self.mapping.release(placement.at, placement.len);
            self.state = State::Narrow { earned: 0, not_before: coarse_now() + RETRY_AFTER };
            return false;
        }
        self.pool.0.fetch_sub(placement.len, Relaxed);
        let (lease, parked) =
            (Lease { pool: self.pool.clone(), placement }, std::mem::replace(writer, Writer::new(lane)));
        self.state = State::Wide { lease, parked, records: 0, since: coarse_now() };
        true
    }

    fn reserve(&self, Placement { at, len, .. }: Placement) -> bool {
        let size = Size(len as u64);
        let reserved = segment::check_memory(len).and_then(|()| {
            let advice = "Give /dev/shm more space (`docker run --shm-size`), or set NEARWIRE_SHM_DIR=none";
            self.mapping.reserve(at, len).map_err(|error| format!("cannot reserve {size}: {error}. {advice}"))
        });
        match &reserved {
            Ok(()) => log!(DEBUG, "segment: reserve a lane of {size}: done"),
            Err(why) if first_time(why) => {
                log!(WARN, "a busy link stays on its small, slower ring, as this process {why}")
            }
            Err(_) => {}
        }
        reserved.is_ok()
    }

    /// Moves `writer` back to the small ring if the lane has lain idle. True if it did.
    pub fn narrow_if_idle(&mut self, writer: &mut Writer<Mapped>, now: Duration) -> bool {
        self.finish_draining();
        let State::Wide { records, since, .. } = &mut self.state else { return false };
        if *records != writer.records_written() {
            (*records, *since) = (writer.records_written(), now);
        }
        if now.saturating_sub(*since) < IDLE_LIFE || !switch(writer, 0) {
            return false;
        }
        if let State::Wide { lease, parked, .. } = std::mem::replace(&mut self.state, NARROW) {
            self.state = State::Draining { lease, lane: std::mem::replace(writer, parked) };
        }
        true
    }

    fn finish_draining(&mut self) {
        if let State::Draining { lease, lane } = &mut self.state
            && lane.is_drained()
        {
            self.mapping.release(lease.placement.at, lease.placement.len);
            log!(DEBUG, "segment: give back a lane of {}: done", Size(lease.placement.len as u64));
            self.state = NARROW;
        }
    }
}

/// `lane_len` is 0 for the small ring.
fn switch(writer: &mut Writer<Mapped>, lane_len: usize) -> bool {
    writer.push(Record::Switch, Header::new(Kind::Data, 0, lane_len as u64, 0), [][..].into())
}
