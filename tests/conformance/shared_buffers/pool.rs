//! The pool's limit, and how buffers come back to it.

use std::{panic::catch_unwind, thread};

use nearwire::{Config, Endpoint, ErrorKind};
use nearwire_testbed::eventually;

use super::{LENDING, LIMIT, SOON, filled, hold, lend, limited, mapped_files, scribble};
use crate::{
    pair::{fails, mentions},
    pattern::{self, mix},
    sizes::MIB,
    ways::scaled,
};

#[test]
fn a_full_pool_says_who_holds_it() {
    pair!(
        |side| {
            let (mut end, peer) = limited(side);
            mentions(fails(end.take_buffer(LIMIT + 1), ErrorKind::TooLarge), &["4 MiB", "NEARWIRE_POOL_LIMIT"]);
            fails(end.take_buffer(usize::MAX), ErrorKind::TooLarge);
            let buffer = filled(&mut end, 1, 3 * MIB);
            mentions(fails(end.within(SOON).take_buffer(2 * MIB), ErrorKind::TimedOut), &["3 MiB", "no peer holds"]);
            let send = end.start_send_buffer(peer, 1, &buffer);
            drop(buffer);
            let error = fails(end.within(SOON).take_buffer(2 * MIB), ErrorKind::TimedOut);
            mentions(&error, &["NEARWIRE_POOL_LIMIT", &format!("{} holds 3 MiB", end.peer(peer).unwrap())]);
            assert_eq!(error.peer(), Some(peer));
            side.meet_idle();
            end.wait(send).unwrap().result.unwrap();
            scribble(&mut end, LIMIT);
        },
        |side| {
            let (mut end, peer) = limited(side);
            side.meet_idle();
            hold(&mut end, peer, 1, 3 * MIB);
        },
    );
}

#[test]
fn a_drop_wakes_the_lender_with_no_call_by_the_reader_and_no_call_maps_the_pool() {
    pair!(
        on LENDING;
        |side| {
            let (mut end, peer) = limited(side);
            lend(&mut end, peer, 1, LIMIT);
            side.meet_idle();
            side.meet_idle();
            fails(end.within(SOON).take_buffer(LIMIT), ErrorKind::TimedOut);
            // The pool's own upkeep would find the buffer too, a second later.
            assert!(end.arm() || end.arm());
            side.meet_idle();
            side.meet_idle();
            let mut descriptor = [nix::poll::PollFd::new(std::os::fd::AsFd::as_fd(&end), nix::poll::PollFlags::POLLIN)];
            assert_eq!(nix::poll::poll(&mut descriptor, 0_u8), Ok(1));
            scribble(&mut end, LIMIT);
            side.meet_idle();
        },
        |side| {
            let (mut end, peer) = limited(side);
            side.meet_idle();
            let buffer = hold(&mut end, peer, 1, LIMIT);
            side.meet_idle();
            side.meet_idle();
            thread::spawn(|| drop(buffer)).join().unwrap();
            side.meet_idle();
            side.meet_idle();
        },
    );
}

#[test]
fn no_buffer_is_used_again_while_it_is_held_and_none_leaks() {
    fn len(tag: u64) -> usize {
        mix(tag) as usize % [100, 20_000, MIB / 2][mix(!tag) as usize % 3]
    }
    pair!(
        |side| {
            let (mut end, peer) = limited(side);
            for tag in 0..scaled(1000) as u64 {
                lend(&mut end, peer, tag, len(tag));
                assert!(end.snapshot().pool_bytes <= LIMIT as u64);
            }
            scribble(&mut end, LIMIT);
            assert_eq!(end.peer(peer).unwrap().counters().bytes_lent, 0);
        },
        |side| {
            let (mut end, peer) = limited(side);
            let mut held = Vec::new();
            for tag in 0..scaled(1000) as u64 {
                held.push((tag, hold(&mut end, peer, tag, len(tag))));
                if held.len() == 6 {
                    let (tag, buffer) = held.swap_remove(mix(tag) as usize % 6);
                    // A clone keeps it, and a panic gives it back.
                    let clone = buffer.clone();
                    drop(buffer);
                    pattern::check(tag, len(tag), &clone);
                    assert!(catch_unwind(move || std::panic::resume_unwind(Box::new(clone))).is_err());
                }
            }
            held.drain(..).for_each(|(tag, buffer)| pattern::check(tag, len(tag), &buffer));
            fails(end.recv(peer, 0, &mut []), ErrorKind::Closed);
        },
    );
}

#[test]
fn a_buffer_that_is_refused_or_forgotten_does_no_harm() {
    pair!(
        on LENDING;
        |side| {
            let (mut end, peer) = limited(side);
            (1..4).for_each(|tag| lend(&mut end, peer, tag, MIB));
            std::mem::forget(end.take_buffer(MIB).unwrap());
            let _both = [(); 2].map(|()| end.take_buffer(MIB).unwrap());
            mentions(fails(end.within(SOON).take_buffer(1), ErrorKind::TimedOut), &["holds 1 MiB"]);
        },
        |side| {
            let (mut end, peer) = limited(side);
            std::mem::forget(hold(&mut end, peer, 3, MIB));
            let message = end.claim(peer, 1).unwrap();
            end.decline(message).unwrap();
            assert_eq!(end.discard(peer, 2).unwrap(), 1);
            fails(end.recv(peer, 0, &mut []), ErrorKind::Closed);
        },
    );
}

#[test]
fn idle_memory_goes_back_with_no_call_and_readers_unmap_it() {
    fn shared_kibibytes() -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        status.split("RssShmem:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }
    pair!(
        on ["shm"];
        |side| {
            lend(&mut side.end, side.peer, 1, 32 * MIB);
            side.give(2, 2 * MIB);
            assert!(shared_kibibytes() >= 32 << 10);
            eventually("the pool is empty", || side.end.snapshot().pool_bytes == 0 && mapped_files("rw-s") == 0);
            side.meet_idle();
        },
        |side| {
            hold(&mut side.end, side.peer, 1, 32 * MIB);
            side.end.recv_buffer(side.peer, 2).unwrap();
            side.meet_idle();
            assert!(shared_kibibytes() < 4 << 10);
            eventually("no memory is warm", || side.end.snapshot().recv_buffer_bytes == 0);
            side.await_state(|_| mapped_files("r--s") == 0);
        },
    );
}

#[test]
fn slots_of_another_length_make_room_and_a_like_one_is_used_again() {
    let mut end = Endpoint::with_config(Config::new().interfaces(["lo"]).pool_limit(LIMIT)).unwrap();
    let mut take = |len| (end.within(SOON).take_buffer(len).unwrap().as_ptr(), end.snapshot().pool_bytes as usize);
    let (first, _) = take(3 * MIB);
    assert_eq!(take(3 * MIB - 100_000), (first, 3 * MIB));
    assert_eq!([MIB, 2 * MIB, LIMIT].map(|len| take(len).1), [LIMIT, 3 * MIB, LIMIT]);
}
