//! The test's side of a running rank.

use std::fmt::{Debug, Display};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::str::FromStr;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use super::channel::{Channel, Closed};
use crate::janitor;
use crate::waiting::poll_for;

/// A running rank.
///
/// Dropping it kills the rank and all that it forked, and prints its output if the test is failing. A rank that has
/// ended stays a zombie until then, so its pid cannot come to mean another process.
#[must_use = "dropping a rank kills it"]
pub struct Process {
    name: String,
    child: Child,
    channel: Channel,
    output: File,
    deadline: Duration,
    /// Its node and cgroups, which cannot be taken down before it is reaped.
    _surroundings: Box<dyn Send + Sync>,
}

impl Process {
    pub(super) fn new(
        name: String,
        child: Child,
        channel: Channel,
        output: File,
        deadline: Duration,
        surroundings: Box<dyn Send + Sync>,
    ) -> Self {
        Self { name, child, channel, output, deadline, _surroundings: surroundings }
    }

    /// The rank's pid, as the test sees it.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.pid() as i32)
    }

    /// Sends a line, for [`Test::hear`](crate::Test::hear).
    #[track_caller]
    pub fn say(&mut self, line: impl Display) {
        if let Err(errno) = self.channel.send(&line) {
            panic!("cannot say \"{line}\" to {} ({}): {errno}", self.name, self.ending());
        }
    }

    /// Waits for the next line of [`Test::say`](crate::Test::say).
    #[track_caller]
    pub fn hear(&mut self) -> String {
        let Some(line) = self.hear_within(self.deadline) else {
            panic!("{} said nothing for {:?}", self.name, self.deadline)
        };
        line
    }

    /// The next line, or `None` if none comes within `limit`. Panics if the rank has ended.
    #[track_caller]
    pub fn hear_within(&mut self, limit: Duration) -> Option<String> {
        match self.channel.receive(limit) {
            Ok(line) => line,
            Err(Closed) => panic!("{} ended ({}) when it should have spoken", self.name, self.ending()),
        }
    }

    /// Waits for a line and parses it.
    #[track_caller]
    pub fn read<T: FromStr<Err: Debug>>(&mut self) -> T {
        let line = self.hear();
        match line.parse() {
            Ok(value) => value,
            Err(error) => panic!("cannot parse {line:?} from {}: {error:?}", self.name),
        }
    }

    /// Waits for a line, which must be `line`.
    #[track_caller]
    pub fn expect(&mut self, line: &str) {
        assert_eq!(self.hear(), line, "from {}", self.name);
    }

    /// Sends a line and waits for the answer.
    #[track_caller]
    pub fn ask(&mut self, line: impl Display) -> String {
        self.say(line);
        self.hear()
    }

    /// Waits until the rank has read all that it was told, and its main thread sleeps in a system call.
    #[track_caller]
    pub fn await_blocked(&self) {
        let sleeps =
            || std::fs::read_to_string(format!("/proc/{}/stat", self.pid())).is_ok_and(|stat| stat.contains(") S "));
        let blocked = poll_for(self.deadline, || (!self.channel.is_backed_up() && sleeps()).then_some(()));
        assert!(blocked.is_some(), "{} never blocked ({})", self.name, self.ending());
    }

    /// All that the rank has written to standard output and standard error so far.
    pub fn output(&self) -> String {
        let mut bytes = vec![0; self.output.metadata().expect("measure a rank's output").len() as usize];
        self.output.read_exact_at(&mut bytes, 0).expect("read a rank's output");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Waits until the output contains `text`, and returns the first line that does.
    #[track_caller]
    pub fn await_output(&self, text: &str) -> String {
        let find = || {
            let output = self.output();
            let line = output.split_inclusive('\n').find(|line| line.contains(text))?;
            line.strip_suffix('\n').map(String::from)
        };
        let Some(line) = poll_for(self.deadline, find) else { panic!("{} never wrote {text:?}", self.name) };
        line
    }

    /// Sends a signal to the rank alone, not to what it forked.
    pub fn signal(&self, signal: Signal) {
        kill(self.id(), signal).expect("signal a rank");
    }

    /// Sends SIGKILL and waits for the end.
    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.wait();
    }

    /// Sends SIGSTOP and waits until every thread has stopped.
    #[track_caller]
    pub fn stop(&self) {
        self.signal(Signal::SIGSTOP);
        let stopped = poll_for(self.deadline, || self.peek(WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED));
        assert!(matches!(stopped, Some(WaitStatus::Stopped(..))), "{} did not stop: {stopped:?}", self.name);
    }

    /// Continues a stopped rank.
    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// How the rank ended, or `None` while it lives.
    pub fn status(&self) -> Option<ExitStatus> {
        match self.peek(WaitPidFlag::WEXITED)? {
            WaitStatus::Exited(_, code) => Some(ExitStatus::from_raw(code << 8)),
            WaitStatus::Signaled(_, signal, _) => Some(ExitStatus::from_raw(signal as i32)),
            _ => None,
        }
    }

    /// Waits for the rank to end, in any way.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let Some(status) = poll_for(self.deadline, || self.status()) else {
            panic!("{} did not end within {:?}", self.name, self.deadline)
        };
        status
    }

    /// Waits for the rank to end, which it must do with status 0, and returns its output.
    #[track_caller]
    pub fn finish(mut self) -> String {
        let status = self.wait();
        assert!(status.success(), "{} ended with {status}", self.name);
        self.output()
    }

    /// How many descriptors the rank has open.
    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.pid())).expect("list a rank's descriptors").count()
    }

    /// A number from `/proc/PID/status`, such as `Threads`, or `VmHWM` in KiB.
    pub fn figure(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("read a rank's status");
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.and_then(|value| value.split_whitespace().next()?.parse().ok()).expect("a field that holds a number")
    }

    fn peek(&self, changes: WaitPidFlag) -> Option<WaitStatus> {
        let status = waitid(Id::Pid(self.id()), changes | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT);
        Some(status.expect("wait for a rank")).filter(|status| *status != WaitStatus::StillAlive)
    }

    fn ending(&self) -> String {
        poll_for(Duration::from_secs(1), || self.status()).map_or("still running".into(), |status| status.to_string())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let output = self.output();
            if !output.is_empty() {
                eprintln!("---- output of {} (pid {}) ----\n{}", self.name, self.pid(), output.trim_end());
            }
        }
        let _ = killpg(self.id(), Signal::SIGKILL);
        let _ = self.child.kill();
        janitor::forget_group(self.pid());
        let _ = self.child.wait();
    }
}
