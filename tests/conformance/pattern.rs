//! Payloads that show a misplaced, stale or foreign byte, made and checked at the speed of `memcpy`.

use std::sync::LazyLock;

/// A prime, so that no shift by a power of two maps the pattern onto itself.
const BLOCK: usize = 65_521;
const STAMP: usize = 8;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = Vec::with_capacity(2 * BLOCK + 16);
    (0..=BLOCK as u64 / 8).for_each(|word| noise.extend_from_slice(&mix(word).to_le_bytes()));
    noise.extend_from_within(..);
    noise
});

/// A well-spread function of `seed`.
pub fn mix(seed: u64) -> u64 {
    let word = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ word >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word ^ word >> 32
}

/// A block starts with a stamp of its own, and goes on with noise from a place that the stamp chooses.
fn block(seed: u64, index: usize, len: usize) -> ([u8; STAMP], &'static [u8]) {
    let stamp = mix(mix(seed) ^ index as u64);
    (stamp.to_le_bytes(), &NOISE[stamp as usize % BLOCK..][..len.saturating_sub(STAMP)])
}

pub fn fill(seed: u64, bytes: &mut [u8]) {
    for (index, chunk) in bytes.chunks_mut(BLOCK).enumerate() {
        let (stamp, noise) = block(seed, index, chunk.len());
        let (head, tail) = chunk.split_at_mut(STAMP.min(chunk.len()));
        head.copy_from_slice(&stamp[..head.len()]);
        tail.copy_from_slice(noise);
    }
}

pub fn make(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fill(seed, &mut bytes);
    bytes
}

/// The start of a pattern is the shorter pattern of the same seed.
#[track_caller]
pub fn check(seed: u64, len: usize, bytes: &[u8]) {
    assert_eq!(bytes.len(), len, "the length of pattern {seed}");
    for (index, chunk) in bytes.chunks(BLOCK).enumerate() {
        let (stamp, noise) = block(seed, index, chunk.len());
        let (head, tail) = chunk.split_at(STAMP.min(chunk.len()));
        assert!(stamp.starts_with(head) && tail == noise, "pattern {seed} of {len} bytes is wrong in block {index}");
    }
}

#[test]
fn the_check_sees_one_wrong_byte_a_shift_and_another_seed() {
    const LEN: usize = 3 * BLOCK;
    let passes = |bytes: Vec<u8>| std::panic::catch_unwind(move || check(1, LEN, &bytes)).is_ok();
    let altered = |alter: fn(&mut [u8])| {
        let mut bytes = make(1, LEN);
        alter(&mut bytes);
        bytes
    };
    assert!(passes(make(1, LEN)));
    assert!(!passes(make(2, LEN)));
    assert!(!passes(altered(|bytes| bytes[0] ^= 1)));
    assert!(!passes(altered(|bytes| bytes[LEN - 1] ^= 1)));
    assert!(!passes(altered(|bytes| bytes.rotate_left(BLOCK))));
}
