//! Large messages where `process_vm_readv` is forbidden.

use std::time::Duration;

use nearwire::RouteKind;
use nearwire_testbed::seccomp::Verdict;
use nearwire_testbed::{Bed, Spawn};

use crate::actor::{Actor, LARGE};

const READ: libc::c_long = libc::SYS_process_vm_readv;

fn yama_forbids() -> bool {
    std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.trim() != "0")
}

/// Passes a large message, and says whether it arrived while its sender made no call, which takes a read of its memory.
fn is_pulled(sender: &mut Actor, receiver: &mut Actor) -> bool {
    sender.does(format_args!("start-send receiver 7 {LARGE}"));
    receiver.say(format_args!("recv sender 7 {LARGE}"));
    receiver.await_blocked();
    let early = receiver.hear_within(Duration::ZERO);
    sender.does("wait");
    assert_eq!(early.clone().unwrap_or_else(|| receiver.hear()), "ok sender");
    early.is_some()
}

fn connected(sender: Spawn, receiver: Spawn) -> [Actor; 2] {
    let [mut sender, mut receiver] = [sender, receiver].map(Actor::start);
    sender.connect(&mut receiver, RouteKind::ShmFile);
    [sender, receiver]
}

#[test]
fn memory_is_read_unless_yama_forbids_it() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let [mut sender, mut receiver] = connected(node.spawn("sender"), node.spawn("receiver"));
    assert_eq!(is_pulled(&mut sender, &mut receiver), !yama_forbids());
}

#[test]
fn under_seccomp_the_message_is_copied() {
    for errno in [libc::EPERM, libc::ENOSYS] {
        let receiver = Spawn::new("receiver").seccomp(READ, Verdict::Fail(errno));
        let [mut sender, mut receiver] = connected(Spawn::new("sender"), receiver);
        assert!(!is_pulled(&mut sender, &mut receiver));
    }
}

#[test]
fn a_peer_that_becomes_non_dumpable_is_copied_from() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let [mut sender, mut receiver] = connected(node.spawn("sender"), node.spawn("receiver"));
    is_pulled(&mut sender, &mut receiver);
    sender.does("hide");
    assert!(!is_pulled(&mut sender, &mut receiver));
}

#[test]
fn the_setting_on_either_side_stops_the_call_from_being_made() {
    for (on_sender, on_receiver) in [("off", "on"), ("on", "off")] {
        let spawn = |name, setting| Spawn::new(name).seccomp(READ, Verdict::Kill).env("NEARWIRE_CROSS_MEMORY", setting);
        let [mut sender, mut receiver] = connected(spawn("sender", on_sender), spawn("receiver", on_receiver));
        assert!(!is_pulled(&mut sender, &mut receiver));
    }
}
