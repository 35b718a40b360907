//! The engine's datapath as it ships, on a simulated platform: links that go idle and must be woken, and regions that are
//! reached by a mapping, by a NIC and by messages.
//!
//! | part | files |
//! |---|---|
//! | What the datapath runs on | [`wire`], [`link`], [`platform`] |
//! | What runs it | [`world`], [`program`], [`calls`], [`node`] |
//! | What judges it | [`ledger`], [`model`], [`referee`] |

mod calls;
mod ledger;
mod link;
mod model;
mod node;
mod platform;
mod program;
mod referee;
mod wire;
mod world;

use std::ops::Range;

use self::world::World;
use super::runner::{Log, simulate};

const USUAL_SEEDS: Range<u64> = 0..250;

const SITUATIONS: &[&str] = &[
    "a NIC did a transfer",
    "a call spent its quota",
    "a doorbell was consumed with a descriptor",
    "a doorbell was rung for room",
    "a flush reported a deferred denial",
    "a hang-up was noticed",
    "a mapping failed",
    "a payload was pulled",
    "a region was mapped",
    "a region's key was used again",
    "a release-1 peer was held up",
    "a sleeper was woken",
    "a target held copies for a far origin",
    "an access ended with its peer",
    "an access longer than a quantum took effect",
    "an access passed a send that lacked an envelope",
    "an access raced with a close",
    "an access was cancelled",
    "an access was denied as out of range",
    "an access was denied as read-only",
    "an access was denied for its key",
    "an atomic was applied in pieces",
    "an export waited for a slow reader",
    "an export was given up",
    "an export was retried",
    "an inactive ring was drained",
    "arming found work",
    "two peers flooded each other",
];

#[test]
fn accesses_keep_their_order_and_no_wake_up_is_lost() {
    simulate("datapath", USUAL_SEEDS, SITUATIONS, |seed, log| World::new(seed, log).play());
}

/// Shows that the usual seeds would notice if rule 2 of the engine were broken.
#[test]
#[should_panic(expected = "a wake-up was lost")]
fn an_import_that_does_not_activate_its_link_is_found_out() {
    for seed in USUAL_SEEDS {
        let mut world = World::new(seed, Log::default());
        world.nodes.iter_mut().for_each(|node| node.path.platform_mut().imports_without_activating = true);
        world.play();
    }
}
