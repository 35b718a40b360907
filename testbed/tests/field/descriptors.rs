//! Programs that close their standard streams, or descriptors that are not theirs.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::time::Duration;

use nearwire::{AsyncEndpoint, Endpoint, Error, ErrorKind, Peer, SharedEndpoint, Source};
use nearwire_testbed::{Resource, Spawn, eventually};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::time::{ClockId, clock_gettime};

use crate::actor::{Actor, LOCAL_ROUTES, assert_mentions};

fn open_descriptors() -> Vec<RawFd> {
    let names: Vec<_> = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().file_name()).collect();
    let numbers = names.iter().map(|name| name.to_str().unwrap().parse().unwrap());
    // The endpoint's thread may be reading a file of the kernel's, which it is about to close.
    let lasts = |file: PathBuf| !file.starts_with("/proc") && !file.starts_with("/sys");
    numbers.filter(|fd| fs::read_link(format!("/proc/self/fd/{fd}")).is_ok_and(lasts)).collect()
}

fn close(fd: RawFd) {
    // SAFETY: taking a descriptor from its owner is the mistake that is being tested.
    drop(unsafe { OwnedFd::from_raw_fd(fd) });
}

/// Dials the endpoint whose address the test gives, and gives the descriptors that this has taken.
fn open_and_dial(address: &str) -> (Endpoint, Peer, Vec<RawFd>) {
    let before = open_descriptors();
    let mut endpoint = Endpoint::open().unwrap();
    let peer = endpoint.connect(&address.parse().unwrap()).unwrap();
    endpoint.establish(&peer).unwrap();
    (endpoint, peer, open_descriptors().into_iter().filter(|fd| !before.contains(fd)).collect())
}

#[track_caller]
fn assert_blames_the_program(error: Error) {
    assert_eq!(error.kind(), ErrorKind::System, "{error}");
    assert_mentions(&error.to_string(), &["The program has closed a descriptor"]);
}

fn assert_no_thread_spins() {
    let used = || Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).unwrap());
    eventually("the process rests", || {
        let before = used();
        std::thread::sleep(Duration::from_millis(300));
        used() - before < Duration::from_millis(20)
    });
}

#[test]
fn no_descriptor_takes_the_place_of_a_standard_stream() {
    for (routes, kind) in LOCAL_ROUTES {
        let rank = Spawn::new("rank").env("NEARWIRE_ROUTES", routes).env("KIND", kind.to_string()).run(|_| {
            let saved = nix::unistd::dup(std::io::stderr()).unwrap();
            (0..3).for_each(close);
            let (mut one, mut other) = (Endpoint::open().unwrap(), Endpoint::open().unwrap());
            let peer = one.connect(other.address()).unwrap();
            let route = one.establish(&peer).unwrap();
            let region = other.create_region(4096).unwrap();
            let other = SharedEndpoint::new(other);
            other.start_background_progress().unwrap();
            let opened = one.open_region(&peer, region.key()).unwrap();
            let lowest = open_descriptors().into_iter().min();
            nix::unistd::dup2_stderr(saved).unwrap();
            assert!(lowest > Some(2), "{lowest:?}");
            assert_eq!(route.kind().to_string(), std::env::var("KIND").unwrap());
            drop((opened, other));
        });
        rank.finish();
    }
}

#[test]
fn the_log_raises_no_signal() {
    let rank = Spawn::new("rank").env("NEARWIRE_LOG", "debug").limit(Resource::RLIMIT_FSIZE, 1 << 20).run(|_| {
        // SAFETY: this installs no handler. A Rust program starts with the signal ignored, and a C program does not.
        unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) }.unwrap();
        let (_, unread) = nix::unistd::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
        let mut full = File::from(memfd_create("log", MFdFlags::empty()).unwrap());
        full.seek(std::io::SeekFrom::Start(1 << 20)).unwrap();
        for log in [unread, full.into()] {
            nix::unistd::dup2_stderr(log).unwrap();
            // This logs on the calling thread, which has no signal blocked.
            let mut endpoint = Endpoint::open().unwrap();
            drop(endpoint.create_region(4096).unwrap());
        }
    });
    rank.finish();
}

#[test]
fn closing_any_one_descriptor_fails_a_wait_or_does_no_harm() {
    for (routes, _) in LOCAL_ROUTES {
        let server = Actor::start(Spawn::new("server").env("NEARWIRE_ROUTES", routes));
        let ranks: Vec<_> = (0..12)
            .map(|victim| {
                let spawn = Spawn::new("rank").env("VICTIM", victim.to_string());
                spawn.env("ADDRESS", server.address.to_string()).run(|test| {
                    let (mut endpoint, peer, own) = open_and_dial(&std::env::var("ADDRESS").unwrap());
                    assert!(own.len() <= 12, "{own:?}");
                    let Some(&victim) = own.get(std::env::var("VICTIM").unwrap().parse::<usize>().unwrap()) else {
                        return test.say("none");
                    };
                    close(victim);
                    let error = endpoint.within(Duration::from_secs(4)).recv_vec(&peer, 1).unwrap_err();
                    assert_no_thread_spins();
                    test.say(if error.kind() == ErrorKind::TimedOut { "unharmed" } else { "failed" });
                    (error.kind() != ErrorKind::TimedOut).then(|| assert_blames_the_program(error));
                })
            })
            .collect();
        let outcomes: Vec<_> = ranks.into_iter().map(|mut rank| (rank.hear(), rank.finish()).0).collect();
        // No message needs the spare descriptor, or the socket for `nearwire top`.
        assert_eq!(outcomes.iter().filter(|outcome| *outcome == "unharmed").count(), 2, "{outcomes:?}");
    }
}

#[test]
fn closing_them_all_under_sleeping_threads_fails_each_and_spares_the_files_that_follow() {
    for (routes, _) in LOCAL_ROUTES {
        let server = Actor::start(Spawn::new("server").env("NEARWIRE_ROUTES", routes));
        let rank = Spawn::new("rank").env("ADDRESS", server.address.to_string()).run(|_| {
            let before = open_descriptors();
            let (endpoint, peer, _) = open_and_dial(&std::env::var("ADDRESS").unwrap());
            let shared = SharedEndpoint::new(endpoint);
            shared.start_background_progress().unwrap();
            let mut file = File::from(memfd_create("the program's", MFdFlags::empty()).unwrap());
            let is_nearwires = |fd: &RawFd| !before.contains(fd) && *fd != file.as_raw_fd();
            let own: Vec<_> = open_descriptors().into_iter().filter(is_nearwires).collect();
            std::thread::scope(|threads| {
                threads.spawn(|| assert_blames_the_program(shared.recv_vec(Source::Any, 1).unwrap_err()));
                threads.spawn(|| assert_blames_the_program(shared.next_call().unwrap_err()));
                std::thread::sleep(Duration::from_millis(100));
                // SAFETY: as in `close`.
                own.iter().for_each(|&fd| assert_eq!(unsafe { libc::dup2(file.as_raw_fd(), fd) }, fd));
            });
            assert_blames_the_program(shared.send(&peer, 1, b"late").unwrap_err());
            assert_no_thread_spins();
            assert_blames_the_program(shared.close().unwrap_err());
            drop(shared);
            assert!(own.iter().all(|fd| open_descriptors().contains(fd)));
            file.rewind().unwrap();
            assert_eq!(file.read(&mut [0; 8]).unwrap(), 0);
        });
        rank.finish();
    }
}

#[test]
fn an_endpoint_that_gets_the_same_numbers_is_left_alone_by_the_old_one() {
    let rank = Spawn::new("daemon").run(|_| {
        let before = open_descriptors();
        let mut old = Endpoint::open().unwrap();
        open_descriptors().into_iter().filter(|fd| !before.contains(fd)).for_each(close);
        let mut new = Endpoint::open().unwrap();
        assert_blames_the_program(old.recv_vec(Source::Any, 1).unwrap_err());
        // What is started later fails too, whether it is waited for or polled.
        let request = old.start_recv(Source::Any, 1, vec![0; 8]);
        assert_blames_the_program(old.wait(request).unwrap().result.unwrap_err());
        assert_blames_the_program(old.connect_to("127.0.0.1:1").unwrap_err());
        drop(old);
        let mut client = Endpoint::open().unwrap();
        let peer = client.connect(new.address()).unwrap();
        client.send(&peer, 1, b"hello").unwrap();
        assert_eq!(new.recv_vec(Source::Any, 1).unwrap().0, b"hello");
    });
    rank.finish();
}

#[test]
fn an_async_endpoint_fails_its_tasks_and_lets_its_runtime_rest() {
    let rank = Spawn::new("service").run(|_| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let before = open_descriptors();
        let endpoint = runtime.block_on(async { AsyncEndpoint::open() }).unwrap();
        let own: Vec<_> = open_descriptors().into_iter().filter(|fd| !before.contains(fd)).collect();
        runtime.block_on(async {
            let waiting = endpoint.clone();
            let receive = tokio::spawn(async move { waiting.recv_vec(Source::Any, 1).await });
            tokio::time::sleep(Duration::from_millis(100)).await;
            own.into_iter().for_each(close);
            assert_blames_the_program(receive.await.unwrap().unwrap_err());
            assert_blames_the_program(endpoint.close().await.unwrap_err());
            tokio::task::spawn_blocking(assert_no_thread_spins).await.unwrap();
        });
    });
    rank.finish();
}
