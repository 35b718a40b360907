//! Groups and collectives, among several processes.

#[macro_use]
mod crew;
mod failures;
mod front_ends;
mod groups;
mod memory;
mod nodes;
mod reference;
mod results;
