//! Telling a TCP connection that is slow from one whose peer's node is silent, and from one that is stalled.

use std::time::Duration;

use crate::sys::{Moment, TcpHealth};

pub(super) struct StallDetector {
    last: TcpHealth,
    /// When anything last came from the other side, or nothing was owed.
    heard: Moment,
    /// When the other side last acknowledged something new, or nothing was owed.
    advanced: Moment,
    /// When the connection was last free of loss.
    sound: Moment,
}

/// For how long the other side has not done what it owes.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Delay {
    /// Nothing at all has come.
    pub silence: Duration,
    /// What this side sends has not been acknowledged, though other packets may have come.
    pub stall: Duration,
    /// The kernel has been making up for losses.
    pub recovery: Duration,
}

impl StallDetector {
    pub fn new(health: TcpHealth, now: Moment) -> Self {
        Self { last: health, heard: now, advanced: now, sound: now }
    }

    /// The node `has_answered` if it has been heard on another connection.
    pub fn take(&mut self, health: TcpHealth, has_answered: bool, now: Moment) -> Delay {
        let last = std::mem::replace(&mut self.last, health);
        // A receiver that is short of memory drops data and closes its window. It may then be stopped for any time.
        let is_blocked = health.is_probing || (health.is_resending && health.has_open_window);
        if !is_blocked || health.bytes_acknowledged != last.bytes_acknowledged {
            self.advanced = now;
        }
        let is_recovering = health.is_recovering && health.has_open_window;
        if !is_blocked && !is_recovering {
            self.sound = now;
        }
        // The kernel's time includes any in which this process, or its whole machine, was stopped.
        let silence =
            if health.segments_in == last.segments_in && !has_answered { now - self.heard } else { Duration::ZERO };
        let silence = silence.min(health.since_answer);
        self.heard = self.heard + (now - self.heard - silence);
        let is_owed = health.is_probing || health.is_resending;
        Delay {
            silence: if is_owed { silence } else { Duration::ZERO },
            stall: now - self.advanced,
            recovery: now - self.sound,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The silence and the stall after ten readings, a second apart.
    fn after_ten_seconds(reading: impl Fn(u32) -> TcpHealth) -> [u64; 2] {
        let (start, second) = (Moment::now(), Duration::from_secs(1));
        let mut detector = StallDetector::new(TcpHealth::default(), start);
        let delays: Vec<_> = (1..=10).map(|at| detector.take(reading(at), false, start + second * at)).collect();
        [delays[9].silence.as_secs(), delays[9].stall.as_secs()]
    }

    #[test]
    fn each_kind_of_delay_is_told_from_the_others() {
        let quiet = |at: u32| TcpHealth {
            since_answer: Duration::from_secs(at.into()),
            has_open_window: true,
            ..TcpHealth::default()
        };
        let cut = |at| TcpHealth { is_resending: true, ..quiet(at) };
        let black_hole = |at| TcpHealth { segments_in: at, ..cut(at) };
        assert_eq!(after_ten_seconds(quiet), [0, 0]);
        assert_eq!(after_ten_seconds(cut), [10, 10]);
        assert_eq!(after_ten_seconds(|at| TcpHealth { is_probing: true, ..quiet(at) }), [10, 10]);
        assert_eq!(after_ten_seconds(black_hole), [0, 10]);
        let congested = |at: u32| TcpHealth { bytes_acknowledged: (at / 4).into(), ..black_hole(at) };
        assert_eq!(after_ten_seconds(congested), [0, 2]);
        assert_eq!(after_ten_seconds(|at| TcpHealth { has_open_window: false, ..black_hole(at) }), [0, 0]);
        let after_a_stop = |at| TcpHealth { since_answer: Duration::from_secs(3600), ..cut(at) };
        assert_eq!(after_ten_seconds(after_a_stop), [10, 10]);
    }
}
