//! Bytes come from C's `malloc`, so that a reply changes hands with no copy.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    ffi::c_void,
    mem::ManuallyDrop,
};

/// [`System`] does not promise that `free` takes its memory.
struct BytesFromMalloc;

#[global_allocator]
static ALLOCATOR: BytesFromMalloc = BytesFromMalloc;

// SAFETY: `malloc` suits an alignment of 1. A block keeps its alignment, so it goes back to where it came from.
unsafe impl GlobalAlloc for BytesFromMalloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the trait's rules.
        unsafe { if layout.align() == 1 { libc::malloc(layout.size()).cast() } else { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the trait's rules.
        unsafe { if layout.align() == 1 { libc::calloc(layout.size(), 1).cast() } else { System.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the trait's rules.
        unsafe {
            if layout.align() == 1 {
                libc::realloc(start.cast(), size).cast()
            } else {
                System.realloc(start, layout, size)
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the trait's rules.
        unsafe { if layout.align() == 1 { libc::free(start.cast()) } else { System.dealloc(start, layout) } }
    }
}

/// Where the bytes are in a block from `malloc`, which even an empty vector then has.
pub(crate) fn start_of(bytes: &mut Vec<u8>) -> *mut c_void {
    bytes.reserve_exact(usize::from(bytes.capacity() == 0));
    bytes.as_mut_ptr().cast()
}

/// Gives the bytes to C, which frees them with `free`.
pub(crate) fn hand_over(bytes: Vec<u8>) -> *mut c_void {
    start_of(&mut ManuallyDrop::new(bytes))
}
