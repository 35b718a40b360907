//! What a program holds of a region: its own, or a peer's.

use std::{
    fmt,
    sync::{Arc, OnceLock, Weak},
};

use crate::{
    Access, PeerId, View,
    connect::{Common, Report},
    sys::fork::Birth,
};

/// Tells an endpoint, on whatever thread it is, that a handle has been dropped.
pub(super) struct DropNotice {
    endpoint: Weak<Common>,
    birth: Birth,
    /// The owner, unless that is the endpoint itself, and the key.
    region: (Option<PeerId>, u64),
}

impl DropNotice {
    pub fn new(endpoint: &Arc<Common>, owner: Option<PeerId>, key: u64) -> Self {
        Self { endpoint: Arc::downgrade(endpoint), birth: Birth::now(), region: (owner, key) }
    }

    pub fn cancel(mut self) {
        self.endpoint = Weak::new();
    }

    pub fn is_for(&self, endpoint: &Arc<Common>) -> bool {
        self.endpoint.as_ptr() == Arc::as_ptr(endpoint)
    }
}

impl Drop for DropNotice {
    fn drop(&mut self) {
        if let Some(endpoint) = self.endpoint.upgrade().filter(|_| !self.birth.is_inherited()) {
            endpoint.reports.post(Report::RegionDropped { owner: self.region.0, key: self.region.1 });
        }
    }
}

/// Memory that peers can reach by its [key](Self::key). Dropping it closes it, at the endpoint's next call.
#[must_use = "dropping a region closes it"]
pub struct Region {
    pub(super) key: u64,
    pub(super) serial: u64,
    pub(super) view: Arc<View>,
    pub(super) drop_notice: Arc<DropNotice>,
}

impl Region {
    /// What a peer needs to reach the region. It is random, unless the memory was [exposed](crate::raw::Raw::expose).
    pub fn key(&self) -> u64 {
        self.key
    }

    /// The bytes.
    pub fn view(&self) -> &View {
        &self.view
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("len", &self.view.len()).finish_non_exhaustive()
    }
}

/// A place in a peer's region.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Target {
    pub(super) peer: PeerId,
    pub(super) key: u64,
    pub(super) offset: u64,
}

impl Target {
    /// The byte at `offset` in the region that has this key. Unless the region has been
    /// [opened](crate::Endpoint::open_region), messages serve it.
    pub fn new(peer: impl Into<PeerId>, key: u64, offset: u64) -> Self {
        Self { peer: peer.into(), key, offset }
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("peer", &self.peer).field("offset", &self.offset).finish_non_exhaustive()
    }
}

/// How accesses reach a peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RegionRoute {
    /// It is mapped here, and the owner takes no part.
    Mapped,
    /// The RDMA card does puts and gets, and the owner takes no part in those. Messages serve atomics.
    Card,
    /// The owner's endpoint serves each access, when it is in a call.
    Messages,
}

impl fmt::Display for RegionRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Mapped => "a mapping",
            Self::Card => "the RDMA card",
            Self::Messages => "messages",
        })
    }
}

#[derive(Clone)]
pub(super) enum Way {
    Mapped(Arc<View>),
    Card {
        address: u64,
        key: u32,
    },
    /// With the reason.
    Messages(String),
}

/// What opening a region has found.
#[derive(Clone)]
pub(super) struct Found {
    pub serial: u64,
    pub len: u64,
    pub access: Access,
    pub way: Way,
}

/// A peer's region, [opened](crate::Endpoint::open_region) so that accesses take the best route.
///
/// One that the [raw call](crate::raw::Raw::open_region) gave is empty until its operation has succeeded.
#[derive(Clone)]
pub struct RemoteRegion(pub(super) Arc<Opening>);

pub(crate) struct Opening {
    pub(super) start: Target,
    pub(super) found: OnceLock<Found>,
    pub(super) _drop_notice: DropNotice,
}

impl RemoteRegion {
    /// The byte at `offset`.
    pub fn at(&self, offset: u64) -> Target {
        Target { offset, ..self.0.start }
    }

    /// The key that it was opened with.
    pub fn key(&self) -> u64 {
        self.0.start.key
    }

    /// The owner.
    pub fn peer(&self) -> PeerId {
        self.0.start.peer
    }

    /// The length in bytes.
    pub fn len(&self) -> u64 {
        self.0.found.get().map_or(0, |found| found.len)
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What peers may do with it.
    pub fn access(&self) -> Access {
        self.0.found.get().map_or(Access::ReadOnly, |found| found.access)
    }

    /// How accesses reach it.
    pub fn route(&self) -> RegionRoute {
        match self.way() {
            Some(Way::Mapped(_)) => RegionRoute::Mapped,
            Some(Way::Card { .. }) => RegionRoute::Card,
            Some(Way::Messages(_)) | None => RegionRoute::Messages,
        }
    }

    /// Why messages serve it, if they do.
    pub fn refusal(&self) -> Option<&str> {
        match self.way()? {
            Way::Messages(why) => Some(why),
            _ => None,
        }
    }

    /// The bytes, if the region is mapped here.
    pub fn view(&self) -> Option<&View> {
        match self.way()? {
            Way::Mapped(view) => Some(view),
            _ => None,
        }
    }

    fn way(&self) -> Option<&Way> {
        self.0.found.get().map(|found| &found.way)
    }
}

impl fmt::Debug for RemoteRegion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RemoteRegion");
        fields.field("peer", &self.peer()).field("len", &self.len()).field("route", &self.route()).finish()
    }
}
