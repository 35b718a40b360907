//! Copies by relaxed atomics, for a CPU that has no assembly here.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// # Safety
/// `len` bytes must be readable at `from` and writable at `to`. The pointers may be null when `len` is 0.
pub(in crate::buffer) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: `at` is within both ranges. A relaxed load of one byte is allowed on read-only memory.
    let copy_byte = |at: usize| unsafe {
        let byte = (*from.add(at).cast::<AtomicU8>()).load(Relaxed);
        AtomicU8::from_ptr(to.add(at)).store(byte, Relaxed);
    };
    // In the direction that reads each shared byte before it overwrites it.
    if to.addr() <= from.addr() { (0..len).for_each(copy_byte) } else { (0..len).rev().for_each(copy_byte) }
}
