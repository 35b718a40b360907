//! The public API, progress, and who holds which buffer.

mod blocking;
mod call;
mod close;
mod events;
mod pacer;
mod peers;
mod polling;
mod progress;
mod pull;
pub mod raw;
mod regions;
mod request;
mod resolve;
mod scope;
pub(crate) mod shared;
mod shortcuts;
mod signal;
mod sleep;
mod start;
#[cfg(feature = "tokio")]
mod tasks;
mod timed;

use std::{cell::Cell, fmt, marker::PhantomData, sync::Arc};

pub use blocking::TrySend;
pub use events::Event;
pub use regions::{Region, RegionRoute, RemoteRegion, Target};
pub use request::{Finished, Request};
pub(crate) use resolve::port_of;
pub use scope::{Scope, Scoped};
pub use shared::{SharedEndpoint, SharedTimed};
#[cfg(feature = "tokio")]
pub use tasks::AsyncEndpoint;
pub use timed::Timed;

use self::{events::Events, pacer::Pacer, peers::Directory, polling::Links, regions::Regions};
#[cfg(doc)]
use crate::ErrorKind;
use crate::{
    Address, Config, Error, Result,
    config::start_logging,
    connect::{Common, Manager},
    inspect::Snapshot,
    proto::Tagged,
    sys::{fork::Birth, limits::system_error},
};

/// One participant: it has an address, and sends to and receives from any number of peers.
///
/// An endpoint can move between threads, and is used by one at a time. Messages move only inside its calls, so a
/// program with operations under way should keep calling. Dropping it [closes](Self::close) it.
///
/// A forked child cannot use its parent's endpoints. It may drop them, and open its own.
///
/// # Errors
/// Its calls, and those of the types that wrap it, fail in the same few ways.
///
/// | [`ErrorKind`] | from |
/// |---|---|
/// | `InvalidInput` | A peer, request or message that is stale or another endpoint's; a call in a forked child |
/// | `Closed`, `Died`, `Unreachable`, `Refused`, `Protocol`, `Corrupt` | A call that names a peer that has ended so |
/// | `Truncated` | A receive whose buffer is too short |
/// | `Denied` | An access that its region does not allow |
/// | `Cancelled` | An operation that was [withdrawn](Self::cancel) |
/// | `TimedOut`, `Abandoned` | A call with a [deadline](Timed), and later ones to a peer that it gave up |
/// | `System` | A call that needs memory, a descriptor or a thread |
pub struct Endpoint {
    proto: Tagged,
    links: Links,
    common: Arc<Common>,
    birth: Birth,
    pacer: Pacer,
    directory: Directory,
    events: Events,
    /// After the links, so that no card reaches a region that is gone.
    regions: Regions,
    service: Manager,
    /// Requests that have been started and not yet collected.
    requests: usize,
    /// The list of a scope's operations, kept for its capacity.
    scoped: Vec<crate::proto::OpId>,
    /// Counts the progress calls that moved something, so that the threads which share an endpoint see each other's.
    moves: u32,
    closed: bool,
    not_sync: PhantomData<Cell<()>>,
}

impl Endpoint {
    /// Opens an endpoint with the settings of the `NEARWIRE_*` variables.
    ///
    /// # Errors
    /// As [`Config::from_env`] and [`with_config`](Self::with_config).
    pub fn open() -> Result<Self> {
        Self::with_config(Config::from_env()?)
    }

    /// Opens an endpoint with exactly these settings.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] if a setting names an interface or a device that this node lacks, and
    /// [`ErrorKind::System`] if the system refuses the port, a descriptor or the thread.
    pub fn with_config(config: Config) -> Result<Self> {
        start_logging()?;
        let service = Manager::start(config)?;
        let common = service.common.clone();
        let links =
            Links::new(&common.reports.doorbell).map_err(|error| system_error("cannot open an endpoint", &error))?;
        let [a, b, c, d, ..] = common.identity.0;
        Ok(Self {
            proto: Tagged::new(common.budget.clone(), common.stats.clone(), u32::from_le_bytes([a, b, c, d])),
            links,
            common,
            birth: Birth::now(),
            pacer: Pacer::default(),
            directory: Directory::default(),
            events: Events::default(),
            regions: Regions::default(),
            service,
            requests: 0,
            scoped: Vec::new(),
            moves: 0,
            closed: false,
            not_sync: PhantomData,
        })
    }

    /// What another endpoint needs to [`connect`](Self::connect) to this one.
    pub fn address(&self) -> &Address {
        &self.service.address
    }

    /// The endpoint's counters, peers and waiting operations, as `nearwire top` shows them.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.common.stats, &self.common.profile.name)
    }

    #[inline(always)]
    fn check_not_inherited(&self) -> Result<()> {
        check_not_inherited(self.birth)
    }
}

#[inline(always)]
fn check_not_inherited(birth: Birth) -> Result<()> {
    if birth.is_inherited() { Err(inherited()) } else { Ok(()) }
}

#[cold]
fn inherited() -> Error {
    Error::invalid("this endpoint belongs to the process that forked this one. Open a new one")
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("address", self.address()).finish_non_exhaustive()
    }
}
