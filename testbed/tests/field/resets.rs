//! Connections that break, or are slow, while both processes live.

use std::{process::Command, time::Duration};

use nearwire::{
    Endpoint,
    ErrorKind::{self, Died, Reset, Unreachable},
    RouteKind, Source,
};
use nearwire_testbed::{Bed, Node, Process, Resource, Spawn, Test};

use crate::actor::{Actor, assert_mentions};

const PORT: u16 = 7000;

fn start(node: &Node, name: &str, timeout: &str) -> Actor {
    let spawn = node.spawn(name).env("NEARWIRE_ROUTES", "tcp").env("NEARWIRE_PORT", format!("{PORT}-{}", PORT + 1));
    Actor::start(spawn.env("NEARWIRE_KEY", "job key").env("NEARWIRE_TIMEOUT", timeout))
}

/// `a` on the first node has dialled `b` on the second.
fn across_nodes(timeouts: [&str; 2]) -> Option<([Node; 2], [Actor; 2])> {
    let bed = Bed::new()?;
    let nodes = ["near", "far"].map(|name| bed.node(name).start());
    let [mut a, mut b] = [start(&nodes[0], "a", timeouts[0]), start(&nodes[1], "b", timeouts[1])];
    a.connect(&mut b, RouteKind::Tcp);
    Some((nodes, [a, b]))
}

/// Answers the packets that come to the node and match with a reset, which only their sender sees.
pub fn reset(node: &Node, packets: &str) {
    node.nft(&format!(
        "add table inet resets
         add chain inet resets input {{ type filter hook input priority 0; }}
         add rule inet resets input {packets} tcp flags & rst == 0 reject with tcp reset"
    ));
}

/// As a firewall that has forgotten the one connection which `actor` has with `other`.
pub fn reset_link(actor: &mut Actor, other: &Actor, others_node: &Node) {
    let route = actor.does(format_args!("route {}", other.name));
    let ports: Vec<_> = route.split(':').skip(1).filter_map(leading_port).take(2).collect();
    reset(others_node, &format!("tcp sport {} tcp dport {}", ports[0], ports[1]));
}

fn leading_port(text: &str) -> Option<u16> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

pub fn lift(node: &Node) {
    node.nft("delete table inet resets");
}

/// `other` has not noticed that the first link is broken, and ends that peer when the second link comes.
fn connect_again(actor: &mut Actor, other: &mut Actor) {
    actor.connect(other, RouteKind::Tcp);
    let events = [(); 3].map(|()| other.does("event"));
    assert_eq!(events, ["arrived", "ended: Reset", "arrived"].map(|what| format!("{} {what}", actor.name)));
}

#[test]
fn either_side_tells_a_reset_from_a_death_and_connects_again() {
    for first in [0, 1] {
        let Some((nodes, mut actors)) = across_nodes(["10m", "10m"]) else { return };
        actors.rotate_left(first);
        let [actor, other] = &mut actors;
        reset_link(actor, other, &nodes[1 - first]);
        assert_mentions(&actor.fails(format_args!("send-sync {} 9 8", other.name), Reset), &["lives", "firewall"]);
        connect_again(actor, other);
    }
}

#[test]
fn a_local_peer_is_found_alive_behind_a_firewall_and_while_it_is_stopped() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let [mut a, mut b] = ["a", "b"].map(|name| start(&node, name, "10m"));
    a.connect(&mut b, RouteKind::Tcp);
    b.stop();
    reset(&node, &format!("tcp dport {}", b.address.port()));
    a.fails("send-sync b 9 8", Reset);
    lift(&node);
    b.resume();
    connect_again(&mut a, &mut b);
}

#[test]
fn a_peer_that_is_out_of_descriptors_is_found_alive() {
    let Some(bed) = Bed::new() else { return };
    let [near, far] = ["near", "far"].map(|name| bed.node(name).start());
    let spawn = |node: &Node, name: &str| node.spawn(name).env("NEARWIRE_ROUTES", "tcp");
    let mut a = Actor::start(spawn(&near, "a"));
    let mut b = Actor::start(spawn(&far, "b").limit(Resource::RLIMIT_NOFILE, 24));
    a.connect(&mut b, RouteKind::Tcp);
    let mut others = Vec::new();
    let error = loop {
        assert!(others.len() < 24);
        let mut other = Actor::start(spawn(&near, "other").env("NEARWIRE_TIMEOUT", "2s"));
        other.learn(&b);
        match other.tries("send b 1 8") {
            Ok(_) => others.push(other),
            Err(error) => break error,
        }
    };
    assert_mentions(&error, &["RLIMIT_NOFILE is 24"]);
    reset_link(&mut a, &b, &far);
    a.fails("send-sync b 9 8", Reset);
}

#[test]
fn a_reset_that_looks_like_a_death_does_not_stop_a_new_connection() {
    let Some(([_near, far], [mut a, mut b])) = across_nodes(["10m", "10m"]) else { return };
    reset(&far, &format!("tcp dport {}", b.address.port()));
    a.fails("send-sync b 9 8", Died);
    a.learn(&b);
    a.fails("connect b", Died);
    lift(&far);
    connect_again(&mut a, &mut b);
}

#[test]
fn a_death_that_resets_the_connection_is_a_death_and_stays_one() {
    for victim in [0, 1] {
        let Some((_nodes, mut actors)) = across_nodes(["10m", "10m"]) else { return };
        actors.rotate_left(victim);
        let [victim, survivor] = &mut actors;
        // Unread bytes make the kernel reset the connection.
        survivor.does(format_args!("send {} 9 8", victim.name));
        victim.kill();
        survivor.fails(format_args!("recv {} 9 8", victim.name), Died);
        survivor.learn(victim);
        survivor.fails(format_args!("connect {}", victim.name), Died);
    }
}

#[test]
fn either_side_connects_again_after_only_one_has_given_up_on_silence() {
    for is_dialled_by_the_unaware in [false, true] {
        let Some(([near, far], [mut a, mut b])) = across_nodes(["1s", "10m"]) else { return };
        let route = a.does("route b");
        far.cut();
        a.fails("recv b 9 8", Unreachable);
        // The old connection stays silent, so that `b` cannot learn from it.
        let port = route.split(':').skip(1).find_map(leading_port).unwrap();
        far.nft(&format!(
            "add table inet old
             add chain inet old input {{ type filter hook input priority 0; }}
             add rule inet old input tcp sport {port} drop"
        ));
        far.heal();
        if is_dialled_by_the_unaware {
            b.does(format_args!("dial a {}:{}", near.address(), a.address.port()));
            b.greet(&mut a, RouteKind::Tcp);
        } else {
            connect_again(&mut a, &mut b);
        }
    }
}

fn open_and_connect(test: &mut Test) -> (Endpoint, nearwire::Peer) {
    let mut end = Endpoint::open().unwrap();
    test.say(end.address());
    let peer = end.connect(&test.read()).unwrap();
    assert_eq!(end.establish(&peer).unwrap().kind(), RouteKind::Tcp);
    (end, peer)
}

fn introduce(spawns: [Spawn; 2], bodies: [fn(&mut Test); 2]) -> [Process; 2] {
    let [first, second] = spawns;
    let [mut first, mut second] = [first.run(bodies[0]), second.run(bodies[1])];
    let addresses = [first.hear(), second.hear()];
    first.say(&addresses[1]);
    second.say(&addresses[0]);
    [first, second]
}

#[test]
fn a_stopped_peer_with_a_full_socket_learns_why_it_was_disconnected() {
    let Some(bed) = Bed::new() else { return };
    let nodes = ["near", "far"].map(|name| bed.node(name).start());
    for node in &nodes {
        ["net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem"].into_iter().for_each(|name| node.sysctl(name, "4096 65536 65536"));
    }
    let [mut server, mut client] = introduce(
        [nodes[0].spawn("server"), nodes[1].spawn("client")],
        [
            |test| {
                let (mut end, client) = open_and_connect(test);
                let send = end.start_send(&client, 1, vec![1; 16 << 20]);
                test.expect("stopped");
                assert!(end.within(Duration::from_millis(200)).probe(&client, 9).is_err());
                end.disconnect(&client, "stopped for too long").unwrap();
                test.say(format_args!("{:?}", end.wait(send).unwrap().result.unwrap_err().kind()));
                test.idle();
            },
            |test| {
                let (mut end, server) = open_and_connect(test);
                end.probe(&server, 1).unwrap();
                let receive = end.start_recv(&server, 1, vec![0; 16 << 20]);
                test.say("matched");
                test.expect("go on");
                test.say(end.wait(receive).unwrap().result.unwrap_err().reason().unwrap());
            },
        ],
    );
    client.expect("matched");
    client.stop();
    assert_eq!(server.ask("stopped"), "Disconnected");
    std::thread::sleep(Duration::from_secs(1));
    client.resume();
    assert_eq!(client.ask("go on"), "stopped for too long");
}

/// Each step takes about two seconds at 16 Mbit/s, and has a deadline of a tenth of a second.
#[test]
fn a_deadline_keeps_a_slow_link_on_which_bytes_move() {
    const LEN: usize = 4 << 20;
    const SOON: Duration = Duration::from_millis(100);
    /// A deadline may still withdraw an operation that has not set out.
    fn again_and_again<T>(mut call: impl FnMut() -> nearwire::Result<T>) -> T {
        loop {
            match call() {
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                outcome => return outcome.unwrap(),
            }
        }
    }
    let Some(bed) = Bed::new() else { return };
    let nodes = ["near", "far"].map(|name| bed.node(name).start());
    // So that the socket takes a whole message, and what follows waits in the kernel.
    nodes[0].sysctl("net.ipv4.tcp_wmem", "4096 16777216 16777216");
    let shaping = "qdisc add dev eth0 root tbf rate 16mbit burst 64k latency 100ms".split(' ');
    assert!(nodes[0].inside(|| Command::new("tc").args(shaping).status()).unwrap().success());
    let ranks = introduce(
        [nodes[0].spawn("sender"), nodes[1].spawn("receiver")],
        [
            |test| {
                let (mut end, peer) = open_and_connect(test);
                let bytes = vec![1; LEN];
                again_and_again(|| end.within(SOON).send(&peer, 1, &bytes));
                // Nothing matches this, and its withdrawal waits behind the first message.
                assert_eq!(end.within(SOON).send(&peer, 2, &bytes).unwrap_err().kind(), ErrorKind::TimedOut);
                let region = end.create_region(LEN).unwrap();
                end.send(&peer, 3, &region.key().to_le_bytes()).unwrap();
                end.recv_vec(&peer, 4).unwrap();
            },
            |test| {
                let (mut end, peer) = open_and_connect(test);
                let mut bytes = vec![0; LEN];
                again_and_again(|| end.within(SOON).recv(Source::Any, 1, &mut bytes));
                assert!(bytes == vec![1; LEN]);
                let key = u64::from_le_bytes(end.recv_vec(&peer, 3).unwrap().0.try_into().unwrap());
                let region = end.open_region(&peer, key).unwrap();
                again_and_again(|| end.within(SOON).get(region.at(0), &mut bytes));
                assert!(bytes == vec![0; LEN]);
                end.send(&peer, 4, b"").unwrap();
            },
        ],
    );
    ranks.into_iter().for_each(|rank| drop(rank.finish()));
}
