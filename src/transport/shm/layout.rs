//! Where everything lies in the segment that two local peers share.
//!
//! | offset | what |
//! |---|---|
//! | 0 | magic, version, nonce |
//! | 32, 40 | how often a side has read the other's memory |
//! | 48, 56 | whether a side held the other's cell when it left that side's bulk ring |
//! | 128, 512 | a side's arm word and revocation flag; 128 on, its position in the small ring; 256 on, in the bulk one |
//! | 144, 528 | a side's last frame, in the gaps between those words |
//! | 896, 904 | every second word from here on: the shared buffers that a side gives back |
//! | 1024, 8704 | the small ring that a side writes |
//! | 64 KiB, 1344 KiB | the bulk ring that a side writes, and then its cell: a hole, except while it is in use |

use std::sync::atomic::Ordering::Relaxed;

use crate::{
    ring::Placement,
    sys::{Mapping, host::page_size},
};

const MAGIC: u64 = u64::from_le_bytes(*b"nearwire");
const VERSION: u64 = 1;

const READS_AT: usize = 32;
const CELL_LEFT_AT: usize = 48;
const SIDES_AT: usize = 128;
const SIDE_LEN: usize = 384;
const RETURNS_AT: usize = 896;
const RINGS_AT: usize = 1024;
const RING_LEN: usize = 7680;
const RING_SLOTS: u32 = 32;
/// A multiple of every page size.
const BULK_AT: usize = 64 << 10;
pub(super) const SMALLEST_BULK: usize = 64 << 10;
/// Longer than a core's own cache, so that a line has left the reader's by the time that the writer comes back to it.
pub(super) const LARGEST_BULK: usize = 1280 << 10;

/// The length of a segment with room for bulk rings.
pub(crate) const FULL_LEN: usize = BULK_AT + 2 * LARGEST_BULK;

/// The part that is always reserved. It is also the length of a segment without bulk rings.
pub(crate) fn reserved_len() -> usize {
    (RINGS_AT + 2 * RING_LEN).next_multiple_of(page_size())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Creator,
    Opener,
}

impl Side {
    pub(super) fn other(self) -> Self {
        if self == Self::Creator { Self::Opener } else { Self::Creator }
    }

    #[inline]
    pub(super) fn arm_word_at(self) -> usize {
        SIDES_AT + self as usize * SIDE_LEN
    }

    pub(super) fn revoked_at(self) -> usize {
        self.arm_word_at() + 8
    }

    pub(super) fn reads_at(self) -> usize {
        READS_AT + 8 * self as usize
    }

    pub(super) fn cell_left_at(self) -> usize {
        CELL_LEFT_AT + 8 * self as usize
    }

    /// The words that change as this side takes bytes in: its two positions, and its count of reads.
    pub(super) fn progress_at(self) -> [usize; 3] {
        [self.arm_word_at() + 128, self.arm_word_at() + 256, self.reads_at()]
    }

    /// The words of this side's last frame. They share lines with busy words, and are written only as the link ends.
    pub(super) fn last_frame_at(self) -> impl Iterator<Item = usize> {
        (16..SIDE_LEN).step_by(8).filter(|at| at % 128 != 0).map(move |at| self.arm_word_at() + at)
    }

    /// The first of the words by which this side gives shared buffers back.
    pub(super) fn returns_at(self) -> usize {
        RETURNS_AT + 8 * self as usize
    }

    /// The small ring that this side writes.
    pub(super) fn ring(self) -> Placement {
        let at = RINGS_AT + self as usize * RING_LEN;
        Placement { position_at: self.other().arm_word_at() + 128, at, len: RING_LEN, slots: RING_SLOTS }
    }

    /// The bulk ring that this side writes, if a bulk ring can have this length.
    pub(super) fn bulk(self, len: usize) -> Option<Placement> {
        (len.is_multiple_of(SMALLEST_BULK) && (SMALLEST_BULK..=LARGEST_BULK).contains(&len)).then(|| Placement {
            position_at: self.other().arm_word_at() + 256,
            at: BULK_AT + self as usize * LARGEST_BULK,
            len,
            slots: if len < 512 << 10 { 128 } else { 256 },
        })
    }
}

fn header(nonce: u128) -> [u64; 4] {
    [MAGIC, VERSION, nonce as u64, (nonce >> 64) as u64]
}

/// The message that offers the segment orders this before the opener's check.
pub(crate) fn write_header(mapping: &Mapping, nonce: u128) {
    header(nonce).into_iter().enumerate().for_each(|(index, word)| mapping.word(8 * index).store(word, Relaxed));
}

pub(crate) fn check_header(mapping: &Mapping, nonce: u128) -> Result<(), String> {
    match [0, 8, 16, 24].map(|at| mapping.word(at).load(Relaxed)) {
        found if found == header(nonce) => Ok(()),
        [MAGIC, VERSION, ..] => Err("found another segment than the one offered: the nonce differs".into()),
        [MAGIC, version, ..] => Err(format!("reads segments of version {VERSION}, and this one has version {version}")),
        _ => Err("found a file that is not a nearwire segment".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recorded_layout_holds() {
        let parts = |Placement { position_at, at, len, slots }| (position_at, at, len, slots);
        let sides = [Side::Creator, Side::Opener];
        assert_eq!(sides.map(|side| (side.arm_word_at(), side.revoked_at())), [(128, 136), (512, 520)]);
        assert_eq!(sides.map(|side| parts(side.ring())), [(640, 1024, 7680, 32), (256, 8704, 7680, 32)]);
        assert_eq!(sides.map(Side::progress_at), [[256, 384, 32], [640, 768, 40]]);
        assert_eq!(sides.map(Side::returns_at), [896, 904]);
        assert_eq!((sides.map(Side::cell_left_at), crate::ring::CELL_LEN), ([48, 56], 65_536));
        let last_frame = |side: Side| side.last_frame_at().collect::<Vec<_>>();
        let words = |ranges: [std::ops::Range<usize>; 3]| Vec::from_iter(ranges.into_iter().flatten().step_by(8));
        assert_eq!(sides.map(last_frame), [[144..256, 264..384, 392..512], [528..640, 648..768, 776..896]].map(words));
        let bulk_rings = |len| sides.map(|side| side.bulk(len).map(parts));
        for (len, slots) in [(64 << 10, 128), (448 << 10, 128), (512 << 10, 256), (1280 << 10, 256)] {
            assert_eq!(bulk_rings(len), [Some((768, 65_536, len, slots)), Some((384, 1_376_256, len, slots))]);
        }
        assert_eq!((FULL_LEN, reserved_len()), (2_686_976, page_size().max(16_384)));
    }
}
