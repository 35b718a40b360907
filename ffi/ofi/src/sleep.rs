//! Sleeping, and being woken by another thread.

use std::{
    ffi::c_int,
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::errno::Result;

/// A descriptor that is readable from when it is rung until it is cleared.
pub struct Doorbell(EventFd);

impl Doorbell {
    pub fn new() -> Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?))
    }

    pub fn ring(&self) {
        let _ = self.0.write(1);
    }

    pub fn clear(&self) {
        let _ = self.0.read();
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Each sleeper has a doorbell of its own, so that none can clear another's.
#[derive(Default)]
pub struct Sleepers(Mutex<Vec<Arc<Doorbell>>>);

impl Sleepers {
    #[cold]
    pub fn wake(&self) {
        lock(&self.0).drain(..).for_each(|doorbell| doorbell.ring());
    }

    pub fn add(&self, doorbell: &Arc<Doorbell>) {
        let mut doorbells = lock(&self.0);
        // Also drops the doorbells of those who have given up.
        doorbells.retain(|other| !Arc::ptr_eq(other, doorbell) && Arc::strong_count(other) > 1);
        doorbell.clear();
        doorbells.push(doorbell.clone());
    }
}

/// When a call with this time-out in milliseconds gives up.
pub fn deadline(timeout: c_int) -> Option<Instant> {
    u64::try_from(timeout).ok().map(|milliseconds| Instant::now() + Duration::from_millis(milliseconds))
}

/// Sleeps until a descriptor is readable or the deadline passes. False if a signal came first.
pub fn sleep(descriptors: &[RawFd], deadline: Option<Instant>) -> bool {
    let mut polled: Vec<_> =
        descriptors.iter().map(|&fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000));
    let timeout = left.map_or(-1, |left| c_int::try_from(left).unwrap_or(c_int::MAX));
    // SAFETY: the list is as long as is said. Another thread may close an endpoint, which only ends the sleep.
    unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as libc::nfds_t, timeout) >= 0 }
}

/// A call that panicked has already failed, and the others go on.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
