//! A sender and a tag as two words, so that a match is two masked comparisons.

use crate::{Filter, Tag};

const SOURCE_SHIFT: u32 = 34;
const SOURCE_BITS: u64 = u64::MAX << SOURCE_SHIFT;
const RESERVED_BIT: u64 = (Tag::RESERVED as u64) << 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    bits: u64,
    /// The space, the reserved flag, and the sender's index.
    scope: u64,
}

impl Key {
    #[inline]
    pub fn new(source: u32, tag: Tag) -> Self {
        let reserved = u64::from(tag.flags & Tag::RESERVED) << 32;
        Self { bits: tag.bits, scope: u64::from(tag.space) | reserved | u64::from(source) << SOURCE_SHIFT }
    }

    /// The key under which an index for `mask` keeps this one.
    #[inline]
    pub(super) fn under(self, mask: Self) -> Self {
        Self { bits: self.bits & mask.bits, scope: self.scope & mask.scope }
    }

    /// This mask, for receives that name their source.
    pub(super) fn with_source(self) -> Self {
        Self { scope: self.scope | SOURCE_BITS, ..self }
    }

    pub(super) fn without_source(self) -> Self {
        Self { scope: self.scope & !SOURCE_BITS, ..self }
    }

    pub(super) fn compares_source(self) -> bool {
        self.scope & SOURCE_BITS != 0
    }

    pub(super) fn source(self) -> u32 {
        (self.scope >> SOURCE_SHIFT) as u32
    }
}

/// What a receive asks for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Want {
    key: Key,
    pub(super) mask: Key,
}

impl Want {
    #[inline]
    pub fn new(source: Option<u32>, filter: Filter) -> Self {
        let source_mask = if source.is_some() { SOURCE_BITS } else { 0 };
        Self {
            key: Key::new(source.unwrap_or(u32::MAX), filter.tag),
            mask: Key { bits: filter.bits_mask, scope: u64::from(filter.space_mask) | RESERVED_BIT | source_mask },
        }
    }

    #[inline]
    pub fn accepts(&self, key: Key) -> bool {
        (self.key.bits ^ key.bits) & self.mask.bits | (self.key.scope ^ key.scope) & self.mask.scope == 0
    }

    /// What every key that it accepts comes to under its mask.
    #[inline]
    pub(super) fn masked_key(&self) -> Key {
        self.key.under(self.mask)
    }

    pub fn is_from_anyone(&self) -> bool {
        !self.mask.compares_source()
    }
}
