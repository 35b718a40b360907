//! Saying which ranks are missing.

use std::time::Duration;

use crate::{Error, ErrorKind, log::Ranks};

/// `missing` is in rising order, and not empty.
pub(super) fn never_arrived(missing: &[usize], size: usize, waited: Duration) -> Error {
    let (ranks, their) =
        (Ranks { first: missing, count: missing.len() }, if missing.len() == 1 { "its" } else { "their" });
    let message = format!(
        "{ranks} of {size} did not join the job within {waited:.1?}. Look at {their} output, or raise NEARWIRE_TIMEOUT"
    );
    Error::new(ErrorKind::TimedOut, message)
}
