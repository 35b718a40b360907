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

/// Parses a size such as `8`, `4K`, `64MiB` or `1 gb`. The units are powers of 1024.
pub fn parse_bytes(text: &str) -> Result<usize, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale: Option<usize> = match unit.trim_start() {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = scale.and_then(|scale| scale.checked_mul(number.parse().ok()?));
    bytes.ok_or_else(|| "it takes a whole number of bytes, with K, M or G if you like, such as 8 or 64K".to_owned())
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
    for text in ["65536", "64K", "64KiB", " 64 kb\n"] {
        assert_eq!(parse_bytes(text), Ok(65_536));
    }
    for text in ["", "K", "-1", "1.5M", "8 bits", "99999999999999G"] {
        assert!(parse_bytes(text).is_err(), "{text}");
    }
}

#[test]
fn quantities_take_the_nearest_unit() {
    assert_eq!([0, 1023, 1024, 3 << 19].map(bytes), ["0 B", "1023 B", "1 KiB", "1.5 MiB"]);
    assert_eq!([73e-9, 4.8e-6, 0.25, 90.0].map(time), ["73.0 ns", "4.80 µs", "250 ms", "90.0 s"]);
}
