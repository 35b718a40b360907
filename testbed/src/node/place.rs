//! The namespaces of one node, and how a process moves into them.

use std::io;
use std::process::Child;
use std::sync::Arc;

use nix::errno::Errno;

use super::namespace::{Namespace, scratch_thread};
use super::network::Network;
use crate::Process;
use crate::process::Home;

#[derive(Clone)]
pub(super) struct Place {
    pub(super) network: Network,
    pub(super) mounts: Namespace,
    pub(super) hostname: Namespace,
    /// A pid namespace lives only as long as its first process.
    pub(super) pids: Option<(Namespace, Arc<Process>)>,
    pub(super) users: Option<Namespace>,
    /// The ranks' uid and gid, as they see it.
    pub(super) uid: u32,
}

impl Place {
    pub(super) fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        scratch_thread(|| {
            [&self.network.namespace, &self.hostname, &self.mounts]
                .into_iter()
                .try_for_each(Namespace::enter)
                .expect("enter a node");
            work()
        })
    }
}

impl Home for Place {
    fn give_birth(&self, fork: &mut (dyn FnMut() -> io::Result<Child> + Send)) -> io::Result<Child> {
        self.inside(|| {
            if let Some((pids, _)) = &self.pids {
                pids.enter()?;
            }
            fork()
        })
    }

    fn settle(&self) -> nix::Result<()> {
        if let Some(users) = &self.users {
            users.enter()?;
        }
        let id = self.uid;
        // SAFETY: no call takes a pointer but `setgroups`, whose list is empty. They are raw because the C library's
        // versions signal the other threads, which did not survive the fork.
        unsafe {
            Errno::result(libc::syscall(libc::SYS_setgroups, 0, std::ptr::null::<libc::gid_t>()))?;
            Errno::result(libc::syscall(libc::SYS_setresgid, id, id, id))?;
            Errno::result(libc::syscall(libc::SYS_setresuid, id, id, id)).map(drop)
        }
    }
}

/// The home of a root process that mounts /proc, which only a member of the pid namespace can do.
pub(super) enum ProcMounter {
    NewPids(Place),
    SamePids(Place),
}

impl Home for ProcMounter {
    fn give_birth(&self, fork: &mut (dyn FnMut() -> io::Result<Child> + Send)) -> io::Result<Child> {
        match self {
            Self::SamePids(place) => place.give_birth(fork),
            Self::NewPids(place) => place.inside(|| {
                nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWPID)?;
                fork()
            }),
        }
    }

    fn settle(&self) -> nix::Result<()> {
        super::mounts::mount_proc()
    }
}
