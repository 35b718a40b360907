//! Real exchanges, with every byte checked.

use anyhow::Result;
use nearwire::internals::settings::{allows, encrypts};
use nearwire::{Config, ErrorKind, Transport};

use super::finding::{Finding, Level};
use crate::pair::Pair;
use crate::pair::work::{Order, Side, Work};
use crate::{route, units};

/// From one packet to many, and through each of the library's protocols.
const SIZES: [usize; 5] = [0, 8, 4 << 10, 64 << 10, 4 << 20];

/// Tries each route with a second process on this node. A broken one is a failure only when none works.
pub fn on_each_route(config: &Config) -> Vec<(Transport, Finding)> {
    let mut one_works = false;
    let mut findings = [Transport::Shm, Transport::Rdma, Transport::Tcp].map(|transport| {
        let finding = if !allows(config, transport) {
            Finding::ok("not tried: NEARWIRE_ROUTES leaves it out")
        } else if transport == Transport::Rdma && !super::has_rdma_device() {
            Finding::ok("not tried: this node has no RDMA device")
        } else if transport == Transport::Rdma && encrypts(config) {
            Finding::ok("not tried: RDMA cannot be encrypted, and the settings ask for that")
        } else {
            let outcome = Pair::local(config.clone(), Some(transport), None).and_then(exchange);
            one_works |= outcome.is_ok();
            outcome.unwrap_or_else(failure)
        };
        (transport, finding)
    });
    for (_, finding) in findings.iter_mut().filter(|(_, finding)| one_works && finding.level == Level::Failure) {
        finding.level = Level::Warning;
    }
    findings.into()
}

/// Gives the released side too, if all went well.
pub fn with_host(config: Config, host_and_port: &str) -> Result<(Finding, Side), Finding> {
    let checked = Pair::remote(config, host_and_port).and_then(|Pair { mut side, .. }| {
        let detail = check(&mut side)?;
        side.release().map(|()| (Finding::ok(detail), side))
    });
    checked.map_err(|error| {
        let kind = error.downcast_ref::<nearwire::Error>().map(nearwire::Error::kind);
        let finding = failure(error);
        let Some((_, port)) = host_and_port.trim().rsplit_once(':') else { return finding };
        match kind {
            Some(ErrorKind::Refused | ErrorKind::Unreachable | ErrorKind::TimedOut) => finding
                .fix(format!("on that host, with the same NEARWIRE_KEY: nearwire doctor --listen {port}"))
                .fix(format!("let TCP port {port} through its firewall")),
            _ => finding,
        }
    })
}

pub fn failure(error: anyhow::Error) -> Finding {
    Finding::failure(format!("{error:#}"))
}

fn exchange(mut pair: Pair) -> Result<Finding> {
    let detail = check(&mut pair.side)?;
    pair.finish().map(|()| Finding::ok(detail))
}

/// Says what route was taken, and how long a round trip takes.
pub fn check(side: &mut Side) -> Result<String> {
    for bytes in SIZES {
        side.time(Order { work: Work::Verify, bytes, rounds: 2 })?;
    }
    let mut round_trips = side.time_each(Order { work: Work::PingPong, bytes: 8, rounds: 51 })?;
    round_trips.sort_unstable();
    Ok(format!(
        "{}\nevery byte arrived right, up to {}; a round trip takes {}",
        route::lines(side.route()).join("\n"),
        units::bytes(SIZES[SIZES.len() - 1] as u64),
        units::time(round_trips[round_trips.len() / 2].as_secs_f64()),
    ))
}
