//! A ring's memory, in which loom sees every access to a slot or to the data area.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::atomic::Ordering::{self, Relaxed},
};

use loom::{cell::UnsafeCell, sync::atomic::AtomicU64};

use crate::{
    buffer::{Room, Span},
    ring::{Memory, SLOT, Word},
};

impl Word for AtomicU64 {
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    fn fence(order: Ordering) {
        loom::sync::atomic::fence(order);
    }
}

/// Plain bytes, with a cell beside each line through which loom hears of accesses.
struct Lines {
    bytes: RefCell<Vec<u8>>,
    cells: Vec<UnsafeCell<()>>,
}

impl Lines {
    fn new(len: usize) -> Self {
        Self { bytes: vec![0; len].into(), cells: (0..len / SLOT).map(|_| UnsafeCell::new(())).collect() }
    }

    fn cells(&self, at: usize, len: usize) -> &[UnsafeCell<()>] {
        &self.cells[at / SLOT..(at + len).div_ceil(SLOT)]
    }

    fn write(&self, at: usize, bytes: Span<'_>) {
        self.cells(at, bytes.len()).iter().for_each(|line| line.with_mut(|_| {}));
        Room::from(&mut self.bytes.borrow_mut()[at..at + bytes.len()]).fill(bytes);
    }

    /// The access lasts as long as `read` does.
    fn read<R>(&self, at: usize, len: usize, read: impl FnOnce(&[u8]) -> R) -> R {
        let _accesses: Vec<_> = self.cells(at, len).iter().map(UnsafeCell::get).collect();
        let bytes = self.bytes.borrow()[at..at + len].to_vec();
        read(&bytes)
    }
}

struct Ring {
    position: AtomicU64,
    leads: Vec<AtomicU64>,
    slots: Lines,
    data: Lines,
}

/// Loom's threads share one real thread, and an `Rc` adds no ordering that would hide a missing one.
#[derive(Clone)]
pub(super) struct Watched(Rc<Ring>);

impl Watched {
    pub fn new(slots: u32, data_len: u32) -> Self {
        Self(Rc::new(Ring {
            position: AtomicU64::new(0),
            leads: (0..slots).map(|_| AtomicU64::new(0)).collect(),
            slots: Lines::new(slots as usize * SLOT),
            data: Lines::new(data_len as usize),
        }))
    }

    /// What becomes of a bulk ring that is given back and taken again.
    pub fn wipe(&self) {
        for lines in [&self.0.slots, &self.0.data] {
            lines.write(0, vec![0; lines.cells.len() * SLOT][..].into());
        }
        self.0.leads.iter().chain([&self.0.position]).for_each(|word| word.store(0, Relaxed));
    }

    fn place(&self, slot: u32) -> usize {
        (slot % self.slots()) as usize
    }
}

impl Memory for Watched {
    type Word = AtomicU64;

    fn slots(&self) -> u32 {
        self.0.leads.len() as u32
    }

    fn data_len(&self) -> u32 {
        (self.0.data.cells.len() * SLOT) as u32
    }

    fn position(&self) -> &AtomicU64 {
        &self.0.position
    }

    fn lead(&self, slot: u32) -> &AtomicU64 {
        &self.0.leads[self.place(slot)]
    }

    fn write_slot(&self, slot: u32, words: [u64; 3], inline: Span<'_>) {
        let mut bytes = words.map(u64::to_le_bytes).concat();
        inline.append_to(&mut bytes);
        self.0.slots.write(self.place(slot) * SLOT + 8, bytes[..].into());
    }

    fn read_slot<R>(&self, slot: u32, read: impl FnOnce([u64; 3], Span<'_>) -> R) -> R {
        self.0.slots.read(self.place(slot) * SLOT + 8, SLOT - 8, |bytes| {
            let (words, inline) = bytes.split_at(24);
            read(std::array::from_fn(|at| u64::from_le_bytes(words.as_chunks().0[at])), inline.into())
        })
    }

    fn write_data(&self, at: u32, bytes: Span<'_>) {
        self.0.data.write(at as usize, bytes);
    }

    fn read_data<R>(&self, at: u32, len: usize, read: impl FnOnce(Span<'_>) -> R) -> R {
        self.0.data.read(at as usize, len, |bytes| read(bytes.into()))
    }
}
