//! libibverbs, loaded at run time, behind owners that free what they hold.
//!
//! The `ibverbs` crate does not fit: it links the library at load time, and has no RDMA read or write, inline send
//! or completion channel.

pub mod abi;
mod device;
mod events;
mod handle;
#[cfg(test)]
mod layout;
mod library;
mod memory;
mod queues;

pub use device::{DEFAULT_PARTITION, Device, FULL_MEMBER};
pub use events::Event;
pub use memory::{Access, Pages, Registration, locked_memory_limit};
pub use queues::{CompletionQueue, Path, QueuePair};
