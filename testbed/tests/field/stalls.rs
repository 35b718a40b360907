//! Links whose data does not get through, though their peer's node answers.

use std::time::Duration;

use nearwire::{ErrorKind, RouteKind};
use nearwire_testbed::{Bed, Node};

use crate::actor::{Actor, assert_mentions};

/// Two linked peers. From then on `far` drops long packets, as a switch with a smaller MTU would.
fn behind_a_black_hole(timeout: &str) -> Option<(Node, [Actor; 2])> {
    let bed = Bed::new()?;
    let [near, far] = ["near", "far"].map(|name| bed.node(name).start());
    let [mut a, mut b] =
        [near.spawn("a"), far.spawn("b")].map(|spawn| Actor::start(spawn.env("NEARWIRE_TIMEOUT", timeout)));
    a.connect(&mut b, RouteKind::Tcp);
    far.nft("table ip hole { chain in { type filter hook input priority 0; meta length > 1000 drop; }; }");
    Some((far, [a, b]))
}

#[test]
fn a_black_hole_for_long_packets_fails_both_sides_and_names_the_mtu() {
    let Some((_far, [mut a, mut b])) = behind_a_black_hole("2s") else { return };
    a.pass(&mut b, 8, 100);
    b.say("recv a 9 100000");
    a.does("send b 9 100000");
    let error = a.fails("recv b 9 8", ErrorKind::Unreachable);
    assert_mentions(&error, &["its node answers", "check the MTU, which is 1500"]);
    b.failed(ErrorKind::Reset);
}

#[test]
fn a_close_that_cannot_deliver_names_the_mtu() {
    let Some((_far, [mut a, _b])) = behind_a_black_hole("3s") else { return };
    a.does("send b 9 5000");
    assert_mentions(&a.fails("close", ErrorKind::TimedOut), &["had not taken all", "check the MTU"]);
}

/// The kernel by itself would give up after about 15 s.
#[test]
fn a_link_that_is_starved_past_the_time_out_lives_while_its_node_answers() {
    let Some((far, [mut a, mut b])) = behind_a_black_hole("8s") else { return };
    b.say("recv a 9 100000");
    a.does("send b 9 100000");
    a.say("recv b 9 8");
    assert_eq!(a.hear_within(Duration::from_secs(18)), None);
    a.await_output("still waiting for the peer at");
    far.nft("delete table ip hole");
    b.done();
    b.does("send a 9 8");
    a.done();
}
