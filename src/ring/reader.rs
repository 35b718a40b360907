//! The reading side of a ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Cursor, INLINE, Memory, Position, Record, Word, longest_piece};
use crate::{
    Error, Result,
    buffer::{Room, Span},
    wire::{Header, WholeFrames},
};

const RECORD_BITS: u16 = 3;
/// The writer fills a cell without a break, so its next piece is late only if it has lost its core.
const SPINS_FOR_A_PIECE: usize = 1024;

pub(crate) struct Reader<M> {
    memory: M,
    cursor: Cursor,
    published: Position,
    /// Whether the last piece that was popped lay in a cell.
    is_in_a_cell: bool,
}

impl<M: Memory> Reader<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, cursor: Cursor::default(), published: Position::default(), is_in_a_cell: false }
    }

    /// Whether [`pop`](Self::pop) would find nothing. It reads only the mark, so it needs no ordering.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        let mark = self.memory.lead(self.cursor.position.slots).load(Relaxed) as u16;
        is_last_lap(mark, self.cursor.lap(self.memory.slots()))
    }

    /// Passes the next record to `read`. `None` if the ring is empty.
    #[inline(always)]
    pub fn pop<R>(&mut self, read: impl FnOnce(Record, Header, Span<'_>) -> Result<R>) -> Result<Option<R>> {
        let Self { memory, cursor, is_in_a_cell, .. } = self;
        let (slot, lap) = (cursor.position.slots, cursor.lap(memory.slots()));
        // Pairs with the release store in `Writer::push`.
        let lead = memory.lead(slot).load(Acquire);
        let mark = lead as u16;
        if mark & !RECORD_BITS != lap {
            return if is_last_lap(mark, lap) { Ok(None) } else { Err(corrupt("a mark", mark.into())) };
        }
        let record = match mark & RECORD_BITS {
            0 => Record::Whole,
            1 => Record::Head,
            2 => Record::More,
            _ => Record::Switch,
        };
        *cursor = cursor.after_slot();
        memory
            .read_slot(
                slot,
                #[inline(always)]
                |[second, third, fourth], inline| {
                    let header = Header([lead, second, third, fourth]);
                    let len = match record {
                        Record::Head => inline.part(0, 4).to_array().map_or(u32::MAX, u32::from_le_bytes) as usize,
                        _ if header.len() <= INLINE => return read(record, header, inline.part(0, header.len())),
                        _ => header.len(),
                    };
                    let cell = memory.cell_place(slot);
                    *is_in_a_cell = cell.is_some();
                    if let Some((cells, place)) = cell {
                        let piece = cells.piece(place, len).filter(|_| len <= header.len());
                        let piece = piece.ok_or_else(|| corrupt("a place in a cell", place.0 as usize))?;
                        cells.note_read(place);
                        return read(record, header, piece);
                    }
                    if len > longest_piece(memory).min(header.len()) {
                        return Err(corrupt("a length", len));
                    }
                    let at;
                    (at, *cursor) = cursor.after_piece(len, memory.data_len());
                    memory.read_data(
                        at,
                        len,
                        #[inline(always)]
                        |payload| read(record, header, payload),
                    )
                },
            )
            .map(Some)
    }

    #[inline(always)]
    pub(super) fn is_in_a_cell(&self) -> bool {
        self.is_in_a_cell
    }

    /// Fills `room` with further pieces from a cell, and says how far. Anything unusual is left for [`pop`](Self::pop).
    #[inline(never)]
    pub(super) fn read_cell_into(&mut self, mut room: Room<'_>) -> usize {
        let (memory, mut done) = (&self.memory, 0);
        while done < room.len() {
            let (slot, mark) = (self.cursor.position.slots, self.cursor.lap(memory.slots()) | Record::More as u16);
            // Pairs with the release store in `Writer::push_in_cell`.
            let lead = (0..SPINS_FOR_A_PIECE).map(|_| memory.lead(slot).load(Acquire)).find(|&it| it as u16 == mark);
            let len = lead.map_or(0, |lead| Header([lead, 0, 0, 0]).len());
            let cell = (len > INLINE && len <= room.len() - done).then(|| memory.cell_place(slot)).flatten();
            let Some((cells, place)) = cell else { break };
            let Some(piece) = cells.piece(place, len) else { break };
            done += room.part(done).fill(piece);
            cells.note_read(place);
            self.cursor = self.cursor.after_slot();
        }
        done
    }

    /// Publishes once a quarter of the ring has been read, and says whether it did. Each publication costs the writer a
    /// cache miss.
    #[inline(always)]
    pub fn publish_if_due(&mut self) -> bool {
        let read = self.cursor.position.since(self.published);
        let due = read.slots >= self.memory.slots().div_ceil(4) || read.data as usize >= longest_piece(&self.memory);
        if due {
            self.publish();
        }
        due
    }

    #[inline]
    pub fn publish(&mut self) {
        self.published = self.cursor.position;
        // Pairs with the acquire load in `Writer::refresh`, and gives up all that was read.
        self.memory.position().store(self.published.to_word(), Release);
    }
}

/// Anything unusual is left for [`Reader::pop`] to judge.
impl<M: Memory> WholeFrames for Reader<M> {
    #[inline(always)]
    fn take_first<R>(&mut self, take: impl FnOnce(Header, Span<'_>) -> Option<R>) -> Option<R> {
        let lap = self.cursor.lap(self.memory.slots());
        take_whole(&self.memory, &mut self.cursor, lap, take)
    }

    /// A run ends with its quarter of the ring, so that it has one lap and delays no publication.
    #[inline(always)]
    fn take_while(&mut self, mut take: impl FnMut(Header, Span<'_>) -> bool) {
        let (memory, mut cursor, first) = (&self.memory, self.cursor, self.cursor.position);
        let (lap, last) = (cursor.lap(memory.slots()), first.slots | (memory.slots().div_ceil(4) - 1));
        let most_data = longest_piece(memory).saturating_sub(first.since(self.published).data as usize);
        while take_whole(
            memory,
            &mut cursor,
            lap,
            #[inline(always)]
            |header, payload| take(header, payload).then_some(()),
        )
        .is_some()
            && cursor.position.slots != last.wrapping_add(1)
            && (cursor.position.since(first).data as usize) < most_data
        {}
        self.cursor = cursor;
    }
}

#[inline(always)]
fn take_whole<R>(
    memory: &impl Memory,
    cursor: &mut Cursor,
    lap: u16,
    take: impl FnOnce(Header, Span<'_>) -> Option<R>,
) -> Option<R> {
    let slot = cursor.position.slots;
    // Pairs with the release store in `Writer::push`.
    let lead = memory.lead(slot).load(Acquire);
    if lead as u16 != lap | Record::Whole as u16 {
        return None;
    }
    memory.read_slot(
        slot,
        #[inline(always)]
        |[second, third, fourth], inline| {
            let header = Header([lead, second, third, fourth]);
            if header.len() <= INLINE {
                return take(header, inline.part(0, header.len())).inspect(|_| *cursor = cursor.after_slot());
            }
            if let Some((cells, place)) = memory.cell_place(slot) {
                return take(header, cells.piece(place, header.len())?).inspect(|_| {
                    cells.note_read(place);
                    *cursor = cursor.after_slot();
                });
            }
            if header.len() > longest_piece(memory) {
                return None;
            }
            let (at, next) = cursor.after_slot().after_piece(header.len(), memory.data_len());
            let taken = memory.read_data(
                at,
                header.len(),
                #[inline(always)]
                |payload| take(header, payload),
            );
            taken.inspect(|_| *cursor = next)
        },
    )
}

#[inline(always)]
fn is_last_lap(mark: u16, lap: u16) -> bool {
    mark & !RECORD_BITS == lap.wrapping_sub(RECORD_BITS + 1)
}

#[cold]
fn corrupt(what: &str, value: usize) -> Error {
    Error::protocol(format_args!("its ring is corrupt, with {what} of {value:#x}"))
}
