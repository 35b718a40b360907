//! What shared buffers gain over plain messages between processes, in one run: a batch to three readers, and windows of long
//! messages into memory that the receive allocates.
//!
//! The ways take turns, and each figure is the median of its repeats.

use std::time::Instant;

use nearwire::{Endpoint, PeerId, Source};
use nearwire_testbed::{Spawn, Test};

const REPEATS: usize = 7;
const BATCH: usize = 50_000_000;
const BATCHES: u8 = 10;
const LONG: usize = 1 << 20;
const WINDOW: usize = 64;
const WINDOWS: u8 = 10;
const DATA: u64 = 1;
const DONE: u64 = 2;
const FAN_OUTS: [&str; 2] = ["plain messages", "shared buffers"];
const RECEIVES: [&str; 3] = ["start_recv, reused", "start_recv_vec", "start_recv_buffer"];

/// Runs `round` once to warm up, and then says how many seconds each of `count` more took.
fn lead(test: &mut Test, count: u8, mut round: impl FnMut(&mut Endpoint, &[PeerId], u8)) {
    let mut endpoint = Endpoint::open().unwrap();
    let readers = test.hear();
    let readers = Vec::from_iter(readers.split(' ').map(|at| endpoint.connect(&at.parse().unwrap()).unwrap().id()));
    let mut start = Instant::now();
    for number in 0..=count {
        round(&mut endpoint, &readers, number);
        readers.iter().for_each(|&reader| _ = endpoint.recv(reader, DONE, &mut []).unwrap());
        if number == 0 {
            start = Instant::now();
        }
    }
    test.say(start.elapsed().as_secs_f64() / f64::from(count));
}

fn follow(test: &mut Test, count: u8, mut round: impl FnMut(&mut Endpoint, PeerId, u8)) {
    let mut endpoint = Endpoint::open().unwrap();
    test.say(endpoint.address());
    let sender = endpoint.probe(Source::Any, DATA).unwrap().source();
    for number in 0..=count {
        round(&mut endpoint, sender, number);
        endpoint.send(sender, DONE, &[]).unwrap();
    }
}

/// The sender writes every byte.
fn send_batches(test: &mut Test) {
    let (is_shared, mut own) = (test.read::<usize>() == 1, vec![0; BATCH]);
    lead(test, BATCHES, |endpoint, readers, number| {
        if is_shared {
            let mut batch = endpoint.take_buffer(BATCH).unwrap();
            batch.fill(number);
            endpoint.send_buffer_to_all(readers.iter().copied(), DATA, &batch.freeze()).unwrap();
        } else {
            own.fill(number);
            endpoint.scope(|scope| readers.iter().try_for_each(|&to| scope.send(to, DATA, &own).map(drop))).unwrap();
        }
    });
}

/// Each reader checks every cache line.
fn read_batches(test: &mut Test) {
    let (is_shared, mut own) = (test.read::<usize>() == 1, vec![0; BATCH]);
    follow(test, BATCHES, |endpoint, sender, number| {
        let check = |batch: &[u8]| assert!(batch.len() == BATCH && batch.iter().step_by(64).all(|&it| it == number));
        if is_shared {
            check(&endpoint.recv_buffer(sender, DATA).unwrap().0);
        } else {
            endpoint.recv(sender, DATA, &mut own).map(|_| check(&own)).unwrap();
        }
    });
}

fn send_windows(test: &mut Test) {
    let (_way, bytes) = (test.hear(), vec![7; LONG]);
    lead(test, WINDOWS, |endpoint, readers, _| {
        endpoint.scope(|scope| (0..WINDOW).try_for_each(|_| scope.send(readers[0], DATA, &bytes).map(drop))).unwrap();
    });
}

/// The program holds a whole window before it drops any of it.
fn receive_windows(test: &mut Test) {
    let (way, mut reused) = (test.read::<usize>(), Vec::new());
    follow(test, WINDOWS, |endpoint, sender, _| {
        let requests = [(); WINDOW].map(|()| match way {
            0 => endpoint.start_recv(sender, DATA, reused.pop().unwrap_or_else(|| vec![0; LONG])),
            1 => endpoint.start_recv_vec(sender, DATA),
            _ => endpoint.start_recv_buffer(sender, DATA),
        });
        for finished in requests.map(|request| endpoint.wait(request).unwrap()) {
            assert_eq!(finished.result.unwrap().len(), LONG);
            reused.extend((way == 0).then_some(finished.buffer));
        }
    });
}

/// The median seconds of a round, for each way.
fn measure<const WAYS: usize>(send: fn(&mut Test), read: fn(&mut Test), readers: usize) -> [f64; WAYS] {
    let run = |way| {
        let start = |role, body| Spawn::new(role).env("NEARWIRE_ROUTES", "shm").run(body);
        let (mut sender, mut readers) =
            (start("sender", send), Vec::from_iter((0..readers).map(|_| start("reader", read))));
        sender.say(way);
        let seconds = sender.ask(Vec::from_iter(readers.iter_mut().map(|reader| reader.ask(way))).join(" "));
        readers.into_iter().chain([sender]).for_each(|process| drop(process.finish()));
        seconds.parse::<f64>().unwrap()
    };
    let repeats = [(); REPEATS].map(|()| std::array::from_fn::<_, WAYS, _>(run));
    std::array::from_fn(|way| {
        let mut figures = repeats.map(|repeat| repeat[way]);
        figures.sort_by(f64::total_cmp);
        figures[REPEATS / 2]
    })
}

fn main() {
    let seconds = measure::<{ FAN_OUTS.len() }>(send_batches, read_batches, 3);
    println!("50 MB to three readers");
    for (way, each) in FAN_OUTS.iter().zip(seconds) {
        println!("  {way:20} {:6.1} ms  {:5.2}x", each * 1e3, seconds[0] / each);
    }
    let seconds = measure::<{ RECEIVES.len() }>(send_windows, receive_windows, 1);
    println!("windows of 64 plain messages of 1 MiB");
    for (way, each) in RECEIVES.iter().zip(seconds) {
        println!("  {way:20} {:6.1} GB/s{:5.2}x", (WINDOW * LONG) as f64 / each / 1e9, seconds[0] / each);
    }
}
