//! Copies whose stores go straight to memory.

use super::{Room, Span};

const LINE: usize = 64;

impl Room<'_> {
    /// As [`fill`](Self::fill), without first fetching the lines that it overwrites, where the CPU can do that.
    pub fn fill_uncached(self, source: Span<'_>) -> usize {
        let len = self.len.min(source.len);
        let head = self.start.align_offset(LINE).min(len);
        let lines = (len - head) / LINE;
        // SAFETY: the lines are aligned in the room, and within both ranges.
        let body =
            LINE * unsafe { stream_lines(source.start.wrapping_add(head), self.start.wrapping_add(head), lines) };
        Room { start: self.start.wrapping_add(head + body), len: len - head - body, ..self }
            .fill(source.part(head + body, len));
        self.fill(source.part(0, head));
        len
    }
}

/// Returns how many lines it copied: all, or none on a CPU that cannot.
///
/// # Safety
/// `to` is aligned to a line, and both pointers are valid for `lines` lines.
#[cfg(target_arch = "x86_64")]
unsafe fn stream_lines(from: *const u8, to: *mut u8, lines: usize) -> usize {
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};

    #[target_feature(enable = "avx")]
    unsafe fn stream(from: *const __m256i, to: *mut __m256i, halves: usize) {
        for half in 0..halves {
            // SAFETY: the caller vouches for both ranges, and for the alignment of `to`.
            unsafe { _mm256_stream_si256(to.add(half), _mm256_loadu_si256(from.add(half))) };
        }
        // A release store does not order these stores, and this does.
        #[allow(unused_unsafe, reason = "older compilers need it")]
        // SAFETY: every x86-64 CPU has the instruction.
        unsafe {
            _mm_sfence()
        };
    }

    if !std::arch::is_x86_feature_detected!("avx") {
        return 0;
    }
    // SAFETY: the CPU has AVX, and the caller vouches for the rest.
    unsafe { stream(from.cast(), to.cast(), 2 * lines) };
    lines
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn stream_lines(_: *const u8, _: *mut u8, _: usize) -> usize {
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_alignment_copies_exactly() {
        let source: Vec<u8> = (0..=255).cycle().skip(1).take(300).collect();
        for (offset, len) in (0..LINE).flat_map(|offset| (0..source.len()).step_by(7).map(move |len| (offset, len))) {
            let mut found = vec![0; 400];
            let mut expected = found.clone();
            expected[offset..offset + len].copy_from_slice(&source[..len]);
            assert_eq!(Room::from(&mut found[offset..]).fill_uncached(source[..len].into()), len);
            assert_eq!(found, expected, "{len} bytes at {offset}");
        }
    }
}
