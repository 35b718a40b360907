//! System calls, behind safe functions.

pub(crate) mod barrier;
pub(crate) mod cgroup;
pub(crate) mod clock;
pub(crate) mod cross_memory;
pub(crate) mod descriptor;
pub(crate) mod fork;
pub(crate) mod headroom;
pub(crate) mod host;
pub(crate) mod interfaces;
pub(crate) mod limits;
mod mapping;
pub(crate) mod neighbour;
pub(crate) mod poller;
pub(crate) mod process;
pub(crate) mod segment;
pub(crate) mod socket;
pub(crate) mod verbs;

pub(crate) use clock::Moment;
pub(crate) use descriptor::Descriptor;
pub(crate) use mapping::Mapping;
pub(crate) use poller::{Doorbell, Interest, Poller};
pub(crate) use socket::{Credentials, Socket, TcpHealth};
