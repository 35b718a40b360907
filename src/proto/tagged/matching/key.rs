//! A sender and a tag as two words, so that a match is two masked comparisons.

use crate::{Filter, Tag};

const SOURCE_SHIFT: u32 = 34;
const SOURCE_BITS: u64 = u64::MAX << SOURCE_SHIFT;
const RESERVED_BIT: u64 = (Tag::RESERVED as u64) << 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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

    /// The key under which receives from any source wait for this tag.
    #[inline]
    pub(super) fn without_source(self) -> Self {
        Self { scope: self.scope | SOURCE_BITS, ..self }
    }
}

/// What a receive asks for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Want {
    pub(super) key: Key,
    mask: Key,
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

    pub(super) fn has_exact_tag(&self) -> bool {
        self.mask.bits == u64::MAX && self.mask.scope as u32 == u32::MAX
    }

    pub fn is_from_anyone(&self) -> bool {
        self.mask.scope & SOURCE_BITS == 0
    }
}
