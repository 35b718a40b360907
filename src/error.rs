//! What went wrong, in a form that a program can branch on and a person can act on.

use std::{fmt, io, panic::RefUnwindSafe, sync::Arc};

use crate::{PeerId, Status};

/// The result of a nearwire call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, address or setting is not valid.
    InvalidInput,
    /// The operation was withdrawn, and had no effect.
    Cancelled,
    /// The deadline passed.
    TimedOut,
    /// The receive buffer was too short. It holds the start of the message, and [`Error::status`] the full length.
    Truncated,
    /// The peer closed its endpoint in order.
    Closed,
    /// The peer went away without closing.
    Died,
    /// The peer's node does not answer.
    Unreachable,
    /// Nothing listens there, the secret is wrong, or the two sides have no route in common.
    Refused,
    /// The peer sent something that no correct peer sends.
    Protocol,
    /// A checksum shows that bytes changed on the way.
    Corrupt,
    /// This side gave the link up, because a deadline passed while the peer still had a claim on a buffer.
    Abandoned,
    /// The system refused a resource, such as memory, a descriptor or a thread.
    System,
    /// An access to a region was refused, and touched nothing: its key, its range or its writing is not allowed.
    Denied,
    /// An [`Interrupter`](crate::Interrupter) ended the call. Nothing was lost, and the call can be made again.
    Interrupted,
    /// One side [disconnected](crate::Endpoint::disconnect) the other, and [`Error::reason`] says why.
    Disconnected,
    /// The connection broke while the peer lived, as when a firewall resets it. The two can connect again.
    Reset,
    /// The receiver declined or discarded the message, or had no memory for it.
    Declined,
    /// The message is longer than the receiver's [limit](crate::Config::recv_limit), and [`Error::status`] has its
    /// length. Or the shared buffer is longer than its [pool's](crate::Config::pool_limit).
    TooLarge,
    /// The server answered a call with an error, which has an [`Error::code`] and an [`Error::reason`].
    Remote,
    /// The peer runs an earlier release, which lacks the feature.
    Unsupported,
    /// Two ranks called different collectives, or gave different types, lengths or roots.
    Mismatch,
    /// A rank gave a collective up, which failed its group.
    Aborted,
}

/// A failure and its explanation: which peer, which step, the system's error, and what to change.
///
/// Branch on its [`kind`](Self::kind). The text is for people, and may change in any release.
#[derive(Clone)]
pub struct Error(Arc<Detail>);

/// The facts of a failure, which become words only when they are shown. A program may provoke a time-out, a cancellation,
/// a short buffer or a denial at any rate, so each of those keeps its values. A rare failure's cause is its text.
pub(crate) trait Cause: fmt::Display + Send + Sync + RefUnwindSafe + 'static {}

impl<T: fmt::Display + Send + Sync + RefUnwindSafe + 'static> Cause for T {}

#[derive(Clone)]
struct Detail {
    kind: ErrorKind,
    cause: Arc<dyn Cause>,
    os_error: Option<i32>,
    peer: Option<PeerId>,
    status: Option<Status>,
    code: Option<u32>,
    reason: Option<Arc<str>>,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::because(kind, message.into())
    }

    #[cold]
    pub(crate) fn because(kind: ErrorKind, cause: impl Cause) -> Self {
        Self(Arc::new(Detail {
            kind,
            cause: Arc::new(cause),
            os_error: None,
            peer: None,
            status: None,
            code: None,
            reason: None,
        }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn cancelled() -> Self {
        Self::because(ErrorKind::Cancelled, "the operation was cancelled")
    }

    pub(crate) fn protocol(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Protocol, format!("broke the protocol: {message}"))
    }

    pub(crate) fn caused_by(mut self, cause: &io::Error) -> Self {
        Arc::make_mut(&mut self.0).os_error = cause.raw_os_error();
        self
    }

    /// Makes `subject` the subject of the message, which must read as a predicate.
    pub(crate) fn said_of(mut self, subject: impl fmt::Display) -> Self {
        let detail = Arc::make_mut(&mut self.0);
        detail.cause = Arc::new(format!("{subject} {}", detail.cause));
        self
    }

    pub(crate) fn concerning(mut self, peer: PeerId) -> Self {
        Arc::make_mut(&mut self.0).peer = Some(peer);
        self
    }

    pub(crate) fn with_status(mut self, status: Status) -> Self {
        Arc::make_mut(&mut self.0).status = Some(status);
        self.concerning(status.source())
    }

    /// `reason` is printable, and already part of the cause.
    pub(crate) fn with_reason(mut self, reason: &str) -> Self {
        Arc::make_mut(&mut self.0).reason = Some(reason.into());
        self
    }

    pub(crate) fn with_code(mut self, code: u32) -> Self {
        Arc::make_mut(&mut self.0).code = Some(code);
        self
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The peer that the failure concerns, if it concerns one.
    pub fn peer(&self) -> Option<PeerId> {
        self.0.peer
    }

    /// The source, tag and full length of the message that did not fit.
    pub fn status(&self) -> Option<Status> {
        self.0.status
    }

    /// The number with which a server answered a call that failed. It is `None` if the server gave no answer of its own.
    pub fn code(&self) -> Option<u32> {
        self.0.code
    }

    /// The text that a program gave when it disconnected a peer or answered a call with an error, made printable.
    pub fn reason(&self) -> Option<&str> {
        self.0.reason.as_deref()
    }

    /// The `errno` behind the failure, if there is one.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.os_error
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.cause)
    }
}

/// Reads well, because this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.cause)
    }
}

impl std::error::Error for Error {}

/// Takes the nearest kind, and keeps the error itself, which [`io::Error::downcast`] gives back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::Mismatch => io::ErrorKind::InvalidInput,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Closed => io::ErrorKind::BrokenPipe,
            ErrorKind::Died | ErrorKind::Reset => io::ErrorKind::ConnectionReset,
            ErrorKind::Unreachable => io::ErrorKind::HostUnreachable,
            ErrorKind::Refused => io::ErrorKind::ConnectionRefused,
            ErrorKind::Abandoned | ErrorKind::Disconnected | ErrorKind::Aborted => io::ErrorKind::ConnectionAborted,
            ErrorKind::Truncated | ErrorKind::Protocol | ErrorKind::Corrupt => io::ErrorKind::InvalidData,
            ErrorKind::Denied => io::ErrorKind::PermissionDenied,
            ErrorKind::Interrupted => io::ErrorKind::Interrupted,
            ErrorKind::TooLarge => io::ErrorKind::OutOfMemory,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            // Not `Interrupted` or `WouldBlock`, whatever the system said: callers take those to mean "try again".
            ErrorKind::Cancelled | ErrorKind::System | ErrorKind::Declined | ErrorKind::Remote => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
