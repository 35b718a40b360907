//! Chooses, by timing, how long pieces are written into memory that another process reads: a ring, or a staged buffer.
//!
//! An ordinary store must first take its cache line back from the reader. Between cores that share a cache that is
//! quick. Between dies it is two to ten times slower than writing past the cache and letting the reader fetch from memory.
//! Which case holds depends on where the two processes run just now, so it is measured all along.

use std::{cell::Cell, time::Instant};

use super::{Room, Span};

/// Shorter pieces are too quick to time, and gain nothing from a trip through memory.
const LONG_PIECE: usize = 8 << 10;
const TIME_ONE_IN: u32 = 8;
const TRY_ORDINARY_ONE_IN: u32 = 128;
/// Seldom, because the time of a trip through memory hardly changes, and each try delays a message.
const TRY_UNCACHED_ONE_IN: u32 = 4096;

#[derive(Default)]
pub(crate) struct Copier {
    pieces: Cell<u32>,
    uncached: Cell<bool>,
    /// The last two timings of each way, ordinary first, in nanoseconds for 64 KiB.
    timings: [Cell<[u32; 2]>; 2],
}

impl Copier {
    #[inline(always)]
    pub fn copy(&self, room: Room<'_>, piece: Span<'_>) {
        if piece.len() < LONG_PIECE {
            room.fill(piece);
        } else {
            self.copy_long(room, piece);
        }
    }

    #[inline(never)]
    fn copy_long(&self, room: Room<'_>, piece: Span<'_>) {
        let count = self.pieces.replace(self.pieces.get().wrapping_add(1));
        // The first few tries come soon, so that there is more than one timing to go by.
        let is_trial = count.is_multiple_of(TRY_ORDINARY_ONE_IN)
            && (self.uncached.get() || count.is_multiple_of(TRY_UNCACHED_ONE_IN) || count <= 2 * TRY_ORDINARY_ONE_IN);
        let uncached = self.uncached.get() ^ is_trial;
        let start = count.is_multiple_of(TIME_ONE_IN).then(Instant::now);
        let len = if uncached { room.fill_uncached(piece) } else { room.fill(piece) };
        if let Some(start) = start {
            self.learn(
                uncached,
                (((start.elapsed().as_nanos() as u64) << 16) / len as u64).try_into().unwrap_or(u32::MAX),
            );
        }
    }

    fn learn(&self, uncached: bool, timing: u32) {
        let timings = &self.timings[usize::from(uncached)];
        let [latest, _] = timings.get();
        timings.set([timing, if latest == 0 { timing } else { latest }]);
        // The quicker of two, because an interrupt only ever adds time.
        let [ordinary, past_cache] =
            self.timings.each_ref().map(|timings| u64::from(timings.get()[0].min(timings.get()[1])));
        // Going past the cache also slows the reader, which these timings do not show. So it must win clearly.
        self.uncached.set(2 * ordinary > 3 * past_cache);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_a_lasting_change_and_ignores_one_slow_timing() {
        let copier = Copier::default();
        let choice_after = |uncached, timing| {
            copier.learn(uncached, timing);
            copier.uncached.get()
        };
        assert!(!choice_after(true, 3_000));
        assert!(!choice_after(false, 2_400));
        assert!(!choice_after(false, 6_000));
        assert!(choice_after(false, 6_000));
        assert!(!choice_after(false, 2_400));
    }
}
