//! Real processes and nodes for tests.
//!
//! A *rank* is a function of the test file, run in a fresh copy of the test binary. It needs no privilege:
//!
//! ```no_run
//! use nearwire_testbed::Spawn;
//!
//! let mut rank = Spawn::new("doubler").run(|test| {
//!     let number: u32 = test.read();
//!     test.say(number * 2);
//! });
//! rank.say(21);
//! rank.expect("42");
//! rank.finish();
//! ```
//!
//! With root, ranks can run on *nodes*: sets of namespaces on a bridge that leads nowhere else.
//!
//! ```no_run
//! use nearwire_testbed::{Bed, Shm};
//!
//! let Some(bed) = Bed::new() else { return }; // skips without root
//! let node = bed.node("small").shm(Shm::Size(64 << 10)).own_pids().start();
//! node.spawn("writer").run(|_| assert!(std::fs::write("/dev/shm/big", [0; 1 << 20]).is_err())).finish();
//! ```
//!
//! Everything here panics when it fails, and every wait of the test has a deadline. Whatever a test started ends
//! with it, even if the test is killed.

pub mod authority;
mod cargo;
mod cgroup;
mod janitor;
mod mounts;
mod node;
mod process;
mod relay;
pub mod seccomp;
mod trap;
mod waiting;

pub use cargo::cargo;
pub use cgroup::Cgroup;
pub use mounts::move_mount;
pub use nix::sys::resource::Resource;
pub use nix::sys::signal::Signal;
pub use node::{Bed, Ip, Node, NodeBuilder, Shm};
pub use process::{Process, Spawn, Test};
pub use relay::Relay;
pub use trap::Trap;
pub use waiting::{DEADLINE, eventually, skip};
