//! What a handle of a region holds of the engine.

use std::sync::{Arc, Weak};

use crate::{
    PeerId, View,
    connect::{Common, Report},
    sys::fork::Birth,
};

/// Tells an engine, on whatever thread it is, that a handle has been dropped.
pub(super) struct DropNotice {
    engine: Weak<Common>,
    birth: Birth,
    /// `None` for the engine's own region.
    owner: Option<PeerId>,
    key: u64,
}

impl DropNotice {
    pub fn new(engine: &Arc<Common>, owner: Option<PeerId>, key: u64) -> Self {
        Self { engine: Arc::downgrade(engine), birth: Birth::now(), owner, key }
    }

    /// Keeps the notice from being sent, if it is for this engine. False if it is for another.
    pub fn cancel(&mut self, engine: &Arc<Common>) -> bool {
        let is_for_it = self.engine.as_ptr() == Arc::as_ptr(engine);
        if is_for_it {
            self.engine = Weak::new();
        }
        is_for_it
    }
}

impl Drop for DropNotice {
    fn drop(&mut self) {
        if let Some(engine) = self.engine.upgrade().filter(|_| !self.birth.is_inherited()) {
            let key = self.key;
            engine.reports.post(match self.owner {
                Some(owner) => Report::OpeningDropped { owner, key },
                None => Report::RegionDropped { key, openers: engine.catalogue.withdraw(key) },
            });
        }
    }
}

/// One of the engine's own regions.
pub(crate) struct OwnRegion {
    pub key: u64,
    pub view: Arc<View>,
    pub(super) serial: u64,
    pub(super) drop_notice: DropNotice,
}
