//! A peer is killed, at every kind of moment.

use std::time::Duration;

use nearwire::{ErrorKind::Died, RouteKind};
use nearwire_testbed::{Bed, Node, Spawn, Trap, eventually};

use crate::actor::{Actor, LARGE, LOCAL_ROUTES, assert_mentions};

#[test]
fn an_idle_peers_death_wakes_a_blocked_receive_and_fails_later_calls() {
    for route in LOCAL_ROUTES {
        let [mut a, mut b] = Actor::pair(route);
        a.say("recv b 9 8");
        a.await_blocked();
        b.kill();
        assert_mentions(&a.failed(Died), &["\"b\"", &format!("pid {}", b.pid())]);
        a.fails("send b 9 8", Died);
        a.fails("recv b 9 8", Died);
    }
}

#[test]
fn what_had_arrived_can_be_received_and_other_peers_go_on() {
    for route in LOCAL_ROUTES {
        let [mut a, mut b] = Actor::pair(route);
        let mut c = Actor::start(Spawn::new("c").env("NEARWIRE_ROUTES", route.0));
        c.connect(&mut a, route.1);
        for tag in 10..15 {
            b.does(format_args!("send a {tag} 200"));
        }
        b.kill();
        a.fails("recv b 99 8", Died);
        for tag in 10..15 {
            a.does(format_args!("recv b {tag} 200"));
        }
        a.exchange(&mut c);
    }
}

#[test]
fn a_wildcard_receiver_learns_of_arrival_and_death() {
    for route in LOCAL_ROUTES {
        let [mut a, mut b] = Actor::pair(route);
        a.does("start-recv any 9 8");
        assert_eq!(a.does("event"), "b arrived");
        a.say("event");
        b.kill();
        assert_eq!(a.done(), "b ended: Died");
        let mut c = Actor::start(Spawn::new("c"));
        c.learn(&a);
        c.does("send a 9 8");
        a.does("wait");
    }
}

#[test]
fn death_in_a_rendezvous_fails_whichever_side_is_left() {
    for route in LOCAL_ROUTES {
        let [mut sender, mut receiver] = Actor::pair(route);
        sender.say(format_args!("send-sync b 9 {LARGE}"));
        receiver.does("probe a 9");
        receiver.kill();
        sender.failed(Died);

        let [mut sender, mut receiver] = Actor::pair(route);
        sender.say(format_args!("send-sync b 9 {}", 20 * LARGE));
        receiver.does("probe a 9");
        sender.kill();
        receiver.fails(format_args!("recv a 9 {}", 20 * LARGE), Died);
    }
}

#[test]
fn death_in_mid_message_fails_whichever_side_is_left() {
    const LEN: usize = 96 << 20;
    for ((routes, kind), victim) in LOCAL_ROUTES.into_iter().flat_map(|route| [(route, 0), (route, 1)]) {
        let spawn = |name| Spawn::new(name).env("NEARWIRE_ROUTES", routes).env("NEARWIRE_CROSS_MEMORY", "off");
        let mut actors = ["a", "b"].map(spawn).map(Actor::start);
        let [sender, receiver] = &mut actors;
        sender.connect(receiver, kind);
        receiver.does(format_args!("start-recv a 9 {LEN}"));
        sender.does(format_args!("start-send b 9 {LEN}"));
        // They take turns, so little moves at a time. The receiver's buffer takes memory as it is written.
        let start = receiver.figure("RssAnon");
        eventually("some of the message arrives", || {
            sender.does("progress");
            receiver.does("progress");
            receiver.figure("RssAnon") > start + 4096
        });
        actors[victim].kill();
        actors[1 - victim].fails("wait", Died);
    }
}

#[test]
fn a_forked_child_does_not_hide_its_parents_death() {
    for route in LOCAL_ROUTES {
        let [mut a, mut b] = Actor::pair(route);
        let child = b.does("fork sleep");
        b.kill();
        a.fails("recv b 9 8", Died);
        assert!(!std::fs::read_to_string(format!("/proc/{child}/stat")).unwrap().contains(") Z "), "the child lives");
    }
}

/// The calls by which a handshake changes anything outside its own process.
const STEPS: [libc::c_long; 8] = [
    libc::SYS_connect,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_flock,
    libc::SYS_fallocate,
    libc::SYS_ftruncate,
    libc::SYS_unlinkat,
    libc::SYS_shutdown,
];

/// Kills the dialler, or else the listener, before its first step, then before its second, and so on.
fn kill_at_every_step(spawn: impl Fn(usize, &str) -> Spawn, route: RouteKind, left_behind: impl Fn() -> Vec<String>) {
    for victim in [0, 1] {
        for step in 0.. {
            let spawn = |side, name| Actor::start(spawn(side, name).env("NEARWIRE_TIMEOUT", "2s"));
            let [mut dialler, mut listener] = [spawn(0, "dialler"), spawn(1, "listener")];
            dialler.learn(&listener);
            let Some(mut trap) = Trap::set([&dialler, &listener][victim], &STEPS, step) else { return };
            dialler.say("connect listener");
            let mut connected = false;
            eventually("the handshake ends or is held", || {
                connected = dialler.hear_within(Duration::ZERO).inspect(|line| assert_eq!(line, "ok ")).is_some();
                connected || trap.has_sprung()
            });
            // A trapped call may be the one that tells the test, or wakes the endpoint after the handshake.
            if connected {
                assert!(step >= 3, "a handshake of {step} steps");
                break;
            }
            println!("killing side {victim} before step {step}");
            let mut survivor = if victim == 0 {
                dialler.kill();
                listener
            } else {
                listener.kill();
                let outcome = dialler.hear();
                assert!(outcome == "ok " || outcome.starts_with("Died") || outcome.starts_with("Refused"), "{outcome}");
                assert!(dialler.tries("recv listener 1 8").is_err());
                dialler
            };
            spawn(victim, "newcomer").connect(&mut survivor, route);
            eventually("nothing is left in /dev/shm", || left_behind().is_empty());
        }
    }
}

#[test]
fn death_at_each_step_of_a_local_handshake() {
    kill_at_every_step(|_, name| Spawn::new(name), RouteKind::ShmFile, Vec::new);
}

fn kill_at_every_step_between(nodes: [Node; 2], route: RouteKind) {
    kill_at_every_step(
        |side, name| nodes[side].spawn(name),
        route,
        || nodes.iter().flat_map(Node::shm_names).collect(),
    );
    eventually("all of /dev/shm is given back", || nodes.iter().all(|node| node.shm_used() == 0));
}

#[test]
fn death_at_each_step_of_a_handshake_with_a_named_segment() {
    let Some(bed) = Bed::new() else { return };
    let first = bed.node("first").start();
    kill_at_every_step_between([bed.node("second").shm_of(&first).start(), first], RouteKind::ShmFile);
}

#[test]
fn death_at_each_step_of_a_handshake_between_nodes() {
    let Some(bed) = Bed::new() else { return };
    kill_at_every_step_between(["first", "second"].map(|name| bed.node(name).start()), RouteKind::Tcp);
}

#[test]
fn killing_every_rank_leaves_shm_empty() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let [mut a, mut b] = ["a", "b"].map(|name| Actor::start(node.spawn(name)));
    a.connect(&mut b, RouteKind::ShmFile);
    assert!(node.shm_used() > 0);
    a.stop();
    b.kill();
    a.kill();
    assert_eq!(node.shm_names(), [""; 0]);
    eventually("all of /dev/shm is given back", || node.shm_used() == 0);
}
