//! An endpoint for tokio's tasks.

mod driver;
mod receivers;
mod regions;
mod state;
mod waits;

use std::{
    borrow::Cow,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::{coop::consume_budget, spawn_blocking};

use self::{
    driver::Driver,
    state::{Hub, Mark},
    waits::{OnDrop, Receiving},
};
use super::{Endpoint, peers::Dial, request::LISTED};
use crate::{
    Address, Config, Error, ErrorKind, Event, Filter, Peer, PeerId, Result, Route, Source, Status, Tag,
    config::LONGEST_TIMEOUT,
    inspect::Snapshot,
    proto::{Attempt, SendMode},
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
        self.hub.enter().begin_close(None);
    }
}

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
        endpoint.check_not_inherited()?;
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(Error::invalid("an async endpoint must be made inside a tokio runtime"));
        }
        let driver =
            Driver::new(&endpoint).map_err(|error| system_error("cannot have tokio watch the endpoint", &error))?;
        let (address, hub) = (endpoint.address().clone(), Arc::new(Hub::new(endpoint)));
        driver.spawn(hub.clone());
        Ok(Self(Arc::new(Handle { hub, address })))
    }

    fn hub(&self) -> &Hub {
        &self.0.hub
    }

    /// Makes a call that does not block, and takes no message.
    fn call<R>(&self, work: impl FnOnce(&mut Endpoint) -> Result<R>) -> Result<R> {
        self.hub().enter().drive(work)?
    }

    /// Calls `look` whenever anything has moved, until it finds something. It may take no message but nearwire's own.
    pub(crate) async fn wait_for<T>(&self, mut look: impl FnMut(&mut Endpoint) -> Option<T>) -> Result<T> {
        loop {
            let (found, mark) = {
                let state = &mut *self.hub().enter();
                let looked = state.drive(|endpoint| (look(endpoint), Mark::of(endpoint)))?;
                // Taking a message hides which ones have come meanwhile.
                state.open.iter_mut().for_each(|open| open.receivers.wake_where(|_| true, &mut state.due));
                looked
            };
            match found {
                Some(found) => return Ok(found),
                None => self.hub().watch(move |endpoint| Mark::of(endpoint) != mark, |_| Some(Ok(()))).await?,
            }
        }
    }

    /// See [`Endpoint::address`].
    pub fn address(&self) -> &Address {
        &self.0.address
    }

    /// See [`Endpoint::connect`].
    pub fn connect(&self, address: &Address) -> Result<Peer> {
        self.call(|endpoint| endpoint.connect(address))
    }

    /// See [`Endpoint::peer`]. `None` also once the endpoint is closing.
    pub fn peer(&self, id: PeerId) -> Option<Peer> {
        self.hub().lock().open().ok()?.endpoint.peer(id)
    }

    /// See [`Endpoint::peers`]. There are none once the endpoint is closing.
    pub fn peers(&self) -> Vec<Peer> {
        self.hub().lock().open().map_or_else(|_| Vec::new(), |open| open.endpoint.peers())
    }

    /// See [`Endpoint::snapshot`]. It fails once the endpoint is closing.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.hub().lock().open()?.endpoint.snapshot())
    }

    /// See [`Endpoint::connect_to`]. If this is dropped, the connection may still be made.
    pub async fn connect_to(&self, host_and_port: &str) -> Result<Peer> {
        let text = host_and_port.to_owned();
        let dial = off_the_runtime(move || Dial::resolve(&text)).await?;
        let ticket = self.call(|endpoint| endpoint.start_dial(dial))?;
        let _dialling = OnDrop(|| drop(self.call(|endpoint| Ok(endpoint.finish_dial(ticket)))));
        self.hub().watch(move |endpoint| endpoint.has_dialled(ticket), |endpoint| endpoint.finish_dial(ticket)).await
    }

    /// See [`Endpoint::establish`].
    pub async fn establish(&self, peer: impl Into<PeerId>) -> Result<Route> {
        let id = peer.into();
        let peer = self.call(|endpoint| endpoint.used_peer(id))?;
        let watched = peer.clone();
        self.hub().watch(move |_| watched.set_up_outcome().is_some(), |_| peer.set_up_outcome()).await
    }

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
        let ((), underway) = self.hub().start(|endpoint| {
            let attempt = match mode {
                SendMode::Standard => endpoint.attempt_send(peer, tag, bytes[..].into())?,
                SendMode::Synchronous | SendMode::Tracked => endpoint.use_peer(peer).map(|()| Attempt::Nothing)?,
            };
            let status = Status { peer, tag, len: bytes.len() };
            let go_on = || endpoint.continue_send(status, bytes.into_owned().into(), mode, LISTED, attempt);
            Ok(((), (attempt != Attempt::Delivered).then(go_on)))
        })?;
        underway.await.map(drop)
    }

    /// See [`Endpoint::recv_vec`]. If several tasks wait for the same message, any one of them gets it.
    ///
    /// # If dropped
    /// No message is lost or reordered, for one is taken only by the poll that returns it. A long message that had
    /// begun to come goes on coming, and waits for the next receive. Its send then succeeds, even a synchronous one.
    pub async fn recv_vec(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        let source = match source.into() {
            Source::Any => None,
            Source::Peer(peer) => Some(peer),
        };
        let receiving = Receiving::new(self.hub(), (source, filter.into()));
        consume_budget().await;
        receiving.await
    }

    /// See [`Endpoint::probe`]. Another task may receive the message first.
    pub async fn probe(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Status> {
        let (source, filter) = (source.into(), filter.into());
        consume_budget().await;
        let source = self.call(|endpoint| endpoint.use_source(source))?;
        let look = move |endpoint: &mut Endpoint| endpoint.proto.probe(source, filter).transpose();
        self.hub().watch(move |endpoint| look(endpoint).is_some(), look).await
    }

    /// See [`Endpoint::watch`]. Each arrival and ending goes to one of the tasks that watch, and a drop loses none.
    pub async fn watch(&self, messages: impl Into<Option<Filter>>) -> Result<Event> {
        let messages = messages.into();
        consume_budget().await;
        let take = |endpoint: &mut Endpoint| endpoint.next_event(messages).map(Ok);
        self.hub().watch(move |endpoint| endpoint.has_event(messages), take).await
    }

    /// Closes the endpoint for every handle, as [`Endpoint::close`] does. If this is dropped, closing goes on.
    ///
    /// Other tasks' sends go on to their end. Their other waits fail with [`Closed`](ErrorKind::Closed), as does any
    /// later call. Closing again gives the same result.
    pub async fn close(&self) -> Result<()> {
        self.hub().enter().begin_close(None);
        self.hub().closed().await
    }

    /// As [`close`](Self::close), and waits up to `timeout`.
    pub async fn close_within(&self, timeout: Duration) -> Result<()> {
        self.hub().enter().begin_close(Some(Instant::now() + timeout.min(LONGEST_TIMEOUT)));
        self.hub().closed().await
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
