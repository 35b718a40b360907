//! A region's bytes, in this process.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{Ordering::SeqCst, fence},
    },
};

use super::{Access, AtomicOp, Denial, Need, Scalar, Update, as_bytes_mut};
use crate::{
    Error, ErrorKind, Result,
    buffer::{Buffer, Room, Span},
    sys::Mapping,
};

/// A region's bytes where they lie, for its owner or for a local peer that has mapped it.
///
/// Other processes may be writing them, so they are a slice only if the region is [frozen](Access::Frozen). A read
/// that races with a write gets some of the old bytes and some of the new. Only the atomics are atomic.
///
/// A view stays usable for as long as its handle, even if the region has been closed or its owner has died.
///
/// # Errors
/// [`ErrorKind::Denied`] for a range out of bounds, a write that the region does not allow, or a misaligned atomic.
/// [`ErrorKind::InvalidInput`] for an [`AtomicOp`] that does not suit the call or the type.
pub struct View {
    start: *mut u8,
    len: usize,
    /// What this process may do.
    access: Access,
    /// `None` for memory that the program has exposed.
    mapping: Option<Mapping>,
}

// SAFETY: the bytes are shared with other processes anyway, and no reference covers any that can change.
unsafe impl Send for View {}
// SAFETY: as above. Every access is an atomic, or a copy that behaves as atomics on bytes (see `buffer::copy`). So
// threads that race get some mix of values, and every value is valid.
unsafe impl Sync for View {}

impl View {
    /// # Safety
    /// The mapping must be writable if `access` says so. If it says frozen, nothing may be able to change the bytes.
    pub(super) unsafe fn of_mapping(mapping: Mapping, access: Access) -> Self {
        Self { start: mapping.as_ptr(), len: mapping.len(), access, mapping: Some(mapping) }
    }

    /// # Safety
    /// Whatever part of the range is accessed must be fit for that, with no Rust reference to it in use.
    pub(crate) unsafe fn of_exposed(start: *mut u8, len: usize, is_writable: bool) -> Self {
        Self { start, len, access: if is_writable { Access::ReadWrite } else { Access::ReadOnly }, mapping: None }
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte. Unless the memory was [exposed](crate::raw::Raw::expose), it starts a page.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// The bytes, if the region is frozen.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.as_slice()
    }

    /// As many whole numbers as the region holds, if it is frozen.
    pub fn as_slice<T: Scalar>(&self) -> Option<&[T]> {
        // SAFETY: frozen bytes never change, start a page, and last as long as the view. Any bytes make a scalar.
        (self.access == Access::Frozen)
            .then(|| unsafe { std::slice::from_raw_parts(self.start.cast(), self.len / size_of::<T>()) })
    }

    /// Fills `numbers` from the byte at `offset` on.
    pub fn read<T: Scalar>(&self, offset: usize, numbers: &mut [T]) -> Result<()> {
        let len = size_of_val(numbers);
        self.get(offset as u64, as_bytes_mut(numbers).into()).map_err(|why| denied("read", offset, len, why))
    }

    /// Writes `numbers` from the byte at `offset` on.
    pub fn write<T: Scalar>(&self, offset: usize, numbers: &[T]) -> Result<()> {
        let bytes = super::as_bytes(numbers);
        self.put(offset as u64, bytes.into()).map_err(|why| denied("write", offset, bytes.len(), why))
    }

    /// Atomically reads the number at `offset`.
    pub fn load<T: Scalar>(&self, offset: usize) -> Result<T> {
        self.fetch_atomic(offset, AtomicOp::Load, T::default())
    }

    /// Atomically updates the number at `offset`, and gives what it was. This is atomic against peers' atomics too.
    pub fn fetch_atomic<T: Scalar>(&self, offset: usize, op: AtomicOp, operand: T) -> Result<T> {
        self.update_one(offset, Update::without_comparison::<T>(op)?, &mut [operand])
    }

    /// Atomically replaces the number at `offset` if it has the bits of `expected`, and gives what it was.
    pub fn compare_swap<T: Scalar>(&self, offset: usize, expected: T, new: T) -> Result<T> {
        self.update_one(offset, Update::comparison::<T>(), &mut [new, expected])
    }

    fn update_one<T: Scalar>(&self, offset: usize, update: Update, arguments: &mut [T]) -> Result<T> {
        self.update(offset as u64, update, as_bytes_mut(arguments))
            .map_err(|why| denied("update", offset, size_of::<T>(), why))?;
        Ok(arguments[0])
    }

    pub(crate) fn is_exposed(&self) -> bool {
        self.mapping.is_none()
    }

    /// The start of the range, if this process may use it so.
    fn place(&self, mut need: Need) -> Result<*mut u8, Denial> {
        if self.is_exposed() {
            need.alignment = 1;
        }
        need.check(self.len as u64, self.access == Access::ReadWrite)?;
        // Exposed memory may start at null, with addresses for offsets.
        Ok(std::ptr::with_exposed_provenance_mut(self.start.expose_provenance().wrapping_add(need.offset as usize)))
    }

    pub(crate) fn check(&self, need: Need) -> Result<(), Denial> {
        self.place(need).map(drop)
    }

    pub(crate) fn whole(&self) -> Span<'_> {
        // SAFETY: it is the view's range.
        unsafe { Span::new(self.start, self.len) }
    }

    fn span(&self, offset: u64, len: usize) -> Result<Span<'_>, Denial> {
        // SAFETY: the range is within the view.
        self.place(Need::bytes(offset, len, false)).map(|start| unsafe { Span::new(start, len) })
    }

    /// A buffer that keeps the view alive. It may be given to a receive only if `need` writes.
    pub(crate) fn lend(self: &Arc<Self>, need: Need) -> Result<Buffer, Denial> {
        // SAFETY: the range is within the view, and fit for the need.
        self.place(need).map(|start| unsafe { Buffer::shared(start, need.len as usize, self.clone()) })
    }

    pub(crate) fn get(&self, offset: u64, room: Room<'_>) -> Result<(), Denial> {
        let source = self.span(offset, room.len())?;
        room.fill(source);
        fence(SeqCst);
        Ok(())
    }

    pub(crate) fn put(&self, offset: u64, bytes: Span<'_>) -> Result<(), Denial> {
        let start = self.place(Need::bytes(offset, bytes.len(), true))?;
        // SAFETY: the range is within the view, which is writable and so has given out no slice.
        unsafe { Room::new(start, bytes.len()) }.fill(bytes);
        // Whatever this process does next, such as raising a flag, must not be seen before these bytes.
        fence(SeqCst);
        Ok(())
    }

    /// See [`Update::apply`].
    pub(crate) fn update(&self, offset: u64, update: Update, arguments: &mut [u8]) -> Result<(), Denial> {
        let start = self.place(update.need(offset, arguments.len()))?;
        // SAFETY: the range is within the view. If the view has given out a slice, this is a load.
        unsafe { update.apply(start, arguments) };
        Ok(())
    }
}

fn denied(verb: &str, offset: usize, len: usize, why: Denial) -> Error {
    Error::new(ErrorKind::Denied, format!("cannot {verb} {len} bytes at offset {offset}: {why}"))
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("len", &self.len).field("access", &self.access).finish()
    }
}
