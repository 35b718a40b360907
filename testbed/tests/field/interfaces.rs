//! Nodes with awkward interfaces and names.

use std::net::SocketAddr;

use nearwire::{ErrorKind, RouteKind};
use nearwire_testbed::{Bed, Ip, Node};

use crate::actor::{Actor, assert_mentions};

fn two_nodes(ip: Ip) -> Option<[Node; 2]> {
    let bed = Bed::new()?;
    Some(["near", "far"].map(|name| bed.node(name).ip(ip).start()))
}

fn connect([near, far]: &[Node; 2]) -> String {
    let [mut a, mut b] = [near.spawn("a"), far.spawn("b")].map(Actor::start);
    a.connect(&mut b, RouteKind::Tcp)
}

#[test]
fn a_bridge_with_one_address_on_both_nodes_misleads_nobody() {
    // The second name is not one that nearwire could know for a bridge.
    for name in ["docker0", "fabric0"] {
        let Some(nodes @ [near, far]) = &two_nodes(Ip::V4) else { return };
        nodes.iter().for_each(|node| node.add_interface(name, "172.17.0.1/16"));
        // Whoever dials the bridge's address reaches this decoy, which has the right port.
        let [_decoy, mut b] =
            [near.spawn("decoy"), far.spawn("b")].map(|spawn| Actor::start(spawn.env("NEARWIRE_PORT", "7000")));
        assert!(b.address.candidates().contains(&[172, 17, 0, 1].into()));
        assert_mentions(&Actor::start(near.spawn("a")).connect(&mut b, RouteKind::Tcp), &[&far.address().to_string()]);
    }
}

#[test]
fn link_local_addresses_are_enough() {
    for ip in [Ip::V4LinkLocal, Ip::V6LinkLocal] {
        let Some(nodes) = two_nodes(ip) else { return };
        nodes[0].add_interface("other0", "fe80::99/64 nodad");
        assert_mentions(&connect(&nodes), &[&nodes[1].address().to_string()]);
    }
}

#[test]
fn ipv6_alone_is_enough_by_address_and_by_host_and_port() {
    let Some(nodes @ [near, far]) = &two_nodes(Ip::V6Only) else { return };
    assert_mentions(&connect(nodes), &["fd77::"]);
    let [mut a, mut b] = [near.spawn("a"), far.spawn("b").env("NEARWIRE_PORT", "7000")]
        .map(|spawn| Actor::start(spawn.env("NEARWIRE_KEY", "job key")));
    a.does(format_args!("dial b {}", SocketAddr::new(far.address(), 7000)));
    a.greet(&mut b, RouteKind::Tcp);
}

#[test]
fn ipv6_may_be_switched_off() {
    let Some(nodes) = two_nodes(Ip::V4) else { return };
    nodes.iter().for_each(|node| node.sysctl("net.ipv6.conf.all.disable_ipv6", 1));
    connect(&nodes);
}

#[test]
fn local_peers_need_no_interface() {
    let Some(bed) = Bed::new() else { return };
    for ip in [Ip::LoopbackOnly, Ip::LoopbackDown] {
        let node = bed.node("node").ip(ip).start();
        let [mut a, mut b] = ["a", "b"].map(|name| Actor::start(node.spawn(name)));
        a.connect(&mut b, RouteKind::ShmFile);
        let mut server = Actor::start(node.spawn("server").env("NEARWIRE_PORT", "7000"));
        a.does("dial server 127.0.0.1:7000");
        a.greet(&mut server, RouteKind::ShmFile);
    }
}

#[test]
fn a_hostname_that_resolves_to_loopback_is_not_used() {
    let Some(nodes @ [near, far]) = &two_nodes(Ip::V4) else { return };
    near.replace_file("/etc/hosts", &format!("127.0.1.1 near\n{} far\n", far.address()));
    far.replace_file("/etc/hosts", "127.0.1.1 far\n");
    connect(nodes);
    let start =
        |node: &Node, name, port| Actor::start(node.spawn(name).env("NEARWIRE_KEY", "k").env("NEARWIRE_PORT", port));
    let mut server = start(far, "server", "7000");
    for (node, route) in [(near, RouteKind::Tcp), (far, RouteKind::ShmFile)] {
        let mut client = start(node, "client", "");
        client.does("dial server far:7000");
        client.greet(&mut server, route);
    }
}

#[test]
fn a_firewalls_port_range_can_be_used_and_a_blocked_dial_lists_every_attempt() {
    let Some([near, far]) = two_nodes(Ip::V4) else { return };
    far.allow_only_ports(7000..=7002);
    far.add_interface("second0", "192.168.77.1/24");
    let mut a = Actor::start(near.spawn("a").env("NEARWIRE_TIMEOUT", "3s"));
    let in_range = |name: &str| Actor::try_start(far.spawn(name).env("NEARWIRE_PORT", "7000-7002"));
    let mut servers = ["b", "c", "d"].map(|name| in_range(name).unwrap());
    for server in &mut servers {
        a.connect(server, RouteKind::Tcp);
    }
    assert_mentions(&in_range("extra").err().unwrap(), &["7000", "7002", "NEARWIRE_PORT"]);

    let blocked = Actor::start(far.spawn("blocked"));
    a.learn(&blocked);
    let attempts =
        [far.address().to_string(), "192.168.77.1".into()].map(|ip| format!("{ip}:{}", blocked.address.port()));
    let error = a.fails("send blocked 1 8", ErrorKind::Unreachable);
    assert_mentions(&error, &[&attempts[0], &attempts[1], "Network is unreachable", "firewall"]);
}

#[test]
fn an_unknown_interface_lists_the_valid_ones() {
    let Some([node, _]) = two_nodes(Ip::V4) else { return };
    node.add_interface("docker0", "172.17.0.1/16");
    let error = Actor::try_start(node.spawn("a").env("NEARWIRE_INTERFACES", "ib0")).err().unwrap();
    println!("{error}");
    assert_mentions(&error, &["InvalidInput", "ib0", "eth0", "docker0", "lo"]);
    let chosen = Actor::start(node.spawn("a").env("NEARWIRE_INTERFACES", "eth0"));
    assert_eq!(chosen.address.candidates(), [node.address()]);
}
