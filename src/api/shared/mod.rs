//! An endpoint for many threads. Its blocking calls are those of [`SharedTimed`], with no deadline.

mod background;
mod state;
mod timed;
mod turn;

use std::{
    fmt,
    io::{IoSlice, IoSliceMut},
    sync::Arc,
    time::{Duration, Instant},
};

use bytemuck::Pod;
pub use timed::SharedTimed;

use self::{
    state::{Hold, State, Threads},
    turn::Turn,
};
use super::{Collective, Endpoint, Finished, Group, Next, Region, RemoteRegion, Request};
use crate::{
    Access, Address, AtomicOp, Config, Element, Event, Filter, IncomingCall, Interrupter, Message, Payload, Peer,
    PeerId, RegionMemory, Reply, Responder, Result, Route, Scalar, SharedBuffer, SharedBufferMut, Source, Status, Tag,
    Target,
    connect::Common,
    engine::{check_not_inherited, close, threads::SystemThreads},
    inspect::{self, Snapshot},
    sys::{Moment, fork::Birth},
};

/// An [`Endpoint`] that any number of threads can use at once. Its clones are handles to the same endpoint.
///
/// A thread that waits does not hold up the others. One waiter at a time makes progress for all, and the rest sleep
/// until what they wait for has happened. Dropping the last handle closes the endpoint.
#[derive(Clone)]
pub struct SharedEndpoint(Arc<Inner>);

struct Inner {
    /// The background thread shares it.
    group: Arc<Threads>,
    distance: Arc<background::Distance>,
    /// The rest needs no lock.
    common: Arc<Common>,
    address: Address,
    interrupter: Interrupter,
    birth: Birth,
}

impl Drop for Inner {
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            // At the fork, another thread may have been halfway through changing any of it.
            std::mem::forget(self.group.clone());
        } else {
            background::stop(&self.group);
        }
    }
}

/// Opening, closing and the lock.
impl SharedEndpoint {
    /// Opens an endpoint with the settings of the `NEARWIRE_*` variables.
    pub fn open() -> Result<Self> {
        Endpoint::open().map(Self::new)
    }

    /// Opens an endpoint with exactly these settings.
    pub fn with_config(config: Config) -> Result<Self> {
        Endpoint::with_config(config).map(Self::new)
    }

    /// Shares `endpoint`, with its peers and whatever it has under way.
    pub fn new(endpoint: Endpoint) -> Self {
        let engine = &endpoint.engine;
        let (common, address, birth) = (engine.common().clone(), engine.address().clone(), engine.birth());
        let (interrupter, threads) = (endpoint.interrupter(), SystemThreads::new(engine.common().clone()));
        let group = Arc::new(Threads::new(State::new(endpoint), threads));
        Self(Arc::new(Inner { group, distance: Arc::default(), common, address, interrupter, birth }))
    }

    /// Starts a thread that moves messages and serves regions while the program computes, and sleeps when there is
    /// nothing to do. It leaves the work to any thread that is in a call, and takes over about a millisecond after the
    /// last has left, or up to 8 ms after a run of blocking calls. It ends when the endpoint closes. Starting it again does nothing.
    ///
    /// # Errors
    /// [`System`](crate::ErrorKind::System) if the thread cannot be started.
    pub fn start_background_progress(&self) -> Result<()> {
        background::start(&self.0.group, &self.0.distance, &mut *self.hold_open()?)
    }

    /// See [`Endpoint::address`].
    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// See [`Endpoint::interrupter`]. An interrupt ends the blocked calls of every thread.
    pub fn interrupter(&self) -> Interrupter {
        self.0.interrupter.clone()
    }

    /// See [`Endpoint::snapshot`].
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.0.common.stats, &self.0.common.profile.name)
    }

    /// Runs `work` with the endpoint locked, and then wakes the waiters that it may concern.
    ///
    /// It is for the calls that do not block: one that does holds up every other thread. `work` must not use a handle
    /// to this endpoint, which would deadlock.
    ///
    /// # Panics
    /// If `work` swaps the endpoint for another. Every other use of the handles then blocks for good. Also in a forked
    /// child, if another thread had the lock at the fork: [`try_with`](Self::try_with) gives an error instead.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut Endpoint) -> R) -> R {
        if self.0.birth.is_inherited() {
            let mut hold = self.0.group.hold_in_forked_child().expect(
                "this endpoint belongs to the process that forked this one, and a thread there was using it. Open a new one",
            );
            return work(&mut hold.endpoint);
        }
        self.work_with(&mut self.0.group.hold(), work)
    }

    /// As [`with`](Self::with), and fails once the endpoint is closing, or in a forked child.
    pub fn try_with<R>(&self, work: impl FnOnce(&mut Endpoint) -> R) -> Result<R> {
        Ok(self.work_with(&mut self.hold_open()?, work))
    }

    #[inline(always)]
    fn work_with<R>(&self, hold: &mut Hold<'_>, work: impl FnOnce(&mut Endpoint) -> R) -> R {
        self.0.distance.call_back(hold);
        work(&mut hold.endpoint)
    }

    /// A forked child must not wait for the lock, which a thread that it lacks may hold.
    fn hold(&self) -> Result<Hold<'_>> {
        check_not_inherited(self.0.birth).map(|()| self.0.group.hold())
    }

    fn hold_open(&self) -> Result<Hold<'_>> {
        let hold = self.hold()?;
        hold.endpoint.engine.check_open().map(|()| hold)
    }

    /// Makes progress until `look` finds something, without holding up other threads.
    ///
    /// `look` runs as in [`with`](Self::with): at once, and again whenever anything has moved or another thread has
    /// made a call. It may make progress itself. Anything else that it does for another waiter's sake wakes that waiter
    /// only if it returns `Some`.
    ///
    /// `None` means that the deadline passed, that the call was [interrupted](Interrupter), or that nothing can move
    /// again: the endpoint has been closed, or this is a forked child. [`SharedTimed::wait_for`] says which.
    #[inline]
    pub fn wait_for<T>(
        &self,
        deadline: impl Into<Option<Instant>>,
        look: impl FnMut(&mut Endpoint) -> Option<T>,
    ) -> Option<T> {
        self.until(deadline).wait_for(look).ok()
    }

    /// The blocking calls, with a deadline that is `timeout` from now.
    pub fn within(&self, timeout: Duration) -> SharedTimed<'_> {
        SharedTimed { shared: self, deadline: Moment::after(timeout), check: None }
    }

    /// The blocking calls, with this deadline, or with none.
    #[inline]
    pub fn until(&self, deadline: impl Into<Option<Instant>>) -> SharedTimed<'_> {
        SharedTimed { shared: self, deadline: deadline.into().map(Moment::from), check: None }
    }

    /// Closes the endpoint for every handle, as [`Endpoint::close`] does.
    ///
    /// Other threads' sends go on to their end. Their other waits fail with [`Closed`](crate::ErrorKind::Closed), as does any
    /// later call. Closing again only waits for the first close.
    pub fn close(&self) -> Result<()> {
        self.close_by(None)
    }

    /// As [`close`](Self::close), and waits up to `timeout`.
    pub fn close_within(&self, timeout: Duration) -> Result<()> {
        self.close_by(Some(timeout))
    }

    fn close_by(&self, timeout: Option<Duration>) -> Result<()> {
        let Ok(hold) = self.hold() else { return Ok(()) };
        let closed = close::close(&mut Turn::new(hold, None), timeout);
        background::stop(&self.0.group);
        closed
    }
}

/// Peers.
impl SharedEndpoint {
    /// See [`Endpoint::connect`].
    pub fn connect(&self, address: &Address) -> Result<Peer> {
        self.try_with(|endpoint| endpoint.connect(address))?
    }

    /// See [`Endpoint::connect_to`].
    pub fn connect_to(&self, host_and_port: &str) -> Result<Peer> {
        self.until(None).connect_to(host_and_port)
    }

    /// See [`Endpoint::establish`].
    pub fn establish(&self, peer: impl Into<PeerId>) -> Result<Route> {
        self.until(None).establish(peer)
    }

    /// See [`Endpoint::watch`]. Each arrival and ending goes to one of the threads that watch.
    pub fn watch(&self, messages: impl Into<Option<Filter>>) -> Result<Event> {
        self.until(None).watch(messages)
    }

    /// See [`Endpoint::disconnect`].
    pub fn disconnect(&self, peer: impl Into<PeerId>, reason: &str) -> Result<()> {
        self.try_with(|endpoint| endpoint.disconnect(peer, reason))?
    }

    /// See [`Endpoint::peer`].
    pub fn peer(&self, id: PeerId) -> Option<Peer> {
        inspect::peer(&self.0.common.stats, id)
    }

    /// See [`Endpoint::peers`].
    pub fn peers(&self) -> Vec<Peer> {
        inspect::peers(&self.0.common.stats)
    }
}

/// Messages.
impl SharedEndpoint {
    /// See [`Endpoint::send`].
    #[inline]
    pub fn send(&self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.until(None).send(peer, tag, bytes)
    }

    /// See [`Endpoint::send_sync`].
    pub fn send_sync(&self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.until(None).send_sync(peer, tag, bytes)
    }

    /// See [`Endpoint::send_slice`].
    pub fn send_slice<T: Pod>(&self, peer: impl Into<PeerId>, tag: impl Into<Tag>, items: &[T]) -> Result<()> {
        self.until(None).send_slice(peer, tag, items)
    }

    /// See [`Endpoint::send_vectored`].
    pub fn send_vectored(&self, peer: impl Into<PeerId>, tag: impl Into<Tag>, parts: &[IoSlice<'_>]) -> Result<()> {
        self.until(None).send_vectored(peer, tag, parts)
    }

    /// See [`Endpoint::recv`].
    #[inline]
    pub fn recv(&self, source: impl Into<Source>, filter: impl Into<Filter>, buffer: &mut [u8]) -> Result<Status> {
        self.until(None).recv(source, filter, buffer)
    }

    /// See [`Endpoint::recv_slice`].
    pub fn recv_slice<T: Pod>(
        &self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        items: &mut [T],
    ) -> Result<Status> {
        self.until(None).recv_slice(source, filter, items)
    }

    /// See [`Endpoint::recv_vectored`].
    pub fn recv_vectored(
        &self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        parts: &mut [IoSliceMut<'_>],
    ) -> Result<Status> {
        self.until(None).recv_vectored(source, filter, parts)
    }

    /// See [`Endpoint::recv_vec`].
    pub fn recv_vec(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        self.until(None).recv_vec(source, filter)
    }

    /// See [`Endpoint::recv_vec_of`].
    pub fn recv_vec_of<T: Pod>(
        &self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
    ) -> Result<(Vec<T>, Status)> {
        self.until(None).recv_vec_of(source, filter)
    }

    /// See [`Endpoint::probe`]. Another thread may receive the message first: [`claim`](Self::claim) prevents that.
    pub fn probe(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Status> {
        self.until(None).probe(source, filter)
    }

    /// See [`Endpoint::claim`].
    pub fn claim(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Message> {
        self.until(None).claim(source, filter)
    }

    /// See [`Endpoint::recv_claimed`].
    pub fn recv_claimed(&self, message: Message, buffer: &mut [u8]) -> Result<Status> {
        self.until(None).recv_claimed(message, buffer)
    }

    /// See [`Endpoint::recv_claimed_vec`].
    pub fn recv_claimed_vec(&self, message: Message) -> Result<(Vec<u8>, Status)> {
        self.until(None).recv_claimed_vec(message)
    }

    /// See [`Endpoint::decline`].
    pub fn decline(&self, message: Message) -> Result<()> {
        self.try_with(|endpoint| endpoint.decline(message))?
    }

    /// See [`Endpoint::discard`].
    pub fn discard(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<usize> {
        self.try_with(|endpoint| endpoint.discard(source, filter))?
    }

    /// See [`Endpoint::wait`]. Start the request in [`with`](Self::with).
    pub fn wait(&self, request: Request) -> Result<Finished> {
        self.until(None).wait(request)
    }
}

/// Shared buffers.
impl SharedEndpoint {
    /// See [`Endpoint::take_buffer`].
    pub fn take_buffer(&self, len: usize) -> Result<SharedBufferMut> {
        self.until(None).take_buffer(len)
    }

    /// See [`Endpoint::send_buffer`].
    pub fn send_buffer(&self, peer: impl Into<PeerId>, tag: impl Into<Tag>, buffer: &SharedBuffer) -> Result<()> {
        self.until(None).send_buffer(peer, tag, buffer)
    }

    /// See [`Endpoint::send_buffer_to_all`].
    pub fn send_buffer_to_all(
        &self,
        peers: impl IntoIterator<Item = impl Into<PeerId>>,
        tag: impl Into<Tag>,
        buffer: &SharedBuffer,
    ) -> Result<()> {
        self.until(None).send_buffer_to_all(peers, tag, buffer)
    }

    /// See [`Endpoint::recv_buffer`].
    pub fn recv_buffer(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(SharedBuffer, Status)> {
        self.until(None).recv_buffer(source, filter)
    }

    /// See [`Endpoint::recv_claimed_buffer`].
    pub fn recv_claimed_buffer(&self, message: Message) -> Result<(SharedBuffer, Status)> {
        self.until(None).recv_claimed_buffer(message)
    }
}

/// Calls.
impl SharedEndpoint {
    /// See [`Endpoint::call`].
    #[inline]
    pub fn call<'a>(&self, peer: impl Into<PeerId>, method: u32, payload: impl Into<Payload<'a>>) -> Result<Vec<u8>> {
        self.until(None).call(peer, method, payload)
    }

    /// See [`Endpoint::notify`].
    pub fn notify<'a>(&self, peer: impl Into<PeerId>, method: u32, payload: impl Into<Payload<'a>>) -> Result<()> {
        self.until(None).notify(peer, method, payload)
    }

    /// See [`SharedTimed::next_call`].
    #[inline]
    pub fn next_call(&self) -> Result<IncomingCall> {
        self.until(None).next_call()
    }

    /// See [`Endpoint::reply`]. A long reply moves only while some thread is in a call.
    #[inline]
    pub fn reply<'a>(&self, responder: Responder, reply: impl Into<Reply<'a>>) -> Result<()> {
        let reply = reply.into();
        self.try_with(|endpoint| endpoint.reply(responder, reply))?
    }

    /// See [`SharedTimed::wait_next`].
    pub fn wait_next(&self, messages: impl Into<Option<Filter>>) -> Result<Next> {
        self.until(None).wait_next(messages)
    }
}

/// Groups and collectives. Threads may use different groups at once. On one group, they must agree on an order.
impl SharedEndpoint {
    /// See [`Endpoint::group`].
    pub fn group(&self, peers: impl IntoIterator<Item = impl Into<PeerId>>) -> Result<Group> {
        let peers = Vec::from_iter(peers.into_iter().map(Into::into));
        self.try_with(|endpoint| endpoint.group(peers))?
    }

    /// See [`Endpoint::split_group`].
    pub fn split_group(&self, group: &Group, color: impl Into<Option<u64>>, key: i64) -> Result<Option<Group>> {
        self.until(None).split_group(group, color, key)
    }

    /// See [`Endpoint::shrink_group`].
    pub fn shrink_group(&self, group: &Group) -> Result<Group> {
        self.until(None).shrink_group(group)
    }

    /// See [`Endpoint::collective`]. One that does not block is started in [`with`](Self::with).
    #[inline]
    pub fn collective<T: Element, D: AsMut<[T]>>(
        &self,
        collective: Collective<'_, T, D, impl AsRef<[T]>>,
    ) -> Result<D> {
        self.until(None).collective(collective)
    }
}

/// Regions.
impl SharedEndpoint {
    /// See [`Endpoint::create_region`].
    pub fn create_region(&self, len: usize) -> Result<Region> {
        self.share_region(RegionMemory::new(len)?, Access::ReadWrite)
    }

    /// See [`Endpoint::share_region`].
    pub fn share_region(&self, memory: RegionMemory, access: Access) -> Result<Region> {
        self.try_with(|endpoint| endpoint.share_region(memory, access))?
    }

    /// See [`Endpoint::close_region`].
    pub fn close_region(&self, region: Region) -> Result<()> {
        self.until(None).close_region(region)
    }

    /// See [`Endpoint::open_region`].
    pub fn open_region(&self, peer: impl Into<PeerId>, key: u64) -> Result<RemoteRegion> {
        self.until(None).open_region(peer, key)
    }

    /// See [`Endpoint::put`].
    pub fn put<T: Scalar>(&self, target: Target, numbers: &[T]) -> Result<()> {
        self.until(None).put(target, numbers)
    }

    /// See [`Endpoint::put_deferred`].
    pub fn put_deferred<T: Scalar>(&self, target: Target, numbers: &[T]) -> Result<()> {
        self.until(None).put_deferred(target, numbers)
    }

    /// See [`Endpoint::get`].
    pub fn get<T: Scalar>(&self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.until(None).get(target, numbers)
    }

    /// See [`Endpoint::atomic`].
    pub fn atomic<T: Scalar>(&self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.until(None).atomic(target, op, operands)
    }

    /// See [`Endpoint::atomic_deferred`].
    pub fn atomic_deferred<T: Scalar>(&self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.until(None).atomic_deferred(target, op, operands)
    }

    /// See [`Endpoint::fetch_atomic`].
    pub fn fetch_atomic<T: Scalar>(&self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        self.until(None).fetch_atomic(target, op, operand)
    }

    /// See [`Endpoint::compare_swap`].
    pub fn compare_swap<T: Scalar>(&self, target: Target, expected: T, new: T) -> Result<T> {
        self.until(None).compare_swap(target, expected, new)
    }

    /// See [`Endpoint::flush`]. It covers every thread's accesses, and one flush gets each failure.
    pub fn flush(&self, peer: impl Into<PeerId>) -> Result<()> {
        self.until(None).flush(peer)
    }
}

impl From<Endpoint> for SharedEndpoint {
    fn from(endpoint: Endpoint) -> Self {
        Self::new(endpoint)
    }
}

impl fmt::Debug for SharedEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedEndpoint").field("address", self.address()).finish_non_exhaustive()
    }
}
