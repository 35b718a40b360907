//! A node's mounts. Everything here runs on a thread inside the node's own mount namespace.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::CloneFlags;
use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};

use super::namespace::Namespace;

/// The state of a node's /dev/shm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shm {
    /// Empty, with room for this many bytes.
    Size(u64),
    /// 1 MiB, all taken by a file of root's.
    Full,
    /// Mounted read-only.
    ReadOnly,
    /// There is no such directory.
    Missing,
}

pub(super) const FILLER: &str = "filler";
const NONE: Option<&str> = None;

/// Moves the calling thread, which is already in the node's network, to a new mount namespace.
pub(super) fn create() -> Namespace {
    let namespace = Namespace::create(CloneFlags::CLONE_NEWNS, "mnt").expect("make a mount namespace");
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).expect("keep mounts from the machine");
    // A sysfs shows the interfaces of whoever mounted it.
    let cgroups = copy_of("/sys/fs/cgroup");
    mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), NONE).expect("mount /sys");
    attach(&cgroups, "/sys/fs/cgroup");
    tmpfs("/run", MsFlags::empty(), 1 << 20);
    namespace
}

pub(super) fn mount_proc() -> nix::Result<()> {
    mount(Some("proc"), "/proc", Some("proc"), MsFlags::empty(), NONE)
}

pub(super) fn mount_shm(shm: Shm) {
    match shm {
        Shm::Size(bytes) => tmpfs("/dev/shm", MsFlags::empty(), bytes),
        Shm::ReadOnly => tmpfs("/dev/shm", MsFlags::MS_RDONLY, 1 << 20),
        Shm::Full => {
            tmpfs("/dev/shm", MsFlags::empty(), 1 << 20);
            fill_shm();
        }
        Shm::Missing => {
            mount(Some("tmpfs"), "/dev", Some("tmpfs"), MsFlags::empty(), Some("mode=755")).expect("mount /dev");
            umask(Mode::empty());
            for (path, minor) in [("/dev/null", 3), ("/dev/zero", 5), ("/dev/urandom", 9)] {
                mknod(path, SFlag::S_IFCHR, Mode::from_bits_truncate(0o666), makedev(1, minor)).expect("make a device");
            }
        }
    }
}

pub(super) fn fill_shm() {
    let mut file = File::options().create(true).append(true).open(format!("/dev/shm/{FILLER}")).expect("make a filler");
    let error = std::iter::repeat_with(|| file.write_all(&[0; 1 << 16])).find_map(Result::err).expect("an error");
    assert_eq!(error.kind(), ErrorKind::StorageFull);
}

pub(super) fn replace_file(path: &str, text: &str) {
    let source = format!("/run/{}", path.replace('/', "_"));
    fs::write(&source, text).expect("write a node's file");
    attach(&copy_of(&source), path);
}

pub(super) fn reveal(directory: &Path) {
    let is_closed = |path: &&Path| fs::metadata(path).expect("a directory to reveal").mode() & 0o001 == 0;
    let Some(closed) = directory.ancestors().skip(1).filter(is_closed).last() else { return };
    let text = |path: &Path| path.to_str().expect("a path in UTF-8").to_owned();
    let tree = copy_of(&text(directory));
    tmpfs(&text(closed), MsFlags::empty(), 1 << 20);
    umask(Mode::from_bits_truncate(0o022));
    fs::create_dir_all(directory).expect("make a mount point");
    attach(&tree, &text(directory));
}

fn tmpfs(target: &str, flags: MsFlags, bytes: u64) {
    let options = format!("mode=1777,size={bytes}");
    mount(Some("tmpfs"), target, Some("tmpfs"), flags, Some(options.as_str())).expect("mount a tmpfs");
}

/// A loose copy of the mounts at `path`, which can be attached in any namespace.
pub(super) fn copy_of(path: &str) -> OwnedFd {
    let path = std::ffi::CString::new(path).expect("a path");
    let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | libc::AT_RECURSIVE as u32;
    // SAFETY: the path is a C string that outlives the call.
    let tree = Errno::result(unsafe { libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, path.as_ptr(), flags) });
    // SAFETY: the call returned a new descriptor.
    unsafe { OwnedFd::from_raw_fd(tree.expect("copy a mount") as i32) }
}

pub(super) fn attach(tree: &OwnedFd, target: &str) {
    const MOVE_MOUNT_F_EMPTY_PATH: u32 = 4;
    let target = std::ffi::CString::new(target).expect("a path");
    let (from, to) = (c"".as_ptr(), target.as_ptr());
    // SAFETY: both paths are C strings that outlive the call.
    let moved = unsafe {
        libc::syscall(libc::SYS_move_mount, tree.as_raw_fd(), from, libc::AT_FDCWD, to, MOVE_MOUNT_F_EMPTY_PATH)
    };
    Errno::result(moved).expect("attach a mount");
}
