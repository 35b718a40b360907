//! The plain endpoint's blocking calls, with a deadline.

use std::{
    io::{IoSlice, IoSliceMut},
    time::Instant,
};

use super::{
    Endpoint, Finished, Region, RemoteRegion, Request, Scope,
    raw::{Raw, Until},
    request,
};
#[cfg(doc)]
use crate::ErrorKind;
use crate::{
    AtomicOp, Error, Event, Filter, Message, Peer, PeerId, Result, Route, Scalar, Source, Status, Tag, Target,
    engine::{
        Engine,
        call::{Call, stopped},
        check_not_inherited,
        driver::{Goal, wait_alone},
        resolve::Dial,
    },
    proto::{OpId, SendMode},
};

/// An endpoint's blocking calls, with a deadline. [`Endpoint::within`] and [`Endpoint::until`] make one.
///
/// When the deadline passes, the operation is withdrawn and fails with [`ErrorKind::TimedOut`]. One that is too far
/// along for that gets another second, or as long as this side is still copying it. If it has still not ended, its link
/// is given up ([`ErrorKind::Abandoned`]), because the buffer cannot be handed back while the peer may use it.
#[derive(Debug)]
#[must_use]
pub struct Timed<'a> {
    pub(super) endpoint: &'a mut Endpoint,
    pub(super) deadline: Option<Instant>,
}

impl<'a> Timed<'a> {
    #[inline(always)]
    pub(super) fn call(self) -> Call<&'a mut Engine> {
        Call { driver: &mut self.endpoint.engine, deadline: self.deadline }
    }
}

/// Messages and peers.
impl Timed<'_> {
    /// See [`Endpoint::send`].
    #[inline]
    pub fn send(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        let (peer, tag) = (peer.into(), tag.into());
        if self.endpoint.engine.send_directly(peer, tag, bytes.into()) {
            Ok(())
        } else {
            self.call().send(peer, tag.for_slow_path(), bytes)
        }
    }

    /// See [`Endpoint::send_sync`].
    pub fn send_sync(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.call().send_parts(peer.into(), tag.into(), &[IoSlice::new(bytes)], SendMode::Synchronous)
    }

    /// See [`Endpoint::send_vectored`].
    pub fn send_vectored(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, parts: &[IoSlice<'_>]) -> Result<()> {
        self.call().send_parts(peer.into(), tag.into(), parts, SendMode::Standard)
    }

    /// See [`Endpoint::recv`].
    #[inline]
    pub fn recv(self, source: impl Into<Source>, filter: impl Into<Filter>, buffer: &mut [u8]) -> Result<Status> {
        let (source, filter) = (source.into(), filter.into());
        if let Some(status) = self.endpoint.engine.receive_directly(source, filter, buffer, || false) {
            return Ok(status);
        }
        self.call().recv(source, filter, buffer)
    }

    /// See [`Endpoint::recv_vectored`].
    pub fn recv_vectored(
        self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        parts: &mut [IoSliceMut<'_>],
    ) -> Result<Status> {
        self.call().recv_parts(source.into(), filter.into(), parts)
    }

    /// See [`Endpoint::recv_vec`].
    pub fn recv_vec(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        self.call().recv_vec(source.into(), filter.into())
    }

    /// See [`Endpoint::recv_claimed`].
    pub fn recv_claimed(self, message: Message, buffer: &mut [u8]) -> Result<Status> {
        self.call().recv_claimed(message, buffer)
    }

    /// See [`Endpoint::recv_claimed_vec`].
    pub fn recv_claimed_vec(self, message: Message) -> Result<(Vec<u8>, Status)> {
        self.call().recv_claimed_vec(message)
    }

    /// See [`Endpoint::probe`].
    pub fn probe(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Status> {
        self.call().probe(source.into(), filter.into())
    }

    /// See [`Endpoint::claim`].
    pub fn claim(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Message> {
        self.call().claim(source.into(), filter.into())
    }

    /// See [`Endpoint::connect_to`].
    pub fn connect_to(self, host_and_port: &str) -> Result<Peer> {
        self.call().connect_to(host_and_port, Dial::resolve(host_and_port)?)
    }

    /// See [`Endpoint::establish`].
    pub fn establish(self, peer: impl Into<PeerId>) -> Result<Route> {
        self.call().establish(peer.into())
    }

    /// See [`Endpoint::watch`].
    pub fn watch(self, messages: impl Into<Option<Filter>>) -> Result<Event> {
        self.call().watch(messages.into())
    }
}

/// Requests, scopes and waits of the caller's own.
impl Timed<'_> {
    /// See [`Endpoint::wait`]. If the deadline passes, the request goes on, and can be waited for again.
    pub fn wait(self, request: Request) -> Result<Finished> {
        self.call().wait_for("a request", Some(request.0), |engine| request.collect(engine))
    }

    /// See [`Endpoint::wait_any`]. If the deadline passes, the requests go on.
    pub fn wait_any(self) -> Result<Finished> {
        if self.endpoint.engine.ops().listed_count() == 0 {
            return Err(Error::invalid("there is no request to wait for"));
        }
        self.call().wait_for("any request", None, request::collect_oldest)
    }

    /// See [`Endpoint::scope`]. The deadline holds for every wait in the scope and for its end.
    pub fn scope<'buffers, R>(self, body: impl FnOnce(&mut Scope<'_, 'buffers>) -> Result<R>) -> Result<R> {
        Scope::run(self, body)
    }

    /// Makes progress until `look` finds something. It is called at once, and again whenever anything may have moved.
    pub fn wait_for<T>(self, look: impl FnMut(&mut Endpoint) -> Option<T>) -> Result<T> {
        let engine = &mut self.endpoint.engine;
        check_not_inherited(engine.birth())?;
        engine.count_call();
        let goal = Goal { ending: None, interrupts: Some(engine.interrupts.delivered()) };
        let found = wait_alone(self.endpoint, goal, self.deadline, look);
        found.map_err(|stop| stopped(&mut self.endpoint.engine, stop, "a condition"))
    }

    /// Runs one [raw](crate::raw) operation as a blocking call, so its memory is lent only until this returns.
    ///
    /// `start` starts exactly one operation and gives its id. A send is then always
    /// [`Pending`](crate::raw::Posted::Pending), and no operation has a completion.
    pub fn run(self, start: impl FnOnce(Raw<'_>) -> Result<OpId>) -> Result<Status> {
        self.call().run(|engine| Raw::start_for_call(engine, start))
    }
}

/// Regions.
impl Timed<'_> {
    /// See [`Endpoint::close_region`]. At the deadline, the link of each peer that could still touch the memory is
    /// given up. So the memory is the program's again even if this fails with [`Abandoned`](ErrorKind::Abandoned).
    pub fn close_region(self, region: Region) -> Result<()> {
        self.call().close_region(region.0)
    }

    /// See [`Endpoint::open_region`].
    pub fn open_region(self, peer: impl Into<PeerId>, key: u64) -> Result<RemoteRegion> {
        self.call().open_region(peer.into(), key).map(RemoteRegion)
    }

    /// See [`Endpoint::put`].
    pub fn put<T: Scalar>(self, target: Target, numbers: &[T]) -> Result<()> {
        self.call().put(target, numbers, Until::Remote)
    }

    /// See [`Endpoint::put_deferred`].
    pub fn put_deferred<T: Scalar>(self, target: Target, numbers: &[T]) -> Result<()> {
        self.call().put(target, numbers, Until::Local)
    }

    /// See [`Endpoint::get`].
    pub fn get<T: Scalar>(self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.call().get(target, numbers)
    }

    /// See [`Endpoint::atomic`].
    pub fn atomic<T: Scalar>(self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.call().atomic(target, op, operands, Until::Remote)
    }

    /// See [`Endpoint::atomic_deferred`].
    pub fn atomic_deferred<T: Scalar>(self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.call().atomic(target, op, operands, Until::Local)
    }

    /// See [`Endpoint::fetch_atomic`].
    pub fn fetch_atomic<T: Scalar>(self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        self.call().fetch_atomic(target, op, operand)
    }

    /// See [`Endpoint::compare_swap`].
    pub fn compare_swap<T: Scalar>(self, target: Target, expected: T, new: T) -> Result<T> {
        self.call().compare_swap(target, expected, new)
    }

    /// See [`Endpoint::flush`].
    pub fn flush(self, peer: impl Into<PeerId>) -> Result<()> {
        self.call().flush(peer.into())
    }
}
