//! What the datapath needs of the system besides its links: descriptors to watch, a clock and a barrier.

use std::{
    collections::VecDeque,
    io,
    time::{Duration, Instant},
};

use crate::{Error, transport::Link};

/// Whose descriptor is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ready {
    /// The engine's mailbox.
    Mail,
    /// Some NIC's completion channel.
    Nics,
    /// The socket of the link with this index.
    Link(u32),
}

/// The simulator supplies its own. Links are named by their peer's index.
pub(crate) trait Platform {
    type Link: Link;

    /// A clock that is cheap to read, and ticks every few milliseconds.
    fn now(&self) -> Duration;

    /// A clock that tells microseconds apart.
    fn precise_now(&self) -> Instant;

    /// Waits up to `timeout` for descriptors, and lists those that are ready. A link's stays ready until it is read.
    fn wait(&mut self, timeout: Option<Duration>, ready: &mut VecDeque<Ready>);

    /// Says whether room to write makes the link's descriptor ready too.
    fn watch_for_room(&mut self, index: u32, is_wanted: bool);

    /// Arms the NICs' completion channels, and lists the links that have had completions.
    fn arm_nics(&mut self) -> Vec<u32>;

    /// The sleeper's barrier. False if it failed, so that a wake-up may be lost.
    fn barrier(&self) -> bool;

    /// Why a connection ended, worded to follow the peer's name. `memory` is the use and limit that it last reported.
    fn explain_loss(&self, index: u32, cause: Option<io::Error>, memory: (u64, u64)) -> Error;

    /// Starts finding out whether a peer whose connection was lost has really died, if there is a doubt. True if the
    /// engine will be told how to end it. It `was_reset` if the loss came with an error.
    fn doubt(&mut self, _index: u32, _ending: &Error, _was_reset: bool) -> bool {
        false
    }

    /// The link is about to be shut, and can still take a last frame.
    fn before_shutting(&mut self, _index: u32, _link: &mut Self::Link) {}

    /// The link has been shut.
    fn forget(&mut self, index: u32);

    /// A region could not be exported to the peer yet. True if the engine will be told when to try again.
    fn retry_export_later(&mut self, index: u32, is_retry: bool) -> bool;

    /// Starts to fetch a region from the connection manager of a peer that hands those out. The engine will be told.
    fn fetch_region(&mut self, _index: u32, _key: u64) {}

    /// Whether to break rule 2 on purpose, so that the simulator can show that it notices.
    #[cfg(test)]
    fn imports_without_activating(&self) -> bool {
        false
    }
}
