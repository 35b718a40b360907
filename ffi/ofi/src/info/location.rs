//! Where an endpoint that is not open yet will listen: the `src_addr` of an `fi_info`.

use std::net::{IpAddr, Ipv6Addr, ToSocketAddrs};

use nearwire::{Address, Config};

use super::Fit;

/// As long as an address, and told from one by its first byte, which is 0. All zeros leave the choice to the settings.
#[derive(Clone, Copy, Default)]
pub struct Location {
    ip: Option<IpAddr>,
    port: u16,
}

impl Location {
    /// From the `node` and `service` of `fi_getinfo` with `FI_SOURCE`.
    pub fn look_up(node: Option<&str>, service: Option<&str>, is_numeric: bool) -> Fit<Self> {
        if let Some(node) = node.filter(|node| is_numeric && node.parse::<IpAddr>().is_err()) {
            return Err(format!("{node:?} is no IP address, as FI_NUMERICHOST says it is"));
        }
        let port =
            service.map_or(Ok(0), |port| port.parse().map_err(|_| format!("the service {port:?} is no port")))?;
        let found = node.map(|node| {
            let found = (node, port).to_socket_addrs().map_err(|error| format!("cannot look up {node:?}: {error}"))?;
            found.map(|place| place.ip()).min().ok_or_else(|| format!("{node:?} has no IP address"))
        });
        Ok(Self { ip: found.transpose()?.filter(|ip| !ip.is_unspecified()), port })
    }

    pub fn to_bytes(self) -> [u8; Address::LEN] {
        let ip = self.ip.map_or(Ipv6Addr::UNSPECIFIED, |ip| match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        });
        let mut bytes = [0; Address::LEN];
        bytes[2..4].copy_from_slice(&self.port.to_le_bytes());
        bytes[4..20].copy_from_slice(&ip.octets());
        bytes
    }

    /// An open endpoint's address cannot be taken over, so it stands for no location in particular.
    pub fn from_bytes(bytes: &[u8]) -> Fit<Self> {
        match <[u8; Address::LEN]>::try_from(bytes) {
            Ok(bytes @ [0, 0, low, high, ..]) => {
                let ip = Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|at| bytes[4 + at])).to_canonical();
                Ok(Self { ip: Some(ip).filter(|ip| !ip.is_unspecified()), port: u16::from_le_bytes([low, high]) })
            }
            _ if bytes.is_empty() => Ok(Self::default()),
            _ => Address::from_bytes(bytes).map(|_| Self::default()).map_err(|error| format!("src_addr: {error}")),
        }
    }

    pub fn apply(self, config: Config) -> Config {
        let config = self.ip.into_iter().fold(config, |config, ip| config.interfaces([ip.to_string()]));
        if self.port == 0 { config } else { config.port(self.port) }
    }
}
