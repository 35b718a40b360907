//! A short wait for a reply inside a read of a completion queue, while such waits keep paying.
//!
//! A caller that finds nothing goes round a loop of its own, in which it may yield its core, and so sees the reply
//! late. In a quick exchange it is better served if the first empty read after a send waits a moment.

use std::time::{Duration, Instant};

use nearwire::internals::libfabric::watch_rings;

use super::State;

/// Longer than a peer takes that has just yielded, or two such peers would never find back to the quick rhythm.
const LINGER_FOR: Duration = Duration::from_micros(4);
const POLLS_PER_GLANCE: u32 = 8;
/// A look at a ring is far shorter than a poll, and so sees the reply sooner.
const SPINS_PER_POLL: usize = 256;
/// A program whose replies are slow waits in vain once in this many times.
const MOST_SKIPPED: u32 = 255;

#[derive(Default)]
pub(super) struct Linger {
    pub has_sent: bool,
    pub is_oversubscribed: bool,
    /// Doubles with each wait that was in vain.
    penalty: u32,
    to_skip: u32,
}

impl Linger {
    #[inline(always)]
    fn is_due(&mut self) -> bool {
        if !std::mem::take(&mut self.has_sent) || self.is_oversubscribed {
            return false;
        }
        let to_skip = self.to_skip;
        self.to_skip = to_skip.saturating_sub(1);
        to_skip == 0
    }

    #[inline(always)]
    fn learn(&mut self, paid: bool) {
        self.to_skip = if paid { 0 } else { self.penalty };
        self.penalty = if paid { 0 } else { (2 * self.penalty + 1).min(MOST_SKIPPED) };
    }
}

impl State {
    /// As [`progress`](Self::progress), for a read of a queue.
    #[inline(always)]
    pub fn progress_or_linger(&mut self) {
        let (mut polls, mut since) = (0, None);
        let moved = loop {
            let moved = self.progress();
            let goes_on = !moved
                && match polls {
                    0 => self.shared.linger.is_due(),
                    _ if polls % POLLS_PER_GLANCE != 0 => true,
                    _ => {
                        let now = Instant::now();
                        now - *since.get_or_insert(now) < LINGER_FOR
                    }
                };
            if !goes_on {
                break moved;
            }
            polls += 1;
            if let (1, Some((_, port))) = (self.ports.len(), self.ports.iter().next()) {
                watch_rings(&port.endpoint, SPINS_PER_POLL);
            }
        };
        if polls > 0 {
            self.shared.linger.learn(moved);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits_in(linger: &mut Linger, sends: usize, paid: bool) -> usize {
        let waits = |_: &usize| {
            linger.has_sent = true;
            let is_due = linger.is_due();
            is_due.then(|| linger.learn(paid));
            assert!(!linger.is_due(), "one wait at most for a send");
            is_due
        };
        (0..sends).filter(waits).count()
    }

    #[test]
    fn waits_in_vain_grow_rare_and_one_that_pays_brings_them_back() {
        let linger = &mut Linger::default();
        assert_eq!(waits_in(linger, 100, true), 100);
        assert_eq!(waits_in(linger, 255, false), 8);
        assert_eq!(waits_in(linger, 1024, false), 4);
        assert_eq!(waits_in(linger, 100, true), 100);
        linger.is_oversubscribed = true;
        assert_eq!(waits_in(linger, 100, true), 0);
    }
}
