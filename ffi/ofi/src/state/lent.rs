//! The caller's buffers.

use nearwire::raw::Part;

/// Memory that the caller has lent to one operation. The list itself lasts only for the call.
#[derive(Clone, Copy)]
pub struct Lent<'a>(&'a [Part]);

impl<'a> Lent<'a> {
    pub const NOTHING: Self = Self(&[]);

    /// # Safety
    /// The memory is lent on the terms of [`nearwire::raw`], or with `FI_INJECT` until the call returns.
    #[inline(always)]
    pub unsafe fn new(parts: &'a [Part]) -> Self {
        Self(parts)
    }

    #[inline(always)]
    pub fn parts(self) -> &'a [Part] {
        self.0
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.0.iter().fold(0, |len, part| len.saturating_add(part.len))
    }

    /// The bytes of each part, for memory that is lent to be read.
    #[inline(always)]
    pub fn slices(self) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: the memory is readable and unchanged for the call. Only an empty part may be null.
        self.0
            .iter()
            .filter(|part| part.len > 0)
            .map(|part| unsafe { std::slice::from_raw_parts(part.start, part.len) })
    }
}
