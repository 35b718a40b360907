//! Disconnecting a peer, connecting again, and peers that come and go in numbers.

use std::{thread, time::Duration};

use nearwire::{Address, Config, Endpoint, Error, ErrorKind, Event, Filter, Peer, PeerId, SharedEndpoint, Source, Tag};

use crate::{
    pair::{Side, fails, mentions},
    pattern,
    sizes::MIB,
    tasks::{in_tokio, plain},
    ways::{patience, scaled},
};

const SOON: Duration = Duration::from_millis(20);

#[track_caller]
fn disconnected<T>(result: nearwire::Result<T>, reason: &str) -> Error {
    let error = fails(result, ErrorKind::Disconnected);
    assert_eq!(error.reason(), Some(reason));
    mentions(&error, &[reason]);
    error
}

/// The next event, as the peer and how it has ended, if that is what the event is.
fn event(end: &mut Endpoint) -> (PeerId, Option<ErrorKind>) {
    match end.within(patience()).watch(None).unwrap() {
        Event::Arrived(peer) => (peer.id(), None),
        Event::Ended(peer) => (peer.id(), peer.ending().map(Error::kind)),
        other => panic!("{other:?}"),
    }
}

fn others_address(side: &mut Side<'_>) -> Address {
    side.trade_idle(side.end.address().clone()).parse().unwrap()
}

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn both_sides_learn_the_reason_and_nothing_of_the_peer_is_left() {
    fn both_events(side: &mut Side<'_>) {
        let events = [event(&mut side.end), event(&mut side.end)];
        assert_eq!(events, [(side.peer, None), (side.peer, Some(ErrorKind::Disconnected))]);
        assert!(side.end.try_watch(Filter::ANY).is_none());
    }
    pair!(
        |side| {
            side.end.probe(side.peer, 3).unwrap();
            side.give(4, 100);
            let requests =
                [side.end.start_recv(side.peer, 9, vec![0; 8]), side.end.start_send(side.peer, 9, vec![0; 2 * MIB])];
            let (open, held) = (descriptors(), side.counters().messages_held);
            side.end.disconnect(side.peer, "over quota").unwrap();
            assert_eq!((held, side.counters().messages_held, side.end.snapshot().bytes_held), (3, 0, 0));
            requests.into_iter().for_each(|it| drop(disconnected(side.end.wait(it).unwrap().result, "over quota")));
            side.end.disconnect(side.peer, "a second reason").unwrap();
            mentions(disconnected(side.end.send(side.peer, 1, b"late"), "over quota"), &["by this endpoint"]);
            both_events(side);
            while descriptors() >= open {
                side.serve_for(SOON);
            }
        },
        |side| {
            side.give(1, 8);
            side.end.send(side.peer, Tag::new(2).in_space(5), &[0; 5000]).unwrap();
            disconnected(side.end.send(side.peer, 3, &vec![0; 2 * MIB]), "over quota");
            side.take(4, 100);
            // Its envelope had come.
            disconnected(side.end.recv_vec(Source::Any, 9), "over quota");
            both_events(side);
        },
    );
}

#[test]
fn a_reason_is_cut_at_a_character_and_stays_text() {
    fn shown() -> String {
        format!(r"\u{{1b}}[2J\n{}", "é".repeat(125))
    }
    pair!(
        |side| {
            side.end.disconnect(side.peer, &format!("\x1b[2J\n{}", "é".repeat(100_000))).unwrap();
            disconnected(side.end.recv_vec(side.peer, 1), &shown());
        },
        |side| drop(disconnected(side.end.recv_vec(side.peer, 1), &shown())),
    );
}

/// The second side makes no call while its link fills, in the middle of a long message or with short ones.
#[test]
fn the_reason_passes_a_full_link() {
    const LONG: usize = 48 * MIB;
    pair!(
        |side| {
            for len in [LONG, 900] {
                let (mut end, peer) = plain(side);
                let count = if len == LONG { 1 } else { 20_000 };
                let sends: Vec<_> = (0..count).map(|_| end.start_send(peer, 1, pattern::make(1, len))).collect();
                side.meet_idle();
                side.meet_idle();
                fails(end.within(5 * SOON).probe(peer, 9), ErrorKind::TimedOut);
                end.disconnect(peer, "too slow").unwrap();
                let sent = sends.into_iter().map(|send| end.wait(send).unwrap().result).filter(Result::is_ok).count();
                assert!(sent < count);
                side.trade_idle(sent);
                side.meet_idle();
            }
        },
        |side| {
            for len in [LONG, 900] {
                let (mut end, peer) = plain(side);
                side.meet_idle();
                end.probe(peer, 1).unwrap();
                let first = end.start_recv(peer, 1, vec![0; len]);
                side.meet_idle();
                let sent: usize = side.trade_idle("").parse().unwrap();
                // Bytes that the other side never reads must not cost this side the reason.
                let _ = end.try_send(peer, 5, b"unread");
                disconnected(end.recv_vec(peer, 9), "too slow");
                assert_eq!(end.wait(first).unwrap().result.is_ok(), len != LONG);
                (1..sent).for_each(|_| pattern::check(1, len, &end.recv_vec(peer, 1).unwrap().0));
                side.meet_idle();
            }
        },
    );
}

#[test]
fn shared_and_async_endpoints_wake_those_who_wait_for_the_peer() {
    pair!(
        on ["shm", "tcp", "rdma"];
        |side| {
            let (end, peer) = plain(side);
            let end = SharedEndpoint::new(end);
            thread::scope(|scope| {
                scope.spawn(|| disconnected(end.recv_vec(peer, 1), ""));
                thread::sleep(SOON);
                end.disconnect(peer, "").unwrap();
            });
            end.close().unwrap();
            in_tokio(side, async |_, end, peer| {
                let other = end.clone();
                let waiting = tokio::spawn(async move { other.recv_vec(peer, 1).await });
                tokio::time::sleep(SOON).await;
                end.disconnect(peer, "a task").unwrap();
                disconnected(waiting.await.unwrap(), "a task");
            });
        },
        |side| {
            for reason in ["", "a task"] {
                let (mut end, peer) = plain(side);
                disconnected(end.recv_vec(peer, 1), reason);
            }
        },
    );
}

#[test]
fn a_peer_with_no_link_can_be_disconnected_and_a_strange_one_cannot() {
    let open = || Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap();
    let (mut end, other) = (open(), open());
    for address in [other.address().clone(), end.address().clone()] {
        let unused = end.connect(&address).unwrap();
        end.disconnect(&unused, "unused").unwrap();
        disconnected(end.establish(&unused), "unused");
        let used = end.connect(&address).unwrap();
        end.send(&used, 1, b"hello").unwrap();
        end.disconnect(&used, "used").unwrap();
        disconnected(end.recv_vec(&used, 1), "used");
        fails(open().disconnect(&used, "not mine"), ErrorKind::InvalidInput);
    }
}

/// Dials again while the other side makes no call, which then finds the old peer ended before the new one arrives.
fn dial_again(side: &mut Side<'_>, address: &Address) {
    let old = std::mem::replace(&mut side.peer, side.end.connect(address).unwrap().id());
    assert_ne!(old, side.peer);
    assert_eq!(side.end.establish(side.peer).unwrap().kind(), side.way.kind);
    side.meet_idle();
    side.give(7, 2 * MIB);
    side.take(8, 100);
}

fn be_dialled_again(side: &mut Side<'_>, address: &Address) {
    side.meet_idle();
    let (old, new) = (side.peer, side.end.probe(Source::Any, 7).unwrap().source());
    let events: Vec<_> = std::iter::from_fn(|| side.end.try_watch(None)).collect();
    assert!(
        matches!(&events[..], [.., Event::Ended(a), Event::Arrived(b)] if [a.id(), b.id()] == [old, new]),
        "{events:?}"
    );
    assert_eq!(side.end.connect(address).unwrap().id(), new);
    side.peer = new;
    side.take(7, 2 * MIB);
    side.give(8, 100);
}

#[test]
fn either_side_connects_again_after_a_disconnect() {
    pair!(
        |side| {
            let address = others_address(side);
            side.end.disconnect(side.peer, "first").unwrap();
            dial_again(side, &address);
            side.give(1, 8);
            side.end.disconnect(side.peer, "second").unwrap();
            be_dialled_again(side, &address);
        },
        |side| {
            let (address, first) = (others_address(side), side.peer);
            be_dialled_again(side, &address);
            disconnected(side.end.recv_vec(first, 1), "first");
            let second = side.peer;
            disconnected(side.end.recv_vec(second, 9), "second");
            dial_again(side, &address);
            pattern::check(1, 8, &side.end.recv_vec(second, 1).unwrap().0);
        },
    );
}

#[test]
fn either_side_connects_again_after_a_deadline_has_given_the_link_up() {
    fn give_up(side: &mut Side<'_>) {
        fails(side.end.within(SOON).send(side.peer, 1, &vec![0; 2 * MIB]), ErrorKind::Abandoned);
    }
    pair!(
        on ["shm", "tcp", "rdma"];
        |side| {
            let address = others_address(side);
            give_up(side);
            dial_again(side, &address);
            side.meet_idle();
            give_up(side);
            side.meet_idle();
            be_dialled_again(side, &address);
        },
        |side| {
            let (address, first) = (others_address(side), side.peer);
            be_dialled_again(side, &address);
            fails(side.end.recv_vec(first, 9), ErrorKind::Reset);
            side.meet_idle();
            side.meet_idle();
            fails(side.end.recv_vec(side.peer, 9), ErrorKind::Reset);
            dial_again(side, &address);
        },
    );
}

/// The receiver makes a call now and then, so that its one message takes far longer than the sender's grace.
#[test]
fn a_deadline_keeps_the_link_of_a_slow_receiver() {
    const LEN: usize = 64 * MIB;
    pair!(
        on ["shm", "shm-copy", "tcp"];
        |side| {
            let bytes = pattern::make(1, LEN);
            side.meet_idle();
            side.end.within(25 * SOON).send(side.peer, 1, &bytes).unwrap();
        },
        |side| {
            let receive = side.end.start_recv(side.peer, 1, vec![0; LEN]);
            side.meet_idle();
            for _ in 0..20 {
                (0..2).for_each(|_| _ = side.end.progress());
                thread::sleep(5 * SOON);
            }
            let finished = side.end.wait(receive).unwrap();
            finished.result.unwrap();
            pattern::check(1, LEN, &finished.buffer);
        },
    );
}

#[test]
fn a_burst_of_dials_and_of_disconnects_reaches_every_peer() {
    const CLIENTS: usize = 60;
    pair!(
        on ["shm", "tcp"];
        |side| {
            others_address(side);
            for round in 0..3 {
                let senders: Vec<_> = (0..CLIENTS).map(|_| side.end.recv_vec(Source::Any, 1).unwrap()).collect();
                for (number, status) in senders {
                    side.end.disconnect(status.source(), &format!("{round}: {}", number[0])).unwrap();
                }
            }
            assert_eq!(std::iter::from_fn(|| side.end.try_watch(None)).count(), 1 + 3 * 2 * CLIENTS);
        },
        |side| {
            let address = others_address(side);
            let mut clients: Vec<_> = (0..CLIENTS).map(|_| Endpoint::open().unwrap()).collect();
            for round in 0..3 {
                let mut dial = |(number, client): (usize, &mut Endpoint)| {
                    let server = client.connect(&address).unwrap();
                    (client.start_send(&server, 1, vec![number as u8]), server)
                };
                let (sends, servers): (Vec<_>, Vec<Peer>) = clients.iter_mut().enumerate().map(&mut dial).unzip();
                clients.iter_mut().zip(sends).for_each(|(client, send)| _ = client.wait(send).unwrap().result.unwrap());
                for (number, (client, server)) in clients.iter_mut().zip(&servers).enumerate() {
                    disconnected(client.recv_vec(server, 2), &format!("{round}: {number}"));
                    side.assert_route(server);
                }
            }
        },
    );
}

#[test]
fn peers_that_have_gone_leave_no_descriptor_and_no_credit_behind() {
    pair!(
        on ["shm", "tcp"];
        |side| {
            // Room for the first credit of a few peers, so that any which is not given back soon stops eager messages.
            let (mut server, _) = side.fresh(|config| config.budget(2 * MIB));
            let open = descriptors();
            for _ in 0..scaled(300) {
                let client = server.probe(Source::Any, 2).unwrap().source();
                server.disconnect(client, "next").unwrap();
            }
            while descriptors() > open {
                thread::sleep(SOON);
            }
            side.meet_idle();
        },
        |side| {
            let mut client = Endpoint::open().unwrap();
            let address = side.trade_idle(client.address()).parse().unwrap();
            for _ in 0..scaled(300) {
                let server = client.connect(&address).unwrap();
                client.send(&server, 1, &[0; 30_000]).unwrap();
                client.send(&server, 2, b"").unwrap();
                disconnected(client.recv_vec(&server, 3), "next");
            }
            side.meet_idle();
        },
    );
}

#[test]
fn the_tables_stay_bounded_with_events_unread_and_handles_held() {
    const HELD: usize = 500;
    let mut end = Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap();
    let (address, mut held) = (end.address().clone(), Vec::new());
    for number in 0..100_000 {
        let peer = end.connect(&address).unwrap();
        end.disconnect(&peer, "next").unwrap();
        held.extend((number < HELD).then_some(peer));
    }
    // An event holds its peer.
    let (known, events) = (end.peers().len(), std::iter::from_fn(|| end.try_watch(None)).count());
    assert!((8192..8200).contains(&events) && known <= 2 * (events + HELD), "{known} peers, {events} events");
    assert!(held.iter().all(|peer| end.peer(peer.id()).as_ref() == Some(peer)));
}

#[test]
fn dials_that_were_given_up_keep_few_sockets() {
    let rank = nearwire_testbed::Spawn::new("client").run(|_| {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut end = Endpoint::with_config(Config::new().interfaces(["lo"]).key("a key for the test")).unwrap();
        let (place, before) = (silent.local_addr().unwrap().to_string(), descriptors());
        for _ in 0..100 {
            fails(end.within(Duration::from_millis(2)).connect_to(&place), ErrorKind::TimedOut);
        }
        nearwire_testbed::eventually("the oldest dials end", || (1..=16).contains(&(descriptors() - before)));
    });
    rank.finish();
}
