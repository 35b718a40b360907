//! What `SharedEndpoint` and `AsyncEndpoint` cost beside the plain endpoint, between two processes, in one run.
//!
//! The styles take turns, and each figure is the median of its repeats. An argument limits the routes: `shm` or `tcp`.

use std::{
    env, thread,
    time::{Duration, Instant},
};

use nearwire::{AsyncEndpoint, Endpoint, PeerId, SharedEndpoint};
use nearwire_testbed::{Spawn, Test};
use tokio::runtime::Builder;

const REPEATS: usize = 5;
const LONG: usize = 1 << 20;
const BATCH_TIME: Duration = Duration::from_millis(150);
const STYLES: [&str; 5] = ["plain", "shared", "shared, 4 blocked", "async, 1 thread", "async, 2 workers"];
const DATA: u64 = 1;
const LAST: u64 = 2;
const NEVER: u64 = 4;

/// The blocking styles never suspend, so one loop serves for all.
trait Style {
    async fn send(&mut self, tag: u64, bytes: &[u8]);
    /// Gives the tag.
    async fn recv(&mut self, buffer: &mut Vec<u8>) -> u64;
}

fn data_or_last() -> nearwire::Filter {
    nearwire::Filter::masked(nearwire::Tag::new(0), !3)
}

impl Style for (Endpoint, PeerId) {
    async fn send(&mut self, tag: u64, bytes: &[u8]) {
        self.0.send(self.1, tag, bytes).unwrap();
    }

    async fn recv(&mut self, buffer: &mut Vec<u8>) -> u64 {
        self.0.recv(self.1, data_or_last(), buffer).unwrap().tag().bits()
    }
}

impl Style for (SharedEndpoint, PeerId) {
    async fn send(&mut self, tag: u64, bytes: &[u8]) {
        self.0.send(self.1, tag, bytes).unwrap();
    }

    async fn recv(&mut self, buffer: &mut Vec<u8>) -> u64 {
        self.0.recv(self.1, data_or_last(), buffer).unwrap().tag().bits()
    }
}

impl Style for (AsyncEndpoint, PeerId) {
    async fn send(&mut self, tag: u64, bytes: &[u8]) {
        self.0.send(self.1, tag, bytes).await.unwrap();
    }

    async fn recv(&mut self, buffer: &mut Vec<u8>) -> u64 {
        let status;
        (*buffer, status) = self.0.recv_vec(self.1, data_or_last()).await.unwrap();
        status.tag().bits()
    }
}

/// Nanoseconds a message: for 8 bytes to and fro, for 8 bytes one way, and for long messages one way.
async fn measure(mut style: impl Style, leads: bool) -> [f64; 3] {
    let mut figures = [0.0; 3];
    for (figure, (len, is_echoed)) in figures.iter_mut().zip([(8, true), (8, false), (LONG, false)]) {
        let (bytes, mut buffer) = (vec![7; len], vec![0; len]);
        let (start, mut count) = (Instant::now(), 0_u32);
        if leads {
            while count % 64 != 0 || start.elapsed() < BATCH_TIME {
                style.send(DATA, &bytes).await;
                if is_echoed {
                    style.recv(&mut buffer).await;
                }
                count += 1 + u32::from(is_echoed);
            }
            style.send(LAST, &bytes).await;
            style.recv(&mut buffer).await;
        } else {
            while style.recv(&mut buffer).await == DATA {
                if is_echoed {
                    style.send(DATA, &bytes).await;
                }
            }
            style.send(LAST, &bytes).await;
        }
        *figure = start.elapsed().as_nanos() as f64 / f64::from(count);
        assert!(buffer == bytes);
    }
    figures
}

fn rank(test: &mut Test) {
    let (style, leads): (usize, bool) = (test.read(), test.read());
    let mut endpoint = Endpoint::open().unwrap();
    test.say(endpoint.address());
    let peer = endpoint.connect(&test.read()).unwrap().id();
    let transport = endpoint.establish(peer).unwrap().kind().transport().unwrap();
    assert_eq!(Ok(transport.to_string()), env::var("NEARWIRE_ROUTES"));
    let mut builder = if style == 4 { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let figures = builder.worker_threads(2).enable_all().build().unwrap().block_on(async {
        match style {
            0 => measure((endpoint, peer), leads).await,
            1 | 2 => {
                let shared = SharedEndpoint::new(endpoint);
                for blocked in vec![shared.clone(); if style == 2 { 4 } else { 0 }] {
                    thread::spawn(move || blocked.recv(peer, NEVER, &mut []));
                }
                let figures = measure((shared.clone(), peer), leads).await;
                shared.close().map(|()| figures).unwrap()
            }
            _ => tokio::spawn(measure((AsyncEndpoint::new(endpoint).unwrap(), peer), leads)).await.unwrap(),
        }
    });
    figures.iter().for_each(|figure| test.say(figure));
}

fn run(route: &str, style: usize) -> [f64; 3] {
    let mut ranks = [true, false].map(|leads| {
        let mut rank = Spawn::new("rank").env("NEARWIRE_ROUTES", route).run(rank);
        rank.say(style);
        rank.say(leads);
        rank
    });
    let [first, second] = ranks.each_mut().map(|rank| rank.hear());
    ranks[0].say(second);
    ranks[1].say(first);
    let figures = [(); 3].map(|()| ranks[0].read());
    ranks.into_iter().for_each(|rank| drop(rank.finish()));
    figures
}

fn main() {
    let chosen: Vec<_> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    println!(
        "{:5} {:18} {:>20} {:>20} {:>20}",
        "route", "style", "8 B latency, ns", "8 B stream, ns", "1 MiB stream, µs"
    );
    for route in ["shm", "tcp"].into_iter().filter(|route| chosen.is_empty() || chosen.iter().any(|one| one == route)) {
        let repeats = [(); REPEATS].map(|()| std::array::from_fn::<_, { STYLES.len() }, _>(|style| run(route, style)));
        let median = |style: usize, column: usize| {
            let mut figures = repeats.map(|repeat| repeat[style][column]);
            figures.sort_by(f64::total_cmp);
            figures[REPEATS / 2]
        };
        for (style, name) in STYLES.iter().enumerate() {
            print!("{route:5} {name:18}");
            for (column, unit) in [1.0, 1.0, 1000.0].into_iter().enumerate() {
                print!(" {:>11.0} ({:5.2}x)", median(style, column) / unit, median(style, column) / median(0, column));
            }
            println!();
        }
    }
}
