//! How much shared memory an endpoint takes, and what it says while it sets that up.

use std::time::{Duration, Instant};

use nearwire::{Address, Endpoint, Source, Transport};
use nearwire_testbed::{Process, Test};
use nix::unistd::{SysconfVar, sysconf};

use crate::{
    pair::{Side, all_succeed},
    pattern,
    sizes::{KIB, MIB},
    ways::{Way, patience},
};

/// The pages that exist in each of this process's segments. Each is touched as it is reserved, so each is resident.
fn segments() -> Vec<usize> {
    let (mut is_segment, mut sizes) = (false, Vec::new());
    for line in std::fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        if !line.starts_with(char::is_uppercase) {
            is_segment = line.contains(" /dev/shm/") || line.contains(" /memfd:nearwire");
        } else if let Some(size) = line.strip_prefix("Rss:").filter(|_| is_segment) {
            sizes.push(size.trim().trim_end_matches(" kB").parse::<usize>().unwrap() * KIB);
        }
    }
    sizes
}

fn shared_memory() -> usize {
    segments().into_iter().sum()
}

fn is_shm(way: &Way) -> bool {
    way.kind.transport() == Some(Transport::Shm)
}

/// More than can have a bulk ring at once.
const RECEIVERS: usize = 40;
const LEN: usize = 48 * KIB;
const ROUNDS: usize = 2;

fn send_to_all_and_rest(side: &mut Side<'_>) {
    let addresses: Vec<Address> = side.trade("").split(' ').map(|text| text.parse().unwrap()).collect();
    let peers: Vec<_> = addresses.iter().map(|address| side.end.connect(address).unwrap()).collect();
    peers.iter().for_each(|peer| assert_eq!(side.end.establish(peer).unwrap().kind(), side.way.kind));
    let page = sysconf(SysconfVar::PAGE_SIZE).unwrap().unwrap() as usize;
    let at_rest = (RECEIVERS + 1) * page.max(16 * KIB);
    assert_eq!(shared_memory(), at_rest);
    // The second round shows that the allowance has come back with the pages.
    for _ in 0..ROUNDS {
        let mut most = 0;
        for peer in &peers {
            side.end.start_send(peer, 1, pattern::make(1, LEN));
            most = most.max(shared_memory());
        }
        all_succeed(&mut side.end, RECEIVERS);
        assert!((at_rest + MIB..=at_rest + 2 * MIB).contains(&most), "{most} bytes when busy, {at_rest} at rest");
        let start = Instant::now();
        while shared_memory() > at_rest {
            assert!(start.elapsed() < patience() / 2, "{} bytes stay, not {at_rest}", shared_memory());
            side.serve_for(Duration::from_millis(100));
        }
    }
    peers.iter().for_each(|peer| side.end.send(peer, 2, &[]).unwrap());
}

fn receive_on_many_endpoints(side: &mut Side<'_>) {
    let receivers: Vec<_> = (0..RECEIVERS).map(|_| Endpoint::open().unwrap()).collect();
    side.trade(receivers.iter().map(|end| end.address().to_string()).collect::<Vec<_>>().join(" "));
    std::thread::scope(|threads| {
        for mut end in receivers {
            threads.spawn(move || {
                (0..ROUNDS).for_each(|_| pattern::check(1, LEN, &end.recv_vec(Source::Any, 1).unwrap().0));
                end.recv_vec(Source::Any, 2).unwrap();
            });
        }
    });
}

#[test]
fn bulk_rings_stay_within_two_mebibytes_and_are_given_back_when_idle() {
    crate::pair::run(
        Way::chosen().into_iter().filter(|way| ["shm", "memfd"].contains(&way.name)),
        |spawn| spawn,
        [
            |test| Side::play(test, true, send_to_all_and_rest),
            |test| Side::play(test, false, receive_on_many_endpoints),
        ],
    );
}

const NEIGHBOURS: usize = 8;

fn keep_neighbours_busy(side: &mut Side<'_>) {
    let addresses: Vec<Address> = side.trade("").split(' ').map(|text| text.parse().unwrap()).collect();
    let peers: Vec<_> = addresses.iter().map(|address| side.end.connect(address).unwrap()).collect();
    peers.iter().for_each(|peer| assert_eq!(side.end.establish(peer).unwrap().kind(), side.way.kind));
    let (at_rest, bytes) = (segments()[0], pattern::make(1, LEN));
    // One link starts alone, and another is left alone.
    for (busy, share) in [(&peers[..1], 1280 * KIB), (&peers, 192 * KIB), (&peers[NEIGHBOURS - 1..], 1280 * KIB)] {
        let start = Instant::now();
        while segments().into_iter().filter(|&size| size == at_rest + share).count() < busy.len() {
            assert!(start.elapsed() < patience() / 2, "{} busy links have {:?}", busy.len(), segments());
            assert!(shared_memory() <= (NEIGHBOURS + 1) * at_rest + 2 * MIB);
            busy.iter().cycle().take(4 * busy.len()).for_each(|peer| side.end.send(peer, 1, &bytes).unwrap());
            side.end.progress();
        }
    }
    peers.iter().for_each(|peer| side.end.send(peer, 1, &[]).unwrap());
}

fn be_the_neighbours(side: &mut Side<'_>) {
    let receivers = [(); NEIGHBOURS].map(|()| Endpoint::open().unwrap());
    side.trade(receivers.each_ref().map(|end| end.address().to_string()).join(" "));
    std::thread::scope(|threads| {
        for mut end in receivers {
            let messages = std::iter::repeat_with(move || end.recv_vec(Source::Any, 1).unwrap().0);
            threads.spawn(|| messages.take_while(|it| !it.is_empty()).for_each(|it| pattern::check(1, LEN, &it)));
        }
    });
}

#[test]
fn eight_busy_neighbours_get_bulk_rings_of_one_length() {
    crate::pair::run(
        Way::chosen().into_iter().filter(|way| way.name == "shm"),
        |spawn| spawn,
        [|test| Side::play(test, true, keep_neighbours_busy), |test| Side::play(test, false, be_the_neighbours)],
    );
}

fn listen(test: &mut Test) {
    let mut end = Endpoint::open().unwrap();
    test.say(end.address());
    end.recv_vec(Source::Any, 1).unwrap();
}

fn dial(test: &mut Test) {
    let mut end = Endpoint::open().unwrap();
    let peer = end.connect(&test.read()).unwrap();
    end.send_sync(&peer, 1, b"hello").unwrap();
    assert_eq!(peer.route().unwrap().kind(), Way::of_this_rank().kind);
}

/// What the listener and the dialler wrote, and the listener's address.
fn logs(way: &Way, level: &str) -> ([String; 2], String) {
    let start = |body| way.spawn("logger").env("NEARWIRE_LOG", level).run(body);
    let mut ranks = [start(listen), start(dial)];
    let address = ranks[0].hear();
    ranks[1].say(&address);
    (ranks.map(Process::finish), address)
}

#[track_caller]
fn assert_in_order(log: &str, steps: &[&str]) {
    let mut lines = log.lines();
    for step in steps {
        assert!(lines.any(|line| line.contains(step)), "{step:?} is missing or out of order in:\n{log}");
    }
}

#[test]
fn the_log_shows_each_step_of_set_up_and_never_the_secret() {
    for way in Way::chosen().into_iter().filter(|way| is_shm(way)) {
        let ([creator, opener], address) = logs(way, "debug");
        let made: &[&str] = match way.name {
            "memfd" => &["NEARWIRE_SHM_DIR=none", "create a memfd: done", "segment: reserve", "seal the memfd: done"],
            _ => &["create a file in /dev/shm: done", "segment: reserve"],
        };
        let mapped = ["check the size of the segment: done", "map the segment: done", "touch the pages"];
        assert_in_order(&creator, &[made, &mapped, &["write the header: done", "offer it to"]].concat());
        let checked = ["check the version and the nonce: done", &way.kind.to_string()];
        assert_in_order(&opener, &[&["receive the descriptor of the segment: done"][..], &mapped, &checked].concat());
        let secret = &address[17..40];
        assert!(!creator.contains(secret) && !opener.contains(secret));
    }
}

#[test]
fn a_job_that_ends_well_logs_no_warning() {
    for way in Way::chosen() {
        assert_eq!(logs(way, "warn").0, ["", ""], "on {}", way.name);
    }
}
