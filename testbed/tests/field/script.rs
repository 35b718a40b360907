//! The rank's side of an [`Actor`](crate::actor::Actor): it answers each command with `ok ANSWER` or with the error.
//!
//! A command is words: a verb, then usually a peer's name, a tag and a length. A message's bytes follow from its tag,
//! and every receive checks them.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use nearwire::{Endpoint, Event, Job, Peer, Request, Result, Source, Status};
use nearwire_testbed::seccomp::{self, Verdict};
use nearwire_testbed::{Test, Trap};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{ForkResult, fork};

use crate::payload::{self, Fixed};

struct Script {
    endpoint: Endpoint,
    peers: HashMap<String, Peer>,
    started: Option<Request>,
    hoard: Vec<Vec<u8>>,
}

pub fn obey(test: &mut Test) {
    // This also lets peers read the rank's memory where Yama is on.
    if std::env::var_os("UNDER_YAMA").is_none() {
        Trap::allow();
    }
    for _ in 0..std::env::var("OPEN_FILES").map_or(0, |count| count.parse().unwrap()) {
        let _ = File::open("/dev/null").unwrap().into_raw_fd();
    }
    test.say(nix::sys::prctl::get_name().unwrap().to_str().unwrap());
    let endpoint = match Endpoint::open() {
        Ok(endpoint) => endpoint,
        Err(error) => return answer(test, Err(error)),
    };
    answer(test, Ok(endpoint.address().to_string()));
    let mut script = Script { endpoint, peers: HashMap::new(), started: None, hoard: Vec::new() };
    loop {
        let line = test.hear();
        let outcome = match *line.split(' ').collect::<Vec<_>>() {
            ["close"] => return answer(test, script.endpoint.close().map(|()| String::new())),
            ["fork", child] => match fork_and_wait(child) {
                Some(pid) => Ok(pid),
                None => return, // the child drops the endpoint and exits
            },
            ref words => script.run(words),
        };
        answer(test, outcome);
    }
}

/// A rank of a job. It joins, swaps a message with every rank, and answers with its route to each.
pub fn join_job(test: &mut Test) {
    let work = || {
        let mut job = Job::from_env()?;
        let (peers, bytes) = (job.ranks().peers().to_vec(), Fixed::filled(0, 1 << 20, 1).to_vec());
        peers.iter().for_each(|peer| _ = job.endpoint().start_send(peer, 1, bytes.clone()));
        for peer in &peers {
            payload::check(&job.endpoint().recv_vec(peer, 1)?.0, 1);
        }
        job.barrier()?;
        job.close()?;
        Ok(peers.iter().map(|peer| peer.route().expect("a route").to_string()).collect::<Vec<_>>().join(" | "))
    };
    answer(test, work());
}

fn answer(test: &mut Test, outcome: Result<String>) {
    match outcome {
        Ok(answer) => test.say(format_args!("ok {answer}")),
        Err(error) => test.say(format_args!("{error:?}")),
    }
}

impl Script {
    fn run(&mut self, words: &[&str]) -> Result<String> {
        let number = |index: usize| words[index].parse::<usize>().unwrap();
        let (tag, len) = (|| number(2) as u64, || number(3));
        let named = words.get(1).and_then(|&name| self.peers.get(name)).cloned();
        let peer = || named.as_ref().unwrap_or_else(|| panic!("no peer is called {}", words[1]));
        let source = || if words[1] == "any" { Source::Any } else { peer().into() };
        let endpoint = &mut self.endpoint;
        match words[0] {
            "learn" => drop(self.peers.insert(words[1].into(), endpoint.connect(&words[2].parse()?)?)),
            "dial" => drop(self.peers.insert(words[1].into(), endpoint.connect_to(words[2])?)),
            "recv-within" => {
                let (mut bytes, limit) = (Fixed::zeroed(1, len()), Duration::from_millis(number(4) as u64));
                endpoint.within(limit).recv(source(), tag(), &mut bytes)?;
            }
            "connect" => drop(endpoint.establish(peer())?),
            "route" => return Ok(peer().route().expect("a route").to_string()),
            "resumptions" => return Ok(peer().counters().resumptions.to_string()),
            "disconnect" => endpoint.disconnect(peer(), "told to")?,
            "send" => endpoint.send(peer(), tag(), &Fixed::filled(0, len(), tag()))?,
            "send-sync" => endpoint.send_sync(peer(), tag(), &Fixed::filled(0, len(), tag()))?,
            "recv" => {
                let mut bytes = Fixed::zeroed(1, len());
                let status = endpoint.recv(source(), tag(), &mut bytes)?;
                return Ok(self.received(status, &bytes));
            }
            "probe" => drop(endpoint.probe(source(), tag())?),
            "start-send" => {
                self.started = Some(endpoint.start_send(peer(), tag(), Fixed::filled(0, len(), tag()).to_vec()))
            }
            "start-recv" => self.started = Some(endpoint.start_recv(source(), tag(), vec![0; len()])),
            "progress" => drop(endpoint.progress()),
            "wait" => {
                let finished = endpoint.wait(self.started.take().expect("a started operation"))?;
                return Ok(self.received(finished.result?, &finished.buffer));
            }
            // Sends with one tag while it receives with another: swap PEER OUT IN LEN
            "swap" => {
                let (outgoing, mut incoming) = (Fixed::filled(0, number(4), tag()), Fixed::zeroed(1, number(4)));
                endpoint.scope(|scope| {
                    scope.send(peer(), tag(), &outgoing)?;
                    scope.recv(peer(), number(3) as u64, &mut incoming)
                })?;
                payload::check(&incoming, number(3) as u64);
            }
            "flood" => loop {
                endpoint.send(peer(), tag(), &Fixed::filled(0, len(), tag()))?;
            },
            // It allocates by itself, as `recv_vec` would keep within the cgroup's limit.
            "collect" => loop {
                let mut buffer = vec![0; endpoint.probe(peer(), tag())?.len()];
                endpoint.recv(peer(), tag(), &mut buffer)?;
                self.hoard.push(buffer);
            },
            // These two answer with the microseconds of processor time that they took.
            verb @ ("ping" | "pong") => {
                let used = || Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).unwrap());
                let before = used();
                for turn in 0..2 * number(2) {
                    let mut bytes = turn.to_le_bytes();
                    if (turn % 2 == 0) == (verb == "ping") {
                        endpoint.send(peer(), 1, &bytes)?;
                    } else {
                        bytes.fill(0xff);
                        endpoint.recv(peer(), 1, &mut bytes)?;
                        assert_eq!(bytes, turn.to_le_bytes());
                    }
                }
                return Ok((used() - before).as_micros().to_string());
            }
            "event" => {
                return Ok(match endpoint.watch(None)? {
                    Event::Arrived(peer) => format!("{} arrived", peer.name().unwrap()),
                    Event::Ended(peer) => {
                        format!("{} ended: {:?}", peer.name().unwrap(), peer.ending().unwrap().kind())
                    }
                    other => format!("{other:?}"),
                });
            }
            "strangers" => return Ok(endpoint.snapshot().strangers.to_string()),
            "pid" => return Ok(std::process::id().to_string()),
            "hoard" => self.hoard.push(vec![1; number(1)]),
            "refuse" => seccomp::install(number(1) as libc::c_long, Verdict::Fail(number(2) as i32)),
            "hide" => nix::sys::prctl::set_dumpable(false).unwrap(),
            "timer" => start_timer(),
            "ticks" => return Ok(TICKS.load(Relaxed).to_string()),
            "exit" => std::process::exit(number(1) as i32),
            verb => panic!("no command is called {verb}"),
        }
        Ok(String::new())
    }

    /// Checks a message, and returns the name of its sender, which later commands may use.
    fn received(&mut self, status: Status, bytes: &[u8]) -> String {
        assert_eq!(status.len(), bytes.len());
        payload::check(bytes, status.tag().bits());
        let peer = self.endpoint.peer(status.source()).unwrap();
        let name = peer.name().unwrap().to_owned();
        self.peers.insert(name.clone(), peer);
        name
    }
}

/// Forks a child that sleeps, execs, or goes on with its copy of the endpoint. Returns its pid, or `None` in that child.
fn fork_and_wait(action: &str) -> Option<String> {
    // SAFETY: the only other thread is the endpoint's, and that a child survives it is what is being tested.
    match (unsafe { fork() }.unwrap(), action) {
        (ForkResult::Child, "sleep") => loop {
            nix::unistd::pause();
        },
        (ForkResult::Child, "exec") => panic!("{:?}", nix::unistd::execv(c"/bin/true", &[c"true"])),
        (ForkResult::Child, _) => None,
        (ForkResult::Parent { child }, _) => {
            assert!(action == "sleep" || waitpid(child, None) == Ok(WaitStatus::Exited(child, 0)));
            Some(child.to_string())
        }
    }
}

static TICKS: AtomicU32 = AtomicU32::new(0);

/// SIGALRM every 100 µs, without `SA_RESTART`, so that every call that sleeps fails with `EINTR`.
fn start_timer() {
    extern "C" fn tick(_: libc::c_int) {
        TICKS.fetch_add(1, Relaxed);
    }
    let interval = libc::timeval { tv_sec: 0, tv_usec: 100 };
    let timer = libc::itimerval { it_interval: interval, it_value: interval };
    // SAFETY: the handler touches only an atomic, and `setitimer` only reads `timer`.
    unsafe {
        sigaction(Signal::SIGALRM, &SigAction::new(SigHandler::Handler(tick), SaFlags::empty(), SigSet::empty()))
            .unwrap();
        assert_eq!(libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &raw const timer, 0usize), 0);
    }
}
