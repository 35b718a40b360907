//! Memory that peers reach: regions and what a CPU does to them, shared buffers, and registration with a NIC.

mod allocation;
mod atomic;
mod pin;
pub(crate) mod pool;
mod view;

pub use allocation::RegionMemory;
pub(crate) use allocation::{PeersFile, Shared};
pub use atomic::{AtomicOp, Scalar, ScalarKind};
pub(crate) use atomic::{Update, as_bytes, as_bytes_mut};
pub use pin::{KeptRegistration, Residence};
pub(crate) use pin::{Pin, Registrar, Resident};
pub use pool::{SharedBuffer, SharedBufferMut};
pub use view::View;

/// What peers may do with a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Peers may read and write it.
    ReadWrite,
    /// Peers may read it, and only its owner may write it.
    ReadOnly,
    /// Nobody can write it any more, so a [`View`] of it can be a slice.
    Frozen,
}

/// Why an access was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Denial {
    NoSuchKey,
    /// With the region's length.
    OutOfRange(u64),
    ReadOnly,
    Misaligned,
    NoMemory,
    /// The owner does not know the request.
    Unsupported,
}

impl std::fmt::Display for Denial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NoSuchKey => f.write_str("no region has that key. It is wrong, or the region was closed"),
            Self::OutOfRange(len) => write!(f, "that is out of range, as the region has {len} bytes"),
            Self::ReadOnly => f.write_str("the region is read-only"),
            Self::Misaligned => f.write_str("an atomic's offset must be a multiple of its size"),
            Self::NoMemory => f.write_str("the owner cannot allocate the memory to serve it"),
            Self::Unsupported => f.write_str("the owner's version of nearwire does not know this request"),
        }
    }
}

/// What an access needs of a region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    pub offset: u64,
    pub len: u64,
    pub writes: bool,
    pub alignment: u64,
}

impl Need {
    pub fn bytes(offset: u64, len: usize, writes: bool) -> Self {
        Self { offset, len: len as u64, writes, alignment: 1 }
    }

    pub fn check(self, region_len: u64, is_writable: bool) -> Result<(), Denial> {
        if self.offset.checked_add(self.len).is_none_or(|end| end > region_len) {
            Err(Denial::OutOfRange(region_len))
        } else if self.writes && !is_writable {
            Err(Denial::ReadOnly)
        } else if !self.offset.is_multiple_of(self.alignment) {
            Err(Denial::Misaligned)
        } else {
            Ok(())
        }
    }
}
