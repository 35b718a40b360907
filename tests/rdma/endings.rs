//! Links that end in the middle of a transfer.

use nearwire::{ErrorKind, RouteKind};
use nearwire_testbed::{Process, Test, eventually};

use crate::rig::*;

/// Moves large messages, in the direction that the test says, until that fails. Then it talks to another peer.
fn survivor(test: &mut Test) {
    let (mut endpoint, doomed) = meet(test);
    let bystander = greet(test, &mut endpoint);
    assert_eq!(bystander.route().unwrap().kind(), RouteKind::Rdma);
    let (at_rest, sends, mut bytes) = (pinned(), test.read(), pattern(32 * MIB, 1));
    let error = loop {
        let moved =
            if sends { endpoint.send(&doomed, 1, &bytes) } else { endpoint.recv(&doomed, 1, &mut bytes).map(drop) };
        if let Err(error) = moved {
            break error;
        }
    };
    assert_eq!((error.peer(), pinned()), (Some(doomed.id()), at_rest));
    test.say(format_args!("{error:?}"));
    endpoint.send(&bystander, 1, &pattern(MIB, 2)).unwrap();
}

fn doomed(test: &mut Test) {
    let (mut endpoint, peer) = meet(test);
    let (sends, mut bytes) = (test.read(), pattern(32 * MIB, 1));
    let error = loop {
        let moved = if sends { endpoint.send(&peer, 1, &bytes) } else { endpoint.recv(&peer, 1, &mut bytes).map(drop) };
        if let Err(error) = moved {
            break error;
        }
    };
    test.say(format_args!("{error:?}"));
    test.idle()
}

fn bystander(test: &mut Test) {
    let (mut endpoint, peer) = meet(test);
    let mut bytes = vec![0; MIB];
    endpoint.recv(&peer, 1, &mut bytes).unwrap();
    check(&bytes, 2);
}

/// Strikes while bytes flow between a survivor and a doomed rank, and gives the survivor's error and the other rank.
fn interrupt(
    devices: [&str; 2],
    timeout: &str,
    survivor_sends: bool,
    strike: impl Fn(&mut Process),
) -> (String, Process) {
    let on = |name, device| {
        rank(name).env("NEARWIRE_ROUTES", "rdma").env("NEARWIRE_RDMA_DEVICE", device).env("NEARWIRE_TIMEOUT", timeout)
    };
    let mut survivor = on("survivor", devices[0]).run(survivor);
    let (mut doomed, mut bystander) =
        (on("doomed", devices[1]).run(doomed), on("bystander", devices[0]).run(bystander));
    introduce(&mut survivor, &mut doomed);
    introduce(&mut survivor, &mut bystander);
    let before = counter(devices[1], "rcvd_pkts") + counter(devices[1], "sent_pkts");
    survivor.say(survivor_sends);
    doomed.say(!survivor_sends);
    eventually("bytes flow", || counter(devices[1], "rcvd_pkts") + counter(devices[1], "sent_pkts") > before + 500);
    strike(&mut doomed);
    let error = survivor.hear();
    survivor.finish();
    bystander.finish();
    (error, doomed)
}

#[test]
fn a_killed_peer_fails_its_transfer_and_no_other() {
    for survivor_sends in [true, false] {
        let (error, _) = interrupt(["rxe0"; 2], "60s", survivor_sends, Process::kill);
        assert!(error.starts_with(&format!("{:?}", ErrorKind::Died)), "{error}");
    }
}

#[test]
fn a_link_that_stays_down_and_may_not_use_tcp_fails_its_transfer_with_the_status_of_the_nic_and_no_other() {
    let _cable = Cable::new("cut", 3);
    let (error, mut far) = interrupt(["cut0", "cut1"], "3s", false, |_| shell("ip link set cut1 down"));
    let errors = [error, far.hear()];
    // Whichever NIC gives up first, the other side is told its error. One that fails while it answers has no status.
    let causes = ["retry counter exceeded", "local QP operation error", "its port 1 is down"];
    for error in &errors {
        let has_cause = causes.iter().any(|it| error.contains(it));
        assert!(error.starts_with(&format!("{:?}", ErrorKind::Unreachable)) && has_cause, "{errors:?}");
    }
}
