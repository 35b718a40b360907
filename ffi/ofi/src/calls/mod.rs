//! The functions that libfabric calls, one file for each kind of object.
//!
//! # Safety
//!
//! They are all unsafe on the same terms, which are not repeated at each line: the arguments are as libfabric's manual
//! page for the call requires. In particular an object is open and of the kind that the call takes, a buffer is left
//! alone until its operation ends, and the domain's threading model is kept.

#![allow(unsafe_op_in_unsafe_fn)]

mod atomic;
mod av;
mod call;
mod counter;
mod cq;
mod endpoint;
mod eq;
mod fabric;
mod getinfo;
mod message;
mod mr;
mod object;
mod rma;
mod tagged;

use std::{
    ffi::{CStr, c_char, c_int},
    panic::{AssertUnwindSafe, catch_unwind},
};

use crate::{
    abi::*,
    errno::{Errno, Result, refuse},
    host, info,
};

pub fn provider() -> *mut fi_provider {
    extern "C" fn cleanup() {}
    let number = |digits: &str| digits.parse().unwrap_or(0);
    host::register(|fi_version| fi_provider {
        version: version(number(env!("CARGO_PKG_VERSION_MAJOR")), number(env!("CARGO_PKG_VERSION_MINOR"))),
        // libfabric passes over a provider that is older than the program asks for.
        fi_version,
        context: [0; 4],
        name: info::NAME.as_ptr(),
        getinfo: getinfo::getinfo,
        fabric: fabric::open,
        cleanup,
    })
}

/// Runs a call, and gives `fallback` if it panics.
#[inline(always)]
fn shield<T>(fallback: T, call: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or(fallback)
}

/// Runs a call that returns a count or a negative error number.
#[inline(always)]
fn count(call: impl FnOnce() -> Result<usize>) -> isize {
    shield(Err(Errno(FI_EOTHER)), call).map_or_else(|Errno(number)| -number as isize, |count| count as isize)
}

/// Runs a call that returns 0 or a negative error number, as `ssize_t`.
#[inline(always)]
fn posted(call: impl FnOnce() -> Result) -> isize {
    shield(Err(Errno(FI_EOTHER)), call).map_or_else(|Errno(number)| -number as isize, |()| 0)
}

/// The same, as `int`.
fn status(call: impl FnOnce() -> Result) -> c_int {
    posted(call) as c_int
}

extern "C" fn absent() -> isize {
    -FI_ENOSYS as isize
}

/// An array, whose pointer may be null if it is empty.
#[inline(always)]
unsafe fn list<'a, T>(start: *const T, len: usize) -> &'a [T] {
    if len == 0 || start.is_null() { &[] } else { std::slice::from_raw_parts(start, len) }
}

unsafe fn text<'a>(start: *const c_char) -> Option<&'a CStr> {
    (!start.is_null()).then(|| CStr::from_ptr(start))
}

#[inline(always)]
unsafe fn required<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    pointer.as_ref().ok_or_else(|| refuse(FI_EINVAL, format_args!("the argument `{name}` is null")))
}

/// Copies what fits of `bytes`, and says how much that was.
unsafe fn copy_out(bytes: &[u8], to: *mut u8, room: usize) -> usize {
    let len = if to.is_null() { 0 } else { bytes.len().min(room) };
    if len > 0 {
        to.copy_from(bytes.as_ptr(), len);
    }
    len
}

/// `len` has the room at first, and the length that is needed afterwards.
unsafe fn give(bytes: &[u8], out: *mut u8, len: *mut usize) -> Result {
    let copied = copy_out(bytes, out, *required(len, "len")?);
    len.write(bytes.len());
    if copied == bytes.len() { Ok(()) } else { Err(Errno(FI_ETOOSMALL)) }
}

/// As [`copy_out`], for a string, which always gets its NUL.
unsafe fn copy_text_out(text: &CStr, to: *mut c_char, room: usize) -> usize {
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
