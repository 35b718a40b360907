//! What a user with a real NIC can tell its maintainers, for `nearwire doctor`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    nic::Nic,
    rails::Rail,
    setup::PendingConnection,
    survey::{LocalPort, survey},
};
use crate::{Config, stats::Stats};

const PATIENCE: Duration = Duration::from_secs(4);

/// The name of each device that these settings would offer, with some lines about it. An error says why there is none.
pub fn rdma_devices(config: &Config) -> Result<Vec<(String, Vec<String>)>, String> {
    let mut locals = survey(&config.devices, &mut None).map_err(|error| error.why)?;
    locals.sort_by_key(|local| local.candidate().device);
    let devices = locals.chunk_by(|one, other| Arc::ptr_eq(&one.device, &other.device));
    Ok(devices.map(|locals| (locals[0].device.name.clone(), describe(locals, config))).collect())
}

fn describe(locals: &[LocalPort], config: &Config) -> Vec<String> {
    let LocalPort { device, distance, .. } = &locals[0];
    let (vendor, part, firmware) = (device.attributes.vendor_id, device.attributes.vendor_part_id, device.firmware());
    let identity = format!("vendor {vendor:#x}, part {part}, firmware \"{firmware}\", NUMA distance {distance}");
    let port = |local @ LocalPort { address, port, .. }: &LocalPort| {
        let class = local.traffic_class(config);
        format!("port {port}: {address}, {} Gb/s, MTU {}, traffic class {class}", address.gigabits, address.mtu)
    };
    let pair = try_a_pair(&locals[0], config).unwrap_or_else(|why| format!("it cannot reach itself: {why}"));
    [identity].into_iter().chain(locals.iter().map(port)).chain([pair]).collect()
}

/// Connects a pair to itself, to learn what no verb tells.
fn try_a_pair(local: &LocalPort, config: &Config) -> Result<String, String> {
    let nic = Arc::new(Nic::open(&local.device, &Stats::shared())?);
    let mut pending = PendingConnection::new(&nic, local, Rail::First)?;
    let (own, deadline) = (pending.info, Instant::now() + PATIENCE);
    pending.connect(&local.address, &own, config, PATIENCE).map_err(|error| error.to_string())?;
    pending.probe(&own);
    while pending.outcome_of_probe().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    pending.outcome_of_probe().ok_or("it does not answer")??;
    let connection = &mut pending.connection;
    let (inline, is_drained) = (connection.pair().max_inline, connection.halt());
    let is_exact =
        connection.position().and_then(|it| connection.sequence.executed(it)) == Some(connection.sequence.posted);
    let [flushes, tells] = [is_drained, is_exact].map(|it| if it { "yes" } else { "no" });
    Ok(format!("{inline} bytes go inline; a stopped pair flushes in time: {flushes}, and tells its position: {tells}"))
}
