//! Payloads that their receiver can check. They are slices of one table, which is quick even in an unoptimised build.

use std::sync::LazyLock;

/// A prime, so that a piece that lands a power of two away from its place does not match.
const PERIOD: usize = 65_521;
const LONGEST: usize = 4 << 20;

static TABLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut state = 1_u32;
    let next = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    };
    (0..PERIOD).map(next).collect::<Vec<_>>().repeat(LONGEST / PERIOD + 2)
});

pub fn of(seed: u64, len: usize) -> &'static [u8] {
    &TABLE[(seed % PERIOD as u64) as usize..][..len]
}

#[track_caller]
pub fn check(seed: u64, len: usize, bytes: &[u8]) {
    assert_eq!(bytes.len(), len, "the length of payload {seed}");
    assert!(bytes == of(seed, len), "payload {seed}, of {len} bytes, is wrong");
}
