//! Non-blocking stream sockets that raise no SIGPIPE and that a forked child does not keep.

use std::{
    io::{self, IoSlice},
    net::{Shutdown, SocketAddr},
    ops::Deref,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    time::Duration,
};

use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt};
use socket2::{Domain, Type};

use super::{Descriptor, descriptor::above_standard_streams, fork, limits};
use crate::{
    buffer::{Room, Span},
    log::{first_time, log},
};

pub(crate) struct Socket(Descriptor<socket2::Socket>);

/// The process at the other end of a Unix socket, as the kernel names it in this process's namespaces.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Credentials {
    /// 0 if the process is not visible from here.
    pub pid: i32,
    pub uid: u32,
}

/// How a TCP connection is doing.
#[derive(Clone, Copy, Default)]
pub(crate) struct TcpHealth {
    /// Whether data has been sent several times in vain.
    pub is_resending: bool,
    /// Whether several probes have gone unanswered. The kernel of a peer that is only busy or stopped answers each.
    pub is_probing: bool,
    /// Whether this node's own queue keeps dropping the next packet, with none in flight.
    pub is_dropped_here: bool,
    /// Whether the kernel is making up for a loss. That may go on for long while data moves.
    pub is_recovering: bool,
    pub has_open_window: bool,
    /// Since the last acknowledgement or data.
    pub since_answer: Duration,
    /// Unlike the last, this counts the other side's probes and retransmissions. It stays 0 before Linux 4.2.
    pub segments_in: u32,
    pub bytes_acknowledged: u64,
    pub mtu: u32,
}

/// What the socket's send queue holds.
pub(super) fn unsent_bytes(socket: BorrowedFd<'_>) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the request writes one int.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes as usize
}

impl Socket {
    pub fn new(domain: Domain) -> io::Result<Self> {
        let _no_fork = fork::hold_off();
        socket2::Socket::new(domain, Type::STREAM.nonblocking(), None).and_then(Descriptor::new).map(Self)
    }

    pub fn accept(&self) -> io::Result<Self> {
        let _no_fork = fork::hold_off();
        self.0
            .accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)
            .and_then(|(socket, _)| Descriptor::new(socket))
            .map(Self)
    }

    /// See [`Descriptor::is_intact`].
    pub fn is_intact(&self) -> bool {
        self.0.is_intact()
    }

    /// Ends the connection both ways. That fails only if it has ended already.
    pub fn hang_up(&self) {
        if self.is_intact() {
            let _ = self.shutdown(Shutdown::Both);
        }
    }

    /// The first error that a write has met. It may have taken the socket's own, and left only the end to be read.
    pub fn write_error(&self) -> Option<io::Error> {
        self.0.failure()
    }

    /// What the peer sent before a write failed must still be read. So a link learns of the failure by reading to the
    /// end, and if the fault is on this side, this makes sure that there is one.
    #[cold]
    fn note_write_error(&self, error: &io::Error) {
        match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => {}
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => self.0.note(error),
            _ => {
                self.0.note(error);
                self.hang_up();
            }
        }
    }

    pub fn credentials(&self) -> io::Result<Credentials> {
        let found = getsockopt(self, sockopt::PeerCredentials)?;
        Ok(Credentials { pid: found.pid(), uid: found.uid() })
    }

    /// The other end of a TCP connection. An IPv4 peer of an IPv6 listener is given as IPv4.
    pub fn remote(&self) -> Option<SocketAddr> {
        let mut address = self.peer_addr().ok()?.as_socket()?;
        address.set_ip(address.ip().to_canonical());
        Some(address)
    }

    #[inline]
    pub fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.send_with_flags(bytes, libc::MSG_NOSIGNAL).inspect_err(|error| self.note_write_error(error))
    }

    /// As [`write`](Self::write). The kernel keeps a part of a segment back until a [push](Self::push), a plain write, or
    /// about 200 ms have passed.
    pub fn write_corked(&self, bytes: &[u8]) -> io::Result<usize> {
        self.send_with_flags(bytes, libc::MSG_NOSIGNAL | libc::MSG_MORE)
            .inspect_err(|error| self.note_write_error(error))
    }

    pub fn write_slices(&self, parts: &[IoSlice<'_>], is_corked: bool) -> io::Result<usize> {
        self.send_vectored_with_flags(parts, libc::MSG_NOSIGNAL | if is_corked { libc::MSG_MORE } else { 0 })
            .inspect_err(|error| self.note_write_error(error))
    }

    pub fn push(&self) {
        // It fails only on a connection that has ended, which a read finds.
        let _ = self.set_tcp_nodelay(true);
    }

    #[inline]
    pub fn read(&self, bytes: &mut [u8]) -> io::Result<usize> {
        Ok(nix::sys::socket::recv(self.as_raw_fd(), bytes, MsgFlags::empty())?)
    }

    /// The next byte that a read would give, if one has come.
    pub fn peek_byte(&self) -> Option<u8> {
        let mut byte = [0];
        (nix::sys::socket::recv(self.as_raw_fd(), &mut byte, MsgFlags::MSG_PEEK) == Ok(1)).then_some(byte[0])
    }

    pub fn write_gathered<const N: usize>(&self, parts: [Span<'_>; N]) -> io::Result<usize> {
        let mut ranges = parts.map(|part| libc::iovec { iov_base: part.as_ptr() as _, iov_len: part.len() });
        // SAFETY: the header lists only `ranges`, which are readable.
        counted(unsafe { libc::sendmsg(self.as_raw_fd(), &header_for(&mut ranges), libc::MSG_NOSIGNAL) })
            .inspect_err(|error| self.note_write_error(error))
    }

    pub fn read_scattered<const N: usize>(&self, parts: [Room<'_>; N]) -> io::Result<usize> {
        let mut ranges = parts.map(|part| libc::iovec { iov_base: part.as_ptr().cast(), iov_len: part.len() });
        // SAFETY: the header lists only `ranges`, which are writable.
        counted(unsafe { libc::recvmsg(self.as_raw_fd(), &mut header_for(&mut ranges), 0) })
    }

    pub fn write_with_descriptor(&self, bytes: &[u8], fd: BorrowedFd<'_>) -> io::Result<usize> {
        let rights = [ControlMessage::ScmRights(&[fd.as_raw_fd()])];
        Ok(sendmsg::<()>(self.as_raw_fd(), &[IoSlice::new(bytes)], &rights, MsgFlags::MSG_NOSIGNAL, None)?)
    }

    /// Reads bytes, and the descriptor that came with them. That is an error if the kernel could not deliver it.
    pub fn read_with_descriptor(&self, bytes: &mut [u8]) -> io::Result<(usize, Option<io::Result<OwnedFd>>)> {
        // nix shows nothing of a list that was cut short, and the descriptors at its start would stay open for good.
        #[repr(C)]
        struct Rights {
            header: libc::cmsghdr,
            /// The kernel closes those that do not fit.
            numbers: [RawFd; 2],
        }
        // SAFETY: zeros are a valid `cmsghdr`.
        let mut rights = Rights { header: unsafe { std::mem::zeroed() }, numbers: [-1; 2] };
        let mut ranges = [libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() }];
        let mut message = header_for(&mut ranges);
        (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), size_of::<Rights>() as _);
        // SAFETY: the header lists only `bytes` and `rights`, which are writable.
        let len = counted(unsafe { libc::recvmsg(self.as_raw_fd(), &mut message, libc::MSG_CMSG_CLOEXEC) })?;
        let has_rights = (rights.header.cmsg_level, rights.header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        // SAFETY: the kernel has just made these descriptors, and nothing else owns them.
        let own = |number| (has_rights && number >= 0).then(|| unsafe { OwnedFd::from_raw_fd(number) });
        let [descriptor, _unwanted] = rights.numbers.map(own);
        let was_withheld = message.msg_flags & libc::MSG_CTRUNC != 0;
        Ok((len, descriptor.map(above_standard_streams).or_else(|| was_withheld.then(|| Err(self.why_withheld())))))
    }

    /// The kernel says only that it has left a descriptor out.
    fn why_withheld(&self) -> io::Error {
        self.as_fd().try_clone_to_owned().err().unwrap_or_else(|| {
            io::Error::other("the kernel withheld it. Check `ulimit -n`, and the policy of SELinux or AppArmor")
        })
    }

    /// Bytes of a TCP connection that the other side's kernel has not acknowledged.
    pub fn unacknowledged(&self) -> usize {
        unsent_bytes(self.as_fd())
    }

    pub fn health(&self) -> TcpHealth {
        let info = self.tcp_info();
        TcpHealth {
            is_resending: info.tcpi_retransmits >= 2,
            is_probing: info.tcpi_probes >= 2,
            // Unlike the probes of a closed window, these do not back off.
            is_dropped_here: info.tcpi_probes >= 2 && info.tcpi_backoff == 0 && info.tcpi_notsent_bytes > 0,
            is_recovering: info.tcpi_ca_state != 0 || info.tcpi_retrans > 0,
            has_open_window: info.tcpi_snd_wnd > 0,
            since_answer: Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into()),
            segments_in: info.tcpi_segs_in,
            bytes_acknowledged: info.tcpi_bytes_acked,
            mtu: info.tcpi_pmtu,
        }
    }

    /// The shortest round trip so far. It is zero before Linux 4.6.
    pub fn round_trip(&self) -> Duration {
        let least = self.tcp_info().tcpi_min_rtt;
        Duration::from_micros(if least == u32::MAX { 0 } else { least.into() })
    }

    pub fn tcp_info(&self) -> libc::tcp_info {
        // SAFETY: zeros are a valid `tcp_info`.
        let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
        // Kernels before 5.4 leave this as it is.
        info.tcpi_snd_wnd = 1;
        let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: the kernel writes at most `len` bytes.
        if unsafe {
            libc::getsockopt(self.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len)
        } != 0
            && first_time("TCP_INFO")
        {
            let error = limits::explain(&io::Error::last_os_error());
            log!(WARN, "a node that falls silent may go unnoticed, as TCP_INFO cannot be read: {error}");
        }
        info
    }

    /// Keeps retransmissions and window probes at most this far apart. Kernels before 6.15 back off to two minutes.
    pub fn limit_backoff(&self, most: Duration) {
        const TCP_RTO_MAX_MS: libc::c_int = 44;
        let value = most.as_millis().clamp(1_000, 120_000) as libc::c_int;
        let len = size_of_val(&value) as libc::socklen_t;
        // SAFETY: the kernel reads one int.
        unsafe {
            libc::setsockopt(self.as_raw_fd(), libc::IPPROTO_TCP, TCP_RTO_MAX_MS, (&raw const value).cast(), len)
        };
    }
}

fn header_for(ranges: &mut [libc::iovec]) -> libc::msghdr {
    // SAFETY: zeros are a valid, empty `msghdr`.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    (header.msg_iov, header.msg_iovlen) = (ranges.as_mut_ptr(), ranges.len() as _);
    header
}

/// Whether a connection's error is a reset, the kernel's own time-out, or what a router has answered.
pub(crate) fn is_from_the_network(error: &io::Error) -> bool {
    use libc::{
        EACCES, ECONNABORTED, ECONNREFUSED, ECONNRESET, EHOSTDOWN, EHOSTUNREACH, ENETDOWN, ENETUNREACH, ENONET, EPIPE,
        ETIMEDOUT,
    };
    let codes = [
        ECONNRESET,
        EPIPE,
        ETIMEDOUT,
        EHOSTUNREACH,
        EHOSTDOWN,
        ENETUNREACH,
        ENETDOWN,
        ENONET,
        ECONNREFUSED,
        ECONNABORTED,
        EACCES,
    ];
    error.raw_os_error().is_none_or(|code| codes.contains(&code))
}

fn counted(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

impl Deref for Socket {
    type Target = socket2::Socket;

    #[inline]
    fn deref(&self) -> &socket2::Socket {
        &self.0
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
