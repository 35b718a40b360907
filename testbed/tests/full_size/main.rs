//! The two field failures that need a whole job, at the size at which they were seen.
//!
//! Each takes the machine for a while: `cargo test -p nearwire-testbed --test full_size -- --test-threads 1`.

mod congestion;
mod large_messages;
#[path = "../field/payload.rs"]
mod payload;
mod storm;
