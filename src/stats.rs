//! Figures that the endpoint's thread writes and any thread may read, even while the endpoint's thread is hung.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use crate::{Error, Peer};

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Send = 1,
    Receive = 2,
}

/// One operation that has not ended. The words may be torn between two operations; they are for display only.
#[derive(Default)]
pub(crate) struct Waiting {
    /// 0 when vacant. Else the [`Activity`] in bits 0..2, [`Stats::seconds`] at the start in bits 2..32, and the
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
            strangers: Gauge::default(),
            waiting: std::array::from_fn(|_| Waiting::default()),
            peers: Mutex::default(),
            errors: Mutex::default(),
        }
    }
}

impl Stats {
    #[inline]
    pub fn operation_began(&self, slot: u32, activity: Activity, peer: u32, tag_bits: u64) {
        self.operations.add(1);
        if let Some(entry) = self.waiting.get(slot as usize) {
            entry.summary.set(activity as u64 | self.seconds.get() << 2 | u64::from(peer) << 32);
            entry.tag_bits.set(tag_bits);
        }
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
