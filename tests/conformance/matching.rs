//! Which receive gets which message.

use std::time::Duration;

use nearwire::{ErrorKind, Filter, Source, Tag};

use crate::{
    pair::{Side, all_succeed, fails},
    pattern::{self, mix},
    sizes::{KINDS, LARGE},
    ways::scaled,
};

fn length_of(number: u64) -> usize {
    KINDS[mix(number) as usize % KINDS.len()]
}

/// Starts numbered sends of mixed lengths under one tag, all at once.
fn send_numbered(side: &mut Side<'_>) {
    let start = |number| {
        side.end.start_send(side.peer, Tag::new(5).with_data(number), pattern::make(number, length_of(number)))
    };
    for request in (0..scaled(100) as u64).map(start).collect::<Vec<_>>() {
        side.end.wait(request).unwrap().result.unwrap();
    }
}

/// Exact and wildcard receives in turn, all of which match tag 5.
fn want(side: &Side<'_>, number: u64) -> (Source, Filter) {
    let filters = [5.into(), Filter::ANY, Filter::masked(Tag::new(1), 3)];
    ([side.peer.into(), Source::Any][number as usize % 2], filters[number as usize % 3])
}

#[test]
fn messages_that_wait_keep_their_order_across_sizes() {
    pair!(send_numbered, |side| {
        for number in 0..scaled(100) as u64 {
            let (source, filter) = want(side, number);
            let (bytes, status) = side.end.recv_vec(source, filter).unwrap();
            assert_eq!(status.tag().data(), Some(number));
            pattern::check(number, length_of(number), &bytes);
        }
    });
}

#[test]
fn receives_that_wait_match_in_the_order_posted_whatever_their_wildcards() {
    pair!(
        |side| {
            side.meet();
            send_numbered(side);
        },
        |side| {
            let post = |number| {
                let (source, filter) = want(side, number);
                side.end.start_recv_vec(source, filter)
            };
            let requests: Vec<_> = (0..scaled(100) as u64).map(post).collect();
            side.meet();
            for (number, request) in (0..).zip(requests) {
                let finished = side.end.wait(request).unwrap();
                assert_eq!(finished.result.unwrap().tag().data(), Some(number));
                pattern::check(number, length_of(number), &finished.buffer);
            }
        },
    );
}

const TAGS: [Tag; 7] = [
    Tag::new(0x1234),
    Tag::new(0x1234).in_space(7).with_data(0),
    Tag::new(0xab34).with_data(u64::MAX),
    Tag::new(u64::MAX).in_space(u32::MAX),
    Tag::new(1 << 63),
    Tag::new(0),
    Tag::new(0x1234).in_space(0x17),
];

/// Each filter, and the place in `TAGS` of what it gets when they are applied in this order.
fn filters() -> [(Filter, usize); 7] {
    [
        (Tag::new(0).with_data(99).into(), 5),
        (Filter::masked(Tag::new(0xabff), 0xff00), 2),
        (Filter::masked(Tag::new(0).in_space(0x10), 0).with_space_mask(0xf0), 6),
        (Tag::new(0x1234).in_space(7).into(), 1),
        (Filter::masked(Tag::new(1 << 63), 1 << 63), 4),
        (Filter::masked(Tag::new(0x34), 0xff), 0),
        (Filter::ANY, 3),
    ]
}

#[test]
fn masks_and_spaces_select_and_data_bits_are_only_delivered() {
    pair!(
        |side| {
            for len in [4, LARGE] {
                for _ in 0..2 {
                    side.meet();
                    for (seed, tag) in (0..).zip(TAGS) {
                        side.end.start_send(side.peer, tag, pattern::make(seed, len));
                    }
                    all_succeed(&mut side.end, TAGS.len());
                }
            }
        },
        |side| {
            for len in [4, LARGE] {
                for is_posted in [true, false] {
                    if !is_posted {
                        side.meet();
                        side.end.probe(side.peer, TAGS[6]).unwrap();
                    }
                    let requests = filters().map(|(filter, place)| (side.end.start_recv_vec(side.peer, filter), place));
                    if is_posted {
                        side.meet();
                    }
                    for (request, place) in requests {
                        let finished = side.end.wait(request).unwrap();
                        assert_eq!(finished.result.unwrap().tag(), TAGS[place]);
                        pattern::check(place as u64, len, &finished.buffer);
                    }
                }
            }
        },
    );
}

#[test]
fn a_probe_leaves_the_message_and_a_claim_hides_it() {
    pair!(
        |side| {
            side.meet();
            for len in KINDS {
                for seed in 0..3 {
                    side.end.start_send(side.peer, Tag::new(1).with_data(seed), pattern::make(seed, len));
                }
                all_succeed(&mut side.end, 3);
                side.take(2, 0);
            }
        },
        |side| {
            assert_eq!(side.end.try_probe(Source::Any, Filter::ANY).unwrap(), None);
            assert!(side.end.try_claim(side.peer, Filter::ANY).unwrap().is_none());
            side.meet();
            for len in KINDS {
                let status = side.end.probe(Source::Any, Filter::ANY).unwrap();
                assert_eq!((status.source(), status.len(), status.tag().data()), (side.peer, len, Some(0)));
                assert_eq!(side.end.try_probe(side.peer, 1).unwrap(), Some(status));
                let oldest = side.end.try_claim(side.peer, 1).unwrap().unwrap();
                assert_eq!(oldest.status(), status);
                let middle = side.end.claim(Source::Any, 1).unwrap();
                pattern::check(2, len, &side.end.recv_vec(side.peer, 1).unwrap().0);
                assert_eq!(side.end.try_probe(Source::Any, Filter::ANY).unwrap(), None);
                pattern::check(1, len, &side.end.recv_claimed_vec(middle).unwrap().0);
                let mut buffer = vec![0; len];
                assert_eq!(side.end.recv_claimed(oldest, &mut buffer).unwrap(), status);
                pattern::check(0, len, &buffer);
                side.give(2, 0);
            }
        },
    );
}

#[test]
fn a_synchronous_send_ends_only_once_a_receive_has_matched() {
    pair!(
        |side| {
            for len in KINDS {
                let request = side.end.start_send_sync(side.peer, 1, pattern::make(1, len));
                side.take(2, 0);
                fails(side.end.within(Duration::from_millis(5)).wait(request), ErrorKind::TimedOut);
                side.give(3, 0);
                assert_eq!(side.end.wait(request).unwrap().result.unwrap().len(), len);
                side.end.send_sync(side.peer, 4, &pattern::make(4, len)).unwrap();
            }
        },
        |side| {
            for len in KINDS {
                side.end.probe(side.peer, 1).unwrap();
                side.give(2, 0);
                side.take(3, 0);
                side.take(1, len);
                side.take(4, len);
            }
        },
    );
}

#[test]
fn a_message_from_a_sender_not_yet_known_matches_a_later_directed_receive() {
    pair!(
        |side| {
            let address = side.trade("").parse().unwrap();
            let mut end = nearwire::Endpoint::open().unwrap();
            let peer = end.connect(&address).unwrap();
            end.send(&peer, 1, b"early").unwrap();
            side.trade(end.address());
            side.meet();
        },
        |side| {
            let mut end = nearwire::Endpoint::open().unwrap();
            side.trade(end.address());
            let address = side.trade("").parse().unwrap();
            let status = end.probe(Source::Any, 1).unwrap();
            let peer = end.connect(&address).unwrap();
            assert_eq!(end.recv_vec(&peer, 1).unwrap(), (b"early".to_vec(), status));
            side.assert_route(&peer);
            side.meet();
        },
    );
}

#[test]
fn a_directed_receive_passes_over_other_senders() {
    pair!(
        |side| {
            let mut other = nearwire::Endpoint::open().unwrap();
            let receiver = other.connect(&side.trade("").parse().unwrap()).unwrap();
            other.send(&receiver, 1, b"from another").unwrap();
            side.meet();
            side.give(1, 100);
            side.meet();
        },
        |side| {
            let request = side.end.start_recv_vec(side.peer, Filter::ANY);
            let address = side.end.address().clone();
            side.trade(address);
            let status = side.end.probe(Source::Any, 1).unwrap();
            assert_ne!(status.source(), side.peer);
            assert_eq!(side.end.try_probe(side.peer, 1).unwrap(), None);
            side.meet();
            pattern::check(1, 100, &side.end.wait(request).unwrap().buffer);
            assert_eq!(side.end.recv_vec(status.source(), 1).unwrap().0, b"from another");
            side.meet();
        },
    );
}
