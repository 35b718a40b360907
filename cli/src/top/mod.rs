//! `nearwire top`: this user's endpoints, seen from outside.

mod collectives;
mod explain;
mod json;
mod prometheus;
mod rates;
mod screen;
mod text;
mod words;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::units::parse_seconds;
use rates::Sample;
use screen::{Event, Screen};

#[derive(clap::Args)]
pub struct Options {
    /// Show only these processes
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Print one view and exit
    #[arg(long)]
    once: bool,
    /// Print each view as a line of JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Say who waits for whom and why, and exit
    #[arg(long, group = "format")]
    explain: bool,
    /// Print the counters in the text format of Prometheus, and exit
    #[arg(long, group = "format")]
    prometheus: bool,
    /// List every peer, operation and message, not only the first few
    #[arg(long)]
    all: bool,
    /// The time between views, over which rates are taken
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = parse_seconds)]
    interval: Duration,
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let is_once = options.once || options.explain || options.prometheus;
    ensure!(is_once || !options.interval.is_zero(), "--interval takes more than 0 seconds, except with --once");
    for pid in &options.pid {
        ensure!(std::fs::exists(format!("/proc/{pid}"))?, "--pid: there is no process {pid}");
    }
    let sample = Sample::take(&options.pid, None)?;
    if options.prometheus {
        write!(io::stdout(), "{}", prometheus::view(&sample.endpoints))?;
    } else if options.explain {
        std::thread::sleep(options.interval);
        writeln!(io::stdout(), "{}", explain::view(&Sample::take(&options.pid, Some(&sample))?, options.all))?;
    } else if options.once || options.json || !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        print_views(options, sample)?;
    } else {
        show_live(options, sample)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_views(options: &Options, mut sample: Sample) -> Result<()> {
    loop {
        std::thread::sleep(options.interval);
        sample = Sample::take(&options.pid, Some(&sample))?;
        let view = if options.json { json::view(&sample).to_string() } else { text::view(&sample, options.all) };
        writeln!(io::stdout(), "{view}")?;
        if options.once {
            return Ok(());
        }
    }
}

fn show_live(options: &Options, mut sample: Sample) -> Result<()> {
    let (mut screen, mut all) = (Screen::open().context("cannot take over the terminal")?, options.all);
    loop {
        screen.draw(&text::view(&sample, all))?;
        match screen.wait(sample.taken + options.interval)? {
            Event::Due => sample = Sample::take(&options.pid, Some(&sample))?,
            Event::ToggleAll => all = !all,
            Event::Redraw => {}
            Event::Quit => return Ok(()),
        }
    }
}
