//! Closes nearwire's sockets in a forked child, which would otherwise hide its parent's death from every peer.

use std::{
    mem::ManuallyDrop,
    ops::Deref,
    os::fd::{AsRawFd, RawFd},
    sync::{
        Once,
        atomic::{
            AtomicU32, AtomicU64, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

/// One bit a descriptor, up to Linux's default ceiling. The handler may take no lock, and untouched pages cost nothing.
static GUARDED: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS_IN_USE: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);
/// How many threads are holding forks off, or `FORKING`.
static HOLDERS: AtomicU32 = AtomicU32::new(0);
const FORKING: u32 = u32::MAX;

/// While this exists no fork begins, so a child inherits neither a socket that is not yet guarded nor a held lock.
pub(crate) struct NoFork(());

pub(crate) fn hold_off() -> NoFork {
    Birth::now();
    while HOLDERS.fetch_update(Acquire, Relaxed, |holders| holders.checked_add(1)).is_err() {
        std::thread::yield_now();
    }
    NoFork(())
}

#[cfg(test)]
pub(crate) fn is_held_off() -> bool {
    !matches!(HOLDERS.load(Relaxed), 0 | FORKING)
}

impl Drop for NoFork {
    fn drop(&mut self) {
        HOLDERS.fetch_sub(1, Release);
    }
}

extern "C" fn before_fork() {
    while HOLDERS.compare_exchange(0, FORKING, Acquire, Relaxed).is_err() {
        std::thread::yield_now();
    }
}

extern "C" fn after_fork() {
    HOLDERS.store(0, Release);
}

/// Tells the process that made it from any forked child.
#[derive(Clone, Copy)]
pub(crate) struct Birth(u32);

impl Birth {
    pub fn now() -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the handlers only use atomics, yield and call `close`, which a forked child may do.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) };
        });
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    after_fork();
    for (index, word) in GUARDED[..WORDS_IN_USE.load(Relaxed)].iter().enumerate() {
        let bits = word.swap(0, Relaxed);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: a `Guarded` owns the descriptor, and in the child will neither use nor close it.
            unsafe { libc::close((index * 64 + bit) as RawFd) };
        }
    }
}

/// A descriptor that a forked child does not inherit.
pub(crate) struct Guarded<T: AsRawFd> {
    inner: ManuallyDrop<T>,
    birth: Birth,
}

impl<T: AsRawFd> Guarded<T> {
    pub fn new(inner: T) -> Self {
        let (birth, fd) = (Birth::now(), inner.as_raw_fd() as usize);
        if let Some(word) = GUARDED.get(fd / 64) {
            WORDS_IN_USE.fetch_max(fd / 64 + 1, Relaxed);
            word.fetch_or(1 << (fd % 64), Relaxed);
        }
        Self { inner: ManuallyDrop::new(inner), birth }
    }
}

impl<T: AsRawFd> Deref for Guarded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T: AsRawFd> Drop for Guarded<T> {
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            return;
        }
        let _no_fork = hold_off();
        let fd = self.inner.as_raw_fd() as usize;
        if let Some(word) = GUARDED.get(fd / 64) {
            word.fetch_and(!(1 << (fd % 64)), Relaxed);
        }
        // SAFETY: `inner` is not used again.
        unsafe { ManuallyDrop::drop(&mut self.inner) };
    }
}
