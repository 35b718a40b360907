//! Work among all ranks.

use std::time::{Duration, Instant};

use nearwire::{Filter, Job, Peer, PeerId, Result, Source};

const DATA: u64 = 1;
const STOP: u64 = 2;

/// Exchanges messages with the ranks up to `reach` places away: to those above, and from those below.
struct Exchange {
    peers: Vec<PeerId>,
    reach: usize,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

impl Exchange {
    fn new(job: &Job, reach: usize, bytes: usize) -> Self {
        let peers = job.ranks().peers().iter().map(Peer::id).collect();
        Self { peers, reach, outgoing: vec![job.rank() as u8; bytes], incoming: vec![0; reach * bytes] }
    }

    fn all_to_all(job: &Job, bytes: usize) -> Self {
        Self::new(job, job.size() - 1, bytes)
    }

    fn run(&mut self, job: &mut Job) -> Result<()> {
        let (rank, size, bytes) = (job.rank(), job.size(), self.outgoing.len());
        let peers = &self.peers;
        job.endpoint().scope(|scope| {
            for (room, step) in self.incoming.chunks_mut(bytes).zip(1..) {
                scope.recv(peers[(rank + size - step) % size], DATA, room)?;
            }
            (1..=self.reach)
                .try_for_each(|step| scope.send(peers[(rank + step) % size], DATA, &self.outgoing).map(drop))
        })?;
        for (message, step) in self.incoming.chunks(bytes).zip(1..) {
            assert_eq!(message[bytes - 1], ((rank + size - step) % size) as u8);
        }
        Ok(())
    }
}

/// Timed from outside, with the launcher.
pub fn start(job: &mut Job) -> Result<()> {
    Exchange::all_to_all(job, 8).run(job)
}

/// The machine's shared memory in KiB, after small messages and after large ones.
pub fn shared_memory(job: &mut Job) -> Result<()> {
    for (name, bytes) in [("small", 8), ("large", 64 << 10)] {
        Exchange::all_to_all(job, bytes).run(job)?;
        job.barrier()?;
        if job.rank() == 0 {
            let memory = std::fs::read_to_string("/proc/meminfo").expect("read /proc/meminfo");
            let line = memory.lines().find_map(|line| line.strip_prefix("Shmem:")).expect("a line for Shmem");
            println!("{name} {}", line.trim_end_matches("kB").trim());
        }
        job.barrier()?;
    }
    Ok(())
}

/// Microseconds for a round of messages of 1 KiB.
pub fn rounds(job: &mut Job) -> Result<()> {
    for (name, reach) in [("all_to_all", job.size() - 1), ("ring", 1)] {
        let mut exchange = Exchange::new(job, reach, 1024);
        exchange.run(job)?;
        for rounds in (2..).map(|power| 1u32 << power) {
            job.barrier()?;
            let began = Instant::now();
            (0..rounds).try_for_each(|_| exchange.run(job))?;
            job.barrier()?;
            let seconds = from_rank_0(job, began.elapsed().as_secs_f64())?;
            if seconds > 0.25 {
                if job.rank() == 0 {
                    println!("{name} {}", seconds * 1e6 / f64::from(rounds));
                }
                break;
            }
        }
    }
    Ok(())
}

fn from_rank_0(job: &mut Job, value: f64) -> Result<f64> {
    let mut bytes = value.to_le_bytes();
    if job.rank() == 0 {
        tell_the_others(job, &bytes)?;
    } else {
        let first = job.peer(0)?;
        job.endpoint().recv(first, STOP, &mut bytes)?;
    }
    Ok(f64::from_le_bytes(bytes))
}

fn tell_the_others(job: &mut Job, bytes: &[u8]) -> Result<()> {
    (1..job.size()).try_for_each(|rank| job.peer(rank).and_then(|peer| job.endpoint().send(peer, STOP, bytes)))
}

/// For a second, rank 0 receives from anyone while the others send it 64 bytes as fast as they can.
pub fn flood(job: &mut Job) -> Result<()> {
    let (receiver, mut bytes) = (job.peer(0)?, [0; 64]);
    start(job)?;
    job.barrier()?;
    if job.rank() > 0 {
        while job.endpoint().try_probe(receiver, STOP)?.is_none() {
            (0..64).try_for_each(|_| job.endpoint().send(receiver, DATA, &bytes))?;
        }
        job.endpoint().recv(receiver, STOP, &mut [])?;
        return job.endpoint().send(receiver, STOP, &[]);
    }
    let (began, mut counts) = (Instant::now(), vec![0u32; job.size() - 1]);
    while began.elapsed() < Duration::from_secs(1) {
        for _ in 0..64 {
            let sender = job.endpoint().recv(Source::Any, DATA, &mut bytes)?.source();
            counts[job.rank_of(sender).expect("a rank") - 1] += 1;
        }
    }
    let (total, least) = (f64::from(counts.iter().sum::<u32>()), f64::from(*counts.iter().min().expect("a sender")));
    println!("rate {}", total / began.elapsed().as_secs_f64() / 1e6);
    println!("least_share {}", least * counts.len() as f64 / total);

    tell_the_others(job, &[])?;
    for _ in &counts {
        while job.endpoint().recv(Source::Any, Filter::ANY, &mut bytes)?.tag().bits() != STOP {}
    }
    Ok(())
}
