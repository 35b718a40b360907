//! Payloads in which every byte is checked, in buffers whose address is the same every time.

use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};

const BLOCK: usize = 4096;

/// Calls `visit` with each block's offset and bytes. No two blocks, and no two seeds, are alike.
fn blocks(len: usize, seed: u64, mut visit: impl FnMut(usize, &[u8])) {
    let mix = |word: u64| (word ^ word >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
    let words = std::iter::successors(Some(mix(seed + 1)), |&word| Some(mix(word)));
    let mut block: Vec<u8> = words.take(len.clamp(8, BLOCK).div_ceil(8)).flat_map(u64::to_le_bytes).collect();
    for offset in (0..len).step_by(BLOCK) {
        block[..8].copy_from_slice(&mix(mix(seed) ^ offset as u64).to_be_bytes());
        visit(offset, &block[..BLOCK.min(len - offset)]);
    }
}

pub fn fill(bytes: &mut [u8], seed: u64) {
    blocks(bytes.len(), seed, |offset, block| bytes[offset..][..block.len()].copy_from_slice(block));
}

#[track_caller]
pub fn check(bytes: &[u8], seed: u64) {
    blocks(bytes.len(), seed, |offset, block| {
        assert!(bytes[offset..][..block.len()] == *block, "message {seed} is wrong in the block at {offset}");
    });
}

/// Fresh pages at one of a few fixed addresses. A transport that confuses two processes, or two mappings, finds
/// memory there too, and so delivers wrong bytes instead of failing.
pub struct Fixed(NonNull<[u8]>);

impl Fixed {
    pub fn zeroed(place: usize, len: usize) -> Self {
        let address = NonZeroUsize::new((16 + place) << 32);
        let (access, flags) = (ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_FIXED_NOREPLACE);
        // SAFETY: the call fails rather than replace a mapping.
        let start = unsafe { mmap_anonymous(address, len.try_into().unwrap(), access, flags | MapFlags::MAP_PRIVATE) };
        Self(NonNull::slice_from_raw_parts(start.unwrap().cast(), len))
    }

    pub fn filled(place: usize, len: usize, seed: u64) -> Self {
        let mut buffer = Self::zeroed(place, len);
        fill(&mut buffer, seed);
        buffer
    }
}

impl Deref for Fixed {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: this value owns the mapping.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for Fixed {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: this value owns the mapping.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for Fixed {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and no borrow of it is left.
        unsafe { munmap(self.0.cast(), self.0.len()) }.unwrap();
    }
}
