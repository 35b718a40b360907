//! The engine.

pub mod wait;
