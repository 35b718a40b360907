//! Files that hold shared memory. Each step is logged, and each failure says which step it was and what to change.

use std::{
    fmt,
    fs::{self, File, OpenOptions, TryLockError},
    io::{self, Seek, SeekFrom},
    os::{
        fd::{FromRawFd, RawFd},
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl},
};

use super::{
    Descriptor, Mapping, fork, headroom, host,
    limits::{self, Resource},
};
use crate::log::{Size, log};

const NAME_PREFIX: &str = "nearwire-";
/// A signal undoes the call that it interrupts, so a long call might never end.
const RESERVED_AT_ONCE: usize = 1 << 20;
/// A child that another thread has forked keeps a mapping until it calls `exec`.
const SEAL_TRIES: usize = 50;
const MORE_SPACE: &str = "Give it more space (`docker run --shm-size`, or in Kubernetes an emptyDir with \
                          `medium: Memory`), or set NEARWIRE_SHM_DIR";

/// What could not be done, worded to follow the name of the process that tried.
pub(crate) type SegmentResult<T> = Result<T, String>;

fn step<T>(
    action: fmt::Arguments<'_>,
    result: io::Result<T>,
    advice: impl FnOnce(&io::Error) -> String,
) -> SegmentResult<T> {
    match &result {
        Ok(_) => log!(DEBUG, "segment: {action}: done"),
        Err(error) => log!(DEBUG, "segment: {action}: {error}"),
    }
    result.map_err(|error| match advice(&error) {
        advice if advice.is_empty() || limits::is_out_of_descriptors(&error) => {
            format!("cannot {action}: {}", limits::explain(&error))
        }
        advice => format!("cannot {action}: {error}. {advice}"),
    })
}

fn no_advice(_: &io::Error) -> String {
    String::new()
}

fn directory_advice(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ENOSPC) => MORE_SPACE.into(),
        _ => "Mount a writable tmpfs there (`docker run --shm-size`), or set NEARWIRE_SHM_DIR".into(),
    }
}

/// The longest file that this process may make. Going past it raises SIGXFSZ, even on a memfd.
pub(crate) fn longest_file() -> u64 {
    limits::soft(Resource::RLIMIT_FSIZE)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writers {
    Anybody,
    Nobody,
}

pub(crate) struct Segment {
    /// A child that kept this, and so a name's lock, would keep the name from being swept.
    file: Descriptor<File>,
    /// The directory, or "a memfd".
    place: String,
    name: Option<PathBuf>,
    sealable: bool,
}

impl Segment {
    fn new(file: File, place: impl fmt::Display) -> io::Result<Self> {
        Ok(Self { file: Descriptor::new(file)?, place: place.to_string(), name: None, sealable: false })
    }

    pub fn memfd() -> SegmentResult<Self> {
        // Linux 6.3 brought the flag, and `vm.memfd_noexec`, by which a system may insist on it.
        let file = match create_memfd(libc::MFD_NOEXEC_SEAL) {
            Err(Errno::EINVAL) => create_memfd(0),
            created => created,
        };
        let segment = file.map_err(Into::into).and_then(|file| Self::new(file, "a memfd"));
        let mut segment = step(format_args!("create a memfd"), segment, |_| {
            "Allow memfd_create in its seccomp profile. It needs Linux 3.17".into()
        })?;
        segment.sealable = true;
        Ok(segment)
    }

    /// A file that has no name, and so cannot be left behind.
    pub fn unnamed(directory: &Path) -> SegmentResult<Self> {
        match owner_only().custom_flags(libc::O_TMPFILE).open(directory) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EISDIR)) => {
                let mut segment = Self::named(directory)?;
                segment.remove_name();
                Ok(segment)
            }
            opened => {
                let place = directory.display();
                let segment = opened.and_then(|file| Self::new(file, &place));
                step(format_args!("create a file in {place}"), segment, directory_advice)
            }
        }
    }

    /// A file whose name lasts until this is dropped. It is locked, which tells [`sweep`] that its owner lives.
    pub fn named(directory: &Path) -> SegmentResult<Self> {
        let create = || {
            let name = format!("{NAME_PREFIX}{:032x}", u128::from_le_bytes(host::random()?));
            let no_fork = fork::hold_off();
            let mut segment =
                Self::new(owner_only().create_new(true).open(directory.join(&name))?, directory.display())?;
            drop(no_fork);
            segment.name = Some(directory.join(name));
            // A sweep may have come between the two calls.
            match segment.file.try_lock() {
                Ok(()) => Ok((segment.file.metadata()?.nlink() > 0).then_some(segment)),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(io::Error::other(format!("it cannot be locked: {error}"))),
            }
        };
        let created = (0..8).find_map(|_| create().transpose());
        let created = created.unwrap_or_else(|| Err(io::Error::other("each one was removed at once")));
        step(format_args!("create a file in {}", directory.display()), created, directory_advice)
    }

    /// Opens a name that a peer made. The name lasts until this is dropped.
    pub fn open(directory: &Path, name: &str, advice: impl FnOnce(&io::Error) -> String) -> SegmentResult<Self> {
        if !is_segment_name(name) {
            return Err(format!("will not open \"{name}\", which is no segment's name"));
        }
        let path = directory.join(name);
        let opened = owner_only().custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&path);
        let opened = opened.and_then(|file| Self::new(file, directory.display()));
        let mut segment = step(format_args!("open {}", path.display()), opened, advice)?;
        segment.name = Some(path);
        Ok(segment)
    }

    pub fn received(file: io::Result<File>, place: &str) -> SegmentResult<Self> {
        let segment = file.and_then(|file| Self::new(file, place));
        step(format_args!("receive the descriptor of the segment"), segment, no_advice)
    }

    pub fn file(&self) -> &Descriptor<File> {
        &self.file
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_ref()?.file_name()?.to_str()
    }

    /// Sets the length, and reserves the first `reserved` bytes.
    pub fn reserve(&self, len: usize, reserved: usize) -> SegmentResult<()> {
        let (place, size) = (&self.place, Size(reserved as u64));
        if longest_file() < len as u64 {
            let (len, limit) = (Size(len as u64), Size(longest_file()));
            return Err(format!("cannot make a file of {len}: RLIMIT_FSIZE is {limit}. Raise it with `ulimit -f`"));
        }
        headroom::check_memory(reserved)?;
        let reserve_from = |at: usize| loop {
            let len = RESERVED_AT_ONCE.min(reserved - at);
            match fallocate(self.file(), FallocateFlags::empty(), at as libc::off_t, len as libc::off_t) {
                Err(Errno::EINTR) => {}
                result => break result.map_err(io::Error::from),
            }
        };
        let done = (0..reserved).step_by(RESERVED_AT_ONCE).try_for_each(reserve_from);
        let done = done.and_then(|()| self.file.set_len(len as u64));
        // A peer may get the descriptor under the number of a closed standard stream, for a moment. A line that it
        // prints just then must not land in the memory.
        let done = done.and_then(|()| (&*self.file).seek(SeekFrom::End(0)).map(drop));
        step(format_args!("reserve {size} in {place}"), done, |error| self.space_advice(error))
    }

    /// Fixes the length and who may write, if the file can be sealed.
    pub fn seal(&self, writers: Writers) -> SegmentResult<()> {
        if !self.sealable {
            return Ok(());
        }
        let mut seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        seals.set(SealFlag::F_SEAL_WRITE, writers == Writers::Nobody);
        let mut tries = 0..SEAL_TRIES;
        let sealed = loop {
            match fcntl(self.file(), FcntlArg::F_ADD_SEALS(seals)) {
                Err(Errno::EBUSY) if tries.next().is_some() => std::thread::sleep(Duration::from_millis(10)),
                result => break result.map(drop).map_err(io::Error::from),
            }
        };
        step(format_args!("seal the memfd"), sealed, |error| match error.raw_os_error() {
            Some(libc::EBUSY) => "A forked child still has it mapped for writing: fork after sharing it".into(),
            _ => String::new(),
        })
    }

    /// Whether no process can shorten the file, which would give SIGBUS here.
    pub fn is_sealed(&self) -> bool {
        self.has_seal(libc::F_SEAL_SHRINK)
    }

    /// Whether no process can write the file.
    pub fn is_frozen(&self) -> bool {
        self.has_seal(libc::F_SEAL_WRITE)
    }

    fn has_seal(&self, seal: libc::c_int) -> bool {
        fcntl(self.file(), FcntlArg::F_GET_SEALS).is_ok_and(|seals| seals & seal != 0)
    }

    /// Maps the file if it has exactly `len` bytes, with the first `reserved` of them safe to touch.
    pub fn map(&self, len: usize, reserved: usize) -> SegmentResult<Mapping> {
        let checked = self.file.metadata().and_then(|found| match found.len() {
            size if found.is_file() && size == len as u64 => Ok(()),
            size => Err(io::Error::other(format!("it has {size} bytes, not {len}"))),
        });
        step(format_args!("check the size of the segment"), checked, no_advice)?;
        let mapping = step(format_args!("map the segment"), Mapping::shared(&self.file, len), |_| {
            "Check `ulimit -v` and the sysctl vm.max_map_count".into()
        })?;
        step(format_args!("touch the pages of the segment"), mapping.reserve(0, reserved), |_| MORE_SPACE.into())?;
        Ok(mapping)
    }

    fn space_advice(&self, error: &io::Error) -> String {
        match nix::sys::statvfs::fstatvfs(self.file()) {
            Ok(space) if error.raw_os_error() == Some(libc::ENOSPC) && !self.sealable => {
                let [free, size] =
                    [space.blocks_available(), space.blocks()].map(|count| Size(count * space.fragment_size()));
                format!("It has {free} free of {size}. {MORE_SPACE}")
            }
            _ => String::new(),
        }
    }

    fn remove_name(&mut self) {
        if let Some(path) = self.name.take()
            && fs::remove_file(&path).is_ok()
        {
            log!(DEBUG, "segment: remove the name {}: done", path.display());
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.remove_name();
    }
}

/// By its number, because glibc has no function for it before 2.27.
fn create_memfd(flags: libc::c_uint) -> nix::Result<File> {
    let flags = flags | libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the kernel only reads the name.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_memfd_create, c"nearwire".as_ptr(), flags) })?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd as RawFd) })
}

fn owner_only() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

fn is_segment_name(name: &str) -> bool {
    name.strip_prefix(NAME_PREFIX)
        .is_some_and(|rest| rest.len() == 32 && rest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Removes the names whose two peers both died during their handshake.
pub(crate) fn sweep(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_segment_name)
            && let Ok(file) = owner_only().custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(entry.path())
            && file.try_lock().is_ok()
            && fs::remove_file(entry.path()).is_ok()
        {
            log!(INFO, "removed {}, whose owner died while it was connecting", entry.path().display());
        }
    }
}
