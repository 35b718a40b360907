//! How another process on this node ended, as far as the kernel tells a process that is not its parent.

use std::{
    fs,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
};

use super::{Socket, host::kernel_file};

/// Fields of `/proc/PID/stat`, numbered as in proc(5).
const FLAGS: usize = 9;
const START_TIME: usize = 22;
const EXIT_CODE: usize = 52;
const PF_EXITING: u64 = 4;

/// A process, told from any later one that gets its pid. It holds no descriptor.
#[derive(Clone, Copy)]
pub(crate) struct Process {
    pub pid: i32,
    start_time: u64,
}

impl Process {
    /// `None` if /proc does not show it, or numbers the processes of another namespace.
    pub fn find(pid: i32) -> Option<Self> {
        let is_ours = fs::read_link("/proc/self").ok()?.to_str()? == std::process::id().to_string();
        let [start_time] = stat(pid, [START_TIME]).filter(|_| is_ours)?;
        Some(Self { pid, start_time })
    }

    /// Whether it has begun to exit, or /proc no longer shows it.
    pub fn is_gone(self) -> bool {
        stat(self.pid, [FLAGS, START_TIME])
            .is_none_or(|[flags, start]| flags & PF_EXITING != 0 || start != self.start_time)
    }

    /// Known from when it begins to exit until its parent reaps it.
    pub fn status_while_zombie(self) -> Option<ExitStatus> {
        let [flags, start_time, code] = stat(self.pid, [FLAGS, START_TIME, EXIT_CODE])?;
        // A reader who may not see the code is shown 0.
        (flags & PF_EXITING != 0 && start_time == self.start_time && code != 0)
            .then(|| ExitStatus::from_raw(code as i32))
    }
}

fn stat<const N: usize>(pid: i32, numbers: [usize; N]) -> Option<[u64; N]> {
    let text = kernel_file(format!("/proc/{pid}/stat"))?;
    // The second field is the name, in brackets, and may hold anything.
    let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
    let values: Option<Vec<u64>> = numbers.iter().map(|number| fields.get(number - 3)?.parse().ok()).collect();
    values?.try_into().ok()
}

/// How the process at the other end of a Unix socket ended, once it has been reaped. Only the newest kernels say.
pub(crate) fn status_once_reaped(socket: &Socket) -> Option<ExitStatus> {
    const SO_PEERPIDFD: libc::c_int = 77;
    const PIDFD_GET_INFO: u32 = 0xc040_ff0b;
    const PIDFD_INFO_EXIT: u64 = 8;

    #[repr(C)]
    #[derive(Default)]
    struct Info {
        mask: u64,
        unused: [u32; 13],
        exit_code: i32,
    }

    let (mut fd, mut len): (libc::c_int, _) = (-1, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes.
    if unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_PEERPIDFD, (&raw mut fd).cast(), &mut len) }
        != 0
    {
        return None;
    }
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    let pidfd = unsafe { OwnedFd::from_raw_fd(fd) };
    let mut info = Info { mask: PIDFD_INFO_EXIT, ..Info::default() };
    // SAFETY: the request names a size of 64 bytes, which is that of `Info`.
    let answered = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO as _, &raw mut info) } == 0;
    (answered && info.mask & PIDFD_INFO_EXIT != 0).then(|| ExitStatus::from_raw(info.exit_code))
}
