//! Settings, as people type them.

use std::time::Duration;

use proptest::{collection::vec, prelude::*, sample::select, sample::subsequence};

use super::{any_text, is_harmless};
use crate::{Config, ErrorKind, Transport};

const NAMES: &[&str] = &[
    "NAME",
    "ROUTES",
    "LISTEN",
    "INTERFACES",
    "PORT",
    "ADVERTISE",
    "KEY",
    "SHM_DIR",
    "BUDGET",
    "ENVELOPES",
    "TIMEOUT",
    "RESUME",
    "RDMA_TRAFFIC_CLASS",
    "CHECKSUM",
    "CROSS_MEMORY",
];
const SCRAPS: &[&str] = &[
    "0",
    "1",
    "7",
    "65536",
    "99999999999999999999",
    "-",
    "+",
    ".",
    ",",
    ":",
    "_",
    " ",
    "\"",
    "e",
    "inf",
    "nan",
    "k",
    "MiB",
    "T",
    "ms",
    "h",
    "on",
    "shm",
    "tcp",
    "é",
    "\n",
    "\0",
];

fn set(name: &str, value: &str) -> Config {
    Config::new().set(name, value).unwrap_or_else(|error| panic!("{error}"))
}

/// What files of variables and shells leave around a value, and the case that it is typed in.
fn dressing() -> impl Strategy<Value = (&'static str, &'static str, bool)> {
    (select(&["", " ", "\r\n"][..]), select(&["", "\"", "'"][..]), any::<bool>())
}

fn dress(value: String, (space, quote, shouts): (&str, &str, bool)) -> String {
    format!("{space}{quote}{}{quote}{space}", if shouts { value.to_uppercase() } else { value })
}

fn scraps() -> impl Strategy<Value = String> {
    prop_oneof![3 => vec(select(SCRAPS), ..4).prop_map(|scraps| scraps.concat()), 1 => any_text(10)]
}

proptest! {
    #![proptest_config(super::cases(1000))]

    #[test]
    fn a_size_is_read_exactly(
        number in ..1usize << 21,
        (unit, shift) in select(&[("", 0), ("b", 0), ("k", 10), (" KiB", 10), ("MB", 20), (" g", 30), ("Ti", 40)][..]),
        dressing in dressing(),
    ) {
        prop_assert_eq!(set("budget", &dress(format!("{number}{unit}"), dressing)).budget, number << shift);
    }

    #[test]
    fn a_count_is_read_exactly(count in 1..100_000usize, dressing in dressing()) {
        let (thousands, rest) = (count / 1000, count % 1000);
        for text in [count.to_string(), format!("{thousands}_{rest:03}"), format!("{thousands}.{rest:03}k")] {
            prop_assert_eq!(set("envelopes", &dress(text, dressing)).envelopes, count);
        }
    }

    #[test]
    fn a_time_is_read_exactly(
        number in 1..80_000u64,
        (unit, millis) in select(&[("ms", 1), ("", 1000), (" s", 1000), ("min", 60_000), ("h", 3_600_000)][..]),
        dressing in dressing(),
    ) {
        let config = set("NEARWIRE_TIMEOUT", &dress(format!("{number}{unit}"), dressing));
        prop_assert_eq!(config.timeout, Duration::from_millis(number * millis));
        let config = config.set("resume", &dress(format!("{number}{unit}"), dressing)).unwrap();
        prop_assert_eq!(config.resume, Duration::from_millis(number * millis));
        for off in ["off", "0", "0s", "False"] {
            prop_assert!(config.clone().set("resume", &dress(off.into(), dressing)).unwrap().resume.is_zero());
        }
    }

    #[test]
    fn a_traffic_class_and_a_service_level_are_read_in_either_base(number in ..300u32, dressing in dressing()) {
        for text in [format!("{number}"), format!("{number:#x}"), format!("0X{number:X}")] {
            let read = |name| Config::new().set(name, &dress(text.clone(), dressing)).ok();
            prop_assert_eq!(read("rdma_traffic_class").and_then(|it| it.traffic_class), u8::try_from(number).ok());
            prop_assert_eq!(read("rdma_service_level").map(|it| u32::from(it.service_level)), (number < 16).then_some(number));
        }
    }

    #[test]
    fn ports_are_read_if_they_make_a_range(low in ..70_000u32, high in ..70_000u32, dressing in dressing()) {
        let read = |text| Config::new().set("port", &dress(text, dressing)).ok().and_then(|config| config.ports);
        let range = |high: u32| (low <= high && high < 1 << 16).then_some(low as u16..=high as u16);
        prop_assert_eq!(read(low.to_string()), range(low));
        prop_assert_eq!(read(format!("{low}-{high}")), range(high));
    }

    #[test]
    fn routes_are_read_in_any_order(
        routes in subsequence(&Transport::ALL[..], 1..=3).prop_shuffle(),
        comma in select(&[",", ", ", " "][..]),
        dressing in dressing(),
    ) {
        let text = routes.iter().map(Transport::to_string).collect::<Vec<_>>().join(comma);
        prop_assert_eq!(set("routes", &dress(text, dressing)).transports, Config::new().routes(routes).transports);
    }

    #[test]
    fn any_value_is_usable_or_gets_an_error_that_names_the_setting(name in select(NAMES), value in scraps()) {
        match Config::new().set(name, &value) {
            Ok(config) => prop_assert!(config.validate().is_ok()),
            Err(error) => {
                let (text, variable) = (error.to_string(), format!("NEARWIRE_{name} "));
                prop_assert_eq!(error.kind(), ErrorKind::InvalidInput);
                prop_assert!(text.contains(&variable) && text.contains("it takes") && is_harmless(&text), "{}", text);
            }
        }
    }

    #[test]
    fn an_unknown_name_gets_the_nearest_known_one(name in any_text(12)) {
        let text = Config::new().set(&format!("{name}?"), "1").unwrap_err().to_string();
        prop_assert!(text.contains("the nearest is NEARWIRE_") && is_harmless(&text), "{}", text);
    }
}

#[test]
fn a_count_is_a_whole_number() {
    assert_eq!(set("envelopes", "64.439k").envelopes, 64_439);
    assert!(["0.6", "1.5", "0.0001k"].iter().all(|text| Config::new().set("envelopes", text).is_err()));
}
