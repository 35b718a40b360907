//! Many links through one slow line, some of which starve for longer than the time-out.

use std::time::Duration;

use nearwire::{Endpoint, RouteKind, Source};
use nearwire_testbed::{Bed, Node, Process};

const LINKS: usize = 64;
const LEN: usize = 600_000;

fn start(node: &Node, body: fn(&mut nearwire_testbed::Test)) -> Process {
    node.spawn("rank").env("NEARWIRE_TIMEOUT", "10s").deadline(Duration::from_secs(300)).run(body)
}

#[test]
fn no_live_peer_is_lost_on_a_congested_line() {
    let Some(bed) = Bed::new() else { return };
    let [near, far] = ["near", "far"].map(|name| bed.node(name).start());
    near.sysctl("net.ipv4.tcp_congestion_control", "bbr");
    // Offloading would make packets larger than the whole queue, which no number of tries gets in.
    near.ip("link set eth0 gso_max_segs 1");
    // Each link has two processes of its own, so none can learn from another that the node lives.
    let pairs = (0..LINKS).map(|_| {
        let mut receiver = start(&far, |test| {
            let mut endpoint = Endpoint::open().unwrap();
            test.say(endpoint.address());
            let (bytes, status) = endpoint.recv_vec(Source::Any, 1).unwrap();
            assert!(bytes == [7; LEN]);
            endpoint.send(status.source(), 2, b"").unwrap();
            test.idle()
        });
        let mut sender = start(&near, |test| {
            let mut endpoint = Endpoint::open().unwrap();
            let peer = endpoint.connect(&test.read()).unwrap();
            assert_eq!(endpoint.establish(&peer).unwrap().kind(), RouteKind::Tcp);
            test.say("connected");
            test.expect("go");
            endpoint.send(&peer, 1, &vec![7; LEN]).unwrap();
            endpoint.recv_vec(&peer, 2).unwrap();
            test.say("done");
            test.idle()
        });
        assert_eq!(sender.ask(receiver.hear()), "connected");
        (sender, receiver)
    });
    let mut pairs: Vec<_> = pairs.collect();
    near.tc("qdisc add dev eth0 root tbf rate 10mbit burst 32k limit 10000");
    pairs.iter_mut().for_each(|(sender, _)| sender.say("go"));
    pairs.iter_mut().for_each(|(sender, _)| sender.expect("done"));
}
