//! What the calls that do not block give back.

#[cfg(doc)]
use crate::Endpoint;
use crate::{Error, Result, Status, engine::Engine, proto::OpId};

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

/// Names a non-blocking operation until it is collected, by its name or from a batch.
///
/// Starting one never fails: any error is its result, so the buffer always comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request(pub(super) OpId);

/// A request that has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished {
    /// Which request it is.
    pub request: Request,
    /// The message's envelope, or why the request failed.
    pub result: Result<Status>,
    /// The buffer that the request was given, at its full length, or the one that was made for it.
    pub buffer: Vec<u8>,
}

impl Request {
    /// `None` while it is pending.
    pub(super) fn collect(self, engine: &mut Engine) -> Option<Result<Finished>> {
        if engine.ops().is_pending(self.0) {
            return None;
        }
        let Some(outcome) = engine.ops().collect(self.0) else { return Some(Err(no_such_request())) };
        Some(Ok(Finished { request: self, result: outcome.result, buffer: outcome.buffer.into_vec() }))
    }
}

pub(super) fn collect_oldest(engine: &mut Engine) -> Option<Result<Finished>> {
    Request(engine.ops().oldest_listed()?).collect(engine)
}

#[cold]
pub(super) fn no_such_request() -> Error {
    Error::invalid("there is no such request: it was already collected, or is another endpoint's")
}
