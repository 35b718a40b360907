//! The front ends: checks, locks and wakers over the [engine](crate::engine), and no protocol.

pub mod binding;
mod collective;
mod endpoint;
mod group;
mod handlers;
pub mod raw;
mod regions;
mod request;
mod scope;
mod shared;
#[cfg(feature = "tokio")]
mod tasks;
mod timed;

pub use collective::Collective;
pub use endpoint::Endpoint;
pub use group::Group;
pub use handlers::Handlers;
pub use regions::{Region, RegionRoute, RemoteRegion};
pub use request::{Finished, Next, Operation, Request, TrySend};
pub use scope::{Scope, Scoped};
pub use shared::{SharedEndpoint, SharedTimed};
#[cfg(feature = "tokio")]
pub use tasks::AsyncEndpoint;
pub use timed::Timed;
