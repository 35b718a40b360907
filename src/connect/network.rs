//! This node's interfaces as they are now, and by which of them the settings let a socket's packets pass.

use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use crate::{
    Config, Error, Result,
    config::InterfaceFilter,
    log::{first_time, log, printable},
    sys::{
        Socket,
        interfaces::{self, Interface, is_link_local, source_towards},
        limits::system_error,
    },
};

pub(super) struct Network {
    /// Those that another node most likely reaches come first.
    all: Vec<Interface>,
    /// Why they could not be listed. `all` then has only loopback, and the addresses that the setting gives.
    unlisted: Option<io::Error>,
    /// Those that the setting allows, if there is one.
    chosen: Option<Vec<Interface>>,
    is_for_a_root: bool,
}

/// A way to a listener. Without an interface, the routing table chooses.
pub(super) struct Path {
    pub to: SocketAddr,
    pub from: Option<Interface>,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.to)?;
        self.from.iter().try_for_each(|from| write!(f, " by {}", from.name))
    }
}

impl Network {
    /// The settings have been validated.
    pub fn now(config: &Config) -> Self {
        let (all, unlisted) = interfaces::list().map_or_else(|error| (assumed(config), Some(error)), |all| (all, None));
        Self::of(config, all, unlisted)
    }

    fn of(config: &Config, all: Vec<Interface>, unlisted: Option<io::Error>) -> Self {
        let filter = InterfaceFilter::parse(&config.interfaces).ok().filter(|_| !config.interfaces.is_empty());
        let chosen = filter.map(|filter| {
            let mut indices = filter.choose(&Vec::from_iter(all.iter().map(|it| (it.name.as_str(), it.ip))));
            if indices.iter().any(|&at| !all[at].ip.is_loopback()) {
                indices.extend((0..all.len()).filter(|&at| config.root.iter().flatten().any(|&ip| ip == all[at].ip)));
            }
            let mut chosen: Vec<Interface> = Vec::new();
            for interface in indices.into_iter().map(|at| &all[at]) {
                match chosen.iter_mut().find(|other| other.with_port(0) == interface.with_port(0)) {
                    // Unnumbered links share one address, and so one listener.
                    Some(other) => drop(other.device.take_if(|device| Some(&*device) != interface.device.as_ref())),
                    None => chosen.push(interface.clone()),
                }
            }
            chosen
        });
        Self { all, unlisted, chosen, is_for_a_root: config.root.is_some() }
    }

    /// Fails if the setting leaves nothing, and warns if other nodes will not learn where the endpoint is.
    pub fn check(&self, config: &Config) -> Result<()> {
        const SANDBOX: &str = "cannot list the network interfaces, for which a sandbox must allow AF_NETLINK sockets";
        let setting = printable(&config.interfaces.join(","));
        // Loopback may be down, and peers in this namespace need no IP address.
        let allows_lo = || {
            InterfaceFilter::parse(&config.interfaces)
                .is_ok_and(|filter| !filter.choose(&[("lo", Ipv4Addr::LOCALHOST.into())]).is_empty())
        };
        match (self.chosen.as_deref(), &self.unlisted) {
            (Some([]), Some(error)) => Err(system_error(
                &format!("NEARWIRE_INTERFACES is \"{setting}\". Give IP addresses, as this process {SANDBOX}"),
                error,
            )),
            (Some([]), None) if !allows_lo() => {
                let valid: Vec<_> = self.all.iter().map(|it| format!("{} ({})", it.name, it.ip)).collect();
                Err(Error::invalid(format!(
                    "NEARWIRE_INTERFACES is \"{setting}\", which leaves no interface that is up with an address. There are: {}",
                    if valid.is_empty() { "none".into() } else { valid.join(", ") }
                )))
            }
            (_, Some(error)) => {
                let names_none = self.usable().iter().all(|it| it.ip.is_loopback()) && !allows_only_loopback(config);
                if config.listens && names_none && config.advertised.is_empty() && first_time(SANDBOX) {
                    log!(
                        WARN,
                        "this process {SANDBOX}: {error}. So the endpoint's address serves only this node, unless \
                         NEARWIRE_ADVERTISE or NEARWIRE_INTERFACES gives an IP address"
                    );
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// `None` if there is no setting.
    pub fn chosen(&self) -> Option<&[Interface]> {
        self.chosen.as_deref()
    }

    /// In the order in which they were asked for, or else best first.
    pub fn usable(&self) -> &[Interface] {
        self.chosen().unwrap_or(&self.all)
    }

    pub fn is_own(&self, ip: IpAddr) -> bool {
        let is_listed = ip.is_loopback() || ip.is_unspecified() || self.all.iter().any(|interface| interface.ip == ip);
        is_listed || (self.unlisted.is_some() && source_towards(ip) == Some(ip))
    }

    /// Whether a packet to one of this node's own addresses arrives.
    pub fn has_loopback(&self) -> bool {
        self.all.iter().any(|interface| interface.ip.is_loopback())
    }

    /// The paths that are worth trying, which are none if the setting leaves no way there.
    pub fn paths_to(&self, to: SocketAddr) -> Vec<Path> {
        self.paths_by_table(to, source_towards)
    }

    fn paths_by_table(&self, to: SocketAddr, source_towards: impl Fn(IpAddr) -> Option<IpAddr>) -> Vec<Path> {
        let ip = to.ip();
        if let SocketAddr::V6(place) = to
            && is_link_local(ip)
        {
            // It may be on any of this node's links, and its scope chooses the device.
            let links = self.all.iter().filter(|link| link.ip.is_ipv6() && is_link_local(link.ip));
            let links = links.filter(|link| [0, link.scope].contains(&place.scope_id()));
            let links = links.filter(|link| self.usable().iter().any(|usable| usable.name == link.name));
            return links
                .map(|link| Path { to: Interface { ip, ..link.clone() }.with_port(to.port()), from: None })
                .collect();
        }
        let Some(chosen) = self.chosen().filter(|_| !self.is_own(ip)) else { return vec![Path { to, from: None }] };
        let outer = || chosen.iter().filter(|from| !from.ip.is_loopback());
        let mut sources: Vec<_> = outer().filter(|from| from.ip.is_ipv4() == ip.is_ipv4() && from.scope == 0).collect();
        let routed = source_towards(ip);
        let promise = |from: &&Interface| (from.subnet.contains(&ip), Some(from.ip) == routed);
        match sources.iter().copied().rev().max_by_key(promise).filter(|best| promise(best) != (false, false)) {
            Some(best) => sources = vec![best],
            None if self.is_for_a_root && outer().next().is_some() => return vec![Path { to, from: None }],
            // Any may have a router of its own.
            None => sources.dedup_by_key(|from| from.name.clone()),
        }
        sources.into_iter().map(|from| Path { to, from: Some(from.clone()) }).collect()
    }

    /// A sentence to append to the error of a dial, if the setting may be the cause.
    pub fn advice(&self, config: &Config) -> String {
        let Some(chosen) = self.chosen() else { return String::new() };
        let keeps =
            format!(". NEARWIRE_INTERFACES keeps this endpoint to \"{}\"", printable(&config.interfaces.join(",")));
        let mut pairs = chosen.iter().flat_map(|one| self.all.iter().map(move |other| (one, other)));
        match pairs
            .find(|(one, other)| one.ip.is_ipv4() && one.device != other.device && one.subnet.contains(&other.ip))
        {
            Some((one, other)) => format!(
                "{keeps}. {} and {} share a subnet, so each node needs the sysctls net.ipv4.conf.all.arp_ignore=1 and \
                 arp_announce=2, and an rp_filter other than 1",
                one.name, other.name
            ),
            None => keeps,
        }
    }
}

fn allows_only_loopback(config: &Config) -> bool {
    let is_loopback = |item: &String| item == "lo" || item.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    !config.interfaces.is_empty() && config.interfaces.iter().all(is_loopback)
}

fn assumed(config: &Config) -> Vec<Interface> {
    let given = config.interfaces.iter().filter_map(|item| item.parse().ok());
    given.chain([Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]).map(Interface::assumed).collect()
}

/// Has the socket's packets pass by the interface's device alone. An address would not do: two devices may share a subnet.
pub(super) fn keep_to_device(socket: &Socket, interface: &Interface) {
    if let Some(device) = &interface.device
        && let Err(error) = socket.bind_device(Some(device.as_bytes()))
        && first_time("bind to a device")
    {
        log!(
            INFO,
            "the routing table chooses the device for the address of {device}, as a socket cannot be bound to it: {error}. \
             Before Linux 5.7 that needs CAP_NET_RAW"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a node whose routing table prefers `slow`.
    fn paths(config: Config, to: &str) -> String {
        let all = ["slow 10.1.3.1/16", "fast 10.1.5.1/16", "ib0 10.2.0.1/24", "ib1 10.3.0.1/24", "lo 127.0.0.1/8"].map(
            |text| {
                let (name, subnet) = text.split_once(' ').unwrap();
                let subnet: ipnet::IpNet = subnet.parse().unwrap();
                Interface { name: name.into(), ip: subnet.addr(), scope: 0, subnet, device: Some(name.into()) }
            },
        );
        let table = |_| Some([10, 1, 3, 1].into());
        let paths =
            Network::of(&config, all.into(), None).paths_by_table(SocketAddr::new(to.parse().unwrap(), 1), table);
        paths.iter().map(|path| path.from.as_ref().map_or("any", |from| &from.name)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_dial_leaves_by_the_chosen_interface_that_is_nearest() {
        for (setting, to, expected, for_a_root) in [
            ("", "10.1.5.2", "any", "any"),
            ("fast", "10.1.5.2", "fast", "fast"),
            ("fast,slow", "10.1.5.2", "slow", "slow"),
            ("slow,ib*", "10.3.0.2", "ib1", "ib1"),
            ("ib*,slow", "192.0.2.1", "slow", "slow"),
            ("ib*", "192.0.2.1", "ib0 ib1", "any"),
            ("ib0", "fd00::2", "", "any"),
            ("lo", "10.1.5.2", "", ""),
            ("lo", "10.1.5.1", "any", "any"),
        ] {
            let config = Config::new().set("interfaces", setting).unwrap();
            assert_eq!(paths(config.clone(), to), expected, "{setting} to {to}");
            assert_eq!(
                paths(Config { root: Some(Vec::new()), ..config }, to),
                for_a_root,
                "{setting} to a root at {to}"
            );
        }
    }
}
