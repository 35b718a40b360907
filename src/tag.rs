//! What a message is labelled with, and what a receive asks for.

use std::fmt;

/// A message's label: 96 bits that receives match on, and optionally 64 that are only delivered.
///
/// A plain `u64` converts to a tag in space 0.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Tag {
    pub(crate) bits: u64,
    pub(crate) data: u64,
    pub(crate) space: u32,
    pub(crate) flags: u32,
}

impl Tag {
    pub(crate) const HAS_DATA: u32 = 1;
    /// Marks nearwire's own messages, which no filter of a user's matches.
    pub(crate) const RESERVED: u32 = 2;

    /// A reserved tag with this bit in its space is a request to the library, which no receive matches.
    pub(crate) const REQUEST_SPACES: u32 = 1 << 31;
    /// One with this bit is of no use to a peer that is closing, so losing it is no failure.
    pub(crate) const EXPENDABLE_SPACES: u32 = 1 << 30;
    /// A request with this bit belongs to calls, one with the next to collectives, and any other to regions.
    pub(crate) const CALL_SPACES: u32 = 1 << 29;
    pub(crate) const COLLECTIVE_SPACES: u32 = 1 << 28;

    #[inline]
    pub(crate) fn is_reserved(self) -> bool {
        self.flags & Self::RESERVED != 0
    }

    pub(crate) fn is_request(self) -> bool {
        self.is_reserved() && self.space & Self::REQUEST_SPACES != 0
    }

    pub(crate) fn is_for_calls(self) -> bool {
        self.is_request() && self.space & Self::CALL_SPACES != 0
    }

    pub(crate) fn is_for_collectives(self) -> bool {
        self.is_reserved() && self.space & (Self::CALL_SPACES | Self::COLLECTIVE_SPACES) == Self::COLLECTIVE_SPACES
    }

    /// Whether its message may be a loan: a user's, or one that a collective's receive will take.
    #[inline]
    pub(crate) fn may_be_lent(self) -> bool {
        !self.is_reserved() || (self.is_for_collectives() && !self.is_request())
    }

    pub(crate) fn is_expendable(self) -> bool {
        self.is_reserved() && self.space & Self::EXPENDABLE_SPACES != 0
    }

    /// A tag with these 64 match bits, in space 0.
    pub const fn new(bits: u64) -> Self {
        Self { bits, data: 0, space: 0, flags: 0 }
    }

    /// Sets the other 32 match bits. They suit a communicator, or a class of traffic.
    #[must_use = "this gives a new tag"]
    pub const fn in_space(self, space: u32) -> Self {
        Self { space, ..self }
    }

    /// Adds 64 bits that reach the receiver and take no part in matching.
    #[must_use = "this gives a new tag"]
    pub const fn with_data(self, data: u64) -> Self {
        Self { data, flags: self.flags | Self::HAS_DATA, ..self }
    }

    /// The 64 match bits.
    pub const fn bits(self) -> u64 {
        self.bits
    }

    /// The other 32 match bits.
    pub const fn space(self) -> u32 {
        self.space
    }

    /// The data bits, if the sender gave any.
    pub const fn data(self) -> Option<u64> {
        if self.flags & Self::HAS_DATA == 0 { None } else { Some(self.data) }
    }

    /// A copy for a call that is not inlined. Such a call takes its address, and the fast path beside it would then
    /// read the tag back from the stack, with a load that stalls until the previous message has left the core.
    #[inline(always)]
    pub(crate) fn for_slow_path(self) -> Self {
        std::hint::black_box(self)
    }
}

impl From<u64> for Tag {
    #[inline]
    fn from(bits: u64) -> Self {
        Self::new(bits)
    }
}

impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tag {:#x}", self.bits)?;
        if self.space != 0 {
            write!(f, " in space {:#x}", self.space)?;
        }
        self.data().map_or(Ok(()), |data| write!(f, " with data {data:#x}"))
    }
}

/// The tags that a receive accepts. A [`Tag`] or a `u64` converts to a filter for exactly that tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    pub(crate) tag: Tag,
    pub(crate) bits_mask: u64,
    pub(crate) space_mask: u32,
}

impl Filter {
    /// Every tag, in every space.
    pub const ANY: Self = Self::masked(Tag::new(0), 0).with_space_mask(0);

    /// Every tag in this space.
    pub const fn space(space: u32) -> Self {
        Self::masked(Tag::new(0).in_space(space), 0)
    }

    /// Tags in the space of `tag` that agree with it wherever `mask` has a 1.
    pub const fn masked(tag: Tag, mask: u64) -> Self {
        Self { tag, bits_mask: mask, space_mask: u32::MAX }
    }

    /// Compares the space only where `mask` has a 1.
    #[must_use = "this gives a new filter"]
    pub const fn with_space_mask(self, mask: u32) -> Self {
        Self { space_mask: mask, ..self }
    }

    pub(crate) fn in_words(self) -> String {
        let (bits, space) = (self.tag.bits, self.tag.space);
        let tags = match self.bits_mask {
            0 => "any tag".into(),
            u64::MAX => format!("tag {bits:#x}"),
            mask => format!("tag {bits:#x} under the mask {mask:#x}"),
        };
        match (self.space_mask, self.bits_mask) {
            (0, 0) => tags,
            (0, _) => format!("{tags} in any space"),
            (u32::MAX, 1..) if space == 0 => tags,
            (u32::MAX, _) => format!("{tags} in space {space:#x}"),
            (mask, _) => format!("{tags} in space {space:#x} under the mask {mask:#x}"),
        }
    }
}

impl From<Tag> for Filter {
    #[inline]
    fn from(tag: Tag) -> Self {
        Self::masked(tag, u64::MAX)
    }
}

impl From<u64> for Filter {
    #[inline]
    fn from(bits: u64) -> Self {
        Tag::new(bits).into()
    }
}
