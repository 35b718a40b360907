//! Regions that the NIC reaches, and those that are too large for it.

use nearwire::{AtomicOp, ErrorKind, RegionRoute};

use crate::rig::{MIB, check, counter, meet, pair, pattern, pinned};

#[test]
fn the_nic_puts_and_gets_while_the_owner_is_stopped() {
    let (owner, mut user) = pair(
        |test| {
            let (mut endpoint, peer) = meet(test);
            let (before, region) = (pinned(), endpoint.create_region(3 * MIB).unwrap());
            endpoint.send(&peer, 1, &region.key().to_le_bytes()).unwrap();
            endpoint.recv(&peer, 2, &mut []).unwrap();
            let mut bytes = vec![0; 3 * MIB];
            region.view().read(0, &mut bytes).unwrap();
            check(&bytes, 1);
            endpoint.close_region(region).unwrap();
            assert_eq!(endpoint.snapshot().registrations, 1);
            assert!(pinned() >= before + 3 * 1024, "it must stay registered until the peer has let go");
            endpoint.send(&peer, 3, &[]).unwrap();
            endpoint.recv(&peer, 4, &mut []).unwrap();
            assert_eq!(pinned(), before);
        },
        |test| {
            let (mut endpoint, peer) = meet(test);
            let mut key = [0; 8];
            endpoint.recv(&peer, 1, &mut key).unwrap();
            let region = endpoint.open_region(&peer, u64::from_le_bytes(key)).unwrap();
            assert_eq!(region.route(), RegionRoute::Card, "{:?}", region.refusal());
            test.say("opened");
            test.hear();
            let (packets, messages) = (counter("rxe0", "sent_pkts"), peer.counters().messages_sent);
            endpoint.put(region.at(0), &pattern(3 * MIB, 1)).unwrap();
            for len in [1, 5000, 3 * MIB] {
                let mut bytes = vec![0; len];
                endpoint.get(region.at(0), &mut bytes).unwrap();
                check(&bytes, 1);
            }
            assert!(counter("rxe0", "sent_pkts") - packets >= 6 * MIB as u64 / 4096);
            assert_eq!(peer.counters().messages_sent, messages);
            test.say("done");
            endpoint.send(&peer, 2, &[]).unwrap();
            endpoint.recv(&peer, 3, &mut []).unwrap();
            assert_eq!(endpoint.put(region.at(0), &[0_u8]).unwrap_err().kind(), ErrorKind::Denied);
            endpoint.send(&peer, 4, &[]).unwrap();
        },
    );
    user.expect("opened");
    owner.stop();
    user.say("go");
    user.expect("done");
    owner.resume();
    [owner, user].into_iter().for_each(|rank| drop(rank.finish()));
}

#[test]
fn messages_serve_a_region_past_the_limit_on_locked_memory() {
    let ranks = pair(
        |test| {
            let (mut endpoint, peer) = meet(test);
            let region = endpoint.create_region(12 * MIB).unwrap();
            endpoint.send(&peer, 1, &region.key().to_le_bytes()).unwrap();
            endpoint.recv(&peer, 2, &mut []).unwrap();
        },
        |test| {
            let (mut endpoint, peer) = meet(test);
            let mut key = [0; 8];
            endpoint.recv(&peer, 1, &mut key).unwrap();
            let region = endpoint.open_region(&peer, u64::from_le_bytes(key)).unwrap();
            let refusal = region.refusal().unwrap();
            assert!(refusal.contains("12 MiB") && refusal.contains("ulimit -l"), "{refusal}");
            assert_eq!(endpoint.fetch_atomic(region.at(0), AtomicOp::Add, 1_u32).unwrap(), 0);
            endpoint.put(region.at(0), &pattern(12 * MIB, 2)).unwrap();
            let mut bytes = vec![0; 12 * MIB];
            endpoint.get(region.at(0), &mut bytes).unwrap();
            check(&bytes, 2);
            endpoint.send(&peer, 2, &[]).unwrap();
        },
    );
    <[_; 2]>::from(ranks).into_iter().for_each(|rank| drop(rank.finish()));
}
