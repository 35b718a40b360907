//! Waiting for descriptors.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use nix::sys::{
    epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout},
    eventfd::{EfdFlags, EventFd},
};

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

pub(crate) struct Poller(Epoll);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?))
    }

    pub fn add(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        Ok(self.0.add(fd, interest.event(token))?)
    }

    pub fn change(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        Ok(self.0.modify(fd, &mut interest.event(token))?)
    }

    pub fn remove(&self, fd: impl AsFd) {
        let _ = self.0.delete(fd);
    }

    /// The tokens of some ready descriptors. A signal ends the wait early, with none.
    pub fn wait(&self, timeout: Option<Duration>) -> impl Iterator<Item = u64> + use<> {
        let mut events = [EpollEvent::empty(); 64];
        let milliseconds = |timeout: Duration| EpollTimeout::try_from(timeout.as_nanos().div_ceil(1_000_000));
        let timeout = timeout.map_or(EpollTimeout::NONE, |timeout| milliseconds(timeout).unwrap_or(EpollTimeout::MAX));
        let count = self.0.wait(&mut events, timeout).unwrap_or(0);
        (0..count).map(move |index| events[index].data())
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

/// Wakes a thread that waits in a [`Poller`].
pub(crate) struct Doorbell(EventFd);

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?))
    }

    pub fn ring(&self) {
        let _ = self.0.write(1);
    }

    pub fn clear(&self) {
        let _ = self.0.read();
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
