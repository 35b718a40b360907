//! Links move frames to one peer. They know nothing of matching, nor of each other.

mod any;
mod carrier;
mod loopback;
mod resumable;
pub(crate) mod shm;
pub(crate) mod tcp;
pub(crate) mod verbs;

use std::{io, sync::Arc, time::Duration};

pub(crate) use any::{AnyLink, Export};
pub(crate) use carrier::Carrier;
pub(crate) use loopback::Loopback;
pub(crate) use resumable::{Change, ResumableLink, SessionHandle};

use crate::{
    Access, Error, ErrorKind, View,
    buffer::{Buffer, Room},
    sys::socket::is_from_the_network,
    wire::{Inbox, Sink, rma::Method},
};

/// A link whose frames can be written and read in place, with no system call.
pub(crate) type Rings = shm::ShmLink;

/// Why a link can carry no more.
pub(crate) enum Fault {
    /// The connection ended: by an error, or if there is none, by the other side's closing it.
    Lost(Option<io::Error>),
    /// The reason is known. It is worded to follow the peer's name.
    Ended(Error),
}

impl Fault {
    /// Whether another link might do better. Otherwise the cause is the peer, its bytes, or this process.
    pub fn is_link_failure(&self) -> bool {
        match self {
            Self::Lost(cause) => cause.as_ref().is_none_or(is_from_the_network),
            Self::Ended(error) => error.kind() == ErrorKind::Unreachable,
        }
    }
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
    pub long_data_frame: usize,
}

/// What a link can do. The default is that of a peer with no link.
#[derive(Clone, Copy, Default)]
pub(crate) struct Capabilities {
    pub is_connected: bool,
    /// Whether a descriptor becomes ready when there is something to do, once the link is armed.
    pub has_descriptor: bool,
    /// Whether polling takes a system call.
    pub is_costly_to_poll: bool,
    /// Whether its round trip is so long that spinning for an answer gains nothing.
    pub is_long: bool,
    /// Whether it can [`transfer`](Link::transfer) to and from a peer's region.
    pub is_one_sided: bool,
    /// Whether the peer is this endpoint, whose regions need no mapping.
    pub is_to_self: bool,
}

/// One link, as the engine sees it. The default is no link. The simulator supplies its own.
pub(crate) trait Link: Sink + Default {
    fn capabilities(&self) -> Capabilities;

    /// Passes on some of what has arrived. True if there was anything. `scratch` is shared by an endpoint's links.
    fn poll(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault>;

    /// As [`poll`](Self::poll). A link that can be [read from](Self::read_peer) passes on all that has arrived.
    fn drain(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault>;

    /// As [`poll`](Self::poll), when a descriptor of the link's is ready. It reads the control socket. A loss is
    /// reported only after all that arrived before it.
    fn on_ready(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault>;

    /// Sends on what the link has gathered. True if some of it is still waiting.
    fn flush(&mut self) -> Result<bool, Fault>;

    /// Whether the link has something to do that no descriptor will announce.
    fn must_stay_active(&self) -> bool;

    /// Whether a frame that is blocked waits for room in the socket, and not for word from the peer.
    fn waits_for_room(&self) -> bool {
        true
    }

    /// Asks for a descriptor to become ready when there is next something to do. The peer rings once for each arming.
    /// The caller must then make the sleeper's fence, if this returns true, and poll once more.
    fn arm(&mut self, wants_room: bool) -> bool;

    fn disarm(&mut self);

    /// Gives back memory that has lain idle. True if the link holds some that it may give back later.
    fn trim(&mut self, now: Duration) -> bool;

    /// Whether the peer's side has all that was sent, so that closing loses nothing.
    fn is_settled(&self) -> bool;

    /// A number that changes as bytes reach either side. Bytes that only wait in this side's buffers do not change it.
    fn progress_count(&self) -> u64 {
        0
    }

    /// Ends the link. After this neither side uses a buffer of this side's.
    fn shut(self);

    fn rings(&self) -> Option<&Rings> {
        None
    }

    fn rings_mut(&mut self) -> Option<&mut Rings> {
        None
    }

    /// Fills the start of `room` from `address` in the peer's memory, and says how much it filled.
    ///
    /// 0 means that the peer no longer lends those bytes. An error means that no later read will work either.
    fn read_peer(&self, address: u64, room: Room<'_>) -> io::Result<usize>;

    /// Lets the peer reach a region in the best way that this link has. `None` if the system has no room for that yet,
    /// and the caller `may_retry`.
    fn export(&mut self, region: &mut Export, has_checksums: bool, may_retry: bool) -> Option<Method>;

    /// Maps the file that the peer has exported. It reads the control socket. An error is worded to follow this
    /// process's name.
    fn map(&mut self, inode: u64, len: u64, access: Access) -> Result<Arc<View>, String>;

    /// Starts a put from `buffer` or a get into it, which is done when [`transferred`](Self::transferred) reaches the
    /// result. The buffer is in one part, and not empty.
    fn transfer(&mut self, address: u64, key: u32, writes: bool, buffer: Buffer) -> u64;

    fn transferred(&self) -> u64;
}
