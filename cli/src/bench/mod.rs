//! `nearwire bench`: how fast two processes exchange messages, or the ranks of a job run collectives.

mod collectives;
mod report;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use nearwire::Config;

use self::collectives::Form;
use crate::pair::measure::{self, Test};
use crate::pair::work::{Buffers, Calls, LARGEST_MESSAGE};
use crate::pair::{self, Hosts, Pair};
use crate::{cpus, units};

#[derive(clap::Args)]
pub struct Options {
    /// Run these tests [default: the first four]
    #[arg(long, value_name = "TEST,...", value_delimiter = ',', ignore_case = true, conflicts_with = "listen")]
    test: Vec<Test>,
    /// Use these message sizes, such as 8,4K,1M, in place of each test's own
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = units::parse_bytes, conflicts_with = "listen")]
    sizes: Vec<usize>,
    /// Where the messages lie
    #[arg(long, value_enum, default_value_t, ignore_case = true, conflicts_with = "listen")]
    buffers: Buffers,
    /// The calls that rate and stream use
    #[arg(long, value_enum, default_value_t, ignore_case = true, conflicts_with_all = ["listen", "buffers"])]
    calls: Calls,
    /// Measure collectives instead, as each rank of a job
    #[arg(long, conflicts_with_all = ["test", "buffers", "calls", "cpus", "listen", "connect"])]
    collectives: bool,
    /// Print lines of `test bytes value`, for exactly the yardstick's work
    #[arg(long, conflicts_with_all = ["json", "listen"])]
    plain: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "listen")]
    json: bool,
    /// The CPUs of the first and the second process [default: the first two cores]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    cpus: Vec<usize>,
    #[command(flatten)]
    hosts: Hosts,
}

impl Options {
    fn rows(&self) -> Vec<(Test, usize)> {
        let tests = if self.test.is_empty() { &Test::USUAL[..] } else { &self.test };
        let sizes = |test: Test| if self.sizes.is_empty() { test.usual_sizes() } else { &self.sizes };
        tests.iter().flat_map(|&test| sizes(test).iter().map(move |&bytes| (test, bytes))).collect()
    }

    fn cpus(&self) -> Result<[usize; 2]> {
        let allowed = cpus::allowed()?;
        let valid = self.cpus.len() <= 2 && self.cpus.iter().all(|cpu| allowed.contains(cpu));
        ensure!(valid, "--cpus takes one or two of the CPUs that this process may use: {allowed:?}");
        let chosen = if self.cpus.is_empty() { &allowed } else { &self.cpus };
        Ok([chosen[0], chosen[1 % chosen.len()]])
    }
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let largest = units::bytes(LARGEST_MESSAGE as u64);
    ensure!(options.sizes.iter().all(|&bytes| bytes <= LARGEST_MESSAGE), "--sizes takes sizes up to {largest}");
    let is_usual = options.test.iter().all(|test| Test::USUAL.contains(test));
    ensure!(is_usual || options.buffers == Buffers::Plain, "exchange and cold_latency take only plain buffers");
    if options.collectives {
        let form = [(options.plain, Form::Plain), (options.json, Form::Json)].into_iter().find(|&(is_it, _)| is_it);
        return collectives::main(&options.sizes, form.map_or(Form::Table, |(_, form)| form))
            .map(|()| ExitCode::SUCCESS);
    }
    let (config, cpus) = (Config::from_env()?, options.cpus()?);
    if let Some(port) = options.hosts.listen {
        cpus::pin(cpus[1])?;
        pair::listen(config, port, "bench", |line| writeln!(io::stdout(), "{line}"))?.close()?;
        return Ok(ExitCode::SUCCESS);
    }

    cpus::pin(cpus[0])?;
    let mut pair = match &options.hosts.connect {
        Some(host_and_port) => Pair::remote(config, host_and_port),
        None => Pair::local(config, None, Some(cpus[1])),
    }?;
    (pair.side.buffers, pair.side.calls) = (options.buffers, options.calls);
    if options.plain {
        for (test, bytes) in options.rows() {
            writeln!(io::stdout(), "{}", report::plain(&measure::row(&mut pair.side, test, bytes)?))?;
        }
    } else {
        let (wanted, mut rows) = (options.rows(), Vec::new());
        for &(test, bytes) in &wanted {
            let _bar = ProgressBar::show(rows.len(), wanted.len(), test, bytes);
            rows.push(measure::full_row(&mut pair.side, test, bytes)?);
        }
        let cpus = &cpus[..if options.hosts.connect.is_some() { 1 } else { 2 }];
        let show = if options.json { report::json } else { report::table };
        write!(io::stdout(), "{}", show(&pair.side, cpus, &rows))?;
    }
    pair.finish()?;
    Ok(ExitCode::SUCCESS)
}

/// Drawn between measurements, so that it disturbs none, and erased when dropped.
struct ProgressBar;

impl ProgressBar {
    fn show(done: usize, total: usize, test: Test, bytes: usize) -> Option<Self> {
        const WIDTH: usize = 30;
        io::stderr().is_terminal().then(|| {
            let bar = "#".repeat(WIDTH * done / total);
            let _ = write!(
                io::stderr(),
                "\r[{bar:.<WIDTH$}] {done}/{total} {} {}",
                test.name(),
                units::bytes(bytes as u64)
            );
            Self
        })
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        let _ = write!(io::stderr(), "\r\x1b[K");
    }
}
