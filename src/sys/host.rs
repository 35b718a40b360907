//! Facts about this process and its machine, and the services of the kernel that need no more than a line.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    thread::JoinHandle,
    time::Duration,
};

use nix::{
    sys::{
        resource::{UsageWho, getrusage},
        signal::{SigSet, SigmaskHow},
    },
    time::{ClockId, clock_gettime},
    unistd::{SysconfVar, sysconf},
};

/// A file of /proc or /sys. These claim to be empty, so `fs::read` would take them in steps of a few bytes.
pub(crate) fn kernel_file(path: impl AsRef<Path>) -> Option<String> {
    let mut bytes = Vec::with_capacity(1024);
    // Unlike a `File`, a `Take` does not first ask for the length and the position.
    fs::File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The calling thread's directory, whose network namespace may differ from its process's.
pub(crate) fn thread_directory() -> PathBuf {
    // Since Linux 3.17. Unlike an id, it is also right in the /proc of an outer pid namespace.
    let link = PathBuf::from("/proc/thread-self");
    if link.is_symlink() { link } else { format!("/proc/self/task/{}", nix::unistd::gettid()).into() }
}

pub(crate) fn name() -> String {
    nix::unistd::gethostname().map_or_else(|_| "unknown".into(), |name| name.to_string_lossy().into_owned())
}

pub(crate) fn program_name() -> String {
    kernel_file("/proc/self/comm").map_or_else(|| "unnamed".into(), |name| name.trim_end().into())
}

/// Differs between machines. Empty if /proc does not say.
pub(crate) fn boot_id() -> String {
    kernel_file("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}

/// The kernel's name for this thread's, or empty.
pub(crate) fn network_namespace() -> String {
    std::fs::read_link(thread_directory().join("ns/net")).unwrap_or_default().display().to_string()
}

pub(crate) fn user() -> u32 {
    nix::unistd::geteuid().as_raw()
}

/// Whether `uid`, as the kernel reports it for another process, is certainly this process's user.
pub(crate) fn is_own_user(uid: u32) -> bool {
    let maps_everyone =
        || kernel_file("/proc/self/uid_map").is_some_and(|map| map.split_whitespace().nth(2) == Some("4294967295"));
    uid == user() && (uid != overflow_user() || maps_everyone())
}

/// Every user that a user namespace does not map appears in it as this one. It is read once, with no lock that a fork
/// could leave held.
fn overflow_user() -> u32 {
    const UNKNOWN: u32 = u32::MAX;
    static KNOWN: AtomicU32 = AtomicU32::new(UNKNOWN);
    if KNOWN.load(Relaxed) == UNKNOWN {
        let read = kernel_file("/proc/sys/kernel/overflowuid").and_then(|text| text.trim().parse().ok());
        let Some(uid) = read else { return 65534 };
        KNOWN.store(uid, Relaxed);
    }
    KNOWN.load(Relaxed)
}

pub(crate) fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |size| size as usize)
}

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(format!("no random bytes: {error}")))?;
    Ok(bytes)
}

/// A monotonic clock that ticks every few milliseconds, and is several times cheaper to read than `Instant`.
#[inline]
pub(crate) fn coarse_now() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC_COARSE).map_or(Duration::ZERO, Duration::from)
}

/// How often this thread has lost its core while it could still run.
pub(crate) fn preemptions() -> i64 {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.involuntary_context_switches())
}

/// Starts a thread that never takes one of the program's signals.
pub fn spawn_without_signals(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = std::thread::Builder::new().name(name.into()).spawn(run);
    before.thread_set_mask()?;
    thread
}
