//! Receives that wait for a message.

use super::{
    Key, Want,
    chains::{Chain, KeyedChains},
};
use crate::{buffer::prefetch, proto::grown, proto::tagged::fifo::Fifo};

#[derive(Default)]
pub(crate) struct Posted {
    /// All newer than every indexed receive.
    recent: Fifo<(Want, u32)>,
    indexed: usize,
    /// By the masked key and the number of the mask. Each indexed receive is in one list, so masks cost little memory.
    chains: KeyedChains<(Key, u32)>,
    masks: Masks,
    /// By slot.
    entries: Vec<Entry>,
    next_place: u64,
    /// The indexed receives that name a source. It is kept only once it has been asked for.
    by_source: Option<KeyedChains<u32>>,
}

/// An indexed receive.
#[derive(Clone, Copy, Default)]
struct Entry {
    masked_key: Key,
    mask_number: u32,
    /// In the order of posting.
    place: u64,
}

/// The masks that indexed receives have. Each is known by a number while it is in use.
#[derive(Default)]
struct Masks {
    table: Vec<MaskInUse>,
    vacant: Vec<u32>,
    numbers: foldhash::HashMap<Key, u32>,
    oldest_first: Chain,
}

#[derive(Clone, Copy, Default)]
struct MaskInUse {
    mask: Key,
    receives: usize,
    /// None of its receives has an earlier place.
    since: u64,
}

impl Masks {
    fn add_receive(&mut self, mask: Key, place: u64) -> u32 {
        let newest = self.oldest_first.last().filter(|&number| self.table[number as usize].mask == mask);
        let number = newest.unwrap_or_else(|| {
            *self.numbers.entry(mask).or_insert_with(|| {
                let number = self.vacant.pop().unwrap_or(self.table.len() as u32);
                *grown(&mut self.table, number) = MaskInUse { mask, receives: 0, since: place };
                self.oldest_first.push(number);
                number
            })
        });
        self.table[number as usize].receives += 1;
        number
    }

    fn source_of(&self, (masked_key, number): (Key, u32)) -> Option<u32> {
        self.table[number as usize].mask.compares_source().then(|| masked_key.source())
    }

    fn remove_receive(&mut self, number: u32) {
        let in_use = &mut self.table[number as usize];
        in_use.receives -= 1;
        if in_use.receives == 0 {
            self.numbers.remove(&in_use.mask);
            self.oldest_first.remove(number);
            self.vacant.push(number);
        }
    }
}

impl Posted {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.indexed == 0
    }

    #[inline(always)]
    pub fn push(&mut self, want: Want, slot: u32) {
        self.recent.push((want, slot));
    }

    /// Removes the oldest receive that accepts `key`.
    #[inline(always)]
    pub fn take(&mut self, key: Key) -> Option<u32> {
        if self.indexed != 0
            && let Some(slot) = self.take_indexed(key)
        {
            return Some(slot);
        }
        loop {
            let oldest = self.recent.pop()?;
            if oldest.0.accepts(key) {
                return Some(oldest.1);
            }
            let (want, slot) = *oldest;
            self.index(want, slot);
        }
    }

    /// Whether no search has passed over a receive that still waits.
    #[inline(always)]
    pub fn is_plain_queue(&self) -> bool {
        self.indexed == 0
    }

    /// The oldest receive of a plain queue.
    #[inline(always)]
    pub fn oldest(&self) -> Option<u32> {
        self.recent.first().map(|&(_, slot)| slot)
    }

    /// In a plain queue, removes the oldest receive if it accepts `key` and `fill` then says so.
    #[inline(always)]
    pub fn take_oldest_if(&mut self, key: Key, fill: impl FnOnce(u32) -> bool) -> bool {
        self.recent.pop_if(
            #[inline(always)]
            |(want, slot)| want.accepts(key) && fill(*slot),
        )
    }

    /// Removes a receive that is in the queue.
    pub fn remove(&mut self, slot: u32) {
        self.index_all();
        let Entry { masked_key, mask_number, .. } = self.entries[slot as usize];
        self.unindex((masked_key, mask_number), slot);
    }

    /// The receives that name this source, oldest first. They stay in the queue.
    pub fn naming(&mut self, source: u32) -> Vec<u32> {
        self.index_all();
        let by_source = self.by_source.get_or_insert_with(|| {
            let (mut by_source, mut indexed) = (KeyedChains::default(), Vec::from_iter(self.chains.members()));
            indexed.sort_unstable_by_key(|&(_, slot)| self.entries[slot as usize].place);
            for (list, slot) in indexed {
                if let Some(source) = self.masks.source_of(list) {
                    by_source.push(source, slot);
                }
            }
            by_source
        });
        by_source.iter(source).collect()
    }

    /// Frees the tables that a burst has left, unless they are in use.
    pub fn shrink(&mut self) {
        if self.indexed == 0 {
            *self = Self { recent: std::mem::take(&mut self.recent), ..Self::default() };
        }
    }

    fn index_all(&mut self) {
        while let Some(&(want, slot)) = self.recent.pop() {
            self.index(want, slot);
        }
    }

    /// Makes one lookup for each mask that may have an older receive than the best so far.
    #[inline(never)]
    fn take_indexed(&mut self, key: Key) -> Option<u32> {
        let place = |slot: u32| self.entries[slot as usize].place;
        let mut best: Option<(u32, (Key, u32))> = None;
        for number in self.masks.oldest_first.iter() {
            let MaskInUse { mask, since, .. } = self.masks.table[number as usize];
            if best.is_some_and(|(best, _)| place(best) < since) {
                break;
            }
            let list = (key.under(mask), number);
            if let Some(slot) = self.chains.first(list)
                && best.is_none_or(|(best, _)| place(slot) < place(best))
            {
                best = Some((slot, list));
            }
        }
        let (slot, list) = best?;
        // With one mask the entry has not been read, and the next receive will take this slot.
        prefetch(&self.entries[slot as usize]);
        self.unindex(list, slot);
        Some(slot)
    }

    #[inline(never)]
    fn index(&mut self, want: Want, slot: u32) {
        let (masked_key, place) = (want.masked_key(), self.next_place);
        let mask_number = self.masks.add_receive(want.mask, place);
        *grown(&mut self.entries, slot) = Entry { masked_key, mask_number, place };
        self.next_place += 1;
        self.indexed += 1;
        self.chains.push((masked_key, mask_number), slot);
        if let Some(by_source) = &mut self.by_source
            && let Some(source) = self.masks.source_of((masked_key, mask_number))
        {
            by_source.push(source, slot);
        }
    }

    fn unindex(&mut self, list: (Key, u32), slot: u32) {
        if let Some(by_source) = &mut self.by_source
            && let Some(source) = self.masks.source_of(list)
        {
            by_source.remove(source, slot);
        }
        self.indexed -= 1;
        self.chains.remove(list, slot);
        self.masks.remove_receive(list.1);
    }
}
