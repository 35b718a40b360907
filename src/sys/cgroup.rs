//! The memory and pids limits of control groups, version 1 or 2.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use super::host::kernel_file;

/// Version 1 shows "no limit" as a number near `i64::MAX`.
const NO_LIMIT: u64 = 1 << 62;

#[derive(PartialEq)]
struct Files {
    limit: &'static str,
    usage: &'static str,
    /// The keys in `memory.stat` of the caches, which the kernel drops before it kills.
    cache: &'static [&'static str],
    /// Has the key `oom_kill`.
    events: &'static str,
}

const VERSION_1: Files = Files {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: &["total_inactive_file", "total_active_file"],
    events: "memory.oom_control",
};
const VERSION_2: Files = Files {
    limit: "memory.max",
    usage: "memory.current",
    cache: &["inactive_file", "active_file", "slab_reclaimable"],
    events: "memory.events",
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Memory {
    pub limit: u64,
    /// Without the caches.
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

/// A limit on processes and threads.
#[derive(Clone, Copy)]
pub(crate) struct Pids {
    pub limit: u64,
    pub used: u64,
}

/// As [`tightest_memory`].
pub(crate) fn tightest_pids() -> Option<Pids> {
    let (directories, _) = Membership::of("self")?.directories("pids")?;
    let limits = directories.iter().filter_map(|directory| {
        Some(Pids { limit: number(&directory.join("pids.max"))?, used: number(&directory.join("pids.current"))? })
    });
    limits.min_by_key(|pids| pids.limit.saturating_sub(pids.used))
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
        let visible = self
            .directories
            .iter()
            .filter_map(|directory| self.memory_under(number(&directory.join(self.files.limit))?, directory));
        visible.chain(self.memory_under_hidden_parents()).min_by_key(|memory| memory.free())
    }

    /// Version 1 tells a container of the limits above it, such as its pod's, though not what others use of them.
    fn memory_under_hidden_parents(&self) -> Option<Memory> {
        // Only the true root has this file, and its statistics are slow to add up.
        let top =
            self.directories.last().filter(|top| *self.files == VERSION_1 && !top.join("release_agent").exists())?;
        self.memory_under(keyed(&kernel_file(top.join("memory.stat"))?, "hierarchical_memory_limit")?, top)
    }

    fn memory_under(&self, limit: u64, directory: &Path) -> Option<Memory> {
        if limit >= NO_LIMIT {
            return None;
        }
        let stat = kernel_file(directory.join("memory.stat")).unwrap_or_default();
        let cache = self.files.cache.iter().filter_map(|key| keyed(&stat, key)).sum();
        Some(Memory { limit, used: number(&directory.join(self.files.usage))?.saturating_sub(cache) })
    }

    /// The bytes charged to the group itself, page cache included. It takes one read.
    pub fn rough_usage(&self) -> u64 {
        self.directories.iter().find_map(|directory| number(&directory.join(self.files.usage))).unwrap_or(0)
    }

    /// How many of the group's processes the kernel has killed for memory.
    pub fn kills(&self) -> Option<u64> {
        // In version 2, a group for which the controller is off is counted with its parent.
        keyed(
            &self.directories.iter().find_map(|directory| kernel_file(directory.join(self.files.events)))?,
            "oom_kill",
        )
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
                controllers.split(',').any(|name| name == wanted).then(|| Path::new(group))
            })
        };
        let (hierarchy, group) =
            group_with(controller).map(|group| (controller, group)).or_else(|| Some(("", group_with("")?)))?;
        // The list of mounts can be long, so the usual place comes first.
        let directories = directories_under(&Path::new("/sys/fs/cgroup").join(hierarchy), Path::new("/"), group)
            .or_else(|| find_mounted(&kernel_file("/proc/self/mountinfo")?, hierarchy, group))?;
        Some((directories, !hierarchy.is_empty()))
    }
}

/// `mounts` is in the form of `/proc/self/mountinfo`. `hierarchy` is a controller of version 1, or empty for version 2.
fn find_mounted(mounts: &str, hierarchy: &str, group: &Path) -> Option<Vec<PathBuf>> {
    let found = mounts.lines().filter_map(|line| {
        let (mount, file_system) = line.split_once(" - ")?;
        let is_wanted = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup", _, options] => options.split(',').any(|option| option == hierarchy),
            ["cgroup2", ..] => hierarchy.is_empty(),
            _ => false,
        };
        let mut paths = mount.split(' ').skip(3).filter(|_| is_wanted).map(unescaped);
        let (root, place) = (paths.next()?, paths.next()?);
        directories_under(&place, &root, group)
    });
    found.max_by_key(Vec::len)
}

/// From `group` up to `root`, the group that is mounted at `place`. In a container that is often the container's own.
fn directories_under(place: &Path, root: &Path, group: &Path) -> Option<Vec<PathBuf>> {
    // A group outside this cgroup namespace has a path that climbs out of the mount.
    let below = group.strip_prefix(root).ok().filter(|below| !below.starts_with(".."))?;
    // The mount may be missing, or lie under another.
    place.join(below).join("cgroup.procs").exists().then(|| below.ancestors().map(|group| place.join(group)).collect())
}

fn unescaped(path: &str) -> PathBuf {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    escapes.iter().fold(path.to_owned(), |path, (escape, plain)| path.replace(escape, plain)).into()
}

fn number(file: &Path) -> Option<u64> {
    kernel_file(file)?.trim().parse().ok()
}

/// The number on the line that starts with the word `key`.
fn keyed(lines: &str, key: &str) -> Option<u64> {
    lines.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Plain files in the place of a mounted hierarchy.
    struct Tree(PathBuf);

    impl Tree {
        fn new(name: &str, files: &[(&str, &str)]) -> Self {
            let top = std::env::temp_dir().join(format!("nearwire {name} {}", std::process::id()));
            fs::create_dir_all(top.join("leaf")).unwrap();
            for (name, text) in [("cgroup.procs", ""), ("leaf/cgroup.procs", "")].iter().chain(files) {
                fs::write(top.join(name), text).unwrap();
            }
            Self(top)
        }

        fn leaf(&self, files: &'static Files) -> Group {
            Group { directories: vec![self.0.join("leaf"), self.0.clone()], files }
        }
    }

    impl Drop for Tree {
        fn drop(&mut self) {
            fs::remove_dir_all(&self.0).unwrap();
        }
    }

    #[test]
    fn a_group_is_found_below_the_root_of_its_mount_and_nowhere_else() {
        let tree = Tree::new("mounted", &[]);
        let place = tree.0.to_str().unwrap().replace(' ', r"\040");
        let mounts = format!(r"40 36 0:36 /pod\134x2d1 {place} ro master:9 - cgroup cgroup rw,cpu,memory");
        let find = |hierarchy, group| find_mounted(&mounts, hierarchy, Path::new(group));
        assert_eq!(find("memory", r"/pod\x2d1/leaf"), Some(tree.leaf(&VERSION_1).directories));
        for (hierarchy, group) in
            [("memory", "/another"), ("memory", r"/pod\x2d1/.."), ("pids", r"/pod\x2d1"), ("", r"/pod\x2d1")]
        {
            assert_eq!(find(hierarchy, group), None, "{hierarchy} {group}");
        }
    }

    #[test]
    fn version_1_knows_of_a_limit_above_a_container() {
        let stat = "hierarchical_memory_limit 1000\ntotal_inactive_file 30\ntotal_active_file 20\n";
        let files = [
            ("memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory.usage_in_bytes", "250\n"),
            ("memory.stat", stat),
        ];
        assert_eq!(
            Tree::new("pod", &files).leaf(&VERSION_1).tightest_memory(),
            Some(Memory { limit: 1000, used: 200 })
        );
    }

    #[test]
    fn version_2_leaves_out_every_cache_and_counts_a_leaf_with_its_parent() {
        let stat = "anon 100\ninactive_file 30\nactive_file 20\nslab_reclaimable 800\nslab_unreclaimable 50\n";
        let events = "oom 3\noom_kill 2\noom_group_kill 0\n";
        let files =
            [("memory.max", "1000\n"), ("memory.current", "1000\n"), ("memory.stat", stat), ("memory.events", events)];
        let tree = Tree::new("unified", &files);
        assert_eq!(tree.leaf(&VERSION_2).tightest_memory(), Some(Memory { limit: 1000, used: 150 }));
        assert_eq!(tree.leaf(&VERSION_2).kills(), Some(2));
    }
}
