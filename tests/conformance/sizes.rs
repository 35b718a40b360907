//! Right bytes at every length, into every shape of buffer.

use std::io::{IoSlice, IoSliceMut};

use nearwire::{ErrorKind, Filter, RouteKind};

use crate::{
    pair::{Side, fails, mentions},
    pattern,
};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// Longer than any route sends eagerly.
pub const LARGE: usize = MIB + 4321;
/// One length for each way in which a payload can travel.
pub const KINDS: [usize; 7] = [0, 8, 700, 9 * KIB, 60 * KIB, 300 * KIB, LARGE];
const UNTOUCHED: u8 = 0xa5;

/// Each length at which the protocol or a link changes its ways, and one byte either side, with a tag for each.
fn edges() -> impl DoubleEndedIterator<Item = (u64, usize)> {
    [1, 32, 64, KIB, 1408, 2 * KIB, 4 * KIB, 16 * KIB, 32 * KIB, 64 * KIB, 128 * KIB, 256 * KIB, MIB, 4 * MIB]
        .into_iter()
        .flat_map(|edge| [edge - 1, edge, edge + 1])
        .map(|len| (len as u64, len))
}

#[test]
fn every_threshold_reaches_a_receive_that_waits() {
    pair!(
        |side| {
            for (tag, len) in edges() {
                side.take(0, 0);
                side.give(tag, len);
            }
        },
        |side| {
            for (tag, len) in edges() {
                let request = side.end.start_recv(side.peer, tag, vec![UNTOUCHED; len + 64]);
                side.give(0, 0);
                let finished = side.end.wait(request).unwrap();
                assert_eq!(finished.result.unwrap().len(), len);
                pattern::check(tag, len, &finished.buffer[..len]);
                assert_eq!(finished.buffer[len..], [UNTOUCHED; 64], "bytes past the message were written");
            }
        },
    );
}

#[test]
fn every_threshold_waits_for_its_receive_and_the_last_can_be_taken_first() {
    pair!(
        |side| {
            let start = |(tag, len)| side.end.start_send(side.peer, tag, pattern::make(tag, len));
            for request in edges().map(start).collect::<Vec<_>>() {
                side.end.wait(request).unwrap().result.unwrap();
            }
        },
        |side| edges().rev().for_each(|(tag, len)| side.take(tag, len)),
    );
}

#[test]
fn every_threshold_arrives_in_a_new_vector() {
    pair!(|side| edges().for_each(|(tag, len)| side.give(tag, len)), |side| {
        for (tag, len) in edges() {
            let (bytes, status) = side.end.recv_vec(side.peer, Filter::ANY).unwrap();
            assert_eq!((status.tag().bits(), status.len(), status.is_empty()), (tag, len, len == 0));
            pattern::check(tag, len, &bytes);
        }
    });
}

#[test]
fn long_messages_cross_in_both_directions_at_once() {
    fn exchange(side: &mut Side<'_>) {
        let len = 64 * MIB - usize::from(side.is_first);
        let outgoing = pattern::make(u64::from(side.is_first), len);
        let request = side.end.start_send(side.peer, u64::from(side.is_first), outgoing);
        side.take(u64::from(!side.is_first), 64 * MIB - usize::from(!side.is_first));
        side.end.wait(request).unwrap().result.unwrap();
    }
    pair!(exchange, exchange);
}

#[test]
fn a_short_buffer_fails_that_receive_alone_and_reports_the_full_length() {
    /// The message's length, the room for it, and whether the receive comes first.
    fn cases() -> impl Iterator<Item = (usize, usize, bool)> {
        let rooms = |len: usize| [0, 1, len / 2, len - 1].map(|room| [(len, room, true), (len, room, false)]);
        KINDS[1..].iter().copied().flat_map(rooms).flatten()
    }
    pair!(
        |side| {
            for (len, ..) in cases() {
                side.take(0, 0);
                side.give(1, len);
                side.give(2, 100);
            }
        },
        |side| {
            for (len, room, is_posted) in cases() {
                if !is_posted {
                    side.give(0, 0);
                    side.end.probe(side.peer, 1).unwrap();
                }
                let mut buffer = vec![UNTOUCHED; room + 64];
                let result = side.end.scope(|scope| {
                    scope.recv(side.peer, 1, &mut buffer[..room])?;
                    is_posted.then(|| scope.send(side.peer, 0, &[])).transpose()
                });
                let error = fails(result, ErrorKind::Truncated);
                let status = error.status().unwrap();
                assert_eq!((status.len(), status.tag().bits(), error.peer()), (len, 1, Some(side.peer)));
                mentions(error, &[&format!("{len} bytes"), &format!("only {room}")]);
                pattern::check(1, room, &buffer[..room]);
                assert_eq!(buffer[room..], [UNTOUCHED; 64], "bytes past the buffer were written");
                side.take(2, 100);
            }
        },
    );
}

/// The message's length, and the part lengths that its sender and its receiver go round.
fn shapes() -> impl Iterator<Item = (usize, &'static [usize], &'static [usize])> {
    const CUTS: [&[usize]; 3] = [&[usize::MAX], &[0, 1, 31, 0, 1000], &[5, 70_001, 0, 4096]];
    KINDS.into_iter().flat_map(|len| CUTS.into_iter().flat_map(move |from| CUTS.map(|into| (len, from, into))))
}

/// The parts are allocated apart, so that a copy which runs from one into the next is seen.
fn cut(mut bytes: &[u8], lens: &[usize]) -> Vec<Vec<u8>> {
    let mut lens = lens.iter().cycle();
    let next = || bytes.split_off(..*lens.next().filter(|_| !bytes.is_empty())?.min(&bytes.len())).map(<[u8]>::to_vec);
    std::iter::from_fn(next).collect()
}

#[test]
fn any_gather_list_fills_any_scatter_list() {
    pair!(
        |side| {
            for (tag, (len, from, _)) in (0..).zip(shapes()) {
                let parts = cut(&pattern::make(tag, len), from);
                let parts: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
                side.end.send_vectored(side.peer, tag, &parts).unwrap();
            }
            side.give(1000, LARGE);
        },
        |side| {
            let mut scatter = |tag: u64, room, into| {
                let mut parts = cut(&vec![0; room], into);
                let mut slices: Vec<_> = parts.iter_mut().map(|part| IoSliceMut::new(part)).collect();
                let result = side.end.recv_vectored(side.peer, tag, &mut slices);
                pattern::check(tag, room, &parts.concat());
                result
            };
            for (tag, (len, _, into)) in (0..).zip(shapes()) {
                assert_eq!(scatter(tag, len, into).unwrap().len(), len);
            }
            let error = fails(scatter(1000, LARGE / 2, &[100_000]), ErrorKind::Truncated);
            assert_eq!(error.status().unwrap().len(), LARGE);
        },
    );
}

#[test]
fn an_endpoint_sends_to_itself_beside_its_other_peers() {
    pair!(
        |side| {
            let itself = side.end.connect(&side.end.address().clone()).unwrap();
            for (tag, len) in edges() {
                let request = side.end.start_send(&itself, tag, pattern::make(tag, len));
                side.take(tag, 3);
                let (bytes, status) = side.end.recv_vec(nearwire::Source::Any, tag).unwrap();
                assert_eq!(status.source(), itself.id());
                pattern::check(tag, len, &bytes);
                side.end.wait(request).unwrap().result.unwrap();
            }
            assert_eq!(itself.route().unwrap().kind(), RouteKind::Loopback);
            let long: usize = edges().map(|(_, len)| len).filter(|&len| len > 64 << 10).sum();
            assert!(long > 0 && itself.counters().bytes_pulled >= long as u64, "long messages are copied once");
        },
        |side| edges().for_each(|(tag, _)| side.give(tag, 3)),
    );
}

#[test]
fn only_a_checksum_notices_bytes_that_change_on_the_way() {
    /// More than any link holds, so that a frame has been sealed and has not left when the bytes change.
    const LEN: usize = 24 * MIB;
    /// A ring takes each frame as it is sealed. So there the sender stays out, and the RTS's checksum meets a read.
    fn keep_the_sender_out(side: &mut Side) {
        if side.way.crosses_memory() {
            side.meet_idle();
        }
    }
    pair!(
        |side| {
            let mut bytes = pattern::make(1, LEN);
            let start = bytes.as_mut_ptr();
            // SAFETY: `bytes` outlives the send. Changing it is the fault under test: nobody reads it meanwhile, and
            // no reference to it is in use.
            unsafe {
                side.end.raw().send(side.peer, 1, start, LEN, 0).unwrap();
                // This follows the request for the payload, which then fills the link.
                side.take(2, 0);
                while side.end.progress() {}
                start.write_bytes(0, LEN);
            }
            side.meet_idle();
            keep_the_sender_out(side);
            side.end.raw().wait_completion(None).unwrap();
        },
        |side| {
            side.end.probe(side.peer, 1).unwrap();
            let request = side.end.start_recv_vec(side.peer, 1);
            side.end.start_send(side.peer, 2, Vec::new());
            side.meet_idle();
            let result = side.end.wait(request).unwrap().result;
            match side.way.name.ends_with("checksum") {
                true => mentions(fails(result, ErrorKind::Corrupt), &["checksum"]),
                false => assert_eq!(result.unwrap().len(), LEN),
            }
            keep_the_sender_out(side);
        },
    );
}
