//! `nearwire run`: starts the ranks of a job and sees them all end.
//!
//! A process cannot clean up after its own SIGKILL, so there are two. The one that the user started (this file) only
//! passes signals on. Its child, the supervisor, has a process group of its own and is the ranks' parent. Whichever of
//! the two outlives the other ends the job.

mod nodes;
mod output;
mod plan;
mod processes;
mod supervisor;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, raise, signal};
use nix::unistd::{ForkResult, Pid, fork};

use crate::units::parse_seconds;
use plan::Plan;
use processes::Ending;
use terminal::Terminal;

#[derive(clap::Args)]
pub struct Options {
    /// How many ranks to start on this node
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u32).range(1..=65_536))]
    ranks: u32,
    /// Bind each rank to a core of its own
    #[arg(long)]
    bind: bool,
    /// Bind each rank to this many CPUs
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    cpus_per_rank: Option<u16>,
    /// Start each line of output with its rank
    #[arg(long)]
    label: bool,
    /// When a rank fails, let the others go on
    #[arg(long)]
    keep_going: bool,
    /// After a rank fails, how long the others have between SIGTERM and SIGKILL
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = parse_seconds)]
    grace: Duration,
    /// How many nodes the job has; each needs one `run`, with the same -n, --root and NEARWIRE_KEY
    #[arg(long, value_name = "N", requires = "node", value_parser = value_parser!(u16).range(1..))]
    nodes: Option<u16>,
    /// Which node this is, from 0
    #[arg(long = "node-index", value_name = "INDEX", requires = "nodes")]
    node: Option<u16>,
    /// Where rank 0 listens, on node 0 [default: a free port; with --nodes, NEARWIRE_ROOT]
    #[arg(long, value_name = "HOST:PORT")]
    root: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// The signals that both processes keep blocked and wait for. All but SIGCHLD are passed on.
fn awaited_signals() -> SigSet {
    use Signal::*;
    SigSet::from_iter([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT])
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let plan = Plan::new(options)?;
    // SAFETY: this installs no handler. If SIGCHLD stayed ignored, the kernel would discard the ranks' statuses.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    awaited_signals().thread_block()?;
    adopt_orphans()?;
    // A shell may have started these before it became this program.
    let (launcher, terminal, bystanders) = (Pid::this(), Terminal::find(), processes::children());
    // SAFETY: this process has one thread, so the child may do whatever its parent could.
    match unsafe { fork() }.context("cannot start the job's supervisor")? {
        ForkResult::Child => supervisor::main(options, &plan, launcher, terminal),
        ForkResult::Parent { child } => relay_signals(child, terminal.is_some(), &bystanders),
    }
}

fn adopt_orphans() -> Result<()> {
    set_child_subreaper(true).context("cannot adopt the ranks' orphans with PR_SET_CHILD_SUBREAPER")
}

/// Lets the signal take its default effect on this process, which tells the shell what has happened to the job.
fn succumb_to(signal: Signal) -> nix::Result<()> {
    raise(signal)?;
    SigSet::from(signal).thread_unblock()?;
    SigSet::from(signal).thread_block()
}

fn relay_signals(supervisor: Pid, is_on_terminal: bool, bystanders: &[Pid]) -> Result<ExitCode> {
    let mut was_interrupted = false;
    loop {
        let signal = awaited_signals().wait()?;
        if signal != Signal::SIGCHLD {
            kill(supervisor, signal)?;
            was_interrupted |= signal == Signal::SIGINT;
            match signal {
                Signal::SIGTSTP if is_on_terminal => succumb_to(signal)?,
                // The kernel discards SIGTSTP in a group that no shell looks after.
                Signal::SIGTSTP => raise(Signal::SIGSTOP)?,
                _ => {}
            }
        }
        // A container's first process is also given other people's orphans.
        if let Some((_, ending)) = std::iter::from_fn(processes::reap).find(|&(pid, _)| pid == supervisor) {
            if let Ending::Killed { .. } = ending {
                processes::kill_descendants(bystanders);
                complain!("nearwire run: the job's supervisor {ending}, so the ranks were killed");
            }
            // A shell leaves its loop or its script only if Ctrl-C has killed the command.
            if is_on_terminal && was_interrupted && ending.status() == 128 + Signal::SIGINT as u8 {
                succumb_to(Signal::SIGINT)?;
            }
            return Ok(ending.status().into());
        }
    }
}
