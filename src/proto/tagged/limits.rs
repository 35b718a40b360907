//! The bounds on memory that no credit covers: what receives allocate, and the copies that the library keeps.

use std::fmt;

use super::{Message, OpId, Tagged, ops::Manner};
use crate::{
    Error, ErrorKind, Peer, Result, SharedBufferMut, Status,
    buffer::{Buffer, Charge},
    log::Size,
    memory::pool::Claim,
    stats::Pool,
    wire::Decline,
};

/// An allocation of up to this length is not checked against the cgroup, as a message that waits would take as much.
const NEGLIGIBLE: usize = 64 << 10;
/// Reading the cgroup takes as long as copying a few hundred KiB, so it is done once for up to this many bytes.
const MOST_UNCHECKED: usize = 64 << 20;
/// What an allocation must leave free, so that the program can go on.
const MARGIN: usize = 4 << 20;
const SMALLEST_POOL: usize = 4 << 20;
/// The allocator keeps shorter blocks warm by itself.
const SHORTEST_WARM: usize = 32 << 10;

pub(crate) struct Limits {
    /// The longest message for which a receive allocates.
    longest: usize,
    /// The bound on each [`Pool`].
    pool: usize,
    /// The bytes left under the cgroup's limit, if there is one.
    read_free: fn() -> Option<usize>,
    /// What the last reading left for allocations.
    room: Option<usize>,
    /// How much may be allocated before the next reading.
    unchecked: usize,
    /// Receives whose pages the cgroup may not have seen yet. Each reading drops those that have ended.
    filling: Vec<OpId>,
}

impl Limits {
    pub fn new(longest: usize, budget: usize, read_free: fn() -> Option<usize>) -> Self {
        Self { longest, pool: SMALLEST_POOL.max(budget / 4), read_free, room: None, unchecked: 0, filling: Vec::new() }
    }

    #[cfg(feature = "tokio")]
    pub fn longest(&self) -> usize {
        self.longest
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new(usize::MAX, 0, || None)
    }
}

/// Copies that the library keeps.
impl Tagged {
    /// Whether the pool has room for one more copy that concerns this peer. A peer may take a quarter of the pool. One
    /// that has no copy always gets one, so that no peer can hold up another.
    #[inline]
    pub fn may_keep(&self, index: u32, pool: Pool) -> bool {
        let peers = self.peer(index).0.traffic.kept.get(pool);
        peers == 0 || (peers < self.limits.pool / 4 && self.ops.stats.kept.get(pool) < self.limits.pool)
    }

    /// Whether a copy of `len` bytes may be made to save round trips. An access can do without, so the bound is strict.
    /// It is four times that of the other pools, as one peer's share must cover what a long link has in flight.
    pub fn may_copy_access(&mut self, index: u32, len: usize) -> bool {
        let peers = self.peer(index).0.traffic.kept.get(Pool::Accesses).saturating_add(len);
        let total = self.ops.stats.kept.get(Pool::Accesses).saturating_add(len);
        // The cgroup may not have seen the pages of the other copies yet.
        peers <= self.limits.pool && total / 4 <= self.limits.pool && (len <= NEGLIGIBLE || self.fits_the_cgroup(total))
    }

    /// Counts the buffer in the pool until it is freed. It is in one part.
    pub fn keep(&self, index: u32, pool: Pool, mut buffer: Buffer) -> Buffer {
        buffer.add_charge(Charge::new(self.peer(index).clone(), self.ops.stats.clone(), pool, buffer.len()));
        buffer
    }

    /// Counts the bytes of a pending send or access in the pool, for as long as the charge lives.
    #[cfg(feature = "tokio")]
    pub fn charge_for(&self, id: OpId, pool: Pool) -> Option<(crate::PeerId, Charge)> {
        let (slot, peer) = self.ops.find(id).zip(self.waits_for(id))?;
        Some((
            peer,
            Charge::new(self.peer(peer.index).clone(), self.ops.stats.clone(), pool, self.ops[slot].status.len),
        ))
    }

    /// As [`keep`](Self::keep), for the buffer of a matched receive, if that is pending.
    pub fn keep_buffer_of(&mut self, id: OpId, pool: Pool) {
        if let Some((slot, peer)) = self.ops.find(id).zip(self.waits_for(id)) {
            let buffer = std::mem::take(&mut self.ops[slot].buffer);
            self.ops[slot].buffer = self.keep(peer.index, pool, buffer);
        }
    }
}

/// What receives allocate.
impl Tagged {
    /// Checks the limits for a caller that will allocate for the message itself. If that fails, the message is refused.
    pub fn admit(&mut self, message: Message) -> Result<Message> {
        let (status, message) = (message.status, self.check_claimed(message)?);
        if self.has_room_for(status) {
            return Ok(Message { is_admitted: true, ..message });
        }
        Err(self.refuse_for_memory(message))
    }

    /// Refuses a claimed message for which nothing could be allocated, and gives the receive's error.
    pub fn refuse_for_memory(&mut self, message: Message) -> Error {
        self.drop_unexpected(message.slot, self.decline_for(message.status));
        self.no_room_for(message.status)
    }

    /// If the memory cannot be had the buffer stays empty, and the receive fails as too short.
    #[inline(never)]
    pub(super) fn make_buffer(&mut self, slot: u32, status: Status) {
        self.make_buffer_as(self.ops[slot].manner == Manner::NewShared, slot, status);
    }

    /// As [`make_buffer`](Self::make_buffer). If it `is_shared` it makes a shared buffer, and else a vector.
    pub(super) fn make_buffer_as(&mut self, is_shared: bool, slot: u32, status: Status) {
        let buffer = match is_shared {
            true => self.shared_buffer_for(status).map(SharedBufferMut::into_buffer),
            false => self.has_room_for(status).then(|| Buffer::zeroed(status.len)).flatten(),
        };
        if let Some(buffer) = buffer {
            self.ops[slot].buffer = buffer;
            self.note_filling(slot, status.len);
        }
    }

    /// A long one gets the warm memory of an earlier one, if the program has dropped any that suits.
    fn shared_buffer_for(&mut self, status: Status) -> Option<SharedBufferMut> {
        let is_long = status.len >= SHORTEST_WARM && !self.is_over_limit(status);
        let Some(pools) = self.buffers.as_ref().filter(|_| is_long) else {
            return self.has_room_for(status).then(|| SharedBufferMut::on_heap(status.len))?;
        };
        match pools.warm.claim(status.len).ok()?? {
            Claim::Ready(buffer) => Some(buffer),
            Claim::Room(room) => self.has_room_for(status).then(|| room.fill().ok()?)?,
        }
    }

    pub(super) fn note_filling(&mut self, slot: u32, len: usize) {
        if len > NEGLIGIBLE {
            self.limits.filling.push(self.ops.id(slot));
        }
    }

    /// The operands of an atomic are no message of the program's.
    #[inline]
    pub fn is_over_limit(&self, Status { tag, len, .. }: Status) -> bool {
        len > self.limits.longest && (!tag.is_reserved() || tag.is_for_calls())
    }

    #[inline]
    pub(super) fn has_room_for(&mut self, status: Status) -> bool {
        !self.is_over_limit(status) && (status.len <= NEGLIGIBLE || self.fits_the_cgroup(status.len))
    }

    fn fits_the_cgroup(&mut self, len: usize) -> bool {
        let (limits, ops) = (&mut self.limits, &self.ops);
        if let Some(left) = limits.unchecked.checked_sub(len) {
            limits.unchecked = left;
            return true;
        }
        limits.filling.retain(|&id| ops.is_pending(id));
        let filling = limits.filling.iter().filter_map(|&id| ops.find(id)).map(|slot| &ops[slot]);
        let to_come: usize = filling.map(|op| op.goal.saturating_sub(op.moved.max(op.scanned))).sum();
        limits.room = (limits.read_free)().map(|free| free.saturating_sub(to_come).saturating_sub(MARGIN));
        // The program allocates too, so only a part of the room is taken on trust.
        limits.unchecked = limits.room.map_or(MOST_UNCHECKED, |room| MOST_UNCHECKED.min(room.saturating_sub(len) / 8));
        limits.room.is_none_or(|room| len <= room) || self.free_unused_buffers() && self.fits_the_cgroup(len)
    }

    /// True if a pool had any.
    #[cold]
    fn free_unused_buffers(&self) -> bool {
        self.buffers.as_ref().is_some_and(|pools| pools.warm.free_unused() | pools.shared.free_unused())
    }

    /// What the sender of a message that could not be allocated is told.
    pub(super) fn decline_for(&self, status: Status) -> Decline {
        if self.is_over_limit(status) { Decline::OverLimit } else { Decline::NoMemory }
    }

    /// The error of a receive whose message could not be allocated.
    #[cold]
    pub fn no_room_for(&self, status: Status) -> Error {
        let (kind, lack) = match self.limits.room.filter(|&room| room < status.len) {
            _ if self.is_over_limit(status) => (ErrorKind::TooLarge, Lack::OverLimit(self.limits.longest)),
            Some(room) => (ErrorKind::System, Lack::Cgroup(room)),
            None => (ErrorKind::System, Lack::Allocator),
        };
        Error::because(kind, NoRoom { peer: self.peer(status.peer.index).clone(), status, lack }).with_status(status)
    }
}

enum Lack {
    OverLimit(usize),
    Cgroup(usize),
    Allocator,
}

struct NoRoom {
    peer: Peer,
    status: Status,
    lack: Lack,
}

impl fmt::Display for NoRoom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peer, status: Status { tag, len, .. }, lack } = self;
        write!(f, "cannot allocate {} for ", Size(*len as u64))?;
        match tag.is_for_calls() {
            true => write!(f, "a call or a reply from {peer}"),
            false => write!(f, "the message with {tag:?} from {peer}"),
        }?;
        match *lack {
            Lack::OverLimit(limit) => write!(f, ": NEARWIRE_RECV_LIMIT is {}", Size(limit as u64)),
            Lack::Cgroup(room) => write!(f, ": the cgroup's memory limit leaves only {}", Size(room as u64)),
            Lack::Allocator => Ok(()),
        }
    }
}
