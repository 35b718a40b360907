//! Tests that need private items, and span more than one file's worth of them.

mod barriers;
mod cells;
mod decoders;
mod goodbye;
mod matching;
mod orderings;
mod ring;
mod simulation;
mod specimens;
mod stalled_listener;
