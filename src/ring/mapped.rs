//! A ring in mapped memory.

use std::sync::{Arc, atomic::AtomicU64};

use super::{CellPlace, Cells, INLINE, Memory, SLOT};
use crate::{
    buffer::{Copier, Room, Span, prefetch_to_write},
    sys::Mapping,
};

/// How far ahead of a short payload the data area is prefetched.
const DATA_AHEAD: usize = 1024;

/// Where a ring lies in its mapping. The data area follows the slots, and fills the rest of `len`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub position_at: usize,
    pub at: usize,
    pub len: usize,
    pub slots: u32,
}

pub(crate) struct Mapped {
    first_slot: *mut u8,
    data: *mut u8,
    position: *const AtomicU64,
    slots: u32,
    data_len: u32,
    copier: Copier,
    pub(super) cells: Option<Arc<Cells>>,
    _mapping: Arc<Mapping>,
}

// SAFETY: the pointers lead into the mapping, which this keeps alive and which belongs to no thread.
unsafe impl Send for Mapped {}

impl Mapped {
    pub fn new(mapping: &Arc<Mapping>, Placement { position_at, at, len, slots }: Placement) -> Self {
        let slots_len = slots as usize * SLOT;
        assert!(slots.is_power_of_two() && at.is_multiple_of(SLOT) && slots_len < len && at + len <= mapping.len());
        let first_slot = mapping.as_ptr().wrapping_add(at);
        Self {
            first_slot,
            data: first_slot.wrapping_add(slots_len),
            position: mapping.word(position_at),
            slots,
            data_len: (len - slots_len) as u32,
            copier: Copier::default(),
            cells: None,
            _mapping: mapping.clone(),
        }
    }

    pub fn with_cells(self, cells: &Option<Arc<Cells>>) -> Self {
        Self { cells: cells.clone(), ..self }
    }

    /// Starts to take a slot's line from the reader.
    #[inline(always)]
    pub fn prepare_slot(&self, slot: u32) {
        prefetch_to_write(self.slot(slot));
    }

    /// Makes the ring empty. The reader must not be in it.
    pub fn reset(&self) {
        use std::sync::atomic::Ordering::Relaxed;
        self.position().store(0, Relaxed);
        (0..self.slots).for_each(|slot| self.lead(slot).store(0, Relaxed));
    }

    #[inline(always)]
    fn slot(&self, slot: u32) -> *mut u8 {
        self.first_slot.wrapping_add((slot & (self.slots - 1)) as usize * SLOT)
    }

    #[inline(always)]
    fn data(&self, at: u32, len: usize) -> *mut u8 {
        assert!(at as usize + len <= self.data_len as usize);
        self.data.wrapping_add(at as usize)
    }
}

impl Memory for Mapped {
    type Word = AtomicU64;

    #[inline(always)]
    fn slots(&self) -> u32 {
        self.slots
    }

    #[inline(always)]
    fn data_len(&self) -> u32 {
        self.data_len
    }

    #[inline(always)]
    fn position(&self) -> &AtomicU64 {
        // SAFETY: it came from `Mapping::word`, and the mapping is alive.
        unsafe { &*self.position }
    }

    #[inline(always)]
    fn lead(&self, slot: u32) -> &AtomicU64 {
        // SAFETY: every slot is aligned and in the mapping, and this process uses its first word only atomically.
        unsafe { AtomicU64::from_ptr(self.slot(slot).cast()) }
    }

    #[inline(always)]
    fn write_slot(&self, slot: u32, words: [u64; 3], inline: Span<'_>) {
        let slot = self.slot(slot);
        // SAFETY: both writes are within the slot, past its first word, and no reference covers them.
        unsafe {
            // Word by word, so that they come from registers and not through the stack.
            words.into_iter().zip(1..).for_each(|(word, index)| slot.cast::<u64>().add(index).write_volatile(word));
            Room::new(slot.add(SLOT - INLINE), INLINE).fill(inline);
        }
    }

    /// A copy would take the length through the stack, as the compiler cannot see into one.
    #[inline(always)]
    fn write_slot_with_len(&self, slot: u32, words: [u64; 3], len: usize) {
        let place = self.slot(slot).wrapping_add(SLOT - INLINE).cast::<usize>();
        self.write_slot(slot, words, [][..].into());
        // SAFETY: the word is aligned and within the slot, and no reference covers it.
        unsafe { place.write_volatile(len.to_le()) };
    }

    #[inline(always)]
    fn read_slot<R>(&self, slot: u32, read: impl FnOnce([u64; 3], Span<'_>) -> R) -> R {
        let slot = self.slot(slot);
        // SAFETY: all is within the slot. The reads are volatile so that each word is read once, whatever the peer does.
        let (words, inline) = unsafe {
            let word = |index| slot.cast::<u64>().add(index).read_volatile();
            ([word(1), word(2), word(3)], Span::new(slot.add(SLOT - INLINE), INLINE))
        };
        read(words, inline)
    }

    #[inline(always)]
    fn write_data(&self, at: u32, bytes: Span<'_>) {
        // SAFETY: `data` has checked the range, and no reference covers the data area.
        let room = unsafe { Room::new(self.data(at, bytes.len()), bytes.len()) };
        self.copier.copy(room, bytes);
        // Stores leave the core in order, so without this each line's miss would wait for the one before.
        if bytes.len() <= DATA_AHEAD {
            let ahead = self.data.wrapping_add(at as usize + DATA_AHEAD);
            (0..bytes.len().div_ceil(SLOT)).for_each(|line| prefetch_to_write(ahead.wrapping_add(line * SLOT)));
        }
    }

    #[inline(always)]
    fn read_data<R>(&self, at: u32, len: usize, read: impl FnOnce(Span<'_>) -> R) -> R {
        // SAFETY: `data` has checked the range, and the mapping outlives the call.
        read(unsafe { Span::new(self.data(at, len), len) })
    }

    #[inline(always)]
    fn cell_place(&self, slot: u32) -> Option<(&Cells, CellPlace)> {
        // SAFETY: the word is aligned and within the slot. It is read once, whatever the peer does.
        let place = u32::from_le(unsafe { self.slot(slot).add(SLOT - INLINE + 4).cast::<u32>().read_volatile() });
        if place == 0 { None } else { Some((self.cells.as_deref()?, CellPlace(place))) }
    }
}
