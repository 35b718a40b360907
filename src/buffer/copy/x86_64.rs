//! Copies on x86-64.

use std::{
    arch::{asm, x86_64::__cpuid},
    ops::RangeInclusive,
    sync::LazyLock,
};

use super::{LINE, overlap};

/// glibc turns to `rep movsb` at about the first of these lengths, and has a better way for very long copies.
const VECTOR_LENGTHS: RangeInclusive<usize> = 2 << 10..=1 << 20;
const VECTOR: usize = 32;
const BLOCK: usize = 4 * VECTOR;

static PREFERS_VECTORS: LazyLock<bool> = LazyLock::new(|| {
    #[allow(unused_unsafe, reason = "older compilers need it")]
    // SAFETY: every x86-64 CPU has these leaves.
    let (vendor, signature) = unsafe { (__cpuid(0).ebx, __cpuid(1).eax) };
    is_amd_before_zen_5(vendor.to_le_bytes(), signature) && is_x86_feature_detected!("avx")
});

/// Takes the start of the vendor's name and the processor's signature, as CPUID gives them.
pub(super) fn is_amd_before_zen_5(vendor: [u8; 4], signature: u32) -> bool {
    const ZEN_5: u32 = 0x1a;
    let (base_family, extended_family) = ((signature >> 8) & 0xf, (signature >> 20) & 0xff);
    vendor == *b"Auth" && base_family + extended_family < ZEN_5
}

/// Copies short payloads without a call.
///
/// # Safety
/// `len` bytes must be readable at `from` and writable at `to`. The pointers may be null when `len` is 0.
#[inline(always)]
pub(in crate::buffer) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// Covers any `len` from one word to two with the first word and the last. It loads both before it stores either.
    macro_rules! both_ends {
        ($size:literal, $move:expr, $class:ident, $width:literal) => {
            asm!(
                concat!($move, " {head:", $width, "}, [{from}]"),
                concat!($move, " {tail:", $width, "}, [{from} + {len} - ", $size, "]"),
                concat!($move, " [{to}], {head:", $width, "}"),
                concat!($move, " [{to} + {len} - ", $size, "], {tail:", $width, "}"),
                from = in(reg) from,
                to = in(reg) to,
                len = in(reg) len,
                head = out($class) _,
                tail = out($class) _,
                options(nostack, preserves_flags),
            )
        };
    }
    // SAFETY: each arm stays within `len` bytes.
    unsafe {
        if len > 32 {
            if len >= *VECTOR_LENGTHS.start() { copy_long(from, to, len) } else { memmove(from, to, len) }
        } else if len > 16 {
            // Some CPUs stall where an SSE instruction comes between AVX ones.
            #[cfg(target_feature = "avx")]
            both_ends!(16, "vmovups", xmm_reg, "x");
            #[cfg(not(target_feature = "avx"))]
            both_ends!(16, "movups", xmm_reg, "x");
        } else if len >= 8 {
            both_ends!(8, "mov", reg, "r");
        } else if len >= 4 {
            both_ends!(4, "mov", reg, "e");
        } else if len >= 2 {
            both_ends!(2, "mov", reg, "x");
        } else if len == 1 {
            asm!(
                "movzx {byte:e}, byte ptr [{from}]",
                "mov [{to}], {byte:l}",
                from = in(reg) from,
                to = in(reg) to,
                byte = out(reg) _,
                options(nostack, preserves_flags),
            );
        }
    }
}

/// # Safety
/// `len` bytes must be readable at `from` and writable at `to`.
#[inline(always)]
unsafe fn memmove(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the ranges. The call keeps to the C ABI, and `memmove` does not unwind.
    unsafe {
        asm!(
            "call [rip + {}@GOTPCREL]",
            sym libc::memmove,
            in("rdi") to,
            in("rsi") from,
            in("rdx") len,
            clobber_abi("C"),
        );
    }
}

/// On AMD's Zen 3, `rep movsb` halves a ring's throughput for many alignments of its two sides. On Zen 5, a ring is up
/// to half as fast again with it as with vector moves.
///
/// # Safety
/// As for [`memmove`].
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    if VECTOR_LENGTHS.contains(&len) && *PREFERS_VECTORS && !overlap(from, to, len) {
        // SAFETY: the CPU has AVX, the length is more than a block, and the caller vouches for the ranges.
        unsafe { copy_by_vectors(from, to, len) }
    } else {
        // SAFETY: the caller vouches for the ranges.
        unsafe { memmove(from, to, len) }
    }
}

/// Gives wrong bytes if the ranges overlap.
///
/// # Safety
/// As for [`memmove`], and `len` is at least a block.
#[target_feature(enable = "avx")]
pub(super) unsafe fn copy_by_vectors(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each block that is named below lies within both ranges.
    let block = |at: usize| unsafe {
        asm!(
            "vmovups {a}, [{from} + {at}]",
            "vmovups {b}, [{from} + {at} + 32]",
            "vmovups {c}, [{from} + {at} + 64]",
            "vmovups {d}, [{from} + {at} + 96]",
            "vmovups [{to} + {at}], {a}",
            "vmovups [{to} + {at} + 32], {b}",
            "vmovups [{to} + {at} + 64], {c}",
            "vmovups [{to} + {at} + 96], {d}",
            from = in(reg) from,
            to = in(reg) to,
            at = in(reg) at,
            a = out(ymm_reg) _,
            b = out(ymm_reg) _,
            c = out(ymm_reg) _,
            d = out(ymm_reg) _,
            options(nostack, preserves_flags),
        );
    };
    // The first and last blocks may overlap the others, whose stores are then aligned.
    let (mut at, last) = (to.addr().wrapping_neg() % VECTOR, len - BLOCK);
    if at > 0 {
        block(0);
    }
    while at < last {
        block(at);
        at += BLOCK;
    }
    block(last);
    leave_avx();
}

/// Copies whole lines with stores that bypass the cache. Returns how many: all, or none on a CPU that cannot.
///
/// Gives wrong bytes if the ranges overlap.
///
/// # Safety
/// `to` is aligned to a line, and both pointers are valid for `lines` lines.
pub(in crate::buffer) unsafe fn stream_lines(from: *const u8, to: *mut u8, lines: usize) -> usize {
    #[target_feature(enable = "avx")]
    unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller vouches for both ranges, and for the alignment of `to`. A release store does not order
        // these stores. The fence does, before any other code runs.
        unsafe {
            asm!(
                "2:",
                "vmovups {a}, [{from} + {at}]",
                "vmovups {b}, [{from} + {at} + 32]",
                "vmovntps [{to} + {at}], {a}",
                "vmovntps [{to} + {at} + 32], {b}",
                "add {at}, 64",
                "cmp {at}, {len}",
                "jb 2b",
                "sfence",
                from = in(reg) from,
                to = in(reg) to,
                len = in(reg) len,
                at = inout(reg) 0_usize => _,
                a = out(ymm_reg) _,
                b = out(ymm_reg) _,
                options(nostack),
            );
        }
        leave_avx();
    }

    if lines == 0 || !is_x86_feature_detected!("avx") {
        return 0;
    }
    // SAFETY: the CPU has AVX, there is a line, and the caller vouches for the rest.
    unsafe { stream(from, to, lines * LINE) };
    lines
}

/// Clears the vectors' upper halves, which would slow later SSE code. The compiler does that only after its own code.
#[inline]
#[target_feature(enable = "avx")]
fn leave_avx() {
    std::arch::x86_64::_mm256_zeroupper();
}
