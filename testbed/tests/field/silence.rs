//! Silence is fatal only when the peer's node is out of reach for longer than the deadline.

use std::time::Duration;

use nearwire::{ErrorKind::Unreachable, RouteKind};
use nearwire_testbed::{Bed, Node, Spawn};

use crate::actor::{Actor, LARGE, LOCAL_ROUTES, assert_mentions};

/// Well past a deadline of two seconds, and past the probes that follow it.
const LONG: Duration = Duration::from_secs(6);

fn across_nodes(timeout: &str) -> Option<(Node, [Actor; 2])> {
    let bed = Bed::new()?;
    let [near, far] = ["near", "far"].map(|name| bed.node(name).start());
    for node in [&near, &far] {
        // So that a few messages fill the socket.
        node.sysctl("net.ipv4.tcp_rmem", "4096 65536 65536");
        node.sysctl("net.ipv4.tcp_wmem", "4096 65536 65536");
    }
    let [mut a, mut b] =
        [near.spawn("a"), far.spawn("b")].map(|spawn| Actor::start(spawn.env("NEARWIRE_TIMEOUT", timeout)));
    a.connect(&mut b, RouteKind::Tcp);
    Some((far, [a, b]))
}

/// Leaves `a` in a send that `b`, which makes no call, has asked for but does not read.
fn fill_the_socket(a: &mut Actor, b: &mut Actor) {
    a.does(format_args!("start-send b 9 {LARGE}"));
    b.does("probe a 9");
    b.does(format_args!("start-recv a 9 {LARGE}"));
    b.does("progress");
    a.say("wait");
}

#[test]
fn a_short_cut_delays_and_loses_nothing() {
    let Some((far, [mut a, mut b])) = across_nodes("30s") else { return };
    far.cut();
    b.say(format_args!("recv a 9 {LARGE}"));
    a.say(format_args!("send b 9 {LARGE}"));
    assert_eq!(b.hear_within(Duration::from_secs(2)), None);
    far.heal();
    a.done();
    b.done();
    a.exchange(&mut b);
}

#[test]
fn lost_packets_lose_no_bytes() {
    let Some((far, [mut a, mut b])) = across_nodes("30s") else { return };
    far.lose(5);
    for tag in 0..10 {
        a.pass(&mut b, tag, 100_000);
        b.pass(&mut a, tag, 100);
    }
}

#[test]
fn a_long_cut_fails_the_sender_and_the_idle_receiver() {
    let Some((far, [mut a, mut b])) = across_nodes("2s") else { return };
    far.cut();
    b.say("recv a 9 8");
    assert_mentions(&a.fails(format_args!("send-sync b 9 {LARGE}"), Unreachable), &["\"b\"", "host far"]);
    b.failed(Unreachable);
}

#[test]
fn a_long_cut_is_noticed_behind_a_closed_window() {
    let Some((far, [mut a, mut b])) = across_nodes("2s") else { return };
    fill_the_socket(&mut a, &mut b);
    assert_eq!(a.hear_within(Duration::from_secs(1)), None);
    far.cut();
    a.failed(Unreachable);
}

#[test]
fn a_node_that_never_answers_is_unreachable() {
    let Some((far, [mut a, _b])) = across_nodes("2s") else { return };
    let c = Actor::start(far.spawn("c"));
    far.cut();
    a.learn(&c);
    assert_mentions(&a.fails("send c 1 8", Unreachable), &[&far.address().to_string(), "NEARWIRE_TIMEOUT"]);
}

#[test]
fn a_peer_that_computes_with_a_full_socket_is_not_dead() {
    let Some((_far, [mut a, mut b])) = across_nodes("2s") else { return };
    fill_the_socket(&mut a, &mut b);
    assert_eq!(a.hear_within(LONG), None);
    b.does("wait");
    a.done();
}

#[test]
fn a_stopped_peer_is_not_dead() {
    let mut pairs = LOCAL_ROUTES.map(|(routes, kind)| {
        let spawn = |name| Spawn::new(name).env("NEARWIRE_ROUTES", routes).env("NEARWIRE_TIMEOUT", "2s");
        let [mut a, mut b] = ["a", "b"].map(spawn).map(Actor::start);
        a.connect(&mut b, kind);
        b.stop();
        a.say(format_args!("send-sync b 9 {LARGE}"));
        [a, b]
    });
    std::thread::sleep(LONG);
    for [a, b] in &mut pairs {
        assert_eq!(a.hear_within(Duration::ZERO), None);
        b.resume();
        b.does(format_args!("recv a 9 {LARGE}"));
        a.done();
    }
}

#[test]
fn a_listener_that_dies_in_set_up_behind_a_cut_is_not_waited_for() {
    let Some(bed) = Bed::new() else { return };
    let [near, far] = ["near", "far"].map(|name| bed.node(name).start());
    // Set-up would wait ten times as long, which is past the test's deadline.
    let [mut a, mut b] = [near.spawn("a").env("NEARWIRE_TIMEOUT", "15s"), far.spawn("b")].map(Actor::start);
    a.learn(&b);
    b.stop();
    a.say("recv b 9 8");
    assert_eq!(a.hear_within(Duration::from_millis(500)), None);
    far.cut();
    b.kill();
    far.heal();
    let ending = a.hear();
    assert!(ending.starts_with("Refused"), "{ending}");
}
