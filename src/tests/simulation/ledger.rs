//! What the simulation knows of each operation, apart from what the protocol thinks.

use std::sync::LazyLock;

use fastrand::Rng;

use crate::{
    Filter, Tag,
    buffer::Buffer,
    proto::{OpId, SendMode},
};

pub(super) const LONGEST_MESSAGE: usize = 9000;
/// What a program writes over a buffer as soon as it has it back.
const SCRIBBLE: u8 = 0xee;

/// The payload of the message with this number.
pub(super) fn content(message: usize, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut rng = Rng::with_seed(0);
        (0..2 * LONGEST_MESSAGE).map(|_| rng.u8(..SCRIBBLE)).collect()
    });
    &NOISE[message % LONGEST_MESSAGE..][..len]
}

/// A program's buffer. It lasts for the whole run, so a late access is a wrong byte and not a crash.
pub(super) struct Memory {
    bytes: Vec<u8>,
}

impl Memory {
    pub fn holding(bytes: &[u8]) -> Self {
        Self { bytes: bytes.to_vec() }
    }

    pub fn scribbled(len: usize) -> Self {
        Self { bytes: vec![SCRIBBLE; len] }
    }

    /// In up to `parts` parts.
    pub fn lend(&mut self, parts: usize, rng: &mut Rng) -> Buffer {
        let (start, len) = (self.bytes.as_mut_ptr(), self.bytes.len());
        let mut cuts: Vec<usize> = (1..parts).map(|_| rng.usize(..=len)).chain([0, len]).collect();
        cuts.sort_unstable();
        let parts = cuts.windows(2).map(|cut| (start.wrapping_add(cut[0]).cast_const(), cut[1] - cut[0]));
        // SAFETY: the vector outlives every endpoint and never moves, and is looked at only once its operation has ended.
        unsafe { Buffer::lent_parts(parts) }.expect("the lengths are small")
    }

    /// Gives what the memory held, and scribbles on it.
    pub fn take_back(&mut self) -> Vec<u8> {
        let bytes = self.bytes.clone();
        self.bytes.fill(SCRIBBLE);
        bytes
    }

    pub fn is_scribbled(&self) -> bool {
        is_scribbled(&self.bytes)
    }
}

pub(super) fn is_scribbled(bytes: &[u8]) -> bool {
    bytes == vec![SCRIBBLE; bytes.len()]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Done,
    Cancelled,
    Failed,
}

/// Where a message's envelope is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Queued,
    OnItsWay,
    Held,
    Claimed,
    Matched,
    Withdrawn,
    /// Its receiver was closing.
    Dropped,
}

pub(super) struct Send {
    pub from: usize,
    pub to: usize,
    pub tag: Tag,
    pub len: usize,
    pub mode: SendMode,
    pub memory: Memory,
    pub id: Option<OpId>,
    pub place: Place,
    /// The address in its offer, once that has arrived.
    pub offered_at: Option<u64>,
    /// Whether it travelled eagerly, and its last byte has arrived.
    pub is_all_there: bool,
    pub cancel_asked: bool,
    pub ending: Option<Ending>,
}

impl Send {
    /// What it takes of its receiver's budget while it waits there. A tiny payload counts as part of its envelope.
    pub fn weight(&self) -> usize {
        if self.offered_at.is_none() && self.len > 32 { self.len } else { 0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Wish {
    pub source: Option<usize>,
    pub filter: Filter,
}

impl Wish {
    pub const ANYTHING: Self = Self { source: None, filter: Filter::ANY };

    pub fn accepts(&self, send: &Send) -> bool {
        let Filter { tag, bits_mask, space_mask } = self.filter;
        self.source.is_none_or(|source| source == send.from)
            && tag.bits & bits_mask == send.tag.bits & bits_mask
            && tag.space & space_mask == send.tag.space & space_mask
    }
}

pub(super) struct Receive {
    pub at: usize,
    pub wish: Wish,
    /// `None` for a receive into a new vector.
    pub memory: Option<Memory>,
    pub id: OpId,
    /// The message that the naive matcher gave it.
    pub message: Option<usize>,
    /// Whether it was cancelled before it matched.
    pub withdrawn: bool,
    pub ending: Option<Ending>,
}

/// An operation, by its number among the sends or the receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Send(usize),
    Receive(usize),
}

impl Operation {
    pub fn to_context(self) -> u64 {
        match self {
            Self::Send(number) => 2 * number as u64,
            Self::Receive(number) => 2 * number as u64 + 1,
        }
    }

    pub fn from_context(context: u64) -> Self {
        [Self::Send, Self::Receive][context as usize % 2](context as usize / 2)
    }
}
