//! One blocking call, from its start to its operation's ending. An endpoint and a shared one differ only in their
//! [`Waiter`].

use std::{
    io::{IoSlice, IoSliceMut},
    time::{Duration, Instant},
};

use super::Endpoint;
use crate::{
    Error, ErrorKind, Filter, Message, PeerId, Result, Source, Status, Tag,
    buffer::{Buffer, Loan},
    proto::{Attempt, Destination, OpId, Outcome, Owner, Place, SendMode},
};

/// How long past its deadline an operation may take to finish or to be withdrawn, before its link is given up.
const GRACE: Duration = Duration::from_secs(1);

/// A way to use an endpoint and wait on it.
pub(super) trait Waiter {
    fn endpoint(&mut self) -> &mut Endpoint;

    /// Makes progress until the operation has ended, and says whether that came before the deadline.
    fn ends_by(&mut self, id: OpId, deadline: Option<Instant>) -> bool;

    /// What a cancelled operation fails with, if another thread is closing the endpoint.
    fn closed_meanwhile(&self) -> Option<Error>;
}

impl Waiter for &mut Endpoint {
    #[inline(always)]
    fn endpoint(&mut self) -> &mut Endpoint {
        self
    }

    #[inline(always)]
    fn ends_by(&mut self, id: OpId, deadline: Option<Instant>) -> bool {
        self.wait_until(deadline, |endpoint| !endpoint.proto.ops.is_pending(id))
    }

    #[inline(always)]
    fn closed_meanwhile(&self) -> Option<Error> {
        None
    }
}

pub(super) struct Call<W> {
    pub waiter: W,
    pub deadline: Option<Instant>,
}

/// Sends and receives.
impl<W: Waiter> Call<W> {
    /// A send for which [`Endpoint::send_directly`] has declined.
    #[inline(never)]
    pub fn send(&mut self, peer: PeerId, tag: Tag, bytes: &[u8]) -> Result<()> {
        self.lending(|call| {
            let attempt = call.endpoint().attempt_any_send(peer, tag, bytes.into())?;
            if attempt == Attempt::Delivered {
                return Ok(());
            }
            // SAFETY: `complete` or else `lending` ends the operation before the borrow ends.
            let buffer = unsafe { Buffer::lent(bytes.as_ptr(), bytes.len()) };
            let status = Status { peer, tag, len: bytes.len() };
            let id = call.endpoint().continue_send(status, buffer, SendMode::Standard, Owner::KEEP, attempt);
            call.complete(id).map(drop)
        })
    }

    pub fn send_parts(&mut self, peer: PeerId, tag: Tag, parts: &[IoSlice<'_>], mode: SendMode) -> Result<()> {
        // SAFETY: `run` ends the operation before the borrow ends.
        let buffer = unsafe { Buffer::lent_parts(parts.iter().map(|part| (part.as_ptr(), part.len()))) }?;
        self.run(|endpoint| endpoint.begin_send(peer, tag, buffer, mode, Owner::KEEP).map_err(|(error, _)| error))
            .map(drop)
    }

    #[inline(always)]
    pub fn recv(&mut self, source: Source, filter: Filter, buffer: &mut [u8]) -> Result<Status> {
        // SAFETY: `receive` ends the operation before the borrow ends.
        self.receive(source, filter, unsafe { Loan::new(buffer.as_mut_ptr(), buffer.len()) })
    }

    pub fn recv_parts(&mut self, source: Source, filter: Filter, parts: &mut [IoSliceMut<'_>]) -> Result<Status> {
        let parts = parts.iter_mut().map(|part| (part.as_mut_ptr().cast_const(), part.len()));
        // SAFETY: `receive` ends the operation before the borrow ends.
        self.receive(source, filter, Destination::Buffer(unsafe { Buffer::lent_parts(parts) }?))
    }

    #[inline(never)]
    fn receive(&mut self, source: Source, filter: Filter, into: impl Place) -> Result<Status> {
        self.run(
            #[inline(always)]
            |endpoint| {
                let source = endpoint.use_source(source)?;
                Ok(endpoint.begin_receive(source, filter, into, Owner::KEEP))
            },
        )
    }

    pub fn recv_vec(&mut self, source: Source, filter: Filter) -> Result<(Vec<u8>, Status)> {
        let source = self.endpoint().use_source(source)?;
        self.run_for_vec(|endpoint| Ok(endpoint.begin_receive(source, filter, Destination::NewVec, Owner::KEEP)))
    }

    pub fn recv_claimed(&mut self, message: Message, buffer: &mut [u8]) -> Result<Status> {
        // SAFETY: `run` ends the operation before the borrow ends.
        let buffer = unsafe { Buffer::lent(buffer.as_mut_ptr(), buffer.len()) };
        self.run(|endpoint| endpoint.begin_claimed(message, Destination::Buffer(buffer), Owner::KEEP))
    }

    pub fn recv_claimed_vec(&mut self, message: Message) -> Result<(Vec<u8>, Status)> {
        self.run_for_vec(|endpoint| endpoint.begin_claimed(message, Destination::NewVec, Owner::KEEP))
    }
}

/// Seeing an operation to its end.
impl<W: Waiter> Call<W> {
    #[inline(always)]
    pub fn endpoint(&mut self) -> &mut Endpoint {
        self.waiter.endpoint()
    }

    /// Begins a kept operation. It has ended when this returns or unwinds, whether or not the deadline passed.
    #[inline(always)]
    pub fn run(&mut self, begin: impl FnOnce(&mut Endpoint) -> Result<OpId>) -> Result<Status> {
        self.lending(
            #[inline(always)]
            |call| {
                let id = begin(call.endpoint())?;
                call.complete(id)
            },
        )
    }

    /// As [`run`](Self::run), and hands over the operation's vector.
    fn run_for_vec(&mut self, begin: impl FnOnce(&mut Endpoint) -> Result<OpId>) -> Result<(Vec<u8>, Status)> {
        self.lending(|call| {
            let id = begin(call.endpoint())?;
            call.await_ending(id)?;
            let outcome = call.endpoint().proto.ops.collect(id);
            let Outcome { result, buffer } = outcome.expect("a kept operation waits for its owner");
            result.map(|status| (buffer.into_vec(), status))
        })
    }

    /// Runs `work`, which lends buffers to operations and ends those operations before it returns.
    ///
    /// If it unwinds instead, everything that could still use such a buffer is ended first.
    #[inline(always)]
    pub fn lending<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        struct Guard<'a, W: Waiter>(&'a mut Call<W>);
        impl<W: Waiter> Drop for Guard<'_, W> {
            fn drop(&mut self) {
                self.0.endpoint().abandon_everything();
            }
        }
        let guard = Guard(self);
        let result = work(guard.0);
        std::mem::forget(guard);
        result
    }

    /// Waits for a kept operation. It has ended when this returns, whether or not the deadline passed.
    #[inline(always)]
    pub fn complete(&mut self, id: OpId) -> Result<Status> {
        self.await_ending(id)?;
        self.endpoint().proto.ops.collect_result(id).expect("a kept operation waits for its owner")
    }

    /// If this fails, the operation has been collected.
    #[inline(always)]
    fn await_ending(&mut self, id: OpId) -> Result<()> {
        if !self.waiter.ends_by(id, self.deadline) {
            return self.time_out(id);
        }
        self.waiter.closed_meanwhile().map_or(Ok(()), |closed| self.fail_if_cancelled(id, closed))
    }

    #[cold]
    fn time_out(&mut self, id: OpId) -> Result<()> {
        let late = self.endpoint().lateness_of(id);
        self.withdraw(&[id]);
        self.fail_if_cancelled(id, late)
    }

    #[cold]
    fn fail_if_cancelled(&mut self, id: OpId, cause: Error) -> Result<()> {
        let ops = &mut self.endpoint().proto.ops;
        if !ops.was_cancelled(id) {
            return Ok(());
        }
        ops.collect(id);
        Err(cause)
    }

    /// Ends these operations soon: by cancelling them, letting them finish, or giving up their link.
    pub fn withdraw(&mut self, ids: &[OpId]) {
        ids.iter().for_each(|&id| self.endpoint().cancel_operation(id));
        let deadline = Some(Instant::now() + GRACE);
        for &id in ids {
            if !self.waiter.ends_by(id, deadline) {
                self.endpoint().give_up_link_of(id);
            }
        }
    }
}

impl Endpoint {
    /// The error for a pending operation whose deadline has passed.
    fn lateness_of(&self, id: OpId) -> Error {
        let access = self.proto.waits_for(id).and_then(|peer| self.describe_access(peer.index, id));
        let waiting = access.unwrap_or_else(|| self.proto.describe(id));
        let error = Error::new(ErrorKind::TimedOut, format!("the deadline passed for {waiting}"));
        self.proto.waits_for(id).into_iter().fold(error, Error::concerning)
    }

    pub(super) fn give_up_link_of(&mut self, id: OpId) {
        if let Some(peer) = self.proto.waits_for(id) {
            let message = format!(
                "was given up: an operation had to be withdrawn after it had set out, and the peer did not answer \
                 within {GRACE:?}. Give a longer deadline, or use a request that owns its buffer"
            );
            self.end(peer.index, Error::new(ErrorKind::Abandoned, message));
        }
    }

    #[cold]
    fn abandon_everything(&mut self) {
        if self.birth.is_inherited() {
            return;
        }
        self.proto.cancel_receives();
        for index in 0..self.links.count() {
            self.end(index, Error::new(ErrorKind::Abandoned, "was given up, because a panic interrupted a call"));
        }
    }
}
