//! An endpoint for tokio's tasks.

mod closing;
mod futures;
mod hub;
mod progress;
mod receivers;
mod watchers;

use std::{
    borrow::Cow,
    fmt,
    io::{IoSlice, IoSliceMut},
    sync::Arc,
    time::Duration,
};

use bytemuck::Pod;
use tokio::task::{coop::consume_budget, spawn_blocking};

use self::{
    futures::{IfDropped, OnDrop, Receiving, Underway, as_each_ends, closed, watch},
    hub::Hub,
    progress::ProgressTask,
    watchers::Topic,
};
use super::{
    Collective, Endpoint, Group, Next, Region, RemoteRegion, TrySend,
    group::{self, Survivors},
    raw::Until,
};
use crate::{
    Access, Address, AtomicOp, Config, Element, Error, ErrorKind, Event, Filter, IncomingCall, Message, Payload, Peer,
    PeerId, RegionMemory, Reply, Responder, Result, Route, Scalar, SharedBuffer, SharedBufferMut, Source, Status, Tag,
    Target,
    buffer::{Buffer, Room, copy_items, unwrap_keeper},
    config::LONGEST_TIMEOUT,
    connect::{Caller, Name},
    engine::{
        Engine, buffers,
        call::{check_whole_items, without_buffer},
        check_not_inherited, lateness,
    },
    inspect::Snapshot,
    memory::{as_bytes_mut, pool::Claim},
    proto::{Attempt, Destination, Form, Owner, SendMode, Tagged, rma::Work, rpc::Outgoing},
    sys::{Moment, limits::system_error},
};

/// A borrowed message that is longer than this is unlikely to leave at once, so it is copied before the lock is taken.
const LONGEST_UNCOPIED: usize = 64 << 10;

/// An [`Endpoint`] for tokio's tasks. Its clones are handles to the same endpoint. It needs the `tokio` feature.
///
/// A task of its own makes progress, and sleeps when there is nothing to do. A future does nothing until it is polled,
/// and may be dropped at any point, so `select!` and `timeout` give any call a deadline.
///
/// Dropping the last handle closes the endpoint in the background. So does the end of the runtime, which waits for it.
#[derive(Clone)]
pub struct AsyncEndpoint(Arc<Handle>);

struct Handle {
    hub: Arc<Hub>,
    address: Address,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.hub.begin_close(None);
    }
}

/// Opening, closing and peers.
impl AsyncEndpoint {
    /// Opens an endpoint with the settings of the `NEARWIRE_*` variables. See [`new`](Self::new).
    pub fn open() -> Result<Self> {
        Self::new(Endpoint::open()?)
    }

    /// Opens an endpoint with exactly these settings. See [`new`](Self::new).
    pub fn with_config(config: Config) -> Result<Self> {
        Self::new(Endpoint::with_config(config)?)
    }

    /// Takes over `endpoint`, with its peers and the messages that wait in it, on the current runtime.
    ///
    /// # Errors
    /// [`InvalidInput`](ErrorKind::InvalidInput) outside a tokio runtime.
    ///
    /// # Panics
    /// If the runtime was built without its I/O driver or its timers.
    pub fn new(endpoint: Endpoint) -> Result<Self> {
        check_not_inherited(endpoint.engine.birth())?;
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(Error::invalid("an async endpoint must be made inside a tokio runtime"));
        }
        let task = ProgressTask::new(&endpoint)
            .map_err(|error| system_error("cannot have tokio watch the endpoint", &error))?;
        let (address, hub) = (endpoint.address().clone(), Arc::new(Hub::new(endpoint)));
        task.spawn(hub.clone());
        Ok(Self(Arc::new(Handle { hub, address })))
    }

    fn hub(&self) -> &Hub {
        &self.0.hub
    }

    /// Calls `look` whenever anything has moved, until it finds something. It may take no message but nearwire's own.
    pub(crate) async fn wait_for<T>(&self, mut look: impl FnMut(&mut Endpoint) -> Option<T>) -> Result<T> {
        watch(self.hub(), Topic::Moves, |endpoint| look(endpoint).map(Ok)).await
    }

    /// See [`Endpoint::address`].
    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// See [`Endpoint::connect`].
    pub fn connect(&self, address: &Address) -> Result<Peer> {
        self.hub().call(|endpoint| endpoint.connect(address))
    }

    /// See [`Endpoint::disconnect`].
    pub fn disconnect(&self, peer: impl Into<PeerId>, reason: &str) -> Result<()> {
        self.hub().call(|endpoint| endpoint.disconnect(peer, reason))
    }

    /// See [`Endpoint::peer`]. `None` also once the endpoint is closing.
    pub fn peer(&self, id: PeerId) -> Option<Peer> {
        self.hub().lock_open().ok()?.endpoint.peer(id)
    }

    /// See [`Endpoint::peers`]. There are none once the endpoint is closing.
    pub fn peers(&self) -> Vec<Peer> {
        self.hub().lock_open().map_or_else(|_| Vec::new(), |state| state.endpoint.peers())
    }

    /// See [`Endpoint::snapshot`]. It fails once the endpoint is closing.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.hub().lock_open()?.endpoint.snapshot())
    }

    /// See [`Endpoint::connect_to`]. If this is dropped, the connection may still be made.
    pub async fn connect_to(&self, host_and_port: &str) -> Result<Peer> {
        let name = Arc::new(Name::parse(host_and_port)?);
        let look_up = || {
            let name = name.clone();
            off_the_runtime(move || Ok(name.look_up()))
        };
        let mut pause = look_up().await?;
        let ticket = self.hub().call(|endpoint| endpoint.engine.start_dial(name.clone()))?;
        let _dialling = OnDrop(|| drop(self.hub().call(|endpoint| Ok(endpoint.engine.finish_dial(ticket)))));
        let take = |engine: &mut Engine| engine.has_dialled(ticket).then(|| engine.finish_dial(ticket)).flatten();
        loop {
            match tokio::time::timeout(pause, self.take_next(Topic::Settled(Caller::Ticket(ticket)), take)).await {
                Ok(outcome) => return outcome?,
                Err(_) => pause = look_up().await?,
            }
        }
    }

    /// See [`Endpoint::establish`].
    pub async fn establish(&self, peer: impl Into<PeerId>) -> Result<Route> {
        let id = peer.into();
        let peer = self.hub().call(|endpoint| endpoint.engine.use_peer(id).cloned())?;
        self.take_next(Topic::Settled(Caller::Peer(id)), |_| peer.set_up_outcome()).await?
    }

    /// See [`Endpoint::watch`]. Each arrival and ending goes to one of the tasks that watch, and a drop loses none.
    pub async fn watch(&self, messages: impl Into<Option<Filter>>) -> Result<Event> {
        let messages = messages.into();
        self.take_next(Topic::Events(messages), |engine| engine.next_event(messages)).await
    }

    /// See [`Endpoint::try_watch`].
    pub fn try_watch(&self, messages: impl Into<Option<Filter>>) -> Result<Option<Event>> {
        self.hub().call(|endpoint| Ok(endpoint.try_watch(messages)))
    }

    /// Closes the endpoint for every handle, as [`Endpoint::close`] does. If this is dropped, closing goes on.
    ///
    /// Other tasks' sends go on to their end. Their other waits fail with [`Closed`](ErrorKind::Closed), as does any
    /// later call. Closing again gives the same result.
    pub async fn close(&self) -> Result<()> {
        self.hub().begin_close(None);
        closed(self.hub()).await
    }

    /// As [`close`](Self::close), and waits up to `timeout`.
    pub async fn close_within(&self, timeout: Duration) -> Result<()> {
        self.hub().begin_close(Some(timeout));
        closed(self.hub()).await
    }
}

/// Sends. Borrowed bytes are copied unless they can leave at once, and owned ones never are.
///
/// A dropped send is withdrawn if that is [still possible](Endpoint::cancel). If not, its message arrives: whole, once, and
/// in its place in the order. The sender does not learn which. While dropped sends and accesses hold a quarter of the
/// [budget](Config::budget), or one peer's a quarter of that, new ones to those peers wait.
impl AsyncEndpoint {
    /// See [`Endpoint::send`].
    pub async fn send(
        &self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        bytes: impl Into<Cow<'_, [u8]>>,
    ) -> Result<()> {
        self.send_as(SendMode::Standard, peer.into(), tag.into(), bytes.into().into()).await
    }

    /// See [`Endpoint::send_sync`].
    pub async fn send_sync(
        &self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        bytes: impl Into<Cow<'_, [u8]>>,
    ) -> Result<()> {
        self.send_as(SendMode::Synchronous, peer.into(), tag.into(), bytes.into().into()).await
    }

    /// Sends any owned bytes, such as an `Arc<[u8]>`, with no copy.
    pub async fn send_owned(
        &self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        payload: impl Into<Payload<'static>>,
    ) -> Result<()> {
        self.send_as(SendMode::Standard, peer.into(), tag.into(), payload.into()).await
    }

    /// As [`send_owned`](Self::send_owned), for parts that go as one message.
    pub async fn send_parts(
        &self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        parts: impl IntoIterator<Item = impl Into<Payload<'static>>>,
    ) -> Result<()> {
        let (peer, tag, buffer) = (peer.into(), tag.into(), Payload::join(parts)?);
        consume_budget().await;
        let start = |engine: &mut Engine| {
            without_buffer(engine.begin_send(peer, tag, buffer, SendMode::Standard, Owner::LISTED))
        };
        let id = self.start_with_room(peer, start).await?;
        Underway::new(self.hub(), id, IfDropped::Withdraw).await.map(drop)
    }

    /// See [`Endpoint::send_slice`].
    pub async fn send_slice<T: Pod>(&self, peer: impl Into<PeerId>, tag: impl Into<Tag>, items: &[T]) -> Result<()> {
        self.send_as(SendMode::Standard, peer.into(), tag.into(), Payload::from_slice(items)).await
    }

    /// See [`Endpoint::send_vectored`]. The parts are always copied.
    pub async fn send_vectored(
        &self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        parts: &[IoSlice<'_>],
    ) -> Result<()> {
        self.send_owned(peer, tag, Payload::concat(parts)?).await
    }

    /// See [`Endpoint::try_send`].
    pub fn try_send(&self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<TrySend> {
        self.hub().call(|endpoint| endpoint.try_send(peer, tag, bytes))
    }

    async fn send_as(&self, mode: SendMode, peer: PeerId, tag: Tag, payload: Payload<'_>) -> Result<()> {
        consume_budget().await;
        let payload = owned_if_long(payload)?;
        let started = self.start_with_room(peer, |engine| {
            if mode != SendMode::Standard {
                let started = engine.begin_send(peer, tag, payload.into_buffer()?, mode, Owner::LISTED);
                return without_buffer(started).map(Some);
            }
            let (status, attempt) =
                (Status { peer, tag, len: payload.len() }, engine.attempt_send(peer, tag, payload.span())?);
            let go_on = || {
                let buffer = payload.into_buffer().expect("there is memory for a short message");
                engine.continue_send(status, buffer, Owner::LISTED, attempt)
            };
            Ok((attempt != Attempt::Delivered).then(go_on))
        });
        let Some(id) = started.await? else { return Ok(()) };
        Underway::new(self.hub(), id, IfDropped::Withdraw).await.map(drop)
    }

    async fn start_with_room<T>(&self, peer: PeerId, start: impl FnOnce(&mut Engine) -> Result<T>) -> Result<T> {
        let mut start = Some(start);
        watch(self.hub(), Topic::Room(peer), |endpoint| {
            endpoint.engine.note_move();
            start.take().map(|start| start(&mut endpoint.engine))
        })
        .await
    }
}

/// Receives and probes. If several tasks wait for the same message, any one of them gets it.
///
/// | a receive by | copies the payload | if it is dropped |
/// |---|---|---|
/// | [`recv_buffer`](Self::recv_buffer) | No, if it is long | No message is lost or reordered. |
/// | [`recv_vec`](Self::recv_vec) | Only that of a shared buffer | Likewise |
/// | [`recv`](Self::recv), and the others that borrow a buffer or make a typed one | Once, from memory that it allocates within the [limit](Config::recv_limit) | Likewise |
/// | [`recv_owned`](Self::recv_owned) | No | A message that it has matched is [declined](Endpoint::decline). |
impl AsyncEndpoint {
    /// See [`Endpoint::recv_vec`].
    ///
    /// A message is taken only by the poll that returns it. If this is dropped, a long message that had begun to come
    /// may go on coming, and wait for the next receive. Its send then succeeds, even a synchronous one.
    pub async fn recv_vec(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        let (source, filter) = (source.into(), filter.into());
        consume_budget().await;
        match self.hub().receive_vec_directly(source, filter) {
            Some(received) => Ok(received),
            None => Receiving::new(self.hub(), (source, filter), Form::Vec).await.and_then(buffers::into_vec),
        }
    }

    async fn receive(&self, source: Source, filter: Filter, form: Form) -> Result<(Buffer, Status)> {
        let receiving = Receiving::new(self.hub(), (source, filter), form);
        consume_budget().await;
        receiving.await
    }

    /// See [`Endpoint::recv_vec_of`]. A message that ends within an item is taken all the same.
    pub async fn recv_vec_of<T: Pod>(
        &self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
    ) -> Result<(Vec<T>, Status)> {
        let (bytes, status) = self.recv_vec(source, filter).await?;
        check_whole_items::<T>(status).and_then(|status| Ok((copy_items(&bytes)?, status)))
    }

    /// See [`Endpoint::recv`].
    pub async fn recv(
        &self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        buffer: &mut [u8],
    ) -> Result<Status> {
        let (source, filter) = (source.into(), filter.into());
        consume_budget().await;
        if let Some(status) = self.hub().receive_directly(source, filter, buffer) {
            return Ok(status);
        }
        self.copy_out(Receiving::new(self.hub(), (source, filter), Form::Any).await?, &mut [IoSliceMut::new(buffer)])
    }

    /// See [`Endpoint::recv_slice`].
    pub async fn recv_slice<T: Pod>(
        &self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        items: &mut [T],
    ) -> Result<Status> {
        self.recv(source, filter, bytemuck::cast_slice_mut(items)).await.and_then(check_whole_items::<T>)
    }

    /// See [`Endpoint::recv_vectored`].
    pub async fn recv_vectored(
        &self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        parts: &mut [IoSliceMut<'_>],
    ) -> Result<Status> {
        self.copy_out(self.receive(source.into(), filter.into(), Form::Any).await?, parts)
    }

    /// Receives straight into any owned slice, such as a `Vec<f32>`, and gives that back unless it fails.
    ///
    /// To wait in `select!` or under a `timeout` and lose nothing, keep the future and poll it again.
    pub async fn recv_owned<T: Pod, B: AsMut<[T]> + Send + Sync + 'static>(
        &self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        mut buffer: B,
    ) -> Result<(B, Status)> {
        let message = self.claim(source, filter).await?;
        if self.hub().lock_open()?.endpoint.engine.tagged().is_prefetched(&message) {
            let received = self.receive_claimed(message, Destination::NewShared).await?;
            let room = IoSliceMut::new(bytemuck::cast_slice_mut(buffer.as_mut()));
            return self.copy_out(received, &mut [room]).and_then(check_whole_items::<T>).map(|it| (buffer, it));
        }
        let into = Destination::Buffer(Buffer::of_owner(buffer));
        let id = self.hub().call(|endpoint| endpoint.engine.begin_claimed(message, into, Owner::LISTED))?;
        let (mut filled, status) = Underway::new(self.hub(), id, IfDropped::Decline).await?;
        let buffer = filled.take_owner().1.and_then(unwrap_keeper).expect("a receive gives its own buffer back");
        check_whole_items::<T>(status).map(|status| (buffer, status))
    }

    /// See [`Endpoint::probe`]. Another task may receive the message first: [`claim`](Self::claim) prevents that.
    pub async fn probe(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Status> {
        self.find_message(source.into(), filter.into(), Tagged::probe).await
    }

    /// See [`Endpoint::try_probe`].
    pub fn try_probe(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Option<Status>> {
        self.hub().call(|endpoint| endpoint.try_probe(source, filter))
    }

    /// See [`Endpoint::claim`]. A message is claimed only by the poll that returns it.
    pub async fn claim(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Message> {
        self.find_message(source.into(), filter.into(), Tagged::claim).await
    }

    /// See [`Endpoint::try_claim`].
    pub fn try_claim(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Option<Message>> {
        self.hub().call(|endpoint| endpoint.try_claim(source, filter))
    }

    /// See [`Endpoint::recv_claimed_vec`]. It starts before its first poll, and dropping it declines the message.
    pub fn recv_claimed_vec(&self, message: Message) -> impl Future<Output = Result<(Vec<u8>, Status)>> {
        let receiving = self.receive_claimed(message, Destination::NewVec);
        async { receiving.await.and_then(buffers::into_vec) }
    }

    /// A message that is being prefetched comes in whatever buffer it has by then.
    fn receive_claimed(&self, message: Message, into: Destination) -> impl Future<Output = Result<(Buffer, Status)>> {
        let started = self.hub().call(|Endpoint { engine, .. }| match engine.tagged().is_prefetched(&message) {
            true => Ok(engine.tagged().adopt_prefetch(message)),
            false => engine.begin_claimed(message, into, Owner::LISTED),
        });
        let underway = started.map(|id| Underway::new(self.hub(), id, IfDropped::Decline));
        async { underway?.await }
    }

    /// See [`Endpoint::recv_claimed`]. It is a [`recv_claimed_buffer`](Self::recv_claimed_buffer) and a copy.
    pub fn recv_claimed(&self, message: Message, buffer: &mut [u8]) -> impl Future<Output = Result<Status>> {
        let receiving = self.receive_claimed(message, Destination::NewShared);
        async { self.copy_out(receiving.await?, &mut [IoSliceMut::new(buffer)]) }
    }

    /// See [`Endpoint::decline`].
    pub fn decline(&self, message: Message) -> Result<()> {
        self.hub().call(|endpoint| endpoint.decline(message))
    }

    /// See [`Endpoint::discard`].
    pub fn discard(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<usize> {
        self.hub().call(|endpoint| endpoint.discard(source, filter))
    }

    async fn find_message<T>(
        &self,
        source: Source,
        filter: Filter,
        find: fn(&mut Tagged, Option<PeerId>, Filter) -> Result<Option<T>>,
    ) -> Result<T> {
        consume_budget().await;
        loop {
            let id = {
                let engine = &mut self.hub().enter_open()?.endpoint.engine;
                engine.count_call();
                let source = engine.use_source(source)?;
                match find(engine.tagged(), source, filter)? {
                    Some(found) => return Ok(found),
                    None => engine.tagged().post_probe(source, filter, Owner::LISTED),
                }
            };
            // If it fails, so does the next look, unless a message has come after all.
            let _ = Underway::new(self.hub(), id, IfDropped::Withdraw).await;
        }
    }

    fn copy_out(&self, (buffer, status): (Buffer, Status), parts: &mut [IoSliceMut<'_>]) -> Result<Status> {
        let bytes = buffer.span_at(0, status.len);
        match parts.iter_mut().fold(0, |done, part| done + Room::from(&mut **part).fill(bytes.part(done, usize::MAX))) {
            room if room < status.len => Err(self.hub().lock()?.endpoint.engine.tagged().truncated(status, room)),
            _ => Ok(status),
        }
    }
}

/// Shared buffers.
impl AsyncEndpoint {
    /// See [`Endpoint::take_buffer`].
    pub async fn take_buffer(&self, len: usize) -> Result<SharedBufferMut> {
        self.take_buffer_within(len, LONGEST_TIMEOUT).await
    }

    /// As [`take_buffer`](Self::take_buffer), and waits up to `timeout`. Unlike that of tokio's `timeout`, its error says
    /// which peers hold how much.
    pub async fn take_buffer_within(&self, len: usize, timeout: Duration) -> Result<SharedBufferMut> {
        let deadline = tokio::time::Instant::now() + timeout.min(LONGEST_TIMEOUT);
        loop {
            let claiming = self.take_next(Topic::Moves, |engine| buffers::claim(engine, len));
            let claim = match tokio::time::timeout_at(deadline, claiming).await {
                Ok(claim) => claim??,
                Err(_) => self.hub().call(|Endpoint { engine, .. }| {
                    buffers::claim(engine, len).unwrap_or_else(|| Err(lateness::of_pool(engine, len)))
                })?,
            };
            let buffer = match claim {
                Claim::Ready(buffer) => Some(buffer),
                Claim::Room(room) => off_the_runtime(|| room.fill()).await?,
            };
            if let Some(buffer) = buffer {
                return Ok(buffer);
            }
        }
    }

    /// See [`Endpoint::send_buffer`]. Dropping this is like dropping any other send.
    pub async fn send_buffer(&self, peer: impl Into<PeerId>, tag: impl Into<Tag>, buffer: &SharedBuffer) -> Result<()> {
        self.send_buffer_to_all([peer.into()], tag, buffer).await
    }

    /// See [`Endpoint::send_buffer_to_all`]. If this is dropped, some of the peers may get the buffer all the same.
    pub async fn send_buffer_to_all(
        &self,
        peers: impl IntoIterator<Item = impl Into<PeerId>>,
        tag: impl Into<Tag>,
        buffer: &SharedBuffer,
    ) -> Result<()> {
        let tag = tag.into();
        let start = |peer| self.start_with_room(peer, move |it| buffers::send(it, peer, tag, buffer, Owner::LISTED));
        let peers = Vec::from_iter(peers.into_iter().map(Into::into));
        let (mut outcome, mut pending) = (Ok(()), Vec::new());
        consume_budget().await;
        // Together, so that a peer for which there is no room holds up no other.
        as_each_ends(peers, start, |started| match started {
            Ok(id) => pending.extend(id.map(|id| Underway::new(self.hub(), id, IfDropped::Withdraw))),
            Err(error) if outcome.is_ok() => outcome = Err(error),
            Err(_) => {}
        })
        .await;
        for send in pending {
            outcome = outcome.and(send.await.map(drop));
        }
        outcome
    }

    /// See [`Endpoint::recv_buffer`]. Dropping this loses nothing, as with [`recv_vec`](Self::recv_vec).
    pub async fn recv_buffer(
        &self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
    ) -> Result<(SharedBuffer, Status)> {
        self.receive(source.into(), filter.into(), Form::Any).await.and_then(buffers::into_shared)
    }

    pub(super) async fn peek_buffer(&self, source: Source, filter: Filter) -> Result<(SharedBuffer, Status)> {
        self.receive(source, filter, Form::Peek).await.and_then(buffers::into_shared)
    }

    /// See [`Endpoint::recv_claimed_buffer`]. It starts before its first poll, and dropping it declines the message.
    pub fn recv_claimed_buffer(&self, message: Message) -> impl Future<Output = Result<(SharedBuffer, Status)>> {
        let receiving = self.receive_claimed(message, Destination::NewShared);
        async { receiving.await.and_then(buffers::into_shared) }
    }
}

/// Calls.
impl AsyncEndpoint {
    /// See [`Endpoint::call`]. Dropping this gives the call up at once, so a `timeout` is its deadline.
    pub async fn call<'a>(
        &self,
        peer: impl Into<PeerId>,
        method: u32,
        payload: impl Into<Payload<'a>>,
    ) -> Result<Vec<u8>> {
        self.call_as(true, peer.into(), method, payload.into()).await
    }

    /// See [`Endpoint::notify`]. One that is dropped may still arrive.
    pub async fn notify<'a>(
        &self,
        peer: impl Into<PeerId>,
        method: u32,
        payload: impl Into<Payload<'a>>,
    ) -> Result<()> {
        self.call_as(false, peer.into(), method, payload.into()).await.map(drop)
    }

    async fn call_as(&self, wants_reply: bool, peer: PeerId, method: u32, payload: Payload<'_>) -> Result<Vec<u8>> {
        consume_budget().await;
        let call = Outgoing { peer, method, wants_reply, payload: owned_if_long(payload)? };
        let id = self.hub().call(|endpoint| endpoint.engine.begin_call(call, Owner::LISTED, None))?;
        Underway::new(self.hub(), id, IfDropped::Withdraw).await.map(|(reply, _)| reply.into_vec())
    }

    /// See [`Endpoint::next_call`]. Each call goes to one of the tasks that wait, and a drop loses none.
    pub async fn next_call(&self) -> Result<IncomingCall> {
        self.take_next(Topic::Calls, Engine::take_call).await
    }

    /// See [`Endpoint::try_next_call`].
    pub fn try_next_call(&self) -> Result<Option<IncomingCall>> {
        self.hub().call(|endpoint| Ok(endpoint.try_next_call()))
    }

    /// See [`Endpoint::reply`].
    pub fn reply<'a>(&self, responder: Responder, reply: impl Into<Reply<'a>>) -> Result<()> {
        let reply = reply.into();
        self.hub().call(|endpoint| endpoint.reply(responder, reply))
    }

    /// See [`Endpoint::wait_next`]. It gives calls and events, in their order, and a drop loses none.
    pub async fn wait_next(&self, messages: impl Into<Option<Filter>>) -> Result<Next> {
        let messages = messages.into();
        let take = |engine: &mut Engine| engine.next_news(messages, false).map(|news| Next::collect(engine, news));
        self.take_next(Topic::CallsOrEvents(messages), take).await
    }

    async fn take_next<T>(&self, topic: Topic, take: impl Fn(&mut Engine) -> Option<T>) -> Result<T> {
        consume_budget().await;
        watch(self.hub(), topic, |Endpoint { engine, .. }| {
            engine.count_call();
            take(engine).map(Ok)
        })
        .await
    }
}

/// Groups and collectives. A collective starts when it is first polled, and to drop it after that fails its group.
impl AsyncEndpoint {
    /// See [`Endpoint::group`].
    pub fn group(&self, peers: impl IntoIterator<Item = impl Into<PeerId>>) -> Result<Group> {
        let peers = Vec::from_iter(peers.into_iter().map(Into::into));
        self.hub().call(|endpoint| endpoint.group(peers))
    }

    /// See [`Endpoint::split_group`].
    pub async fn split_group(&self, group: &Group, color: impl Into<Option<u64>>, key: i64) -> Result<Option<Group>> {
        let wishes = self.collective(group::begin_split(group, color.into(), key)?).await?;
        self.hub().call(|endpoint| group::finish_split(&mut endpoint.engine, group, &wishes))
    }

    /// See [`Endpoint::shrink_group`].
    pub async fn shrink_group(&self, group: &Group) -> Result<Group> {
        let mut survivors = Survivors::of(group);
        loop {
            let attempt = self.hub().call(|endpoint| survivors.next_attempt(&mut endpoint.engine))?;
            match self.collective(Survivors::meeting(&attempt)).await {
                Ok(_) => return Ok(attempt),
                Err(error) => survivors.learn(&attempt, error)?,
            }
        }
    }

    /// See [`Endpoint::collective`]. It owns its buffers, as a future can be forgotten.
    pub async fn collective<T: Element, D: AsMut<[T]> + Send + Sync + 'static>(
        &self,
        collective: Collective<'_, T, D, impl AsRef<[T]> + Send + Sync + 'static>,
    ) -> Result<D> {
        self.collective_within(collective, Duration::MAX).await
    }

    /// As [`collective`](Self::collective), for up to `timeout`. Unlike a `timeout` around that, it says who had not entered.
    pub async fn collective_within<T: Element, D: AsMut<[T]> + Send + Sync + 'static>(
        &self,
        collective: Collective<'_, T, D, impl AsRef<[T]> + Send + Sync + 'static>,
        timeout: Duration,
    ) -> Result<D> {
        let id = self
            .hub()
            .call(|endpoint| without_buffer(collective.start(&mut endpoint.engine, Moment::after(timeout))))?;
        let underway = Underway::new(self.hub(), id, IfDropped::Withdraw);
        // Only now, so that collectives start in the order of their first polls.
        consume_budget().await;
        Ok(underway.await?.0.take_owner().1.and_then(unwrap_keeper).expect("a collective gives its own buffer back"))
    }
}

/// An access works on a copy of the caller's numbers, so that it can outlive a future that is dropped.
///
/// A dropped put or atomic is withdrawn if it has not set out. If it has, it takes effect, whole and in its place in
/// the order, and a later [`flush`](Self::flush) waits for it. A dropped get leaves the caller's numbers as they were.
impl AsyncEndpoint {
    /// See [`Endpoint::create_region`].
    pub async fn create_region(&self, len: usize) -> Result<Region> {
        self.share_region(off_the_runtime(move || RegionMemory::new(len)).await?, Access::ReadWrite)
    }

    /// See [`Endpoint::share_region`].
    pub fn share_region(&self, memory: RegionMemory, access: Access) -> Result<Region> {
        self.hub().call(|endpoint| endpoint.share_region(memory, access))
    }

    /// See [`Endpoint::close_region`]. Dropping this is like dropping the region.
    pub async fn close_region(&self, region: Region) -> Result<()> {
        let Region(mut region) = region;
        self.hub().call(|endpoint| endpoint.engine.begin_close_region(&mut region))?;
        self.take_next(Topic::Moves, |engine| engine.region_users(&region).is_empty().then_some(())).await
    }

    /// See [`Endpoint::open_region`].
    pub async fn open_region(&self, peer: impl Into<PeerId>, key: u64) -> Result<RemoteRegion> {
        let peer = peer.into();
        let (opening, id) = self.hub().call(|endpoint| endpoint.engine.begin_open_region(peer, key, Owner::LISTED))?;
        Underway::new(self.hub(), id, IfDropped::Withdraw).await.map(|_| RemoteRegion(opening))
    }

    /// See [`Endpoint::put`].
    pub async fn put<T: Scalar>(&self, target: Target, numbers: &[T]) -> Result<()> {
        self.access(target, Work::Put(Until::Remote), Payload::from_slice(numbers).into_buffer()?).await.map(drop)
    }

    /// See [`Endpoint::put_deferred`].
    pub async fn put_deferred<T: Scalar>(&self, target: Target, numbers: &[T]) -> Result<()> {
        self.access(target, Work::Put(Until::Local), Payload::from_slice(numbers).into_buffer()?).await.map(drop)
    }

    /// See [`Endpoint::get`].
    pub async fn get<T: Scalar>(&self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.fetch(target, Work::Get, numbers).await
    }

    /// See [`Endpoint::atomic`].
    pub async fn atomic<T: Scalar>(&self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.access(target, Work::atomic(op, operands, Until::Remote)?, Buffer::default()).await.map(drop)
    }

    /// See [`Endpoint::atomic_deferred`].
    pub async fn atomic_deferred<T: Scalar>(&self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.access(target, Work::atomic(op, operands, Until::Local)?, Buffer::default()).await.map(drop)
    }

    /// See [`Endpoint::fetch_atomic`].
    pub async fn fetch_atomic<T: Scalar>(&self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        let mut old = [T::default()];
        self.fetch(target, Work::atomic(op, &[operand], Until::Remote)?, &mut old).await.map(|()| old[0])
    }

    /// See [`Endpoint::compare_swap`].
    pub async fn compare_swap<T: Scalar>(&self, target: Target, expected: T, new: T) -> Result<T> {
        let mut old = [T::default()];
        self.fetch(target, Work::comparison(expected, new), &mut old).await.map(|()| old[0])
    }

    /// See [`Endpoint::flush`]. If this is dropped, the next flush gives the failure that it would have given.
    pub async fn flush(&self, peer: impl Into<PeerId>) -> Result<()> {
        self.access(Target::new(peer, 0, 0), Work::Flush, Buffer::default()).await.map(drop)
    }

    async fn fetch<T: Scalar>(&self, target: Target, work: Work, numbers: &mut [T]) -> Result<()> {
        let len = size_of_val(numbers);
        let lack = || Error::new(ErrorKind::System, format!("cannot allocate {len} bytes for what an access fetches"));
        let fetched = self.access(target, work, Buffer::zeroed(len).ok_or_else(lack)?).await?;
        as_bytes_mut(numbers).copy_from_slice(&fetched);
        Ok(())
    }

    async fn access(&self, target: Target, work: Work, buffer: Buffer) -> Result<Vec<u8>> {
        consume_budget().await;
        let if_dropped = if matches!(work, Work::Flush) { IfDropped::KeepFailure } else { IfDropped::Withdraw };
        let start = |engine: &mut Engine| without_buffer(engine.begin_access(target, work, buffer, Owner::LISTED));
        let id = self.start_with_room(target.peer, start).await?;
        Underway::new(self.hub(), id, if_dropped).await.map(|(buffer, _)| buffer.into_vec())
    }
}

fn owned_if_long(payload: Payload<'_>) -> Result<Payload<'_>> {
    if payload.len() > LONGEST_UNCOPIED { payload.into_buffer().map(Payload::from_buffer) } else { Ok(payload) }
}

async fn off_the_runtime<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let lost = |error| Error::new(ErrorKind::System, format!("tokio did not finish a blocking step: {error}"));
    spawn_blocking(work).await.map_err(lost)?
}

impl fmt::Debug for AsyncEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncEndpoint").field("address", self.address()).finish_non_exhaustive()
    }
}
