//! A pool's account of its memory, and the slots that wait to be used again.

use std::{cmp::Reverse, collections::BTreeMap};

use super::arena::Slot;

/// A pool that has to grow first frees the idle slots beyond this many bytes, as their lengths no longer suit.
const SPARE: usize = 64 << 20;
/// A slot is freed at this tick after its last use.
const IDLE_TICKS: u64 = 3;

/// Whether a slot is long enough, and no more than a quarter too long.
#[inline]
pub(super) fn suits(slot: usize, len: usize) -> bool {
    (len..=len + len / 4).contains(&slot)
}

#[derive(Default)]
pub(super) struct Stock {
    /// The bytes of all slots, and of the room that has been claimed for new ones.
    pub reserved: usize,
    /// The part of that in `idle` and `stale`.
    unused: usize,
    /// By length, and then the latest first, as it is the likeliest to be in a cache. Each has its last tick.
    idle: BTreeMap<(usize, Reverse<u64>), (Box<Slot>, u64)>,
    /// Idle slots of retired arenas, which only wait to be freed.
    stale: Vec<Slot>,
    returns: u64,
    ticks: u64,
    /// The lengths that the system could not spare, and why. They are tried again once a slot comes back, or at a tick.
    pub shortages: BTreeMap<usize, String>,
}

impl Stock {
    pub fn in_use(&self) -> usize {
        self.reserved - self.unused
    }

    /// An idle slot that [`suits`].
    #[inline]
    pub fn reuse(&mut self, len: usize) -> Option<Box<Slot>> {
        let (&key, _) = self.idle.range((len, Reverse(u64::MAX))..).next().filter(|(key, _)| suits(key.0, len))?;
        self.unused -= key.0;
        self.idle.remove(&key).map(|(slot, _)| slot)
    }

    /// Gives the slot back if it must not be kept.
    #[inline]
    pub fn put(&mut self, slot: Box<Slot>) -> Option<Box<Slot>> {
        self.shortages.clear();
        if slot.is_abandoned() {
            self.reserved -= slot.len();
            return Some(slot);
        }
        self.unused += slot.len();
        self.returns += 1;
        if slot.arena().is_retired() {
            self.stale.push(*slot);
        } else {
            self.idle.insert((slot.len(), Reverse(self.returns)), (slot, self.ticks));
        }
        None
    }

    /// Books `len` more bytes if the limit allows. Gives the slots that must be freed first.
    pub fn make_room(&mut self, len: usize, limit: usize) -> Option<Vec<Slot>> {
        if len > limit.saturating_sub(self.in_use()) || self.shortages.contains_key(&len) {
            return None;
        }
        let mut freed = self.remove_stale();
        while (self.unused > SPARE || len > limit - self.reserved)
            && let Some((_, (slot, _))) = self.idle.pop_last()
        {
            self.forget(&slot);
            freed.push(*slot);
        }
        self.reserved += len;
        Some(freed)
    }

    /// Gives the slots that have lain idle for long enough.
    pub fn tick(&mut self) -> Vec<Slot> {
        self.ticks += 1;
        let now = self.ticks;
        self.make_stale(|_, used| now - used >= IDLE_TICKS);
        self.remove_stale()
    }

    pub fn remove_unused(&mut self) -> Vec<Slot> {
        self.make_stale(|_, _| true);
        self.remove_stale()
    }

    /// Keeps the chosen slots from being used again. `chosen` also gets the tick of a slot's last use.
    pub fn make_stale(&mut self, chosen: impl Fn(&Slot, u64) -> bool) {
        for (key, (slot, used)) in std::mem::take(&mut self.idle) {
            if chosen(&slot, used) {
                self.stale.push(*slot);
            } else {
                self.idle.insert(key, (slot, used));
            }
        }
    }

    fn remove_stale(&mut self) -> Vec<Slot> {
        let stale = std::mem::take(&mut self.stale);
        stale.iter().for_each(|slot| self.forget(slot));
        stale
    }

    fn forget(&mut self, slot: &Slot) {
        self.unused -= slot.len();
        self.reserved -= slot.len();
    }
}
