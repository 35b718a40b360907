//! The ways in which operations end early: cancel, the end of a peer, and close.

use std::fmt;

use super::{
    Notify, OpId, Tagged,
    channel::{Channel, Landing},
    matching::UnexpectedQueue,
    ops::{Manner, Op, Stage},
};
use crate::{
    Error, ErrorKind, Filter, Peer, PeerId, Tag,
    buffer::Buffer,
    wire::{Control, Decline, Header, Kind, LastFrame},
};

/// A send or a receive that has not ended.
pub(crate) struct Summary {
    what: What,
    peer: Option<Peer>,
    is_connecting: bool,
}

enum What {
    Send {
        len: usize,
        tag: Tag,
    },
    /// With the tags that it accepts, if those are known.
    Receive(Option<Filter>),
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.what {
            What::Send { len, tag } => write!(f, "a send of {len} bytes with {tag:?} to "),
            What::Receive(Some(filter)) => write!(f, "a receive of {} from ", filter.in_words()),
            What::Receive(None) => f.write_str("a receive from "),
        }?;
        match &self.peer {
            Some(peer) if self.is_connecting => write!(f, "{peer}, which has not connected yet"),
            Some(peer) => write!(f, "{peer}"),
            None => f.write_str("any peer"),
        }
    }
}

impl Tagged {
    /// Withdraws the operation if that is still possible. A rendezvous send ends when its receiver has answered.
    pub fn cancel(&mut self, id: OpId) {
        let Some(slot) = self.ops.find(id) else { return };
        if self.ops[slot].stage == Stage::Streaming && self.ops[slot].is_revocable {
            self.stop_streaming(slot);
        }
        let op = &mut self.ops[slot];
        let (index, tag) = (op.status.peer.index, op.status.tag);
        match op.stage {
            Stage::Posted => {
                self.posted.remove(slot);
                self.fail_cancelled(slot);
            }
            Stage::Queued => {
                let channel = &mut self.channels[index as usize];
                let was_next = [channel.passed_over.first(), channel.queued.first()].contains(&Some(slot));
                channel.dequeue(&mut self.links, slot);
                // A send that nobody waits for was only a try, and the next try needs the credit.
                if was_next && self.ops.notify_of(id) != Some(Notify::Never) {
                    self.cancel_request(index);
                }
                self.mark_pending(index);
                self.fail_cancelled(slot);
            }
            Stage::AwaitingCts => {
                op.stage = Stage::Withdrawing;
                self.tell(index, Control::Withdraw { tag, send: id.to_bits() });
            }
            _ => {}
        }
    }

    /// Lets a send go on with nobody to hear of it, if it can do without its owner's memory. True if it does.
    ///
    /// It can if it owns a vector. If it `is_unwanted`, its receiver has said that it matches nothing more, and so may never
    /// answer. Then any bytes will do.
    pub fn detach_send(&mut self, id: OpId, is_unwanted: bool) -> bool {
        let Some(slot) = self.ops.find(id).filter(|_| self.ops.is_pending(id)) else { return false };
        let op = &mut self.ops[slot];
        assert!(op.status.tag.is_reserved(), "a link may have borrowed the payload of a user's send");
        let stand_in = match (op.stage, self.channels[op.status.peer.index as usize].frame_of(slot)) {
            _ if op.buffer.is_vec() => Some(std::mem::take(&mut op.buffer)),
            (Stage::Leaving, None) => Some(Buffer::default()),
            // A NIC may be reading the buffer of any other kind of frame.
            (Stage::Leaving, Some(frame)) if is_unwanted && frame.header.is(Kind::Eager) => op.buffer.packed(),
            (Stage::Withdrawing, _) if is_unwanted => Buffer::zeroed(op.buffer.len()),
            _ => None,
        };
        let Some(stand_in) = stand_in else { return false };
        op.buffer = stand_in;
        self.ops.disown(id);
        true
    }

    /// Whether this is a send whose envelope has not left.
    pub fn is_queued(&self, id: OpId) -> bool {
        self.ops.find(id).is_some_and(|slot| self.ops[slot].stage == Stage::Queued)
    }

    pub fn cancel_receives(&mut self) {
        self.fail_receives(&Error::cancelled());
    }

    /// Ends the receives and probes that have not matched. True if there was any.
    pub fn fail_receives(&mut self, error: &Error) -> bool {
        let slots = self.ops.pending(|op| op.stage == Stage::Posted);
        for &slot in &slots {
            self.posted.remove(slot);
            self.ops.fail(slot, error.clone());
        }
        !slots.is_empty()
    }

    /// The peer of an operation that has not ended, unless it is a receive from anyone that has not matched.
    pub fn waits_for(&self, id: OpId) -> Option<PeerId> {
        let peer = self.ops[self.ops.find(id).filter(|_| self.ops.is_pending(id))?].status.peer;
        (peer != PeerId::NOBODY).then_some(peer)
    }

    /// What a send or a receive is, for an error.
    pub fn summary(&self, id: OpId) -> Option<Summary> {
        let slot = self.ops.find(id)?;
        let (op, tag) = (&self.ops[slot], self.ops[slot].status.tag);
        let what = match op.stage {
            _ if op.is_send() => What::Send { len: op.status.len, tag },
            Stage::Posted => What::Receive(self.ops.stats.filter_of(slot, tag)),
            _ => What::Receive(Some(tag.into())),
        };
        let peer = self.waits_for(id).map(|peer| self.peer(peer.index).clone());
        let is_connecting = peer.as_ref().is_some_and(|peer| peer.route().is_none());
        Some(Summary { what, peer, is_connecting })
    }

    pub(super) fn fail_cancelled(&mut self, slot: u32) {
        self.ops.fail(slot, Error::cancelled());
    }

    pub(super) fn fail(&mut self, slot: u32, error: Error) {
        let is_loss = error.kind() != ErrorKind::Cancelled && !self.ops[slot].status.tag.is_expendable();
        if self.closing && self.ops[slot].is_send() && is_loss {
            self.undelivered.get_or_insert_with(|| error.clone());
        }
        self.ops.fail(slot, error);
    }

    /// Fails every operation that names the peer. Its link must be gone already, because buffers go back here.
    ///
    /// Messages that have arrived stay.
    pub fn end_peer(&mut self, index: u32, ending: Error) {
        self.lenders_pool(index).inspect(|pool| pool.remove_reader(index));
        let channel = &mut self.channels[index as usize];
        let ending = channel.peer.0.ending.get_or_init(|| ending).clone();
        channel.account.close(&self.budget, &mut self.pools);
        let (under_way, landing) = (channel.operations(&self.links, &self.ops), channel.incoming.landing);
        *channel = Channel { pending: channel.pending, ..Channel::new(channel.peer.clone()) };
        self.pushed_back.remove(&index);
        self.upkeep.forget(index);
        for slot in self.posted.naming(index) {
            self.posted.remove(slot);
            self.fail(slot, ending.clone());
        }
        // A message that was on its way has settled, which is news to the probes that accept it.
        for id in under_way {
            let Some(slot) = self.ops.find(id).filter(|_| self.ops.is_pending(id)) else { continue };
            let Op { stage, manner, status, .. } = self.ops[slot];
            if stage == Stage::SendingFin {
                self.finish_receive(slot, status);
                continue;
            }
            self.fail(slot, ending.clone());
            if matches!(manner, Manner::Prefetch | Manner::Revocable) {
                self.end_probes_for(status);
            }
        }
        if let Landing::Unexpected(slot) = landing
            && !self.store[slot].is_claimed
        {
            self.end_probes_for(self.store[slot].status);
        }
        #[cfg(test)]
        {
            let is_ours = |op: &Op| !matches!(op.stage, Stage::Accessing | Stage::Calling | Stage::Copying);
            let left = self.ops.pending(|op| op.status.peer.index == index && is_ours(op));
            assert!(left.is_empty(), "every operation with a peer is in one of its channel's lists");
        }
    }

    /// Receives nothing more, and lets senders know. Sends go on.
    pub fn begin_close(&mut self) {
        self.closing = true;
        self.cancel_receives();
        self.unexpected = UnexpectedQueue::default();
        self.requests = Default::default();
        for slot in self.store.slots() {
            self.drop_unexpected(slot, Decline::Closing);
        }
    }

    /// Whether any send to this peer has not ended.
    pub fn is_sending(&self, index: u32) -> bool {
        let channel = &self.channels[index as usize];
        let Channel { streams, unconfirmed, awaiting_cts, tracked, .. } = channel;
        !(channel.is_clear() && streams.is_empty() && unconfirmed.is_empty() && awaiting_cts.is_empty())
            || tracked.iter().any(|&id| self.ops.is_pending(id))
    }

    pub fn report_memory(&mut self, index: u32, used: u64, limit: u64) {
        if !self.closing {
            self.tell(index, Control::Memory { used, limit });
        }
    }

    /// See [`Terms::memory`](super::Terms::memory).
    pub fn reported_memory(&self, index: u32) -> (u64, u64) {
        self.channels[index as usize].terms.memory
    }

    pub fn say_bye(&mut self, index: u32) {
        self.tell(index, Control::Bye);
        self.channels[index as usize].said_bye = true;
    }

    /// What must still cross the link for the peer to learn why it is disconnected: the frame that the link has begun,
    /// if any, and the one with the reason.
    pub fn last_frames(&self, index: u32, reason: &str) -> Vec<LastFrame> {
        let channel = &self.channels[index as usize];
        let begun = channel.outbox.front().filter(|frame| frame.progress > 0).map(|frame| {
            let mut payload = Vec::new();
            frame.payload(&self.ops).append_to(&mut payload);
            (frame.header, payload, frame.progress)
        });
        // Release 1 sees a plain close.
        let (kind, payload) =
            if channel.terms.extended { (Kind::Disconnect, reason.as_bytes()) } else { (Kind::Bye, &[][..]) };
        let last = (channel.seal(Header::new(kind, payload.len(), 0, 0), payload.into()), payload.to_vec(), 0);
        begun.into_iter().chain([last]).collect()
    }

    pub fn has_said_bye(&self, index: u32) -> bool {
        self.channels[index as usize].said_bye
    }

    /// The first send to have failed since [`begin_close`](Self::begin_close).
    pub fn take_undelivered(&mut self) -> Option<Error> {
        self.undelivered.take()
    }
}
