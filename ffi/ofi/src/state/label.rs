//! What the provider knows of an operation under way. The core keeps two words for each: the caller's context, and a
//! label. The few operations that need more have a record in a slab, whose key is in the label.

use nearwire::{Error, PeerId, Tag};

use super::report::Ticket;
use crate::abi::*;

/// From the lowest bit: `FI_COMPLETION`, the ticket's other flags in their own places, the kind of [`Detail`], and
/// the detail's number.
#[derive(Clone, Copy)]
pub(super) struct Label(pub u64);

const FLAGS: u64 = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_RECV | FI_SEND;
const KIND_AT: u32 = 12;
const NUMBER_AT: u32 = 16;
const _: () = assert!(FLAGS & 1 == 0 && FLAGS >> KIND_AT == 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Detail {
    /// A receive, with the length of its buffer. Only one that proves too short needs that, so 48 bits are enough.
    Receive { room: usize },
    /// A send, or a one-sided operation that the core does in one.
    Outbound,
    /// An operation that takes more than that, by the key of its [`Compound`].
    Compound(usize),
    /// A receive into part of a multi-receive buffer, by the key of its [`Packed`].
    Packed(usize),
    /// A receive into nothing, which nobody hears of.
    Discard,
    /// An operation that uses a kept registration, by the key of that and of its own detail.
    Resident(usize),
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

/// A message's place in a multi-receive buffer.
pub(super) struct Packed {
    pub buffer: usize,
    pub start: usize,
    pub room: usize,
}

impl Label {
    #[inline(always)]
    pub fn new(ticket: Ticket, detail: Detail) -> Self {
        let (kind, number) = match detail {
            Detail::Receive { room } => (0, room),
            Detail::Outbound => (1, 0),
            Detail::Compound(key) => (2, key),
            Detail::Packed(key) => (3, key),
            Detail::Discard => (4, 0),
            Detail::Resident(key) => (5, key),
        };
        let flags = ticket.flags & FLAGS | u64::from(ticket.flags & FI_COMPLETION != 0);
        Self(flags | kind << KIND_AT | (number as u64) << NUMBER_AT)
    }

    #[inline(always)]
    pub fn ticket(self, context: u64) -> Ticket {
        Ticket { context: context as usize, flags: self.0 & FLAGS | ((self.0 & 1) * FI_COMPLETION) }
    }

    #[inline(always)]
    pub fn detail(self) -> Detail {
        let number = (self.0 >> NUMBER_AT) as usize;
        match self.0 as u16 >> KIND_AT {
            0 => Detail::Receive { room: number },
            1 => Detail::Outbound,
            2 => Detail::Compound(number),
            3 => Detail::Packed(number),
            4 => Detail::Discard,
            _ => Detail::Resident(number),
        }
    }

    pub fn is_outbound(self) -> bool {
        self.0 & (FI_SEND | FI_READ | FI_WRITE) != 0
    }

    /// A one-sided operation cannot, as part of it may have taken effect.
    pub fn can_be_cancelled(self) -> bool {
        self.0 & (FI_SEND | FI_RECV) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_gives_back_what_it_was_made_of() {
        let most = (1 << 48) - 1;
        let details = [
            Detail::Receive { room: most },
            Detail::Outbound,
            Detail::Compound(1),
            Detail::Packed(most),
            Detail::Discard,
            Detail::Resident(most),
        ];
        for detail in details {
            for flags in [0, FLAGS, FI_COMPLETION, FI_TAGGED | FI_RECV | FI_COMPLETION] {
                let label = Label::new(Ticket { context: 7, flags }, detail);
                assert_eq!((label.detail(), label.ticket(7).flags), (detail, flags));
            }
        }
    }
}
