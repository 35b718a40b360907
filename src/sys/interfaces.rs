//! This network namespace's IP addresses.

use std::{
    io,
    net::{IpAddr, SocketAddr, SocketAddrV6},
};

use nix::net::if_::InterfaceFlags;

use super::host;

/// Interfaces of container and VM managers. They often have the same address on every node.
const PRIVATE_BRIDGES: [&str; 6] = ["docker", "virbr", "br-", "cni", "podman", "lxcbr"];

#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub name: String,
    pub ip: IpAddr,
    /// The interface's index, which a link-local IPv6 address needs.
    pub scope: u32,
}

impl Interface {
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
            let address = entry.address?;
            let ipv4 = address.as_sockaddr_in().map(|address| (address.ip().into(), 0));
            let (ip, scope) =
                ipv4.or(address.as_sockaddr_in6().map(|address| (address.ip().into(), address.scope_id())))?;
            Some(Interface { name: entry.interface_name, ip, scope })
        })
        .collect();
    let default = default_route_interface();
    found.sort_by_key(|Interface { name, ip, .. }| {
        let is_bridge = PRIVATE_BRIDGES.iter().any(|prefix| name.starts_with(prefix));
        (ip.is_loopback(), is_link_local(*ip), is_bridge, ip.is_ipv6(), Some(name) != default.as_ref())
    });
    Ok(found)
}

fn default_route_interface() -> Option<String> {
    host::kernel_file(host::thread_directory().join("net/route"))?.lines().find_map(|line| {
        let mut fields = line.split_whitespace();
        let name = fields.next()?;
        (fields.next()? == "00000000").then(|| name.into())
    })
}
