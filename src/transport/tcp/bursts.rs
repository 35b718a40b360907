//! Whether a short frame is likely to have others behind it, so that it should wait and share their write.
//!
//! A *run* is the frames between two progress calls. One that waits leaves with the next such call, or else from the
//! flusher within a millisecond.

use std::time::{Duration, Instant};

/// A frame that follows a write this closely, in the same run, is part of a burst.
const BURST_GAP: Duration = Duration::from_micros(5);
const LONG_RUN: u32 = 8;
/// After so many long runs in a row, even a run's first frame waits.
const LONG_RUNS_TO_TRUST: u32 = 2;
/// A short run that waits this long has been harmed by that trust, which then takes twice as many runs to earn.
const HARM: Duration = Duration::from_micros(50);
const MOST_DOUBLINGS: u32 = 16;

#[derive(Default)]
pub(super) struct Bursts {
    /// The end of the run's last write.
    last_write: Option<Instant>,
    /// When the run's first frame began to wait.
    held_since: Option<Instant>,
    frames: u32,
    long_runs: u32,
    doublings: u32,
}

impl Bursts {
    #[inline]
    pub fn count_frame(&mut self) {
        self.frames = self.frames.saturating_add(1);
    }

    /// For a frame that has been counted, and that no other waits before.
    #[inline]
    pub fn should_wait(&mut self) -> bool {
        if self.frames == 1 && self.long_runs >= LONG_RUNS_TO_TRUST << self.doublings {
            self.held_since = Some(Instant::now());
            return true;
        }
        self.last_write.is_some_and(|last| last.elapsed() <= BURST_GAP)
    }

    #[inline]
    pub fn note_write(&mut self) {
        self.last_write = Some(Instant::now());
    }

    #[inline]
    pub fn end_run(&mut self) {
        let held_since = self.held_since.take();
        self.last_write = None;
        match std::mem::take(&mut self.frames) {
            0 => {}
            LONG_RUN.. => self.long_runs = self.long_runs.saturating_add(1),
            _ => {
                let was_harmed = held_since.is_some_and(|since| since.elapsed() >= HARM);
                (self.long_runs, self.doublings) = (0, MOST_DOUBLINGS.min(self.doublings + u32::from(was_harmed)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the run's first frame waits.
    fn run(bursts: &mut Bursts, frames: u32, computing: Duration) -> bool {
        bursts.count_frame();
        let waits = bursts.should_wait();
        (1..frames).for_each(|_| bursts.count_frame());
        std::thread::sleep(computing);
        bursts.end_run();
        waits
    }

    #[test]
    fn a_first_frame_waits_only_after_long_runs_and_less_readily_once_that_has_done_harm() {
        let bursts = &mut Bursts::default();
        assert!((0..10).all(|_| !run(bursts, 64, Duration::ZERO) && !run(bursts, 1, HARM)));
        assert_eq!([64, 64, 64, 1, 1].map(|frames| run(bursts, frames, HARM)), [false, false, true, true, false]);
        assert_eq!([64; 5].map(|frames| run(bursts, frames, Duration::ZERO)), [false, false, false, false, true]);
    }
}
