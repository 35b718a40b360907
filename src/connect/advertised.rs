//! Where other nodes are told to find an endpoint that is behind NAT: `NEARWIRE_ADVERTISE`.

use std::net::{IpAddr, ToSocketAddrs};

use super::name::split;
use crate::{Config, Error, Result, log::printable};

/// The port and the IP addresses for the address of an endpoint that listens on `port`.
pub(super) fn place(config: &Config, port: u16) -> Result<(u16, Vec<IpAddr>)> {
    let (mut ports, mut ips) = (Vec::new(), Vec::new());
    for item in &config.advertised {
        let bad = |why: &str| Error::invalid(format!("NEARWIRE_ADVERTISE cannot have \"{}\": {why}", printable(item)));
        let with_a_port = format!("{item}:1");
        let (host, given) = match split(item).filter(|_| item.parse::<IpAddr>().is_err()) {
            Some((host, port)) => (host, Some(port)),
            None => (split(&with_a_port).ok_or_else(|| bad("it takes a host or host:port"))?.0, None),
        };
        let found = (host, 0).to_socket_addrs().map_err(|error| bad(&format!("it cannot be looked up: {error}")))?;
        let known = ips.len();
        ips.extend(found.map(|found| found.ip()).filter(|ip| !ip.is_loopback() && !ip.is_unspecified()));
        if ips.len() == known {
            return Err(bad("it has no IP address that another node could dial"));
        }
        ports.push(match (given, config.ports.as_ref().map(|range| *range.start()).filter(|&first| first > 0)) {
            (None, _) => port,
            (Some(_), None) => return Err(bad("set NEARWIRE_PORT to the port to which that one is forwarded")),
            (Some(given), Some(first)) => {
                given.checked_add(port.saturating_sub(first)).ok_or_else(|| bad("its range would pass 65535"))?
            }
        });
    }
    ports.dedup();
    match ports[..] {
        [port] => Ok((port, ips)),
        _ => Err(Error::invalid("NEARWIRE_ADVERTISE gives several ports, and an address has room for one")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advertised(setting: &str, ports: &str) -> String {
        let config = Config::new().set("advertise", setting).unwrap().set("port", ports).unwrap();
        place(&config, 7003).map_or_else(|error| error.to_string(), |place| format!("{place:?}"))
    }

    #[test]
    fn a_port_is_kept_or_moved_with_its_range() {
        assert_eq!(
            advertised("192.0.2.1, 2001:db8::1:7 [2001:db8::2]", ""),
            "(7003, [192.0.2.1, 2001:db8::1:7, 2001:db8::2])"
        );
        assert_eq!(advertised("192.0.2.1:17000", "7003"), "(17000, [192.0.2.1])");
        assert_eq!(advertised("'[2001:db8::1]:17000'", "7000-7010"), "(17003, [2001:db8::1])");
    }

    #[test]
    fn what_no_peer_could_dial_is_an_error() {
        for (setting, ports, why) in [
            ("192.0.2.1:17000", "", "set NEARWIRE_PORT"),
            ("192.0.2.1:65534", "7000-7010", "65535"),
            ("192.0.2.1:1 192.0.2.2:2", "7003", "several ports"),
            ("0.0.0.0", "", "no IP address"),
            ("127.0.0.1:7000", "7003", "no IP address"),
            ("tcp://192.0.2.1", "", "a host or host:port"),
            ("192.0.2.1:0", "7003", "a host or host:port"),
        ] {
            assert!(advertised(setting, ports).contains(why), "{}", advertised(setting, ports));
        }
    }
}
