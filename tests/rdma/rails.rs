//! Nodes that have two devices each.

use nearwire_testbed::{Spawn, Test};

use crate::{failover::*, rig::*};

const CABLES: [&str; 2] = ["left", "right"];

fn cables() -> [Cable; 2] {
    [Cable::new(CABLES[0], 10), Cable::new(CABLES[1], 11)]
}

fn on_end(end: u8) -> Spawn {
    rank(&format!("end {end}")).env("NEARWIRE_RDMA_DEVICE", format!("left{end}, right{end}"))
}

#[test]
fn two_devices_carry_one_message_and_two_ranks_start_from_different_ones() {
    const LEN: usize = 3 * MIB + 1;
    let _cables = cables();
    let mut hub = on_end(1).run(|test| {
        let mut endpoint = open();
        test.say(endpoint.address());
        for len in [LEN, 200_000] {
            let bytes = endpoint.recv_vec(nearwire::Source::Any, 1).unwrap().0;
            assert_eq!(bytes.len(), len);
            check(&bytes, 1);
        }
    });
    let spoke = |test: &mut Test| {
        let mut endpoint = open();
        let hub = endpoint.connect(&test.read()).unwrap();
        endpoint.establish(&hub).unwrap();
        test.say(hub.route().unwrap());
        endpoint.send(&hub, 1, &pattern(test.read(), 1)).unwrap();
    };
    let (address, mut spokes) = (hub.hear(), [(); 2].map(|()| on_end(0).run(spoke)));
    for (spoke, [first, second]) in spokes.iter_mut().zip([CABLES, [CABLES[1], CABLES[0]]]) {
        let route = spoke.ask(&address);
        let (before, after) = route.split_once("striped with").expect(&route);
        assert!(before.contains(&format!("from {first}0")) && after.contains(&format!("from {second}0")), "{route}");
    }
    for (mut spoke, len) in spokes.into_iter().zip([LEN, 200_000]) {
        let packets = || CABLES.map(|cable| counter(&format!("{cable}1"), "rcvd_pkts"));
        let before = packets();
        spoke.say(len);
        spoke.finish();
        let carried = Vec::from_iter(packets().into_iter().zip(before).map(|(now, before)| now - before));
        assert!(carried.iter().all(|&packets| packets as usize >= len / 4096 * 2 / 5), "{carried:?}");
    }
    hub.finish();
}

#[test]
fn a_striped_message_survives_the_loss_of_either_device() {
    let _cables = cables();
    for [lost, left] in [CABLES, [CABLES[1], CABLES[0]]] {
        let mut ranks = across(&CABLES, "rdma", SWAPPERS);
        ranks.iter_mut().for_each(|rank| rank.expect("met"));
        await_bytes("right1");
        shell(&format!("ip link set {lost}1 down"));
        expect_routes(&mut ranks, "rdma", &format!("from {left}"));
        await_bytes(&format!("{left}1"));
        ranks[0].say("stop");
        ranks.into_iter().for_each(|rank| drop(rank.finish()));
        shell(&format!("ip link set {lost}1 up"));
    }
}
