//! Messages move while a side computes or sleeps.

use std::{os::fd::AsFd, time::Duration};

use nearwire::{Endpoint, Finished, Request, RouteKind};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::{
    cancel::dawdle,
    pair::{Side, all_succeed},
    pattern::{self, mix},
    sizes::{KINDS, MIB},
    ways::{patience, scaled},
};

#[test]
fn a_completed_send_needs_no_further_call() {
    pair!(
        |side| {
            for len in KINDS {
                (0..20).for_each(|tag| side.give(tag, len));
                side.meet_idle();
            }
        },
        |side| {
            for len in KINDS {
                (0..20).for_each(|tag| side.take(tag, len));
                side.meet_idle();
            }
        },
    );
}

#[test]
fn a_large_message_arrives_through_shared_memory_while_its_sender_computes() {
    pair!(
        |side| {
            for tag in (0..3).filter(|_| side.way.crosses_memory()) {
                let request = side.end.start_send(side.peer, tag, pattern::make(tag, 8 * MIB));
                side.meet_idle();
                side.end.wait(request).unwrap().result.unwrap();
            }
        },
        |side| {
            for tag in (0..3).filter(|_| side.way.crosses_memory()) {
                side.take(tag, 8 * MIB);
                assert_eq!(side.counters().bytes_pulled, (tag + 1) * 8 * MIB as u64);
                side.meet_idle();
            }
        },
    );
}

#[test]
fn a_burst_arrives_while_its_sender_computes() {
    /// TCP gathers a burst. The other routes take only what their smallest ring holds.
    fn burst(side: &Side<'_>) -> u64 {
        if side.way.kind == RouteKind::Tcp { 400 } else { 8 }
    }
    pair!(
        |side| {
            for _ in 0..2 {
                let payloads: Vec<_> = (0..burst(side)).map(|tag| pattern::make(tag, 24)).collect();
                for (tag, bytes) in (0..).zip(payloads) {
                    side.end.start_send(side.peer, tag, bytes);
                }
                side.meet_idle();
                let count = burst(side) as usize;
                all_succeed(&mut side.end, count);
            }
        },
        |side| {
            for _ in 0..2 {
                (0..burst(side)).for_each(|tag| side.take(tag, 24));
                side.meet_idle();
            }
        },
    );
}

/// Waits as an event loop does. Nothing but the descriptor ends its sleep, so a lost wake-up is a failure.
pub fn wait_in_poll(end: &mut Endpoint, request: Request) -> Finished {
    loop {
        if let Some(finished) = end.test(request).unwrap() {
            return finished;
        }
        if end.arm() {
            let timeout = PollTimeout::try_from(patience() / 2).unwrap();
            assert_eq!(poll(&mut [PollFd::new(end.as_fd(), PollFlags::POLLIN)], timeout), Ok(1), "a wake-up was lost");
        }
    }
}

fn ping_pong_in_poll(side: &mut Side<'_>, rounds: usize, length_of: fn(u64) -> usize) {
    for round in 0..scaled(rounds) as u64 {
        let len = length_of(round);
        let request = if round.is_multiple_of(2) == side.is_first {
            dawdle(round, 60);
            side.end.start_send(side.peer, round, pattern::make(round, len))
        } else {
            side.end.start_recv_vec(side.peer, round)
        };
        let finished = wait_in_poll(&mut side.end, request);
        finished.result.unwrap();
        pattern::check(round, len, &finished.buffer);
    }
}

#[test]
fn no_wake_up_is_lost_when_both_sides_sleep_for_every_message() {
    pair!(|side| ping_pong_in_poll(side, 4000, |_| 8), |side| ping_pong_in_poll(side, 4000, |_| 8));
}

#[test]
fn the_descriptor_wakes_a_sleeper_for_room_credit_and_each_step_of_a_rendezvous() {
    fn play(side: &mut Side<'_>) {
        ping_pong_in_poll(side, 100, |round| KINDS[mix(round) as usize % KINDS.len()]);
        // More than a ring, a byte window or an envelope window holds.
        let start = |tag| match side.is_first {
            true => side.end.start_send(side.peer, tag, pattern::make(tag, 1000)),
            false => side.end.start_recv_vec(side.peer, tag),
        };
        for (tag, request) in (0..).zip((0..2500).map(start).collect::<Vec<_>>()) {
            pattern::check(tag, 1000, &wait_in_poll(&mut side.end, request).buffer);
        }
    }
    pair!(play, play);
}

#[test]
fn an_armed_descriptor_stays_quiet_while_nothing_happens() {
    pair!(
        |side| {
            let is_woken = |end: &mut Endpoint| {
                !end.arm() || poll(&mut [PollFd::new(end.as_fd(), PollFlags::POLLIN)], 20u8) == Ok(1)
            };
            side.take(1, 8);
            assert!((0..20).any(|_| !is_woken(&mut side.end)), "an event loop would spin");
            side.meet_idle();
        },
        |side| {
            side.give(1, 8);
            side.meet_idle();
        },
    );
}

#[test]
fn blocking_calls_wake_whenever_the_message_comes() {
    fn play(side: &mut Side<'_>) {
        for round in 0..scaled(200) as u64 {
            if round.is_multiple_of(2) == side.is_first {
                // On either side of the moment at which a waiter stops yielding and sleeps.
                std::thread::sleep(Duration::from_micros(1700 + mix(round) % 600));
                side.give(round, 8);
            } else {
                side.take(round, 8);
            }
        }
    }
    pair!(play, play);
}

#[test]
fn two_sides_on_one_core_move_every_kind_of_message() {
    fn echo(side: &mut Side<'_>) {
        for (tag, len) in (0..).zip(KINDS.repeat(scaled(20))) {
            if (tag % 2 == 0) == side.is_first { side.give(tag, len) } else { side.take(tag, len) }
        }
    }
    pair!(|spawn| spawn.cores(1), echo, echo);
}

#[test]
fn a_transfer_goes_on_after_its_receiver_has_paused_for_longer_than_a_bulk_ring_lives() {
    pair!(
        |side| {
            side.give(1, 16 * MIB);
            side.give(2, MIB);
        },
        |side| {
            side.end.probe(side.peer, 1).unwrap();
            let request = side.end.start_recv_vec(side.peer, 1);
            std::thread::sleep(Duration::from_millis(if side.way.kind == RouteKind::ShmFile { 1400 } else { 50 }));
            pattern::check(1, 16 * MIB, &side.end.wait(request).unwrap().buffer);
            side.take(2, MIB);
        },
    );
}
