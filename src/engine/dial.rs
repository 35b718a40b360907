//! A dial by `host:port`, as its caller sees it.

use std::{sync::Arc, time::Duration};

use super::interrupt::Delivered;
use crate::{Result, connect::Name};

/// The caller takes turns at [looking the name up](Self::look_up), for which it must not hold the engine, and at
/// [waiting](super::call::Call::dial).
pub(crate) struct Dial {
    pub(super) name: Arc<Name>,
    /// How long the last lookup holds.
    pub(super) pause: Duration,
    /// Once it has started, its ticket and the interrupts that came before it.
    pub(super) started: Option<(u64, Delivered)>,
}

impl Dial {
    pub fn new(host_and_port: &str) -> Result<Self> {
        Ok(Self { name: Arc::new(Name::parse(host_and_port)?), pause: Duration::ZERO, started: None })
    }

    pub fn look_up(&mut self) {
        self.pause = self.name.look_up();
    }
}
