//! Making and entering namespaces, on threads that are then thrown away.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use nix::sched::{CloneFlags, setns, unshare};

#[derive(Clone)]
pub(super) struct Namespace(Arc<File>);

impl Namespace {
    /// Moves the calling thread, which must be a [`scratch_thread`], to a new namespace.
    pub(super) fn create(kind: CloneFlags, name: &str) -> nix::Result<Self> {
        unshare(kind)?;
        Ok(Self::of("thread-self", name))
    }

    pub(super) fn of(process: impl std::fmt::Display, name: &str) -> Self {
        Self(Arc::new(File::open(format!("/proc/{process}/ns/{name}")).expect("open a namespace")))
    }

    pub(super) fn enter(&self) -> nix::Result<()> {
        setns(&self.0, CloneFlags::empty())
    }

    /// How another program can name it.
    pub(super) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

/// Runs `work` on a thread that may change its namespaces without touching the test's.
pub(super) fn scratch_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let detached = || {
        // A thread may only change its mount namespace once it has a root directory of its own.
        unshare(CloneFlags::CLONE_FS).expect("detach a thread");
        work()
    };
    std::thread::scope(|scope| scope.spawn(detached).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
