//! One side of a conversation between two releases. `tools/check-release` builds this against an earlier release and
//! against today's crate, and starts the two together. So it may use only the API of release 1, except under
//! the feature `today`.
//!
//! | arguments | what it does |
//! |---|---|
//! | `listen REGION_ROUTE`, `dial REGION_ROUTE` | Plays every scenario with the process at the other end of its standard input |
//! | `rank` | Joins the job that the environment describes |
//! | `reverse` | Serves `ffi/c/tests/c/rust_peer.c` |
//!
//! Settings come from the environment, and the link must take the one route that `NEARWIRE_ROUTES` names.

mod job;
mod messages;
mod pattern;
mod regions;
mod services;
mod side;

use std::{env, process::ExitCode, time::Duration};

use nearwire::{Endpoint, ErrorKind, Filter, Peer, RegionRoute, Result, RouteKind, Source, Tag};

use crate::side::Side;

/// The deadline of every wait. It is long because the RDMA guest is emulated.
const PATIENCE: Duration = Duration::from_secs(60);

/// One process's part in a scenario.
type Part = fn(&mut Side) -> Result<()>;

/// Each is played twice, so that either side has either part.
const SCENARIOS: &[(&str, Part, Part)] = &[
    ("eager and rendezvous sizes", messages::send_each_size, messages::receive_each_size),
    ("unexpected messages", messages::send_ahead, messages::receive_backwards),
    ("truncation", messages::send_too_much, messages::receive_too_little),
    ("synchronous sends", messages::send_synchronously, messages::match_late),
    ("tracked sends", messages::send_tracked, messages::receive_tracked),
    ("cancelled sends", messages::cancel_sends, messages::miss_cancelled_sends),
    ("credit", messages::flood, messages::drain),
    ("a sender that computes", messages::send_and_compute, messages::read_senders_memory),
    ("an opened region", regions::own, regions::open_and_access),
    ("a region that is not opened", regions::own, regions::access_by_key),
    ("a frozen region", regions::own_frozen, regions::read_frozen),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [role @ ("listen" | "dial"), region_route] => converse(role == "dial", parse_region_route(region_route)),
        ["rank"] => job::play(),
        ["reverse"] => reverse(),
        _ => panic!("usage: listen REGION_ROUTE | dial REGION_ROUTE | rank | reverse"),
    };
    outcome
        .inspect_err(|error| eprintln!("{:?}: {error}", error.kind()))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn parse_region_route(name: &str) -> RegionRoute {
    match name {
        "mapped" => RegionRoute::Mapped,
        "nic" => RegionRoute::Card,
        "messages" => RegionRoute::Messages,
        _ => panic!("a region's route is mapped, nic or messages, not {name:?}"),
    }
}

fn converse(is_dialler: bool, region_route: RegionRoute) -> Result<()> {
    let mut side = Side::connect(is_dialler, region_route)?;
    for (name, first, second) in SCENARIOS {
        for is_first in [is_dialler, !is_dialler] {
            side.begin(&format!("{name}, {} part", if is_first { "first" } else { "second" }));
            if is_first { first(&mut side) } else { second(&mut side) }?;
        }
    }
    if region_route != RegionRoute::Messages {
        side.begin("thousands of accesses both ways, mapped or by the NIC");
        regions::cross_fire(&mut side, is_dialler, true)?;
    }
    side.begin("thousands of accesses both ways, by messages");
    regions::cross_fire(&mut side, is_dialler, false)?;
    side.begin("calls, a refusal, shared buffers and a disconnect");
    services::play(&mut side)?;
    side.begin("an orderly close");
    if is_dialler { messages::send_and_close(side) } else { messages::outlive_sender(side) }
}

fn reverse() -> Result<()> {
    let mut endpoint = Endpoint::open()?;
    println!("{}", endpoint.address());
    let peer = endpoint.within(PATIENCE).probe(Source::Any, Filter::ANY)?.source();
    loop {
        let (mut bytes, status) = match endpoint.within(PATIENCE).recv_vec(peer, Filter::ANY) {
            Err(error) if error.kind() == ErrorKind::Closed => return Ok(()),
            message => message?,
        };
        let len = bytes.len() as u64;
        assert_eq!(status.tag(), Tag::new(0x8000_0000_0000_0001).in_space(0x8000_0002).with_data(len));
        bytes.reverse();
        endpoint.within(PATIENCE).send(peer, Tag::new(3).in_space(4).with_data(len + 1), &bytes)?;
    }
}

fn is_set(variable: &str, value: &str) -> bool {
    env::var(variable).is_ok_and(|found| found == value)
}

#[track_caller]
fn assert_route(peer: &Peer) {
    let wanted = match env::var("NEARWIRE_ROUTES").as_deref() {
        Ok("shm") if is_set("NEARWIRE_SHM_DIR", "none") => RouteKind::Memfd,
        Ok("shm") => RouteKind::ShmFile,
        Ok("tcp") => RouteKind::Tcp,
        Ok("rdma") => RouteKind::Rdma,
        other => panic!("NEARWIRE_ROUTES must name one route, and is {other:?}"),
    };
    let route = peer.route().expect("a connected peer");
    assert_eq!(route.kind(), wanted, "{route:?}");
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind) {
    let Err(error) = result else { panic!("it succeeded, and should have failed as {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
}
