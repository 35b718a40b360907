//! The ways in which a future waits. Each cleans up after itself, wherever it is dropped.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
};

use super::{
    hub::{Hub, State},
    receivers::{Membership, Wanted},
    watchers::Topic,
};
use crate::{
    Endpoint, ErrorKind, PeerId, Result, Status,
    buffer::Buffer,
    engine::closed_here,
    proto::{Form, OpId, Outcome},
    stats::Pool,
    wire::Decline,
};

/// A receive.
pub(super) struct Receiving<'a> {
    hub: &'a Hub,
    wanted: Wanted,
    form: Form,
    membership: Option<Membership>,
}

impl<'a> Receiving<'a> {
    pub fn new(hub: &'a Hub, wanted: Wanted, form: Form) -> Self {
        Self { hub, wanted, form, membership: None }
    }

    fn leave(&mut self, state: &mut State) {
        if let Some(membership) = self.membership.take() {
            state.receivers.leave(&mut state.endpoint.engine, membership, &mut state.due);
        }
    }
}

impl Future for Receiving<'_> {
    type Output = Result<(Buffer, Status)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let state = &mut *self.hub.enter()?;
        let found = state.receivers.poll(
            &mut state.endpoint.engine,
            (self.wanted, self.form),
            &mut self.membership,
            context.waker(),
        );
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

/// What becomes of an operation whose future is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfDropped {
    /// If that comes too late, its buffer counts in [`Pool::Dropped`] until it ends.
    Withdraw,
    /// For a flush, whose failure is an earlier access's, and must not be dropped with it.
    KeepFailure,
    /// For a receive that has matched.
    Decline,
}

/// A listed operation that owns its buffer.
pub(super) struct Underway<'a> {
    hub: &'a Hub,
    /// `None` once it has given its outcome.
    id: Option<OpId>,
    if_dropped: IfDropped,
}

impl<'a> Underway<'a> {
    pub fn new(hub: &'a Hub, id: OpId, if_dropped: IfDropped) -> Self {
        Self { hub, id: Some(id), if_dropped }
    }
}

impl Future for Underway<'_> {
    type Output = Result<(Buffer, Status)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let (id, mut state) = (self.id.expect("a future is not polled once it is ready"), self.hub.lock()?);
        let Some(Outcome { result, buffer }) = state.endpoint.engine.ops().collect(id) else {
            state.awaiting.insert(id, context.waker().clone());
            return Poll::Pending;
        };
        self.id = None;
        Poll::Ready(match result {
            Ok(status) => Ok((buffer, status)),
            // Only closing cancels an operation whose future lives.
            Err(error) if error.kind() == ErrorKind::Cancelled => Err(closed_here()),
            Err(error) => Err(error),
        })
    }
}

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        let Some((id, Ok(mut state))) = self.id.map(|id| (id, self.hub.enter())) else { return };
        let State { endpoint: Endpoint { engine, .. }, awaiting, dropped, .. } = &mut *state;
        awaiting.remove(&id);
        engine.note_move();
        if self.if_dropped == IfDropped::Decline {
            return engine.tagged().abandon_receive(id, Decline::ByProgram);
        }
        // A close lets sends go on to their end.
        if engine.check_open().is_ok() {
            engine.cancel(id);
        }
        if self.if_dropped == IfDropped::Withdraw
            && let Some(charged) = engine.tagged().charge_for(id, Pool::Dropped)
        {
            dropped.insert(id, charged);
        } else if let Some(Outcome { result: Err(failure), .. }) = engine.ops().disown(id)
            && self.if_dropped == IfDropped::KeepFailure
        {
            engine.restore_unreported_failure(failure);
        }
    }
}

/// Gives what `take` finds, and tries it again whenever the topic has news. Another task may get there first.
pub(super) async fn watch<T>(
    hub: &Hub,
    topic: Topic,
    mut take: impl FnMut(&mut Endpoint) -> Option<Result<T>>,
) -> Result<T> {
    let mut watcher = Watcher { hub, topic, ticket: None };
    poll_fn(|context| {
        let state = &mut *hub.enter_open()?;
        if state.watchers.may_try(topic, watcher.ticket, &mut state.endpoint.engine)
            && let Some(found) = take(&mut state.endpoint)
        {
            watcher.leave(state);
            return Poll::Ready(found);
        }
        state.watchers.sleep(topic, &mut watcher.ticket, context.waker());
        Poll::Pending
    })
    .await
}

struct Watcher<'a> {
    hub: &'a Hub,
    topic: Topic,
    ticket: Option<u64>,
}

impl Watcher<'_> {
    fn leave(&mut self, state: &mut State) {
        if let Some(ticket) = self.ticket.take() {
            state.watchers.leave(self.topic, ticket, &mut state.endpoint.engine, &mut state.due);
        }
    }
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        if self.ticket.is_some()
            && let Ok(mut state) = self.hub.lock()
        {
            self.leave(&mut state);
        }
    }
}

/// Runs `start` for all of the peers at once, and hands each output to `take`. A start that has to wait is made anew, so
/// that only those are boxed.
pub(super) async fn as_each_ends<F: Future>(
    mut peers: Vec<PeerId>,
    start: impl Fn(PeerId) -> F,
    mut take: impl FnMut(F::Output),
) {
    peers.retain(|&peer| pin!(start(peer)).poll(&mut Context::from_waker(Waker::noop())).map(&mut take).is_pending());
    let mut futures = Vec::from_iter(peers.into_iter().map(|peer| Box::pin(start(peer))));
    poll_fn(|context| {
        futures.retain_mut(|future| future.as_mut().poll(context).map(&mut take).is_pending());
        if futures.is_empty() { Poll::Ready(()) } else { Poll::Pending }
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
