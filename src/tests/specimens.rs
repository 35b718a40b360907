//! Frames to put through a ring, and an inbox that keeps them.

use crate::{
    Result,
    buffer::{Room, Span},
    wire::{Header, Inbox, Kind},
};

/// Frames differ in every word and byte, so that a stale one shows.
pub(super) fn frame(number: usize, len: usize) -> (Header, Vec<u8>) {
    let header = Header::new(Kind::Eager, len, number as u64, !(number as u64));
    (header, (0..len).map(|at| (at / 3 + number + 1) as u8).collect())
}

pub(super) fn frames(lens: &[usize]) -> Vec<(Header, Vec<u8>)> {
    lens.iter().enumerate().map(|(number, &len)| frame(number, len)).collect()
}

#[derive(Default)]
pub(super) struct Frames(pub Vec<(Header, Vec<u8>)>);

impl Inbox for Frames {
    fn frame(&mut self, header: Header, first: Span<'_>) -> Result<()> {
        self.0.push((header.with_mark(0), Vec::new()));
        self.more(first)
    }

    fn more(&mut self, piece: Span<'_>) -> Result<()> {
        piece.append_to(&mut self.0.last_mut().expect("a frame has started").1);
        Ok(())
    }

    fn room(&mut self) -> Option<Room<'_>> {
        None
    }

    fn filled(&mut self, _: usize) -> Result<()> {
        unreachable!("a ring hands over all of its bytes")
    }

    fn is_sated(&self) -> bool {
        false
    }
}
