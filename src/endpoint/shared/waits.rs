//! How a shared endpoint's calls wait: for an operation, for a condition, and for the endpoint to close.

use std::time::{Duration, Instant};

use super::{
    SharedEndpoint, SharedTimed,
    engine::{Driven, Goal, closed_here},
    host::System,
    relay::Hold,
};
use crate::{
    Endpoint, Result, Status,
    config::LONGEST_TIMEOUT,
    endpoint::{inherited, start::GRACE, timed::late},
    proto::{OpId, Outcome},
};

impl SharedEndpoint {
    /// A forked child must not touch the lock, which a thread that it lacks may hold.
    #[inline]
    pub(super) fn hold(&self) -> Result<Hold<'_, Driven, System>> {
        if self.0.birth.is_inherited() { Err(inherited()) } else { Ok(self.0.relay.hold()) }
    }

    pub(super) fn with_open<R>(&self, work: impl FnOnce(&mut Endpoint) -> Result<R>) -> Result<R> {
        work(self.hold()?.open()?)
    }

    /// Closes the endpoint for every handle, as [`Endpoint::close`] does.
    ///
    /// Other threads' sends go on to their end. Their other waits fail with [`Closed`](crate::ErrorKind::Closed), as does any
    /// later call. Closing again only waits for the first close.
    pub fn close(&self) -> Result<()> {
        self.close_by(None)
    }

    /// As [`close`](Self::close), and waits up to `timeout`.
    pub fn close_within(&self, timeout: Duration) -> Result<()> {
        self.close_by(Some(timeout.min(LONGEST_TIMEOUT)))
    }

    fn close_by(&self, timeout: Option<Duration>) -> Result<()> {
        let Ok(mut hold) = self.hold() else { return Ok(()) };
        let deadline = Instant::now() + timeout.unwrap_or(hold.endpoint.common.config.timeout);
        if std::mem::replace(&mut hold.closing, true) {
            let closed = hold.wait(None, Some(deadline), |driven| driven.endpoint.closed.then_some(()));
            return closed.ok_or_else(|| late("another thread to close the endpoint"));
        }
        hold.wait(None, Some(deadline), |driven| driven.endpoint.accesses_have_set_out().then_some(()));
        let failed_access = hold.endpoint.stop_receiving();
        hold.wait(None, Some(deadline), |driven| (!driven.endpoint.is_sending()).then_some(()));
        // A receive that was posted meanwhile, in `with`, would never end.
        hold.endpoint.proto.cancel_receives();
        hold.endpoint.finish_closing(deadline, failed_access)
    }
}

impl SharedTimed<'_> {
    /// Runs `work`, which lends buffers to operations and ends those operations before it returns.
    ///
    /// If it unwinds instead, everything that could still use such a buffer is ended first.
    #[inline(always)]
    pub(super) fn lending<R>(self, work: impl FnOnce(&mut Lender<'_>) -> Result<R>) -> Result<R> {
        let mut hold = self.shared.hold()?;
        hold.open()?;
        let mut lender = Lender { hold, deadline: self.deadline, is_lending: true };
        let result = work(&mut lender);
        lender.is_lending = false;
        result
    }

    /// Waits until `look` finds something, which it cannot do before `goal` is reached.
    pub(super) fn wait_for<T>(
        self,
        what: &str,
        goal: Option<Goal>,
        mut look: impl FnMut(&mut Endpoint) -> Option<Result<T>>,
    ) -> Result<T> {
        let look = |driven: &mut Driven| driven.open().map_or_else(|error| Some(Err(error)), &mut look);
        self.shared.hold()?.wait(goal, self.deadline, look).unwrap_or_else(|| Err(late(what)))
    }
}

pub(super) struct Lender<'a> {
    hold: Hold<'a, Driven, System>,
    deadline: Option<Instant>,
    is_lending: bool,
}

impl Lender<'_> {
    #[inline(always)]
    pub fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.hold.endpoint
    }

    /// Waits for a kept operation. It has ended when this returns, whether or not the deadline passed.
    #[inline]
    pub fn complete(&mut self, id: OpId) -> Result<Status> {
        self.await_ending(id)?;
        self.endpoint().proto.ops.collect_result(id).expect("a kept operation waits for its owner")
    }

    /// As [`complete`](Self::complete), and hands over the operation's vector.
    pub fn complete_vec(&mut self, id: OpId) -> Result<(Vec<u8>, Status)> {
        self.await_ending(id)?;
        let outcome = self.endpoint().proto.ops.collect(id);
        let Outcome { result, buffer } = outcome.expect("a kept operation waits for its owner");
        result.map(|status| (buffer.into_vec(), status))
    }

    /// If this fails, the operation has been collected.
    fn await_ending(&mut self, id: OpId) -> Result<()> {
        if !self.ends_by(id, self.deadline) {
            return self.time_out(id);
        }
        if self.hold.closing && self.endpoint().proto.ops.was_cancelled(id) {
            self.endpoint().proto.ops.collect(id);
            return Err(closed_here());
        }
        Ok(())
    }

    fn ends_by(&mut self, id: OpId, deadline: Option<Instant>) -> bool {
        let has_ended = |driven: &mut Driven| (!driven.endpoint.proto.ops.is_pending(id)).then_some(());
        self.hold.wait(Some(Goal::Ending(id)), deadline, has_ended).is_some()
    }

    #[cold]
    fn time_out(&mut self, id: OpId) -> Result<()> {
        let error = self.endpoint().lateness_of(id);
        self.endpoint().cancel_operation(id);
        if !self.ends_by(id, Some(Instant::now() + GRACE)) {
            self.endpoint().give_up_link_of(id);
        }
        if !self.endpoint().proto.ops.was_cancelled(id) {
            return Ok(());
        }
        self.endpoint().proto.ops.collect(id);
        Err(error)
    }
}

impl Drop for Lender<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_lending {
            self.endpoint().abandon_everything();
        }
    }
}
