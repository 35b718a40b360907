//! Chooses, by timing, whether a program's memory is registered for a transfer or copied through the pools.
//!
//! What registering costs depends on the NIC, the IOMMU and the size of the pages, on both sides. So each link times its
//! own transfers from start to end, for each power of two of their length.

use std::time::{Duration, Instant};

/// Anything shorter is copied sooner than a system call returns.
pub const SHORTEST_REGISTERED: usize = 16 << 10;
/// The last class has all from 16 MiB on.
const CLASSES: usize = 11;
/// An interruption only ever adds time, so a way counts as the quickest of this many timings.
const KEPT: usize = 3;
/// The slower way is tried again once the quicker has run for this many times as long as such a try takes.
const PATIENCE: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Copy,
    Register,
}

/// A transfer that is being timed.
#[derive(Clone, Copy)]
pub struct Trial {
    pub way: Strategy,
    len: usize,
    began: Instant,
}

#[derive(Clone, Copy, Default)]
struct Class {
    /// For each way, the latest nanoseconds for a KiB, newest first. 0 is none yet.
    timings: [[u32; KEPT]; 2],
    /// The sum of the quicker way's timings since the slower was tried.
    since_try: u64,
}

pub struct Timings {
    /// Until there are timings, transfers are registered from this length on.
    first_guess: usize,
    classes: [Class; CLASSES],
}

impl Strategy {
    fn other(self) -> Strategy {
        if self == Strategy::Copy { Strategy::Register } else { Strategy::Copy }
    }
}

impl Class {
    fn time(&self, way: Strategy) -> Option<u64> {
        self.timings[way as usize].into_iter().min().filter(|&time| time > 0).map(u64::from)
    }

    fn quicker(&self) -> Option<Strategy> {
        Some(if self.time(Strategy::Copy)? < self.time(Strategy::Register)? {
            Strategy::Copy
        } else {
            Strategy::Register
        })
    }
}

impl Timings {
    pub fn new(first_guess: usize) -> Self {
        Self { first_guess, classes: [Class::default(); CLASSES] }
    }

    fn class_of(len: usize) -> usize {
        ((len / SHORTEST_REGISTERED).max(1).ilog2() as usize).min(CLASSES - 1)
    }

    /// The way for a transfer that cannot be timed, as it shares the link with an earlier one.
    pub fn best(&self, len: usize) -> Strategy {
        let guess = if len >= self.first_guess { Strategy::Register } else { Strategy::Copy };
        self.classes[Self::class_of(len)].quicker().unwrap_or(guess)
    }

    pub fn begin(&self, len: usize) -> Trial {
        let (class, best) = (&self.classes[Self::class_of(len)], self.best(len));
        let is_other_due = class.time(best).is_some()
            && class.time(best.other()).is_none_or(|slower| class.since_try >= PATIENCE * slower);
        Trial { way: if is_other_due { best.other() } else { best }, len, began: Instant::now() }
    }

    pub fn end(&mut self, trial: Trial) {
        self.learn(trial, trial.began.elapsed());
    }

    fn learn(&mut self, Trial { way, len, .. }: Trial, took: Duration) {
        let time = (took.as_nanos() * 1024 / len as u128).clamp(1, u32::MAX.into()) as u32;
        let class = &mut self.classes[Self::class_of(len)];
        class.since_try = if class.quicker() == Some(way) { class.since_try + u64::from(time) } else { 0 };
        class.timings[way as usize].rotate_right(1);
        class.timings[way as usize][0] = time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the share of the transfers that were registered, and their time over that of the quicker way alone.
    fn run(timings: &mut Timings, len: usize, [copying, registering]: [u64; 2], count: u64) -> (f64, f64) {
        let (mut registered, mut total) = (0, 0);
        for _ in 0..count {
            let trial = timings.begin(len);
            let micros = if trial.way == Strategy::Register { registering } else { copying };
            timings.learn(trial, Duration::from_micros(micros));
            (registered, total) = (registered + u64::from(trial.way == Strategy::Register), total + micros);
        }
        (registered as f64 / count as f64, total as f64 / (count * copying.min(registering)) as f64)
    }

    #[test]
    fn each_length_finds_its_quicker_way_whatever_the_guess_and_loses_little_to_its_tries() {
        let mut timings = Timings::new(128 << 10);
        for (len, costs, quicker) in [
            (100 << 10, [30, 8], Strategy::Register),
            (128 << 10, [13, 53], Strategy::Copy),
            (1 << 20, [100, 110], Strategy::Copy),
            (1 << 30, [100_000, 20_000], Strategy::Register),
        ] {
            let (_, loss) = run(&mut timings, len, costs, 10_000);
            assert!(timings.best(len) == quicker && loss < 1.02, "{len} bytes lose {loss}");
        }
    }

    #[test]
    fn the_guess_goes_first_and_a_lasting_change_is_followed_but_not_one_slow_transfer() {
        let (mut timings, len) = (Timings::new(128 << 10), 1 << 20);
        assert_eq!([0; 2].map(|_| run(&mut timings, len, [100, 50], KEPT as u64).0), [1.0, 0.0]);
        run(&mut timings, len, [100, 5000], 1);
        assert_eq!(timings.best(len), Strategy::Register);
        run(&mut timings, len, [20, 50], 200);
        assert_eq!(timings.best(len), Strategy::Copy);
        run(&mut timings, len, [80, 50], KEPT as u64);
        assert_eq!(timings.best(len), Strategy::Register);
    }
}
