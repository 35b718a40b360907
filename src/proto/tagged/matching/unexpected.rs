//! Messages that wait for a receive.

use std::collections::VecDeque;

use super::{
    Key, Want,
    index::{MaskIndex, NameIndex, Passed},
};

/// The most masks that have an index. An index takes up to about 70 bytes for each message that it has covered at once.
pub(crate) const MOST_INDEXES: usize = 16;
/// Indexing a message takes about as long as comparing this many.
const COST_OF_INDEXING: usize = 16;
/// The plain queue keeps room for this many, so that steady traffic allocates nothing.
const KEPT_CAPACITY: usize = 1024;

#[derive(Default)]
pub(crate) struct UnexpectedQueue {
    /// All newer than every message that a search has passed over.
    recent: VecDeque<(Key, u32)>,
    passed: Passed,
    by_mask: Vec<MaskIndex>,
    by_name: NameIndex,
    searches: u64,
    /// The messages that searches have compared for want of an index, since one was last replaced.
    compared: usize,
}

impl UnexpectedQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.passed.len == 0
    }

    pub fn push(&mut self, key: Key, slot: u32) {
        self.recent.push_back((key, slot));
    }

    /// The oldest message that `want` accepts.
    pub fn find(&mut self, want: &Want) -> Option<u32> {
        if self.passed.len != 0
            && let Some(slot) = self.find_passed(want)
        {
            return Some(slot);
        }
        loop {
            let &(key, slot) = self.recent.front()?;
            if want.accepts(key) {
                return Some(slot);
            }
            self.recent.pop_front();
            self.passed.push(key, slot);
        }
    }

    /// The message from `source` that has this name. `name_of` gives the name by which a message's sender can withdraw
    /// it. A message may lose its name, but never gets another.
    pub fn find_named(&mut self, source: u32, name: u64, name_of: impl Fn(u32) -> Option<u64>) -> Option<u32> {
        self.pass_all();
        self.by_name.find(&self.passed, source, name, name_of)
    }

    /// Removes a message that was just found.
    pub fn remove(&mut self, slot: u32) {
        if self.recent.front().is_some_and(|&(_, first)| first == slot) {
            self.recent.pop_front();
            return;
        }
        self.by_mask.iter_mut().for_each(|index| index.forget(&self.passed, slot));
        self.by_name.forget(&self.passed, slot);
        self.passed.remove(slot);
    }

    /// Frees the tables that a burst has left, unless they are in use.
    pub fn shrink(&mut self) {
        if self.passed.len == 0 {
            *self = Self { recent: std::mem::take(&mut self.recent), ..Self::default() };
        }
        if self.recent.capacity() > KEPT_CAPACITY.max(4 * self.recent.len()) {
            self.recent.shrink_to(KEPT_CAPACITY);
        }
    }

    fn pass_all(&mut self) {
        self.recent.drain(..).for_each(|(key, slot)| self.passed.push(key, slot));
    }

    #[inline(never)]
    fn find_passed(&mut self, want: &Want) -> Option<u32> {
        let accepts = |&slot: &u32| want.accepts(self.passed.key(slot));
        if let Some(oldest) = self.passed.in_order.first().filter(accepts) {
            return Some(oldest);
        }
        // More masks than indexes, used in turn, would each build an index and lose it before its second use.
        let is_crowded = self.by_mask.len() == MOST_INDEXES && self.compared < COST_OF_INDEXING * self.passed.len;
        if is_crowded && self.place_of(want.mask).is_none() {
            return self.passed.in_order.iter().inspect(|_| self.compared += 1).find(accepts);
        }
        let place = self.index_for(want.mask);
        self.by_mask[place].find(&self.passed, want.masked_key())
    }

    fn place_of(&self, mask: Key) -> Option<usize> {
        self.by_mask.iter().position(|index| index.mask == mask)
    }

    /// The place of the index for this mask. A new one may replace that which has been unused for longest.
    fn index_for(&mut self, mask: Key) -> usize {
        let place = self.place_of(mask).unwrap_or_else(|| {
            if self.by_mask.len() < MOST_INDEXES {
                self.by_mask.push(MaskIndex::default());
            }
            let place = (0..self.by_mask.len()).min_by_key(|&place| self.by_mask[place].used_at).unwrap_or(0);
            self.by_mask[place].reset(mask);
            self.compared = 0;
            place
        });
        self.searches += 1;
        self.by_mask[place].used_at = self.searches;
        place
    }

    /// Must come before [`candidates`](Self::candidates), with no change in between.
    pub fn index_for_candidates(&mut self, want: &Want) {
        self.pass_all();
        let place = self.index_for(want.mask);
        self.by_mask[place].cover_all(&self.passed);
        if want.is_from_anyone() {
            let place = self.index_for(want.mask.with_source());
            self.by_mask[place].keep_firsts();
            self.by_mask[place].cover_all(&self.passed);
        }
    }

    /// The `count` oldest messages that `want` accepts, and then the oldest accepted one of each sender that was not
    /// among those. They come oldest first.
    pub fn candidates(&self, want: &Want, count: usize) -> impl Iterator<Item = u32> {
        let index = |mask: Key| &self.by_mask[self.place_of(mask).expect("the index has been made")];
        let oldest = Vec::from_iter(index(want.mask).iter(want.masked_key()).take(count));
        let by_source = want.is_from_anyone().then(|| index(want.mask.with_source()));
        let firsts = by_source.map(|index| index.first_of_each_source(want.masked_key())).into_iter().flatten();
        oldest.clone().into_iter().chain(firsts.skip_while(move |slot| oldest.contains(slot)))
    }
}
