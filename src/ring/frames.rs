//! Frames of any length, as records in a ring.

use super::{CELL_LEN, CellPlace, INLINE, Mapped, Memory, Reader, Record, Writer};
use crate::{
    Error, Result,
    buffer::Span,
    wire::{Header, Inbox, Kind, WHOLE_FRAME},
};

/// A long payload goes in pieces, so that the reader copies one out while the writer copies the next in.
/// Short pieces start the reader sooner, and long ones cost less for each byte.
const SHORTEST_PIECE: usize = 4 << 10;
const LONGEST_PIECE: usize = 32 << 10;
const PIECES: usize = 4;

/// Writes as much of the frame as fits. True once all of it is in. `progress` counts its payload bytes.
#[inline(always)]
pub(crate) fn write_frame<M: Memory>(
    ring: &mut Writer<M>,
    header: Header,
    payload: Span<'_>,
    progress: &mut usize,
) -> bool {
    if payload.len() <= WHOLE_FRAME {
        ring.push(Record::Whole, header, payload)
    } else {
        write_pieces(ring, header, payload, progress)
    }
}

#[inline(never)]
fn write_pieces<M: Memory>(ring: &mut Writer<M>, header: Header, payload: Span<'_>, progress: &mut usize) -> bool {
    // A data frame is a piece of its message already.
    let step = if header.is(Kind::Data) { payload.len() } else { piece_len(payload) };
    let step = step.min(ring.longest_piece());
    while *progress < payload.len() {
        let piece = payload.part(*progress, step);
        let (record, header) = record_for(header, *progress, piece);
        if !ring.push(record, header, piece) {
            return false;
        }
        *progress += piece.len();
    }
    true
}

/// Writes a whole frame by way of a cell, or else nothing.
#[inline(always)]
pub(crate) fn write_in_cell(ring: &mut Writer<Mapped>, header: Header, payload: Span<'_>) -> bool {
    let (len, step) = (payload.len(), piece_len(payload));
    // A data frame may lie unread for long.
    let suits = len > WHOLE_FRAME && len <= CELL_LEN && !header.is(Kind::Data);
    let Some(cell) = suits.then(|| ring.cell_for(PIECES + 1)).flatten() else { return false };
    let mut offset = 0;
    while offset < len {
        // A rest that would be inline could not pass the cell on.
        let is_last = len - offset <= step + INLINE;
        let piece = payload.part(offset, if is_last { len } else { step });
        let (record, header) = record_for(header, offset, piece);
        ring.push_in_cell(record, header, CellPlace::new(cell, offset, is_last), piece);
        offset += piece.len();
    }
    true
}

/// A payload that fits a cell makes at most [`PIECES`] of these, and a rest.
#[inline(always)]
fn piece_len(payload: Span<'_>) -> usize {
    (payload.len() / PIECES).next_power_of_two().clamp(SHORTEST_PIECE, LONGEST_PIECE)
}

#[inline(always)]
fn record_for(header: Header, offset: usize, piece: Span<'_>) -> (Record, Header) {
    match offset {
        0 if piece.len() == header.len() => (Record::Whole, header),
        0 => (Record::Head, header),
        _ => (Record::More, Header::new(Kind::Data, piece.len(), 0, 0)),
    }
}

/// What came of trying to read one record.
pub(crate) enum ReadOutcome {
    Empty,
    /// A record was read, and its frame goes on.
    Piece,
    /// A record was read, and ended its frame.
    Frame,
    /// The writer has moved to the ring that these words describe.
    Switch(u64, u64),
}

/// Puts pieces together, and checks that they add up. A frame may go on across a switch of rings.
#[derive(Default)]
pub(crate) struct Assembler {
    remaining: usize,
}

impl Assembler {
    #[inline(always)]
    pub fn is_between_frames(&self) -> bool {
        self.remaining == 0
    }

    #[inline(always)]
    pub fn step<M: Memory>(&mut self, ring: &mut Reader<M>, inbox: &mut impl Inbox) -> Result<ReadOutcome> {
        let step = ring.pop(
            #[inline(always)]
            |record, header, piece| {
                if record == Record::Whole && self.remaining == 0 {
                    inbox.frame(header, piece).map(|()| ReadOutcome::Frame)
                } else {
                    self.assemble(record, header, piece, inbox)
                }
            },
        )?;
        Ok(step.unwrap_or(ReadOutcome::Empty))
    }

    /// Copies the pieces that follow in a cell in one loop, in which each piece's cache misses overlap the last one's.
    /// True if that has ended the frame.
    #[inline(always)]
    pub fn take_rest_of_cell<M: Memory>(&mut self, ring: &mut Reader<M>, inbox: &mut impl Inbox) -> Result<bool> {
        let room = ring.is_in_a_cell().then(|| inbox.plain_room()).flatten();
        let len = room.filter(|room| room.len() == self.remaining).map_or(0, |room| ring.read_cell_into(room));
        self.remaining -= len;
        if len == 0 { Ok(false) } else { inbox.filled(len).map(|()| self.remaining == 0) }
    }

    #[inline(never)]
    fn assemble(
        &mut self,
        record: Record,
        header: Header,
        piece: Span<'_>,
        inbox: &mut impl Inbox,
    ) -> Result<ReadOutcome> {
        match record {
            Record::More if (1..=self.remaining).contains(&piece.len()) => {
                self.remaining -= piece.len();
                inbox.more(piece)?;
            }
            Record::Head if self.remaining == 0 => {
                self.remaining = header.len() - piece.len();
                inbox.frame(header, piece)?;
            }
            Record::Switch => return Ok(ReadOutcome::Switch(header.arguments().0, header.arguments().1)),
            _ => return Err(Error::protocol("its ring is corrupt, with pieces that do not add up to a frame")),
        }
        Ok(if self.remaining == 0 { ReadOutcome::Frame } else { ReadOutcome::Piece })
    }
}
