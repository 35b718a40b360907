//! Blocking calls with a deadline. Those without one are these, with none.

use std::{
    io::{IoSlice, IoSliceMut},
    time::{Duration, Instant},
};

use super::Endpoint;
use crate::{
    Error, ErrorKind, Filter, Message, Peer, PeerId, Result, Route, Source, Status, Tag,
    buffer::{Buffer, Loan},
    proto::{Attempt, Destination, Owner, Place, SendMode},
};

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
}

impl Timed<'_> {
    /// See [`Endpoint::send`].
    #[inline]
    pub fn send(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        let (peer, tag) = (peer.into(), tag.into());
        if self.endpoint.send_directly(peer, tag, bytes.into()) { Ok(()) } else { self.send_standard(peer, tag, bytes) }
    }

    #[inline(never)]
    fn send_standard(self, peer: PeerId, tag: Tag, bytes: &[u8]) -> Result<()> {
        self.endpoint.lending(|endpoint| {
            let attempt = endpoint.attempt_any_send(peer, tag, bytes.into())?;
            if attempt == Attempt::Delivered {
                return Ok(());
            }
            // SAFETY: `complete` or else `lending` ends the operation before the borrow ends.
            let buffer = unsafe { Buffer::lent(bytes.as_ptr(), bytes.len()) };
            let status = Status { peer, tag, len: bytes.len() };
            let id = endpoint.continue_send(status, buffer, SendMode::Standard, Owner::KEEP, attempt);
            endpoint.complete(id, self.deadline).map(drop)
        })
    }

    /// See [`Endpoint::send_sync`].
    pub fn send_sync(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.send_parts(peer.into(), tag.into(), &[IoSlice::new(bytes)], SendMode::Synchronous)
    }

    /// See [`Endpoint::send_vectored`].
    pub fn send_vectored(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, parts: &[IoSlice<'_>]) -> Result<()> {
        self.send_parts(peer.into(), tag.into(), parts, SendMode::Standard)
    }

    fn send_parts(self, peer: PeerId, tag: Tag, parts: &[IoSlice<'_>], mode: SendMode) -> Result<()> {
        // SAFETY: `complete` or else `lending` ends the operation before the borrow ends.
        let buffer = unsafe { Buffer::lent_parts(parts.iter().map(|part| (part.as_ptr(), part.len()))) }?;
        self.endpoint.lending(|endpoint| {
            let id = endpoint.begin_send(peer, tag, buffer, mode, Owner::KEEP).map_err(|(error, _)| error)?;
            endpoint.complete(id, self.deadline).map(drop)
        })
    }

    /// See [`Endpoint::recv`].
    #[inline]
    pub fn recv(self, source: impl Into<Source>, filter: impl Into<Filter>, buffer: &mut [u8]) -> Result<Status> {
        let (source, filter) = (source.into(), filter.into());
        if let Some(status) = self.endpoint.receive_directly(source, filter, buffer) {
            return Ok(status);
        }
        // SAFETY: `receive` ends the operation before the borrow ends.
        let loan = unsafe { Loan::new(buffer.as_mut_ptr(), buffer.len()) };
        self.receive(source, filter, loan)
    }

    /// See [`Endpoint::recv_vectored`].
    pub fn recv_vectored(
        self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        parts: &mut [IoSliceMut<'_>],
    ) -> Result<Status> {
        let parts = parts.iter_mut().map(|part| (part.as_mut_ptr().cast_const(), part.len()));
        // SAFETY: `receive` ends the operation before the borrow ends.
        let buffer = unsafe { Buffer::lent_parts(parts) }?;
        self.receive(source.into(), filter.into(), Destination::Buffer(buffer))
    }

    /// See [`Endpoint::recv_vec`].
    pub fn recv_vec(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        let source = self.endpoint.use_source(source.into())?;
        let id = self.endpoint.begin_receive(source, filter.into(), Destination::NewVec, Owner::KEEP);
        self.endpoint.complete_vec(id, self.deadline)
    }

    #[inline(never)]
    fn receive(self, source: Source, filter: Filter, into: impl Place) -> Result<Status> {
        self.endpoint.lending(|endpoint| {
            let source = endpoint.use_source(source)?;
            let id = endpoint.begin_receive(source, filter, into, Owner::KEEP);
            endpoint.complete(id, self.deadline)
        })
    }

    /// See [`Endpoint::recv_claimed`].
    pub fn recv_claimed(self, message: Message, buffer: &mut [u8]) -> Result<Status> {
        // SAFETY: `complete` or else `lending` ends the operation before the borrow ends.
        let buffer = unsafe { Buffer::lent(buffer.as_mut_ptr(), buffer.len()) };
        self.endpoint.lending(|endpoint| {
            let id = endpoint.begin_claimed(message, Destination::Buffer(buffer), Owner::KEEP)?;
            endpoint.complete(id, self.deadline)
        })
    }

    /// See [`Endpoint::recv_claimed_vec`].
    pub fn recv_claimed_vec(self, message: Message) -> Result<(Vec<u8>, Status)> {
        let id = self.endpoint.begin_claimed(message, Destination::NewVec, Owner::KEEP)?;
        self.endpoint.complete_vec(id, self.deadline)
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
        let id = peer.into();
        self.endpoint.use_peer(id)?;
        let peer = self.endpoint.proto.peer(id.index).clone();
        let outcome = |_: &mut Endpoint| peer.route().cloned().map(Ok).or_else(|| peer.ending().cloned().map(Err));
        self.wait_for(&format!("{peer} to connect"), outcome)
    }

    /// Makes progress until `look` finds something.
    #[inline]
    pub(super) fn wait_for<T>(self, what: &str, mut look: impl FnMut(&mut Endpoint) -> Option<Result<T>>) -> Result<T> {
        self.endpoint.check_not_inherited()?;
        let mut found = None;
        self.endpoint.wait_until(self.deadline, |endpoint| {
            found = look(endpoint);
            found.is_some()
        });
        found.unwrap_or_else(|| Err(late(what)))
    }
}

#[cold]
pub(super) fn late(what: &str) -> Error {
    Error::new(ErrorKind::TimedOut, format!("the deadline passed while waiting for {what}"))
}
