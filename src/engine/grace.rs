//! When a link is given up after a deadline: once nothing has moved on it for a while.

use std::time::Duration;

use foldhash::HashMap;

use super::{datapath::Datapath, platform::Platform};
use crate::sys::Moment;

/// How long past a deadline a link may stand still, before it is given up.
const GRACE: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Watches the links that a call is late for.
pub(super) struct Grace {
    /// `None` for a call that has no deadline.
    pub next_look: Option<Moment>,
    /// By peer index, the last reading of each link's progress count, and since when that has stood.
    readings: HashMap<u32, (u64, Moment)>,
    length: Duration,
}

impl Grace {
    pub fn after(deadline: Option<Moment>) -> Self {
        Self { next_look: deadline, readings: HashMap::default(), length: GRACE }
    }

    /// Gives links up at `last`, even those on which bytes move.
    pub fn none_after(last: Moment) -> Self {
        Self { length: Duration::ZERO, ..Self::after(Some(last)) }
    }

    /// This side is moving the peer's bytes by itself, which the link does not see.
    pub fn renew(&mut self, index: u32) {
        self.readings.remove(&index);
    }

    /// Those of these peers whose links have stood still for too long.
    pub fn look(&mut self, path: &Datapath<impl Platform>, mut peers: Vec<u32>) -> Vec<u32> {
        let now = Moment::now();
        self.next_look = Some(now + LOOK_EVERY);
        peers.sort_unstable();
        peers.dedup();
        peers.retain(|&index| {
            let reading = path.progress_count(index);
            let last = self.readings.entry(index).or_insert((reading, now));
            if last.0 != reading {
                *last = (reading, now);
            }
            now - last.1 >= self.length
        });
        peers
    }
}
