//! Work between ranks 0 and 1.

use std::time::{Duration, Instant};

use nearwire::{Config, Job, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::median;

const PING: u64 = 1;
const HELLO: u64 = 2;
const DONE: u64 = 3;

/// Gives ranks 0 and 1 a CPU each.
fn pin(rank: usize) {
    let allowed = sched_getaffinity(Pid::this()).expect("read the allowed CPUs");
    let cpu = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).nth(rank).expect("two CPUs");
    let mut own = CpuSet::new();
    own.set(cpu).and_then(|()| sched_setaffinity(Pid::this(), &own)).expect("bind to a CPU");
}

/// Every other rank is an idle peer of both. The two also form a job of their own, and the jobs take turns, so that a
/// host which moves the CPUs apart for a while slows both alike.
pub fn latency_beside_idle_peers(job: &mut Job) -> Result<()> {
    const TURNS: usize = 21;
    let (rank, pair) = (job.rank(), [job.peer(0)?, job.peer(1)?]);
    let idlers = (2..job.size()).map(|rank| job.peer(rank)).collect::<Result<Vec<_>>>()?;
    if rank >= 2 {
        pair.iter().try_for_each(|&peer| job.endpoint().send(peer, HELLO, &[]))?;
        return job.endpoint().recv(pair[0], DONE, &mut []).map(drop);
    }
    idlers.iter().try_for_each(|&peer| job.endpoint().recv(peer, HELLO, &mut []).map(drop))?;
    let root = std::env::var("NEARWIRE_ROOT").expect("a root, as `nearwire run` sets");
    let mut alone = Job::join(Config::from_env()?, rank, 2, &root)?;
    pin(rank);
    std::thread::sleep(Duration::from_millis(300));

    let turns = (0..TURNS).map(|_| Ok([half_round_trip(&mut alone)?, half_round_trip(job)?]));
    let turns = turns.collect::<Result<Vec<_>>>()?;
    if rank == 0 {
        println!("alone {}", median(turns.iter().map(|[alone, _]| *alone).collect()));
        println!("beside {}", median(turns.iter().map(|[_, beside]| *beside).collect()));
        idlers.iter().try_for_each(|&peer| job.endpoint().send(peer, DONE, &[]))?;
    }
    Ok(())
}

/// In nanoseconds, over about 20 ms. Rank 0 says in each ball whether another follows.
fn half_round_trip(job: &mut Job) -> Result<f64> {
    const BATCH: u32 = 256;
    let (is_first, other) = (job.rank() == 0, job.peer(1 - job.rank())?);
    let (endpoint, mut ball) = (job.endpoint(), [1; 8]);
    let (mut began, mut trips) = (Instant::now(), 0u32);
    while ball[0] == 1 {
        trips += 1;
        if is_first {
            ball[0] =
                u8::from(trips <= BATCH || !trips.is_multiple_of(BATCH) || began.elapsed() < Duration::from_millis(20));
            endpoint.send(other, PING, &ball)?;
        }
        endpoint.recv(other, PING, &mut ball)?;
        if !is_first {
            endpoint.send(other, PING, &ball)?;
        }
        if trips == BATCH - 1 {
            began = Instant::now();
        }
    }
    Ok(began.elapsed().as_nanos() as f64 / f64::from(2 * (trips - (BATCH - 1))))
}

/// Rank 0 starts a send of 16 MiB, and makes no call for 500 ms. Rank 1 times its receive.
pub fn arrival_while_the_sender_computes(job: &mut Job) -> Result<()> {
    const BYTES: usize = 16 << 20;
    let (rank, other) = (job.rank(), job.peer(1 - job.rank())?);
    let mut bytes = vec![rank as u8 + 1; BYTES];
    pin(rank);
    job.barrier()?;
    let began = Instant::now();
    if rank == 0 {
        let send = job.endpoint().start_send(other, PING, bytes);
        while began.elapsed() < Duration::from_millis(500) {}
        return job.endpoint().wait(send)?.result.map(drop);
    }
    job.endpoint().recv(other, PING, &mut bytes)?;
    println!("arrival {}", began.elapsed().as_secs_f64() * 1e3);
    assert!(bytes.iter().all(|&byte| byte == 1));
    Ok(())
}
