//! The plain endpoint's blocking calls, with a deadline.

use std::io::{IoSlice, IoSliceMut};

use bytemuck::Pod;

use super::{
    Collective, Endpoint, Finished, Group, Next, Region, RemoteRegion, Request, Scope,
    binding::RunRaw,
    group::{self, Survivors},
    raw::{Raw, Until},
};
#[cfg(doc)]
use crate::ErrorKind;
use crate::{
    AtomicOp, Element, Error, Event, Filter, IncomingCall, Message, Payload, Peer, PeerId, Result, Route, Scalar,
    SharedBuffer, SharedBufferMut, Source, Status, Tag, Target,
    buffer::Buffer,
    engine::{
        Engine,
        call::{Call, check_whole_items},
        check_not_inherited,
        dial::Dial,
        driver::{Goal, wait_alone},
        lateness::stopped,
    },
    proto::{OpId, Owner, SendMode, rpc::Outgoing},
    stats::Activity,
    sys::Moment,
};

/// An endpoint's blocking calls, with a deadline. [`Endpoint::within`] and [`Endpoint::until`] make one.
///
/// When the deadline passes, the operation is withdrawn and fails with [`ErrorKind::TimedOut`]. One that is too far
/// along for that goes on for as long as bytes move on its link, or this side copies them. After a second with neither,
/// the link is given up ([`ErrorKind::Abandoned`]), because the buffer cannot be handed back while the peer may use it.
///
/// Time in which this process is stopped does not count, so a suspended job can go on.
#[derive(Debug)]
#[must_use]
pub struct Timed<'a> {
    pub(super) endpoint: &'a mut Endpoint,
    pub(super) deadline: Option<Moment>,
}

impl<'a> Timed<'a> {
    pub(crate) fn until(endpoint: &'a mut Endpoint, deadline: Moment) -> Self {
        Self { endpoint, deadline: Some(deadline) }
    }

    #[inline(always)]
    pub(super) fn blocking(self) -> Call<&'a mut Engine> {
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
            self.blocking().send(peer, tag.for_slow_path(), bytes)
        }
    }

    /// See [`Endpoint::send_sync`].
    pub fn send_sync(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.blocking().send_parts(peer.into(), tag.into(), &[IoSlice::new(bytes)], SendMode::Synchronous)
    }

    /// See [`Endpoint::send_slice`].
    #[inline]
    pub fn send_slice<T: Pod>(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, items: &[T]) -> Result<()> {
        self.send(peer, tag, bytemuck::cast_slice(items))
    }

    /// See [`Endpoint::send_vectored`].
    pub fn send_vectored(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, parts: &[IoSlice<'_>]) -> Result<()> {
        self.blocking().send_parts(peer.into(), tag.into(), parts, SendMode::Standard)
    }

    /// See [`Endpoint::recv`].
    #[inline]
    pub fn recv(self, source: impl Into<Source>, filter: impl Into<Filter>, buffer: &mut [u8]) -> Result<Status> {
        let (source, filter) = (source.into(), filter.into());
        if let Some(status) = self.endpoint.engine.receive_directly(source, filter, buffer, || false) {
            return Ok(status);
        }
        self.blocking().recv(source, filter, buffer)
    }

    /// See [`Endpoint::recv_slice`].
    #[inline]
    pub fn recv_slice<T: Pod>(
        self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        items: &mut [T],
    ) -> Result<Status> {
        self.recv(source, filter, bytemuck::cast_slice_mut(items)).and_then(check_whole_items::<T>)
    }

    /// See [`Endpoint::recv_vectored`].
    pub fn recv_vectored(
        self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        parts: &mut [IoSliceMut<'_>],
    ) -> Result<Status> {
        self.blocking().recv_parts(source.into(), filter.into(), parts)
    }

    /// See [`Endpoint::recv_vec`].
    pub fn recv_vec(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        self.blocking().recv_vec(source.into(), filter.into())
    }

    /// See [`Endpoint::recv_vec_of`].
    pub fn recv_vec_of<T: Pod>(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<T>, Status)> {
        self.blocking().recv_vec_of(source.into(), filter.into())
    }

    /// See [`Endpoint::recv_claimed`].
    pub fn recv_claimed(self, message: Message, buffer: &mut [u8]) -> Result<Status> {
        self.blocking().recv_claimed(message, buffer)
    }

    /// See [`Endpoint::recv_claimed_vec`].
    pub fn recv_claimed_vec(self, message: Message) -> Result<(Vec<u8>, Status)> {
        self.blocking().recv_claimed_vec(message)
    }

    /// See [`Endpoint::probe`].
    pub fn probe(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Status> {
        self.blocking().probe(source.into(), filter.into())
    }

    /// See [`Endpoint::claim`].
    pub fn claim(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Message> {
        self.blocking().claim(source.into(), filter.into())
    }

    /// See [`Endpoint::connect_to`].
    pub fn connect_to(self, host_and_port: &str) -> Result<Peer> {
        let (mut dial, mut call) = (Dial::new(host_and_port)?, self.blocking());
        loop {
            dial.look_up();
            if let Some(peer) = call.dial(&mut dial)? {
                return Ok(peer);
            }
        }
    }

    /// See [`Endpoint::establish`].
    pub fn establish(self, peer: impl Into<PeerId>) -> Result<Route> {
        self.blocking().establish(peer.into())
    }

    /// See [`Endpoint::watch`].
    pub fn watch(self, messages: impl Into<Option<Filter>>) -> Result<Event> {
        self.blocking().watch(messages.into())
    }
}

/// Requests, scopes and waits of the caller's own.
impl Timed<'_> {
    /// See [`Endpoint::wait`]. If the deadline passes, the request goes on, and can be waited for again.
    pub fn wait(self, request: Request) -> Result<Finished> {
        self.blocking().wait_for("a request", Some(request.0), |engine| request.collect(engine))
    }

    /// See [`Endpoint::wait_any`]. If the deadline passes, the requests go on.
    #[inline(always)]
    pub fn wait_any(self) -> Result<Finished> {
        let Self { endpoint, deadline } = self;
        endpoint.engine.count_call();
        loop {
            if !endpoint.engine.birth().is_inherited()
                && let Some(ended) = endpoint.engine.ops().oldest_ended()
            {
                return Ok(Finished::of(ended));
            }
            Timed { endpoint, deadline }.await_any()?;
        }
    }

    /// It does not collect the request, so that its caller can keep that in registers.
    #[inline(never)]
    fn await_any(self) -> Result<()> {
        if self.endpoint.engine.ops().listed_count() == 0 {
            return Err(Error::invalid("there is no request to wait for"));
        }
        self.blocking().wait_for("any request", None, |engine| engine.ops().oldest_listed().map(|_| Ok(())))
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
}

#[doc(hidden)]
impl RunRaw for Timed<'_> {
    fn run(self, start: impl FnOnce(Raw<'_>) -> Result<OpId>) -> Result<Status> {
        self.blocking().run(|engine| Raw::start_for_call(engine, start))
    }
}

/// Shared buffers.
impl Timed<'_> {
    /// See [`Endpoint::take_buffer`].
    #[inline]
    pub fn take_buffer(self, len: usize) -> Result<SharedBufferMut> {
        let mut call = self.blocking();
        loop {
            if let Some(buffer) = call.claim_buffer(len)?.finish()? {
                return Ok(buffer);
            }
        }
    }

    /// See [`Endpoint::send_buffer`].
    #[inline]
    pub fn send_buffer(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, buffer: &SharedBuffer) -> Result<()> {
        self.blocking().send_buffer(&[peer.into()], tag.into(), buffer)
    }

    /// See [`Endpoint::send_buffer_to_all`].
    pub fn send_buffer_to_all(
        self,
        peers: impl IntoIterator<Item = impl Into<PeerId>>,
        tag: impl Into<Tag>,
        buffer: &SharedBuffer,
    ) -> Result<()> {
        let peers = Vec::from_iter(peers.into_iter().map(Into::into));
        self.blocking().send_buffer(&peers, tag.into(), buffer)
    }

    /// See [`Endpoint::recv_buffer`].
    #[inline]
    pub fn recv_buffer(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(SharedBuffer, Status)> {
        self.blocking().recv_buffer(source.into(), filter.into(), || false)
    }

    /// See [`Endpoint::recv_claimed_buffer`].
    pub fn recv_claimed_buffer(self, message: Message) -> Result<(SharedBuffer, Status)> {
        self.blocking().recv_claimed_buffer(message)
    }
}

/// Calls.
impl Timed<'_> {
    /// See [`Endpoint::call`].
    #[inline]
    pub fn call<'a>(self, peer: impl Into<PeerId>, method: u32, payload: impl Into<Payload<'a>>) -> Result<Vec<u8>> {
        self.blocking().call(peer.into(), method, payload.into(), || false)
    }

    /// See [`Endpoint::notify`]. One that fails at the deadline may still arrive.
    #[inline]
    pub fn notify<'a>(self, peer: impl Into<PeerId>, method: u32, payload: impl Into<Payload<'a>>) -> Result<()> {
        self.blocking().notify(peer.into(), method, payload.into())
    }

    /// See [`Endpoint::start_call`]. The request fails at the deadline, whether anybody waits for it or not.
    pub fn start_call<'a>(self, peer: impl Into<PeerId>, method: u32, payload: impl Into<Payload<'a>>) -> Request {
        self.start(Outgoing { peer: peer.into(), method, wants_reply: true, payload: payload.into() })
    }

    /// See [`Endpoint::start_notify`], and [`start_call`](Self::start_call) for the deadline.
    pub fn start_notify<'a>(self, peer: impl Into<PeerId>, method: u32, payload: impl Into<Payload<'a>>) -> Request {
        self.start(Outgoing { peer: peer.into(), method, wants_reply: false, payload: payload.into() })
    }

    fn start(self, call: Outgoing<'_>) -> Request {
        let started = self.endpoint.engine.begin_call(call, Owner::LISTED, self.deadline);
        self.endpoint.request(Activity::Call, started.map_err(|error| (error, Buffer::default())))
    }

    /// See [`Endpoint::next_call`].
    #[inline]
    pub fn next_call(self) -> Result<IncomingCall> {
        self.blocking().next_call(|| false)
    }

    /// See [`Endpoint::wait_next`].
    #[inline]
    pub fn wait_next(self, messages: impl Into<Option<Filter>>) -> Result<Next> {
        self.blocking().wait_next(messages.into(), Next::collect, || false)
    }
}

/// Groups and collectives.
impl Timed<'_> {
    /// See [`Endpoint::collective`]. To find out who has not entered it can take a second or two past the deadline.
    #[inline]
    pub fn collective<T: Element, D: AsMut<[T]>>(self, collective: Collective<'_, T, D, impl AsRef<[T]>>) -> Result<D> {
        collective.lend_to(|prepared| self.blocking().collective(prepared, || false))
    }

    /// See [`Endpoint::start_collective`]. The request fails at the deadline, whether anybody waits for it or not.
    pub fn start_collective<T: Element, D: AsMut<[T]> + Send + Sync + 'static>(
        self,
        collective: Collective<'_, T, D, impl AsRef<[T]> + Send + Sync + 'static>,
    ) -> Request {
        let started = collective.start(&mut self.endpoint.engine, self.deadline);
        self.endpoint.request(Activity::Collective, started)
    }

    /// See [`Endpoint::split_group`].
    pub fn split_group(self, group: &Group, color: impl Into<Option<u64>>, key: i64) -> Result<Option<Group>> {
        let Self { endpoint, deadline } = self;
        let wishes = Timed { endpoint, deadline }.collective(group::begin_split(group, color.into(), key)?)?;
        group::finish_split(&mut endpoint.engine, group, &wishes)
    }

    /// See [`Endpoint::shrink_group`].
    pub fn shrink_group(self, group: &Group) -> Result<Group> {
        let (Self { endpoint, deadline }, mut survivors) = (self, Survivors::of(group));
        loop {
            let attempt = survivors.next_attempt(&mut endpoint.engine)?;
            match (Timed { endpoint, deadline }).collective(Survivors::meeting(&attempt)) {
                Ok(_) => return Ok(attempt),
                Err(error) => survivors.learn(&attempt, error)?,
            }
        }
    }
}

/// Regions.
impl Timed<'_> {
    /// See [`Endpoint::close_region`]. At the deadline, the link of each peer that could still touch the memory is
    /// given up. So the memory is the program's again even if this fails with [`Abandoned`](ErrorKind::Abandoned).
    pub fn close_region(self, region: Region) -> Result<()> {
        self.blocking().close_region(region.0)
    }

    /// See [`Endpoint::open_region`].
    pub fn open_region(self, peer: impl Into<PeerId>, key: u64) -> Result<RemoteRegion> {
        self.blocking().open_region(peer.into(), key).map(RemoteRegion)
    }

    /// See [`Endpoint::put`].
    pub fn put<T: Scalar>(self, target: Target, numbers: &[T]) -> Result<()> {
        self.blocking().put(target, numbers, Until::Remote)
    }

    /// See [`Endpoint::put_deferred`].
    pub fn put_deferred<T: Scalar>(self, target: Target, numbers: &[T]) -> Result<()> {
        self.blocking().put(target, numbers, Until::Local)
    }

    /// See [`Endpoint::get`].
    pub fn get<T: Scalar>(self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.blocking().get(target, numbers)
    }

    /// See [`Endpoint::atomic`].
    pub fn atomic<T: Scalar>(self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.blocking().atomic(target, op, operands, Until::Remote)
    }

    /// See [`Endpoint::atomic_deferred`].
    pub fn atomic_deferred<T: Scalar>(self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.blocking().atomic(target, op, operands, Until::Local)
    }

    /// See [`Endpoint::fetch_atomic`].
    pub fn fetch_atomic<T: Scalar>(self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        self.blocking().fetch_atomic(target, op, operand)
    }

    /// See [`Endpoint::compare_swap`].
    pub fn compare_swap<T: Scalar>(self, target: Target, expected: T, new: T) -> Result<T> {
        self.blocking().compare_swap(target, expected, new)
    }

    /// See [`Endpoint::flush`].
    pub fn flush(self, peer: impl Into<PeerId>) -> Result<()> {
        self.blocking().flush(peer.into())
    }
}
