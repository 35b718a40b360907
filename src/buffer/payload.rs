//! The bytes to send, in whatever form the program has them.

use std::{borrow::Cow, fmt, sync::Arc};

use bytemuck::Pod;

use super::{Buffer, Span};
use crate::{Error, ErrorKind, Result};

/// Bytes to send, borrowed or owned. Calls that take one take whatever converts to it.
///
/// Owned bytes are never copied, so one `Arc<[u8]>` can go to many peers. Borrowed bytes are copied if they cannot leave
/// at once. Slices of other types convert by [`from_slice`](Self::from_slice) and [`from_owner`](Self::from_owner).
pub struct Payload<'a>(Held<'a>);

enum Held<'a> {
    Borrowed(&'a [u8]),
    Owned(Buffer),
}

impl<'a> Payload<'a> {
    /// The bytes of numbers, or of any other plain data, as they lie in memory.
    #[inline]
    pub fn from_slice<T: Pod>(items: &'a [T]) -> Self {
        Self(Held::Borrowed(bytemuck::cast_slice(items)))
    }

    /// The bytes of a slice that `owner` holds, such as a `Vec<f32>`, an `Arc<[f32]>` or a mapped file.
    pub fn from_owner<T: Pod>(owner: impl AsRef<[T]> + Send + Sync + 'static) -> Self {
        let owner = Arc::new(owner);
        let bytes: &[u8] = bytemuck::cast_slice((*owner).as_ref());
        // SAFETY: nothing else reaches the owner, so the slice stays borrowed for as long as that lives. It is only read.
        Self(Held::Owned(unsafe { Buffer::shared(bytes.as_ptr().cast_mut(), bytes.len(), owner.clone()) }))
    }

    /// The items of a vector that others share, such as a snapshot of weights. They are never copied to be sent.
    pub fn from_arc<T: Pod + Send + Sync>(items: Arc<Vec<T>>) -> Self {
        // SAFETY: a vector does not change while a handle to it is shared. It is only read.
        Self(Held::Owned(unsafe {
            Buffer::shared(items.as_ptr().cast_mut().cast(), size_of_val(&items[..]), items.clone())
        }))
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.span().len()
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub(crate) fn span(&self) -> Span<'_> {
        match &self.0 {
            Held::Borrowed(bytes) => (*bytes).into(),
            Held::Owned(buffer) => buffer.span_at(0, usize::MAX),
        }
    }

    /// Copies borrowed bytes. The buffer must not be written.
    pub(crate) fn into_buffer(self) -> Result<Buffer> {
        let bytes = match self.0 {
            Held::Borrowed(bytes) => bytes,
            Held::Owned(buffer) => return Ok(buffer),
        };
        copy_of(&[bytes]).map(Buffer::from)
    }

    /// A copy of the parts, in one piece.
    #[cfg(feature = "tokio")]
    pub(crate) fn concat(parts: &[std::io::IoSlice<'_>]) -> Result<Self> {
        copy_of(parts).map(Self::from)
    }

    /// The payloads, in order, as the memory of one send.
    pub(crate) fn join(parts: impl IntoIterator<Item = impl Into<Self>>) -> Result<Buffer> {
        Buffer::joined(parts.into_iter().map(|part| part.into().into_buffer()).collect::<Result<_>>()?)
    }

    pub(crate) fn from_buffer(buffer: Buffer) -> Self {
        Self(Held::Owned(buffer))
    }
}

/// The numbers in a call's payload or reply, which is the reverse of [`Payload::from_slice`].
///
/// It borrows the bytes if they are aligned, as those from the system's allocator are, and otherwise copies them.
///
/// ```
/// let reply = [0.5_f32, 2.0].map(f32::to_ne_bytes).concat();
/// assert_eq!(*nearwire::slice_of::<f32>(&reply)?, [0.5, 2.0]);
/// assert_eq!(nearwire::slice_of::<f32>(&reply[1..5])?.len(), 1);
/// assert!(nearwire::slice_of::<f32>(&reply[..7]).is_err());
/// # Ok::<(), nearwire::Error>(())
/// ```
pub fn slice_of<T: Pod>(bytes: &[u8]) -> Result<Cow<'_, [T]>> {
    bytemuck::try_cast_slice(bytes).map(Cow::Borrowed).or_else(|_| copy_items(bytes).map(Cow::Owned))
}

pub(crate) fn copy_items<T: Pod>(bytes: &[u8]) -> Result<Vec<T>> {
    let (len, size) = (bytes.len(), size_of::<T>());
    if !len.is_multiple_of(size) {
        return Err(Error::invalid(format!("{len} bytes are no whole number of items of {size} bytes")));
    }
    let mut items =
        bytemuck::try_zeroed_vec(len.checked_div(size).unwrap_or(0)).map_err(|()| no_memory_for_copy(len))?;
    bytemuck::cast_slice_mut(&mut items).copy_from_slice(bytes);
    Ok(items)
}

fn copy_of(parts: &[impl std::ops::Deref<Target = [u8]>]) -> Result<Vec<u8>> {
    let (mut copy, len) = (Vec::new(), parts.iter().fold(0, |len: usize, part| len.saturating_add(part.len())));
    copy.try_reserve_exact(len).map_err(|_| no_memory_for_copy(len))?;
    parts.iter().for_each(|part| copy.extend_from_slice(part));
    Ok(copy)
}

#[cold]
fn no_memory_for_copy(len: usize) -> Error {
    Error::new(ErrorKind::System, format!("cannot allocate {len} bytes for a copy of a payload"))
}

macro_rules! conversions {
    ($($from:ty => $convert:expr),* $(,)?) => {$(
        impl<'a> From<$from> for Payload<'a> {
            #[inline]
            fn from(bytes: $from) -> Self {
                $convert(bytes)
            }
        }
    )*};
}

conversions! {
    () => |()| Self(Held::Borrowed(&[])),
    &'a [u8] => Self::from_slice,
    &'a Vec<u8> => Self::from_slice,
    &'a str => |text: &'a str| Self::from_slice(text.as_bytes()),
    Vec<u8> => |bytes: Vec<u8>| Self::from_buffer(bytes.into()),
    Box<[u8]> => |bytes: Box<[u8]>| bytes.into_vec().into(),
    String => |text: String| text.into_bytes().into(),
    Arc<[u8]> => Self::from_owner,
    Cow<'a, [u8]> => |bytes| match bytes {
        Cow::Borrowed(bytes) => Self::from_slice(bytes),
        Cow::Owned(bytes) => Self::from(bytes),
    },
}

#[cfg(feature = "bytes")]
conversions!(bytes::Bytes => Self::from_owner);

impl<'a, const N: usize> From<&'a [u8; N]> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::from_slice(bytes)
    }
}

/// `Arc::new` makes one with no copy, unlike an `Arc<[u8]>`.
impl From<Arc<Vec<u8>>> for Payload<'_> {
    fn from(bytes: Arc<Vec<u8>>) -> Self {
        Self::from_arc(bytes)
    }
}

impl fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload").field("len", &self.len()).finish_non_exhaustive()
    }
}
