//! A blocked call can be interrupted, from another thread or a signal handler, and loses nothing.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use nearwire::{
    AtomicOp, Config, Endpoint, ErrorKind, Event, Filter, Interrupter, PeerId, Result, SharedEndpoint, Source, Tag,
    Target,
};
use nearwire_testbed::eventually;
use nix::sys::signal::{SigHandler, Signal, signal};

use super::{Front, connected, join, reserve_port};
use crate::{
    pair::{Side, fails},
    pattern::{self, mix},
    sizes::{LARGE, MIB},
    threads::{await_all_asleep, on_threads, share, some_length},
    ways::scaled,
};

const BRIEFLY: Duration = Duration::from_millis(3);
const UNUSED: u64 = 99;

/// As [`call!`], for the calls of the two front ends that block.
macro_rules! blocking {
    ($front:expr, $($call:tt)*) => {
        match &mut $front {
            Front::Plain(end) => end.$($call)*,
            Front::Shared(end) => end.$($call)*,
            Front::Async(..) => panic!("an async endpoint's futures are dropped, not interrupted"),
        }
    };
}

const FRONTS: [fn(Endpoint) -> Front; 2] = [Front::plain, Front::shared];

#[derive(Clone, Copy, Debug, PartialEq)]
enum By {
    /// The calling thread, before its call.
    Itself,
    Thread,
    /// A handler that runs on the calling thread.
    Signal,
}

const EVERY_WAY: [By; 3] = [By::Itself, By::Thread, By::Signal];

static FOR_THE_HANDLER: AtomicPtr<Interrupter> = AtomicPtr::new(std::ptr::null_mut());

extern "C" fn handle(_: libc::c_int) {
    // SAFETY: the pointer was set before the handler was, and its interrupter is never freed.
    unsafe { &*FOR_THE_HANDLER.load(SeqCst) }.interrupt();
}

/// What another thread calls to interrupt this one.
fn trigger(by: By, interrupter: &Interrupter) -> impl Fn() + Send + use<> {
    // SAFETY: it always succeeds.
    let (interrupter, caller) = (interrupter.clone(), unsafe { libc::pthread_self() });
    if by == By::Signal {
        FOR_THE_HANDLER.store(Box::into_raw(Box::new(interrupter.clone())), SeqCst);
        // SAFETY: `interrupt` may be called in a handler.
        unsafe { signal(Signal::SIGUSR1, SigHandler::Handler(handle)) }.unwrap();
    }
    move || match by {
        // SAFETY: the calling thread joins the one that runs this, and so outlives it.
        By::Signal => assert_eq!(unsafe { libc::pthread_kill(caller, libc::SIGUSR1) }, 0),
        _ => interrupter.interrupt(),
    }
}

/// Runs `call`, and interrupts it once: before it begins, or when it has gone to sleep.
fn interrupt<T>(by: By, interrupter: &Interrupter, call: impl FnOnce() -> T) -> T {
    let (fire, task) = (trigger(by, interrupter), std::fs::canonicalize("/proc/thread-self").unwrap());
    if by == By::Itself {
        fire();
        return call();
    }
    thread::scope(|scope| {
        scope.spawn(move || {
            eventually("the call to sleep", || {
                std::fs::read_to_string(task.join("status")).unwrap().contains("State:\tS")
            });
            fire();
        });
        call()
    })
}

#[track_caller]
fn assert_none_is_left(front: &mut Front) {
    fails(blocking!(*front, within(BRIEFLY).probe(Source::Any, UNUSED)), ErrorKind::TimedOut);
}

#[test]
fn an_interrupter_can_go_to_any_thread_and_outlive_its_endpoint() {
    fn is_shareable<T: Clone + Send + Sync + 'static>(_: &T) {}
    let end = Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap();
    let interrupter = end.interrupter();
    is_shareable(&interrupter);
    // It stays good when the endpoint is shared.
    let shared = SharedEndpoint::new(end);
    fails(interrupt(By::Thread, &interrupter, || shared.recv_vec(Source::Any, 1)), ErrorKind::Interrupted);
    drop(shared);
    interrupter.interrupt();
}

#[test]
fn each_kind_of_wait_is_interrupted_and_can_be_made_again() {
    type Wait = fn(&mut Front, PeerId) -> Result<Vec<u8>>;
    fn then_receive(front: &mut Front, peer: PeerId) -> Result<Vec<u8>> {
        blocking!(*front, recv_vec(peer, 1)).map(|(bytes, _)| bytes)
    }
    const WAITS: [Wait; 6] = [
        then_receive,
        |front, peer| {
            let mut bytes = vec![0; 8];
            blocking!(*front, recv(peer, 1, &mut bytes)).map(|_| bytes)
        },
        |front, _| blocking!(*front, recv_vec(Source::Any, Filter::ANY)).map(|(bytes, _)| bytes),
        |front, peer| blocking!(*front, probe(peer, 1)).and_then(|_| then_receive(front, peer)),
        |front, peer| {
            let message = blocking!(*front, claim(peer, 1))?;
            blocking!(*front, recv_claimed_vec(message)).map(|(bytes, _)| bytes)
        },
        |front, peer| {
            while !matches!(blocking!(*front, watch(Filter::ANY))?, Event::Message(_)) {}
            then_receive(front, peer)
        },
    ];
    pair!(on ["shm", "tcp", "rdma"];
        |side| {
            for front in FRONTS {
                let (end, peer) = connected(side, |config| config);
                let mut front = front(end);
                let interrupter = blocking!(front, interrupter());
                for (seed, wait) in (0..).zip(WAITS) {
                    for by in EVERY_WAY {
                        fails(interrupt(by, &interrupter, || wait(&mut front, peer)), ErrorKind::Interrupted);
                        assert_none_is_left(&mut front);
                    }
                    side.meet_idle();
                    pattern::check(seed, 8, &wait(&mut front, peer).unwrap());
                }
                let request = front.with(|end| end.start_recv_vec(peer, 1));
                for by in EVERY_WAY {
                    fails(interrupt(by, &interrupter, || blocking!(front, wait(request))), ErrorKind::Interrupted);
                    if let Front::Plain(end) = &mut front {
                        fails(interrupt(by, &interrupter, || end.wait_any()), ErrorKind::Interrupted);
                    }
                }
                side.meet_idle();
                pattern::check(WAITS.len() as u64, 8, &blocking!(front, wait(request)).unwrap().buffer);
                side.meet_idle();
            }
        },
        |side| {
            for _ in FRONTS {
                let (mut end, peer) = connected(side, |config| config);
                for seed in 0..=WAITS.len() as u64 {
                    side.meet_idle();
                    end.send(peer, 1, &pattern::make(seed, 8)).unwrap();
                }
                side.meet_idle();
            }
        },
    );
}

#[test]
fn an_interrupt_is_kept_past_calls_that_do_not_block_and_ends_one_that_does() {
    pair!(on ["shm", "tcp", "rdma"];
        |side| {
            for front in FRONTS {
                let (end, peer) = connected(side, |config| config);
                let mut front = front(end);
                if let Front::Shared(shared) = &front {
                    // Its thread is no call, and must leave the interrupt alone.
                    shared.start_background_progress().unwrap();
                }
                blocking!(front, probe(peer, 1)).unwrap();
                blocking!(front, interrupter()).interrupt();
                thread::sleep(BRIEFLY);
                front.with(|end| (end.progress(), end.try_probe(peer, UNUSED).unwrap(), end.arm()));
                blocking!(front, probe(peer, 1)).unwrap();
                assert_eq!(blocking!(front, recv_vec(peer, 1)).unwrap().0, b"here");
                fails(blocking!(front, recv_vec(peer, 1)), ErrorKind::Interrupted);
                assert_none_is_left(&mut front);
                side.meet_idle();
            }
        },
        |side| {
            for _ in FRONTS {
                let (mut end, peer) = connected(side, |config| config);
                end.send(peer, 1, b"here").unwrap();
                side.meet_idle();
            }
        },
    );
}

#[test]
fn one_interrupt_ends_every_call_that_is_blocked_and_no_later_one() {
    pair!(on ["shm", "tcp", "rdma"];
        |side| {
            let (shared, peer) = share(side);
            for has_progress_thread in [false, true] {
                if has_progress_thread {
                    shared.start_background_progress().unwrap();
                }
                thread::scope(|scope| {
                    scope.spawn(|| on_threads(|tag| {
                        let result = if tag % 2 == 0 { shared.recv(peer, tag, &mut []) } else { shared.probe(peer, tag) };
                        fails(result, ErrorKind::Interrupted);
                        fails(shared.within(BRIEFLY).probe(peer, tag), ErrorKind::TimedOut);
                    }));
                    await_all_asleep();
                    shared.interrupter().interrupt();
                });
            }
            side.meet_idle();
            on_threads(|tag| pattern::check(tag, 8, &shared.recv_vec(peer, tag).unwrap().0));
        },
        |side| {
            let (shared, peer) = share(side);
            side.meet_idle();
            on_threads(|tag| shared.send(peer, tag, &pattern::make(tag, 8)).unwrap());
        },
    );
}

#[test]
fn an_interrupted_send_is_withdrawn_and_never_arrives() {
    pair!(
        |side| {
            for front in FRONTS {
                let (end, peer) = connected(side, |config| config);
                let (mut front, large) = (front(end), pattern::make(1, LARGE));
                let interrupter = blocking!(front, interrupter());
                for by in EVERY_WAY {
                    fails(
                        interrupt(by, &interrupter, || blocking!(front, send(peer, 1, &large))),
                        ErrorKind::Interrupted,
                    );
                    let result = interrupt(by, &interrupter, || blocking!(front, send_sync(peer, 1, b"short")));
                    fails(result, ErrorKind::Interrupted);
                }
                assert_none_is_left(&mut front);
                blocking!(front, send(peer, 2, b"after")).unwrap();
                side.meet_idle();
            }
        },
        |side| {
            for _ in FRONTS {
                let (mut end, peer) = connected(side, |config| config);
                assert_eq!(end.recv_vec(peer, 2).unwrap().0, b"after");
                assert!(end.try_probe(peer, Filter::ANY).unwrap().is_none());
                side.meet_idle();
            }
        },
    );
}

#[test]
fn a_send_that_waits_for_credit_is_withdrawn_while_its_receiver_computes() {
    pair!(on ["shm", "tcp", "rdma"];
        |side| {
            let (mut end, peer) = connected(side, |config| config.envelopes(1));
            end.interrupter().interrupt();
            let sent = (0..).find(|&tag| end.send(peer, tag, &[]).map_err(|error| error.kind()) == Err(ErrorKind::Interrupted));
            side.trade_idle(sent.unwrap());
            end.send(peer, u64::MAX, &[]).unwrap();
        },
        |side| {
            let (mut end, peer) = connected(side, |config| config.envelopes(1));
            for tag in (0..side.trade_idle("").parse().unwrap()).chain([u64::MAX]) {
                assert_eq!(end.recv(peer, Filter::ANY, &mut []).unwrap().tag().bits(), tag);
            }
        },
    );
}

/// Computes. On one route it does so for longer than the second after which a deadline would give up the link.
fn compute(side: &Side<'_>) {
    thread::sleep(Duration::from_millis(if side.way.name == "tcp" { 1200 } else { 30 }));
}

#[test]
fn a_receive_that_has_matched_finishes_and_leaves_the_interrupt_for_the_next_call() {
    pair!(
        |side| {
            let request = side.end.start_send(side.peer, 1, pattern::make(1, 4 * MIB));
            side.meet_idle();
            side.meet_idle();
            compute(side);
            side.end.wait(request).unwrap().result.unwrap();
            side.take(2, 8);
        },
        |side| {
            side.meet_idle();
            side.end.probe(side.peer, 1).unwrap();
            side.meet_idle();
            side.end.interrupter().interrupt();
            side.take(1, 4 * MIB);
            fails(side.end.recv(side.peer, UNUSED, &mut []), ErrorKind::Interrupted);
            side.give(2, 8);
        },
    );
}

#[test]
fn a_rendezvous_send_waits_for_its_receiver_to_agree_and_keeps_the_link() {
    pair!(
        |side| {
            let (interrupter, large) = (side.end.interrupter(), pattern::make(1, LARGE));
            side.meet_idle();
            let result = interrupt(By::Thread, &interrupter, || side.end.send(side.peer, 1, &large));
            fails(result, ErrorKind::Interrupted);
            side.give(2, 8);
        },
        |side| {
            side.meet_idle();
            compute(side);
            side.take(2, 8);
            assert!(side.end.try_probe(side.peer, Filter::ANY).unwrap().is_none());
        },
    );
}

#[test]
fn a_dial_is_interrupted_and_can_be_made_again() {
    pair!(on ["shm", "tcp"];
        |side| {
            let place = side.trade_idle("");
            let mut fronts = FRONTS.map(|front| front(Endpoint::with_config(Config::from_env().unwrap().key("a key")).unwrap()));
            for (front, by) in fronts.iter_mut().zip([By::Signal, By::Thread]) {
                let interrupter = blocking!(*front, interrupter());
                fails(interrupt(by, &interrupter, || blocking!(*front, connect_to(&place))), ErrorKind::Interrupted);
            }
            side.meet_idle();
            for front in &mut fronts {
                let peer = blocking!(*front, connect_to(&place)).unwrap();
                side.assert_route(&peer);
                blocking!(*front, send_sync(&peer, 1, b"dialled")).unwrap();
            }
        },
        |side| {
            let (_reserved, place) = reserve_port();
            side.trade_idle(place);
            side.meet_idle();
            let mut end = Endpoint::with_config(Config::from_env().unwrap().key("a key").port(place.port())).unwrap();
            (0..FRONTS.len()).for_each(|_| assert_eq!(end.recv_vec(Source::Any, 1).unwrap().0, b"dialled"));
        },
    );
}

#[test]
fn an_interrupted_barrier_is_resumed_and_not_entered_twice() {
    pair!(on ["shm", "tcp", "rdma"];
        |side| {
            let (mut job, _) = join(side, |config| config);
            let interrupter = job.endpoint().interrupter();
            EVERY_WAY.into_iter().for_each(|by| _ = fails(interrupt(by, &interrupter, || job.barrier()), ErrorKind::Interrupted));
            let (end, mut ranks) = job.into_parts();
            let shared = SharedEndpoint::new(end);
            fails(interrupt(By::Thread, &interrupter, || ranks.barrier_shared(&shared, None)), ErrorKind::Interrupted);
            side.meet_idle();
            ranks.barrier_shared(&shared, None).unwrap();
            side.meet_idle();
        },
        |side| {
            let (mut job, _) = join(side, |config| config);
            side.meet_idle();
            job.barrier().unwrap();
            fails(job.barrier_within(10 * BRIEFLY), ErrorKind::TimedOut);
            side.meet_idle();
        },
    );
}

#[test]
fn closing_is_not_interrupted() {
    pair!(on ["shm", "tcp", "rdma"];
        |side| {
            for (front, by) in FRONTS.into_iter().flat_map(|front| [(front, By::Itself), (front, By::Signal)]) {
                let (mut end, peer) = connected(side, |config| config);
                end.start_send(peer, 1, pattern::make(1, LARGE));
                let (interrupter, front) = (end.interrupter(), front(end));
                let close = || match front {
                    Front::Shared(shared) => shared.close(),
                    Front::Plain(end) => end.close(),
                    Front::Async(..) => unreachable!(),
                };
                interrupt(by, &interrupter, close).unwrap();
            }
        },
        |side| {
            for _ in 0..2 * FRONTS.len() {
                let (mut end, peer) = connected(side, |config| config);
                thread::sleep(10 * BRIEFLY);
                pattern::check(1, LARGE, &end.recv_vec(peer, 1).unwrap().0);
                fails(end.recv_vec(peer, 1), ErrorKind::Closed);
            }
        },
    );
}

/// Runs `work` under a storm of interrupts.
fn in_a_storm(by: By, interrupter: &Interrupter, work: impl FnOnce()) {
    struct Calm<'a>(&'a AtomicBool);
    impl Drop for Calm<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (fire, is_calm) = (trigger(by, interrupter), &AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(move || {
            for seed in (0..).take_while(|_| !is_calm.load(SeqCst)) {
                fire();
                thread::sleep(Duration::from_micros(mix(seed) % 400));
            }
        });
        let _calm = Calm(is_calm);
        work();
    });
}

/// Makes the call until it is not interrupted.
#[track_caller]
fn insist<T>(mut call: impl FnMut() -> Result<T>) -> T {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result.unwrap(),
        }
    }
}

#[test]
fn a_stream_under_a_storm_of_interrupts_arrives_exactly_once_and_in_order() {
    fn play(side: &mut Side<'_>) {
        for (front, by) in FRONTS.into_iter().flat_map(|front| [(front, By::Thread), (front, By::Signal)]) {
            let (end, peer) = connected(side, |config| config);
            let (interrupter, mut front, mut buffer) = (end.interrupter(), front(end), vec![0; 2 * MIB]);
            in_a_storm(by, &interrupter, || {
                // Nothing but the storm ends this.
                fails(blocking!(front, probe(peer, UNUSED)), ErrorKind::Interrupted);
                for number in 0..scaled(300) as u64 {
                    let (tag, len) = (Tag::new(1).with_data(number), some_length(number));
                    if side.is_first {
                        let bytes = pattern::make(number, len);
                        insist(|| match mix(!number) % 8 {
                            0 => blocking!(front, send_sync(peer, tag, &bytes)),
                            _ => blocking!(front, send(peer, tag, &bytes)),
                        });
                    } else {
                        let status = insist(|| blocking!(front, recv(peer, 1, &mut buffer)));
                        assert_eq!(status.tag().data(), Some(number));
                        pattern::check(number, len, &buffer[..status.len()]);
                    }
                }
                insist(|| blocking!(front, send(peer, 2, b"end")));
                assert_eq!(insist(|| blocking!(front, recv_vec(peer, Filter::ANY))).0, b"end");
            });
        }
    }
    pair!(play, play);
}

#[test]
fn under_a_storm_each_threads_stream_and_each_atomic_takes_effect_exactly_once() {
    fn play(side: &mut Side<'_>) {
        let ((shared, peer), rounds, is_first) = (share(side), scaled(40) as u64, side.is_first);
        let (counter, seen) = (shared.create_region(8).unwrap(), Mutex::new(Vec::new()));
        // The region is not opened, so its owner serves each atomic on every route.
        let target = Target::new(peer, side.trade_idle(counter.key()).parse().unwrap(), 0);
        in_a_storm(By::Thread, &shared.interrupter(), || {
            on_threads(|tag| {
                for round in 0..rounds {
                    let (seed, len) = (tag << 32 | round, some_length(tag << 32 | round));
                    if (tag % 2 == 0) == is_first {
                        let bytes = pattern::make(seed, len);
                        insist(|| shared.send(peer, tag, &bytes));
                    } else {
                        pattern::check(seed, len, &insist(|| shared.recv_vec(peer, tag)).0);
                    }
                    let old = insist(|| shared.fetch_atomic(target, AtomicOp::Add, 1_u64));
                    seen.lock().unwrap().push(old);
                }
            });
            insist(|| shared.send(peer, UNUSED, b"end"));
            assert_eq!(insist(|| shared.recv_vec(peer, Filter::ANY)).0, b"end");
        });
        let mut seen = seen.into_inner().unwrap();
        seen.sort_unstable();
        assert!(seen.iter().copied().eq(0..counter.view().load(0).unwrap()), "an atomic was lost or repeated");
    }
    pair!(on ["shm", "tcp", "rdma"]; play, play);
}
