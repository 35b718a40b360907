//! The ways in which a future waits. Each cleans up after itself, wherever it is dropped.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use super::{
    hub::{Hub, State},
    receivers::{Membership, Wanted},
};
use crate::{
    ErrorKind, Result, Status,
    engine::{Engine, closed_here},
    proto::{OpId, Outcome},
};

/// A receive.
pub(super) struct Receiving<'a> {
    hub: &'a Hub,
    wanted: Wanted,
    membership: Option<Membership>,
}

impl<'a> Receiving<'a> {
    pub fn new(hub: &'a Hub, wanted: Wanted) -> Self {
        Self { hub, wanted, membership: None }
    }

    fn leave(&mut self, state: &mut State) {
        if let Some(membership) = self.membership.take() {
            state.receivers.leave(&mut state.endpoint.engine, membership, &mut state.due);
        }
    }
}

impl Future for Receiving<'_> {
    type Output = Result<(Vec<u8>, Status)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let state = &mut *self.hub.enter()?;
        let found =
            state.receivers.poll(&mut state.endpoint.engine, self.wanted, &mut self.membership, context.waker());
        let Some(result) = found.transpose() else { return Poll::Pending };
        self.leave(state);
        Poll::Ready(result)
    }
}

impl Drop for Receiving<'_> {
    fn drop(&mut self) {
        if self.membership.is_some()
            && let Ok(mut state) = self.hub.lock()
        {
            self.leave(&mut state);
        }
    }
}

/// A listed operation that owns its buffer. Dropping this withdraws it, if that is still possible.
pub(super) struct Underway<'a> {
    hub: &'a Hub,
    /// `None` once it has given its outcome.
    id: Option<OpId>,
    /// A flush's failure is an earlier access's, and must not be dropped with it.
    is_flush: bool,
}

impl<'a> Underway<'a> {
    pub fn new(hub: &'a Hub, id: OpId, is_flush: bool) -> Self {
        Self { hub, id: Some(id), is_flush }
    }
}

impl Future for Underway<'_> {
    type Output = Result<Vec<u8>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (id, mut state) = (self.id.expect("a future is not polled once it is ready"), self.hub.lock()?);
        let Some(Outcome { result, buffer }) = state.endpoint.engine.ops().collect(id) else {
            state.awaiting.insert(id, context.waker().clone());
            return Poll::Pending;
        };
        self.id = None;
        Poll::Ready(match result {
            Ok(_) => Ok(buffer.into_vec()),
            // Only closing cancels an operation whose future lives.
            Err(error) if error.kind() == ErrorKind::Cancelled => Err(closed_here()),
            Err(error) => Err(error),
        })
    }
}

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        let Some((id, Ok(mut state))) = self.id.map(|id| (id, self.hub.enter())) else { return };
        state.awaiting.remove(&id);
        let engine = &mut state.endpoint.engine;
        engine.note_move();
        match engine.ops().disown(id) {
            Some(Outcome { result: Err(failure), .. }) if self.is_flush => engine.restore_unreported_failure(failure),
            // A close lets sends go on to their end.
            _ if engine.check_open().is_err() => {}
            _ => engine.cancel(id),
        }
    }
}

/// Waits until `is_met`, and then gives what `take` finds. Another task may get there first.
pub(super) async fn watch<T>(
    hub: &Hub,
    mut is_met: impl FnMut(&mut Engine) -> bool + Clone + Send + 'static,
    mut take: impl FnMut(&mut Engine) -> Option<Result<T>>,
) -> Result<T> {
    let ticket = hub.lock()?.ticket();
    let _watching = OnDrop(|| drop(hub.lock().map(|mut state| state.watchers.remove(&ticket))));
    poll_fn(|context| {
        let mut state = hub.enter_open()?;
        let engine = &mut state.endpoint.engine;
        engine.count_call();
        if let Some(found) = is_met(engine).then(|| take(engine)).flatten() {
            return Poll::Ready(found);
        }
        state.watchers.insert(ticket, (Box::new(is_met.clone()), context.waker().clone()));
        Poll::Pending
    })
    .await
}

/// Waits for the result of closing. A forked child has nothing to close.
pub(super) async fn closed(hub: &Hub) -> Result<()> {
    let Ok(ticket) = hub.lock().map(|mut state| state.ticket()) else { return Ok(()) };
    let _waiting = OnDrop(|| drop(hub.lock().map(|mut state| state.closers.remove(&ticket))));
    poll_fn(|context| {
        let mut state = hub.lock()?;
        state.closers.insert(ticket, context.waker().clone());
        state.closed.clone().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

pub(super) struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
