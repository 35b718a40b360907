//! The store of messages that arrived before their receive.

use std::ops::{Index, IndexMut};

use super::{
    credit::FREE_PAYLOAD,
    ops::{Manner, Ops},
};
use crate::{
    SharedBuffer, Status,
    buffer::{Buffer, Room, Span, prefetch},
    wire::Rts,
};

/// Buffers for payloads of up to about 1 KiB are reused, so that small messages allocate nothing.
const CLASS_STEP: usize = 64;
const CLASSES: usize = 17;
const SPARES_PER_CLASS: usize = 256;
/// The table may keep this many slots, however few messages it holds.
const KEPT_SLOTS: usize = 4096;

pub(super) enum Payload {
    /// The start of these bytes. In a deep queue a buffer of its own would be one more cache miss.
    Tiny([u8; FREE_PAYLOAD]),
    /// `arrived` falls short of the length while the frame is coming in, and for good if its sender died.
    Here {
        buffer: Buffer,
        arrived: usize,
    },
    Rendezvous(Rts),
    /// It lies in its sender's pool.
    Lent(SharedBuffer),
    /// An RTS that this operation fetches [ahead](super::prefetch) of its receive.
    Prefetching(super::OpId),
}

pub(super) struct UnexpectedMessage {
    pub status: Status,
    pub payload: Payload,
    /// Whether it has been taken out of matching.
    pub is_claimed: bool,
}

impl UnexpectedMessage {
    /// Its RTS, if the sender still waits for an answer to that.
    pub fn open_rts(&self, ops: &Ops) -> Option<Rts> {
        match self.payload {
            Payload::Rendezvous(rts) => Some(rts),
            Payload::Prefetching(id) => {
                ops.find(id).map(|slot| &ops[slot]).filter(|op| op.manner == Manner::Revocable).map(|op| op.remote)
            }
            _ => None,
        }
    }
}

/// A message that a matched probe took out of matching. Only this handle can receive it.
///
/// To be rid of it, [refuse](crate::Endpoint::decline) it. One that is only dropped keeps its share of the memory budget until the endpoint closes.
#[derive(Debug)]
#[must_use = "a claimed message must be received or refused"]
pub struct Message {
    pub(super) slot: u32,
    pub(super) status: Status,
    /// Whether its receive's buffer was checked against the limits.
    pub(super) is_admitted: bool,
}

impl Message {
    pub(super) fn new(slot: u32, status: Status) -> Self {
        Self { slot, status, is_admitted: false }
    }

    /// The message's source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }
}

#[derive(Default)]
pub(super) struct Store {
    table: Vec<Option<UnexpectedMessage>>,
    vacant: Vec<u32>,
    spares: [Vec<Buffer>; CLASSES],
    /// A slot in the table's upper half whose message kept it from shrinking.
    pinned_by: Option<u32>,
}

impl Store {
    pub fn insert(&mut self, message: UnexpectedMessage) -> u32 {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.table.push(None);
            self.table.len() as u32 - 1
        });
        self.table[slot as usize] = Some(message);
        slot
    }

    pub fn remove(&mut self, slot: u32) -> UnexpectedMessage {
        self.vacant.push(slot);
        self.table[slot as usize].take().expect("an unexpected message is removed once")
    }

    pub fn prefetch(&self, slot: u32) {
        prefetch(&self.table[slot as usize]);
    }

    pub fn get(&self, slot: u32) -> Option<&UnexpectedMessage> {
        self.table.get(slot as usize)?.as_ref()
    }

    pub fn slots(&self) -> Vec<u32> {
        (0..self.table.len() as u32).filter(|&slot| self.get(slot).is_some()).collect()
    }

    pub fn may_shrink(&self) -> bool {
        let is_sparse = self.table.len() > KEPT_SLOTS && self.vacant.len() > self.table.len() / 4 * 3;
        is_sparse
            && self.pinned_by.is_none_or(|slot| 2 * (slot as usize) < self.table.len() || self.get(slot).is_none())
    }

    /// Frees the vacant slots at the end of the table, if they are half of it.
    pub fn shrink(&mut self) {
        if !self.may_shrink() {
            return;
        }
        let last = self.table.iter().rposition(Option::is_some);
        self.pinned_by = last.filter(|&last| 2 * last >= self.table.len()).map(|last| last as u32);
        if self.pinned_by.is_none() {
            self.table.truncate(last.map_or(0, |last| last + 1));
            self.table.shrink_to_fit();
        }
        // The lowest slots are used first, so that the highest fall vacant.
        self.vacant = (0..self.table.len() as u32).rev().filter(|&slot| self.get(slot).is_none()).collect();
    }

    /// Room for a payload of `len` bytes, with the `first` of them in it. `None` if the memory cannot be had.
    pub fn keep(&mut self, len: usize, first: Span<'_>) -> Option<Payload> {
        if len <= FREE_PAYLOAD && first.len() == len {
            let mut bytes = [0; FREE_PAYLOAD];
            Room::from(&mut bytes[..]).fill(first);
            return Some(Payload::Tiny(bytes));
        }
        let class = len.div_ceil(CLASS_STEP);
        let mut buffer = match self.spares.get_mut(class) {
            Some(spares) => spares.pop().or_else(|| Buffer::zeroed(class * CLASS_STEP)),
            None => Buffer::zeroed(len),
        }?;
        buffer.write(0, first);
        Some(Payload::Here { buffer, arrived: first.len() })
    }

    pub fn recycle(&mut self, buffer: Buffer) {
        if let Some(spares) = self.spares.get_mut(buffer.len().div_ceil(CLASS_STEP))
            && spares.len() < SPARES_PER_CLASS
        {
            spares.push(buffer);
        }
    }
}

impl Index<u32> for Store {
    type Output = UnexpectedMessage;

    fn index(&self, slot: u32) -> &UnexpectedMessage {
        self.get(slot).expect("the slot holds a message")
    }
}

impl IndexMut<u32> for Store {
    fn index_mut(&mut self, slot: u32) -> &mut UnexpectedMessage {
        self.table[slot as usize].as_mut().expect("the slot holds a message")
    }
}
