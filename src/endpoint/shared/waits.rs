//! How a shared endpoint's calls wait: for an operation, for a condition, and for the endpoint to close.

use std::time::{Duration, Instant};

use super::{
    SharedEndpoint, SharedTimed,
    engine::{Driven, Goal, closed_here},
    host::System,
    relay::Hold,
};
use crate::{
    Endpoint, Error, Result,
    config::LONGEST_TIMEOUT,
    endpoint::{
        call::{Call, Waiter},
        check_not_inherited,
        timed::late,
    },
    proto::OpId,
};

impl SharedEndpoint {
    /// A forked child must not touch the lock, which a thread that it lacks may hold.
    pub(super) fn hold(&self) -> Result<Hold<'_, Driven, System>> {
        check_not_inherited(self.0.birth).map(|()| self.0.relay.hold())
    }

    pub(crate) fn with_open<R>(&self, work: impl FnOnce(&mut Endpoint) -> Result<R>) -> Result<R> {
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

impl<'a> SharedTimed<'a> {
    /// The call is lent and not returned, because moving a hold that has just been written stalls the CPU.
    #[inline(always)]
    pub(super) fn call<R>(self, work: impl FnOnce(&mut Call<Hold<'a, Driven, System>>) -> Result<R>) -> Result<R> {
        check_not_inherited(self.shared.0.birth)?;
        let mut call = Call { waiter: self.shared.0.relay.hold(), deadline: self.deadline };
        call.waiter.open()?;
        work(&mut call)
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

impl Waiter for Hold<'_, Driven, System> {
    #[inline(always)]
    fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    fn ends_by(&mut self, id: OpId, deadline: Option<Instant>) -> bool {
        let has_ended = |driven: &mut Driven| (!driven.endpoint.proto.ops.is_pending(id)).then_some(());
        self.wait(Some(Goal::Ending(id)), deadline, has_ended).is_some()
    }

    #[inline]
    fn closed_meanwhile(&self) -> Option<Error> {
        self.closing.then(closed_here)
    }
}
