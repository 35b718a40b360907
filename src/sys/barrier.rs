//! `membarrier`: a fence on every CPU that runs a registered process.

const GLOBAL_EXPEDITED: libc::c_int = 1 << 1;
const REGISTER_GLOBAL_EXPEDITED: libc::c_int = 1 << 2;

#[cfg(test)]
thread_local!(pub(crate) static MADE: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// True if this process can make the barrier, and is reached by those of others.
pub(crate) fn register() -> bool {
    membarrier(REGISTER_GLOBAL_EXPEDITED) && make()
}

/// False if the call was refused, as by a seccomp filter that came after [`register`].
pub(crate) fn make() -> bool {
    #[cfg(test)]
    MADE.set(MADE.get() + 1);
    membarrier(GLOBAL_EXPEDITED)
}
