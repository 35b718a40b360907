//! The `nearwire` command.

// These macros panic when nobody reads.
#![deny(clippy::print_stdout, clippy::print_stderr)]

/// Writes a line to stderr, if that can be done.
macro_rules! complain {
    ($($words:tt)*) => {{
        let _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{}\n", format_args!($($words)*)));
    }};
}

mod bench;
mod cpus;
mod doctor;
mod env;
mod key;
mod pair;
mod route;
mod run;
mod table;
mod top;
mod units;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Measure, check, watch and launch programs that talk through nearwire.
#[derive(Parser)]
#[command(name = "nearwire", version)]
enum Command {
    /// Measure latency, message rate and bandwidth between two processes
    Bench(bench::Options),
    /// Find what would slow or break a job on this node
    Doctor(doctor::Options),
    /// Watch the endpoints of this user on this node
    Top(top::Options),
    /// Start the ranks of a job
    Run(run::Options),
    /// Print the settings that put an MPI library on nearwire, for `eval`
    Env(env::Options),
    /// The second process of a local `bench` or `doctor`
    #[command(hide = true)]
    Partner(pair::PartnerOptions),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Bench(options) => bench::main(&options),
        Command::Doctor(options) => doctor::main(&options),
        Command::Top(options) => top::main(&options),
        Command::Run(options) => run::main(&options),
        Command::Env(options) => env::main(&options),
        Command::Partner(options) => pair::partner(&options),
    };
    outcome.unwrap_or_else(|error| {
        // A reader that has seen enough, such as `head`, needs no explanation.
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            complain!("nearwire: {error:#}");
        }
        ExitCode::FAILURE
    })
}
