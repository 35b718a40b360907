//! How peers share a receiver's budget, and messages a link. The endpoints take turns on one thread, so that waits and
//! round trips can be counted.

use std::time::Instant;

use nearwire::{Config, Endpoint, Peer, Request, Source, Transport};

use crate::{
    pair::all_succeed,
    pattern,
    sizes::MIB,
    ways::{patience, scaled},
};

const KIB: usize = 1 << 10;

fn open(transport: Transport) -> Endpoint {
    Endpoint::with_config(Config::new().interfaces(["lo"]).routes([transport])).unwrap()
}

fn client_of(hub: &mut Endpoint, transport: Transport) -> (Endpoint, Peer) {
    let mut client = open(transport);
    let peer = client.connect(hub.address()).unwrap();
    assert_eq!(client.within(patience()).establish(&peer).unwrap().kind().transport(), Some(transport));
    let back = hub.connect(client.address()).unwrap();
    hub.within(patience()).establish(&back).unwrap();
    (client, peer)
}

/// Makes progress on both until the first one's request has succeeded.
#[track_caller]
fn finish(end: &mut Endpoint, request: Request, other: &mut Endpoint) {
    let deadline = Instant::now() + patience();
    loop {
        if let Some(finished) = end.test(request).unwrap() {
            return drop(finished.into_bytes().unwrap());
        }
        other.progress();
        assert!(Instant::now() < deadline, "the request still waits: {:#?}", other.snapshot());
    }
}

#[test]
fn peers_that_sent_a_burst_and_make_no_more_calls_leave_credit_for_a_new_one() {
    for transport in [Transport::Shm, Transport::Tcp] {
        let (mut hub, mut idle) = (open(transport), Vec::new());
        for _ in 0..scaled(40) {
            let (mut client, peer) = client_of(&mut hub, transport);
            // Unreceived at first, so that the window grows, and then received at once, so that it is full at the end.
            let sends = [(); 128].map(|()| client.start_send(&peer, 1, vec![0; 64 * KIB]));
            finish(&mut client, sends[127], &mut hub);
            for turn in 0..256 {
                if turn >= 128 {
                    client.start_send(&peer, 1, vec![0; 64 * KIB]);
                }
                let receive = hub.start_recv_vec(Source::Any, 1);
                finish(&mut hub, receive, &mut client);
            }
            all_succeed(&mut client, 255);
            idle.push(client);

            let (mut fresh, peer) = client_of(&mut hub, transport);
            let unreceived = fresh.start_send(&peer, 2, vec![0; 64 * KIB]);
            finish(&mut fresh, unreceived, &mut hub);
            let receive = hub.start_recv_vec(Source::Any, 2);
            finish(&mut hub, receive, &mut fresh);
        }
    }
}

#[test]
fn short_messages_fill_a_long_link() {
    let mut hub = open(Transport::Tcp);
    let (mut client, peer) = client_of(&mut hub, Transport::Tcp);
    let mut round_trip = || {
        let deadline = Instant::now() + patience();
        // Each side does all that it can without hearing from the other.
        let first_to_wait = loop {
            let request = client.start_send(&peer, 1, vec![0; 64]);
            if !(0..100).any(|_| client.test(request).is_ok_and(|finished| finished.is_some())) {
                break request;
            }
            assert!(Instant::now() < deadline, "the credit has no end");
        };
        let received = std::iter::from_fn(|| (0..100).find_map(|_| hub.try_claim(Source::Any, 1).unwrap()));
        let received = Vec::from_iter(received).into_iter().map(|message| hub.decline(message).unwrap()).count();
        finish(&mut client, first_to_wait, &mut hub);
        received
    };
    // It takes two. A trip that lasts over a second may be taken for idleness, and the window then starts again.
    let first = round_trip();
    assert!((0..50).any(|_| round_trip() >= 4 * first), "the window stays near {first} messages");
}

#[test]
fn a_long_message_does_not_wait_for_a_far_longer_one() {
    const LENS: [usize; 2] = [128 * MIB, 2 * MIB];
    pair!(
        on ["shm", "shm-copy", "tcp"];
        |side| {
            let long = side.end.start_recv(side.peer, 0, vec![0; LENS[0]]);
            side.meet_idle();
            side.take(1, LENS[1]);
            assert!(side.end.test(long).unwrap().is_none(), "the longer one came first");
            pattern::check(0, LENS[0], &side.end.wait(long).unwrap().into_bytes().unwrap());
        },
        |side| {
            let payloads = [0, 1].map(|tag| (tag, pattern::make(tag, LENS[tag as usize])));
            payloads.into_iter().for_each(|(tag, bytes)| _ = side.end.start_send(side.peer, tag, bytes));
            side.meet_idle();
            all_succeed(&mut side.end, 2);
        },
    );
}
