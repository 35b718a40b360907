//! Cells: buffers for one payload that pass to and fro, so that a reply is written into the lines that were just read.
//!
//! A ring's writer must first take each line back from the reader's cache. A cell is in the cache of the side that holds it.
//!
//! 1. A cell has an owner, which holds it at first. Whoever sends a frame in it passes it to the other side.
//! 2. Once the owner has recalled it, the owner sends no more in it, and the other side none after it has heard.
//! 3. So the owner may free it when it has come back, or when the other side says that it was holding it then.

use std::sync::{
    Arc,
    atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed},
};

use super::SLOT;
use crate::{
    buffer::{Room, Span},
    sys::Mapping,
};

/// It holds any eager payload.
pub(crate) const CELL_LEN: usize = 64 << 10;

const ABSENT: u8 = 0;
const HERE: u8 = 1;
const AWAY: u8 = 2;

/// Where a piece lies: its offset in a cell, and three flags. It is the upper half of a slot's length.
#[derive(Clone, Copy)]
pub(crate) struct CellPlace(pub u32);

impl CellPlace {
    const IS_IN_CELL: u32 = 1;
    const IS_SECOND_CELL: u32 = 2;
    const PASSES_THE_CELL: u32 = 4;

    #[inline(always)]
    pub(super) fn new(cell: usize, offset: usize, is_last: bool) -> Self {
        let flags = (cell as u32 * Self::IS_SECOND_CELL) | (u32::from(is_last) * Self::PASSES_THE_CELL);
        Self(offset as u32 | flags | Self::IS_IN_CELL)
    }

    #[inline(always)]
    fn cell(self) -> usize {
        usize::from(self.0 & Self::IS_SECOND_CELL != 0)
    }

    #[inline(always)]
    fn offset(self) -> usize {
        self.0 as usize / SLOT * SLOT
    }
}

/// One side's view of a link's two cells. Its rings share it, on one thread, so the atomics order nothing.
pub(crate) struct Cells {
    at: [AtomicUsize; 2],
    states: [AtomicU8; 2],
    /// The cell that arrived last, and so is likelier to be in the cache.
    latest: AtomicUsize,
    /// This side's own cell while it is recalled, and otherwise no cell's number.
    recalled: AtomicUsize,
    mapping: Arc<Mapping>,
}

impl Cells {
    pub fn new(mapping: Arc<Mapping>) -> Self {
        let (at, states, latest) = Default::default();
        Self { at, states, latest, recalled: usize::MAX.into(), mapping }
    }

    /// The owner has made the cell at this offset in the mapping.
    pub fn add(&self, cell: usize, at: usize, is_own: bool) {
        assert!(at + CELL_LEN <= self.mapping.len());
        self.at[cell].store(at, Relaxed);
        self.states[cell].store(if is_own { HERE } else { AWAY }, Relaxed);
    }

    pub fn recall(&self, cell: usize) {
        self.recalled.store(cell, Relaxed);
    }

    pub fn is_away(&self, cell: usize) -> bool {
        self.states[cell].load(Relaxed) == AWAY
    }

    /// True if this side was holding it.
    pub fn remove(&self, cell: usize) -> bool {
        if self.recalled.load(Relaxed) == cell {
            self.recalled.store(usize::MAX, Relaxed);
        }
        self.states[cell].swap(ABSENT, Relaxed) == HERE
    }

    /// A cell in which this side may send.
    #[inline(always)]
    pub(super) fn held(&self) -> Option<usize> {
        let latest = self.latest.load(Relaxed) % 2;
        let is_usable = |&cell: &usize| self.states[cell].load(Relaxed) == HERE && self.recalled.load(Relaxed) != cell;
        [latest, 1 - latest].into_iter().find(is_usable)
    }

    /// The cell is [held](Self::held), and the piece fits.
    #[inline(always)]
    pub(super) fn write(&self, place: CellPlace, piece: Span<'_>) {
        let start = self.locate(place, piece.len(), HERE).expect("the piece fits a cell that is held");
        // SAFETY: `locate` has checked the range, and no reference covers a cell.
        unsafe { Room::new(start, piece.len()) }.fill(piece);
        if place.0 & CellPlace::PASSES_THE_CELL != 0 {
            self.states[place.cell()].store(AWAY, Relaxed);
        }
    }

    /// `None` unless the range is in a cell that the other side holds.
    #[inline(always)]
    pub(super) fn piece(&self, place: CellPlace, len: usize) -> Option<Span<'_>> {
        // SAFETY: `locate` has checked the range, and this keeps the mapping alive.
        self.locate(place, len, AWAY).map(|start| unsafe { Span::new(start, len) })
    }

    /// Follows the reading of a [piece](Self::piece).
    #[inline(always)]
    pub(super) fn note_read(&self, place: CellPlace) {
        if place.0 & CellPlace::PASSES_THE_CELL != 0 {
            self.states[place.cell()].store(HERE, Relaxed);
            self.latest.store(place.cell(), Relaxed);
        }
    }

    #[inline(always)]
    fn locate(&self, place: CellPlace, len: usize, state: u8) -> Option<*mut u8> {
        let is_valid = self.states[place.cell()].load(Relaxed) == state && place.offset() + len <= CELL_LEN;
        is_valid.then(|| self.mapping.as_ptr().wrapping_add(self.at[place.cell()].load(Relaxed) + place.offset()))
    }
}
