//! The memory and pids limits of control groups, version 1 or 2.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use super::host::kernel_file;

/// Version 1 shows "no limit" as a number near `i64::MAX`.
const NO_LIMIT: u64 = 1 << 62;

struct Files {
    limit: &'static str,
    usage: &'static str,
    /// The keys in `memory.stat` of the page cache, which the kernel drops before it kills.
    cache: [&'static str; 2],
    /// Has the key `oom_kill`.
    events: &'static str,
}

const VERSION_1: Files = Files {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: ["total_inactive_file", "total_active_file"],
    events: "memory.oom_control",
};
const VERSION_2: Files = Files {
    limit: "memory.max",
    usage: "memory.current",
    cache: ["inactive_file", "active_file"],
    events: "memory.events",
};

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
    Group::of("self")?.tightest_memory()
}

/// The lowest `pids.max` of this process's group and those above.
pub(crate) fn lowest_pids_limit() -> Option<u64> {
    let (directories, _) = Membership::of("self")?.directories("pids")?;
    directories.iter().filter_map(|directory| number(&directory.join("pids.max"))).min()
}

/// A process's memory group.
pub(crate) struct Group {
    /// Its own, and then each above it.
    directories: Vec<PathBuf>,
    files: &'static Files,
}

impl Group {
    /// `process` is a pid, or "self".
    pub fn of(process: impl Display) -> Option<Self> {
        Self::within(&Membership::of(process)?)
    }

    pub fn within(membership: &Membership) -> Option<Self> {
        let (directories, is_version_1) = membership.directories("memory")?;
        Some(Self { directories, files: if is_version_1 { &VERSION_1 } else { &VERSION_2 } })
    }

    pub fn tightest_memory(&self) -> Option<Memory> {
        self.directories
            .iter()
            .filter_map(|directory| memory_of(directory, self.files))
            .min_by_key(|memory| memory.free())
    }

    /// The bytes charged to the group itself, page cache included. It takes one read.
    pub fn rough_usage(&self) -> u64 {
        self.directories.iter().find_map(|directory| number(&directory.join(self.files.usage))).unwrap_or(0)
    }

    /// How many of the group's processes the kernel has killed for memory.
    pub fn kills(&self) -> Option<u64> {
        let events = kernel_file(self.directories.first()?.join(self.files.events))?;
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    }
}

/// The groups that a process is in.
#[derive(PartialEq, Eq)]
pub(crate) struct Membership(String);

impl Membership {
    /// `process` is a pid, or "self".
    pub fn of(process: impl Display) -> Option<Self> {
        kernel_file(format!("/proc/{process}/cgroup")).map(Self)
    }

    /// The directories of its group and those above, and whether they are of version 1.
    fn directories(&self, controller: &str) -> Option<(Vec<PathBuf>, bool)> {
        // Version 2 lists no controller.
        let group_with = |wanted: &str| {
            self.0.lines().find_map(|line| {
                let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
                controllers.split(',').any(|name| name == wanted).then(|| Path::new(group.trim_start_matches('/')))
            })
        };
        let (hierarchy, group) =
            group_with(controller).map(|group| (controller, group)).or_else(|| Some(("", group_with("")?)))?;
        let mount = Path::new("/sys/fs/cgroup").join(hierarchy);
        // In a container the mount may be the group itself, so that only the top of the path exists.
        let directories = group.ancestors().map(|group| mount.join(group)).skip_while(|directory| !directory.exists());
        // A group outside this cgroup namespace has a path that climbs out of the mount.
        (!group.starts_with("..")).then(|| (directories.collect(), !hierarchy.is_empty()))
    }
}

fn number(file: &Path) -> Option<u64> {
    kernel_file(file)?.trim().parse().ok()
}

fn memory_of(directory: &Path, files: &Files) -> Option<Memory> {
    let number = |name| number(&directory.join(name));
    let limit = number(files.limit).filter(|&limit| limit < NO_LIMIT)?;
    let stat = kernel_file(directory.join("memory.stat")).unwrap_or_default();
    let cache = stat.lines().filter_map(|line| line.split_once(' ')).filter(|(key, _)| files.cache.contains(key));
    let cache: u64 = cache.filter_map(|(_, value)| value.parse::<u64>().ok()).sum();
    Some(Memory { limit, used: number(files.usage)?.saturating_sub(cache) })
}
