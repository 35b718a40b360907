//! A shared buffer is an ordinary tagged message.

use std::io::IoSliceMut;

use nearwire::{Endpoint, ErrorKind, Filter, Source, Tag};

use super::{LENDING, SOON, check, filled, hold, lend, limited, mapped_files, scribble};
use crate::{
    pair::{Side, fails},
    pattern,
    sizes::MIB,
};

const SIZES: [usize; 8] = [0, 1, 33, 4096, 4097, 70_000, MIB + 1, 3 * MIB];

#[test]
fn every_size_arrives_in_place_or_by_copy_in_order_with_other_messages() {
    pair!(
        |side| {
            for (tag, len) in (0..).step_by(2).zip(SIZES) {
                lend(&mut side.end, side.peer, tag, len);
                side.give(tag + 1, len);
            }
        },
        |side| {
            for (tag, len) in (0..).zip(SIZES.into_iter().flat_map(|len| [len; 2])) {
                let (buffer, status) = side.end.recv_buffer(Source::Any, Filter::ANY).unwrap();
                assert_eq!(
                    (status.tag().bits(), buffer.is_in_place()),
                    (tag, tag % 2 == 0 && side.way.lends_buffers())
                );
                pattern::check(tag, len, &buffer);
            }
            assert_eq!((mapped_files("r--s"), mapped_files("rw-s")), (side.way.lends_buffers().into(), 0));
        },
    );
}

#[test]
fn every_kind_of_receive_gets_its_bytes_whether_it_comes_first_or_last() {
    const LEN: usize = 2 * MIB + 8;
    pair!(
        |side| {
            let (mut end, peer) = limited(side);
            side.meet_idle();
            (0..10).for_each(|tag| lend(&mut end, peer, tag, LEN));
            scribble(&mut end, LEN);
        },
        |side| {
            let (mut end, peer) = limited(side);
            let (posted, posted_vec) = (end.start_recv_buffer(peer, 0), end.start_recv_vec(peer, 1));
            side.meet_idle();
            check(0, LEN, &end.wait(posted).unwrap().take_shared().unwrap());
            pattern::check(1, LEN, &end.wait(posted_vec).unwrap().buffer);
            let mut room = vec![0; LEN];
            end.recv(peer, 2, &mut room).unwrap();
            pattern::check(2, LEN, &room);
            assert_eq!(end.probe(peer, 3).unwrap().len(), LEN);
            pattern::check(3, LEN, &end.recv_vec(peer, 3).unwrap().0);
            pattern::check(4, LEN, bytemuck::cast_slice(&end.recv_vec_of::<u64>(peer, 4).unwrap().0));
            let (head, tail) = room.split_at_mut(MIB + 5);
            end.recv_vectored(peer, 5, &mut [IoSliceMut::new(head), IoSliceMut::new(tail)]).unwrap();
            pattern::check(5, LEN, &room);
            fails(end.recv(peer, 6, &mut room[..100]), ErrorKind::Truncated);
            pattern::check(6, 100, &room[..100]);
            let message = end.claim(peer, 7).unwrap();
            check(7, LEN, &end.recv_claimed_buffer(message).unwrap().0);
            end.scope(|scope| scope.recv(peer, 8, &mut room)).unwrap();
            pattern::check(8, LEN, &room);
            assert_eq!(hold(&mut end, peer, 9, LEN).as_slice::<u64>().len(), LEN / 8);
            assert!(end.recv(peer, 10, &mut []).is_err_and(|error| error.kind() == ErrorKind::Closed));
        },
    );
}

#[test]
fn one_buffer_goes_to_many_and_a_peer_that_has_gone_keeps_it_from_no_other() {
    const LEN: usize = 3 * MIB;
    pair!(
        |side| {
            let peers = [(); 4].map(|()| side.trade("").parse().unwrap()).map(|at| side.end.connect(&at).unwrap());
            peers.iter().for_each(|peer| drop(side.end.establish(peer).unwrap()));
            side.meet();
            fails(side.end.recv(&peers[0], 0, &mut []), ErrorKind::Closed);
            let buffer = filled(&mut side.end, 1, LEN);
            let error =
                fails(side.end.send_buffer_to_all(&peers, Tag::new(1).with_data(9), &buffer), ErrorKind::Closed);
            assert_eq!(error.peer(), Some(peers[0].id()));
            assert_eq!(side.end.snapshot().pool_bytes, LEN as u64);
        },
        |side| {
            let [gone, readers @ ..] = [(); 4].map(|()| Endpoint::open().unwrap());
            [&gone].into_iter().chain(&readers).for_each(|end| drop(side.trade(end.address())));
            side.meet();
            drop(gone);
            // The last first, so that none waits for another.
            for mut reader in readers.into_iter().rev() {
                let (buffer, status) = reader.recv_buffer(Source::Any, 1).unwrap();
                check(1, LEN, &buffer);
                assert_eq!(status.tag().data(), Some(9));
            }
        },
    );
}

#[test]
fn a_buffer_that_was_received_or_is_from_another_pool_can_be_sent_on() {
    pair!(
        |side| {
            lend(&mut side.end, side.peer, 1, MIB);
            let mut short = Endpoint::open().unwrap().take_buffer(MIB).unwrap();
            pattern::fill(2, &mut short);
            short.truncate(5000);
            side.end.send_buffer(side.peer, 2, &short.freeze()).unwrap();
            side.take(1, MIB);
        },
        |side| {
            let buffer = hold(&mut side.end, side.peer, 1, MIB);
            side.take(2, 5000);
            side.end.send_buffer(side.peer, 1, &buffer).unwrap();
        },
    );
}

#[test]
fn a_send_that_cannot_be_lent_is_withdrawn_at_its_deadline() {
    pair!(
        |side| {
            let buffer = filled(&mut side.end, 1, 2 * MIB);
            let sent = side.end.within(SOON).send_buffer_to_all([side.peer; 2], 1, &buffer);
            if !side.way.lends_buffers() {
                fails(sent, ErrorKind::TimedOut);
            }
            side.give(2, 8);
        },
        |side| {
            side.take(2, 8);
            assert_eq!(side.end.discard(side.peer, 1).unwrap(), if side.way.lends_buffers() { 2 } else { 0 });
        },
    );
}

#[test]
fn past_the_most_loans_buffers_are_copied_and_stay_in_order() {
    const MOST_LOANS: u64 = 504;
    fn lend_many(side: &mut Side<'_>) {
        (0..10 * MOST_LOANS).for_each(|tag| lend(&mut side.end, side.peer, tag, 100));
        side.meet();
        lend(&mut side.end, side.peer, 0, 100);
    }
    pair!(on LENDING; lend_many, |side| {
        let held = Vec::from_iter((0..10 * MOST_LOANS).map(|_| side.end.recv_buffer(side.peer, Filter::ANY).unwrap().0));
        for (tag, buffer) in (0..).zip(held) {
            pattern::check(tag, 100, &buffer);
            assert_eq!(buffer.is_in_place(), tag < MOST_LOANS);
        }
        side.meet();
        hold(&mut side.end, side.peer, 0, 100);
    });
}

#[test]
fn a_long_copy_goes_to_warm_memory_within_the_receive_limit() {
    pair!(
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            (0..4).for_each(|tag| end.send(&peer, tag, &pattern::make(tag, 2 * MIB - tag as usize)).unwrap());
            fails(end.send(&peer, 4, &vec![0; 3 * MIB]), ErrorKind::Declined);
        },
        |side| {
            let (mut end, peer) = side.fresh(|config| config.recv_limit(2 * MIB));
            let mut receive = |tag| {
                let (buffer, _) = end.recv_buffer(&peer, tag).unwrap();
                pattern::check(tag, 2 * MIB - tag as usize, &buffer);
                buffer
            };
            let held = receive(0);
            let places = [1, 2, 3].map(|tag| receive(tag).as_ptr());
            assert!(places == [places[0]; 3] && places[0] != held.as_ptr());
            assert_eq!(end.snapshot().recv_buffer_bytes, 4 * MIB as u64);
            fails(end.recv_buffer(&peer, 4), ErrorKind::TooLarge);
            pattern::check(0, 2 * MIB, &held);
        },
    );
}
