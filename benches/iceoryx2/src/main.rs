//! The work of `nearwire bench --plain --buffers shared`, by iceoryx2's publish and subscribe between two processes.
//!
//! Each argument is a row, as `test:bytes`. Both processes spin, which is iceoryx2's fastest way to wait.

#[expect(dead_code, reason = "only the writing and the checking are wanted")]
#[path = "../../../cli/src/pair/buffer.rs"]
mod buffer;
#[path = "../../../cli/src/cpus.rs"]
mod cpus;

use std::{
    env,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use iceoryx2::{
    port::{publisher::Publisher, subscriber::Subscriber},
    prelude::*,
    sample::Sample,
};
use nix::sys::{prctl::set_pdeathsig, signal::Signal};

const WINDOW: usize = 64;
const TRIALS: usize = 5;
const SHORTEST_TRIAL: Duration = Duration::from_millis(7);
/// The partner gets its leader's process id in this variable.
const LEADER: &str = "ICEORYX2_PAIR_LEADER";

/// A service each way.
struct Pipe {
    outgoing: Publisher<ipc::Service, [u8], ()>,
    incoming: Subscriber<ipc::Service, [u8], ()>,
}

impl Pipe {
    /// Returns once the other process has opened it too.
    fn open(node: &Node<ipc::Service>, name: &str, leads: bool, bytes: usize, depth: usize) -> Result<Self> {
        let service = |from_leader: bool| -> Result<_> {
            let builder = node.service_builder(&format!("{name}/{from_leader}").as_str().try_into()?);
            let builder = builder.publish_subscribe::<[u8]>().max_publishers(1).max_subscribers(1).history_size(0);
            let builder = builder.subscriber_max_buffer_size(depth).subscriber_max_borrowed_samples(1);
            Ok(builder.enable_safe_overflow(false).payload_alignment(Alignment::new(64).unwrap()).open_or_create()?)
        };
        let (ours, theirs) = (service(leads)?, service(!leads)?);
        let incoming = theirs.subscriber_builder().create()?;
        while ours.dynamic_config().number_of_subscribers() == 0 {
            std::thread::yield_now();
        }
        let outgoing = ours.publisher_builder().initial_max_slice_len(bytes).max_loaned_samples(1).create()?;
        Ok(Self { outgoing, incoming })
    }

    fn send(&self, bytes: usize, produce: impl FnOnce(&mut [u8])) -> Result<()> {
        // SAFETY: shared memory is never uninitialised, and any bytes will do.
        let mut sample = unsafe { self.outgoing.loan_slice_uninit(bytes)?.assume_init() };
        produce(sample.payload_mut());
        ensure!(sample.send()? == 1, "a sample reached no subscriber");
        Ok(())
    }

    fn receive(&self) -> Result<Sample<ipc::Service, [u8], ()>> {
        loop {
            if let Some(sample) = self.incoming.receive()? {
                return Ok(sample);
            }
        }
    }

    fn run(&self, test: &str, leads: bool, bytes: usize, rounds: u64) -> Result<()> {
        if !test.ends_with("latency") {
            return (0..rounds).try_for_each(|_| self.window(leads, bytes));
        }
        let is_fresh = test == "fresh_latency";
        for turn in 0..2 * rounds {
            if (turn % 2 == 0) == leads {
                self.send(bytes, |payload| {
                    if is_fresh {
                        buffer::mark_lines(payload, turn as u8);
                    }
                })?;
            } else {
                let sample = self.receive()?;
                ensure!(!is_fresh || buffer::lines_are_marked(&sample, turn as u8), "a sample arrived damaged");
            }
        }
        Ok(())
    }

    fn window(&self, leads: bool, bytes: usize) -> Result<()> {
        for _ in 0..WINDOW {
            if leads { self.send(bytes, |_| ()) } else { self.receive().map(drop) }?;
        }
        if leads { self.receive().map(drop) } else { self.send(1, |_| ()) }
    }
}

/// The seconds that a round takes, by the method of `cli/src/pair/measure.rs`.
fn lead(orders: &Pipe, mut run: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    let order = |rounds: u64| -> Result<()> {
        orders.send(8, |word| word.copy_from_slice(&rounds.to_le_bytes()))?;
        orders.receive().map(drop)
    };
    let mut time = |rounds| -> Result<Duration> {
        order(rounds)?;
        let start = Instant::now();
        run(rounds).map(|()| start.elapsed())
    };
    time(2)?;
    let mut rounds = 1;
    while time(rounds)? < SHORTEST_TRIAL {
        rounds *= 2;
    }
    let mut trials = (0..TRIALS).map(|_| time(rounds)).collect::<Result<Vec<_>>>()?;
    trials.sort_unstable();
    order(0).map(|()| trials[TRIALS / 2].as_secs_f64() / rounds as f64)
}

fn follow(orders: &Pipe, mut run: impl FnMut(u64) -> Result<()>) -> Result<()> {
    loop {
        let rounds = u64::from_le_bytes(orders.receive()?.payload().try_into()?);
        orders.send(1, |_| ())?;
        if rounds == 0 {
            return Ok(());
        }
        run(rounds)?;
    }
}

fn main() -> Result<()> {
    set_log_level(LogLevel::Error);
    let (leads, leader) = env::var(LEADER).map_or((true, std::process::id().to_string()), |leader| (false, leader));
    let mut partner = Command::new(env::current_exe()?);
    let partner = leads.then(|| partner.args(env::args().skip(1)).env(LEADER, &leader).spawn()).transpose()?;
    set_pdeathsig(Signal::SIGKILL)?;
    cpus::pin(*cpus::allowed()?.get(usize::from(!leads)).context("it needs two CPUs")?)?;
    let node = NodeBuilder::new().signal_handling_mode(SignalHandlingMode::Disabled).create::<ipc::Service>()?;
    let orders = Pipe::open(&node, &format!("{leader}/orders"), leads, 8, 1)?;
    for (number, row) in env::args().skip(1).enumerate() {
        let (test, bytes) = row.split_once(':').context("a row is test:bytes")?;
        let bytes: usize = bytes.parse()?;
        let (depth, figure): (_, fn(f64, f64) -> f64) = match test {
            "latency" | "fresh_latency" => (1, |each, _| each / 2.0 * 1e9),
            "rate" => (WINDOW, |each, _| WINDOW as f64 / each / 1e6),
            "stream" => (WINDOW, |each, bytes| WINDOW as f64 * bytes / each / 1e9),
            _ => bail!("there is no test {test}"),
        };
        let pipe = Pipe::open(&node, &format!("{leader}/{number}"), leads, bytes, depth)?;
        let run = |rounds| pipe.run(test, leads, bytes, rounds);
        if leads {
            println!("{test} {bytes} {}", figure(lead(&orders, run)?, bytes as f64));
        } else {
            follow(&orders, run)?;
        }
    }
    if let Some(mut partner) = partner {
        ensure!(partner.wait()?.success(), "the second process failed");
    }
    Ok(())
}
