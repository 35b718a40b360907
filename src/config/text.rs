//! Values as people type them.

use std::{ops::RangeInclusive, time::Duration};

use crate::Transport;

/// Without the spaces, line ends and quotes that files of variables leave around a value.
pub fn trimmed(text: &str) -> &str {
    let text = text.trim();
    let unquoted = ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote));
    unquoted.map_or(text, str::trim)
}

pub(super) fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

pub(super) fn switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" | "y" => Some(true),
        "0" | "false" | "off" | "no" | "n" => Some(false),
        _ => None,
    }
}

pub(super) fn transports(text: &str) -> Option<Vec<Transport>> {
    let named = |word: &str| Transport::ALL.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(word));
    list(text).map(named).collect::<Option<Vec<_>>>().filter(|found| !found.is_empty())
}

pub(super) fn ports(text: &str) -> Option<RangeInclusive<u16>> {
    let (low, high) = text.split_once(['-', ':']).unwrap_or((text, text));
    Some(low.trim().parse().ok()?..=high.trim().parse().ok()?).filter(|range| !range.is_empty())
}

pub(super) fn byte(text: &str) -> Option<u8> {
    text.to_ascii_lowercase().strip_prefix("0x").map_or_else(|| text.parse(), |hex| u8::from_str_radix(hex, 16)).ok()
}

/// The number, and the unit in lower case.
fn quantity(text: &str) -> Option<(f64, String)> {
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let number: f64 = number.trim().replace('_', "").parse().ok()?;
    (number >= 0.0).then(|| (number, unit.to_ascii_lowercase()))
}

fn whole(value: f64) -> Option<usize> {
    (value < (1u64 << 62) as f64).then_some(value as usize)
}

/// Every unit is a power of 1,024, however it is spelt.
pub fn size(text: &str) -> Option<usize> {
    let (number, unit) = quantity(text)?;
    let shift = match unit.as_str() {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return None,
    };
    whole(number * (1u64 << shift) as f64)
}

pub(super) fn count(text: &str) -> Option<usize> {
    let (number, unit) = quantity(text)?;
    let (_, factor) = [("", 1.0), ("k", 1e3), ("m", 1e6)].into_iter().find(|(name, _)| *name == unit)?;
    // In floating point, 64.439k falls just short of 64,439.
    let count = (number * factor).round();
    whole(count).filter(|&whole| whole > 0 && (number * factor - count).abs() < 1e-3)
}

pub(super) fn duration(text: &str) -> Option<Duration> {
    duration_or_off(text).filter(|duration| !duration.is_zero())
}

/// A time, which is zero for `off`.
pub fn duration_or_off(text: &str) -> Option<Duration> {
    if switch(text) == Some(false) {
        return Some(Duration::ZERO);
    }
    let (number, unit) = quantity(text)?;
    let seconds = match unit.as_str() {
        "ms" => 1e-3,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hour" | "hours" => 3600.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number * seconds).ok()
}
