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
    let mut at = 0;
    while at < buffer.len() {
        buffer[at] = value;
        at += CACHE_LINE;
    }
}

#[inline]
pub fn lines_are_marked(buffer: &[u8], value: u8) -> bool {
    let (mut at, mut wrong) = (0, 0);
    while at < buffer.len() {
        wrong |= buffer[at] ^ value;
        at += CACHE_LINE;
    }
    wrong == 0
}

/// Each word depends on its place, so that a piece that was moved or repeated shows too.
fn pattern(seed: u64, word: usize) -> [u8; 8] {
    ((seed << 40) + word as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()
}

pub fn write_pattern(buffer: &mut [u8], seed: u64) {
    for (at, word) in buffer.chunks_mut(8).enumerate() {
        word.copy_from_slice(&pattern(seed, at)[..word.len()]);
    }
}

/// The offset of the first word that is not as `write_pattern` left it.
pub fn find_damage(buffer: &[u8], seed: u64) -> Option<usize> {
    buffer.chunks(8).enumerate().position(|(at, word)| word != &pattern(seed, at)[..word.len()]).map(|at| at * 8)
}

#[test]
fn the_checks_notice_wrong_bytes() {
    let mut buffer = Buffer::new(131, 0).unwrap();
    assert_eq!((buffer.as_ptr().addr() % ALIGNMENT, buffer.len()), (0, 131));
    write_pattern(&mut buffer, 1);
    assert_eq!((find_damage(&buffer, 1), find_damage(&buffer, 2)), (None, Some(0)));
    buffer[130] ^= 1;
    assert_eq!(find_damage(&buffer, 1), Some(128));
    mark_lines(&mut buffer, 7);
    assert!(lines_are_marked(&buffer, 7));
    buffer[128] = 6;
    assert!(!lines_are_marked(&buffer, 7));
}
