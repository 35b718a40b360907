//! Time in which a process is stopped counts against none of its deadlines.

use std::time::Duration;

use nearwire::{ErrorKind, RouteKind};
use nearwire_testbed::{Bed, Process, Spawn};

use crate::actor::{Actor, LOCAL_ROUTES, job_rank, outcome};

/// Every deadline here is 3 s.
fn suspend(processes: &[&Process]) {
    processes.iter().for_each(|process| process.stop());
    std::thread::sleep(Duration::from_secs(5));
    processes.iter().for_each(|process| process.resume());
}

#[test]
fn a_calls_deadline_is_put_off_and_still_comes() {
    let [mut a, mut b] = Actor::pair(LOCAL_ROUTES[0]);
    for actor in [&mut a, &mut b] {
        actor.say("recv-within any 9 8 3000");
        actor.await_blocked();
    }
    suspend(&[&a, &b]);
    assert_eq!(a.hear_within(Duration::from_millis(200)), None);
    a.failed(ErrorKind::TimedOut);
    b.failed(ErrorKind::TimedOut);
}

#[test]
fn a_dial_and_a_close_go_on() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let spawn = |name| node.spawn(name).env("NEARWIRE_TIMEOUT", "3s");
    let [mut client, mut closer, mut reader] = ["client", "closer", "reader"].map(spawn).map(Actor::start);
    closer.connect(&mut reader, RouteKind::ShmFile);
    closer.does("start-send reader 9 1000000");
    closer.say("close");
    client.say("dial server 127.0.0.1:7000");
    [&client, &closer].iter().for_each(|actor| actor.await_blocked());
    suspend(&[&client, &closer]);
    assert_eq!(client.hear_within(Duration::from_millis(200)), None);
    reader.does("recv closer 9 1000000");
    closer.done();
    let _server = Actor::start(spawn("server").env("NEARWIRE_PORT", "7000"));
    client.done();
}

#[test]
fn ranks_that_are_meeting_wait_on() {
    let Some(bed) = Bed::new() else { return };
    let nodes = ["near", "far"].map(|name| bed.node(name).start());
    let root = format!("{}:7400", nodes[0].address());
    let start = |rank: usize| {
        let spawn: Spawn = nodes[rank % 2].spawn("rank").env("NEARWIRE_TIMEOUT", "3s").env("NEARWIRE_LOG", "info");
        job_rank(spawn, rank, 3, &root)
    };
    let [first, second] = [0, 1].map(start);
    first.await_output("connected to peer");
    suspend(&[&first, &second]);
    for mut rank in [first, second, start(2)] {
        assert!(outcome(&mut rank).unwrap().contains("tcp"));
    }
}
