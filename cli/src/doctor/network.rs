//! The interfaces, and the queue of connections that wait to be accepted.

use std::net::IpAddr;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

use super::finding::Finding;

pub fn backlog(ranks: u64) -> Finding {
    match super::read_number("/proc/sys/net/core/somaxconn") {
        Some(most) if most < ranks - 1 => {
            let enough = ranks.next_power_of_two().max(4096);
            Finding::warning(format!("{most}; when {} ranks dial one at once, some must retry", ranks - 1))
                .fix(format!("sysctl net.core.somaxconn={enough}"))
                .fix(format!("Docker: docker run --sysctl net.core.somaxconn={enough}"))
        }
        Some(most) => Finding::ok(most.to_string()),
        None => Finding::warning("/proc/sys/net/core/somaxconn cannot be read").fix("mount -t proc proc /proc"),
    }
}

pub fn interfaces() -> Finding {
    let all = match getifaddrs() {
        Ok(all) => all,
        Err(error) => {
            return Finding::warning(format!("they cannot be listed: {}", error.desc()))
                .fix("allow AF_NETLINK sockets; systemd: RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK");
        }
    };
    let up = all.filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP));
    let addresses: Vec<(String, IpAddr)> = up
        .filter_map(|interface| {
            let address = interface.address?;
            let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
            Some((interface.interface_name, v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))?))
        })
        .collect();
    let mut listed = addresses.iter().map(|(name, address)| format!("{name} {address}")).collect::<Vec<_>>().join(", ");
    if let Some(chosen) = nearwire::internals::settings::variable("NEARWIRE_INTERFACES") {
        listed += &format!("\nNEARWIRE_INTERFACES keeps to {chosen:?}");
    }
    if !addresses.iter().any(|(_, address)| address.is_loopback()) {
        Finding::warning(format!("loopback is down, so TCP within this node fails\n{listed}").trim_end())
            .fix("ip link set lo up")
    } else if addresses.iter().all(|(_, address)| address.is_loopback()) {
        Finding::ok(format!("{listed}\nwith loopback only, no other node can be reached"))
    } else {
        Finding::ok(listed)
    }
}
