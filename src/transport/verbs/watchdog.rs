//! Notices a NIC that neither completes a request nor gives it up. Soft-RoCE does that if its port goes down during a read.

use std::time::Duration;

use crate::sys::Moment;

#[derive(Default)]
pub struct Watchdog {
    patience: Duration,
    /// How many requests had completed when another was first seen to be due, and when that was.
    waiting: Option<(u64, Moment)>,
}

impl Watchdog {
    /// A NIC may take twice its `timeout`, and its own account of a failure says more.
    pub fn new(timeout: Duration) -> Self {
        Self { patience: timeout.saturating_mul(3), waiting: None }
    }

    /// How long the NIC has stood still, if that is too long. `due` counts the requests up to the last that asks for a
    /// completion.
    pub fn look(&mut self, completed: u64, due: u64, now: Moment) -> Option<Duration> {
        self.waiting.take_if(|&mut (before, _)| before != completed);
        let &mut (_, since) = (completed < due).then(|| self.waiting.get_or_insert((completed, now)))?;
        (now >= since + self.patience).then_some(self.patience)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_that_is_due_for_three_time_outs_with_no_other_completing_is_a_stall() {
        let (mut watchdog, start) = (Watchdog::new(Duration::from_secs(1)), Moment::now());
        let looks = [(0, 5, 5), (10, 5, 5), (11, 5, 7), (13, 6, 7), (15, 6, 7), (16, 6, 7), (17, 7, 7), (30, 7, 8)];
        let stalls = looks.map(|(at, completed, due)| watchdog.look(completed, due, start + Duration::from_secs(at)));
        assert_eq!(stalls.map(|stall| stall.is_some()), [false, false, false, false, false, true, false, false]);
    }
}
