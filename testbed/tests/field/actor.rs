//! The test's side of a rank that has one endpoint and does as it is told. `script.rs` lists the commands.

use std::fmt::Display;
use std::ops::{Deref, DerefMut};

use nearwire::{Address, ErrorKind, RouteKind};
use nearwire_testbed::{Process, Spawn};

use crate::script;

/// Large enough for a rendezvous.
pub const LARGE: usize = 4 << 20;

/// The value of `NEARWIRE_ROUTES` for each route that two ranks beside the test can take.
pub const LOCAL_ROUTES: [(&str, RouteKind); 2] = [("shm", RouteKind::ShmFile), ("tcp", RouteKind::Tcp)];

pub struct Actor {
    pub process: Process,
    pub name: String,
    pub address: Address,
}

impl Actor {
    #[track_caller]
    pub fn start(spawn: Spawn) -> Self {
        Self::try_start(spawn).unwrap_or_else(|error| panic!("cannot open an endpoint: {error}"))
    }

    pub fn try_start(spawn: Spawn) -> Result<Self, String> {
        let mut process = spawn.env("NEARWIRE_LOG", "warn").run(script::obey);
        let name = process.hear();
        let address = outcome(&mut process)?.parse().unwrap();
        Ok(Self { process, name, address })
    }

    /// Two ranks beside the test, called "a" and "b", that have talked by this route.
    pub fn pair((routes, kind): (&str, RouteKind)) -> [Self; 2] {
        let [mut a, mut b] = ["a", "b"].map(|name| Self::start(Spawn::new(name).env("NEARWIRE_ROUTES", routes)));
        a.connect(&mut b, kind);
        [a, b]
    }

    /// Waits for the command that was last said, which must succeed, and returns its answer.
    #[track_caller]
    pub fn done(&mut self) -> String {
        match outcome(self) {
            Ok(answer) => answer,
            Err(error) => panic!("{} failed with {error}", self.name),
        }
    }

    /// Waits for the command that was last said, which must fail in this way, and returns the message.
    #[track_caller]
    pub fn failed(&mut self, kind: ErrorKind) -> String {
        let outcome = outcome(self);
        let message = outcome.as_ref().err().and_then(|error| error.strip_prefix(&format!("{kind:?}: ")));
        let Some(message) = message else { panic!("{} should have failed as {kind:?}: {outcome:?}", self.name) };
        println!("{}: {message}", self.name);
        message.into()
    }

    #[track_caller]
    pub fn does(&mut self, command: impl Display) -> String {
        self.say(command);
        self.done()
    }

    #[track_caller]
    pub fn fails(&mut self, command: impl Display, kind: ErrorKind) -> String {
        self.say(command);
        self.failed(kind)
    }

    #[track_caller]
    pub fn tries(&mut self, command: impl Display) -> Result<String, String> {
        self.say(command);
        outcome(self)
    }

    /// Gives this actor the address of `other`, which commands can then name. Nothing connects yet.
    pub fn learn(&mut self, other: &Self) {
        self.does(format_args!("learn {} {}", other.name, other.address));
    }

    /// Dials `other`, exchanges messages, and checks that both took the route `kind`. Returns this side's account of it.
    #[track_caller]
    pub fn connect(&mut self, other: &mut Self, kind: RouteKind) -> String {
        self.learn(other);
        self.greet(other, kind)
    }

    /// The same, for a peer that this actor can already name.
    #[track_caller]
    pub fn greet(&mut self, other: &mut Self, kind: RouteKind) -> String {
        other.say("recv any 1 8");
        self.does(format_args!("send {} 1 8", other.name));
        assert_eq!(other.done(), self.name);
        self.exchange(other);
        let routes = [other.does(format_args!("route {}", self.name)), self.does(format_args!("route {}", other.name))];
        assert!(routes.iter().all(|route| route.starts_with(&kind.to_string())), "not {kind}: {routes:#?}");
        println!("{}: {}", self.name, routes[1]);
        routes[1].clone()
    }

    /// A small and a large message each way, with every byte checked.
    #[track_caller]
    pub fn exchange(&mut self, other: &mut Self) {
        for len in [100, LARGE] {
            self.pass(other, 2, len);
            other.pass(self, 3, len);
        }
    }

    #[track_caller]
    pub fn pass(&mut self, receiver: &mut Self, tag: u64, len: usize) {
        receiver.say(format_args!("recv {} {tag} {len}", self.name));
        self.does(format_args!("send {} {tag} {len}", receiver.name));
        receiver.done();
    }
}

/// Starts a rank of a job, whose [`outcome`] is its routes.
pub fn job_rank(spawn: Spawn, rank: usize, size: usize, root: &str) -> Process {
    let spawn = spawn.env("NEARWIRE_RANK", rank.to_string()).env("NEARWIRE_SIZE", size.to_string());
    spawn.env("NEARWIRE_ROOT", root).env("NEARWIRE_KEY", "job key").run(script::join_job)
}

#[track_caller]
pub fn outcome(process: &mut Process) -> Result<String, String> {
    let line = process.hear();
    line.strip_prefix("ok ").map(String::from).ok_or(line)
}

impl Deref for Actor {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Actor {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}
