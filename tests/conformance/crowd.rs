//! More peers than an endpoint polls at once, each falling quiet and speaking again.

use std::time::Duration;

use nearwire::{Address, Endpoint, Filter, Finished, Request, Source, Tag};

use crate::{
    pair::Side,
    pattern::{self, mix},
    progress::wait_in_poll,
    sizes::KINDS,
    ways::scaled,
};

const SPOKES: u64 = 9;

fn rounds() -> u64 {
    scaled(20) as u64
}

fn length_of(spoke: u64, round: u64) -> usize {
    if round.is_multiple_of(2) { KINDS[mix(spoke << 16 | round) as usize % KINDS.len()] } else { 8 }
}

fn spokes(side: &mut Side<'_>) {
    let address: Address = side.trade("").parse().unwrap();
    let (address, kind) = (&address, side.way.kind);
    // One at a time and before any transfer, so that all their RDMA pools fit the process's locked memory.
    let connected = (0..SPOKES).map(|spoke| {
        let mut end = Endpoint::open().unwrap();
        let hub = end.connect(address).unwrap();
        assert_eq!(end.establish(&hub).unwrap().kind(), kind);
        (spoke, end, hub)
    });
    let connected: Vec<_> = connected.collect();
    std::thread::scope(|threads| {
        for (spoke, mut end, hub) in connected {
            threads.spawn(move || {
                for round in 0..rounds() {
                    // On either side of the time after which an idle link is no longer polled.
                    std::thread::sleep(Duration::from_micros(mix(spoke << 8 | round) % 25_000));
                    let bytes = pattern::make(spoke ^ round, length_of(spoke, round));
                    end.send(&hub, Tag::new(spoke).with_data(round), &bytes).unwrap();
                    assert!(end.recv_vec(&hub, spoke).unwrap().0 == bytes);
                }
            });
        }
    });
}

fn echo_to_all(side: &mut Side<'_>, wait: fn(&mut Endpoint, Request) -> Finished) {
    let address = side.end.address().clone();
    side.trade(address);
    let mut next = [0; SPOKES as usize];
    for _ in 0..SPOKES * rounds() {
        let request = side.end.start_recv_vec(Source::Any, Filter::ANY);
        let Finished { result, buffer, .. } = wait(&mut side.end, request);
        let status = result.unwrap();
        let round = &mut next[status.tag().bits() as usize];
        assert_eq!(status.tag().data(), Some(*round));
        *round += 1;
        let request = side.end.start_send(status.source(), status.tag(), buffer);
        wait(&mut side.end, request).result.unwrap();
    }
}

#[test]
fn a_server_that_blocks_hears_every_quiet_peer() {
    pair!(|side| echo_to_all(side, |end, request| end.wait(request).unwrap()), spokes);
}

#[test]
fn a_server_in_an_event_loop_hears_every_quiet_peer() {
    pair!(|side| echo_to_all(side, wait_in_poll), spokes);
}

#[test]
fn a_server_that_only_tests_hears_every_quiet_peer() {
    fn test_now_and_then(end: &mut Endpoint, request: Request) -> Finished {
        loop {
            match end.test(request).unwrap() {
                Some(finished) => return finished,
                None => std::thread::sleep(Duration::from_micros(20)),
            }
        }
    }
    pair!(|side| echo_to_all(side, test_now_and_then), spokes);
}
