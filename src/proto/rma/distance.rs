//! Whether waiting for an origin costs its target more than copying would.
//!
//! A target that waits for each long payload needs no copy, and loses a round trip for each. So it times those waits.
//! That also finds a long link behind a proxy, which the kernel takes for a short one.

use core::time::Duration;

use super::Host;

/// A wait of this long, and a nanosecond for each byte, is as good as copying.
const FREE_WAIT: Duration = Duration::from_micros(100);
/// More than a tick of the clock.
const MOST_LAG: Duration = Duration::from_millis(20);
/// After copying this many bytes the target waits again, to see whether that is still slow.
const COPIES_PER_TRIAL: usize = 256 << 20;
/// A shorter copy counts as this long.
const LEAST_COPY: usize = 4096;

#[derive(Default)]
pub(super) struct Distance {
    /// When the wait that is being timed will have used its free time.
    wait_due: Option<Duration>,
    /// By how much recent waits have overrun, less what others have saved.
    lag: Duration,
    /// The bytes to copy before the next trial.
    copies_left: usize,
}

impl Distance {
    pub fn is_far(&self) -> bool {
        self.copies_left > 0
    }

    /// The target has begun to wait for `len` bytes to cross the link.
    pub fn begin_wait(&mut self, host: &impl Host, index: u32, len: usize) {
        if !self.is_far() && !host.is_local(index) {
            self.wait_due = Some(host.now() + FREE_WAIT + Duration::from_nanos(len as u64));
        }
    }

    pub fn end_wait(&mut self, host: &impl Host) {
        let Some(due) = self.wait_due.take() else { return };
        self.lag = (self.lag + host.now()).saturating_sub(due);
        if self.lag > MOST_LAG {
            (self.lag, self.copies_left) = (Duration::ZERO, COPIES_PER_TRIAL);
        }
    }

    pub fn note_copy(&mut self, len: usize) {
        self.copies_left = self.copies_left.saturating_sub(len.max(LEAST_COPY));
    }
}
