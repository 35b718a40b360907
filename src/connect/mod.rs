//! The connection manager: control connections, the choice of transport, and liveness. All of it runs on an endpoint's
//! one background thread, so that peers can connect while the program computes.
//!
//! A file imports only from rows below its own, and from files before it in its row.
//!
//! | files | job |
//! |---|---|
//! | `thread`, `manager` | The run loop, and the endpoint's handle on it |
//! | `fetch`, `accept`, `acceptor`, `dial`, `inspection` | The tasks that the loop runs |
//! | `relink`, `redial`, `resume`, `handover` | From a link to the engine, and from one link to the next |
//! | `negotiation`, `shm`, `queue_pair`, `rdma`, `selection` | From a finished handshake to a link |
//! | `probe`, `stall`, `liveness` | Whether a peer lives |
//! | `failure`, `search` | Finding a listener |
//! | `context`, `keepalive`, `control`, `encryption` | What all tasks share, the control connection, and TLS on it |
//! | `evidence`, `mailbox`, `catalogue`, `reactor`, `messages`, `common`, `claims`, `sessions`, `strangers`, `linger`, `audit`, `listeners` | The parts of that |
//! | `name`, `advertised`, `network` | Where peers are, where this endpoint is said to be, and the interfaces between |

mod accept;
mod acceptor;
mod advertised;
mod audit;
mod catalogue;
mod claims;
mod common;
mod context;
mod control;
mod dial;
mod encryption;
pub(crate) mod evidence;
mod failure;
mod fetch;
mod handover;
mod inspection;
mod keepalive;
mod linger;
mod listeners;
pub(crate) mod liveness;
mod mailbox;
mod manager;
mod messages;
mod name;
mod negotiation;
mod network;
mod probe;
mod queue_pair;
mod rdma;
mod reactor;
mod redial;
mod relink;
mod resume;
mod search;
mod selection;
mod sessions;
mod shm;
mod stall;
mod strangers;
mod thread;

pub(crate) use common::Common;
pub(crate) use manager::Manager;
pub(crate) use messages::{Callee, Caller, Command, Established, LinkId, Place, Report};
pub(crate) use name::{Name, port_of};
