//! Regions where memory or room for descriptors is short, and whose owner dies.

use std::io::IoSlice;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nearwire::{Access, AtomicOp, Endpoint, ErrorKind, RegionMemory, RegionRoute, RemoteRegion, Source, Target};
use nearwire_testbed::{Bed, Cgroup, Process, Resource, Shm, Signal, Spawn, Test, seccomp::Verdict};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::actor::assert_mentions;

const GIB: usize = 1 << 30;

/// Shares a frozen table whose every page starts with its number, and serves it until a message comes.
fn own_table(test: &mut Test) {
    let (mut endpoint, len) = (Endpoint::open().unwrap(), test.read());
    let mut memory = RegionMemory::new(len).unwrap();
    memory.as_mut_slice::<u64>().chunks_mut(512).zip(0..).for_each(|(page, number)| page[0] = number);
    let region = endpoint.share_region(memory, Access::Frozen).unwrap();
    test.say(endpoint.address());
    test.say(region.key());
    endpoint.recv_vec(Source::Any, 0).unwrap();
}

fn open_table(test: &mut Test) -> (Endpoint, RemoteRegion) {
    let mut endpoint = Endpoint::open().unwrap();
    let owner = endpoint.connect(&test.read()).unwrap();
    let table = endpoint.open_region(&owner, test.read()).unwrap();
    (endpoint, table)
}

fn start(owner: Spawn, len: usize, reader: Spawn, read: fn(&mut Test)) -> [Process; 2] {
    let (mut owner, mut reader) = (owner.run(own_table), reader.run(read));
    owner.say(len);
    (0..2).for_each(|_| reader.say(owner.hear()));
    [owner, reader]
}

fn private_kibibytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_region_of_a_gibibyte_is_held_once_on_dockers_dev_shm() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("container").shm(Shm::Size(64 << 20)).start();
    let ranks = start(node.spawn("owner"), GIB, node.spawn("reader"), |test| {
        let (mut endpoint, table) = open_table(test);
        let words = table.view().unwrap().as_slice::<u64>().unwrap();
        assert_eq!(size_of_val(words), GIB);
        assert!(words.chunks(512).zip(0..).all(|(page, number)| page[0] == number));
        assert!(private_kibibytes() < 64 << 10, "the table was copied");
        endpoint.send(table.peer(), 0, &[]).unwrap();
    });
    ranks.into_iter().for_each(|rank| drop(rank.finish()));
}

#[test]
fn a_region_past_a_cgroups_limit_is_an_error_with_the_bytes_needed_and_free() {
    let Some(cgroup) = Cgroup::memory(64 << 20) else { return };
    let rank = Spawn::new("owner").cgroup(&cgroup).run(|_| {
        let mut endpoint = Endpoint::open().unwrap();
        let error = endpoint.create_region(128 << 20).unwrap_err().to_string();
        assert!(error.contains("cannot reserve 128 MiB") && error.contains("MiB free of a limit of 64 MiB"), "{error}");
        endpoint.create_region(16 << 20).unwrap().view().write(0, &[1_u8; 4096]).unwrap();
    });
    rank.finish();
}

#[test]
fn a_region_past_the_machines_memory_is_an_error_with_the_bytes_needed_and_free() {
    for len in [1 << 50, usize::MAX] {
        let error = RegionMemory::new(len).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::System);
        assert!(error.to_string().contains("cannot reserve") && error.to_string().contains("iB free"), "{error}");
    }
}

/// Reads the table by messages, and tells the test why.
fn read_by_messages(test: &mut Test) {
    let (mut endpoint, table) = open_table(test);
    assert_eq!(table.route(), RegionRoute::Messages);
    assert_eq!(endpoint.fetch_atomic(table.at(5 * 4096), AtomicOp::Load, 0_u64).unwrap(), 5);
    test.say(table.refusal().unwrap());
    endpoint.send(table.peer(), 0, &[]).unwrap();
}

fn assert_served_by_messages(owner: Spawn, reader: Spawn, because: &str) {
    let [owner, mut reader] = start(owner, 1 << 20, reader, read_by_messages);
    let refusal = reader.hear();
    assert!(refusal.contains(because), "{refusal}");
    [owner, reader].into_iter().for_each(|rank| drop(rank.finish()));
}

#[test]
fn messages_serve_a_region_that_can_have_no_file() {
    let no_memfd = Spawn::new("owner").seccomp(libc::SYS_memfd_create, Verdict::Fail(libc::EPERM));
    assert_served_by_messages(no_memfd, Spawn::new("reader"), "Allow memfd_create");
    let short_files = Spawn::new("owner").limit(Resource::RLIMIT_FSIZE, 64 << 10);
    assert_served_by_messages(short_files, Spawn::new("reader"), "ulimit -f");
}

#[test]
fn messages_serve_a_region_across_network_namespaces() {
    let Some(bed) = Bed::new() else { return };
    let one = bed.node("one").start();
    let other = bed.node("other").shm_of(&one).start();
    assert_served_by_messages(one.spawn("owner"), other.spawn("reader"), "another network namespace");
}

const OPENS: usize = 32;

/// Shares a region, and serves it while what `obstruct` returns is in the way. The test says when that goes.
///
/// It does not listen, so that the opens come as messages.
fn own_obstructed<T>(test: &mut Test, obstruct: fn() -> T) {
    let mut endpoint = Endpoint::with_config(nearwire::Config::from_env().unwrap().listen(false)).unwrap();
    let region = endpoint.create_region(4096).unwrap();
    let reader = endpoint.connect(&test.read()).unwrap().id();
    endpoint.establish(reader).unwrap();
    let obstacle = obstruct();
    endpoint.send_slice(reader, 1, &[region.key()]).unwrap();
    // The reader's opens come before this.
    endpoint.recv(reader, 2, &mut []).unwrap();
    while endpoint.progress() {}
    test.say("tried");
    let _kept = (test.hear() == "keep").then_some(obstacle);
    if let Err(error) = endpoint.recv(reader, 3, &mut []) {
        test.say(format_args!("{:?}", error.kind()));
    }
}

/// Starts many opens, reads nothing until the test says so, and tells it why any was not mapped.
fn open_many(test: &mut Test) {
    let mut endpoint = Endpoint::open().unwrap();
    test.say(endpoint.address());
    let (key, status) = endpoint.recv_vec_of(Source::Any, 1).unwrap();
    let owner = endpoint.peer(status.source()).unwrap();
    let regions = [(); OPENS].map(|()| endpoint.raw().open_region(&owner, key[0], 0).unwrap().0);
    let told = endpoint.start_send(&owner, 2, Vec::new());
    test.hear();
    endpoint.wait(told).unwrap().result.unwrap();
    for _ in &regions {
        endpoint.raw().wait_completion(None).unwrap().result.unwrap();
    }
    test.say(regions.iter().find_map(RemoteRegion::refusal).unwrap_or("all mapped"));
    endpoint.send(&owner, 3, &[]).unwrap();
}

/// Returns once the owner has met the obstacle.
fn start_obstructed(owner: Spawn, own: fn(&mut Test), reader: Spawn) -> [Process; 2] {
    let (mut owner, mut reader) = (owner.run(own), reader.run(open_many));
    owner.say(reader.hear());
    owner.expect("tried");
    [owner, reader]
}

/// Leaves as many descriptors in flight as this user may have, until the sockets are dropped.
fn hoard_descriptors() -> (UnixStream, UnixStream) {
    let (sockets, file) = (UnixStream::pair().unwrap(), std::fs::File::open("/").unwrap());
    let rights = [ControlMessage::ScmRights(&[file.as_raw_fd(); 100])];
    let pass = || sendmsg::<()>(sockets.0.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::empty(), None);
    assert_eq!([pass(), pass()], [Ok(1), Err(Errno::ETOOMANYREFS)]);
    sockets
}

#[test]
fn an_open_waits_for_descriptors_in_flight_until_they_land_or_the_peer_dies() {
    let start = || {
        let bed = Bed::new()?;
        let node = bed.node("node").start();
        let owner = node.spawn("owner").limit(Resource::RLIMIT_NOFILE, 64);
        let ranks = start_obstructed(owner, |test| own_obstructed(test, hoard_descriptors), node.spawn("reader"));
        Some((ranks, (node, bed)))
    };
    let Some(([mut owner, mut reader], _place)) = start() else { return };
    owner.say("release");
    assert_eq!(reader.ask("go"), "all mapped");

    let ([mut owner, mut reader], _place) = start().unwrap();
    reader.kill();
    assert_eq!(owner.ask("keep"), "Died");
    owner.finish();
}

#[test]
fn an_open_waits_for_room_in_the_control_socket() {
    fn shrink_sockets() {
        let least: libc::c_int = 1;
        for fd in 3..64 {
            // SAFETY: the kernel reads one int, and refuses what is not a socket.
            unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_SNDBUF, (&raw const least).cast(), 4) };
        }
    }
    let [mut owner, mut reader] =
        start_obstructed(Spawn::new("owner"), |test| own_obstructed(test, shrink_sockets), Spawn::new("reader"));
    owner.say("keep");
    assert_eq!(reader.ask("go"), "all mapped");
}

#[test]
fn messages_serve_a_region_whose_descriptor_has_no_room_within_the_time_out() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let owner = node.spawn("owner").limit(Resource::RLIMIT_NOFILE, 64).env("NEARWIRE_TIMEOUT", "2s");
    let mut owner = owner.run(|test| {
        let mut endpoint = Endpoint::open().unwrap();
        let region = endpoint.create_region(4096).unwrap();
        test.say(endpoint.address());
        let reader = endpoint.recv(Source::Any, 1, &mut []).unwrap().source();
        let _hoard = hoard_descriptors();
        test.say(region.key());
        endpoint.recv(reader, 2, &mut []).unwrap();
    });
    let mut reader = node.spawn("reader").run(|test| {
        let mut endpoint = Endpoint::open().unwrap();
        let owner = endpoint.connect(&test.read()).unwrap();
        endpoint.send(&owner, 1, &[]).unwrap();
        let region = endpoint.open_region(&owner, test.read()).unwrap();
        assert_mentions(region.refusal().unwrap(), &["RLIMIT_NOFILE of 64", "ulimit -n"]);
        endpoint.send(&owner, 2, &[]).unwrap();
    });
    (0..2).for_each(|_| reader.say(owner.hear()));
    [reader, owner].into_iter().for_each(|rank| drop(rank.finish()));
}

#[test]
fn a_dead_owner_fails_accesses_and_leaves_its_view_readable() {
    let [owner, mut reader] = start(Spawn::new("owner"), 1 << 20, Spawn::new("reader"), |test| {
        let (mut endpoint, table) = open_table(test);
        test.say("opened");
        test.hear();
        let unanswered = endpoint.start_get(Target::new(table.peer(), 1, 0), vec![0; 8]);
        test.say("asked");
        assert_eq!(endpoint.wait(unanswered).unwrap().result.unwrap_err().kind(), ErrorKind::Died);
        let late = endpoint.within(Duration::from_secs(5)).get(table.at(0), &mut [0_u8; 8]).unwrap_err();
        assert_eq!((late.kind(), late.peer()), (ErrorKind::Died, Some(table.peer())));
        assert_eq!(table.view().unwrap().load::<u64>(3 * 4096).unwrap(), 3);
    });
    reader.expect("opened");
    owner.stop();
    reader.say("go");
    reader.expect("asked");
    owner.signal(Signal::SIGKILL);
    reader.finish();
}
