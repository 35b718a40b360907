//! Jobs of real processes, which the tests start as a launcher would.

mod barrier;
mod bootstrap;
mod pmi;

use std::net::{Ipv4Addr, SocketAddr};

use nearwire::Job;
use nearwire_testbed::{Process, Spawn, Test};
use socket2::{Domain, Socket, Type};

/// A port on loopback that is kept free for rank 0.
struct Root(Socket);

impl Root {
    fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        socket.set_reuse_address(true).unwrap();
        Self(socket)
    }

    fn place(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }

    fn rank(&self, rank: usize, size: usize) -> Spawn {
        Spawn::new(format!("rank{rank}"))
            .env("NEARWIRE_RANK", rank.to_string())
            .env("NEARWIRE_SIZE", size.to_string())
            .env("NEARWIRE_ROOT", self.place().to_string())
            .env("NEARWIRE_KEY", "a key")
    }

    fn start(&self, size: usize, body: fn(&mut Test)) -> Vec<Process> {
        (0..size).map(|rank| self.rank(rank, size).run(body)).collect()
    }
}

fn finish(ranks: impl IntoIterator<Item = Process>) {
    ranks.into_iter().for_each(|rank| drop(rank.finish()));
}

/// Says how joining went.
fn join(test: &mut Test) {
    match Job::from_env() {
        Ok(mut job) => {
            greet_everyone(&mut job);
            test.say(format!("rank {} of {}", job.rank(), job.size()));
        }
        Err(error) => test.say(format!("{error:?}")),
    }
}

/// Checks that each rank's peer is that rank.
fn greet_everyone(job: &mut Job) {
    let own = job.rank() as u64;
    for rank in 0..job.size() {
        let peer = job.peer(rank).unwrap();
        job.endpoint().send(peer, own, &[]).unwrap();
    }
    for rank in 0..job.size() {
        let status = job.endpoint().recv(nearwire::Source::Any, rank as u64, &mut []).unwrap();
        assert_eq!(job.rank_of(status.source()), Some(rank));
    }
}

#[track_caller]
fn expect_error(rank: &mut Process, parts: &[&str]) {
    let error = rank.hear();
    assert!(parts.iter().all(|part| error.contains(part)), "{error:?} lacks one of {parts:?}");
}
