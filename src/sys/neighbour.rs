//! Has the kernel find the Ethernet address of the next hop to a peer, and does not wait for it.
//!
//! `ibv_modify_qp` needs that address, and would block for a second while it is missing. So an empty datagram goes first.
//! It counts against its socket until the kernel has either found the address or given up.

use std::{
    net::{IpAddr, SocketAddr},
    os::fd::AsFd,
};

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use super::{Descriptor, fork, interfaces::Interface, socket::unsent_bytes};

const DISCARD_PORT: u16 = 9;

pub(crate) struct Resolution(Descriptor<Socket>);

impl Resolution {
    /// `None` if this process cannot send there. The NIC may be able to, all the same.
    pub fn start(from: &Interface, to: IpAddr) -> Option<Self> {
        let (to, _no_fork) = (SocketAddr::new(to, DISCARD_PORT), fork::hold_off());
        let socket = Socket::new(Domain::for_address(to), Type::DGRAM.nonblocking(), None).and_then(Descriptor::new);
        let socket = socket.ok()?;
        match to {
            SocketAddr::V4(_) => setsockopt(&*socket, sockopt::Ipv4RecvErr, &true).ok()?,
            SocketAddr::V6(_) => setsockopt(&*socket, sockopt::Ipv6RecvErr, &true).ok()?,
        }
        socket.bind_device(Some(from.device.as_ref()?.as_bytes())).ok()?;
        socket.bind(&from.with_port(0).into()).ok()?;
        socket.send_to(&[], &to.into()).ok()?;
        Some(Self(socket))
    }

    /// Whether the next hop has answered, once that is known.
    pub fn outcome(&self) -> Option<bool> {
        let is_over = unsent_bytes(self.0.as_fd()) == 0;
        is_over.then(|| self.0.take_error().ok().flatten().and_then(|it| it.raw_os_error()) != Some(libc::EHOSTUNREACH))
    }
}
