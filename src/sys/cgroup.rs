//! The memory limits of this process's control groups, version 1 or 2.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// Version 1 shows "no limit" as a number near `i64::MAX`.
const NO_LIMIT: u64 = 1 << 62;

struct Files {
    limit: &'static str,
    usage: &'static str,
    /// The keys in `memory.stat` of the page cache, which the kernel drops before it kills.
    cache: [&'static str; 2],
}

const VERSION_1: Files = Files {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: ["total_inactive_file", "total_active_file"],
};
const VERSION_2: Files =
    Files { limit: "memory.max", usage: "memory.current", cache: ["inactive_file", "active_file"] };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Memory {
    pub limit: u64,
    /// Without the page cache.
    pub used: u64,
}

impl Memory {
    pub fn free(self) -> u64 {
        self.limit.saturating_sub(self.used)
    }
}

/// The limit with the least room under it, of this process's group and those above. `None` if there is no limit.
pub(crate) fn tightest_memory() -> Option<Memory> {
    let (mount, group, files) = memory_group(&fs::read_to_string("/proc/self/cgroup").ok()?)?;
    // In a container the mount may be the group itself, so that only the top of the path exists.
    let directories = group.ancestors().map(|group| mount.join(group));
    directories.filter_map(|directory| memory_of(&directory, files)).min_by_key(|memory| memory.free())
}

fn memory_group(membership: &str) -> Option<(&'static Path, PathBuf, &'static Files)> {
    let group_where = |wanted: fn(&str) -> bool| {
        membership.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            wanted(controllers).then(|| PathBuf::from(group.trim_start_matches('/')))
        })
    };
    match group_where(|controllers| controllers.split(',').any(|name| name == "memory")) {
        Some(group) => Some((Path::new("/sys/fs/cgroup/memory"), group, &VERSION_1)),
        None => Some((Path::new("/sys/fs/cgroup"), group_where(str::is_empty)?, &VERSION_2)),
    }
}

fn memory_of(directory: &Path, files: &Files) -> Option<Memory> {
    let read = |name| fs::read_to_string(directory.join(name)).ok();
    let number = |name| read(name)?.trim().parse::<u64>().ok();
    let limit = number(files.limit).filter(|&limit| limit < NO_LIMIT)?;
    let stat = read("memory.stat").unwrap_or_default();
    let cache = stat.lines().filter_map(|line| line.split_once(' ')).filter(|(key, _)| files.cache.contains(key));
    let cache: u64 = cache.filter_map(|(_, value)| value.parse::<u64>().ok()).sum();
    Some(Memory { limit, used: number(files.usage)?.saturating_sub(cache) })
}
