//! Many requests at once get the result that each would get alone.

use std::{fs::File, time::Duration};

use nearwire::{Access, Config, Endpoint, ErrorKind, Region, RegionRoute, RemoteRegion, Source, Target};
use nearwire_testbed::Resource;

use crate::{
    pair::{Side, fails},
    ways::scaled,
};

const REGIONS: usize = 30;
const ACCESSES: [Access; 3] = [Access::ReadWrite, Access::ReadOnly, Access::Frozen];

/// Ten times the accesses that an origin has under way.
fn burst() -> usize {
    scaled(10_240)
}

/// The length of each says which it is.
fn offer_regions(side: &mut Side<'_>) -> Vec<Region> {
    let regions = Vec::from_iter((0..REGIONS).map(|it| side.share_pattern(it as u64, it + 1, ACCESSES[it % 3])));
    side.trade(Vec::from_iter(regions.iter().map(|region| region.key().to_string())).join(" "));
    regions
}

fn hear_keys(side: &mut Side<'_>) -> Vec<u64> {
    side.trade("").split(' ').map(|key| key.parse().unwrap()).collect()
}

/// From now on the opener has to ask by messages, and the descriptors come on the control socket.
fn own_without_listening(side: &mut Side<'_>, config: Config) {
    let mut end = Endpoint::with_config(config.listen(false)).unwrap();
    let peer = end.connect(&side.trade("").parse().unwrap()).unwrap().id();
    end.send(peer, 9, &[]).unwrap();
    (side.end, side.peer) = (end, peer);
}

fn be_dialled(side: &mut Side<'_>) {
    side.trade(side.end.address().clone());
    side.peer = side.end.recv(Source::Any, 9, &mut []).unwrap().source();
    // The endpoint that it replaces closes, which frees a descriptor here.
    side.await_state(|now| now.peers.iter().any(|peer| peer.ending.is_some()));
}

fn start_opens(side: &mut Side<'_>, keys: &[u64], count: usize) -> Vec<RemoteRegion> {
    keys.iter().cycle().take(count).map(|&key| side.end.raw().open_region(side.peer, key, 0).unwrap().0).collect()
}

fn finish_opens(side: &mut Side<'_>, opened: &[RemoteRegion], route: RegionRoute) {
    opened.iter().for_each(|_| _ = side.end.raw().wait_completion(None).unwrap().result.unwrap());
    for (remote, number) in opened.iter().zip((0..REGIONS).cycle()) {
        assert_eq!(remote.route(), route, "{:?}", remote.refusal());
        assert_eq!((remote.len(), remote.access()), (number as u64 + 1, ACCESSES[number % 3]));
    }
}

#[test]
fn a_burst_of_opens_takes_the_route_of_one_and_all_are_revoked() {
    pair!(
        |side| {
            let regions = offer_regions(side);
            side.meet();
            regions.into_iter().for_each(|region| side.end.close_region(region).unwrap());
            side.give(1, 0);
            side.meet();
        },
        |side| {
            let keys = hear_keys(side);
            let route = side.end.open_region(side.peer, keys[0]).unwrap().route();
            let opened = start_opens(side, &keys, burst());
            finish_opens(side, &opened, route);
            side.meet();
            side.take(1, 0);
            for remote in &opened[..REGIONS] {
                fails(side.end.get(remote.at(0), &mut [0_u8]), ErrorKind::Denied);
            }
            side.meet();
        },
    );
}

#[test]
fn a_burst_of_opens_needs_one_free_descriptor() {
    crate::pair::run(
        crate::ways::Way::chosen().into_iter().filter(|way| way.name == "shm"),
        |spawn| spawn.limit(Resource::RLIMIT_NOFILE, 256),
        [
            |test| {
                Side::play(test, true, |side| {
                    own_without_listening(side, Config::from_env().unwrap());
                    let _regions = offer_regions(side);
                    side.meet();
                    side.take(1, 0);
                    while side.end.progress() {}
                    side.meet();
                    side.meet();
                })
            },
            |test| {
                Side::play(test, false, |side| {
                    be_dialled(side);
                    let keys = hear_keys(side);
                    side.meet();
                    let mut files = Vec::from_iter(std::iter::from_fn(|| File::open("/").ok()));
                    files.pop();
                    let mut opened = start_opens(side, &keys, REGIONS);
                    side.end.start_send(side.peer, 1, Vec::new());
                    // The descriptors wait on the socket, and are read together.
                    side.meet_idle();
                    opened.extend(start_opens(side, &keys, burst()));
                    finish_opens(side, &opened, RegionRoute::Mapped);
                    side.meet();
                })
            },
        ],
    );
}

#[test]
fn opens_go_by_messages_if_a_fetch_would_need_a_second_free_descriptor() {
    crate::pair::run(
        crate::ways::Way::chosen().into_iter().filter(|way| way.name == "shm"),
        |spawn| spawn.limit(Resource::RLIMIT_NOFILE, 256),
        [
            |test| Side::play(test, true, |side| drop((offer_regions(side), side.trade("")))),
            |test| {
                Side::play(test, false, |side| {
                    let keys = hear_keys(side);
                    let mut files = Vec::from_iter(std::iter::from_fn(|| File::open("/").ok()));
                    files.pop();
                    let opened = start_opens(side, &keys, 10 * REGIONS);
                    finish_opens(side, &opened, RegionRoute::Mapped);
                    side.meet();
                })
            },
        ],
    );
}

#[test]
fn a_burst_of_opens_is_mapped_though_its_origin_computes_past_the_time_out() {
    const TIME_OUT: Duration = Duration::from_secs(1);
    pair!(
        on ["shm"];
        |side| {
            own_without_listening(side, Config::from_env().unwrap().timeout(TIME_OUT));
            let region = side.end.create_region(8).unwrap();
            side.end.send(side.peer, 0, &region.key().to_le_bytes()).unwrap();
            shrink_sockets();
            side.meet_idle();
            fails(side.end.within(2 * TIME_OUT).probe(side.peer, 1), ErrorKind::TimedOut);
            side.meet_idle();
            side.end.recv(side.peer, 1, &mut []).unwrap();
        },
        |side| {
            be_dialled(side);
            let mut key = [0; 8];
            side.end.recv(side.peer, 0, &mut key).unwrap();
            let opened = start_opens(side, &[u64::from_le_bytes(key)], 1000);
            side.meet_idle();
            side.meet_idle();
            opened.iter().for_each(|_| _ = side.end.raw().wait_completion(None).unwrap().result.unwrap());
            assert_eq!(opened.iter().find_map(RemoteRegion::refusal), None);
            side.end.send(side.peer, 1, &[]).unwrap();
        },
    );
}

/// Leaves room for only a few descriptors in each.
fn shrink_sockets() {
    let least: libc::c_int = 1;
    for fd in 3..64 {
        // SAFETY: the kernel reads one int, and refuses what is not a socket.
        unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_SNDBUF, (&raw const least).cast(), 4) };
    }
}

#[test]
fn a_burst_of_accesses_keeps_its_order_when_most_are_cancelled() {
    pair!(
        |side| {
            let region = side.end.create_region(8).unwrap();
            side.trade_idle(region.key());
            side.meet_idle();
            side.meet();
        },
        |side| {
            let target = Target::new(side.peer, side.trade_idle("").parse().unwrap(), 0);
            let swap = |number: u64| side.end.start_fetch_atomic(target, nearwire::AtomicOp::Swap, &[number]);
            let swaps = Vec::from_iter((1..=10_240).map(swap));
            let mut unwanted = Vec::from_iter(swaps.iter().zip(1..).filter(|&(_, number)| number % 5 != 0));
            fastrand::Rng::with_seed(1).shuffle(&mut unwanted);
            unwanted.into_iter().for_each(|(&swap, _)| side.end.cancel(swap));
            side.meet_idle();
            let mut last = 0_u64;
            for (swap, number) in swaps.into_iter().zip(1..) {
                let finished = side.end.wait(swap).unwrap();
                if finished.result.is_ok() {
                    assert_eq!(finished.buffer, std::mem::replace(&mut last, number).to_ne_bytes());
                    assert!(number % 5 == 0 || number <= 1024, "swap {number} had not set out, and was not cancelled");
                } else {
                    fails(finished.result, ErrorKind::Cancelled);
                    assert_ne!(number % 5, 0);
                }
            }
            assert_eq!(last, 10_240);
            side.meet();
        },
    );
}
