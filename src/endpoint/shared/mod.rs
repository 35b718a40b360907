//! An endpoint for many threads.

mod blocking;
mod engine;
mod host;
mod regions;
pub(crate) mod relay;
mod timed;
mod waits;

use std::{fmt, sync::Arc, time::Instant};

pub use timed::SharedTimed;

use self::{engine::Driven, host::System, relay::Relay};
use super::Endpoint;
use crate::{Address, Config, Peer, PeerId, Result, inspect::Snapshot, sys::fork::Birth};

/// An [`Endpoint`] that any number of threads can use at once. Its clones are handles to the same endpoint.
///
/// A thread that waits does not hold up the others. One waiter at a time makes progress for all, and the rest sleep
/// until what they wait for has happened. Dropping the last handle closes the endpoint.
#[derive(Clone)]
pub struct SharedEndpoint(Arc<Inner>);

struct Inner {
    relay: Relay<Driven, System>,
    address: Address,
    birth: Birth,
}

impl SharedEndpoint {
    /// Opens an endpoint with the settings of the `NEARWIRE_*` variables.
    pub fn open() -> Result<Self> {
        Endpoint::open().map(Self::new)
    }

    /// Opens an endpoint with exactly these settings.
    pub fn with_config(config: Config) -> Result<Self> {
        Endpoint::with_config(config).map(Self::new)
    }

    /// Shares `endpoint`, with its peers and whatever it has under way.
    pub fn new(endpoint: Endpoint) -> Self {
        let (address, birth, host) = (endpoint.address().clone(), endpoint.birth, System::new(&endpoint));
        Self(Arc::new(Inner { relay: Relay::new(Driven::new(endpoint), host), address, birth }))
    }

    /// See [`Endpoint::address`].
    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// See [`Endpoint::peer`].
    pub fn peer(&self, id: PeerId) -> Option<Peer> {
        self.with(|endpoint| endpoint.peer(id))
    }

    /// See [`Endpoint::peers`].
    pub fn peers(&self) -> Vec<Peer> {
        self.with(|endpoint| endpoint.peers())
    }

    /// See [`Endpoint::snapshot`].
    pub fn snapshot(&self) -> Snapshot {
        self.with(|endpoint| endpoint.snapshot())
    }

    /// Runs `work` with the endpoint locked, and then wakes the waiters that it may concern.
    ///
    /// It is for the calls that do not block: one that does holds up every other thread. `work` must not use a handle
    /// to this endpoint, which would deadlock.
    ///
    /// # Panics
    /// If `work` swaps the endpoint for another. Every other use of the handles then blocks for good.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut Endpoint) -> R) -> R {
        work(&mut self.0.relay.hold().endpoint)
    }

    /// Makes progress until `look` finds something, without holding up other threads.
    ///
    /// `look` runs as in [`with`](Self::with): at once, and again whenever anything has moved or another thread has
    /// made a call. It may make progress itself. Anything else that it does for another waiter's sake wakes that waiter
    /// only if it returns `Some`.
    ///
    /// `None` means that the deadline passed, or that nothing can move again: the endpoint has been closed, or this is
    /// a forked child.
    #[inline]
    pub fn wait_for<T>(
        &self,
        deadline: impl Into<Option<Instant>>,
        mut look: impl FnMut(&mut Endpoint) -> Option<T>,
    ) -> Option<T> {
        if self.0.birth.is_inherited() {
            return None;
        }
        let look = |Driven { endpoint, .. }: &mut Driven| look(endpoint).map(Some).or(endpoint.closed.then_some(None));
        self.0.relay.hold().wait(None, deadline.into(), look).flatten()
    }
}

impl From<Endpoint> for SharedEndpoint {
    fn from(endpoint: Endpoint) -> Self {
        Self::new(endpoint)
    }
}

impl fmt::Debug for SharedEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedEndpoint").field("address", self.address()).finish_non_exhaustive()
    }
}
