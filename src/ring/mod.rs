//! A ring with one writer and one reader, and the protocol by which either may sleep.
//!
//! A ring is an array of 64-byte slots and a data area. A slot holds a frame's header, whose first 16 bits are the
//! ready mark, and a payload of up to 32 bytes. Longer payloads take the next free bytes of the data area, or lie in
//! a [cell](cells). A mark counts laps, and only marks are ever stored where marks are read, so nothing needs
//! clearing between laps.
//!
//! Each side keeps its own geometry and position. All that it reads from the other side is checked.

mod cells;
mod doorbell;
mod frames;
mod mapped;
mod reader;
mod writer;

use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use cells::{CELL_LEN, Cells};
pub(crate) use doorbell::{Cause, Fencing, Sleeper, Waker};
pub(crate) use frames::{Assembler, ReadOutcome, write_frame, write_in_cell};
pub(crate) use mapped::{Mapped, Placement};
pub(crate) use reader::Reader;
pub(crate) use writer::Writer;

use self::cells::CellPlace;
use crate::buffer::Span;

pub(crate) const SLOT: usize = 64;
const INLINE: usize = 32;

/// A shared word. The loom models supply their own.
pub(crate) trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn fence(order: Ordering);
}

impl Word for AtomicU64 {
    #[inline]
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline]
    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    #[inline]
    fn fence(order: Ordering) {
        std::sync::atomic::fence(order);
    }
}

/// Where a ring lives. The loom models supply their own, so that they see the slots as well as the marks.
pub(crate) trait Memory {
    type Word: Word;

    /// A power of two. A slot is named by any number, modulo this.
    fn slots(&self) -> u32;
    /// A multiple of four slots' length.
    fn data_len(&self) -> u32;
    /// The reader's [`Position`], as last published.
    fn position(&self) -> &Self::Word;
    /// A slot's first word, with the mark.
    fn lead(&self, slot: u32) -> &Self::Word;
    fn write_slot(&self, slot: u32, words: [u64; 3], inline: Span<'_>);
    /// For a payload in the data area, whose length takes the place of the inline bytes.
    fn write_slot_with_len(&self, slot: u32, words: [u64; 3], len: usize) {
        self.write_slot(slot, words, len.to_le_bytes()[..].into());
    }
    fn read_slot<R>(&self, slot: u32, read: impl FnOnce([u64; 3], Span<'_>) -> R) -> R;
    fn write_data(&self, at: u32, bytes: Span<'_>);
    /// The span is valid until the reader's position moves past it.
    fn read_data<R>(&self, at: u32, len: usize, read: impl FnOnce(Span<'_>) -> R) -> R;
    /// Where the piece of a slot that has no inline payload lies, if that is not in the data area.
    fn cell_place(&self, _slot: u32) -> Option<(&Cells, CellPlace)> {
        None
    }
}

/// What a slot holds. It is the low two bits of the mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    /// A frame with all of its payload.
    Whole,
    /// A frame with the start of its payload. The slot's inline bytes say how much.
    Head,
    /// More payload. Of the header, only the length counts.
    More,
    /// The writer goes on in another ring, which the header's arguments describe.
    Switch,
}

/// Slots and data bytes used since the ring was made, wrapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Position {
    slots: u32,
    data: u32,
}

impl Position {
    #[inline]
    fn to_word(self) -> u64 {
        u64::from(self.data) << 32 | u64::from(self.slots)
    }

    #[inline]
    fn from_word(word: u64) -> Self {
        Self { slots: word as u32, data: (word >> 32) as u32 }
    }

    #[inline]
    fn since(self, earlier: Self) -> Self {
        Self { slots: self.slots.wrapping_sub(earlier.slots), data: self.data.wrapping_sub(earlier.data) }
    }
}

/// One side's private place in the ring. Both sides move theirs by the same rule.
#[derive(Clone, Copy, Default)]
struct Cursor {
    position: Position,
    data_at: u32,
}

impl Cursor {
    /// The mark of the next slot, less its record bits. Zeroed memory reads as the lap before the first.
    #[inline]
    fn lap(self, slots: u32) -> u16 {
        ((self.position.slots >> slots.trailing_zeros()) as u16).wrapping_add(1) << 2
    }

    #[inline]
    fn after_slot(mut self) -> Self {
        self.position.slots = self.position.slots.wrapping_add(1);
        self
    }

    /// Where the next piece of `len` bytes lies, and the cursor past it. A piece starts a cache line and never wraps.
    #[inline]
    fn after_piece(mut self, len: usize, data_len: u32) -> (u32, Self) {
        let len = len.next_multiple_of(SLOT) as u32;
        let (at, skipped) =
            if self.data_at + len > data_len { (0, data_len - self.data_at) } else { (self.data_at, 0) };
        self.position.data = self.position.data.wrapping_add(skipped + len);
        self.data_at = at + len;
        (at, self)
    }
}

/// A quarter of the data area. The reader publishes once a quarter, so a writer that lacks room for a piece always
/// has a publication coming.
#[inline]
fn longest_piece(memory: &impl Memory) -> usize {
    memory.data_len() as usize / 4
}
