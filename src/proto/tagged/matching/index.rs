//! The unexpected messages that a search has passed over, and the indexes of them.

use std::collections::BTreeSet;

use super::{
    Key,
    chains::{Chain, KeyedChains},
    count_step,
};
use crate::proto::grown;

/// The messages, oldest first.
#[derive(Default)]
pub(super) struct Passed {
    pub in_order: Chain,
    pub len: usize,
    /// By slot: the key, and the place in the order of arrival.
    entries: Vec<(Key, u64)>,
    next_place: u64,
}

impl Passed {
    pub fn push(&mut self, key: Key, slot: u32) {
        *grown(&mut self.entries, slot) = (key, self.next_place);
        self.next_place += 1;
        self.len += 1;
        self.in_order.push(slot);
    }

    /// Every index must have forgotten the message.
    pub fn remove(&mut self, slot: u32) {
        self.len -= 1;
        self.in_order.remove(slot);
    }

    pub fn key(&self, slot: u32) -> Key {
        self.entries[slot as usize].0
    }

    fn place(&self, slot: u32) -> u64 {
        self.entries[slot as usize].1
    }
}

/// How far an index has come. It covers the oldest messages, and takes in others only when a search needs it to. So
/// an index that is no longer used costs later messages nothing.
#[derive(Default)]
struct Coverage {
    /// The newest message that it covers.
    last: Option<u32>,
}

impl Coverage {
    fn next(&self, passed: &Passed) -> Option<u32> {
        count_step();
        self.last.map_or(passed.in_order.first(), |last| passed.in_order.after(last))
    }

    /// A message is about to be removed. True if it was covered.
    fn forget(&mut self, passed: &Passed, slot: u32) -> bool {
        if self.last == Some(slot) {
            self.last = passed.in_order.before(slot);
            return true;
        }
        self.last.is_some_and(|last| passed.place(slot) < passed.place(last))
    }
}

/// The messages by their keys under one mask.
#[derive(Default)]
pub(super) struct MaskIndex {
    pub mask: Key,
    /// The number of the last search that used it.
    pub used_at: u64,
    coverage: Coverage,
    chains: KeyedChains<Key>,
    /// The first message of each list: its masked key without the source, its place and its slot. Only async receives
    /// from any source need that.
    firsts: Option<BTreeSet<(Key, u64, u32)>>,
}

impl MaskIndex {
    pub fn reset(&mut self, mask: Key) {
        (self.mask, self.coverage, self.firsts) = (mask, Coverage::default(), None);
        self.chains.reset();
    }

    /// The oldest message with this masked key.
    pub fn find(&mut self, passed: &Passed, masked_key: Key) -> Option<u32> {
        if let Some(slot) = self.coverage.last.and_then(|_| self.chains.first(masked_key)) {
            return Some(slot);
        }
        loop {
            let slot = self.coverage.next(passed)?;
            if passed.key(slot).under(self.mask) == masked_key {
                return Some(slot);
            }
            self.add(passed, slot);
        }
    }

    pub fn cover_all(&mut self, passed: &Passed) {
        while let Some(slot) = self.coverage.next(passed) {
            self.add(passed, slot);
        }
    }

    fn add(&mut self, passed: &Passed, slot: u32) {
        let masked_key = passed.key(slot).under(self.mask);
        self.coverage.last = Some(slot);
        if self.chains.push(masked_key, slot)
            && let Some(firsts) = &mut self.firsts
        {
            firsts.insert((masked_key.without_source(), passed.place(slot), slot));
        }
    }

    pub fn forget(&mut self, passed: &Passed, slot: u32) {
        if self.coverage.forget(passed, slot) {
            let masked_key = passed.key(slot).under(self.mask);
            self.chains.remove(masked_key, slot);
            let entry = |slot: u32| (masked_key.without_source(), passed.place(slot), slot);
            if let Some(firsts) = &mut self.firsts
                && firsts.remove(&entry(slot))
            {
                firsts.extend(self.chains.first(masked_key).map(entry));
            }
        }
    }

    /// The covered messages with this masked key, oldest first.
    pub fn iter(&self, masked_key: Key) -> impl Iterator<Item = u32> {
        self.chains.iter(masked_key)
    }

    /// Must come before [`first_of_each_source`](Self::first_of_each_source). The mask compares the source.
    pub fn keep_firsts(&mut self) {
        if self.firsts.is_none() {
            self.reset(self.mask);
            self.firsts = Some(BTreeSet::new());
        }
    }

    /// Each source's oldest covered message with this masked key, which has no source. They come oldest first.
    pub fn first_of_each_source(&self, masked_key: Key) -> impl Iterator<Item = u32> {
        let range = self.firsts.iter().flat_map(move |firsts| firsts.range((masked_key, 0, 0)..(masked_key, !0, !0)));
        range.map(|&(.., slot)| slot).inspect(|_| count_step())
    }
}

/// The messages that their senders can withdraw, by the source and the sender's name for each.
#[derive(Default)]
pub(super) struct NameIndex {
    coverage: Coverage,
    chains: KeyedChains<(u32, u64)>,
    /// By slot.
    names: Vec<Option<u64>>,
}

impl NameIndex {
    pub fn find(
        &mut self,
        passed: &Passed,
        source: u32,
        name: u64,
        name_of: impl Fn(u32) -> Option<u64>,
    ) -> Option<u32> {
        while let Some(slot) = self.coverage.next(passed) {
            let found = name_of(slot);
            (self.coverage.last, *grown(&mut self.names, slot)) = (Some(slot), found);
            if let Some(name) = found {
                self.chains.push((passed.key(slot).source(), name), slot);
            }
        }
        self.chains.first((source, name)).filter(|&slot| name_of(slot) == Some(name))
    }

    pub fn forget(&mut self, passed: &Passed, slot: u32) {
        if self.coverage.forget(passed, slot)
            && let Some(name) = self.names[slot as usize]
        {
            self.chains.remove((passed.key(slot).source(), name), slot);
        }
    }
}
