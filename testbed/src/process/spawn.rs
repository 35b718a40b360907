//! Starting a rank.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::{Arc, Once};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

use super::channel::Channel;
use super::{Process, Test, command_for};
use crate::seccomp::{Filter, Verdict};
use crate::{Cgroup, DEADLINE, janitor};

/// Where a rank runs, if not beside the test. It lasts as long as its ranks.
pub(crate) trait Home: Send + Sync {
    /// Calls `fork` on a thread whose children are born here.
    fn give_birth(&self, fork: &mut (dyn FnMut() -> io::Result<Child> + Send)) -> io::Result<Child>;

    /// Finishes the move in the child. It runs between fork and exec, so it may only make system calls.
    fn settle(&self) -> nix::Result<()>;
}

/// How to start a rank.
///
/// A rank inherits no `NEARWIRE_` setting. Unless it runs on a node, it gets `NEARWIRE_INTERFACES=lo`.
#[derive(Clone)]
#[must_use]
pub struct Spawn {
    name: String,
    environment: Vec<(OsString, OsString)>,
    deadline: Duration,
    limits: Vec<(Resource, u64)>,
    cores: Option<CpuSet>,
    filter: Filter,
    cgroups: Vec<Cgroup>,
    home: Option<Arc<dyn Home>>,
}

impl Spawn {
    /// A rank beside the test, as the same user. `name` is its process name, and heads its output in a failure.
    pub fn new(name: impl Into<String>) -> Self {
        Self::at(None, name.into()).env("NEARWIRE_INTERFACES", "lo")
    }

    pub(crate) fn at(home: Option<Arc<dyn Home>>, name: String) -> Self {
        Self {
            name,
            environment: Vec::new(),
            deadline: DEADLINE,
            limits: Vec::new(),
            cores: None,
            filter: Filter::default(),
            cgroups: Vec::new(),
            home,
        }
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Sets how long each wait for this rank may take, instead of [`DEADLINE`].
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Sets a resource limit, both soft and hard.
    pub fn limit(mut self, resource: Resource, value: u64) -> Self {
        self.limits.push((resource, value));
        self
    }

    /// Confines the rank to the first `count` of the cores that the test may use.
    pub fn cores(mut self, count: usize) -> Self {
        let allowed = sched_getaffinity(Pid::this()).expect("read the test's cores");
        let mut cores = CpuSet::new();
        for core in (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).take(count) {
            cores.set(core).expect("a core in range");
        }
        self.cores = Some(cores);
        self
    }

    /// Puts the rank in `cgroup` before it starts.
    pub fn cgroup(mut self, cgroup: &Cgroup) -> Self {
        self.cgroups.push(cgroup.clone());
        self
    }

    /// Has a seccomp filter answer a system call, such as `libc::SYS_process_vm_readv`.
    pub fn seccomp(self, call: libc::c_long, verdict: Verdict) -> Self {
        self.seccomp_if(call, &[], verdict)
    }

    /// The same, only where each of these arguments, given by its index from 0, has its value.
    pub fn seccomp_if(mut self, call: libc::c_long, arguments: &[(u32, u32)], verdict: Verdict) -> Self {
        self.filter.add(call, arguments, verdict);
        self
    }

    /// Starts `body`: a function, or a closure that captures nothing. The rank exits with 0 when it returns, and
    /// with 101 if it panics.
    #[track_caller]
    pub fn run(self, body: fn(&mut Test)) -> Process {
        let command = command_for(&self.name, body);
        self.start(command)
    }

    /// As [`run`](Self::run), through a command that takes the test's program as its last argument. It must pass on its
    /// environment and its standard input.
    #[track_caller]
    pub fn run_under(self, wrapper: &[String], body: fn(&mut Test)) -> Process {
        let (direct, mut command) = (command_for(&self.name, body), Command::new(&wrapper[0]));
        command.args(&wrapper[1..]).arg(std::env::current_exe().expect("the test's program"));
        command.envs(direct.get_envs().filter_map(|(name, value)| Some((name, value?))));
        self.start(command)
    }

    /// Starts the compiled program at `path` instead of a function.
    #[track_caller]
    pub fn exec(self, path: impl AsRef<Path>, arguments: &[&str]) -> Process {
        let path = path.as_ref();
        // Opened here, because the rank's user may not be allowed into its directory.
        let program = File::open(path).unwrap_or_else(|error| panic!("cannot open {}: {error}", path.display()));
        let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
        command.arg0(path).args(arguments);
        self.start(command)
    }

    #[track_caller]
    fn start(self, mut command: Command) -> Process {
        allow_many_descriptors();
        let Self { name, environment, deadline, limits, cores, filter, cgroups, home } = self;
        let (ours, theirs) = UnixStream::pair().expect("make a rank's channel");
        ours.set_write_timeout(Some(deadline)).expect("set a deadline");
        let output = output_file();
        let share = || output.try_clone().expect("share a rank's output");
        command.stdin(OwnedFd::from(theirs)).stdout(share()).stderr(share()).process_group(0);
        for (variable, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"NEARWIRE_")) {
            command.env_remove(variable);
        }
        command.envs(environment);

        let surroundings = (cgroups.clone(), home.clone());
        let confine = move || {
            cgroups.iter().try_for_each(Cgroup::join)?;
            if let Some(home) = &home {
                home.settle()?;
            }
            for &(resource, value) in &limits {
                setrlimit(resource, value, value)?;
            }
            if let Some(cores) = &cores {
                sched_setaffinity(Pid::from_raw(0), cores)?;
            }
            Ok(filter.install()?)
        };
        // SAFETY: `confine` only makes system calls, on data prepared before the fork.
        unsafe { command.pre_exec(confine) };
        let child = janitor::adopt(|| match &surroundings.1 {
            Some(home) => home.give_birth(&mut || command.spawn()),
            None => command.spawn(),
        });
        let child = child.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Process::new(name, child, Channel::new(ours), output, deadline, Box::new(surroundings))
    }
}

/// A file rather than a pipe: it never blocks the rank, and needs no thread to drain it.
fn output_file() -> File {
    let file = memfd_create("output", MFdFlags::MFD_CLOEXEC).expect("make a rank's output file");
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND)).expect("set O_APPEND");
    file.into()
}

/// The test holds two descriptors a rank, and some tests have hundreds of ranks.
fn allow_many_descriptors() {
    static RAISED: Once = Once::new();
    RAISED.call_once(|| {
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).expect("read the descriptor limit");
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).expect("raise the descriptor limit");
    });
}
