//! Tries each way of sharing memory.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::{FromRawFd, RawFd};
use std::path::Path;

use nearwire::Config;
use nearwire::internals::settings::shm_dir;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::libc;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, SysconfVar, fork, mkstemp, sysconf, unlink};

use super::finding::Finding;
use crate::units::bytes;

/// The library's bounds on the shared memory that an endpoint creates: for itself, and for each local peer.
const EACH_ENDPOINT: u64 = 2 << 20;
const EACH_PEER: u64 = 16 << 10;

/// Stands for the death of the process that made an attempt.
const KILLED: Errno = Errno::EOWNERDEAD;

/// The most that a job takes, when every rank talks to every other.
pub fn needed(ranks: u64) -> u64 {
    let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(0) as u64;
    ranks * (EACH_ENDPOINT + (ranks - 1) * EACH_PEER.max(page))
}

pub fn directory(config: &Config, ranks: u64) -> Finding {
    let Some(path) = shm_dir(config) else { return Finding::ok("not used, as NEARWIRE_SHM_DIR says") };
    let (shown, need) = (path.display(), needed(ranks));
    let size = need.next_power_of_two().max(256 << 20) >> 20;
    let lacking = |problem: String| {
        Finding::warning(format!("{problem}\nlinks fall back to memfd, or to TCP between network namespaces"))
            .fix(format!("Docker: docker run --shm-size={size}m"))
            .fix(format!("Kubernetes: mount `emptyDir: {{medium: Memory, sizeLimit: {size}Mi}}` at {shown}"))
    };
    let filesystem = match statfs(path) {
        Ok(filesystem) => filesystem,
        Err(error) => {
            return lacking(format!("{shown}: {}", error.desc()))
                .fix(format!("host: mkdir -p {shown} && mount -t tmpfs -o size={size}m tmpfs {shown}"));
        }
    };
    let block = filesystem.block_size() as u64;
    let (total, free) = (filesystem.blocks() * block, filesystem.blocks_available() * block);
    // A tmpfs without a limit reports no blocks at all.
    let space = if total == 0 {
        "has no size limit".to_owned()
    } else {
        format!("has {} free of {}", bytes(free), bytes(total))
    };
    let state = format!("{shown} {space}; {ranks} ranks take up to {}", bytes(need));
    let remount = format!("host: mount -o remount,rw,size={}m {shown}", size + ((total - free) >> 20));
    match create_in(path).and_then(|file| reserve(&file)) {
        Err(Errno::EACCES) => Finding::warning(format!("{shown} is not writable by this user"))
            .fix(format!("chmod 1777 {shown}"))
            .fix("NEARWIRE_SHM_DIR=DIRECTORY, on a tmpfs that this user can write"),
        Err(Errno::EFBIG) => file_size_limit(),
        Err(error) => lacking(format!("{state}, and reserving a file failed: {}", error.desc())).fix(remount),
        Ok(()) if total > 0 && free < need => lacking(state).fix(remount),
        Ok(()) if filesystem.filesystem_type() != TMPFS_MAGIC => {
            Finding::warning(format!("{shown} is not a tmpfs, so messages may be written to disk"))
                .fix("NEARWIRE_SHM_DIR=DIRECTORY, on a tmpfs")
        }
        Ok(()) => Finding::ok(state),
    }
}

fn create_in(directory: &Path) -> nix::Result<File> {
    let (file, path) = mkstemp(&directory.join("doctor-of-nearwire-XXXXXX"))?;
    // Somebody who wipes the directory may have been quicker.
    let _ = unlink(&path);
    Ok(file.into())
}

fn reserve(file: &File) -> nix::Result<()> {
    // Going past this limit would raise SIGXFSZ.
    if getrlimit(Resource::RLIMIT_FSIZE)?.0 < EACH_ENDPOINT {
        return Err(Errno::EFBIG);
    }
    fallocate(file, FallocateFlags::empty(), 0, EACH_PEER as i64)
}

fn file_size_limit() -> Finding {
    Finding::warning(format!("the limit on file size is under the {} that an endpoint may share", bytes(EACH_ENDPOINT)))
        .fix("ulimit -f unlimited")
}

pub fn memfd() -> Finding {
    let attempt = || {
        let file = match create_memfd(libc::MFD_NOEXEC_SEAL) {
            Err(Errno::EINVAL) => create_memfd(0),
            created => created,
        }?;
        reserve(&file)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW))
    };
    match in_child(|| attempt().map(drop)) {
        Ok(()) => Finding::ok("created, reserved and sealed"),
        Err(Errno::EFBIG) => file_size_limit(),
        Err(KILLED) => Finding::failure("a process that uses one is killed, probably by a seccomp filter")
            .fix("allow memfd_create, fallocate and fcntl in the seccomp profile"),
        Err(error) => Finding::warning(format!("{}; when /dev/shm fails, links fall back to TCP", error.desc()))
            .fix("allow memfd_create, fallocate and fcntl in the seccomp profile, on Linux 3.17 or later"),
    }
}

/// By its number, because glibc has no function for it before 2.27.
fn create_memfd(flags: libc::c_uint) -> nix::Result<File> {
    let flags = flags | libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the kernel only reads the name.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_memfd_create, c"nearwire-doctor".as_ptr(), flags) })?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd as RawFd) })
}

pub fn cross_memory_attach() -> Finding {
    let (parent, text) = (Pid::this(), *b"nearwire");
    // A child reads its parent, because Yama would allow the reverse even where it keeps two ranks apart.
    let outcome = in_child(|| {
        let (mut copy, remote) = ([0; 8], RemoteIoVec { base: text.as_ptr().addr(), len: text.len() });
        process_vm_readv(parent, &mut [IoSliceMut::new(&mut copy)], &[remote])?;
        if copy == text { Ok(()) } else { Err(Errno::EIO) }
    });
    let Err(error) = outcome else { return Finding::ok("one process read another's memory") };
    if error == KILLED {
        return Finding::warning("a process that calls process_vm_readv is killed, probably by a seccomp filter")
            .fix("NEARWIRE_CROSS_MEMORY=off, so that the call is never made");
    }
    let finding = Finding::warning(format!(
        "process_vm_readv: {}\nlarge messages are copied through shared memory, which needs the sender's help",
        error.desc()
    ));
    match super::read_number("/proc/sys/kernel/yama/ptrace_scope") {
        Some(1..) => finding.fix("sysctl kernel.yama.ptrace_scope=0, which lets any process of a user read the others"),
        _ => finding.fix("allow process_vm_readv in the seccomp profile, or: docker run --cap-add=SYS_PTRACE"),
    }
}

/// Runs `attempt` where a seccomp filter that kills does no harm. Call it before any thread has started.
fn in_child(attempt: impl FnOnce() -> nix::Result<()>) -> nix::Result<()> {
    // SAFETY: this installs no handler. If SIGCHLD stayed ignored, the kernel would discard the child's status.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    // SAFETY: this process has one thread, and the child only runs `attempt`.
    match unsafe { fork() }? {
        // SAFETY: `_exit` is always safe to call, and runs none of the parent's exit handlers.
        ForkResult::Child => unsafe { libc::_exit(attempt().map_or_else(|error| error as i32, |()| 0)) },
        ForkResult::Parent { child } => match waitpid(child, None)? {
            WaitStatus::Exited(_, 0) => Ok(()),
            WaitStatus::Exited(_, error) => Err(Errno::from_raw(error)),
            _ => Err(KILLED),
        },
    }
}
