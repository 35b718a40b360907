//! Compares examples/c/ping_pong.c, on the shared library, with the same program in Rust.
//!
//! `cargo bench -p nearwire-c --bench latency [-- SECONDS]`
//!
//! A machine's speed drifts, and each pair of processes gets pages that are a little quicker or slower. So each figure
//! comes from many short runs of new processes, in turns, and each ratio is between runs of one turn. Rust also runs
//! against itself, which shows the noise.

use std::{
    env, fs,
    io::{Read, Write},
    os::unix::{fs::symlink, net::UnixStream},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use nearwire::{Address, Endpoint, PeerId, raw::Posted};
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, Pid, fork},
};

const BYTES: usize = 8;
const ROUNDS: usize = 30_000;
const BALL: u64 = 1;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Player {
    endpoint: Endpoint,
    peer: PeerId,
    serves: bool,
    uses_status: bool,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

impl Player {
    fn play_blocking(&mut self, rounds: usize) -> Result {
        for _ in 0..rounds {
            if self.serves {
                self.endpoint.send(self.peer, BALL, &self.outgoing)?;
            }
            let status = self.endpoint.recv(self.peer, BALL, &mut self.incoming)?;
            if !self.serves {
                let (peer, len) =
                    if self.uses_status { (status.source(), status.len()) } else { (self.peer, self.incoming.len()) };
                self.endpoint.send(peer, BALL, &self.incoming[..len])?;
            }
        }
        Ok(())
    }

    /// With the raw calls, which are the quickest that do not block.
    fn play_with_requests(&mut self, rounds: usize) -> Result {
        let (peer, mut raw) = (self.peer, self.endpoint.raw());
        for _ in 0..rounds {
            // SAFETY: each operation has ended before its buffer is used again.
            unsafe {
                if self.serves && raw.send(peer, BALL, self.outgoing.as_ptr(), self.outgoing.len(), 0)? != Posted::Done
                {
                    raw.wait_completion(None).ok_or("no completion")?.result?;
                }
                raw.recv(peer, BALL, self.incoming.as_mut_ptr(), self.incoming.len(), 0)?;
                let status = raw.wait_completion(None).ok_or("no completion")?.result?;
                if !self.serves && raw.send(peer, BALL, self.incoming.as_ptr(), status.len(), 0)? != Posted::Done {
                    raw.wait_completion(None).ok_or("no completion")?.result?;
                }
            }
        }
        Ok(())
    }
}

fn take_cpu(skipped: usize) -> Result {
    let (allowed, mut set) = (sched_getaffinity(Pid::this())?, CpuSet::new());
    let cpu = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).nth(skipped);
    set.set(cpu.ok_or("this needs two CPUs")?)?;
    Ok(sched_setaffinity(Pid::this(), &set)?)
}

fn ping_pong(bytes: usize, rounds: usize, style: &str) -> Result {
    let play = if style == "requests" { Player::play_with_requests } else { Player::play_blocking };
    let lines = UnixStream::pair()?;
    // SAFETY: the process has one thread.
    let (child, mut line) = match (unsafe { fork() }?, lines) {
        (ForkResult::Parent { child }, (line, _)) => (Some(child), line),
        (ForkResult::Child, (_, line)) => (None, line),
    };
    take_cpu(child.is_none().into())?;
    let mut endpoint = Endpoint::open()?;
    let mut address = endpoint.address().to_bytes();
    line.write_all(&address)?;
    line.read_exact(&mut address)?;
    let peer = endpoint.connect(&Address::from_bytes(&address)?)?.id();
    let route = endpoint.establish(peer)?;
    let mut me = Player {
        endpoint,
        peer,
        serves: child.is_some(),
        uses_status: style == "status",
        outgoing: vec![b'x'; bytes],
        incoming: vec![0; bytes],
    };

    play(&mut me, rounds / 10 + 1)?;
    let start = Instant::now();
    play(&mut me, rounds)?;
    let latency = start.elapsed().as_nanos() as f64 / rounds as f64 / 2.0;
    assert_eq!(me.incoming, me.outgoing);
    me.endpoint.close()?;
    if let Some(child) = child {
        println!("{latency:.1} ns one way, for {bytes} bytes over {route}");
        assert_eq!(waitpid(child, None)?, WaitStatus::Exited(child, 0));
    }
    Ok(())
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

fn build_c_program() -> Result<PathBuf> {
    let (root, scratch) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), Path::new(env!("CARGO_TARGET_TMPDIR")));
    let (target, out) = (scratch.join(".."), scratch.join("latency"));
    output_of(nearwire_testbed::cargo().args(["build", "--release", "-p", "nearwire-c", "--target-dir"]).arg(&target))?;
    let (library, program) = (out.join("libnearwire.so.0"), out.join("ping_pong"));
    let _ = fs::remove_dir_all(&out);
    fs::create_dir_all(&out)?;
    symlink(target.join("release/libnearwire_c.so"), &library)?;
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-I"]).args([root.join("include"), root.join("examples/c/ping_pong.c"), library]);
    output_of(compiler.arg(format!("-Wl,-rpath,{}", out.display())).arg("-o").arg(&program))?;
    Ok(program)
}

fn latency_of(program: &Path, style: &str) -> Result<f64> {
    let mut command = Command::new(program);
    command.env("NEARWIRE_INTERFACES", "lo").env("NEARWIRE_ROUTES", "shm");
    let line = output_of(command.args([&BYTES.to_string(), &ROUNDS.to_string(), style]))?;
    Ok(line.split(' ').next().unwrap_or_default().parse()?)
}

/// The median, and its 95% confidence interval.
fn median(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let middle = values.len() / 2;
    let reach = ((values.len() as f64).sqrt().ceil() as usize).min(values.len() - 1 - middle);
    [values[middle], values[middle - reach], values[middle + reach]]
}

fn compare(time: Duration) -> Result {
    let programs = [build_c_program()?, env::current_exe()?, env::current_exe()?];
    for style in ["blocking", "status", "requests"] {
        let (start, mut turns) = (Instant::now(), Vec::new());
        while turns.is_empty() || start.elapsed() < time / 3 {
            let mut turn = [0.0; 3];
            for which in (0..3).map(|place| (place + turns.len()) % 3) {
                turn[which] = latency_of(&programs[which], style)?;
            }
            turns.push(turn);
        }
        let [c, rust] = [0, 1].map(|which| median(turns.iter().map(|turn| turn[which]))[0]);
        println!("{style}, {BYTES} bytes, {} turns: C {c:.1} ns, Rust {rust:.1} ns", turns.len());
        for (name, which) in [("C", 0), ("Rust", 2)] {
            let [ratio, low, high] = median(turns.iter().map(|turn| turn[which] / turn[1]));
            println!("  {name:>4} / Rust  {ratio:.3}  ({low:.3} to {high:.3})");
        }
    }
    Ok(())
}

fn main() -> Result {
    match &env::args().skip(1).filter(|argument| argument != "--bench").collect::<Vec<_>>()[..] {
        // `cargo test --all-targets` runs benchmarks too, without this flag.
        [] if env::args().len() == 1 => Ok(()),
        [] => compare(Duration::from_secs(30)),
        [seconds] => compare(Duration::from_secs(seconds.parse()?)),
        [bytes, rounds, style] => ping_pong(bytes.parse()?, rounds.parse()?, style),
        _ => Err("give a number of seconds, or nothing".into()),
    }
}
