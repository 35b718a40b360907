//! One rank of a scale benchmark, which prints lines of `name value`. `benches/scale/compare` starts the ranks.
//!
//! `mpi_scale.c` does the same work: change the two together.

mod all_ranks;
mod matching;
mod pair;
mod sweep;

use std::process::ExitCode;

use nearwire::{Job, Result};

type Work = fn(&mut Job) -> Result<()>;

const WORKS: [(&str, Work); 8] = [
    ("idle", pair::latency_beside_idle_peers),
    ("matching", matching::cost_by_depth),
    ("start", all_ranks::start),
    ("memory", all_ranks::shared_memory),
    ("overlap", pair::arrival_while_the_sender_computes),
    ("oversubscribed", all_ranks::rounds),
    ("flood", all_ranks::flood),
    ("sweep", sweep::by_size),
];

fn main() -> Result<ExitCode> {
    let name = std::env::args().nth(1).unwrap_or_default();
    let Some((_, work)) = WORKS.iter().find(|(known, _)| *known == name) else {
        eprintln!("usage: nearwire run -n N -- nearwire-scale {}", WORKS.map(|(name, _)| name).join("|"));
        return Ok(ExitCode::from(2));
    };
    let mut job = Job::from_env()?;
    work(&mut job)?;
    job.close().map(|()| ExitCode::SUCCESS)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
