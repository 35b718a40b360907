//! What the engine promises through every front end, and what those tests share.

/// Makes a call that all three front ends have, and waits for it.
macro_rules! call {
    ($front:expr, $method:ident($($argument:expr),*)) => {
        match &mut $front {
            $crate::engine::Front::Plain(end) => end.$method($($argument),*),
            $crate::engine::Front::Shared(end) => end.$method($($argument),*),
            $crate::engine::Front::Async(end, runtime) => runtime.block_on(end.$method($($argument),*)),
        }
    };
}

mod background;
mod bindings;
mod bounded_work;
mod endings;
mod fairness;
pub mod forks;
mod interrupts;
mod meter;
mod own_traffic;
mod views;
mod wake_ups;

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Instant,
};

use nearwire::{
    AsyncEndpoint, Config, Endpoint, Job, PeerId, Region, RegionRoute, RemoteRegion, SharedEndpoint, Transport,
};
use socket2::{Domain, Socket, Type};
use tokio::runtime::{Builder, Runtime};

use crate::{
    pair::Side,
    ways::{Way, patience},
};

enum Front {
    Plain(Box<Endpoint>),
    Shared(SharedEndpoint),
    /// The runtime has no thread, so its tasks run only while a call waits.
    Async(AsyncEndpoint, Runtime),
}

impl Front {
    fn plain(end: Endpoint) -> Self {
        Self::Plain(Box::new(end))
    }

    fn shared(end: Endpoint) -> Self {
        Self::Shared(end.into())
    }

    fn in_tokio(end: Endpoint) -> Self {
        let runtime = runtime();
        Self::Async(runtime.block_on(async { AsyncEndpoint::new(end) }).unwrap(), runtime)
    }

    /// For the calls that do not block, which an async endpoint lacks.
    fn with<R>(&mut self, work: impl FnOnce(&mut Endpoint) -> R) -> R {
        match self {
            Self::Plain(end) => work(end),
            Self::Shared(end) => end.with(work),
            Self::Async(..) => panic!("an async endpoint has no such call"),
        }
    }
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Calls `attempt` until it gives something.
#[track_caller]
fn spin_until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        // On a busy machine each yield costs a time slice.
        if let Some(found) = (0..32).find_map(|_| attempt()) {
            return found;
        }
        assert!(start.elapsed() < patience() / 2, "still waiting for {what}");
        std::thread::yield_now();
    }
}

/// Allows shared memory beside the route under test, which the other side still insists on.
fn with_shm(config: Config) -> Config {
    config.routes([Transport::Shm, Way::of_this_rank().kind.transport().unwrap()])
}

fn shm_only() -> Endpoint {
    Endpoint::with_config(Config::from_env().unwrap().routes([Transport::Shm]).cross_memory(false)).unwrap()
}

/// A new endpoint on each side, connected on the route under test.
fn connected(side: &mut Side<'_>, adjust: fn(Config) -> Config) -> (Endpoint, PeerId) {
    let (mut end, peer) = side.fresh(adjust);
    end.establish(&peer).unwrap();
    side.assert_route(&peer);
    side.meet_idle();
    (end, peer.id())
}

/// Makes such an endpoint the side's own.
fn reconnect(side: &mut Side<'_>, adjust: fn(Config) -> Config) {
    (side.end, side.peer) = connected(side, adjust);
}

/// A peer over shared memory that the test's own thread drives, so that calls to it never wait.
struct Neighbour {
    end: Endpoint,
    /// What the endpoint under test calls it.
    id: PeerId,
    /// What it calls the endpoint under test.
    peer: PeerId,
}

impl Neighbour {
    fn of(tested: &mut Endpoint) -> Self {
        let mut end = shm_only();
        let (id, peer) = (tested.connect(end.address()).unwrap().id(), end.connect(tested.address()).unwrap().id());
        assert_eq!(tested.establish(id).unwrap().kind().transport(), Some(Transport::Shm));
        end.establish(peer).unwrap();
        Self { end, id, peer }
    }

    /// A new region of the neighbour's, which the endpoint under test has mapped.
    fn mapped_region(&mut self, tested: &mut Endpoint, len: usize) -> (Region, RemoteRegion) {
        let region = self.end.create_region(len).unwrap();
        let (remote, _) = tested.raw().open_region(self.id, region.key(), 0).unwrap();
        let opened = spin_until("the region to open", || {
            self.end.progress();
            tested.raw().next_completion()
        });
        opened.result.unwrap();
        assert_eq!(remote.route(), RegionRoute::Mapped);
        (region, remote)
    }
}

/// A port on loopback that is kept free for an endpoint to listen on.
fn reserve_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
    socket.set_reuse_address(true).unwrap();
    let place = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, place)
}

/// A job of the two sides, on the route under test, and the other rank.
fn join(side: &mut Side<'_>, adjust: fn(Config) -> Config) -> (Job, PeerId) {
    let (_reserved, own) = reserve_port();
    let theirs = side.trade_idle(own);
    let (rank, root) = if side.is_first { (0, own.to_string()) } else { (1, theirs) };
    // Ranks meet over shared memory whatever their route, and only some routes' ranks may read each other's memory.
    let config = Config::from_env().unwrap().key("a key").cross_memory(side.way.crosses_memory());
    let mut job = Job::join(adjust(config), rank, 2, &root).unwrap();
    let peer = job.peer(1 - rank).unwrap();
    assert_eq!(job.endpoint().establish(peer).unwrap().kind(), side.way.kind);
    job.barrier().unwrap();
    (job, peer)
}
