//! Blocking calls with a deadline. Those without one are these, with none.

use std::{
    io::{IoSlice, IoSliceMut},
    time::{Duration, Instant},
};

use super::{Endpoint, call::Call};
use crate::{Error, ErrorKind, Filter, Message, Peer, PeerId, Result, Route, Source, Status, Tag, proto::SendMode};

/// An endpoint's blocking calls, with a deadline. [`Endpoint::within`] and [`Endpoint::until`] make one.
///
/// When the deadline passes, the operation is withdrawn and fails with [`ErrorKind::TimedOut`]. One that is too far
/// along for that gets another second. If it has still not ended, its link is given up ([`ErrorKind::Abandoned`]),
/// because the buffer cannot be handed back while the peer may use it.
#[derive(Debug)]
#[must_use]
pub struct Timed<'a> {
    pub(super) endpoint: &'a mut Endpoint,
    pub(super) deadline: Option<Instant>,
}

impl Endpoint {
    /// The blocking calls, with a deadline that is `timeout` from now.
    pub fn within(&mut self, timeout: Duration) -> Timed<'_> {
        self.until(Instant::now().checked_add(timeout))
    }

    /// The blocking calls, with this deadline, or with none.
    #[inline]
    pub fn until(&mut self, deadline: impl Into<Option<Instant>>) -> Timed<'_> {
        Timed { endpoint: self, deadline: deadline.into() }
    }

    #[inline(always)]
    pub(super) fn forever(&mut self) -> Timed<'_> {
        self.until(None)
    }

    /// Makes progress until `look` finds something, or else until the deadline.
    #[inline]
    pub(crate) fn look_until<T>(
        &mut self,
        deadline: Option<Instant>,
        mut look: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let mut found = None;
        self.wait_until(deadline, |endpoint| {
            found = look(endpoint);
            found.is_some()
        });
        found
    }
}

impl<'a> Timed<'a> {
    #[inline(always)]
    pub(super) fn call(self) -> Call<&'a mut Endpoint> {
        Call { waiter: self.endpoint, deadline: self.deadline }
    }
}

impl Timed<'_> {
    /// See [`Endpoint::send`].
    #[inline]
    pub fn send(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        let (peer, tag) = (peer.into(), tag.into());
        if self.endpoint.send_directly(peer, tag, bytes.into()) {
            Ok(())
        } else {
            self.call().send(peer, tag.for_slow_path(), bytes)
        }
    }

    /// See [`Endpoint::send_sync`].
    pub fn send_sync(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.call().send_parts(peer.into(), tag.into(), &[IoSlice::new(bytes)], SendMode::Synchronous)
    }

    /// See [`Endpoint::send_vectored`].
    pub fn send_vectored(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, parts: &[IoSlice<'_>]) -> Result<()> {
        self.call().send_parts(peer.into(), tag.into(), parts, SendMode::Standard)
    }

    /// See [`Endpoint::recv`].
    #[inline]
    pub fn recv(self, source: impl Into<Source>, filter: impl Into<Filter>, buffer: &mut [u8]) -> Result<Status> {
        let (source, filter) = (source.into(), filter.into());
        if let Some(status) = self.endpoint.receive_directly(source, filter, buffer, || false) {
            return Ok(status);
        }
        self.call().recv(source, filter, buffer)
    }

    /// See [`Endpoint::recv_vectored`].
    pub fn recv_vectored(
        self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        parts: &mut [IoSliceMut<'_>],
    ) -> Result<Status> {
        self.call().recv_parts(source.into(), filter.into(), parts)
    }

    /// See [`Endpoint::recv_vec`].
    pub fn recv_vec(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        self.call().recv_vec(source.into(), filter.into())
    }

    /// See [`Endpoint::recv_claimed`].
    pub fn recv_claimed(self, message: Message, buffer: &mut [u8]) -> Result<Status> {
        self.call().recv_claimed(message, buffer)
    }

    /// See [`Endpoint::recv_claimed_vec`].
    pub fn recv_claimed_vec(self, message: Message) -> Result<(Vec<u8>, Status)> {
        self.call().recv_claimed_vec(message)
    }

    /// See [`Endpoint::probe`].
    pub fn probe(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Status> {
        let (source, filter) = (self.endpoint.use_source(source.into())?, filter.into());
        self.wait_for("a message to probe", |endpoint| endpoint.proto.probe(source, filter).transpose())
    }

    /// See [`Endpoint::claim`].
    pub fn claim(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Message> {
        let (source, filter) = (self.endpoint.use_source(source.into())?, filter.into());
        self.wait_for("a message to claim", |endpoint| endpoint.proto.claim(source, filter).transpose())
    }

    /// See [`Endpoint::connect_to`].
    pub fn connect_to(self, host_and_port: &str) -> Result<Peer> {
        self.endpoint.dial_and_wait(host_and_port, self.deadline)
    }

    /// See [`Endpoint::establish`].
    pub fn establish(self, peer: impl Into<PeerId>) -> Result<Route> {
        let peer = self.endpoint.used_peer(peer.into())?;
        self.wait_for(&format!("{peer} to connect"), |_| peer.set_up_outcome())
    }

    /// Makes progress until `look` finds something.
    #[inline]
    pub(super) fn wait_for<T>(self, what: &str, look: impl FnMut(&mut Endpoint) -> Option<Result<T>>) -> Result<T> {
        self.endpoint.check_not_inherited()?;
        self.endpoint.look_until(self.deadline, look).unwrap_or_else(|| Err(late(what)))
    }
}

#[cold]
pub(super) fn late(what: &str) -> Error {
    Error::new(ErrorKind::TimedOut, format!("the deadline passed while waiting for {what}"))
}
