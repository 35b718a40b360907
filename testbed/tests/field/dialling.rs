//! A dial keeps trying, with what is true now.

use std::net::TcpListener;
use std::time::Duration;

use nearwire::{ErrorKind, RouteKind};
use nearwire_testbed::{Bed, Node};

use crate::actor::{Actor, assert_mentions, job_rank, outcome};

/// Several rounds of attempts.
const A_WHILE: Duration = Duration::from_millis(800);

/// The first node takes its names from /etc/hosts alone, so that no name server is asked.
fn nodes() -> Option<[Node; 3]> {
    let bed = Bed::new()?;
    let nodes = ["near", "far", "other"].map(|name| bed.node(name).start());
    nodes[0].replace_file("/etc/nsswitch.conf", "hosts: files\n");
    nodes[0].replace_file("/etc/host.conf", "multi on\n");
    name(&nodes[0], &[]);
    Some(nodes)
}

fn name(node: &Node, servers: &[&Node]) {
    let lines: String = servers.iter().map(|server| format!("{} server\n", server.address())).collect();
    node.replace_file("/etc/hosts", &format!("127.0.0.1 localhost\n{lines}"));
}

/// Its time-out is past the test's deadline, so a dial that waits one out fails the test.
fn dialler(node: &Node) -> Actor {
    let mut client = Actor::start(node.spawn("client").env("NEARWIRE_KEY", "k").env("NEARWIRE_TIMEOUT", "5min"));
    client.say("dial server server:7000");
    assert_eq!(client.hear_within(A_WHILE), None);
    client
}

fn serve(node: &Node, mut client: Actor) {
    let mut server = Actor::start(node.spawn("server").env("NEARWIRE_KEY", "k").env("NEARWIRE_PORT", "7000"));
    client.done();
    assert_mentions(&client.greet(&mut server, RouteKind::Tcp), &[&node.address().to_string()]);
}

#[test]
fn an_address_that_drops_packets_or_accepts_in_silence_does_not_hide_a_late_server() {
    for accepts in [false, true] {
        let Some([near, far, other]) = &nodes() else { return };
        let _mute = accepts.then(|| other.inside(|| TcpListener::bind("0.0.0.0:7000").unwrap()));
        other.lose(if accepts { 0 } else { 100 });
        name(near, &[other, far]);
        serve(far, dialler(near));
    }
}

#[test]
fn a_name_may_appear_late_and_then_change() {
    let Some([near, far, other]) = &nodes() else { return };
    let _mute = other.inside(|| TcpListener::bind("0.0.0.0:7000").unwrap());
    let mut client = dialler(near);
    name(near, &[other]);
    assert_eq!(client.hear_within(2 * A_WHILE), None);
    name(near, &[far]);
    serve(far, client);
}

#[test]
fn a_name_that_never_appears_is_reported_at_the_time_out() {
    let Some([near, ..]) = &nodes() else { return };
    let spawn = || near.spawn("client").env("NEARWIRE_KEY", "k").env("NEARWIRE_TIMEOUT", "1s");
    let error = Actor::start(spawn()).fails("dial server server:7000", ErrorKind::Unreachable);
    assert_mentions(&error, &["cannot look up server:7000"]);
    let error = outcome(&mut job_rank(spawn(), 1, 2, "server:7400")).unwrap_err();
    assert_mentions(&error, &["TimedOut", "rank 0 of 2 did not answer", "cannot look up server:7400"]);
}

#[test]
fn a_route_may_appear_late() {
    let Some([near, far, _]) = &nodes() else { return };
    let [mut a, mut b] = [near.spawn("a"), far.spawn("b")].map(Actor::start);
    near.ip("link set eth0 down");
    a.learn(&b);
    a.say("connect b");
    assert_eq!(a.hear_within(A_WHILE), None);
    near.ip("link set eth0 up");
    a.done();
    a.greet(&mut b, RouteKind::Tcp);
}

#[test]
fn early_ranks_leave_the_roots_port_free() {
    let Some([node, ..]) = &nodes() else { return };
    let root = format!("{}:50003", node.address());
    // Either range has just one port for each rank, and the root's.
    node.sysctl("net.ipv4.ip_local_port_range", "50000 50007");
    for ports in ["", "50000-50007"] {
        let start = |rank| job_rank(node.spawn(format!("rank{rank}")).env("NEARWIRE_PORT", ports), rank, 7, &root);
        let mut ranks: Vec<_> = (1..7).map(start).collect();
        assert_eq!(ranks[5].hear_within(A_WHILE), None);
        ranks.push(start(0));
        ranks.iter_mut().for_each(|rank| assert_mentions(&outcome(rank).unwrap(), &["shm"]));
        ranks.into_iter().for_each(|rank| drop(rank.finish()));
    }
}
