//! What a handle of a region holds of the engine.

use std::sync::Arc;

use super::{Engine, weak::WeakEngine};
use crate::{PeerId, View, connect::Report};

/// Tells an engine that a handle has been dropped.
pub(super) struct DropNotice {
    /// `None` once the notice has been cancelled.
    engine: Option<WeakEngine>,
    /// `None` for the engine's own region.
    owner: Option<PeerId>,
    key: u64,
}

impl DropNotice {
    pub fn new(engine: &Engine, owner: Option<PeerId>, key: u64) -> Self {
        Self { engine: Some(WeakEngine::new(engine)), owner, key }
    }

    /// Keeps the notice from being sent, if it is for this engine. False if it is for another.
    pub fn cancel(&mut self, engine: &Engine) -> bool {
        self.engine.take_if(|own| own.is(engine)).is_some()
    }
}

impl Drop for DropNotice {
    fn drop(&mut self) {
        let (Some(engine), key) = (&self.engine, self.key) else { return };
        engine.post(|common| match self.owner {
            Some(owner) => Report::OpeningDropped { owner, key },
            None => Report::RegionDropped { key, openers: common.catalogue.withdraw(key) },
        });
    }
}

/// One of the engine's own regions.
pub(crate) struct OwnRegion {
    pub key: u64,
    pub view: Arc<View>,
    pub(super) serial: u64,
    pub(super) drop_notice: DropNotice,
}
