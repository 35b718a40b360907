//! The addresses that this node can offer, in the order that an endpoint prefers them.

use std::{cmp::Reverse, net::IpAddr, sync::Arc};

use super::{
    locality::{self, Seat},
    nic::Nic,
    path::{Candidate, PortAddress},
};
use crate::{
    Config, Error,
    log::printable,
    sys::{
        interfaces::{self, Interface},
        verbs::Device,
    },
};

/// More addresses than this are not offered.
const MAX_ADDRESSES: usize = 32;

/// An address of this node, and how to use it.
#[derive(Clone)]
pub struct LocalPort {
    pub address: PortAddress,
    pub device: Arc<Device>,
    pub port: u8,
    /// The interface that has the address, if that is in this network namespace.
    pub interface: Option<Interface>,
    pub distance: u8,
    device_number: u8,
    pub(super) gid_index: u8,
    pub(super) partition_index: u16,
    pub(super) max_message: usize,
    traffic_class: u8,
}

impl LocalPort {
    pub fn candidate(&self) -> Candidate {
        Candidate { address: self.address, device: self.device_number, distance: self.distance }
    }

    pub fn is_in_subnet_of(&self, ip: IpAddr) -> bool {
        self.interface.as_ref().is_some_and(|interface| interface.subnet.contains(&ip))
    }

    /// Lower is better.
    fn grade(&self) -> impl Ord + use<> {
        let is_link_local = self.address.lid == 0 && self.address.gid.is_unicast_link_local();
        (is_link_local, Reverse(self.address.gigabits), self.distance)
    }

    pub fn traffic_class(&self, config: &Config) -> u8 {
        config.traffic_class.unwrap_or(self.traffic_class)
    }
}

impl std::fmt::Display for LocalPort {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{} ({})", self.device.name, self.port, self.address)
    }
}

/// Why this node has no address to offer.
#[derive(Clone)]
pub struct Unavailable {
    pub why: String,
    /// Whether a user would expect RDMA to work here.
    pub has_devices: bool,
}

/// Fails, with the names that exist, if there are devices and `wanted` is not one. A node with none just falls back.
pub fn check_device_name(wanted: &str) -> crate::Result<()> {
    let names: Vec<_> = Device::all().unwrap_or_default().into_iter().map(|(name, _)| name).collect();
    if names.is_empty() || names.iter().any(|name| name == wanted) {
        return Ok(());
    }
    let (wanted, names) = (printable(wanted), names.join(", "));
    Err(Error::invalid(format!("NEARWIRE_RDMA_DEVICE cannot be \"{wanted}\": this node's RDMA devices are {names}")))
}

/// The addresses of the active ports, of the wanted devices or else of all. `seat` is the endpoint's.
pub fn survey(wanted: &[String], seat: &mut Option<Seat>) -> Result<Vec<LocalPort>, Unavailable> {
    let unavailable = |why| Unavailable { why, has_devices: !wanted.is_empty() };
    let (mut locals, mut reasons, mut devices) = (Vec::new(), Vec::new(), Device::all().map_err(unavailable)?);
    devices.sort_by(|(one, _), (other, _)| (one.len(), one).cmp(&(other.len(), other)));
    let interfaces = if devices.is_empty() { Vec::new() } else { interfaces::list().unwrap_or_default() };
    let devices = devices.into_iter().zip(0..=u8::MAX);
    for ((name, device), device_number) in devices.filter(|((name, _), _)| wanted.is_empty() || wanted.contains(name)) {
        let ports = device.and_then(|device| {
            Nic::most_receives(&device.attributes)?;
            Ok((device.ports().map_err(|error| error.to_string())?, device))
        });
        let Ok((ports, device)) = ports.inspect_err(|why| reasons.push(format!("{name}: {why}"))) else { continue };
        let distance = locality::distance(&name);
        for port in ports {
            if !port.active {
                let cure = if port.ethernet { "bring its interface up" } else { "check the cable and subnet manager" };
                reasons.push(format!("port {} of {name} is down; {cure}", port.number));
                continue;
            } else if port.gids.is_empty() {
                reasons.push(format!("port {} of {name} has no RoCE v2 GID; give it an IP address", port.number));
            }
            let addresses =
                port.gids.iter().flat_map(|gid| port.partitions.iter().map(move |partition| (gid, partition)));
            locals.extend(addresses.map(|(&(gid_index, gid), &(partition_index, partition))| LocalPort {
                address: PortAddress {
                    gid,
                    lid: if port.ethernet { 0 } else { port.lid },
                    mtu: port.mtu as u16,
                    gigabits: port.gigabits as u16,
                    needs_route_header: port.needs_route_header,
                    partition,
                },
                device: device.clone(),
                port: port.number,
                interface: interfaces.iter().find(|it| port.ethernet && it.ip == gid.to_canonical()).cloned(),
                distance,
                device_number,
                gid_index,
                partition_index,
                max_message: port.max_message,
                traffic_class: port.traffic_class,
            }));
        }
    }
    sort(&mut locals, seat);
    locals.truncate(MAX_ADDRESSES);
    match (locals.is_empty(), reasons.is_empty()) {
        (false, _) => Ok(locals),
        (true, false) => Err(Unavailable { why: reasons.join("; "), has_devices: true }),
        (true, true) => {
            Err(unavailable("no RDMA device; load its driver, and in a container pass in /dev/infiniband".into()))
        }
    }
}

/// The best devices take turns: the one with the endpoint's seat comes first, and the others follow it in a circle.
fn sort(locals: &mut [LocalPort], seat: &mut Option<Seat>) {
    let best = locals.iter().map(LocalPort::grade).min();
    let mut equals = Vec::from_iter(locals.iter().filter(|it| Some(it.grade()) == best).map(|it| &*it.device.name));
    equals.dedup();
    if seat.as_ref().is_none_or(|seat| !equals.contains(&&*seat.device)) {
        *seat = if equals.len() > 1 { Seat::take(&equals) } else { None };
    }
    let seated = seat.as_ref().and_then(|seat| locals.iter().find(|local| local.device.name == seat.device));
    let first = seated.map_or(0, |local| local.device_number);
    locals.sort_by_key(|local| (local.grade(), local.device_number.wrapping_sub(first)));
}
