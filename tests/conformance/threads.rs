//! Many threads on one endpoint.

use std::{
    collections::BTreeSet,
    io::{IoSlice, IoSliceMut},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use nearwire::{Config, Endpoint, ErrorKind, Event, Filter, PeerId, SharedEndpoint, Source, Tag};
use nearwire_testbed::eventually;

use crate::{
    cancel::dawdle,
    pair::{Side, fails, mentions},
    pattern::{self, mix},
    sizes::MIB,
    ways::{patience, scaled},
};

const THREADS: u64 = 8;
const SOON: Duration = Duration::from_millis(20);

/// A new endpoint, connected to the other side's on the route under test.
pub fn share(side: &mut Side<'_>) -> (SharedEndpoint, PeerId) {
    let (end, peer) = side.fresh(|config| config);
    let shared = SharedEndpoint::new(end);
    shared.establish(&peer).unwrap();
    side.assert_route(&peer);
    side.meet_idle();
    (shared, peer.id())
}

pub fn on_threads(body: impl Fn(u64) + Sync) {
    thread::scope(|scope| {
        for number in 0..THREADS {
            let body = &body;
            scope.spawn(move || body(number));
        }
    });
}

/// Mostly short, and now and then too long to go eagerly on any route.
pub fn some_length(seed: u64) -> usize {
    match mix(seed) % 256 {
        0 => MIB + 1,
        1..8 => 70_000,
        8..32 => 3000,
        short => short as usize - 32,
    }
}

/// How often the threads of this process have gone to sleep, and how many are not asleep now, leaving out the caller.
pub fn sleep_census() -> (u64, usize) {
    let own = std::fs::read_link("/proc/thread-self").unwrap();
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap);
    let others = tasks.filter(|task| Some(&*task.file_name()) != own.file_name());
    others.filter_map(|task| std::fs::read_to_string(task.path().join("status")).ok()).fold((0, 0), |sum, status| {
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
        let sleeps: u64 = field("voluntary_ctxt_switches:").parse().unwrap();
        (sum.0 + sleeps, sum.1 + usize::from(!field("State:").starts_with('S')))
    })
}

/// Waits for a stretch in which no other thread runs at all. One that spins or polls never allows that.
pub fn await_all_asleep() {
    eventually("every other thread to stay asleep", || {
        let before = sleep_census();
        thread::sleep(5 * SOON);
        before.1 == 0 && sleep_census() == before
    });
}

#[test]
fn eight_threads_lose_and_repeat_no_message() {
    fn play(side: &mut Side<'_>) {
        let (shared, peer) = share(side);
        let (each, seen) = (scaled(300) as u64, Mutex::new(BTreeSet::new()));
        let send = |sender| {
            for number in sender * each..(sender + 1) * each {
                let bytes = pattern::make(number, some_length(number));
                let (head, tail) = bytes.split_at(bytes.len() / 2);
                match mix(!number) % 16 {
                    0 => shared.send_sync(peer, number, &bytes),
                    1 => shared.send_vectored(peer, number, &[IoSlice::new(head), IoSlice::new(tail)]),
                    2 => shared.wait(shared.with(|end| end.start_send(peer, number, bytes))).unwrap().result.map(drop),
                    _ => shared.send(peer, number, &bytes),
                }
                .unwrap();
            }
        };
        // Every receiver competes for every message, in each of the ways to receive.
        let receive = |receiver| {
            let (mut buffer, mut latest) = (vec![0; 2 * MIB], [None; THREADS as usize]);
            for turn in 0..each {
                let mut copy = |(bytes, status): (Vec<u8>, _)| {
                    buffer[..bytes.len()].copy_from_slice(&bytes);
                    status
                };
                let status = match (receiver + turn) % 5 {
                    0 => copy(shared.recv_vec(Source::Any, Filter::ANY).unwrap()),
                    1 => copy(shared.recv_claimed_vec(shared.claim(peer, Filter::ANY).unwrap()).unwrap()),
                    2 => shared.recv_claimed(shared.claim(Source::Any, Filter::ANY).unwrap(), &mut buffer).unwrap(),
                    3 => {
                        let (head, tail) = buffer.split_at_mut(100);
                        shared.recv_vectored(peer, Filter::ANY, &mut [head, tail].map(IoSliceMut::new)).unwrap()
                    }
                    _ => shared.recv(peer, Filter::ANY, &mut buffer).unwrap(),
                };
                let number = status.tag().bits();
                pattern::check(number, some_length(number), &buffer[..status.len()]);
                assert!(latest[(number / each) as usize].replace(number) < Some(number), "{number} was overtaken");
                assert!(seen.lock().unwrap().insert(number), "{number} came twice");
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| on_threads(send));
            on_threads(receive);
        });
        assert!(seen.into_inner().unwrap().into_iter().eq(0..THREADS * each));
        side.meet_idle();
        assert!(shared.with(|end| end.try_probe(Source::Any, Filter::ANY)).unwrap().is_none());
    }
    pair!(play, play);
}

#[test]
fn no_wake_up_is_lost_as_threads_spin_yield_and_sleep_in_turn() {
    fn play(side: &mut Side<'_>) {
        let ((shared, peer), is_first) = (share(side), side.is_first);
        on_threads(|tag| {
            for round in 0..scaled(40) as u64 {
                if round.is_multiple_of(2) == is_first {
                    // Around the moment at which the other side's leader falls asleep.
                    thread::sleep(Duration::from_micros(mix(round) % 3 * 1500));
                    dawdle(round ^ tag, 60);
                    shared.send(peer, tag, &round.to_le_bytes()).unwrap();
                    continue;
                }
                let timed = shared.within(patience() / 2);
                let start = Instant::now();
                match (tag + round / 2) % 3 {
                    0 => drop(timed.probe(peer, tag).unwrap()),
                    1 => drop(shared.wait_for(None, |end| end.try_probe(peer, tag).unwrap()).unwrap()),
                    _ => {}
                }
                assert_eq!(timed.recv_vec(peer, tag).unwrap().0, round.to_le_bytes());
                assert!(start.elapsed() < patience() / 2, "only the deadline woke the thread");
            }
        });
        side.meet_idle();
    }
    pair!(on ["shm", "tcp"]; play, play);
}

#[test]
fn threads_that_wait_sleep_and_hold_up_nobody() {
    const ECHO: u64 = 100;
    pair!(
        on ["shm", "tcp"];
        |side| {
            let (shared, peer) = share(side);
            let wait = |tag| match tag % 3 {
                0 => shared.recv(peer, tag, &mut []).unwrap(),
                1 => shared.probe(peer, tag).unwrap(),
                _ => shared.wait_for(None, |end| end.try_probe(peer, tag).unwrap()).unwrap(),
            };
            thread::scope(|scope| {
                scope.spawn(|| on_threads(|tag| assert_eq!(wait(tag).tag().bits(), tag)));
                await_all_asleep();
                shared.send(peer, ECHO, b"still here").unwrap();
                assert_eq!(shared.recv_vec(peer, ECHO).unwrap().0, b"still here");
                await_all_asleep();
                side.meet_idle();
            });
        },
        |side| {
            let (shared, peer) = share(side);
            shared.send(peer, ECHO, &shared.recv_vec(peer, ECHO).unwrap().0).unwrap();
            side.meet_idle();
            (0..THREADS).for_each(|tag| shared.send(peer, tag, &[]).unwrap());
        },
    );
}

#[test]
fn a_deadline_withdraws_one_threads_call_and_no_other() {
    pair!(
        on ["shm", "tcp"];
        |side| {
            let (shared, peer) = share(side);
            thread::scope(|scope| {
                scope.spawn(|| pattern::check(1, 8, &shared.recv_vec(peer, 1).unwrap().0));
                on_threads(|number| {
                    let timed = shared.within(SOON * (number as u32 % 3));
                    let (error, words) = match number % 4 {
                        0 => (timed.recv(peer, 2, &mut [0; 8]).map(drop), "a receive of"),
                        1 => (timed.send_sync(peer, 3, b"withdrawn"), "a send of 9 bytes"),
                        2 => (timed.claim(peer, 2).map(drop), "a message to claim"),
                        _ => (timed.recv_vec(Source::Any, 2).map(drop), "any peer"),
                    };
                    mentions(fails(error, ErrorKind::TimedOut), &[words]);
                });
                shared.send(peer, 4, &[]).unwrap();
            });
            pattern::check(2, 8, &shared.recv_vec(peer, 2).unwrap().0);
        },
        |side| {
            let (shared, peer) = share(side);
            shared.recv(peer, 4, &mut []).unwrap();
            assert_eq!(shared.with(|end| end.try_probe(peer, 3)).unwrap(), None);
            [2, 1].into_iter().for_each(|tag| shared.send(peer, tag, &pattern::make(tag, 8)).unwrap());
        },
    );
}

#[test]
fn closing_ends_every_threads_wait_and_the_peers() {
    fn wait_in_every_way(shared: &SharedEndpoint, peer: PeerId, words: &str) {
        on_threads(|tag| {
            let result = match tag % 3 {
                0 => shared.recv_vec(peer, tag).map(drop),
                1 => shared.probe(peer, tag).map(drop),
                _ => shared.claim(peer, tag).map(drop),
            };
            mentions(fails(result, ErrorKind::Closed), &[words]);
        });
    }
    pair!(
        on ["shm", "tcp"];
        |side| {
            let (shared, peer) = share(side);
            thread::scope(|scope| {
                scope.spawn(|| wait_in_every_way(&shared, peer, "one of its handles"));
                scope.spawn(|| assert_eq!(shared.wait_for(None, |_| None::<()>), None));
                await_all_asleep();
                shared.close().unwrap();
            });
            fails(shared.recv_vec(Source::Any, 1), ErrorKind::Closed);
            fails(shared.watch(None), ErrorKind::Closed);
            fails(shared.connect(side.end.address()), ErrorKind::Closed);
            shared.close().unwrap();
        },
        |side| {
            let (shared, peer) = share(side);
            assert!(matches!(shared.watch(None).unwrap(), Event::Arrived(arrived) if arrived.id() == peer));
            thread::scope(|scope| {
                scope.spawn(|| wait_in_every_way(&shared, peer, "closed its endpoint in order"));
                assert!(matches!(shared.watch(None).unwrap(), Event::Ended(ended) if ended.id() == peer));
            });
        },
    );
}

fn alone() -> (SharedEndpoint, PeerId) {
    let shared = SharedEndpoint::new(Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap());
    let me = shared.connect(shared.address()).unwrap().id();
    (shared, me)
}

#[test]
fn a_leader_that_panics_hands_over() {
    let (shared, me) = alone();
    let (looked, has_looked) = mpsc::channel();
    thread::scope(|scope| {
        let leader = scope.spawn(|| {
            shared.wait_for(None, |end| -> Option<()> {
                looked.send(()).unwrap();
                assert!(end.try_probe(me, 1).unwrap().is_none(), "as the test means it to");
                None
            })
        });
        has_looked.recv().unwrap();
        let follower = scope.spawn(|| shared.within(patience()).recv_vec(me, 2).unwrap().0);
        thread::sleep(SOON);
        shared.send(me, 1, &[]).unwrap();
        assert!(leader.join().is_err());
        let start = Instant::now();
        shared.send(me, Tag::new(2), b"after").unwrap();
        assert_eq!(follower.join().unwrap(), b"after");
        assert!(start.elapsed() < patience() / 2, "only the deadline woke the follower");
    });
}

#[test]
fn an_endpoint_cannot_be_swapped_from_under_its_waiters() {
    let (shared, _) = alone();
    let mut other = Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap();
    let panic = catch_unwind(AssertUnwindSafe(|| shared.with(|end| std::mem::swap(end, &mut other)))).unwrap_err();
    mentions(panic.downcast_ref::<&str>().unwrap(), &["swapped"]);
}

#[test]
fn a_thread_that_dials_a_port_holds_up_nobody() {
    // Holds the port, accepts nothing and so never answers.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (shared, me) = alone();
    thread::scope(|scope| {
        let dialler = scope.spawn(|| shared.connect_to(&mute.local_addr().unwrap().to_string()));
        let late = shared.within(SOON).connect_to(&mute.local_addr().unwrap().to_string());
        mentions(fails(late, ErrorKind::TimedOut), &["connecting to 127.0.0.1"]);
        shared.send(me, 1, b"meanwhile").unwrap();
        assert_eq!(shared.recv_vec(me, 1).unwrap().0, b"meanwhile");
        shared.close().unwrap();
        fails(dialler.join().unwrap(), ErrorKind::Closed);
    });
}
