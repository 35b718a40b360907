//! Values that C names by a number. A number that is stale, made up or another table's finds nothing.

use std::sync::atomic::{AtomicU32, Ordering};

struct Slot<T> {
    /// Never 0, so no handle is.
    generation: u32,
    value: Option<T>,
}

/// It allocates only when it holds more values than ever before.
pub(crate) struct Handles<T> {
    slots: Vec<Slot<T>>,
    vacant: Vec<u32>,
    first_generation: u32,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        // Steps of 2^32 over the golden ratio keep any number of tables far apart.
        static NEXT: AtomicU32 = AtomicU32::new(0x7f4a_7c15);
        let first_generation = NEXT.fetch_add(0x9e37_79b9, Ordering::Relaxed) | 1;
        Self { slots: Vec::new(), vacant: Vec::new(), first_generation }
    }
}

impl<T> Handles<T> {
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> u64 {
        let index = self.vacant.pop().unwrap_or_else(|| self.grow());
        let slot = &mut self.slots[index as usize];
        slot.value = Some(value);
        u64::from(slot.generation) << 32 | u64::from(index)
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.slots.push(Slot { generation: self.first_generation, value: None });
        self.vacant.reserve(self.slots.len());
        self.slots.len() as u32 - 1
    }

    #[inline(always)]
    fn slot(&mut self, handle: u64) -> Option<&mut Slot<T>> {
        self.slots.get_mut(handle as u32 as usize).filter(|slot| slot.generation == (handle >> 32) as u32)
    }

    #[inline(always)]
    pub fn get(&mut self, handle: u64) -> Option<&mut T> {
        self.slot(handle)?.value.as_mut()
    }

    #[inline(always)]
    pub fn remove(&mut self, handle: u64) -> Option<T> {
        let value = self.slot(handle)?.value.take()?;
        self.vacate(handle as u32);
        Some(value)
    }

    /// If `change` fails, the value is gone.
    pub fn replace<E>(&mut self, handle: u64, change: impl FnOnce(T) -> Result<T, E>) -> Result<(), E> {
        let Some(value) = self.slot(handle).and_then(|slot| slot.value.take()) else { return Ok(()) };
        let changed = change(value).inspect_err(|_| self.vacate(handle as u32))?;
        self.slots[handle as u32 as usize].value = Some(changed);
        Ok(())
    }

    #[inline(always)]
    fn vacate(&mut self, index: u32) {
        let generation = &mut self.slots[index as usize].generation;
        *generation = generation.wrapping_add(2);
        self.vacant.push(index);
    }

    pub fn is_empty(&self) -> bool {
        self.slots.len() == self.vacant.len()
    }

    /// The most values that it has held at once.
    #[inline(always)]
    pub fn peak(&self) -> usize {
        self.slots.len()
    }
}
