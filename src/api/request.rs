//! What the calls that do not block give back.

use std::panic::AssertUnwindSafe;

#[cfg(doc)]
use crate::Endpoint;
use crate::{
    Error, Event, IncomingCall, Result, SharedBuffer, Status,
    buffer::{Keeper, unwrap_keeper},
    engine::{Engine, News},
    proto::{Ended, OpId},
    stats::Activity,
    status::Completion,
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
    /// The vector that the request was given, at its full length, or the one that was made for it, or a call's reply.
    pub buffer: Vec<u8>,
    /// What it was.
    pub operation: Operation,
    /// The word that [`Endpoint::set_context`] gave it, or 0.
    pub context: u64,
    owner: AssertUnwindSafe<Option<Keeper>>,
}

impl Finished {
    #[inline(always)]
    pub(super) fn of(mut ended: Ended<'_>) -> Self {
        let (request, operation, (buffer, owner)) =
            (Request(ended.id), ended.activity().into(), ended.buffer().take_owner());
        let Completion { context, result } = ended.collect();
        Self { request, result, buffer, operation, context, owner: AssertUnwindSafe(owner) }
    }

    /// The [`buffer`](Self::buffer), or why the request failed. For a call that is its reply.
    #[inline(always)]
    pub fn into_bytes(self) -> Result<Vec<u8>> {
        self.result.map(|_| self.buffer)
    }

    /// Takes the buffer of a [`start_recv_buffer`](Endpoint::start_recv_buffer) or a
    /// [`start_send_buffer`](Endpoint::start_send_buffer). `None` if the request was neither, or has failed.
    pub fn take_shared(&mut self) -> Option<SharedBuffer> {
        SharedBuffer::of_keeper(self.owner.take_if(|owner| self.result.is_ok() && SharedBuffer::is_keeper(owner))?)
    }

    /// Takes back the buffer of a [`start_recv_owned`](Endpoint::start_recv_owned) or a
    /// [`start_collective`](Endpoint::start_collective). `None` if that was no `B`.
    pub fn take_owned<B: Send + Sync + 'static>(&mut self) -> Option<B> {
        unwrap_keeper(self.owner.take_if(|owner| owner.is::<B>())?)
    }
}

/// The kinds of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A send.
    Send,
    /// A receive.
    Receive,
    /// A call or a notification. The bits of its status's tag are the method.
    Call,
    /// An access to a region, or a flush.
    Access,
    /// A collective. Its status has this endpoint's own peer, and the length of its result.
    Collective,
}

impl From<Activity> for Operation {
    #[inline]
    fn from(activity: Activity) -> Self {
        match activity {
            Activity::Send => Self::Send,
            Activity::Receive | Activity::Probe => Self::Receive,
            Activity::Call => Self::Call,
            Activity::Access => Self::Access,
            Activity::Collective => Self::Collective,
        }
    }
}

/// What [`Endpoint::wait_next`] finds.
#[derive(Debug)]
#[non_exhaustive]
pub enum Next {
    /// A request has ended, and is now collected.
    Finished(Finished),
    /// A peer has made a call.
    Call(IncomingCall),
    /// A peer has arrived or ended, or a message waits.
    Event(Event),
}

impl Next {
    #[inline]
    pub(super) fn collect(engine: &mut Engine, news: News) -> Self {
        match news {
            News::Ended(id) => Self::Finished(Request(id).take(engine).expect("a listed operation awaits its owner")),
            News::Call(call) => Self::Call(call),
            News::Event(event) => Self::Event(event),
        }
    }
}

impl Request {
    /// `None` while it is pending.
    pub(super) fn collect(self, engine: &mut Engine) -> Option<Result<Finished>> {
        (!engine.ops().is_pending(self.0)).then(|| self.take(engine).ok_or_else(no_such_request))
    }

    #[inline(always)]
    fn take(self, engine: &mut Engine) -> Option<Finished> {
        engine.ops().ended(self.0).map(Finished::of)
    }
}

#[cold]
pub(super) fn no_such_request() -> Error {
    Error::invalid("there is no such request: it was already collected, or is another endpoint's")
}
