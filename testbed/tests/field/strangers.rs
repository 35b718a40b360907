//! Clients that are not peers are counted and dropped, and real peers still get in.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use nearwire::{ErrorKind::Refused, RouteKind};
use nearwire_testbed::{Bed, DEADLINE, Resource, Spawn, eventually};

use crate::actor::{Actor, assert_mentions};

/// A set-up message starts with 4 bytes of magic, a kind, a spare byte and the length of its body.
const PREFIX: usize = 8;

fn with_key(name: &str, key: &str) -> Spawn {
    Spawn::new(name).env("NEARWIRE_KEY", key).env("NEARWIRE_ROUTES", "tcp")
}

fn server() -> Spawn {
    with_key("server", "right key").env("NEARWIRE_PORT", "0").env("NEARWIRE_TIMEOUT", "2s")
}

fn knock(server: &Actor, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, server.address.port())).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

/// All that the server says before it hangs up.
fn await_drop(mut stream: TcpStream) -> Vec<u8> {
    let mut said = Vec::new();
    if let Err(error) = stream.read_to_end(&mut said) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset, "the stranger was not dropped");
    }
    said
}

fn await_count(server: &mut Actor, count: usize) {
    eventually("every stranger is counted", || server.does("strangers").parse::<usize>().unwrap() >= count);
}

fn admit_a_real_peer(server: &mut Actor) -> Actor {
    let mut client = Actor::start(with_key("client", "right key"));
    client.does(format_args!("dial server 127.0.0.1:{}", server.address.port()));
    client.greet(server, RouteKind::Tcp);
    client
}

fn read_message(stream: &mut TcpStream) -> Vec<u8> {
    let mut message = vec![0; PREFIX];
    stream.read_exact(&mut message).unwrap();
    message.resize(PREFIX + usize::from(u16::from_le_bytes([message[6], message[7]])), 0);
    stream.read_exact(&mut message[PREFIX..]).unwrap();
    message
}

/// Has a real client dial a relay of the test's, and returns the client and the relay's end.
fn dial_a_relay() -> (Actor, TcpStream) {
    let relay = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    relay.set_nonblocking(true).unwrap();
    let mut client = Actor::start(with_key("client", "right key"));
    client.say(format_args!("dial server {}", relay.local_addr().unwrap()));
    let mut accepted = None;
    eventually("the client dials", || {
        accepted = relay.accept().ok();
        accepted.is_some()
    });
    let (stream, _) = accepted.unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    (client, stream)
}

#[test]
fn hundreds_of_strangers_take_no_memory_and_keep_no_peer_out() {
    let mut server = Actor::start(server());
    drop(admit_a_real_peer(&mut server));
    let (descriptors, memory) = (server.descriptors(), server.figure("RssAnon"));
    let openings: [&[u8]; 4] = [
        b"",
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"NWIR\x01\x00\xff\xff",
        b"NWIR\x01\x00\x00\x40 and no more",
    ];
    let mut strangers = Vec::new();
    for _ in 0..100 {
        drop(knock(&server, b""));
        strangers.extend(openings.map(|opening| knock(&server, opening)));
    }
    assert!(server.figure("RssAnon") < memory + 1500, "from {memory} KiB to {}", server.figure("RssAnon"));
    drop(admit_a_real_peer(&mut server));
    for stranger in strangers {
        await_drop(stranger);
    }
    await_count(&mut server, 500);
    eventually("their descriptors are closed", || server.descriptors() <= descriptors + 1);
    assert!(server.output().lines().count() < 20, "strangers flood the log: {}", server.output());
}

#[test]
fn silent_strangers_cannot_hold_every_descriptor() {
    let mut server = Actor::start(server().env("NEARWIRE_TIMEOUT", "10min").limit(Resource::RLIMIT_NOFILE, 64));
    let _strangers: Vec<_> = (0..120).map(|_| knock(&server, b"")).collect();
    admit_a_real_peer(&mut server);
}

#[test]
fn the_wrong_key_is_refused_with_the_setting_to_check() {
    let mut server = Actor::start(server());
    let mut client = Actor::start(with_key("client", "wrong key"));
    let error = client.fails(format_args!("dial server 127.0.0.1:{}", server.address.port()), Refused);
    assert_mentions(&error, &["NEARWIRE_KEY"]);
    await_count(&mut server, 1);
    admit_a_real_peer(&mut server);
}

#[test]
fn with_no_key_another_user_is_refused() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let mut server = Actor::start(node.spawn("server").env("NEARWIRE_PORT", "7000"));
    let mut other = Actor::start(bed.node("node").network_of(&node).other_user().start().spawn("other"));
    assert_mentions(&other.fails("dial server 127.0.0.1:7000", Refused), &["user", "NEARWIRE_KEY"]);
    let mut owner = Actor::start(node.spawn("owner"));
    owner.does("dial server 127.0.0.1:7000");
    owner.greet(&mut server, RouteKind::ShmFile);
}

#[test]
fn a_replayed_handshake_is_refused() {
    const PROOF: u8 = 3;
    let mut server = Actor::start(server());
    let (mut client, mut from_client) = dial_a_relay();
    let hello = read_message(&mut from_client);
    let mut to_server = knock(&server, &hello);
    from_client.write_all(&read_message(&mut to_server)).unwrap();
    let proof = read_message(&mut from_client);
    to_server.write_all(&proof).unwrap();
    assert_eq!(read_message(&mut to_server)[4], PROOF, "the first time, the server answers with its own proof");
    client.kill();
    drop(to_server);

    // The server may still be taking the first connection down, and then it only says to try again.
    eventually("the replay is counted", || {
        let mut replay = knock(&server, &hello);
        read_message(&mut replay);
        let _ = replay.write_all(&proof);
        assert_ne!(await_drop(replay).get(4), Some(&PROOF));
        server.does("strangers") != "0"
    });
    admit_a_real_peer(&mut server);
}

#[test]
fn a_version_clash_names_both_versions() {
    let server = Actor::start(server());
    let (mut client, mut from_client) = dial_a_relay();
    let mut hello = read_message(&mut from_client);
    let ours = hello[PREFIX + 1];
    hello[PREFIX..][..2].fill(77);
    from_client.write_all(&await_drop(knock(&server, &hello))).unwrap();
    assert_mentions(&client.failed(Refused), &["version", "77", &format!(" {ours}")]);
}
