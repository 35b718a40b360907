//! Two processes that exchange messages, for `bench` and `doctor`. One leads and measures; its partner follows.

pub mod buffer;
pub mod measure;
mod windows;
pub mod work;

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use nearwire::{Address, Config, Endpoint, Transport};
use nix::sys::prctl::{set_name, set_pdeathsig};
use nix::sys::signal::Signal;

use crate::{cpus, key};
use work::Side;

/// Where the other process is. By default it is started here.
#[derive(clap::Args)]
pub struct Hosts {
    /// Wait on this port for one --connect from another host
    #[arg(long, value_name = "PORT", conflicts_with = "connect")]
    pub listen: Option<u16>,
    /// Use the host that runs --listen; both need the same NEARWIRE_KEY
    #[arg(long, value_name = "HOST:PORT")]
    pub connect: Option<String>,
}

#[derive(clap::Args)]
pub struct PartnerOptions {
    #[arg(long)]
    cpu: Option<usize>,
}

/// The leading side, with the partner process if that was started here.
pub struct Pair {
    partner: Option<Partner>,
    pub side: Side,
}

struct Partner(Child);

impl Drop for Partner {
    fn drop(&mut self) {
        // Both do nothing if it has been waited for.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Pair {
    /// Starts a partner on this node. Both keep to loopback, and to `transport` if there is one.
    pub fn local(config: Config, transport: Option<Transport>, partners_cpu: Option<usize>) -> Result<Self> {
        let config = transport.into_iter().fold(config, |config, transport| config.routes([transport]));
        let mut endpoint = Endpoint::with_config(config.interfaces(["lo"]))?;

        // The link works even when the program's file has been replaced, or lies where this user cannot look.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("nearwire").arg("partner").args(partners_cpu.map(|cpu| format!("--cpu={cpu}")));
        command.envs(transport.map(|transport| ("NEARWIRE_ROUTES", transport.to_string())));
        command.env("NEARWIRE_INTERFACES", "lo").stdin(Stdio::null()).stdout(Stdio::piped());
        // These say how other hosts find the user's program. The partner must listen, on a port of its own.
        for name in ["NEARWIRE_PORT", "NEARWIRE_ADVERTISE", "NEARWIRE_LISTEN"] {
            command.env_remove(name);
        }
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
        let mut partner = Partner(command.spawn().context("cannot start the second process")?);

        let mut line = String::new();
        BufReader::new(partner.0.stdout.as_mut().expect("it was piped")).read_line(&mut line)?;
        ensure!(!line.is_empty(), "the second process ended at once, with {}", partner.0.wait()?);
        let peer = endpoint.connect(&line.parse::<Address>()?)?;
        Ok(Self { side: Side::lead(endpoint, peer)?, partner: Some(partner) })
    }

    pub fn remote(config: Config, host_and_port: &str) -> Result<Self> {
        let mut endpoint = Endpoint::with_config(config)?;
        let peer = endpoint.connect_to(host_and_port)?;
        Ok(Self { side: Side::lead(endpoint, peer)?, partner: None })
    }

    pub fn finish(mut self) -> Result<()> {
        self.side.release()?;
        self.side.close()?;
        if let Some(mut partner) = self.partner {
            let status = partner.0.wait()?;
            ensure!(status.success(), "the second process ended with {status}");
        }
        Ok(())
    }
}

/// The hidden subcommand that `Pair::local` starts.
pub fn partner(options: &PartnerOptions) -> Result<ExitCode> {
    set_name(c"nearwire")?;
    options.cpu.map(cpus::pin).transpose()?;
    let endpoint = Endpoint::with_config(Config::from_env()?.name("nearwire partner"))?;
    writeln!(io::stdout(), "{}", endpoint.address())?;
    let mut side = Side::await_leader(endpoint, None)?;
    side.follow()?;
    side.close().map(|()| ExitCode::SUCCESS)
}

/// Follows one leader on another host until it is released, and tells `announce` what to type there.
pub fn listen(config: Config, port: u16, subcommand: &str, announce: impl Fn(&str) -> io::Result<()>) -> Result<Side> {
    let (config, shown_key) = match key::from_env() {
        Some(_) => (config, format!("with the same {}, run: ", key::VARIABLE)),
        None => {
            let key = key::generate()?;
            (config.key(key.as_str()), format!("run: {}={key} ", key::VARIABLE))
        }
    };
    let endpoint = Endpoint::with_config(config.port(port))?;
    let (host, port) = (nix::unistd::gethostname()?, endpoint.address().port());
    announce(&format!("On the other host, {shown_key}nearwire {subcommand} --connect {}:{port}", host.display()))?;
    let mut side = Side::await_leader(endpoint, None)?;
    announce(&format!("Serving {} over {}", side.peer(), crate::route::short(side.route())))?;
    side.follow().map(|()| side)
}
