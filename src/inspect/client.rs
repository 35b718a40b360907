//! The asking side.

use std::{
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    time::{Duration, Instant},
};

use nix::sys::socket::{setsockopt, sockopt};

use super::{Snapshot, pages, service};

/// A question to one endpoint. Many are asked before any is read, so that silent endpoints share one wait.
pub(super) struct Question {
    socket: UnixDatagram,
    deadline: Instant,
    patience: Duration,
}

impl Question {
    pub fn ask(name: &str, patience: Duration) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        // This also makes the kernel give the socket a name, to which the answer comes.
        setsockopt(&socket, sockopt::PassCred, &true)?;
        socket.connect_addr(&SocketAddr::from_abstract_name(name)?)?;
        let mut question = Self { socket, deadline: Instant::now(), patience };
        question.request(0)?;
        Ok(question)
    }

    /// The endpoint's process id and its snapshot; `None` if it is another user's.
    pub fn answer(mut self) -> io::Result<Option<(u32, Snapshot)>> {
        let (mut snapshot, mut page, mut buffer) = (Snapshot::default(), 0, vec![0; pages::LONGEST_PAGE]);
        loop {
            let left = self.deadline.saturating_duration_since(Instant::now());
            self.socket.set_read_timeout(Some(left.max(Duration::from_micros(1))))?;
            let datagram = match service::receive(&self.socket, &mut buffer) {
                Err(nix::Error::EINTR) => continue,
                received => received?,
            };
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
            self.request(page)?;
        }
    }

    fn request(&mut self, page: u32) -> io::Result<()> {
        self.deadline = Instant::now() + self.patience;
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        socket2::SockRef::from(&self.socket).send_with_flags(&page.to_le_bytes(), flags).map(drop)
    }
}
