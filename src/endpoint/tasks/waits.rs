//! The ways in which a future waits. Each cleans up after itself, wherever it is dropped.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use super::{
    receivers::{Seat, Wish},
    state::{Hub, Mark, Operation, State, closed_here},
};
use crate::{
    Endpoint, ErrorKind, Result, Source, Status,
    proto::{OpId, Outcome},
};

/// A receive.
pub(super) struct Receiving<'a> {
    hub: &'a Hub,
    wish: Wish,
    seat: Option<Seat>,
}

impl<'a> Receiving<'a> {
    pub fn new(hub: &'a Hub, wish: Wish) -> Self {
        Self { hub, wish, seat: None }
    }

    fn look(&mut self, state: &mut State, context: &Context<'_>) -> Result<Option<(Vec<u8>, Status)>> {
        let open = state.open()?;
        open.endpoint.use_source(self.wish.0.map_or(Source::Any, Source::Peer))?;
        open.receivers.poll(&mut open.endpoint.proto, self.wish, &mut self.seat, context.waker()).transpose()
    }

    fn leave(&mut self, state: &mut State) {
        if let (Some(seat), Some(open)) = (self.seat.take(), &mut state.open) {
            open.receivers.leave(&mut open.endpoint.proto, seat, &mut state.due);
        }
    }
}

impl Future for Receiving<'_> {
    type Output = Result<(Vec<u8>, Status)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.hub.enter();
        let Some(result) = self.look(&mut state, context).transpose() else { return Poll::Pending };
        self.leave(&mut state);
        Poll::Ready(result)
    }
}

impl Drop for Receiving<'_> {
    fn drop(&mut self) {
        if self.seat.is_some() {
            self.leave(&mut self.hub.lock());
        }
    }
}

/// An operation that owns its buffer. Dropping this withdraws it, if that is still possible.
pub(super) struct Underway<'a> {
    hub: &'a Hub,
    /// `None` if it succeeded at once, or has given its outcome.
    id: Option<OpId>,
    /// A flush's failure is an earlier access's, and must not be dropped with it.
    pub is_flush: bool,
}

impl Hub {
    /// `start` gives a listed operation, or `None` if it has succeeded without one.
    pub(super) fn start<T>(
        &self,
        start: impl FnOnce(&mut Endpoint) -> Result<(T, Option<OpId>)>,
    ) -> Result<(T, Underway<'_>)> {
        let mut state = self.enter();
        let endpoint = &mut state.open()?.endpoint;
        let (before, started) = (Mark::of(endpoint), start(endpoint));
        if let Ok((_, Some(id))) = started {
            state.operations.insert(id, Operation::Pending(None));
        }
        state.announce(before);
        started.map(|(extra, id)| (extra, Underway { hub: self, id, is_flush: false }))
    }

    /// Waits until `is_met`, and then gives what `take` finds. Another task may get there first.
    pub(super) async fn watch<T>(
        &self,
        mut is_met: impl FnMut(&mut Endpoint) -> bool + Clone + Send + 'static,
        mut take: impl FnMut(&mut Endpoint) -> Option<Result<T>>,
    ) -> Result<T> {
        let ticket = self.lock().ticket();
        let _watching = OnDrop(|| drop(self.lock().open.as_mut().map(|open| open.watchers.remove(&ticket))));
        poll_fn(|context| {
            let mut state = self.enter();
            let open = state.open()?;
            if let Some(found) = is_met(&mut open.endpoint).then(|| take(&mut open.endpoint)).flatten() {
                return Poll::Ready(found);
            }
            open.watchers.insert(ticket, (Box::new(is_met.clone()), context.waker().clone()));
            Poll::Pending
        })
        .await
    }

    pub(super) async fn closed(&self) -> Result<()> {
        let ticket = self.lock().ticket();
        let _waiting = OnDrop(|| drop(self.lock().closers.remove(&ticket)));
        poll_fn(|context| {
            let mut state = self.lock();
            state.closers.insert(ticket, context.waker().clone());
            state.closed.clone().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl Future for Underway<'_> {
    type Output = Result<Vec<u8>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(id) = self.id else { return Poll::Ready(Ok(Vec::new())) };
        let mut state = self.hub.lock();
        if let Some(Operation::Ended(Outcome { result, buffer })) = state.operations.remove(&id) {
            self.id = None;
            return Poll::Ready(match result {
                Ok(_) => Ok(buffer.into_vec()),
                // Only closing cancels an operation whose future lives.
                Err(error) if error.kind() == ErrorKind::Cancelled => Err(closed_here()),
                Err(error) => Err(error),
            });
        }
        state.operations.insert(id, Operation::Pending(Some(context.waker().clone())));
        Poll::Pending
    }
}

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let mut state = self.hub.enter();
            let operation = state.operations.remove(&id);
            let _ = state.drive(|endpoint| match operation {
                Some(Operation::Ended(Outcome { result: Err(failure), .. })) if self.is_flush => {
                    endpoint.restore_unreported_failure(failure);
                }
                _ => endpoint.cancel_operation(id),
            });
        }
    }
}

pub(super) struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
