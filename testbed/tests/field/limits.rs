//! Too few descriptors or threads: the error names the limit, its value and the need, and existing links go on.

use std::io::{IoSlice, Read};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use nearwire::RouteKind;
use nearwire_testbed::seccomp::Verdict;
use nearwire_testbed::{Bed, Cgroup, DEADLINE, Resource, Spawn};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::actor::{Actor, LOCAL_ROUTES, assert_mentions};

const ADVICE: [&str; 3] = ["RLIMIT_NOFILE is 24", "one descriptor a peer", "ulimit -n"];

/// Connects peers to a rank that has 24 descriptors until one fails, and checks the error and the other links.
fn exhaust(dials_out: bool) {
    for (routes, _) in LOCAL_ROUTES {
        let spawn = |name| Spawn::new(name).env("NEARWIRE_ROUTES", routes).env("NEARWIRE_TIMEOUT", "2s");
        let mut hub = Actor::start(spawn("hub".into()).limit(Resource::RLIMIT_NOFILE, 24));
        let mut linked = Vec::new();
        let error = loop {
            assert!(linked.len() < 24);
            let mut peer = Actor::start(spawn(format!("peer{}", linked.len())));
            let (from, to) = if dials_out { (&mut hub, &mut peer) } else { (&mut peer, &mut hub) };
            from.learn(to);
            if let Err(error) = from.tries(format_args!("send {} 1 8", to.name)) {
                break error;
            }
            to.does("recv any 1 8");
            linked.push(peer);
        };
        println!("{error}");
        assert_mentions(&error, &ADVICE);
        assert!(linked.len() >= 8, "only {} links", linked.len());
        linked.iter_mut().for_each(|peer| peer.exchange(&mut hub));
    }
}

#[test]
fn a_dialler_out_of_descriptors_says_so() {
    exhaust(true);
}

#[test]
fn a_server_out_of_descriptors_tells_its_client() {
    exhaust(false);
}

#[test]
fn more_descriptors_than_fit_in_one_message_are_all_closed() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let mut server = Actor::start(node.spawn("server").env("NEARWIRE_PORT", "7000").limit(Resource::RLIMIT_NOFILE, 64));
    let listener = SocketAddr::from_abstract_name("nearwire/port/7000").unwrap();
    let (mut socket, file) =
        (node.inside(|| UnixStream::connect_addr(&listener)).unwrap(), std::fs::File::open("/").unwrap());
    let rights = [ControlMessage::ScmRights(&[file.as_raw_fd(); 100])];
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&[0; 64])], &rights, MsgFlags::empty(), None).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    assert!(!matches!(socket.read(&mut [0]), Ok(1)), "nonsense was answered");
    assert!(server.descriptors() < 24, "{} descriptors are open", server.descriptors());
    Actor::start(node.spawn("client")).connect(&mut server, RouteKind::ShmFile);
}

#[test]
fn a_listener_that_may_not_accept_says_so() {
    let server = Actor::start(Spawn::new("server").seccomp(libc::SYS_accept4, Verdict::Fail(libc::EPERM)));
    server.await_output("cannot accept a connection, and keeps trying: Operation not permitted");
}

#[test]
fn a_dialler_out_of_ports_names_the_sysctl() {
    let Some(bed) = Bed::new() else { return };
    let [near, far] = ["near", "far"].map(|name| bed.node(name).start());
    // The dialler's own listener takes the only one.
    near.sysctl("net.ipv4.ip_local_port_range", "7000 7000");
    let [mut a, b] = [near.spawn("a").env("NEARWIRE_PORT", "7000"), far.spawn("b")].map(Actor::start);
    a.learn(&b);
    assert_mentions(&a.tries("send b 1 8").unwrap_err(), &["ip_local_port_range"]);
}

#[test]
fn the_users_thread_limit_is_named() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let [mut a, mut b] = ["a", "b"].map(|name| Actor::start(node.spawn(name).limit(Resource::RLIMIT_NPROC, 5)));
    let error = Actor::try_start(node.spawn("c").limit(Resource::RLIMIT_NPROC, 5)).err().unwrap();
    println!("{error}");
    assert_mentions(&error, &["RLIMIT_NPROC is 5", "one thread", "ulimit -u"]);
    a.connect(&mut b, RouteKind::ShmFile);
}

#[test]
fn a_cgroups_thread_limit_is_named() {
    let Some(cgroup) = Cgroup::pids(5) else { return };
    let [mut a, mut b] = ["a", "b"].map(|name| Actor::start(Spawn::new(name).cgroup(&cgroup)));
    let error = Actor::try_start(Spawn::new("c").cgroup(&cgroup)).err().unwrap();
    println!("{error}");
    assert_mentions(&error, &["pids.max is 5", "one thread", "--pids-limit"]);
    a.connect(&mut b, RouteKind::ShmFile);
}
