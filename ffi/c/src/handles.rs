//! Values that C names by a number. A number that is stale, made up or another table's finds nothing.
//!
//! A handle is a slot's generation, which is odd, above the slot's index. So no handle is 0.

use std::sync::atomic::{AtomicU32, Ordering};

const NEXT_GENERATION: u64 = 2 << 32;

struct Slot<T> {
    /// While there is a value, its handle. Otherwise the handle to give out after this slot's.
    link: u64,
    value: Option<T>,
}

/// It allocates only when it holds more values than ever before.
pub(crate) struct Handles<T> {
    slots: Vec<Slot<T>>,
    /// Names the first vacant slot, or the one past the end.
    next: u64,
    len: usize,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        // Steps of 2^32 over the golden ratio keep the generations of any number of tables far apart.
        static FIRST: AtomicU32 = AtomicU32::new(0x7f4a_7c15);
        let generation = FIRST.fetch_add(0x9e37_79b9, Ordering::Relaxed) | 1;
        Self { slots: Vec::new(), next: u64::from(generation) << 32, len: 0 }
    }
}

#[inline(always)]
fn index(handle: u64) -> usize {
    handle as u32 as usize
}

impl<T> Handles<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> u64 {
        let handle = self.next;
        if index(handle) >= self.slots.len() {
            self.grow();
        }
        let slot = &mut self.slots[index(handle)];
        self.next = std::mem::replace(&mut slot.link, handle);
        slot.value = Some(value);
        self.len += 1;
        handle
    }

    #[cold]
    fn grow(&mut self) {
        self.slots.push(Slot { link: self.next + 1, value: None });
    }

    #[inline(always)]
    fn slot(&mut self, handle: u64) -> Option<&mut Slot<T>> {
        self.slots.get_mut(index(handle)).filter(|slot| slot.link == handle)
    }

    #[inline(always)]
    pub fn get(&mut self, handle: u64) -> Option<&mut T> {
        self.slot(handle)?.value.as_mut()
    }

    #[inline(always)]
    pub fn remove(&mut self, handle: u64) -> Option<T> {
        let value = self.slot(handle)?.value.take()?;
        self.vacate(handle);
        Some(value)
    }

    /// If `change` fails, the value is gone.
    pub fn replace<E>(&mut self, handle: u64, change: impl FnOnce(T) -> Result<T, E>) -> Result<(), E> {
        let Some(value) = self.slot(handle).and_then(|slot| slot.value.take()) else { return Ok(()) };
        let changed = change(value).inspect_err(|_| self.vacate(handle))?;
        self.slots[index(handle)].value = Some(changed);
        Ok(())
    }

    #[inline(always)]
    fn vacate(&mut self, handle: u64) {
        self.len -= 1;
        self.slots[index(handle)].link = std::mem::replace(&mut self.next, handle.wrapping_add(NEXT_GENERATION));
    }
}
