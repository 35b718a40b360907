//! The memory under a pool: sparse files, whose pages exist only where a slot is.

use std::{
    io,
    mem::ManuallyDrop,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use foldhash::HashMap;

use super::{Notify, lock};
use crate::{
    log::Size,
    memory::Residence,
    sys::{
        Mapping,
        fork::Birth,
        segment::{Segment, SegmentResult, Writers},
    },
};

/// A NIC is given no shorter payload where it lies.
const SHORTEST_RESIDENT: usize = 64 << 10;

/// One mapping, which lasts as long as any slot in it.
pub(crate) struct Arena {
    mapping: Mapping,
    /// What local peers map. A private arena has none, and has one slot.
    file: Option<PoolFile>,
    free: Mutex<Free>,
    is_retired: AtomicBool,
}

pub(crate) struct PoolFile {
    pub segment: Segment,
    /// No other file of the pool's ever has it.
    pub number: u64,
    on_close: Notify,
}

impl Drop for PoolFile {
    fn drop(&mut self) {
        (self.on_close)();
    }
}

/// Ranges are powers of two and are never merged. That wastes only addresses.
#[derive(Default)]
struct Free {
    /// Nothing from here on has been used.
    next: usize,
    /// The offsets of ranges that have been given back, by their length.
    ranges: HashMap<usize, Vec<usize>>,
}

impl Arena {
    /// An error is worded to follow "this process".
    pub(super) fn shared(len: usize, number: u64, on_close: Notify) -> SegmentResult<Arc<Self>> {
        let segment = Segment::memfd()?;
        segment.reserve(len, 0)?;
        segment.seal(Writers::Anybody)?;
        let mapping = Mapping::shared(segment.file(), len).map_err(|error| cannot_map(len, &error))?;
        Ok(Self::new(mapping, Some(PoolFile { segment, number, on_close })))
    }

    fn new(mapping: Mapping, file: Option<PoolFile>) -> Arc<Self> {
        Arc::new(Self { mapping, file, free: Mutex::default(), is_retired: AtomicBool::new(false) })
    }

    pub fn len(&self) -> usize {
        self.mapping.len()
    }

    #[inline]
    pub fn file(&self) -> Option<&PoolFile> {
        self.file.as_ref()
    }

    /// Whether it gives no more slots, so that its file closes once those that it has are gone.
    #[inline]
    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    /// A slot whose pages have still to be [reserved](Slot::reserve). `len` is a whole number of pages.
    pub(super) fn carve(self: &Arc<Self>, len: usize) -> Option<Slot> {
        let (range, mut free) = (len.next_power_of_two(), lock(&self.free));
        if self.is_retired() {
            return None;
        }
        let offset = free.ranges.get_mut(&range).and_then(Vec::pop).or_else(|| {
            let offset = free.next;
            (range <= self.len() - offset).then(|| free.next += range).map(|()| offset)
        })?;
        Some(Slot::new(self.clone(), offset, len))
    }
}

fn cannot_map(len: usize, error: &io::Error) -> String {
    format!("cannot map {}: {error}. Check `ulimit -v`", Size(len as u64))
}

/// The pages of one buffer. Dropping it gives them back to the system.
pub(crate) struct Slot {
    arena: Arc<Arena>,
    offset: usize,
    len: usize,
    residence: ManuallyDrop<Option<Residence>>,
    is_abandoned: AtomicBool,
    birth: Birth,
}

impl Slot {
    fn new(arena: Arc<Arena>, offset: usize, len: usize) -> Self {
        let start = arena.mapping.as_ptr().wrapping_add(offset);
        // SAFETY: the slot drops it before its pages go.
        let residence = (len > SHORTEST_RESIDENT).then(|| unsafe { Residence::rationed(start, len) });
        let (residence, is_abandoned) = (ManuallyDrop::new(residence), AtomicBool::new(false));
        Self { arena, offset, len, residence, is_abandoned, birth: Birth::now() }
    }

    /// An error is worded to follow "this process".
    pub(super) fn private(len: usize) -> SegmentResult<Self> {
        let mapping = Mapping::private(len).map_err(|error| cannot_map(len, &error))?;
        Ok(Self::new(Arena::new(mapping, None), 0, len))
    }

    #[inline]
    pub fn arena(&self) -> &Arc<Arena> {
        &self.arena
    }

    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.arena.mapping.as_ptr().wrapping_add(self.offset)
    }

    /// Makes sure that these pages of the slot exist.
    pub(super) fn reserve(&self, at: usize, len: usize) -> io::Result<()> {
        self.arena.mapping.reserve(self.offset + at, len)
    }

    /// Leaves the pages to a reader that can no longer give them back. They go with the last mapping of the file.
    pub(super) fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
        self.arena.is_retired.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // The pages are still the parent's, and any lock may be held by a thread that the child lacks.
        if self.birth.is_inherited() {
            return;
        }
        *self.residence = None;
        if self.arena.file.is_some() && !self.is_abandoned() {
            self.arena.mapping.release(self.offset, self.len);
            lock(&self.arena.free).ranges.entry(self.len.next_power_of_two()).or_default().push(self.offset);
        }
    }
}
