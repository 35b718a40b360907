//! The sockets on which an endpoint can be found.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::RangeInclusive,
};

use socket2::{Domain, SockAddr};

use crate::{
    Address, Config, Error, Result,
    address::{Identity, Secret},
    log::printable,
    sys::{
        Socket, host,
        interfaces::{self, Interface},
        limits::system_error,
    },
};

/// The kernel cuts this down to `somaxconn`. Old ones keep only 16 bits of it.
const BACKLOG: i32 = u16::MAX as i32;

/// The name of an abstract Unix socket, which only this network namespace can reach.
#[derive(Clone, Copy)]
pub(super) enum LocalName {
    Endpoint(Identity),
    Port(u16),
}

impl LocalName {
    pub fn address(self) -> io::Result<SockAddr> {
        SockAddr::unix(match self {
            Self::Endpoint(identity) => format!("\0nearwire/{}", data_encoding::HEXLOWER.encode(&identity.0)),
            Self::Port(port) => format!("\0nearwire/port/{port}"),
        })
    }

    fn listen(self) -> io::Result<Listener> {
        let socket = Socket::new(Domain::UNIX)?;
        socket.bind(&self.address()?)?;
        socket.listen(BACKLOG)?;
        Ok(Listener { socket, is_unix: true })
    }
}

pub(super) struct Listener {
    pub socket: Socket,
    pub is_unix: bool,
}

pub(super) struct Listeners {
    pub sockets: Vec<Listener>,
    pub address: Address,
    /// The address for peers in this network namespace, with loopback first.
    pub local_address: Address,
}

pub(super) fn open(config: &Config, secret: Secret) -> Result<Listeners> {
    if !config.listens {
        let address = Address::new(secret, 0, []);
        return Ok(Listeners { sockets: Vec::new(), local_address: address.clone(), address });
    }
    let chosen = choose_interfaces(&config.interfaces)?;
    let bound = (!config.interfaces.is_empty()).then_some(&chosen[..]);
    let range = config.ports.clone().unwrap_or(0..=0);
    let (port, mut sockets) = listen_on_a_port(bound, range.clone(), config.ports.is_some() || config.key.is_some())
        .map_err(|error| port_error(&range, &error))?;
    let by_identity = LocalName::Endpoint(Identity::of(&secret)).listen();
    sockets.push(by_identity.map_err(|error| system_error("cannot listen on a Unix socket", &error))?);

    let (loopback, outer): (Vec<_>, Vec<_>) =
        chosen.iter().map(|interface| interface.ip).partition(IpAddr::is_loopback);
    let address = Address::new(secret, port, if outer.is_empty() { &loopback } else { &outer }.iter().copied());
    let local_address = Address::new(secret, port, if loopback.is_empty() { outer } else { loopback });
    Ok(Listeners { sockets, address, local_address })
}

fn port_error(range: &RangeInclusive<u16>, error: &io::Error) -> Error {
    let action = match (*range.start(), *range.end()) {
        (0, 0) => "listen on a TCP port".into(),
        (low, high) if low == high => format!("listen on TCP port {low}, which NEARWIRE_PORT names"),
        (low, high) => format!("listen on any TCP port from {low} to {high}, which NEARWIRE_PORT names"),
    };
    system_error(&format!("cannot {action}"), error)
}

/// In the order in which they were asked for, or if none was, best first.
fn choose_interfaces(wanted: &[String]) -> Result<Vec<Interface>> {
    let all = interfaces::list().map_err(|error| {
        system_error("cannot list the network interfaces, for which a sandbox must allow AF_NETLINK sockets", &error)
    })?;
    let mut chosen: Vec<Interface> = if wanted.is_empty() { all.clone() } else { Vec::new() };
    for name in wanted {
        let is_it = |interface: &&Interface| interface.name == *name || name.parse() == Ok(interface.ip);
        // Loopback may be down, and peers in this namespace need no IP address.
        if !all.iter().any(|interface| is_it(&interface)) && name != "lo" {
            let valid: Vec<_> = all.iter().map(|interface| format!("{} ({})", interface.name, interface.ip)).collect();
            return Err(Error::invalid(format!(
                "NEARWIRE_INTERFACES names \"{}\", which is no interface that is up with an address. There are: {}",
                printable(name),
                if valid.is_empty() { "none".into() } else { valid.join(", ") }
            )));
        }
        for interface in all.iter().filter(is_it) {
            if chosen.iter().all(|other| other.with_port(0) != interface.with_port(0)) {
                chosen.push(interface.clone());
            }
        }
    }
    Ok(chosen)
}

/// `interfaces` is `None` for all of them.
fn listen_on_a_port(
    interfaces: Option<&[Interface]>,
    range: RangeInclusive<u16>,
    findable_by_port: bool,
) -> io::Result<(u16, Vec<Listener>)> {
    // The system picks port 0 for the first address only, and its choice may be taken on another.
    let mut ports: Vec<u16> = if range == (0..=0) { vec![0; 32] } else { range.collect() };
    let start = usize::from(u16::from_le_bytes(host::random()?)) % ports.len();
    ports.rotate_left(start);
    let mut attempts = ports.into_iter().map(|port| {
        let (port, mut sockets) = listen_on(interfaces, port)?;
        if findable_by_port && port != 0 {
            sockets.push(LocalName::Port(port).listen()?);
        }
        Ok((port, sockets))
    });
    let is_taken =
        |attempt: &io::Result<_>| attempt.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
    attempts.find(|attempt| !is_taken(attempt)).unwrap_or_else(|| Err(io::Error::from_raw_os_error(libc::EADDRINUSE)))
}

fn listen_on(interfaces: Option<&[Interface]>, mut port: u16) -> io::Result<(u16, Vec<Listener>)> {
    let Some(interfaces) = interfaces else {
        let (port, listener) = match listen_tcp((Ipv6Addr::UNSPECIFIED, port).into()) {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => listen_tcp((Ipv4Addr::UNSPECIFIED, port).into()),
            result => result,
        }?;
        return Ok((port, vec![listener]));
    };
    let mut sockets = Vec::new();
    for interface in interfaces {
        match listen_tcp(interface.with_port(port)) {
            Ok((bound, listener)) => {
                port = bound;
                sockets.push(listener);
            }
            // A new IPv6 address cannot be used until the kernel has checked that it is unique.
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable && interface.ip.is_ipv6() => {}
            Err(error) => return Err(error),
        }
    }
    Ok((port, sockets))
}

fn listen_tcp(address: SocketAddr) -> io::Result<(u16, Listener)> {
    let socket = Socket::new(Domain::for_address(address))?;
    // A restarted server gets its port back while its old connections linger.
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
        // Lets the address be bound while it is still being checked. IPv4's option does that for IPv6 too, and IPv6's own
        // came only with Linux 4.15. Without either, such an address is passed over.
        let _ = socket.set_freebind_v4(true);
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    let port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
    Ok((port, Listener { socket, is_unix: false }))
}
