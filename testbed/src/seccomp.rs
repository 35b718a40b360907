//! Seccomp filters, like a container runtime's.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter, sock_fprog};
use nix::errno::Errno;

/// What happens to a process that makes a filtered call.
#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    /// The call fails with this `errno`. With 0 it does nothing, and seems to succeed.
    Fail(i32),
    /// The process dies of SIGSYS, which shows that the call was made.
    Kill,
}

/// Filters `call` in every thread of this process from now on. [`Spawn::seccomp`](crate::Spawn::seccomp) does so
/// from the start.
pub fn install(call: c_long, verdict: Verdict) {
    let mut filter = Filter::default();
    filter.add(call, &[], verdict);
    filter.install().expect("install a seccomp filter");
}

#[derive(Clone, Default)]
pub(crate) struct Filter(Vec<sock_filter>);

impl Filter {
    pub(crate) fn add(&mut self, call: c_long, arguments: &[(u32, u32)], verdict: Verdict) {
        let action = match verdict {
            Verdict::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
            Verdict::Kill => libc::SECCOMP_RET_KILL_PROCESS,
        };
        let instruction = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
        self.0.pop(); // the closing "allow" of the rules so far
        // The call's number is at offset 0 of what a filter sees, and the low halves of its arguments start at 16.
        let words =
            [(0, call as u32)].into_iter().chain(arguments.iter().map(|&(index, value)| (16 + 8 * index, value)));
        for ((offset, value), later) in words.zip((0..=arguments.len() as u8).rev()) {
            self.0.push(instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0));
            self.0.push(instruction(BPF_JMP | BPF_JEQ | BPF_K, value, 2 * later + 1));
        }
        self.0.extend([action, libc::SECCOMP_RET_ALLOW].map(|action| instruction(BPF_RET | BPF_K, action, 0)));
    }

    /// Allocates nothing, so it may run between fork and exec.
    pub(crate) fn install(&self) -> nix::Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        nix::sys::prctl::set_no_new_privs()?;
        let program = sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
        // SAFETY: the kernel only reads `program` and the instructions, which outlive the call.
        Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) }).map(drop)
    }
}
