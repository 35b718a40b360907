//! Non-blocking operations that own their buffers.

use super::{Endpoint, Timed};
use crate::{
    Error, Filter, Message, PeerId, Result, Source, Status, Tag,
    buffer::Buffer,
    proto::{Destination, Notify, OpId, Owner, SendMode},
};

pub(super) const LISTED: Owner = Owner { notify: Notify::List, context: 0 };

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

impl Endpoint {
    /// Starts a [`send`](Self::send).
    pub fn start_send(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: Vec<u8>) -> Request {
        let started = self.begin_send(peer.into(), tag.into(), bytes.into(), SendMode::Standard, LISTED);
        self.request(started)
    }

    /// Starts a [`send_sync`](Self::send_sync).
    pub fn start_send_sync(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: Vec<u8>) -> Request {
        let started = self.begin_send(peer.into(), tag.into(), bytes.into(), SendMode::Synchronous, LISTED);
        self.request(started)
    }

    /// Starts a [`recv`](Self::recv). The buffer's length, not its capacity, is the room.
    pub fn start_recv(&mut self, source: impl Into<Source>, filter: impl Into<Filter>, buffer: Vec<u8>) -> Request {
        let started = match self.use_source(source.into()) {
            Ok(source) => Ok(self.begin_receive(source, filter.into(), Destination::Buffer(buffer.into()), LISTED)),
            Err(error) => Err((error, buffer.into())),
        };
        self.request(started)
    }

    /// Starts a [`recv_vec`](Self::recv_vec).
    pub fn start_recv_vec(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Request {
        let started = self
            .use_source(source.into())
            .map(|source| self.begin_receive(source, filter.into(), Destination::NewVec, LISTED));
        self.request(started.map_err(|error| (error, Buffer::default())))
    }

    /// Starts a [`recv_claimed_vec`](Self::recv_claimed_vec).
    pub fn start_recv_claimed_vec(&mut self, message: Message) -> Request {
        let started = self.begin_claimed(message, Destination::NewVec, LISTED);
        self.request(started.map_err(|error| (error, Buffer::default())))
    }

    pub(super) fn request(&mut self, started: Result<OpId, (Error, Buffer)>) -> Request {
        self.requests += 1;
        Request(started.unwrap_or_else(|(error, buffer)| self.proto.ops.fail_at_start(error, buffer, LISTED)))
    }

    /// Withdraws a request if that is still possible. It then ends with [`Cancelled`](crate::ErrorKind::Cancelled), and
    /// otherwise as it would have. Either way it must be collected.
    ///
    /// A receive can be withdrawn until it matches, and a send until its envelope leaves. A send that waits unmatched
    /// at its receiver is withdrawn when that agrees.
    pub fn cancel(&mut self, request: Request) {
        self.cancel_operation(request.0);
    }

    /// Makes progress, and collects the request if it has ended. An error means that there is no such request.
    pub fn test(&mut self, request: Request) -> Result<Option<Finished>> {
        if self.proto.ops.is_pending(request.0) {
            self.check_not_inherited()?;
            self.progress();
        }
        self.collect(request).transpose()
    }

    /// Waits for the request to end, and collects it. An error means that there is no such request.
    pub fn wait(&mut self, request: Request) -> Result<Finished> {
        self.forever().wait(request)
    }

    /// Waits for any request to end, and collects it. An error means that there are none.
    pub fn wait_any(&mut self) -> Result<Finished> {
        self.forever().wait_any()
    }

    /// Makes progress, and then collects requests as they are iterated over, in the order in which they ended.
    pub fn finished(&mut self) -> impl Iterator<Item = Finished> {
        self.progress();
        std::iter::from_fn(|| self.collect_oldest()?.ok())
    }

    /// `None` while the request is pending.
    pub(super) fn collect(&mut self, request: Request) -> Option<Result<Finished>> {
        if self.proto.ops.is_pending(request.0) {
            return None;
        }
        let Some(outcome) = self.proto.ops.collect(request.0) else {
            return Some(Err(Error::invalid("the request was already collected, or is another endpoint's")));
        };
        self.requests -= 1;
        Some(Ok(Finished { request, result: outcome.result, buffer: outcome.buffer.into_vec() }))
    }

    fn collect_oldest(&mut self) -> Option<Result<Finished>> {
        self.proto.ops.oldest_listed().and_then(|id| self.collect(Request(id)))
    }
}

impl Timed<'_> {
    /// See [`Endpoint::wait`]. If the deadline passes, the request goes on, and can be waited for again.
    pub fn wait(self, request: Request) -> Result<Finished> {
        self.wait_for("a request", |endpoint| endpoint.collect(request))
    }

    /// See [`Endpoint::wait_any`]. If the deadline passes, the requests go on.
    pub fn wait_any(self) -> Result<Finished> {
        if self.endpoint.requests == 0 {
            return Err(Error::invalid("there is no request to wait for"));
        }
        self.wait_for("any request", Endpoint::collect_oldest)
    }
}
