//! Figures that the endpoint's thread writes and any thread may read, even while the endpoint's thread is hung.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use crate::{Error, Filter, Peer, Status, Tag};

/// A number with one writer, so that changing it takes a load and a store, and no read-modify-write.
#[derive(Default)]
pub(crate) struct Gauge(AtomicU64);

impl Gauge {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn add(&self, amount: usize) {
        self.set(self.get().wrapping_add(amount as u64));
    }

    #[inline]
    pub fn sub(&self, amount: usize) {
        self.set(self.get().wrapping_sub(amount as u64));
    }
}

/// Messages to and from one peer, counted when their envelope passes.
#[derive(Default)]
pub(crate) struct Traffic {
    pub messages_sent: Gauge,
    pub bytes_sent: Gauge,
    pub messages_received: Gauge,
    pub bytes_received: Gauge,
    /// The part of `bytes_received` that was read straight from the peer's memory.
    pub bytes_pulled: Gauge,
    /// Messages that have arrived and wait for a receive.
    pub messages_held: Gauge,
    /// Calls from this peer that the program has not taken.
    pub calls_waiting: Gauge,
    pub kept: Kept,
}

/// The classes of copies that the library keeps. Each has a bound of its own, so that none can block another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pool {
    /// Sends that nobody waits for.
    Sends,
    /// Payloads that were fetched for an async receive.
    Prefetches,
    /// Calls on their way out.
    Calls,
    /// Calls that were fetched for the program.
    Fetches,
    Replies,
}

/// The bytes in each [`Pool`]. Any thread may free a copy, so these are no gauges.
#[derive(Default)]
pub(crate) struct Kept([AtomicUsize; 5]);

impl Kept {
    #[inline]
    pub fn get(&self, pool: Pool) -> usize {
        self.0[pool as usize].load(Relaxed)
    }

    pub fn total(&self) -> usize {
        self.0.iter().map(|bytes| bytes.load(Relaxed)).sum()
    }

    pub fn add(&self, pool: Pool, bytes: usize) {
        self.0[pool as usize].fetch_add(bytes, Relaxed);
    }

    pub fn sub(&self, pool: Pool, bytes: usize) {
        self.0[pool as usize].fetch_sub(bytes, Relaxed);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Send = 1,
    Receive = 2,
    /// A blocked probe, or an async receive.
    Probe = 3,
    /// A call that waits for its reply. Its tag's bits are the method.
    Call = 4,
    /// An access to a region. Its tag's bits are the offset.
    Access = 5,
}

/// One operation that has not ended. The words may be torn between two operations; they are for display only.
#[derive(Default)]
pub(crate) struct Waiting {
    /// 0 when vacant. Else the [`Activity`] in bits 0..3, [`Stats::seconds`] at the start in bits 3..32, and the
    /// peer's index in bits 32..64, or all ones for any peer.
    pub summary: Gauge,
    pub tag_bits: Gauge,
}

pub(crate) struct Stats {
    /// Seconds since the endpoint opened. The background thread advances it, so that operations need read no clock.
    pub seconds: Gauge,
    pub operations: Gauge,
    pub messages_held: Gauge,
    pub bytes_held: Gauge,
    pub calls_waiting: Gauge,
    pub kept: Kept,
    /// Connections that were dropped without having proved themselves. The background thread writes it.
    pub strangers: Gauge,
    /// The operations in the lowest slots. Free slots are reused first, so long-standing ones are mostly here.
    pub waiting: [Waiting; 256],
    peers: Mutex<BTreeMap<u32, Peer>>,
    errors: Mutex<VecDeque<(u64, Error)>>,
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            seconds: Gauge::default(),
            operations: Gauge::default(),
            messages_held: Gauge::default(),
            bytes_held: Gauge::default(),
            calls_waiting: Gauge::default(),
            kept: Kept::default(),
            strangers: Gauge::default(),
            waiting: std::array::from_fn(|_| Waiting::default()),
            peers: Mutex::default(),
            errors: Mutex::default(),
        }
    }
}

impl Stats {
    #[inline]
    pub fn operation_began(&self, slot: u32, activity: Activity, peer: u32, tag: Tag) {
        self.operations.add(1);
        if let Some(entry) = self.waiting.get(slot as usize) {
            entry.summary.set(activity as u64 | self.seconds.get() << 3 | u64::from(peer) << 32);
            entry.tag_bits.set(tag.bits);
        }
    }

    /// Follows [`operation_began`](Self::operation_began) for a receive or a probe.
    #[inline]
    pub fn operation_accepts(&self, _slot: u32, _filter: &Filter) {}

    /// A message has found no receive. `slot` is its place in the store, where free places are reused first.
    #[inline]
    pub fn message_kept(&self, _slot: u32, _status: &Status, _is_rendezvous: bool) {
        self.messages_held.add(1);
    }

    #[inline]
    pub fn message_released(&self, _slot: u32) {
        self.messages_held.sub(1);
    }

    #[inline]
    pub fn operation_ended(&self, slot: u32) {
        self.operations.sub(1);
        if let Some(entry) = self.waiting.get(slot as usize) {
            entry.summary.set(0);
        }
    }

    pub fn peer_failed(&self, error: &Error) {
        const KEPT: usize = 16;
        let mut errors = self.errors();
        if errors.len() == KEPT {
            errors.pop_front();
        }
        errors.push_back((self.seconds.get(), error.clone()));
    }

    /// The latest failures of peers, each with [`Stats::seconds`] at the time.
    pub fn errors(&self) -> MutexGuard<'_, VecDeque<(u64, Error)>> {
        self.errors.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Every peer that the endpoint remembers, by index.
    pub fn peers(&self) -> MutexGuard<'_, BTreeMap<u32, Peer>> {
        self.peers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
