//! Building from within a test.

use std::{env, process::Command};

/// Cargo, without the variables that describe the running test's package. The build script of `ring` watches those, so
/// with them this build would compile everything again, and so would the next one outside a test.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") || name == "OUT_DIR" {
            cargo.env_remove(name);
        }
    }
    cargo
}
