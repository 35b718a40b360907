//! Calls, claims and the caller's buffers on an async endpoint, and what its dropped futures may leave behind.

use std::{io::IoSlice, pin::pin, sync::Arc, time::Duration};

use nearwire::{AsyncEndpoint, ErrorKind, Event, Filter, Next, Reply, Source, Target};
use nearwire_testbed::eventually;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    pair::{all_succeed, fails},
    pattern,
    sizes::MIB,
    tasks::{in_tokio, or_drop, plain, poll_once},
    threads::some_length,
    ways::scaled,
};

fn kept(end: &AsyncEndpoint) -> usize {
    end.snapshot().unwrap().bytes_kept as usize
}

#[test]
fn calls_that_are_dropped_at_random_harm_no_other_and_leave_nothing() {
    async fn serve(end: AsyncEndpoint, worker: u64) {
        for turn in 0.. {
            let Some(call) = or_drop(worker << 32 | turn, end.next_call()).await else { continue };
            let call = call.unwrap();
            let reply = if call.method % 7 == 0 { Reply::error(call.method, "no") } else { call.payload.into() };
            end.reply(call.responder, reply).unwrap();
        }
    }
    pair!(
        |side| in_tokio(side, async |side, end, _| {
            let mut workers = JoinSet::from_iter((0..8).map(|worker| serve(end.clone(), worker)));
            side.meet_idle();
            eventually("the replies are freed", || kept(&end) == 0);
            assert!(workers.try_join_next().is_none());
            side.meet_idle();
        }),
        |side| in_tokio(side, async |side, end, peer| {
            let client = |number: u32| {
                let (end, seed) = (end.clone(), u64::from(number));
                async move {
                    let bytes = pattern::make(seed, if number % 16 == 1 { 2 * MIB } else { some_length(seed) });
                    match or_drop(seed, end.call(peer, number, &bytes)).await? {
                        Err(error) => assert_eq!((error.code(), number % 7), (Some(number), 0), "{error}"),
                        Ok(reply) => assert!(reply == bytes && !number.is_multiple_of(7)),
                    }
                    Some(())
                }
            };
            let outcomes = JoinSet::from_iter((0..scaled(400) as u32).map(client)).join_all().await;
            assert!(outcomes.contains(&None) && outcomes.contains(&Some(())));
            assert_eq!(end.call(peer, 1, "last").await.unwrap(), b"last");
            eventually("the calls are freed", || kept(&end) == 0);
            (0..2).for_each(|_| side.meet_idle());
        }),
    );
}

#[test]
fn the_one_wait_gives_an_arrival_then_calls_and_messages_and_then_the_ending() {
    pair!(
        |side| in_tokio(side, async |_, end, peer| {
            let mut seen = Vec::new();
            while seen.last() != Some(&"ended") {
                seen.push(match end.wait_next(Filter::ANY).await.unwrap() {
                    Next::Event(Event::Arrived(_)) => "arrived",
                    Next::Call(call) if !call.responder.expects_reply() => "notified",
                    Next::Call(call) => end.reply(call.responder, ()).map(|()| "called").unwrap(),
                    Next::Event(Event::Message(_)) => end.recv(peer, 1, &mut []).await.map(|_| "message").unwrap(),
                    Next::Event(Event::Ended(_)) => "ended",
                    other => panic!("{other:?}"),
                });
            }
            assert_eq!(seen, ["arrived", "notified", "called", "message", "ended"]);
        }),
        |side| in_tokio(side, async |_, end, peer| {
            end.notify(peer, 1, ()).await.unwrap();
            end.call(peer, 2, ()).await.unwrap();
            assert!(end.try_send(peer, 1, b"").unwrap().is_sent());
            end.close().await.unwrap();
        }),
    );
}

#[test]
fn the_callers_buffers_are_filled_and_an_owned_one_comes_back() {
    fn model() -> Vec<f32> {
        (0..MIB).map(|place| place as f32).collect()
    }
    pair!(
        |side| in_tokio(side, async |_, end, peer| {
            let room = vec![0.0; MIB];
            let start = room.as_ptr();
            let (room, status) = end.recv_owned(peer, 1, room).await.unwrap();
            assert!(room == model() && room.as_ptr() == start && status.len() == 4 * MIB);
            assert!(end.recv_vec_of::<f32>(peer, 2).await.unwrap().0 == model());

            let mut numbers = [0_u16; 3];
            assert_eq!(end.recv_slice(peer, 3, &mut numbers).await.unwrap().len(), 4);
            assert_eq!(numbers, [7, 8, 0]);
            let mut short = [0; 3];
            let error = fails(end.recv(peer, 4, &mut short).await, ErrorKind::Truncated);
            assert_eq!((&short, error.status().unwrap().len()), (b"abc", 4));
            fails(end.recv_owned(peer, 5, vec![0_u32; 2]).await, ErrorKind::InvalidInput);
        }),
        |side| in_tokio(side, async |_, end, peer| {
            end.send_slice(peer, 1, &model()).await.unwrap();
            end.send_owned(peer, 2, nearwire::Payload::from_owner(Arc::<[f32]>::from(model()))).await.unwrap();
            end.send_slice(peer, 3, &[7_u16, 8]).await.unwrap();
            end.send_vectored(peer, 4, &[IoSlice::new(b"ab"), IoSlice::new(b"cd")]).await.unwrap();
            end.send(peer, 5, b"ragged").await.unwrap();
        }),
    );
}

#[test]
fn a_message_that_a_dropped_receive_began_to_fetch_can_be_taken_in_any_way() {
    const LEN: usize = 8 * MIB;
    pair!(
        |side| in_tokio(side, async |_, end, peer| {
            // The first prefetch of each turn is for good, and the later ones can be revoked.
            for tags in [[0, 1, 2], [5, 3, 4], [7, 8, 6]] {
                for tag in tags {
                    end.probe(peer, tag).await.unwrap();
                    assert!(poll_once(pin!(end.recv_vec(peer, tag))).await.is_none());
                }
                for tag in tags {
                    let mut room = vec![0; LEN];
                    match tag % 3 {
                        0 => room = end.recv_owned(peer, tag, room).await.unwrap().0,
                        1 => _ = end.recv_claimed(end.claim(peer, tag).await.unwrap(), &mut room).await.unwrap(),
                        _ => _ = end.recv(peer, tag, &mut room).await.unwrap(),
                    }
                    pattern::check(tag, LEN, &room);
                }
                assert_eq!(kept(&end), 0);
            }
        }),
        |side| {
            let (mut end, peer) = plain(side);
            (0..9).for_each(|tag| _ = end.start_send(peer, tag, pattern::make(tag, LEN)));
            all_succeed(&mut end, 9);
        },
    );
}

#[test]
fn a_receive_goes_on_when_the_message_before_its_own_is_claimed_or_discarded() {
    pair!(
        on ["shm-copy", "tcp"];
        |side| in_tokio(side, async |side, end, peer| {
            side.meet_idle();
            end.probe(peer, 4).await.unwrap();
            for long in [1, 3] {
                let mut receiving = tokio::spawn({
                    let end = end.clone();
                    async move { end.recv_vec(Source::Any, Filter::ANY).await.unwrap().1.tag().bits() }
                });
                assert!(timeout(Duration::from_millis(20), &mut receiving).await.is_err());
                match long {
                    1 => drop(end.recv_claimed_vec(end.try_claim(peer, long).unwrap().unwrap())),
                    _ => assert_eq!(end.discard(peer, long).unwrap(), 1),
                }
                assert_eq!(receiving.await.unwrap(), long + 1);
            }
            (0..2).for_each(|_| side.meet_idle());
        }),
        |side| {
            let (mut end, peer) = plain(side);
            let sends = [1, 2, 3, 4].map(|tag| end.start_send(peer, tag, vec![0; tag as usize % 2 * 64 * MIB]));
            end.wait(sends[3]).unwrap().result.unwrap();
            (0..2).for_each(|_| side.meet_idle());
            for long in [sends[0], sends[2]] {
                fails(end.wait(long).unwrap().result, ErrorKind::Declined);
            }
            side.meet_idle();
        },
    );
}

#[test]
fn dropped_receives_keep_a_bounded_amount_and_lose_nothing() {
    const LEN: usize = 4 * MIB;
    const COUNT: u64 = 40;
    pair!(
        on ["shm", "tcp"];
        |side| in_tokio(side, async |_, end, peer| {
            for tag in 0..COUNT {
                end.probe(peer, tag).await.unwrap();
                assert!(poll_once(pin!(end.recv_vec(peer, tag))).await.is_none());
                assert!((LEN..3 * LEN).contains(&kept(&end)), "{} bytes are kept", kept(&end));
            }
            for tag in 0..COUNT {
                pattern::check(tag, LEN, &end.recv_vec(peer, Filter::ANY).await.unwrap().0);
            }
            assert_eq!(kept(&end), 0);
        }),
        |side| {
            let (mut end, peer) = plain(side);
            (0..COUNT).for_each(|tag| _ = end.start_send(peer, tag, pattern::make(tag, LEN)));
            all_succeed(&mut end, COUNT as usize);
        },
    );
}

#[test]
fn a_peer_that_holds_dropped_sends_delays_no_other_reader_of_a_buffer() {
    pair!(
        on ["shm", "tcp"];
        |side| in_tokio(side, async |side, end, busy| {
            let (other, bytes) = (end.connect(end.address()).unwrap().id(), vec![1; 2 * MIB]);
            let at = Target::new(busy, side.trade_idle("").parse().unwrap(), 0);
            for _ in 0..5 {
                assert!(poll_once(pin!(end.put(at, &bytes))).await.is_none());
                assert!(poll_once(pin!(end.send(busy, 9, &bytes))).await.is_none());
            }
            let buffer = end.take_buffer(8).await.unwrap().freeze();
            let mut sending = pin!(end.send_buffer_to_all([busy, other], 1, &buffer));
            assert!(poll_once(sending.as_mut()).await.is_none());
            assert_eq!(end.recv_buffer(other, 1).await.unwrap().0.len(), 8);
            side.meet_idle();
            sending.await.unwrap();
        }),
        |side| {
            let (mut end, peer) = plain(side);
            let region = end.create_region(2 * MIB).unwrap();
            side.trade_idle(region.key());
            side.meet_idle();
            assert_eq!(end.recv_buffer(peer, 1).unwrap().0.len(), 8);
        },
    );
}

#[test]
fn dropped_sends_and_puts_to_a_busy_peer_keep_a_bounded_amount_and_later_ones_their_order() {
    const LEN: usize = 2 * MIB;
    pair!(
        on ["shm", "tcp"];
        |side| in_tokio(side, async |side, end, peer| {
            let (at, bytes) = (Target::new(peer, side.trade_idle("").parse().unwrap(), 0), vec![1; LEN]);
            for _ in 0..50 {
                assert!(poll_once(pin!(end.put(at, &bytes))).await.is_none());
                assert!(poll_once(pin!(end.send(peer, 9, &bytes))).await.is_none());
            }
            assert!((2 * LEN..3 * LEN).contains(&kept(&end)), "{} bytes are kept", kept(&end));
            let (mut first, mut second) = (pin!(end.send(peer, 1, b"")), pin!(end.send(peer, 2, b"")));
            assert!(poll_once(first.as_mut()).await.is_none());
            side.meet_idle();
            eventually("the dropped ones end", || kept(&end) == 0);
            assert!(poll_once(second.as_mut()).await.is_none());
            tokio::try_join!(second, first).unwrap();
        }),
        |side| {
            let (mut end, peer) = plain(side);
            let region = end.create_region(LEN).unwrap();
            side.trade_idle(region.key());
            side.meet_idle();
            end.probe(peer, 2).unwrap();
            assert_eq!([(); 2].map(|()| end.recv(peer, Filter::ANY, &mut []).unwrap().tag().bits()), [1, 2]);
        },
    );
}
