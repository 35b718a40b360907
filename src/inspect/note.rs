//! nearwire's log, for the bindings and runtimes that are built on it.

use std::{env, fmt};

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
    let is_unset = start_logging().is_err() || env::var_os("NEARWIRE_LOG").is_none_or(|level| level.is_empty());
    match severity {
        Severity::Error => log!(ERROR, "{message}"),
        Severity::Warn => log!(WARN, "{message}"),
        Severity::Info => log!(INFO, "{message}"),
        Severity::Debug => log!(DEBUG, "{message}"),
    }
    if severity == Severity::Error && is_unset && !log::reaches_stderr(Level::ERROR) {
        log::print(Level::ERROR, message);
    }
}
