//! Copies on aarch64.

use std::arch::asm;

/// Copies short payloads without a call.
///
/// # Safety
/// `len` bytes must be readable at `from` and writable at `to`. The pointers may be null when `len` is 0.
#[inline(always)]
pub(in crate::buffer) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// Covers any `len` from one word to two with the first word and the last. It loads both before it stores either.
    macro_rules! both_ends {
        ($size:literal, $load:literal, $store:literal, $class:ident, $width:literal) => {
            asm!(
                concat!($load, " {head:", $width, "}, [{from}]"),
                concat!($load, " {tail:", $width, "}, [{from}, {last}]"),
                concat!($store, " {head:", $width, "}, [{to}]"),
                concat!($store, " {tail:", $width, "}, [{to}, {last}]"),
                from = in(reg) from,
                to = in(reg) to,
                last = in(reg) len - $size,
                head = out($class) _,
                tail = out($class) _,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: each arm stays within `len` bytes. The call keeps to the C ABI, and `memmove` does not unwind.
    unsafe {
        if len > 32 {
            asm!("bl {}", sym libc::memmove, in("x0") to, in("x1") from, in("x2") len, clobber_abi("C"));
        } else if len > 16 {
            both_ends!(16, "ldr", "str", vreg, "q");
        } else if len >= 8 {
            both_ends!(8, "ldr", "str", reg, "x");
        } else if len >= 4 {
            both_ends!(4, "ldr", "str", reg, "w");
        } else if len >= 2 {
            both_ends!(2, "ldrh", "strh", reg, "w");
        } else if len == 1 {
            both_ends!(1, "ldrb", "strb", reg, "w");
        }
    }
}
