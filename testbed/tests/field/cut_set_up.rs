//! A proxy that resets a resumable link's connections at each step of their set-up. Its own kernel has acknowledged
//! what it then drops.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::atomic::{AtomicIsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use nearwire::{Config, Endpoint, ErrorKind, Filter, Source, Transport};
use nearwire_testbed::{DEADLINE, Spawn};
use nix::sys::socket::{setsockopt, sockopt::Linger};

use crate::payload::{self, Fixed};

/// More reads than a set-up takes, with TLS and a replay.
const STEPS: isize = 24;
const MESSAGES: u64 = 16;

/// Passes each of the first connections on for so many reads, of both directions together. Gives its own port.
fn proxy(port: u16, reads: Vec<isize>) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let own_port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for reads in reads.into_iter().chain([isize::MAX]) {
            let ends = [listener.accept().unwrap().0, TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap()];
            let left = AtomicIsize::new(reads);
            thread::scope(|threads| {
                threads.spawn(|| forward(&ends[0], &ends[1], &left));
                forward(&ends[1], &ends[0], &left);
            });
        }
    });
    own_port
}

fn forward(mut from: &TcpStream, mut to: &TcpStream, left: &AtomicIsize) {
    to.set_nodelay(true).unwrap();
    let mut room = [0; 16 << 10];
    while let Ok(len @ 1..) = from.read(&mut room) {
        if left.fetch_sub(1, Relaxed) <= 0 || to.write_all(&room[..len]).is_err() {
            break;
        }
    }
    for end in [from, to].into_iter().filter(|_| left.load(Relaxed) < 0) {
        setsockopt(end, Linger, &libc::linger { l_onoff: 1, l_linger: 0 }).unwrap();
        let _ = end.shutdown(Shutdown::Read);
    }
    if left.load(Relaxed) >= 0 {
        let _ = to.shutdown(Shutdown::Write);
    }
}

/// A client and a server swap messages through the proxy. Says how often their link was resumed.
fn swap(encrypts: bool, reads: Vec<isize>) -> u64 {
    let config = Config::new().routes([Transport::Tcp]).interfaces(["lo"]).key("a key").encrypt(encrypts);
    let mut server = Endpoint::with_config(config.clone().port(0).resume(Duration::from_secs(600))).unwrap();
    let port = proxy(server.address().port(), reads);
    let server = thread::spawn(move || {
        let mut sources = Vec::from_iter((0..MESSAGES).map(|tag| {
            let (bytes, status) = server.within(DEADLINE).recv_vec(Source::Any, Filter::ANY).unwrap();
            assert_eq!(status.tag().bits(), tag);
            server.within(DEADLINE).send(status.source(), tag, &bytes).unwrap();
            status.source()
        }));
        sources.dedup();
        assert_eq!((sources.len(), server.snapshot().peers.len()), (1, 1));
        let ending = server.within(DEADLINE).recv(sources[0], Filter::ANY, &mut []).unwrap_err();
        assert_eq!(ending.kind(), ErrorKind::Closed, "{ending}");
    });
    let mut client = Endpoint::with_config(config.listen(false)).unwrap();
    let peer = client.within(DEADLINE).connect_to(&format!("127.0.0.1:{port}")).unwrap();
    for tag in 0..MESSAGES {
        client.within(DEADLINE).send(&peer, tag, &Fixed::filled(0, 40_000, tag)).unwrap();
        payload::check(&client.within(DEADLINE).recv_vec(&peer, Filter::ANY).unwrap().0, tag);
    }
    client.close().unwrap();
    server.join().unwrap();
    peer.counters().resumptions
}

#[test]
fn a_reset_at_any_step_of_setting_up_or_of_resuming_loses_nothing() {
    let rank = Spawn::new("both").run(|_| {
        for encrypts in [false, true] {
            let first = Vec::from_iter((0..STEPS).map(|step| swap(encrypts, vec![step])));
            assert!(first.starts_with(&[0]) && first.ends_with(&[1]), "{first:?}");
            (0..STEPS).for_each(|step| assert!(swap(encrypts, vec![STEPS, step]) > 0));
        }
    });
    rank.finish();
}
