//! Close loses nothing, says so when it must, and is never taken for a death.

use std::time::Duration;

use nearwire::{Config, Endpoint, ErrorKind, Event, Filter, Source};

use crate::{
    pair::{Side, all_succeed, fails, mentions},
    pattern,
    sizes::{KINDS, LARGE, MIB},
    ways::{Way, scaled},
};

#[test]
fn close_finishes_the_sends_that_are_in_flight() {
    pair!(
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            for (tag, len) in (0..).zip(KINDS.repeat(3)) {
                end.start_send(&peer, tag, pattern::make(tag, len));
            }
            end.close().unwrap();
        },
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            for (tag, len) in (0..).zip(KINDS.repeat(3)) {
                pattern::check(tag, len, &end.recv_vec(&peer, Filter::ANY).unwrap().0);
            }
            fails(end.recv_vec(&peer, Filter::ANY), ErrorKind::Closed);
            fails(end.send(&peer, 0, b"late"), ErrorKind::Closed);
            side.assert_route(&peer);
        },
    );
}

#[test]
fn unread_data_inbound_costs_nothing_that_was_sent() {
    pair!(
        |side| {
            for round in 0..scaled(20) as u64 {
                let (mut end, peer) = side.fresh(|config| config);
                end.send(&peer, 1, &pattern::make(round, MIB)).unwrap();
                end.send(&peer, 1, b"last").unwrap();
                end.close().unwrap();
            }
        },
        |side| {
            for round in 0..scaled(20) as u64 {
                let (mut end, peer) = side.fresh(|config| config);
                let requests = [(); 2].map(|()| end.start_recv_vec(&peer, 1));
                let ending = loop {
                    if let Err(error) = end.send(&peer, 2, &[7; 500]) {
                        break error;
                    }
                };
                assert_eq!(ending.kind(), ErrorKind::Closed, "{ending}");
                pattern::check(round, MIB, &end.wait(requests[0]).unwrap().buffer);
                assert_eq!(end.wait(requests[1]).unwrap().buffer, b"last");
                side.assert_route(&peer);
            }
        },
    );
}

#[test]
fn what_has_arrived_can_be_received_after_its_sender_has_closed() {
    pair!(
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            (0..5).for_each(|tag| end.send(&peer, tag, &pattern::make(tag, 200)).unwrap());
            drop(end);
            side.meet_idle();
        },
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            side.meet_idle();
            assert!(matches!(end.watch(None).unwrap(), Event::Arrived(found) if found == peer));
            assert!(matches!(end.watch(None).unwrap(), Event::Ended(found) if found == peer));
            assert_eq!(peer.ending().unwrap().kind(), ErrorKind::Closed);
            (0..5).rev().for_each(|tag| pattern::check(tag, 200, &end.recv_vec(&peer, tag).unwrap().0));
            fails(end.probe(&peer, Filter::ANY), ErrorKind::Closed);
            assert_eq!(end.try_probe(Source::Any, Filter::ANY).unwrap(), None);
            side.assert_route(&peer);
        },
    );
}

#[test]
fn writing_to_a_peer_that_has_closed_costs_nothing_that_it_sent() {
    pair!(
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            end.establish(&peer).unwrap();
            side.meet_idle();
            (0..4).for_each(|tag| end.send(&peer, tag, &pattern::make(tag, 1000)).unwrap());
            end.close().unwrap();
            side.meet_idle();
        },
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            end.establish(&peer).unwrap();
            side.meet_idle();
            side.meet_idle();
            let ending = std::iter::repeat_with(|| end.send(&peer, 1, b"anyone?")).find(Result::is_err);
            fails(ending.unwrap(), ErrorKind::Closed);
            (0..4).for_each(|tag| pattern::check(tag, 1000, &end.recv_vec(&peer, tag).unwrap().0));
            side.assert_route(&peer);
        },
    );
}

#[test]
fn a_receiver_that_closes_as_soon_as_it_has_the_message_fails_no_send() {
    fn lengths() -> impl Iterator<Item = usize> {
        KINDS.into_iter().cycle().take(scaled(28))
    }
    pair!(
        |side| {
            for len in lengths() {
                let (mut end, peer) = side.fresh(|config| config);
                end.send_sync(&peer, 1, &pattern::make(1, len)).unwrap();
                fails(end.recv_vec(&peer, 1), ErrorKind::Closed);
                end.close().unwrap();
            }
        },
        |side| {
            for len in lengths() {
                let (mut end, peer) = side.fresh(|config| config);
                pattern::check(1, len, &end.recv_vec(&peer, 1).unwrap().0);
                side.assert_route(&peer);
                end.close().unwrap();
            }
        },
    );
}

#[test]
fn close_does_not_wait_for_messages_to_the_endpoint_itself() {
    for (len, ending) in [(8, None), (LARGE, Some(ErrorKind::Closed))] {
        let mut end = Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap();
        let itself = end.connect(&end.address().clone()).unwrap();
        end.start_send(&itself, 1, vec![0; len]);
        assert_eq!(end.close().err().map(|error| error.kind()), ending);
    }
}

#[test]
fn close_says_so_when_a_message_was_never_taken() {
    pair!(
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            assert_eq!(end.establish(&peer).unwrap().kind(), side.way.kind);
            end.start_send(&peer, 1, vec![0; LARGE]);
            let error = fails(end.close_within(Duration::from_millis(20)), ErrorKind::TimedOut);
            assert_eq!(error.peer(), Some(peer.id()));
            side.meet_idle();
        },
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            side.meet_idle();
            assert!(end.recv_vec(&peer, 1).is_err(), "a send that failed was delivered");
        },
    );
}

#[test]
fn a_dropped_endpoint_logs_what_its_close_would_have_said() {
    let spawn = nearwire_testbed::Spawn::new("dropper").env("NEARWIRE_LOG", "warn");
    let dropper = spawn.run(|_| {
        let open = || Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap();
        let (mut origin, owner) = (open(), nearwire::SharedEndpoint::from(open()));
        owner.start_background_progress().unwrap();
        let peer = origin.connect(owner.address()).unwrap();
        let nowhere = nearwire::Target::new(&peer, 7, 0);
        origin.put_deferred(nowhere, &[1_u8]).unwrap();
        // Accesses end in order, so the put has failed by then.
        fails(origin.get(nowhere, &mut [0_u8]), ErrorKind::Denied);
        drop(origin);
    });
    let log = dropper.finish();
    assert!(log.contains("did not close cleanly"), "{log}");
}

#[test]
fn close_succeeds_if_the_peer_exits_unclosed_with_everything() {
    /// After so many answers the receiver's kernel holds an acknowledgement back, for the next one to carry.
    const EXCHANGES: usize = 40;
    for way in Way::chosen() {
        let mut receiver = way.spawn("receiver").run(|test| {
            let mut end = Endpoint::open().unwrap();
            test.say(end.address());
            for _ in 0..EXCHANGES {
                let (bytes, status) = end.recv_vec(Source::Any, 1).unwrap();
                end.send(status.source(), 1, &bytes).unwrap();
            }
            assert_eq!(end.recv_vec(Source::Any, 2).unwrap().0, b"last");
            test.hear();
            // So that a goodbye which does not wait is here, and unread.
            std::thread::sleep(Duration::from_millis(3));
            std::mem::forget(end);
        });
        let mut sender = way.spawn("sender").run(|test| {
            let mut end = Endpoint::open().unwrap();
            let peer = end.connect(&test.read()).unwrap();
            for _ in 0..EXCHANGES {
                end.send(&peer, 1, b"echo").unwrap();
                end.recv_vec(&peer, 1).unwrap();
            }
            assert_eq!(peer.route().unwrap().kind(), Way::of_this_rank().kind);
            end.send(&peer, 2, b"last").unwrap();
            test.say("closing");
            end.close().unwrap();
        });
        sender.say(receiver.hear());
        receiver.say(sender.hear());
        drop((receiver.finish(), sender.finish()));
    }
}

#[test]
fn a_send_that_waits_fails_when_its_receiver_closes() {
    pair!(
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            mentions(fails(end.send(&peer, 1, &vec![0; LARGE]), ErrorKind::Closed), &["closed its endpoint"]);
        },
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            end.probe(&peer, 1).unwrap();
            side.assert_route(&peer);
            end.close().unwrap();
        },
    );
}

#[test]
fn two_sides_that_close_on_each_others_rendezvous_sends_do_not_wait_for_ever() {
    fn send_and_close(side: &mut Side<'_>) {
        let (mut end, peer) = side.fresh(|config| config);
        end.start_send(&peer, 1, vec![0; LARGE]);
        end.probe(&peer, 1).unwrap();
        side.assert_route(&peer);
        end.progress();
        side.meet_idle();
        fails(end.close(), ErrorKind::Closed);
    }
    pair!(send_and_close, send_and_close);
}

fn cross(side: &mut Side<'_>, rounds: usize) {
    for round in 0..scaled(rounds) as u64 {
        let (mut end, peer) = side.fresh(|config| config);
        crate::cancel::dawdle(2 * round + u64::from(side.is_first), 300);
        for tag in 0..3 {
            end.start_send(&peer, tag, pattern::make(round + tag, 100));
        }
        for tag in 0..3 {
            let (bytes, status) = end.recv_vec(&peer, Filter::ANY).unwrap();
            assert_eq!(status.tag().bits(), tag);
            pattern::check(round + tag, 100, &bytes);
        }
        all_succeed(&mut end, 3);
        side.assert_route(&peer);
        assert_eq!(end.peers(), std::slice::from_ref(&peer));
        end.close().unwrap();
        assert_eq!(peer.ending().unwrap().kind(), ErrorKind::Closed, "{:?}", peer.ending());
    }
}

#[test]
fn crossed_dials_make_one_link_and_keep_the_order() {
    pair!(|side| cross(side, 50), |side| cross(side, 50));
}

#[test]
#[ignore = "slow: `.ci/run long-runs` runs it"]
fn thousands_of_crossed_dials_lose_nothing_and_show_no_false_death() {
    pair!(|side| cross(side, 2000), |side| cross(side, 2000));
}
