//! Work that is done piece by piece stays whole when a peer ends or the endpoint closes.

use std::time::Duration;

use nearwire::{Access, AtomicOp, ErrorKind, RegionMemory, SharedEndpoint, Target};

use super::{Neighbour, shm_only, spin_until};
use crate::{sizes::MIB, ways::patience};

#[test]
fn a_peers_ending_shows_only_after_its_accesses_have_taken_effect() {
    const LEN: usize = MIB / 2;
    let mut owner = shm_only();
    let Neighbour { mut end, id, peer } = Neighbour::of(&mut owner);
    let region = owner.create_region(LEN).unwrap();
    let target = Target::new(peer, region.key(), 0);
    let origin = std::thread::spawn(move || {
        end.within(patience()).atomic_deferred(target, AtomicOp::Add, &vec![1_u8; LEN]).unwrap();
        end.close()
    });
    spin_until("the origin to end", || {
        owner.progress();
        // A slow owner, so that the goodbye comes while the atomic is being applied.
        std::thread::sleep(Duration::from_millis(5));
        owner.peer(id).unwrap().ending().map(drop)
    });
    let mut bytes = vec![0_u8; LEN];
    region.view().read(0, &mut bytes).unwrap();
    assert!(bytes.iter().all(|&byte| byte == 1));
    origin.join().unwrap().unwrap();
}

#[test]
fn a_copy_through_a_mapping_outlives_the_regions_owner() {
    let mut end = shm_only();
    let mut owner = Neighbour::of(&mut end);
    let (region, remote) = owner.mapped_region(&mut end, 32 * MIB);
    region.view().write(32 * MIB - 1, &[7_u8]).unwrap();
    let get = end.start_get(remote.at(0), vec![0; 32 * MIB]);
    owner.end.close().unwrap();
    let finished = end.within(patience()).wait(get).unwrap();
    assert_eq!((finished.result.unwrap().len(), finished.buffer.last()), (32 * MIB, Some(&7)));
    assert_eq!(end.peer(owner.id).unwrap().ending().unwrap().kind(), ErrorKind::Closed);
}

#[test]
fn a_get_that_a_close_overtakes_never_has_another_gets_answer() {
    const GETS: u64 = 3000;
    let mut end = shm_only();
    let mut owner = Neighbour::of(&mut end);
    let mut memory = RegionMemory::new(8 * GETS as usize).unwrap();
    memory.as_mut_slice::<u64>().iter_mut().zip(0..).for_each(|(place, number)| *place = number);
    let region = owner.end.share_region(memory, Access::ReadOnly).unwrap();
    let get = |number| end.start_get(Target::new(owner.id, region.key(), 8 * number), vec![0; 8]);
    let gets: Vec<_> = (0..GETS).map(get).collect();
    let shared = SharedEndpoint::new(end);
    std::thread::scope(|scope| {
        let closing = scope.spawn(|| shared.close());
        spin_until("the close to begin", || shared.try_with(|_| ()).err());
        spin_until("the close to end", || {
            owner.end.progress();
            closing.is_finished().then_some(())
        });
    });
    for (number, get) in (0_u64..).zip(gets) {
        let finished = shared.within(patience()).wait(get).unwrap();
        assert!(finished.result.is_err() || finished.buffer == number.to_le_bytes(), "get {number}");
    }
}

#[test]
fn long_copies_to_a_peer_leave_time_for_its_requests() {
    let mut end = shm_only();
    let mut other = Neighbour::of(&mut end);
    let ((_theirs, remote), own) = (other.mapped_region(&mut end, 4 * MIB), end.create_region(8).unwrap());
    (0..2).for_each(|_| _ = end.start_put(remote.at(0), vec![1; 4 * MIB]));
    let get = other.end.start_get(Target::new(other.peer, own.key(), 0), vec![0; 8]);
    let served = (0..100).find_map(|_| {
        let put = end.within(patience()).wait_any().unwrap();
        end.start_put(remote.at(0), put.buffer);
        other.end.test(get).unwrap()
    });
    served.expect("the get is served while the puts go on").result.unwrap();
}

#[test]
fn an_interrupt_waits_for_the_end_of_a_scope() {
    let mut end = shm_only();
    let mut other = Neighbour::of(&mut end);
    other.end.send(other.peer, 2, b"2").unwrap();
    end.interrupter().interrupt();
    let (mut first, mut second) = ([0], [0]);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            std::thread::sleep(Duration::from_millis(20));
            other.end.send(other.peer, 1, b"1").unwrap();
        });
        let both = end.within(patience()).scope(|scope| {
            scope.recv(other.id, 1, &mut first)?;
            scope.recv(other.id, 2, &mut second)
        });
        both.unwrap();
    });
    assert_eq!([first, second], [*b"1", *b"2"]);
    assert_eq!(end.within(patience()).probe(other.id, 3).unwrap_err().kind(), ErrorKind::Interrupted);
}
