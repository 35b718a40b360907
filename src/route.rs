//! The route to a peer, and why no better one was taken.

use std::fmt;

/// What carries the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// Rings in shared memory.
    Shm,
    /// RDMA verbs.
    Rdma,
    /// A TCP connection.
    Tcp,
}

impl Transport {
    pub(crate) const ALL: [Self; 3] = [Self::Shm, Self::Rdma, Self::Tcp];

    pub(crate) fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// The word that `NEARWIRE_ROUTES` takes.
impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Shm => "shm",
            Self::Rdma => "rdma",
            Self::Tcp => "tcp",
        })
    }
}

/// A kind of route. Two peers negotiate these in order, and use the first that both accept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RouteKind {
    /// Shared memory, in a file in /dev/shm or the directory that replaces it.
    ShmFile,
    /// Shared memory, in a sealed memfd.
    Memfd,
    /// RDMA verbs.
    Rdma,
    /// TCP.
    Tcp,
    /// The endpoint's own memory: the peer is the endpoint itself.
    Loopback,
}

impl RouteKind {
    /// Best first. A kind's place here is its number on the wire.
    pub(crate) const BY_PREFERENCE: [Self; 4] = [Self::ShmFile, Self::Memfd, Self::Rdma, Self::Tcp];

    /// What carries the bytes on this kind of route. `None` for an endpoint's route to itself.
    pub fn transport(self) -> Option<Transport> {
        match self {
            Self::ShmFile | Self::Memfd => Some(Transport::Shm),
            Self::Rdma => Some(Transport::Rdma),
            Self::Tcp => Some(Transport::Tcp),
            Self::Loopback => None,
        }
    }
}

impl fmt::Display for RouteKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ShmFile => "shm (file)",
            Self::Memfd => "shm (memfd)",
            Self::Rdma => "rdma",
            Self::Tcp => "tcp",
            Self::Loopback => "loopback",
        })
    }
}

/// Why a kind of route was not chosen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub(crate) kind: RouteKind,
    pub(crate) reason: String,
    /// Whether a user would not expect it, as they would a setting that they made or a peer on another node.
    pub(crate) surprising: bool,
    /// Whether a later try may fare better, as when a path has not answered. That is surprising too.
    pub(crate) may_pass: bool,
}

impl Refusal {
    pub(crate) fn new(kind: RouteKind, reason: String, surprising: bool) -> Self {
        Self { kind, reason, surprising, may_pass: false }
    }

    /// The kind of route that was refused.
    pub fn kind(&self) -> RouteKind {
        self.kind
    }

    /// Which side refused, at which step, with the system's error and what to change.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "not {}: {}", self.kind, self.reason)
    }
}

/// The kind of route that was chosen, and the refusal of each better kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub(crate) kind: RouteKind,
    pub(crate) detail: String,
    pub(crate) is_encrypted: bool,
    pub(crate) refusals: Vec<Refusal>,
}

impl Route {
    /// A route in clear text.
    pub(crate) fn new(kind: RouteKind, detail: String, refusals: Vec<Refusal>) -> Self {
        Self { kind, detail, is_encrypted: false, refusals }
    }

    /// The kind of route that was chosen.
    pub fn kind(&self) -> RouteKind {
        self.kind
    }

    /// The particulars, for people: the directory, the device or the addresses, and any encryption or certified name.
    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// Whether messages on this route go through TLS.
    pub fn is_encrypted(&self) -> bool {
        self.is_encrypted
    }

    /// Why each better kind of route was refused, best first.
    pub fn refusals(&self) -> &[Refusal] {
        &self.refusals
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.kind, self.detail)?;
        self.refusals.iter().try_for_each(|refusal| write!(f, "; {refusal}"))
    }
}
