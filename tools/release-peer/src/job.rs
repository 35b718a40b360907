//! One rank of a job whose ranks are of two releases.

use nearwire::{AtomicOp, ErrorKind, Job, Result, Target};

use crate::{PATIENCE, assert_fails, assert_route};

const BARRIERS: u64 = 30;

pub fn play() -> Result<()> {
    println!("the meeting");
    let mut job = Job::from_env()?;
    let (peers, rank, size) = (job.ranks().peers().to_vec(), job.rank(), job.size());
    for peer in peers.iter().enumerate().filter_map(|(other, peer)| (other != rank).then_some(peer)) {
        job.endpoint().within(PATIENCE).establish(peer)?;
        assert_route(peer);
    }

    println!("barriers");
    // Each rank counts its entries in rank 0's memory, which shows whether any leaves a barrier early.
    let counter = job.endpoint().create_region(8)?;
    if rank == 0 {
        for peer in &peers {
            job.endpoint().within(PATIENCE).send(peer, 1, &counter.key().to_le_bytes())?;
        }
    }
    let mut key = [0; 8];
    job.endpoint().within(PATIENCE).recv(&peers[0], 1, &mut key)?;
    let entries = Target::new(&peers[0], u64::from_le_bytes(key), 0);
    for barrier in 1..=BARRIERS {
        job.endpoint().within(PATIENCE).atomic(entries, AtomicOp::Add, &[1_u64])?;
        job.barrier_within(PATIENCE)?;
        let entered = job.endpoint().within(PATIENCE).fetch_atomic(entries, AtomicOp::Load, 0_u64)?;
        assert!(entered >= barrier * size as u64, "barrier {barrier} ended after {entered} entries in all");
    }
    job.barrier_within(PATIENCE)?;

    println!("a barrier that the last rank has left");
    if rank != size - 1 {
        assert_fails(job.barrier_within(PATIENCE), ErrorKind::Closed);
    }
    match job.close() {
        // A signal of the failed barrier may have been for a rank that has closed.
        Err(error) if error.kind() == ErrorKind::Closed => Ok(()),
        outcome => outcome,
    }
}
