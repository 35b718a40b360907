//! "Remote segment missing": every reason why one side may not find the segment that the other made.
//!
//! The side that is dialled creates. A segment has a name only between two networks that share a directory.

use std::time::Duration;

use nearwire::{ErrorKind, RouteKind};
use nearwire_testbed::seccomp::Verdict;
use nearwire_testbed::{Bed, Node, Spawn, Trap, eventually};

use crate::actor::{Actor, assert_mentions};

fn nodes_that_share_shm(bed: &Bed) -> [Node; 2] {
    let first = bed.node("first").start();
    [bed.node("second").shm_of(&first).start(), first]
}

fn actors([first, second]: &[Node; 2]) -> [Actor; 2] {
    [Actor::start(first.spawn("opener")), Actor::start(second.spawn("creator"))]
}

/// Starts a send, and holds the creator when its segment has a name that it has not yet offered.
fn hold_creator(opener: &mut Actor, creator: &Actor) -> Option<Trap> {
    let mut trap = Trap::set(creator, &[libc::SYS_fallocate], 0)?;
    opener.learn(creator);
    opener.say("send creator 1 8");
    eventually("the creator reserves its segment", || trap.has_sprung());
    Some(trap)
}

#[test]
fn a_late_creator_is_waited_for_past_the_deadline() {
    let mut opener = Actor::start(Spawn::new("opener").env("NEARWIRE_TIMEOUT", "500ms"));
    let mut creator = Actor::start(Spawn::new("creator"));
    let Some(trap) = hold_creator(&mut opener, &creator) else { return };
    assert_eq!(opener.hear_within(Duration::from_millis(1500)), None);
    assert_mentions(&opener.await_output("wait"), &["WARN", "\"creator\""]);
    drop(trap);
    opener.done();
    opener.greet(&mut creator, RouteKind::ShmFile);
}

#[test]
fn the_creators_own_error_reaches_the_opener() {
    let mut creator = Actor::start(Spawn::new("creator").seccomp(libc::SYS_fallocate, Verdict::Fail(libc::EIO)));
    let mut opener = Actor::start(Spawn::new("opener"));
    opener.connect(&mut creator, RouteKind::Tcp);
    assert_mentions(&opener.output(), &["\"creator\"", "cannot reserve", "/dev/shm", "Input/output error"]);
}

#[test]
fn a_dead_creator_is_named_and_its_segment_is_swept() {
    let Some(bed) = Bed::new() else { return };
    let nodes = nodes_that_share_shm(&bed);
    let [mut opener, mut creator] = actors(&nodes);
    let Some(_trap) = hold_creator(&mut opener, &creator) else { return };
    assert_eq!(nodes[0].shm_names().len(), 1);
    creator.kill();
    assert_mentions(&opener.failed(ErrorKind::Refused), &["\"creator\"", "during set-up", "died"]);
    eventually("the survivor removes the name", || nodes[0].shm_names().is_empty());
}

#[test]
fn a_name_whose_two_peers_died_is_swept_by_the_next_start() {
    let Some(bed) = Bed::new() else { return };
    let nodes = nodes_that_share_shm(&bed);
    let [mut opener, mut creator] = actors(&nodes);
    let Some(_trap) = hold_creator(&mut opener, &creator) else { return };
    let _bystander = Actor::start(nodes[0].spawn("bystander"));
    assert_eq!(nodes[0].shm_names().len(), 1, "a name whose owner lives must stay");
    opener.kill();
    creator.kill();
    let _next = Actor::start(nodes[0].spawn("next"));
    eventually("the name is swept", || nodes[0].shm_names().is_empty());
}

#[test]
fn a_removed_name_is_told_from_a_different_mount() {
    let Some(bed) = Bed::new() else { return };
    let nodes = nodes_that_share_shm(&bed);
    let [mut opener, mut creator] = actors(&nodes);
    let Some(trap) = hold_creator(&mut opener, &creator) else { return };
    assert_eq!(nodes[0].wipe_shm(), 1);
    drop(trap);
    opener.done();
    let removed = opener.greet(&mut creator, RouteKind::Tcp);
    assert_mentions(&removed, &["No such file", "removed"]);
    assert_mentions(&opener.output(), &["WARN", "removed"]);

    let [mut opener, mut creator] = actors(&["first", "second"].map(|name| bed.node(name).start()));
    let apart = opener.connect(&mut creator, RouteKind::Tcp);
    assert_mentions(&apart, &["different"]);
    assert!(!apart.contains("removed"), "{apart}");
}

#[test]
fn another_users_segment_is_explained() {
    let Some(bed) = Bed::new() else { return };
    let first = bed.node("first").start();
    let nodes = [bed.node("second").shm_of(&first).other_user().start(), first];
    let [mut opener, mut creator] = actors(&nodes);
    assert_mentions(&opener.connect(&mut creator, RouteKind::Tcp), &["Permission denied", "user"]);
    assert_eq!(nodes[0].shm_names(), [""; 0]);
}

#[test]
fn another_machine_is_offered_no_segment_and_causes_no_warning() {
    let Some(bed) = Bed::new() else { return };
    let nodes = nodes_that_share_shm(&bed);
    nodes[1].replace_file("/proc/sys/kernel/random/boot_id", "another boot\n");
    let [mut opener, mut creator] = actors(&nodes);
    assert_mentions(&opener.connect(&mut creator, RouteKind::Tcp), &["another machine"]);
    assert_eq!([opener.output(), creator.output()], ["", ""]);
}

#[test]
fn different_pid_namespaces_do_not_matter() {
    let Some(bed) = Bed::new() else { return };
    let first = bed.node("first").own_pids().start();
    let [mut opener, mut creator] = actors(&[bed.node("second").shm_of(&first).own_pids().start(), first]);
    opener.connect(&mut creator, RouteKind::ShmFile);
}
