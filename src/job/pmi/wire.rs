//! PMI-1's wire protocol: a request is a line of `key=value` words on an inherited socket, and so is its reply.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, poll},
    sys::socket::{MsgFlags, recv, send},
};

use crate::{
    Error, ErrorKind, Result,
    log::printable,
    sys::{Moment, clock::HEARTBEAT},
};

pub(super) const BARRIER_OUT: &str = "barrier_out";
const LONGEST_REPLY: usize = 1 << 16;

pub(super) struct Wire {
    socket: OwnedFd,
    unread: Vec<u8>,
    /// Whether a barrier's end has come while another reply was awaited.
    has_passed_barrier: bool,
}

pub(super) struct Reply(String);

impl Reply {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    /// Slurm's name service gives no code, but `info=ok` or `info=fail`.
    pub fn is_success(&self) -> bool {
        self.get("rc").map_or(self.get("info") != Some("fail"), |code| code == "0")
    }

    /// Quotes no value, as that may be an address.
    pub fn success(self) -> Result<Self> {
        if self.is_success() {
            return Ok(self);
        }
        let [command, code, why] = ["cmd", "rc", "msg"].map(|key| printable(self.get(key).unwrap_or("none")));
        let message = format!("the launcher refused a PMI request: {command} has code {code} and message {why}");
        Err(Error::new(ErrorKind::Refused, message))
    }

    pub fn field<T: std::str::FromStr>(&self, key: &str) -> Result<T> {
        let value = self.get(key).and_then(|value| value.parse().ok());
        value.ok_or_else(|| nonsense(format_args!("a reply has no valid {key}")))
    }
}

pub(super) fn nonsense(what: impl std::fmt::Display) -> Error {
    Error::protocol(what).said_of("the launcher's PMI server")
}

fn broken(cause: Errno) -> Error {
    let cause = io::Error::from(cause);
    let message = format!(
        "cannot talk to the launcher on PMI_PORT or PMI_FD: {cause}. A wrapper may have closed it, or it may have been used \
         already. NEARWIRE_ROOT and NEARWIRE_KEY let the ranks meet without it"
    );
    Error::new(ErrorKind::System, message).caused_by(&cause)
}

impl Wire {
    /// Works on a copy, so the launcher's descriptor is never closed under another owner.
    pub fn open(descriptor: RawFd) -> Result<Self> {
        // SAFETY: the call touches no memory, and fails if the number is no descriptor.
        let copy = Errno::result(unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) }).map_err(broken)?;
        // SAFETY: the copy is new, so nothing else owns it.
        Ok(Self { socket: unsafe { OwnedFd::from_raw_fd(copy) }, unread: Vec::new(), has_passed_barrier: false })
    }

    /// Sends `cmd=REQUEST`, and waits for its reply.
    pub fn call(&mut self, request: &str, expected: &str, deadline: Moment) -> Result<Reply> {
        let line = format!("cmd={request}\n");
        let mut unsent = line.as_bytes();
        while !unsent.is_empty() {
            match send(self.socket.as_raw_fd(), unsent, MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT) {
                Ok(sent) => unsent = &unsent[sent..],
                Err(Errno::EAGAIN | Errno::EINTR) => self.wait(PollFlags::POLLOUT, expected, deadline)?,
                Err(cause) => return Err(broken(cause)),
            }
        }
        self.receive(expected, deadline)
    }

    /// Waits for the reply whose `cmd` is `expected`. Others are late ones, to requests that timed out. Of those
    /// only a barrier's end can still be received.
    pub fn receive(&mut self, expected: &str, deadline: Moment) -> Result<Reply> {
        if expected == BARRIER_OUT && std::mem::take(&mut self.has_passed_barrier) {
            return Ok(Reply(String::new()));
        }
        loop {
            while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let reply = Reply(String::from_utf8_lossy(self.unread.drain(..=end).as_slice()).into_owned());
                if reply.get("cmd") == Some(expected) {
                    return Ok(reply);
                }
                self.has_passed_barrier |= reply.get("cmd") == Some(BARRIER_OUT) && reply.is_success();
            }
            self.wait(PollFlags::POLLIN, expected, deadline)?;
            self.read()?;
        }
    }

    fn read(&mut self) -> Result<()> {
        let mut bytes = [0; 4096];
        match recv(self.socket.as_raw_fd(), &mut bytes, MsgFlags::MSG_DONTWAIT) {
            Ok(0) => return Err(broken(Errno::ECONNRESET)),
            Ok(len) => self.unread.extend_from_slice(&bytes[..len]),
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(cause) => return Err(broken(cause)),
        }
        if self.unread.len() > LONGEST_REPLY { Err(nonsense("a reply has no end")) } else { Ok(()) }
    }

    /// May return early.
    fn wait(&self, event: PollFlags, expected: &str, deadline: Moment) -> Result<()> {
        if deadline.has_passed() {
            let message = format!("the launcher did not send PMI's {expected} in time (NEARWIRE_TIMEOUT)");
            return Err(Error::new(ErrorKind::TimedOut, message));
        }
        let timeout = deadline.left().min(HEARTBEAT).as_millis() as u16 + 1;
        match poll(&mut [PollFd::new(self.socket.as_fd(), event)], timeout) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(cause) => Err(broken(cause)),
        }
    }
}
