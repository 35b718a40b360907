//! How a server, or any receiver from anyone, learns that peers come and go.

use std::collections::VecDeque;

use crate::{Filter, Peer, Status, proto::Tagged};

/// A program that never watches keeps only this many of the latest events, or two for each peer if that is more.
const EVENTS_KEPT: usize = 8192;

/// What [`Endpoint::watch`](crate::Endpoint::watch) finds.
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
    /// The most peers that have lived at once.
    most_peers: usize,
}

impl Events {
    /// So that a burst in which every peer comes and goes loses no event.
    pub fn make_room_for(&mut self, live_peers: usize) {
        self.most_peers = self.most_peers.max(live_peers);
    }

    pub fn push(&mut self, event: Event) {
        if self.queue.len() >= EVENTS_KEPT.max(2 * self.most_peers) {
            self.queue.pop_front();
        }
        self.queue.push_back(event);
    }

    pub fn first(&self) -> Option<&Event> {
        self.queue.front()
    }

    /// Whether [`next`](Self::next) would find one.
    #[cfg(feature = "tokio")]
    pub fn has_next(&self, tagged: &mut Tagged, messages: Option<Filter>) -> bool {
        !self.queue.is_empty() || messages.is_some_and(|filter| matches!(tagged.probe(None, filter), Ok(Some(_))))
    }

    /// A peer's arrival comes before its messages, and its ending after them.
    pub fn next(&mut self, tagged: &mut Tagged, messages: Option<Filter>) -> Option<Event> {
        let source = match self.queue.front() {
            Some(Event::Ended(peer)) => Some(peer.id()),
            Some(_) => return self.queue.pop_front(),
            None => None,
        };
        let message = messages.and_then(|filter| tagged.probe(source, filter).ok().flatten());
        message.map(Event::Message).or_else(|| self.queue.pop_front())
    }
}
