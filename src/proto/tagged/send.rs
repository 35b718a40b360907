//! Sends, from the call to the link.

use std::sync::atomic::{Ordering, fence};

use super::{
    Notify, OpId, Owner, Tagged, Terms,
    channel::{Body, Channel, Outgoing},
    credit::CreditRequest,
    ops::{Manner, Op, Stage},
};
use crate::{
    Status, Tag,
    buffer::{Buffer, Span},
    proto::quota::QUANTUM,
    wire::{Control, Header, Kind, Rts, Sent, Sink, WHOLE_FRAME},
};

/// One pump frames no more than this many pieces of large messages, so that other peers get their turn.
const DATA_FRAMES_PER_PUMP: usize = 8;
/// A gather list whose parts average less than this is packed, rather than sent as a frame a part.
const SMALLEST_WORTHWHILE_PART: usize = 2048;
/// Finding one part of a gather list takes about as long as copying this many bytes.
const COST_OF_A_PART: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SendMode {
    Standard,
    /// Ends only once a receive has matched.
    Synchronous,
    /// Ends only once the peer has taken all of it in, to a receive or to wait for one.
    Tracked,
    /// As `Standard`, for a [`SharedBuffer`](crate::SharedBuffer).
    Shared,
}

/// How far [`Tagged::attempt_send`] got. Anything but `Delivered` must be followed by [`Tagged::send`], unless it is `Nothing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    Delivered,
    Nothing,
    Buffered(u64),
    Begun(usize),
}

impl Tagged {
    /// Gives an eager message straight to the link, if it has credit and is next. It makes no operation.
    #[inline(always)]
    pub fn attempt_send(&mut self, link: &mut impl Sink, index: u32, tag: Tag, payload: Span<'_>) -> Attempt {
        let channel = &mut self.channels[index as usize];
        let len = payload.len();
        let has_credit = channel.has_envelope_for(tag) && channel.has_bytes_for(len);
        if !channel.is_clear() || len > channel.terms.eager_limit || !has_credit {
            return Attempt::Nothing;
        }
        let mut progress = 0;
        let header = channel.seal(Header::envelope(Kind::Eager, len, tag), payload);
        let attempt = match link.send(header, payload, &mut progress) {
            Sent::Delivered => Attempt::Delivered,
            Sent::Buffered(ticket) => Attempt::Buffered(ticket),
            Sent::Blocked if progress == 0 => return Attempt::Nothing,
            Sent::Blocked => Attempt::Begun(progress),
        };
        channel.envelope_left(tag, len, len);
        attempt
    }

    /// Makes an operation that takes over where `attempt` stopped.
    pub fn send(&mut self, status: Status, buffer: Buffer, mode: SendMode, owner: Owner, attempt: Attempt) -> OpId {
        let index = status.peer.index;
        let slot = self.ops.begin(Stage::Leaving, status, owner);
        let manner = match mode {
            SendMode::Synchronous => Manner::Synchronous,
            SendMode::Shared => Manner::Lending,
            SendMode::Standard | SendMode::Tracked => Manner::Plain,
        };
        (self.ops[slot].buffer, self.ops[slot].manner) = (buffer, manner);
        self.ops[slot].is_tracked = mode == SendMode::Tracked;
        let id = self.ops.id(slot);
        let channel = &mut self.channels[index as usize];
        match attempt {
            Attempt::Delivered => self.ops.succeed(slot),
            Attempt::Buffered(ticket) => channel.unconfirmed.push_back((ticket, slot)),
            Attempt::Begun(progress) => {
                let frame = Outgoing { progress, ..self.eager_frame(index, slot) };
                self.channels[index as usize].outbox.push_back(frame);
            }
            Attempt::Nothing => match channel.peer.ending() {
                Some(ending) => self.ops.fail(slot, ending.clone()),
                None => {
                    let op = &mut self.ops[slot];
                    (op.stage, op.moved, op.scanned, op.checksum) = (Stage::Queued, 0, 0, 0);
                    // All at once, so that the RTS can leave in this call. The program may not make another for long.
                    let is_programs = owner.notify.protocol().is_none();
                    if is_programs && status.len > channel.terms.eager_limit && needs_checksum(&channel.terms, op) {
                        op.checksum_up_to(status.len);
                    }
                    // A denial was of the sends that waited then. One that nobody waits for loses nothing by it.
                    if !channel.has_queued() && owner.notify != Notify::Never {
                        channel.allowance.may_ask_again();
                    }
                    channel.queued.push(&mut self.links, slot);
                }
            },
        }
        self.mark_pending(index);
        id
    }

    /// As [`send`](Self::send), for the commonest case on a network: the link has a copy, so no buffer is kept.
    #[inline(always)]
    pub fn await_ticket(&mut self, status: Status, owner: Owner, ticket: u64) -> OpId {
        let slot = self.ops.begin(Stage::Leaving, status, owner);
        self.channels[status.peer.index as usize].unconfirmed.push_back((ticket, slot));
        self.mark_pending(status.peer.index);
        self.ops.id(slot)
    }

    /// Gives the link what it will take, up to a quota. True if anything moved.
    ///
    /// A channel that waits only for its link stays pending. One that waits for credit does not.
    pub fn pump(&mut self, link: &mut impl Sink, index: u32) -> bool {
        if self.channels[index as usize].has_large_queue() {
            self.upkeep.watch(index);
        }
        let mut moved = false;
        let (mut data_frames, quota) = (0, self.copied.quota());
        let blocked = loop {
            if !self.drain_outbox(link, index, &mut moved) {
                break true;
            }
            if self.copied.has_spent(quota) {
                break true;
            }
            let Channel { launched, terms, streams, .. } = &self.channels[index as usize];
            // So that a queue which never empties does not starve the rendezvous payloads.
            if !streams.is_empty() && *launched >= terms.data_limit && self.frame_next_data(link, index) {
                continue;
            }
            match self.launch_next(link, index) {
                Some(true) => moved = true,
                Some(false) => break true,
                None if self.report_if_blocked(index) => {}
                None if self.channels[index as usize].streams.is_empty() => break false,
                None if data_frames < DATA_FRAMES_PER_PUMP && self.frame_next_data(link, index) => data_frames += 1,
                None => break true,
            }
        };
        moved |= self.confirm(link, index);
        if blocked || !self.channels[index as usize].unconfirmed.is_empty() {
            self.mark_pending(index);
        }
        moved
    }

    /// Ends the sends that the link has delivered since it took them. True if there were any.
    pub fn confirm(&mut self, link: &impl Sink, index: u32) -> bool {
        let unconfirmed = &mut self.channels[index as usize].unconfirmed;
        let delivered = if unconfirmed.is_empty() { return false } else { link.delivered() };
        let count = unconfirmed.iter().take_while(|&&(ticket, _)| ticket <= delivered).count();
        unconfirmed.drain(..count).for_each(|(_, slot)| self.ops.succeed(slot));
        count > 0
    }

    /// False if the link is blocked.
    fn drain_outbox(&mut self, link: &mut impl Sink, index: u32, moved: &mut bool) -> bool {
        while let Some(frame) = self.channels[index as usize].outbox.front_mut() {
            let before = frame.progress;
            let sent = give_to(link, frame, &self.ops);
            if sent == Sent::Blocked {
                *moved |= frame.progress != before;
                return false;
            }
            *moved = true;
            if let Some(frame) = self.channels[index as usize].outbox.pop_front() {
                self.frame_left(index, &frame, sent);
            }
        }
        true
    }

    fn frame_left(&mut self, index: u32, frame: &Outgoing, sent: Sent) {
        self.copied.add(frame.header.len());
        let slot = match frame.body {
            Body::Payload { slot, .. } => slot,
            Body::Fin(receive) => return self.fin_left(index, receive),
            Body::Control(_) => return self.note_credit_left(index, frame.header),
            Body::Copy(_) => return,
        };
        match sent {
            _ if self.ops[slot].stage == Stage::Failing => {
                self.ops.finish_failing(slot).into_iter().for_each(|error| self.fail(slot, error));
            }
            _ if self.ops[slot].stage != Stage::Leaving || self.ops[slot].is_tracked => {}
            Sent::Buffered(ticket) => self.channels[index as usize].unconfirmed.push_back((ticket, slot)),
            _ => {
                // A receiver that reads our memory must see this frame before it can see the buffer reused.
                fence(Ordering::Release);
                self.ops.succeed(slot);
            }
        }
    }

    /// The oldest queued send that has an envelope. Only the library's sends may pass, and only users' that have none.
    fn next_to_launch(&mut self, index: u32) -> Option<u32> {
        let channel = &mut self.channels[index as usize];
        if channel.allowance.left.envelopes > 0 {
            if let Some(slot) = channel.passed_over.first() {
                return Some(slot);
            }
        } else if channel.terms.reserved_credit {
            while let Some(slot) = channel.queued.first().filter(|&slot| !self.ops[slot].status.tag.is_reserved()) {
                channel.queued.remove(&mut self.links, slot);
                channel.passed_over.push(&mut self.links, slot);
            }
        }
        channel.queued.first().filter(|&slot| channel.has_envelope_for(self.ops[slot].status.tag))
    }

    /// Tries the next queued send. `None` if there is none or it waits for credit, false if the link is blocked.
    fn launch_next(&mut self, link: &mut impl Sink, index: u32) -> Option<bool> {
        let slot = self.next_to_launch(index)?;
        if self.ops[slot].manner == Manner::Lending {
            return Some(self.launch_loan(link, index, slot));
        }
        let (channel, op) = (&mut self.channels[index as usize], &mut self.ops[slot]);
        let Status { tag, len, .. } = op.status;
        let mut eager = op.manner != Manner::Synchronous && len <= channel.terms.eager_limit;
        if eager && !channel.has_bytes_for(len) {
            match channel.allowance.request {
                CreditRequest::Unanswered { .. } | CreditRequest::Cancelled => return None,
                CreditRequest::Denied => eager = false,
                CreditRequest::NotMade => {
                    self.request_bytes(index, slot);
                    return Some(true);
                }
            }
        }
        if op.buffer.parts() > 1 && (eager || len <= QUANTUM && len / op.buffer.parts() < SMALLEST_WORTHWHILE_PART) {
            match op.buffer.packed() {
                Some(packed) => op.buffer = packed,
                None => eager = false,
            }
        }
        if !eager && needs_checksum(&channel.terms, op) {
            let (start, end) = (op.scanned, len.min(op.scanned + QUANTUM));
            op.checksum_up_to(end);
            self.copied.add(end - start);
            if end < len {
                return Some(true);
            }
        }
        let mut frame = if eager { self.eager_frame(index, slot) } else { self.rts_frame(link, index, slot) };
        let sent = give_to(link, &mut frame, &self.ops);
        if sent == Sent::Blocked && frame.progress == 0 {
            return Some(false);
        }
        let channel = &mut self.channels[index as usize];
        channel.dequeue(&mut self.links, slot);
        channel.launched = channel.launched.saturating_add(Header::LEN + frame.header.len());
        channel.envelope_left(tag, if eager { len } else { 0 }, len);
        if !eager {
            channel.awaiting_cts.push(&mut self.links, slot);
        }
        if frame.header.is_tracked() {
            channel.tracked.push_back(self.ops.id(slot));
        }
        self.ops[slot].stage = if eager { Stage::Leaving } else { Stage::AwaitingCts };
        match sent {
            Sent::Blocked => channel.outbox.push_front(frame),
            _ => self.frame_left(index, &frame, sent),
        }
        Some(true)
    }

    fn eager_frame(&self, index: u32, slot: u32) -> Outgoing {
        let op = &self.ops[slot];
        let header =
            Header::envelope(if op.is_tracked { Kind::Tracked } else { Kind::Eager }, op.status.len, op.status.tag);
        let header = self.channels[index as usize].seal(header, op.buffer.span_at(0, op.status.len));
        Outgoing { header, body: Body::Payload { slot, offset: 0 }, progress: 0 }
    }

    fn rts_frame(&self, link: &impl Sink, index: u32, slot: u32) -> Outgoing {
        let (channel, op) = (&self.channels[index as usize], &self.ops[slot]);
        let lends = lends(&channel.terms, op);
        let rts = Rts {
            len: op.status.len as u64,
            send: self.ops.id(slot).to_bits(),
            address: if lends { op.buffer.span_at(0, 0).as_ptr() as u64 } else { 0 },
            checksum: op.checksum,
            pull: link.is_narrow(),
        };
        channel.frame(Control::Rts(op.status.tag, rts))
    }

    /// False if the link has no room for more of the payload whose turn it is.
    fn frame_next_data(&mut self, link: &mut impl Sink, index: u32) -> bool {
        let channel = &mut self.channels[index as usize];
        let Some(slot) = channel.streams.current() else { return false };
        let op = &mut self.ops[slot];
        // Long frames cost less for each byte, but during the first and the last only one side copies.
        let (offset, left) = (op.moved, op.goal - op.moved);
        let long = (offset.min(left) / 4).checked_ilog2().map_or(0, |log| channel.terms.long_data_limit.min(1 << log));
        let room = link.room_for_data(channel.terms.data_limit.max(long).min(left));
        if room == 0 {
            return false;
        }
        // The last byte is never gathered, because the frame that carries it ends the send.
        let (mut payload, mut gathered) = (op.buffer.span_at(offset, room), Vec::new());
        let most_gathered = room.min(op.goal - offset - 1).min(QUANTUM);
        if payload.len() < most_gathered.min(SMALLEST_WORTHWHILE_PART) {
            for part in op.buffer.spans(offset, most_gathered).take(QUANTUM / COST_OF_A_PART) {
                part.append_to(&mut gathered);
                self.copied.add(COST_OF_A_PART);
            }
            payload = gathered[..].into();
        }
        let header = Header::new(Kind::Data, payload.len(), op.peers_receive(), offset as u64);
        let is_tracked = op.is_tracked && !op.is_revocable && offset + payload.len() == op.goal;
        let header = channel.seal(header.with_option(is_tracked), payload);
        let body = if gathered.is_empty() { Body::Payload { slot, offset } } else { Body::Copy(gathered) };
        channel.outbox.push_back(Outgoing { header, body, progress: 0 });
        op.moved += header.len();
        channel.launched = 0;
        channel.streams.end_turn(slot);
        if op.moved == op.goal {
            channel.streams.remove(&mut self.links, slot, op);
            op.stage = if op.is_revocable { Stage::AwaitingCts } else { Stage::Leaving };
            if op.is_revocable {
                channel.awaiting_cts.push(&mut self.links, slot);
            }
        }
        if header.is_tracked() {
            channel.tracked.push_back(self.ops.id(slot));
        }
        true
    }
}

/// Whether the send's RTS lets the receiver pull its payload. A request to a region is never pulled.
fn lends(terms: &Terms, op: &Op) -> bool {
    // The library may detach its own sends from their memory.
    let is_withheld = op.status.tag.is_request() || (terms.allows_pull_only_of_users && op.status.tag.is_reserved());
    terms.lends && op.buffer.parts() == 1 && !is_withheld
}

/// Whether the RTS must vouch for all of the payload.
fn needs_checksum(terms: &Terms, op: &Op) -> bool {
    terms.checksum && lends(terms, op)
}

fn give_to(link: &mut impl Sink, frame: &mut Outgoing, ops: &super::Ops) -> Sent {
    let (header, payload) = (frame.header, frame.body.span(frame.header.len(), ops));
    // Such a send waits in `unconfirmed` with its buffer, and nothing but its ticket or its peer's ending ends it.
    if header.len() > WHOLE_FRAME && header.is_users_eager() {
        return link.lend(header, payload, &mut frame.progress);
    }
    link.send(header, payload, &mut frame.progress)
}
