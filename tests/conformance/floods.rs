//! A sender that outruns its receiver costs that receiver a bounded amount of memory.

use std::time::Duration;

use nearwire::{ErrorKind, Filter, Tag};

use crate::{
    pair::{Side, all_succeed, fails},
    pattern,
    sizes::{KIB, KINDS, MIB},
    ways::scaled,
};

const LAST: u64 = u64::MAX;

/// Heap and stacks, without shared memory or code.
///
/// `RssAnon` would also count the code that qemu-user translates, which grows by whole huge pages.
fn private_memory() -> usize {
    // Newer versions of qemu-user make up the contents of `/proc/self/smaps`.
    let mappings = std::fs::read_to_string("/proc/thread-self/smaps").unwrap();
    let (mut total, mut is_code) = (0, false);
    for line in mappings.lines() {
        let mut words = line.split_whitespace();
        match (words.next(), words.next()) {
            (Some("Anonymous:"), Some(size)) if !is_code => total += size.parse::<usize>().unwrap() * KIB,
            (Some(range), Some(permissions)) if !range.ends_with(':') => is_code = permissions.contains('x'),
            _ => {}
        }
    }
    assert!(total > 0, "no private memory in:\n{mappings}");
    total
}

fn flood(side: &mut Side<'_>, count: usize, length_of: fn(u64) -> usize) {
    for number in 0..count as u64 {
        side.end.start_send(side.peer, Tag::new(1).with_data(number), pattern::make(number, length_of(number)));
    }
    side.end.start_send(side.peer, LAST, Vec::new());
}

fn drain(side: &mut Side<'_>, count: usize, length_of: fn(u64) -> usize) {
    for number in 0..count as u64 {
        let (bytes, status) = side.end.recv_vec(side.peer, 1).unwrap();
        assert_eq!(status.tag().data(), Some(number));
        pattern::check(number, length_of(number), &bytes);
    }
}

#[test]
fn payloads_past_the_budget_stay_with_their_sender_and_the_last_message_still_arrives() {
    const LEN: usize = 30 * KIB;
    pair!(
        |spawn| spawn.env("NEARWIRE_BUDGET", "1M"),
        |side| {
            // The second flood shows that the budget has come back.
            for _ in 0..2 {
                flood(side, scaled(600), |_| LEN);
                all_succeed(&mut side.end, scaled(600) + 1);
                side.meet();
            }
        },
        |side| {
            for _ in 0..2 {
                let before = private_memory();
                side.take(LAST, 0);
                let (snapshot, growth) = (side.end.snapshot(), private_memory().saturating_sub(before));
                assert_eq!(snapshot.messages_held, scaled(600) as u64);
                assert!((MIB / 2..=MIB).contains(&(snapshot.bytes_held as usize)), "it holds {}", snapshot.bytes_held);
                assert!(growth < 3 * MIB, "the receiver grew by {growth} bytes");
                drain(side, scaled(600), |_| LEN);
                assert_eq!(side.end.snapshot().bytes_held, 0);
                side.meet();
            }
        },
    );
}

#[test]
fn the_cap_on_envelopes_pushes_back_and_lets_go() {
    const CAP: u64 = 1500;
    const ON_THEIR_WAY: u64 = 1024;
    const COUNT: usize = 4000;
    pair!(
        |spawn| spawn.env("NEARWIRE_ENVELOPES", CAP.to_string()),
        |side| {
            flood(side, COUNT, |_| 8);
            side.meet();
            assert!(side.counters().messages_sent <= CAP + ON_THEIR_WAY);
            // A send that waits for credit is withdrawn at once, and traffic the other way goes on.
            fails(side.end.within(Duration::from_millis(5)).send(side.peer, 2, b"late"), ErrorKind::TimedOut);
            assert!(!side.end.try_send(side.peer, 2, b"late").unwrap().is_sent());
            side.take(3, MIB);
            all_succeed(&mut side.end, COUNT + 1);
        },
        |side| {
            while side.counters().messages_held < CAP {
                side.serve_for(Duration::from_millis(1));
            }
            side.serve_for(Duration::from_millis(50));
            side.meet();
            side.end.send_sync(side.peer, 3, &pattern::make(3, MIB)).unwrap();
            assert!(side.counters().messages_held <= CAP + ON_THEIR_WAY);
            drain(side, COUNT, |_| 8);
            assert_eq!(side.end.recv_vec(side.peer, Filter::ANY).unwrap().1.tag().bits(), LAST);
        },
    );
}

#[test]
fn the_smallest_limits_are_slow_and_still_right() {
    fn length_of(number: u64) -> usize {
        KINDS[number as usize % KINDS.len()]
    }
    fn exchange(side: &mut Side<'_>) {
        flood(side, 30, length_of);
        drain(side, 30, length_of);
        side.take(LAST, 0);
        all_succeed(&mut side.end, 31);
    }
    pair!(|spawn| spawn.env("NEARWIRE_BUDGET", "0").env("NEARWIRE_ENVELOPES", "1"), exchange, exchange);
    pair!(|spawn| spawn.env("NEARWIRE_BUDGET", "5k").env("NEARWIRE_ENVELOPES", "3"), exchange, exchange);
}

#[test]
fn within_the_budget_both_sides_can_send_everything_before_either_receives() {
    fn send_then_receive(side: &mut Side<'_>) {
        (0..48).for_each(|tag| side.give(tag, 64 * KIB));
        (0..48).for_each(|tag| side.take(tag, 64 * KIB));
    }
    pair!(|spawn| spawn.env("NEARWIRE_BUDGET", "4M"), send_then_receive, send_then_receive);
}

#[test]
fn a_deadline_passes_while_other_messages_pour_in() {
    pair!(
        |side| {
            while side.end.try_probe(side.peer, LAST).unwrap().is_none() {
                (0..64).for_each(|_| side.give(1, 8));
            }
        },
        |side| {
            side.take(1, 8);
            fails(side.end.within(Duration::from_millis(20)).recv_vec(side.peer, 2), ErrorKind::TimedOut);
            side.give(LAST, 0);
        },
    );
}
