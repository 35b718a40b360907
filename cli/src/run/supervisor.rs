//! The ranks' parent: starts them, signals them, and says how the job ended.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::sched_setaffinity;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getppid, setpgid, setsid};

use super::nodes::{Failure, Nodes};
use super::output::Output;
use super::plan::Plan;
use super::processes::{self, Ending};
use super::terminal::{Terminal, Witness};
use super::{Options, adopt_orphans, awaited_signals};

/// A crashing rank's sockets close before it can be reaped, so the ranks that fail because of it may be seen first.
/// Failures this close together are all reported.
const SETTLE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Phase {
    Running,
    Settling { until: Instant },
    Terminating { until: Instant },
    Killing,
}

struct Job {
    running: HashMap<Pid, u32>,
    failures: Vec<Failure>,
    phase: Phase,
    grace: Duration,
    keeps_going: bool,
    /// How many ranks were still running when the job was told to end.
    cut_short: usize,
    interrupted: bool,
    nodes: Option<Nodes>,
    /// On a terminal, the group that all ranks share. Otherwise each has its own.
    shared_group: Option<(Pid, Witness)>,
}

pub fn main(options: &Options, plan: &Plan, launcher: Pid, terminal: Option<Terminal>) -> Result<ExitCode> {
    let shared_group = leave_launchers_group(terminal)?;
    adopt_orphans()?;
    let nodes = (plan.nodes > 1).then(|| unguarded(launcher, || Nodes::join(plan))).transpose()?;
    tie_to_launcher(Signal::SIGCHLD)?;
    let signals = SignalFd::with_flags(&awaited_signals(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
        .context("cannot watch for signals with a signalfd")?;
    // Each rank takes two pipes here. The ranks get the user's own limit back.
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).context("cannot read RLIMIT_NOFILE")?;
    setrlimit(Resource::RLIMIT_NOFILE, descriptors.1, descriptors.1).context("cannot raise RLIMIT_NOFILE")?;

    let mut job = Job::new(options, nodes, shared_group);
    let mut output = Output::new(options.label, plan.ranks.len(), terminal);
    for rank in plan.ranks.clone() {
        match start(options, plan, rank, descriptors, terminal) {
            Ok(child) => {
                job.running.insert(Pid::from_raw(child.id() as i32), rank);
                output.add(rank, child);
            }
            Err(error) => {
                job.kill();
                drop(output);
                processes::kill_descendants(&[]);
                job.nodes.into_iter().for_each(|nodes| nodes.leave(true));
                return Ok(explain_failed_start(options, rank, &error, descriptors.1));
            }
        }
    }

    // Ranks that started after a signal to the group have not had it.
    awaited_signals().iter().for_each(|signal| _ = job.group_has_had(signal));

    let supervised = output.start().context("cannot start the thread that passes on output").and_then(|copier| {
        job.supervise(&signals, launcher)?;
        Ok(copier)
    });
    job.kill();
    processes::kill_descendants(&[]);
    job.nodes.take().into_iter().for_each(|nodes| nodes.leave(!job.running.is_empty()));
    let copier = supervised?;
    let copied = unguarded(launcher, || Ok(copier.finish()))?;
    let status = job.report();
    copied.context("some of the ranks' output was lost")?;
    Ok(status)
}

/// Out of that group, a SIGKILL for it spares the clean-up, and Ctrl-C arrives only once.
fn leave_launchers_group(terminal: Option<Terminal>) -> Result<Option<(Pid, Witness)>> {
    let Some(terminal) = terminal else {
        return setsid().map(|_| None).context("cannot give the job a session of its own");
    };
    let witness = Witness::start().context("cannot start the process that watches the job's signals")?;
    SigSet::from(Signal::SIGTTOU).thread_block()?;
    setpgid(Pid::this(), Pid::this()).context("cannot give the job's supervisor a process group of its own")?;
    Ok(Some((terminal.group, witness)))
}

/// Has the kernel send this signal when the launcher ends.
fn tie_to_launcher(signal: Signal) -> Result<()> {
    set_pdeathsig(signal).context("cannot watch for the launcher's end with PR_SET_PDEATHSIG")
}

/// For a wait while there are no ranks to clean up after: a signal, or the launcher's end, then ends this process.
fn unguarded<T>(launcher: Pid, wait: impl FnOnce() -> Result<T>) -> Result<T> {
    tie_to_launcher(Signal::SIGKILL)?;
    if getppid() != launcher {
        std::process::exit(1);
    }
    let fatal = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM]);
    fatal.thread_unblock()?;
    let outcome = wait();
    fatal.thread_block()?;
    outcome
}

fn start(
    options: &Options,
    plan: &Plan,
    rank: u32,
    descriptors: (u64, u64),
    terminal: Option<Terminal>,
) -> io::Result<Child> {
    let (supervisor, binding) = (Pid::this(), plan.binding(rank));
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]).envs(plan.environment(rank));
    // Linux's autogroups share the CPUs out by session, so ranks in one would each get a fraction of another program's
    // share. Ranks that may meet on a CPU stay together, because a yield does not reliably reach another session.
    let has_own_session = plan.are_apart && terminal.is_none();
    if !has_own_session {
        command.process_group(terminal.map_or(0, |terminal| terminal.group.as_raw()));
    }
    command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let prepare = move || {
        set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != supervisor {
            return Err(Errno::ESRCH.into());
        }
        has_own_session.then(setsid).transpose()?;
        if let Some(cpus) = &binding {
            sched_setaffinity(Pid::this(), cpus)?;
        }
        setrlimit(Resource::RLIMIT_NOFILE, descriptors.0, descriptors.1)?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` only makes system calls; it takes no lock and allocates nothing.
    unsafe { command.pre_exec(prepare) }.spawn()
}

fn explain_failed_start(options: &Options, rank: u32, error: &io::Error, descriptor_limit: u64) -> ExitCode {
    let advice = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EMFILE) => format!("; each rank takes 2 descriptors, and `ulimit -Hn` is {descriptor_limit}"),
        Some(Errno::EAGAIN) => "; raise `ulimit -u`, or the container's limit on pids".to_owned(),
        _ => String::new(),
    };
    complain!("nearwire run: cannot start {:?} as rank {rank}: {error}{advice}", options.command[0]);
    ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

impl Job {
    fn new(options: &Options, nodes: Option<Nodes>, shared_group: Option<(Pid, Witness)>) -> Self {
        Self {
            running: HashMap::new(),
            failures: Vec::new(),
            phase: Phase::Running,
            grace: options.grace,
            keeps_going: options.keep_going,
            cut_short: 0,
            interrupted: false,
            nodes,
            shared_group,
        }
    }

    /// Returns when every rank has ended, or the launcher has.
    fn supervise(&mut self, signals: &SignalFd, launcher: Pid) -> Result<()> {
        while !self.running.is_empty() && getppid() == launcher {
            while let Some(failure) = self.nodes.as_mut().and_then(Nodes::next_failure) {
                self.record(failure);
            }
            self.escalate();
            self.sleep(signals)?;
            while let Some(info) = signals.read_signal()? {
                self.forward(Signal::try_from(info.ssi_signo as i32)?);
            }
            while let Some((pid, ending)) = processes::reap() {
                self.note(pid, ending);
            }
        }
        Ok(())
    }

    fn sleep(&mut self, signals: &SignalFd) -> Result<()> {
        let mut timeout = match self.phase {
            Phase::Settling { until } | Phase::Terminating { until } => {
                PollTimeout::try_from(until.saturating_duration_since(Instant::now()) + Duration::from_millis(1))?
            }
            Phase::Running | Phase::Killing => PollTimeout::NONE,
        };
        let mut files = vec![PollFd::new(signals.as_fd(), PollFlags::POLLIN)];
        match self.nodes.as_mut().map(Nodes::arm) {
            Some(Some(news)) => files.push(PollFd::new(news, PollFlags::POLLIN)),
            Some(None) => timeout = PollTimeout::from(1u8),
            None => {}
        }
        match poll(&mut files, timeout) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn forward(&mut self, signal: Signal) {
        match signal {
            Signal::SIGCHLD => {}
            Signal::SIGINT if self.interrupted => self.signal(Signal::SIGKILL),
            // A needless SIGCONT does no harm, and it cancels a SIGTSTP that the witness has not yet been asked about.
            _ if signal != Signal::SIGCONT && self.group_has_had(signal) => drop(self.signal_own_groups(signal)),
            _ => self.signal(signal),
        }
        self.interrupted |= signal == Signal::SIGINT;
    }

    fn note(&mut self, pid: Pid, ending: Ending) {
        let Some(rank) = self.running.remove(&pid) else { return };
        let failure = Failure::Rank { rank, pid: pid.as_raw(), ending };
        if ending != Ending::Exited(0)
            && self.record(failure)
            && let Some(nodes) = &mut self.nodes
        {
            nodes.tell(failure);
        }
    }

    /// False for a failure that is known, or that comes of ending the job.
    fn record(&mut self, failure: Failure) -> bool {
        let counts = matches!(self.phase, Phase::Running | Phase::Settling { .. }) && !self.failures.contains(&failure);
        self.failures.extend(counts.then_some(failure));
        if counts && self.keeps_going && !self.interrupted && !self.running.is_empty() {
            complain!("nearwire run: {failure}. The other ranks go on");
        }
        counts
    }

    fn escalate(&mut self) {
        let now = Instant::now();
        match self.phase {
            Phase::Running if !self.failures.is_empty() && !self.keeps_going => {
                self.phase = Phase::Settling { until: now + SETTLE }
            }
            Phase::Settling { until } if now >= until => {
                self.cut_short = self.running.len();
                self.signal(Signal::SIGTERM);
                self.signal(Signal::SIGCONT);
                self.phase = Phase::Terminating { until: now + self.grace };
            }
            Phase::Terminating { until } if now >= until => self.kill(),
            _ => {}
        }
    }

    fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.phase = Phase::Killing;
    }

    fn group_has_had(&self, signal: Signal) -> bool {
        self.shared_group.as_ref().is_some_and(|(_, witness)| witness.has_seen(signal))
    }

    /// Signals the ranks and the rest of their process groups, which reaches the program behind a wrapper script.
    fn signal(&self, signal: Signal) {
        let mut sharers = self.signal_own_groups(signal);
        // That group also has the launcher, and the rest of its pipeline.
        if let Some((group, witness)) = &self.shared_group {
            sharers.extend(processes::descendants_in(*group).into_iter().filter(|&pid| pid != witness.pid));
        }
        sharers.into_iter().for_each(|pid| _ = kill(pid, signal));
    }

    /// Returns the other ranks, which are in the shared group.
    fn signal_own_groups(&self, signal: Signal) -> BTreeSet<Pid> {
        let shares = |&pid: &Pid| self.shared_group.as_ref().is_some_and(|(group, _)| getpgid(Some(pid)) == Ok(*group));
        let (sharers, others): (_, BTreeSet<_>) = self.running.keys().copied().partition(shares);
        for pid in others {
            // The rank may have left its group. If it has just ended instead, it will be reaped.
            let _ = killpg(pid, signal).or_else(|_| kill(pid, signal));
        }
        sharers
    }

    /// Names the ranks that failed. A rank that a signal killed is the likelier cause, so it gives the status.
    fn report(mut self) -> ExitCode {
        const LISTED: usize = 4;
        self.failures.sort_by_key(|failure| matches!(failure, Failure::Rank { ending: Ending::Exited(_), .. }));
        for failure in self.failures.iter().take(LISTED) {
            complain!("nearwire run: {failure}");
        }
        if self.failures.len() > LISTED {
            complain!("nearwire run: {} more failed with them", self.failures.len() - LISTED);
        }
        if self.cut_short > 0 {
            complain!("nearwire run: ended the {} still running", self.cut_short);
        }
        match self.failures.first() {
            Some(Failure::Rank { ending, .. }) => ending.status().into(),
            Some(Failure::Node(_)) => ExitCode::FAILURE,
            None => ExitCode::SUCCESS,
        }
    }
}
