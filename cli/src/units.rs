//! Quantities as people type and read them.

use std::time::Duration;

/// Parses a number of seconds, such as `5` or `0.5`.
pub fn parse_seconds(text: &str) -> Result<Duration, String> {
    const DAY: f64 = 86_400.0;
    match text.trim().trim_end_matches('s').trim_end().parse() {
        Ok(seconds) if (0.0..=DAY).contains(&seconds) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(format!("it takes seconds from 0 to {DAY}, such as 5 or 0.5")),
    }
}
