//! The order among an async endpoint's receives. Rust's gives a message to whichever is polled first.
//!
//! 1. Receives that name one peer and one filter take turns. Those from any peer do not, or a stalled sender's message
//!    would keep all of them from the other senders'.
//! 2. While one copies a message that it has not yet taken, no other is polled.

use std::{
    collections::{BTreeMap, HashMap},
    future::poll_fn,
    pin::pin,
    sync::Mutex,
    task::{Poll, Waker},
};

use nearwire::{Filter, PeerId, Source};

use crate::lock;

#[derive(Default)]
pub struct Gate(Mutex<State>);

#[derive(Default)]
struct State {
    /// By ticket, with the wakers of those that wait for their turn.
    queues: HashMap<(PeerId, Filter), BTreeMap<u64, Option<Waker>>>,
    last_ticket: u64,
    /// While a receive copies, those that wait for it.
    held_up: Option<Vec<Waker>>,
}

/// One receive's place.
pub struct Place<'a> {
    gate: &'a Gate,
    queue: Option<(PeerId, Filter)>,
    ticket: u64,
}

pub struct Copying<'a>(&'a Gate);

impl Gate {
    pub fn enter(&self, source: Source, filter: Filter) -> Place<'_> {
        let (mut state, queue) =
            (lock(&self.0), if let Source::Peer(peer) = source { Some((peer, filter)) } else { None });
        state.last_ticket += 1;
        let ticket = state.last_ticket;
        queue.map(|queue| state.queues.entry(queue).or_default().insert(ticket, None));
        Place { gate: self, queue, ticket }
    }
}

impl Place<'_> {
    /// Polls the receive only in its turn.
    pub async fn pass<T>(&self, receive: impl Future<Output = T>) -> T {
        let mut receive = pin!(receive);
        poll_fn(|context| if self.may_go(context.waker()) { receive.as_mut().poll(context) } else { Poll::Pending })
            .await
    }

    fn may_go(&self, waker: &Waker) -> bool {
        let State { queues, held_up, .. } = &mut *lock(&self.gate.0);
        let queue = self.queue.and_then(|queue| queues.get_mut(&queue));
        match (queue.filter(|queue| queue.keys().next() != Some(&self.ticket)), held_up) {
            (Some(queue), _) => drop(queue.insert(self.ticket, Some(waker.clone()))),
            (None, Some(held_up)) => held_up.push(waker.clone()),
            (None, None) => return true,
        }
        false
    }

    pub fn begin_copy(&self) -> Copying<'_> {
        lock(&self.gate.0).held_up.get_or_insert_default();
        Copying(self.gate)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let queues = &mut lock(&self.gate.0).queues;
        let Some((key, queue)) = self.queue.and_then(|key| Some((key, queues.get_mut(&key)?))) else { return };
        queue.remove(&self.ticket);
        match queue.values_mut().next() {
            Some(first) => first.take().into_iter().for_each(Waker::wake),
            None => drop(queues.remove(&key)),
        }
    }
}

impl Drop for Copying<'_> {
    fn drop(&mut self) {
        let held_up = lock(&self.0.0).held_up.take();
        held_up.into_iter().flatten().for_each(Waker::wake);
    }
}
