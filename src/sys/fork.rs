//! Closes nearwire's descriptors in a forked child, which would otherwise hide its parent's death from every peer.

use std::{
    os::fd::{AsRawFd, BorrowedFd, RawFd},
    sync::{
        Once,
        atomic::{
            AtomicU16, AtomicU32, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;

/// By descriptor, up to Linux's default ceiling: a count that is odd while the number is nearwire's. The handler may take
/// no lock, and untouched pages cost nothing.
static SLOTS: [AtomicU16; 1 << 20] = [const { AtomicU16::new(0) }; 1 << 20];
static SLOTS_IN_USE: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);
/// How many threads are holding forks off, or `FORKING`.
static HOLDERS: AtomicU32 = AtomicU32::new(0);
const FORKING: u32 = u32::MAX;

/// While this exists no fork begins, so a child inherits neither a socket that has no [`Entry`] yet nor a held lock.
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
            // SAFETY: the handlers only use atomics, yield, and call `fcntl` and `close`, which a forked child may do.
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
    for (fd, slot) in (0..).zip(&SLOTS[..SLOTS_IN_USE.load(Relaxed)]) {
        if slot.load(Relaxed) % 2 == 1 {
            slot.fetch_add(1, Relaxed);
            if mark_of(fd) != 0 {
                // SAFETY: an `Entry` stands for the descriptor, and in the child its owner neither uses nor closes it.
                unsafe { libc::close(fd) };
            }
        }
    }
}

/// The signal that the file would send under `O_ASYNC`. The default is 0, which also means SIGIO. So setting it to SIGIO
/// changes nothing, and marks a file of any kind as nearwire's. Inodes would not do: all eventfds and epolls share one.
fn mark_of(fd: RawFd) -> libc::c_int {
    // SAFETY: the call touches no memory.
    unsafe { libc::fcntl(fd, F_GETSIG) }
}

/// A descriptor's entry in the table of those that a forked child does not inherit.
pub(super) struct Entry {
    generation: u16,
    mark: libc::c_int,
    birth: Birth,
}

impl Entry {
    /// It replaces any entry that the number has, whose file the program must have closed.
    pub fn of(fd: BorrowedFd<'_>) -> Self {
        let (birth, fd) = (Birth::now(), fd.as_raw_fd());
        // SAFETY: the call touches no memory.
        let is_marked = unsafe { libc::fcntl(fd, F_SETSIG, libc::SIGIO) } == 0;
        let generation = SLOTS.get(fd as usize).map_or(0, |slot| {
            SLOTS_IN_USE.fetch_max(fd as usize + 1, Relaxed);
            let generation = slot.load(Relaxed).wrapping_add(1) | 1;
            slot.store(generation, Relaxed);
            generation
        });
        Self { generation, mark: if is_marked { libc::SIGIO } else { mark_of(fd) }, birth }
    }

    /// Whether `fd` is still the file for which this was made.
    pub fn is_current(&self, fd: RawFd) -> bool {
        !self.birth.is_inherited()
            && SLOTS.get(fd as usize).is_none_or(|slot| slot.load(Relaxed) == self.generation)
            && mark_of(fd) == self.mark
    }

    pub fn remove(&self, fd: RawFd) {
        SLOTS.get(fd as usize).inspect(|slot| slot.store(self.generation.wrapping_add(1), Relaxed));
    }
}
