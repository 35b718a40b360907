//! Seeded simulations, which can be replayed: of the tagged protocol alone, of the engine's whole datapath, of
//! collectives, and of sessions.
//!
//! `NEARWIRE_TEST_SEED=N` replays one run and prints its steps. `NEARWIRE_TEST_SEEDS=A..B` tries other seeds.

mod collectives;
mod datapath;
mod memory;
mod messages;
mod pipe;
mod runner;
mod sessions;
