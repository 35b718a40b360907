//! Holding a rank just before a chosen system call, so that a test can act at an exact step of a protocol.

use std::time::Duration;

use nix::sys::ptrace::{self, Options};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::{Process, Spawn, Test, skip};

/// A tracer that holds one thread of a rank. The rank's other threads go on. Dropping it lets the thread go.
pub struct Trap {
    tracer: Process,
    sprung: bool,
}

impl Trap {
    /// Lets a tracer without root attach to the calling rank where Yama is on.
    pub fn allow() {
        // SAFETY: the call takes no pointer. It fails, harmlessly, where there is no Yama.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY, 0, 0, 0) };
    }

    /// Lets `rank` make `passes` more of the system calls in `calls`, in any thread, and holds it before the next.
    /// [Skips](skip) the test where tracing is forbidden.
    pub fn set(rank: &Process, calls: &[libc::c_long], passes: usize) -> Option<Self> {
        let mut tracer = Spawn::new("tracer").run(trace);
        tracer.say(rank.pid());
        tracer.say(calls.iter().map(|call| format!("{call} ")).collect::<String>());
        match tracer.ask(passes).as_str() {
            "set" => Some(Self { tracer, sprung: false }),
            refusal => {
                skip(format_args!("cannot trace a rank: {refusal}"));
                None
            }
        }
    }

    /// Whether a thread is being held.
    pub fn has_sprung(&mut self) -> bool {
        self.sprung = self.sprung || self.tracer.hear_within(Duration::ZERO).is_some();
        self.sprung
    }
}

fn trace(test: &mut Test) {
    let pid: u32 = test.read();
    let calls: Vec<u64> = test.hear().split_whitespace().map(|call| call.parse().expect("a number")).collect();
    let mut passes = Some(test.read::<usize>());
    for task in std::fs::read_dir(format!("/proc/{pid}/task")).expect("list threads").flatten() {
        let thread = Pid::from_raw(task.file_name().to_string_lossy().parse().expect("a thread id"));
        let options = Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACECLONE;
        if let Err(errno) = ptrace::seize(thread, options).and_then(|()| ptrace::interrupt(thread)) {
            return test.say(errno);
        }
    }
    test.say("set");
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::__WALL)) {
        let (thread, signal) = match status {
            WaitStatus::PtraceSyscall(thread) if entering(thread).is_some_and(|call| calls.contains(&call)) => {
                let due = passes == Some(0);
                passes = passes.and_then(|left| left.checked_sub(1));
                if due {
                    test.say("sprung");
                    continue;
                }
                (thread, None)
            }
            WaitStatus::PtraceSyscall(thread) | WaitStatus::PtraceEvent(thread, ..) => (thread, None),
            WaitStatus::Stopped(thread, signal) => (thread, Some(signal)),
            _ => continue,
        };
        // It fails only if the thread has just been killed.
        let _ = ptrace::syscall(thread, signal);
    }
    test.idle()
}

/// The number of the call that a stopped thread is about to make, unless it is leaving one.
fn entering(thread: Pid) -> Option<u64> {
    const GET_SYSCALL_INFO: usize = 0x420e;
    const ENTRY: u8 = 1;
    // The start of `struct ptrace_syscall_info`: the kind of stop in its first byte, the number in its fourth word.
    let mut info = [0u64; 4];
    // SAFETY: the kernel writes no more than the size that it is given.
    unsafe { libc::syscall(libc::SYS_ptrace, GET_SYSCALL_INFO, thread.as_raw(), size_of_val(&info), &raw mut info) };
    (info[0].to_ne_bytes()[0] == ENTRY).then_some(info[3])
}
