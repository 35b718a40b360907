//! Mounts that a rank changes for itself. That takes root.

use std::fs;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

/// Hides `directory` from this rank behind an empty one, and shows `kept`, which was in it, at `place` instead.
pub fn move_mount(directory: &str, kept: &str, place: &str) {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
    let kept = fs::File::open(kept).unwrap();
    mount(Some("tmpfs"), directory, Some("tmpfs"), MsFlags::empty(), NONE).unwrap();
    fs::create_dir(place).unwrap();
    nix::unistd::fchdir(&kept).unwrap();
    mount(Some("."), place, NONE, MsFlags::MS_BIND, NONE).unwrap();
}
