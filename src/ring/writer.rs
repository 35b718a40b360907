//! The writing side of a ring.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::{CellPlace, Cursor, INLINE, Mapped, Memory, Position, Record, Word, longest_piece};
use crate::{buffer::Span, wire::Header};

pub(crate) struct Writer<M> {
    memory: M,
    cursor: Cursor,
    /// The reader's position when last read. It is read again only when the ring looks full.
    freed: Position,
    reader_lied: bool,
}

impl Writer<Mapped> {
    /// A hint that a record will be written after so many others.
    #[inline(always)]
    pub fn prepare(&self, ahead: u32) {
        self.memory.prepare_slot(self.cursor.position.slots.wrapping_add(ahead));
    }

    /// A cell in which so many pieces can be sent now.
    #[inline(always)]
    pub(super) fn cell_for(&mut self, pieces: usize) -> Option<usize> {
        let cell = self.memory.cells.as_ref()?.held()?;
        let fits = |it: &Self| it.cursor.position.since(it.freed).slots as usize + pieces < it.memory.slots() as usize;
        if !fits(self) {
            self.refresh();
        }
        fits(self).then_some(cell)
    }

    /// [`cell_for`](Self::cell_for) has counted this piece, which is too long to be inline.
    #[inline(always)]
    pub(super) fn push_in_cell(&mut self, record: Record, header: Header, place: CellPlace, piece: Span<'_>) {
        let Header([lead, words @ ..]) = header.with_mark(self.cursor.lap(self.memory.slots()) | record as u16);
        let slot = self.cursor.position.slots;
        self.cursor = self.cursor.after_slot();
        self.memory.cells.iter().for_each(|cells| cells.write(place, piece));
        self.memory.write_slot_with_len(slot, words, (place.0 as usize) << 32 | piece.len());
        // As in `push_if_known_to_fit`.
        self.memory.lead(slot).store(lead, Release);
    }
}

impl<M: Memory> Writer<M> {
    /// The slots and the position must be zero.
    pub fn new(memory: M) -> Self {
        Self { memory, cursor: Cursor::default(), freed: Position::default(), reader_lied: false }
    }

    #[inline]
    pub fn longest_piece(&self) -> usize {
        longest_piece(&self.memory)
    }

    /// Changes with every record written.
    pub fn records_written(&self) -> u32 {
        self.cursor.position.slots
    }

    /// Whether the reader has published a position that it cannot have reached.
    pub fn reader_lied(&self) -> bool {
        self.reader_lied
    }

    /// Whether the reader has published that it has read everything.
    pub fn is_drained(&mut self) -> bool {
        self.refresh();
        self.freed == self.cursor.position
    }

    /// The length of a piece of up to `wanted` bytes, or 0 if that would take some of the last quarter of the ring.
    ///
    /// With a piece and the gap before it under half, more than a quarter is then in use: a publication is coming.
    pub fn spare_room(&mut self, wanted: usize) -> usize {
        let (len, slots, data_len) = (wanted.min(self.longest_piece()), self.memory.slots(), self.memory.data_len());
        let (_, next) = self.cursor.after_slot().after_piece(len, data_len);
        let is_spare = |freed| {
            let used = next.position.since(freed);
            used.slots <= slots - slots.div_ceil(4) && used.data <= data_len / 4 * 3
        };
        if !is_spare(self.freed) {
            self.refresh();
        }
        if is_spare(self.freed) { len } else { 0 }
    }

    /// False if there is no room. The payload is no longer than [`longest_piece`](Self::longest_piece).
    #[inline(always)]
    pub fn push(&mut self, record: Record, header: Header, payload: Span<'_>) -> bool {
        self.push_if_known_to_fit(record, header, payload) || {
            self.refresh();
            self.push_if_known_to_fit(record, header, payload)
        }
    }

    /// As [`push`](Self::push), without a look at the reader's position.
    #[inline(always)]
    pub fn push_if_known_to_fit(&mut self, record: Record, header: Header, payload: Span<'_>) -> bool {
        let Header([lead, words @ ..]) = header.with_mark(self.cursor.lap(self.memory.slots()) | record as u16);
        let slot = self.cursor.position.slots;
        if payload.len() <= INLINE && record != Record::Head {
            if !self.claim(self.cursor.after_slot(), record) {
                return false;
            }
            self.memory.write_slot(slot, words, payload);
        } else {
            let (at, next) = self.cursor.after_slot().after_piece(payload.len(), self.memory.data_len());
            if !self.claim(next, record) {
                return false;
            }
            // The slot comes last: the reader polls its line, and would take it back between two writes.
            self.memory.write_data(at, payload);
            self.memory.write_slot_with_len(slot, words, payload.len());
        }
        // Pairs with the acquire load in `Reader::pop`, and publishes the slot and its data.
        self.memory.lead(slot).store(lead, Release);
        true
    }

    #[inline(always)]
    fn claim(&mut self, next: Cursor, record: Record) -> bool {
        let fits = self.fits(next, record);
        if fits {
            self.cursor = next;
        }
        fits
    }

    /// The last slot is kept for a switch, which is most needed when the ring is full.
    #[inline(always)]
    fn fits(&self, next: Cursor, record: Record) -> bool {
        let used = next.position.since(self.freed);
        used.slots + u32::from(record != Record::Switch) <= self.memory.slots() && used.data <= self.memory.data_len()
    }

    #[inline(never)]
    fn refresh(&mut self) {
        // Pairs with the release store in `Reader::publish`: what the reader has passed may be overwritten.
        let position = Position::from_word(self.memory.position().load(Acquire));
        let (claimed, written) = (position.since(self.freed), self.cursor.position.since(self.freed));
        if claimed.slots <= written.slots && claimed.data <= written.data {
            self.freed = position;
        } else {
            self.reader_lied = true;
        }
    }
}
