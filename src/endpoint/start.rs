//! Starting operations: the core under the blocking, owned, scoped and raw calls.

use std::time::{Duration, Instant};

use super::Endpoint;
use crate::{
    Error, ErrorKind, Filter, Message, PeerId, Result, Source, Status, Tag,
    buffer::{Buffer, Span},
    proto::{Attempt, Destination, OpId, Outcome, Owner, Place, SendMode},
};

/// How long past its deadline an operation may take to finish or to be withdrawn, before its link is given up.
pub(super) const GRACE: Duration = Duration::from_secs(1);

impl Endpoint {
    /// Checks the id, and starts connecting if this is the peer's first use.
    #[inline(always)]
    pub(super) fn use_peer(&mut self, peer: PeerId) -> Result<()> {
        self.check_not_inherited()?;
        if !self.proto.knows(peer) {
            return Err(unknown_peer());
        }
        if self.links[peer.index].undialled {
            self.dial(peer.index);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn use_source(&mut self, source: Source) -> Result<Option<PeerId>> {
        match source {
            Source::Any => self.check_not_inherited().map(|()| None),
            Source::Peer(peer) => self.use_peer(peer).map(|()| Some(peer)),
        }
    }

    /// Tries to put a message straight into its link.
    #[inline(always)]
    pub(super) fn attempt_send(&mut self, peer: PeerId, tag: Tag, payload: Span<'_>) -> Result<Attempt> {
        if self.send_directly(peer, tag, payload) {
            Ok(Attempt::Delivered)
        } else {
            self.attempt_any_send(peer, tag, payload)
        }
    }

    #[inline(never)]
    pub(super) fn attempt_any_send(&mut self, peer: PeerId, tag: Tag, payload: Span<'_>) -> Result<Attempt> {
        self.use_peer(peer)?;
        // So that a program which only sends learns that its peer has died.
        if self.common.reports.has_mail() {
            self.read_reports();
            // A new peer may have taken the place of one that ended long ago.
            self.use_peer(peer)?;
        }
        // A reply is likely, and the link should not have to ring for it.
        self.links.heat(peer.index);
        Ok(self.proto.try_send(&mut self.links[peer.index].link, peer.index, tag, payload))
    }

    /// Makes the operation for a send that `attempt` did not finish.
    #[inline(never)]
    pub(super) fn continue_send(
        &mut self,
        status: Status,
        buffer: Buffer,
        mode: SendMode,
        owner: Owner,
        attempt: Attempt,
    ) -> OpId {
        let id = self.proto.send(status, buffer, mode, owner, attempt);
        if attempt == Attempt::Nothing {
            self.pump(status.peer.index);
        }
        id
    }

    /// Starts a send that always gets an operation.
    #[inline]
    pub(super) fn begin_send(
        &mut self,
        peer: PeerId,
        tag: Tag,
        buffer: Buffer,
        mode: SendMode,
        owner: Owner,
    ) -> Result<OpId, (Error, Buffer)> {
        let attempt = match mode {
            SendMode::Standard if buffer.parts() == 1 => self.attempt_send(peer, tag, buffer.span_at(0, usize::MAX)),
            _ => self.use_peer(peer).map(|()| Attempt::Nothing),
        };
        match attempt {
            Ok(attempt) => {
                Ok(self.continue_send(Status { peer, tag, len: buffer.len() }, buffer, mode, owner, attempt))
            }
            Err(error) => Err((error, buffer)),
        }
    }

    #[inline(always)]
    pub(super) fn begin_receive(
        &mut self,
        source: Option<PeerId>,
        filter: Filter,
        into: impl Place,
        owner: Owner,
    ) -> OpId {
        let stirred = self.proto.stirred().len();
        let id = self.proto.receive(source, filter, into, owner);
        if self.proto.stirred().len() > stirred {
            self.pump_newly_stirred(stirred);
        }
        id
    }

    pub(super) fn begin_claimed(&mut self, message: Message, into: Destination, owner: Owner) -> Result<OpId> {
        self.check_not_inherited()?;
        let index = message.status().peer.index;
        self.proto.receive_claimed(message, into, owner).inspect(|_| self.pump(index))
    }

    pub(super) fn cancel_operation(&mut self, id: OpId) {
        if !self.birth.is_inherited() {
            let peer = self.proto.waits_for(id);
            match peer.filter(|_| self.proto.ops.is_access(id)) {
                Some(peer) => self.cancel_access(peer.index, id),
                None => self.proto.cancel(id),
            }
            peer.inspect(|peer| self.pump(peer.index));
        }
    }

    /// Lets a peer hear what is due without waiting for the next progress call, which may be far off.
    pub(super) fn pump(&mut self, index: u32) {
        self.links.heat(index);
        self.proto.pump(&mut self.links[index].link, index);
    }

    #[cold]
    fn pump_newly_stirred(&mut self, from: usize) {
        for place in from..self.proto.stirred().len() {
            self.pump(self.proto.stirred()[place]);
        }
    }

    /// Runs `work`, which lends buffers to operations and ends those operations before it returns.
    ///
    /// If it unwinds instead, everything that could still use such a buffer is ended first.
    #[inline(always)]
    pub(super) fn lending<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        struct Guard<'a>(&'a mut Endpoint);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.abandon_everything();
            }
        }
        let guard = Guard(self);
        let result = work(guard.0);
        std::mem::forget(guard);
        result
    }

    #[cold]
    pub(super) fn abandon_everything(&mut self) {
        if self.birth.is_inherited() {
            return;
        }
        self.proto.cancel_receives();
        for index in 0..self.links.count() {
            self.end(index, Error::new(ErrorKind::Abandoned, "was given up, because a panic interrupted a call"));
        }
    }

    /// Waits for a kept operation. It has ended when this returns, whether or not the deadline passed.
    #[inline(always)]
    pub(super) fn complete(&mut self, id: OpId, deadline: Option<Instant>) -> Result<Status> {
        self.await_ending(id, deadline)?;
        self.proto.ops.collect_result(id).expect("a kept operation waits for its owner")
    }

    /// As [`complete`](Self::complete), for a receive into a new vector.
    pub(super) fn complete_vec(&mut self, id: OpId, deadline: Option<Instant>) -> Result<(Vec<u8>, Status)> {
        self.await_ending(id, deadline)?;
        let Outcome { result, buffer } = self.proto.ops.collect(id).expect("a kept operation waits for its owner");
        result.map(|status| (buffer.into_vec(), status))
    }

    /// If this fails, the operation has been collected.
    #[inline(always)]
    fn await_ending(&mut self, id: OpId, deadline: Option<Instant>) -> Result<()> {
        if self.wait_until(deadline, |endpoint| !endpoint.proto.ops.is_pending(id)) {
            Ok(())
        } else {
            self.time_out(id)
        }
    }

    #[cold]
    fn time_out(&mut self, id: OpId) -> Result<()> {
        let error = self.lateness_of(id);
        self.withdraw(&[id]);
        if !self.proto.ops.was_cancelled(id) {
            return Ok(());
        }
        self.proto.ops.collect(id);
        Err(error)
    }

    /// The error for a pending operation whose deadline has passed.
    pub(super) fn lateness_of(&self, id: OpId) -> Error {
        let access = self.proto.waits_for(id).and_then(|peer| self.describe_access(peer.index, id));
        let waiting = access.unwrap_or_else(|| self.proto.describe(id));
        let error = Error::new(ErrorKind::TimedOut, format!("the deadline passed for {waiting}"));
        self.proto.waits_for(id).into_iter().fold(error, Error::concerning)
    }

    /// Ends these operations soon: by cancelling them, letting them finish, or giving up their link.
    pub(super) fn withdraw(&mut self, ids: &[OpId]) {
        ids.iter().for_each(|&id| self.cancel_operation(id));
        let deadline = Some(Instant::now() + GRACE);
        for &id in ids {
            if !self.wait_until(deadline, |endpoint| !endpoint.proto.ops.is_pending(id)) {
                self.give_up_link_of(id);
            }
        }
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
}

#[cold]
fn unknown_peer() -> Error {
    Error::invalid("this endpoint does not know the peer: it is another endpoint's, or ended long ago")
}
