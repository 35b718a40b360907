//! The simulated programs' buffers, and what they put in them.

use std::sync::LazyLock;

use fastrand::Rng;

use crate::buffer::Buffer;

/// What a program writes over a buffer as soon as it has it back.
const SCRIBBLE: u8 = 0xee;

/// The payload of the operation with this number.
pub(super) fn content(number: usize, len: usize) -> &'static [u8] {
    const STARTS: usize = 9000;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut rng = Rng::with_seed(0);
        // The period is prime, so that a piece in the wrong place shows.
        (0..100_003).map(|_| rng.u8(..SCRIBBLE)).collect::<Vec<u8>>().repeat(40)
    });
    &NOISE[number % STARTS..][..len]
}

/// A program's buffer. It lasts for the whole run, so a late access is a wrong byte and not a crash.
pub(super) struct Memory {
    bytes: Vec<u8>,
}

impl Memory {
    pub fn holding(bytes: &[u8]) -> Self {
        Self { bytes: bytes.to_vec() }
    }

    pub fn scribbled(len: usize) -> Self {
        Self { bytes: vec![SCRIBBLE; len] }
    }

    /// In up to `parts` parts.
    pub fn lend(&mut self, parts: usize, rng: &mut Rng) -> Buffer {
        let (start, len) = (self.bytes.as_mut_ptr(), self.bytes.len());
        let mut cuts: Vec<usize> = (1..parts).map(|_| rng.usize(..=len)).chain([0, len]).collect();
        cuts.sort_unstable();
        let parts = cuts.windows(2).map(|cut| (start.wrapping_add(cut[0]).cast_const(), cut[1] - cut[0]));
        // SAFETY: the vector outlives every endpoint and never moves, and is looked at only once its operation has ended.
        unsafe { Buffer::lent_parts(parts) }.expect("the lengths are small")
    }

    pub fn as_raw(&mut self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.bytes.as_mut_ptr(), self.bytes.len())
    }

    pub fn is_lent_as(&self, buffer: &Buffer) -> bool {
        let span = buffer.span_at(0, usize::MAX);
        span.len() == self.bytes.len() && (span.len() == 0 || span.as_ptr() == self.bytes.as_ptr())
    }

    /// Gives what the memory held, and scribbles on it.
    pub fn take_back(&mut self) -> Vec<u8> {
        let bytes = self.bytes.clone();
        self.bytes.fill(SCRIBBLE);
        bytes
    }

    pub fn is_scribbled(&self) -> bool {
        is_scribbled(&self.bytes)
    }
}

pub(super) fn is_scribbled(bytes: &[u8]) -> bool {
    bytes == vec![SCRIBBLE; bytes.len()]
}
