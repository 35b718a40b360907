//! `NEARWIRE_INTERFACES`: traffic enters and leaves by the devices that it names, and by no other.

use std::net::{IpAddr, TcpStream};

use nearwire::{ErrorKind, RouteKind};
use nearwire_testbed::seccomp::Verdict;
use nearwire_testbed::{Bed, DEADLINE, Node};

use crate::actor::{Actor, LARGE, assert_mentions, job_rank, outcome};

fn two_nodes() -> Option<[Node; 2]> {
    let bed = Bed::new()?;
    Some(["near", "far"].map(|name| bed.node(name).start()))
}

fn actor(node: &Node, name: &str, interfaces: &str) -> Actor {
    Actor::start(node.spawn(name).env("NEARWIRE_INTERFACES", interfaces).env("NEARWIRE_TIMEOUT", "5s"))
}

fn sent(nodes: &[Node; 2], device: &str) -> u64 {
    nodes.iter().map(|node| node.bytes_sent(device)).sum()
}

/// Whether a plain connection from `node` gets in.
fn reaches(node: &Node, ip: IpAddr, port: u16) -> bool {
    node.inside(|| TcpStream::connect_timeout(&(ip, port).into(), DEADLINE)).is_ok()
}

#[test]
fn one_setting_serves_nodes_whose_devices_have_different_names() {
    let Some(nodes @ [near, far]) = &two_nodes() else { return };
    near.add_device("ibp1s0", "10.78.0.1/24");
    far.add_device("ib0", "10.78.0.2/24");
    for setting in ["ibp1s0,ib0", "ib", "ib*", "10.78.0.0/24", "^eth0,lo", "*,^10.77.0.0/16"] {
        let [mut a, mut b] = [actor(near, "a", setting), actor(far, "b", setting)];
        assert_eq!(b.address.candidates(), [IpAddr::from([10, 78, 0, 2])], "{setting}");
        assert_mentions(&a.connect(&mut b, RouteKind::Tcp), &["from 10.78.0.1:"]);
        assert!(!reaches(near, far.address(), b.address.port()));
    }
    assert!(sent(nodes, "eth0") < 10_000);
}

#[test]
fn of_two_devices_in_one_subnet_the_named_one_carries_everything() {
    let Some(nodes @ [near, far]) = &two_nodes() else { return };
    for (node, address) in [(near, "10.77.0.101/24"), (far, "10.77.0.102/24")] {
        node.add_device("fast", address);
        node.sysctl("net.ipv4.conf.all.arp_ignore", 1);
        node.sysctl("net.ipv4.conf.all.arp_announce", 2);
    }
    for setting in ["fast", "10.77.0.96/28"] {
        let [mut a, mut b] = [actor(near, "a", setting), actor(far, "b", setting)];
        a.connect(&mut b, RouteKind::Tcp);
        // Peers of one node reach each other at that address too.
        let over_tcp = near.spawn("c").env("NEARWIRE_INTERFACES", setting).env("NEARWIRE_ROUTES", "tcp");
        Actor::start(over_tcp).connect(&mut a, RouteKind::Tcp);
    }
    assert_eq!(sent(nodes, "eth0"), 0);
    assert!(sent(nodes, "fast") > 4 * LARGE as u64);

    // As when the other device has answered for the address.
    let [mut a, b] = [actor(near, "a", "fast"), actor(far, "b", "fast")];
    let wrong = far.ip("link show eth0").split_once("link/ether ").unwrap().1[..17].to_owned();
    near.ip(&format!("neighbour replace 10.77.0.102 lladdr {wrong} dev fast"));
    a.learn(&b);
    assert_mentions(&a.tries("connect b").unwrap_err(), &["fast and eth0 share a subnet", "arp_ignore=1"]);
}

#[test]
fn a_dial_does_not_leave_by_another_device() {
    let Some(nodes @ [near, far]) = &two_nodes() else { return };
    near.add_interface("ib0", "10.78.0.1/24");
    let b = actor(far, "b", "");
    for setting in ["ib0", "lo"] {
        let mut a = actor(near, "a", setting);
        a.learn(&b);
        let error = a.fails("connect b", ErrorKind::Unreachable);
        assert_mentions(&error, &[&format!("NEARWIRE_INTERFACES keeps this endpoint to \"{setting}\"")]);
    }
    assert_eq!(sent(nodes, "eth0"), 0);
}

#[test]
fn lo_keeps_out_other_nodes_however_the_host_is_set_up() {
    let Some([near, far]) = &two_nodes() else { return };
    // A load balancer's address on `lo`, and kube-proxy's routing of 127/8.
    far.ip("address add 10.99.0.1/32 dev lo");
    near.ip("address del 127.0.0.1/8 dev lo");
    near.ip(&format!("route add 10.99.0.1 via {0}\nroute add 127.0.0.1 via {0}", far.address()));
    [near, far].iter().for_each(|node| node.sysctl("net.ipv4.conf.all.route_localnet", 1));
    let [open, kept] = [actor(far, "open", ""), actor(far, "kept", "lo")];
    for ip in [[10, 99, 0, 1], [127, 0, 0, 1]].map(IpAddr::from) {
        assert!(reaches(near, ip, open.address.port()), "{ip}");
        assert!(!reaches(near, ip, kept.address.port()), "{ip}");
    }
    // Named by itself, such an address serves by whichever device leads to it.
    Actor::start(near.spawn("a")).connect(&mut actor(far, "b", "10.99.0.1"), RouteKind::Tcp);
}

#[test]
fn a_kernel_that_will_not_bind_to_a_device_still_keeps_to_its_address() {
    let Some([near, far]) = &two_nodes() else { return };
    near.add_cable(far, "ib0", ["10.78.0.1/24", "10.78.0.2/24"]);
    let binding = [(1, libc::SOL_SOCKET as u32), (2, libc::SO_BINDTODEVICE as u32)];
    let [mut a, mut b] = [near.spawn("a"), far.spawn("b")].map(|spawn| {
        let spawn = spawn.seccomp_if(libc::SYS_setsockopt, &binding, Verdict::Fail(libc::EPERM));
        Actor::start(spawn.env("NEARWIRE_INTERFACES", "ib0"))
    });
    assert_mentions(&a.connect(&mut b, RouteKind::Tcp), &["from 10.78.0.1:", "to 10.78.0.2:"]);
}

#[test]
fn a_job_meets_at_a_root_on_another_network_and_then_keeps_to_the_named_one() {
    let Some(nodes @ [near, far]) = &two_nodes() else { return };
    near.add_cable(far, "ib0", ["10.78.0.1/24", "10.78.0.2/24"]);
    far.replace_file("/etc/hosts", &format!("{} near\n", near.address()));
    let run = |own_name: IpAddr, timeout| {
        near.replace_file("/etc/hosts", &format!("{own_name} near\n"));
        let spawn = |node: &Node| node.spawn("rank").env("NEARWIRE_INTERFACES", "ib0").env("NEARWIRE_TIMEOUT", timeout);
        let ranks = [job_rank(spawn(near), 0, 2, "near:7400"), job_rank(spawn(far), 1, 2, "near:7400")];
        ranks.map(|mut rank| outcome(&mut rank))
    };
    run(near.address(), "60s").into_iter().for_each(|routes| assert_mentions(&routes.unwrap(), &["from 10.78.0."]));
    assert!(sent(nodes, "eth0") < 10_000 && sent(nodes, "ib0") > 2 << 20);
    // Debian's way, which tells rank 0 nothing.
    for error in run([127, 0, 1, 1].into(), "2s") {
        assert_mentions(&error.unwrap_err(), &["listens only on NEARWIRE_INTERFACES"]);
    }
}
