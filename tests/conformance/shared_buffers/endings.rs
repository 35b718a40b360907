//! What is held outlives its link, and the pool gets its room back all the same.

use nearwire::{Endpoint, ErrorKind, Source};
use nearwire_testbed::{Process, Test, Trap};

use super::{LENDING, LIMIT, check, hold, lend, limited, mapped_files, scribble};
use crate::{pair::fails, pattern, sizes::MIB, ways::Way};

#[test]
fn a_reader_that_closes_gives_all_back_and_its_buffers_stay_whole() {
    pair!(
        |side| {
            let (mut end, peer) = limited(side);
            (0..4).for_each(|tag| lend(&mut end, peer, tag, MIB));
            scribble(&mut end, MIB);
            drop(end);
            assert_eq!(mapped_files("rw-s"), 0);
            side.meet_idle();
        },
        |side| {
            let (mut end, peer) = limited(side);
            let held = [0, 1, 2, 3].map(|tag| hold(&mut end, peer, tag, MIB));
            end.close().unwrap();
            side.meet_idle();
            (0..).zip(held).for_each(|(tag, buffer)| check(tag, MIB, &buffer));
            assert_eq!(mapped_files("r--s"), 0);
        },
    );
}

#[test]
fn a_reader_that_is_disconnected_while_it_computes_finds_its_buffers_whole() {
    pair!(
        on LENDING;
        |side| {
            let (mut end, peer) = limited(side);
            (0..2).for_each(|tag| lend(&mut end, peer, tag, 2 * MIB));
            end.disconnect(peer, "too slow").unwrap();
            scribble(&mut end, 2 * MIB);
            side.meet_idle();
        },
        |side| {
            let (mut end, peer) = limited(side);
            side.meet_idle();
            hold(&mut end, peer, 0, 2 * MIB);
            fails(end.recv(peer, 2, &mut []), ErrorKind::Disconnected);
            pattern::check(1, 2 * MIB, &end.recv_vec(peer, 1).unwrap().0);
        },
    );
}

#[test]
fn ten_times_as_many_readers_as_a_pool_has_files_come_and_go_holding_buffers() {
    pair!(
        on ["shm"];
        |side| {
            let mut end = limited(side).0;
            let steady = end.connect(&side.trade_idle(end.address()).parse().unwrap()).unwrap().id();
            for tag in 0..320 {
                let client = end.recv(Source::Any, 0, &mut []).unwrap().source();
                [client, steady].into_iter().for_each(|peer| lend(&mut end, peer, tag, 5000));
                fails(end.recv(client, 0, &mut []), ErrorKind::Closed);
                end.recv(steady, 1, &mut []).unwrap();
                assert!(mapped_files("rw-s") <= 3);
            }
        },
        |side| {
            let mut steady = limited(side).0;
            let address = side.trade_idle(steady.address()).parse().unwrap();
            let server = steady.connect(&address).unwrap().id();
            for tag in 0..320 {
                let mut client = Endpoint::open().unwrap();
                let peer = client.connect(&address).unwrap().id();
                client.send(peer, 0, &[]).unwrap();
                let _held = hold(&mut client, peer, tag, 5000);
                drop((client, hold(&mut steady, server, tag, 5000)));
                steady.send(server, 1, &[]).unwrap();
                assert!(mapped_files("r--s") <= 4);
            }
        },
    );
}

fn start(way: &Way, sender: fn(&mut Test), reader: fn(&mut Test)) -> [Process; 2] {
    let mut sender = way.spawn("sender").env("NEARWIRE_POOL_LIMIT", LIMIT.to_string()).run(sender);
    let mut reader = way.spawn("reader").run(reader);
    sender.say(reader.hear());
    [sender, reader]
}

/// Lends the whole pool, in two buffers.
fn lend_all(test: &mut Test) -> Endpoint {
    Trap::allow();
    let mut end = Endpoint::open().unwrap();
    let peer = end.connect(&test.read()).unwrap().id();
    assert_eq!(end.establish(peer).unwrap().kind(), Way::of_this_rank().kind);
    (0..2).for_each(|tag| lend(&mut end, peer, tag, 2 * MIB));
    test.say("sent");
    end
}

fn open_reader(test: &mut Test) -> Endpoint {
    let end = Endpoint::open().unwrap();
    test.say(end.address());
    end
}

fn hold_both(end: &mut Endpoint) -> [nearwire::SharedBuffer; 2] {
    let peer = end.probe(Source::Any, 0).unwrap().source();
    [0, 1].map(|tag| hold(end, peer, tag, 2 * MIB))
}

#[test]
fn a_reader_that_dies_gives_all_back() {
    for way in Way::chosen() {
        let [mut sender, mut reader] = start(
            way,
            |test| scribble(&mut lend_all(test), MIB),
            |test| {
                let mut end = open_reader(test);
                let _held = hold_both(&mut end);
                test.say("holding");
                test.idle()
            },
        );
        sender.expect("sent");
        reader.expect("holding");
        reader.kill();
        sender.finish();
    }
}

#[test]
fn a_sender_that_dies_leaves_its_buffers_whole_even_those_not_yet_received() {
    for way in Way::chosen() {
        let [mut sender, mut reader] = start(
            way,
            |test| {
                let _end = lend_all(test);
                test.idle()
            },
            |test| {
                let mut end = open_reader(test);
                let early = (!Way::of_this_rank().lends_buffers()).then(|| hold_both(&mut end));
                test.expect("killed");
                let held = early.unwrap_or_else(|| hold_both(&mut end));
                fails(end.recv(&end.peers()[0], 2, &mut []), ErrorKind::Died);
                drop(end);
                (0..).zip(held).for_each(|(tag, buffer)| check(tag, 2 * MIB, &buffer));
            },
        );
        sender.expect("sent");
        sender.kill();
        reader.say("killed");
        reader.finish();
    }
}
