//! Lines of text over a socket pair.

use std::fmt::Display;
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, send};

/// The other side has ended.
#[derive(Debug)]
pub(super) struct Closed;

pub(super) struct Channel {
    socket: BufReader<UnixStream>,
    partial: Vec<u8>,
}

impl Channel {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self { socket: BufReader::new(socket), partial: Vec::new() }
    }

    /// Sends `text` as one line, whatever it contains.
    pub(super) fn send(&self, text: impl Display) -> nix::Result<()> {
        let line = text.to_string().replace('\n', "\u{1e}") + "\n";
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            match send(self.socket.get_ref().as_raw_fd(), rest, MsgFlags::MSG_NOSIGNAL) {
                Ok(sent) => rest = &rest[sent..],
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    /// The next line, or `None` if none comes within `limit`.
    pub(super) fn receive(&mut self, limit: Duration) -> Result<Option<String>, Closed> {
        let start = Instant::now();
        loop {
            if self.socket.buffer().is_empty() && !self.readable(limit.saturating_sub(start.elapsed())) {
                if start.elapsed() >= limit {
                    return Ok(None);
                }
                continue;
            }
            let bytes = match self.socket.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Ok([]) | Err(_) => return Err(Closed),
                Ok(bytes) => bytes,
            };
            let taken = bytes.iter().position(|&byte| byte == b'\n').map_or(bytes.len(), |end| end + 1);
            self.partial.extend_from_slice(&bytes[..taken]);
            self.socket.consume(taken);
            if self.partial.pop_if(|byte| *byte == b'\n').is_some() {
                return Ok(Some(String::from_utf8_lossy(&std::mem::take(&mut self.partial)).replace('\u{1e}', "\n")));
            }
        }
    }

    /// Whether the other side has yet to read something that was sent.
    pub(super) fn is_backed_up(&self) -> bool {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the request writes one int.
        unsafe { libc::ioctl(self.socket.get_ref().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes > 0
    }

    fn readable(&self, limit: Duration) -> bool {
        let timeout = PollTimeout::try_from(limit.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
        poll(&mut [PollFd::new(self.socket.get_ref().as_fd(), PollFlags::POLLIN)], timeout) == Ok(1)
    }
}
