//! Mapped memory that another process may write, and whose pages are reserved before they are touched.

use std::{
    fs::File,
    io,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};

use super::host::page_size;
use crate::log::{first_time, log};

/// Since Linux 5.14.
const MADV_POPULATE_WRITE: libc::c_int = 23;

pub(crate) struct Mapping(MmapRaw);

impl Mapping {
    pub fn shared(file: &File, len: usize) -> io::Result<Self> {
        MmapOptions::new().len(len).map_raw(file).map(Self)
    }

    pub fn read_only(file: &File, len: usize) -> io::Result<Self> {
        MmapOptions::new().len(len).map_raw_read_only(file).map(Self)
    }

    /// For a file that is sealed against writing, which kernels before 6.7 map only as private. It shares the pages all
    /// the same.
    pub fn frozen(file: &File, len: usize) -> io::Result<Self> {
        // SAFETY: the mapping is used only through raw pointers.
        unsafe { MmapOptions::new().len(len).map_copy_read_only(file) }.map(|map| Self(map.into()))
    }

    /// A later write through this mapping would raise SIGSEGV.
    pub fn forbid_writes(&mut self) -> io::Result<()> {
        // SAFETY: the range is this mapping's own, which is used only through raw pointers.
        match unsafe { libc::mprotect(self.as_ptr().cast(), self.len(), libc::PROT_READ) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn private(len: usize) -> io::Result<Self> {
        MmapOptions::new().len(len).map_anon().map(|map| Self(map.into()))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    #[inline]
    pub fn word(&self, at: usize) -> &AtomicU64 {
        assert!(at.is_multiple_of(8) && at + 8 <= self.len());
        // SAFETY: the word is aligned and in the mapping, and this process uses it only atomically.
        unsafe { AtomicU64::from_ptr(self.as_ptr().add(at).cast()) }
    }

    /// Makes sure that these pages exist, and changes none of their bytes. `at` starts a page.
    ///
    /// The kernel touches them, so a full file system gives an error where a touch from here would give SIGBUS.
    pub fn reserve(&self, at: usize, len: usize) -> io::Result<()> {
        assert!(at + len <= self.len());
        if !kernel_populates() {
            return self.reserve_page_by_page(at, len);
        }
        match self.populate(at, len) {
            // A seccomp filter may have come since the probe.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EPERM | libc::ENOSYS)) => {
                self.reserve_page_by_page(at, len)
            }
            result => result.map_err(in_plain_words),
        }
    }

    fn populate(&self, at: usize, len: usize) -> io::Result<()> {
        // SAFETY: the advice changes no byte, in this range or in any other.
        let failed = unsafe { libc::madvise(self.as_ptr().wrapping_add(at).cast(), len, MADV_POPULATE_WRITE) } != 0;
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    fn has_first_page(&self) -> bool {
        let mut state = 0;
        // SAFETY: the kernel writes one byte for the one page.
        unsafe { libc::mincore(self.as_ptr().cast(), 1, &raw mut state) == 0 && state & 1 == 1 }
    }

    /// For old kernels. A futex wait faults its page in, and returns at once when given no time.
    fn reserve_page_by_page(&self, at: usize, len: usize) -> io::Result<()> {
        let no_time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        for page in (at..at + len).step_by(page_size()) {
            // SAFETY: the address is in the mapping, and the kernel only reads it.
            let failed = unsafe {
                libc::syscall(libc::SYS_futex, self.as_ptr().add(page), libc::FUTEX_WAIT, u32::MAX, &raw const no_time)
                    < 0
            };
            let error = io::Error::last_os_error();
            if failed && !matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ETIMEDOUT | libc::EINTR)) {
                return Err(in_plain_words(error));
            }
        }
        Ok(())
    }

    /// Gives these pages back to the system. They must be reserved again before either process touches them.
    pub fn release(&self, at: usize, len: usize) {
        assert!(at + len <= self.len());
        // SAFETY: the range is in the mapping, and no reference to plain data covers it.
        if let Err(error) = unsafe { self.0.unchecked_advise_range(UncheckedAdvice::Remove, at, len) }
            && first_time("release pages")
        {
            log!(WARN, "idle shared memory cannot be given back, and stays in use until its link ends: {error}");
        }
    }
}

/// Success is no proof: some of Oracle's kernels give the advice's number to another, which reserves nothing.
fn kernel_populates() -> bool {
    static PROVEN: AtomicBool = AtomicBool::new(false);
    let brings_a_page = |page: Mapping| !page.has_first_page() && page.populate(0, 1).is_ok() && page.has_first_page();
    if !PROVEN.load(Relaxed) && Mapping::private(page_size()).is_ok_and(brings_a_page) {
        PROVEN.store(true, Relaxed);
    }
    PROVEN.load(Relaxed)
}

/// EFAULT stands for the SIGBUS of a page that has no room, and "Bad address" would mislead.
fn in_plain_words(error: io::Error) -> io::Error {
    if error.raw_os_error() == Some(libc::EFAULT) { io::Error::from_raw_os_error(libc::ENOSPC) } else { error }
}

#[cfg(test)]
mod tests {
    use nix::sys::memfd::{MFdFlags, memfd_create};

    use super::*;

    #[test]
    fn a_page_that_cannot_exist_is_an_error_by_either_method() {
        let (file, page) = (File::from(memfd_create("test", MFdFlags::MFD_CLOEXEC).unwrap()), page_size());
        file.set_len(page as u64).unwrap();
        let mapping = Mapping::shared(&file, 2 * page).unwrap();
        for reserve in [Mapping::reserve, Mapping::reserve_page_by_page] {
            reserve(&mapping, 0, page).unwrap();
            assert_eq!(reserve(&mapping, 0, 2 * page).unwrap_err().raw_os_error(), Some(libc::ENOSPC));
        }
    }

    #[test]
    fn the_probe_agrees_with_a_kernel_that_has_the_advice() {
        let past_the_end = Mapping::shared(&memfd_create("test", MFdFlags::MFD_CLOEXEC).unwrap().into(), 1).unwrap();
        let has_advice = past_the_end.populate(0, 1).is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT));
        assert_eq!(kernel_populates(), has_advice);
    }
}
