//! Links move frames to one peer. They know nothing of matching, nor of each other.

mod loopback;
pub(crate) mod shm;
pub(crate) mod tcp;
pub(crate) mod verbs;

use std::{io, time::Duration};

pub(crate) use loopback::Loopback;

use self::{shm::ShmLink, tcp::TcpLink, verbs::VerbsLink};
use crate::{
    Error,
    buffer::Span,
    wire::{Header, Inbox, Sent, Sink},
};

/// Why a link can carry no more.
pub(crate) enum Fault {
    /// The connection ended: by an error, or if there is none, by the other side's closing it.
    Lost(Option<io::Error>),
    /// The reason is known. It is worded to follow the peer's name.
    Ended(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Ended(error)
    }
}

/// The sizes that suit a link.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub eager: usize,
    pub data_frame: usize,
}

#[derive(Default)]
#[repr(u8)]
pub(crate) enum AnyLink {
    Shm(ShmLink),
    Tcp(TcpLink),
    Rdma(Box<VerbsLink>),
    Loopback(Loopback),
    /// Not yet connected, or ended.
    #[default]
    Absent,
}

impl Sink for AnyLink {
    #[inline(always)]
    fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        match self {
            Self::Shm(link) => link.send(header, payload, progress),
            _ => self.send_other(header, payload, progress),
        }
    }

    fn room_for_data(&mut self, wanted: usize) -> usize {
        match self {
            Self::Shm(link) => link.room_for_data(wanted),
            _ => wanted,
        }
    }

    fn delivered(&self) -> u64 {
        match self {
            Self::Tcp(link) => link.delivered(),
            Self::Rdma(link) => link.delivered(),
            Self::Shm(_) | Self::Loopback(_) | Self::Absent => 0,
        }
    }

    fn is_narrow(&self) -> bool {
        matches!(self, Self::Shm(link) if link.is_narrow())
    }
}

impl AnyLink {
    pub fn sizes(&self) -> Sizes {
        match self {
            Self::Tcp(_) => tcp::SIZES,
            Self::Rdma(_) => verbs::SIZES,
            Self::Shm(_) | Self::Loopback(_) | Self::Absent => shm::SIZES,
        }
    }

    #[inline(never)]
    fn send_other(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        match self {
            Self::Tcp(link) => link.send(header, payload, progress),
            Self::Rdma(link) => link.send(header, payload, progress),
            Self::Loopback(link) => link.send(header, payload, progress),
            Self::Shm(_) | Self::Absent => Sent::Blocked,
        }
    }

    /// Passes on some of what has arrived. True if there was anything. `scratch` is shared by an endpoint's links.
    #[inline(always)]
    pub fn poll(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault> {
        match self {
            Self::Shm(link) => Ok(link.poll(inbox)?),
            _ => self.poll_other(inbox, scratch),
        }
    }

    /// Apart, so that shared memory is reached by one comparison and not by a jump table.
    #[inline(never)]
    fn poll_other(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault> {
        match self {
            Self::Tcp(link) => link.poll(inbox, scratch),
            Self::Rdma(link) => link.poll(inbox),
            Self::Loopback(link) => Ok(link.poll(inbox)?),
            Self::Shm(_) | Self::Absent => Ok(false),
        }
    }

    /// As [`poll`](Self::poll), when a descriptor of the link's is ready. A loss is reported only after all that
    /// arrived before it.
    pub fn on_ready(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault> {
        match self {
            Self::Shm(link) => link.on_ready(inbox),
            Self::Rdma(link) => link.on_ready(inbox),
            _ => self.poll(inbox, scratch),
        }
    }

    /// Sends on what the link has gathered. True if some of it is still waiting.
    #[inline]
    pub fn flush(&mut self) -> Result<bool, Fault> {
        match self {
            Self::Shm(link) => Ok(link.check_reader().map(|()| false)?),
            Self::Tcp(link) => Ok(link.flush()),
            Self::Rdma(link) => link.flush(),
            Self::Loopback(_) | Self::Absent => Ok(false),
        }
    }

    /// Whether polling takes a system call.
    pub fn is_dear_to_poll(&self) -> bool {
        matches!(self, Self::Tcp(_))
    }

    /// Whether the link has something to do that no descriptor will announce.
    pub fn must_stay_hot(&self) -> bool {
        matches!(self, Self::Rdma(link) if link.has_work_left())
    }

    /// Asks for a descriptor to become ready when there is next something to do. The caller must then make the
    /// sleeper's fence, if this returns true, and poll once more.
    pub fn arm(&mut self, wants_room: bool) -> bool {
        match self {
            Self::Shm(link) => link.arm(wants_room),
            Self::Tcp(_) | Self::Rdma(_) | Self::Loopback(_) | Self::Absent => return false,
        }
        true
    }

    pub fn disarm(&mut self) {
        if let Self::Shm(link) = self {
            link.disarm();
        }
    }

    /// Gives back memory that has lain idle. True if the link holds some that it may give back later.
    pub fn trim(&mut self, now: Duration) -> bool {
        match self {
            Self::Shm(link) => link.trim(now),
            Self::Tcp(link) => link.trim(),
            Self::Rdma(_) | Self::Loopback(_) | Self::Absent => false,
        }
    }

    /// Whether the peer's side has all that was sent, so that closing loses nothing.
    pub fn is_settled(&self) -> bool {
        match self {
            Self::Tcp(link) => link.is_settled(),
            Self::Rdma(link) => link.is_settled(),
            Self::Shm(_) | Self::Loopback(_) | Self::Absent => true,
        }
    }

    /// Ends the link. After this neither side uses a buffer of this side's.
    pub fn shut(self) {
        if let Self::Shm(link) = self {
            link.revoke();
        }
    }
}
