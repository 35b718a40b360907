//! Ordered lists of slot numbers, from which any member can leave in constant time.

use std::{collections::hash_map::Entry, hash::Hash};

use super::count_step;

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
        count_step();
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
        count_step();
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
        std::iter::successors((first != END).then_some(first), next).inspect(|_| count_step())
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

    pub fn first(&self) -> Option<u32> {
        (!self.is_empty()).then_some(self.ends.first)
    }

    pub fn last(&self) -> Option<u32> {
        (!self.is_empty()).then_some(self.ends.last)
    }

    /// The member that precedes this one.
    pub fn before(&self, slot: u32) -> Option<u32> {
        (slot != self.ends.first).then(|| self.links.0[slot as usize].before)
    }

    /// The member that follows this one.
    pub fn after(&self, slot: u32) -> Option<u32> {
        (slot != self.ends.last).then(|| self.links.0[slot as usize].after)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.links.iter(self.ends)
    }
}

/// A list for each key. A slot is in at most one of them.
#[derive(Default)]
pub(super) struct KeyedChains<K> {
    ends: foldhash::HashMap<K, Ends>,
    links: Links,
}

impl<K: Hash + Eq> KeyedChains<K> {
    /// True if the slot is the first of its list.
    pub fn push(&mut self, key: K, slot: u32) -> bool {
        let ends = self.ends.entry(key).or_default();
        self.links.push(ends, slot);
        ends.first == slot
    }

    pub fn remove(&mut self, key: K, slot: u32) {
        if let Entry::Occupied(mut ends) = self.ends.entry(key) {
            self.links.remove(ends.get_mut(), slot);
            if ends.get().first == END {
                ends.remove();
            }
        }
    }

    pub fn first(&self, key: K) -> Option<u32> {
        count_step();
        self.ends.get(&key).map(|ends| ends.first)
    }

    pub fn iter(&self, key: K) -> impl Iterator<Item = u32> {
        self.links.iter(self.ends.get(&key).copied().unwrap_or_default())
    }

    /// Every slot, with its key. This takes as long as the table's greatest size.
    pub fn members(&self) -> impl Iterator<Item = (K, u32)>
    where
        K: Copy,
    {
        self.ends.iter().flat_map(|(&key, &ends)| self.links.iter(ends).map(move |slot| (key, slot)))
    }

    /// Empties every list. The links mean nothing outside a list, so their table is kept.
    pub fn reset(&mut self) {
        self.ends = foldhash::HashMap::default();
    }
}
