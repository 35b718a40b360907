//! One process a test binary, which outlives it just long enough to clean up.
//!
//! It learns of each rank's process group and each cgroup. When its socket closes, however the test ended, it kills
//! the groups and removes the cgroups that are still on its list. Namespaces have no names, so they need nothing.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::{LazyLock, Mutex};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::process::command_for;
use crate::waiting::poll_for;
use crate::{DEADLINE, Test};

static JANITOR: LazyLock<Mutex<(UnixStream, Child)>> = LazyLock::new(|| {
    let (ours, theirs) = UnixStream::pair().expect("make the janitor's channel");
    let mut command = command_for("janitor", sweep_after);
    // In a group of its own, so that a signal for the test's group spares it.
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    Mutex::new((ours, command.spawn().expect("start the janitor")))
});

fn tell(line: String) {
    let mut janitor = JANITOR.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let _ = janitor.0.write_all((line + "\n").as_bytes());
}

/// Starts a process that leads its own group, and lists the group.
pub(crate) fn adopt(start: impl FnOnce() -> io::Result<Child>) -> io::Result<Child> {
    LazyLock::force(&JANITOR);
    start().inspect(|child| tell(format!("+{}", child.id())))
}

pub(crate) fn forget_group(leader: u32) {
    tell(format!("-{leader}"));
}

pub(crate) fn adopt_cgroup(directory: &Path) {
    tell(format!("+{}", directory.display()));
}

/// Removes a cgroup, as soon as the processes that were killed in it are gone.
pub(crate) fn remove_cgroup(directory: &Path) {
    poll_for(DEADLINE, || (std::fs::remove_dir(directory).is_ok() || !directory.exists()).then_some(()));
}

fn sweep_after(test: &mut Test) {
    let mut listed = BTreeSet::new();
    while let Some(line) = test.until_closed() {
        match line.split_at(1) {
            ("+", item) => listed.insert(item.to_owned()),
            (_, item) => listed.remove(item),
        };
    }
    for leader in listed.iter().filter_map(|item| item.parse().ok()) {
        let _ = killpg(Pid::from_raw(leader), Signal::SIGKILL);
    }
    for directory in listed.iter().filter(|item| item.starts_with('/')) {
        remove_cgroup(Path::new(directory));
    }
}
