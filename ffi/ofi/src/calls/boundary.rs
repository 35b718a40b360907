//! Crossing from C and back: the panic guard, result numbers, and pointers that may be null.

use std::{
    ffi::{CStr, c_char, c_int},
    panic::{AssertUnwindSafe, catch_unwind},
};

use crate::{
    abi::*,
    errno::{Errno, Result, refuse},
};

/// Runs a call, and gives `fallback` if it panics.
#[inline(always)]
pub fn shield<T>(fallback: T, call: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or(fallback)
}

/// Runs a call that returns a count or a negative error number.
#[inline(always)]
pub fn count(call: impl FnOnce() -> Result<usize>) -> isize {
    shield(Err(Errno(FI_EOTHER)), call).map_or_else(|Errno(number)| -number as isize, |count| count as isize)
}

/// Runs a call that returns 0 or a negative error number, as `ssize_t`.
#[inline(always)]
pub fn posted(call: impl FnOnce() -> Result) -> isize {
    shield(Err(Errno(FI_EOTHER)), call).map_or_else(|Errno(number)| -number as isize, |()| 0)
}

/// The same, as `int`.
pub fn status(call: impl FnOnce() -> Result) -> c_int {
    posted(call) as c_int
}

pub extern "C" fn absent() -> isize {
    -FI_ENOSYS as isize
}

/// An array, whose pointer may be null if it is empty.
#[inline(always)]
pub unsafe fn list<'a, T>(start: *const T, len: usize) -> &'a [T] {
    if len == 0 || start.is_null() { &[] } else { std::slice::from_raw_parts(start, len) }
}

pub unsafe fn text<'a>(start: *const c_char) -> Option<&'a CStr> {
    (!start.is_null()).then(|| CStr::from_ptr(start))
}

#[inline(always)]
pub unsafe fn required<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    pointer.as_ref().ok_or_else(|| refuse(FI_EINVAL, format_args!("the argument `{name}` is null")))
}

/// Copies what fits of `bytes`, and says how much that was.
pub unsafe fn copy_out(bytes: &[u8], to: *mut u8, room: usize) -> usize {
    let len = if to.is_null() { 0 } else { bytes.len().min(room) };
    if len > 0 {
        to.copy_from(bytes.as_ptr(), len);
    }
    len
}

/// `len` has the room at first, and the length that is needed afterwards.
pub unsafe fn give(bytes: &[u8], out: *mut u8, len: *mut usize) -> Result {
    let copied = copy_out(bytes, out, *required(len, "len")?);
    len.write(bytes.len());
    if copied == bytes.len() { Ok(()) } else { Err(Errno(FI_ETOOSMALL)) }
}

/// As [`copy_out`], for a string, which always gets its NUL.
pub unsafe fn copy_text_out(text: &CStr, to: *mut c_char, room: usize) -> usize {
    let len = copy_out(text.to_bytes_with_nul(), to.cast(), room);
    if len > 0 {
        to.add(len - 1).write(0);
    }
    len
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_number() {
        assert_eq!(status(|| panic!("a fault in the provider")), -FI_EOTHER);
    }
}
