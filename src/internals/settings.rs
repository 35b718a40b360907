//! What the command needs to read settings and quantities exactly as the library does.

use std::path::Path;

pub use crate::config::text::{duration_or_off, size, trimmed};
use crate::{Config, Transport};

/// A variable's value, unless it is empty.
pub fn variable(name: &str) -> Option<String> {
    Some(trimmed(&std::env::var(name).ok()?).to_owned()).filter(|value| !value.is_empty())
}

pub fn allows(config: &Config, transport: Transport) -> bool {
    config.transports & transport.bit() != 0
}

pub fn encrypts(config: &Config) -> bool {
    config.encrypts()
}

pub fn shm_dir(config: &Config) -> Option<&Path> {
    config.shm_dir.as_deref()
}
