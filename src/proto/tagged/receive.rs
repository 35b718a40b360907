//! Receives and probes, from the call to the match.

use std::fmt;

use super::{
    Message, OpId, Owner, Tagged,
    channel::Landing,
    credit::cost,
    matching::Want,
    ops::{Manner, Stage},
    unexpected::{Payload, UnexpectedMessage},
};
use crate::{
    Error, ErrorKind, Filter, Peer, PeerId, Result, Status, Tag,
    buffer::{Buffer, RawSlice, Span},
    stats::Activity,
};

/// Where a receive puts its payload.
pub(crate) enum Destination {
    Buffer(Buffer),
    /// A vector of the message's length, made when it matches.
    NewVec,
    /// A shared buffer: the sender's own if that lends it, and else one that is made when the message matches.
    NewShared,
}

/// A [`Destination`] or its buffer, or for speed a bare [`RawSlice`] or vector.
pub(crate) trait Place {
    /// Fills in a new receive's buffer, unless that is to be made when the receive matches.
    fn install(self, buffer: &mut Buffer) -> Manner;
}

impl Place for RawSlice {
    #[inline(always)]
    fn install(self, buffer: &mut Buffer) -> Manner {
        buffer.borrow(self);
        Manner::Plain
    }
}

impl Place for Vec<u8> {
    #[inline(always)]
    fn install(self, buffer: &mut Buffer) -> Manner {
        buffer.own(self);
        Manner::Plain
    }
}

impl Place for Buffer {
    fn install(self, buffer: &mut Buffer) -> Manner {
        Destination::Buffer(self).install(buffer)
    }
}

impl Place for Destination {
    fn install(self, buffer: &mut Buffer) -> Manner {
        let Self::Buffer(given) = self else {
            buffer.clear();
            return if matches!(self, Self::NewShared) { Manner::NewShared } else { Manner::NewVec };
        };
        *buffer = given;
        Manner::Plain
    }
}

impl Tagged {
    /// `source` is a peer that this endpoint knows, or anyone.
    #[inline(always)]
    pub fn receive(&mut self, source: Option<PeerId>, filter: Filter, into: impl Place, owner: Owner) -> OpId {
        let want = || Want::new(source.map(|peer| peer.index), filter);
        let status = Status { peer: source.unwrap_or(PeerId::NOBODY), tag: filter.tag, len: 0 };
        let slot = self.begin_receive(status, into, owner);
        self.ops.stats.operation_accepts(slot, &filter);
        let id = self.ops.id(slot);
        if !self.unexpected.is_empty() && self.match_unexpected(slot, &want()) {
            return id;
        }
        match source.and_then(|peer| self.peer(peer.index).ending()) {
            Some(ending) => self.ops.fail(slot, ending.clone()),
            None => self.posted.push(want(), slot),
        }
        id
    }

    pub fn receive_claimed(&mut self, message: Message, into: Destination, owner: Owner) -> Result<OpId> {
        let message = self.check_claimed(message)?;
        let slot = self.begin_receive(message.status, into, owner);
        let id = self.ops.id(slot);
        if message.is_admitted {
            self.note_filling(slot, message.status.len);
        }
        self.deliver_unexpected(message.slot, slot);
        Ok(id)
    }

    pub(super) fn check_claimed(&self, message: Message) -> Result<Message> {
        match self.store.get(message.slot) {
            Some(found) if found.status == message.status => Ok(message),
            _ => Err(Error::invalid("the message was claimed on another endpoint")),
        }
    }

    /// The oldest message that such a receive would get. An error if none can ever come.
    pub fn probe(&mut self, source: Option<PeerId>, filter: Filter) -> Result<Option<Status>> {
        Ok(self.find_unexpected(source, filter)?.map(|slot| self.store[slot].status))
    }

    /// Starts an operation that ends when a [probe](Self::probe) may find something new. It waits in the matcher, as a
    /// receive does, so an arrival costs nothing for the probes that do not accept it. The source has not ended.
    pub fn post_probe(&mut self, source: Option<PeerId>, filter: Filter, owner: Owner) -> OpId {
        self.post_probe_as(Activity::Probe, source, filter, owner)
    }

    /// As [`post_probe`](Self::post_probe). `nearwire top` shows it as `activity`.
    pub fn post_probe_as(&mut self, activity: Activity, source: Option<PeerId>, filter: Filter, owner: Owner) -> OpId {
        let status = Status { peer: source.unwrap_or(PeerId::NOBODY), tag: filter.tag, len: 0 };
        let slot = self.ops.begin_as(activity, Stage::Posted, status, owner);
        self.ops.stats.operation_accepts(slot, &filter);
        self.ops[slot].manner = Manner::Probe;
        self.posted.push(Want::new(source.map(|peer| peer.index), filter), slot);
        self.ops.id(slot)
    }

    /// As [`probe`](Self::probe), and takes the message out of matching.
    pub fn claim(&mut self, source: Option<PeerId>, filter: Filter) -> Result<Option<Message>> {
        Ok(self.find_unexpected(source, filter)?.map(|slot| {
            self.unexpected.remove(slot);
            self.end_probes_behind(slot);
            self.store[slot].is_claimed = true;
            // A sender that withdraws the message ignores a revocable CTS, and now it will get no other answer.
            self.revoke_prefetch(slot);
            Message::new(slot, self.store[slot].status)
        }))
    }

    fn find_unexpected(&mut self, source: Option<PeerId>, filter: Filter) -> Result<Option<u32>> {
        let found = self.unexpected.find(&Want::new(source.map(|peer| peer.index), filter));
        match source.and_then(|peer| self.peer(peer.index).ending()) {
            Some(ending) if found.is_none() => Err(ending.clone()),
            _ => Ok(found),
        }
    }

    #[inline(always)]
    fn begin_receive(&mut self, status: Status, into: impl Place, owner: Owner) -> u32 {
        let slot = self.ops.begin(Stage::Posted, status, owner);
        let op = &mut self.ops[slot];
        op.manner = into.install(&mut op.buffer);
        slot
    }

    #[inline(never)]
    fn match_unexpected(&mut self, slot: u32, want: &Want) -> bool {
        let Some(found) = self.unexpected.find(want) else { return false };
        self.store.prefetch(found);
        self.unexpected.remove(found);
        self.deliver_unexpected(found, slot);
        true
    }

    fn deliver_unexpected(&mut self, found: u32, slot: u32) {
        let UnexpectedMessage { status, payload, .. } = self.release_unexpected(found);
        let index = status.peer.index;
        match payload {
            Payload::Tiny(bytes) => return self.deliver_eager(slot, status, bytes[..status.len].into()),
            Payload::Here { buffer, arrived } => {
                self.deliver_eager(slot, status, buffer.span_at(0, arrived));
                self.copied.add(arrived);
                self.store.recycle(buffer);
                if arrived == status.len {
                    return;
                }
                self.channels[index as usize].incoming.landing = Landing::Receive(slot);
            }
            Payload::Lent(loan) => return self.deliver_loan(slot, status, loan),
            Payload::Rendezvous(rts) if self.peer(index).ending().is_none() => {
                return self.accept_rts(slot, status, rts);
            }
            Payload::Rendezvous(_) => {}
            Payload::Prefetching(_) => unreachable!("an async endpoint adopts the prefetch instead"),
        }
        // The payload was lost with its sender. Skipping the message would put later ones out of order.
        if let Some(ending) = self.peer(index).ending() {
            self.ops.fail(slot, ending.clone());
        }
    }

    /// Takes a message out of the store, and frees its share of the limits.
    pub(super) fn release_unexpected(&mut self, slot: u32) -> UnexpectedMessage {
        let found = self.store.remove(slot);
        let channel = &mut self.channels[found.status.peer.index as usize];
        channel.peer.0.traffic.messages_held.sub(1);
        self.ops.stats.message_released(slot);
        if let Payload::Tiny(_) | Payload::Here { .. } = found.payload {
            self.ops.stats.bytes_held.sub(found.status.len);
            channel.account.release(cost(found.status.len), &self.budget);
        }
        if channel.uses_reserved_credit(found.status.tag) && channel.peer.ending().is_none() {
            channel.reserved.waiting -= 1;
            self.refill_reserved(found.status.peer.index);
        }
        if !self.pushed_back.is_empty() {
            self.relieve_pushed_back(found.status.peer.index);
        }
        found
    }

    /// Gives a receive an eager message, of which `first` has arrived.
    #[inline(always)]
    pub(super) fn deliver_eager(&mut self, slot: u32, status: Status, first: Span<'_>) {
        if self.ops[slot].manner.allocates() {
            self.make_buffer(slot, status);
        }
        let op = &mut self.ops[slot];
        op.buffer.write(0, first);
        if first.len() == status.len {
            self.finish_receive(slot, status);
        } else {
            (op.stage, op.status, op.moved, op.goal) = (Stage::Arriving, status, first.len(), status.len);
        }
    }

    #[inline(always)]
    pub(super) fn finish_receive(&mut self, slot: u32, status: Status) {
        if matches!(self.ops[slot].manner, Manner::Prefetch | Manner::Revocable) {
            self.end_probes_for(status);
        }
        if status.len <= self.ops[slot].buffer.len() {
            self.ops.finish(slot, status);
        } else {
            self.ops[slot].status = status;
            self.fail_short_receive(slot);
        }
    }

    #[cold]
    fn fail_short_receive(&mut self, slot: u32) {
        let status = self.ops[slot].status;
        let op = &self.ops[slot];
        let error =
            if op.manner.allocates() { self.no_room_for(status) } else { self.truncated(status, op.buffer.len()) };
        self.ops.fail(slot, error);
    }

    /// The error of a receive whose buffer has only `room` bytes.
    pub fn truncated(&self, status: Status, room: usize) -> Error {
        let (peer, Status { tag, len, .. }) = (self.peer(status.peer.index).clone(), status);
        Error::because(ErrorKind::Truncated, ShortBuffer { peer, tag, len, room }).with_status(status)
    }
}

struct ShortBuffer {
    peer: Peer,
    tag: Tag,
    len: usize,
    room: usize,
}

impl fmt::Display for ShortBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peer, tag, len, room } = self;
        write!(
            f,
            "the message with {tag:?} from {peer} has {len} bytes, and the receive buffer only {room}. \
             Give a longer buffer, probe for the length first, or receive into a new Vec"
        )
    }
}
