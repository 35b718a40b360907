//! The library's own traffic never waits behind messages that the program has not received.

use nearwire::{Access, AtomicOp, Config, Endpoint, ErrorKind, Filter, PeerId, Source, Tag, Target};

use super::{join, reconnect, spin_until};
use crate::{
    pair::{Side, all_succeed, fails},
    pattern,
    sizes::{KIB, KINDS},
    ways::{patience, scaled},
};

const CAP: u64 = 4;
/// More than the cap and the 1,024 that may be on their way.
const FLOOD: u64 = 1200;

/// At a tiny cap each message costs a round trip, so the tests keep to one way of each transport.
const ROUTES: [&str; 3] = ["shm", "tcp-checksum", "rdma"];

fn tiny_limits(config: Config) -> Config {
    config.envelopes(1).budget(0)
}

/// The first few are more than a small budget holds.
fn length_of(number: u64) -> usize {
    if number < 20 { 30 * KIB } else { 8 }
}

fn flood(end: &mut Endpoint, peer: PeerId) {
    for number in 0..FLOOD {
        end.start_send(peer, Tag::new(1).with_data(number), pattern::make(number, length_of(number)));
    }
}

fn await_unexpected(end: &mut Endpoint, count: u64) {
    spin_until("the flood", || {
        end.progress();
        (end.snapshot().messages_held >= count).then_some(())
    });
}

/// A wildcard gets the whole flood in order, and nothing of the library's.
fn drain(end: &mut Endpoint) {
    for number in 0..FLOOD {
        let (bytes, status) = end.recv_vec(Source::Any, Filter::ANY).unwrap();
        assert_eq!(status.tag().data(), Some(number));
        pattern::check(number, length_of(number), &bytes);
    }
    assert!(end.try_probe(Source::Any, Filter::ANY).unwrap().is_none());
}

/// Each side is both owner and origin, so requests and answers go both ways.
fn use_regions(side: &mut Side<'_>) {
    let mut memory = vec![0_u8; KINDS[6] + 8];
    // SAFETY: the memory is left alone until the region has been closed. Being exposed, it is never mapped.
    let exposed = unsafe { side.end.raw().expose(1, memory.as_mut_ptr(), memory.len(), Access::ReadWrite) }.unwrap();
    let reserved = side.end.create_region(memory.len()).unwrap();
    let key = side.trade(reserved.key()).parse().unwrap();
    let limit = patience() / 2;
    let remotes = [1, key].map(|key| side.end.within(limit).open_region(side.peer, key).unwrap());
    for remote in &remotes {
        for (count, len) in (0..).zip(KINDS) {
            let mut bytes = vec![0; len];
            side.end.within(limit).put_deferred(remote.at(8), &pattern::make(count, len)).unwrap();
            side.end.within(limit).flush(side.peer).unwrap();
            side.end.within(limit).get(remote.at(8), &mut bytes).unwrap();
            pattern::check(count, len, &bytes);
            assert_eq!(side.end.within(limit).fetch_atomic(remote.at(0), AtomicOp::Add, 1_u64).unwrap(), count);
        }
    }
    fails(side.end.within(limit).get(Target::new(side.peer, 2, 0), &mut [0_u8]), ErrorKind::Denied);
    side.meet();
    for region in [exposed, reserved] {
        side.end.within(limit).close_region(region).unwrap();
    }
    side.meet();
    for remote in &remotes {
        let denial = spin_until("news of the closing", || side.end.get(remote.at(0), &mut [0_u8]).err());
        assert_eq!(denial.kind(), ErrorKind::Denied, "{denial}");
    }
    side.meet();
}

/// `waiting` is how many messages must have come for the limit to have been reached.
fn use_regions_behind_a_flood(side: &mut Side<'_>, waiting: u64) {
    for (sends, receives) in [(side.is_first, !side.is_first), (true, true)] {
        if sends {
            flood(&mut side.end, side.peer);
        }
        if receives {
            await_unexpected(&mut side.end, waiting);
        }
        side.meet();
        use_regions(side);
        if receives {
            drain(&mut side.end);
        }
        all_succeed(&mut side.end, if sends { FLOOD as usize } else { 0 });
        side.meet();
    }
}

#[test]
fn regions_work_in_both_directions_at_the_cap_on_envelopes() {
    fn play(side: &mut Side<'_>) {
        reconnect(side, |config| config.envelopes(CAP as usize));
        use_regions_behind_a_flood(side, CAP);
    }
    pair!(on ROUTES; play, play);
}

#[test]
fn regions_work_in_both_directions_with_the_budget_spent() {
    fn play(side: &mut Side<'_>) {
        use_regions_behind_a_flood(side, FLOOD);
    }
    pair!(|spawn| spawn.env("NEARWIRE_BUDGET", "64k"), play, play);
}

#[test]
fn a_barrier_passes_at_the_cap_on_envelopes() {
    fn play(side: &mut Side<'_>) {
        let (mut job, peer) = join(side, tiny_limits);
        flood(job.endpoint(), peer);
        await_unexpected(job.endpoint(), 1);
        (0..20).for_each(|_| job.barrier_within(patience() / 2).unwrap());
        drain(job.endpoint());
        all_succeed(job.endpoint(), FLOOD as usize);
        job.barrier().unwrap();
    }
    pair!(on ROUTES; play, play);
}

#[test]
fn peers_that_flood_each_other_with_accesses_at_the_smallest_limits_do_not_deadlock() {
    fn play(side: &mut Side<'_>) {
        reconnect(side, tiny_limits);
        let (rounds, region) = (scaled(700) as u64, side.end.create_region(8 + KIB).unwrap());
        let (peer, key) = (side.peer, side.trade(region.key()).parse().unwrap());
        flood(&mut side.end, peer);
        // The region is not opened, so its owner serves each access on every route.
        let start = |round| {
            side.end.start_put(Target::new(peer, key, 8), pattern::make(round, KIB));
            let get = side.end.start_get(Target::new(peer, key, 8), vec![0; KIB]);
            (get, side.end.start_fetch_atomic(Target::new(peer, key, 0), AtomicOp::Add, &[1_u64]))
        };
        for (round, (get, atomic)) in (0_u64..).zip((0..rounds).map(start).collect::<Vec<_>>()) {
            pattern::check(round, KIB, &side.end.within(patience() / 2).wait(get).unwrap().buffer);
            assert_eq!(side.end.within(patience() / 2).wait(atomic).unwrap().buffer, round.to_ne_bytes());
        }
        side.meet();
        assert_eq!(region.view().load::<u64>(0).unwrap(), rounds);
        drain(&mut side.end);
        all_succeed(&mut side.end, (FLOOD + rounds) as usize);
    }
    pair!(on ROUTES; play, play);
}
