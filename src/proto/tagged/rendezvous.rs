//! Rendezvous: payloads that stay with their sender until a receive has matched their RTS.
//!
//! The receiver then sends a CTS and gets data frames, or pulls the payload from the sender's memory and sends a FIN. It
//! may start to pull after its CTS, if the sender has gone off to compute.

use super::{
    OpId, Tagged,
    arrive::corrupt,
    channel::{Body, Landing, Outgoing},
    ops::{Manner, Stage},
    unexpected::Payload,
};
use crate::{
    Error, Result, Status, Tag,
    buffer::{Buffer, Span},
    proto::quota::QUANTUM,
    wire::{Control, Decline, Header, Rts},
};

/// Each part of a scatter list takes a system call of its own.
const PARTS_PER_PULL: usize = 256;

/// Bytes `offset..end` of the payload at `address` in the peer's memory belong at the same offsets of `buffer`.
pub(crate) struct Pull<'a> {
    pub receive: OpId,
    pub address: u64,
    pub offset: usize,
    pub end: usize,
    /// Whether the payload ends there too.
    pub is_last: bool,
    pub buffer: &'a mut Buffer,
}

/// The receiver's side.
impl Tagged {
    pub(super) fn rts_arrived(&mut self, index: u32, tag: Tag, rts: Rts) -> Result<()> {
        if isize::try_from(rts.len).is_err() {
            return Err(Error::protocol(format_args!("its RTS is for {} bytes, which no process can hold", rts.len)));
        }
        let status = self.envelope_arrived(index, tag, 0, rts.len as usize)?;
        match self.match_posted(index, tag) {
            Some(slot) => self.accept_rts(slot, status, rts),
            None if self.closing => self.tell(index, Control::Declined { send: rts.send, why: Decline::Closing }),
            None => drop(self.keep_unexpected(status, Payload::Rendezvous(rts))),
        }
        self.refill_after(index, tag);
        Ok(())
    }

    pub(super) fn accept_rts(&mut self, slot: u32, status: Status, rts: Rts) {
        if self.ops[slot].manner.allocates() {
            self.make_buffer(slot, status);
        }
        self.answer_rts(slot, status, rts);
    }

    /// As [`accept_rts`](Self::accept_rts), once the receive has what buffer it can get.
    pub(super) fn answer_rts(&mut self, slot: u32, status: Status, rts: Rts) {
        let (index, op) = (status.peer.index, &mut self.ops[slot]);
        let channel = &mut self.channels[index as usize];
        let goal = status.len.min(op.buffer.len());
        (op.stage, op.status, op.moved, op.goal, op.remote) = (Stage::Pulling, status, 0, goal, rts);
        (op.scanned, op.checksum) = (0, 0);
        // RMA tells its origin of a lack of memory in its own answer.
        if op.manner.allocates() && goal < status.len && (!status.tag.is_request() || status.tag.is_for_calls()) {
            return self.send_last_answer(
                index,
                slot,
                Control::Declined { send: rts.send, why: self.decline_for(status) },
            );
        }
        if goal == 0 {
            return self.send_fin(index, slot);
        }
        // The RTS's checksum covers the whole payload, so it cannot vouch for a part.
        // A pull is found to be void only after it has written, and others would see that in a region.
        if !channel.terms.pulls || (channel.terms.checksum && goal < status.len) || status.tag.is_request() {
            op.remote.address = 0;
        }
        self.long_bytes = self.long_bytes.saturating_add(goal);
        if op.remote.address != 0 && (rts.pull || self.prefers_pull) {
            op.buffer.stop_reducing();
            channel.rendezvous.insert(&mut self.links, slot, op);
            self.mark_pending(index);
        } else {
            // Data frames may bring again what a pull has read, and a reduction must see each byte once.
            if op.buffer.is_reducing() {
                op.remote.address = 0;
            }
            self.send_cts(index, slot);
        }
    }

    /// The receive is in none of its channel's lists.
    fn send_cts(&mut self, index: u32, slot: u32) {
        let receive = self.ops.id(slot).to_bits();
        let op = &mut self.ops[slot];
        op.stage = Stage::AwaitingData;
        self.channels[index as usize].rendezvous.insert(&mut self.links, slot, op);
        let revocable = op.manner == Manner::Revocable;
        let cts = Control::Cts { send: op.remote.send, receive, len: op.goal as u64, revocable };
        self.tell(index, cts);
    }

    pub(super) fn data_arrived(&mut self, index: u32, header: Header, first: Span<'_>) -> Result<Landing> {
        let (receive, offset) = header.arguments();
        self.check_in_range(receive)?;
        // A receive that has pulled the rest may be gone by the time that the sender learns of it.
        let Some(slot) = self.peers_op(index, receive, &[Stage::AwaitingData, Stage::SendingFin]) else {
            return Ok(Landing::Nowhere);
        };
        let op = &mut self.ops[slot];
        if offset != op.moved as u64 || header.len() > op.goal - op.moved {
            let (len, moved, goal) = (header.len(), op.moved, op.goal);
            return Err(Error::protocol(format_args!("{len} bytes at {offset} do not follow {moved} of {goal}")));
        }
        if op.stage == Stage::AwaitingData {
            op.buffer.write(op.moved, first);
        }
        self.payload_arrived(slot, first.len());
        Ok(Landing::Receive(slot))
    }

    pub(super) fn payload_arrived(&mut self, slot: u32, len: usize) {
        let op = &mut self.ops[slot];
        op.moved += len;
        if op.moved == op.goal {
            let (status, channel) = (op.status, &mut self.channels[op.status.peer.index as usize]);
            // A FIN that still waits for room is not waited for: the send has ended without it.
            if op.stage == Stage::AwaitingData {
                channel.rendezvous.remove(&mut self.links, slot, op);
            }
            self.finish_receive(slot, status);
        }
    }

    /// Whether a receive waits for this peer's data frames and could pull instead.
    #[inline]
    pub fn may_pull_from(&self, index: u32) -> bool {
        let rendezvous = &self.channels[index as usize].rendezvous;
        !rendezvous.pulling.is_empty() || !rendezvous.pullable.is_empty()
    }

    /// The least that a receive lacks, of those which wait for this peer's data frames and are next to be pulled.
    pub fn next_rendezvous_len(&self, index: u32) -> usize {
        let next = self.channels[index as usize].rendezvous.pullable.oldest_of_each_class();
        next.map(|slot| self.ops[slot].goal - self.ops[slot].moved).min().unwrap_or(0)
    }

    /// The next piece to read from the peer's memory. If the peer has `stalled`, those asked of it come first.
    pub fn next_pull(&mut self, index: u32, stalled: bool) -> Option<Pull<'_>> {
        let channel = &self.channels[index as usize];
        let slot =
            channel.rendezvous.pullable.current().filter(|_| stalled).or(channel.rendezvous.pulling.current())?;
        let receive = self.ops.id(slot);
        let op = &mut self.ops[slot];
        // A checksum must also cover what came in data frames. Those bytes are not read again.
        let start = if channel.terms.checksum { op.scanned } else { op.moved.max(op.scanned) };
        let parts = op.buffer.spans(start, QUANTUM.min(op.goal - start)).take(PARTS_PER_PULL);
        let end = start + parts.map(Span::len).sum::<usize>();
        let offset = op.moved.clamp(start, end);
        Some(Pull { receive, address: op.remote.address, offset, end, is_last: end == op.goal, buffer: &mut op.buffer })
    }

    /// Whether this side can finish the receive by reading its sender's memory or its pool.
    pub fn is_pullable(&self, id: OpId) -> bool {
        self.ops.find(id).map(|slot| &self.ops[slot]).is_some_and(|op| {
            let is_matched = matches!(op.stage, Stage::Pulling | Stage::AwaitingData);
            op.stage == Stage::Copying
                || is_matched && op.remote.address != 0 && self.may_pull_from(op.status.peer.index)
        })
    }

    /// Notes that a receive's bytes were pulled up to `end`, and ends it if that was all.
    ///
    /// Between reading the last piece and this call, the caller must take in every frame that is in the link. If those finished the
    /// receive, the sender may have reused its buffer under the pull, and they have replaced what the pull read.
    pub fn pulled(&mut self, index: u32, receive: OpId, end: usize) -> Result<()> {
        let Some(slot) = self.peers_op(index, receive.to_bits(), &[Stage::Pulling, Stage::AwaitingData]) else {
            return Ok(());
        };
        let (channel, op) = (&mut self.channels[index as usize], &mut self.ops[slot]);
        // A piece that is cut short has cost its quota in system calls.
        self.copied.add(if end < op.goal { QUANTUM } else { end - op.moved.max(op.scanned) });
        if channel.terms.checksum {
            op.checksum_up_to(end);
        }
        op.scanned = end;
        channel.rendezvous.place_of(op).end_turn(slot);
        if end < op.goal {
            self.mark_pending(index);
            return Ok(());
        }
        if channel.terms.checksum && op.checksum != op.remote.checksum {
            return Err(corrupt(op.checksum, op.remote.checksum));
        }
        channel.peer.0.traffic.bytes_pulled.add(op.goal - op.moved);
        channel.rendezvous.remove(&mut self.links, slot, op);
        self.send_fin(index, slot);
        Ok(())
    }

    fn send_fin(&mut self, index: u32, slot: u32) {
        // A revocable prefetch sends its FIN when its message is taken.
        if self.ops[slot].manner == Manner::Revocable {
            return self.finish_answered(index, slot);
        }
        self.send_last_answer(index, slot, Control::Fin { send: self.ops[slot].remote.send });
    }

    /// The receive ends only when the answer has left. Its program may then make no further call, and an answer that
    /// was still waiting for room would keep the sender waiting too. Till then data frames are counted, not kept.
    fn send_last_answer(&mut self, index: u32, slot: u32, answer: Control) {
        let receive = self.ops.id(slot);
        let (channel, op) = (&mut self.channels[index as usize], &mut self.ops[slot]);
        if channel.peer.ending().is_some() {
            let status = op.status;
            return self.finish_receive(slot, status);
        }
        op.stage = Stage::SendingFin;
        let frame = Outgoing { body: Body::Fin(receive), ..channel.frame(answer) };
        channel.outbox.push_back(frame);
        self.mark_pending(index);
    }

    pub(super) fn fin_left(&mut self, index: u32, receive: OpId) {
        if let Some(slot) = self.peers_op(index, receive.to_bits(), &[Stage::SendingFin]) {
            self.finish_answered(index, slot);
        }
    }

    fn finish_answered(&mut self, index: u32, slot: u32) {
        let incoming = &mut self.channels[index as usize].incoming;
        if incoming.landing == Landing::Receive(slot) {
            incoming.landing = Landing::Nowhere;
        }
        self.finish_receive(slot, self.ops[slot].status);
    }

    /// The receive goes on by data frames. With `for_good`, so do all others from this peer.
    pub fn pull_failed(&mut self, index: u32, receive: OpId, for_good: bool) {
        let channel = &mut self.channels[index as usize];
        channel.terms.pulls &= !for_good;
        let slots = match for_good {
            true => channel.rendezvous.iter(&self.links).collect(),
            false => Vec::from_iter(self.peers_op(index, receive.to_bits(), &[Stage::Pulling, Stage::AwaitingData])),
        };
        for slot in slots {
            let (rendezvous, op) = (&mut self.channels[index as usize].rendezvous, &mut self.ops[slot]);
            rendezvous.remove(&mut self.links, slot, op);
            op.remote.address = 0;
            match op.stage {
                Stage::Pulling => self.send_cts(index, slot),
                _ => rendezvous.insert(&mut self.links, slot, op),
            }
        }
    }

    pub(super) fn withdraw_arrived(&mut self, index: u32, send: u64) {
        let name_of = |slot: u32| self.store[slot].open_rts(&self.ops).map(|rts| rts.send);
        if let Some(slot) = self.unexpected.find_named(index, send, name_of) {
            self.unexpected.remove(slot);
            self.revoke_prefetch(slot);
            let status = self.release_unexpected(slot).status;
            self.end_probes_for(status);
            self.tell(index, Control::Withdrawn { send });
        }
    }

    /// A peer may name an operation that has ended, but not one that never was.
    fn check_in_range(&self, id: u64) -> Result<()> {
        if !self.ops.is_in_range(OpId::from_bits(id)) {
            return Err(Error::protocol(format_args!("it named operation {id:#x}, which is out of range")));
        }
        Ok(())
    }

    /// The operation that a peer names, if it is one with that peer and in one of `stages`.
    fn peers_op(&self, index: u32, id: u64, stages: &[Stage]) -> Option<u32> {
        let slot = self.ops.find(OpId::from_bits(id))?;
        (self.ops[slot].status.peer.index == index && stages.contains(&self.ops[slot].stage)).then_some(slot)
    }
}

/// The sender's side.
impl Tagged {
    /// The send whose RTS the peer answers. After a revocable CTS, an answer may come while the payload is streaming.
    fn answered_rts(&mut self, index: u32, send: u64, stages: &[Stage]) -> Result<u32> {
        if let Some(slot) = self.peers_op(index, send, &[Stage::Streaming]).filter(|&it| self.ops[it].is_revocable) {
            self.stop_streaming(slot);
        }
        let slot = self.peers_op(index, send, stages);
        let slot = slot.ok_or_else(|| Error::protocol("it answered an RTS that is not open"))?;
        let channel = &mut self.channels[index as usize];
        channel.awaiting_cts.remove(&mut self.links, slot);
        channel.allowance.may_ask_again();
        Ok(slot)
    }

    /// Has a matched send wait for an answer to its RTS again.
    pub(super) fn stop_streaming(&mut self, slot: u32) {
        let channel = &mut self.channels[self.ops[slot].status.peer.index as usize];
        channel.streams.remove(&mut self.links, slot, &self.ops[slot]);
        channel.awaiting_cts.push(&mut self.links, slot);
        self.ops[slot].stage = Stage::AwaitingCts;
    }

    pub(super) fn cts_arrived(&mut self, index: u32, send: u64, receive: u64, len: u64, revocable: bool) -> Result<()> {
        let send = self.send_named(index, send);
        // The receiver will still answer the withdrawal.
        if revocable && self.peers_op(index, send, &[Stage::Withdrawing]).is_some() {
            return Ok(());
        }
        let slot = self.answered_rts(index, send, &[Stage::AwaitingCts, Stage::Withdrawing])?;
        let op = &mut self.ops[slot];
        if len == 0 || len > op.status.len as u64 {
            // So that the peer's ending finds the send.
            self.channels[index as usize].awaiting_cts.push(&mut self.links, slot);
            return Err(Error::protocol(format_args!("it asked for {len} bytes of a message of {}", op.status.len)));
        }
        (op.stage, op.moved, op.goal) = (Stage::Streaming, 0, len as usize);
        op.set_peers_receive(receive);
        op.is_revocable = revocable;
        self.channels[index as usize].streams.push(&mut self.links, slot, op);
        self.long_bytes = self.long_bytes.saturating_add(len as usize);
        self.mark_pending(index);
        Ok(())
    }

    /// Ignored for a send that has ended since the receiver began to pull.
    pub(super) fn fin_arrived(&mut self, index: u32, send: u64) -> Result<()> {
        let send = self.send_named(index, send);
        self.check_in_range(send)?;
        let lends = self.channels[index as usize].terms.lends;
        if let Some(slot) = self.peers_op(index, send, &[Stage::Streaming, Stage::Leaving]).filter(|_| lends) {
            let channel = &mut self.channels[index as usize];
            if self.ops[slot].stage == Stage::Streaming {
                channel.streams.remove(&mut self.links, slot, &self.ops[slot]);
            }
            // No longer than what the link has gathered, and empty for a ring.
            channel.unconfirmed.retain(|&(_, other)| other != slot);
            self.end_answered(slot, None);
        } else if let Ok(slot) = self.answered_rts(index, send, &[Stage::AwaitingCts, Stage::Withdrawing]) {
            self.end_answered(slot, None);
        }
        Ok(())
    }

    pub(super) fn withdrawn_arrived(&mut self, index: u32, send: u64) -> Result<()> {
        let slot = self.answered_rts(index, send, &[Stage::Withdrawing])?;
        self.end_answered(slot, Some(Error::cancelled()));
        Ok(())
    }

    /// An extended peer may decline after its CTS. That comes too late once the last piece has been framed.
    pub(super) fn declined_arrived(&mut self, index: u32, send: u64, why: Decline) -> Result<()> {
        let send = self.send_named(index, send);
        self.check_in_range(send)?;
        let is_extended = self.channels[index as usize].terms.extended;
        if let Some(slot) = self.peers_op(index, send, &[Stage::Streaming]).filter(|_| is_extended) {
            self.stop_streaming(slot);
        }
        match self.answered_rts(index, send, &[Stage::AwaitingCts, Stage::Withdrawing]) {
            Ok(slot) => self.end_answered(slot, Some(self.declined(self.ops[slot].status, why))),
            Err(error) if !is_extended => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    /// Ends a send of which its receiver wants no more. The link must still finish a frame of it that it has.
    fn end_answered(&mut self, slot: u32, failure: Option<Error>) {
        let channel = &mut self.channels[self.ops[slot].status.peer.index as usize];
        let lends = channel.terms.lends;
        match (channel.frame_of(slot), failure) {
            // A local receiver may make no further call, so the frame goes on from a copy.
            (Some(frame), failure) if lends => {
                let mut bytes = Vec::new();
                frame.payload(&self.ops).append_to(&mut bytes);
                frame.body = Body::Copy(bytes);
                self.end_answered(slot, failure);
            }
            // A NIC may be reading the buffer.
            (Some(_), None) => (self.ops[slot].stage, self.ops[slot].is_tracked) = (Stage::Leaving, false),
            (Some(_), Some(error)) => self.ops.begin_failing(slot, error),
            (None, None) => self.ops.succeed(slot),
            (None, Some(error)) => self.fail(slot, error),
        }
    }
}
