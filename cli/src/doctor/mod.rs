//! `nearwire doctor`: tries what a job will need, and says how to mend what fails.

mod exchange;
mod finding;
mod limits;
mod network;
mod paths;
mod settings;
mod shared_memory;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use nearwire::{Config, Endpoint};
use serde_json::json;

use crate::pair::{self, Hosts};
use finding::{Finding, Level};

#[derive(clap::Args)]
pub struct Options {
    /// Say whether this many ranks, each talking to all the others, fit on this node
    #[arg(long, value_name = "N", default_value = "2", value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    ranks: u64,
    /// Print JSON
    #[arg(long, conflicts_with = "listen")]
    json: bool,
    /// Exit with 1 on a warning too, not only on a failure
    #[arg(long)]
    strict: bool,
    /// With --connect, also try TCP and each pair of RDMA devices, and describe both hosts
    #[arg(long, requires = "connect")]
    all_paths: bool,
    #[command(flatten)]
    hosts: Hosts,
}

struct Report {
    /// `None` when each finding is printed as it is made.
    json: Option<Vec<serde_json::Value>>,
    warnings: usize,
    failures: usize,
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let mut report = Report { json: options.json.then(Vec::new), warnings: 0, failures: 0 };
    let ranks = options.ranks;
    let config = Config::from_env();
    report.add("settings", settings::variables(&config))?;
    // These fork, so they come before the first thread.
    report.add("shm directory", shared_memory::directory(&config.clone().unwrap_or_default(), ranks))?;
    report.add("memfd", shared_memory::memfd())?;
    report.add("cross-memory attach", shared_memory::cross_memory_attach())?;

    report.add("descriptors", limits::descriptors(ranks))?;
    report.add("threads", limits::threads(ranks))?;
    report.add("memory", limits::memory(ranks))?;
    report.add("locked memory", limits::locked_memory())?;
    report.add("somaxconn", network::backlog(ranks))?;
    report.add("interfaces", network::interfaces())?;
    if let Ok(config) = config {
        let endpoint = Endpoint::with_config(config.clone());
        report.add("endpoint", settings::endpoint(&endpoint))?;
        // This closes it, which frees its port for the exchanges.
        if let Ok(endpoint) = endpoint {
            report.add("shared buffers", limits::shared_buffers(ranks, endpoint.snapshot().pool_limit))?;
        }
        for (transport, finding) in exchange::on_each_route(&config) {
            report.add(&format!("route {transport}"), finding)?;
        }
        if let Some(host_and_port) = &options.hosts.connect {
            check_paths(&mut report, &config, host_and_port, options.all_paths)?;
        } else if let Some(port) = options.hosts.listen {
            let served = pair::listen(config.clone(), port, "doctor", |line| writeln!(io::stdout(), "{line}"));
            let served = served.and_then(|mut side| paths::follow(&mut side, &config));
            report.add("path", served.map_or_else(exchange::failure, |()| Finding::ok("every byte arrived right")))?;
        }
    }

    let passed = report.failures == 0 && !(options.strict && report.warnings > 0);
    report.finish(ranks)?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check_paths(report: &mut Report, config: &Config, host_and_port: &str, all: bool) -> io::Result<()> {
    let (finding, mut side) = match exchange::with_host(config.clone(), host_and_port) {
        Ok(checked) => checked,
        Err(finding) => return report.add("path", finding),
    };
    report.add("path", finding)?;
    let led =
        if all { paths::lead(&mut side, config, |check, finding| Ok(report.add(check, finding)?)) } else { Ok(()) };
    led.and_then(|()| side.close()).or_else(|error| report.add("path", exchange::failure(error)))
}

impl Report {
    fn add(&mut self, check: &str, finding: Finding) -> io::Result<()> {
        self.warnings += usize::from(finding.level == Level::Warning);
        self.failures += usize::from(finding.level == Level::Failure);
        match &mut self.json {
            Some(findings) => findings.push(finding.json(check)),
            None => write!(io::stdout(), "{}", finding.text(check))?,
        }
        Ok(())
    }

    fn finish(self, ranks: u64) -> io::Result<()> {
        let Self { json, warnings, failures } = self;
        let summary = match json {
            Some(findings) => json!({ "ranks": ranks, "fits": failures == 0, "findings": findings }).to_string(),
            None if failures > 0 => {
                format!("\nA job of {ranks} ranks would fail here. Failures: {failures}. Warnings: {warnings}.")
            }
            None => format!("\nA job of {ranks} ranks fits. Warnings: {warnings}."),
        };
        writeln!(io::stdout(), "{summary}")
    }
}

fn read_number(path: impl AsRef<Path>) -> Option<u64> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn has_rdma_device() -> bool {
    std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}
