//! Long copies by vector moves, on the CPUs where `memcpy` would use a slow `rep movsb`.

/// glibc turns to `rep movsb` at about the first of these lengths, and has a better way for very long copies.
pub(super) const LENGTHS: std::ops::RangeInclusive<usize> = 2 << 10..=1 << 20;

/// On AMD's Zen 3, `rep movsb` halves a ring's throughput for many alignments of its two sides.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], with a length in [`LENGTHS`].
#[inline(never)]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if *x86::IS_AMD_WITH_AVX {
        // SAFETY: the CPU has AVX, and the caller vouches for the rest.
        return unsafe { x86::copy(from, to, len) };
    }
    // SAFETY: by this function's contract.
    unsafe { std::ptr::copy_nonoverlapping(from, to, len) }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::{
        arch::x86_64::{__cpuid, __m256i, _mm256_loadu_si256, _mm256_storeu_si256},
        sync::LazyLock,
    };

    const BLOCK: usize = 4 * size_of::<__m256i>();

    pub static IS_AMD_WITH_AVX: LazyLock<bool> = LazyLock::new(|| {
        #[allow(unused_unsafe, reason = "older compilers need it")]
        // SAFETY: every x86-64 CPU has this leaf.
        let vendor = unsafe { __cpuid(0) };
        vendor.ebx.to_le_bytes() == *b"Auth" && std::arch::is_x86_feature_detected!("avx")
    });

    /// # Safety
    /// Both ranges hold `len` bytes, which is at least a block, and do not overlap.
    #[target_feature(enable = "avx")]
    pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: each block that is named below lies within both ranges.
        let block = |at: usize| unsafe {
            let (from, to) = (from.add(at).cast::<__m256i>(), to.add(at).cast::<__m256i>());
            let vectors = [
                _mm256_loadu_si256(from),
                _mm256_loadu_si256(from.add(1)),
                _mm256_loadu_si256(from.add(2)),
                _mm256_loadu_si256(from.add(3)),
            ];
            (0..4).for_each(|place| _mm256_storeu_si256(to.add(place), vectors[place]));
            // Or the compiler makes a call to `memcpy` of the loop.
            std::arch::asm!("", options(nostack, preserves_flags));
        };
        // The first and last blocks may overlap the others, whose stores are then aligned.
        let mut at = (to as usize).wrapping_neg() % size_of::<__m256i>();
        if at > 0 {
            block(0);
        }
        while at + BLOCK < len {
            block(at);
            at += BLOCK;
        }
        block(len - BLOCK);
    }
}

#[cfg(test)]
mod tests {
    use super::LENGTHS;
    use crate::buffer::Room;

    #[test]
    fn every_length_and_alignment_copies_exactly() {
        let source: Vec<u8> = (0..251).cycle().take(3000).collect();
        for (offset, len) in (0..40).flat_map(|offset| (0..140).map(move |more| (offset, LENGTHS.start() - 2 + more))) {
            let mut found = vec![255; 3000];
            let mut expected = found.clone();
            expected[offset..offset + len].copy_from_slice(&source[3..3 + len]);
            assert_eq!(Room::from(&mut found[offset..]).fill(source[3..3 + len].into()), len);
            assert!(found == expected, "{len} bytes at {offset}");
        }
    }
}
