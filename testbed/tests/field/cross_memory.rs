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

/// Passes a large message. It arrives while its sender makes no call exactly if its memory `is_read`.
#[track_caller]
fn pass_large(sender: &mut Actor, receiver: &mut Actor, is_read: bool) {
    sender.does(format_args!("start-send receiver 7 {LARGE}"));
    receiver.say(format_args!("recv sender 7 {LARGE}"));
    if !is_read {
        receiver.await_blocked();
        assert_eq!(receiver.hear_within(Duration::from_millis(100)), None);
        sender.does("wait");
    }
    receiver.expect("ok sender");
    if is_read {
        sender.does("wait");
    }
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
    let [mut sender, mut receiver] = connected(node.spawn("sender").env("UNDER_YAMA", "1"), node.spawn("receiver"));
    pass_large(&mut sender, &mut receiver, !yama_forbids());
}

#[test]
fn under_seccomp_the_message_is_copied() {
    for errno in [libc::EPERM, libc::ENOSYS] {
        let receiver = Spawn::new("receiver").seccomp(READ, Verdict::Fail(errno));
        let [mut sender, mut receiver] = connected(Spawn::new("sender"), receiver);
        pass_large(&mut sender, &mut receiver, false);
    }
}

#[test]
fn a_peer_that_becomes_non_dumpable_is_copied_from() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let [mut sender, mut receiver] = connected(node.spawn("sender"), node.spawn("receiver"));
    pass_large(&mut sender, &mut receiver, true);
    sender.does("hide");
    pass_large(&mut sender, &mut receiver, false);
}

#[test]
fn the_setting_on_either_side_stops_the_call_from_being_made() {
    for (on_sender, on_receiver) in [("off", "on"), ("on", "off")] {
        let spawn = |name, setting| Spawn::new(name).seccomp(READ, Verdict::Kill).env("NEARWIRE_CROSS_MEMORY", setting);
        let [mut sender, mut receiver] = connected(spawn("sender", on_sender), spawn("receiver", on_receiver));
        pass_large(&mut sender, &mut receiver, false);
    }
}

/// A sender that comes back from computing writes data frames until it learns that its payload was read. Its receiver
/// has ended the receive, and may not take them out of the ring for a long time.
#[test]
fn data_frames_that_came_too_late_keep_no_other_frame_out() {
    let [mut sender, mut receiver] = connected(Spawn::new("sender"), Spawn::new("receiver"));
    for is_followed_by_a_send in [true, false] {
        receiver.does(format_args!("start-recv sender 7 {LARGE}"));
        sender.does(format_args!("start-send receiver 7 {LARGE}"));
        receiver.does("progress");
        sender.does("progress");
        receiver.does("wait");
        sender.does("wait");
        if is_followed_by_a_send {
            sender.does("send receiver 8 100");
            receiver.does("recv sender 8 100");
        } else {
            receiver.does(format_args!("start-send sender 9 {LARGE}"));
            sender.does(format_args!("recv receiver 9 {LARGE}"));
        }
    }
}
