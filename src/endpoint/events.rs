//! How a server, or any receiver from anyone, learns that peers come and go.

use std::collections::VecDeque;

use super::{Endpoint, Timed};
use crate::{Filter, Peer, Result, Status};

/// A program that never watches keeps only this many of the latest events.
const EVENTS_KEPT: usize = 8192;

/// What [`Endpoint::watch`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A peer has connected, whichever side dialled.
    Arrived(Peer),
    /// A peer has ended, and [`Peer::ending`] says how.
    Ended(Peer),
    /// A message waits to be received.
    Message(Status),
}

#[derive(Default)]
pub(super) struct Events {
    queue: VecDeque<Event>,
    count: u64,
}

impl Events {
    pub fn push(&mut self, event: Event) {
        if self.queue.len() == EVENTS_KEPT {
            self.queue.pop_front();
        }
        self.queue.push_back(event);
        self.count += 1;
    }

    /// How many there have ever been.
    #[cfg(feature = "tokio")]
    pub fn count(&self) -> u64 {
        self.count
    }
}

impl Endpoint {
    /// Waits for a peer to arrive or end, or for a message from anyone that `messages` accepts, if it is given.
    ///
    /// A peer's arrival comes before its messages, and its ending after them. As with a [probe](Self::probe), a message
    /// is reported until it has been received. Of arrivals and endings, the latest 8,192 are kept.
    pub fn watch(&mut self, messages: impl Into<Option<Filter>>) -> Result<Event> {
        self.forever().watch(messages)
    }

    /// As [`watch`](Self::watch), without waiting.
    pub fn try_watch(&mut self, messages: impl Into<Option<Filter>>) -> Option<Event> {
        self.progress();
        self.next_event(messages.into())
    }

    #[cfg(feature = "tokio")]
    pub(super) fn has_event(&mut self, messages: Option<Filter>) -> bool {
        !self.events.queue.is_empty()
            || messages.is_some_and(|filter| matches!(self.proto.probe(None, filter), Ok(Some(_))))
    }

    pub(super) fn next_event(&mut self, messages: Option<Filter>) -> Option<Event> {
        let source = match self.events.queue.front() {
            Some(Event::Ended(peer)) => Some(peer.id()),
            Some(_) => return self.events.queue.pop_front(),
            None => None,
        };
        let message = messages.and_then(|filter| self.proto.probe(source, filter).ok().flatten());
        message.map(Event::Message).or_else(|| self.events.queue.pop_front())
    }
}

impl Timed<'_> {
    /// See [`Endpoint::watch`].
    pub fn watch(self, messages: impl Into<Option<Filter>>) -> Result<Event> {
        let messages = messages.into();
        self.wait_for("an event", |endpoint| endpoint.next_event(messages).map(Ok))
    }
}
