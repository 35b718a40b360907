//! A listener that gives an identity and never proves it does not keep that identity's endpoint out for long.

use std::{
    io::{ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use crate::{
    Config, Endpoint, Source,
    wire::setup::{NEWEST_VERSION, PREFIX_LEN, Setup, body_len},
};

const TIMEOUT: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(30);

fn open() -> Endpoint {
    Endpoint::with_config(Config::new().interfaces(["lo"]).key("sesame").timeout(TIMEOUT)).unwrap()
}

fn receive(stream: &mut TcpStream) -> Setup {
    let mut prefix = [0; PREFIX_LEN];
    stream.read_exact(&mut prefix).unwrap();
    let mut body = vec![0; body_len(&prefix).unwrap()];
    stream.read_exact(&mut body).unwrap();
    Setup::decode(&[&prefix[..], &body].concat()).unwrap()
}

/// Has `dialler` dial a listener that says that it is `named`, and then falls silent.
fn stall(dialler: &mut Endpoint, named: &Endpoint) -> TcpStream {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    // The dial goes on in the background.
    dialler.within(Duration::ZERO).connect_to(&listener.local_addr().unwrap().to_string()).unwrap_err();
    let start = Instant::now();
    let (mut stream, _) = loop {
        match listener.accept() {
            Ok(accepted) => break accepted,
            Err(error) => assert!(start.elapsed() < DEADLINE, "nobody dialled: {error}"),
        }
        thread::sleep(Duration::from_millis(1));
    };
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    assert!(matches!(receive(&mut stream), Setup::Hello { .. }));
    let identity = named.address().identity();
    stream
        .write_all(&Setup::Challenge { version: NEWEST_VERSION, identity, nonce: Default::default() }.encode())
        .unwrap();
    assert!(matches!(receive(&mut stream), Setup::Proof { .. }));
    stream
}

#[test]
fn the_real_endpoint_is_linked_while_the_stalled_dial_still_waits() {
    for (is_lower, dials) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut ends = [open(), open()];
        ends.sort_by_key(|end| end.address().identity());
        ends.rotate_left(usize::from(!is_lower));
        let [stalled, real] = &mut ends;
        let mut stream = stall(stalled, real);
        let (from, to) = if dials { (stalled, real) } else { (real, stalled) };
        let peer = from.connect(to.address()).unwrap();
        from.within(DEADLINE).send(&peer, 1, b"hello").unwrap();
        assert_eq!(to.within(DEADLINE).recv_vec(Source::Any, 1).unwrap().0, b"hello");
        stream.set_nonblocking(true).unwrap();
        assert_eq!(stream.read(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    }
}
