//! Queues of operations, from which any can leave in constant time.
//!
//! An operation is in at most one, so all of them share one table of links, and a queue has no memory to give back.

const END: u32 = u32::MAX;

/// By slot, the operations before and after.
#[derive(Default)]
pub(super) struct Links(Vec<(u32, u32)>);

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

    pub fn iter<'a>(&self, links: &'a Links) -> impl Iterator<Item = u32> + use<'a> {
        std::iter::successors(self.first(), |&slot| Some(links.0[slot as usize].1).filter(|&after| after != END))
    }

    pub fn push(&mut self, links: &mut Links, slot: u32) {
        if links.0.len() <= slot as usize {
            links.0.resize(slot as usize + 1, (END, END));
        }
        links.0[slot as usize] = (self.last, END);
        match std::mem::replace(&mut self.last, slot) {
            END => self.first = slot,
            before => links.0[before as usize].1 = slot,
        }
    }

    /// Whether the operation is the first or the last. One that is neither can be removed through any list.
    pub fn has_at_an_end(&self, slot: u32) -> bool {
        self.first == slot || self.last == slot
    }

    pub fn remove(&mut self, links: &mut Links, slot: u32) {
        let (before, after) = links.0[slot as usize];
        debug_assert!((before == END) == (self.first == slot) && (after == END) == (self.last == slot));
        *(if before == END { &mut self.first } else { &mut links.0[before as usize].1 }) = after;
        *(if after == END { &mut self.last } else { &mut links.0[after as usize].0 }) = before;
    }
}
