//! A fuzzer's bytes, read as choices.

/// Gives zeroes once the bytes have run out.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Up to `most` bytes.
    pub fn take(&mut self, most: usize) -> &'a [u8] {
        self.0.split_off(..most.min(self.0.len())).unwrap_or_default()
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        let taken = self.take(N);
        std::array::from_fn(|at| taken.get(at).copied().unwrap_or(0))
    }

    pub fn byte(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    pub fn flag(&mut self) -> bool {
        self.byte() & 1 == 1
    }

    /// `limit` is at most 256.
    pub fn below(&mut self, limit: usize) -> usize {
        usize::from(self.byte()) % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        choices.get(self.below(choices.len().max(1))).copied()
    }

    /// A length of up to 64 KiB, short more often than long.
    pub fn size(&mut self) -> usize {
        match self.byte() {
            short @ ..200 => short.into(),
            long => usize::from(u16::from_le_bytes(self.array())) >> (long % 8),
        }
    }

    /// Any word, and often a small one or one at the edge of a range.
    pub fn number(&mut self) -> u64 {
        match self.byte() {
            ..160 => self.size() as u64,
            edge @ 160..224 => (1u64 << (edge - 160)).wrapping_sub(self.flag().into()),
            224..232 => u64::MAX - u64::from(self.byte()),
            _ => u64::from_le_bytes(self.array()),
        }
    }

    /// A few bytes, of a length that the input chooses.
    pub fn bytes(&mut self) -> &'a [u8] {
        let len = self.size();
        self.take(len)
    }
}

/// `len` bytes that differ with `seed` and with their place. `len` is at most 64 KiB.
pub fn pattern(seed: usize, len: usize) -> &'static [u8] {
    static BYTES: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        (0..(64u32 << 10) + 256).map(|at| (at.wrapping_mul(0x9e37_79b1) >> 24) as u8).collect()
    });
    &BYTES[seed % 256..][..len]
}
