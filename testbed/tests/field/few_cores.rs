//! More ranks than cores. A transport that spins takes a time slice, some milliseconds, for each message.
//!
//! The ranks' own processor time is judged, which the load on the machine hardly changes. The `waiting` benchmark has
//! the time on the clock.

use nearwire::RouteKind;
use nearwire_testbed::Spawn;

use crate::actor::Actor;

const ROUND_TRIPS: u64 = 500;
const MOST_MICROSECONDS: u64 = 200;

fn ping_pong(pairs: usize, cores: usize) {
    let start = |name| Actor::start(Spawn::new(name).cores(cores));
    let mut pairs: Vec<_> = (0..pairs).map(|_| ["a", "b"].map(start)).collect();
    for [a, b] in &mut pairs {
        a.connect(b, RouteKind::ShmFile);
    }
    for [a, b] in &mut pairs {
        a.say(format_args!("ping b {ROUND_TRIPS}"));
        b.say(format_args!("pong a {ROUND_TRIPS}"));
    }
    for actor in pairs.iter_mut().flatten() {
        let each = actor.done().parse::<u64>().unwrap() / ROUND_TRIPS;
        assert!(each < MOST_MICROSECONDS, "{each} µs of processor time a message");
    }
}

#[test]
fn two_ranks_on_one_core_do_not_spin() {
    ping_pong(1, 1);
}

#[test]
fn eight_ranks_on_two_cores_do_not_spin() {
    ping_pong(4, 2);
}
