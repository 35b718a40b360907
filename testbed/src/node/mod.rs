//! Nodes: sets of namespaces, joined by a bridge.
//!
//! No namespace has a name. Each is held by a descriptor of the test, so the kernel takes it down, with its mounts,
//! interfaces and firewall, when the test and its ranks are gone.

mod bed;
mod builder;
mod handle;
mod mounts;
mod namespace;
mod network;
mod place;

pub use bed::Bed;
pub use builder::NodeBuilder;
pub use handle::Node;
pub use mounts::Shm;
pub use network::Ip;
