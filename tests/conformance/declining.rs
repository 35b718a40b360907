//! Messages that their receiver does not want or cannot hold, and the copies that a sender keeps for it.

use nearwire::{Endpoint, ErrorKind, Filter, Source, Tag};

use crate::{
    pair::{fails, mentions},
    pattern,
    sizes::{LARGE, MIB},
};

#[test]
fn a_refused_message_fails_its_waiting_sender_and_no_other() {
    pair!(
        |side| {
            mentions(
                fails(side.end.send(side.peer, 1, &vec![0; LARGE]), ErrorKind::Declined),
                &["declined", "tag 0x1"],
            );
            fails(side.end.send_sync(side.peer, 1, b"short"), ErrorKind::Declined);
            side.give(1, 8);
            side.give(1, LARGE);
        },
        |side| {
            for _ in 0..3 {
                let message = side.end.claim(side.peer, 1).unwrap();
                side.end.decline(message).unwrap();
            }
            side.take(1, LARGE);
            assert_eq!(side.end.snapshot().messages_held + side.end.snapshot().bytes_held, 0);
        },
    );
}

#[test]
fn a_discard_takes_only_what_its_source_and_filter_accept() {
    pair!(
        |side| {
            let unwanted = Tag::new(5).in_space(2);
            (0..1000).for_each(|_| side.end.send(side.peer, unwanted, &[0; 100]).unwrap());
            let long = side.end.start_send(side.peer, unwanted, vec![0; LARGE]);
            side.give(5, 100);
            fails(side.end.wait(long).unwrap().result, ErrorKind::Declined);
        },
        |side| {
            let me = side.end.connect(&side.end.address().clone()).unwrap();
            side.end.send(&me, Tag::new(5).in_space(2), b"mine").unwrap();
            side.await_state(|it| it.messages_held == 1003);
            assert_eq!(side.end.discard(side.peer, Filter::space(2)).unwrap(), 1001);
            side.take(5, 100);
            assert_eq!(side.end.discard(Source::Any, Filter::ANY).unwrap(), 1);
            assert_eq!(side.end.snapshot().messages_held + side.end.snapshot().bytes_held, 0);
        },
    );
}

#[test]
fn an_allocating_receive_over_the_limit_fails_on_both_sides() {
    pair!(
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            for _ in 0..3 {
                let error = fails(end.send(&peer, 1, &vec![0; 2 * MIB]), ErrorKind::Declined);
                mentions(error, &["2097152 bytes", "NEARWIRE_RECV_LIMIT"]);
            }
            [1001, 1000, 2 * MIB].into_iter().for_each(|len| end.send(&peer, 1, &pattern::make(1, len)).unwrap());
            side.assert_route(&peer);
        },
        |side| {
            let (mut end, peer) = side.fresh(|config| config.recv_limit(1000));
            let error = fails(end.recv_vec(&peer, 1), ErrorKind::TooLarge);
            assert_eq!(error.status().map(|status| status.len()), Some(2 * MIB));
            fails(end.recv_vec_of::<f32>(&peer, 1), ErrorKind::TooLarge);
            let message = end.claim(&peer, 1).unwrap();
            fails(end.recv_claimed_vec(message), ErrorKind::TooLarge);
            fails(end.recv_vec(&peer, 1), ErrorKind::TooLarge);
            pattern::check(1, 1000, &end.recv_vec(&peer, 1).unwrap().0);
            // The limit is on what nearwire allocates.
            let mut buffer = vec![0; 2 * MIB];
            end.recv(&peer, 1, &mut buffer).unwrap();
            pattern::check(1, 2 * MIB, &buffer);
        },
    );
}

#[test]
fn try_send_pushes_back_once_its_copies_reach_their_bound() {
    const LEN: usize = Endpoint::TRY_SEND_LIMIT;
    pair!(
        on ["shm", "tcp", "rdma"];
        |side| {
            let (mut end, peer) = side.fresh(|config| config.budget(16 * MIB));
            end.establish(&peer).unwrap();
            side.assert_route(&peer);
            // A budget of 16 MiB gives one peer's copies 1 MiB.
            let mut sent = 0;
            while peer.counters().bytes_kept < MIB as u64 {
                sent += u64::from(end.try_send(&peer, 1, &pattern::make(sent, LEN)).unwrap().is_sent());
            }
            (0..1000).for_each(|_| assert!(!end.try_send(&peer, 1, &[0; LEN]).unwrap().is_sent()));
            assert!(end.snapshot().bytes_kept < (MIB + 2 * LEN) as u64);
            end.send(&peer, 2, &sent.to_le_bytes()).unwrap();
            end.until(None).wait_for(|end| (end.snapshot().bytes_kept == 0).then_some(())).unwrap();
        },
        |side| {
            let (mut end, peer) = side.fresh(|config| config.budget(MIB));
            let sent = end.recv_vec_of::<u64>(&peer, 2).unwrap().0[0];
            (0..sent).for_each(|seed| pattern::check(seed, LEN, &end.recv_vec(&peer, 1).unwrap().0));
        },
    );
}
