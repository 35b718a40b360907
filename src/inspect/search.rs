//! Finding endpoints through /proc.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use nix::{
    sched::{CloneFlags, setns},
    unistd::geteuid,
};

use super::{Snapshot, client::Question, service::NAME_PREFIX};
use crate::{Error, ErrorKind, Result, sys::host};

const PATIENCE: Duration = Duration::from_secs(5);
/// A stopped process answers nothing, and should not hold up a live view.
const PATIENCE_WHEN_STOPPED: Duration = Duration::from_millis(50);
/// Each open question takes a descriptor.
const QUESTIONS_AT_ONCE: usize = 128;

/// An endpoint, seen from outside.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sighting {
    /// Its process, in the caller's pid namespace; 0 if it has no id there.
    pub pid: u32,
    /// Tells it from every other endpoint, for as long as it is open.
    pub id: String,
    /// Its state, or why that could not be had.
    pub snapshot: Result<Snapshot>,
}

/// Every endpoint of this user on this node, in order of process id.
///
/// Asking one in another network namespace takes `CAP_SYS_ADMIN`; without it, the sighting holds an error.
///
/// # Errors
/// [`ErrorKind::System`] if /proc cannot be read.
pub fn node() -> Result<Vec<Sighting>> {
    let entries = fs::read_dir("/proc").map_err(|error| unreadable(&error))?;
    search(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()), true)
}

/// As [`node`], for these processes only.
pub fn processes(pids: &[u32]) -> Result<Vec<Sighting>> {
    let mut sightings = search(pids.iter().copied(), false)?;
    sightings.retain(|sighting| pids.contains(&sighting.pid));
    Ok(sightings)
}

fn unreadable(error: &io::Error) -> Error {
    Error::new(ErrorKind::System, format!("cannot look for endpoints in /proc: {error}")).caused_by(error)
}

struct Process {
    pid: u32,
    /// The id that it knows itself by, and puts in its sockets' names.
    inner_pid: u32,
    stopped: bool,
}

impl Process {
    /// `None` if it is gone or another user's.
    fn read(pid: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("").split_whitespace();
        (field("Uid:").nth(1)? == geteuid().to_string()).then(|| Self {
            pid,
            inner_pid: field("NSpid:").next_back().and_then(|pid| pid.parse().ok()).unwrap_or(pid),
            stopped: matches!(field("State:").next(), Some("T" | "t")),
        })
    }
}

/// An inspection socket, and the process that its name points to.
struct Candidate<'a> {
    name: String,
    owner: Option<&'a Process>,
}

fn search(pids: impl Iterator<Item = u32>, with_unowned: bool) -> Result<Vec<Sighting>> {
    let own = host::thread_directory();
    let here = fs::read_link(own.join("ns/net")).map_err(|error| unreadable(&error))?;
    let mut networks = BTreeMap::<PathBuf, Vec<Process>>::new();
    for process in pids.filter_map(Process::read) {
        // A process that is not dumpable hides its namespace.
        let network = fs::read_link(format!("/proc/{}/ns/net", process.pid)).unwrap_or_else(|_| here.clone());
        networks.entry(network).or_default().push(process);
    }

    let neighbours = networks.remove(&here).unwrap_or_default();
    let near = candidates(&own, &neighbours, with_unowned).map_err(|error| unreadable(&error))?;
    let mut sightings = ask(&near);
    for members in networks.values() {
        sightings.extend(members.iter().find_map(|member| visit(member.pid, members)).unwrap_or_default());
    }
    sightings.sort_by(|a, b| (a.pid, &a.id).cmp(&(b.pid, &b.id)));
    Ok(sightings)
}

/// The inspection sockets in the network namespace of the process or thread that has this directory in /proc.
fn candidates<'a>(directory: &Path, members: &'a [Process], with_unowned: bool) -> io::Result<Vec<Candidate<'a>>> {
    let table = fs::read(directory.join("net/unix"))?;
    let table = String::from_utf8_lossy(&table);
    let found = table.lines().filter_map(|line| {
        let name = line.split_once(" @")?.1;
        let (pid, random) = name.strip_prefix(NAME_PREFIX)?.split_once('-')?;
        let pid: u32 = pid.parse().ok().filter(|_| random.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
        let owner = members.iter().find(|member| member.inner_pid == pid);
        (with_unowned || owner.is_some()).then(|| (name, Candidate { name: name.to_owned(), owner }))
    });
    // The kernel may list a socket twice when the table changes during the read.
    Ok(found.collect::<BTreeMap<_, _>>().into_values().collect())
}

/// Asks the endpoints in the network namespace of `pid`. `None` if that process has ended.
fn visit(pid: u32, members: &[Process]) -> Option<Vec<Sighting>> {
    let directory = PathBuf::from(format!("/proc/{pid}"));
    let namespace = fs::File::open(directory.join("ns/net")).ok()?;
    let there = candidates(&directory, members, false).ok()?;
    if there.is_empty() {
        return Some(Vec::new());
    }
    let enter_and_ask = || io::Result::Ok(setns(namespace, CloneFlags::CLONE_NEWNET).map(|()| ask(&there))?);
    let asked = thread::scope(|scope| {
        let visitor = thread::Builder::new().spawn_scoped(scope, enter_and_ask)?;
        visitor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    Some(asked.unwrap_or_else(|error| {
        let message = format!("is in a network namespace that this process cannot enter ({error}); ask from inside it");
        there.iter().filter_map(|candidate| candidate.failed(Error::new(ErrorKind::System, &message))).collect()
    }))
}

fn ask(candidates: &[Candidate<'_>]) -> Vec<Sighting> {
    let mut sightings = Vec::new();
    for batch in candidates.chunks(QUESTIONS_AT_ONCE) {
        let questions: Vec<_> =
            batch.iter().map(|candidate| Question::ask(&candidate.name, candidate.patience())).collect();
        for (candidate, question) in batch.iter().zip(questions) {
            sightings.extend(match question.and_then(Question::answer) {
                Ok(answer) => answer.map(|(pid, snapshot)| candidate.sighting(pid, Ok(snapshot))),
                Err(error) => candidate.explain(&error).and_then(|error| candidate.failed(error)),
            });
        }
    }
    sightings
}

impl Candidate<'_> {
    fn is_stopped(&self) -> bool {
        self.owner.is_some_and(|owner| owner.stopped)
    }

    fn patience(&self) -> Duration {
        match self.owner {
            Some(owner) if !owner.stopped => PATIENCE,
            // Probably another user's, whose silence is not reported.
            None => PATIENCE / 10,
            Some(_) => PATIENCE_WHEN_STOPPED,
        }
    }

    /// `None` if the endpoint has closed since it was listed.
    fn explain(&self, error: &io::Error) -> Option<Error> {
        Some(match error.kind() {
            io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset => return None,
            io::ErrorKind::WouldBlock if self.is_stopped() => {
                Error::new(ErrorKind::TimedOut, "does not answer: the process is stopped, by a signal or a debugger")
            }
            io::ErrorKind::WouldBlock => {
                // It may have closed with the question unread.
                Question::ask(&self.name, PATIENCE).ok()?;
                Error::new(ErrorKind::TimedOut, "does not answer: the process is frozen, or starved of CPU")
            }
            _ => Error::new(ErrorKind::System, format!("cannot be asked: {error}")).caused_by(error),
        })
    }

    fn failed(&self, error: Error) -> Option<Sighting> {
        self.owner.map(|owner| self.sighting(owner.pid, Err(error)))
    }

    fn sighting(&self, pid: u32, snapshot: Result<Snapshot>) -> Sighting {
        Sighting { pid, id: self.name[NAME_PREFIX.len()..].to_owned(), snapshot }
    }
}
