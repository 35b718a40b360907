//! The one place where a payload's bytes are copied.
//!
//! Other threads and processes may read and write either range meanwhile: a region's view is `Sync`, and the engine
//! serves that region on whichever thread makes progress. With a plain copy that would be a data race. So:
//!
//! 1. A copy behaves as relaxed atomic loads and stores of single bytes, in any order, some of them repeated. Each byte
//!    that it stores is one that the source had at some time during the copy.
//! 2. The ranges may overlap. If nobody else writes them, the result is that of `memmove`.
//!
//! Rust has no atomic copy, and a loop over bytes is slow. But the compiler may assume nothing about the accesses of
//! inline assembly, and the CPU's ordinary moves keep rule 1. So the moves are in assembly, and so is the call to
//! `memmove`, which the compiler would otherwise know for a plain copy.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(any(test, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod portable;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(super) use aarch64::copy;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) use portable::copy;
#[cfg(target_arch = "x86_64")]
pub(super) use x86_64::{copy, stream_lines};

/// The bytes of a cache line.
pub(super) const LINE: usize = 64;

/// Whether two ranges of `len` bytes have any in common.
#[inline(always)]
pub(super) fn overlap(from: *const u8, to: *const u8, len: usize) -> bool {
    from.addr().abs_diff(to.addr()) < len
}

/// Copies no line: only x86-64 has stores that bypass the cache here.
#[cfg(not(target_arch = "x86_64"))]
pub(super) unsafe fn stream_lines(_: *const u8, _: *mut u8, _: usize) -> usize {
    0
}
