//! Byte ranges that another thread or process may be writing, and so are never Rust slices.

use std::marker::PhantomData;

use super::copy::copy;

/// Bytes to be read.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub(super) start: *const u8,
    pub(super) len: usize,
    pub(super) lifetime: PhantomData<&'a [u8]>,
}

impl<'a> From<&'a [u8]> for Span<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len(), lifetime: PhantomData }
    }
}

impl<'a> Span<'a> {
    /// # Safety
    /// `len` bytes at `start` must be readable for `'a`.
    #[inline]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        Self { start, len, lifetime: PhantomData }
    }

    #[inline]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// At most `len` bytes from `offset` on.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { start: self.start.wrapping_add(offset), len: len.min(self.len - offset), ..self }
    }

    /// A private copy, if the span has exactly `N` bytes.
    pub fn to_array<const N: usize>(self) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (self.len == N).then(|| {
            Room::from(&mut bytes[..]).fill(self);
            bytes
        })
    }

    pub fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.len);
        // SAFETY: the span is readable, and the reserved bytes are initialised before the length covers them.
        unsafe {
            copy(self.start, bytes.as_mut_ptr().add(bytes.len()), self.len);
            bytes.set_len(bytes.len() + self.len);
        }
    }

    pub fn add_to(self, checksum: &mut crc32fast::Hasher) {
        let mut private = [0; 4096];
        for offset in (0..self.len).step_by(private.len()) {
            let len = Room::from(&mut private[..]).fill(self.part(offset, usize::MAX));
            checksum.update(&private[..len]);
        }
    }
}

/// Bytes to be written.
pub(crate) struct Room<'a> {
    pub(super) start: *mut u8,
    pub(super) len: usize,
    pub(super) lifetime: PhantomData<&'a mut [u8]>,
}

impl<'a> From<&'a mut [u8]> for Room<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), lifetime: PhantomData }
    }
}

impl Room<'_> {
    /// # Safety
    /// `len` bytes at `start` must be writable for the room's lifetime, and no Rust reference may cover them.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len, lifetime: PhantomData }
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The bytes from `offset` on.
    #[inline]
    pub fn part(&mut self, offset: usize) -> Room<'_> {
        let offset = offset.min(self.len);
        Room { start: self.start.wrapping_add(offset), len: self.len - offset, lifetime: PhantomData }
    }

    /// Copies as much of `source` as fits, and says how much that was. The two may overlap.
    #[inline(always)]
    pub fn fill(self, source: Span<'_>) -> usize {
        let len = self.len.min(source.len);
        // SAFETY: both ranges hold `len` bytes, by their constructors.
        unsafe { copy(source.start, self.start, len) };
        len
    }
}
