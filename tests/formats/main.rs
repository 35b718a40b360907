//! A peer that follows `docs/formats.md`, and shares no code with the library, talks to a real endpoint.
//!
//! It behaves as a later release may: it knows more versions, and sends fields and bits that version 1 does not have.

mod fields;
mod frames;
mod segment;
mod setup;

use std::{
    io::Read,
    net::{TcpListener, TcpStream},
    os::unix::net::{UnixListener, UnixStream},
};

use nearwire::{Address, Endpoint, Filter, Source};
use nearwire_testbed::{DEADLINE, Process, Spawn, eventually};

use self::{
    fields::{Fields, counted},
    frames::{Session, Tcp},
    segment::Segment,
    setup::{ACCEPT, LATER, OFFER, Place, REDIRECT, REFUSE, REJECT, receive, send},
};

/// Says its address and a region's key, and sends each message back until one has the tag 0.
fn start_echo(peer: Option<&Place>) -> (Process, Place, u64) {
    let mut rank = Spawn::new("echo").run(|test| {
        let mut endpoint = Endpoint::open().unwrap();
        let region = endpoint.create_region(64).unwrap();
        test.say(endpoint.address());
        test.say(region.key());
        if let Ok(address) = test.hear().parse::<Address>() {
            let peer = endpoint.connect(&address).unwrap();
            endpoint.establish(&peer).unwrap();
        }
        loop {
            let (bytes, status) = endpoint.recv_vec(Source::Any, Filter::ANY).unwrap();
            if status.tag().bits() == 0 {
                test.say(endpoint.peer(status.source()).unwrap().route().unwrap().kind());
                return endpoint.close().unwrap();
            }
            endpoint.send(status.source(), status.tag(), &bytes).unwrap();
        }
    });
    let (place, key) = (Place::from_text(&rank.hear()), rank.read());
    rank.say(peer.map_or("nobody".into(), Place::to_text));
    (rank, place, key)
}

fn dial_tcp(place: &Place) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", place.port)).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

fn accept<S>(mut attempt: impl FnMut() -> Option<S>) -> S {
    let mut stream = None;
    eventually("the endpoint dials", || attempt().map(|accepted| stream = Some(accepted)).is_some());
    stream.unwrap()
}

#[test]
fn a_later_dialler_talks_over_tcp_with_checksums() {
    let (mut rank, place, key) = start_echo(None);
    let mut stream = dial_tcp(&place);
    setup::dial(&mut stream, &place, setup::TCP, setup::CHECKSUMS);
    for kind in 0..3 {
        assert_eq!(receive(&mut stream, REFUSE).body()[0], kind);
    }
    assert_eq!(receive(&mut stream, OFFER).body(), [3, 0, 0]);
    send(&mut stream, ACCEPT, &[]);
    Session::new(Tcp(stream), true).go_through_everything(key);
    rank.expect("tcp");
    rank.finish();
}

#[test]
fn a_later_dialler_talks_through_a_segment() {
    let (mut rank, place, key) = start_echo(None);
    let mut stream = UnixStream::connect_addr(&place.unix_name()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    setup::dial(&mut stream, &place, setup::SHM, 0);
    let (offer, _) = segment::receive_offer(&stream);
    assert_eq!(offer[0], 0, "a file comes first");
    send(&mut stream, REFUSE, &[&[0, 0], &counted(b"no")[..]].concat());
    let (offer, file) = segment::receive_offer(&stream);
    assert_eq!(offer[0], 1, "a memfd comes second");
    send(&mut stream, ACCEPT, &[]);
    let mut session = Session::new(Segment::open(stream, &file, Fields(&offer[1..]).counted()), false);
    session.go_through_everything(key);
    assert!(session.link.has_read_a_bulk_ring);
    rank.expect("shm (memfd)");
    rank.finish();
}

#[test]
fn a_later_listener_redirects_the_endpoint_to_tcp() {
    let over_tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let place =
        Place { secret: std::array::from_fn(|_| fastrand::u8(..)), port: over_tcp.local_addr().unwrap().port() };
    let over_unix = UnixListener::bind_addr(&place.unix_name()).unwrap();
    over_tcp.set_nonblocking(true).and(over_unix.set_nonblocking(true)).unwrap();
    let (mut rank, _, key) = start_echo(Some(&place));

    let (mut stream, _) = accept(|| over_unix.accept().ok());
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    assert_eq!(setup::listen(&mut stream, &place), []);
    for kind in 0..3 {
        send(&mut stream, REFUSE, &[&[kind, 0], &counted(b"no")[..]].concat());
    }
    send(&mut stream, REDIRECT, &place.to_bytes());

    let (mut stream, _) = accept(|| over_tcp.accept().ok());
    stream.set_read_timeout(Some(DEADLINE)).and(stream.set_nodelay(true)).unwrap();
    assert_eq!(setup::listen(&mut stream, &place), [0, 1, 2]);
    send(&mut stream, OFFER, &[&[3], &counted(LATER)[..]].concat());
    receive(&mut stream, ACCEPT);
    Session::new(Tcp(stream), false).go_through_everything(key);
    rank.expect("tcp");
    rank.finish();
}

#[test]
fn a_later_dialler_that_cannot_talk_is_told_why() {
    let (_rank, place, _) = start_echo(None);
    for (oldest, ticket, words) in [(200, 0, "speaks wire versions 1 to"), (1, 200, "does not know")] {
        let mut stream = dial_tcp(&place);
        setup::say_hello(&mut stream, &place, oldest, ticket);
        let rejection = receive(&mut stream, REJECT);
        let mut fields = Fields(rejection.body());
        assert_eq!(fields.take(1), [0]);
        assert!(str::from_utf8(fields.counted()).unwrap().contains(words));
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}
