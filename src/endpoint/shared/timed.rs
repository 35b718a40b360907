//! A shared endpoint's blocking calls with a deadline. Those without one are these, with none.

use std::{
    io::{IoSlice, IoSliceMut},
    time::{Duration, Instant},
};

use super::{SharedEndpoint, engine::Goal, host::is_crowded};
#[cfg(doc)]
use crate::Endpoint;
use crate::{
    Event, Filter, Finished, Message, Peer, PeerId, Request, Result, Route, Source, Status, Tag,
    endpoint::{
        peers::{Dial, late_dial},
        timed::late,
    },
    proto::{SendMode, Tagged},
};

/// A [`SharedEndpoint`]'s blocking calls, with a deadline that works as in [`Timed`](crate::Timed).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SharedTimed<'a> {
    pub(super) shared: &'a SharedEndpoint,
    pub(super) deadline: Option<Instant>,
}

impl SharedEndpoint {
    /// The blocking calls, with a deadline that is `timeout` from now.
    pub fn within(&self, timeout: Duration) -> SharedTimed<'_> {
        self.until(Instant::now().checked_add(timeout))
    }

    /// The blocking calls, with this deadline, or with none.
    #[inline]
    pub fn until(&self, deadline: impl Into<Option<Instant>>) -> SharedTimed<'_> {
        SharedTimed { shared: self, deadline: deadline.into() }
    }
}

impl SharedTimed<'_> {
    /// See [`Endpoint::send`].
    #[inline]
    pub fn send(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.send_standard(peer.into(), tag.into(), bytes)
    }

    #[inline]
    fn send_standard(self, peer: PeerId, tag: Tag, bytes: &[u8]) -> Result<()> {
        self.call(
            #[inline(always)]
            |call| match call.endpoint().send_directly(peer, tag, bytes.into()) {
                true => Ok(()),
                false => call.send(peer, tag.for_slow_path(), bytes),
            },
        )
    }

    /// See [`Endpoint::send_sync`].
    pub fn send_sync(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.call(|call| call.send_parts(peer.into(), tag.into(), &[IoSlice::new(bytes)], SendMode::Synchronous))
    }

    /// See [`Endpoint::send_vectored`].
    pub fn send_vectored(self, peer: impl Into<PeerId>, tag: impl Into<Tag>, parts: &[IoSlice<'_>]) -> Result<()> {
        self.call(|call| call.send_parts(peer.into(), tag.into(), parts, SendMode::Standard))
    }

    /// See [`Endpoint::recv`].
    #[inline]
    pub fn recv(self, source: impl Into<Source>, filter: impl Into<Filter>, buffer: &mut [u8]) -> Result<Status> {
        self.recv_contiguous(source.into(), filter.into(), buffer)
    }

    #[inline]
    fn recv_contiguous(self, source: Source, filter: Filter, buffer: &mut [u8]) -> Result<Status> {
        let is_crowded = is_crowded();
        let must_stop = || is_crowded || self.shared.0.relay.is_wanted();
        self.call(
            #[inline(always)]
            |call| match call.endpoint().receive_directly(source, filter, buffer, must_stop) {
                Some(status) => Ok(status),
                None => call.recv(source, filter, buffer),
            },
        )
    }

    /// See [`Endpoint::recv_vectored`].
    pub fn recv_vectored(
        self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        parts: &mut [IoSliceMut<'_>],
    ) -> Result<Status> {
        self.call(|call| call.recv_parts(source.into(), filter.into(), parts))
    }

    /// See [`Endpoint::recv_vec`].
    pub fn recv_vec(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        self.call(|call| call.recv_vec(source.into(), filter.into()))
    }

    /// See [`Endpoint::recv_claimed`].
    pub fn recv_claimed(self, message: Message, buffer: &mut [u8]) -> Result<Status> {
        self.call(|call| call.recv_claimed(message, buffer))
    }

    /// See [`Endpoint::recv_claimed_vec`].
    pub fn recv_claimed_vec(self, message: Message) -> Result<(Vec<u8>, Status)> {
        self.call(|call| call.recv_claimed_vec(message))
    }

    /// See [`Endpoint::probe`]. Another thread may receive the message first: [`claim`](Self::claim) prevents that.
    pub fn probe(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Status> {
        self.find_message("a message to probe", source.into(), filter.into(), Tagged::probe)
    }

    /// See [`Endpoint::claim`].
    pub fn claim(self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Message> {
        self.find_message("a message to claim", source.into(), filter.into(), Tagged::claim)
    }

    fn find_message<T>(
        self,
        what: &str,
        source: Source,
        filter: Filter,
        find: fn(&mut Tagged, Option<PeerId>, Filter) -> Result<Option<T>>,
    ) -> Result<T> {
        let source = self.shared.with_open(|endpoint| endpoint.use_source(source))?;
        let goal = Some(Goal::Message(source, filter));
        self.wait_for(what, goal, |endpoint| find(&mut endpoint.proto, source, filter).transpose())
    }

    /// See [`Endpoint::watch`]. Each arrival and ending goes to one of the threads that watch.
    pub fn watch(self, messages: impl Into<Option<Filter>>) -> Result<Event> {
        let messages = messages.into();
        self.wait_for("an event", None, |endpoint| endpoint.next_event(messages).map(Ok))
    }

    /// See [`Timed::wait`](crate::Timed::wait). Start the request in [`with`](SharedEndpoint::with).
    pub fn wait(self, request: Request) -> Result<Finished> {
        let mut hold = self.shared.hold()?;
        // Closing ends every request, and its buffer must still come back.
        let found = hold.wait(Some(Goal::Ending(request.0)), self.deadline, |driven| driven.endpoint.collect(request));
        found.unwrap_or_else(|| Err(late("a request")))
    }

    /// See [`Endpoint::connect_to`].
    pub fn connect_to(self, host_and_port: &str) -> Result<Peer> {
        let dial = Dial::resolve(host_and_port)?;
        let mut hold = self.shared.hold()?;
        let ticket = hold.open()?.start_dial(dial)?;
        hold.wait(None, self.deadline, |driven| (driven.closing || driven.endpoint.has_dialled(ticket)).then_some(()));
        let outcome = hold.endpoint.finish_dial(ticket);
        hold.open()?;
        outcome.unwrap_or_else(|| Err(late_dial(host_and_port)))
    }

    /// See [`Endpoint::establish`].
    pub fn establish(self, peer: impl Into<PeerId>) -> Result<Route> {
        let id = peer.into();
        let peer = self.shared.with_open(|endpoint| endpoint.used_peer(id))?;
        self.wait_for(&format!("{peer} to connect"), None, |_| peer.set_up_outcome())
    }
}
