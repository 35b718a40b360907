//! Undoing what a burst has left behind: wide windows, and queues with room for far more than they hold.

use core::time::Duration;
use std::collections::{BTreeSet, VecDeque};

use super::{Tagged, channel::Channel};

/// Longer than any round trip, so that a stream is not taken for idle between two windows.
const PERIOD: Duration = Duration::from_secs(1);
/// A queue may keep room for this many bytes, however little it holds.
const KEPT_ROOM: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Upkeep {
    /// The peers that may have something to undo. No other costs anything.
    watched: BTreeSet<u32>,
    last: Duration,
}

impl Upkeep {
    pub fn watch(&mut self, index: u32) {
        self.watched.insert(index);
    }

    pub fn forget(&mut self, index: u32) {
        self.watched.remove(&index);
    }
}

impl Tagged {
    /// Does the upkeep, if that is due. True if there is more to do later, for which a sleeper should wake.
    pub fn keep_up(&mut self, now: Duration) -> bool {
        if self.closing {
            return false;
        }
        if now.saturating_sub(self.upkeep.last) >= PERIOD {
            self.upkeep.last = now;
            let mut watched = std::mem::take(&mut self.upkeep.watched);
            watched.retain(|&index| self.review_credit(index) | self.channels[index as usize].shrink());
            self.upkeep.watched = watched;
            self.store.shrink();
            self.posted.shrink();
            self.unexpected.shrink();
            self.requests.iter_mut().for_each(shrink);
        }
        !self.upkeep.watched.is_empty() || self.store.may_shrink()
    }
}

impl Channel {
    #[inline]
    pub(super) fn has_large_queue(&self) -> bool {
        is_large(&self.outbox) | is_large(&self.unconfirmed) | is_large(&self.tracked)
    }

    /// True if a queue is still large.
    fn shrink(&mut self) -> bool {
        shrink(&mut self.outbox);
        shrink(&mut self.unconfirmed);
        shrink(&mut self.tracked);
        self.has_large_queue()
    }
}

#[inline]
fn is_large<T>(queue: &VecDeque<T>) -> bool {
    queue.capacity() > KEPT_ROOM / size_of::<T>()
}

fn shrink<T>(queue: &mut VecDeque<T>) {
    if is_large(queue) && queue.len() < queue.capacity() / 4 {
        queue.shrink_to(2 * queue.len());
    }
}
