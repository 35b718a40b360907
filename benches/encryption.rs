//! A stream of messages over an encrypted link, beside the same bytes through bare rustls on a socket. Both use loopback.
//!
//! The styles take turns in short rounds between the same two processes. Each figure is the median round.

#[path = "../tests/encryption/bare.rs"]
mod bare;

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    time::Instant,
};

use nearwire::{Config, Endpoint, PeerId, Transport};
use nearwire_testbed::{Spawn, Test};
use rustls::StreamOwned;

/// A message's length, and how many make a round. Each message is answered if that is 1.
const ROWS: [(usize, usize); 3] = [(8, 1), (64 << 10, 512), (1 << 20, 32)];
const ROUNDS: usize = 61;
const PINGS: usize = 1000;

trait Line {
    fn give(&mut self, bytes: &[u8]);
    fn take(&mut self, bytes: &mut [u8]);
}

impl Line for (Endpoint, PeerId) {
    fn give(&mut self, bytes: &[u8]) {
        self.0.send(self.1, 0, bytes).unwrap();
    }

    fn take(&mut self, bytes: &mut [u8]) {
        self.0.recv(self.1, 0, bytes).unwrap();
    }
}

struct Bare<S>(S);

impl<S: Read + Write> Line for Bare<S> {
    fn give(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).and_then(|()| self.0.flush()).unwrap();
    }

    fn take(&mut self, bytes: &mut [u8]) {
        self.0.read_exact(bytes).unwrap();
    }
}

fn link(test: &mut Test, encrypts: bool) -> Box<dyn Line> {
    let config = Config::from_env().unwrap().routes([Transport::Tcp]).encrypt(encrypts);
    let mut endpoint = Endpoint::with_config(config).unwrap();
    test.say(endpoint.address());
    let peer = endpoint.connect(&test.read()).unwrap().id();
    assert_eq!(endpoint.establish(peer).unwrap().is_encrypted(), encrypts);
    Box::new((endpoint, peer))
}

fn bare(test: &mut Test, is_sender: bool) -> Box<dyn Line> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    test.say(listener.local_addr().unwrap());
    let other = test.hear();
    let socket = if is_sender { TcpStream::connect(other).unwrap() } else { listener.accept().unwrap().0 };
    socket.set_nodelay(true).unwrap();
    match is_sender {
        true => Box::new(Bare(StreamOwned::new(bare::as_dialler(), socket))),
        false => Box::new(Bare(StreamOwned::new(bare::as_listener(), socket))),
    }
}

/// The seconds that a message takes one way.
fn round(line: &mut dyn Line, is_sender: bool, bytes: &mut [u8], count: usize) -> f64 {
    let (start, exchanges) = (Instant::now(), if count == 1 { PINGS } else { 1 });
    for _ in 0..exchanges {
        for mark in (1..=count).map(|number| number as u8) {
            if is_sender {
                bytes[bytes.len() - 1] = mark;
                line.give(bytes);
            } else {
                line.take(bytes);
                assert_eq!(bytes.last(), Some(&mark));
            }
        }
        if is_sender { line.take(&mut [0; 8]) } else { line.give(&[0; 8]) }
    }
    start.elapsed().as_secs_f64() / if count == 1 { 2 * PINGS } else { count } as f64
}

fn side(test: &mut Test) {
    let is_sender = test.read();
    let mut lines = [link(test, true), bare(test, is_sender), link(test, false)];
    for (len, count) in ROWS {
        let (mut bytes, mut times) = (vec![1; len], [const { Vec::new() }; 3]);
        for _ in 0..ROUNDS {
            for (line, times) in lines.iter_mut().zip(&mut times) {
                times.push(round(&mut **line, is_sender, &mut bytes, count));
            }
        }
        let [ours, bare, plain] =
            times.map(|mut times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1 * 1e6);
        let what = if count == 1 { "latency" } else { "stream" };
        test.say(format_args!("{what:8}{len:8} {ours:12.2} {bare:12.2} {plain:12.2} {:12.2}", bare / ours));
    }
}

fn main() {
    let [mut sender, mut receiver] = ["sender", "receiver"].map(|name| Spawn::new(name).run(side));
    sender.say(true);
    receiver.say(false);
    for _ in 0..3 {
        let (first, second) = (sender.hear(), receiver.hear());
        sender.say(second);
        receiver.say(first);
    }
    println!("{:16} {:>12} {:>12} {:>12} {:>12}", "us a message", "encrypted", "bare rustls", "not encrypted", "lead");
    ROWS.iter().for_each(|_| println!("{}", sender.hear()));
    [sender, receiver].into_iter().for_each(|rank| drop(rank.finish()));
}
