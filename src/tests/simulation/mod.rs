//! Seeded simulations, which can be replayed: of the tagged protocol alone, and of the engine's whole datapath.
//!
//! `NEARWIRE_TEST_SEED=N` replays one run and prints its steps. `NEARWIRE_TEST_SEEDS=A..B` tries other seeds.

mod datapath;
mod memory;
mod messages;
mod pipe;
mod runner;
