//! The store of messages that arrived before their receive.

use std::ops::{Index, IndexMut};

use crate::{Status, buffer::Buffer, wire::Offer};

/// Buffers for payloads of up to about 1 KiB are reused, so that small messages allocate nothing.
const CLASS_STEP: usize = 64;
const CLASSES: usize = 17;
const SPARES_PER_CLASS: usize = 256;

pub(super) enum Payload {
    /// `arrived` falls short of the length while the frame is coming in, and for good if its sender died.
    Here {
        buffer: Buffer,
        arrived: usize,
    },
    Offered(Offer),
    /// An offer that this operation fetches [ahead](super::ahead) of its receive.
    #[cfg(feature = "tokio")]
    Fetching(super::OpId),
}

pub(super) struct Held {
    pub status: Status,
    pub payload: Payload,
}

/// A message that a matched probe took out of matching. Only this handle can receive it.
///
/// One that is dropped keeps its share of the memory budget until the endpoint closes.
#[derive(Debug)]
#[must_use = "a claimed message must be received"]
pub struct Message {
    pub(super) slot: u32,
    pub(super) status: Status,
}

impl Message {
    /// The message's source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }
}

#[derive(Default)]
pub(super) struct Store {
    table: Vec<Option<Held>>,
    vacant: Vec<u32>,
    spares: [Vec<Buffer>; CLASSES],
}

impl Store {
    pub fn insert(&mut self, held: Held) -> u32 {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.table.push(None);
            self.table.len() as u32 - 1
        });
        self.table[slot as usize] = Some(held);
        slot
    }

    pub fn remove(&mut self, slot: u32) -> Held {
        self.vacant.push(slot);
        self.table[slot as usize].take().expect("a held message is removed once")
    }

    pub fn get(&self, slot: u32) -> Option<&Held> {
        self.table.get(slot as usize)?.as_ref()
    }

    pub fn slots(&self) -> Vec<u32> {
        (0..self.table.len() as u32).filter(|&slot| self.get(slot).is_some()).collect()
    }

    /// A buffer of at least `len` bytes. `None` if the memory cannot be had.
    pub fn buffer_for(&mut self, len: usize) -> Option<Buffer> {
        let class = len.div_ceil(CLASS_STEP);
        match self.spares.get_mut(class) {
            _ if len == 0 => Some(Buffer::default()),
            Some(spares) => spares.pop().or_else(|| Buffer::zeroed(class * CLASS_STEP)),
            None => Buffer::zeroed(len),
        }
    }

    pub fn recycle(&mut self, buffer: Buffer) {
        if let Some(spares) = self.spares.get_mut(buffer.len().div_ceil(CLASS_STEP))
            && spares.len() < SPARES_PER_CLASS
            && buffer.len() > 0
        {
            spares.push(buffer);
        }
    }
}

impl Index<u32> for Store {
    type Output = Held;

    fn index(&self, slot: u32) -> &Held {
        self.get(slot).expect("the slot holds a message")
    }
}

impl IndexMut<u32> for Store {
    fn index_mut(&mut self, slot: u32) -> &mut Held {
        self.table[slot as usize].as_mut().expect("the slot holds a message")
    }
}
