//! The clock for deadlines. It stands still while the process is stopped, as by Ctrl-Z, a debugger or a scheduler.
//!
//! The kernel has no such clock, and a handler for SIGCONT is not nearwire's to install. So some thread reads this one
//! at every [`HEARTBEAT`], and a much longer gap between two readings is taken for a stop.

use std::{
    ops::{Add, Sub},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use super::host::coarse_now;

/// No thread of nearwire's sleeps longer than this while a deadline is pending.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);
const LONGEST_GAP: u32 = 15;

/// In ticks, the latest reading and the time for which the process has been stopped. One word, so that no thread sees
/// the reading that ends a stop without the stop.
static STATE: AtomicU64 = AtomicU64::new(0);

/// As an [`Instant`], without the time for which this process has been stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Instant);

impl Moment {
    /// Reads the clock.
    #[inline]
    pub fn now() -> Self {
        Self::without_stops(Instant::now)
    }

    /// If the process is stopped in here, `instant` is asked again.
    #[inline]
    fn without_stops(instant: impl Fn() -> Instant) -> Self {
        loop {
            let (state, instant, now) = (STATE.load(Relaxed), instant(), coarse_now());
            let (last, stopped) = ((state >> 32) as u32, state as u32);
            let now = (now.as_secs() as u32).wrapping_mul(10).wrapping_add(now.subsec_millis() / 100);
            if now == last {
                return Self(if stopped == 0 {
                    instant
                } else {
                    instant.checked_sub(TICK * stopped).unwrap_or(instant)
                });
            }
            let stopped = if state == 0 { 0 } else { stopped.saturating_add(stop_within(now.wrapping_sub(last))) };
            let _ = STATE.compare_exchange(state, u64::from(now) << 32 | u64::from(stopped), Relaxed, Relaxed);
        }
    }

    /// `None` if no clock can count that far.
    #[inline]
    pub fn after(duration: Duration) -> Option<Self> {
        Self::now().0.checked_add(duration).map(Self)
    }

    /// Whether the clock has reached it.
    #[inline]
    pub fn has_passed(self) -> bool {
        Self::now() >= self
    }

    /// The time until then, or zero.
    pub fn left(self) -> Duration {
        self - Self::now()
    }

    /// The time since then, or zero.
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }
}

/// Nobody saw when in the gap the stop began, so all of it counts.
fn stop_within(gap: u32) -> u32 {
    if gap > LONGEST_GAP { gap } else { 0 }
}

/// The moment that is as far from now. A later stop puts it off.
impl From<Instant> for Moment {
    #[inline]
    fn from(instant: Instant) -> Self {
        Self::without_stops(|| instant)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

/// Zero if `earlier` is later.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_duration_since(earlier.0)
    }
}
