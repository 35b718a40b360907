//! `nearwire bench --collectives`: the work and the method of `benches/yardstick/mpi_collectives.c`, as a rank of a job.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Result, ensure};
use nearwire::{Group, Job, Reduction};
use serde_json::{Value, json};

use super::report;
use crate::pair::buffer::{Buffer, plain_stride};
use crate::{table, units};

const TRIALS: usize = 5;
const SHORTEST_TRIAL_SECONDS: f64 = 0.007;
const USUAL_SIZES: [usize; 5] = [8, 4 << 10, 64 << 10, 1 << 20, 16 << 20];

#[derive(Clone, Copy)]
pub enum Form {
    Table,
    Plain,
    Json,
}

struct Rank {
    job: Job,
    group: Group,
    input: Buffer,
    output: Buffer,
}

/// One step on so many floats, in this round.
type Step = fn(&mut Rank, usize, usize) -> Result<()>;

/// Writes a number in each cache line, as a program that has just computed its input would have.
#[inline]
fn produce(numbers: &mut [f32], value: usize) {
    let (mut at, stride, value) = (0, plain_stride() / 4, value as f32);
    while at < numbers.len() {
        numbers[at] = value;
        at += stride;
    }
}

#[inline]
fn consume(numbers: &[f32], value: usize) -> Result<()> {
    let (mut at, mut wrong, stride, value) = (0, 0, plain_stride() / 4, value as f32);
    while at < numbers.len() {
        wrong |= u32::from(numbers[at] != value);
        at += stride;
    }
    ensure!(wrong == 0, "a collective gave a wrong result");
    Ok(())
}

fn floats(buffer: &mut Buffer, count: usize) -> &mut [f32] {
    bytemuck::cast_slice_mut(&mut buffer[..4 * count])
}

impl Rank {
    fn barrier(&mut self, _: usize, _: usize) -> Result<()> {
        Ok(self.job.endpoint().collective(self.group.barrier()).map(drop)?)
    }

    fn allreduce(&mut self, count: usize, round: usize) -> Result<()> {
        let (input, output, size) =
            (floats(&mut self.input, count), floats(&mut self.output, count), self.group.size());
        produce(input, round + self.group.rank());
        let sums = self.job.endpoint().collective(self.group.allreduce(output, Reduction::Sum).input(input))?;
        consume(sums, round * size + size * (size - 1) / 2)
    }

    fn broadcast(&mut self, count: usize, round: usize) -> Result<()> {
        let (numbers, root) = (floats(&mut self.output, count), round % self.group.size());
        if self.group.rank() == root {
            produce(numbers, round);
        }
        consume(self.job.endpoint().collective(self.group.broadcast(numbers, root))?, round)
    }

    fn allgather(&mut self, count: usize, round: usize) -> Result<()> {
        let (input, output) = (floats(&mut self.input, count), floats(&mut self.output, count * self.group.size()));
        produce(input, round + self.group.rank());
        let blocks = self.job.endpoint().collective(self.group.allgather(output).input(input))?;
        (0..self.group.size()).try_for_each(|from| consume(&blocks[from * count..][..count], round + from))
    }

    /// The seconds that one step takes on the slowest rank.
    fn time(&mut self, step: Step, count: usize, rounds: usize) -> Result<f64> {
        self.barrier(0, 0)?;
        let start = Instant::now();
        (0..rounds).try_for_each(|round| step(self, count, round & 0xfff))?;
        let each = start.elapsed().as_secs_f64() / rounds as f64;
        Ok(self.job.endpoint().collective(self.group.allreduce([each], Reduction::Max))?[0])
    }

    /// The median of five trials, after a warm-up that also sizes them.
    fn measure(&mut self, step: Step, bytes: usize) -> Result<f64> {
        let (mut rounds, count) = (2, bytes / 4);
        self.time(step, count, 8)?;
        while self.time(step, count, rounds)? * (rounds as f64) < SHORTEST_TRIAL_SECONDS {
            rounds *= 2;
        }
        let mut trials = (0..TRIALS).map(|_| self.time(step, count, rounds)).collect::<Result<Vec<_>>>()?;
        trials.sort_by(f64::total_cmp);
        Ok(trials[TRIALS / 2])
    }
}

pub fn main(sizes: &[usize], form: Form) -> Result<()> {
    ensure!(sizes.iter().all(|bytes| bytes % 4 == 0), "with --collectives, --sizes takes multiples of 4: whole floats");
    let (sizes, job) = (if sizes.is_empty() { &USUAL_SIZES } else { sizes }, Job::from_env()?);
    ensure!(
        job.size() > 1,
        "--collectives needs a job. Start it with `nearwire run --bind -n 2 -- nearwire bench --collectives`"
    );
    let longest = sizes.iter().copied().max().unwrap_or(0);
    let (input, output) = (Buffer::new(longest, 0)?, Buffer::new(longest * job.size(), 0)?);
    let mut rank = Rank { group: job.group(), job, input, output };
    let tests: [(&str, Step, &[usize]); 4] = [
        ("barrier", Rank::barrier, &[0]),
        ("allreduce", Rank::allreduce, sizes),
        ("broadcast", Rank::broadcast, sizes),
        ("allgather", Rank::allgather, sizes),
    ];
    let mut rows = Vec::new();
    for (test, step, sizes) in tests {
        for &bytes in sizes {
            rows.push((test, bytes, rank.measure(step, bytes)?));
        }
    }
    if rank.group.rank() == 0 {
        write!(io::stdout(), "{}", show(&rows, rank.group.size(), form))?;
    }
    Ok(rank.job.close()?)
}

/// Each row is a test, the bytes of one rank's input, and seconds.
fn show(rows: &[(&str, usize, f64)], ranks: usize, form: Form) -> String {
    match form {
        Form::Plain => {
            rows.iter().map(|&(test, bytes, time)| report::plain_line(test, bytes, time * 1e6) + "\n").collect()
        }
        Form::Json => {
            let row = |&(test, bytes, time)| json!({ "test": test, "bytes": bytes, "value": time * 1e6, "unit": "us" });
            json!({ "ranks": ranks, "rows": Value::from_iter(rows.iter().map(row)) }).to_string() + "\n"
        }
        Form::Table => {
            let cells =
                |&(test, bytes, time): &(&str, _, _)| vec![test.into(), units::bytes(bytes as u64), units::time(time)];
            let cells =
                Vec::from_iter([table::heading(&["test", "size", "time"])].into_iter().chain(rows.iter().map(cells)));
            let table = table::format("<>>", &cells);
            format!(
                "ranks  {ranks}\n\n{table}\nA size is one rank's input. Each result was checked.\n{}",
                report::BUILD_NOTE
            )
        }
    }
}
