//! The handles of shared buffers.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use bytemuck::{Pod, Zeroable};

use super::{Lease, arena::Slot, borrowed::Borrowed};
use crate::buffer::{Buffer, Keeper, Room, Span};

/// A buffer from an endpoint's pool, which [`Endpoint::take_buffer`](crate::Endpoint::take_buffer) gives. Fill it,
/// [freeze](Self::freeze) it, and send it. If it is dropped instead, it goes back to the pool.
///
/// It starts at a page boundary. Until they are written, its bytes are zeros or those of an earlier buffer.
///
/// ```compile_fail
/// fn write_after_sending(mut buffer: nearwire::SharedBufferMut) {
///     let sendable = buffer.freeze();
///     buffer[0] = 1;
/// }
/// ```
pub struct SharedBufferMut(
    /// It has no other handle.
    Arc<Contents>,
);

/// Read-only bytes that other processes may be reading too: a [frozen](SharedBufferMut::freeze) buffer, or a message
/// that [`Endpoint::recv_buffer`](crate::Endpoint::recv_buffer) gave.
///
/// Its clones are handles to the same bytes, which stay whole for as long as any handle lives, whatever becomes of the
/// sender or of either endpoint. Dropping the last one gives the buffer back, on any thread and with no further call.
/// A forked child must not read one that it has inherited, as its parent may give that back.
#[derive(Clone)]
pub struct SharedBuffer(Arc<Contents>);

struct Contents {
    /// A multiple of [`ALIGNMENT`].
    start: *mut u8,
    len: usize,
    keeper: Memory,
}

/// What keeps the bytes where they are, and keeps anybody else from writing them.
pub(super) enum Memory {
    Pool(Lease),
    Peer(#[expect(dead_code, reason = "it is only dropped")] Borrowed),
    Heap(#[expect(dead_code, reason = "it is only dropped")] Vec<Line>),
}

pub(super) const ALIGNMENT: usize = 64;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Line([u8; ALIGNMENT]);

// SAFETY: it is bytes, with no padding.
unsafe impl Zeroable for Line {}

// SAFETY: the keeper may go to any thread, and the bytes are written only through the one handle that can.
unsafe impl Send for Contents {}
// SAFETY: as above.
unsafe impl Sync for Contents {}
impl UnwindSafe for Contents {}
impl RefUnwindSafe for Contents {}

impl Contents {
    #[inline]
    fn items<T: Pod>(&self) -> *mut [T] {
        const {
            assert!(
                size_of::<T>() > 0 && align_of::<T>() <= ALIGNMENT,
                "an item has bytes, and is aligned to 64 at most"
            );
        }
        std::ptr::slice_from_raw_parts_mut(self.start.cast(), self.len / size_of::<T>())
    }

    #[inline]
    fn as_slice<T: Pod>(&self) -> &[T] {
        // SAFETY: the keeper holds the bytes, and only `&mut SharedBufferMut` writes them. Any bytes make a `Pod`.
        unsafe { &*self.items() }
    }
}

impl SharedBufferMut {
    /// The lease's memory has at least `len` bytes.
    #[inline]
    pub(super) fn leased(lease: Lease, len: usize) -> Self {
        Self(Arc::new(Contents { start: lease.slot().start(), len, keeper: Memory::Pool(lease) }))
    }

    /// `None` if the memory cannot be had.
    pub(crate) fn on_heap(len: usize) -> Option<Self> {
        let mut lines: Vec<Line> = bytemuck::try_zeroed_vec(len.div_ceil(ALIGNMENT)).ok()?;
        Some(Self(Arc::new(Contents { start: lines.as_mut_ptr().cast(), len, keeper: Memory::Heap(lines) })))
    }

    /// As many whole items as the buffer holds. A type that is aligned to more than 64 bytes does not compile.
    #[inline]
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        self.0.as_slice()
    }

    /// As [`as_slice`](Self::as_slice), for writing.
    #[inline]
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        // SAFETY: this is the only handle, and no peer has been lent the bytes. Any bytes make a `Pod`.
        unsafe { &mut *self.0.items() }
    }

    /// Keeps only the first `len` bytes, if there are more.
    pub fn truncate(&mut self, len: usize) {
        let contents = Arc::get_mut(&mut self.0).expect("it has no other handle");
        contents.len = contents.len.min(len);
    }

    /// Ends the writing, so that the buffer can be [sent](crate::Endpoint::send_buffer). It copies nothing.
    #[inline]
    pub fn freeze(self) -> SharedBuffer {
        SharedBuffer(self.0)
    }

    /// The memory of a receive, which [`SharedBuffer::of_keeper`] gives back once that has ended.
    pub(crate) fn into_buffer(self) -> Buffer {
        self.freeze().into_buffer()
    }
}

impl SharedBuffer {
    /// # Safety
    /// `len` bytes at `start` must stay readable and unchanged while `loan` lives. `start` is [aligned](ALIGNMENT).
    #[inline]
    pub(super) unsafe fn borrowed(start: *mut u8, len: usize, loan: Borrowed) -> Self {
        Self(Arc::new(Contents { start, len, keeper: Memory::Peer(loan) }))
    }

    /// As many whole items as the buffer holds. A type that is aligned to more than 64 bytes does not compile.
    #[inline]
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        self.0.as_slice()
    }

    /// Whether these bytes lie in their sender's pool, and so were received with no copy.
    pub fn is_in_place(&self) -> bool {
        matches!(self.0.keeper, Memory::Peer(_))
    }

    /// Makes the bytes writable, with no copy, if this is their only handle and no other process can reach them. That
    /// is so for a message that was not received [in place](Self::is_in_place).
    pub fn try_into_mut(mut self) -> Result<SharedBufferMut, Self> {
        let is_private = !self.is_in_place() && self.lease().is_none_or(|lease| lease.pool.files.is_none());
        if is_private && Arc::get_mut(&mut self.0).is_some() { Ok(SharedBufferMut(self.0)) } else { Err(self) }
    }

    /// Makes a new buffer of this one, if it is the last handle to a slot that `suits`.
    #[inline]
    pub(super) fn recycle(mut self, len: usize, suits: impl FnOnce(&Slot) -> bool) -> Option<SharedBufferMut> {
        self.lease().filter(|lease| len <= lease.slot().len())?;
        let contents = Arc::get_mut(&mut self.0)?;
        contents.len = len;
        self.lease().is_some_and(|lease| suits(lease.slot())).then(|| SharedBufferMut(self.0))
    }

    #[inline]
    pub(super) fn lease(&self) -> Option<&Lease> {
        if let Memory::Pool(lease) = &self.0.keeper { Some(lease) } else { None }
    }

    #[inline]
    pub(crate) fn span(&self) -> Span<'_> {
        self.as_slice::<u8>().into()
    }

    /// The memory of a send, or of a receive that has ended. It must not be written.
    #[inline]
    pub(crate) fn into_buffer(self) -> Buffer {
        // SAFETY: the contents hold the bytes.
        unsafe { Buffer::shared(self.0.start, self.0.len, self.0) }
    }

    #[inline]
    pub(crate) fn is_keeper(keeper: &Keeper) -> bool {
        keeper.is::<Contents>()
    }

    /// What was [made a buffer](Self::into_buffer), if that is what the keeper is.
    #[inline]
    pub(crate) fn of_keeper(keeper: Keeper) -> Option<Self> {
        keeper.downcast().ok().map(Self)
    }

    /// The buffer itself if it is a shared one, and else a copy. `None` if there is no memory for that.
    #[inline]
    pub(crate) fn of_buffer(mut buffer: Buffer, len: usize) -> Option<Self> {
        if buffer.keeper().is_some_and(Self::is_keeper) {
            return buffer.take_owner().1.and_then(Self::of_keeper);
        }
        let mut copy = SharedBufferMut::on_heap(len)?;
        Room::from(&mut copy[..]).fill(buffer.span_at(0, len));
        Some(copy.freeze())
    }
}

macro_rules! as_bytes {
    ($($handle:ident),*) => {$(
        impl Deref for $handle {
            type Target = [u8];

            #[inline]
            fn deref(&self) -> &[u8] {
                self.as_slice()
            }
        }

        impl AsRef<[u8]> for $handle {
            fn as_ref(&self) -> &[u8] {
                self
            }
        }

        impl fmt::Debug for $handle {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($handle)).field("len", &self.len()).finish_non_exhaustive()
            }
        }
    )*};
}

as_bytes!(SharedBuffer, SharedBufferMut);

impl DerefMut for SharedBufferMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.as_mut_slice()
    }
}

impl AsMut<[u8]> for SharedBufferMut {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}
