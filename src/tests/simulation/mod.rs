//! A seeded simulation of the protocol: a few endpoints, links that misbehave within their contract, and programs that
//! do anything at any time. A naive matcher watches the frames and says how each operation must end.
//!
//! `NEARWIRE_TEST_SEED=N` replays one run and prints its steps. `NEARWIRE_TEST_SEEDS=A..B` tries other seeds.

mod ledger;
mod pipe;
mod program;
mod progress;
mod referee;
mod world;

use std::{collections::BTreeMap, env, ops::Range, panic};

use self::world::World;

const USUAL_SEEDS: Range<u64> = 0..1500;

/// Each must come about in some run, or the simulation has stopped testing it.
const SITUATIONS: &[&str] = &[
    "a claimed message was received",
    "a close reported a lost send",
    "a corrupt frame was caught",
    "a frame was blocked part-way",
    "a message was received after its sender had gone",
    "a message was received while it was coming in",
    "a pull read a reused buffer",
    "a pull was refused",
    "a pull won against data frames",
    "a queued send was cancelled",
    "a receive was cancelled",
    "a receive was truncated",
    "a sender ran out of bytes",
    "a sender was pushed back",
    "a tracked send was answered",
    "an offer was declined",
    "an offer was withdrawn",
    "a withdrawal came too late",
];

fn run(seed: u64, verbose: bool) -> BTreeMap<&'static str, usize> {
    let outcome = panic::catch_unwind(|| {
        let mut world = World::new(seed, verbose);
        world.play();
        world.seen
    });
    outcome.unwrap_or_else(|_| panic!("replay with: NEARWIRE_TEST_SEED={seed} cargo test --lib simulation"))
}

fn number(text: &str) -> u64 {
    text.parse().expect("NEARWIRE_TEST_SEED takes a number, and NEARWIRE_TEST_SEEDS a range such as 0..50000")
}

#[test]
fn messages_keep_their_order_and_every_operation_ends_once() {
    if let Ok(seed) = env::var("NEARWIRE_TEST_SEED") {
        run(number(&seed), true);
        return;
    }
    let seeds = env::var("NEARWIRE_TEST_SEEDS").map_or(USUAL_SEEDS, |range| {
        let (first, end) = range.split_once("..").unwrap_or(("0", &range));
        number(first)..number(end)
    });
    let mut seen = BTreeMap::<_, usize>::new();
    for (situation, count) in seeds.flat_map(|seed| run(seed, false)) {
        *seen.entry(situation).or_default() += count;
    }
    println!("{seen:#?}");
    let missed: Vec<_> = SITUATIONS.iter().filter(|&situation| !seen.contains_key(situation)).collect();
    assert!(missed.is_empty(), "in no run did these come about: {missed:?}");
}
