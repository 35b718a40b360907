//! From C's arguments to Rust's, with an error for each mistake that can be seen.
//!
//! # Safety
//!
//! Every unsafe function here needs a pointer that is null, or valid for as much and as long as its result is used.

use std::{
    borrow::Cow,
    ffi::{CStr, c_char},
    mem::MaybeUninit,
    ptr::NonNull,
    slice,
    time::{Duration, Instant},
};

use libc::iovec;
use nearwire::raw::Part;

use crate::error::{Failure, NW_ERR_TRUNCATED, NW_OK, Result, copy_text};

/// The time-out that never passes.
pub const NW_FOREVER: i64 = i64::MAX;

#[derive(Clone, Copy)]
pub(crate) struct Timeout(pub i64);

impl Timeout {
    #[inline(always)]
    pub fn is_over(self) -> bool {
        self.0 <= 0
    }

    #[inline(always)]
    pub fn is_endless(self) -> bool {
        self.0 == NW_FOREVER
    }

    pub fn duration(self) -> Duration {
        Duration::from_nanos(self.0.max(0) as u64)
    }

    #[inline(always)]
    pub fn deadline(self) -> Option<Instant> {
        if self.is_endless() { None } else { self.counted_from_now() }
    }

    #[inline(never)]
    fn counted_from_now(self) -> Option<Instant> {
        Instant::now().checked_add(self.duration())
    }
}

#[cold]
pub(crate) fn null(name: &str) -> Failure {
    Failure::invalid(format!("`{name}` is NULL"))
}

#[inline(always)]
pub(crate) fn known_flags(flags: u32, known: u32) -> Result<u32> {
    #[cold]
    fn unknown(bits: u32) -> Failure {
        Failure::invalid(format!("`flags` has the bits {bits:#x}, which this call does not take"))
    }
    if flags & !known == 0 { Ok(flags) } else { Err(unknown(flags & !known)) }
}

#[inline(always)]
pub(crate) unsafe fn input<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: see the module.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

#[inline(always)]
pub(crate) unsafe fn output<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: see the module.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }.ok_or_else(|| null(name))
}

/// An output that the caller may not want.
#[inline(always)]
pub(crate) unsafe fn tell<T>(pointer: *mut T, value: T) {
    if !pointer.is_null() {
        // SAFETY: see the module.
        unsafe { pointer.write(value) };
    }
}

/// The start of `count` items, which is never null.
#[inline(always)]
pub(crate) fn range<T>(start: *const T, count: usize, name: &str) -> Result<*mut T> {
    #[cold]
    fn odd<T>(start: *const T, count: usize, name: &str) -> Result<*mut T> {
        match count {
            0 => Ok(NonNull::dangling().as_ptr()),
            _ if start.is_null() => Err(Failure::invalid(format!("`{name}` is NULL, and its length is {count}"))),
            _ => Err(Failure::invalid(format!("`{name}` cannot have a length of {count}. Was that negative?"))),
        }
    }
    if start.is_null() || count > isize::MAX as usize / size_of::<T>() {
        return odd(start, count, name);
    }
    Ok(start.cast_mut())
}

#[inline(always)]
pub(crate) unsafe fn inputs<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    // SAFETY: see the module.
    Ok(unsafe { slice::from_raw_parts(range(start, count, name)?, count) })
}

#[inline(always)]
pub(crate) unsafe fn outputs<'a, T>(start: *mut T, count: usize, name: &str) -> Result<&'a mut [T]> {
    // SAFETY: see the module. Only plain numbers come here, and none is read before it is written.
    Ok(unsafe { slice::from_raw_parts_mut(range(start, count, name)?, count) })
}

#[inline(always)]
pub(crate) fn part<T>(start: *const T, len: usize) -> Result<Part> {
    Ok(Part { start: range(start.cast::<u8>(), len, "buffer")?, len })
}

pub(crate) unsafe fn parts<'a>(start: *const iovec, count: usize) -> Result<&'a [Part]> {
    // SAFETY: see the module. A `Part` is laid out as an `iovec`.
    let parts = unsafe { inputs(start.cast::<Part>(), count, "parts") }?;
    let mut total = 0usize;
    for part in parts {
        range(part.start, part.len, "iov_base")?;
        total = total.checked_add(part.len).ok_or_else(|| Failure::invalid("the lengths of the parts overflow"))?;
    }
    Ok(parts)
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: see the module.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| Failure::invalid(format!("`{name}` is not UTF-8 text")))
}

/// An optional text for a peer to read. Bad UTF-8 is replaced, since an error would leave that peer waiting.
pub(crate) unsafe fn reason<'a>(pointer: *const c_char) -> Cow<'a, str> {
    // SAFETY: see the module.
    if pointer.is_null() { "".into() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy() }
}

/// Gives as much of `value` as fits, and the size that all of it needs.
pub(crate) unsafe fn give_text(value: &str, text: *mut c_char, capacity: usize, needed: *mut usize) -> Result {
    // SAFETY: see the module.
    let room = unsafe { outputs(text.cast::<u8>(), capacity, "text") }?;
    // SAFETY: see the module.
    unsafe { tell(needed, value.len() + 1) };
    if copy_text(value, room) {
        return Ok(NW_OK);
    }
    Err(Failure::new(NW_ERR_TRUNCATED, format!("the text needs {} bytes, and has {capacity}", value.len() + 1)))
}
