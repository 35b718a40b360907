//! A thread that makes progress while the program computes.

use std::{collections::BTreeSet, fs, path::PathBuf};

use nearwire::{AtomicOp, Endpoint, ErrorKind, SharedEndpoint, Target};
use nearwire_testbed::eventually;

use super::connected;
use crate::{
    pair::{Side, fails},
    pattern,
    sizes::{KINDS, LARGE},
    threads::{await_all_asleep, on_threads, share, some_length},
    ways::scaled,
};

fn threads() -> BTreeSet<PathBuf> {
    fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path()).collect()
}

/// Starts it more than once, and gives the directory of the one thread that this made.
fn start(shared: &SharedEndpoint) -> PathBuf {
    let before = threads();
    shared.start_background_progress().unwrap();
    on_threads(|_| shared.clone().start_background_progress().unwrap());
    eventually("one new thread", || threads().difference(&before).count() == 1);
    threads().difference(&before).next().unwrap().clone()
}

#[test]
fn messages_move_both_ways_while_the_program_makes_no_call() {
    /// More than a ring or a window of credit holds.
    fn lengths() -> impl Iterator<Item = (u64, usize)> {
        (0..).zip(KINDS.into_iter().chain([1000; 1500]))
    }
    pair!(
        |side| {
            let (shared, peer) = share(side);
            // What was under way before the thread began moves too.
            let receives: Vec<_> = lengths().map(|(tag, _)| shared.with(|end| end.start_recv_vec(peer, tag))).collect();
            start(&shared);
            side.meet_idle();
            // These must wake the thread.
            await_all_asleep();
            let send = |(tag, len)| shared.with(|end| end.start_send(peer, tag, pattern::make(tag, len)));
            let sends: Vec<_> = lengths().map(send).collect();
            side.meet_idle();
            for ((tag, len), receive) in lengths().zip(receives) {
                pattern::check(tag, len, &shared.wait(receive).unwrap().buffer);
            }
            sends.into_iter().for_each(|send| _ = shared.wait(send).unwrap().result.unwrap());
        },
        |side| {
            let (mut end, peer) = connected(side, |config| config);
            for (tag, len) in lengths() {
                let send = if tag % 100 == 0 { Endpoint::send_sync } else { Endpoint::send };
                send(&mut end, peer, tag, &pattern::make(tag, len)).unwrap();
            }
            side.meet_idle();
            lengths().for_each(|(tag, len)| pattern::check(tag, len, &end.recv_vec(peer, tag).unwrap().0));
            side.meet_idle();
        },
    );
}

#[test]
fn regions_are_served_to_old_peers_and_new_by_a_thread_that_sleeps_in_between() {
    const ROUNDS: u64 = 2;
    pair!(
        |side| {
            let (shared, _) = share(side);
            start(&shared);
            let region = shared.create_region(8 + LARGE).unwrap();
            side.trade_idle(shared.address());
            for _ in 0..ROUNDS {
                await_all_asleep();
                side.trade_idle(region.key());
                side.meet_idle();
            }
            assert_eq!(region.view().load::<u64>(0).unwrap(), ROUNDS);
        },
        |side| {
            let (mut old, _) = connected(side, |config| config);
            let address = side.trade_idle("").parse().unwrap();
            let mut new = Endpoint::open().unwrap();
            for (round, end) in (0..ROUNDS).zip([&mut old, &mut new]) {
                let key = side.trade_idle("").parse().unwrap();
                let peer = end.connect(&address).unwrap();
                // The region is not yet opened, so its owner serves these on every route.
                end.put(Target::new(&peer, key, 8), &pattern::make(round, LARGE)).unwrap();
                assert_eq!(end.fetch_atomic(Target::new(&peer, key, 0), AtomicOp::Add, 1_u64).unwrap(), round);
                side.assert_route(&peer);
                let (region, mut bytes) = (end.open_region(&peer, key).unwrap(), vec![0; LARGE]);
                end.get(region.at(8), &mut bytes).unwrap();
                pattern::check(round, LARGE, &bytes);
                side.meet_idle();
            }
        },
    );
}

#[test]
fn the_thread_sleeps_with_results_and_messages_left_uncollected_and_takes_no_signal() {
    pair!(on ["shm", "tcp", "rdma"];
        |side| {
            let (shared, peer) = share(side);
            let thread = start(&shared);
            shared.with(|end| (end.start_recv_vec(peer, 1), end.start_recv_vec(peer, 9), end.raw().flush(peer, 0).unwrap()));
            side.meet_idle();
            await_all_asleep();
            let status = fs::read_to_string(thread.join("status")).unwrap();
            let blocked = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
            let blocked = u64::from_str_radix(blocked.trim(), 16).unwrap();
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGALRM, libc::SIGUSR1] {
                assert_eq!(blocked >> (signal - 1) & 1, 1, "the thread may be given signal {signal}");
            }
            side.meet_idle();
        },
        |side| {
            let (mut end, peer) = connected(side, |config| config);
            end.send(peer, 2, b"unexpected").unwrap();
            end.send_sync(peer, 1, b"expected").unwrap();
            side.meet_idle();
            side.meet_idle();
        },
    );
}

#[test]
fn blocking_calls_on_many_threads_go_on_beside_it() {
    fn play(side: &mut Side<'_>) {
        let ((shared, peer), is_first) = (share(side), side.is_first);
        start(&shared);
        on_threads(|tag| {
            for round in 0..scaled(100) as u64 {
                let (seed, len) = (tag << 32 | round, some_length(tag << 32 | round));
                if round.is_multiple_of(2) == is_first {
                    shared.send(peer, tag, &pattern::make(seed, len)).unwrap();
                } else {
                    pattern::check(seed, len, &shared.recv_vec(peer, tag).unwrap().0);
                }
            }
        });
        // The thread takes over again when the last of them has left.
        let receive = shared.with(|end| end.start_recv_vec(peer, 99));
        for sends in [is_first, !is_first] {
            if sends {
                shared.send_sync(peer, 99, b"last").unwrap();
            }
            side.meet_idle();
        }
        assert_eq!(shared.wait(receive).unwrap().buffer, b"last");
    }
    pair!(on ["shm", "tcp", "rdma"]; play, play);
}

#[test]
fn the_thread_ends_at_close_and_at_the_drop_of_the_last_handle() {
    pair!(on ["shm", "tcp", "rdma"];
        |side| {
            for is_closed in [true, false] {
                let (first, peer) = share(side);
                let (thread, last) = (start(&first), first.clone());
                last.with(|end| end.start_recv_vec(peer, 1));
                drop(first);
                // The other side's synchronous send shows that the thread has outlived the first handle.
                side.meet_idle();
                side.meet_idle();
                last.send(peer, 2, b"last").unwrap();
                let before = threads();
                let kept = is_closed.then_some(last).inspect(|last| last.close().unwrap());
                eventually("the thread to end", || !thread.exists());
                if let Some(closed) = kept {
                    drop(closed.start_background_progress());
                    eventually("no thread to be left", || threads().is_subset(&before));
                }
            }
        },
        |side| {
            for _ in 0..2 {
                let (mut end, peer) = connected(side, |config| config);
                side.meet_idle();
                end.send_sync(peer, 1, b"first").unwrap();
                side.meet_idle();
                assert_eq!(end.recv_vec(peer, 2).unwrap().0, b"last");
                fails(end.recv_vec(peer, 2), ErrorKind::Closed);
            }
        },
    );
}

#[test]
fn a_program_that_is_busy_with_calls_which_move_nothing_is_served_too() {
    pair!(
        |side| {
            let (shared, _) = share(side);
            start(&shared);
            let region = shared.create_region(LARGE).unwrap();
            side.trade_idle(region.key());
            super::spin_until("the put", || {
                shared.with(|_| region.view().load::<u8>(LARGE - 1).ok().filter(|&it| it == 7))
            });
            side.meet_idle();
        },
        |side| {
            let (mut end, peer) = connected(side, |config| config);
            let key = side.trade_idle("").parse().unwrap();
            end.put(Target::new(peer, key, 0), &vec![7_u8; LARGE]).unwrap();
            side.meet_idle();
        },
    );
}
