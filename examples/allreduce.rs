//! A ring all-reduce: every rank ends with the sum of all ranks' vectors, and sends only twice its own length.
//!
//!     nearwire run -n 8 -- target/debug/examples/allreduce

use nearwire::{Job, Result};

const LENGTH: usize = 100_003;

fn main() -> Result<()> {
    let mut job = Job::from_env()?;
    let (rank, size) = (job.rank(), job.size());
    let mut values: Vec<u64> = (1..=LENGTH as u64).map(|place| place * (rank as u64 + 1)).collect();

    all_reduce(&mut job, &mut values)?;

    let (first, last, total) = (values[0], values[LENGTH - 1], values.iter().sum::<u64>());
    let route =
        job.ranks().peers()[(rank + 1) % size].route().map_or("nothing".into(), |route| route.kind().to_string());
    println!("rank {rank} of {size}: first {first}, last {last}, total {total}, sent over {route}");
    job.close()
}

/// Each piece goes round the ring twice: once to collect its sum, and once to spread it.
fn all_reduce(job: &mut Job, values: &mut [u64]) -> Result<()> {
    let (rank, size, length) = (job.rank(), job.size(), values.len());
    let (next, previous) = (job.peer((rank + 1) % size)?, job.peer((rank + size - 1) % size)?);
    let piece = |index: usize| index % size * length / size..(index % size + 1) * length / size;

    for step in 0..2 * (size - 1) {
        let (leaving, arriving) = (piece(rank + 2 * size - step), piece(rank + 2 * size - step - 1));
        let outgoing: Vec<_> = values[leaving].iter().map(|value| value.to_le_bytes()).collect();
        let mut incoming = vec![[0; 8]; arriving.len()];
        // Both at once: if every rank first waited for a long send, none would reach its receive.
        job.endpoint().scope(|scope| {
            scope.recv(previous, step as u64, incoming.as_flattened_mut())?;
            scope.send(next, step as u64, outgoing.as_flattened())
        })?;
        let is_collecting = step < size - 1;
        for (value, bytes) in values[arriving].iter_mut().zip(incoming) {
            *value = u64::from_le_bytes(bytes) + if is_collecting { *value } else { 0 };
        }
    }
    Ok(())
}
