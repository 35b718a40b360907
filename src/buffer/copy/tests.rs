//! Every way to copy, against the standard library's.

use std::{
    ptr,
    sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
    thread,
};

use crate::buffer::{Room, Span};

type Copy = unsafe fn(*const u8, *mut u8, usize);

const COPIES: [(&str, Copy); 3] =
    [("this CPU's", super::copy), ("portable", super::portable::copy), ("uncached", copy_uncached)];

unsafe fn copy_uncached(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for the ranges.
    assert_eq!(unsafe { Room::new(to, len).fill_uncached(Span::new(from, len)) }, len);
}

/// Copies within one allocation, and checks every byte of it.
fn check((name, copy): (&str, Copy), original: &[u8], from: usize, to: usize, len: usize) {
    let (mut found, mut expected) = (original.to_vec(), original.to_vec());
    expected.copy_within(from..from + len, to);
    let start = found.as_mut_ptr();
    // SAFETY: `copy_within` has checked the ranges.
    unsafe { copy(start.add(from), start.add(to), len) };
    assert!(found == expected, "{name} copy of {len} bytes from {from} to {to}");
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

#[test]
fn every_length_and_alignment_copies_exactly() {
    let original = noise(4800);
    for copy in COPIES {
        for len in (0..200).chain(2046..2186) {
            // A stride that meets every alignment as the length varies.
            (len % 5..70).step_by(5).for_each(|to| check(copy, &original, 2403, to, len));
        }
    }
}

#[test]
fn overlapping_ranges_copy_as_by_memmove() {
    let original = noise(3 * 4100);
    for copy in COPIES {
        for len in (1..70).chain([127, 128, 129, 300, 2047, 2048, 2049, 4100]) {
            for shift in [0, 1, 7, 31, 32, 64, 129, len / 2, len - 1, len] {
                check(copy, &original, 4100, 4100 + shift, len);
                check(copy, &original, 4100, 4100 - shift, len);
            }
        }
    }
}

#[test]
fn a_copy_of_several_megabytes_is_exact() {
    const LEN: usize = (2 << 20) + 5;
    let original = noise(2 * LEN + 9);
    for copy in COPIES {
        [(0, LEN + 9), (9, 0), (0, 9)].into_iter().for_each(|(from, to)| check(copy, &original, from, to, LEN));
    }
}

#[test]
fn an_empty_copy_touches_neither_pointer() {
    // SAFETY: the pointers may be null for no bytes.
    COPIES.into_iter().for_each(|(_, copy)| unsafe { copy(ptr::null(), ptr::null_mut(), 0) });
}

/// Only AMD's CPUs take this path by themselves.
#[test]
#[cfg(target_arch = "x86_64")]
fn the_vector_loop_is_exact_on_any_cpu_with_avx() {
    let original = noise(1000);
    for len in (128..400).filter(|_| is_x86_feature_detected!("avx")) {
        (0..33).for_each(|to| check(("vector", super::x86_64::copy_by_vectors), &original, 503, to, len));
    }
}

#[test]
fn a_copy_that_races_with_a_writer_gets_only_bytes_that_were_written() {
    for (name, copy) in COPIES {
        for len in [1, 3, 7, 16, 32, 100, 3000] {
            let shared: Vec<_> = (0..len).map(|_| AtomicU8::new(0x0f)).collect();
            let (start, is_done) = (|| shared.as_ptr().cast::<u8>().cast_mut(), AtomicBool::new(false));
            let mut found = vec![0; len];
            let is_sound = thread::scope(|scope| {
                scope.spawn(|| {
                    for bytes in
                        [vec![0xf0; len], vec![0x0f; len]].iter().cycle().take_while(|_| !is_done.load(Relaxed))
                    {
                        // SAFETY: both ranges hold `len` bytes, and atomics may be written through a shared reference.
                        unsafe { copy(bytes.as_ptr(), start(), len) };
                    }
                });
                let is_sound = (0..300).all(|_| {
                    // SAFETY: both ranges hold `len` bytes.
                    unsafe { copy(start(), found.as_mut_ptr(), len) };
                    found.iter().all(|byte| matches!(byte, 0x0f | 0xf0))
                });
                is_done.store(true, Relaxed);
                is_sound
            });
            assert!(is_sound, "{name} copy of {len} bytes gave {found:x?}");
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn only_amd_cpus_before_zen_5_prefer_vector_moves() {
    use super::x86_64::is_amd_before_zen_5;
    let (zen_2, zen_3, zen_5, sapphire_rapids) = (0x0083_0f10, 0x00a0_0f11, 0x00b0_0f21, 0x0008_06f8);
    assert!(is_amd_before_zen_5(*b"Auth", zen_2));
    assert!(is_amd_before_zen_5(*b"Auth", zen_3));
    assert!(!is_amd_before_zen_5(*b"Auth", zen_5));
    assert!(!is_amd_before_zen_5(*b"Genu", sapphire_rapids));
}
