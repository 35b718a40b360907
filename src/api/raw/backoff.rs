//! When a polling loop should yield its core.

use std::{fmt, time::Instant};

use crate::engine::pacer::Pacer;

/// About 20 µs of polling.
const PATIENT_POLLS: u32 = 1024;
/// More than one, as a loop that drains a queue always ends with an empty poll.
const OVERSUBSCRIBED_POLLS: u32 = 3;

/// Tells a polling loop how often to give up its core: seldom while each thread has one, and at once when cores are
/// short, since the peer that it waits for may need that very core. Each thread keeps its own.
///
/// ```
/// # let mut endpoint = nearwire::Endpoint::with_config(nearwire::Config::new().interfaces(["lo"]))?;
/// let (mut backoff, mut empty_polls) = (nearwire::raw::Backoff::default(), 0);
/// for _ in 0..5000 {
///     empty_polls = if endpoint.progress() { 0 } else { empty_polls + 1 };
///     if empty_polls >= backoff.patience() {
///         backoff.give_way();
///         endpoint.raw().set_crowded(backoff.is_crowded());
///         empty_polls = 0;
///     }
/// }
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Default)]
pub struct Backoff(Pacer);

impl Backoff {
    /// How many polls in a row may find nothing before the loop should [give way](Self::give_way).
    pub fn patience(&self) -> u32 {
        if self.is_crowded() { OVERSUBSCRIBED_POLLS } else { PATIENT_POLLS }
    }

    /// Yields the core, and learns whether another thread wanted it.
    pub fn give_way(&mut self) {
        self.0.give_way(Instant::now());
    }

    /// Whether the latest yields show that cores are short.
    pub fn is_crowded(&self) -> bool {
        self.0.is_oversubscribed()
    }
}

impl fmt::Debug for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backoff").field("is_crowded", &self.is_crowded()).finish()
    }
}
