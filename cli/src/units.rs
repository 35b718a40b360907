//! Quantities as people type and read them.

use std::time::Duration;

use nearwire::internals::settings::{duration_or_off, size, trimmed};

/// Parses a time as the settings have it, such as `5`, `0.5` or `500ms`.
pub fn parse_seconds(text: &str) -> Result<Duration, String> {
    const DAY: u64 = 86_400;
    let time = duration_or_off(trimmed(text)).filter(|&time| time <= Duration::from_secs(DAY));
    time.ok_or_else(|| format!("it takes seconds from 0 to {DAY}, such as 5, 0.5 or 500ms"))
}

/// Parses a size as the settings have it, such as `8`, `4K` or `1.5 GiB`.
pub fn parse_bytes(text: &str) -> Result<usize, String> {
    size(trimmed(text)).ok_or_else(|| "it takes a number of bytes, with K, M or G if you like, such as 8 or 64K".into())
}

pub fn bytes(count: u64) -> String {
    let power = (count.max(1).ilog2() / 10).min(4) as usize;
    let (scaled, unit) = (count as f64 / (1u64 << (10 * power)) as f64, ["B", "KiB", "MiB", "GiB", "TiB"][power]);
    if scaled.fract() == 0.0 { format!("{scaled} {unit}") } else { format!("{scaled:.1} {unit}") }
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..1e-6 => format!("{} ns", rounded(seconds * 1e9)),
        ..1e-3 => format!("{} µs", rounded(seconds * 1e6)),
        ..1.0 => format!("{} ms", rounded(seconds * 1e3)),
        _ => format!("{} s", rounded(seconds)),
    }
}

/// About three significant digits, and never an exponent.
pub fn rounded(value: f64) -> String {
    let decimals = match value {
        ..1.0 => 3,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

#[test]
fn sizes_parse_as_people_type_them() {
    for text in ["65536", "64K", "64KiB", " 64 kb\n", "0.0625M", "'64Ki'"] {
        assert_eq!(parse_bytes(text), Ok(65_536));
    }
    for text in ["", "K", "-1", "8 bits", "99999999999999G"] {
        assert!(parse_bytes(text).is_err(), "{text}");
    }
}

#[test]
fn times_parse_as_people_type_them() {
    for text in ["0.5", "0.5s", "0.5 s", "500ms", "5e-1"] {
        assert_eq!(parse_seconds(text), Ok(Duration::from_millis(500)));
    }
    assert_eq!(parse_seconds("0"), Ok(Duration::ZERO));
    assert!(["", "-1", "25h", "soon", "nan"].iter().all(|text| parse_seconds(text).is_err()));
}

#[test]
fn quantities_take_the_nearest_unit() {
    assert_eq!([0, 1023, 1024, 3 << 19].map(bytes), ["0 B", "1023 B", "1 KiB", "1.5 MiB"]);
    assert_eq!([73e-9, 4.8e-6, 0.25, 90.0].map(time), ["73.0 ns", "4.80 µs", "250 ms", "90.0 s"]);
}
