//! What a program holds of a call that it serves.

use std::fmt;

use super::{Engine, weak::WeakEngine};
use crate::{Error, PeerId, Result, connect::Report, proto::rpc::Taken};

/// A call or a notification that a peer has made. [`Endpoint::next_call`](crate::Endpoint::next_call) gives one.
#[derive(Debug)]
#[non_exhaustive]
pub struct IncomingCall {
    /// Who made it.
    pub source: PeerId,
    /// The number that the client gave, which says what it wants.
    pub method: u32,
    /// The bytes that the client gave. [`slice_of`](crate::slice_of) reads them as numbers.
    pub payload: Vec<u8>,
    /// What [`reply`](crate::Endpoint::reply) needs.
    pub responder: Responder,
}

impl IncomingCall {
    #[inline(always)]
    pub(super) fn new(Taken { source, method, number, bytes }: Taken, engine: WeakEngine) -> Self {
        Self { source, method, payload: bytes, responder: Responder { engine, client: source, number } }
    }
}

/// The right to answer one call, now or later and from any thread. Replies may go in any order.
///
/// If it is dropped instead, as by a panic, the call fails with [`Remote`](crate::ErrorKind::Remote) when the endpoint next
/// makes progress. So no client waits for a reply that will never come.
pub struct Responder {
    engine: WeakEngine,
    client: PeerId,
    /// `None` for a notification, and once the call has been answered.
    number: Option<u64>,
}

impl Responder {
    /// False for a notification. A reply to one goes nowhere.
    pub fn expects_reply(&self) -> bool {
        self.number.is_some()
    }

    /// The client and the call's number, if the call expects a reply. The caller must then send one.
    #[inline(always)]
    pub(super) fn take(&mut self, engine: &Engine) -> Result<Option<(PeerId, u64)>> {
        if self.number.is_some() && !self.engine.is(engine) {
            return Err(Error::invalid("the call was made to another endpoint"));
        }
        Ok(self.number.take().map(|number| (self.client, number)))
    }
}

impl Drop for Responder {
    #[inline]
    fn drop(&mut self) {
        if let Some(number) = self.number {
            self.engine.post(|_| Report::CallDropped { client: self.client, number });
        }
    }
}

impl fmt::Debug for Responder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").field("expects_reply", &self.expects_reply()).finish_non_exhaustive()
    }
}
