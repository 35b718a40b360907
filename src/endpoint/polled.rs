//! For a runtime that polls in a loop of its own, and never lets the endpoint wait.

use std::{fmt, time::Instant};

use super::{pacer::Pacer, raw::Raw};
use crate::{Filter, Message, Result, Source, Status};

/// About 20 µs of polling.
const PATIENT_POLLS: u32 = 1024;
/// More than one, as a loop that drains a queue always ends with an empty poll.
const CROWDED_POLLS: u32 = 3;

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
        if self.is_crowded() { CROWDED_POLLS } else { PATIENT_POLLS }
    }

    /// Yields the core, and learns whether another thread wanted it.
    pub fn give_way(&mut self) {
        self.0.give_way(Instant::now());
    }

    /// Whether the latest yields show that cores are short.
    pub fn is_crowded(&self) -> bool {
        self.0.is_crowded()
    }
}

impl fmt::Debug for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backoff").field("is_crowded", &self.is_crowded()).finish()
    }
}

impl Raw<'_> {
    /// Says whether cores are short, which the endpoint otherwise learns in its own waits. If they are, it reads large
    /// messages from their senders' memory rather than wait for those to run.
    pub fn set_crowded(&mut self, is_crowded: bool) {
        self.0.proto.prefers_pull = is_crowded;
    }

    /// Whether [`take_completion`](Self::take_completion) would give one.
    #[inline(always)]
    pub fn has_completion(&self) -> bool {
        self.0.proto.ops.has_completion()
    }

    /// As [`try_probe`](crate::Endpoint::try_probe), and makes no progress.
    pub fn probe(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Option<Status>> {
        let source = self.0.use_source(source.into())?;
        self.0.proto.probe(source, filter.into())
    }

    /// As [`try_claim`](crate::Endpoint::try_claim), and makes no progress.
    pub fn claim(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Option<Message>> {
        let source = self.0.use_source(source.into())?;
        self.0.proto.claim(source, filter.into())
    }

    /// The [spaces](crate::Tag::in_space) in which a message has arrived and found no receive since the last call, as
    /// bit `space % 64` of a word. A loop that serves some space by probing need only probe when its bit is set.
    #[inline(always)]
    pub fn take_held_spaces(&mut self) -> u64 {
        std::mem::take(&mut self.0.proto.held_spaces)
    }
}
