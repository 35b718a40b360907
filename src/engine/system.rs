//! The real platform: sockets, NICs, the clock and the connection manager.

use super::platform::{Platform, Ready};
use crate::{
    Error, ErrorKind, PeerId,
    connect::{
        Command, Common, LinkId, Place,
        evidence::{PeerProcess, explain_death},
        liveness::{advice_on_stall, explain_loss},
    },
    sys::{
        Interest, Moment, Socket, barrier, cgroup::Memory, clock::HEARTBEAT, host::coarse_now, poller::SLEEP_WHEN_BLIND,
    },
    transport::{AnyLink, verbs::CompletionChannels},
    wire::LastFrame,
};
use foldhash::HashMap;
use std::{
    collections::VecDeque,
    io,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::{Duration, Instant},
};

const MAIL: u64 = u64::MAX;
const NICS: u64 = MAIL - 1;

/// The other end of a link.
pub(super) struct Remote {
    pub peer: PeerId,
    pub link: LinkId,
    pub place: Place,
    pub process: Option<Box<PeerProcess>>,
}

struct Connection {
    remote: Remote,
    /// The latest, if the link is resumable.
    socket: Arc<Socket>,
    is_watched: bool,
    is_resumable: bool,
    /// Since when the peer's open has waited for room to pass a descriptor.
    export_blocked_at: Option<Moment>,
    /// What the link sends as it ends.
    last_frames: Vec<LastFrame>,
    /// The bytes of those that the socket must still deliver, if it carries them.
    lingers_for: Option<Vec<u8>>,
}

/// The real system.
pub(crate) struct System {
    common: Arc<Common>,
    nics: CompletionChannels,
    connections: HashMap<u32, Connection>,
    /// The peers that have lost their link and are being probed, each with its ending if it is not found alive. `None`
    /// once the connection manager has stopped.
    pub(super) doubts: Option<HashMap<u32, Error>>,
}

impl System {
    pub fn new(common: Arc<Common>) -> io::Result<Self> {
        common.poller.add(&*common.reports.doorbell, MAIL, Interest::Input)?;
        let (nics, connections) = Default::default();
        Ok(Self { common, nics, connections, doubts: Some(HashMap::default()) })
    }

    /// Watches the descriptors of a link that is about to be attached.
    pub(super) fn watch(&mut self, link: &mut AnyLink, socket: Arc<Socket>, remote: Remote) -> io::Result<()> {
        let (index, is_resumable) = (remote.peer.index, link.resumable().is_some());
        let (is_watched, export_blocked_at, last_frames, lingers_for) = Default::default();
        let connection = Connection {
            remote,
            socket: socket.clone(),
            is_watched,
            is_resumable,
            export_blocked_at,
            last_frames,
            lingers_for,
        };
        self.connections.insert(index, connection);
        self.rewatch(index, link, Some(socket))
    }

    /// Watches those of the link's new connection, if it has one, in place of the last one's.
    pub(super) fn rewatch(&mut self, index: u32, link: &mut AnyLink, socket: Option<Arc<Socket>>) -> io::Result<()> {
        self.nics.forget_broken();
        let (Some(connection), poller) = (self.connections.get_mut(&index), &self.common.poller) else { return Ok(()) };
        if std::mem::replace(&mut connection.is_watched, socket.is_some()) && connection.socket.is_intact() {
            poller.remove(&*connection.socket);
        }
        let Some(socket) = socket else { return Ok(()) };
        connection.socket = socket;
        poller.add(&*connection.socket, index.into(), Interest::Input)?;
        link.on_nic(|link| self.nics.adopt(link, index, poller, NICS)).unwrap_or(Ok(()))
    }

    pub fn has_link(&self, index: u32, link: LinkId) -> bool {
        self.connections.get(&index).is_some_and(|connection| connection.remote.link == link)
    }

    /// The indices of the peers that have a link to another endpoint.
    pub fn linked(&self) -> Vec<u32> {
        self.connections.keys().copied().collect()
    }

    /// The indices of the peers whose link is resumable.
    pub fn resumable(&self) -> impl Iterator<Item = u32> {
        self.connections.iter().filter(|(_, connection)| connection.is_resumable).map(|(&index, _)| index)
    }

    /// See [`advice_on_stall`].
    pub fn advice_on_stall(&self, index: u32) -> String {
        let over_tcp = self.connections.get(&index).filter(|connection| connection.socket.remote().is_some());
        over_tcp.map(|connection| advice_on_stall(&connection.socket.health())).unwrap_or_default()
    }

    /// Has the link send these when it ends. False if there is no link to another endpoint.
    pub fn end_with_frames(&mut self, index: u32, frames: Vec<LastFrame>) -> bool {
        self.connections.get_mut(&index).map(|connection| connection.last_frames = frames).is_some()
    }
}

impl Platform for System {
    type Link = AnyLink;

    #[inline]
    fn now(&self) -> Duration {
        coarse_now()
    }

    fn precise_now(&self) -> Instant {
        Instant::now()
    }

    fn wait(&mut self, timeout: Option<Duration>, ready: &mut VecDeque<Ready>) {
        let timeout = timeout.unwrap_or(HEARTBEAT);
        if self.common.failure().is_some() {
            return std::thread::sleep(timeout.min(SLEEP_WHEN_BLIND));
        }
        match self.common.poller.wait(timeout) {
            // The program may have put an epoll of its own under the number, and nobody has noticed yet.
            Ok(tokens) => ready.extend(tokens.filter_map(|token| match token {
                MAIL => Some(Ready::Mail),
                NICS => Some(Ready::Nics),
                index => self.connections.contains_key(&(index as u32)).then_some(Ready::Link(index as u32)),
            })),
            Err(error) => self.common.fail("it cannot wait for its peers", &error),
        }
    }

    fn watch_for_room(&mut self, index: u32, is_wanted: bool) {
        if let Some(Connection { socket, is_watched: true, .. }) = self.connections.get(&index) {
            let interest = if is_wanted { Interest::InputOrRoom } else { Interest::Input };
            if let Err(error) = self.common.poller.change(&**socket, index.into(), interest) {
                self.common.fail("it cannot watch a socket", &error);
            }
        }
    }

    fn arm_nics(&mut self) -> Vec<u32> {
        self.nics.wake()
    }

    fn barrier(&self) -> bool {
        !self.common.has_barrier || barrier::make()
    }

    fn explain_loss(&self, index: u32, cause: Option<io::Error>, (used, limit): (u64, u64)) -> Error {
        let connection = self.connections.get(&index);
        let socket = connection.map(|connection| &*connection.socket);
        explain_loss(cause.or_else(|| socket?.write_error()).as_ref()).unwrap_or_else(|| {
            let process = connection.and_then(|connection| connection.remote.process.as_deref());
            explain_death(process, socket, (limit > 0).then_some(Memory { limit, used }))
        })
    }

    fn doubt(&mut self, index: u32, ending: &Error, was_reset: bool) -> bool {
        // The connection manager has dialled a resumable link's peer already.
        let Some((Connection { remote, is_resumable: false, .. }, doubts)) =
            self.connections.get(&index).zip(self.doubts.as_mut())
        else {
            return false;
        };
        let is_in_doubt = ending.kind() == ErrorKind::Died
            && match remote.place {
                Place::Local => !remote.process.as_deref().is_some_and(PeerProcess::is_gone),
                Place::Dialled(_) => true,
                // A client may be out of reach, and the news of its every death should not wait for that.
                Place::Stated(_) => was_reset,
                Place::Unknown => false,
            };
        if is_in_doubt {
            doubts.insert(index, ending.clone());
            self.common.commands.post(Command::Probe(remote.peer, remote.link.identity, remote.place));
        }
        is_in_doubt
    }

    fn before_shutting(&mut self, index: u32, link: &mut AnyLink) {
        if let Some(connection) = self.connections.get_mut(&index) {
            connection.lingers_for = link.send_last(&connection.last_frames);
        }
    }

    fn forget(&mut self, index: u32) {
        let Some(Connection { remote, socket, lingers_for, .. }) = self.connections.remove(&index) else { return };
        if socket.is_intact() {
            self.common.poller.remove(&*socket);
        }
        self.common.commands.post(Command::Release(remote.link));
        match lingers_for {
            Some(rest) => self.common.commands.post(Command::Linger(socket, rest)),
            // The connection manager may hold the socket a little longer, and the peer should not have to wait.
            None => socket.hang_up(),
        }
    }

    fn fetch_region(&mut self, index: u32, key: u64) {
        if let Some(Connection { remote, .. }) = self.connections.get(&index) {
            self.common.commands.post(Command::Fetch(remote.peer, remote.link.identity, key));
        }
    }

    /// After the time-out messages serve the region, so that no open waits for ever.
    fn retry_export_later(&mut self, index: u32, is_retry: bool) -> bool {
        let Some(Connection { export_blocked_at, .. }) = self.connections.get_mut(&index) else { return false };
        let waited =
            export_blocked_at.insert(export_blocked_at.filter(|_| is_retry).unwrap_or_else(Moment::now)).elapsed();
        let may_retry = waited < self.common.config.timeout;
        if may_retry {
            self.common.commands.post(Command::BackOff { peer: index, waited });
        }
        may_retry
    }
}

impl AsFd for System {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.common.poller.as_fd()
    }
}
