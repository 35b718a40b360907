//! The asking side.

use std::{
    io,
    os::{fd::AsRawFd, unix::net::UnixDatagram},
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::socket::{MsgFlags, UnixAddr, sendto, setsockopt, sockopt},
};

use super::{
    Snapshot, pages,
    service::{self, Datagram},
};

/// A question to one endpoint. Many are asked before any is read, so that silent endpoints share one wait.
pub(super) struct Question {
    /// Not connected, as an answer may come from another socket than the one that was asked.
    socket: UnixDatagram,
    endpoint: UnixAddr,
    /// False while the endpoint's queue has had no room for the request.
    is_asked: bool,
    deadline: Instant,
    patience: Duration,
}

impl Question {
    pub fn ask(name: &str, patience: Duration) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        // This also makes the kernel give the socket a name, to which the answer comes.
        setsockopt(&socket, sockopt::PassCred, &true)?;
        let endpoint = UnixAddr::new_abstract(name.as_bytes())?;
        let mut question = Self { socket, endpoint, is_asked: false, deadline: Instant::now() + patience, patience };
        question.request(0, MsgFlags::MSG_DONTWAIT)?;
        Ok(question)
    }

    /// The endpoint's process id and its snapshot; `None` if it is another user's.
    pub fn answer(mut self) -> io::Result<Option<(u32, Snapshot)>> {
        let (mut snapshot, mut page, mut buffer) = (Snapshot::default(), 0, vec![0; pages::LONGEST_PAGE]);
        loop {
            let datagram = self.exchange(page, &mut buffer)?;
            let (Some(pid), bytes @ [version, ..]) = (datagram.own_users_pid, &buffer[..datagram.len]) else {
                return Ok(None);
            };
            page = pages::read(bytes, page, &mut snapshot).ok_or_else(|| {
                let ours = pages::VERSION;
                io::Error::other(format!("its answer, of version {version}, is not one that version {ours} can read"))
            })?;
            if page == 0 {
                return Ok(Some((pid, snapshot)));
            }
            (self.is_asked, self.deadline) = (false, Instant::now() + self.patience);
        }
    }

    /// Asks for the page, unless that is done, and waits for it. At the deadline the error is `WouldBlock`.
    fn exchange(&mut self, page: u32, buffer: &mut [u8]) -> io::Result<Datagram> {
        loop {
            let left = self.deadline.saturating_duration_since(Instant::now());
            let timeout = Some(left.max(Duration::from_micros(1)));
            if self.is_asked {
                self.socket.set_read_timeout(timeout)?;
                match service::receive(&self.socket, buffer) {
                    Ok(datagram) if datagram.own_users_pid.is_some() || datagram.from == Some(self.endpoint) => {
                        return Ok(datagram);
                    }
                    // Anybody can write to this socket.
                    Ok(_) | Err(Errno::EINTR) => {}
                    Err(error) => return Err(error.into()),
                }
            } else {
                self.socket.set_write_timeout(timeout)?;
                self.request(page, MsgFlags::empty())?;
                if self.is_asked {
                    continue;
                }
            }
            if left.is_zero() {
                return Err(io::ErrorKind::WouldBlock.into());
            }
        }
    }

    fn request(&mut self, page: u32, flags: MsgFlags) -> io::Result<()> {
        match sendto(self.socket.as_raw_fd(), &page.to_le_bytes(), &self.endpoint, flags | MsgFlags::MSG_NOSIGNAL) {
            // The answer has its whole time, however late the request could go.
            Ok(_) => (self.is_asked, self.deadline) = (true, Instant::now() + self.patience),
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
