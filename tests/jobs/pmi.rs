//! PMI-1, against a strict server with tight limits. The command's `launchers` tests use real ones.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    os::{
        fd::IntoRawFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    sync::{
        Arc, Barrier, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use nearwire::{Address, Config, Job};
use nearwire_testbed::{Process, Spawn, Test};

use crate::{Root, expect_error, finish, greet_everyone, join};

const KEY_LIMIT: usize = 8;
const VALUE_LIMIT: usize = 20;

/// Answers those requests in which a launcher differs from the rest.
type Dialect = fn(&HashMap<&str, &str>) -> Option<&'static str>;

/// It has no name service, unless its dialect has.
struct Server {
    dialect: Dialect,
    size: usize,
    store: Mutex<HashMap<String, String>>,
    barrier: Barrier,
}

impl Server {
    fn new(size: usize, dialect: Dialect) -> Arc<Self> {
        Arc::new(Self { dialect, size, store: Mutex::default(), barrier: Barrier::new(size) })
    }

    /// Says whether the rank finalized.
    fn serve(&self, mut socket: impl Read + Write + Copy) -> bool {
        let mut unpublished = HashMap::new();
        for line in BufReader::new(socket).lines().map_while(Result::ok) {
            let words: HashMap<_, _> = line.split(' ').map(|word| word.split_once('=').unwrap()).collect();
            if words["cmd"] == "barrier_in" {
                self.store.lock().unwrap().extend(unpublished.drain());
            }
            if let Some(reply) = (self.dialect)(&words) {
                writeln!(socket, "{reply}").unwrap();
                continue;
            }
            let reply = match words["cmd"] {
                "initack" => {
                    format!("cmd=initack\ncmd=set size={}\ncmd=set rank={}\ncmd=set debug=0", self.size, words["pmiid"])
                }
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
                    self.barrier.wait();
                    "cmd=barrier_out".into()
                }
                "get" => format!("cmd=get_result rc=0 value={}", self.store.lock().unwrap()[words["key"]]),
                "finalize" => return writeln!(socket, "cmd=finalize_ack").is_ok(),
                _ => panic!("an unknown request: {line}"),
            };
            writeln!(socket, "{reply}").unwrap();
        }
        false
    }
}

/// Starts the first `count` ranks of `size`. Each must call [`inherit_socket`].
fn launch(count: usize, size: usize, timeout: &str, body: fn(&mut Test)) -> Vec<(Process, JoinHandle<bool>)> {
    launch_on(&Server::new(size, |_| None), count, timeout, body)
}

fn launch_on(
    server: &Arc<Server>,
    count: usize,
    timeout: &str,
    body: fn(&mut Test),
) -> Vec<(Process, JoinHandle<bool>)> {
    let start = |rank: usize| {
        let variables = [("PMI_RANK", rank), ("PMI_SIZE", server.size)];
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
fn a_job_that_encrypts_with_a_key_leaves_no_secret_in_the_store() {
    let server = Server::new(2, |_| None);
    let mut ranks = launch_on(&server, 2, "60s", |test| {
        inherit_socket(test);
        let mut job = Job::with_config(Config::from_env().unwrap().encrypt(true).key("a key")).unwrap();
        greet_everyone(&mut job);
        test.say(job.endpoint().address());
    });
    for (rank, (process, _)) in ranks.iter_mut().enumerate() {
        let own: Address = process.read();
        let store = server.store.lock().unwrap();
        let text = String::from_iter((0..).map_while(|piece| store.get(&format!("nw{rank}-{piece}")).cloned()));
        let published: Address = text.strip_prefix("keyed-").unwrap().trim_end_matches('.').parse().unwrap();
        assert_eq!(published.port(), own.port());
        assert_ne!(published.to_bytes()[8..24], own.to_bytes()[8..24]);
    }
    finish(ranks.into_iter().map(|(process, _)| process));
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

/// Ranks of different releases must find each other's entries.
#[test]
fn the_store_holds_what_the_formats_page_says() {
    let server = Server::new(2, |_| None);
    let ranks = launch_on(&server, 2, "60s", |test| {
        inherit_socket(test);
        test.say(Job::from_env().unwrap().endpoint().address());
    });
    let (mut processes, _): (Vec<_>, Vec<_>) = ranks.into_iter().unzip();
    let addresses: Vec<_> = processes.iter_mut().map(Process::hear).collect();
    finish(processes);
    let mut store = server.store.lock().unwrap();
    for (name, value) in [("nw0", &addresses[0]), ("nw1", &addresses[1]), ("nw", &addresses.join(","))] {
        let pieces: String = (0..).map_while(|piece| store.remove(&format!("{name}-{piece}"))).collect();
        assert_eq!(pieces, format!("{value}."));
    }
    assert_eq!(*store, HashMap::new());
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

fn expect_error_in_dialect(dialect: Dialect, error: &str) {
    let mut ranks = launch_on(&Server::new(3, dialect), 1, "2s", |test| {
        inherit_socket(test);
        join(test);
    });
    expect_error(&mut ranks[0].0, &[error]);
}

#[test]
fn slurms_name_service_which_gives_no_codes_lists_the_missing() {
    let slurm: Dialect = |words| match words["cmd"] {
        "publish_name" => Some("cmd=publish_result info=ok"),
        "barrier_in" => Some(""),
        "lookup_name" if words["service"].ends_with("-2") => Some("cmd=lookup_result info=fail"),
        "lookup_name" => Some("cmd=lookup_result info=ok port=waiting"),
        _ => None,
    };
    expect_error_in_dialect(slurm, "rank 2 of 3 did not join");
}

#[test]
fn a_prompt_start_makes_no_call_to_the_name_service() {
    let strict: Dialect = |words| {
        assert!(!words["cmd"].ends_with("_name"), "{words:?}");
        None
    };
    let ranks = launch_on(&Server::new(4, strict), 4, "5min", |test| {
        inherit_socket(test);
        join(test);
    });
    for (rank, (mut process, server)) in ranks.into_iter().enumerate() {
        process.expect(&format!("rank {rank} of 4"));
        process.finish();
        assert!(server.join().unwrap());
    }
}

#[test]
fn the_barrier_may_end_while_a_rank_that_has_waited_takes_its_name() {
    static BARRIERS: AtomicUsize = AtomicUsize::new(0);
    let slow: Dialect = |words| match words["cmd"] {
        "barrier_in" if BARRIERS.fetch_add(1, Relaxed) == 0 => Some(""),
        "publish_name" => Some("cmd=barrier_out\ncmd=publish_result info=ok"),
        "unpublish_name" => Some("cmd=unpublish_result info=ok"),
        _ => None,
    };
    let mut ranks = launch_on(&Server::new(1, slow), 1, "6s", |test| {
        inherit_socket(test);
        join(test);
    });
    ranks[0].0.expect("rank 0 of 1");
}

#[test]
fn another_version_is_refused() {
    let newer: Dialect = |_| Some("cmd=response_to_init rc=0 pmi_version=2 pmi_subversion=0");
    expect_error_in_dialect(newer, "speaks version 2");
}

#[test]
fn ranks_that_dial_their_launcher_are_told_their_ranks() {
    let (server, listener) = (Server::new(3, |_| None), TcpListener::bind("127.0.0.1:0").unwrap());
    let place = listener.local_addr().unwrap().to_string();
    let (finalized, outcomes) = std::sync::mpsc::channel();
    thread::spawn(move || {
        for socket in listener.incoming().take(3) {
            let (server, finalized) = (server.clone(), finalized.clone());
            thread::spawn(move || finalized.send(server.serve(&socket.unwrap())));
        }
    });
    let ranks = [0, 1, 2].map(|id| {
        Spawn::new(format!("rank{id}")).env("PMI_PORT", &place).env("PMI_ID", id.to_string()).run(|test| {
            join(test);
            join(test);
        })
    });
    for (rank, mut process) in ranks.into_iter().enumerate() {
        process.expect(&format!("rank {rank} of 3"));
        expect_error(&mut process, &["through PMI only once"]);
        assert_eq!(outcomes.recv_timeout(nearwire_testbed::DEADLINE), Ok(true));
    }
}

#[test]
fn a_port_where_no_launcher_listens_is_explained() {
    let closed = Root::new();
    let mut rank = Spawn::new("rank").env("PMI_PORT", closed.place().to_string()).env("PMI_ID", "0").run(join);
    expect_error(&mut rank, &["which PMI_PORT names: Connection refused", "NEARWIRE_ROOT"]);
}
