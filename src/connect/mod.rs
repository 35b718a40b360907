//! Control connections, the choice of route, and liveness. All of it runs on an endpoint's one background thread,
//! so that peers can connect while the program computes.

mod accept;
mod claims;
mod conversation;
mod dial;
pub(crate) mod evidence;
mod inspection;
mod ladder;
mod listeners;
pub(crate) mod liveness;
mod mailbox;
mod rdma_rung;
mod reach;
mod reactor;
mod shm_rung;
mod station;

use std::{net::SocketAddr, sync::Arc, thread::JoinHandle, time::Duration};

pub(crate) use mailbox::Mailbox;

use self::station::Station;
use crate::{
    Address, Config, Error, ErrorKind, PeerId, Result, Route,
    address::{Identity, Secret},
    peer::Profile,
    proto::{Budget, Terms},
    stats::Stats,
    sys::{Poller, Socket, barrier, cgroup::Memory, cross_memory::Beacon, fork::Birth, host, limits, segment},
    transport::AnyLink,
};

/// Whom to dial.
pub(crate) enum Callee {
    Address(Address),
    /// What the user wrote, and what it resolves to.
    HostAndPort(String, Vec<SocketAddr>),
}

/// On whose behalf a dial is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    Peer(PeerId),
    Ticket(u64),
}

pub(crate) enum Command {
    Dial(Caller, Callee),
    /// The endpoint has ended its link to this peer.
    Release(Identity),
    /// Asks for [`Report::BackedOff`]. The endpoint has no timer that would wake a program's own event loop.
    BackOff {
        peer: u32,
        waited: Duration,
    },
    Stop,
}

pub(crate) enum Report {
    Linked(Box<Established>),
    /// A dial is over. If it succeeded, the peer was reported as linked before this.
    Dialled(Caller, Result<Identity>),
    /// The control socket of a link has been closed from the other side.
    HungUp(Identity),
    /// The peer's node has been silent for too long. The error is worded to follow the peer's name.
    Unreachable(Identity, Error),
    /// This process's use of its memory limit has changed enough for peers to hear of it.
    OwnMemory(Memory),
    /// It is time to try again to pass a region's descriptor to the peer with this index.
    BackedOff {
        peer: u32,
    },
    /// The program has dropped a handle of a peer's region, or of its own.
    RegionDropped {
        owner: Option<PeerId>,
        key: u64,
    },
    /// The thread is about to end, so joining it will not block.
    Stopped,
}

pub(crate) struct Established {
    pub identity: Identity,
    pub profile: Profile,
    pub route: Route,
    pub terms: Terms,
    pub link: AnyLink,
    pub socket: Arc<Socket>,
    pub witness: Option<Box<evidence::Witness>>,
}

/// What the endpoint and its background thread both know.
pub(crate) struct Common {
    pub config: Config,
    pub secret: Secret,
    pub identity: Identity,
    pub profile: Profile,
    pub budget: Arc<Budget>,
    pub stats: Arc<Stats>,
    /// Whether this process is registered for the barrier, and can make it.
    pub has_barrier: bool,
    pub beacon: Beacon,
    pub commands: Mailbox<Command>,
    pub reports: Mailbox<Report>,
}

/// The endpoint's handle on its background thread.
pub(crate) struct Service {
    pub common: Arc<Common>,
    pub address: Address,
    thread: Option<JoinHandle<()>>,
    birth: Birth,
}

impl Service {
    pub fn start(config: Config) -> Result<Self> {
        config.validate()?;
        config.device.as_deref().map_or(Ok(()), crate::transport::verbs::setup::check_device_name)?;
        let prepare = |error| limits::system_error("cannot open an endpoint", &error);
        let (secret, beacon) = (host::random().map_err(prepare)?, host::random().map_err(prepare)?);
        let listeners = listeners::open(&config, secret)?;
        config.shm_dir.as_deref().inspect(|directory| segment::sweep(directory));
        let name = config.name.clone().unwrap_or_else(host::program_name);
        let common = Arc::new(Common {
            secret,
            identity: Identity::of(&secret),
            profile: Profile { host: host::name(), pid: std::process::id(), name },
            budget: Arc::new(Budget::new(config.budget, config.envelopes)),
            stats: Arc::default(),
            // Before the thread starts: registering takes milliseconds in a process that has threads.
            has_barrier: barrier::register(),
            beacon: Beacon::new(u64::from_le_bytes(beacon)),
            commands: Mailbox::new().map_err(prepare)?,
            reports: Mailbox::new().map_err(prepare)?,
            config,
        });
        let (address, poller, shared) = (listeners.address.clone(), Poller::new().map_err(prepare)?, common.clone());
        accept::keep_a_spare_descriptor();
        let responder = inspection::open();
        let thread =
            host::spawn_without_signals("nearwire", move || Station::run(shared, poller, listeners, responder));
        let thread = thread.map_err(|error| {
            let message = format!("cannot start the endpoint's thread: {}", limits::explain_thread_failure(&error));
            Error::new(ErrorKind::System, message).caused_by(&error)
        })?;
        Ok(Self { common, address, thread: Some(thread), birth: Birth::now() })
    }

    /// As [`stop`](Self::stop), without waiting. [`Report::Stopped`] follows.
    pub fn begin_stop(&self) {
        self.common.commands.post(Command::Stop);
    }

    /// Stops listening and dialling. Handshakes that the other side may think complete are finished first.
    pub fn stop(&mut self) {
        match self.thread.take() {
            // The thread was not forked with the rest.
            Some(thread) if self.birth.is_inherited() => std::mem::forget(thread),
            Some(thread) => {
                self.begin_stop();
                let _ = thread.join();
            }
            None => {}
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop();
    }
}
