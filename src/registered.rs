//! Memory that an RDMA NIC uses where it lies.

use std::{
    fmt, io,
    ops::{Deref, DerefMut},
};

use crate::{Error, ErrorKind, Result, memory::Resident};

/// Bytes that nearwire owns, so that it can keep them registered with an RDMA NIC.
///
/// An ordinary buffer is copied, or registered anew for each transfer. This one is registered at its first transfer of
/// more than 64 KiB, and after that any part of it is sent from or received into with no copy and no registration.
/// It serves every endpoint of the process, and on the other routes it is ordinary memory.
///
/// All of it counts against `RLIMIT_MEMLOCK` once registered. If it does not fit, it is treated as an ordinary buffer.
/// Peers that were sent a part of it hold a key that reads all of it.
///
/// ```
/// let mut buffer = nearwire::RegisteredBuffer::new(1 << 20)?;
/// buffer[..5].copy_from_slice(b"hello");
/// # Ok::<(), nearwire::Error>(())
/// ```
pub struct RegisteredBuffer(Resident);

impl RegisteredBuffer {
    /// Allocates `len` zero bytes, starting at a page boundary.
    ///
    /// # Errors
    /// [`ErrorKind::System`] if the memory cannot be had.
    pub fn new(len: usize) -> Result<Self> {
        let refused = |cause: io::Error| {
            Error::new(ErrorKind::System, format!("cannot allocate a buffer of {len} bytes: {cause}")).caused_by(&cause)
        };
        Resident::new(len).map(Self).map_err(refused)
    }

    /// Whether a NIC has it registered by now.
    pub fn is_registered(&self) -> bool {
        self.0.is_registered()
    }
}

impl Deref for RegisteredBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is ours and initialised. A NIC writes it only for a receive, which borrows it mutably.
        unsafe { &*self.0.bytes() }
    }
}

impl DerefMut for RegisteredBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and `self` is borrowed mutably.
        unsafe { &mut *self.0.bytes() }
    }
}

impl AsRef<[u8]> for RegisteredBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for RegisteredBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for RegisteredBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegisteredBuffer").field("len", &self.len()).field("registered", &self.is_registered()).finish()
    }
}
