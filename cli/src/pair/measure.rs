//! The tests, and how steps become figures. The method is that of `benches/yardstick/mpi_pair.c`.

use std::time::Duration;

use anyhow::Result;

use super::work::{Order, Side, WINDOW, Work};

const TRIALS: usize = 5;
const SHORTEST_TRIAL: Duration = Duration::from_millis(7);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Test {
    /// Half a round trip, in ns
    Latency,
    /// The same, when the sender writes every cache line and the receiver checks every one
    #[value(alias = "fresh-latency")]
    FreshLatency,
    /// Windows of 64 non-blocking messages, in millions a second
    Rate,
    /// The same windows, in GB/s
    Stream,
    /// As fresh_latency, but a message each way at once, and the time of both
    Exchange,
    /// As fresh_latency, in buffers that rotate through 64 MiB
    #[value(alias = "cold-latency")]
    ColdLatency,
}

impl Test {
    pub const USUAL: [Self; 4] = [Self::Latency, Self::FreshLatency, Self::Rate, Self::Stream];

    pub fn name(self) -> &'static str {
        match self {
            Self::Latency => "latency",
            Self::FreshLatency => "fresh_latency",
            Self::Rate => "rate",
            Self::Stream => "stream",
            Self::Exchange => "exchange",
            Self::ColdLatency => "cold_latency",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Latency | Self::FreshLatency | Self::Exchange | Self::ColdLatency => "ns",
            Self::Rate => "M/s",
            Self::Stream => "GB/s",
        }
    }

    pub fn usual_sizes(self) -> &'static [usize] {
        match self {
            Self::Latency => &[8],
            Self::FreshLatency => &[256, 4 << 10, 64 << 10, 1 << 20, 64 << 20],
            Self::Rate => &[8, 256],
            Self::Exchange => &[8, 4 << 10, 64 << 10, 1 << 20],
            Self::Stream | Self::ColdLatency => &[4 << 10, 64 << 10, 1 << 20],
        }
    }

    fn work(self) -> Work {
        match self {
            Self::Latency => Work::PingPong,
            Self::FreshLatency => Work::FreshPingPong,
            Self::Rate | Self::Stream => Work::Window,
            Self::Exchange => Work::Exchange,
            Self::ColdLatency => Work::ColdPingPong,
        }
    }
}

pub struct Row {
    pub test: Test,
    pub bytes: usize,
    /// In the test's unit.
    pub value: f64,
    pub spread: Option<Spread>,
}

/// Half round trips in ns, timed one by one.
pub struct Spread {
    pub samples: usize,
    pub p50: f64,
    /// Absent when there are too few samples for it.
    pub p99: Option<f64>,
    pub max: f64,
}

/// The median of five trials, after a warm-up that also sizes them.
pub fn row(side: &mut Side, test: Test, bytes: usize) -> Result<Row> {
    let mut time = |rounds| side.time(Order { work: test.work(), bytes, rounds });
    time(2)?;
    let mut rounds = 1;
    while time(rounds)? < SHORTEST_TRIAL {
        rounds *= 2;
    }
    let mut trials = (0..TRIALS).map(|_| time(rounds)).collect::<Result<Vec<_>>>()?;
    trials.sort_unstable();
    let each = trials[TRIALS / 2].as_secs_f64() / rounds as f64;
    let value = match test {
        Test::Latency | Test::FreshLatency | Test::ColdLatency => each / 2.0 * 1e9,
        Test::Exchange => each * 1e9,
        Test::Rate => WINDOW as f64 / each / 1e6,
        Test::Stream => (WINDOW * bytes) as f64 / each / 1e9,
    };
    Ok(Row { test, bytes, value, spread: None })
}

/// The same figure, after a check of every byte at that size, and with a latency's percentiles.
pub fn full_row(side: &mut Side, test: Test, bytes: usize) -> Result<Row> {
    side.time(Order { work: Work::Verify, bytes, rounds: 1 })?;
    let mut row = row(side, test, bytes)?;
    if matches!(test, Test::Latency | Test::FreshLatency) {
        let rounds = ((50e6 / row.value) as u64).clamp(5, 200_000);
        row.spread = Some(Spread::of(side.time_each(Order { work: test.work(), bytes, rounds })?));
    }
    Ok(row)
}

impl Spread {
    fn of(mut round_trips: Vec<Duration>) -> Self {
        round_trips.sort_unstable();
        let samples = round_trips.len();
        let at = |percent: usize| round_trips[(samples * percent).div_ceil(100) - 1].as_nanos() as f64 / 2.0;
        Self { samples, p50: at(50), p99: (samples >= 100).then(|| at(99)), max: at(100) }
    }
}

#[test]
fn percentiles_are_of_half_round_trips() {
    let spread = Spread::of((1..=200).rev().map(Duration::from_nanos).collect());
    assert_eq!((spread.p50, spread.p99, spread.max), (50.0, Some(99.0), 100.0));
    assert_eq!(Spread::of(vec![Duration::ZERO; 99]).p99, None);
}
