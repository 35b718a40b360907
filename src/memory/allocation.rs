//! Memory for a region: reserved before it is touched, and in a sealed memfd that local peers can map.

use std::{
    fmt,
    fs::File,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::{Access, Scalar, View};
use crate::{
    Error, ErrorKind, Result,
    log::{Size, first_time, log},
    sys::{
        Mapping, headroom,
        segment::{Segment, SegmentResult, Writers},
    },
};

/// Zeroed memory that is private, and so a plain slice, until
/// [`Endpoint::share_region`](crate::Endpoint::share_region) makes a region of it.
///
/// It does not count against the size of /dev/shm. All its pages are reserved at once, so using it raises no SIGBUS.
pub struct RegionMemory {
    mapping: Mapping,
    /// The file, or why there is none.
    file: SegmentResult<Segment>,
}

/// A region's memory at its owner.
pub(crate) struct Shared {
    pub view: Arc<View>,
    /// What local peers map, or why they cannot, worded to follow the owner's name.
    pub file: SegmentResult<Arc<Segment>>,
}

impl RegionMemory {
    /// Reserves `len` bytes.
    ///
    /// # Errors
    /// [`ErrorKind::System`], with the bytes needed and free, if the machine or the process's cgroup lacks them.
    pub fn new(len: usize) -> Result<Self> {
        Self::reserve(len)
            .map_err(|why| Error::new(ErrorKind::System, format!("cannot make a region: this process {why}")))
    }

    fn reserve(len: usize) -> SegmentResult<Self> {
        let size = Size(len as u64);
        headroom::check_memory(len)?;
        headroom::check_machine(len).map_err(|why| why + ". Use a smaller region")?;
        let file = Segment::memfd().and_then(|file| file.reserve(len, len).map(|()| file));
        let mapping = match &file {
            Ok(file) => Mapping::shared(file.file(), len),
            Err(why) => {
                if first_time("private region") {
                    log!(WARN, "local peers cannot map regions, and are served by messages, as this process {why}");
                }
                Mapping::private(len).and_then(|mapping| mapping.reserve(0, len).map(|()| mapping))
            }
        };
        let mapping = mapping.map_err(|error| {
            let free = Size(headroom::available_memory().unwrap_or(0));
            format!("cannot map {size}, with {free} free: {error}. Check `ulimit -v`")
        })?;
        Ok(Self { mapping, file })
    }

    /// As many whole numbers as the memory holds.
    pub fn as_slice<T: Scalar>(&self) -> &[T] {
        // SAFETY: nobody else has the memory yet. It starts a page, and any bytes make a scalar.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().cast(), self.mapping.len() / size_of::<T>()) }
    }

    /// As [`as_slice`](Self::as_slice), for writing.
    pub fn as_mut_slice<T: Scalar>(&mut self) -> &mut [T] {
        // SAFETY: nobody else has the memory yet. It starts a page, and any bytes make a scalar.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.as_ptr().cast(), self.mapping.len() / size_of::<T>()) }
    }

    pub(crate) fn share(self, access: Access) -> Result<Shared> {
        let failed = |why| Error::new(ErrorKind::System, format!("cannot share a region: this process {why}"));
        let Self { mut mapping, file } = self;
        match (&file, access) {
            (Ok(file), Access::Frozen) => {
                let len = mapping.len();
                // The kernel seals a file against writing only while nobody has it mapped for that.
                drop(mapping);
                file.seal(Writers::Nobody).map_err(failed)?;
                mapping = map(file, len, access).map_err(failed)?;
            }
            (Ok(file), _) => file.seal(Writers::Anybody).map_err(failed)?,
            (Err(_), _) => {}
        }
        let own_access = if access == Access::Frozen { access } else { Access::ReadWrite };
        // SAFETY: a frozen file is sealed, and private memory is written only through its view. Others are writable.
        Ok(Shared { view: Arc::new(unsafe { View::of_mapping(mapping, own_access) }), file: file.map(Arc::new) })
    }
}

/// A peer's region or a file of its pool, mapped for all that its seals allow. It holds no descriptor.
pub(crate) struct PeersFile {
    mapping: Mapping,
    is_frozen: bool,
}

impl PeersFile {
    /// An error is worded to follow "this process".
    pub fn map(file: File, len: u64) -> SegmentResult<Self> {
        let file = Segment::received(Ok(file), "a memfd")?;
        // The length counts only once it cannot shrink.
        if !file.is_sealed() || !file.file().metadata().is_ok_and(|found| found.len() == len) {
            return Err(UNSOUND.into());
        }
        let is_frozen = file.is_frozen();
        let access = if is_frozen { Access::Frozen } else { Access::ReadWrite };
        map(&file, len as usize, access).map(|mapping| Self { mapping, is_frozen })
    }
}

const UNSOUND: &str = "was given a file that has other seals or another length than was stated";

impl View {
    /// Checks a peer's file against the description of its region. An error is worded to follow "this process".
    pub(crate) fn of_peers_file(file: PeersFile, len: u64, access: Access) -> SegmentResult<Self> {
        let PeersFile { mut mapping, is_frozen } = file;
        if mapping.len() as u64 != len || is_frozen != (access == Access::Frozen) {
            return Err(UNSOUND.into());
        }
        if access == Access::ReadOnly {
            mapping.forbid_writes().map_err(|error| format!("cannot map a file as read-only: {error}"))?;
        }
        // SAFETY: the mapping suits the access, and the seals were checked.
        Ok(unsafe { Self::of_mapping(mapping, access) })
    }
}

fn map(file: &Segment, len: usize, access: Access) -> SegmentResult<Mapping> {
    let mapping = match access {
        Access::ReadWrite => Mapping::shared(file.file(), len),
        Access::ReadOnly => Mapping::read_only(file.file(), len),
        Access::Frozen => Mapping::frozen(file.file(), len),
    };
    mapping.map_err(|error| format!("cannot map {}: {error}. Check `ulimit -v`", Size(len as u64)))
}

impl Deref for RegionMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.as_slice()
    }
}

impl DerefMut for RegionMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.as_mut_slice()
    }
}

impl AsRef<[u8]> for RegionMemory {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for RegionMemory {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for RegionMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegionMemory").field("len", &self.len()).finish()
    }
}
