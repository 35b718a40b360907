//! Sends, receives and probes on borrowed buffers.

use std::io::{IoSlice, IoSliceMut};

use super::Endpoint;
use crate::{
    Error, Filter, Message, PeerId, Result, Source, Status, Tag,
    proto::{Attempt, Owner, SendMode},
    wire::WHOLE_FRAME,
};

/// What [`Endpoint::try_send`] did. It is no `bool`, so that the compiler warns if it is ignored:
///
/// ```compile_fail
/// #[deny(unused_must_use)]
/// fn may_lose_it(endpoint: &mut nearwire::Endpoint, peer: nearwire::PeerId) -> nearwire::Result<()> {
///     endpoint.try_send(peer, 7, b"hello")?;
///     Ok(())
/// }
/// ```
///
/// ```
/// #[deny(unused_must_use)]
/// fn sends_it(endpoint: &mut nearwire::Endpoint, peer: nearwire::PeerId) -> nearwire::Result<()> {
///     while !endpoint.try_send(peer, 7, b"hello")?.is_sent() {
///         endpoint.progress();
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use = "the message may not have been sent"]
pub enum TrySend {
    /// The message is on its way, and its bytes may be reused.
    Sent,
    /// Nothing was sent, as the peer is still connecting or the link is full. Make progress, and try again.
    WouldBlock,
}

impl TrySend {
    /// Whether it is [`Sent`](Self::Sent).
    #[inline]
    #[must_use]
    pub fn is_sent(self) -> bool {
        self == Self::Sent
    }
}

impl Endpoint {
    /// The longest message that [`try_send`](Self::try_send) takes.
    pub const TRY_SEND_LIMIT: usize = WHOLE_FRAME;

    /// Sends a message. When this returns, the message needs no further call from this side to arrive.
    ///
    /// A message of up to 64 KiB does not wait for its receive while the receiver has [budget](crate::Config::budget)
    /// left. A longer one may, so two peers must not both send one before either receives.
    #[inline]
    pub fn send(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.forever().send(peer, tag, bytes)
    }

    /// Sends a message, and waits until a receive has matched it.
    pub fn send_sync(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.forever().send_sync(peer, tag, bytes)
    }

    /// Sends the parts, in order, as one message.
    pub fn send_vectored(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, parts: &[IoSlice<'_>]) -> Result<()> {
        self.forever().send_vectored(peer, tag, parts)
    }

    /// Sends a short message if its envelope can leave at once, and says whether it did. It has no completion.
    ///
    /// If the receiver's budget is spent, the bytes wait here in a copy, and move in this side's later calls.
    #[inline]
    pub fn try_send(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<TrySend> {
        let (peer, tag) = (peer.into(), tag.into());
        if bytes.len() > Self::TRY_SEND_LIMIT {
            return Err(Error::invalid(format!(
                "a send with no completion takes up to {} bytes, not {}",
                Self::TRY_SEND_LIMIT,
                bytes.len()
            )));
        }
        match self.attempt_send(peer, tag, bytes.into())? {
            Attempt::Delivered => Ok(TrySend::Sent),
            Attempt::Buffered(_) => {
                self.proto.mark_pending(peer.index);
                Ok(TrySend::Sent)
            }
            attempt => {
                self.try_send_a_copy(Status { peer, tag: tag.for_slow_path(), len: bytes.len() }, bytes, attempt)
            }
        }
    }

    /// When the receiver's budget is spent, the envelope can still leave, and the copy waits here.
    #[cold]
    fn try_send_a_copy(&mut self, status: Status, bytes: &[u8], attempt: Attempt) -> Result<TrySend> {
        self.progress();
        self.use_peer(status.peer)?;
        if let Some(ending) = self.proto.peer(status.peer.index).ending() {
            return Err(ending.clone());
        }
        let id = self.continue_send(status, bytes.to_vec().into(), SendMode::Standard, Owner::NOBODY, attempt);
        if self.proto.is_queued(id) {
            self.proto.cancel(id);
            return Ok(TrySend::WouldBlock);
        }
        Ok(TrySend::Sent)
    }

    /// Receives the oldest message from `source` that `filter` accepts, into the start of `buffer`.
    ///
    /// If the buffer is too short, this receive alone fails, with [`Truncated`](crate::ErrorKind::Truncated).
    #[inline]
    pub fn recv(&mut self, source: impl Into<Source>, filter: impl Into<Filter>, buffer: &mut [u8]) -> Result<Status> {
        self.forever().recv(source, filter, buffer)
    }

    /// Receives one message into the parts, in order.
    pub fn recv_vectored(
        &mut self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        parts: &mut [IoSliceMut<'_>],
    ) -> Result<Status> {
        self.forever().recv_vectored(source, filter, parts)
    }

    /// Receives a message of any length, into a new vector.
    pub fn recv_vec(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        self.forever().recv_vec(source, filter)
    }

    /// Waits until such a receive would match, and gives that message's envelope. The message stays where it is.
    pub fn probe(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Status> {
        self.forever().probe(source, filter)
    }

    /// As [`probe`](Self::probe), without waiting.
    pub fn try_probe(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Option<Status>> {
        self.progress();
        let source = self.use_source(source.into())?;
        self.proto.probe(source, filter.into())
    }

    /// A matched probe: as [`probe`](Self::probe), and no other receive or probe will see the message.
    pub fn claim(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Message> {
        self.forever().claim(source, filter)
    }

    /// As [`claim`](Self::claim), without waiting.
    pub fn try_claim(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Option<Message>> {
        self.progress();
        let source = self.use_source(source.into())?;
        self.proto.claim(source, filter.into())
    }

    /// Receives a claimed message into the start of `buffer`.
    pub fn recv_claimed(&mut self, message: Message, buffer: &mut [u8]) -> Result<Status> {
        self.forever().recv_claimed(message, buffer)
    }

    /// Receives a claimed message into a new vector.
    pub fn recv_claimed_vec(&mut self, message: Message) -> Result<(Vec<u8>, Status)> {
        self.forever().recv_claimed_vec(message)
    }
}
