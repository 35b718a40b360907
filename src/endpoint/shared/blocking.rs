//! A shared endpoint's calls with no deadline.

use std::io::{IoSlice, IoSliceMut};

use super::SharedEndpoint;
#[cfg(doc)]
use crate::Endpoint;
use crate::{Address, Event, Filter, Finished, Message, Peer, PeerId, Request, Result, Route, Source, Status, Tag};

impl SharedEndpoint {
    /// See [`Endpoint::connect`].
    pub fn connect(&self, address: &Address) -> Result<Peer> {
        self.with_open(|endpoint| endpoint.connect(address))
    }

    /// See [`Endpoint::send`].
    #[inline]
    pub fn send(&self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.until(None).send(peer, tag, bytes)
    }

    /// See [`Endpoint::send_sync`].
    pub fn send_sync(&self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &[u8]) -> Result<()> {
        self.until(None).send_sync(peer, tag, bytes)
    }

    /// See [`Endpoint::send_vectored`].
    pub fn send_vectored(&self, peer: impl Into<PeerId>, tag: impl Into<Tag>, parts: &[IoSlice<'_>]) -> Result<()> {
        self.until(None).send_vectored(peer, tag, parts)
    }

    /// See [`Endpoint::recv`].
    #[inline]
    pub fn recv(&self, source: impl Into<Source>, filter: impl Into<Filter>, buffer: &mut [u8]) -> Result<Status> {
        self.until(None).recv(source, filter, buffer)
    }

    /// See [`Endpoint::recv_vectored`].
    pub fn recv_vectored(
        &self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        parts: &mut [IoSliceMut<'_>],
    ) -> Result<Status> {
        self.until(None).recv_vectored(source, filter, parts)
    }

    /// See [`Endpoint::recv_vec`].
    pub fn recv_vec(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<(Vec<u8>, Status)> {
        self.until(None).recv_vec(source, filter)
    }

    /// See [`Endpoint::probe`]. Another thread may receive the message first: [`claim`](Self::claim) prevents that.
    pub fn probe(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Status> {
        self.until(None).probe(source, filter)
    }

    /// See [`Endpoint::claim`].
    pub fn claim(&self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Message> {
        self.until(None).claim(source, filter)
    }

    /// See [`Endpoint::recv_claimed`].
    pub fn recv_claimed(&self, message: Message, buffer: &mut [u8]) -> Result<Status> {
        self.until(None).recv_claimed(message, buffer)
    }

    /// See [`Endpoint::recv_claimed_vec`].
    pub fn recv_claimed_vec(&self, message: Message) -> Result<(Vec<u8>, Status)> {
        self.until(None).recv_claimed_vec(message)
    }

    /// See [`Endpoint::watch`]. Each arrival and ending goes to one of the threads that watch.
    pub fn watch(&self, messages: impl Into<Option<Filter>>) -> Result<Event> {
        self.until(None).watch(messages)
    }

    /// See [`Endpoint::wait`]. Start the request in [`with`](Self::with).
    pub fn wait(&self, request: Request) -> Result<Finished> {
        self.until(None).wait(request)
    }

    /// See [`Endpoint::connect_to`].
    pub fn connect_to(&self, host_and_port: &str) -> Result<Peer> {
        self.until(None).connect_to(host_and_port)
    }

    /// See [`Endpoint::establish`].
    pub fn establish(&self, peer: impl Into<PeerId>) -> Result<Route> {
        self.until(None).establish(peer)
    }
}
