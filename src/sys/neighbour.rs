//! Has the kernel find the Ethernet address of the next hop to a peer, and does not wait for it.
//!
//! `ibv_modify_qp` needs that address, and would block for a second while it is missing. So an empty datagram goes first.
//! It counts against its socket until the kernel has either found the address or given up.

use std::{
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, AsRawFd},
};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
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
        (unsent_bytes(self.0.as_fd()) == 0).then(|| !self.has_failed())
    }

    /// The peer's firewall may send an error too, but of another kind.
    fn has_failed(&self) -> bool {
        const HOST_UNREACHABLE: (u8, u8) = (3, 1);
        const ADDRESS_UNREACHABLE: (u8, u8) = (1, 3);
        let mut room = nix::cmsg_space!(libc::sock_extended_err, libc::sockaddr_in6);
        let report = recvmsg::<()>(self.0.as_raw_fd(), &mut [], Some(&mut room), MsgFlags::MSG_ERRQUEUE);
        report.is_ok_and(|report| match report.cmsgs().ok().and_then(|mut messages| messages.next()) {
            Some(ControlMessageOwned::Ipv4RecvErr(error, _)) => (error.ee_type, error.ee_code) == HOST_UNREACHABLE,
            Some(ControlMessageOwned::Ipv6RecvErr(error, _)) => (error.ee_type, error.ee_code) == ADDRESS_UNREACHABLE,
            _ => false,
        })
    }
}
