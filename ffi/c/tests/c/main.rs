//! Runs the C programs beside this file, under AddressSanitizer and LeakSanitizer.

mod build;
mod header;

use std::{path::Path, process::Command, time::Duration};

use nearwire::{Endpoint, ErrorKind, Filter, Source, Tag};
use nearwire_testbed::{DEADLINE, Spawn};

const ROUTES: [&str; 2] = ["shm", "tcp"];
const EVERY_MODE: &[&str] = &["plain", "endless", "thread-safe"];

fn spawn(name: &str, route: &str) -> Spawn {
    Spawn::new(name)
        .env("NEARWIRE_ROUTES", route)
        .env("NEARWIRE_TEST_LIBRARY", &*build::LIBRARY)
        // Older runtimes misread the bounds of a loaded library's thread-local block, and then crash.
        .env("ASAN_OPTIONS", "detect_leaks=1:intercept_tls_get_addr=0")
        .deadline(Duration::from_secs(70))
}

/// Runs each case of a program on each route, and in each of these modes.
fn run_cases(name: &str, modes: &[&str]) {
    let program = build::program(name);
    let cases = build::output_of(&mut Command::new(&program));
    assert!(!cases.is_empty());
    for case in cases.lines() {
        for (route, mode) in ROUTES.iter().flat_map(|route| modes.iter().map(move |mode| (route, mode))) {
            println!("{case} on {route}, with NEARWIRE_TEST_MODE={mode}");
            spawn(name, route).env("NEARWIRE_TEST_MODE", mode).exec(&program, &[case]).finish();
        }
    }
}

macro_rules! in_every_mode {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            run_cases(stringify!($name), EVERY_MODE);
        }
    )*};
}
in_every_mode!(messages, requests, calls, services, shared, peers, jobs, regions, host, input, plugin, interrupts);

/// Collectives have no code of their own for calls with no time-out.
#[test]
fn collectives() {
    run_cases("collectives", &["plain", "thread-safe"]);
}

#[test]
fn groups() {
    run_cases("groups", &["plain", "thread-safe"]);
}

#[test]
fn threads() {
    run_cases("threads", &["thread-safe", "background"]);
}

#[test]
fn background() {
    run_cases("background", &["background"]);
}

#[test]
fn a_c_process_talks_to_a_rust_one() {
    let program = build::program("rust_peer");
    for route in ROUTES {
        let mut rust = spawn("rust", route).run(|test| {
            let mut endpoint = Endpoint::open().unwrap();
            test.say(endpoint.address());
            let peer = endpoint.within(DEADLINE).probe(Source::Any, Filter::ANY).unwrap().source();
            let ending = loop {
                let (mut bytes, status) = match endpoint.within(DEADLINE).recv_vec(peer, Filter::ANY) {
                    Ok(message) => message,
                    Err(ending) => break ending,
                };
                let len = bytes.len() as u64;
                assert_eq!(status.tag(), Tag::new(0x8000_0000_0000_0001).in_space(0x8000_0002).with_data(len));
                bytes.reverse();
                endpoint.within(DEADLINE).send(peer, Tag::new(3).in_space(4).with_data(len + 1), &bytes).unwrap();
            };
            assert_eq!(ending.kind(), ErrorKind::Closed);
        });
        spawn("c", route)
            .env("NEARWIRE_TEST_PEER", rust.hear())
            .exec(&program, &["messages_come_back_reversed"])
            .finish();
        rust.finish();
    }
}

#[test]
fn the_sanitizers_see_into_the_library() {
    let program = build::program("mistakes");
    for (case, report) in [
        ("a_config_is_never_freed", "detected memory leaks"),
        ("a_status_is_shorter_than_it_says", "heap-buffer-overflow"),
    ] {
        let mut process = spawn("mistakes", "shm").exec(&program, &[case]);
        assert!(!process.wait().success());
        assert!(process.output().contains(report), "{}", process.output());
    }
}

fn run(program: &Path) {
    spawn("c", "shm").exec(program, &[]).finish();
}
