//! Each reason not to use RDMA leads to TCP, and both sides can say why.

use nearwire::{Config, Endpoint, ErrorKind, Peer, RouteKind};
use nearwire_testbed::{Bed, Resource, Spawn, Test, eventually};

use crate::rig::*;

fn report_refusal(test: &mut Test) -> (Endpoint, Peer) {
    let mut endpoint = open();
    let peer = greet(test, &mut endpoint);
    let route = peer.route().unwrap();
    assert_eq!(route.kind(), RouteKind::Tcp, "{route}");
    test.say(route.refusals().iter().find(|refusal| refusal.kind() == RouteKind::Rdma).unwrap().reason());
    (endpoint, peer)
}

#[track_caller]
fn assert_mentions(reason: &str, log: &str, words: &[&str]) {
    for word in words {
        assert!(reason.contains(word) && log.contains(word), "no {word:?} in {reason:?} or in {log:?}");
    }
}

#[track_caller]
fn falls_back(hindered: Spawn, other: Spawn, words: &[&str]) {
    let [mut hindered, mut other] = [hindered, other].map(|rank| rank.run(|test| drop(report_refusal(test))));
    introduce(&mut hindered, &mut other);
    for mut rank in [hindered, other] {
        assert_mentions(&rank.hear(), &rank.finish(), words);
    }
}

#[test]
fn without_the_library() {
    let bed = Bed::new().unwrap();
    let (bare, other) = (bed.node("bare").start(), bed.node("other").start());
    bare.replace_file("/usr/lib/x86_64-linux-gnu/libibverbs.so.1", "");
    let bare = limited(bare.spawn("bare")).env("NEARWIRE_RDMA_DEVICE", "");
    falls_back(bare, limited(other.spawn("other")), &["cannot load libibverbs", "install"]);
}

#[test]
fn without_a_device() {
    let bed = Bed::new().unwrap();
    let (bare, other) = (bed.node("bare").start(), bed.node("other").start());
    bare.inside(|| shell("mount -t tmpfs none /dev/infiniband"));
    let bare = limited(bare.spawn("bare")).env("NEARWIRE_RDMA_DEVICE", "");
    falls_back(bare, limited(other.spawn("other")), &["no RDMA device", "/dev/infiniband"]);
}

#[test]
fn with_a_port_that_is_down() {
    let _cable = Cable::new("down", 1);
    shell("ip link set down0 down");
    falls_back(rank("down").env("NEARWIRE_RDMA_DEVICE", "down0"), rank("other"), &["port 1 of down0 is down", "bring"]);
}

#[test]
fn with_too_little_locked_memory() {
    let poor = rank("poor").limit(Resource::RLIMIT_MEMLOCK, 64 << 10);
    falls_back(poor, rank("other"), &["RLIMIT_MEMLOCK is 64 KiB", "ulimit -l"]);
}

#[test]
fn with_a_path_that_does_not_answer_until_it_does() {
    let _cable = Cable::new("mute", 2);
    mute("mute1", "");
    let waits = |test: &mut Test| {
        let (mut endpoint, peer) = report_refusal(test);
        eventually("the link is on RDMA", || {
            endpoint.progress();
            peer.route().unwrap().kind() == RouteKind::Rdma
        });
        endpoint.send(&peer, 1, b"late").unwrap();
        assert_eq!(endpoint.recv_vec(&peer, 1).unwrap().0, b"late");
    };
    let [mut first, mut second] = ["mute0", "mute1"].map(|it| rank(it).env("NEARWIRE_RDMA_DEVICE", it).run(waits));
    introduce(&mut first, &mut second);
    let reasons = [first.hear(), second.hear()];
    unmute();
    for (rank, reason) in [first, second].into_iter().zip(reasons) {
        assert_mentions(&reason, &rank.finish(), &["does not answer", "10.78.2.10", "10.78.2.11", "4791"]);
    }
}

#[test]
fn a_pair_that_encrypts_leaves_its_device_alone_and_says_why() {
    let encrypting = |name| rank(name).env("NEARWIRE_ENCRYPT", "on");
    falls_back(encrypting("first"), encrypting("second"), &["NEARWIRE_ENCRYPT", "clear text"]);
}

#[test]
fn a_fallback_can_be_made_an_error() {
    let poor = rank("poor").limit(Resource::RLIMIT_MEMLOCK, 64 << 10).env("NEARWIRE_ROUTES", "rdma");
    let mut other = rank("other").run(|test| {
        let endpoint = open();
        test.say(endpoint.address());
        test.idle()
    });
    let mut poor = poor.run(|test| {
        let mut endpoint = open();
        let peer = endpoint.connect(&test.read()).unwrap();
        let error = endpoint.send(&peer, 1, b"hello").unwrap_err();
        assert!(error.kind() == ErrorKind::Refused && error.to_string().contains("RLIMIT_MEMLOCK"), "{error:?}");
    });
    poor.say(other.hear());
    poor.finish();
}

#[test]
fn a_wrong_device_name_lists_the_right_ones() {
    let Err(error) = Endpoint::with_config(Config::new().interfaces(["lo"]).rdma_device("mlx9")) else {
        panic!("it opened")
    };
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(["NEARWIRE_RDMA_DEVICE", "mlx9", "rxe0"].iter().all(|word| error.to_string().contains(word)), "{error}");
}
