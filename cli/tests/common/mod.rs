//! Runs the `nearwire` command, with a deadline on every wait.
#![allow(dead_code, reason = "each test program uses a part")]

pub mod examples;

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

pub use nearwire_testbed::eventually;
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;

pub const NEARWIRE: &str = env!("CARGO_BIN_EXE_nearwire");
pub const DEADLINE: Duration = Duration::from_secs(120);

/// A program kept to loopback, with none of the caller's nearwire settings.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"NEARWIRE_")) {
        command.env_remove(name);
    }
    command.env("NEARWIRE_INTERFACES", "lo").stdin(Stdio::null());
    // Under nohup or in a background job these start out ignored, and a shell then cannot trap them.
    let restore = || {
        for ignored in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTSTP] {
            // SAFETY: this installs no handler.
            unsafe { signal(ignored, SigHandler::SigDfl) }?;
        }
        Ok(())
    };
    // SAFETY: `restore` only makes system calls.
    unsafe { command.pre_exec(restore) };
    command
}

/// The command, with these arguments split at spaces.
pub fn nearwire(arguments: &str) -> Command {
    let mut command = program(NEARWIRE);
    command.args(arguments.split_whitespace());
    command
}

/// A shell script in which `$0` is the command.
pub fn shell(script: &str) -> Command {
    let mut command = program("sh");
    command.args(["-c", script, NEARWIRE]);
    command
}

pub fn finish(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

/// The letter for the state of a process.
pub fn state(pid: &str) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

pub fn is_gone(pid: &str) -> bool {
    matches!(state(pid), None | Some('Z'))
}

#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn failed(self, status: i32, message: &str) -> Self {
        assert!(self.status == Some(status) && self.stderr.contains(message), "not {status}, {message:?}: {self:#?}");
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

/// A process that is killed when dropped.
pub struct Running {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { stdout: lines(child.stdout.take().unwrap()), stderr: lines(child.stderr.take().unwrap()), child }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn line(&self) -> String {
        match self.stdout.recv_timeout(DEADLINE) {
            Ok(line) => line.trim_end().to_owned(),
            Err(error) => panic!("no line came ({error}): {}", self.stderr.try_iter().collect::<String>()),
        }
    }

    pub fn finish(mut self) -> Finished {
        let (stdout, stderr) = (rest(&self.stdout), rest(&self.stderr));
        eventually("the command ends", || self.child.try_wait().unwrap().is_some());
        Finished { status: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lines(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    thread::spawn(move || {
        let (mut pipe, mut line) = (BufReader::new(pipe), String::new());
        while pipe.read_line(&mut line).unwrap() > 0 && sender.send(std::mem::take(&mut line)).is_ok() {}
    });
    receiver
}

fn rest(lines: &Receiver<String>) -> String {
    let mut text = String::new();
    loop {
        match lines.recv_timeout(DEADLINE) {
            Ok(line) => text += &line,
            Err(RecvTimeoutError::Disconnected) => return text,
            Err(RecvTimeoutError::Timeout) => panic!("the command's output stays open, after: {text}"),
        }
    }
}
