//! The job key. It travels in the environment, because every user can read a command line.

use anyhow::{Result, anyhow};

pub const VARIABLE: &str = "NEARWIRE_KEY";

/// The key that the user set, if any.
pub fn from_env() -> Option<String> {
    nearwire::internals::settings::variable(VARIABLE)
}

/// A new key of 128 random bits.
pub fn generate() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot make a job key: {error}"))?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
