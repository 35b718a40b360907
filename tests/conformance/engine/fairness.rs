//! Every call serves every peer, even a call that finishes at once.

use std::time::Duration;

use nearwire::{AtomicOp, Endpoint, PeerId, Region, RegionRoute, RemoteRegion, Source, Target};

use super::{Front, Neighbour, connected, shm_only, spin_until, with_shm};
use crate::pair::Side;

/// Within this many calls, an endpoint serves each peer.
const BOUND: usize = 256;

/// An endpoint, and what lets its calls finish at once.
struct Spinner {
    front: Front,
    neighbour: Neighbour,
    mapped: RemoteRegion,
    _owned: Region,
}

/// The tag of a message from the neighbour that is never received.
const WAITING: u64 = 1;
const PASSING: u64 = 2;

type Turn = fn(&mut Spinner);

const ON_EVERY_FRONT_END: &[(&str, Turn)] = &[
    ("compare_swap", |it| _ = call!(it.front, compare_swap(it.mapped.at(0), 1_u64, 2)).unwrap()),
    ("fetch_atomic", |it| _ = call!(it.front, fetch_atomic(it.mapped.at(0), AtomicOp::Load, 0_u64)).unwrap()),
    ("atomic_deferred", |it| call!(it.front, atomic_deferred(it.mapped.at(8), AtomicOp::Add, &[1_u64])).unwrap()),
    ("get", |it| call!(it.front, get(it.mapped.at(0), &mut [0_u64])).unwrap()),
    ("put", |it| call!(it.front, put(it.mapped.at(8), &[1_u64])).unwrap()),
    ("flush", |it| call!(it.front, flush(it.neighbour.id)).unwrap()),
    ("probe", |it| _ = call!(it.front, probe(it.neighbour.id, WAITING)).unwrap()),
    ("send", |it| {
        call!(it.front, send(it.neighbour.id, PASSING, &b"x"[..])).unwrap();
        it.neighbour.end.recv(it.neighbour.peer, PASSING, &mut [0]).unwrap();
    }),
    ("recv_vec", |it| {
        it.neighbour.end.send(it.neighbour.peer, PASSING, b"x").unwrap();
        call!(it.front, recv_vec(it.neighbour.id, PASSING)).unwrap();
    }),
];

const ON_PLAIN_AND_SHARED: &[(&str, Turn)] = &[
    ("a request that is waited for", |it| {
        let request = it.front.with(|end| end.start_compare_swap(it.mapped.at(0), 1_u64, 2));
        let finished = match &mut it.front {
            Front::Shared(end) => end.wait(request),
            other => other.with(|end| end.wait(request)),
        };
        finished.unwrap().result.unwrap();
    }),
    ("a request that is tested", |it| {
        let request = it.front.with(|end| end.start_get(it.mapped.at(0), vec![0; 8]));
        spin_until("a mapped get", || it.front.with(|end| end.test(request)).unwrap()).result.unwrap();
    }),
    ("a raw flush", |it| {
        it.front.with(|end| end.raw().flush(it.neighbour.id, 0)).unwrap();
        spin_until("a flush", || it.front.with(|end| end.raw().next_completion())).result.unwrap();
    }),
    ("try_probe", |it| assert!(it.front.with(|end| end.try_probe(it.neighbour.id, WAITING)).unwrap().is_some())),
    ("try_send", |it| {
        if it.front.with(|end| end.try_send(it.neighbour.id, PASSING, b"x")).unwrap().is_sent() {
            it.neighbour.end.recv(it.neighbour.peer, PASSING, &mut [0]).unwrap();
        }
    }),
    ("a raw send", |it| {
        // SAFETY: the byte is static.
        it.front.with(|end| unsafe { end.raw().send(it.neighbour.id, PASSING, b"x".as_ptr(), 1, 0) }).unwrap();
        it.neighbour.end.recv(it.neighbour.peer, PASSING, &mut [0]).unwrap();
    }),
    ("recv", |it| {
        it.neighbour.end.send(it.neighbour.peer, PASSING, b"x").unwrap();
        let status = match &mut it.front {
            Front::Shared(end) => end.recv(it.neighbour.id, PASSING, &mut [0]),
            other => other.with(|end| end.recv(it.neighbour.id, PASSING, &mut [0])),
        };
        status.unwrap();
    }),
];

impl Front {
    /// Does what there is to do, and arms the links.
    fn go_to_sleep(&mut self) {
        match self {
            Self::Async(_, runtime) => runtime.block_on(async { tokio::time::sleep(Duration::from_millis(2)).await }),
            other => other.with(|end| spin_until("an idle endpoint", || (!end.progress() && end.arm()).then_some(()))),
        }
    }
}

/// For each way to spin, a put is on its way before the count begins. The second put comes to an armed endpoint.
fn spin(side: &mut Side<'_>, front: fn(Endpoint) -> Front, turns: &[&[(&str, Turn)]]) {
    let (mut end, _) = connected(side, with_shm);
    let mut neighbour = Neighbour::of(&mut end);
    let (_owned, mapped) = neighbour.mapped_region(&mut end, 64);
    neighbour.end.send(neighbour.peer, WAITING, &[]).unwrap();
    end.probe(neighbour.id, WAITING).unwrap();
    let served = end.create_region(8).unwrap();
    side.trade_idle(served.key());
    let (mut it, mut late) = (Spinner { front: front(end), neighbour, mapped, _owned }, Vec::new());
    for (number, ((name, turn), has_slept)) in
        (1_u64..).zip(turns.concat().iter().flat_map(|&it| [(it, false), (it, true)]))
    {
        (0..BOUND / 3).for_each(|_| turn(&mut it));
        if has_slept {
            it.front.go_to_sleep();
        }
        side.trade_idle(number);
        side.meet_idle();
        (0..BOUND).for_each(|_| turn(&mut it));
        if served.view().load::<u64>(0).unwrap() != number {
            late.push(format!("{name}{}", if has_slept { " after a sleep" } else { "" }));
            spin_until("the put", || {
                it.front.go_to_sleep();
                (served.view().load::<u64>(0).unwrap() == number).then_some(())
            });
        }
        // The answer must leave too.
        (0..BOUND).for_each(|_| turn(&mut it));
        side.meet_idle();
        side.meet_idle();
    }
    side.trade_idle(0);
    assert!(late.is_empty(), "{BOUND} calls did not serve a peer's put: {late:?}");
}

fn put_to_the_spinner(side: &mut Side<'_>) {
    let (mut end, peer) = connected(side, |config| config);
    // The region is not opened, so its owner serves the put on every route.
    let target = Target::new(peer, side.trade_idle("").parse().unwrap(), 0);
    while let number @ 1.. = side.trade_idle("").parse::<u64>().unwrap() {
        end.put_deferred(target, &[number]).unwrap();
        // This writes what TCP has gathered.
        end.progress();
        side.meet_idle();
        side.meet_idle();
        end.flush(peer).unwrap();
        side.meet_idle();
    }
}

#[test]
fn calls_that_finish_at_once_on_a_plain_endpoint_serve_another_peer() {
    pair!(|side| spin(side, Front::plain, &[ON_EVERY_FRONT_END, ON_PLAIN_AND_SHARED]), put_to_the_spinner);
}

#[test]
fn calls_that_finish_at_once_on_a_shared_endpoint_serve_another_peer() {
    pair!(on ["shm", "tcp"];
        |side| spin(side, Front::shared, &[ON_EVERY_FRONT_END, ON_PLAIN_AND_SHARED]),
        put_to_the_spinner,
    );
}

#[test]
fn calls_that_finish_at_once_on_an_async_endpoint_serve_another_peer() {
    pair!(on ["shm", "tcp"]; |side| spin(side, Front::in_tokio, &[ON_EVERY_FRONT_END]), put_to_the_spinner);
}

#[test]
fn a_rank_that_spins_on_a_mapped_lock_serves_the_put_that_its_holder_waits_for() {
    const FREE: u64 = 0;
    const HELD: u64 = 1;
    fn take_the_lock(side: &mut Side<'_>) {
        let (mut end, _) = connected(side, with_shm);
        let data = end.create_region(8).unwrap();
        let owner: PeerId = end.connect(&side.trade_idle(data.key()).parse().unwrap()).unwrap().id();
        let lock = end.open_region(owner, side.trade_idle("").parse().unwrap()).unwrap();
        assert_eq!(lock.route(), RegionRoute::Mapped);
        end.send(owner, 0, &[]).unwrap();
        side.meet_idle();
        spin_until("the lock", || (end.compare_swap(lock.at(0), FREE, HELD).unwrap() == FREE).then_some(()));
        assert_eq!(data.view().load::<u64>(0).unwrap(), 7);
        side.meet_idle();
    }
    fn hold_the_lock(side: &mut Side<'_>) {
        let (mut end, peer) = connected(side, |config| config);
        let mut owner = shm_only();
        let lock = owner.create_region(8).unwrap();
        lock.view().write(0, &[HELD]).unwrap();
        let data = Target::new(peer, side.trade_idle(owner.address()).parse().unwrap(), 0);
        side.trade_idle(lock.key());
        owner.recv(Source::Any, 0, &mut []).unwrap();
        side.meet_idle();
        end.put(data, &[7_u64]).unwrap();
        assert_eq!(lock.view().compare_swap(0, HELD, FREE).unwrap(), HELD);
        side.meet_idle();
    }
    pair!(take_the_lock, hold_the_lock);
}
