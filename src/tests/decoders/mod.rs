//! Properties of every decoder: it reads back what was written, and takes anything else calmly.

mod address;
mod collectives;
mod frames;
pub(super) mod recorded;
mod settings;
mod setup;

use proptest::{collection::vec, prelude::*, sample::select};

/// A failure prints its input. It writes no file into the source tree.
pub(super) fn cases(usual: u32) -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if std::env::var_os("PROPTEST_CASES").is_some() { config } else { ProptestConfig { cases: usual, ..config } }
}

/// Any characters, with a bias towards the awkward ones.
fn any_text(longest: usize) -> impl Strategy<Value = String> {
    vec(any::<char>(), ..=longest).prop_map(String::from_iter)
}

/// Text that `printable` leaves as it is.
fn plain_text() -> impl Strategy<Value = String> {
    vec(select(&['a', 'Z', '7', ' ', '/', '"', '\\', 'é', '語'][..]), ..20).prop_map(String::from_iter)
}

/// Whether the text can neither steer a terminal nor forge a log line.
fn is_harmless(text: &str) -> bool {
    !text.chars().any(|c| c.is_control() || ('\u{2028}'..='\u{202e}').contains(&c))
}
