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

/// The first member's `before` and the last one's `after` mean nothing. So a list of one, as most keys have, touches no
/// memory here, which in a deep queue would be a cache miss.
#[derive(Default)]
struct Links(Vec<Neighbours>);

impl Links {
    fn push(&mut self, ends: &mut Ends, slot: u32) {
        match std::mem::replace(&mut ends.last, slot) {
            END => ends.first = slot,
            last => self.join(last, slot),
        }
    }

    fn join(&mut self, before: u32, after: u32) {
        grown(&mut self.0, before).after = after;
        grown(&mut self.0, after).before = before;
    }

    fn remove(&mut self, ends: &mut Ends, slot: u32) {
        let neighbours = || self.0[slot as usize];
        match (slot == ends.first, slot == ends.last) {
            (true, true) => *ends = Ends::default(),
            (true, false) => ends.first = neighbours().after,
            (false, true) => ends.last = neighbours().before,
            (false, false) => self.join(neighbours().before, neighbours().after),
        }
    }

    fn iter(&self, Ends { first, last }: Ends) -> impl Iterator<Item = u32> {
        let next = move |&slot: &u32| (slot != last).then(|| self.0[slot as usize].after);
        std::iter::successors((first != END).then_some(first), next)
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
