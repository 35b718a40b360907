//! A data loader. The first half of the ranks are workers, and each makes batches for all the readers in the other half.
//! Readers on a worker's node read its batches in place, and any others get copies.
//!
//!     nearwire run -n 5 -- target/release/examples/data_loader

use nearwire::{Job, Result};

const BATCHES: usize = 24;
const SAMPLES: usize = 1 << 20;

fn main() -> Result<()> {
    let mut job = Job::from_env()?;
    let workers = job.size() / 2;
    assert!(workers > 0, "it takes at least two ranks");
    if job.rank() < workers { load(&mut job, workers) } else { train(&mut job, workers) }?;
    job.barrier()?;
    job.close()
}

/// A worker runs ahead of its readers as far as `NEARWIRE_POOL_LIMIT` allows.
fn load(job: &mut Job, workers: usize) -> Result<()> {
    let readers = (workers..job.size()).map(|rank| job.peer(rank)).collect::<Result<Vec<_>>>()?;
    for number in (job.rank()..BATCHES).step_by(workers) {
        let mut batch = job.endpoint().take_buffer(SAMPLES * size_of::<f32>())?;
        batch.as_mut_slice::<f32>().fill(number as f32);
        job.endpoint().send_buffer_to_all(&readers, number as u64, &batch.freeze())?;
    }
    Ok(())
}

fn train(job: &mut Job, workers: usize) -> Result<()> {
    let (mut sum, mut in_place) = (0.0, 0);
    for number in 0..BATCHES {
        let worker = job.peer(number % workers)?;
        // It goes back to the worker's pool once every reader has dropped it.
        let (batch, _) = job.endpoint().recv_buffer(worker, number as u64)?;
        sum += batch.as_slice::<f32>().iter().map(|&sample| f64::from(sample)).sum::<f64>();
        in_place += usize::from(batch.is_in_place());
    }
    println!("rank {}: sum {sum}, {in_place} of {BATCHES} batches in place", job.rank());
    Ok(())
}
