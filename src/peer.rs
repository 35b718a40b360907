//! Handles for the other side of a conversation.

use std::{
    fmt,
    hash::{Hash, Hasher},
    net::IpAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, AtomicUsize, Ordering},
    },
};

use crate::{Error, Route, RouteKind, address::Identity, log::printable, stats::Traffic};

/// Names a peer of one endpoint. It costs nothing to copy; [`Endpoint::peer`](crate::Endpoint::peer) has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PeerId {
    /// The peer's place in its endpoint's tables. Places are reused.
    pub(crate) index: u32,
    /// Unique in the process, so that an id that is stale or another endpoint's is refused.
    pub(crate) serial: u32,
}

impl PeerId {
    pub(crate) const NOBODY: Self = Self { index: u32::MAX, serial: 0 };

    pub(crate) fn fresh(index: usize) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        Self { index: index as u32, serial: NEXT.fetch_add(1, Ordering::Relaxed).max(1) }
    }

    /// The id as one word, which is never 0. It has a meaning in this process only.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        (self.serial as u64) << 32 | self.index as u64
    }

    /// The reverse of [`to_bits`](Self::to_bits). An endpoint refuses an id that it did not give out.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        Self { index: bits as u32, serial: (bits >> 32) as u32 }
    }
}

/// Whom a receive listens to. A [`&Peer`](Peer) or a [`PeerId`] converts to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// Any peer, known yet or not. Such a receive does not fail when a peer ends.
    Any,
    /// This peer alone.
    Peer(PeerId),
}

impl From<PeerId> for Source {
    #[inline]
    fn from(peer: PeerId) -> Self {
        Self::Peer(peer)
    }
}

impl From<&Peer> for Source {
    #[inline]
    fn from(peer: &Peer) -> Self {
        Self::Peer(peer.id())
    }
}

impl From<&PeerId> for PeerId {
    #[inline]
    fn from(peer: &PeerId) -> Self {
        *peer
    }
}

impl From<&Peer> for PeerId {
    #[inline]
    fn from(peer: &Peer) -> Self {
        peer.id()
    }
}

/// What a process says about itself. Text from a peer is made printable when it is decoded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Profile {
    pub host: String,
    pub pid: u32,
    pub name: String,
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" (host {}, pid {})", self.name, self.host, self.pid)
    }
}

/// Another endpoint, or this one, as a destination and a source. It connects on first use.
#[derive(Clone)]
pub struct Peer(pub(crate) Arc<PeerRecord>);

pub(crate) struct PeerRecord {
    pub id: PeerId,
    pub identity: Identity,
    pub profile: OnceLock<Profile>,
    pub certified_name: OnceLock<String>,
    /// The first.
    pub route: OnceLock<Route>,
    later_routes: OnceLock<Box<LaterRoutes>>,
    pub ip: OnceLock<IpAddr>,
    /// Whether it is in this network namespace, once it has connected.
    pub is_local: OnceLock<bool>,
    pub ending: OnceLock<Error>,
    pub traffic: Traffic,
}

/// A program may hold a route for as long as the peer, so none is freed or changed, and only this many of a kind are kept.
const LATER_ROUTES: usize = 8;

#[derive(Default)]
struct LaterRoutes {
    /// For RDMA, and then for TCP.
    slots: [OnceLock<Route>; 2 * LATER_ROUTES],
    /// The slot in use. It is stored after that slot is filled.
    current: AtomicUsize,
}

impl PeerRecord {
    /// The link has been resumed `count` times more, and now has this route.
    pub fn note_resumed(&self, count: usize, route: Route) {
        let later = self.later_routes.get_or_init(Box::default);
        let first = if route.kind == RouteKind::Rdma { 0 } else { LATER_ROUTES };
        let free = (first..first + LATER_ROUTES).find(|&slot| later.slots[slot].get().is_none());
        let slot = free.unwrap_or(first + LATER_ROUTES - 1);
        later.slots[slot].get_or_init(|| route);
        later.current.store(slot, Ordering::Release);
        self.traffic.resumptions.add(count);
    }
}

impl Peer {
    pub(crate) fn new(id: PeerId, identity: Identity) -> Self {
        Self(Arc::new(PeerRecord {
            id,
            identity,
            profile: OnceLock::new(),
            certified_name: OnceLock::new(),
            route: OnceLock::new(),
            later_routes: OnceLock::new(),
            ip: OnceLock::new(),
            is_local: OnceLock::new(),
            ending: OnceLock::new(),
            traffic: Traffic::default(),
        }))
    }

    /// `None` while the peer has neither connected nor ended.
    pub(crate) fn set_up_outcome(&self) -> Option<Result<Route, Error>> {
        self.route().cloned().map(Ok).or_else(|| self.ending().cloned().map(Err))
    }

    /// The id that statuses and errors give for this peer.
    #[inline]
    pub fn id(&self) -> PeerId {
        self.0.id
    }

    /// The route that was chosen, and why each better one was refused. `None` until the peer has connected.
    ///
    /// It changes when a link is [resumed](crate::Config::resume) or fails over, and then says why. Its kind is always
    /// that of the present link. After eight changes to one kind, its text stays that of the eighth.
    pub fn route(&self) -> Option<&Route> {
        let later = self.0.later_routes.get().and_then(|it| it.slots[it.current.load(Ordering::Acquire)].get());
        later.or(self.0.route.get())
    }

    /// How the peer ended, once its endpoint has noticed. An orderly close has the kind
    /// [`Closed`](crate::ErrorKind::Closed).
    #[inline]
    pub fn ending(&self) -> Option<&Error> {
        self.0.ending.get()
    }

    /// The [name](crate::Config::name) that the peer gave, once it has connected.
    pub fn name(&self) -> Option<&str> {
        self.0.profile.get().map(|profile| profile.name.as_str())
    }

    /// The name in the peer's [certificate](crate::Config::tls_cert), once it has connected. Unlike its [own
    /// word](Self::name), an authority vouches for this. It is the subject's common name, or else the first DNS name or URI.
    pub fn certified_name(&self) -> Option<&str> {
        self.0.certified_name.get().map(String::as_str)
    }

    /// The host name that the peer gave, once it has connected.
    pub fn host(&self) -> Option<&str> {
        self.0.profile.get().map(|profile| profile.host.as_str())
    }

    /// The IP address at the other end of the peer's first connection, as this node's kernel sees it. Unlike the
    /// [host name](Self::host), it is not the peer's own word. Behind NAT it is the translator's.
    ///
    /// It is `None` until the peer has connected. It stays so for the endpoint itself, and for a local peer that needs
    /// no IP connection: one in this network namespace whose route is not TCP.
    pub fn ip(&self) -> Option<IpAddr> {
        self.0.ip.get().copied()
    }

    /// The peer's process id in its own namespace, once it has connected.
    pub fn pid(&self) -> Option<u32> {
        self.0.profile.get().map(|profile| profile.pid)
    }
}

impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Peer {}

impl Hash for Peer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.profile.get(), self.certified_name()) {
            (Some(Profile { name, host, pid }), Some(certified)) => {
                write!(f, "peer \"{name}\" (host {host}, pid {pid}, certified as \"{}\")", printable(certified))
            }
            (Some(profile), None) => write!(f, "peer {profile}"),
            (None, _) => write!(f, "peer {}", self.0.identity),
        }
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
