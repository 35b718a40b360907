//! Memory and pids limits, in version 1 or 2 of cgroups, beneath the test's own cgroup.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{janitor, skip};

/// A cgroup with one limit, for [`Spawn::cgroup`](crate::Spawn::cgroup). It is removed after its last rank.
///
/// Version 2 gives a process one cgroup, so a rank should be given one.
#[derive(Clone)]
pub struct Cgroup(Arc<Directory>);

struct Directory {
    path: PathBuf,
    members: File,
}

impl Cgroup {
    /// Limits memory to `bytes`, with no swap. [Skips](skip) the test if that cannot be done here.
    pub fn memory(bytes: u64) -> Option<Self> {
        let cgroup = Self::create("memory")?;
        let (limit, swap, swap_value) = match cgroup.path().join("memory.max").exists() {
            true => ("memory.max", "memory.swap.max", 0),
            false => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes),
        };
        cgroup.set(limit, bytes);
        if cgroup.path().join(swap).exists() {
            cgroup.set(swap, swap_value);
        }
        Some(cgroup)
    }

    /// Limits processes and threads to `count` in all. [Skips](skip) the test if that cannot be done here.
    pub fn pids(count: u64) -> Option<Self> {
        Self::create("pids").inspect(|cgroup| cgroup.set("pids.max", count))
    }

    /// The cgroup's directory.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    fn create(controller: &str) -> Option<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = format!("testbed-{}-{}", std::process::id(), CREATED.fetch_add(1, Ordering::Relaxed));
        let attempt = parent_for(controller).and_then(|parent| {
            let path = parent.join(name);
            janitor::adopt_cgroup(&path);
            fs::create_dir(&path)?;
            let members = File::options().write(true).open(path.join("cgroup.procs"))?;
            Ok(Self(Arc::new(Directory { path, members })))
        });
        attempt.inspect_err(|error| skip(format_args!("cannot make a {controller} cgroup: {error}"))).ok()
    }

    fn set(&self, file: &str, value: u64) {
        fs::write(self.path().join(file), value.to_string()).unwrap_or_else(|error| panic!("set {file}: {error}"));
    }

    /// Moves the caller in. Allocates nothing, so it may run between fork and exec.
    pub(crate) fn join(&self) -> nix::Result<()> {
        nix::unistd::write(&self.0.members, b"0").map(drop)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        janitor::remove_cgroup(&self.path);
    }
}

/// The test's own cgroup, ready to have children that `controller` limits.
fn parent_for(controller: &str) -> io::Result<PathBuf> {
    if let Some(directory) = own_directory("cgroup", controller)? {
        return Ok(directory);
    }
    let directory = own_directory("cgroup2", "")?.ok_or_else(|| io::Error::other("no hierarchy is mounted"))?;
    fs::write(directory.join("cgroup.subtree_control"), format!("+{controller}")).map_err(|error| {
        io::Error::other(format!("{error}; version 2 allows it only if the test runs in the root cgroup"))
    })?;
    Ok(directory)
}

/// Version 2 lists no controller, so its `controller` is empty.
fn own_directory(file_system: &str, controller: &str) -> io::Result<Option<PathBuf>> {
    let lists = |list: &str| list.split(',').any(|item| item == controller);
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers).then_some(Path::new(path))
    });
    Ok(fs::read_to_string("/proc/self/mountinfo")?.lines().find_map(|line| {
        let (mount, source) = line.split_once(" - ")?;
        let (mount, source): (Vec<_>, Vec<_>) = (mount.split(' ').collect(), source.split(' ').collect());
        let fits = source[0] == file_system && (controller.is_empty() || lists(source.get(2)?));
        fits.then_some(Path::new(mount[4]).join(own?.strip_prefix(mount[3]).ok()?))
    }))
}
