//! Messages, and a collective, whose length does not fit in 31 bits, or in 32. It takes about 9 GiB of memory.

#[path = "conformance/pattern.rs"]
mod pattern;

use std::{sync::Mutex, time::Duration};

use nearwire::{Config, Endpoint, ErrorKind, Peer, Reduction, RouteKind};
use nearwire_testbed::{Spawn, Test, Trap, skip};

const GIB: usize = 1 << 30;
const LENGTHS: [usize; 2] = [2 * GIB + 4097, 4 * GIB + 4097];
const SEED: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Path {
    Pipeline,
    CrossMemory,
    Tcp,
}

const PATHS: [Path; 3] = [Path::Pipeline, Path::CrossMemory, Path::Tcp];

/// One buffer serves every message, in huge pages if there are any: faulting it in takes longer than sending it.
fn buffer() -> memmap2::MmapMut {
    let buffer = memmap2::MmapMut::map_anon(LENGTHS[1]).unwrap();
    let _ = buffer.advise(memmap2::Advice::HugePage);
    buffer
}

fn connect(test: &mut Test, path: Path) -> (Endpoint, Peer) {
    let kind = if path == Path::Tcp { RouteKind::Tcp } else { RouteKind::ShmFile };
    let config = Config::from_env().unwrap().routes(kind.transport()).cross_memory(path == Path::CrossMemory);
    let mut end = Endpoint::with_config(config).unwrap();
    test.say(end.address());
    let peer = end.connect(&test.read()).unwrap();
    assert_eq!(end.establish(&peer).unwrap().kind(), kind);
    (end, peer)
}

fn meet(test: &mut Test) {
    test.say("here");
    test.expect("here");
}

fn send(test: &mut Test) {
    // Where Yama is on, this lets the receiver read this rank's memory.
    Trap::allow();
    let mut bytes = buffer();
    pattern::fill(SEED, &mut bytes);
    for path in PATHS {
        let (mut end, peer) = connect(test, path);
        for len in LENGTHS {
            let sent = end.scope(|scope| {
                scope.send(&peer, 1, &bytes[..len])?;
                // A sender that makes no call leaves the receiver no way but to read its memory.
                if path == Path::CrossMemory {
                    meet(test);
                }
                Ok(())
            });
            sent.unwrap();
        }
        end.send(&peer, 2, &bytes).unwrap();
    }
}

fn receive(test: &mut Test) {
    let mut room = buffer();
    for path in PATHS {
        let (mut end, peer) = connect(test, path);
        for len in LENGTHS {
            room[..len].fill(0);
            assert_eq!(end.probe(&peer, 1).unwrap().len(), len, "{path:?}");
            assert_eq!(end.recv(&peer, 1, &mut room).unwrap().len(), len, "{path:?}");
            pattern::check(SEED, len, &room[..len]);
            if path == Path::CrossMemory {
                meet(test);
            }
        }
        let pulled = if path == Path::CrossMemory { LENGTHS.iter().sum() } else { 0 };
        assert_eq!(peer.counters().bytes_pulled as usize, pulled, "{path:?}");
        // The room is what the length would be if it were cut to 32 bits.
        let error = end.recv(&peer, 2, &mut room[..LENGTHS[1] - 4 * GIB]).unwrap_err();
        assert_eq!((error.kind(), error.status().unwrap().len()), (ErrorKind::Truncated, LENGTHS[1]), "{path:?}");
    }
}

fn available_memory() -> usize {
    let figures = std::fs::read_to_string("/proc/meminfo").unwrap();
    let line = figures.lines().find_map(|line| line.strip_prefix("MemAvailable:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

/// Runs two ranks, and passes so many lines between them.
fn run(bodies: [fn(&mut Test); 2], exchanges: usize) {
    static MEMORY: Mutex<()> = Mutex::new(());
    let _turn = MEMORY.lock();
    if available_memory() < 9 * GIB {
        return skip("it needs 9 GiB of free memory");
    }
    let [mut first, mut second] = bodies.map(|body| Spawn::new("rank").deadline(Duration::from_secs(300)).run(body));
    for _ in 0..exchanges {
        let from_second = second.hear();
        second.say(first.hear());
        first.say(from_second);
    }
    second.finish();
    first.finish();
}

#[test]
fn messages_over_two_and_over_four_gibibytes_arrive_whole() {
    // An address for each path, and a synchronisation for each message that is read from the sender's memory.
    run([send, receive], PATHS.len() + LENGTHS.len());
}

/// Rank 0 has a pattern, and rank 1 has its own bits in the first word of each page.
fn allreduce(test: &mut Test, rank: usize) {
    let (mut end, peer) = connect(test, Path::Pipeline);
    let own = end.connect(&end.address().clone()).unwrap();
    let group = end.group(if rank == 0 { [&own, &peer] } else { [&peer, &own] }).unwrap();
    let mut room = buffer();
    let bytes = &mut room[..LENGTHS[1] / 8 * 8];
    let mark = |words: &mut [u64]| words.iter_mut().step_by(512).zip(1..).for_each(|(word, page)| *word ^= page);
    if rank == 0 {
        pattern::fill(SEED, bytes)
    } else {
        mark(bytemuck::cast_slice_mut(bytes))
    }
    mark(end.collective(group.allreduce(bytemuck::cast_slice_mut(bytes), Reduction::Xor)).unwrap());
    pattern::check(SEED, bytes.len(), bytes);
}

#[test]
fn an_allreduce_of_over_four_gibibytes_is_right() {
    run([|test| allreduce(test, 0), |test| allreduce(test, 1)], 1);
}
