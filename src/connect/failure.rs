//! Why one attempt to reach a listener failed.

use std::{fmt, io};

use super::control::ControlError;
use crate::{proto::handshake::Rejection, sys::limits, wire::setup::Verdict};

/// What a failed attempt means, in rising order of what it says about the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FailureKind {
    /// The attempt was pointless, or has no path.
    NoPath,
    /// Something else is there, or nothing is.
    NoListener,
    /// Nothing came back before the deadline.
    NoAnswer,
    /// The connection broke, and another may work.
    Retry,
    /// The listener is there, and has put this connection off.
    Busy,
    /// A limit of this system's or the listener's.
    Exhausted,
    /// The listener said no.
    Denied,
    /// The listener no longer has the session.
    Forgotten,
}

pub(super) struct Failure {
    pub place: String,
    pub kind: FailureKind,
    pub what: String,
    pub cause: Option<io::Error>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.what)
    }
}

impl Failure {
    pub fn new(place: &str, kind: FailureKind, what: impl Into<String>) -> Self {
        Self { place: place.into(), kind, what: what.into(), cause: None }
    }

    pub fn of_connect(place: &str, error: io::Error) -> Self {
        let kind = match error.raw_os_error() {
            Some(libc::ECONNREFUSED) => FailureKind::NoListener,
            Some(libc::ETIMEDOUT | libc::EHOSTUNREACH | libc::EAGAIN) => FailureKind::NoAnswer,
            Some(libc::ECONNRESET | libc::EPIPE) => FailureKind::Retry,
            Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS) => FailureKind::Exhausted,
            _ => FailureKind::NoPath,
        };
        let mut what = limits::explain(&error);
        if error.raw_os_error() == Some(libc::EADDRNOTAVAIL) {
            what += ". This node has no address of that kind, or no free port in net.ipv4.ip_local_port_range";
        }
        Self { place: place.into(), kind, what, cause: Some(error) }
    }

    pub fn of_control_error(place: &str, error: &ControlError) -> Self {
        let kind = match error {
            ControlError::HungUp(_) => FailureKind::Retry,
            ControlError::TimedOut => FailureKind::NoAnswer,
            ControlError::Malformed => FailureKind::NoListener,
            ControlError::Tls(_) => FailureKind::Denied,
            ControlError::Rejected(Rejection(verdict, reason)) => return Self::of_rejection(place, *verdict, reason),
        };
        Self::new(place, kind, format!("it {error}"))
    }

    pub fn of_rejection(place: &str, verdict: Verdict, reason: &str) -> Self {
        let kind = match verdict {
            Verdict::Refused => FailureKind::Denied,
            Verdict::TryAgain => FailureKind::Busy,
            Verdict::NotHere => FailureKind::NoListener,
            Verdict::Exhausted => FailureKind::Exhausted,
            Verdict::Forgotten => FailureKind::Forgotten,
        };
        Self::new(place, kind, format!("it {reason}"))
    }
}

/// For an error's text.
pub(super) fn list<'a>(failures: impl IntoIterator<Item = &'a Failure>) -> String {
    failures.into_iter().map(Failure::to_string).collect::<Vec<_>>().join("; ")
}
