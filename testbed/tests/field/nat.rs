//! Containers with published ports, and routers that forget.

use std::time::Duration;

use nearwire::RouteKind;
use nearwire_testbed::{Bed, Ip, Node};

use crate::actor::{Actor, assert_mentions, job_rank, outcome};

/// As Docker sets one up, with `-p 17000-17009:7000-7009 -p 7400:7400`. Every container has the same address.
fn host_and_container(bed: &Bed, name: &str) -> [Node; 2] {
    let (host, container) = (bed.node(name).start(), bed.node("container").ip(Ip::LoopbackOnly).start());
    host.add_cable(&container, "veth0", ["172.17.0.1/16", "172.17.0.2/16"]);
    container.ip("route add default via 172.17.0.1");
    host.sysctl("net.ipv4.ip_forward", 1);
    let ports = (0..10).map(|at| (17000 + at, 7000 + at)).chain([(7400, 7400)]);
    let forward =
        |(outer, inner)| format!("ip daddr {} tcp dport {outer} dnat to 172.17.0.2:{inner}\n", host.address());
    let published: String = ports.map(forward).collect();
    host.nft(&format!(
        "table ip nat {{
             chain inward {{ type nat hook prerouting priority -100\n{published} }}
             chain local {{ type nat hook output priority -100\n{published} }}
             chain outward {{ type nat hook postrouting priority 100\nip saddr 172.17.0.0/16 masquerade\n }}
         }}"
    ));
    [host, container]
}

#[test]
fn a_job_runs_across_two_nats_with_published_ports() {
    let Some(bed) = Bed::new() else { return };
    let sites = ["near", "far"].map(|name| host_and_container(&bed, name));
    let run = |advertises: bool| {
        let ranks = [0, 1, 2, 3].map(|rank| {
            let [host, container] = &sites[rank / 2];
            let advertised = if advertises { format!("{}:17000", host.address()) } else { String::new() };
            let spawn = container.spawn("rank").env("NEARWIRE_PORT", "7000-7009").env("NEARWIRE_ADVERTISE", advertised);
            job_rank(spawn, rank, 4, &format!("{}:7400", sites[0][0].address()))
        });
        ranks.map(|mut rank| (outcome(&mut rank), rank))
    };
    for (rank, (routes, _)) in run(true).into_iter().enumerate() {
        for (peer, route) in routes.unwrap().split(" | ").enumerate().filter(|&(peer, _)| peer != rank) {
            assert!(route.starts_with(if peer / 2 == rank / 2 { "shm" } else { "tcp" }), "{rank} to {peer}: {route}");
        }
    }
    let errors = run(false).map(|(outcome, _)| outcome.unwrap_err());
    assert!(errors.iter().any(|error| error.contains("NEARWIRE_ADVERTISE")), "{errors:#?}");
}

#[test]
fn a_process_on_the_host_reaches_a_container_at_its_published_port() {
    let Some(bed) = Bed::new() else { return };
    let [host, container] = host_and_container(&bed, "host");
    let advertised = format!("{}:17005", host.address());
    let mut inside =
        Actor::start(container.spawn("inside").env("NEARWIRE_PORT", "7005").env("NEARWIRE_ADVERTISE", &advertised));
    assert_eq!((inside.address.candidates(), inside.address.port()), (&[host.address()][..], 17005));
    assert_mentions(&Actor::start(host.spawn("outside")).connect(&mut inside, RouteKind::Tcp), &[&advertised]);
}

#[test]
fn an_idle_link_outlives_a_routers_memory_however_long_the_time_out() {
    let Some(bed) = Bed::new() else { return };
    let ([router, container], far) = (host_and_container(&bed, "router"), bed.node("far").start());
    router.nft("table ip strict { chain through { type filter hook forward priority 0; ct state invalid drop; }; }");
    router.sysctl("net.netfilter.nf_conntrack_tcp_loose", 0);
    router.sysctl("net.netfilter.nf_conntrack_tcp_timeout_established", 11);
    let [mut a, mut b] =
        [container.spawn("a"), far.spawn("b")].map(|spawn| Actor::start(spawn.env("NEARWIRE_TIMEOUT", "24h")));
    a.connect(&mut b, RouteKind::Tcp);
    std::thread::sleep(Duration::from_secs(13));
    b.exchange(&mut a);
}
