//! `nearwire top`, watching processes that these tests started.

mod collectives;
#[path = "../common/mod.rs"]
mod common;
mod explain;
mod ranks;
mod views;

use std::fs::File;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use common::{NEARWIRE, eventually, finish, nearwire};
use nearwire::{Address, Config, Endpoint, Source};
use nearwire_testbed::{Bed, DEADLINE, Process, Spawn, Test};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::termios::tcgetattr;
use serde_json::Value;

const HOSTILE_NAME: &str = "evil\x1b[2J\n\u{9b}";

fn open(name: &str) -> Endpoint {
    Endpoint::with_config(Config::from_env().unwrap().name(name)).unwrap()
}

/// Takes one message, starts a receive that never ends, and hangs in its own code.
fn hung_server(test: &mut Test) {
    let mut endpoint = open("server");
    test.say(endpoint.address());
    let client = endpoint.recv(Source::Any, 1, &mut [0; 64]).unwrap().source();
    // SAFETY: the receive has no bytes to write.
    unsafe { endpoint.raw().recv(client, 0x2a, std::ptr::dangling_mut(), 0, 0) }.unwrap();
    test.say("hung");
    test.idle()
}

fn client(test: &mut Test) {
    let mut endpoint = open(HOSTILE_NAME);
    let server = endpoint.connect(&test.read::<Address>()).unwrap();
    endpoint.send(&server, 9, b"private payload").unwrap();
    endpoint.send(&server, 1, b"hello").unwrap();
    test.idle()
}

fn hung_pair(spawn: impl Fn(&'static str) -> Spawn) -> (Process, Process, String) {
    let (mut server, mut client) = (spawn("server").run(hung_server), spawn("client").run(client));
    let address = server.hear();
    client.say(&address);
    server.expect("hung");
    (server, client, address)
}

fn top(process: &Process, options: &str) -> common::Finished {
    finish(&mut nearwire(&format!("top --once --interval 0.05 --pid {} {options}", process.pid()))).succeeded()
}

fn endpoint_of(process: &Process) -> Value {
    let mut view = top(process, "--json").json();
    assert_eq!(view["endpoints"].as_array().unwrap().len(), 1, "{view:#}");
    view["endpoints"][0].take()
}

#[test]
fn a_hung_process_shows_whom_it_waits_for() {
    for route in ["shm", "tcp"] {
        let (server, client, _) = hung_pair(|name| Spawn::new(name).env("NEARWIRE_ROUTES", route));
        eventually("the receive is seen to age", || {
            endpoint_of(&server)["waiting"][0]["age_seconds"].as_u64() > Some(0)
        });
        let seen = endpoint_of(&server);
        let (peer, waiting) = (&seen["peers"][0], &seen["waiting"][0]);
        assert!(seen["name"] == "server" && seen["pid"] == server.pid() && seen["operations"] == 1, "{seen:#}");
        assert!(
            waiting["operation"] == "receive" && waiting["tag"] == "0x2a" && waiting["peer"] == peer["id"],
            "{seen:#}"
        );
        assert!(peer["pid"] == client.pid() && peer["route"]["transport"] == route, "{seen:#}");
        assert!(
            peer["messages_received"] == 2 && peer["bytes_received"] == 20 && peer["messages_held"] == 1,
            "{seen:#}"
        );
        assert_eq!(peer["route"]["encrypted"], false);
        assert_eq!(peer["per_second"]["messages_received"], 0.0);
        assert_eq!(peer["route"]["refusals"].as_array().unwrap().is_empty(), route == "shm");
    }
}

#[test]
fn an_encrypted_link_is_shown_as_one() {
    let (server, _client, _) =
        hung_pair(|name| Spawn::new(name).env("NEARWIRE_ROUTES", "tcp").env("NEARWIRE_ENCRYPT", "on"));
    assert_eq!(endpoint_of(&server)["peers"][0]["route"]["encrypted"], true);
    assert!(top(&server, "").stdout.contains("tcp+tls"));
}

#[test]
fn no_view_has_a_secret_a_payload_or_a_control_character() {
    let (server, client, address) = hung_pair(|name| Spawn::new(name).env("NEARWIRE_KEY", "hush-hush"));
    assert!(top(&server, "").stdout.contains("receive from \"evil\\u{1b}[2J\\n"));
    for (process, options) in ["", "--json", "--explain", "--prometheus"]
        .map(|view| (&server, view))
        .into_iter()
        .chain([(&client, ""), (&client, "--json")])
    {
        let view = top(process, options).stdout;
        assert!(view.contains("evil") && !view.chars().any(|c| c.is_control() && c != '\n'), "{view:?}");
        assert!(["hush", "private", &address[4..24]].iter().all(|secret| !view.contains(secret)), "{view}");
    }
}

#[test]
fn a_busy_process_has_rates() {
    let mut busy = Spawn::new("busy").run(|test| {
        let mut endpoint = open("busy");
        let itself = endpoint.connect(&endpoint.address().clone()).unwrap();
        test.say("open");
        loop {
            endpoint.send(&itself, 1, &[0; 10]).unwrap();
            endpoint.recv(&itself, 1, &mut [0; 10]).unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    busy.expect("open");
    eventually("ten bytes a message flow", || {
        let rates = &endpoint_of(&busy)["peers"][0]["per_second"];
        let [messages, bytes] = ["messages_sent", "bytes_sent"].map(|name| rates[name].as_f64().unwrap_or(0.0));
        messages > 0.0 && (bytes / messages - 10.0).abs() < 1e-6
    });
}

#[test]
fn a_peers_death_is_shown() {
    let mut server = Spawn::new("server").run(|test| {
        let mut endpoint = open("server");
        test.say(endpoint.address());
        let client = endpoint.recv(Source::Any, 1, &mut [0; 64]).unwrap().source();
        test.say("waiting");
        test.say(endpoint.recv(client, 2, &mut []).unwrap_err());
        test.idle()
    });
    let mut client = Spawn::new("client").run(client);
    client.say(server.hear());
    server.expect("waiting");
    client.kill();
    let message = server.hear();
    let error = &endpoint_of(&server)["errors"][0]["error"];
    assert!(error["kind"] == "Died" && error["message"] == message, "{error:#}");
}

#[test]
fn a_disconnected_peer_is_shown_with_the_reason() {
    let mut server = Spawn::new("server").run(|test| {
        let mut endpoint = open("server");
        test.say(endpoint.address());
        let client = endpoint.recv(Source::Any, 1, &mut [0; 64]).unwrap().source();
        endpoint.disconnect(client, "over its quota").unwrap();
        test.say("done");
        test.idle()
    });
    let mut client = Spawn::new("client").run(client);
    client.say(server.hear());
    server.expect("done");
    let ending = &endpoint_of(&server)["peers"][0]["ending"];
    assert!(ending["kind"] == "Disconnected" && ending["message"].to_string().contains("over its quota"), "{ending:#}");
}

#[test]
fn a_stopped_process_is_listed_as_stopped() {
    let (server, _client, _) = hung_pair(Spawn::new);
    server.stop();
    assert!(top(&server, "").stdout.contains("the process is stopped"));
    server.resume();
    assert_eq!(endpoint_of(&server)["name"], "server");
}

#[test]
fn an_asker_that_never_reads_silences_nobody() {
    let (server, _client, _) = hung_pair(Spawn::new);
    let id = &nearwire::inspect::processes(&[server.pid()]).unwrap()[0].id;
    let deaf = UnixDatagram::unbound().unwrap();
    // This gives the socket a name.
    setsockopt(&deaf, sockopt::PassCred, &true).unwrap();
    deaf.connect_addr(&SocketAddr::from_abstract_name(format!("nearwire-inspect-{id}")).unwrap()).unwrap();
    deaf.set_write_timeout(Some(DEADLINE)).unwrap();
    // An answer takes more than 256 bytes of a send buffer, and every socket starts with one of this size.
    for _ in 0..socket2::SockRef::from(&deaf).send_buffer_size().unwrap() / 256 {
        deaf.send(&0_u32.to_le_bytes()).unwrap();
    }
    let seen = endpoint_of(&server);
    assert!(seen["name"] == "server" && seen["peers"].as_array().unwrap().len() == 1, "{seen:#}");
}

#[test]
fn the_live_view_gives_the_terminal_back() {
    let (server, _client, _) = hung_pair(Spawn::new);
    let terminal = nix::pty::openpty(None, None).unwrap();
    let settings = tcgetattr(&terminal.slave).unwrap();
    let [input, output] = [(); 2].map(|()| terminal.slave.try_clone().unwrap());
    let mut top = nearwire(&format!("top --pid {}", server.pid())).stdin(input).stdout(output).spawn().unwrap();
    fcntl(&terminal.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    let (keyboard, mut screen) = (File::from(terminal.master), Vec::new());
    let mut shows = |text: &str| {
        eventually(text, || {
            let _ = (&keyboard).read_to_end(&mut screen);
            String::from_utf8_lossy(&screen).contains(text)
        })
    };
    shows("\"server\"");
    (&keyboard).write_all(b"q").unwrap();
    shows("\x1b[?1049l");
    eventually("top ends", || top.try_wait().unwrap().is_some());
    assert!(top.wait().unwrap().success());
    assert_eq!(tcgetattr(&terminal.slave).unwrap(), settings);
}

#[test]
fn a_whole_node_shows_this_users_endpoints_only() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("ours").own_pids().start();
    let neighbour = bed.node("theirs").network_of(&node).pids_of(&node).other_user().start();
    let container = bed.node("container").pids_of(&node).start();
    let _pairs = [&node, &neighbour, &container].map(|home| hung_pair(|name| home.spawn(name)));
    let view = node.spawn("top").exec(NEARWIRE, &["top", "--once", "--interval", "0"]).finish();
    assert!(view.contains("(ours, pid") && !view.contains("theirs"), "{view}");
    let entries = |with: &str| view.lines().filter(|line| line.starts_with("pid ") && line.contains(with)).count();
    assert_eq!((entries(""), entries("cannot enter")), (4, 2), "{view}");
}

#[test]
fn root_sees_into_its_own_processes_network_namespaces() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("container").start();
    let mut server = node.inside(|| Spawn::new("server").run(hung_server));
    server.hear();
    assert_eq!(endpoint_of(&server)["name"], "server");
}

#[test]
fn bad_input_is_named() {
    finish(&mut nearwire("top --once --pid 999999999")).failed(1, "no process 999999999");
    finish(&mut nearwire("top --pid 999999999 --interval 0")).failed(1, "--interval");
}
