//! What real sites have: pods that may lock memory, lossless traffic classes, lost packets and older kernels.

use std::{fs, path::PathBuf, time::Duration};

use nearwire::RegisteredBuffer;
use nearwire_testbed::{Process, Resource, Spawn, Test, eventually, seccomp::Verdict};
use nix::{
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, Uid, fork, setuid},
};

use crate::rig::*;

fn finish(first: Spawn, second: Spawn, [first_does, second_does]: [fn(&mut Test); 2]) {
    let (mut first, mut second) = (first.run(first_does), second.run(second_does));
    introduce(&mut first, &mut second);
    [first, second].into_iter().for_each(|rank: Process| drop(rank.finish()));
}

fn send(test: &mut Test) {
    let (mut endpoint, peer) = meet(test);
    endpoint.send(&peer, 1, &pattern(MIB, 1)).unwrap();
}

fn receive(test: &mut Test) {
    let (mut endpoint, peer) = meet(test);
    check(&endpoint.recv_vec(&peer, 1).unwrap().0, 1);
}

fn on(device: &str) -> Spawn {
    rank(device).env("NEARWIRE_RDMA_DEVICE", device)
}

/// Becomes an ordinary user that has `CAP_IPC_LOCK` and no other capability, as in a pod.
fn keep_only_the_right_to_lock() {
    const VERSION_3: u32 = 0x2008_0522;
    nix::sys::prctl::set_keepcaps(true).unwrap();
    setuid(Uid::from_raw(65534)).unwrap();
    let (header, sets) = ([VERSION_3, 0], [1_u32 << 14, 1 << 14, 0, 0, 0, 0]);
    // SAFETY: the kernel only reads the two arrays, which have the layout of that version.
    assert_eq!(unsafe { libc::syscall(libc::SYS_capset, &raw const header, &raw const sets) }, 0);
}

#[test]
fn a_process_that_may_lock_memory_gets_full_pools_under_any_limit() {
    let pod = |test: &mut Test| {
        keep_only_the_right_to_lock();
        let (mut endpoint, peer) = meet(test);
        assert!(pinned() >= 20 << 10, "{} KiB", pinned());
        endpoint.send(&peer, 1, &pattern(MIB, 1)).unwrap();
    };
    finish(rank("pod").limit(Resource::RLIMIT_MEMLOCK, 64 << 10), rank("other"), [pod, receive]);
}

/// Says how many packets the rule has counted. Its family is `ip` or `arp`.
fn with_rule(family: &str, rule: &str, work: impl FnOnce()) -> u64 {
    let table = format!("{family} site");
    shell(&format!(
        "nft 'add table {table}; add chain {table} in {{ type filter hook input priority 0; }}; add rule {table} in {rule}'"
    ));
    work();
    shell(&format!("nft list table {table} >/tmp/site; nft delete table {table}"));
    let listed = fs::read_to_string("/tmp/site").unwrap();
    listed.split_once("counter packets ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn each_side_marks_its_packets_with_its_traffic_class() {
    let _cable = Cable::new("class", 7);
    let marked = |interface| {
        let sender = on("class0").env("NEARWIRE_RDMA_TRAFFIC_CLASS", "106").env("NEARWIRE_RDMA_SERVICE_LEVEL", "3");
        with_rule("ip", &format!("iifname {interface} udp dport 4791 ip dscp 26 counter"), || {
            finish(sender, on("class1"), [send, receive])
        })
    };
    assert!(marked("class1") >= (MIB / 4096) as u64);
    assert_eq!(marked("class0"), 0);
}

#[test]
fn set_up_outlasts_the_loss_of_its_first_packets() {
    let _cable = Cable::new("lossy", 8);
    // The first request of the dialler's probe, and the first repeat of it.
    let rule = "udp dport 4791 numgen inc mod 1000000 < 2 counter drop";
    assert_eq!(with_rule("ip", rule, || finish(on("lossy0"), on("lossy1"), [send, receive])), 2);
}

/// Whether any thread waits in the kernel for the address of a next hop.
fn is_any_thread_resolving() -> bool {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut threads = entries("/proc".into()).flat_map(|process| entries(process.join("task")));
    threads.any(|thread| fs::read_to_string(thread.join("stack")).is_ok_and(|it| it.contains("rdma_addr_find_l2")))
}

#[test]
fn set_up_outlasts_lost_arp_requests_and_blocks_only_where_it_cannot_ask_ahead() {
    let _cable = Cable::new("slow", 9);
    let datagrams =
        [(0, libc::AF_INET as u32), (1, (libc::SOCK_DGRAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) as u32)];
    let receiver = |test: &mut Test| {
        receive(test);
        test.say("received");
    };
    // After three requests the kernel gives up.
    for (can_ask, lost) in [(true, 3), (false, 2)] {
        let hindered = |rank: Spawn| rank.seccomp_if(libc::SYS_socket, &datagrams, Verdict::Fail(libc::EPERM));
        let [first, second] = ["slow0", "slow1"].map(|it| if can_ask { on(it) } else { hindered(on(it)) });
        shell("ip neighbour flush all");
        let dropped =
            with_rule("arp", &format!("arp operation request numgen inc mod 1000000 < {lost} counter drop"), || {
                let (mut first, mut second, mut sightings) = (first.run(send), second.run(receiver), 0);
                introduce(&mut first, &mut second);
                eventually("the message has come", || {
                    sightings += u32::from(is_any_thread_resolving());
                    second.hear_within(Duration::from_millis(50)).is_some()
                });
                // Each side passes through that function once in any case.
                assert_eq!(sightings > 2, !can_ask, "{sightings}");
                [first, second].into_iter().for_each(|rank| drop(rank.finish()));
            });
        assert_eq!(dropped, lost);
    }
}

#[test]
fn where_a_child_would_lose_registered_pages_none_of_the_programs_are_registered() {
    let parent = |test: &mut Test| {
        let (mut endpoint, peer) = meet(test);
        let (at_rest, mut buffer) = (pinned(), RegisteredBuffer::new(MIB).unwrap());
        endpoint.recv(&peer, 1, &mut buffer).unwrap();
        assert!(!buffer.is_registered() && pinned() == at_rest);
        // SAFETY: the only other thread is the endpoint's, which is asleep.
        let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
            check(&buffer, 1);
            std::process::exit(0);
        };
        assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
        endpoint.send(&peer, 1, &buffer).unwrap();
    };
    let other = |test: &mut Test| {
        let (mut endpoint, peer) = meet(test);
        endpoint.send(&peer, 1, &pattern(MIB, 1)).unwrap();
        check(&endpoint.recv_vec(&peer, 1).unwrap().0, 1);
    };
    // The library asks over netlink whether the kernel copies pinned pages at a fork. With no answer it is an old one.
    let rdma_netlink = [(0, libc::AF_NETLINK as u32), (2, libc::NETLINK_RDMA as u32)];
    for fork_safe in [None, Some("1")] {
        let old = rank("parent").seccomp_if(libc::SYS_socket, &rdma_netlink, Verdict::Fail(libc::EPROTONOSUPPORT));
        finish(
            fork_safe.into_iter().fold(old, |old, it| old.env("RDMAV_FORK_SAFE", it)),
            rank("other"),
            [parent, other],
        );
    }
}
