//! Message buffers, and the patterns that show that their bytes arrived.

use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result};

const ALIGNMENT: usize = 4096;
const CACHE_LINE: usize = 64;

/// Page-aligned heap memory whose pages have all been touched.
#[derive(Default)]
pub struct Buffer {
    storage: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub fn new(length: usize, fill: u8) -> Result<Self> {
        let mut storage = Vec::<u8>::new();
        storage.try_reserve_exact(length + ALIGNMENT).with_context(|| format!("cannot allocate {length} bytes"))?;
        let start = storage.as_ptr().align_offset(ALIGNMENT);
        storage.resize(start + length, fill);
        Ok(Self { storage, start })
    }
}

pub fn vector(length: usize) -> Result<Vec<u8>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(length).with_context(|| format!("cannot allocate {length} bytes"))?;
    vector.resize(length, 1);
    Ok(vector)
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..]
    }
}

/// Writes one byte in each cache line, so that the payload starts in the sender's cache, as real data does.
#[inline]
pub fn mark_lines(buffer: &mut [u8], value: u8) {
    let (mut at, stride) = (0, plain_stride());
    while at < buffer.len() {
        buffer[at] = value;
        at += stride;
    }
}

#[inline]
pub fn lines_are_marked(buffer: &[u8], value: u8) -> bool {
    let (mut at, mut wrong, stride) = (0, 0, plain_stride());
    while at < buffer.len() {
        wrong |= buffer[at] ^ value;
        at += stride;
    }
    wrong == 0
}

/// Hidden from the compiler, so that the loops stay those of `mpi_pair.c`. Unrolled, they take a fifth longer on 64 MiB.
#[inline]
pub fn plain_stride() -> usize {
    std::hint::black_box(CACHE_LINE)
}

/// The pattern repeats after a prime number of bytes, so that a piece that was moved or repeated shows too.
const PERIOD: usize = 65_521;

fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let byte = |at: usize| (((seed << 32) + at as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    (0..length.min(PERIOD)).map(byte).collect()
}

pub fn write_pattern(buffer: &mut [u8], seed: u64) {
    let pattern = pattern(seed, buffer.len());
    buffer.chunks_mut(PERIOD).for_each(|piece| piece.copy_from_slice(&pattern[..piece.len()]));
}

/// The offset of the first byte that is not as `write_pattern` left it.
pub fn find_damage(buffer: &[u8], seed: u64) -> Option<usize> {
    let pattern = pattern(seed, buffer.len());
    let start = PERIOD * buffer.chunks(PERIOD).position(|piece| !pattern.starts_with(piece))?;
    buffer[start..].iter().zip(&pattern).position(|(found, wanted)| found != wanted).map(|at| start + at)
}

#[test]
fn the_checks_notice_wrong_bytes() {
    let mut buffer = Buffer::new(200_000, 0).unwrap();
    assert_eq!((buffer.as_ptr().addr() % ALIGNMENT, buffer.len()), (0, 200_000));
    write_pattern(&mut buffer, 1);
    assert_eq!((find_damage(&buffer, 1), find_damage(&buffer, 2)), (None, Some(0)));
    buffer[199_999] ^= 1;
    assert_eq!(find_damage(&buffer, 1), Some(199_999));
    buffer.copy_within(..4096, 65_536);
    assert_eq!(find_damage(&buffer, 1), Some(65_536));
    mark_lines(&mut buffer, 7);
    assert!(lines_are_marked(&buffer, 7));
    buffer[128] = 6;
    assert!(!lines_are_marked(&buffer, 7));
}
