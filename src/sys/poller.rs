//! Waiting for descriptors.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::{
        epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
        eventfd::{EfdFlags, EventFd},
    },
};

use super::{Descriptor, Moment, clock::HEARTBEAT};
use crate::log::{first_time, log};

/// How long a thread sleeps at a time when no descriptor can wake it.
pub(crate) const SLEEP_WHEN_BLIND: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interest {
    /// For as long as there is something to read.
    Input,
    /// For as long as there is something to read or room to write.
    InputOrRoom,
    /// Once for each arrival, or when the connection ends.
    NewInput,
    /// Once for each change.
    AnyChange,
    /// Once, when the other side closes or the connection breaks.
    Hangup,
}

impl Interest {
    fn event(self, token: u64) -> EpollEvent {
        let flags = match self {
            Self::Input => EpollFlags::EPOLLIN,
            Self::InputOrRoom => EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT,
            Self::NewInput => EpollFlags::EPOLLIN | EpollFlags::EPOLLET,
            Self::AnyChange => EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET,
            Self::Hangup => EpollFlags::EPOLLRDHUP | EpollFlags::EPOLLONESHOT,
        };
        EpollEvent::new(flags, token)
    }
}

/// Each call first checks that the descriptor is intact, unless it is on the path of a message.
pub(crate) struct Poller(Descriptor<EpollFd>);

struct EpollFd(Epoll);

impl AsFd for EpollFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Descriptor::wrapped(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?.0, |fd| EpollFd(Epoll(fd))).map(Self)
    }

    fn epoll(&self) -> &Epoll {
        &self.0.0
    }

    pub fn check(&self) -> io::Result<()> {
        self.0.check()
    }

    /// If the program has put another file under the number, the kernel says only that an argument is invalid.
    #[cold]
    fn cause(&self, errno: Errno) -> io::Error {
        self.check().err().unwrap_or(errno.into())
    }

    pub fn add(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        self.check().and_then(|()| self.epoll().add(fd, interest.event(token)).map_err(|errno| self.cause(errno)))
    }

    pub fn change(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        self.check()
            .and_then(|()| self.epoll().modify(fd, &mut interest.event(token)).map_err(|errno| self.cause(errno)))
    }

    /// It does nothing to a descriptor that is not watched.
    pub fn remove(&self, fd: impl AsFd) {
        if self.0.is_intact()
            && let Err(errno) = self.epoll().delete(fd)
            && errno != Errno::ENOENT
        {
            self.0.note(&errno.into());
        }
    }

    /// The tokens of some ready descriptors. A signal ends the wait early, with none.
    pub fn wait(&self, timeout: Duration) -> io::Result<impl Iterator<Item = u64> + use<>> {
        if !timeout.is_zero() {
            self.check()?;
        }
        let mut events = [EpollEvent::empty(); 64];
        let count = match self.epoll().wait(&mut events, milliseconds(timeout)) {
            Err(Errno::EINTR) => 0,
            count => count.map_err(|errno| self.cause(errno))?,
        };
        Ok((0..count).map(move |index| events[index].data()))
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A sleep is never longer than a heartbeat, since the program may close the descriptor that would have ended it.
fn milliseconds(timeout: Duration) -> u16 {
    timeout.min(HEARTBEAT).as_nanos().div_ceil(1_000_000) as u16
}

/// Sleeps until one of the descriptors is readable, and may wake early. Negative ones are left out. False if a signal
/// ended the sleep.
pub fn sleep_on(descriptors: &[RawFd], until: Option<Moment>) -> bool {
    let mut polled: Vec<_> =
        descriptors.iter().map(|&fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
    let timeout = until.map_or(HEARTBEAT, Moment::left);
    // SAFETY: the list is as long as is said. The kernel checks the descriptors.
    let result = unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as _, milliseconds(timeout).into()) };
    match Errno::result(result) {
        Err(Errno::EINTR) => return false,
        Err(errno) if first_time("poll") => {
            log!(WARN, "idle threads wake every {SLEEP_WHEN_BLIND:?}, as poll fails: {errno}")
        }
        Ok(_) if polled.iter().all(|fd| fd.revents & libc::POLLNVAL == 0) => return true,
        _ => {}
    }
    std::thread::sleep(timeout.min(SLEEP_WHEN_BLIND));
    true
}

/// A descriptor that is readable from when it is rung until it is cleared.
pub struct Doorbell(Descriptor<File>);

impl Doorbell {
    /// It is clear at first.
    pub fn new() -> io::Result<Self> {
        let fd: OwnedFd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into();
        Descriptor::wrapped(fd, File::from).map(Self)
    }

    /// A signal handler may call this.
    pub fn ring(&self) {
        self.transfer(|mut file| file.write(&1u64.to_ne_bytes()));
    }

    /// It does not wait for a ring.
    pub fn clear(&self) {
        self.transfer(|mut file| file.read(&mut [0; 8]));
    }

    fn transfer(&self, call: impl FnOnce(&File) -> io::Result<usize>) {
        if self.0.is_intact()
            && let Err(error) = call(&self.0)
            && error.kind() != io::ErrorKind::WouldBlock
        {
            self.0.note(&error);
        }
    }

    /// Fails if a ring may have been lost.
    pub(crate) fn check(&self) -> io::Result<()> {
        self.0.check()
    }

    /// For [`sleep_on`]. It is negative if the doorbell no longer works.
    pub fn descriptor(&self) -> RawFd {
        self.check().map_or(-1, |()| self.0.as_raw_fd())
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_at_a_poller_that_the_program_has_replaced_says_so() {
        use std::os::fd::AsRawFd;
        let (poller, file) = (Poller::new().unwrap(), std::fs::File::open("/").unwrap());
        // SAFETY: the number is this test's own, and a poller does not close one that is no longer its own.
        assert!(unsafe { libc::dup2(file.as_raw_fd(), poller.as_fd().as_raw_fd()) } >= 0);
        assert_eq!(poller.wait(Duration::ZERO).err().unwrap().raw_os_error(), Some(libc::EBADF));
    }
}
