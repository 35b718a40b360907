//! How an operation ended.

use crate::{Error, PeerId, Tag};

/// A message's envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Status {
    pub(crate) peer: PeerId,
    pub(crate) tag: Tag,
    pub(crate) len: usize,
}

impl Status {
    pub(crate) const NONE: Self = Self { peer: PeerId::NOBODY, tag: Tag::new(0), len: 0 };

    /// Who sent the message. In the status of a send, this is its destination.
    #[inline]
    pub fn source(&self) -> PeerId {
        self.peer
    }

    /// The tag as it was sent, data bits included.
    #[inline]
    pub fn tag(&self) -> Tag {
        self.tag
    }

    /// The message's full length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the message has no payload.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

/// The one ending of an operation that was started through [`Raw`](crate::raw::Raw).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The word that the caller gave when it started the operation.
    pub context: u64,
    /// The envelope, or why the operation failed.
    pub result: Result<Status, Error>,
}
