//! Deadlines, and tests that cannot run here.

use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, Instant};

/// How long a wait may take unless the test says otherwise. It is generous, because the machine may be loaded.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds. Panics, naming `what`, after [`DEADLINE`].
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    assert!(poll_for(DEADLINE, || condition().then_some(())).is_some(), "waited {DEADLINE:?} for this: {what}");
}

pub(crate) fn poll_for<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let late = start.elapsed() > limit;
        let outcome = attempt();
        if outcome.is_some() || late {
            return outcome;
        }
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(20)));
    }
}

/// Prints why the calling test cannot run here. Panics instead when `NEARWIRE_TEST_STRICT=1`.
#[track_caller]
pub fn skip(why: impl Display) {
    let strict = std::env::var_os("NEARWIRE_TEST_STRICT").is_some_and(|value| value == "1");
    assert!(!strict, "NEARWIRE_TEST_STRICT forbids skipping this test: {why}");
    // Unlike `eprintln!`, this is shown for a test that passes.
    let _ = writeln!(std::io::stderr(), "skipping {}: {why}", std::thread::current().name().unwrap_or("a test"));
}
