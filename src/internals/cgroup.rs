//! The limits that the library goes by, for `nearwire doctor`. Each is the one with the least room under it.

use crate::sys::cgroup;

/// The limit in bytes, and how many are in use.
pub fn memory() -> Option<(u64, u64)> {
    cgroup::tightest_memory().map(|memory| (memory.limit, memory.used))
}

/// The limit on processes and threads, and how many there are.
pub fn pids() -> Option<(u64, u64)> {
    cgroup::tightest_pids().map(|pids| (pids.limit, pids.used))
}
