//! The frame that tells a peer why it is disconnected. It has a place of its own in the segment, so it needs no room
//! in a ring, and waits there for as long as the peer is stopped.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::layout::Side;
use crate::{
    sys::Mapping,
    wire::{Header, LONGEST_REASON},
};

pub(super) fn write(mapping: &Mapping, side: Side, header: Header, payload: &[u8]) {
    let mut bytes = [&header.to_bytes(), payload].concat();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    for (at, word) in side.last_frame_at().zip(bytes.as_chunks().0).skip(1) {
        mapping.word(at).store(u64::from_le_bytes(*word), Relaxed);
    }
    // Pairs with the load in `read`, and publishes the other words. A header's first word is never 0.
    side.last_frame_at().take(1).for_each(|at| mapping.word(at).store(header.0[0], Release));
}

/// The frame that `side` has left, if it has left one.
pub(super) fn read(mapping: &Mapping, side: Side) -> Option<(Header, Vec<u8>)> {
    let bytes: Vec<u8> = side.last_frame_at().flat_map(|at| mapping.word(at).load(Acquire).to_le_bytes()).collect();
    let (header, payload) = bytes.split_first_chunk()?;
    let header = Header::from_bytes(header);
    (header.0[0] != 0 && header.len() <= LONGEST_REASON).then(|| (header, payload[..header.len()].to_vec()))
}
