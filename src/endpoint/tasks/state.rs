//! What an async endpoint's futures and its driver share.

use std::{
    ops::{Deref, DerefMut},
    sync::{Mutex, MutexGuard, PoisonError},
    task::Waker,
    time::Instant,
};

use super::receivers::Receivers;
use crate::{
    Endpoint, Error, ErrorKind, PeerId, Result,
    proto::{OpId, Outcome},
};

pub(super) struct Hub(Mutex<State>);

pub(super) struct State {
    /// `None` from the moment at which closing begins.
    pub open: Option<Open>,
    /// The endpoint that the driver is to close, and by when.
    pub to_close: Option<(Endpoint, Option<Instant>)>,
    pub closed: Option<Result<()>>,
    pub closers: foldhash::HashMap<u64, Waker>,
    /// The operations that a future still waits for.
    pub operations: foldhash::HashMap<OpId, Operation>,
    /// The driver's, while it sleeps.
    pub driver: Option<Waker>,
    /// Whether a future has used the endpoint since the driver last looked.
    pub was_used: bool,
    /// Woken once the lock is free.
    pub due: Vec<Waker>,
    last_ticket: u64,
}

pub(super) struct Open {
    pub endpoint: Endpoint,
    pub receivers: Receivers,
    pub watchers: foldhash::HashMap<u64, (Condition, Waker)>,
}

/// Whether a watcher would now find what it waits for.
pub(super) type Condition = Box<dyn FnMut(&mut Endpoint) -> bool + Send>;

pub(super) enum Operation {
    Pending(Option<Waker>),
    Ended(Outcome),
}

/// How far an endpoint had come.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mark {
    messages: (u64, usize),
    events: u64,
    moves: u32,
}

impl Mark {
    pub fn of(endpoint: &Endpoint) -> Self {
        Self { messages: endpoint.proto.unexpected().end(), events: endpoint.events.count(), moves: endpoint.moves }
    }
}

impl Hub {
    pub fn new(endpoint: Endpoint) -> Self {
        Self(Mutex::new(State {
            open: Some(Open { endpoint, receivers: Receivers::default(), watchers: Default::default() }),
            to_close: None,
            closed: None,
            closers: Default::default(),
            operations: Default::default(),
            driver: None,
            was_used: false,
            due: Vec::new(),
            last_ticket: 0,
        }))
    }

    /// Locks for the driver.
    pub fn lock(&self) -> Locked<'_> {
        Locked(Some(self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Locks for a future. Using the endpoint undoes its arming, so this wakes the driver.
    pub fn enter(&self) -> Locked<'_> {
        let mut state = self.lock();
        state.was_used = true;
        let driver = state.driver.take();
        state.due.extend(driver);
        state
    }
}

impl State {
    pub fn ticket(&mut self) -> u64 {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub fn open(&mut self) -> Result<&mut Open> {
        self.open.as_mut().ok_or_else(closed_here)
    }

    /// Runs `work`, which may move messages and must take none, and wakes every future that this concerns.
    pub fn drive<R>(&mut self, work: impl FnOnce(&mut Endpoint) -> R) -> Result<R> {
        let endpoint = &mut self.open()?.endpoint;
        let (before, result) = (Mark::of(endpoint), work(endpoint));
        self.announce(before);
        Ok(result)
    }

    /// As [`drive`](Self::drive), for `work` that says whether anything moved.
    pub fn progress(&mut self, work: impl FnOnce(&mut Endpoint) -> bool) -> Result<bool> {
        let endpoint = &mut self.open()?.endpoint;
        let (before, moved) = (Mark::of(endpoint), work(endpoint));
        if moved {
            self.announce(before);
        }
        Ok(moved)
    }

    /// Wakes the futures that are concerned by what has happened since `before`.
    pub fn announce(&mut self, before: Mark) {
        let (Some(Open { endpoint, receivers, watchers }), due) = (&mut self.open, &mut self.due) else { return };
        let (now, proto) = (Mark::of(endpoint), &endpoint.proto);
        match proto.unexpected().since(before.messages) {
            Some(keys) => keys.for_each(|key| receivers.message_came(key, due)),
            None => receivers.wake_where(|_| true, due),
        }
        receivers.check_awaited(proto, due);
        if now.events != before.events {
            let has_ended = |peer: PeerId| !proto.knows(peer) || proto.peer(peer.index).ending().is_some();
            receivers.wake_where(|source| source.is_some_and(has_ended), due);
        }
        if now != before {
            due.extend(watchers.extract_if(|_, (is_met, _)| is_met(endpoint)).map(|(_, (_, waker))| waker));
        }
        hand_over_endings(endpoint, &mut self.operations, due);
    }

    /// Fails the futures that wait for something to come. Sends go on.
    pub fn begin_close(&mut self, deadline: Option<Instant>) {
        let Some(Open { endpoint, receivers, watchers }) = self.open.take() else { return };
        self.due.extend(receivers.into_wakers().chain(watchers.into_values().map(|(_, waker)| waker)));
        self.to_close = Some((endpoint, deadline));
    }

    pub fn finish_close(&mut self, endpoint: &mut Endpoint, result: Result<()>) {
        hand_over_endings(endpoint, &mut self.operations, &mut self.due);
        self.closed = Some(result);
        self.due.extend(self.closers.drain().map(|(_, waker)| waker));
    }
}

fn hand_over_endings(
    endpoint: &mut Endpoint,
    operations: &mut foldhash::HashMap<OpId, Operation>,
    due: &mut Vec<Waker>,
) {
    while let Some(id) = endpoint.proto.ops.oldest_listed() {
        let outcome = endpoint.proto.ops.collect(id).expect("a listed operation has ended");
        if let Some(operation) = operations.get_mut(&id)
            && let Operation::Pending(waker) = std::mem::replace(operation, Operation::Ended(outcome))
        {
            due.extend(waker);
        }
    }
}

#[cold]
pub(super) fn closed_here() -> Error {
    Error::new(ErrorKind::Closed, "this endpoint has been closed, through one of its handles or by its runtime's end")
}

pub(super) struct Locked<'a>(Option<MutexGuard<'a, State>>);

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.0.as_ref().expect("the lock is held")
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("the lock is held")
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // One is the usual number, and leaves the list its capacity.
        let (last, others) = (self.due.pop(), Vec::from_iter(self.due.drain(..)));
        self.0 = None;
        others.into_iter().chain(last).for_each(Waker::wake);
    }
}
