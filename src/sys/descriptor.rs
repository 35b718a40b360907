//! Descriptors that live among those of a program which knows nothing of them.
//!
//! | the program | so a descriptor |
//! |---|---|
//! | Closes its standard streams, and prints all the same | Is never below 3 |
//! | Forks a child, which would hide its parent's death from every peer | Is closed in that child |
//! | Closes all that it does not know, and opens other files under those numbers | Can tell, and leaves such a file alone |

use std::{
    fs::{File, OpenOptions},
    io,
    mem::ManuallyDrop,
    ops::Deref,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
        unix::fs::OpenOptionsExt,
    },
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

use super::fork::{self, Entry};

const FIRST_OWN: RawFd = 3;

pub(crate) struct Descriptor<T: AsFd> {
    inner: ManuallyDrop<T>,
    entry: Entry,
    /// The first `errno` that was [noted](Self::note), or 0.
    failure: AtomicI32,
}

impl<T: AsFd> Descriptor<T> {
    pub fn new(inner: T) -> io::Result<Self>
    where
        T: From<OwnedFd> + Into<OwnedFd>,
    {
        Self::wrapped(inner.into(), T::from)
    }

    pub fn wrapped(fd: OwnedFd, wrap: impl FnOnce(OwnedFd) -> T) -> io::Result<Self> {
        let fd = above_standard_streams(fd)?;
        Ok(Self { entry: Entry::of(fd.as_fd()), inner: ManuallyDrop::new(wrap(fd)), failure: AtomicI32::new(0) })
    }

    /// Whether the number still means this file. It takes a system call, and a signal handler may ask.
    pub fn is_intact(&self) -> bool {
        self.entry.is_current(self.as_raw_fd())
    }

    /// Keeps the error of a call whose caller cannot report it.
    pub fn note(&self, error: &io::Error) {
        let _ = self.failure.compare_exchange(0, error.raw_os_error().unwrap_or(libc::EIO), Relaxed, Relaxed);
    }

    pub fn failure(&self) -> Option<io::Error> {
        Some(self.failure.load(Relaxed)).filter(|&errno| errno != 0).map(io::Error::from_raw_os_error)
    }

    /// Fails if it is not [intact](Self::is_intact), or an error has been noted.
    pub fn check(&self) -> io::Result<()> {
        if self.is_intact() { self.failure().map_or(Ok(()), Err) } else { Err(closed_by_program()) }
    }
}

pub(crate) fn closed_by_program() -> io::Error {
    io::Error::from_raw_os_error(libc::EBADF)
}

impl<T: AsFd> Deref for Descriptor<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T: AsFd> AsFd for Descriptor<T> {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

impl<T: AsFd> AsRawFd for Descriptor<T> {
    #[inline]
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl<T: AsFd> Drop for Descriptor<T> {
    fn drop(&mut self) {
        if self.is_intact() {
            let _no_fork = fork::hold_off();
            self.entry.remove(self.as_raw_fd());
            // SAFETY: `inner` is not used again.
            unsafe { ManuallyDrop::drop(&mut self.inner) };
        }
    }
}

/// Moves a descriptor that has taken the number of a closed standard stream.
pub fn above_standard_streams(fd: OwnedFd) -> io::Result<OwnedFd> {
    // A clone is never below 3.
    if fd.as_raw_fd() < FIRST_OWN { fd.try_clone() } else { Ok(fd) }
}

/// Takes the numbers of the standard streams that are closed, while a library makes descriptors that cannot be moved.
/// Reading or writing these fails, as it did before.
pub(crate) fn occupy_standard_streams() -> Vec<File> {
    let placeholder = || OpenOptions::new().read(true).custom_flags(libc::O_PATH).open("/").ok();
    std::iter::from_fn(placeholder).take_while(|file| file.as_raw_fd() < FIRST_OWN).collect()
}
