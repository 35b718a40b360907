//! What the library's own protocols need of this one. Their requests and answers are messages with reserved tags.

use super::{
    Message, OpId, Owner, Tagged,
    credit::cost,
    ops::{Ops, Protocol, Stage},
};
use crate::{
    Error, Filter, Result, Status, Tag,
    buffer::Buffer,
    stats::{Activity, Stats},
    wire::{Header, Kind, WholeFrames, collective::Signature},
};

/// The longest call or reply for the shortcuts. A longer one gains more by being copied in pieces, on two cores at once.
const LONGEST_DIRECT: usize = 8 << 10;

/// A vector for the next short call or reply. It is allocated while the peer works, so no round trip waits for that.
#[derive(Default)]
pub(crate) struct Spare {
    bytes: Vec<u8>,
    last_len: usize,
}

impl Spare {
    #[inline(always)]
    pub fn prepare(&mut self) {
        if self.bytes.capacity() == 0 {
            self.bytes = Vec::with_capacity(self.last_len);
        }
    }

    #[inline(always)]
    fn take_for(&mut self, len: usize) -> Vec<u8> {
        self.last_len = len;
        let spare = std::mem::take(&mut self.bytes);
        if (len..=2 * len).contains(&spare.capacity()) { spare } else { Vec::with_capacity(len) }
    }
}

impl Ops {
    /// Starts an operation that the RMA protocol will end.
    pub fn begin_access(&mut self, status: Status, owner: Owner) -> OpId {
        let slot = self.begin_as(Activity::Access, Stage::Accessing, status, owner);
        self.id(slot)
    }

    /// Starts an operation that the protocol for calls will end.
    pub fn begin_call(&mut self, status: Status, owner: Owner) -> OpId {
        let slot = self.begin_as(Activity::Call, Stage::Calling, status, owner);
        self.id(slot)
    }

    /// What a call that has not ended was begun with.
    pub fn pending_call(&self, id: OpId) -> Option<Status> {
        self.find(id).map(|slot| &self[slot]).filter(|op| op.stage == Stage::Calling).map(|op| op.status)
    }

    pub fn end_call(&mut self, id: OpId, reply: Result<Vec<u8>>) {
        let Some((slot, status)) = self.find(id).zip(self.pending_call(id)) else { return };
        match reply {
            Ok(reply) => {
                let status = Status { tag: Tag::new(status.tag.bits), len: reply.len(), ..status };
                self[slot].buffer = reply.into();
                self.finish(slot, status);
            }
            Err(error) => self.fail(slot, error),
        }
    }

    /// Starts an operation that the protocol for collectives will end. It keeps `buffer` for its owner.
    ///
    /// `nearwire top` finds the signature in place of a tag, and the group's id and the number in place of masks.
    pub fn begin_collective(
        &mut self,
        (group_slot, group): (u32, u64),
        (number, signature): (u32, Signature),
        buffer: Buffer,
        owner: Owner,
    ) -> OpId {
        let tag = Tag::new(signature.word).in_space(signature.form.into());
        let slot = self.begin_as(Activity::Collective, Stage::Collective, Status { tag, ..Status::NONE }, owner);
        self.stats.operation_accepts(slot, &Filter::masked(tag, group).with_space_mask(number));
        (self[slot].buffer, self[slot].moved) = (buffer, group_slot as usize);
        self.id(slot)
    }

    /// The slot of the group of a collective that has not ended.
    #[inline]
    pub fn group_of(&self, id: OpId) -> Option<u32> {
        self.find(id).map(|slot| &self[slot]).filter(|op| op.stage == Stage::Collective).map(|op| op.moved as u32)
    }

    pub fn end_collective(&mut self, id: OpId, result: Result<Status>) {
        let Some(slot) = self.find(id) else { return };
        match result {
            Ok(status) => self.finish(slot, status),
            Err(error) => self.fail(slot, error),
        }
    }

    pub fn is_access(&self, id: OpId) -> bool {
        self.find(id).is_some_and(|slot| self[slot].stage == Stage::Accessing)
    }

    /// Gives the owner its buffer back.
    pub fn end_access(&mut self, id: OpId, buffer: Buffer, failure: Option<Error>) {
        let Some(slot) = self.find(id) else { return };
        self[slot].buffer = buffer;
        match failure {
            Some(error) => self.fail(slot, error),
            None => self.succeed(slot),
        }
    }
}

impl Tagged {
    #[inline]
    pub fn has_work_for(&self, protocol: Protocol) -> bool {
        self.ops.has_ending_for(protocol) || !self.requests[protocol as usize].is_empty()
    }

    /// Whether pumping the channel might give its link anything.
    pub fn has_frames_for(&self, index: u32) -> bool {
        !self.channels[index as usize].is_clear()
    }

    /// The oldest message that has arrived for a protocol. It counts as unexpected until it is received.
    pub fn next_request(&mut self, protocol: Protocol) -> Option<Message> {
        self.requests[protocol as usize].pop_front()
    }

    /// Whether all of a request is here, or all that will ever come.
    pub fn has_settled(&self, request: &Message) -> bool {
        self.is_whole(request.slot)
    }

    /// Takes a request that [has settled](Self::has_settled), with no operation.
    pub fn take_settled(&mut self, request: Message) -> Result<Vec<u8>> {
        let (buffer, status) = self.take_payload(request.slot)?;
        buffer.into_bytes(status.len).ok_or_else(|| self.no_room_for(status))
    }

    /// Whether such a message has the credit to go eagerly, and would be the next frame.
    #[inline(always)]
    pub fn can_send_at_once(&self, index: u32, tag: Tag, len: usize) -> bool {
        let channel = &self.channels[index as usize];
        channel.is_clear() && channel.has_envelope_for(tag) && channel.has_bytes_for(len)
    }

    /// The shortcut for a short message of a call or a collective. True if `write` has put it in the link.
    #[inline(always)]
    pub fn send_reserved_directly(
        &mut self,
        index: u32,
        tag: Tag,
        len: usize,
        write: impl FnOnce(Header) -> bool,
    ) -> bool {
        let terms = &self.channels[index as usize].terms;
        let longest = if tag.is_for_calls() { LONGEST_DIRECT } else { terms.eager_limit };
        let is_plain = terms.extended && !terms.checksum && len <= longest;
        let is_sent =
            is_plain && self.can_send_at_once(index, tag, len) && write(Header::envelope(Kind::Eager, len, tag));
        if is_sent {
            self.channels[index as usize].envelope_left(tag, len, len);
        }
        is_sent
    }

    /// Books such a message, which a shortcut takes straight from its link. False if it had no credit.
    #[inline(always)]
    pub fn book_reserved(&mut self, index: u32, tag: Tag, len: usize) -> bool {
        let is_covered = self.envelope_arrived(index, tag, len, len).is_ok();
        if is_covered {
            self.channels[index as usize].account.release(cost(len), &self.budget);
            self.refill_after(index, tag);
        }
        is_covered
    }

    /// Takes the first frame if it is a short message of the protocol for calls that `accept` makes something of.
    #[inline(always)]
    pub fn receive_for_calls_directly<T>(
        &mut self,
        index: u32,
        frames: &mut impl WholeFrames,
        spare: &mut Spare,
        accept: impl FnOnce(Tag) -> Option<T>,
    ) -> Option<(T, Vec<u8>)> {
        let terms = &self.channels[index as usize].terms;
        if terms.checksum || !terms.extended {
            return None;
        }
        frames.take_first(
            #[inline(always)]
            |header, payload| {
                let (tag, len) = (header.tag(), payload.len());
                let is_over_limit = self.is_over_limit(Status { tag, len, ..Status::NONE });
                let is_plain = header.is(Kind::Eager) && tag.is_for_calls() && len <= LONGEST_DIRECT && !is_over_limit;
                let accepted = accept(tag).filter(|_| is_plain && self.book_reserved(index, tag, len))?;
                let mut bytes = spare.take_for(len);
                payload.append_to(&mut bytes);
                Some((accepted, bytes))
            },
        )
    }

    /// Whether the peer knows calls and collectives. `None` until it has connected.
    pub fn is_extended(&self, index: u32) -> Option<bool> {
        self.peer(index).route().map(|_| self.channels[index as usize].terms.extended)
    }

    pub fn stats(&self) -> &Stats {
        &self.ops.stats
    }

    /// Takes the buffer of a send that has not left, which must then be cancelled, or of a receive that has not
    /// matched, which will then discard its message.
    pub fn take_back_buffer(&mut self, id: OpId) -> Option<Buffer> {
        let slot = self.ops.find(id).filter(|&slot| matches!(self.ops[slot].stage, Stage::Posted | Stage::Queued))?;
        Some(std::mem::take(&mut self.ops[slot].buffer))
    }

    pub fn is_closing(&self) -> bool {
        self.closing
    }

    pub fn hands_out_regions(&self, index: u32) -> bool {
        self.channels[index as usize].terms.hands_out_regions
    }

    pub fn has_checksums(&self, index: u32) -> bool {
        self.channels[index as usize].terms.checksum
    }
}
