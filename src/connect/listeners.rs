//! The sockets on which an endpoint can be found.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::RangeInclusive,
    sync::Arc,
};

use socket2::{Domain, SockAddr};

use super::{
    advertised,
    network::{Network, keep_to_device},
};
use crate::{
    Address, Config, Error, Result,
    address::{Identity, Secret},
    log::log,
    sys::{Socket, host, interfaces::Interface, limits::system_error},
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

    /// It never waits. A full backlog is an error.
    pub fn connect(self) -> io::Result<Socket> {
        let socket = Socket::new(Domain::UNIX)?;
        socket.connect(&self.address()?).map(|()| socket)
    }

    fn listen(self) -> io::Result<Listener> {
        let socket = Socket::new(Domain::UNIX)?;
        socket.bind(&self.address()?)?;
        socket.listen(BACKLOG)?;
        Ok(Listener { socket: Arc::new(socket), is_unix: true })
    }
}

pub(super) struct Listener {
    pub socket: Arc<Socket>,
    pub is_unix: bool,
}

pub(super) struct Listeners {
    pub sockets: Vec<Listener>,
    pub address: Address,
    /// The address for peers in this network namespace, with loopback first.
    pub local_address: Address,
}

pub(super) fn open(config: &Config, secret: Secret) -> Result<Listeners> {
    let network = Network::now(config);
    network.check(config)?;
    if !config.listens {
        let address = Address::new(secret, 0, []);
        return Ok(Listeners { sockets: Vec::new(), local_address: address.clone(), address });
    }
    let (port, mut sockets) = listen_on_a_port(config, network.chosen())
        .map_err(|error| port_error(&config.ports.clone().unwrap_or(0..=0), &error))?;
    let by_identity = LocalName::Endpoint(Identity::of(&secret)).listen();
    sockets.push(by_identity.map_err(|error| system_error("cannot listen on a Unix socket", &error))?);

    let (loopback, outer): (Vec<_>, Vec<_>) =
        network.usable().iter().map(|interface| interface.ip).partition(IpAddr::is_loopback);
    let (outer_port, candidates) = match config.advertised.is_empty() {
        true => (port, if outer.is_empty() { &loopback } else { &outer }.clone()),
        false => advertised::place(config, port)?,
    };
    let address = Address::new(secret, outer_port, candidates);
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

/// `interfaces` is `None` for all of them.
fn listen_on_a_port(config: &Config, interfaces: Option<&[Interface]>) -> io::Result<(u16, Vec<Listener>)> {
    let range = config.ports.clone().unwrap_or(0..=0);
    // The system picks port 0 for the first address only, and its choice may be taken on another.
    let mut ports: Vec<u16> = if range == (0..=0) { vec![0; 32] } else { range.collect() };
    let reserved = config.reserved_port.filter(|_| ports.len() > 1);
    let start = usize::from(u16::from_le_bytes(host::random()?)) % ports.len();
    ports.rotate_left(start);
    let mut attempts = ports.into_iter().map(|port| {
        let (port, mut sockets) = listen_on(interfaces, port, reserved)?;
        if (config.ports.is_some() || config.key.is_some() || config.tls.is_any_set()) && port != 0 {
            sockets.push(LocalName::Port(port).listen()?);
        }
        Ok((port, sockets))
    });
    let is_taken =
        |attempt: &io::Result<_>| attempt.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
    attempts.find(|attempt| !is_taken(attempt)).unwrap_or_else(|| Err(io::Error::from_raw_os_error(libc::EADDRINUSE)))
}

fn listen_on(
    interfaces: Option<&[Interface]>,
    mut port: u16,
    reserved: Option<u16>,
) -> io::Result<(u16, Vec<Listener>)> {
    // The kernel may lack IPv6, and a sandbox may allow Unix sockets alone. Local peers need no more.
    let lacks_family = |error: &io::Error| error.raw_os_error() == Some(libc::EAFNOSUPPORT);
    let Some(interfaces) = interfaces else {
        let on_all = |ip: IpAddr| listen_tcp((ip, port).into(), None, reserved);
        let listening = on_all(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
            io::ErrorKind::AddrInUse => Err(error),
            _ => on_all(Ipv4Addr::UNSPECIFIED.into()),
        });
        return match listening {
            Err(error) if lacks_family(&error) => {
                log!(
                    WARN,
                    "this endpoint listens only for peers in its network namespace, as it can have no TCP socket: {error}"
                );
                Ok((port, Vec::new()))
            }
            listening => listening.map(|(port, listener)| (port, vec![listener])),
        };
    };
    let mut sockets = Vec::new();
    for interface in interfaces {
        match listen_tcp(interface.with_port(port), Some(interface), reserved) {
            Ok((bound, listener)) => {
                port = bound;
                sockets.push(listener);
            }
            // A new IPv6 address cannot be used until the kernel has checked that it is unique.
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable && interface.ip.is_ipv6() => {}
            Err(error)
                if interface.ip.is_loopback()
                    && (lacks_family(&error) || error.kind() == io::ErrorKind::AddrNotAvailable) => {}
            Err(error) => return Err(error),
        }
    }
    Ok((port, sockets))
}

fn listen_tcp(address: SocketAddr, on: Option<&Interface>, reserved: Option<u16>) -> io::Result<(u16, Listener)> {
    let socket = Socket::new(Domain::for_address(address))?;
    // A restarted server gets its port back while its old connections linger.
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
        // Lets the address be bound while it is still being checked. IPv4's option does that for IPv6 too, and IPv6's own
        // came only with Linux 4.15. Without either, such an address is passed over.
        let _ = socket.set_freebind_v4(true);
    }
    on.inspect(|interface| keep_to_device(&socket, interface));
    socket.bind(&address.into())?;
    let port = socket.local_addr()?.as_socket().map_or(0, |address| address.port());
    // Until it listens, this socket keeps the port from nobody who asks for it by number. The kernel picks another.
    if Some(port) == reserved {
        let taken = || io::Error::from_raw_os_error(libc::EADDRINUSE);
        return if address.port() == 0 { listen_tcp(address, on, None) } else { Err(taken()) };
    }
    socket.listen(BACKLOG)?;
    Ok((port, Listener { socket: Arc::new(socket), is_unix: false }))
}
