//! A call's round trip beside a plain ping-pong's, between two processes on shared memory.
//!
//! The styles take turns in short rounds on one link. Each figure is the second-best round, because a call's own cost weighs
//! most when the cores are near.

use std::time::{Duration, Instant};

use nearwire::{Endpoint, Filter, Next, PeerId, Transport};
use nearwire_testbed::{Spawn, Test};

const SIZES: [usize; 6] = [8, 256, 1 << 10, 4 << 10, 64 << 10, 1 << 20];
const ROUNDS: usize = 400;
const ROUND_TIME: Duration = Duration::from_millis(2);
const ECHO: u32 = 1;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// `send` and `recv`, on buffers that are used again.
    PingPong,
    /// `call`, against `next_call` and `reply`.
    Call,
    /// `call` with a deadline, against `wait_next` and `reply`.
    Service,
}

const STYLES: [Style; 3] = [Style::PingPong, Style::Call, Style::Service];

#[inline(never)]
fn ask(endpoint: &mut Endpoint, server: PeerId, style: Style, bytes: &[u8], count: u32) -> Duration {
    // As in the ping-pong, no payload is copied but by the link.
    let mut reply = bytes.to_vec();
    let start = Instant::now();
    for _ in 0..count {
        match style {
            Style::PingPong => {
                endpoint.send(server, 1, &reply).unwrap();
                endpoint.recv(server, 1, &mut reply).unwrap();
            }
            Style::Call => reply = endpoint.call(server, ECHO, reply).unwrap(),
            Style::Service => reply = endpoint.within(Duration::from_secs(60)).call(server, ECHO, reply).unwrap(),
        }
    }
    let took = start.elapsed();
    assert!(reply == bytes);
    took
}

#[inline(never)]
fn answer(endpoint: &mut Endpoint, client: PeerId, style: Style, len: usize, count: u32) {
    let mut buffer = vec![0; len];
    for _ in 0..count {
        let call = match style {
            Style::PingPong => {
                endpoint.recv(client, 1, &mut buffer).unwrap();
                endpoint.send(client, 1, &buffer).unwrap();
                continue;
            }
            Style::Call => endpoint.next_call().unwrap(),
            Style::Service => loop {
                if let Next::Call(call) = endpoint.wait_next(Filter::from(1)).unwrap() {
                    break call;
                }
            },
        };
        endpoint.reply(call.responder, call.payload).unwrap();
    }
}

fn connect(test: &mut Test) -> (Endpoint, PeerId) {
    let mut endpoint = Endpoint::open().unwrap();
    test.say(endpoint.address());
    let peer = endpoint.connect(&test.read()).unwrap().id();
    assert_eq!(endpoint.establish(peer).unwrap().kind().transport(), Some(Transport::Shm));
    (endpoint, peer)
}

/// Does what each order says: a style, a length and a count. An empty order is the last.
fn server(test: &mut Test) {
    let (mut endpoint, client) = connect(test);
    while let [style, len, count] = endpoint.recv_vec_of::<u32>(client, 0).unwrap().0[..] {
        answer(&mut endpoint, client, STYLES[style as usize], len as usize, count);
    }
}

fn client(test: &mut Test) {
    let (mut endpoint, server) = connect(test);
    let mut time = |style: Style, len: usize, count: u32| {
        endpoint.send_slice(server, 0, &[style as u32, len as u32, count]).unwrap();
        ask(&mut endpoint, server, style, &vec![7; len], count)
    };
    let work = SIZES.map(|len| {
        let mut count = 16;
        while (0..3).any(|_| time(Style::PingPong, len, count) < ROUND_TIME) {
            count *= 2;
        }
        (len, count)
    });
    let mut nanoseconds =
        |(len, count)| STYLES.map(|style| time(style, len, count).as_nanos() as f64 / f64::from(count));
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| work.map(&mut nanoseconds)));
    for (size, len) in SIZES.into_iter().enumerate() {
        let [plain, call, service] = [0, 1, 2].map(|style| {
            let mut times = Vec::from_iter(rounds.iter().map(|round| round[size][style]));
            times.sort_by(f64::total_cmp);
            times[1]
        });
        let (call_ratio, service_ratio) = (call / plain, service / plain);
        test.say(format!(
            "{len:>9} {plain:>14.0} {call:>12.0} ({call_ratio:4.2}x) {service:>12.0} ({service_ratio:4.2}x)"
        ));
    }
    endpoint.send(server, 0, &[]).unwrap();
}

fn main() {
    let spawn = |name| Spawn::new(name).env("NEARWIRE_ROUTES", "shm");
    let mut ranks = [spawn("client").run(client), spawn("server").run(server)];
    let [first, second] = ranks.each_mut().map(|rank| rank.hear());
    ranks[0].say(second);
    ranks[1].say(first);
    println!("{:>9} {:>14} {:>20} {:>20}", "bytes", "ping-pong, ns", "call, ns", "with the one wait, ns");
    SIZES.iter().for_each(|_| println!("{}", ranks[0].hear()));
    ranks.into_iter().for_each(|rank| drop(rank.finish()));
}
