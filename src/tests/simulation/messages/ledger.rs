//! What the simulation knows of each operation, apart from what the protocol thinks.

use crate::{
    Filter, Tag,
    proto::{OpId, SendMode},
    tests::simulation::memory::Memory,
    wire::Header,
};

pub(super) const LONGEST_MESSAGE: usize = 9000;
/// As the library's own messages have. It is no request, so it takes part in matching.
pub(super) const RESERVED_TAG: Tag = Tag { flags: Tag::RESERVED, ..Tag::new(0) };

/// Every simulated message carries its number in its tag's data bits.
pub(super) fn message_in(header: Header) -> usize {
    header.tag().data().expect("the tag has kept its data bits") as usize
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
    /// Its receiver's program refused or discarded it.
    Refused,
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
    pub const RESERVED: Self = Self { source: None, filter: Filter::masked(RESERVED_TAG, u64::MAX) };

    pub fn accepts(&self, send: &Send) -> bool {
        let Filter { tag, bits_mask, space_mask } = self.filter;
        self.source.is_none_or(|source| source == send.from)
            && tag.is_reserved() == send.tag.is_reserved()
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
