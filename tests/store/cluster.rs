//! The store's two servers and its healthy clients, and what they hold.

use std::net::{Ipv4Addr, SocketAddr};

use nearwire::{
    Transport,
    inspect::{self, Snapshot},
};
use nearwire_testbed::{Process, Spawn, eventually};
use socket2::{Domain, Socket, Type};

use crate::{client, store};

/// How far the memory that a process has allocated may stay above its level. Each round abandons over 200 MiB.
const MARGIN_KIB: u64 = 6 << 10;

pub struct Cluster {
    route: Transport,
    /// Bound and not listening, so that no other program gets a port while its server is down.
    ports: [Socket; 2],
    pub servers: Vec<Process>,
    /// One for each shard alone, and one for both. They look rows up all the time.
    healthy: Vec<Process>,
}

#[derive(Debug)]
pub struct Level {
    resident_kib: u64,
    descriptors: usize,
}

impl Level {
    fn of(process: &Process) -> Self {
        // Not `VmRSS`, which also counts the pages of code that have run so far.
        let resident_kib = process.figure("RssAnon") + process.figure("RssShmem");
        Self { resident_kib, descriptors: process.descriptors() }
    }
}

pub fn snapshot(process: &Process) -> Snapshot {
    let mut found = None;
    eventually("an endpoint answers", || {
        found = inspect::processes(&[process.pid()]).unwrap().pop().and_then(|sighting| sighting.snapshot.ok());
        found.is_some()
    });
    found.unwrap()
}

fn reserve_port() -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
    socket
}

impl Cluster {
    pub fn start(route: Transport) -> Self {
        let ports = [reserve_port(), reserve_port()];
        let mut cluster = Self { route, ports, servers: Vec::new(), healthy: Vec::new() };
        cluster.servers = vec![cluster.server(0), cluster.server(1)];
        for shards in ["0", "1", "0 1"] {
            let mut client = cluster.client("healthy");
            client.ask(format!("keep-busy {shards}"));
            cluster.healthy.push(client);
        }
        cluster.check_healthy_clients();
        cluster
    }

    fn place(&self, shard: usize) -> SocketAddr {
        self.ports[shard].local_addr().unwrap().as_socket().unwrap()
    }

    fn spawn(&self, name: &str) -> Spawn {
        let spawn = Spawn::new(name).env("NEARWIRE_ROUTES", self.route.to_string()).env("NEARWIRE_KEY", "the store's");
        // Otherwise glibc raises this to 32 MiB, and keeps up to twice that of what has been freed.
        spawn.env("MALLOC_MMAP_THRESHOLD_", "65536")
    }

    fn server(&self, shard: usize) -> Process {
        let spawn = self.spawn("server").env("NEARWIRE_PORT", self.place(shard).port().to_string());
        let mut server = spawn.run(|test| store::serve(test.read(), 2).unwrap());
        server.say(shard);
        server.await_output("listens on port");
        server
    }

    pub fn client(&self, name: &str) -> Process {
        let mut client = self.spawn(name).run(client::obey);
        client.say(format!("{} {}", self.place(0), self.place(1)));
        client
    }

    pub fn restart(&mut self, shard: usize) {
        self.servers[shard] = self.server(shard);
        // Its two clients each lose one look-up, unless they hear of the death between two.
        for client in [shard, 2] {
            let failures: u32 = self.healthy[client].ask("count-failures").parse().unwrap();
            assert!(failures <= 1, "{failures} look-ups failed");
        }
    }

    pub fn check_healthy_clients(&mut self) {
        self.healthy.iter_mut().for_each(|client| client.say("check"));
        self.healthy.iter_mut().for_each(|client| client.expect("done"));
    }

    /// While `shard` is stopped or gone.
    pub fn check_other_shard(&mut self, shard: usize) {
        self.healthy[1 - shard].ask("check");
    }

    /// Runs `body` on every lasting process, while no client makes a call.
    fn at_rest<T>(&mut self, other: &Process, body: impl FnOnce(Vec<&Process>) -> T) -> T {
        self.healthy.iter_mut().for_each(|client| drop(client.ask("rest")));
        let processes: Vec<_> = self.servers.iter().chain(&self.healthy).chain([other]).collect();
        for process in &processes {
            let mut last = Last(None);
            eventually("an endpoint's counters are all zero", || {
                let it = last.0.insert(snapshot(process));
                [it.operations, it.messages_held, it.bytes_held, it.bytes_kept, it.calls_waiting] == [0; 5]
            });
            for route in snapshot(process).peers.iter().filter_map(|peer| peer.route.as_ref()) {
                assert_eq!(route.kind().transport(), Some(self.route));
            }
        }
        let result = body(processes);
        self.healthy.iter_mut().for_each(|client| drop(client.ask("go-on")));
        result
    }

    pub fn levels(&mut self, other: &Process) -> Vec<Level> {
        self.at_rest(other, |processes| processes.into_iter().map(Level::of).collect())
    }

    pub fn await_levels(&mut self, other: &Process, levels: &[Level]) {
        self.at_rest(other, |processes| {
            for (process, level) in processes.into_iter().zip(levels) {
                let mut last = Last(None);
                eventually(&format!("process {} is back at {level:?}", process.pid()), || {
                    let now = last.0.insert(Level::of(process));
                    now.resident_kib <= level.resident_kib + MARGIN_KIB && now.descriptors <= level.descriptors
                });
                println!("from {level:?} to {:?}", last.0);
            }
        });
    }
}

/// What a wait saw last, which is printed if it fails.
struct Last<T: std::fmt::Debug>(Option<T>);

impl<T: std::fmt::Debug> Drop for Last<T> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("it last had {:#?}", self.0);
        }
    }
}
