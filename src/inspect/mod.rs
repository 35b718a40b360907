//! What endpoints are doing, seen from inside or from another process. `nearwire top` is built on this.
//!
//! An endpoint's background thread answers, so this works while the program is hung in its own code. It answers its own
//! user only, and tells no secret and no payload.
//!
//! ```
//! let endpoint = nearwire::Endpoint::with_config(nearwire::Config::new().interfaces(["lo"]).name("trainer"))?;
//! assert_eq!(endpoint.snapshot().operations, 0);
//!
//! let seen = nearwire::inspect::processes(&[std::process::id()])?;
//! assert_eq!(seen[0].snapshot.clone()?.name, "trainer");
//! # Ok::<(), nearwire::Error>(())
//! ```

mod client;
mod lock;
pub(crate) mod note;
mod pages;
mod search;
mod service;
mod snapshot;
mod waiting;

pub use search::{Sighting, node, processes};
pub(crate) use service::Server;
pub use snapshot::{Counters, KeptBytes, PastError, PeerSnapshot, Snapshot};
pub(crate) use snapshot::{peer, peers};
pub(crate) use waiting::BARRIER_SPACE;
pub use waiting::{OperationKind, UnexpectedMessage, WaitingCollective, WaitingOperation};
