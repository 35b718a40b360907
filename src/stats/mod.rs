//! Figures that the endpoint's thread writes and any thread may read, even while the endpoint's thread is hung.

mod roster;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

pub(crate) use self::roster::Record;
use self::roster::Roster;
use crate::{Error, Filter, Peer, Status, Tag, address::Identity, lock::lock};

/// A number with one writer, so that changing it takes a load and a store, and no read-modify-write.
#[derive(Default)]
pub(crate) struct Gauge(AtomicU64);

impl Gauge {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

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
    /// Of the shared buffers that the peer holds in place. It changes under the pool's lock.
    pub bytes_lent: Gauge,
    pub resumptions: Gauge,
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
    /// The bytes of a distant peer's accesses to regions, which wait for their turn or for the link.
    Accesses,
    /// Sends and accesses that go on after their futures were dropped.
    Dropped,
}

/// The bytes in each [`Pool`]. Any thread may free a copy, so these are no gauges.
#[derive(Default)]
pub(crate) struct Kept([AtomicUsize; 7]);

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
    /// A probe that waits for its message.
    Probe = 3,
    /// A call that waits for its reply. Its tag's bits are the method.
    Call = 4,
    /// An access to a region. Its tag's bits are the offset.
    Access = 5,
    /// A collective. Its tag holds its signature, and its masks its group's id and its number.
    Collective = 6,
}

/// The operations that have not ended. One that is listed is not also counted, which would slow every message.
pub(crate) struct Operations {
    /// The further words are a filter's two masks.
    listed: Roster<2>,
    unlisted: Gauge,
}

impl Operations {
    /// Marks the kind of a receive or a probe that takes more than one tag.
    const MASKED: u8 = 0x80;

    /// How many there are. It reads the whole list.
    pub fn get(&self) -> u64 {
        self.listed.records().count() as u64 + self.unlisted.get()
    }

    /// Up to 256 of them, each with its filter. That of a send accepts the send's own tag.
    pub fn listed(&self) -> impl Iterator<Item = (Activity, Record, Filter)> {
        self.listed.records().filter_map(|(record, [bits_mask, space_mask])| {
            use Activity::*;
            let activity = [Send, Receive, Probe, Call, Access, Collective]
                .into_iter()
                .find(|&it| it as u8 == record.kind & !Self::MASKED)?;
            let filter = match record.kind & Self::MASKED {
                0 => record.tag.into(),
                _ => Filter::masked(record.tag, bits_mask).with_space_mask(space_mask as u32),
            };
            Some((activity, record, filter))
        })
    }
}

/// The job that an endpoint belongs to.
pub(crate) struct JobRanks {
    pub own: usize,
    /// Every rank, the endpoint's own included. An identity outlasts a link, and a peer's index does not.
    pub by_identity: foldhash::HashMap<Identity, usize>,
}

pub(crate) struct Stats {
    pub identity: OnceLock<Identity>,
    pub job: OnceLock<JobRanks>,
    /// Seconds since the endpoint opened. The background thread advances it, so that operations need read no clock.
    pub seconds: Gauge,
    pub operations: Operations,
    pub messages_held: Gauge,
    pub bytes_held: Gauge,
    pub calls_waiting: Gauge,
    pub kept: Kept,
    /// Connections that were dropped without having proved themselves. The background thread writes it.
    pub strangers: Gauge,
    /// The memory of the pool of shared buffers, and of the warm one for receives. Each changes under its pool's lock.
    pub pool_bytes: Gauge,
    pub recv_buffer_bytes: Gauge,
    pub pool_limit: Gauge,
    /// How often the program's memory has been registered with a NIC.
    pub registrations: Gauge,
    /// The kind is 1 for a rendezvous, and the further word is the length.
    unexpected: Roster<1>,
    peers: Mutex<BTreeMap<u32, Peer>>,
    errors: Mutex<VecDeque<(u64, Error)>>,
}

impl Stats {
    /// The rosters are too large for a small stack, and boxing them would slow short messages by 3%. So a constant is
    /// copied straight to the heap, which `Box::new` does and `Arc::new` does not.
    #[inline(never)]
    pub fn shared() -> Arc<Self> {
        Arc::from(Box::new(
            const {
                Self {
                    identity: OnceLock::new(),
                    job: OnceLock::new(),
                    seconds: Gauge::new(),
                    operations: Operations { listed: Roster::new(), unlisted: Gauge::new() },
                    messages_held: Gauge::new(),
                    bytes_held: Gauge::new(),
                    calls_waiting: Gauge::new(),
                    kept: Kept([const { AtomicUsize::new(0) }; _]),
                    strangers: Gauge::new(),
                    pool_bytes: Gauge::new(),
                    recv_buffer_bytes: Gauge::new(),
                    pool_limit: Gauge::new(),
                    registrations: Gauge::new(),
                    unexpected: Roster::new(),
                    peers: Mutex::new(BTreeMap::new()),
                    errors: Mutex::new(VecDeque::new()),
                }
            },
        ))
    }

    #[inline(always)]
    pub fn operation_began(&self, slot: u32, activity: Activity, peer: u32, tag: Tag) {
        let record = Record { kind: activity as u8, peer, tag, since: self.seconds.get() as u32 };
        if !self.operations.listed.enter(slot, record) {
            self.operations.unlisted.add(1);
        }
    }

    /// Follows [`operation_began`](Self::operation_began) for a receive or a probe.
    #[inline(always)]
    pub fn operation_accepts(&self, slot: u32, filter: &Filter) {
        if filter.bits_mask != u64::MAX || filter.space_mask != u32::MAX {
            self.operations.listed.amend(slot, Operations::MASKED, [filter.bits_mask, filter.space_mask.into()]);
        }
    }

    /// What a receive with this tag accepts, unless there are too many operations to list it.
    pub fn filter_of(&self, slot: u32, tag: Tag) -> Option<Filter> {
        let (kind, [bits_mask, space_mask]) = self.operations.listed.amendment(slot)?;
        Some(if kind & Operations::MASKED == 0 {
            tag.into()
        } else {
            Filter { tag, bits_mask, space_mask: space_mask as u32 }
        })
    }

    #[inline(always)]
    pub fn operation_ended(&self, slot: u32) {
        if !self.operations.listed.leave(slot) {
            self.operations.unlisted.sub(1);
        }
    }

    /// A message has found no receive. `slot` is its place in the store.
    #[inline]
    pub fn message_kept(&self, slot: u32, status: &Status, is_rendezvous: bool) {
        self.messages_held.add(1);
        let (peer, since) = (status.peer.index, self.seconds.get() as u32);
        if self.unexpected.enter(slot, Record { kind: is_rendezvous.into(), peer, tag: status.tag, since }) {
            self.unexpected.amend(slot, 0, [status.len as u64]);
        }
    }

    #[inline]
    pub fn message_released(&self, slot: u32) {
        self.messages_held.sub(1);
        self.unexpected.leave(slot);
    }

    /// Up to 256 of the unexpected messages, each with its length and whether it is a rendezvous.
    pub fn unexpected(&self) -> impl Iterator<Item = (Record, u64, bool)> {
        self.unexpected.records().map(|(record, [len])| (record, len, record.kind != 0))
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
        lock(&self.errors)
    }

    /// Every peer that the endpoint remembers, by index.
    pub fn peers(&self) -> MutexGuard<'_, BTreeMap<u32, Peer>> {
        lock(&self.peers)
    }
}
