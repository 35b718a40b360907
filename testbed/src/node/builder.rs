//! Describing and starting a node.

use std::sync::Arc;

use nix::sched::{CloneFlags, unshare};

use super::namespace::{Namespace, scratch_thread};
use super::place::{Place, ProcMounter};
use super::{Bed, Ip, Node, Shm, mounts};
use crate::Spawn;

/// What ranks in a user namespace take their uid to be.
const INNER_UID: u32 = 1000;

enum Share<'a, T> {
    Own(T),
    Of(&'a Node),
}

/// A node that is not yet started. See [`Bed::node`].
#[must_use]
pub struct NodeBuilder<'a> {
    bed: &'a Bed,
    hostname: String,
    network: Share<'a, Ip>,
    shm: Share<'a, Shm>,
    pids: Option<Share<'a, ()>>,
    own_users: bool,
    uid: u32,
}

impl<'a> NodeBuilder<'a> {
    pub(super) fn new(bed: &'a Bed, hostname: &str) -> Self {
        let (network, shm) = (Share::Own(Ip::V4), Share::Own(Shm::Size(64 << 20)));
        Self { bed, hostname: hostname.into(), network, shm, pids: None, own_users: false, uid: bed.uid }
    }

    /// Chooses the node's addresses.
    pub fn ip(self, ip: Ip) -> Self {
        Self { network: Share::Own(ip), ..self }
    }

    /// Shares `node`'s network, like two containers of a pod.
    pub fn network_of(self, node: &'a Node) -> Self {
        Self { network: Share::Of(node), ..self }
    }

    /// Chooses the state of the node's own /dev/shm.
    pub fn shm(self, shm: Shm) -> Self {
        Self { shm: Share::Own(shm), ..self }
    }

    /// Shares `node`'s /dev/shm.
    pub fn shm_of(self, node: &'a Node) -> Self {
        Self { shm: Share::Of(node), ..self }
    }

    /// Gives the node a pid namespace, in which its first rank has pid 2.
    pub fn own_pids(self) -> Self {
        Self { pids: Some(Share::Own(())), ..self }
    }

    /// Shares `node`'s pids.
    pub fn pids_of(self, node: &'a Node) -> Self {
        Self { pids: Some(Share::Of(node)), ..self }
    }

    /// Gives the node a user namespace, in which its ranks have uid 1000 and no other user has a uid.
    pub fn own_users(self) -> Self {
        Self { own_users: true, ..self }
    }

    /// Runs the node's ranks as the bed's second user.
    pub fn other_user(self) -> Self {
        Self { uid: self.bed.uid + 1, ..self }
    }

    /// Runs the node's ranks as root.
    pub fn root(self) -> Self {
        Self { uid: 0, ..self }
    }

    /// Makes the node.
    pub fn start(self) -> Node {
        let network = match self.network {
            Share::Own(ip) => self.bed.switch.plug(self.bed.next_port(), ip),
            Share::Of(node) => node.place.network.clone(),
        };
        let (hostname, mounts) = scratch_thread(|| {
            network.namespace.enter().expect("enter a network");
            let hostname = Namespace::create(CloneFlags::CLONE_NEWUTS, "uts").expect("make a UTS namespace");
            nix::unistd::sethostname(&self.hostname).expect("set the hostname");
            let mounts = mounts::create();
            match self.shm {
                Share::Own(shm) => mounts::mount_shm(shm),
                Share::Of(node) => mounts::attach(&node.inside(|| mounts::copy_of("/dev/shm")), "/dev/shm"),
            }
            (hostname, mounts)
        });
        let users = self.own_users.then(|| user_namespace(self.uid));
        let uid = if self.own_users { INNER_UID } else { self.uid };
        let mut place = Place { network, mounts, hostname, pids: None, users, uid };
        match self.pids {
            None => {}
            Some(Share::Own(())) => {
                let home = Arc::new(ProcMounter::NewPids(place.clone()));
                let init = Spawn::at(Some(home), "init".into()).run(|test| test.idle());
                place.pids = Some((Namespace::of(init.pid(), "pid"), Arc::new(init)));
            }
            Some(Share::Of(node)) => {
                place.pids = node.place.pids.clone();
                Spawn::at(Some(Arc::new(ProcMounter::SamePids(place.clone()))), "mount".into()).run(|_| {}).finish();
            }
        }
        Node { place: Arc::new(place), switch: self.bed.switch.clone() }
    }
}

/// Only a process with one thread can make one.
fn user_namespace(outer_uid: u32) -> Namespace {
    let mut maker = Spawn::new("unshare").run(|test| {
        unshare(CloneFlags::CLONE_NEWUSER).expect("make a user namespace");
        test.say("made");
        test.idle()
    });
    maker.expect("made");
    for map in ["uid_map", "gid_map"] {
        std::fs::write(format!("/proc/{}/{map}", maker.pid()), format!("{INNER_UID} {outer_uid} 1")).expect("map ids");
    }
    Namespace::of(maker.pid(), "user")
}
