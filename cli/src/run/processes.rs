//! Reaping processes, and finding those that a job leaves behind.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fmt, fs, iter, thread};

use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// How long to wait for a killed process, which may be stuck in a driver or have become another user's.
const KILL_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Exited(u8),
    Killed { signal: i32, core_dumped: bool },
}

impl Ending {
    /// The status that a shell would give.
    pub fn status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Killed { signal, .. } => 128 + signal as u8,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Killed { signal, core_dumped } => {
                let name = Signal::try_from(signal).map_or_else(|_| format!("signal {signal}"), |s| s.to_string());
                write!(f, "was killed by {name}{}", if core_dumped { " and dumped core" } else { "" })
            }
        }
    }
}

/// Collects one child that has ended, without waiting.
pub fn reap() -> Option<(Pid, Ending)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call. nix's wrapper would lose a child that a real-time signal killed.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    let ending = if libc::WIFSIGNALED(status) {
        Ending::Killed { signal: libc::WTERMSIG(status), core_dumped: libc::WCOREDUMP(status) }
    } else {
        Ending::Exited(libc::WEXITSTATUS(status) as u8)
    };
    (pid > 0).then_some((Pid::from_raw(pid), ending))
}

pub fn children() -> Vec<Pid> {
    all().into_iter().filter(|process| process.parent == Pid::this()).map(|process| process.pid).collect()
}

/// The descendants of this process that are in `group`.
pub fn descendants_in(group: Pid) -> Vec<Pid> {
    let all = all();
    let parents: HashMap<_, _> = all.iter().map(|process| (process.pid, process.parent)).collect();
    // The list is no snapshot, so pids that were used again could make a cycle.
    let ancestors = |pid| iter::successors(parents.get(&pid), |parent| parents.get(parent)).take(all.len());
    let members = all.iter().filter(|process| process.group == group).map(|process| process.pid);
    members.filter(|&pid| ancestors(pid).any(|&ancestor| ancestor == Pid::this())).collect()
}

pub fn is_stopped(pid: Pid) -> bool {
    read(pid.as_raw()).is_some_and(|process| process.is_stopped)
}

/// Kills the descendants of this process, which must be a subreaper: each death hands it the next generation.
pub fn kill_descendants(spared: &[Pid]) {
    let deadline = Instant::now() + KILL_DEADLINE;
    loop {
        while reap().is_some() {}
        let left: Vec<_> = children().into_iter().filter(|child| !spared.contains(child)).collect();
        let Some(first) = left.first() else { return };
        if Instant::now() > deadline {
            return complain!("nearwire run: {} processes outlived SIGKILL, such as pid {first}", left.len());
        }
        for pid in left {
            // One that is gone needs nothing more, and one that refuses is reported at the deadline.
            let _ = kill(pid, Signal::SIGKILL);
        }
        thread::sleep(Duration::from_millis(2));
    }
}

struct Process {
    pid: Pid,
    parent: Pid,
    group: Pid,
    is_stopped: bool,
}

fn all() -> Vec<Process> {
    // The /proc of another pid namespace gives these numbers to other processes.
    if fs::read_link("/proc/self").ok() != Some(Pid::this().to_string().into()) {
        return Vec::new();
    }
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| read(entry.file_name().to_str()?.parse().ok()?)).collect()
}

fn read(pid: i32) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The name comes first, in brackets, and may hold anything.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().take(3).collect();
    let [state, parent, group] = fields[..] else { return None };
    let [pid, parent, group] = [pid, parent.parse().ok()?, group.parse().ok()?].map(Pid::from_raw);
    Some(Process { pid, parent, group, is_stopped: state == "T" })
}
