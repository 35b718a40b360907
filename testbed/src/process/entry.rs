//! The rank's side: how a copy of the test binary finds its function, and talks to the test.
//!
//! The function is named by its distance from one of ours, which is the same in every copy of the binary. It runs
//! from a constructor, before `main`. So it needs no registration and no particular harness, it has the process to
//! itself, and the Rust runtime has not yet set SIGPIPE to be ignored.

use std::fmt::{Debug, Display};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

use super::channel::{Channel, Closed};

const BODY: &str = "TESTBED_BODY";

/// A rank's line to the test that started it. The rank exits if it waits for a test that has ended.
pub struct Test(Channel);

impl Test {
    /// Sends a line, for [`Process::hear`](crate::Process::hear).
    pub fn say(&mut self, line: impl Display) {
        if self.0.send(line).is_err() {
            orphaned();
        }
    }

    /// Waits for the next line of [`Process::say`](crate::Process::say).
    pub fn hear(&mut self) -> String {
        self.until_closed().unwrap_or_else(|| orphaned())
    }

    /// The next line, if it is already here.
    pub fn try_hear(&mut self) -> Option<String> {
        self.0.receive(Duration::ZERO).unwrap_or_else(|Closed| orphaned())
    }

    /// Waits for a line and parses it.
    #[track_caller]
    pub fn read<T: FromStr<Err: Debug>>(&mut self) -> T {
        let line = self.hear();
        line.parse().unwrap_or_else(|error| panic!("cannot parse the test's line {line:?}: {error:?}"))
    }

    /// Waits for a line, which must be `line`.
    #[track_caller]
    pub fn expect(&mut self, line: &str) {
        assert_eq!(self.hear(), line, "the test is out of step");
    }

    /// Does nothing until the rank is killed.
    pub fn idle(&mut self) -> ! {
        loop {
            self.hear();
        }
    }

    pub(crate) fn until_closed(&mut self) -> Option<String> {
        self.0.receive(Duration::MAX).ok().flatten()
    }
}

fn orphaned() -> ! {
    eprintln!("the test has ended");
    std::process::exit(102)
}

/// A command that runs `body`. Its standard input must be the rank's end of a socket pair.
pub(crate) fn command_for(name: &str, body: fn(&mut Test)) -> Command {
    // The link works for a user who may not enter the build directory, and after the binary has been rebuilt.
    let mut command = Command::new("/proc/self/exe");
    let distance = (body as usize).wrapping_sub(anchor());
    command.arg0(name).env(BODY, format!("{distance} {name}"));
    command
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = run_body_if_asked;

fn anchor() -> usize {
    &raw const CONSTRUCTOR as usize
}

extern "C" fn run_body_if_asked() {
    let Ok(request) = std::env::var(BODY) else { return };
    // SAFETY: `main` has not begun, so there is no other thread.
    unsafe { std::env::remove_var(BODY) };
    let (distance, name) = request.split_once(' ').expect("a distance and a name");
    let address = anchor().wrapping_add(distance.parse().expect("a distance"));
    // SAFETY: `command_for` measured the distance to a function of this type in this same binary.
    let body = unsafe { std::mem::transmute::<usize, fn(&mut Test)>(address) };
    nix::sys::prctl::set_name(&std::ffi::CString::new(name).expect("a name")).expect("name the process");
    // SAFETY: standard input is the socket made for this rank. It is never closed, so nothing else can come to own it.
    let mut test = Test(Channel::new(unsafe { UnixStream::from_raw_fd(0) }));
    let passed = catch_unwind(AssertUnwindSafe(|| body(&mut test))).is_ok();
    std::process::exit(if passed { 0 } else { 101 })
}
