//! No reader of a control socket loses a wake-up.
//!
//! Over shared memory, that socket carries both the doorbell and the descriptors of regions. A call that reads it for a
//! descriptor may find a doorbell there too.
//!
//! The receives here have no deadline of their own, because a last look at the deadline would find the message and hide
//! the fault. The ranks' deadline ends them.

use nearwire::{AtomicOp, Endpoint, PeerId, RemoteRegion};

use super::{Neighbour, connected, with_shm};
use crate::{
    cancel::dawdle,
    pair::Side,
    pattern::{self, mix},
    progress::wait_in_poll,
    ways::scaled,
};

type Call = fn(&mut Endpoint, PeerId, &RemoteRegion);

/// Each is the first call to be made after a doorbell and a descriptor have come.
const CALLS: [(&str, Call); 9] = [
    ("put", |end, _, region| end.put(region.at(0), b"x").unwrap()),
    ("get", |end, _, region| end.get(region.at(0), &mut [0_u8]).unwrap()),
    ("atomic", |end, _, region| end.atomic(region.at(8), AtomicOp::Add, &[1_u64]).unwrap()),
    ("flush", |end, peer, _| end.flush(peer).unwrap()),
    ("send", |end, peer, _| end.send(peer, IGNORED, b"x").unwrap()),
    ("try_send", |end, peer, _| assert!(end.try_send(peer, IGNORED, b"x").unwrap().is_sent())),
    ("try_probe", |end, peer, _| assert!(end.try_probe(peer, IGNORED).unwrap().is_none())),
    ("progress", |end, _, _| _ = end.progress()),
    ("arm", |end, _, _| _ = end.arm()),
];

const IGNORED: u64 = 9;
/// An endpoint stops polling an idle link only if it has several that are busier.
const BUSY_PEERS: usize = 5;

fn keep_busy(end: &mut Endpoint, neighbours: &mut [Neighbour]) {
    for _ in 0..600 {
        for neighbour in &mut *neighbours {
            neighbour.end.send(neighbour.peer, 0, &[]).unwrap();
            end.recv(neighbour.id, 0, &mut []).unwrap();
        }
        end.progress();
    }
}

#[test]
fn a_call_that_meets_a_descriptor_and_a_doorbell_on_an_idle_link_loses_no_later_message() {
    fn open_and_receive(side: &mut Side<'_>) {
        let (mut end, peer) = connected(side, with_shm);
        let mut neighbours = [(); BUSY_PEERS].map(|()| Neighbour::of(&mut end));
        let key = side.trade_idle("").parse().unwrap();
        let region = end.open_region(peer, key).unwrap();
        for (name, call) in CALLS {
            println!("{name}");
            end.send(peer, 0, &[]).unwrap();
            let key = side.trade_idle("").parse().unwrap();
            let (_second, _) = end.raw().open_region(peer, key, 0).unwrap();
            keep_busy(&mut end, &mut neighbours);
            side.meet_idle();
            // The owner sends a message, and answers the open.
            side.meet_idle();
            call(&mut end, peer, &region);
            end.recv(peer, 1, &mut []).unwrap();
            end.raw().wait_completion(None).unwrap().result.unwrap();
            side.meet_idle();
            // The owner sends another.
            side.meet_idle();
            end.recv(peer, 2, &mut []).unwrap();
        }
        end.send(peer, 0, &[]).unwrap();
    }
    fn own(side: &mut Side<'_>) {
        let (mut end, peer) = connected(side, |config| config);
        let mut regions = vec![end.create_region(4096).unwrap()];
        side.trade_idle(regions[0].key());
        for _ in CALLS {
            end.recv(peer, 0, &mut []).unwrap();
            regions.push(end.create_region(4096).unwrap());
            side.trade_idle(regions.last().unwrap().key());
            side.meet_idle();
            end.send(peer, 1, &[]).unwrap();
            (0..1000).for_each(|_| _ = end.progress());
            side.meet_idle();
            side.meet_idle();
            end.send(peer, 2, &[]).unwrap();
            side.meet_idle();
        }
        end.recv(peer, 0, &mut []).unwrap();
    }
    // Elsewhere there is no doorbell, and these calls would wait for the owner.
    pair!(on ["shm", "memfd"]; open_and_receive, own);
}

#[test]
fn no_wake_up_is_lost_while_regions_are_opened_used_and_closed_between_sleeps() {
    fn play(side: &mut Side<'_>) {
        let mut own = side.end.create_region(64).unwrap();
        let key = side.trade(own.key()).parse().unwrap();
        let (lasting, _kept) = (side.end.open_region(side.peer, key).unwrap(), own);
        own = side.end.create_region(64).unwrap();
        let mut key = side.trade(own.key()).parse().unwrap();
        let mut previous = None;
        for round in 0..scaled(300) as u64 {
            let seed = mix(2 * round + u64::from(side.is_first));
            let (_opened, _) = side.end.raw().open_region(side.peer, key, 0).unwrap();
            // The other side may open `own` until its next message has come, so it closes a round later.
            let next = side.end.create_region(64).unwrap();
            drop(previous.replace(std::mem::replace(&mut own, next)));
            if seed & 1 == 0 {
                side.end.arm();
            }
            dawdle(seed, 200);
            side.end.atomic(lasting.at(0), AtomicOp::Add, &[1_u64]).unwrap();
            side.end.raw().wait_completion(None).unwrap().result.unwrap();
            side.end.send(side.peer, nearwire::Tag::new(1).with_data(own.key()), &pattern::make(round, 8)).unwrap();
            let request = side.end.start_recv_vec(side.peer, 1);
            let finished =
                if seed & 2 == 0 { wait_in_poll(&mut side.end, request) } else { side.end.wait(request).unwrap() };
            pattern::check(round, 8, &finished.buffer);
            key = finished.result.unwrap().tag().data().unwrap();
        }
        side.meet();
    }
    pair!(on ["shm", "tcp", "rdma"]; play, play);
}
