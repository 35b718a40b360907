//! What an async endpoint's futures and its progress task share. Whoever lets go of it wakes the futures that are due.

use std::{
    ops::{Deref, DerefMut},
    sync::{Mutex, MutexGuard},
    task::Waker,
    time::Duration,
};

use foldhash::HashMap;

use super::{
    receivers::Receivers,
    watchers::{Topic, Watchers},
};
use crate::{
    Endpoint, Filter, PeerId, Result, Source, Status,
    buffer::Charge,
    engine::{check_not_inherited, close},
    lock::lock,
    proto::OpId,
    sys::{Moment, fork::Birth},
    wire::WHOLE_FRAME,
};

pub(super) struct Hub {
    state: Mutex<State>,
    birth: Birth,
}

pub(super) struct State {
    pub endpoint: Endpoint,
    pub receivers: Receivers,
    /// The futures that wait for an operation, whose outcome stays in the engine until they collect it.
    pub awaiting: HashMap<OpId, Waker>,
    /// The sends and accesses that go on though their futures are gone.
    pub dropped: HashMap<OpId, (PeerId, Charge)>,
    pub watchers: Watchers,
    /// The progress task's, while it sleeps.
    pub progress_task: Option<Waker>,
    /// Whether a future has used the endpoint since the progress task last looked.
    pub was_used: bool,
    /// Set when closing begins, and taken by whoever then closes the endpoint.
    pub close_by: Option<Moment>,
    pub closed: Option<Result<()>>,
    pub closers: HashMap<u64, Waker>,
    /// Woken once the lock is free.
    pub due: Vec<Waker>,
    last_ticket: u64,
}

impl Hub {
    pub fn new(mut endpoint: Endpoint) -> Self {
        endpoint.engine.list_settled();
        let birth = endpoint.engine.birth();
        let state = State {
            endpoint,
            receivers: Receivers::default(),
            awaiting: HashMap::default(),
            dropped: HashMap::default(),
            watchers: Watchers::default(),
            progress_task: None,
            was_used: false,
            close_by: None,
            closed: None,
            closers: HashMap::default(),
            due: Vec::new(),
            last_ticket: 0,
        };
        Self { state: Mutex::new(state), birth }
    }

    /// It fails in a forked child, which lacks the thread that may hold the lock.
    pub fn lock(&self) -> Result<Locked<'_>> {
        check_not_inherited(self.birth)?;
        Ok(Locked(Some(lock(&self.state))))
    }

    pub fn lock_open(&self) -> Result<Locked<'_>> {
        self.lock().and_then(Locked::if_open)
    }

    /// Locks for a use of the engine. That undoes its arming, so this wakes the progress task.
    pub fn enter(&self) -> Result<Locked<'_>> {
        let mut state = self.lock()?;
        state.was_used = true;
        let progress_task = state.progress_task.take();
        state.due.extend(progress_task);
        Ok(state)
    }

    pub fn enter_open(&self) -> Result<Locked<'_>> {
        self.enter().and_then(Locked::if_open)
    }

    /// Makes a call that does not block.
    pub fn call<R>(&self, work: impl FnOnce(&mut Endpoint) -> Result<R>) -> Result<R> {
        let endpoint = &mut self.enter_open()?.endpoint;
        endpoint.engine.note_move();
        work(endpoint)
    }

    /// The plain endpoint's shortcut, which watches the rings for a moment if no other receive waits. A reply that comes
    /// by then is spared the way through the progress task and the runtime.
    pub fn receive_directly(&self, source: Source, filter: Filter, buffer: &mut [u8]) -> Option<Status> {
        let engine = &mut self.enter_open().ok()?.endpoint.engine;
        let room = buffer.len().min(engine.tagged().limits.longest());
        engine.receive_directly(source, filter, &mut buffer[..room], || false).inspect(|_| engine.note_move())
    }

    pub fn receive_vec_directly(&self, source: Source, filter: Filter) -> Option<(Vec<u8>, Status)> {
        let mut bytes = [0; WHOLE_FRAME];
        self.receive_directly(source, filter, &mut bytes).map(|status| (bytes[..status.len].to_vec(), status))
    }

    /// Fails the futures that wait for something to come, and has the progress task close the endpoint. Sends go on.
    pub fn begin_close(&self, timeout: Option<Duration>) {
        let Ok(mut state) = self.enter() else { return };
        let State { endpoint, receivers, watchers, due, close_by, .. } = &mut *state;
        if close::begin(&mut endpoint.engine) {
            *close_by = Some(close::deadline(&endpoint.engine, timeout));
            receivers.wake_all(due);
            watchers.wake_all(due);
        }
    }
}

impl State {
    pub fn ticket(&mut self) -> u64 {
        self.last_ticket += 1;
        self.last_ticket
    }

    fn find_due(&mut self) {
        let Self { endpoint: Endpoint { engine, .. }, receivers, awaiting, dropped, watchers, due, .. } = self;
        while let Some((id, context)) = engine.ops().unlist_oldest() {
            if let Some((peer, charge)) = dropped.remove(&id) {
                drop((engine.ops().collect(id), charge));
                watchers.tell(Topic::Room(peer), engine, due);
            } else if !receivers.probe_ended(engine, id, context, due) {
                due.extend(awaiting.remove(&id));
            }
        }
        watchers.find_due(engine, due);
    }
}

pub(super) struct Locked<'a>(Option<MutexGuard<'a, State>>);

impl Locked<'_> {
    fn if_open(self) -> Result<Self> {
        self.endpoint.engine.check_open().map(|()| self)
    }
}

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
        self.find_due();
        // One is the usual number, and leaves the list its capacity.
        let (last, others) = (self.due.pop(), Vec::from_iter(self.due.drain(..)));
        self.0 = None;
        others.into_iter().chain(last).for_each(Waker::wake);
    }
}
