//! What a program holds of a region: its own, or a peer's.

use std::{fmt, sync::Arc};

use crate::{
    Access, PeerId, Target, View,
    engine::OwnRegion,
    proto::rma::{Opening, Path},
};

/// Memory that peers can reach by its [key](Self::key). Dropping it closes it, at the endpoint's next call.
#[must_use = "dropping a region closes it"]
pub struct Region(pub(super) OwnRegion);

impl Region {
    /// What a peer needs to reach the region. It is random, unless the memory was [exposed](crate::raw::Raw::expose).
    pub fn key(&self) -> u64 {
        self.0.key
    }

    /// The bytes.
    pub fn view(&self) -> &View {
        &self.0.view
    }

    /// The bytes, for as long as the handle lives, even once the region has closed.
    pub fn shared_view(&self) -> Arc<View> {
        self.0.view.clone()
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("len", &self.0.view.len()).finish_non_exhaustive()
    }
}

/// How accesses reach a peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RegionRoute {
    /// It is mapped here, and the owner takes no part.
    Mapped,
    /// The RDMA NIC does puts and gets, and the owner takes no part in those. Messages serve atomics.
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

/// A peer's region, [opened](crate::Endpoint::open_region) so that accesses take the best route.
///
/// One that the [raw call](crate::raw::Raw::open_region) gave is empty until its operation has succeeded.
#[derive(Clone)]
pub struct RemoteRegion(pub(crate) Arc<Opening>);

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
        match self.path() {
            Some(Path::Mapped(_)) => RegionRoute::Mapped,
            Some(Path::Nic { .. }) => RegionRoute::Card,
            Some(Path::Messages(_)) | None => RegionRoute::Messages,
        }
    }

    /// Why messages serve it, if they do.
    pub fn refusal(&self) -> Option<&str> {
        match self.path()? {
            Path::Messages(why) => Some(why),
            _ => None,
        }
    }

    /// The bytes, if the region is mapped here.
    pub fn view(&self) -> Option<&View> {
        match self.path()? {
            Path::Mapped(view) => Some(view),
            _ => None,
        }
    }

    fn path(&self) -> Option<&Path> {
        self.0.found.get().map(|found| &found.path)
    }
}

impl fmt::Debug for RemoteRegion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RemoteRegion");
        fields.field("peer", &self.peer()).field("len", &self.len()).field("route", &self.route()).finish()
    }
}
