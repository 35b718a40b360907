//! PMI-1, against a strict server with tight limits. The command's `launchers` tests use real ones.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    os::{
        fd::IntoRawFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    sync::{Arc, Barrier, Mutex},
    thread::{self, JoinHandle},
};

use nearwire::Job;
use nearwire_testbed::{Process, Spawn, Test};

use crate::{expect_error, join};

const KEY_LIMIT: usize = 8;
const VALUE_LIMIT: usize = 20;

/// It has no name service.
struct Server {
    store: Mutex<HashMap<String, String>>,
    barrier: Barrier,
}

impl Server {
    /// Says whether the rank finalized.
    fn serve(&self, socket: &UnixStream) -> bool {
        let mut unpublished = HashMap::new();
        for line in BufReader::new(socket).lines().map_while(Result::ok) {
            let words: HashMap<_, _> = line.split(' ').map(|word| word.split_once('=').unwrap()).collect();
            let reply = match words["cmd"] {
                "init" => "pmi_version=1  cmd=response_to_init pmi_subversion=1".into(),
                "get_maxes" => format!("cmd=maxes kvsname_max=8 keylen_max={KEY_LIMIT} vallen_max={VALUE_LIMIT}"),
                "get_my_kvsname" => "cmd=my_kvsname rc=0 kvsname=store".into(),
                "publish_name" => "cmd=publish_result rc=-1 msg=not implemented".into(),
                "put" => {
                    assert!(words["key"].len() < KEY_LIMIT && words["value"].len() < VALUE_LIMIT, "{line}");
                    assert!(unpublished.insert(words["key"].to_owned(), words["value"].to_owned()).is_none());
                    "cmd=put_result rc=0".into()
                }
                "barrier_in" => {
                    self.store.lock().unwrap().extend(unpublished.drain());
                    self.barrier.wait();
                    "cmd=barrier_out".into()
                }
                "get" => format!("cmd=get_result rc=0 value={}", self.store.lock().unwrap()[words["key"]]),
                "finalize" => return writeln!(&*socket, "cmd=finalize_ack").is_ok(),
                _ => panic!("an unknown request: {line}"),
            };
            writeln!(&*socket, "{reply}").unwrap();
        }
        false
    }
}

/// Starts the first `count` ranks of `size`. Each must call [`inherit_socket`].
fn launch(count: usize, size: usize, timeout: &str, body: fn(&mut Test)) -> Vec<(Process, JoinHandle<bool>)> {
    let server = Arc::new(Server { store: Mutex::default(), barrier: Barrier::new(size) });
    let start = |rank: usize| {
        let variables = [("PMI_RANK", rank), ("PMI_SIZE", size)];
        let spawn = Spawn::new(format!("rank{rank}")).env("NEARWIRE_TIMEOUT", timeout);
        let mut process =
            variables.iter().fold(spawn, |spawn, (name, value)| spawn.env(name, value.to_string())).run(body);
        let listener = UnixListener::bind_addr(&socket_name(process.pid())).unwrap();
        assert_eq!(process.ask("connect"), "connected");
        let (server, (socket, _)) = (server.clone(), listener.accept().unwrap());
        (process, thread::spawn(move || server.serve(&socket)))
    };
    (0..count).map(start).collect()
}

fn socket_name(pid: u32) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("nearwire-test-pmi-{pid}")).unwrap()
}

fn inherit_socket(test: &mut Test) {
    test.expect("connect");
    let socket = UnixStream::connect_addr(&socket_name(std::process::id())).unwrap();
    // SAFETY: the rank has no other thread yet.
    unsafe { std::env::set_var("PMI_FD", socket.into_raw_fd().to_string()) };
    test.say("connected");
}

#[test]
fn addresses_fit_any_limits_and_a_rank_finalizes_once() {
    let ranks = launch(5, 5, "60s", |test| {
        inherit_socket(test);
        join(test);
        join(test);
    });
    for (rank, (mut process, server)) in ranks.into_iter().enumerate() {
        process.expect(&format!("rank {rank} of 5"));
        expect_error(&mut process, &["through PMI only once"]);
        process.finish();
        assert!(server.join().unwrap());
    }
}

#[test]
fn a_rank_that_panics_does_not_finalize() {
    let mut ranks = launch(1, 1, "60s", |test| {
        inherit_socket(test);
        let _job = Job::from_env().unwrap();
        panic!("as planned");
    });
    let (mut process, server) = ranks.remove(0);
    process.wait();
    process.await_output("as planned");
    assert!(!server.join().unwrap());
}

#[test]
fn without_a_name_service_a_time_out_admits_that_it_has_no_list() {
    let mut ranks = launch(1, 2, "2s", |test| {
        inherit_socket(test);
        join(test);
    });
    expect_error(&mut ranks[0].0, &["TimedOut: some ranks did not join the job, and the launcher cannot say which"]);
}

#[test]
fn a_descriptor_that_is_closed_is_explained() {
    let mut rank = Spawn::new("rank").env("PMI_RANK", "0").env("PMI_SIZE", "2").env("PMI_FD", "900").run(join);
    expect_error(&mut rank, &["PMI_FD: Bad file descriptor", "NEARWIRE_ROOT"]);
}
