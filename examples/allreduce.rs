//! An allreduce on the job's group: every rank ends with the sum of all ranks' vectors.
//!
//!     nearwire run -n 8 -- target/debug/examples/allreduce

use std::collections::BTreeSet;

use nearwire::{Job, Reduction, Result};

const LENGTH: usize = 100_003;

fn main() -> Result<()> {
    let mut job = Job::from_env()?;
    let (group, rank, size) = (job.group(), job.rank(), job.size());
    let mut values: Vec<u64> = (1..=LENGTH as u64).map(|place| place * (rank as u64 + 1)).collect();

    job.endpoint().collective(group.allreduce(&mut values, Reduction::Sum))?;

    let (first, last, total) = (values[0], values[LENGTH - 1], values.iter().sum::<u64>());
    // Only the ranks that this one had to talk to have a route.
    let transports = group.peers().iter().filter_map(|peer| Some(peer.route()?.kind().transport()?.to_string()));
    let transports = Vec::from_iter(BTreeSet::from_iter(transports)).join(", ");
    println!("rank {rank} of {size}: first {first}, last {last}, total {total}, sent over [{transports}]");
    job.close()
}
