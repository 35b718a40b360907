//! Keeps a fork from copying a domain that its progress thread has locked or half changed. The program cannot do that
//! itself, as it does not know of the thread.

use std::{
    sync::{
        Once,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    thread::yield_now,
};

// Each side counts itself in before it reads the other's count, so at least one sees the other. The fork goes first.
static FORKS_UNDER_WAY: AtomicU32 = AtomicU32::new(0);
static HOLDERS: AtomicU32 = AtomicU32::new(0);

/// Call it only after an endpoint has been opened. The core holds forks off too, also inside a round, so a fork must
/// wait here before it shuts the core out; and the handler that was registered last runs first.
pub fn watch() {
    extern "C" fn before() {
        FORKS_UNDER_WAY.fetch_add(1, SeqCst);
        while HOLDERS.load(SeqCst) != 0 {
            yield_now();
        }
    }
    extern "C" fn in_parent() {
        FORKS_UNDER_WAY.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKS_UNDER_WAY.store(0, SeqCst);
        HOLDERS.store(0, SeqCst);
    }
    static HANDLERS: Once = Once::new();
    // SAFETY: the handlers only use atomics and yield, and the provider is never unloaded.
    HANDLERS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) });
}

/// Runs `work`, during which no fork happens.
pub fn held_off<R>(work: impl FnOnce() -> R) -> R {
    struct Holder;
    impl Drop for Holder {
        fn drop(&mut self) {
            HOLDERS.fetch_sub(1, SeqCst);
        }
    }
    loop {
        while FORKS_UNDER_WAY.load(SeqCst) != 0 {
            yield_now();
        }
        HOLDERS.fetch_add(1, SeqCst);
        let _holder = Holder;
        if FORKS_UNDER_WAY.load(SeqCst) == 0 {
            return work();
        }
    }
}
