//! What a shared endpoint's lock guards, as the leader and the followers see it.

use std::{sync::Arc, thread::JoinHandle};

use crate::{
    Endpoint,
    connect::Common,
    engine::{
        driver::Goal,
        leader::{self, Driven},
        threads::{SystemThreads, is_oversubscribed},
    },
    sys::Moment,
};

pub(super) type Threads = leader::Group<State, SystemThreads>;
pub(super) type Hold<'a> = leader::Hold<'a, State, SystemThreads>;

pub(super) struct State {
    pub endpoint: Endpoint,
    /// The thread for background progress runs for as long as this is here.
    pub background: Option<JoinHandle<()>>,
    /// Tells the endpoint from any that a caller puts in its place.
    original: Arc<Common>,
}

/// What a thread waits for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Call(Goal),
    /// The background thread has nothing of its own to wait for, but its end.
    Background,
}

impl State {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { original: endpoint.engine.common().clone(), endpoint, background: None }
    }

    /// A failed endpoint has nothing to move, and no descriptor on which the thread could sleep.
    pub fn is_background_over(&self) -> bool {
        self.background.is_none() || self.original.failure().is_some()
    }
}

impl Driven for State {
    type Goal = Purpose;
    /// A call that starts an operation can end others without making progress.
    type Mark = (u32, bool);

    #[inline]
    fn round(&mut self) -> bool {
        self.endpoint.engine.set_oversubscribed(is_oversubscribed());
        self.endpoint.engine.round()
    }

    fn last_round(&mut self) {
        self.endpoint.progress();
    }

    #[inline]
    fn mark(&self) -> Self::Mark {
        (self.endpoint.engine.moves(), !self.endpoint.engine.table().completions.is_empty())
    }

    fn is_due(&self, purpose: Purpose, has_changed: bool) -> bool {
        let Purpose::Call(goal) = purpose else { return self.is_background_over() };
        goal.ending.map_or(has_changed, |id| !self.endpoint.engine.table().is_pending(id))
    }

    #[inline]
    fn is_interrupted(&self, purpose: Purpose) -> bool {
        matches!(purpose, Purpose::Call(goal) if goal.is_interrupted(&self.endpoint.engine))
    }

    fn take_long_bytes(&mut self) -> usize {
        std::mem::take(&mut self.endpoint.engine.tagged().long_bytes)
    }

    fn arm(&mut self, until: &mut Option<Moment>) -> bool {
        self.endpoint.engine.prepare_to_sleep(until)
    }

    #[inline]
    fn is_intact(&self) -> bool {
        Arc::ptr_eq(&self.original, self.endpoint.engine.common())
    }
}
