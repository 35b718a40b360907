//! Messages that wait for a receive.

use std::collections::VecDeque;

use super::{
    Key, Want,
    chains::{Chain, KeyedChains, grown},
};

#[derive(Default)]
pub(crate) struct UnexpectedQueue {
    /// All newer than every indexed message.
    recent: VecDeque<(Key, u32)>,
    /// Each indexed message is in all of these.
    in_order: Chain,
    by_source_and_tag: KeyedChains,
    /// Made when a search for a tag from anyone first needs it.
    by_tag: Option<KeyedChains>,
    keys: Vec<Key>,
}

impl UnexpectedQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.in_order.is_empty()
    }

    pub fn push(&mut self, key: Key, slot: u32) {
        self.recent.push_back((key, slot));
    }

    /// The oldest message that `want` accepts.
    pub fn find(&mut self, want: &Want) -> Option<u32> {
        if !self.in_order.is_empty()
            && let Some(slot) = self.find_indexed(want)
        {
            return Some(slot);
        }
        loop {
            let &(key, slot) = self.recent.front()?;
            if want.accepts(key) {
                return Some(slot);
            }
            self.index_oldest_recent();
        }
    }

    /// The oldest message with exactly this key that passes `test`.
    pub fn find_where(&mut self, key: Key, test: impl FnMut(&u32) -> bool) -> Option<u32> {
        self.index_all();
        self.by_source_and_tag.iter(key).find(test)
    }

    /// Removes a message that was just found.
    pub fn remove(&mut self, slot: u32) {
        if self.recent.front().is_some_and(|&(_, first)| first == slot) {
            self.recent.pop_front();
            return;
        }
        let key = self.keys[slot as usize];
        self.in_order.remove(slot);
        self.by_source_and_tag.remove(key, slot);
        self.by_tag.iter_mut().for_each(|by_tag| by_tag.remove(key.without_source(), slot));
    }

    pub fn index_all(&mut self) {
        self.by_tag();
        while self.index_oldest_recent() {}
    }

    fn by_tag(&mut self) -> &KeyedChains {
        self.by_tag.get_or_insert_with(|| {
            let mut by_tag = KeyedChains::default();
            self.in_order.iter().for_each(|slot| by_tag.push(self.keys[slot as usize].without_source(), slot));
            by_tag
        })
    }

    fn find_indexed(&mut self, want: &Want) -> Option<u32> {
        match (want.has_exact_tag(), want.is_from_anyone()) {
            (true, true) => self.by_tag().first(want.key),
            (true, false) => self.by_source_and_tag.first(want.key),
            (false, _) => self.in_order.iter().find(|&slot| want.accepts(self.keys[slot as usize])),
        }
    }

    fn index_oldest_recent(&mut self) -> bool {
        let Some((key, slot)) = self.recent.pop_front() else { return false };
        *grown(&mut self.keys, slot) = key;
        self.in_order.push(slot);
        self.by_source_and_tag.push(key, slot);
        self.by_tag.iter_mut().for_each(|by_tag| by_tag.push(key.without_source(), slot));
        true
    }

    /// The indexed messages that `want` accepts, oldest first. [`index_all`](Self::index_all) must come before.
    pub fn indexed(&self, want: &Want) -> Box<dyn Iterator<Item = u32> + '_> {
        let want = *want;
        match (want.has_exact_tag(), want.is_from_anyone()) {
            (true, true) => Box::new(self.by_tag.iter().flat_map(move |by_tag| by_tag.iter(want.key))),
            (true, false) => Box::new(self.by_source_and_tag.iter(want.key)),
            (false, _) => Box::new(self.in_order.iter().filter(move |&slot| want.accepts(self.keys[slot as usize]))),
        }
    }
}
