//! Cancel and deadlines: each operation has one ending, and both sides agree on it.

use std::time::{Duration, Instant};

use nearwire::{ErrorKind, Filter, Source, Tag};

use crate::{
    pair::{fails, mentions},
    pattern::{self, mix},
    sizes::{KINDS, LARGE, MIB},
    ways::scaled,
};

const SOON: Duration = Duration::from_millis(10);
const LAST: u64 = u64::MAX;

/// Busies the thread for up to `most` microseconds, to shift one side of a race against the other.
pub fn dawdle(seed: u64, most: u64) {
    let (start, time) = (Instant::now(), Duration::from_micros(mix(seed) % most));
    while start.elapsed() < time {
        std::hint::spin_loop();
    }
}

#[test]
fn a_cancelled_receive_leaves_the_message_for_the_next() {
    pair!(
        |side| {
            side.meet();
            side.give(1, 100);
        },
        |side| {
            let [first, second] = [(); 2].map(|()| side.end.start_recv(side.peer, 1, vec![0; 100]));
            side.end.cancel(first);
            side.end.cancel(first);
            side.meet();
            pattern::check(1, 100, &side.end.wait(second).unwrap().buffer);
            side.end.cancel(second);
            let cancelled = side.end.wait(first).unwrap();
            fails(cancelled.result, ErrorKind::Cancelled);
            assert_eq!(cancelled.buffer, [0; 100]);
        },
    );
}

#[test]
fn an_unmatched_send_is_withdrawn_and_a_claimed_one_is_not() {
    pair!(
        |side| {
            let requests = [
                side.end.start_send(side.peer, 1, pattern::make(1, LARGE)),
                side.end.start_send_sync(side.peer, 1, pattern::make(1, 8)),
                side.end.start_send(side.peer, 2, pattern::make(2, LARGE)),
            ];
            side.meet();
            requests.into_iter().for_each(|request| side.end.cancel(request));
            for request in &requests[..2] {
                fails(side.end.wait(*request).unwrap().result, ErrorKind::Cancelled);
            }
            side.give(3, 0);
            side.end.wait(requests[2]).unwrap().result.unwrap();
        },
        |side| {
            let message = side.end.claim(side.peer, 2).unwrap();
            side.meet();
            side.take(3, 0);
            assert_eq!(side.end.try_probe(Source::Any, Filter::ANY).unwrap(), None);
            pattern::check(2, LARGE, &side.end.recv_claimed_vec(message).unwrap().0);
        },
    );
}

fn length_of(number: u64) -> usize {
    KINDS[number as usize % KINDS.len()]
}

#[test]
fn a_send_that_races_its_cancel_is_delivered_exactly_if_it_succeeds() {
    pair!(
        |side| {
            let mut delivered = Vec::new();
            for number in 0..scaled(400) as u64 {
                let request = side.end.start_send_sync(side.peer, number, pattern::make(number, length_of(number)));
                dawdle(number, 100);
                side.end.cancel(request);
                let mut finished = side.end.wait(request).unwrap();
                finished.buffer.fill(0);
                match finished.result {
                    Ok(_) => delivered.push(number),
                    result => drop(fails(result, ErrorKind::Cancelled)),
                }
            }
            side.give(LAST, 0);
            assert_eq!(side.trade(""), format!("{delivered:?}"));
        },
        |side| {
            let mut received = Vec::new();
            loop {
                // Half of the time a message must wait, so that its cancel can win.
                if mix(received.len() as u64).is_multiple_of(2) {
                    side.end.probe(side.peer, Filter::ANY).unwrap();
                    dawdle(received.len() as u64, 200);
                    side.end.progress();
                }
                let (bytes, status) = side.end.recv_vec(side.peer, Filter::ANY).unwrap();
                match status.tag().bits() {
                    LAST => break,
                    number => pattern::check(number, length_of(number), &bytes),
                }
                received.push(status.tag().bits());
            }
            side.trade(format!("{received:?}"));
        },
    );
}

#[test]
fn a_receive_that_races_its_cancel_loses_no_message() {
    pair!(
        |side| {
            for number in 0..scaled(300) as u64 {
                dawdle(number, 100);
                side.end
                    .send(side.peer, Tag::new(1).with_data(number), &pattern::make(number, length_of(number)))
                    .unwrap();
            }
        },
        |side| {
            let (mut number, mut buffer) = (0, vec![0; LARGE]);
            while number < scaled(300) as u64 {
                buffer[..8].fill(0);
                let request = side.end.start_recv(side.peer, 1, buffer);
                side.end.progress();
                side.end.cancel(request);
                let finished = side.end.wait(request).unwrap();
                buffer = finished.buffer;
                if let Ok(status) = finished.result {
                    assert_eq!(status.tag().data(), Some(number));
                    pattern::check(number, length_of(number), &buffer[..status.len()]);
                    number += 1;
                } else {
                    fails(finished.result, ErrorKind::Cancelled);
                    assert_eq!(buffer[..8], [0; 8]);
                    std::thread::yield_now();
                }
            }
        },
    );
}

#[test]
fn a_deadline_withdraws_the_operation_and_keeps_the_link() {
    pair!(
        |side| {
            let start = Instant::now();
            let error = fails(side.end.within(SOON).recv(side.peer, 0x77, &mut []), ErrorKind::TimedOut);
            assert!(start.elapsed() >= SOON);
            assert_eq!(error.peer(), Some(side.peer));
            mentions(error, &["0x77", "pid"]);
            fails(side.end.within(Duration::ZERO).recv_vec(Source::Any, 0x77), ErrorKind::TimedOut);
            fails(side.end.until(start).claim(side.peer, 0x77), ErrorKind::TimedOut);
            fails(side.end.within(SOON).scope(|scope| scope.recv(side.peer, 0x77, &mut [])), ErrorKind::TimedOut);
            fails(side.end.within(SOON).send_sync(side.peer, 1, b"unwanted"), ErrorKind::TimedOut);
            fails(side.end.within(SOON).send(side.peer, 1, &vec![0; LARGE]), ErrorKind::TimedOut);
            side.give(2, 0);
            side.end.within(Duration::MAX).probe(side.peer, 0x77).unwrap();
            side.end.until(start).recv(side.peer, 0x77, &mut []).expect("what has arrived needs no time");
        },
        |side| {
            side.take(2, 0);
            assert_eq!(side.end.try_probe(Source::Any, Filter::ANY).unwrap(), None);
            side.give(0x77, 0);
        },
    );
}

#[test]
fn a_deadline_that_the_receiver_ignores_gives_up_the_link_and_not_the_reused_bytes() {
    pair!(
        |side| {
            let mut bytes = pattern::make(1, 2 * MIB);
            side.meet_idle();
            mentions(fails(side.end.within(SOON).send(side.peer, 1, &bytes), ErrorKind::Abandoned), &["deadline"]);
            bytes.fill(0);
            fails(side.end.send(side.peer, 1, b"later"), ErrorKind::Abandoned);
            side.meet_idle();
            side.meet_idle();
            std::hint::black_box(bytes);
        },
        |side| {
            side.meet_idle();
            side.meet_idle();
            assert!(side.end.recv_vec(side.peer, 1).is_err(), "a send that failed was delivered");
            side.meet_idle();
        },
    );
}
