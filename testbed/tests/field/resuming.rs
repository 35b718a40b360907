//! Links that are made again, under `NEARWIRE_RESUME`.

use std::time::Duration;

use nearwire::{
    ErrorKind::{Closed, Died, Disconnected, Reset, System, TimedOut, Unreachable},
    RouteKind,
};
use nearwire_testbed::{Bed, Node, Spawn, eventually};

use crate::{
    actor::{Actor, LARGE, assert_mentions},
    resets::{lift, reset, reset_link},
};

/// Far longer than any wait of a test, so that an ending within it was no time-out.
const LONG: &str = "1h";

fn on(node: &Node, name: &str) -> Spawn {
    node.spawn(name).env("NEARWIRE_ROUTES", "tcp").env("NEARWIRE_TIMEOUT", "10m")
}

/// `a` on the first node has dialled `b` on the second.
fn across_nodes(adjust: impl Fn([Spawn; 2]) -> [Spawn; 2]) -> Option<([Node; 2], [Actor; 2])> {
    let bed = Bed::new()?;
    let nodes = ["near", "far"].map(|name| bed.node(name).start());
    let [mut a, mut b] = adjust([on(&nodes[0], "a"), on(&nodes[1], "b")]).map(Actor::start);
    assert_mentions(&a.connect(&mut b, RouteKind::Tcp), &["resumable within"]);
    Some((nodes, [a, b]))
}

fn resuming(within: &'static str) -> impl Fn([Spawn; 2]) -> [Spawn; 2] {
    move |[a, b]| [a.env("NEARWIRE_RESUME", within), b]
}

/// Only `a` can dial.
fn behind_nat(within: &'static str) -> impl Fn([Spawn; 2]) -> [Spawn; 2] {
    move |[a, b]| [a.env("NEARWIRE_LISTEN", "off"), b.env("NEARWIRE_RESUME", within)]
}

fn drop_all(node: &Node) {
    node.nft(
        "add table inet resets
         add chain inet resets input { type filter hook input priority 0; }
         add rule inet resets input meta l4proto tcp drop",
    );
}

#[test]
fn whichever_side_asks_and_whichever_is_reset_the_program_sees_only_a_counter_and_a_line() {
    for (asker, victim, encrypt) in [(0, 0, "off"), (0, 1, "on"), (1, 0, "on"), (1, 1, "off")] {
        let Some((nodes, mut actors)) = across_nodes(|spawns| {
            let mut asks = [asker == 0, asker == 1].into_iter().map(|asks| if asks { LONG } else { "off" });
            spawns.map(|it| it.env("NEARWIRE_RESUME", asks.next().unwrap()).env("NEARWIRE_ENCRYPT", encrypt))
        }) else {
            return;
        };
        actors.rotate_left(victim);
        let [actor, other] = &mut actors;
        for count in 1..=3 {
            reset_link(actor, other, &nodes[1 - victim]);
            actor.pass(other, 9, [8, 100_000, LARGE][count - 1]);
            actor.exchange(other);
            assert_eq!(actor.does(format_args!("resumptions {}", other.name)), count.to_string());
            assert_eq!(other.does(format_args!("resumptions {}", actor.name)), count.to_string());
        }
        assert_mentions(&actor.await_output("was resumed after"), &["WARN", "lost its connection"]);
        let route = other.does(format_args!("route {}", actor.name));
        assert_eq!(route.contains("encrypted"), encrypt == "on", "{route}");
        actor.does("close");
        assert_eq!(
            [(); 2].map(|()| other.does("event")),
            ["arrived", "ended: Closed"].map(|it| format!("{} {it}", actor.name))
        );
    }
}

#[test]
fn a_completed_send_arrives_though_its_sender_makes_no_further_call() {
    for is_listener in [false, true] {
        let Some((nodes, mut actors)) = across_nodes(behind_nat(LONG)) else { return };
        actors.rotate_left(is_listener.into());
        let [sender, receiver] = &mut actors;
        reset_link(sender, receiver, &nodes[usize::from(!is_listener)]);
        sender.does(format_args!("send {} 9 5000", receiver.name));
        // The receiver makes no call either until its side has the message. One that only dials must meet the reset itself.
        if is_listener {
            receiver.does("send b 8 8");
        }
        receiver.await_output("was resumed after");
        sender.await_output("was resumed after");
        sender.stop();
        receiver.does(format_args!("recv {} 9 5000", sender.name));
    }
}

#[test]
fn closing_waits_for_a_broken_link_to_be_resumed() {
    let Some(([_near, far], [mut a, mut b])) = across_nodes(behind_nat(LONG)) else { return };
    reset_link(&mut a, &b, &far);
    b.stop();
    a.does("send b 9 5000");
    a.say("close");
    assert_eq!(a.hear_within(Duration::from_millis(1500)), None);
    b.resume();
    a.done();
    b.does("recv a 9 5000");
}

#[test]
fn a_close_that_runs_out_of_time_during_an_outage_says_so() {
    let Some(([_near, far], [mut a, b])) = across_nodes(|spawns| {
        let [a, b] = behind_nat(LONG)(spawns);
        [a.env("NEARWIRE_TIMEOUT", "2s"), b]
    }) else {
        return;
    };
    reset_link(&mut a, &b, &far);
    b.stop();
    a.does("send b 9 5000");
    assert_mentions(&a.fails("close", TimedOut), &["had not taken all"]);
}

#[test]
fn a_local_client_that_listens_nowhere_is_waited_for() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let [mut a, mut b] = behind_nat(LONG)([on(&node, "a"), on(&node, "b")]).map(Actor::start);
    a.connect(&mut b, RouteKind::Tcp);
    a.stop();
    reset_link(&mut b, &a, &node);
    b.does("send a 9 8");
    b.fails("recv-within a 8 8 300", TimedOut);
    a.resume();
    a.does("send b 8 8");
    a.does("recv b 9 8");
}

#[test]
fn a_system_call_that_fails_here_is_not_taken_for_a_reset() {
    let Some((_nodes, [mut a, mut b])) = across_nodes(resuming(LONG)) else { return };
    a.does(format_args!("refuse {} {}", libc::SYS_sendmsg, libc::EPERM));
    b.say(format_args!("recv a 9 {LARGE}"));
    assert_mentions(&a.fails(format_args!("send b 9 {LARGE}"), System), &["failed in this process"]);
    b.failed(Reset);
}

#[test]
fn a_goodbye_that_meets_a_reset_is_no_death() {
    let Some(([_near, far], [mut a, mut b])) = across_nodes(resuming(LONG)) else { return };
    // In this time, all that was sent is acknowledged.
    [&mut a, &mut b].into_iter().for_each(|actor| actor.say("recv-within any 9 8 4000"));
    [&mut a, &mut b].into_iter().for_each(|actor| drop(actor.failed(TimedOut)));
    reset_link(&mut a, &b, &far);
    a.does("close");
    b.fails("recv a 9 8", Closed);
}

#[test]
fn a_dialler_that_changes_its_address_keeps_its_link() {
    for is_idle in [false, true] {
        let Some(([near, _far], [mut a, mut b])) = across_nodes(behind_nat("8s")) else { return };
        near.ip(&format!("address del {}/24 dev eth0\naddress add 10.77.0.200/24 dev eth0", near.address()));
        if is_idle {
            b.pass(&mut a, 9, LARGE)
        } else {
            a.pass(&mut b, 9, LARGE)
        }
        a.exchange(&mut b);
        assert_mentions(&a.does("route b"), &["from 10.77.0.200", "fell silent"]);
    }
}

#[test]
fn a_killed_peer_is_noticed_at_once_by_either_side() {
    for victim in [0, 1] {
        let Some((_nodes, mut actors)) = across_nodes(resuming(LONG)) else { return };
        actors.rotate_left(victim);
        let [victim, survivor] = &mut actors;
        victim.does(format_args!("send {} 8 8", survivor.name));
        victim.kill();
        survivor.fails(format_args!("recv {} 9 8", victim.name), Died);
        survivor.does(format_args!("recv {} 8 8", victim.name));
    }
}

#[test]
fn the_death_of_a_peer_that_cannot_be_dialled_is_known_when_the_time_is_up() {
    let Some((_nodes, [mut a, mut b])) = across_nodes(behind_nat("500ms")) else { return };
    a.kill();
    assert_mentions(&b.fails("recv a 9 8", Died), &["within 500ms (NEARWIRE_RESUME)", "cannot be dialled"]);
}

#[test]
fn a_firewall_that_refuses_dials_to_a_client_does_not_pass_for_its_death() {
    let Some(bed) = Bed::new() else { return };
    let [near, far] = ["near", "far"].map(|name| bed.node(name).start());
    let [mut a, mut b] = resuming(LONG)([on(&near, "a"), on(&far, "b")]).map(Actor::start);
    near.nft(&format!(
        "table inet wall {{ chain input {{ type filter hook input priority 0; tcp dport {} counter reject with tcp reset; }}; }}",
        a.address.port()
    ));
    a.connect(&mut b, RouteKind::Tcp);
    let refused =
        || near.nft("list table inet wall").split_once("packets ").unwrap().1.split(' ').next().unwrap().to_owned();
    eventually("`b` has found the firewall", || refused() == "1");
    a.stop();
    reset_link(&mut b, &a, &near);
    b.does("send a 9 8");
    eventually("`b` dials again and again", || refused().parse::<u32>().unwrap() > 4);
    a.resume();
    a.does("send b 8 8");
    a.does("recv b 9 8");
}

#[test]
fn a_link_that_cannot_be_resumed_in_time_says_what_was_tried() {
    let Some(([_near, far], [mut a, b])) = across_nodes(behind_nat("3s")) else { return };
    far.nft(&format!(
        "table inet wall {{ chain input {{ type filter hook input priority -1; tcp dport {} tcp flags syn drop; }}; }}",
        b.address.port()
    ));
    reset(&far, "meta l4proto tcp");
    let place = format!("{}:{}", far.address(), b.address.port());
    assert_mentions(&a.fails("send-sync b 9 8", Unreachable), &["reset", "within 3s (NEARWIRE_RESUME)", &place]);
}

#[test]
fn a_peer_that_has_given_the_link_up_says_so_and_can_be_connected_again() {
    let Some(([near, far], [mut a, mut b])) = across_nodes(resuming(LONG)) else { return };
    b.does("disconnect a");
    a.fails("recv b 9 8", Disconnected);
    a.connect(&mut b, RouteKind::Tcp);
    // This time the reason is lost with the link.
    drop_all(&near);
    b.does("disconnect a");
    reset_link(&mut a, &b, &far);
    let route = a.does("route b");
    let port = route.split(':').nth(1).unwrap().split(' ').next().unwrap();
    near.nft(&format!(
        "table inet old {{ chain input {{ type filter hook input priority 0; tcp dport {port} tcp flags & rst == 0 drop; }}; }}"
    ));
    lift(&near);
    a.fails("send-sync b 9 8", Reset);
    a.connect(&mut b, RouteKind::Tcp);
}
