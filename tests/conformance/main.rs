//! What must hold between two real processes on every route.
//!
//! `NEARWIRE_TEST_ROUTES` chooses the routes, out of those in `ways.rs`: by default all but `rdma`.
//! `NEARWIRE_TEST_BRIEF=1` suits an emulated machine: fewer rounds and longer deadlines.
//! `TEST_ALL_CASES=1` runs all the cases of collectives, and not only a share.

#[macro_use]
mod pair;
mod pattern;
mod ways;

mod async_service;
mod buffers;
mod calls;
mod cancel;
mod closing;
mod collectives;
mod connecting;
mod counter;
mod credit;
mod crowd;
mod declining;
mod disconnecting;
mod engine;
mod event_loop;
mod floods;
mod growth;
mod matching;
mod mixed;
mod nonblocking;
mod one_wait;
mod progress;
mod regions;
mod segments;
mod shared_buffers;
mod sharing_regions;
mod sizes;
mod tasks;
mod threads;
