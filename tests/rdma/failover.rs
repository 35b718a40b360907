//! Links that break, move to TCP, and go back.

use std::time::Duration;

use nearwire::{AtomicOp, Endpoint, Peer, RegionRoute, RouteKind};
use nearwire_testbed::{Process, Test, eventually};

use crate::rig::*;

/// Ranks on the two ends of some cables. A NIC gives up after two seconds of silence.
pub fn across(cables: &[&str], routes: &str, [first, second]: [fn(&mut Test); 2]) -> [Process; 2] {
    let on = |end: u8| {
        let devices = String::from_iter(cables.iter().map(|cable| format!("{cable}{end},")));
        let spawn = rank(&format!("end {end}")).env("NEARWIRE_RDMA_DEVICE", devices);
        spawn.env("NEARWIRE_ROUTES", routes).env("NEARWIRE_TIMEOUT", "1.5s").env("NEARWIRE_RESUME", "60s")
    };
    let (mut first, mut second) = (on(0).run(first), on(1).run(second));
    introduce(&mut first, &mut second);
    [first, second]
}

fn kind(peer: &Peer) -> RouteKind {
    peer.route().unwrap().kind()
}

/// Swaps short and long messages, and says its route after each change, until the test says to stop.
fn swap(test: &mut Test, leads: bool) {
    let (mut endpoint, peer) = meet(test);
    let (at_rest, mut resumptions) = (pinned(), 0);
    test.say("met");
    for (round, len) in (0..=u8::MAX).cycle().zip([3 * MIB, 8, 50_000, 100_000].into_iter().cycle()) {
        let (outgoing, mut incoming, mut stops) = (pattern(len, round), vec![0; len], [0]);
        let swapped = endpoint.scope(|scope| {
            scope.send(&peer, 1, &outgoing)?;
            scope.recv(&peer, 1, &mut incoming)
        });
        swapped.unwrap();
        check(&incoming, round);
        if std::mem::replace(&mut resumptions, peer.counters().resumptions) != resumptions {
            test.say(peer.route().unwrap());
        }
        if leads {
            stops = [test.try_hear().is_some().into()];
            endpoint.send(&peer, 2, &stops).unwrap();
        } else {
            endpoint.recv(&peer, 2, &mut stops).unwrap();
        }
        if stops == [1] {
            break;
        }
    }
    assert_eq!(pinned(), at_rest);
}

pub const SWAPPERS: [fn(&mut Test); 2] = [|test| swap(test, true), |test| swap(test, false)];

pub fn await_bytes(device: &str) {
    let before = counter(device, "rcvd_pkts");
    eventually("bytes flow", || counter(device, "rcvd_pkts") > before + 300);
}

#[track_caller]
pub fn expect_routes(ranks: &mut [Process; 2], kind: &str, mention: &str) {
    for route in ranks.each_mut().map(Process::hear) {
        assert!(route.starts_with(kind) && route.contains(mention), "{route}");
    }
}

#[test]
fn a_link_moves_to_tcp_in_mid_message_and_back_and_says_why() {
    let _cable = Cable::new("flap", 4);
    let mut ranks = across(&["flap"], "rdma,tcp", SWAPPERS);
    ranks.iter_mut().for_each(|rank| rank.expect("met"));
    let faults: [[fn(); 2]; 2] =
        [[|| shell("ip link set flap1 down"), || shell("ip link set flap1 up")], [|| mute("flap0", ""), unmute]];
    for [strike, heal] in faults {
        await_bytes("flap1");
        strike();
        expect_routes(&mut ranks, "tcp", "not rdma: \"end");
        heal();
        expect_routes(&mut ranks, "rdma", "can now be reached over RDMA");
    }
    await_bytes("flap1");
    ranks[0].say("stop");
    ranks.into_iter().for_each(|rank| drop(rank.finish()));
}

#[test]
fn a_link_that_may_not_use_tcp_waits_for_its_port() {
    let _cable = Cable::new("wait", 5);
    let mut ranks = across(&["wait"], "rdma", SWAPPERS);
    ranks.iter_mut().for_each(|rank| rank.expect("met"));
    await_bytes("wait1");
    shell("ip link set wait1 down");
    assert_eq!(ranks[0].hear_within(Duration::from_secs(3)), None);
    shell("ip link set wait1 up");
    expect_routes(&mut ranks, "rdma", "resumed after the peer");
    ranks[0].say("stop");
    ranks.into_iter().for_each(|rank| drop(rank.finish()));
}

const REGION: usize = 2 * MIB;
/// The sum of the atomics is in the region's last word.
const PUT: usize = REGION - 8;

/// In each round it wipes a put's first bytes as soon as they land. They must stay wiped, and all the others must come.
fn owner(test: &mut Test) {
    let (mut endpoint, peer) = meet(test);
    let region = endpoint.create_region(REGION).unwrap();
    endpoint.send(&peer, 1, &region.key().to_le_bytes()).unwrap();
    endpoint.recv(&peer, 1, &mut []).unwrap();
    let mut bytes = vec![0; REGION];
    for round in 1..=3 {
        let (len, mut first) = (test.read(), [0; 8]);
        let expected = pattern(len, round);
        eventually("the put lands", || {
            endpoint.progress();
            region.view().read(0, &mut first).is_ok() && first == expected[..8]
        });
        assert_eq!(kind(&peer), RouteKind::Rdma);
        region.view().write(0, &[0_u8; 8]).unwrap();
        endpoint.recv(&peer, 2, &mut []).unwrap();
        region.view().read(0, &mut bytes).unwrap();
        assert!(bytes[..8] == [0; 8], "a put has taken effect twice");
        assert!(bytes[8..len] == expected[8..] && bytes[PUT..] == u64::from(round).to_le_bytes());
        test.say("checked");
    }
    endpoint.recv(&peer, 3, &mut []).unwrap();
}

fn origin(test: &mut Test) {
    let ((mut endpoint, peer), mut key) = (meet(test), [0; 8]);
    endpoint.recv(&peer, 1, &mut key).unwrap();
    let region = endpoint.open_region(&peer, u64::from_le_bytes(key)).unwrap();
    assert_eq!(region.route(), RegionRoute::Card);
    endpoint.send(&peer, 1, &[]).unwrap();
    let await_rdma = |endpoint: &mut Endpoint| {
        eventually("the link is on RDMA", || {
            endpoint.progress();
            kind(&peer) == RouteKind::Rdma
        });
    };
    for round in 1..=3 {
        await_rdma(&mut endpoint);
        test.say("ready");
        let len = test.read();
        endpoint.put(region.at(0), &pattern(len, round)).unwrap();
        assert_eq!(kind(&peer), RouteKind::Tcp);
        assert_eq!(endpoint.fetch_atomic(region.at(PUT as u64), AtomicOp::Add, 1_u64).unwrap(), u64::from(round) - 1);
        endpoint.send(&peer, 2, &[]).unwrap();
    }
    await_rdma(&mut endpoint);
    test.say("ready");
    test.hear();
    let mut bytes = vec![0; PUT];
    endpoint.get(region.at(0), &mut bytes).unwrap();
    assert!(kind(&peer) == RouteKind::Tcp && bytes[8..] == pattern(PUT, 3)[8..]);
    endpoint.send(&peer, 3, &[]).unwrap();
}

#[test]
fn a_put_that_is_cut_takes_effect_once_and_a_get_is_made_again() {
    let _cable = Cable::new("put", 6);
    let [mut origin, mut owner] = across(&["put"], "rdma,tcp", [origin, owner]);
    // Twice only the acknowledgements are lost. Then the put stops within one of its pieces.
    for (len, interface, matching) in [(8, "put0", ""), (20_000, "put0", ""), (PUT, "put1", "quota over 700 kbytes")] {
        origin.expect("ready");
        mute(interface, matching);
        owner.say(len);
        origin.say(len);
        owner.expect("checked");
        unmute();
    }
    origin.expect("ready");
    mute("put0", "quota over 700 kbytes");
    origin.say("go");
    [origin, owner].into_iter().for_each(|rank| drop(rank.finish()));
    unmute();
}
