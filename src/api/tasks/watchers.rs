//! The futures that wait for neither a message nor an operation. They queue by topic, so that a move of the engine
//! costs the same however many wait.

use std::{
    collections::{BTreeMap, BTreeSet},
    task::Waker,
};

use foldhash::HashMap;

use crate::{Filter, PeerId, connect::Caller, engine::Engine, stats::Pool};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    /// The peer connects or ends, or the dial has its outcome.
    Settled(Caller),
    /// Dropped futures have left few enough bytes for this peer. Its watchers go in order, as they start sends.
    Room(PeerId),
    Calls,
    Events(Option<Filter>),
    CallsOrEvents(Option<Filter>),
    /// Anything moves.
    Moves,
}

impl Topic {
    /// Whether it has to be looked at after each move. There are few of those, and the others are told of.
    fn is_polled(self) -> bool {
        !matches!(self, Self::Settled(_) | Self::Room(_))
    }

    fn may_be_met(self, engine: &mut Engine) -> bool {
        match self {
            Self::Settled(_) | Self::Moves => true,
            Self::Room(peer) => engine.peer(peer).is_none() || engine.tagged().may_keep(peer.index, Pool::Dropped),
            Self::Calls => engine.has_calls(),
            Self::Events(messages) => engine.has_event(messages),
            Self::CallsOrEvents(messages) => engine.has_calls() || engine.has_event(messages),
        }
    }
}

/// By ticket, so oldest first.
#[derive(Default)]
struct Queue {
    members: BTreeSet<u64>,
    sleepers: BTreeMap<u64, Waker>,
}

impl Queue {
    /// Where watchers compete, one is woken, and it wakes the next as it leaves.
    fn wake(&mut self, topic: Topic, engine: &mut Engine, due: &mut Vec<Waker>) {
        match topic {
            Topic::Settled(_) | Topic::Moves => due.extend(std::mem::take(&mut self.sleepers).into_values()),
            _ if topic.may_be_met(engine) => due.extend(self.sleepers.pop_first().map(|(_, waker)| waker)),
            _ => {}
        }
    }
}

#[derive(Default)]
pub(super) struct Watchers {
    told: HashMap<Topic, Queue>,
    polled: HashMap<Topic, Queue>,
    /// The engine's count of moves when the polled topics were last looked at.
    moves: u32,
    last_ticket: u64,
}

impl Watchers {
    fn table(&mut self, topic: Topic) -> &mut HashMap<Topic, Queue> {
        if topic.is_polled() { &mut self.polled } else { &mut self.told }
    }

    /// Whether a watcher may try to take what it waits for. It has no ticket before its first sleep.
    pub fn may_try(&self, topic: Topic, ticket: Option<u64>, engine: &mut Engine) -> bool {
        let is_first = || self.told.get(&topic).is_none_or(|queue| queue.members.first() == ticket.as_ref());
        !matches!(topic, Topic::Room(_)) || (is_first() && topic.may_be_met(engine))
    }

    pub fn sleep(&mut self, topic: Topic, ticket: &mut Option<u64>, waker: &Waker) {
        self.last_ticket += 1;
        let ticket = *ticket.get_or_insert(self.last_ticket);
        let queue = self.table(topic).entry(topic).or_default();
        queue.members.insert(ticket);
        queue.sleepers.insert(ticket, waker.clone());
    }

    pub fn leave(&mut self, topic: Topic, ticket: u64, engine: &mut Engine, due: &mut Vec<Waker>) {
        let table = self.table(topic);
        let Some(queue) = table.get_mut(&topic) else { return };
        queue.members.remove(&ticket);
        queue.sleepers.remove(&ticket);
        if queue.members.is_empty() {
            table.remove(&topic);
            // A look at a table takes as long as it once was full.
            if table.len() < table.capacity() / 8 {
                table.shrink_to(2 * table.len().max(4));
            }
        } else if !matches!(topic, Topic::Settled(_) | Topic::Moves) {
            queue.wake(topic, engine, due);
        }
    }

    pub fn tell(&mut self, topic: Topic, engine: &mut Engine, due: &mut Vec<Waker>) {
        if let Some(queue) = self.told.get_mut(&topic) {
            queue.wake(topic, engine, due);
        }
    }

    pub fn find_due(&mut self, engine: &mut Engine, due: &mut Vec<Waker>) {
        while let Some(caller) = engine.next_settled() {
            self.tell(Topic::Settled(caller), engine, due);
        }
        if std::mem::replace(&mut self.moves, engine.moves()) != self.moves {
            self.polled.iter_mut().for_each(|(&topic, queue)| queue.wake(topic, engine, due));
        }
    }

    pub fn wake_all(&mut self, due: &mut Vec<Waker>) {
        let queues = self.told.values_mut().chain(self.polled.values_mut());
        due.extend(queues.flat_map(|queue| std::mem::take(&mut queue.sleepers).into_values()));
    }
}
