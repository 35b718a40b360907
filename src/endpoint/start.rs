//! Starting operations: the core under the blocking, owned, scoped and raw calls.

use super::Endpoint;
use crate::{
    Error, Filter, Message, Peer, PeerId, Result, Source, Status, Tag,
    buffer::{Buffer, Span},
    proto::{Attempt, Destination, OpId, Owner, Place, SendMode},
};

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

    /// As [`use_peer`](Self::use_peer), and gives the peer's handle.
    pub(super) fn used_peer(&mut self, peer: PeerId) -> Result<Peer> {
        self.use_peer(peer).map(|()| self.proto.peer(peer.index).clone())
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
        #[inline(never)]
        fn otherwise(endpoint: &mut Endpoint, peer: PeerId, tag: Tag, payload: Span<'_>) -> Result<Attempt> {
            endpoint.attempt_any_send(peer, tag, payload)
        }
        if self.send_directly(peer, tag, payload) {
            Ok(Attempt::Delivered)
        } else {
            otherwise(self, peer, tag.for_slow_path(), payload)
        }
    }

    #[inline(always)]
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
        let stirred = self.proto.pending().len();
        let id = self.proto.receive(source, filter, into, owner);
        if self.proto.pending().len() > stirred {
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
        for place in from..self.proto.pending().len() {
            self.pump(self.proto.pending()[place]);
        }
    }
}

#[cold]
fn unknown_peer() -> Error {
    Error::invalid("this endpoint does not know the peer: it is another endpoint's, or ended long ago")
}
