//! The plain endpoint. Its blocking calls are those of [`Timed`], with no deadline.

use std::{
    cell::Cell,
    fmt,
    io::{IoSlice, IoSliceMut},
    marker::PhantomData,
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use bytemuck::Pod;

use super::{
    Collective, Finished, Group, Next, Region, RemoteRegion, Request, Scope, Timed, TrySend,
    raw::{Raw, Until},
};
use crate::{
    Access, Address, AtomicOp, Config, Element, Error, ErrorKind, Event, Filter, IncomingCall, Interrupter, Message,
    Payload, Peer, PeerId, RegionMemory, Reply, Responder, Result, Route, Scalar, SharedBuffer, SharedBufferMut,
    Source, Status, Tag, Target,
    buffer::Buffer,
    engine::{Engine, Started, buffers, check_not_inherited, close, driver::HasEngine},
    inspect::{self, Snapshot},
    log::log,
    proto::{Destination, Notify, OpId, Owner, Place, SendMode, rma::Work},
    stats::Activity,
    sys::{Moment, host},
    wire::WHOLE_FRAME,
};

const CLOSE_WHILE_PANICKING: Duration = Duration::from_secs(1);

/// One participant: it has an address, and sends to and receives from any number of peers.
///
/// An endpoint can move between threads, and is used by one at a time. Messages move only inside its calls, so a
/// program with operations under way should keep calling. Dropping it [closes](Self::close) it.
///
/// A forked child cannot use its parent's endpoints. It may drop them, and open its own.
///
/// # Errors
/// Its calls, and those of the types that wrap it, fail in the same few ways.
///
/// | [`ErrorKind`] | from |
/// |---|---|
/// | `InvalidInput` | A peer, request or message that is stale or another endpoint's; a call in a forked child |
/// | `Closed`, `Disconnected`, `Died`, `Reset`, `Unreachable`, `Refused`, `Protocol`, `Corrupt` | A call that names a peer that has ended so |
/// | `Truncated`, `TooLarge` | A receive whose buffer is too short, or an allocation that is over its limit |
/// | `Declined` | A send or a call that its receiver has declined |
/// | `Remote`, `Unsupported` | A [call](Self::call) that gets an error for a reply, or goes to a peer of release 1 |
/// | `Denied` | An access that its region does not allow |
/// | `Cancelled` | An operation that was [withdrawn](Self::cancel) |
/// | `TimedOut`, `Abandoned` | A call with a [deadline](Timed), and later ones to a peer that it gave up |
/// | `Interrupted` | A call that was [interrupted](Interrupter) |
/// | `System` | A call that needs memory, a descriptor or a thread |
pub struct Endpoint {
    pub(crate) engine: Engine,
    /// The list of a scope's operations, kept for its capacity.
    pub(super) scoped: Vec<OpId>,
    not_sync: PhantomData<Cell<()>>,
}

/// Opening and closing.
impl Endpoint {
    /// Opens an endpoint with the settings of the `NEARWIRE_*` variables.
    ///
    /// # Errors
    /// As [`Config::from_env`] and [`with_config`](Self::with_config).
    pub fn open() -> Result<Self> {
        Self::with_config(Config::from_env()?)
    }

    /// Opens an endpoint with exactly these settings.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] if a setting names an interface or a device that this node lacks, and
    /// [`ErrorKind::System`] if the system refuses the port, a descriptor or the thread.
    pub fn with_config(config: Config) -> Result<Self> {
        Ok(Self { engine: Engine::open(config)?, scoped: Vec::new(), not_sync: PhantomData })
    }

    /// What another endpoint needs to [`connect`](Self::connect) to this one.
    pub fn address(&self) -> &Address {
        self.engine.address()
    }

    /// The endpoint's counters, peers and waiting operations, as `nearwire top` shows them.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.engine.common().stats, &self.engine.common().profile.name)
    }

    /// Closes in order: cancels receives, finishes sends, and waits until each peer's side has everything.
    ///
    /// It waits up to the [time-out](crate::Config::timeout), and fails if anything may not have been delivered.
    /// Dropping the endpoint does the same, and can only log such a failure.
    pub fn close(mut self) -> Result<()> {
        self.close_once(None)
    }

    /// As [`close`](Self::close), and waits up to `timeout`.
    pub fn close_within(mut self, timeout: Duration) -> Result<()> {
        self.close_once(Some(timeout))
    }

    fn close_once(&mut self, timeout: Option<Duration>) -> Result<()> {
        if self.engine.birth().is_inherited() || !close::begin(&mut self.engine) {
            return Ok(());
        }
        let deadline = close::deadline(&self.engine, timeout);
        close::finish(&mut &mut self.engine, deadline)
    }
}

/// Peers.
impl Endpoint {
    /// The peer at this address. It connects on first use, a receive from it included.
    ///
    /// An address gives the same peer each time, unless that has ended and its endpoint may still be there: then it
    /// gives a new one, to try again.
    pub fn connect(&mut self, address: &Address) -> Result<Peer> {
        self.engine.connect(address)
    }

    /// Connects to the endpoint that listens at `host:port`, with the [job key](crate::Config::key).
    ///
    /// Only the listener can say who it is, so this waits for it, up to the [time-out](crate::Config::timeout) if it has
    /// not started yet or its name is not known yet. A server that has been restarted is a new peer.
    pub fn connect_to(&mut self, host_and_port: &str) -> Result<Peer> {
        self.forever().connect_to(host_and_port)
    }

    /// Connects to the peer now rather than on first use, and gives the route.
    pub fn establish(&mut self, peer: impl Into<PeerId>) -> Result<Route> {
        self.forever().establish(peer)
    }

    /// Ends a peer and frees its link, without waiting. Operations that name it fail, and the messages from it that
    /// wait here are dropped, even if it had ended before. It may connect again, as a new peer.
    ///
    /// Each side gets an [`Event::Ended`]. The ending has the kind [`Disconnected`](crate::ErrorKind::Disconnected), and
    /// the first 256 bytes of `reason` as its [`Error::reason`](crate::Error::reason). The peer can still receive what
    /// had been sent to it. If it has let a TCP link fill, it must read within the [time-out](crate::Config::timeout) to
    /// learn the reason. A peer of release 1 sees a close, or a death if its link had no room for that.
    pub fn disconnect(&mut self, peer: impl Into<PeerId>, reason: &str) -> Result<()> {
        self.engine.disconnect(peer.into(), reason)
    }

    /// The peer with this id. `None` if it is another endpoint's, or ended long ago with no handle kept.
    pub fn peer(&self, id: PeerId) -> Option<Peer> {
        self.engine.peer(id).cloned()
    }

    /// Every peer that the endpoint knows, those that ended lately included.
    pub fn peers(&self) -> Vec<Peer> {
        inspect::peers(&self.engine.common().stats)
    }

    /// Waits for a peer to arrive or end, or for a message from anyone that `messages` accepts, if it is given.
    ///
    /// A peer's arrival comes before its messages, and its ending after them. As with a [probe](Self::probe), a message
    /// is reported until it has been received. Of arrivals and endings, the latest 8,192 are kept, or
    /// two for each of the most peers that have lived at once.
    pub fn watch(&mut self, messages: impl Into<Option<Filter>>) -> Result<Event> {
        self.forever().watch(messages)
    }

    /// As [`watch`](Self::watch), without waiting.
    pub fn try_watch(&mut self, messages: impl Into<Option<Filter>>) -> Option<Event> {
        self.progress();
        self.engine.next_event(messages.into())
    }
}

/// Blocking sends, receives and probes.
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

    /// Sends the bytes of numbers, or of any other plain data, as they lie in memory.
    #[inline]
    pub fn send_slice<T: Pod>(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, items: &[T]) -> Result<()> {
        self.forever().send_slice(peer, tag, items)
    }

    /// Sends the parts, in order, as one message.
    pub fn send_vectored(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, parts: &[IoSlice<'_>]) -> Result<()> {
        self.forever().send_vectored(peer, tag, parts)
    }

    /// Sends a short message if its envelope can leave at once, and says whether it did. It has no completion.
    ///
    /// If the receiver's budget is spent, the bytes wait here in a copy, and move in this side's later calls. Such copies
    /// take up to a quarter of this side's budget, and one peer's a quarter of that.
    #[inline]
    pub fn try_send(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<TrySend> {
        if bytes.len() > Self::TRY_SEND_LIMIT {
            let (limit, len) = (Self::TRY_SEND_LIMIT, bytes.len());
            return Err(Error::invalid(format!("a send with no completion takes up to {limit} bytes, not {len}")));
        }
        Ok(if self.engine.try_send(peer.into(), tag.into(), bytes)? { TrySend::Sent } else { TrySend::WouldBlock })
    }

    /// Receives the oldest message from `source` that `filter` accepts, into the start of `buffer`.
    ///
    /// If the buffer is too short, this receive alone fails, with [`Truncated`](crate::ErrorKind::Truncated).
    #[inline]
    pub fn recv(&mut self, source: impl Into<Source>, filter: impl Into<Filter>, buffer: &mut [u8]) -> Result<Status> {
        self.forever().recv(source, filter, buffer)
    }

    /// As [`recv`](Self::recv), into numbers or other plain data. The status's length is in bytes.
    ///
    /// If the message ends within an item, its bytes are there all the same, and this fails with `InvalidInput`.
    pub fn recv_slice<T: Pod>(
        &mut self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        items: &mut [T],
    ) -> Result<Status> {
        self.forever().recv_slice(source, filter, items)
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

    /// Receives a message of any length, into a new vector. For long ones [`recv_buffer`](Self::recv_buffer) is faster.
    ///
    /// A message that is over the [limit](Config::recv_limit) or would not fit the cgroup is [declined](Self::decline), and
    /// this fails with [`TooLarge`](ErrorKind::TooLarge) or [`System`](ErrorKind::System).
    pub fn recv_vec(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        self.forever().recv_vec(source, filter)
    }

    /// As [`recv_vec`](Self::recv_vec), into a vector of numbers or other plain data.
    ///
    /// If the message ends within an item, this fails with `InvalidInput`, and the message stays where it is.
    pub fn recv_vec_of<T: Pod>(
        &mut self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
    ) -> Result<(Vec<T>, Status)> {
        self.forever().recv_vec_of(source, filter)
    }

    /// Waits until such a receive would match, and gives that message's envelope. The message stays where it is.
    pub fn probe(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Status> {
        self.forever().probe(source, filter)
    }

    /// As [`probe`](Self::probe), without waiting.
    pub fn try_probe(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Option<Status>> {
        self.progress();
        self.raw().probe(source, filter)
    }

    /// A matched probe: as [`probe`](Self::probe), and no other receive or probe will see the message.
    pub fn claim(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Message> {
        self.forever().claim(source, filter)
    }

    /// As [`claim`](Self::claim), without waiting.
    pub fn try_claim(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Option<Message>> {
        self.progress();
        self.raw().claim(source, filter)
    }

    /// Receives a claimed message into the start of `buffer`.
    pub fn recv_claimed(&mut self, message: Message, buffer: &mut [u8]) -> Result<Status> {
        self.forever().recv_claimed(message, buffer)
    }

    /// Receives a claimed message into a new vector.
    pub fn recv_claimed_vec(&mut self, message: Message) -> Result<(Vec<u8>, Status)> {
        self.forever().recv_claimed_vec(message)
    }

    /// Drops a claimed message. If its sender still waits, that fails with [`Declined`](ErrorKind::Declined).
    pub fn decline(&mut self, message: Message) -> Result<()> {
        self.engine.decline(message)
    }

    /// [Declines](Self::decline) every message that such a receive could get now, and says how many there were.
    pub fn discard(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<usize> {
        self.engine.discard(source.into(), filter.into())
    }
}

/// Shared buffers: messages that local receivers read in place. `docs/buffers.md` describes them.
impl Endpoint {
    /// Takes a buffer of `len` bytes from the endpoint's pool. If the pool is at its [limit](Config::pool_limit), this
    /// waits for buffers to come back. The error at a [deadline](Timed) says which peers hold how much.
    ///
    /// ```
    /// # use nearwire::{Config, Endpoint, Source};
    /// # let open = || Endpoint::with_config(Config::new().interfaces(["lo"]));
    /// # let (mut loader, mut trainer) = (open()?, open()?);
    /// # let reader = loader.connect(trainer.address())?;
    /// let mut batch = loader.take_buffer(4 << 20)?;
    /// batch.as_mut_slice::<f32>().fill(0.5);
    /// loader.send_buffer(&reader, 7, &batch.freeze())?;
    ///
    /// let (batch, _) = trainer.recv_buffer(Source::Any, 7)?;
    /// assert_eq!(batch.as_slice::<f32>()[1000], 0.5);
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`TooLarge`](ErrorKind::TooLarge) if `len` is over the limit. [`System`](ErrorKind::System) if the machine or the
    /// cgroup lacks the memory, and would even if readers gave back all that they hold.
    #[inline]
    pub fn take_buffer(&mut self, len: usize) -> Result<SharedBufferMut> {
        self.forever().take_buffer(len)
    }

    /// Sends a shared buffer, as an ordinary message that any receive can take.
    ///
    /// A peer that can map the pool is lent the buffer, and the send waits for no receive, whatever its length. To any
    /// other peer the bytes go as in [`send`](Self::send). So do those of a buffer that is not from this endpoint's pool.
    #[inline]
    pub fn send_buffer(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, buffer: &SharedBuffer) -> Result<()> {
        self.forever().send_buffer(peer, tag, buffer)
    }

    /// As [`send_buffer`](Self::send_buffer), to all these peers at once. One that fails or is slow keeps the buffer from
    /// no other. The error is that of one failure, and [names its peer](Error::peer).
    pub fn send_buffer_to_all(
        &mut self,
        peers: impl IntoIterator<Item = impl Into<PeerId>>,
        tag: impl Into<Tag>,
        buffer: &SharedBuffer,
    ) -> Result<()> {
        self.forever().send_buffer_to_all(peers, tag, buffer)
    }

    /// Receives a message of any length as a shared buffer: [in place](SharedBuffer::is_in_place) if its sender has lent it.
    ///
    /// Any other message is copied, within the limits of [`recv_vec`](Self::recv_vec). A long one goes to the warm memory
    /// of those that were dropped lately, which makes this several times as fast as a new vector.
    #[inline]
    pub fn recv_buffer(
        &mut self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
    ) -> Result<(SharedBuffer, Status)> {
        self.forever().recv_buffer(source, filter)
    }

    /// Receives a claimed message as in [`recv_buffer`](Self::recv_buffer).
    pub fn recv_claimed_buffer(&mut self, message: Message) -> Result<(SharedBuffer, Status)> {
        self.forever().recv_claimed_buffer(message)
    }

    /// Starts a [`send_buffer`](Self::send_buffer). The request holds the buffer until it has been collected and dropped.
    pub fn start_send_buffer(
        &mut self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        buffer: &SharedBuffer,
    ) -> Request {
        let started = buffers::begin_send(&mut self.engine, peer.into(), tag.into(), buffer, Owner::LISTED);
        self.request(Activity::Send, started.map_err(|error| (error, Buffer::default())))
    }

    /// Starts a [`recv_buffer`](Self::recv_buffer). [`Finished::take_shared`] gives the buffer.
    pub fn start_recv_buffer(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Request {
        self.start_allocating(source.into(), filter.into(), Destination::NewShared)
    }
}

/// Calls: requests to a peer's program, with or without a reply. No receive or probe sees them.
impl Endpoint {
    /// Calls a method of the peer's, and waits for the reply. The peer gets one client's calls in their order.
    ///
    /// A [deadline](Self::within) or an interrupt ends the wait at once, and never costs the link. The server may still run
    /// the call, and its reply is then dropped.
    ///
    /// # Errors
    /// [`Remote`](ErrorKind::Remote) if the server [answers with an error](Reply::error) or not at all, and
    /// [`Declined`](ErrorKind::Declined) if the call is too long for it. A reply that is too long fails as in
    /// [`recv_vec`](Self::recv_vec).
    #[inline]
    pub fn call<'a>(
        &mut self,
        peer: impl Into<PeerId>,
        method: u32,
        payload: impl Into<Payload<'a>>,
    ) -> Result<Vec<u8>> {
        self.forever().call(peer, method, payload)
    }

    /// As [`call`](Self::call), with no reply: an active message. It waits as a [`send`](Self::send) does, and also while
    /// the peer has 1,024 of this side's calls that its program has not taken.
    #[inline]
    pub fn notify<'a>(&mut self, peer: impl Into<PeerId>, method: u32, payload: impl Into<Payload<'a>>) -> Result<()> {
        self.forever().notify(peer, method, payload)
    }

    /// Starts a [`call`](Self::call), whose reply becomes the request's buffer. [`Timed::start_call`] gives it a deadline.
    /// It can be [cancelled](Self::cancel) at any time.
    pub fn start_call<'a>(&mut self, peer: impl Into<PeerId>, method: u32, payload: impl Into<Payload<'a>>) -> Request {
        self.forever().start_call(peer, method, payload)
    }

    /// Starts a [`notify`](Self::notify).
    pub fn start_notify<'a>(
        &mut self,
        peer: impl Into<PeerId>,
        method: u32,
        payload: impl Into<Payload<'a>>,
    ) -> Request {
        self.forever().start_notify(peer, method, payload)
    }

    /// Waits for a call or a notification that has arrived whole. Clients take turns.
    #[inline]
    pub fn next_call(&mut self) -> Result<IncomingCall> {
        self.forever().next_call()
    }

    /// As [`next_call`](Self::next_call), without waiting.
    pub fn try_next_call(&mut self) -> Option<IncomingCall> {
        self.progress();
        self.engine.take_call()
    }

    /// Answers a call, and never waits. What cannot leave at once is kept, and moves in this endpoint's later calls.
    ///
    /// It is no error if the client has given the call up or has ended. While a client leaves too many replies untaken, its
    /// further calls are withheld.
    ///
    /// # Errors
    /// [`System`](ErrorKind::System) if borrowed bytes cannot be copied. The call then fails too, and the endpoint can go on.
    #[inline]
    pub fn reply<'a>(&mut self, responder: Responder, reply: impl Into<Reply<'a>>) -> Result<()> {
        self.engine.reply(responder, reply.into())
    }

    /// The one wait of a service: for a request to end, for a [call](Self::next_call), or for what
    /// [`watch`](Self::watch) would find. The three take turns. A peer's calls come between its arrival and its ending.
    #[inline]
    pub fn wait_next(&mut self, messages: impl Into<Option<Filter>>) -> Result<Next> {
        self.forever().wait_next(messages)
    }

    /// As [`wait_next`](Self::wait_next), without waiting.
    pub fn try_wait_next(&mut self, messages: impl Into<Option<Filter>>) -> Option<Next> {
        self.progress();
        self.engine.next_news(messages.into(), true).map(|news| Next::collect(&mut self.engine, news))
    }
}

/// Requests, which own their buffers.
impl Endpoint {
    /// Starts a [`send`](Self::send).
    #[inline(always)]
    pub fn start_send(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: Vec<u8>) -> Request {
        let (peer, tag) = (peer.into(), tag.into());
        if !self.engine.send_directly(peer, tag, bytes[..].into()) {
            return self.start_send_owned(peer, tag.for_slow_path(), bytes);
        }
        let status = Status { peer, tag, len: bytes.len() };
        Request(self.engine.ops().succeed_at_start_with(status, Owner::LISTED, bytes))
    }

    /// Starts a [`send`](Self::send) of any owned bytes, such as an `Arc<[u8]>`, with no copy. Only a `Vec<u8>` comes back.
    pub fn start_send_owned(
        &mut self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        payload: impl Into<Payload<'static>>,
    ) -> Request {
        self.start_send_of(peer.into(), tag.into(), payload.into().into_buffer())
    }

    /// As [`start_send_owned`](Self::start_send_owned), for parts that go as one message.
    pub fn start_send_parts(
        &mut self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        parts: impl IntoIterator<Item = impl Into<Payload<'static>>>,
    ) -> Request {
        self.start_send_of(peer.into(), tag.into(), Payload::join(parts))
    }

    #[inline]
    fn start_send_of(&mut self, peer: PeerId, tag: Tag, buffer: Result<Buffer>) -> Request {
        let started = match buffer {
            Ok(buffer) => self.engine.begin_send(peer, tag, buffer, SendMode::Standard, Owner::LISTED),
            Err(error) => Err((error, Buffer::default())),
        };
        self.request(Activity::Send, started)
    }

    /// Starts a [`send_sync`](Self::send_sync).
    pub fn start_send_sync(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: Vec<u8>) -> Request {
        let started =
            self.engine.begin_send(peer.into(), tag.into(), bytes.into(), SendMode::Synchronous, Owner::LISTED);
        self.request(Activity::Send, started)
    }

    /// Starts a [`recv`](Self::recv). The buffer's length, not its capacity, is the room.
    #[inline(always)]
    pub fn start_recv(&mut self, source: impl Into<Source>, filter: impl Into<Filter>, buffer: Vec<u8>) -> Request {
        self.start_recv_into(source.into(), filter.into(), buffer)
    }

    /// Starts a [`recv`](Self::recv) into any owned slice, such as a `Vec<f32>`. [`Finished::take_owned`] gives it back.
    pub fn start_recv_owned<T: Pod>(
        &mut self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        buffer: impl AsMut<[T]> + Send + Sync + 'static,
    ) -> Request {
        self.start_recv_into(source.into(), filter.into(), Buffer::of_owner(buffer))
    }

    #[inline(always)]
    fn start_recv_into(&mut self, source: Source, filter: Filter, buffer: impl Place + Into<Buffer>) -> Request {
        match self.engine.use_source(source) {
            Ok(source) => Request(self.engine.begin_receive(source, filter, buffer, Owner::LISTED)),
            Err(error) => self.request(Activity::Receive, Err((error, buffer.into()))),
        }
    }

    /// Starts a [`recv_vec`](Self::recv_vec).
    pub fn start_recv_vec(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Request {
        self.start_allocating(source.into(), filter.into(), Destination::NewVec)
    }

    #[inline]
    fn start_allocating(&mut self, source: Source, filter: Filter, into: Destination) -> Request {
        let started =
            self.engine.use_source(source).map(|source| self.engine.begin_receive(source, filter, into, Owner::LISTED));
        self.request(Activity::Receive, started.map_err(|error| (error, Buffer::default())))
    }

    /// Starts a [`recv_claimed_vec`](Self::recv_claimed_vec).
    pub fn start_recv_claimed_vec(&mut self, message: Message) -> Request {
        let started = self.engine.begin_claimed(message, Destination::NewVec, Owner::LISTED);
        self.request(Activity::Receive, started.map_err(|error| (error, Buffer::default())))
    }

    #[inline]
    pub(super) fn request(&mut self, activity: Activity, started: Started) -> Request {
        Request(
            started.unwrap_or_else(|(error, buffer)| {
                self.engine.ops().fail_at_start(activity, error, buffer, Owner::LISTED)
            }),
        )
    }

    /// Gives a request that has not been collected a word of the caller's, which comes back as [`Finished::context`].
    pub fn set_context(&mut self, request: Request, context: u64) {
        self.engine.ops().set_context(request.0, context);
    }

    /// Withdraws a request if that is still possible. It then ends with [`Cancelled`](crate::ErrorKind::Cancelled), and
    /// otherwise as it would have. Either way it must be collected.
    ///
    /// A receive can be withdrawn until it matches, and a send until its envelope leaves. A send that waits unmatched
    /// at its receiver is withdrawn when that agrees.
    pub fn cancel(&mut self, request: Request) {
        self.engine.cancel(request.0);
    }

    /// Lets a request go on with nobody to collect it, as `MPI_Request_free` does. Its buffer is dropped when it ends.
    /// False if there is no such request.
    pub fn forget(&mut self, request: Request) -> bool {
        let is_known = super::binding::is_kept(self, request.0);
        if is_known {
            self.engine.ops().disown(request.0);
        }
        is_known
    }

    /// Makes progress, and collects the request if it has ended. An error means that there is no such request.
    pub fn test(&mut self, request: Request) -> Result<Option<Finished>> {
        if self.engine.ops().is_pending(request.0) {
            check_not_inherited(self.engine.birth())?;
            self.progress();
        }
        request.collect(&mut self.engine).transpose()
    }

    /// Waits for the request to end, and collects it. An error means that there is no such request.
    pub fn wait(&mut self, request: Request) -> Result<Finished> {
        self.forever().wait(request)
    }

    /// Waits for any request to end, and collects it. An error means that there are none.
    #[inline(always)]
    pub fn wait_any(&mut self) -> Result<Finished> {
        self.forever().wait_any()
    }

    /// Makes progress, and then collects requests as they are iterated over, in the order in which they ended.
    pub fn finished(&mut self) -> impl Iterator<Item = Finished> {
        self.progress();
        std::iter::from_fn(|| self.engine.ops().oldest_ended().map(Finished::of))
    }

    /// Runs `body`, which can start operations on borrowed buffers, and waits for them all.
    ///
    /// If `body` fails or panics, its operations are withdrawn instead, as at a [deadline](Timed). Otherwise the scope
    /// fails with the first error that `body` did not collect, other than a cancellation.
    ///
    /// ```
    /// # let mut endpoint = nearwire::Endpoint::with_config(nearwire::Config::new().interfaces(["lo"]))?;
    /// # let neighbour = endpoint.connect(&endpoint.address().clone())?;
    /// let (outgoing, mut incoming) = (vec![7; 1 << 20], vec![0; 1 << 20]);
    /// endpoint.scope(|scope| {
    ///     scope.recv(&neighbour, 1, &mut incoming)?;
    ///     scope.send(&neighbour, 1, &outgoing)?;
    ///     Ok(())
    /// })?;
    /// # assert!(incoming == outgoing);
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn scope<'buffers, R>(&mut self, body: impl FnOnce(&mut Scope<'_, 'buffers>) -> Result<R>) -> Result<R> {
        self.forever().scope(body)
    }
}

/// Groups and collectives.
impl Endpoint {
    /// Makes a group of these peers, in this order. One must be this endpoint, as [`connect`](Self::connect) gives it for
    /// its own address.
    ///
    /// It sends nothing. Each of the peers must make a group of the same list, and if they make several of one list, the
    /// first of each is one group, and so on.
    pub fn group(&mut self, peers: impl IntoIterator<Item = impl Into<PeerId>>) -> Result<Group> {
        Group::new(&mut self.engine, peers.into_iter().map(Into::into).collect(), None)
    }

    /// Makes a group of the ranks that give the same `color`, in the order of their keys and then of their ranks. It is a
    /// collective of `group`. A rank that gives no colour gets no group.
    pub fn split_group(&mut self, group: &Group, color: impl Into<Option<u64>>, key: i64) -> Result<Option<Group>> {
        self.forever().split_group(group, color, key)
    }

    /// Makes a group of the ranks of `group` that still live, in their order. Each of those must call this, and it
    /// connects each to all the others. `group` may have failed, and further ranks may die meanwhile.
    pub fn shrink_group(&mut self, group: &Group) -> Result<Group> {
        self.forever().shrink_group(group)
    }

    /// Carries a collective out, and gives its buffer back with the result in it.
    ///
    /// # Errors
    /// After [`InvalidInput`](ErrorKind::InvalidInput) it has not started. Any other error fails the group on every
    /// rank, even [`Interrupted`](ErrorKind::Interrupted), and may leave the result half written.
    ///
    /// | kind | when |
    /// |---|---|
    /// | [`Mismatch`](ErrorKind::Mismatch) | Two ranks made different calls. A buffer in place is as it was, unless they differ only in uneven counts. |
    /// | [`Died`](ErrorKind::Died), or another ending of a peer | The group has lost the rank that [`Error::peer`] gives. |
    /// | [`TimedOut`](ErrorKind::TimedOut) | Some rank's deadline passed. The text lists the ranks that had not entered. |
    /// | [`Aborted`](ErrorKind::Aborted) | Some rank cancelled its collective, or was interrupted in it. |
    #[inline]
    pub fn collective<T: Element, D: AsMut<[T]>>(
        &mut self,
        collective: Collective<'_, T, D, impl AsRef<[T]>>,
    ) -> Result<D> {
        self.forever().collective(collective)
    }

    /// Starts a [`collective`](Self::collective) that owns its buffers. [`Finished::take_owned`] gives the `D` back.
    ///
    /// To [`cancel`](Self::cancel) it fails its group.
    pub fn start_collective<T: Element, D: AsMut<[T]> + Send + Sync + 'static>(
        &mut self,
        collective: Collective<'_, T, D, impl AsRef<[T]> + Send + Sync + 'static>,
    ) -> Request {
        self.forever().start_collective(collective)
    }
}

/// Regions.
impl Endpoint {
    /// Makes a region of `len` zero bytes, which peers may read and write.
    ///
    /// ```
    /// # use nearwire::{AtomicOp, Config, Endpoint};
    /// # let mut endpoint = Endpoint::with_config(Config::new().interfaces(["lo"]))?;
    /// # let owner = endpoint.connect(&endpoint.address().clone())?;
    /// let region = endpoint.create_region(4096)?;
    /// // Usually another process does this, with a key that came in a message.
    /// let remote = endpoint.open_region(&owner, region.key())?;
    /// endpoint.put(remote.at(8), b"hello")?;
    /// assert_eq!(endpoint.fetch_atomic(remote.at(0), AtomicOp::Add, 5_u64)?, 0);
    /// assert_eq!(region.view().load::<u64>(0)?, 5);
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn create_region(&mut self, len: usize) -> Result<Region> {
        self.share_region(RegionMemory::new(len)?, Access::ReadWrite)
    }

    /// Makes a region of this memory, with a random key.
    pub fn share_region(&mut self, memory: RegionMemory, access: Access) -> Result<Region> {
        let key =
            host::random().map_err(|error| Error::new(ErrorKind::System, format!("cannot share a region: {error}")))?;
        self.engine.add_region(u64::from_le_bytes(key), memory.share(access)?, access).map(Region)
    }

    /// Closes a region. Peers' later accesses are [denied](ErrorKind::Denied), and views that they hold stay usable.
    ///
    /// This waits only for [exposed](crate::raw::Raw::expose) memory, until no peer can touch it any more. That needs
    /// a call from each peer that has opened it over RDMA, or has a long access under way.
    pub fn close_region(&mut self, region: Region) -> Result<()> {
        self.forever().close_region(region)
    }

    /// Opens a peer's region, so that it is mapped here or the RDMA NIC reaches it, if either can be.
    ///
    /// A mapping needs no call from the owner, unless that does not [listen](Config::listen). Any other route needs one.
    pub fn open_region(&mut self, peer: impl Into<PeerId>, key: u64) -> Result<RemoteRegion> {
        self.forever().open_region(peer, key)
    }

    /// Writes `numbers`, which may be bytes, to a peer's region, and waits until they are there.
    pub fn put<T: Scalar>(&mut self, target: Target, numbers: &[T]) -> Result<()> {
        self.forever().put(target, numbers)
    }

    /// As [`put`](Self::put), and waits only until `numbers` is free. A later failure is given by [`flush`](Self::flush).
    pub fn put_deferred<T: Scalar>(&mut self, target: Target, numbers: &[T]) -> Result<()> {
        self.forever().put_deferred(target, numbers)
    }

    /// Fills `numbers`, which may be bytes, from a peer's region.
    pub fn get<T: Scalar>(&mut self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.forever().get(target, numbers)
    }

    /// Updates one number of a peer's region for each operand, and waits until that is done. Each update is atomic.
    pub fn atomic<T: Scalar>(&mut self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.forever().atomic(target, op, operands)
    }

    /// As [`atomic`](Self::atomic), and waits only until it has set out. A later failure is given by
    /// [`flush`](Self::flush).
    pub fn atomic_deferred<T: Scalar>(&mut self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.forever().atomic_deferred(target, op, operands)
    }

    /// Atomically updates one number of a peer's region, and gives what it was.
    pub fn fetch_atomic<T: Scalar>(&mut self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        self.forever().fetch_atomic(target, op, operand)
    }

    /// Atomically replaces one number of a peer's region if it has the bits of `expected`, and gives what it was.
    pub fn compare_swap<T: Scalar>(&mut self, target: Target, expected: T, new: T) -> Result<T> {
        self.forever().compare_swap(target, expected, new)
    }

    /// Waits until all earlier accesses to this peer's regions have taken effect. It fails if a deferred one did.
    pub fn flush(&mut self, peer: impl Into<PeerId>) -> Result<()> {
        self.forever().flush(peer)
    }

    /// Starts a [`put`](Self::put).
    pub fn start_put(&mut self, target: Target, bytes: Vec<u8>) -> Request {
        self.start_access(target, Ok(Work::Put(Until::Remote)), bytes)
    }

    /// Starts a [`get`](Self::get) that fills the buffer.
    pub fn start_get(&mut self, target: Target, buffer: Vec<u8>) -> Request {
        self.start_access(target, Ok(Work::Get), buffer)
    }

    /// Starts an [`atomic`](Self::atomic).
    pub fn start_atomic<T: Scalar>(&mut self, target: Target, op: AtomicOp, operands: &[T]) -> Request {
        self.start_access(target, Work::atomic(op, operands, Until::Remote), Vec::new())
    }

    /// Starts an [`atomic`](Self::atomic) whose buffer gets the bytes of the numbers as they were.
    pub fn start_fetch_atomic<T: Scalar>(&mut self, target: Target, op: AtomicOp, operands: &[T]) -> Request {
        self.start_access(target, Work::atomic(op, operands, Until::Remote), vec![0; size_of_val(operands)])
    }

    /// Starts a [`compare_swap`](Self::compare_swap), whose buffer gets the bytes of the number as it was.
    pub fn start_compare_swap<T: Scalar>(&mut self, target: Target, expected: T, new: T) -> Request {
        self.start_access(target, Ok(Work::comparison(expected, new)), vec![0; size_of::<T>()])
    }

    /// Starts a [`flush`](Self::flush).
    pub fn start_flush(&mut self, peer: impl Into<PeerId>) -> Request {
        self.start_access(Target::new(peer, 0, 0), Ok(Work::Flush), Vec::new())
    }

    fn start_access(&mut self, target: Target, work: Result<Work>, buffer: Vec<u8>) -> Request {
        let started = match work {
            Ok(work) => self.engine.begin_access(target, work, buffer.into(), Owner::LISTED),
            Err(error) => Err((error, buffer.into())),
        };
        self.request(Activity::Access, started)
    }
}

/// Progress and waiting.
impl Endpoint {
    /// Moves what can be moved now, without waiting. True if anything did.
    ///
    /// Every call that tests or waits does this itself. One call copies a few MiB at most, so a long message or a long
    /// access to a mapped region takes many.
    #[inline]
    pub fn progress(&mut self) -> bool {
        self.engine.progress()
    }

    /// The blocking calls, with a deadline that is `timeout` from now.
    pub fn within(&mut self, timeout: Duration) -> Timed<'_> {
        Timed { endpoint: self, deadline: Moment::after(timeout) }
    }

    /// The blocking calls, with this deadline, or with none.
    #[inline]
    pub fn until(&mut self, deadline: impl Into<Option<Instant>>) -> Timed<'_> {
        Timed { endpoint: self, deadline: deadline.into().map(Moment::from) }
    }

    #[inline(always)]
    fn forever(&mut self) -> Timed<'_> {
        self.until(None)
    }

    /// A handle with which another thread or a signal handler can end this endpoint's blocked calls.
    pub fn interrupter(&self) -> Interrupter {
        self.engine.interrupts.interrupter().clone()
    }

    /// Prepares for the program to sleep on the endpoint's [descriptor](Self::as_fd).
    ///
    /// If this returns true, the descriptor becomes readable as soon as there is anything to do. If it returns false,
    /// something has just moved: look for completions, and arm again. Any other call on the endpoint undoes the arming.
    /// Completions that are already waiting do not make the descriptor readable. Watch it level-triggered.
    pub fn arm(&mut self) -> bool {
        self.engine.arm_for_program()
    }

    /// The [raw calls](crate::raw).
    #[inline]
    pub fn raw(&mut self) -> Raw<'_> {
        Raw::new(&mut self.engine, Notify::Queue)
    }
}

impl HasEngine for Endpoint {
    #[inline(always)]
    fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }
}

/// A descriptor for `poll` or `epoll`, to be used with [`Endpoint::arm`].
impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.engine.descriptor()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if let Err(error) = self.close_once(std::thread::panicking().then_some(CLOSE_WHILE_PANICKING)) {
            log!(WARN, "an endpoint that was dropped did not close cleanly: {error}");
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("address", self.address()).finish_non_exhaustive()
    }
}
