//! What waits in an endpoint, copied to where another thread can read it.
//!
//! An operation or a message has a slot in a table of the protocol's. Here it gets the entry with the same low bits, if
//! that is vacant. So one that waits for long is never pushed out, and one with a high slot, as is usual after a burst,
//! is listed like any other.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::Tag;

const ENTRIES: usize = 256;
const VACANT: u32 = u32::MAX;

/// What a reader gets. The fields are stored one by one, so those of a busy entry may be of two occupants.
#[derive(Clone, Copy)]
pub(crate) struct Record {
    /// Its meaning is the owner's.
    pub kind: u8,
    /// The peer's index, or all ones for any peer.
    pub peer: u32,
    /// Without its data.
    pub tag: Tag,
    /// [`Stats::seconds`](super::Stats::seconds) at the start.
    pub since: u32,
}

#[repr(align(32))]
struct Entry {
    slot: AtomicU32,
    peer: AtomicU32,
    bits: AtomicU64,
    space: AtomicU32,
    since: AtomicU32,
    kind: AtomicU8,
    flags: AtomicU8,
}

impl Entry {
    const fn vacant() -> Self {
        Self {
            slot: AtomicU32::new(VACANT),
            peer: AtomicU32::new(0),
            bits: AtomicU64::new(0),
            space: AtomicU32::new(0),
            since: AtomicU32::new(0),
            kind: AtomicU8::new(0),
            flags: AtomicU8::new(0),
        }
    }
}

/// It has one writer. Each entry has `EXTRA` further words, which lie apart so that the usual operation does not touch them.
pub(crate) struct Roster<const EXTRA: usize> {
    entries: [Entry; ENTRIES],
    extras: [[AtomicU64; EXTRA]; ENTRIES],
}

impl<const EXTRA: usize> Roster<EXTRA> {
    pub const fn new() -> Self {
        Self {
            entries: [const { Entry::vacant() }; ENTRIES],
            extras: [const { [const { AtomicU64::new(0) }; EXTRA] }; ENTRIES],
        }
    }

    /// False if another has the entry.
    #[inline(always)]
    pub fn enter(&self, slot: u32, Record { kind, peer, tag, since }: Record) -> bool {
        let entry = &self.entries[slot as usize % ENTRIES];
        if entry.slot.load(Relaxed) != VACANT {
            return false;
        }
        entry.peer.store(peer, Relaxed);
        entry.bits.store(tag.bits, Relaxed);
        entry.space.store(tag.space, Relaxed);
        entry.since.store(since, Relaxed);
        entry.kind.store(kind, Relaxed);
        entry.flags.store(tag.flags as u8, Relaxed);
        entry.slot.store(slot, Relaxed);
        true
    }

    /// Sets the further words of a slot, if it is listed, and adds the bits of `mark` to its kind.
    #[inline(always)]
    pub fn amend(&self, slot: u32, mark: u8, words: [u64; EXTRA]) {
        let (entry, extra) = (&self.entries[slot as usize % ENTRIES], &self.extras[slot as usize % ENTRIES]);
        if entry.slot.load(Relaxed) == slot {
            extra.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
            entry.kind.store(entry.kind.load(Relaxed) | mark, Relaxed);
        }
    }

    /// The kind and the further words, if the slot is listed.
    pub fn amendment(&self, slot: u32) -> Option<(u8, [u64; EXTRA])> {
        let (entry, extra) = (&self.entries[slot as usize % ENTRIES], &self.extras[slot as usize % ENTRIES]);
        (entry.slot.load(Relaxed) == slot)
            .then(|| (entry.kind.load(Relaxed), extra.each_ref().map(|word| word.load(Relaxed))))
    }

    /// False if the slot was not listed.
    #[inline(always)]
    pub fn leave(&self, slot: u32) -> bool {
        let entry = &self.entries[slot as usize % ENTRIES];
        let is_listed = entry.slot.load(Relaxed) == slot;
        if is_listed {
            entry.slot.store(VACANT, Relaxed);
        }
        is_listed
    }

    pub fn records(&self) -> impl Iterator<Item = (Record, [u64; EXTRA])> {
        let occupied = self.entries.iter().zip(&self.extras).filter(|(entry, _)| entry.slot.load(Relaxed) != VACANT);
        occupied.map(|(entry, extra)| {
            let flags = u32::from(entry.flags.load(Relaxed)) & Tag::RESERVED;
            let tag = Tag { bits: entry.bits.load(Relaxed), data: 0, space: entry.space.load(Relaxed), flags };
            let (kind, peer, since) = (entry.kind.load(Relaxed), entry.peer.load(Relaxed), entry.since.load(Relaxed));
            (Record { kind, peer, tag, since }, extra.each_ref().map(|word| word.load(Relaxed)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn enter(roster: &Roster<1>, slot: u32) -> bool {
        let is_listed = roster.enter(slot, Record { kind: 1, peer: slot, tag: Tag::new(7), since: 0 });
        roster.amend(slot, 2, [slot.into()]);
        is_listed
    }

    #[test]
    fn a_burst_hides_neither_what_came_before_it_nor_what_comes_after() {
        let roster = Roster::new();
        assert!(enter(&roster, 0));
        assert_eq!((1..10_000).filter(|&slot| enter(&roster, slot)).count(), ENTRIES - 1);
        assert_eq!((1..10_000).filter(|&slot| roster.leave(slot)).count(), ENTRIES - 1);
        assert!(enter(&roster, 9_999));
        let listed: Vec<_> = roster.records().map(|(record, extra)| (record.peer, record.kind, extra)).collect();
        assert_eq!(listed, [(0, 3, [0]), (9_999, 3, [9_999])]);
    }
}
