//! Shared buffers where memory, descriptors or addresses are short: an error or a copy, and never a signal.

use std::{fs::File, time::Duration};

use nearwire::{Endpoint, ErrorKind, Peer, SharedBuffer, Source};
use nearwire_testbed::{Bed, Cgroup, Process, Resource, Shm, Spawn, Test, seccomp::Verdict};

use crate::actor::assert_mentions;

const MIB: usize = 1 << 20;

fn connect(test: &mut Test) -> (Endpoint, Peer) {
    let mut endpoint = Endpoint::open().unwrap();
    let peer = endpoint.connect(&test.read()).unwrap();
    assert_eq!(endpoint.establish(&peer).unwrap().kind().transport(), Some(nearwire::Transport::Shm));
    (endpoint, peer)
}

fn listen(test: &mut Test) -> Endpoint {
    let endpoint = Endpoint::open().unwrap();
    test.say(endpoint.address());
    endpoint
}

fn start(sender: Spawn, send: fn(&mut Test), reader: Spawn, read: fn(&mut Test)) -> [Process; 2] {
    let (mut sender, mut reader) = (sender.run(send), reader.run(read));
    sender.say(reader.hear());
    [sender, reader]
}

fn send(endpoint: &mut Endpoint, peer: &Peer, tag: u8, len: usize) -> nearwire::Result<()> {
    let mut buffer = endpoint.within(Duration::from_millis(200)).take_buffer(len)?;
    buffer.fill(tag);
    endpoint.send_buffer(peer, u64::from(tag), &buffer.freeze())
}

fn receive(endpoint: &mut Endpoint, tag: u8) -> SharedBuffer {
    let (buffer, _) = endpoint.recv_buffer(Source::Any, u64::from(tag)).unwrap();
    assert!(buffer.chunks(4096).all(|page| page == &[tag; 4096][..page.len()]));
    buffer
}

/// Sends two buffers of the length that it is told, and serves its peer until that closes.
fn send_two(test: &mut Test) {
    let ((mut endpoint, peer), len) = (connect(test), test.read());
    [1, 2].into_iter().for_each(|tag| send(&mut endpoint, &peer, tag, len).unwrap());
    assert_eq!(endpoint.recv(&peer, 0, &mut []).unwrap_err().kind(), ErrorKind::Closed);
}

fn receive_two(test: &mut Test) {
    let mut endpoint = listen(test);
    let held = [1, 2].map(|tag| receive(&mut endpoint, tag));
    test.say(held.iter().filter(|buffer| buffer.is_in_place()).count());
}

/// Gives what the two have logged.
#[track_caller]
fn assert_in_place([mut sender, mut reader]: [Process; 2], len: usize, count: usize) -> String {
    sender.say(len);
    assert_eq!(reader.read::<usize>(), count);
    reader.finish() + &sender.finish()
}

#[test]
fn buffers_far_beyond_dockers_dev_shm_are_lent_even_to_another_user() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").shm(Shm::Size(64 << 20)).start();
    let other = bed.node("other").network_of(&node).shm_of(&node).other_user().start();
    assert_in_place(start(node.spawn("sender"), send_two, other.spawn("reader"), receive_two), 200 * MIB, 2);
}

#[test]
fn buffers_are_copied_across_network_namespaces() {
    let Some(bed) = Bed::new() else { return };
    let first = bed.node("first").shm(Shm::Size(64 << 20)).start();
    let second = bed.node("second").shm_of(&first).start();
    assert_in_place(start(first.spawn("sender"), send_two, second.spawn("reader"), receive_two), 4 * MIB, 0);
}

#[test]
fn a_pool_that_can_have_no_file_is_copied_from_and_says_why() {
    let sender = || Spawn::new("sender").env("NEARWIRE_LOG", "warn");
    for (sender, cause) in [
        (sender().limit(Resource::RLIMIT_FSIZE, 3 << 20), "ulimit -f"),
        (sender().seccomp(libc::SYS_memfd_create, Verdict::Fail(libc::EPERM)), "seccomp"),
    ] {
        let log = assert_in_place(start(sender, send_two, Spawn::new("reader"), receive_two), 4 * MIB, 0);
        assert_mentions(&log, &["shared buffers are copied", cause]);
    }
}

#[test]
fn a_reader_with_no_free_descriptor_gets_copies_and_says_why() {
    let reader = Spawn::new("reader").env("NEARWIRE_LOG", "warn").limit(Resource::RLIMIT_NOFILE, 64);
    let mut pair = start(Spawn::new("sender"), send_two, reader, |test| {
        let mut endpoint = listen(test);
        endpoint.watch(None).unwrap();
        let _all = Vec::from_iter(std::iter::from_fn(|| File::open("/").ok()));
        test.say("full");
        // The second first, so that both have been lent before the sender hears.
        let held = [2, 1].map(|tag| receive(&mut endpoint, tag));
        test.say(held.iter().filter(|buffer| buffer.is_in_place()).count());
    });
    pair[1].expect("full");
    assert_mentions(&assert_in_place(pair, 4 * MIB, 0), &["come by copy", "ulimit -n"]);
}

#[test]
fn a_pool_stops_short_of_its_cgroups_limit_and_waits_for_its_readers() {
    const LEN: usize = 24 * MIB;
    let Some(cgroup) = Cgroup::memory(128 << 20) else { return };
    let fill_the_cgroup = |test: &mut Test| {
        let (mut endpoint, peer) = connect(test);
        let error = endpoint.take_buffer(200 * MIB).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::System);
        assert_mentions(&error.to_string(), &["cannot reserve 200 MiB", "cgroup"]);
        let (count, error) = (0..).find_map(|tag| Some((tag, send(&mut endpoint, &peer, tag, LEN).err()?))).unwrap();
        assert!(error.kind() == ErrorKind::TimedOut && (3..=5).contains(&count), "after {count}: {error}");
        assert_mentions(&error.to_string(), &["cgroup", "\"reader\"", "holds"]);
        // No wait would help this one.
        assert_eq!(endpoint.take_buffer(200 * MIB).unwrap_err().kind(), ErrorKind::System);
        test.say(count);
        // Only if the memory of the others is given up.
        endpoint.take_buffer(3 * LEN).unwrap().fill(1);
    };
    let [mut sender, mut reader] =
        start(Spawn::new("sender").cgroup(&cgroup), fill_the_cgroup, Spawn::new("reader"), |test| {
            let mut endpoint = listen(test);
            (0..test.read()).for_each(|tag| drop(receive(&mut endpoint, tag)));
            test.idle()
        });
    reader.say(sender.hear());
    sender.finish();
}
