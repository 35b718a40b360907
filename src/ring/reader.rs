//! The reading side of a ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Cursor, INLINE, Memory, Position, Record, Word, longest_piece};
use crate::{
    Error, Result,
    buffer::Span,
    wire::{Header, WholeFrames},
};

const RECORD_BITS: u16 = 3;

pub(crate) struct Reader<M> {
    memory: M,
    cursor: Cursor,
    published: Position,
}

impl<M: Memory> Reader<M> {
    pub fn new(memory: M) -> Self {
        Self { memory, cursor: Cursor::default(), published: Position::default() }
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
        let Self { memory, cursor, .. } = self;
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
                        Record::Head => inline.part(0, 8).to_array().map_or(usize::MAX, usize::from_le_bytes),
                        _ if header.len() <= INLINE => return read(record, header, inline.part(0, header.len())),
                        _ => header.len(),
                    };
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
