//! An endpoint for tokio's tasks.

mod futures;
mod hub;
mod progress;
mod receivers;

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use tokio::task::{coop::consume_budget, spawn_blocking};

use self::{
    futures::{OnDrop, Receiving, Underway, closed, watch},
    hub::Hub,
    progress::ProgressTask,
};
use super::{Endpoint, Region, RemoteRegion, raw::Until};
use crate::{
    Access, Address, AtomicOp, Config, Error, ErrorKind, Event, Filter, Peer, PeerId, RegionMemory, Result, Route,
    Scalar, Source, Status, Tag, Target,
    buffer::Buffer,
    engine::{Engine, call::without_buffer, check_not_inherited, resolve::Dial},
    inspect::Snapshot,
    memory::{as_bytes, as_bytes_mut},
    proto::{Attempt, Owner, SendMode, rma::Work},
    sys::limits::system_error,
};

/// A borrowed message that is longer than this is unlikely to leave at once, so it is copied before the lock is taken.
const LONGEST_UNCOPIED: usize = 64 << 10;

/// An [`Endpoint`] for tokio's tasks. Its clones are handles to the same endpoint. It needs the `tokio` feature.
///
/// A task of its own makes progress, and sleeps when there is nothing to do. A future does nothing until it is polled,
/// and may be dropped at any point, so `select!` and `timeout` give any call a deadline.
///
/// No call receives into a borrowed buffer or claims a message, since a future that was dropped would lose it.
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
        loop {
            let (found, moves) = {
                let endpoint = &mut self.hub().enter_open()?.endpoint;
                (look(endpoint), endpoint.engine.moves())
            };
            match found {
                Some(found) => return Ok(found),
                None => watch(self.hub(), move |engine| engine.moves() != moves, |_| Some(Ok(()))).await?,
            }
        }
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
        let text = host_and_port.to_owned();
        let dial = off_the_runtime(move || Dial::resolve(&text)).await?;
        let ticket = self.hub().call(|endpoint| endpoint.engine.start_dial(dial))?;
        let _dialling = OnDrop(|| drop(self.hub().call(|endpoint| Ok(endpoint.engine.finish_dial(ticket)))));
        watch(self.hub(), move |engine| engine.has_dialled(ticket), |engine| engine.finish_dial(ticket)).await
    }

    /// See [`Endpoint::establish`].
    pub async fn establish(&self, peer: impl Into<PeerId>) -> Result<Route> {
        let id = peer.into();
        let peer = self.hub().call(|endpoint| endpoint.engine.use_peer(id).cloned())?;
        let watched = peer.clone();
        watch(self.hub(), move |_| watched.set_up_outcome().is_some(), |_| peer.set_up_outcome()).await
    }

    /// See [`Endpoint::watch`]. Each arrival and ending goes to one of the tasks that watch, and a drop loses none.
    pub async fn watch(&self, messages: impl Into<Option<Filter>>) -> Result<Event> {
        let messages = messages.into();
        consume_budget().await;
        watch(self.hub(), move |engine| engine.has_event(messages), |engine| engine.next_event(messages).map(Ok)).await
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

/// Messages.
impl AsyncEndpoint {
    /// See [`Endpoint::send`]. Borrowed bytes are copied unless they can leave at once, and a `Vec` never is.
    ///
    /// # If dropped
    /// The message is withdrawn if that is [still possible](Endpoint::cancel). If not, it arrives: whole, once, and in
    /// its place in the order. The sender does not learn which.
    pub async fn send(
        &self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        bytes: impl Into<Cow<'_, [u8]>>,
    ) -> Result<()> {
        self.send_as(SendMode::Standard, peer.into(), tag.into(), bytes.into()).await
    }

    /// See [`Endpoint::send_sync`], and [`send`](Self::send) for what happens if it is dropped.
    pub async fn send_sync(
        &self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        bytes: impl Into<Cow<'_, [u8]>>,
    ) -> Result<()> {
        self.send_as(SendMode::Synchronous, peer.into(), tag.into(), bytes.into()).await
    }

    async fn send_as(&self, mode: SendMode, peer: PeerId, tag: Tag, mut bytes: Cow<'_, [u8]>) -> Result<()> {
        consume_budget().await;
        if bytes.len() > LONGEST_UNCOPIED {
            bytes.to_mut();
        }
        let id = self.hub().call(|Endpoint { engine, .. }| {
            if mode != SendMode::Standard {
                let buffer = bytes.into_owned().into();
                return without_buffer(engine.begin_send(peer, tag, buffer, mode, Owner::LISTED)).map(Some);
            }
            let (status, attempt) =
                (Status { peer, tag, len: bytes.len() }, engine.attempt_send(peer, tag, bytes[..].into())?);
            let go_on = || engine.continue_send(status, bytes.into_owned().into(), Owner::LISTED, attempt);
            Ok((attempt != Attempt::Delivered).then(go_on))
        })?;
        let Some(id) = id else { return Ok(()) };
        Underway::new(self.hub(), id, false).await.map(drop)
    }

    /// See [`Endpoint::recv_vec`]. If several tasks wait for the same message, any one of them gets it.
    ///
    /// # If dropped
    /// No message is lost or reordered, for one is taken only by the poll that returns it. A long message that had
    /// begun to come goes on coming, and waits for the next receive. Its send then succeeds, even a synchronous one.
    pub async fn recv_vec(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        let receiving = Receiving::new(self.hub(), (source.into(), filter.into()));
        consume_budget().await;
        receiving.await
    }

    /// See [`Endpoint::probe`]. Another task may receive the message first.
    pub async fn probe(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Status> {
        let (source, filter) = (source.into(), filter.into());
        consume_budget().await;
        loop {
            let id = {
                let engine = &mut self.hub().enter_open()?.endpoint.engine;
                engine.count_call();
                let source = engine.use_source(source)?;
                match engine.tagged().probe(source, filter)? {
                    Some(status) => return Ok(status),
                    None => engine.tagged().post_probe(source, filter, Owner::LISTED),
                }
            };
            // If it fails, so does the next look, unless a message has come after all.
            let _ = Underway::new(self.hub(), id, false).await;
        }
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
        let region = Arc::new(region);
        watch(self.hub(), move |engine| engine.region_users(&region).is_empty(), |_| Some(Ok(()))).await
    }

    /// See [`Endpoint::open_region`].
    pub async fn open_region(&self, peer: impl Into<PeerId>, key: u64) -> Result<RemoteRegion> {
        let peer = peer.into();
        let (opening, id) = self.hub().call(|endpoint| endpoint.engine.begin_open_region(peer, key, Owner::LISTED))?;
        Underway::new(self.hub(), id, false).await.map(|_| RemoteRegion(opening))
    }

    /// See [`Endpoint::put`].
    pub async fn put<T: Scalar>(&self, target: Target, numbers: &[T]) -> Result<()> {
        self.access(target, Work::Put(Until::Remote), as_bytes(numbers).to_vec().into()).await.map(drop)
    }

    /// See [`Endpoint::put_deferred`].
    pub async fn put_deferred<T: Scalar>(&self, target: Target, numbers: &[T]) -> Result<()> {
        self.access(target, Work::Put(Until::Local), as_bytes(numbers).to_vec().into()).await.map(drop)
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
        let is_flush = matches!(work, Work::Flush);
        let id = self.hub().call(|it| without_buffer(it.engine.begin_access(target, work, buffer, Owner::LISTED)))?;
        Underway::new(self.hub(), id, is_flush).await
    }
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
