//! Ordered lists of slot numbers, from which any member can leave in constant time.
//!
//! A slot is in at most one of the lists that share a table of [`Links`], so a list has no memory of its own.

use crate::proto::grown;

const END: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Neighbours {
    before: u32,
    after: u32,
}

/// The first member's `before` and the last one's `after` mean nothing. So a list of one, as most are, touches no memory
/// here, which in a deep queue would be a cache miss.
#[derive(Default)]
pub(super) struct Links(Vec<Neighbours>);

impl Links {
    fn join(&mut self, before: u32, after: u32) {
        grown(&mut self.0, before).after = after;
        grown(&mut self.0, after).before = before;
    }
}

#[derive(Clone, Copy)]
pub(super) struct List {
    first: u32,
    last: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { first: END, last: END }
    }
}

impl List {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first == END
    }

    pub fn first(&self) -> Option<u32> {
        (!self.is_empty()).then_some(self.first)
    }

    pub fn last(&self) -> Option<u32> {
        (!self.is_empty()).then_some(self.last)
    }

    /// The member that precedes this one.
    pub fn before(&self, links: &Links, slot: u32) -> Option<u32> {
        (slot != self.first).then(|| links.0[slot as usize].before)
    }

    /// The member that follows this one.
    pub fn after(&self, links: &Links, slot: u32) -> Option<u32> {
        (slot != self.last).then(|| links.0[slot as usize].after)
    }

    pub fn iter<'a>(&self, links: &'a Links) -> impl Iterator<Item = u32> + use<'a> {
        let list = *self;
        std::iter::successors(list.first(), move |&slot| list.after(links, slot))
    }

    pub fn push(&mut self, links: &mut Links, slot: u32) {
        match std::mem::replace(&mut self.last, slot) {
            END => self.first = slot,
            last => links.join(last, slot),
        }
    }

    /// Whether the slot is the first or the last. One that is neither can be removed through any list.
    pub fn has_at_an_end(&self, slot: u32) -> bool {
        self.first == slot || self.last == slot
    }

    pub fn remove(&mut self, links: &mut Links, slot: u32) {
        let neighbours = || links.0[slot as usize];
        match (slot == self.first, slot == self.last) {
            (true, true) => *self = Self::default(),
            (true, false) => self.first = neighbours().after,
            (false, true) => self.last = neighbours().before,
            (false, false) => links.join(neighbours().before, neighbours().after),
        }
    }
}
