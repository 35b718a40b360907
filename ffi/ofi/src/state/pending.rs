//! The operations under way. A key in their table is the word that the core hands back with the completion.

use nearwire::{Error, PeerId, Tag, raw::OpId};

use super::report::Ticket;
use crate::abi::*;

#[derive(Clone, Copy)]
pub(super) struct Pending {
    pub ticket: Ticket,
    pub id: OpId,
    pub detail: Detail,
}

#[derive(Clone, Copy)]
pub(super) enum Detail {
    /// No operation, but the key of the next such place.
    Vacant(usize),
    /// A send, or a one-sided operation that the core does in one.
    Outbound,
    /// An operation that takes more than that, by the key of its [`Compound`].
    Compound(usize),
    Receive {
        room: usize,
    },
    /// A receive into part of a multi-receive buffer.
    Packed {
        buffer: u32,
        start: usize,
        room: usize,
    },
    /// A receive into nothing, which nobody hears of.
    Discard,
}

#[derive(Default)]
pub(super) struct Compound {
    /// How many of the core's operations have yet to end, besides one.
    pub others: usize,
    pub failure: Option<Error>,
    /// What they read in place of an inject's buffer.
    pub copy: Vec<u8>,
    /// A message to send once they have succeeded.
    pub notice: Option<(PeerId, Tag)>,
}

impl Pending {
    pub fn is_outbound(&self) -> bool {
        self.ticket.flags & (FI_SEND | FI_READ | FI_WRITE) != 0
    }

    /// A one-sided operation cannot, as part of it may have taken effect.
    pub fn can_be_cancelled(&self) -> bool {
        self.ticket.flags & (FI_SEND | FI_RECV) != 0
    }
}

/// A slab that is cut down for the hot path: it has nothing to drop and nothing to count.
#[derive(Default)]
pub(super) struct Table {
    places: Vec<Pending>,
    first_vacant: usize,
}

impl Table {
    /// The key that the next operation will get.
    #[inline(always)]
    pub fn next_key(&self) -> u64 {
        self.first_vacant as u64
    }

    #[inline(always)]
    pub fn insert(&mut self, pending: Pending) {
        if self.first_vacant == self.places.len() {
            self.grow();
        }
        let place = &mut self.places[self.first_vacant];
        let Detail::Vacant(next) = place.detail else { unreachable!("the list holds only vacant places") };
        (*place, self.first_vacant) = (pending, next);
    }

    /// It takes no operation, so that `insert` can keep that in registers.
    #[cold]
    fn grow(&mut self) {
        let (ticket, detail) = (Ticket { context: 0, flags: 0 }, Detail::Vacant(self.places.len() + 1));
        self.places.push(Pending { ticket, id: OpId::from_bits(0), detail });
    }

    #[inline(always)]
    pub fn get(&self, key: usize) -> Pending {
        self.places[key]
    }

    #[inline(always)]
    pub fn remove(&mut self, key: usize) {
        self.places[key].detail = Detail::Vacant(std::mem::replace(&mut self.first_vacant, key));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pending> {
        self.places.iter().filter(|pending| !matches!(pending.detail, Detail::Vacant(_)))
    }
}
