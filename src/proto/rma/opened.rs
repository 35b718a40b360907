//! The peers' regions that this endpoint has opened.

use std::{
    collections::hash_map::Entry,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use foldhash::HashMap;

use super::Target;
use crate::{Access, PeerId, View, proto::grown};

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
    /// Where it is counted when it is dropped.
    dropped: OnceLock<Arc<AtomicUsize>>,
    /// Dropping it must lead to [`Rma::release_dropped`](super::Rma::release_dropped).
    _drop_notice: DropNotice,
}

impl Opening {
    pub fn new(peer: PeerId, key: u64, drop_notice: DropNotice) -> Arc<Self> {
        let (found, dropped) = Default::default();
        Arc::new(Self { start: Target::new(peer, key, 0), found, dropped, _drop_notice: drop_notice })
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        // The notice follows, and publishes this to the engine.
        self.dropped.get().inspect(|dropped| _ = dropped.fetch_add(1, Relaxed));
    }
}

/// Releases that the owner is owed. The target's offset is the region's serial number.
#[must_use]
pub(super) struct Releases(pub Target, pub usize);

struct Opened {
    found: Found,
    /// The owner expects one release for each.
    openings: usize,
    /// How many of those the program has dropped.
    dropped: Arc<AtomicUsize>,
}

/// By peer index, and then by key. Messages serve a key that is not here, and so its owner judges each access.
#[derive(Default)]
pub(super) struct OpenedRegions(Vec<HashMap<u64, Opened>>);

impl OpenedRegions {
    pub fn get(&self, target: Target) -> Option<&Found> {
        self.0.get(target.peer.index as usize)?.get(&target.key).map(|opened| &opened.found)
    }

    /// Forgets any earlier region that had the key.
    pub fn add(&mut self, opening: &Opening, found: Found) -> Option<Releases> {
        let Target { peer, key, .. } = opening.start;
        let releases = self.forget_if(peer, key, |earlier| earlier.serial != found.serial);
        let new = || Opened { found, openings: 0, dropped: Arc::default() };
        let opened = grown(&mut self.0, peer.index).entry(key).or_insert_with(new);
        opened.openings += 1;
        opening.dropped.get_or_init(|| opened.dropped.clone());
        releases
    }

    pub fn revoke(&mut self, peer: PeerId, key: u64, serial: u64) -> Option<Releases> {
        self.forget_if(peer, key, |found| found.serial == serial)
    }

    pub fn release_dropped(&mut self, peer: PeerId, key: u64) -> Option<Releases> {
        let regions = self.0.get_mut(peer.index as usize)?;
        let opened = regions.get_mut(&key)?;
        let dropped = opened.dropped.swap(0, Relaxed);
        let releases = Releases(Target::new(peer, key, opened.found.serial), dropped);
        opened.openings -= dropped;
        if opened.openings == 0 {
            regions.remove(&key);
        }
        Some(releases)
    }

    pub fn forget_peer(&mut self, index: u32) {
        self.0.get_mut(index as usize).map(std::mem::take);
    }

    fn forget_if(&mut self, peer: PeerId, key: u64, is_over: impl FnOnce(&Found) -> bool) -> Option<Releases> {
        let regions = self.0.get_mut(peer.index as usize)?;
        regions.get(&key).filter(|opened| is_over(&opened.found))?;
        let Opened { found, openings, .. } = regions.remove(&key)?;
        Some(Releases(Target::new(peer, key, found.serial), openings))
    }
}

/// The opens whose requests are with one peer. A description that waited for credit may come after its revocation.
#[derive(Default)]
pub(super) struct OpensUnderWay {
    pub count: usize,
    by_key: HashMap<u64, OpensOfKey>,
}

#[derive(Default)]
struct OpensOfKey {
    count: usize,
    /// Serial numbers rise, so every region that had the key up to this one is closed.
    revoked: Option<u64>,
}

impl OpensUnderWay {
    pub fn add(&mut self, key: u64) {
        self.count += 1;
        self.by_key.entry(key).or_default().count += 1;
    }

    pub fn remove(&mut self, key: u64) {
        self.count -= 1;
        if let Entry::Occupied(mut opens) = self.by_key.entry(key) {
            opens.get_mut().count -= 1;
            if opens.get().count == 0 {
                opens.remove();
            }
        }
    }

    pub fn note_revocation(&mut self, key: u64, serial: u64) {
        self.by_key.entry(key).and_modify(|opens| opens.revoked = opens.revoked.max(Some(serial)));
    }

    pub fn is_revoked(&self, key: u64, serial: u64) -> bool {
        self.by_key.get(&key).is_some_and(|opens| Some(serial) <= opens.revoked)
    }
}
