//! Settings as people type them, and input that is wrong.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, time::Duration};

use nearwire::{Address, Config, Endpoint, Error, ErrorKind, Filter, PeerId, Result, RouteKind, Source, Transport};
use nearwire_testbed::{DEADLINE, Spawn};

fn loopback() -> Config {
    Config::new().interfaces(["lo"])
}

fn open() -> Endpoint {
    Endpoint::with_config(loopback()).unwrap()
}

#[track_caller]
fn invalid<T>(result: Result<T>, words: &[&str]) -> Error {
    let Err(error) = result else { panic!("it succeeded, and should have failed with {words:?}") };
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    words.iter().for_each(|word| assert!(error.to_string().contains(word), "{word:?} is missing from {error:?}"));
    assert!(!error.to_string().contains(char::is_control), "{error:?} can steer a terminal");
    error
}

/// The settings that a process finds in this environment, or its error; and what it wrote.
fn from_env(variables: &[(&str, &OsStr)]) -> (String, String) {
    let spawn = variables.iter().fold(Spawn::new("reader"), |spawn, (name, value)| spawn.env(name, value));
    let mut rank = spawn.run(|test| match Config::from_env() {
        Ok(config) => test.say(format_args!("{config:?}")),
        Err(error) => test.say(format_args!("{error:?}")),
    });
    (rank.hear(), rank.finish())
}

#[test]
fn every_spelling_gives_the_same_as_the_clean_form() {
    let clean = loopback;
    let cases: [(&str, &[&str], Config); 14] = [
        (
            "BUDGET",
            &["32M", "32MiB", "32 mb", "33554432", "32768k", " 32m\n", "\"32M\"", "33_554_432"],
            clean().budget(32 << 20),
        ),
        ("BUDGET", &["1.5G", "1536 MiB"], clean().budget(3 << 29)),
        ("ROUTES", &["tcp", "TCP", "tcp,", "'tcp'\r\n"], clean().routes([Transport::Tcp])),
        ("ROUTES", &["shm,tcp", "shm, tcp", "TCP shm"], clean().routes([Transport::Shm, Transport::Tcp])),
        ("CHECKSUM", &["1", "true", "on", "ON", "Yes"], clean().checksum(true)),
        ("CROSS_MEMORY", &["0", "false", "off", "No"], clean().cross_memory(false)),
        ("TIMEOUT", &["90", "90s", "90 seconds", "1.5min", "90000ms"], clean().timeout(Duration::from_secs(90))),
        ("ENVELOPES", &["2000", "2k", "2 K", "2_000"], clean().envelopes(2000)),
        ("PORT", &["7000", " 7000\n"], clean().port(7000)),
        ("PORT", &["7000-7100", "7000:7100", "7000 - 7100"], clean().ports(7000..=7100)),
        ("INTERFACES", &["lo,::1", "lo, ::1", "lo ::1,"], clean().interfaces(["lo", "::1"])),
        ("SHM_DIR", &["none", "None"], clean().shm_dir(None)),
        ("NAME", &["rank 7", "\"rank 7\"\n"], clean().name("rank 7")),
        ("BUDGET", &["", " ", "\"\""], clean()),
    ];
    for (name, spellings, expected) in cases {
        for value in spellings {
            let found = from_env(&[(&format!("NEARWIRE_{name}"), value.as_ref())]);
            assert_eq!(found, (format!("{expected:?}"), String::new()), "{name}={value:?}");
            assert_eq!(format!("{:?}", clean().set(&name.to_lowercase(), value).unwrap()), found.0);
        }
    }
}

#[test]
fn a_bad_value_names_its_setting_and_what_that_takes() {
    let cases: [(&str, &[&str], &str); 8] = [
        ("BUDGET", &["lots", "-1", "64X", "M", "1e99", "nan", "99999999999T", "6\u{1b}4"], "64M"),
        ("ROUTES", &["udp", "shm;tcp", ","], "shm, rdma and tcp"),
        ("CHECKSUM", &["2", "maybe"], "true"),
        ("TIMEOUT", &["0", "-5s", "soon", "5 parsecs"], "30s"),
        ("ENVELOPES", &["0", "0.1", "many"], "at least 1"),
        ("PORT", &["65536", "7100-7000", "http", "-1", "7000-"], "7000-7100"),
        ("INTERFACES", &[",", ", ,"], "interface names"),
        ("LOG", &["loud"], "debug"),
    ];
    for (name, values, takes) in cases {
        let name = format!("NEARWIRE_{name}");
        for value in values {
            let (error, _) = from_env(&[(&name, value.as_ref())]);
            assert!(
                error.starts_with(&format!("InvalidInput: {name} ")) && error.contains(takes),
                "{value:?}: {error}"
            );
            assert!(!error.contains(char::is_control), "{error:?}");
        }
    }
    let (error, _) = from_env(&[("NEARWIRE_NAME", OsStr::from_bytes(b"\xff"))]);
    assert!(error.contains("NEARWIRE_NAME is not UTF-8"), "{error}");
}

#[test]
fn a_misspelt_name_gets_the_nearest() {
    for (typed, meant) in [("ROUTE", "ROUTES"), ("INTERFACE", "INTERFACES"), ("budget", "BUDGET"), ("LOGS", "LOG")] {
        let (config, output) = from_env(&[(&format!("NEARWIRE_{typed}"), "1".as_ref())]);
        assert_eq!(config, format!("{:?}", loopback()));
        assert!(
            output.contains(&format!("NEARWIRE_{typed} ")) && output.contains(&format!("NEARWIRE_{meant}?")),
            "{output}"
        );
        assert_eq!(output.lines().count(), 1, "{output}");
    }
    invalid(Config::new().set("chcksum", "1"), &["chcksum", "NEARWIRE_CHECKSUM"]);
}

#[test]
fn an_empty_log_setting_hides_no_warning_of_a_misspelt_name() {
    let (_, output) = from_env(&[("NEARWIRE_ROUTE", "tcp".as_ref()), ("NEARWIRE_LOG", "".as_ref())]);
    assert!(output.contains("Did you mean NEARWIRE_ROUTES?"), "{output}");
}

#[test]
fn a_config_that_cannot_work_opens_nothing() {
    let (low, high) = (7000, 7100);
    for (config, word) in [
        (loopback().routes([]), "routes"),
        (loopback().ports(high..=low), "port"),
        (loopback().key(""), "key"),
        (loopback().envelopes(0), "envelopes"),
        (loopback().timeout(Duration::ZERO), "timeout"),
        (loopback().interfaces(["no-such-0", "no-such-1"]), "lo (127.0.0.1)"),
        (loopback().interfaces(["lo", "10.0.0.0/40"]), "subnets"),
        (loopback().advertise(["0.0.0.0"]), "NEARWIRE_ADVERTISE"),
    ] {
        invalid(Endpoint::with_config(config), &[word]);
    }
    let first = open();
    let error = Endpoint::with_config(loopback().port(first.address().port())).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::EADDRINUSE));
    assert!(error.to_string().contains("NEARWIRE_PORT"), "{error}");
}

#[test]
fn the_largest_settings_work() {
    let name = "é".repeat(50_000);
    let config = loopback().budget(usize::MAX).envelopes(usize::MAX).timeout(Duration::MAX).name(name);
    let [mut sender, mut receiver] = [(); 2].map(|()| Endpoint::with_config(config.clone()).unwrap());
    let peer = sender.connect(receiver.address()).unwrap();
    assert_eq!(sender.within(DEADLINE).establish(&peer).unwrap().kind(), RouteKind::ShmFile);
    for _ in 0..100 {
        let request = receiver.start_recv_vec(Source::Any, 1);
        sender.within(DEADLINE).send(&peer, 1, &[7; 3000]).unwrap();
        assert_eq!(receiver.within(DEADLINE).wait(request).unwrap().buffer, [7; 3000]);
    }
    sender.close_within(Duration::MAX).unwrap();
    receiver.close().unwrap();
}

#[test]
fn an_address_survives_the_ways_in_which_it_travels() {
    let address = open().address().clone();
    let text = address.to_string();
    let quoted = [format!("\"{text}\"\n"), format!("'{text}'")];
    for typed in [format!("{text}\n"), format!(" {text}\r\n"), format!("\u{feff}{text}"), text.to_uppercase()]
        .iter()
        .chain(&quoted)
    {
        assert_eq!(typed.parse::<Address>().unwrap(), address);
    }
    assert_eq!(Address::from_bytes(&address.to_bytes()).unwrap(), address);
    assert!(!format!("{address:?}").contains(&text[17..40]));
}

#[test]
fn a_malformed_address_is_explained_and_never_quoted() {
    let mut end = open();
    let (text, bytes) = (end.address().to_string(), end.address().to_bytes());
    let secret = &text[17..40];
    invalid("".parse::<Address>(), &["empty"]);
    invalid("node1:7000".parse::<Address>(), &["connect_to"]);
    invalid(Address::from_bytes(&bytes[..63]), &["63 bytes", "64"]);
    invalid(Address::from_bytes(&[0; 64]), &["version 0"]);
    for wrong in [&text[..20], &text[1..], &text[..text.len() - 5], &format!("{text}é"), &format!("{text} {text}")] {
        assert!(!invalid(wrong.parse::<Address>(), &["not a nearwire address"]).to_string().contains(secret));
        assert!(!invalid(end.connect_to(wrong), &["host:port"]).to_string().contains(secret));
    }
    invalid(end.connect_to(&text), &["`connect`"]);
    for place in 0..Address::LEN {
        let mut altered = bytes;
        altered[place] ^= 0x10;
        invalid(Address::from_bytes(&altered), &["not a nearwire address"]);
    }
}

#[test]
fn a_malformed_host_and_port_is_refused_before_any_look_up() {
    let mut end = open();
    for wrong in ["", "127.0.0.1", "127.0.0.1:", ":7000", "127.0.0.1:0", "127.0.0.1:65536", "127.0.0.1:http", "[::1]"] {
        invalid(end.connect_to(wrong), &[&format!("\"{wrong}\""), "node1:7000"]);
    }
    for wrong in ["tcp://127.0.0.1:7000", "127.0.0.1 :7000", "[::1:7000", "::1", "127.0.0.1:7000:7000", "a\0b:7000"] {
        invalid(end.connect_to(wrong), &["node1:7000"]);
    }
}

#[test]
fn handles_of_another_endpoint_are_refused() {
    let [mut ours, mut theirs] = [(); 2].map(|()| open());
    let [own_peer, peer] = [&mut ours, &mut theirs].map(|end| end.connect(&end.address().clone()).unwrap());
    for id in [peer.id(), PeerId::from_bits(0), PeerId::from_bits(u64::MAX)] {
        invalid(ours.send(id, 1, b"lost"), &["does not know the peer"]);
        invalid(ours.try_probe(id, 1), &["does not know the peer"]);
        assert_eq!(ours.peer(id), None);
        let request = ours.start_send(id, 1, b"kept".to_vec());
        let finished = ours.wait(request).unwrap();
        invalid(finished.result, &["does not know the peer"]);
        assert_eq!(finished.buffer, b"kept");
    }
    ours.send(&own_peer, 1, b"ours").unwrap();
    theirs.send(&peer, 1, b"more").unwrap();
    let _own_message = ours.within(DEADLINE).claim(&own_peer, 1).unwrap();
    invalid(ours.recv_claimed_vec(theirs.within(DEADLINE).claim(&peer, 1).unwrap()), &["another endpoint"]);
    invalid(ours.wait(theirs.start_recv_vec(&peer, 2)), &["another endpoint"]);
}

#[test]
fn a_receive_that_times_out_says_which_tags_it_accepts() {
    let (mut end, tag) = (open(), nearwire::Tag::new(0x1200));
    for (filter, words) in [
        (Filter::from(0), "tag 0x0"),
        (Filter::ANY, "any tag"),
        (Filter::space(0), "any tag in space 0x0"),
        (Filter::masked(tag.in_space(9), 0xff00), "tag 0x1200 under the mask 0xff00 in space 0x9"),
        (Filter::from(tag).with_space_mask(0), "tag 0x1200 in any space"),
    ] {
        let error = end.within(Duration::ZERO).recv_vec(Source::Any, filter).unwrap_err();
        assert_eq!(error.to_string(), format!("the deadline passed for a receive of {words} from any peer"));
    }
}
