//! Whether memory can be reserved without getting the process killed.

use std::{cell::Cell, time::Duration};

use super::{cgroup, host};
use crate::log::Size;

/// Left free under a cgroup's limit, for page tables and for what the program does next.
const CGROUP_MARGIN: u64 = 1 << 20;
/// Reading the limits takes several files, so a burst of small segments shares one reading if that shows ample room.
const SMALL: usize = 64 << 10;
const AMPLE: u64 = 512 << 20;
const AMPLE_FOR: Duration = Duration::from_millis(100);

/// Refuses what would get this process killed for memory, as reserving pages past a cgroup's limit does.
pub(crate) fn check_memory(len: usize) -> Result<(), String> {
    thread_local!(static AMPLE_UNTIL: Cell<Duration> = const { Cell::new(Duration::ZERO) });
    if len <= SMALL && host::coarse_now() < AMPLE_UNTIL.get() {
        return Ok(());
    }
    let memory = cgroup::tightest_memory();
    let is_ample = memory.is_none_or(|memory| memory.free() >= AMPLE);
    AMPLE_UNTIL.set(if is_ample { host::coarse_now() + AMPLE_FOR } else { Duration::ZERO });
    match memory {
        Some(memory) if memory.free() < len as u64 + CGROUP_MARGIN => Err(format!(
            "cannot reserve {}: its cgroup has {} free of a limit of {}. Raise the limit (`docker run --memory`)",
            Size(len as u64),
            Size(memory.free()),
            Size(memory.limit)
        )),
        _ => Ok(()),
    }
}

/// As [`check_memory`], for the machine. The kernel would not refuse, but kill for memory.
pub(crate) fn check_machine(len: usize) -> Result<(), String> {
    match available_memory().filter(|&free| free < len as u64) {
        Some(free) => Err(format!("cannot reserve {}: the machine has {} free", Size(len as u64), Size(free))),
        None => Ok(()),
    }
}

/// What the kernel reckons that it can give without killing for memory. `None` if /proc does not say.
pub fn available_memory() -> Option<u64> {
    let lines = host::kernel_file("/proc/meminfo")?;
    let kibibytes =
        |key| lines.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok());
    // Before Linux 3.14 the kernel does not reckon.
    let free_or_cached = || ["MemFree:", "Active(file):", "Inactive(file):"].into_iter().map(kibibytes).sum();
    Some((kibibytes("MemAvailable:").or_else(free_or_cached)? + kibibytes("SwapFree:").unwrap_or(0)) << 10)
}
