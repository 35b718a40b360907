//! The matcher's lists, which own their links and count their steps for the tests.

use std::{collections::hash_map::Entry, hash::Hash};

use super::count_step;
use crate::proto::tagged::list::{Links, List};

fn counted(list: List, links: &Links) -> impl Iterator<Item = u32> {
    list.iter(links).inspect(|_| count_step())
}

/// One list.
#[derive(Default)]
pub(super) struct Chain {
    list: List,
    links: Links,
}

impl Chain {
    pub fn push(&mut self, slot: u32) {
        count_step();
        self.list.push(&mut self.links, slot);
    }

    pub fn remove(&mut self, slot: u32) {
        count_step();
        self.list.remove(&mut self.links, slot);
    }

    pub fn first(&self) -> Option<u32> {
        self.list.first()
    }

    pub fn last(&self) -> Option<u32> {
        self.list.last()
    }

    /// The member that precedes this one.
    pub fn before(&self, slot: u32) -> Option<u32> {
        self.list.before(&self.links, slot)
    }

    /// The member that follows this one.
    pub fn after(&self, slot: u32) -> Option<u32> {
        self.list.after(&self.links, slot)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        counted(self.list, &self.links)
    }
}

/// A list for each key. A slot is in at most one of them.
#[derive(Default)]
pub(super) struct KeyedChains<K> {
    lists: foldhash::HashMap<K, List>,
    links: Links,
}

impl<K: Hash + Eq> KeyedChains<K> {
    /// True if the slot is the first of its list.
    pub fn push(&mut self, key: K, slot: u32) -> bool {
        count_step();
        let list = self.lists.entry(key).or_default();
        list.push(&mut self.links, slot);
        list.first() == Some(slot)
    }

    pub fn remove(&mut self, key: K, slot: u32) {
        if let Entry::Occupied(mut list) = self.lists.entry(key) {
            count_step();
            list.get_mut().remove(&mut self.links, slot);
            if list.get().is_empty() {
                list.remove();
            }
        }
    }

    pub fn first(&self, key: K) -> Option<u32> {
        count_step();
        self.lists.get(&key)?.first()
    }

    pub fn iter(&self, key: K) -> impl Iterator<Item = u32> {
        counted(self.lists.get(&key).copied().unwrap_or_default(), &self.links)
    }

    /// Every slot, with its key. This takes as long as the table's greatest size.
    pub fn members(&self) -> impl Iterator<Item = (K, u32)>
    where
        K: Copy,
    {
        self.lists.iter().flat_map(|(&key, &list)| counted(list, &self.links).map(move |slot| (key, slot)))
    }

    /// Empties every list. The links mean nothing outside a list, so their table is kept.
    pub fn reset(&mut self) {
        self.lists = foldhash::HashMap::default();
    }
}
