//! `nearwire top --explain`, on jobs that hang.

use nearwire::{Endpoint, Filter, Source, Tag};
use nearwire_testbed::Spawn;

use crate::common::{eventually, finish, nearwire};
use crate::ranks::{Kind, LONG, Ranks};
use crate::{open, top};

const CYCLE_OF_TWO: &str = "Deadlock: 2 endpoints wait for each other in a cycle.";

fn names_each_cause(kind: Kind) {
    for route in ["shm", "tcp"] {
        let job = Ranks::start(kind, route, &["recv 1 7 0 8", "send 0 8 0 8"]);
        let (zero, one) = (job.name(0), job.name(1));
        let cause = format!(
            "Wrong tag? {zero} holds a message from {one} in space 0x0 that only its tag keeps from a waiting receive. \
             The receive asks for tag 0x7, and the message has tag 0x8."
        );
        let wait = format!(" s to receive tag 0x7 from {one}. That peer is not sending such a message.");
        let view = job.await_view("--explain", &[&cause, &wait, &format!("{one} is waited for, and has no operation")]);
        assert!(view.starts_with(&cause) && !view.contains("Deadlock"), "{view}");
        assert_eq!(job.json(0)["peers"][1]["route"]["transport"], route);

        let job = Ranks::start(kind, route, &["recv 1 7 1 8", &format!("send 0 7 2 {LONG}")]);
        let cause = format!("Wrong space? {} holds a message from {} with tag 0x7", job.name(0), job.name(1));
        let spaces = "The receive asks for space 0x1, and the message has space 0x2.";
        let view = job.await_view("--explain", &[&cause, spaces, "to send tag 0x7 in space 0x2", CYCLE_OF_TWO]);
        assert!(view.starts_with(&cause), "{view}");

        let job = Ranks::start(kind, route, &[&format!("send 1 5 0 {LONG}"), &format!("send 0 6 0 {LONG}")]);
        let waits = [(5, 1), (6, 0)]
            .map(|(tag, to)| format!(" s to send tag {tag:#x} to {}. That peer has no receive for it.", job.name(to)));
        let view = job.await_view("--explain", &[CYCLE_OF_TWO, &waits[0], &waits[1]]);
        assert!(view.starts_with(CYCLE_OF_TWO) && !view.contains("Wrong"), "{view}");
    }
}

#[test]
fn each_cause_is_named_on_a_plain_endpoint() {
    names_each_cause(Kind::Plain);
}

#[test]
fn each_cause_is_named_on_a_shared_endpoint() {
    names_each_cause(Kind::Shared);
}

#[test]
fn each_cause_is_named_on_an_async_endpoint() {
    names_each_cause(Kind::Async);
}

#[test]
fn each_cause_is_named_on_the_c_library() {
    names_each_cause(Kind::C);
}

#[test]
fn a_blocked_probe_is_explained_on_each_kind_of_endpoint() {
    for kind in [Kind::Plain, Kind::Shared, Kind::Async] {
        let job = Ranks::start(kind, "shm", &["probe 1 7 3 0", "send 0 8 3 8"]);
        job.await_view("--explain", &["The probe asks for tag 0x7", "in a probe for tag 0x7 in space 0x3 from rank 1"]);
    }
}

#[test]
fn a_wrong_source_is_named() {
    let job = Ranks::start(Kind::Plain, "shm", &["recv 1 7 0 8", "compute", "send 0 7 0 8"]);
    let sources = format!("The receive asks for {}, and the message is from {}.", job.name(1), job.name(2));
    job.await_view("--explain", &["Wrong source? ", &sources]);
}

#[test]
fn a_message_that_differs_in_two_parts_is_no_near_match() {
    let job = Ranks::start(Kind::Plain, "shm", &["recv 1 7 0 8", "send 0 8 1 8"]);
    let held = "holds 1 message that no receive asks for";
    let view = job.await_view("--explain", &[held, "with tag 0x8 in space 0x1 and 8 B.", "to receive tag 0x7"]);
    assert!(view.starts_with("No deadlock and no near match shows in the 2 endpoints"), "{view}");
}

#[test]
fn a_cycle_leaves_out_a_rank_that_only_waits_for_it() {
    let job = Ranks::start(Kind::Plain, "shm", &["recv 1 1 0 8", "recv 2 2 0 8", "recv 3 3 0 8", "recv 1 4 0 8"]);
    let view = job.await_view("--explain", &["Deadlock: 3 endpoints", "to receive tag 0x1"]);
    let in_cycle = |rank| view.contains(&format!("\n  {} has waited", job.name(rank)));
    assert_eq!([0, 1, 2, 3].map(in_cycle), [false, true, true, true], "{view}");
}

#[test]
fn a_rank_that_skips_a_barrier_is_found() {
    let job = Ranks::start(Kind::Plain, "shm", &["barrier", "recv 0 0 2 8"]);
    let wait = format!("in a barrier for {}. That peer has not entered the barrier.", job.name(1));
    let view = job.await_view("--explain", &[CYCLE_OF_TWO, &wait]);
    // The barrier's signal has that tag and space, among nearwire's own.
    assert!(!view.contains("Wrong") && !view.contains("holds"), "{view}");
}

#[test]
fn two_servers_that_call_each_other_are_a_deadlock() {
    let job = Ranks::start(Kind::Plain, "shm", &["call", "call"]);
    let waits = [0, 1].map(|rank| {
        format!(" s for {} to answer a call of method 9. That peer has not taken 1 call from it.", job.name(rank))
    });
    job.await_view("--explain", &[CYCLE_OF_TWO, &waits[0], &waits[1]]);
    let seen = job.json(0);
    assert!(seen["calls_waiting"] == 1 && seen["peers"][1]["calls_waiting"] == 1, "{seen:#}");
    job.await_view("--once", &["calls not taken: 1\n", "call to rank 1 ("]);
}

#[test]
fn an_endpoint_that_reads_nothing_is_named() {
    let (server, mut client) = (Spawn::new("server"), Spawn::new("client"));
    let mut server = server.run(|test| {
        let mut endpoint = open("server");
        test.say(endpoint.address());
        let client = endpoint.recv(Source::Any, 1, &mut []).unwrap().source();
        endpoint.start_recv(client, 2, Vec::new());
        test.say("computing");
        test.idle()
    });
    client = client.env("SERVER", server.hear());
    let mut client = client.run(|test| {
        let mut endpoint = open("client");
        let server = endpoint.connect(&std::env::var("SERVER").unwrap().parse().unwrap()).unwrap();
        endpoint.send(&server, 1, &[]).unwrap();
        test.expect("go");
        endpoint.send(&server, 2, &[]).unwrap();
        let _ = endpoint.recv(&server, 3, &mut []);
    });
    server.expect("computing");
    client.say("go");
    eventually("both waits are put down to the server", || {
        let view = top(&server, &format!("--explain --pid {}", client.pid())).stdout;
        view.starts_with("No deadlock")
            && view.contains("It makes no progress itself: it has not read 1 message from that peer.")
            && view.contains("That peer makes no progress: it has not read 1 message from it.")
    });
}

#[test]
fn a_peer_that_cannot_be_seen_is_said_to_be() {
    let job = Ranks::start(Kind::Plain, "shm", &["recv 1 7 0 8", "compute"]);
    job.await_view("--explain", &["to receive tag 0x7"]);
    let alone = top(&job.processes[0], "--explain").stdout;
    assert!(alone.contains("That peer cannot be seen: ") && alone.contains("not among those asked"), "{alone}");
    job.processes[1].stop();
    let stopped = "does not answer: the process is stopped";
    let unseen = format!("The endpoint in process {} {stopped}", job.processes[1].pid());
    job.await_view("--explain", &[&format!("That peer cannot be seen, as it {stopped}"), &unseen]);
}

#[test]
fn a_job_that_is_well_is_said_to_be() {
    let job = Ranks::start(Kind::Plain, "shm", &["recv 1 7 0 8", "send 0 7 0 8"]);
    eventually("the message has come", || job.top("--once --json").contains("\"bytes_received\":8"));
    job.await_view("--explain", &["Nothing looks wrong in the 2 endpoints that answered"]);
}

/// The protocol's tables reuse the slot that was freed last, so after a burst the low ones stay unused.
#[test]
fn a_hang_after_a_burst_is_explained() {
    fn burst(endpoint: &mut Endpoint, itself: &nearwire::Peer) {
        (0..2_560).for_each(|tag| _ = endpoint.start_recv(itself, tag, Vec::new()));
        (0..2 * 2_560).for_each(|tag| endpoint.send(itself, tag, &[]).unwrap());
        (0..2_560).for_each(|_| _ = endpoint.wait_any().unwrap());
        endpoint.probe(itself, 2 * 2_560 - 1).unwrap();
        (2_560..2 * 2_560).for_each(|tag| _ = endpoint.recv(itself, tag, &mut []).unwrap());
    }
    let mut process = Spawn::new("bursty").run(|test| {
        let mut endpoint = open("bursty");
        let itself = endpoint.connect(&endpoint.address().clone()).unwrap();
        burst(&mut endpoint, &itself);
        endpoint.send(&itself, 0x1234, &[]).unwrap();
        test.say("hung");
        endpoint.recv(Source::Any, Filter::masked(Tag::new(0x1300), 0xff00), &mut []).unwrap();
    });
    process.expect("hung");
    eventually("the mask is blamed", || {
        top(&process, "--explain").stdout.contains("asks for tag 0x1300 (mask 0xff00), and the message has tag 0x1234.")
    });
}

#[test]
fn a_long_cycle_is_cut_short_unless_all_is_asked_for() {
    const SIZE: usize = 40;
    let mut process = Spawn::new("ring").run(|test| {
        let mut ring: Vec<_> = (0..SIZE).map(|number| open(&format!("member {number}"))).collect();
        for number in 0..SIZE {
            let address = ring[(number + 1) % SIZE].address().clone();
            let next = ring[number].connect(&address).unwrap();
            ring[number].start_send_sync(&next, 1, Vec::new());
        }
        while ring.iter().any(|endpoint| endpoint.snapshot().messages_held == 0) {
            ring.iter_mut().for_each(|endpoint| _ = endpoint.progress());
        }
        test.say("hung");
        test.idle()
    });
    process.expect("hung");
    for (options, listed) in [("--explain", 10), ("--explain --all", SIZE)] {
        let view = top(&process, options).stdout;
        assert!(view.starts_with(&format!("Deadlock: {SIZE} endpoints")), "{view}");
        assert_eq!((view.matches("has waited").count(), view.contains("30 more with --all")), (listed, listed < SIZE));
    }
}

#[test]
fn only_one_format_may_be_asked_for() {
    finish(&mut nearwire("top --pid 999999999 --explain --json")).failed(2, "cannot be used with");
    finish(&mut nearwire("top --pid 999999999 --explain --prometheus")).failed(2, "cannot be used with");
}
