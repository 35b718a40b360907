//! `--all-paths`: tries TCP and each pair of RDMA devices between two hosts, each on endpoints of its own.
//!
//! The two sides talk in JSON over the link that they already have.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nearwire::internals::printable;
use nearwire::{Address, Config, Endpoint, ErrorKind, RegionRoute, Transport};
use serde_json::{Value, json};

use super::exchange;
use super::finding::Finding;
use crate::pair::buffer;
use crate::pair::work::{Buffers, Order, Side, Work};
use crate::units;

const TIMED_SIZES: [usize; 2] = [128 << 10, 1 << 20];
const SHORTEST_TRIAL: Duration = Duration::from_millis(50);
const REGION_BYTES: usize = 1 << 20;

/// A host, as lines for people and the names of its devices.
fn introduce(config: &Config) -> Value {
    let devices = nearwire::internals::rdma_devices(config);
    let system = nix::sys::utsname::uname().map_or_else(
        |error| error.to_string(),
        |it| format!("{}, Linux {} on {}", it.nodename().display(), it.release().display(), it.machine().display()),
    );
    // The library's version is only in the name of its file.
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let library = maps.split(['/', '\n']).find(|name| name.starts_with("libibverbs.so")).unwrap_or("no libibverbs");
    let mut lines = vec![format!("{system}; nearwire {}; {library}", env!("CARGO_PKG_VERSION"))];
    lines.extend(devices.as_ref().err().cloned());
    let devices = devices.unwrap_or_default();
    lines.extend(devices.iter().flat_map(|(name, facts)| facts.iter().map(move |fact| format!("{name}: {fact}"))));
    json!({ "lines": lines, "devices": Value::from_iter(devices.into_iter().map(|(name, _)| name)) })
}

/// The texts in a list, made safe for a terminal.
fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(printable).collect()
}

/// An endpoint that has only this device, or else only TCP.
fn open(config: &Config, device: Option<&str>) -> nearwire::Result<Endpoint> {
    Endpoint::with_config(match device {
        Some(device) => config.clone().routes([Transport::Rdma]).rdma_device(device),
        None => config.clone().routes([Transport::Tcp]),
    })
}

/// Tells `report` of both hosts, and then of each path as it is tried. One that fails is a warning, as rails may be apart.
pub fn lead(main: &mut Side, config: &Config, mut report: impl FnMut(&str, Finding) -> Result<()>) -> Result<()> {
    main.say(&json!("introduce"))?;
    let hosts = [introduce(config), main.hear()?];
    for (check, host) in ["this host", "that host"].into_iter().zip(&hosts) {
        report(check, Finding::ok(texts(&host["lines"]).join("\n")))?;
    }
    let [ours, theirs] = hosts.map(|host| texts(&host["devices"]));
    let pairs = ours.iter().flat_map(|near| theirs.iter().map(move |far| Some((&**near, &**far))));
    for devices in [None].into_iter().chain(pairs) {
        let (near, far) = devices.unzip();
        main.say(&json!({ "open": far }))?;
        let answer = main.hear()?;
        let name = devices.map_or(String::new(), |(near, far)| format!("{near} to {far}: "));
        let finding = match try_path(main, open(config, near), &answer) {
            Ok(detail) => Finding::ok(name + &detail),
            Err(error) => Finding::warning(format!("{name}{error:#}")),
        };
        report(if devices.is_some() { "path rdma" } else { "path tcp" }, finding)?;
    }
    Ok(())
}

fn try_path(main: &mut Side, endpoint: nearwire::Result<Endpoint>, answer: &Value) -> Result<String> {
    let Some(address) = answer["address"].as_str() else {
        bail!("on that host, {}", printable(answer["error"].as_str().unwrap_or_default()));
    };
    let mut endpoint = endpoint?;
    let peer = endpoint.connect(&address.parse::<Address>()?)?;
    endpoint.establish(&peer)?;
    main.say(&json!("follow"))?;
    let mut side = Side::lead(endpoint, peer)?;
    let mut lines = vec![exchange::check(&mut side)?];
    for bytes in TIMED_SIZES {
        let [plain, shared] = [Buffers::Plain, Buffers::Shared].map(|buffers| one_way(&mut side, buffers, bytes));
        lines.push(format!(
            "{} one way takes {}, or {} in a shared buffer",
            units::bytes(bytes as u64),
            plain?,
            shared?
        ));
    }
    side.release()?;
    lines.push(put_and_get(&mut side)?);
    side.close()?;
    Ok(lines.join("\n"))
}

fn one_way(side: &mut Side, buffers: Buffers, bytes: usize) -> Result<String> {
    let mut order = Order { work: Work::PingPong, bytes, rounds: 1 };
    side.buffers = buffers;
    side.time(order)?;
    loop {
        let took = side.time(order)?;
        if took >= SHORTEST_TRIAL {
            return Ok(units::time(took.as_secs_f64() / (2 * order.rounds) as f64));
        }
        order.rounds *= 2;
    }
}

fn put_and_get(side: &mut Side) -> Result<String> {
    let (key, peer) = (side.hear()?.as_u64().context("the other side gave no key")?, side.peer().clone());
    let (endpoint, mut bytes) = (side.endpoint(), vec![0; REGION_BYTES]);
    let region = endpoint.open_region(&peer, key)?;
    buffer::write_pattern(&mut bytes, key);
    endpoint.put(region.at(0), &bytes)?;
    bytes.fill(0);
    endpoint.get(region.at(0), &mut bytes)?;
    ensure!(buffer::find_damage(&bytes, key).is_none(), "a get did not bring back the bytes of a put");
    let way = if region.route() == RegionRoute::Card { "the NIC" } else { "messages" };
    let registrations = endpoint.snapshot().registrations;
    Ok(format!("a put and a get by {way} were right; this side registered memory {registrations} times"))
}

/// Serves the leader's requests, if it has any, until it closes.
pub fn follow(main: &mut Side, config: &Config) -> Result<()> {
    let mut opened = None;
    loop {
        let request = match main.hear() {
            Err(error) if has_closed(&error) => return Ok(()),
            request => request?,
        };
        if let Some(device) = request.get("open") {
            drop(opened.take());
            main.say(&match open(config, device.as_str()) {
                Ok(endpoint) => json!({ "address": opened.insert(endpoint).address().to_string() }),
                Err(error) => json!({ "error": error.to_string() }),
            })?;
        } else if request == "follow" {
            // The leader reports what goes wrong.
            let _ = opened.take().map(follow_path);
        } else {
            main.say(&introduce(config))?;
        }
    }
}

fn follow_path(endpoint: Endpoint) -> Result<()> {
    let mut side = Side::await_leader(endpoint, Some(Duration::from_secs(30)))?;
    side.follow()?;
    let region = side.endpoint().create_region(REGION_BYTES)?;
    side.say(&json!(region.key()))?;
    // The wait serves the region, and ends when the leader closes.
    side.hear().map(drop)
}

fn has_closed(error: &anyhow::Error) -> bool {
    error.downcast_ref::<nearwire::Error>().is_some_and(|error| error.kind() == ErrorKind::Closed)
}
