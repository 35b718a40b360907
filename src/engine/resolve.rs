//! From `host:port`, as a person typed it, to the places that it names.

use std::net::{Ipv6Addr, SocketAddr, ToSocketAddrs};

use crate::{Address, Error, ErrorKind, Result, connect::Callee, log::printable};

/// A run of letters and digits as long as this may be most of an address's secret, and is not repeated in an error.
const LIKE_A_SECRET: usize = 16;

/// A `host:port` that has been looked up. That may block, so it is done before the engine is held.
pub(crate) struct Dial(Callee);

impl Dial {
    pub fn resolve(host_and_port: &str) -> Result<Self> {
        let text = printable(host_and_port.trim());
        Ok(Self(Callee::HostAndPort(text.clone(), resolve(&text)?)))
    }

    pub(super) fn into_callee(self) -> Callee {
        self.0
    }
}

fn resolve(text: &str) -> Result<Vec<SocketAddr>> {
    let host_and_port = split(text).ok_or_else(|| malformed(text))?;
    host_and_port.to_socket_addrs().map(Iterator::collect).map_err(|error| {
        Error::new(ErrorKind::Unreachable, format!("cannot look up {text}: {error}")).caused_by(&error)
    })
}

/// Checks the form of `host:port`, and looks nothing up.
pub(crate) fn port_of(text: &str) -> Result<u16> {
    split(text).map(|(_, port)| port).ok_or_else(|| malformed(text))
}

/// `None` for what no name server could know, so that a slip of the hand is not reported as a network's fault.
fn split(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let is_name = !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c));
    let without_zone = host.split_once('%').map_or(host, |(ip, _)| ip);
    let port = port.parse().ok().filter(|&port| port > 0)?;
    (is_name || without_zone.parse::<Ipv6Addr>().is_ok()).then_some((host, port))
}

fn malformed(text: &str) -> Error {
    if text.parse::<Address>().is_ok() {
        let advice = "Parse it, and give it to `connect` or C's `nw_connect`";
        return Error::invalid(format!("this is an endpoint's address and not host:port. {advice}"));
    }
    let may_be_secret = text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= LIKE_A_SECRET);
    let shown = if may_be_secret { "this".into() } else { format!("\"{text}\"") };
    Error::invalid(format!("{shown} is not host:port, such as node1:7000, 10.0.0.1:7000 or [::1]:7000"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_host_is_taken() {
        for host in ["node-1.cluster.", "db_2", "10.0.0.1", "::1", "fe80::1%eth0"] {
            assert_eq!(split(&format!("{host}:7000")), Some((host, 7000)));
            assert_eq!(split(&format!("[{host}]:7000")), Some((host, 7000)));
        }
    }
}
