//! Ordered lists of slot numbers, from which any member can leave in constant time.

use std::collections::hash_map::Entry;

use super::Key;

const END: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Ends {
    first: u32,
    last: u32,
}

impl Default for Ends {
    fn default() -> Self {
        Self { first: END, last: END }
    }
}

#[derive(Clone, Copy, Default)]
struct Neighbours {
    before: u32,
    after: u32,
}

#[derive(Default)]
struct Links(Vec<Neighbours>);

impl Links {
    fn push(&mut self, ends: &mut Ends, slot: u32) {
        *grown(&mut self.0, slot) = Neighbours { before: ends.last, after: END };
        match ends.last {
            END => ends.first = slot,
            last => self.0[last as usize].after = slot,
        }
        ends.last = slot;
    }

    fn remove(&mut self, ends: &mut Ends, slot: u32) {
        // Most keys have one member, and in a deep queue its neighbours are a cache miss away.
        if ends.first == ends.last {
            *ends = Ends::default();
            return;
        }
        let Neighbours { before, after } = self.0[slot as usize];
        match before {
            END => ends.first = after,
            _ => self.0[before as usize].after = after,
        }
        match after {
            END => ends.last = before,
            _ => self.0[after as usize].before = before,
        }
    }

    fn iter(&self, ends: Ends) -> impl Iterator<Item = u32> {
        let present = |slot: u32| (slot != END).then_some(slot);
        std::iter::successors(present(ends.first), move |&slot| present(self.0[slot as usize].after))
    }
}

/// The entry for `slot`, in a table that grows to hold it.
pub(super) fn grown<T: Default + Clone>(table: &mut Vec<T>, slot: u32) -> &mut T {
    if table.len() <= slot as usize {
        table.resize(slot as usize + 1, T::default());
    }
    &mut table[slot as usize]
}

/// One list.
#[derive(Default)]
pub(super) struct Chain {
    ends: Ends,
    links: Links,
}

impl Chain {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ends.first == END
    }

    pub fn push(&mut self, slot: u32) {
        self.links.push(&mut self.ends, slot);
    }

    pub fn remove(&mut self, slot: u32) {
        self.links.remove(&mut self.ends, slot);
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.links.iter(self.ends)
    }
}

/// A list for each key. A slot is in at most one of them.
#[derive(Default)]
pub(super) struct KeyedChains {
    ends: foldhash::HashMap<Key, Ends>,
    links: Links,
}

impl KeyedChains {
    pub fn push(&mut self, key: Key, slot: u32) {
        self.links.push(self.ends.entry(key).or_default(), slot);
    }

    pub fn remove(&mut self, key: Key, slot: u32) {
        if let Entry::Occupied(mut ends) = self.ends.entry(key) {
            self.links.remove(ends.get_mut(), slot);
            if ends.get().first == END {
                ends.remove();
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn first(&self, key: Key) -> Option<u32> {
        self.ends.get(&key).map(|ends| ends.first)
    }

    pub fn iter(&self, key: Key) -> impl Iterator<Item = u32> {
        self.links.iter(self.ends.get(&key).copied().unwrap_or_default())
    }
}
