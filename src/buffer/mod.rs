//! The memory of operations.

mod charge;
mod copier;
mod copy;
mod operands;
mod payload;
mod prefetch;
mod reduce;
mod span;
mod uncached;

use std::{any::Any, marker::PhantomData, mem::ManuallyDrop, ptr, sync::Arc};

use bytemuck::Pod;
pub(crate) use charge::Charge;
pub(crate) use copier::Copier;
pub(crate) use operands::{Area, Extent, Operands, Scratch};
#[cfg(feature = "tokio")]
pub(crate) use payload::copy_items;
pub use payload::{Payload, slice_of};
pub(crate) use prefetch::{prefetch, prefetch_to_write};
pub(crate) use reduce::Reducer;
pub use reduce::{Element, ElementKind, Reduction};
pub(crate) use span::{Room, Span};

use self::operands::Reducing;
use crate::{Error, Result};

/// A message that fills a buffer this long would push its own start out of the cache, so most of it goes past the cache.
const OUTGROWS_THE_CACHE: usize = 32 << 20;

/// Contiguous memory that a caller has lent. Unlike a [`Buffer`] it has nothing to drop, so it stays in registers.
#[derive(Clone, Copy)]
pub(crate) struct RawSlice {
    start: *mut u8,
    len: usize,
}

impl RawSlice {
    /// # Safety
    /// `len` bytes at `start` must stay readable while the slice is used. If it is given to a receive, they must stay
    /// writable too, with no Rust reference to them in use.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        Self { start: start.cast_mut(), len }
    }

    #[inline(always)]
    pub fn span(&self) -> Span<'_> {
        Span { start: self.start, len: self.len, lifetime: PhantomData }
    }
}

impl From<RawSlice> for Buffer {
    #[inline]
    fn from(RawSlice { start, len }: RawSlice) -> Self {
        Self { start, len, backing: Backing::Lent }
    }
}

/// The memory of one operation: lent by the caller or owned, in one part or many.
pub(crate) struct Buffer {
    start: *mut u8,
    len: usize,
    backing: Backing,
}

/// A value of any type that holds a buffer's memory.
pub(crate) type Keeper = Arc<dyn Any + Send + Sync>;

/// The value that was given to [`Buffer::of_owner`], if it is a `B`.
pub(crate) fn unwrap_keeper<B: Send + Sync + 'static>(keeper: Keeper) -> Option<B> {
    Arc::into_inner(keeper.downcast().ok()?)
}

enum Backing {
    Lent,
    /// Lent by a collective whose buffers together [outgrow the cache](OUTGROWS_THE_CACHE).
    Uncached,
    /// `start` and `len` describe this vector's content.
    Owned(Vec<u8>),
    /// `start` and `len` lie in memory that this keeps alive.
    Shared(Keeper),
    /// `start` and `len` are those of the buffer inside.
    Charged(Box<(Buffer, Charge)>),
    /// At least two, in order of `offset`.
    Parts(Vec<Part>),
    /// `start` and `len` are those of the landing inside.
    Reducing(Box<Reducing>),
}

struct Part {
    offset: usize,
    start: *mut u8,
    len: usize,
    /// What holds the part's memory, unless that is lent.
    owner: Option<Box<Buffer>>,
}

// SAFETY: the memory is owned, or lent on terms that do not depend on the thread.
unsafe impl Send for Buffer {}

impl Default for Buffer {
    #[inline]
    fn default() -> Self {
        Self { start: ptr::null_mut(), len: 0, backing: Backing::Lent }
    }
}

impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(mut bytes: Vec<u8>) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), backing: Backing::Owned(bytes) }
    }
}

impl Buffer {
    /// # Safety
    /// As for [`RawSlice::new`].
    #[inline]
    pub unsafe fn lent(start: *const u8, len: usize) -> Self {
        RawSlice { start: start.cast_mut(), len }.into()
    }

    /// # Safety
    /// As for [`RawSlice::new`], for as long as `owner` lives.
    pub unsafe fn shared(start: *mut u8, len: usize, owner: Keeper) -> Self {
        Self { start, len, backing: Backing::Shared(owner) }
    }

    /// The memory of the slice that `owner` holds. [`take_owner`](Self::take_owner) gives that back.
    pub fn of_owner<T: Pod>(owner: impl AsMut<[T]> + Send + Sync + 'static) -> Self {
        let mut owner = Arc::new(owner);
        let items = Arc::get_mut(&mut owner).expect("it has one handle").as_mut();
        let (start, len) = (items.as_mut_ptr().cast(), size_of_val(items));
        // SAFETY: nothing else reaches the owner, so the slice stays borrowed. Any bytes make a `Pod`.
        unsafe { Self::shared(start, len, owner) }
    }

    /// Makes this the slice's memory, and frees what it owned.
    #[inline(always)]
    pub fn borrow(&mut self, slice: RawSlice) {
        if !matches!(self.backing, Backing::Lent) {
            self.free();
        }
        (self.start, self.len) = (slice.start, slice.len);
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.borrow(RawSlice { start: ptr::null_mut(), len: 0 });
    }

    #[inline(never)]
    fn free(&mut self) {
        *self = Self::default();
    }

    /// # Safety
    /// As for [`Buffer::lent`], for each part.
    pub unsafe fn lent_parts(parts: impl IntoIterator<Item = (*const u8, usize)>) -> Result<Self> {
        let mut parts = parts.into_iter().filter(|&(_, len)| len > 0).peekable();
        let Some(first) = parts.next() else { return Ok(Self::default()) };
        if parts.peek().is_none() {
            return Ok(Self { start: first.0.cast_mut(), len: first.1, backing: Backing::Lent });
        }
        let (mut total, mut list) = (0usize, Vec::new());
        for (start, len) in [first].into_iter().chain(parts) {
            list.push(Part { offset: total, start: start.cast_mut(), len, owner: None });
            total = total.checked_add(len).ok_or_else(|| Error::invalid("the lengths of the parts overflow"))?;
        }
        Ok(Self { start: ptr::null_mut(), len: total, backing: Backing::Parts(list) })
    }

    /// One buffer of several, each of which is in one part.
    pub fn joined(mut buffers: Vec<Self>) -> Result<Self> {
        buffers.retain(|buffer| buffer.len > 0);
        // SAFETY: each part gets its owner below, and moving that does not move its memory.
        let mut whole = unsafe { Self::lent_parts(buffers.iter().map(|it| (it.start.cast_const(), it.len))) }?;
        let Backing::Parts(parts) = &mut whole.backing else { return Ok(buffers.pop().unwrap_or_default()) };
        parts.iter_mut().zip(buffers).for_each(|(part, buffer)| part.owner = Some(Box::new(buffer)));
        Ok(whole)
    }

    /// `None` if the memory cannot be had. Pages are touched only as they are written.
    pub fn zeroed(len: usize) -> Option<Self> {
        bytemuck::try_zeroed_vec::<u8>(len).ok().map(Self::from)
    }

    /// Keeps `charge` for as long as this buffer, which is in one part. The memory does not move.
    pub fn add_charge(&mut self, charge: Charge) {
        let inner = std::mem::take(self);
        *self = Self { start: inner.start, len: inner.len, backing: Backing::Charged(Box::new((inner, charge))) };
    }

    /// An owned buffer's vector. Empty for any other buffer.
    pub fn into_vec(self) -> Vec<u8> {
        match self.backing {
            Backing::Owned(bytes) => bytes,
            Backing::Charged(charged) => charged.0.into_vec(),
            _ => Vec::new(),
        }
    }

    /// The first `len` bytes, in the buffer's own vector or else in a copy. `None` if there is no memory for that.
    #[inline]
    pub fn into_bytes(mut self, len: usize) -> Option<Vec<u8>> {
        if self.keeper().is_some() {
            self = self.packed()?;
        }
        let mut bytes = self.into_vec();
        bytes.truncate(len);
        Some(bytes)
    }

    /// As [`into_vec`](Self::into_vec), with whatever else held the memory. The buffer is left empty.
    #[inline(always)]
    pub fn take_owner(&mut self) -> (Vec<u8>, Option<Keeper>) {
        let keeper = if self.is_vec() { None } else { self.take_keeper() };
        (self.start, self.len) = (ptr::null_mut(), 0);
        let Backing::Owned(bytes) = &mut self.backing else { return (Vec::new(), keeper) };
        let bytes = std::mem::take(bytes);
        std::mem::forget(std::mem::replace(&mut self.backing, Backing::Lent));
        (bytes, keeper)
    }

    /// Leaves the buffer's vector or nothing, and gives its keeper.
    #[inline(never)]
    fn take_keeper(&mut self) -> Option<Keeper> {
        match std::mem::replace(&mut self.backing, Backing::Lent) {
            Backing::Shared(keeper) => return Some(keeper),
            Backing::Owned(bytes) => self.backing = Backing::Owned(bytes),
            Backing::Charged(charged) => {
                *self = charged.0;
                return self.take_keeper();
            }
            _ => {}
        }
        None
    }

    /// What holds the memory, unless that is lent or a vector.
    #[inline]
    pub fn keeper(&self) -> Option<&Keeper> {
        match &self.backing {
            Backing::Shared(owner) => Some(owner),
            Backing::Charged(charged) => charged.0.keeper(),
            _ => None,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// How many separate ranges there are.
    #[inline]
    pub fn parts(&self) -> usize {
        match &self.backing {
            Backing::Parts(parts) => parts.len(),
            _ => 1,
        }
    }

    /// The contiguous range that starts at `offset`. Empty at or past the end.
    #[inline]
    fn range_at(&self, offset: usize) -> (*mut u8, usize) {
        let (start, len, offset) = match &self.backing {
            Backing::Parts(parts) => {
                let part = &parts[parts.partition_point(|part| part.offset <= offset) - 1];
                (part.start, part.len, offset - part.offset)
            }
            _ => (self.start, self.len, offset),
        };
        (start.wrapping_add(offset.min(len)), len.saturating_sub(offset))
    }

    /// Up to `most` contiguous bytes from `offset` on.
    #[inline]
    pub fn span_at(&self, offset: usize, most: usize) -> Span<'_> {
        let (start, len) = self.range_at(offset);
        Span { start, len: len.min(most), lifetime: PhantomData }
    }

    /// Up to `most` contiguous bytes from `offset` on.
    #[inline]
    pub fn room_at(&mut self, offset: usize, most: usize) -> Room<'_> {
        let (start, len) = self.range_at(offset);
        Room { start, len: len.min(most), lifetime: PhantomData }
    }

    /// Makes this the vector's memory, and frees what it owned.
    ///
    /// It goes word by word, as does [`take_owner`](Self::take_owner). A move of a whole `Buffer` passes through the stack
    /// with wider loads than its stores, and each such load waits until the ring's stores have left the core.
    #[inline(always)]
    pub fn own(&mut self, bytes: Vec<u8>) {
        let mut bytes = ManuallyDrop::new(bytes);
        let (start, len) = (bytes.as_mut_ptr(), bytes.len());
        self.borrow(RawSlice { start, len });
        // SAFETY: these are the parts of a vector that is not dropped.
        let bytes = unsafe { Vec::from_raw_parts(start, len, bytes.capacity()) };
        std::mem::forget(std::mem::replace(&mut self.backing, Backing::Owned(bytes)));
    }

    /// The first `len` bytes, if the buffer is that long and is lent in one part, or is a vector that `may_be_vec`.
    #[inline(always)]
    pub fn plain_room(&mut self, len: usize, may_be_vec: bool) -> Option<Room<'_>> {
        ((matches!(self.backing, Backing::Lent) || (may_be_vec && self.is_vec())) && len <= self.len).then_some(Room {
            start: self.start,
            len,
            lifetime: PhantomData,
        })
    }

    /// `len` bytes from `offset` on, part by part.
    pub fn spans(&self, mut offset: usize, len: usize) -> impl Iterator<Item = Span<'_>> {
        let end = offset + len;
        std::iter::from_fn(move || {
            let span = self.span_at(offset, end - offset);
            offset += span.len;
            (span.len > 0).then_some(span)
        })
    }

    /// Copies `source` to `offset`, and drops what does not fit.
    #[inline(always)]
    pub fn write(&mut self, offset: usize, source: Span<'_>) {
        if offset == 0 && !matches!(self.backing, Backing::Parts(_) | Backing::Reducing(_) | Backing::Uncached) {
            Room { start: self.start, len: self.len, lifetime: PhantomData }.fill(source);
        } else {
            self.write_by_parts(offset, source);
        }
    }

    #[inline(never)]
    fn write_by_parts(&mut self, offset: usize, source: Span<'_>) {
        if let Backing::Reducing(reducing) = &mut self.backing {
            return reducing.write(offset, source);
        }
        let is_far_along = self.len >= OUTGROWS_THE_CACHE && offset >= OUTGROWS_THE_CACHE / 8;
        let (mut done, is_uncached) = (0, is_far_along || matches!(self.backing, Backing::Uncached));
        while done < source.len && offset + done < self.len {
            let (room, rest) = (self.room_at(offset + done, usize::MAX), source.part(done, usize::MAX));
            done += if is_uncached { room.fill_uncached(rest) } else { room.fill(rest) };
        }
    }

    /// See [`Operands::lend_to_reduce`].
    #[inline]
    pub fn is_reducing(&self) -> bool {
        matches!(self.backing, Backing::Reducing(_))
    }

    /// Makes it a plain buffer, if it was [reducing](Self::is_reducing). Nothing has been written to it.
    pub fn stop_reducing(&mut self) {
        if let Backing::Reducing(reducing) = &mut self.backing {
            *self = std::mem::take(&mut reducing.landing);
        }
    }

    #[inline]
    pub fn is_vec(&self) -> bool {
        matches!(self.backing, Backing::Owned(_))
    }

    /// A contiguous copy. `None` if the memory cannot be had.
    pub fn packed(&self) -> Option<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.len).ok()?;
        self.spans(0, self.len).for_each(|span| span.append_to(&mut bytes));
        Some(bytes.into())
    }
}
