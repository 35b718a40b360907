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
//! Everything here panics when it fails, and every wait of the test has a deadline. Whatever a test started ends
//! with it, even if the test is killed.

mod janitor;
mod process;
pub mod seccomp;
mod waiting;

pub use nix::sys::resource::Resource;
pub use nix::sys::signal::Signal;
pub use process::{Process, Spawn, Test};
pub use waiting::{DEADLINE, eventually, skip};
