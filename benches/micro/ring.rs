//! The ring alone: no matching, no credits and no waking.

use std::{
    hint::{black_box, spin_loop},
    thread,
    time::{Duration, Instant},
};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use nearwire::internals::bench::ring;

/// Bytes and slots of the ring that every link has, and of the largest bulk ring.
const SMALL: (usize, u32) = (7680, 32);
const BULK: (usize, u32) = (1280 << 10, 256);

fn spin_until(mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        spin_loop();
    }
}

fn payload(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251 + 1) as u8).collect()
}

/// The instructions that a frame costs, with no cache line changing hands.
fn one_thread(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("ring/one_thread");
    for len in [8, 64, 1024] {
        group.bench_function(BenchmarkId::from_parameter(len), |bencher| {
            let ((mut writer, mut reader), sent, mut got) = (ring(SMALL.0, SMALL.1), payload(len), vec![0; len]);
            bencher.iter(|| assert!(writer.write(black_box(&sent)) && reader.read(black_box(&mut got))));
            assert_eq!(got, sent);
        });
    }
}

/// Times `here` while `there` runs on another thread, `count` times each.
fn time_pair(count: u64, mut here: impl FnMut(), mut there: impl FnMut() + Send) -> Duration {
    thread::scope(|scope| {
        scope.spawn(move || (0..=count).for_each(|_| there()));
        // The first time includes the start of the thread.
        here();
        let start = Instant::now();
        (0..count).for_each(|_| here());
        start.elapsed()
    })
}

fn round_trip(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("ring/round_trip");
    for len in [8, 1024] {
        group.bench_function(BenchmarkId::from_parameter(len), |bencher| {
            bencher.iter_custom(|count| {
                let (mut ask, mut hear) = ring(SMALL.0, SMALL.1);
                let (mut answer, mut learn) = ring(SMALL.0, SMALL.1);
                let (sent, mut got, mut echo) = (payload(len), vec![0; len], vec![0; len]);
                let here = || {
                    spin_until(|| ask.write(&sent));
                    spin_until(|| learn.read(&mut got));
                };
                let time = time_pair(count, here, move || {
                    spin_until(|| hear.read(&mut echo));
                    spin_until(|| answer.write(&echo));
                });
                assert_eq!(got, sent);
                time
            });
        });
    }
}

fn stream(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("ring/stream");
    for (name, shape, len) in [("small", SMALL, 8), ("bulk", BULK, 8), ("bulk", BULK, 1024), ("bulk", BULK, 1 << 20)] {
        group.throughput(if len > 8 { Throughput::Bytes(len as u64) } else { Throughput::Elements(1) });
        group.bench_function(BenchmarkId::new(name, len), |bencher| {
            bencher.iter_custom(|count| {
                let ((mut writer, mut reader), sent, mut got) = (ring(shape.0, shape.1), payload(len), vec![0; len]);
                let sent = &sent;
                let here = || spin_until(|| reader.read(&mut got));
                let time = time_pair(count, here, move || spin_until(|| writer.write(sent)));
                assert!(got == *sent);
                time
            });
        });
    }
}

criterion_group!(benches, one_thread, round_trip, stream);
criterion_main!(benches);
