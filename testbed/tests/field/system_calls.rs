//! A system call that fails gives an error that names the cause, and what needs no such call goes on.

use std::num::NonZeroUsize;

use nearwire::{Endpoint, ErrorKind, Peer, RouteKind};
use nearwire_testbed::seccomp::{self, Verdict};
use nearwire_testbed::{Bed, Spawn};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};

use crate::actor::{Actor, LARGE, LOCAL_ROUTES, assert_mentions, outcome};
use crate::payload::Fixed;

fn without_family(spawn: Spawn, family: libc::c_int) -> Spawn {
    spawn.seccomp_if(libc::SYS_socket, &[(0, family as u32)], Verdict::Fail(libc::EAFNOSUPPORT))
}

fn greet_the_server() -> (Endpoint, Peer) {
    let mut endpoint = Endpoint::open().unwrap();
    let peer = endpoint.connect(&std::env::var("ADDRESS").unwrap().parse().unwrap()).unwrap();
    endpoint.send(&peer, 1, &Fixed::filled(0, 8, 1)).unwrap();
    (endpoint, peer)
}

#[test]
fn memory_that_the_kernel_cannot_use_is_blamed_and_the_network_is_not() {
    for direction in ["send", "recv"] {
        let mut server = Actor::start(Spawn::new("server").env("NEARWIRE_ROUTES", "tcp"));
        let rank =
            Spawn::new("rank").env("ADDRESS", server.address.to_string()).env("DIRECTION", direction).run(|_| {
                let (mut endpoint, peer) = greet_the_server();
                let (len, both) = (NonZeroUsize::new(LARGE).unwrap(), ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
                // SAFETY: only the kernel touches the second half, and the mapping is never removed.
                let outcome = unsafe {
                    let start = mmap_anonymous(None, len, both, MapFlags::MAP_PRIVATE).unwrap().cast::<u8>();
                    nix::sys::mman::mprotect(start.add(LARGE / 2).cast(), LARGE / 2, ProtFlags::PROT_NONE).unwrap();
                    let bytes = std::slice::from_raw_parts_mut(start.as_ptr(), LARGE);
                    match std::env::var("DIRECTION").unwrap().as_str() {
                        "send" => endpoint.send(&peer, 9, bytes),
                        _ => endpoint.recv(&peer, 9, bytes).map(drop),
                    }
                };
                let error = outcome.unwrap_err();
                assert_eq!((error.kind(), error.raw_os_error()), (ErrorKind::System, Some(libc::EFAULT)));
                assert!(error.to_string().contains("A buffer") && !error.to_string().contains("network"), "{error}");
            });
        server.does("recv any 1 8");
        let theirs = server.tries(format_args!("{} rank 9 {LARGE}", if direction == "send" { "recv" } else { "send" }));
        assert!(direction == "recv" || theirs.is_err());
        rank.finish();
    }
}

#[test]
fn a_write_that_is_refused_ends_its_link_on_both_sides() {
    for (routes, _) in LOCAL_ROUTES {
        let mut server = Actor::start(Spawn::new("server").env("NEARWIRE_ROUTES", routes));
        let mut rank = Spawn::new("rank").env("ADDRESS", server.address.to_string()).run(|test| {
            let (mut endpoint, peer) = greet_the_server();
            test.expect("go");
            seccomp::install(libc::SYS_sendto, Verdict::Fail(libc::ENOBUFS));
            let error = endpoint.send_sync(&peer, 8, b"hello").unwrap_err();
            assert_mentions(&format!("{error:?}"), &["System", "failed in this process", "No buffer space"]);
        });
        server.does("recv any 1 8");
        server.say("recv rank 9 8");
        // On shared memory only a doorbell is written, and only for a peer that sleeps.
        server.await_blocked();
        rank.say("go");
        rank.finish();
        assert!(outcome(&mut server).is_err());
    }
}

#[test]
fn a_wait_that_is_refused_fails_the_endpoint() {
    let [mut a, mut b] = Actor::pair(LOCAL_ROUTES[0]);
    #[cfg(target_arch = "x86_64")]
    a.does(format_args!("refuse {} {}", libc::SYS_epoll_wait, libc::EPERM));
    a.does(format_args!("refuse {} {}", libc::SYS_epoll_pwait, libc::EPERM));
    assert_mentions(&a.fails("recv any 9 8", ErrorKind::System), &["this endpoint has failed", "not permitted"]);
    assert!(b.tries("recv a 9 8").is_err());
}

#[test]
fn a_listener_that_can_never_accept_closes_and_its_links_go_on() {
    let [mut a, mut b] = ["a", "b"].map(|name| Actor::start(Spawn::new(name).env("NEARWIRE_TIMEOUT", "1s")));
    a.connect(&mut b, RouteKind::ShmFile);
    b.does(format_args!("refuse {} {}", libc::SYS_accept4, libc::EPERM));
    let mut late = Actor::start(Spawn::new("late"));
    late.learn(&b);
    late.fails("connect b", ErrorKind::Refused);
    b.await_output("has stopped listening");
    a.exchange(&mut b);
}

#[test]
fn local_peers_need_only_unix_sockets() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let families = [libc::AF_NETLINK, libc::AF_INET6, libc::AF_INET];
    for (refused, interfaces) in (1..=3).flat_map(|count| [(&families[..count], ""), (&families[..count], "lo")]) {
        let spawn = |name| refused.iter().fold(node.spawn(name), |spawn, &family| without_family(spawn, family));
        let spawn = |name| spawn(name).env("NEARWIRE_INTERFACES", interfaces);
        let [mut a, mut b, mut c] = [spawn("a"), spawn("b"), spawn("c").env("NEARWIRE_PORT", "7000")].map(Actor::start);
        a.connect(&mut b, RouteKind::ShmFile);
        a.does("dial c 127.0.0.1:7000");
        a.greet(&mut c, RouteKind::ShmFile);
        assert_eq!(a.output().contains("AF_NETLINK"), interfaces.is_empty());
    }
}

#[test]
fn without_netlink_other_nodes_need_a_port_or_an_address_that_is_given() {
    let Some(bed) = Bed::new() else { return };
    let [near, far] = ["near", "far"].map(|name| bed.node(name).start());
    let spawn = |name| without_family(far.spawn(name), libc::AF_NETLINK).env("NEARWIRE_KEY", "k");
    let mut a = Actor::start(without_family(near.spawn("a"), libc::AF_NETLINK).env("NEARWIRE_KEY", "k"));
    let mut b = Actor::start(spawn("b").env("NEARWIRE_PORT", "7000"));
    a.does(format_args!("dial b {}:7000", far.address()));
    a.greet(&mut b, RouteKind::Tcp);
    a.connect(&mut Actor::start(spawn("c").env("NEARWIRE_INTERFACES", far.address().to_string())), RouteKind::Tcp);
    let error = Actor::try_start(spawn("d").env("NEARWIRE_INTERFACES", "eth0")).err().unwrap();
    assert_mentions(&error, &["eth0", "AF_NETLINK", "Give IP addresses"]);
}
