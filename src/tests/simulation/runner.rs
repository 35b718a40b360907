//! Runs a simulation on many seeds, and counts the situations that come about.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    env, fmt,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    rc::Rc,
};

/// Where a run reports its steps.
#[derive(Clone, Default)]
pub(super) struct Log {
    /// How often each situation came about.
    seen: Rc<RefCell<BTreeMap<&'static str, usize>>>,
    is_verbose: bool,
}

impl Log {
    pub fn note(&self, situation: &'static str) {
        self.trace(format_args!("  {situation}"));
        *self.seen.borrow_mut().entry(situation).or_default() += 1;
    }

    pub fn trace(&self, step: fmt::Arguments<'_>) {
        if self.is_verbose {
            println!("{step}");
        }
    }
}

/// Each of the `situations` must come about in some run, or the simulation has stopped testing it.
pub(super) fn simulate(name: &str, usual_seeds: Range<u64>, situations: &[&str], play: impl Fn(u64, Log)) {
    let run = |seed: u64, log: Log| {
        panic::catch_unwind(AssertUnwindSafe(|| play(seed, log)))
            .unwrap_or_else(|_| panic!("replay with: NEARWIRE_TEST_SEED={seed} cargo test --lib simulation::{name}"));
    };
    if let Ok(seed) = env::var("NEARWIRE_TEST_SEED") {
        return run(number(&seed), Log { is_verbose: true, ..Log::default() });
    }
    let seeds = env::var("NEARWIRE_TEST_SEEDS").map_or(usual_seeds, |range| {
        let (first, end) = range.split_once("..").unwrap_or(("0", &range));
        number(first)..number(end)
    });
    let log = Log::default();
    seeds.for_each(|seed| run(seed, log.clone()));
    let seen = log.seen.borrow();
    println!("{seen:#?}");
    let missed: Vec<_> = situations.iter().filter(|&situation| !seen.contains_key(situation)).collect();
    assert!(missed.is_empty(), "in no run did these come about: {missed:?}");
}

fn number(text: &str) -> u64 {
    text.parse().expect("NEARWIRE_TEST_SEED takes a number, and NEARWIRE_TEST_SEEDS a range such as 0..50000")
}
