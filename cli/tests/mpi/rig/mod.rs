//! Starts an MPI job with its library's own launcher, and reads what nearwire logged in each rank.

mod cluster;
mod folder;
mod guest;
mod job;
mod library;
mod report;
mod running;

pub use cluster::Cluster;
pub use folder::Folder;
pub use guest::run_in_guest;
pub use job::Job;
pub use library::{Mpi, mpi4py, peers};
pub use report::Report;

use std::fmt::Display;
use std::process::Command;

/// `text` as one word of a shell.
fn quoted(text: impl Display) -> String {
    format!("'{}'", text.to_string().replace('\'', r"'\''"))
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A provider of libfabric's own to run the jobs on instead, which shows whether a failure is nearwire's.
fn control() -> Option<String> {
    std::env::var("MPI_TEST_PROVIDER").ok().filter(|name| !name.is_empty())
}
