//! This network namespace's IP addresses.

use std::{
    io,
    net::{IpAddr, SocketAddr, SocketAddrV6, UdpSocket},
};

use ipnet::IpNet;
use nix::{net::if_::InterfaceFlags, sys::socket::SockaddrStorage};

use super::{Descriptor, host};

/// Interfaces of container and VM managers. They often have the same address on every node.
const PRIVATE_BRIDGES: [&str; 6] = ["docker", "virbr", "br-", "cni", "podman", "lxcbr"];

#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub name: String,
    pub ip: IpAddr,
    /// The interface's index, which a link-local IPv6 address needs.
    pub scope: u32,
    /// The addresses that it reaches with no router.
    pub subnet: IpNet,
    /// The device by which this address's packets pass. `None` if the address is only kept on `lo` or a dummy, as
    /// hosts that are routers keep theirs.
    pub device: Option<String>,
}

impl Interface {
    /// For an address that is only said to be this node's.
    pub fn assumed(ip: IpAddr) -> Self {
        let device = ip.is_loopback().then(|| "lo".to_owned());
        Self { name: device.clone().unwrap_or_else(|| ip.to_string()), ip, scope: 0, subnet: ip.into(), device }
    }

    pub fn with_port(&self, port: u16) -> SocketAddr {
        match self.ip {
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, self.scope).into(),
            ip => (ip, port).into(),
        }
    }
}

pub(crate) fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// Every address of every interface that is up, with those that another node most likely reaches first.
pub(crate) fn list() -> io::Result<Vec<Interface>> {
    let up = nix::ifaddrs::getifaddrs()?.filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP));
    let mut found: Vec<_> = up
        .filter_map(|entry| {
            let (ip, scope) = ip_and_scope(entry.address?)?;
            let mask = entry.netmask.and_then(ip_and_scope);
            let subnet = mask.and_then(|(mask, _)| IpNet::with_netmask(ip, mask).ok()).unwrap_or(ip.into());
            let is_dummy = entry.flags.contains(InterfaceFlags::IFF_NOARP | InterfaceFlags::IFF_BROADCAST);
            let carries = if entry.flags.contains(InterfaceFlags::IFF_LOOPBACK) { ip.is_loopback() } else { !is_dummy };
            // An alias such as `eth0:1` is no device.
            let device = entry.interface_name.split(':').next().filter(|_| carries).map(String::from);
            Some(Interface { name: entry.interface_name, ip, scope, subnet, device })
        })
        .collect();
    let default = default_route_interface();
    found.sort_by_key(|Interface { name, ip, .. }| {
        let is_bridge = PRIVATE_BRIDGES.iter().any(|prefix| name.starts_with(prefix));
        (ip.is_loopback(), is_link_local(*ip), is_bridge, ip.is_ipv6(), Some(name) != default.as_ref())
    });
    Ok(found)
}

fn ip_and_scope(address: SockaddrStorage) -> Option<(IpAddr, u32)> {
    let ipv4 = address.as_sockaddr_in().map(|address| (address.ip().into(), 0));
    ipv4.or(address.as_sockaddr_in6().map(|address| (address.ip().into(), address.scope_id())))
}

/// The address from which the routing table would send to `peer`. Nothing is sent.
pub(crate) fn source_towards(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr = if peer.is_ipv4() { [0; 4].into() } else { [0_u16; 8].into() };
    let socket = Descriptor::new(UdpSocket::bind((any, 0)).ok()?).ok()?;
    socket.connect((peer, 4791)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

fn default_route_interface() -> Option<String> {
    host::kernel_file(host::thread_directory().join("net/route"))?.lines().find_map(|line| {
        let mut fields = line.split_whitespace();
        let name = fields.next()?;
        (fields.next()? == "00000000").then(|| name.into())
    })
}
