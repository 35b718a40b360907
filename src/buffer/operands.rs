//! The memory of a collective. Its schedule names that by extents, so the protocol needs no pointer.

use std::{marker::PhantomData, ptr, sync::Arc};

use super::{Backing, Buffer, Keeper, OUTGROWS_THE_CACHE, RawSlice, Reducer, Room, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Area {
    /// The caller's buffer that gets the result.
    Data,
    /// The caller's separate input, which is only read.
    Input,
    Scratch,
}

/// A range of bytes in an area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub area: Area,
    pub at: usize,
    pub len: usize,
}

impl Extent {
    pub const EMPTY: Self = Self::whole(Area::Scratch, 0);

    #[inline]
    pub const fn whole(area: Area, len: usize) -> Self {
        Self { area, at: 0, len }
    }

    /// At most `len` bytes from `offset` on.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { at: self.at + offset, len: len.min(self.len - offset), ..self }
    }
}

/// Private memory for partial results. The buffers that are lent out of it keep it alive.
pub(crate) struct Scratch {
    memory: RawSlice,
    keeper: Option<Keeper>,
}

// SAFETY: the keeper owns the memory, which belongs to no thread.
unsafe impl Send for Scratch {}

impl Default for Scratch {
    #[inline]
    fn default() -> Self {
        Self { memory: RawSlice { start: ptr::null_mut(), len: 0 }, keeper: None }
    }
}

impl Scratch {
    #[inline]
    pub fn len(&self) -> usize {
        self.memory.len
    }

    /// Makes it at least this long, which loses its content. False if the memory cannot be had.
    #[inline]
    pub fn reserve(&mut self, len: usize) -> bool {
        len <= self.len() || self.replace(len)
    }

    #[cold]
    fn replace(&mut self, len: usize) -> bool {
        let Some(mut bytes) = Buffer::zeroed(len).map(Buffer::into_vec) else { return false };
        *self = Self { memory: RawSlice { start: bytes.as_mut_ptr(), len }, keeper: Some(Arc::new(bytes)) };
        true
    }
}

pub(crate) struct Operands {
    data: RawSlice,
    input: RawSlice,
    /// What holds the input, unless that is borrowed.
    _input_keeper: Option<Keeper>,
    pub scratch: Scratch,
}

// SAFETY: the memory is owned, or lent on terms that do not depend on the thread.
unsafe impl Send for Operands {}

impl Operands {
    /// # Safety
    /// `data` must stay writable and `input` readable, with no other use, until this and every buffer that it has lent
    /// are gone. A collective's operation ends only after that.
    #[inline]
    pub unsafe fn new(data: *mut [u8], input: *const [u8], input_keeper: Option<Keeper>) -> Self {
        Self {
            data: RawSlice { start: data.cast(), len: data.len() },
            input: RawSlice { start: input.cast_mut().cast(), len: input.len() },
            _input_keeper: input_keeper,
            scratch: Scratch::default(),
        }
    }

    #[inline]
    fn start_of(&self, Extent { area, at, len }: Extent) -> *mut u8 {
        let memory = match area {
            Area::Data => self.data,
            Area::Input => self.input,
            Area::Scratch => self.scratch.memory,
        };
        assert!(at <= memory.len && len <= memory.len - at);
        memory.start.wrapping_add(at)
    }

    #[inline]
    pub fn span(&self, extent: Extent) -> Span<'_> {
        Span { start: self.start_of(extent), len: extent.len, lifetime: PhantomData }
    }

    #[inline]
    pub fn room(&self, extent: Extent) -> Room<'_> {
        assert!(extent.area != Area::Input);
        Room { start: self.start_of(extent), len: extent.len, lifetime: PhantomData }
    }

    pub fn zero(&self, extent: Extent) {
        // SAFETY: the room is writable.
        unsafe { self.room(extent).start.write_bytes(0, extent.len) };
    }

    pub fn lend_to_send(&self, extent: Extent) -> Buffer {
        let keeper = self.scratch.keeper.as_ref().filter(|_| extent.area == Area::Scratch).cloned();
        Buffer { start: self.start_of(extent), len: extent.len, backing: keeper.map_or(Backing::Lent, Backing::Shared) }
    }

    pub fn lend_to_receive(&self, extent: Extent) -> Buffer {
        assert!(extent.area != Area::Input);
        match self.outgrows_the_cache(extent) {
            true => Buffer { start: self.start_of(extent), len: extent.len, backing: Backing::Uncached },
            false => self.lend_to_send(extent),
        }
    }

    fn outgrows_the_cache(&self, extent: Extent) -> bool {
        extent.area == Area::Data && self.data.len + self.input.len >= OUTGROWS_THE_CACHE
    }

    pub fn copy(&self, to: Extent, from: Extent) {
        let (room, span) = (self.room(to), self.span(from));
        if self.outgrows_the_cache(to) {
            room.fill_uncached(span)
        } else {
            room.fill(span)
        };
    }

    /// A buffer that combines what is written to it with `operand`, and puts the result in `into`. It must be written in
    /// whole numbers, each once. `landing` is in the scratch, and takes the bytes if the buffer
    /// [stops reducing](Buffer::stop_reducing).
    pub fn lend_to_reduce(&self, reducer: Reducer, into: Extent, operand: Extent, landing: Extent) -> Buffer {
        assert!(into.len == landing.len && operand.len == landing.len && landing.area == Area::Scratch);
        let (into, operand, landing) = (self.room(into).start, self.start_of(operand), self.lend_to_receive(landing));
        let (start, len) = (landing.start, landing.len);
        Buffer { start, len, backing: Backing::Reducing(Box::new(Reducing { reducer, into, operand, landing })) }
    }
}

/// See [`Operands::lend_to_reduce`].
pub(super) struct Reducing {
    reducer: Reducer,
    into: *mut u8,
    operand: *const u8,
    pub landing: Buffer,
}

impl Reducing {
    /// Drops what does not fit.
    pub fn write(&mut self, offset: usize, incoming: Span<'_>) {
        let (len, lifetime) = (self.landing.len.saturating_sub(offset), PhantomData);
        let operand = Span { start: self.operand.wrapping_add(offset), len, lifetime: PhantomData };
        self.reducer.combine(Room { start: self.into.wrapping_add(offset), len, lifetime }, operand, incoming);
    }
}
