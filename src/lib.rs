//! Tagged messages between processes: through shared memory on one node, and over the network between nodes.
//!
//! ```
//! use nearwire::{Config, Endpoint, Source};
//!
//! let config = Config::from_env()?.interfaces(["lo"]);
//! let (mut server, mut client) = (Endpoint::with_config(config.clone())?, Endpoint::with_config(config)?);
//!
//! // The address reaches the other process by any means, as text or as 64 bytes.
//! let peer = client.connect(server.address())?;
//! client.send(&peer, 7, b"hello")?;
//!
//! let (bytes, status) = server.recv_vec(Source::Any, 7)?;
//! assert_eq!((&bytes[..], status.tag().bits()), (&b"hello"[..], 7));
//! # Ok::<(), nearwire::Error>(())
//! ```
//!
//! | to | use |
//! |---|---|
//! | block until a message has gone or come | [`Endpoint::send`], [`Endpoint::recv`] |
//! | do so with a deadline | [`Endpoint::within`] |
//! | overlap operations on owned buffers | [`Endpoint::start_send`], [`Endpoint::start_recv`] |
//! | overlap operations on borrowed buffers | [`Endpoint::scope`] |
//! | send to many, and copy nothing | [`Endpoint::take_buffer`], [`Endpoint::send_buffer`], [`Endpoint::recv_buffer`] |
//! | call a server, or be one | [`Endpoint::call`], [`Endpoint::next_call`], [`Handlers`] |
//! | find the other ranks that a launcher started | [`Job`] |
//! | reduce, broadcast and gather among ranks | [`Group`], [`Endpoint::collective`] |
//! | use one endpoint from many threads | [`SharedEndpoint`] |
//! | put, get and update memory that a peer has shared | [`Endpoint::create_region`], [`Endpoint::open_region`] |
//! | use one from async tasks | `AsyncEndpoint`, with the `tokio` feature |
//! | move messages while the program computes | [`SharedEndpoint::start_background_progress`] |
//! | end a blocked call from another thread or a signal handler | [`Interrupter`] |
//! | encrypt, and check certificates | [`Config::encrypt`] and [`Config::tls_cert`], with the `tls` feature |
//! | learn that peers come and go | [`Endpoint::watch`] |
//! | wait for requests, calls, messages and peers at once | [`Endpoint::wait_next`] |
//! | read counters, or see what another process waits for | [`inspect`] |
//! | build a runtime or a binding | [`raw`] |

#![warn(missing_docs)]

mod address;
mod api;
mod buffer;
mod config;
mod connect;
mod engine;
mod error;
pub mod inspect;
#[doc(hidden)]
pub mod internals;
mod job;
mod lock;
mod log;
mod memory;
mod peer;
mod proto;
mod registered;
mod ring;
mod route;
mod session;
mod stats;
mod status;
mod sys;
mod tag;
#[cfg(test)]
mod tests;
#[cfg_attr(not(feature = "tls"), path = "tls/absent.rs")]
mod tls;
mod transport;
mod wire;

pub use address::Address;
#[cfg(feature = "tokio")]
pub use api::AsyncEndpoint;
pub use api::{
    Collective, Endpoint, Finished, Group, Handlers, Next, Operation, Region, RegionRoute, RemoteRegion, Request,
    Scope, Scoped, SharedEndpoint, SharedTimed, Timed, TrySend, raw,
};
pub use buffer::{Element, ElementKind, Payload, Reduction, slice_of};
pub use config::Config;
pub use engine::{Event, IncomingCall, Interrupter, Responder};
pub use error::{Error, ErrorKind, Result};
pub use job::{Job, Ranks};
pub use memory::{Access, AtomicOp, RegionMemory, Scalar, ScalarKind, SharedBuffer, SharedBufferMut, View};
pub use peer::{Peer, PeerId, Source};
pub use proto::{Message, rma::Target, rpc::Reply};
pub use registered::RegisteredBuffer;
pub use route::{Refusal, Route, RouteKind, Transport};
pub use status::Status;
pub use tag::{Filter, Tag};

/// Has `cargo test` check the code in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;
    #[cfg(feature = "tokio")]
    #[doc = include_str!("../docs/threads.md")]
    struct Threads;
    #[doc = include_str!("../docs/services.md")]
    struct Services;
    #[doc = include_str!("../docs/regions.md")]
    struct Regions;
    #[doc = include_str!("../docs/buffers.md")]
    struct Buffers;
    #[doc = include_str!("../docs/collectives.md")]
    struct Collectives;
    #[doc = include_str!("../docs/rdma.md")]
    struct Rdma;
    #[doc = include_str!("../docs/encryption.md")]
    struct Encryption;
    #[doc = include_str!("../docs/settings.md")]
    struct Settings;
}
