//! The peers' regions that this endpoint has opened.

use std::{
    panic::{RefUnwindSafe, UnwindSafe},
    sync::{Arc, OnceLock, Weak},
};

use foldhash::HashMap;

use super::Target;
use crate::{Access, PeerId, View};

/// How accesses reach a region that is open.
#[derive(Clone)]
pub(crate) enum Path {
    Mapped(Arc<View>),
    Nic {
        address: u64,
        key: u32,
    },
    /// With the reason.
    Messages(String),
}

/// What opening a region has found.
#[derive(Clone)]
pub(crate) struct Found {
    pub serial: u64,
    pub len: u64,
    pub access: Access,
    pub path: Path,
}

/// The bounds are those that programs can rely on of a handle.
type DropNotice = Box<dyn Send + Sync + UnwindSafe + RefUnwindSafe>;

/// What the handles from one open share.
pub(crate) struct Opening {
    pub start: Target,
    pub found: OnceLock<Found>,
    /// Dropping it must lead to [`Rma::release_dropped`](super::Rma::release_dropped).
    _drop_notice: DropNotice,
}

impl Opening {
    pub fn new(peer: PeerId, key: u64, drop_notice: DropNotice) -> Arc<Self> {
        Arc::new(Self { start: Target::new(peer, key, 0), found: OnceLock::new(), _drop_notice: drop_notice })
    }
}

/// Releases that the owner is owed. The target's offset is the region's serial number.
#[must_use]
pub(super) struct Releases(pub Target, pub usize);

struct Opened {
    found: Found,
    /// The owner expects one release for each.
    handles: Vec<Weak<Opening>>,
}

/// By peer index and key. Messages serve a key that is not here, and so its owner judges each access.
#[derive(Default)]
pub(super) struct OpenedRegions(HashMap<(u32, u64), Opened>);

impl OpenedRegions {
    pub fn get(&self, target: Target) -> Option<&Found> {
        self.0.get(&(target.peer.index, target.key)).map(|opened| &opened.found)
    }

    /// Forgets any earlier region that had the key.
    pub fn add(&mut self, opening: &Arc<Opening>, found: Found) -> Option<Releases> {
        let Target { peer, key, .. } = opening.start;
        let releases = self.forget_if(peer, key, |earlier| earlier.serial != found.serial);
        let opened = self.0.entry((peer.index, key)).or_insert(Opened { found, handles: Vec::new() });
        opened.handles.push(Arc::downgrade(opening));
        releases
    }

    pub fn revoke(&mut self, peer: PeerId, key: u64, serial: u64) -> Option<Releases> {
        self.forget_if(peer, key, |found| found.serial == serial)
    }

    pub fn release_dropped(&mut self, peer: PeerId, key: u64) -> Option<Releases> {
        let opened = self.0.get_mut(&(peer.index, key))?;
        let dropped = opened.handles.extract_if(.., |handle| handle.strong_count() == 0).count();
        let releases = Releases(Target::new(peer, key, opened.found.serial), dropped);
        if opened.handles.is_empty() {
            self.0.remove(&(peer.index, key));
        }
        Some(releases)
    }

    pub fn forget_peer(&mut self, index: u32) {
        self.0.retain(|&(peer, _), _| peer != index);
    }

    fn forget_if(&mut self, peer: PeerId, key: u64, is_over: impl FnOnce(&Found) -> bool) -> Option<Releases> {
        self.0.get(&(peer.index, key)).filter(|opened| is_over(&opened.found))?;
        let Opened { found, handles } = self.0.remove(&(peer.index, key))?;
        Some(Releases(Target::new(peer, key, found.serial), handles.len()))
    }
}
