//! Jobs in which each rank takes one step, on any kind of endpoint, and then hangs in its own code.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use nearwire::{AsyncEndpoint, Job, Reduction, SharedEndpoint, Tag};
use nearwire_testbed::{DEADLINE, Process, Spawn, Test};
use serde_json::Value;
use socket2::{Domain, Socket, Type};

use crate::common::{finish, nearwire};

/// Too long for any route to send before a receive has matched.
pub const LONG: usize = 3 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Plain,
    Shared,
    Async,
    C,
}

pub struct Ranks {
    pub processes: Vec<Process>,
    _root: Socket,
}

impl Ranks {
    /// A step is `send`, `recv` or `probe` with a rank, a tag, a space and a length; or `barrier`, `compute`,
    /// `allreduce`, `start-two`, which starts that and a barrier, or `call`, which calls method 9 of the next rank.
    pub fn start(kind: Kind, route: &str, steps: &[&str]) -> Self {
        // Bound and not listening, so that rank 0 alone can take the port.
        let root = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        root.set_reuse_address(true).unwrap();
        root.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let place = root.local_addr().unwrap().as_socket().unwrap().to_string();
        let start = |(rank, step): (usize, &&str)| {
            let spawn = Spawn::new(format!("rank {rank}")).env("NEARWIRE_ROUTES", route).env("NEARWIRE_KEY", "a key");
            let spawn = spawn.env("NEARWIRE_ROOT", &place).env("NEARWIRE_SIZE", steps.len().to_string());
            let spawn = spawn.env("NEARWIRE_RANK", rank.to_string());
            let Kind::C = kind else {
                let mut process = spawn.run(take_step);
                process.say(format!("{kind:?} {step}"));
                return process;
            };
            spawn.exec(&*C_RANK, &Vec::from_iter(step.split(' ')))
        };
        Self { processes: steps.iter().enumerate().map(start).collect(), _root: root }
    }

    /// What `--explain` calls a rank.
    pub fn name(&self, rank: usize) -> String {
        format!("rank {rank} (pid {})", self.processes[rank].pid())
    }

    pub fn top(&self, options: &str) -> String {
        let pids: Vec<_> = self.processes.iter().map(|process| process.pid().to_string()).collect();
        finish(&mut nearwire(&format!("top --interval 0.05 --pid {} {options}", pids.join(",")))).succeeded().stdout
    }

    /// The first output of `top` that has all these texts.
    #[track_caller]
    pub fn await_view(&self, options: &str, texts: &[&str]) -> String {
        let deadline = std::time::Instant::now() + DEADLINE;
        loop {
            let view = self.top(options);
            let Some(lacking) = texts.iter().find(|text| !view.contains(**text)) else { return view };
            assert!(std::time::Instant::now() < deadline, "no {lacking:?} in:\n{view}");
        }
    }

    pub fn json(&self, rank: usize) -> Value {
        crate::endpoint_of(&self.processes[rank])
    }
}

fn take_step(test: &mut Test) {
    let line = test.hear();
    let mut job = Job::from_env().unwrap();
    job.barrier().unwrap();
    let words: Vec<_> = line.split(' ').collect();
    let [kind, verb, rank, bits, space, len] = words[..] else {
        let next = job.peer((job.rank() + 1) % job.size()).unwrap();
        let group = job.group();
        let allreduce = group.allreduce([0.0_f32; 10], Reduction::Sum);
        let _ = match words[1] {
            "barrier" => job.barrier(),
            "call" => job.endpoint().call(next, 9, b"question").map(drop),
            "allreduce" => job.endpoint().collective(allreduce).map(drop),
            "start-two" => {
                job.endpoint().start_collective(allreduce);
                job.endpoint().start_collective(group.barrier());
                Ok(())
            }
            _ => Ok(()),
        };
        test.idle()
    };
    let (peer, bytes) = (job.peer(rank.parse().unwrap()).unwrap(), vec![0; len.parse().unwrap()]);
    let tag = Tag::new(bits.parse().unwrap()).in_space(space.parse().unwrap());
    let (mut endpoint, _ranks) = job.into_parts();
    macro_rules! step {
        ($endpoint:ident $($wait:tt)*) => {{
            // It fails if the test ends the peer first.
            let _ = match verb {
                "send" => $endpoint.send(peer, tag, &bytes[..])$($wait)*,
                "recv" => $endpoint.recv_vec(peer, tag)$($wait)*.map(drop),
                _ => $endpoint.probe(peer, tag)$($wait)*.map(drop),
            };
            test.idle()
        }};
    }
    match kind {
        "Plain" => step!(endpoint),
        "Shared" => {
            let endpoint = SharedEndpoint::new(endpoint);
            step!(endpoint)
        }
        _ => tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let endpoint = AsyncEndpoint::new(endpoint).unwrap();
            step!(endpoint.await)
        }),
    }
}

/// `rank.c`, linked with the static library.
static C_RANK: LazyLock<PathBuf> = LazyLock::new(|| {
    let output_of = |command: &mut Command| {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    let build = ["build", "--locked", "--package", "nearwire-c", "--message-format=json"];
    let messages = output_of(nearwire_testbed::cargo().args(build));
    let messages = serde_json::Deserializer::from_slice(&messages).into_iter::<Value>();
    let files = messages.flat_map(|message| message.unwrap()["filenames"].as_array().cloned().unwrap_or_default());
    let library =
        files.filter_map(|file| file.as_str().map(String::from)).find(|file| file.ends_with("libnearwire_c.a"));

    let (cli, program) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(env!("CARGO_TARGET_TMPDIR")).join("top-rank"));
    let mut compiler = Command::new("cc");
    compiler.arg("-I").arg(cli.join("../include")).arg(cli.join("tests/top/rank.c")).arg(library.unwrap());
    output_of(compiler.args(["-pthread", "-ldl", "-lm", "-Wl,--gc-sections", "-o"]).arg(&program));
    program
});
