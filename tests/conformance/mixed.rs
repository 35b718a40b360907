//! Seeded traffic in both directions at once, with every kind of call mixed, against what order alone predicts.

use std::collections::HashMap;

use nearwire::{Endpoint, ErrorKind, Filter, Finished, Request, Source, Tag};

use crate::{
    cancel::dawdle,
    pair::{Side, fails},
    pattern::{self, mix},
    sizes::KIB,
    ways::scaled,
};

const STREAMS: u64 = 3;
const WINDOW: usize = 24;

/// Spread evenly over the powers of two, up to 2 MiB, with the longest kept rare.
fn length_of(seed: u64) -> usize {
    let bits = if mix(seed ^ 1).is_multiple_of(8) { 22 } else { 17 };
    mix(seed ^ 2) as usize % (1 << (mix(seed ^ 3) % bits))
}

fn seed_of(from_first: bool, number: u64) -> u64 {
    number << 8 | u64::from(from_first) << 7
}

/// A message's tag is its stream. Receives are posted in the order of the sends, so each must get its own number.
fn tag_of(seed: u64) -> Tag {
    Tag::new(mix(seed ^ 4) % STREAMS).with_data(seed)
}

fn send(side: &mut Side<'_>, seed: u64) -> Option<Request> {
    let (bytes, tag) = (pattern::make(seed, length_of(seed)), tag_of(seed));
    match mix(seed ^ 5) % 3 {
        0 => Some(side.end.start_send_sync(side.peer, tag, bytes)),
        1 if bytes.len() <= Endpoint::TRY_SEND_LIMIT
            && side.end.try_send(side.peer, tag, &bytes).unwrap().is_sent() =>
        {
            None
        }
        _ => Some(side.end.start_send(side.peer, tag, bytes)),
    }
}

fn receive(side: &mut Side<'_>, seed: u64) -> Request {
    let source = if mix(seed ^ 6).is_multiple_of(2) { Source::Any } else { side.peer.into() };
    let filter = if mix(seed ^ 7).is_multiple_of(3) { Filter::ANY } else { tag_of(seed).into() };
    match mix(seed ^ 8) % 4 {
        0 => side.end.start_recv_vec(source, filter),
        1 => side.end.start_recv(source, filter, vec![0; length_of(seed) / 2]),
        2 => match side.end.try_claim(source, filter).unwrap() {
            Some(message) => side.end.start_recv_claimed_vec(message),
            None => side.end.start_recv_vec(source, filter),
        },
        _ => side.end.start_recv(source, filter, vec![0; length_of(seed) + KIB]),
    }
}

fn check_received(seed: u64, Finished { result, buffer, .. }: Finished) {
    let len = length_of(seed);
    let status = match buffer.len() < len {
        true => fails(result, ErrorKind::Truncated).status().unwrap(),
        false => result.unwrap(),
    };
    assert_eq!((status.tag(), status.len()), (tag_of(seed), len));
    let kept = len.min(buffer.len());
    pattern::check(seed, kept, &buffer[..kept]);
}

fn play(side: &mut Side<'_>) {
    let count = scaled(1000) as u64;
    let (mut sent, mut posted, mut sending, mut receiving) = (0, 0, 0, HashMap::new());
    let mut step = u64::from(side.is_first) << 32;
    while sent < count || posted < count || sending + receiving.len() > 0 {
        step += 1;
        let (may_send, may_post) = (sent < count && sending < WINDOW, posted < count && receiving.len() < WINDOW);
        let finished = match mix(step) % 16 {
            0..6 if may_send => {
                sending += usize::from(send(side, seed_of(side.is_first, sent)).is_some());
                sent += 1;
                None
            }
            6..12 if may_post => {
                let seed = seed_of(!side.is_first, posted);
                receiving.insert(receive(side, seed), seed);
                posted += 1;
                None
            }
            // Long enough, at times, for the other side to stop waiting and read this side's memory.
            12 if mix(!step).is_multiple_of(8) => {
                dawdle(step, 800);
                None
            }
            _ if may_send || may_post => side.end.finished().next(),
            _ => Some(side.end.wait_any().unwrap()),
        };
        let Some(mut finished) = finished else { continue };
        match receiving.remove(&finished.request) {
            Some(seed) => check_received(seed, finished),
            None => {
                finished.result.unwrap();
                // A send that has ended has no claim on its buffer.
                finished.buffer.fill(0xee);
                std::hint::black_box(finished.buffer);
                sending -= 1;
            }
        }
    }
}

#[test]
fn mixed_traffic_arrives_whole_and_in_order() {
    pair!(play, play);
}

#[test]
fn mixed_traffic_arrives_whole_and_in_order_under_a_tight_budget() {
    pair!(|spawn| spawn.env("NEARWIRE_BUDGET", "100k").env("NEARWIRE_ENVELOPES", "8"), play, play);
}
