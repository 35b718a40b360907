//! A read-only table that is held once. Rank 0 fills it, ranks on its node read it in place, and others fetch rows.
//!
//!     nearwire run -n 4 -- target/debug/examples/shared_table

use nearwire::{Access, Job, RegionMemory, Result};

const ROWS: usize = 16_384;
const WIDTH: usize = 64;
const ROW_BYTES: usize = WIDTH * size_of::<u32>();
const KEY: u64 = 1;

fn main() -> Result<()> {
    let mut job = Job::from_env()?;
    if job.rank() == 0 { hold(&mut job) } else { look_up(&mut job) }?;
    job.close()
}

fn hold(job: &mut Job) -> Result<()> {
    let mut memory = RegionMemory::new(ROWS * ROW_BYTES)?;
    memory.as_mut_slice::<u32>().iter_mut().zip(0..).for_each(|(cell, number)| *cell = number);
    let table = job.endpoint().share_region(memory, Access::Frozen)?;
    for rank in 1..job.size() {
        let reader = job.peer(rank)?;
        job.endpoint().send(reader, KEY, &table.key().to_le_bytes())?;
    }
    // Like any call that waits, this serves the readers that cannot map the table.
    job.barrier()
}

fn look_up(job: &mut Job) -> Result<()> {
    let (holder, mut key) = (job.peer(0)?, [0; 8]);
    job.endpoint().recv(holder, KEY, &mut key)?;
    let table = job.endpoint().open_region(holder, u64::from_le_bytes(key))?;
    let mapped = table.view().and_then(|view| view.as_slice::<u32>());

    let (mut sum, mut fetched) = (0, [0; WIDTH]);
    for row in (job.rank()..ROWS).step_by(100) {
        let cells = match mapped {
            Some(cells) => &cells[row * WIDTH..][..WIDTH],
            None => {
                job.endpoint().get(table.at((row * ROW_BYTES) as u64), &mut fetched)?;
                &fetched
            }
        };
        sum += cells.iter().map(|&cell| u64::from(cell)).sum::<u64>();
    }
    println!("rank {}: sum {sum}, route {:?}", job.rank(), table.route());
    job.barrier()
}
