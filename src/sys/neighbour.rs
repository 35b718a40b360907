//! Has the kernel find the Ethernet address of the next hop to a peer, and does not wait for it.
//!
//! `ibv_modify_qp` needs that address, and would block for a second while it is missing. So an empty datagram goes first.
//! It counts against its socket until the kernel has either found the address or given up.

use std::{
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, AsRawFd},
};

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt, sockopt,
};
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
        // A socket that is bound to the device would not hear of a failure.
        let index = nix::net::if_::if_nametoindex(from.device.as_deref()?).ok()?;
        let send = |source: ControlMessage<'_>| {
            sendmsg(socket.as_raw_fd(), &[], &[source], MsgFlags::empty(), Some(&SockaddrStorage::from(to))).ok()
        };
        match from.ip {
            IpAddr::V4(ip) => {
                setsockopt(&*socket, sockopt::Ipv4RecvErr, &true).ok()?;
                let [ipi_spec_dst, ipi_addr] = [ip.to_bits().to_be(), 0].map(|s_addr| libc::in_addr { s_addr });
                let source = libc::in_pktinfo { ipi_ifindex: index as _, ipi_spec_dst, ipi_addr };
                send(ControlMessage::Ipv4PacketInfo(&source))?;
            }
            IpAddr::V6(ip) => {
                setsockopt(&*socket, sockopt::Ipv6RecvErr, &true).ok()?;
                let source =
                    libc::in6_pktinfo { ipi6_addr: libc::in6_addr { s6_addr: ip.octets() }, ipi6_ifindex: index };
                send(ControlMessage::Ipv6PacketInfo(&source))?;
            }
        }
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

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn a_refusal_from_the_peer_is_no_failure() {
        let loopbacks = crate::sys::interfaces::list().unwrap().into_iter().filter(|it| it.ip.is_loopback());
        let outcomes = Vec::from_iter(loopbacks.map(|from| {
            let (resolution, began) = (Resolution::start(&from, from.ip).unwrap(), Instant::now());
            std::iter::repeat_with(|| resolution.outcome())
                .find(|outcome| outcome.is_some() || began.elapsed() > Duration::from_secs(30))
                .flatten()
        }));
        assert!(!outcomes.is_empty() && outcomes.iter().all(|&outcome| outcome == Some(true)), "{outcomes:?}");
    }
}
