//! The places of ended peers in the engine's tables, and when they are used again.
//!
//! The tables have a place for each peer of the most that have lived at once, for the [`KEPT`] that ended last, and at
//! most two for each older one that something still holds. No step takes longer for there being more.

use std::collections::VecDeque;

/// This many ended peers are remembered, so that a late receive still learns how they ended.
const KEPT: usize = 4096;
/// More than one, so that the search for free places gains on the peers that need them.
const LOOKS_PER_PEER: usize = 4;

#[derive(Default)]
pub(super) struct Retired {
    recent: VecDeque<u32>,
    /// Older ones, which are looked at in turn.
    overdue: VecDeque<u32>,
    /// Those that nothing held when they were looked at.
    free: VecDeque<u32>,
}

impl Retired {
    pub fn len(&self) -> usize {
        self.recent.len() + self.overdue.len() + self.free.len()
    }

    pub fn push(&mut self, index: u32) {
        self.recent.push_back(index);
        if self.recent.len() > KEPT {
            self.overdue.extend(self.recent.pop_front());
        }
    }

    /// A place whose peer can be forgotten.
    pub fn take(&mut self, is_held: impl Fn(u32) -> bool) -> Option<u32> {
        for _ in 0..LOOKS_PER_PEER {
            let Some(index) = self.overdue.pop_front() else { break };
            (if is_held(index) { &mut self.overdue } else { &mut self.free }).push_back(index);
        }
        // The program may have taken a handle since.
        let index = self.free.pop_front()?;
        if is_held(index) {
            self.overdue.push_back(index);
            return None;
        }
        Some(index)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_million_peers_need_bounded_room_and_time_whichever_are_held() {
        const HELD: u32 = 5000;
        for spacing in [1, 2, 7, 150] {
            let (mut retired, mut held, looks) = (Retired::default(), Vec::new(), Cell::new(0));
            for peer in 0..1_000_000 {
                let found = retired.take(|index| {
                    looks.set(looks.get() + 1);
                    held[index as usize]
                });
                assert!(looks.take() <= LOOKS_PER_PEER + 1);
                let index = found.unwrap_or_else(|| {
                    held.push(false);
                    held.len() as u32 - 1
                });
                assert!(!std::mem::replace(&mut held[index as usize], peer % spacing == 0 && peer / spacing < HELD));
                retired.push(index);
            }
            assert!(held.len() <= 1 + KEPT + 2 * HELD as usize, "{} places", held.len());
        }
    }

    #[test]
    fn the_latest_are_kept_and_so_is_one_that_is_held_again() {
        let mut retired = Retired::default();
        (0..KEPT as u32 + 3).for_each(|index| retired.push(index));
        assert_eq!(retired.take(|_| false), Some(0));
        assert_eq!([(); 4].map(|()| retired.take(|index| index == 1)), [None, Some(2), None, None]);
    }
}
