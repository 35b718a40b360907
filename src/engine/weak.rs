//! How something that the program holds tells its engine, on whatever thread that is, that it has been dropped.

use std::sync::{Arc, Weak};

use super::Engine;
use crate::{
    connect::{Common, Report},
    sys::fork::Birth,
};

pub(super) struct WeakEngine {
    common: Weak<Common>,
    /// The engine's, even if this was made in a forked child. The child may have inherited the mailbox locked.
    birth: Birth,
}

impl WeakEngine {
    #[inline(always)]
    pub fn new(engine: &Engine) -> Self {
        Self { common: Arc::downgrade(engine.common()), birth: engine.birth }
    }

    #[inline(always)]
    pub fn is(&self, engine: &Engine) -> bool {
        self.common.as_ptr() == Arc::as_ptr(engine.common())
    }

    /// Does nothing if the engine has gone, or is the parent process's.
    pub fn post(&self, report: impl FnOnce(&Common) -> Report) {
        if !self.birth.is_inherited()
            && let Some(common) = self.common.upgrade()
        {
            common.reports.post(report(&common));
        }
    }
}
