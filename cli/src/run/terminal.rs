//! A job on a terminal. Its ranks stay in the process group that the shell has made for it, so the kernel treats them
//! as it does any job: they read and set the terminal in the foreground, and are stopped for that in the background.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{ForkResult, Pid, fork, getpgrp, getppid, tcgetpgrp};

use super::processes;

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// The witness answers at once, unless SIGSTOP has hit it.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Terminal {
    pub group: Pid,
    launcher: Pid,
    /// A job that ignores SIGTTOU may always write.
    minds_tostop: bool,
}

impl Terminal {
    /// The launcher's controlling terminal, if that is one of its standard streams.
    pub fn find() -> Option<Self> {
        let streams = [tcgetpgrp(io::stdin()), tcgetpgrp(io::stdout()), tcgetpgrp(io::stderr())];
        // A group that was made outside this pid namespace has no number here.
        let group = Some(getpgrp()).filter(|group| group.as_raw() > 0 && streams.iter().any(Result::is_ok))?;
        // SAFETY: zeros are a valid `sigaction`, which the call only fills.
        let handler = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGTTOU, std::ptr::null(), &mut action);
            action.sa_sigaction
        };
        Some(Self { group, launcher: Pid::this(), minds_tostop: handler != libc::SIG_IGN })
    }

    /// The supervisor writes for the job from outside its group. So it does what the kernel would under `stty tostop`.
    pub fn await_turn_to_write(self, file: BorrowedFd) {
        let must_wait = || {
            tcgetpgrp(file).is_ok_and(|foreground| foreground != self.group)
                && tcgetattr(file.as_fd()).is_ok_and(|modes| modes.local_flags.contains(LocalFlags::TOSTOP))
        };
        while self.minds_tostop && getppid() == self.launcher {
            // In this order, because `fg` hands the terminal over before it continues the job.
            let is_stopped = processes::is_stopped(self.launcher);
            if !must_wait() || (!is_stopped && killpg(self.group, Signal::SIGTTOU).is_err()) {
                return;
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }
}

/// A process of the job's group that keeps its signals pending. The launcher cannot tell whether a signal was sent to it
/// alone or to the group, as by Ctrl-C or `kill %1`. The witness can, so that no rank gets one twice.
pub struct Witness {
    pub pid: Pid,
    line: UnixStream,
}

impl Witness {
    /// The caller has one thread, and is still in the job's group.
    pub fn start() -> io::Result<Self> {
        let (line, mut own) = UnixStream::pair()?;
        line.set_read_timeout(Some(ANSWER_WITHIN))?;
        // SAFETY: this process has one thread, so the child may do whatever its parent could.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { pid: child, line });
        }
        drop(line);
        let mut signal = [0];
        while SigSet::all().thread_block().is_ok()
            && own.read_exact(&mut signal).is_ok()
            && own.write_all(&[Signal::try_from(i32::from(signal[0])).is_ok_and(take_pending).into()]).is_ok()
        {}
        std::process::exit(0)
    }

    /// Whether the group has had this signal since this was last asked.
    pub fn has_seen(&self, signal: Signal) -> bool {
        let (mut line, mut answer) = (&self.line, [0]);
        let asked = line.write_all(&[signal as u8]).and_then(|()| line.read_exact(&mut answer));
        // A late answer would be taken for the next question's.
        asked.inspect_err(|_| drop(line.shutdown(std::net::Shutdown::Both))).is_ok() && answer == [1]
    }
}

fn take_pending(signal: Signal) -> bool {
    let no_time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel only reads the set and the time.
    unsafe { libc::sigtimedwait(SigSet::from(signal).as_ref(), std::ptr::null_mut(), &no_time) > 0 }
}
