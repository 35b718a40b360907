//! The commands that an endpoint gives its connection manager, and the reports that come back.

use super::{evidence::PeerProcess, name::Name, reactor::TaskId};
use crate::{
    Address, Error, PeerId, Result, Route, View,
    address::Identity,
    peer::Profile,
    proto::Terms,
    sys::{Moment, Socket, cgroup::Memory},
    transport::{AnyLink, Fault},
    wire::rma::Description,
};
use std::{net::SocketAddr, sync::Arc, time::Duration};

/// Whom to dial.
pub(crate) enum Callee {
    Address(Address),
    HostAndPort(Arc<Name>),
}

/// On whose behalf a dial is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Caller {
    Peer(PeerId),
    Ticket(u64),
}

/// Tells a link from any earlier or later one to the same endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LinkId {
    pub identity: Identity,
    pub(super) watcher: TaskId,
}

/// Where a peer listens, and so where to ask whether it lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// In this network namespace.
    Local,
    /// Where this endpoint has dialled it.
    Dialled(SocketAddr),
    /// At the IP address that it came from, and the port that it stated. A firewall or NAT may be in the way.
    Stated(SocketAddr),
    Unknown,
}

pub(crate) enum Command {
    Dial(Caller, Callee),
    /// The endpoint has ended this link.
    Release(LinkId),
    /// Asks for [`Report::Probed`].
    Probe(PeerId, Identity, Place),
    /// Asks for [`Report::Fetched`], of the region with this key.
    Fetch(PeerId, Identity, u64),
    /// Follows the release of a disconnected peer, with the bytes that its socket must still deliver.
    Linger(Arc<Socket>, Vec<u8>),
    /// The peer was disconnected before it had a link.
    CancelDial(Identity),
    /// Drops the dial by `host:port` that has this ticket, if it is still under way.
    CancelTicket(u64),
    /// Asks for [`Report::BackedOff`]. The endpoint has no timer that would wake a program's own event loop.
    BackOff {
        peer: u32,
        waited: Duration,
    },
    /// Asks for [`Report::Alarm`] at this time, in place of any that has not rung.
    Alarm(Moment),
    /// From now on only sessions get new links. Asks for [`Report::Drained`].
    Drain,
    /// Sockets may linger until this time.
    Stop(Moment),
}

pub(crate) enum Report {
    /// It takes the place of any link that the identity has.
    Linked(LinkId, Box<Established>),
    /// A dial is over. If it succeeded, the peer was reported as linked before this.
    Dialled(Caller, Result<Identity>),
    /// The control socket of a link has been closed from the other side.
    HungUp(LinkId),
    /// The link has been silent for too long, or cannot be watched. The error is worded to follow the peer's name.
    Unreachable(LinkId, Error),
    /// A link that can be resumed has lost its connection, or has a new one.
    Changed(LinkId),
    /// It will have no other.
    Lost(LinkId, Fault),
    /// Whether the endpoint of a peer whose connection was lost has been found alive.
    Probed {
        peer: PeerId,
        is_alive: bool,
    },
    /// This process's use of its memory limit has changed enough for peers to hear of it.
    OwnMemory(Memory),
    /// It is time to try again to pass a region's descriptor to the peer with this index.
    BackedOff {
        peer: u32,
    },
    /// The peer's region, mapped, if its connection manager has handed that out.
    Fetched {
        peer: PeerId,
        region: Option<(Description, Arc<View>)>,
    },
    /// The program has dropped a handle of a peer's region.
    OpeningDropped {
        owner: PeerId,
        key: u64,
    },
    /// The program has dropped a region of its own, which these peers had fetched.
    RegionDropped {
        key: u64,
        openers: Vec<Identity>,
    },
    /// The program has dropped the last handle of the group in this slot.
    GroupDropped {
        slot: u32,
    },
    /// The program has dropped this call's responder.
    CallDropped {
        client: PeerId,
        number: u64,
    },
    /// The pool of shared buffers may have room for a waiter, or has closed a file.
    PoolChanged,
    Alarm,
    /// The handshakes that were under way have ended, or have had their time.
    Drained,
    /// The thread is about to end, so joining it will not block. This comes even after a panic.
    Stopped,
}

pub(crate) struct Established {
    pub place: Place,
    pub profile: Profile,
    pub route: Route,
    pub certified_name: Option<String>,
    pub terms: Terms,
    pub link: AnyLink,
    pub socket: Arc<Socket>,
    /// The other end of the socket, if that is TCP.
    pub remote: Option<SocketAddr>,
    pub process: Option<Box<PeerProcess>>,
}
