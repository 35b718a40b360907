//! Receives that wait for a message.

use super::{
    Key, Want,
    chains::{Chain, KeyedChains, grown},
};
use crate::{buffer::prefetch, proto::tagged::fifo::Fifo};

#[derive(Default)]
pub(crate) struct Posted {
    /// All newer than every indexed receive.
    recent: Fifo<(Want, u32)>,
    indexed: usize,
    directed: KeyedChains,
    from_anyone: KeyedChains,
    masked: Chain,
    /// By slot: what an indexed receive wants, and its place in the order of posting.
    entries: Vec<(Want, u64)>,
    next_place: u64,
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
        while let Some(&(want, slot)) = self.recent.pop() {
            self.index(want, slot);
        }
        self.unindex(slot);
    }

    #[inline(never)]
    fn take_indexed(&mut self, key: Key) -> Option<u32> {
        // With one kind of receive there is no order to settle, and so no entry to fetch.
        if self.masked.is_empty() && (self.directed.is_empty() || self.from_anyone.is_empty()) {
            let (chains, key) = match self.from_anyone.is_empty() {
                true => (&mut self.directed, key),
                false => (&mut self.from_anyone, key.without_source()),
            };
            let slot = chains.first(key)?;
            // The next receive will take this slot.
            prefetch(&self.entries[slot as usize]);
            chains.remove(key, slot);
            self.indexed -= 1;
            return Some(slot);
        }
        let place = |slot: u32| self.entries[slot as usize].1;
        let exact = [self.directed.first(key), self.from_anyone.first(key.without_source())];
        let exact = exact.into_iter().flatten().min_by_key(|&slot| place(slot));
        let mut older = self.masked.iter().take_while(|&slot| exact.is_none_or(|exact| place(slot) < place(exact)));
        let slot = older.find(|&slot| self.entries[slot as usize].0.accepts(key)).or(exact);
        drop(older);
        slot.inspect(|&slot| self.unindex(slot))
    }

    #[inline(never)]
    fn index(&mut self, want: Want, slot: u32) {
        *grown(&mut self.entries, slot) = (want, self.next_place);
        self.next_place += 1;
        self.indexed += 1;
        match self.chains_for(&want) {
            Some(chains) => chains.push(want.key, slot),
            None => self.masked.push(slot),
        }
    }

    fn unindex(&mut self, slot: u32) {
        let (want, _) = self.entries[slot as usize];
        self.indexed -= 1;
        match self.chains_for(&want) {
            Some(chains) => chains.remove(want.key, slot),
            None => self.masked.remove(slot),
        }
    }

    fn chains_for(&mut self, want: &Want) -> Option<&mut KeyedChains> {
        want.has_exact_tag().then_some(if want.is_from_anyone() { &mut self.from_anyone } else { &mut self.directed })
    }
}
