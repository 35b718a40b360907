//! Set-up messages on a control connection.

use std::{
    fmt, io,
    net::SocketAddr,
    os::fd::{BorrowedFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use super::{
    context::Context,
    keepalive,
    reactor::{Backoff, Reactor},
};
use crate::{
    log::log,
    proto::handshake::{Binding, Rejection},
    sys::{Credentials, Interest, Moment, Socket, limits},
    tls::Session,
    transport::{AnyLink, Carrier},
    wire::setup::{PREFIX_LEN, Setup, body_len},
};

const WARN_EVERY: Duration = Duration::from_secs(10);
/// Far more than a handshake or a message takes. Without a bound, a stream of records that bring no message would keep the thread.
const MOST_SEALED_BYTES: usize = 256 << 10;

/// Why set-up on a control connection ended early.
pub(super) enum ControlError {
    HungUp(Option<io::Error>),
    TimedOut,
    Malformed,
    /// Worded to follow the name of the other side.
    Tls(String),
    /// The listener does not want the protection that the dialler does.
    Rejected(Rejection),
}

/// Worded to follow the name of the other side.
impl fmt::Display for ControlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HungUp(None) => f.write_str("closed the connection during set-up"),
            Self::HungUp(Some(error)) => write!(f, "lost the connection during set-up: {}", limits::explain(error)),
            Self::TimedOut => f.write_str("accepted the connection and then did not answer in time"),
            Self::Malformed => f.write_str("sent something that is not nearwire's handshake"),
            Self::Tls(what) | Self::Rejected(Rejection(_, what)) => f.write_str(what),
        }
    }
}

pub(super) struct ControlConnection<'a> {
    reactor: &'a Reactor,
    pub socket: Arc<Socket>,
    /// Present exactly if this is a Unix socket.
    pub credentials: Option<Credentials>,
    /// The other end of a TCP connection. The kernel no longer gives it after a reset.
    pub remote: Option<SocketAddr>,
    /// What to call the other side.
    pub peer_name: String,
    pub began: Moment,
    pub deadline: Moment,
    /// When to log that set-up is still waiting. Never, for a stranger.
    warn_at: Option<Moment>,
    /// The descriptor that came with the last message.
    pub descriptor: Option<io::Result<OwnedFd>>,
    /// TLS, once that has begun. The link takes it over.
    pub session: Option<Session>,
    /// What its records have brought, and no message has taken.
    opened: Vec<u8>,
    sealed_bytes_read: usize,
    /// If set, each message moves the deadline on by this much.
    longest_pause: Option<Duration>,
}

impl<'a> ControlConnection<'a> {
    pub fn new(
        reactor: &'a Reactor,
        socket: Socket,
        is_unix: bool,
        peer_name: String,
        deadline: Moment,
    ) -> io::Result<Self> {
        // Not room to write, which would wake this thread each time the other side reads.
        reactor.watch(&socket, Interest::NewInput)?;
        let credentials =
            if is_unix { Some(socket.credentials()?) } else { socket.set_tcp_nodelay(true).map(|()| None)? };
        Ok(Self {
            reactor,
            remote: socket.remote(),
            socket: Arc::new(socket),
            credentials,
            peer_name,
            began: Moment::now(),
            deadline,
            warn_at: None,
            descriptor: None,
            session: None,
            opened: Vec::new(),
            sealed_bytes_read: 0,
            longest_pause: None,
        })
    }

    /// Allows the other side the whole set-up time-out, since it may be stopped or its node overloaded.
    pub fn extend_deadline(&mut self, context: &Context) {
        let setup_timeout = context.setup_timeout();
        if self.credentials.is_none() {
            keepalive::enable(&self.socket, context.common.config.timeout);
        }
        self.deadline = Moment::now() + setup_timeout;
        self.warn_at = Some(Moment::now() + WARN_EVERY.min(setup_timeout / 10));
    }

    /// From now on set-up may take any time, as long as it moves.
    pub fn limit_pauses(&mut self, longest: Duration) {
        (self.longest_pause, self.warn_at) = (Some(longest), None);
        self.note_progress();
    }

    fn note_progress(&mut self) {
        self.deadline = self.longest_pause.map_or(self.deadline, |pause| Moment::now() + pause);
    }

    /// Set-up is over. Beside any other link, the socket carries only doorbells from now on.
    pub fn pass_encryption_to(&mut self, link: &mut AnyLink) {
        if let (AnyLink::Network(Carrier::Tcp(link)), Some(session)) = (link, self.session.take()) {
            link.encrypt(session);
        }
    }

    /// Makes TLS's own handshake. All later messages go through the session.
    pub async fn start_tls(&mut self, session: Session) -> Result<(), ControlError> {
        self.session = Some(session);
        loop {
            self.write(Vec::new(), None).await?;
            if !self.session.as_ref().is_some_and(Session::is_handshaking) {
                return Ok(());
            }
            self.read_sealed().await?;
        }
    }

    pub fn certified_name(&self) -> Option<String> {
        self.session.as_ref()?.peer_name()
    }

    /// It differs between a Unix socket and TCP, so that no local process can pass one off as the other.
    pub fn binding(&self) -> Option<Binding> {
        self.session.as_ref()?.binding(&[self.credentials.is_some().into()]).map(Binding)
    }

    async fn pause(&mut self) -> Result<(), ControlError> {
        let now = Moment::now();
        if now >= self.deadline {
            return Err(ControlError::TimedOut);
        }
        if self.warn_at.is_some_and(|at| at <= now) {
            let left = (self.deadline - now).as_secs();
            log!(
                WARN,
                "still waiting for {} to answer during set-up, for up to {left} s more. Is it stopped?",
                self.peer_name
            );
            self.warn_at = Some(now + WARN_EVERY);
        }
        self.reactor.pause(Some(self.warn_at.map_or(self.deadline, |at| at.min(self.deadline)))).await;
        Ok(())
    }

    async fn await_room(&mut self) -> Result<(), ControlError> {
        self.reactor.forget(&self.socket);
        self.reactor.watch(&*self.socket, Interest::AnyChange).map_err(|error| ControlError::HungUp(Some(error)))?;
        self.pause().await
    }

    pub async fn send(&mut self, message: &Setup) -> Result<(), ControlError> {
        self.send_with(message, None).await
    }

    pub async fn send_with(&mut self, message: &Setup, fd: Option<BorrowedFd<'_>>) -> Result<(), ControlError> {
        self.write(message.encode(), fd).await.map(|()| self.note_progress())
    }

    async fn write(&mut self, mut bytes: Vec<u8>, mut fd: Option<BorrowedFd<'_>>) -> Result<(), ControlError> {
        if let Some(session) = &mut self.session {
            let sealed = session.seal(&std::mem::take(&mut bytes)).and_then(|()| session.write_to(&mut bytes));
            sealed.map_err(|error| ControlError::HungUp(Some(error)))?;
        }
        let (mut sent, mut backoff) = (0, Backoff::new());
        while sent < bytes.len() {
            let rest = &bytes[sent..];
            match fd.map_or_else(|| self.socket.write(rest), |fd| self.socket.write_with_descriptor(rest, fd)) {
                Ok(len) => (sent, fd) = (sent + len, None),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.await_room().await?,
                // This user has too many descriptors in flight, which passes as their receivers catch up.
                Err(error) if error.raw_os_error() == Some(libc::ETOOMANYREFS) && !self.deadline.has_passed() => {
                    backoff.wait(self.reactor).await;
                }
                Err(error) => return Err(ControlError::HungUp(Some(error))),
            }
        }
        Ok(())
    }

    pub async fn receive(&mut self) -> Result<Setup, ControlError> {
        Ok(self.receive_with_bytes().await?.0)
    }

    /// Reads no byte past the message, because what follows may belong to the link.
    pub async fn receive_with_bytes(&mut self) -> Result<(Setup, Vec<u8>), ControlError> {
        let mut bytes = Vec::new();
        self.descriptor = None;
        self.read_up_to(&mut bytes, PREFIX_LEN).await?;
        let len = bytes.first_chunk().and_then(body_len).ok_or(ControlError::Malformed)?;
        self.read_up_to(&mut bytes, PREFIX_LEN + len).await?;
        self.sealed_bytes_read = 0;
        self.note_progress();
        Ok((Setup::decode(&bytes).ok_or(ControlError::Malformed)?, bytes))
    }

    /// Takes memory only for bytes that have come.
    async fn read_up_to(&mut self, bytes: &mut Vec<u8>, len: usize) -> Result<(), ControlError> {
        while bytes.len() < len {
            let most = len - bytes.len();
            match self.opened.len() {
                _ if self.session.is_none() => self.read_some(bytes, most).await?,
                0 => self.read_sealed().await?,
                opened => bytes.extend(self.opened.drain(..most.min(opened))),
            }
        }
        Ok(())
    }

    async fn read_sealed(&mut self) -> Result<(), ControlError> {
        let mut sealed = Vec::new();
        self.read_some(&mut sealed, self.session.as_ref().map_or(0, Session::wanted)).await?;
        self.sealed_bytes_read += sealed.len();
        if self.sealed_bytes_read > MOST_SEALED_BYTES {
            return Err(ControlError::Malformed);
        }
        let keep = |plain: &[u8]| {
            self.opened.extend_from_slice(plain);
            Ok(())
        };
        let Some(Err(error)) = self.session.as_mut().map(|it| it.open(&sealed, keep)) else { return Ok(()) };
        // TLS's alert tells the other side why.
        let _ = self.write(Vec::new(), None).await;
        Err(ControlError::Tls(error.to_string()))
    }

    async fn read_some(&mut self, bytes: &mut Vec<u8>, most: usize) -> Result<(), ControlError> {
        loop {
            match self.try_read(bytes, most) {
                Ok(0) => return Err(ControlError::HungUp(None)),
                Ok(_) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.pause().await?,
                Err(error) => return Err(ControlError::HungUp(Some(error))),
            }
        }
    }

    fn try_read(&mut self, bytes: &mut Vec<u8>, most: usize) -> io::Result<usize> {
        let mut piece = [0; 1024];
        let (len, descriptor) = self.socket.read_with_descriptor(&mut piece[..most.min(1024)])?;
        bytes.extend_from_slice(&piece[..len]);
        self.descriptor = self.descriptor.take().or(descriptor);
        Ok(len)
    }
}
