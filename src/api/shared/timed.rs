//! A shared endpoint's blocking calls, with a deadline.

use std::io::{IoSlice, IoSliceMut};

use bytemuck::Pod;

use super::{SharedEndpoint, turn::Turn};
#[cfg(doc)]
use crate::Timed;
use crate::{
    AtomicOp, Collective, Element, Endpoint, Event, Filter, Finished, Group, IncomingCall, Message, Next, Payload,
    Peer, PeerId, Region, RemoteRegion, Request, Result, Route, Scalar, SharedBuffer, SharedBufferMut, Source, Status,
    Tag, Target,
    api::binding::RunRaw,
    api::{
        group::{self, Survivors},
        raw::{Raw, Until},
    },
    engine::{
        call::{Call, check_whole_items},
        check_not_inherited, closed_here,
        dial::Dial,
        driver::{Goal, HasEngine},
        lateness::stopped,
        threads::is_oversubscribed,
    },
    proto::{OpId, SendMode},
    sys::Moment,
};

/// A [`SharedEndpoint`]'s blocking calls, with a deadline that works as in [`Timed`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SharedTimed<'a> {
    pub(super) shared: &'a SharedEndpoint,
    pub(super) deadline: Option<Moment>,
    pub(super) check: Option<fn() -> bool>,
}

impl<'a> SharedTimed<'a> {
    pub(in crate::api) fn with_check(self, check: fn() -> bool) -> Self {
        Self { check: Some(check), ..self }
    }

    /// The call is lent and not returned, because moving a hold that has just been written stalls the CPU.
    #[inline(always)]
    fn blocking<R>(self, work: impl FnOnce(&mut Call<Turn<'a>>) -> Result<R>) -> Result<R> {
        check_not_inherited(self.shared.0.birth)?;
        let mut call = Call { driver: Turn::new(self.shared.0.group.hold(), self.check), deadline: self.deadline };
        call.engine().check_open()?;
        work(&mut call)
    }

    /// Says when a shortcut must stop watching the rings, with the lock held.
    #[inline(always)]
    fn must_stop(self) -> impl Fn() -> bool + 'a {
        let is_oversubscribed = is_oversubscribed();
        move || is_oversubscribed || self.shared.0.group.is_wanted()
    }

    /// For what must still work once the endpoint is closing.
    fn blocking_even_if_closing(self) -> Result<Call<Turn<'a>>> {
        Ok(Call { driver: Turn::new(self.shared.hold()?, self.check), deadline: self.deadline })
    }
}

/// Messages and peers.
impl SharedTimed<'_> {
    /// See [`Endpoint::send`].
    #[inline]
    pub fn send(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.send_standard(peer.into(), tag.into(), bytes)
    }

    #[inline]
    fn send_standard(self, peer: PeerId, tag: Tag, bytes: &[u8]) -> Result<()> {
        self.blocking(
            #[inline(always)]
            |call| match call.engine().send_directly(peer, tag, bytes.into()) {
                true => Ok(()),
                false => call.send(peer, tag.for_slow_path(), bytes),
            },
        )
    }

    /// See [`Endpoint::send_sync`].
    pub fn send_sync(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.blocking(|call| call.send_parts(peer.into(), tag.into(), &[IoSlice::new(bytes)], SendMode::Synchronous))
    }

    /// See [`Endpoint::send_slice`].
    #[inline]
    pub fn send_slice<T: Pod>(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, items: &[T]) -> Result<()> {
        self.send(peer, tag, bytemuck::cast_slice(items))
    }

    /// See [`Endpoint::send_vectored`].
    pub fn send_vectored(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, parts: &[IoSlice<'_>]) -> Result<()> {
        self.blocking(|call| call.send_parts(peer.into(), tag.into(), parts, SendMode::Standard))
    }

    /// See [`Endpoint::recv`].
    #[inline]
    pub fn recv(self, source: impl Into<Source>, filter: impl Into<Filter>, buffer: &mut [u8]) -> Result<Status> {
        self.recv_contiguous(source.into(), filter.into(), buffer)
    }

    #[inline]
    fn recv_contiguous(self, source: Source, filter: Filter, buffer: &mut [u8]) -> Result<Status> {
        let must_stop = self.must_stop();
        self.blocking(
            #[inline(always)]
            |call| match call.engine().receive_directly(source, filter, buffer, must_stop) {
                Some(status) => Ok(status),
                None => call.recv(source, filter, buffer),
            },
        )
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
        self.blocking(|call| call.recv_parts(source.into(), filter.into(), parts))
    }

    /// See [`Endpoint::recv_vec`].
    pub fn recv_vec(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        self.blocking(|call| call.recv_vec(source.into(), filter.into()))
    }

    /// See [`Endpoint::recv_vec_of`].
    pub fn recv_vec_of<T: Pod>(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<T>, Status)> {
        self.blocking(|call| call.recv_vec_of(source.into(), filter.into()))
    }

    /// See [`Endpoint::recv_claimed`].
    pub fn recv_claimed(self, message: Message, buffer: &mut [u8]) -> Result<Status> {
        self.blocking(|call| call.recv_claimed(message, buffer))
    }

    /// See [`Endpoint::recv_claimed_vec`].
    pub fn recv_claimed_vec(self, message: Message) -> Result<(Vec<u8>, Status)> {
        self.blocking(|call| call.recv_claimed_vec(message))
    }

    /// See [`Endpoint::probe`]. Another thread may receive the message first: [`claim`](Self::claim) prevents that.
    pub fn probe(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Status> {
        self.blocking(|call| call.probe(source.into(), filter.into()))
    }

    /// See [`Endpoint::claim`].
    pub fn claim(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Message> {
        self.blocking(|call| call.claim(source.into(), filter.into()))
    }

    /// See [`Endpoint::watch`]. Each arrival and ending goes to one of the threads that watch.
    pub fn watch(self, messages: impl Into<Option<Filter>>) -> Result<Event> {
        self.blocking(|call| call.watch(messages.into()))
    }

    /// See [`Endpoint::connect_to`].
    pub fn connect_to(self, host_and_port: &str) -> Result<Peer> {
        let mut dial = Dial::new(host_and_port)?;
        loop {
            dial.look_up();
            if let Some(peer) = self.blocking(|call| call.dial(&mut dial))? {
                return Ok(peer);
            }
        }
    }

    /// See [`Endpoint::establish`].
    pub fn establish(self, peer: impl Into<PeerId>) -> Result<Route> {
        self.blocking(|call| call.establish(peer.into()))
    }
}

/// Requests, and waits of the caller's own.
impl SharedTimed<'_> {
    /// See [`Timed::wait`]. Start the request in [`with`](SharedEndpoint::with).
    pub fn wait(self, request: Request) -> Result<Finished> {
        // Closing ends every request, and its buffer must still come back.
        self.blocking_even_if_closing()?.wait_for("a request", Some(request.0), |engine| request.collect(engine))
    }

    /// As [`SharedEndpoint::wait_for`], with an error that says why nothing was found.
    #[inline]
    pub fn wait_for<T>(self, mut look: impl FnMut(&mut Endpoint) -> Option<T>) -> Result<T> {
        let mut turn = Turn::new(self.shared.hold()?, self.check);
        turn.engine().count_call();
        let goal = Goal { ending: None, interrupts: Some(turn.engine().interrupts.delivered()) };
        let found = turn.wait_for(goal, self.deadline, |state| {
            look(&mut state.endpoint).map(Ok).or_else(|| state.endpoint.engine.is_closed().then(|| Err(closed_here())))
        });
        found.unwrap_or_else(|stop| Err(stopped(turn.engine(), stop, "a condition")))
    }
}

#[doc(hidden)]
impl RunRaw for SharedTimed<'_> {
    fn run(self, start: impl FnOnce(Raw<'_>) -> Result<OpId>) -> Result<Status> {
        self.blocking(|call| call.run(|engine| Raw::start_for_call(engine, start)))
    }
}

/// Shared buffers.
impl SharedTimed<'_> {
    /// See [`Endpoint::take_buffer`].
    #[inline]
    pub fn take_buffer(self, len: usize) -> Result<SharedBufferMut> {
        loop {
            // Reserving pages holds up no other thread.
            if let Some(buffer) = self.blocking(|call| call.claim_buffer(len))?.finish()? {
                return Ok(buffer);
            }
        }
    }

    /// See [`Endpoint::send_buffer`].
    #[inline]
    pub fn send_buffer(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, buffer: &SharedBuffer) -> Result<()> {
        self.blocking(|call| call.send_buffer(&[peer.into()], tag.into(), buffer))
    }

    /// See [`Endpoint::send_buffer_to_all`].
    pub fn send_buffer_to_all(
        self,
        peers: impl IntoIterator<Item = impl Into<PeerId>>,
        tag: impl Into<Tag>,
        buffer: &SharedBuffer,
    ) -> Result<()> {
        let peers = Vec::from_iter(peers.into_iter().map(Into::into));
        self.blocking(|call| call.send_buffer(&peers, tag.into(), buffer))
    }

    /// See [`Endpoint::recv_buffer`].
    #[inline]
    pub fn recv_buffer(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(SharedBuffer, Status)> {
        self.blocking(|call| call.recv_buffer(source.into(), filter.into(), self.must_stop()))
    }

    /// See [`Endpoint::recv_claimed_buffer`].
    pub fn recv_claimed_buffer(self, message: Message) -> Result<(SharedBuffer, Status)> {
        self.blocking(|call| call.recv_claimed_buffer(message))
    }
}

/// Calls.
impl SharedTimed<'_> {
    /// See [`Endpoint::call`].
    #[inline]
    pub fn call<'a>(self, peer: impl Into<PeerId>, method: u32, payload: impl Into<Payload<'a>>) -> Result<Vec<u8>> {
        let must_stop = self.must_stop();
        self.blocking(|call| call.call(peer.into(), method, payload.into(), must_stop))
    }

    /// See [`Endpoint::notify`]. One that fails at the deadline may still arrive.
    #[inline]
    pub fn notify<'a>(self, peer: impl Into<PeerId>, method: u32, payload: impl Into<Payload<'a>>) -> Result<()> {
        self.blocking(|call| call.notify(peer.into(), method, payload.into()))
    }

    /// See [`Endpoint::next_call`]. Each call goes to one of the threads that wait.
    #[inline]
    pub fn next_call(self) -> Result<IncomingCall> {
        let must_stop = self.must_stop();
        self.blocking(|call| call.next_call(must_stop))
    }

    /// See [`Endpoint::wait_next`]. It may collect a request that another thread has started.
    pub fn wait_next(self, messages: impl Into<Option<Filter>>) -> Result<Next> {
        let must_stop = self.must_stop();
        self.blocking(|call| call.wait_next(messages.into(), Next::collect, must_stop))
    }
}

/// Groups and collectives.
impl SharedTimed<'_> {
    /// See [`Timed::collective`].
    #[inline]
    pub fn collective<T: Element, D: AsMut<[T]>>(self, collective: Collective<'_, T, D, impl AsRef<[T]>>) -> Result<D> {
        collective.lend_to(|prepared| self.blocking(|call| call.collective(prepared, self.must_stop())))
    }

    /// See [`Endpoint::split_group`].
    pub fn split_group(self, group: &Group, color: impl Into<Option<u64>>, key: i64) -> Result<Option<Group>> {
        let wishes = self.collective(group::begin_split(group, color.into(), key)?)?;
        self.blocking(|call| group::finish_split(call.engine(), group, &wishes))
    }

    /// See [`Endpoint::shrink_group`].
    pub fn shrink_group(self, group: &Group) -> Result<Group> {
        let mut survivors = Survivors::of(group);
        loop {
            let attempt = self.blocking(|call| survivors.next_attempt(call.engine()))?;
            match self.collective(Survivors::meeting(&attempt)) {
                Ok(_) => return Ok(attempt),
                Err(error) => survivors.learn(&attempt, error)?,
            }
        }
    }
}

/// Regions.
impl SharedTimed<'_> {
    /// See [`Timed::close_region`].
    pub fn close_region(self, region: Region) -> Result<()> {
        self.blocking_even_if_closing()?.close_region(region.0)
    }

    /// See [`Endpoint::open_region`].
    pub fn open_region(self, peer: impl Into<PeerId>, key: u64) -> Result<RemoteRegion> {
        self.blocking(|call| call.open_region(peer.into(), key)).map(RemoteRegion)
    }

    /// See [`Endpoint::put`].
    pub fn put<T: Scalar>(self, target: Target, numbers: &[T]) -> Result<()> {
        self.blocking(|call| call.put(target, numbers, Until::Remote))
    }

    /// See [`Endpoint::put_deferred`].
    pub fn put_deferred<T: Scalar>(self, target: Target, numbers: &[T]) -> Result<()> {
        self.blocking(|call| call.put(target, numbers, Until::Local))
    }

    /// See [`Endpoint::get`].
    pub fn get<T: Scalar>(self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.blocking(|call| call.get(target, numbers))
    }

    /// See [`Endpoint::atomic`].
    pub fn atomic<T: Scalar>(self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.blocking(|call| call.atomic(target, op, operands, Until::Remote))
    }

    /// See [`Endpoint::atomic_deferred`].
    pub fn atomic_deferred<T: Scalar>(self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.blocking(|call| call.atomic(target, op, operands, Until::Local))
    }

    /// See [`Endpoint::fetch_atomic`].
    pub fn fetch_atomic<T: Scalar>(self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        self.blocking(|call| call.fetch_atomic(target, op, operand))
    }

    /// See [`Endpoint::compare_swap`].
    pub fn compare_swap<T: Scalar>(self, target: Target, expected: T, new: T) -> Result<T> {
        self.blocking(|call| call.compare_swap(target, expected, new))
    }

    /// See [`Endpoint::flush`].
    pub fn flush(self, peer: impl Into<PeerId>) -> Result<()> {
        self.blocking(|call| call.flush(peer.into()))
    }
}
