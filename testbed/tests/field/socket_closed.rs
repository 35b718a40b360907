//! "Socket closed": a client can tell how its server ended, and is told no cause without evidence.

use std::os::unix::process::ExitStatusExt;

use nearwire::ErrorKind::{Closed, Died, Unreachable};
use nearwire::RouteKind;
use nearwire_testbed::{Bed, Cgroup, Signal, Spawn};

use crate::actor::{Actor, LOCAL_ROUTES, assert_mentions};

const MODEL: usize = 8 << 20;

/// Sends models to a server that keeps them all, and returns the error with which that ends.
fn overfeed(client: &mut Actor, server: &mut Actor) -> String {
    server.say(format_args!("collect client 9 {MODEL}"));
    let error = (0..100).find_map(|_| client.tries(format_args!("send-sync server 9 {MODEL}")).err());
    assert_eq!(server.wait().signal(), Some(libc::SIGKILL));
    let error = error.expect("the server should have been killed");
    println!("{error}");
    assert!(error.starts_with("Died"), "{error}");
    error
}

#[test]
fn on_one_node_a_kill_for_memory_is_reported_with_the_limit() {
    let (Some(bed), Some(cgroup)) = (Bed::new(), Cgroup::memory(96 << 20)) else { return };
    let node = bed.node("node").start();
    let [mut client, mut server] = [node.spawn("client"), node.spawn("server").cgroup(&cgroup)].map(Actor::start);
    client.connect(&mut server, RouteKind::ShmFile);
    assert_mentions(&overfeed(&mut client, &mut server), &["\"server\"", "killed for memory", "96 MiB", "cgroup"]);
}

#[test]
fn across_nodes_the_last_reported_use_and_limit_are_given() {
    let (Some(bed), Some(cgroup)) = (Bed::new(), Cgroup::memory(96 << 20)) else { return };
    let [near, far] = ["near", "far"].map(|name| bed.node(name).own_pids().start());
    let [mut client, mut server] = [near.spawn("client"), far.spawn("server").cgroup(&cgroup)].map(Actor::start);
    client.connect(&mut server, RouteKind::Tcp);
    server.does(format_args!("hoard {}", 64 << 20));
    // It looks at its memory once a second.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let error = overfeed(&mut client, &mut server);
    assert_mentions(&error, &["\"server\"", "host far", "limit of 96 MiB"]);
    let used = error.split("last reported ").nth(1).and_then(|rest| rest.split_once(" MiB")).expect(&error).0;
    assert!((64.0..=96.0).contains(&used.parse::<f64>().unwrap()), "{error}");
    assert!(!error.contains("killed for memory"), "that is a guess: {error}");
}

#[test]
fn a_kill_or_a_crash_is_reported_with_its_signal_and_not_blamed_on_memory() {
    for signal in [Signal::SIGKILL, Signal::SIGSEGV] {
        let [mut client, server] = Actor::pair(LOCAL_ROUTES[0]);
        client.say("recv b 9 8");
        server.signal(signal);
        let error = client.failed(Died);
        assert_mentions(&error, &[signal.as_str()]);
        assert!(!error.contains("for memory"), "{error}");
    }
}

#[test]
fn an_earlier_kill_in_the_cgroup_is_no_evidence() {
    let Some(cgroup) = Cgroup::memory(64 << 20) else { return };
    let mut hog = Spawn::new("hog").cgroup(&cgroup).run(|_| drop(std::hint::black_box(vec![1u8; 128 << 20])));
    assert_eq!(hog.wait().signal(), Some(libc::SIGKILL));
    let [mut client, mut server] = [Spawn::new("client"), Spawn::new("server").cgroup(&cgroup)].map(Actor::start);
    client.connect(&mut server, RouteKind::ShmFile);
    server.kill();
    let error = client.fails("recv server 9 8", Died);
    assert!(!error.contains("killed for memory"), "{error}");
}

#[test]
fn an_exit_without_close_is_a_death_with_its_status() {
    let [mut client, mut server] = Actor::pair(LOCAL_ROUTES[0]);
    server.say("exit 3");
    assert_mentions(&client.fails("recv b 9 8", Died), &["status 3"]);
}

#[test]
fn an_orderly_close_is_no_error_in_any_log() {
    for route in LOCAL_ROUTES {
        let [mut client, mut server] = Actor::pair(route);
        client.say("recv b 9 8");
        server.does("close");
        assert_mentions(&client.failed(Closed), &["\"b\"", "closed"]);
        client.does("close");
        assert_eq!([server.process.finish(), client.process.finish()], ["", ""]);
    }
}

#[test]
fn a_cut_link_is_unreachable_and_not_a_death() {
    let Some(bed) = Bed::new() else { return };
    let [near, far] = ["near", "far"].map(|name| bed.node(name).start());
    let [mut client, mut server] =
        [near.spawn("client").env("NEARWIRE_TIMEOUT", "2s"), far.spawn("server")].map(Actor::start);
    client.connect(&mut server, RouteKind::Tcp);
    far.cut();
    assert_mentions(&client.fails("recv server 9 8", Unreachable), &["\"server\"", "host far", "NEARWIRE_TIMEOUT"]);
}

#[test]
fn clients_reach_the_restarted_server() {
    let Some(bed) = Bed::new() else { return };
    let [near, far] = ["near", "far"].map(|name| bed.node(name).start());
    let start = |spawn: Spawn| Actor::start(spawn.env("NEARWIRE_KEY", "job key"));
    let mut clients = [(start(near.spawn("remote")), RouteKind::Tcp), (start(far.spawn("local")), RouteKind::ShmFile)];
    for _life in 0..3 {
        for (client, _) in &mut clients {
            client.say(format_args!("dial server {}:7000", far.address()));
        }
        let mut server = start(far.spawn("server").env("NEARWIRE_PORT", "7000"));
        for (client, route) in &mut clients {
            client.done();
            client.greet(&mut server, *route);
        }
        server.kill();
        for (client, _) in &mut clients {
            client.fails("recv server 9 8", Died);
        }
    }
}
