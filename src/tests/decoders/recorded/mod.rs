//! Today's code reads and writes the recorded bytes of format version 1. A failure here would break released programs.
//!
//! A format that is private to one file has its test there.

mod collectives;
mod frames;
pub(in crate::tests) mod ring;
mod setup;
