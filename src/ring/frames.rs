//! Frames of any length, as records in a ring.

use super::{Memory, Reader, Record, Writer};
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
    let step = match header.is(Kind::Data) {
        true => payload.len(),
        false => (payload.len() / PIECES).next_power_of_two().clamp(SHORTEST_PIECE, LONGEST_PIECE),
    };
    let step = step.min(ring.longest_piece());
    while *progress < payload.len() {
        let piece = payload.part(*progress, step);
        let (record, header) = match *progress {
            0 if piece.len() == payload.len() => (Record::Whole, header),
            0 => (Record::Head, header),
            _ => (Record::More, Header::new(Kind::Data, piece.len(), 0, 0)),
        };
        if !ring.push(record, header, piece) {
            return false;
        }
        *progress += piece.len();
    }
    true
}

/// What came of trying to read one record.
pub(crate) enum ReadOutcome {
    Empty,
    /// A record was read, and its frame goes on.
    Piece,
    /// A record was read, and ended its frame.
    Frame,
    /// The writer has moved to the ring that this word describes.
    Switch(u64),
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
            Record::Switch => return Ok(ReadOutcome::Switch(header.arguments().0)),
            _ => return Err(Error::protocol("its ring is corrupt, with pieces that do not add up to a frame")),
        }
        Ok(if self.remaining == 0 { ReadOutcome::Frame } else { ReadOutcome::Piece })
    }
}
