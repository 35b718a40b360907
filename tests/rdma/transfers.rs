//! Bytes that arrive right.

use memmap2::{MmapMut, MmapOptions};
use nearwire::{RegisteredBuffer, RouteKind, Source};
use nearwire_testbed::{Bed, Resource, Test};
use nix::{
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, fork},
};

use crate::rig::*;

/// Either side of what fits inline, in a packet, with the envelope, in the pools, in a chunk and in a frame.
fn sizes() -> impl Iterator<Item = usize> {
    [1, 128, 4096 - 32, 64 << 10, 128 << 10, 512 << 10].into_iter().flat_map(|at| at - 1..=at + 1).chain([16 * MIB + 1])
}

fn send_sizes(test: &mut Test) {
    let (mut endpoint, peer) = meet(test);
    let at_rest = pinned();
    sizes().for_each(|len| endpoint.send(&peer, 1, &pattern(len, len as u8)).unwrap());
    assert_eq!(pinned(), at_rest, "a registration outlived its transfer");
}

fn receive_sizes(test: &mut Test) {
    let (mut endpoint, peer) = meet(test);
    let at_rest = pinned();
    for len in sizes() {
        let mut bytes = vec![0; len];
        assert_eq!(endpoint.recv(&peer, 1, &mut bytes).unwrap().len(), len);
        check(&bytes, len as u8);
    }
    assert_eq!(pinned(), at_rest, "a registration outlived its transfer");
}

/// Runs the sizes between ranks with these limits, and says how many packets were sends rather than reads.
fn sends_for_sizes(sender_limit: u64, receiver_limit: u64) -> u64 {
    let (packets, sends) = (counter("rxe0", "rcvd_pkts"), counter("rxe0", "rdma_recvs"));
    let limited = |name, limit| rank(name).limit(Resource::RLIMIT_MEMLOCK, limit);
    let mut sender = limited("sender", sender_limit).run(send_sizes);
    let mut receiver = limited("receiver", receiver_limit).run(receive_sizes);
    introduce(&mut sender, &mut receiver);
    sender.finish();
    receiver.finish();
    assert!(counter("rxe0", "rcvd_pkts") - packets > sizes().sum::<usize>() as u64 / 4096);
    counter("rxe0", "rdma_recvs") - sends
}

#[test]
fn large_messages_are_read_and_nothing_stays_registered() {
    assert!(sends_for_sizes(8 << 20, 8 << 20) < 1000);
}

#[test]
fn a_side_that_cannot_pin_has_the_bytes_copied() {
    let only_the_pools = 340 << 10;
    assert!(sends_for_sizes(only_the_pools, 8 << 20) > 4096);
    assert!(sends_for_sizes(8 << 20, only_the_pools) > 4096);
}

#[test]
fn both_registering_and_copying_are_timed_for_messages_and_for_puts() {
    const LEN: usize = 256 << 10;
    let (sender, receiver) = pair(
        |test| {
            let ((mut endpoint, peer), mut key) = (meet(test), [0; 8]);
            endpoint.recv(&peer, 1, &mut key).unwrap();
            let region = endpoint.open_region(&peer, u64::from_le_bytes(key)).unwrap();
            for puts in [false, true] {
                let registrations = [1, 2, 3, 4, 5, 6].map(|seed| {
                    let (before, bytes) = (endpoint.snapshot().registrations, pattern(LEN, seed));
                    if puts { endpoint.put(region.at(0), &bytes) } else { endpoint.send(&peer, 1, &bytes) }.unwrap();
                    endpoint.send(&peer, 2, &[]).unwrap();
                    endpoint.recv(&peer, 2, &mut []).unwrap();
                    endpoint.snapshot().registrations - before
                });
                assert_eq!(registrations, [1, 1, 1, 0, 0, 0]);
            }
        },
        |test| {
            let ((mut endpoint, peer), mut bytes) = (meet(test), vec![0; LEN]);
            let region = endpoint.create_region(LEN).unwrap();
            endpoint.send(&peer, 1, &region.key().to_le_bytes()).unwrap();
            for (puts, seed) in [false, true].into_iter().flat_map(|puts| (1..=6).map(move |seed| (puts, seed))) {
                (!puts).then(|| endpoint.recv(&peer, 1, &mut bytes).unwrap());
                endpoint.recv(&peer, 2, &mut []).unwrap();
                puts.then(|| region.view().read(0, &mut bytes).unwrap());
                check(&bytes, seed);
                endpoint.send(&peer, 2, &[]).unwrap();
            }
        },
    );
    sender.finish();
    receiver.finish();
}

/// Maps fresh pages, at the address of the last round's.
fn map_again(address: &mut Option<usize>) -> MmapMut {
    let map = MmapOptions::new().len(3 * MIB).map_anon().unwrap();
    assert_eq!(*address.get_or_insert(map.as_ptr() as usize), map.as_ptr() as usize, "the address was not reused");
    map
}

#[test]
fn a_buffer_mapped_where_another_was_sends_and_receives_its_own_bytes() {
    let (sender, receiver) = pair(
        |test| {
            let ((mut endpoint, peer), mut address) = (meet(test), None);
            for round in 0..5 {
                let mut map = map_again(&mut address);
                fill(&mut map, round);
                endpoint.send(&peer, 1, &map).unwrap();
            }
        },
        |test| {
            let ((mut endpoint, peer), mut address) = (meet(test), None);
            for round in 0..5 {
                let mut map = map_again(&mut address);
                endpoint.recv(&peer, 1, &mut map).unwrap();
                check(&map, round);
            }
        },
    );
    sender.finish();
    receiver.finish();
}

#[test]
fn a_registered_buffer_is_pinned_once_and_until_it_is_dropped() {
    fn take_turns(test: &mut Test, sends_first: bool) {
        let (mut endpoint, peer) = meet(test);
        let at_rest = pinned();
        // The last does not fit the limit.
        for (round, len) in [(0, 2 * MIB), (4, 2 * MIB), (8, 9 * MIB)] {
            let (mut buffer, before) = (RegisteredBuffer::new(len).unwrap(), endpoint.snapshot().registrations);
            for (seed, part) in (round..).zip([0..2 * MIB, 7..70_000, 4097..MIB]) {
                if (seed % 2 == 0) == sends_first {
                    fill(&mut buffer[part.clone()], seed);
                    endpoint.send(&peer, 1, &buffer[part]).unwrap();
                } else {
                    endpoint.recv(&peer, 1, &mut buffer[part.clone()]).unwrap();
                    check(&buffer[part], seed);
                }
                let expected = if len < 8 * MIB { (true, at_rest + len / 1024) } else { (false, at_rest) };
                assert_eq!((buffer.is_registered(), pinned()), expected);
                assert!(endpoint.snapshot().registrations == before + 1 || !buffer.is_registered());
            }
            drop(buffer);
            assert_eq!(pinned(), at_rest);
        }
    }
    let (first, second) = pair(|test| take_turns(test, true), |test| take_turns(test, false));
    first.finish();
    second.finish();
}

#[test]
fn shared_buffers_stay_pinned_on_both_sides_until_their_memory_goes_back() {
    fn take_turns(test: &mut Test, sends: bool) {
        let (mut endpoint, peer) = meet(test);
        let at_rest = pinned();
        // The last is past the half of the limit that such pins may take.
        for (seed, len) in [(1, MIB), (2, MIB), (3, 5 * MIB)] {
            let buffer = if sends {
                let mut buffer = endpoint.take_buffer(len).unwrap();
                fill(&mut buffer, seed);
                let buffer = buffer.freeze();
                endpoint.send_buffer(&peer, 1, &buffer).map(|()| buffer).unwrap()
            } else {
                endpoint.recv_buffer(&peer, 1).unwrap().0
            };
            check(&buffer, seed);
            assert!(pinned() == at_rest + 1024 || len > MIB && pinned() == at_rest, "{} KiB are pinned", pinned());
            assert_eq!(endpoint.snapshot().registrations == 1, len == MIB);
        }
        nearwire_testbed::eventually("idle buffers are unpinned", || pinned() == at_rest);
    }
    let (first, second) = pair(|test| take_turns(test, true), |test| take_turns(test, false));
    first.finish();
    second.finish();
}

#[test]
fn a_flood_from_many_peers_never_finds_the_receive_queue_empty_nor_grows_the_pools() {
    const PEERS: usize = 6;
    const EACH: u8 = 100;
    let mut hub = rank("hub").run(|test| {
        let mut endpoint = open();
        let first = greet(test, &mut endpoint);
        let with_one = pinned();
        let peers: Vec<_> = [first].into_iter().chain((1..PEERS).map(|_| greet(test, &mut endpoint))).collect();
        assert_eq!(pinned(), with_one);
        test.expect("go");
        std::thread::sleep(std::time::Duration::from_millis(500)); // The senders run out of credit meanwhile.
        let mut bytes = vec![0; 10_000];
        for seed in 0..EACH {
            for peer in &peers {
                assert_eq!(peer.route().unwrap().kind(), RouteKind::Rdma);
                endpoint.recv(peer, 1, &mut bytes).unwrap();
                check(&bytes, seed);
            }
        }
    });
    let flood = |test: &mut Test| {
        let (mut endpoint, peer) = meet(test);
        (0..EACH).for_each(|seed| endpoint.send(&peer, 1, &pattern(10_000, seed)).unwrap());
    };
    let mut senders: Vec<_> = (0..PEERS).map(|_| rank("sender").run(flood)).collect();
    senders.iter_mut().for_each(|sender| introduce(&mut hub, sender));
    hub.say("go");
    hub.finish();
    senders.into_iter().for_each(|sender| drop(sender.finish()));
    assert_eq!(counter("rxe0", "send_rnr_err"), 0);
}

#[test]
fn a_forked_child_takes_nothing_from_its_parent() {
    let (parent, other) = pair(
        |test| {
            let (mut endpoint, peer) = meet(test);
            let mut buffer = RegisteredBuffer::new(MIB).unwrap();
            endpoint.recv(&peer, 1, &mut buffer).unwrap();
            assert!(buffer.is_registered());
            // SAFETY: the only other thread is the endpoint's, which is asleep.
            let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
                check(&buffer, 1);
                fill(&mut buffer, 9);
                drop((endpoint, buffer));
                std::process::exit(0);
            };
            // Written while the child may share the pages: the NIC must see the parent's copy.
            fill(&mut buffer, 2);
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
            endpoint.send(&peer, 1, &buffer).unwrap();
            endpoint.recv(&peer, 1, &mut buffer).unwrap();
            check(&buffer, 3);
        },
        |test| {
            let (mut endpoint, peer) = meet(test);
            let mut bytes = pattern(MIB, 1);
            endpoint.send(&peer, 1, &bytes).unwrap();
            endpoint.recv(&peer, 1, &mut bytes).unwrap();
            check(&bytes, 2);
            endpoint.send(&peer, 1, &pattern(MIB, 3)).unwrap();
        },
    );
    parent.finish();
    other.finish();
}

#[test]
fn one_wildcard_receive_serves_shared_memory_rdma_and_tcp() {
    const LENS: [usize; 3] = [8, 10_000, MIB];
    let bed = Bed::new().unwrap();
    let (here, with_nic, without_nic) = (bed.node("a").start(), bed.node("b").start(), bed.node("c").start());
    without_nic.inside(|| shell("mount -t tmpfs none /dev/infiniband"));
    let mut hub = limited(here.spawn("hub")).run(|test| {
        let mut endpoint = open();
        let peers = [(); 3].map(|()| greet(test, &mut endpoint));
        let routes = peers.each_ref().map(|peer| peer.route().unwrap().kind());
        assert_eq!(routes, [RouteKind::ShmFile, RouteKind::Rdma, RouteKind::Tcp]);
        peers.iter().for_each(|peer| endpoint.send(peer, 1, &[]).unwrap());
        let (mut bytes, mut counts) = (vec![0; MIB], [0; 3]);
        for _ in 0..3 * 12 {
            let status = endpoint.recv(Source::Any, 2, &mut bytes).unwrap();
            let count = &mut counts[peers.iter().position(|peer| peer.id() == status.source()).unwrap()];
            assert_eq!(status.len(), LENS[*count % 3]);
            check(&bytes[..status.len()], *count as u8);
            *count += 1;
        }
    });
    let spoke = |test: &mut Test| {
        let mut endpoint = open();
        let hub = greet(test, &mut endpoint);
        endpoint.recv(&hub, 1, &mut []).unwrap();
        (0..12).for_each(|count| endpoint.send(&hub, 2, &pattern(LENS[count % 3], count as u8)).unwrap());
    };
    let mut spokes = [&here, &with_nic, &without_nic]
        .map(|node| limited(node.spawn("spoke")).env("NEARWIRE_RDMA_DEVICE", "").run(spoke));
    spokes.iter_mut().for_each(|spoke| introduce(&mut hub, spoke));
    hub.finish();
    spokes.into_iter().for_each(|spoke| drop(spoke.finish()));
}
