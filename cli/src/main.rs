//! The `nearwire` command.

mod cpus;
mod key;
mod run;
mod units;

use std::process::ExitCode;

use clap::Parser;

/// Measure, check, watch and launch programs that talk through nearwire.
#[derive(Parser)]
#[command(name = "nearwire", version)]
enum Command {
    /// Start the ranks of a job
    Run(run::Options),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(options) => run::main(&options),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("nearwire: {error:#}");
        ExitCode::FAILURE
    })
}
