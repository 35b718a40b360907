//! Tells a forked child from its parent, whose other threads may have held any lock.

use std::sync::{
    Once,
    atomic::{AtomicU32, Ordering::Relaxed},
};

static FORKS: AtomicU32 = AtomicU32::new(0);

pub(crate) fn watch() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        crate::log::forget_other_threads();
    }
    static HANDLER: Once = Once::new();
    // SAFETY: the handler only uses atomics.
    HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// How many forks this process has come out of since [`watch`].
#[inline(always)]
pub(crate) fn count() -> u32 {
    FORKS.load(Relaxed)
}
