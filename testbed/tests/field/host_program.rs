//! Whatever else the program does has no effect.

use nearwire::{Endpoint, ErrorKind::Died};
use nearwire_testbed::{Resource, Spawn};

use crate::actor::{Actor, LOCAL_ROUTES};

#[test]
fn a_fast_timer_interrupts_no_operation() {
    for (routes, kind) in LOCAL_ROUTES {
        let [mut a, mut b] = ["a", "b"].map(|name| Actor::start(Spawn::new(name).env("NEARWIRE_ROUTES", routes)));
        a.does("timer");
        b.does("timer");
        a.connect(&mut b, kind);
        b.say("recv a 9 8");
        assert_eq!(b.hear_within(std::time::Duration::from_millis(200)), None);
        a.does("send b 9 8");
        b.done();
        assert!(b.does("ticks").parse::<u32>().unwrap() > 10);
        a.does("close");
    }
}

#[test]
fn a_child_that_exits_or_execs_leaves_the_links_alone() {
    for route in LOCAL_ROUTES {
        let [mut a, mut b] = Actor::pair(route);
        for child in ["drop", "exec"] {
            a.does(format_args!("fork {child}"));
            a.exchange(&mut b);
            Actor::start(Spawn::new("c").env("NEARWIRE_ROUTES", route.0)).connect(&mut a, route.1);
        }
        assert_eq!(b.output(), "");
    }
}

#[test]
fn descriptors_above_1023_work() {
    if nix::sys::resource::getrlimit(Resource::RLIMIT_NOFILE).unwrap().1 < 2048 {
        return nearwire_testbed::skip("the hard limit on descriptors is below 2048");
    }
    for (routes, kind) in LOCAL_ROUTES {
        let spawn = |name| Spawn::new(name).env("NEARWIRE_ROUTES", routes).env("OPEN_FILES", "1100");
        let [mut a, mut b] = ["a", "b"].map(spawn).map(Actor::start);
        assert!(a.descriptors() > 1100);
        a.connect(&mut b, kind);
        b.kill();
        a.fails("recv b 9 8", Died);
    }
}

#[test]
fn no_signal_is_caught_ignored_or_raised() {
    // The C library keeps signals 32 and 33 for its threads.
    let dispositions = |pid: u32| -> Vec<u64> {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let masks =
            status.lines().filter(|line| ["SigBlk", "SigIgn", "SigCgt"].iter().any(|key| line.starts_with(key)));
        masks.map(|line| u64::from_str_radix(&line[8..], 16).unwrap() & !(3 << 31)).collect()
    };
    let mut plain = Spawn::new("plain").run(|test| {
        test.say("ready");
        test.idle()
    });
    plain.expect("ready");
    for route in LOCAL_ROUTES {
        let [mut a, mut b] = Actor::pair(route);
        assert_eq!(dispositions(a.pid()), dispositions(plain.pid()));
        a.say("flood b 9 1000");
        b.does("recv a 9 1000");
        b.kill();
        a.failed(Died);
    }
}

#[test]
fn hundreds_of_endpoints_in_one_process_talk_and_leave_nothing_open() {
    if nix::sys::resource::getrlimit(Resource::RLIMIT_NOFILE).unwrap().1 < 4096 {
        return nearwire_testbed::skip("the hard limit on descriptors is below 4096");
    }
    let rank = Spawn::new("many").run(|_| {
        let count = |directory| std::fs::read_dir(directory).unwrap().count();
        // The first endpoint leaves one spare descriptor, which the process keeps for when it has run out.
        drop(Endpoint::open().unwrap());
        let before = count("/proc/self/fd");
        let mut endpoints: Vec<_> = (0..300).map(|_| Endpoint::open().unwrap()).collect();
        assert!(count("/proc/self/task") <= 301);
        for from in 0..300 {
            let to = (from + 1) % 300;
            let address = endpoints[to].address().clone();
            let peer = endpoints[from].connect(&address).unwrap();
            endpoints[from].send(&peer, 1, &from.to_le_bytes()).unwrap();
            assert_eq!(peer.route().unwrap().kind().transport(), Some(nearwire::Transport::Shm));
            let mut bytes = 0usize.to_le_bytes();
            endpoints[to].recv(nearwire::Source::Any, 1, &mut bytes).unwrap();
            assert_eq!(bytes, from.to_le_bytes());
        }
        drop(endpoints);
        assert_eq!(count("/proc/self/fd"), before);
        nearwire_testbed::eventually("their threads end", || count("/proc/self/task") == 1);
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("/dev/shm"));
    });
    rank.finish();
}
