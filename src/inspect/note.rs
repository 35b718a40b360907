//! nearwire's log, for the bindings and runtimes that are built on it.

use std::fmt;

use tracing::Level;

use crate::{
    config::start_logging,
    log::{self, log},
};

/// How much a [`note`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// A failure whose explanation has no other way to the user. It is printed even if `NEARWIRE_LOG` is not set.
    Error,
    /// A failure that the caller was told of, with less detail.
    Warn,
    /// What a user may want to confirm.
    Info,
    /// What a developer may want to follow.
    Debug,
}

/// Adds a line to nearwire's log: a `tracing` event, which `NEARWIRE_LOG` also prints on standard error.
pub fn note(severity: Severity, message: fmt::Arguments<'_>) {
    let _ = start_logging();
    match severity {
        Severity::Error => log!(ERROR, "{message}"),
        Severity::Warn => log!(WARN, "{message}"),
        Severity::Info => log!(INFO, "{message}"),
        Severity::Debug => log!(DEBUG, "{message}"),
    }
    if severity == Severity::Error {
        log::print_by_default(Level::ERROR, message);
    }
}
