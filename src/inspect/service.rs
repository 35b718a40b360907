//! The endpoint's side: one datagram socket, which keeps nothing for an asker and never makes its thread wait.

use std::{
    io::{self, IoSliceMut},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
};

use nix::{
    errno::Errno,
    sys::socket::{ControlMessageOwned, MsgFlags, UnixAddr, UnixCredentials, recvmsg, sendto, setsockopt, sockopt},
};

use super::pages;
use crate::{
    stats::Stats,
    sys::{Descriptor, fork, host},
};

/// The socket's abstract name is this, the process id, a dash and a random number.
pub(super) const NAME_PREFIX: &str = "nearwire-inspect-";
/// A flood of requests must leave the thread time for handshakes.
const REQUESTS_A_TURN: usize = 16;

pub(crate) struct Server {
    socket: Descriptor<UnixDatagram>,
}

impl Server {
    pub fn open() -> io::Result<Self> {
        let random = u64::from_le_bytes(host::random()?);
        let name = format!("{NAME_PREFIX}{}-{random:016x}", std::process::id());
        let _no_fork = fork::hold_off();
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        setsockopt(&socket, sockopt::PassCred, &true)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket: Descriptor::new(socket)? })
    }

    /// Call this while the socket is readable. After an error it may stay so for good.
    pub fn answer(&self, stats: &Stats, name: &str) -> io::Result<()> {
        self.socket.check()?;
        for _ in 0..REQUESTS_A_TURN {
            let mut page = [0; 4];
            let request = match receive(&self.socket, &mut page) {
                Err(Errno::EAGAIN | Errno::EINTR) => break,
                request => request?,
            };
            let Some(asker) = request.from else { continue };
            // An empty answer tells another user not to wait.
            let answer = match request.own_users_pid {
                Some(_) => pages::write(stats, name, u32::from_le_bytes(page)),
                None => Vec::new(),
            };
            let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
            let send_from = |socket: &UnixDatagram| sendto(socket.as_raw_fd(), &answer, &asker, flags);
            // An answer counts against the socket that sent it until it is read, so any asker can use up this one's
            // room. A new socket has room of its own, and an asker that does not read is then held to its queue's length.
            if send_from(&self.socket) == Err(Errno::EAGAIN) && request.own_users_pid.is_some() {
                let _ = UnixDatagram::unbound().map(|socket| send_from(&socket));
            }
        }
        Ok(())
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub(super) struct Datagram {
    pub len: usize,
    pub from: Option<UnixAddr>,
    /// The sender's process id, if the kernel says that it is of this user. 0 when it is in another pid namespace.
    pub own_users_pid: Option<u32>,
}

pub(super) fn receive(socket: &UnixDatagram, buffer: &mut [u8]) -> nix::Result<Datagram> {
    // There is room for credentials only, so the kernel closes any descriptor that was sent along.
    let mut control = nix::cmsg_space!(UnixCredentials);
    let mut buffers = [IoSliceMut::new(buffer)];
    let message = recvmsg(socket.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let own_users_pid = message.cmsgs().into_iter().flatten().find_map(|control| match control {
        ControlMessageOwned::ScmCredentials(sender) if host::is_own_user(sender.uid()) => Some(sender.pid() as u32),
        _ => None,
    });
    Ok(Datagram { len: message.bytes, from: message.address, own_users_pid })
}
