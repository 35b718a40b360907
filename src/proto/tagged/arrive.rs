//! Frames as they come in from a link.

use std::sync::Arc;

use super::{
    Protocol, Tagged,
    channel::{Incoming, Landing},
    credit::cost,
    matching::Key,
    ops::{Manner, Stage},
    unexpected::{Message, Payload, UnexpectedMessage},
};
use crate::{
    Error, ErrorKind, PeerId, Result, Status, Tag,
    buffer::{Room, Span},
    log::{Size, printable},
    memory::pool::BorrowedFile,
    proto::quota::Quota,
    wire::{Control, FileOffer, Header, Inbox, Kind, WHOLE_FRAME, WholeFrames},
};

/// The protocol, as the link to one peer sees it.
pub(crate) struct Arrivals<'a> {
    tagged: &'a mut Tagged,
    index: u32,
    had_receives: bool,
    start: Quota,
}

impl Inbox for Arrivals<'_> {
    #[inline(always)]
    fn take_expected(&mut self, frames: &mut impl WholeFrames) -> bool {
        self.tagged.take_expected(self.index, frames)
    }

    #[inline(always)]
    fn frame(&mut self, header: Header, first: Span<'_>) -> Result<()> {
        self.tagged.copied.add(first.len());
        let channel = &self.tagged.channels[self.index as usize];
        if header.is(Kind::Eager) && first.len() == header.len() && !channel.terms.checksum {
            self.tagged.eager_arrived(self.index, header, first).map(drop)
        } else {
            self.tagged.bytes_arrived(self.index, Some(header), first)
        }
    }

    fn more(&mut self, piece: Span<'_>) -> Result<()> {
        self.tagged.copied.add(piece.len());
        self.tagged.bytes_arrived(self.index, None, piece)
    }

    fn room(&mut self) -> Option<Room<'_>> {
        let remaining = self.tagged.channels[self.index as usize].incoming.remaining;
        let (buffer, offset) = self.tagged.incoming_place(self.index)?;
        Some(buffer.room_at(offset, remaining)).filter(|room| room.len() > 0)
    }

    #[inline]
    fn plain_room(&mut self) -> Option<Room<'_>> {
        let has_checksum = self.tagged.channels[self.index as usize].terms.checksum;
        let is_plain = self.tagged.incoming_place(self.index).is_some_and(|(buffer, _)| !buffer.is_reducing());
        if is_plain && !has_checksum { self.room() } else { None }
    }

    fn filled(&mut self, len: usize) -> Result<()> {
        if let Some((mut checksum, expected)) = self.tagged.channels[self.index as usize].incoming.checksum.take()
            && let Some((buffer, offset)) = self.tagged.incoming_place(self.index)
            && buffer.span_at(offset, len).len() == len
        {
            buffer.span_at(offset, len).add_to(&mut checksum);
            self.tagged.channels[self.index as usize].incoming.checksum = Some((checksum, expected));
        }
        self.tagged.copied.add(len);
        self.tagged.advance_incoming(self.index, len)
    }

    #[inline(always)]
    fn take_file(&mut self, map: impl FnOnce(FileOffer) -> Result<Arc<BorrowedFile>, String>) {
        if let Some(offer) = self.tagged.offered_file {
            self.tagged.offered_file = None;
            self.tagged.file_mapped(self.index, map(offer));
        }
    }

    fn bytes_taken(&self) -> usize {
        self.tagged.copied.since(self.start)
    }

    #[inline]
    fn is_sated(&self) -> bool {
        self.had_receives && self.tagged.posted.is_empty()
    }
}

impl Tagged {
    #[inline]
    pub fn has_receives(&self) -> bool {
        !self.posted.is_empty()
    }

    #[inline]
    pub fn has_unexpected(&self) -> bool {
        !self.unexpected.is_empty()
    }

    #[inline]
    pub fn inbox(&mut self, index: u32) -> Arrivals<'_> {
        Arrivals { had_receives: !self.posted.is_empty(), start: self.copied.quota(), tagged: self, index }
    }

    /// The bytes start a frame if there is a header, and else go on with one.
    #[inline(never)]
    fn bytes_arrived(&mut self, index: u32, mut header: Option<Header>, bytes: Span<'_>) -> Result<()> {
        let checksum = self.channels[index as usize].terms.checksum;
        let mut take = |piece: Span<'_>| match header.take() {
            Some(header) => self.frame_arrived(index, header, piece),
            None => self.piece_arrived(index, piece),
        };
        if checksum { by_private_copies(bytes, &mut take) } else { take(bytes) }
    }

    fn piece_arrived(&mut self, index: u32, piece: Span<'_>) -> Result<()> {
        if let Some((checksum, _)) = &mut self.channels[index as usize].incoming.checksum {
            piece.add_to(checksum);
        }
        if let Some((buffer, offset)) = self.incoming_place(index) {
            buffer.write(offset, piece);
        }
        self.advance_incoming(index, piece.len())
    }

    fn frame_arrived(&mut self, index: u32, header: Header, first: Span<'_>) -> Result<()> {
        let remaining = header.len() - first.len();
        let mut checksum = self.channels[index as usize].terms.checksum.then(|| {
            let mut checksum = header.begin_checksum();
            first.add_to(&mut checksum);
            (checksum, header.checksum())
        });
        if remaining == 0 {
            verify(checksum.take())?;
        }
        let landing = match header.kind() {
            Some(Kind::Eager | Kind::Tracked) => self.eager_arrived(index, header, first)?,
            Some(Kind::Data) => self.data_arrived(index, header, first)?,
            Some(Kind::Disconnect) if remaining == 0 => return Err(disconnected(first)),
            _ => return self.control_arrived(index, Control::decode(header, first)?),
        };
        let is_tracked = header.is_tracked();
        if remaining > 0 {
            self.channels[index as usize].incoming = Incoming { landing, remaining, checksum, is_tracked };
        } else if is_tracked {
            self.tell_of_arrival(index, landing);
        }
        Ok(())
    }

    /// Says where the rest of the payload goes, if there is more.
    #[inline(always)]
    fn eager_arrived(&mut self, index: u32, header: Header, first: Span<'_>) -> Result<Landing> {
        let status = self.envelope_arrived(index, header.tag(), header.len(), header.len())?;
        let landing = match self.match_posted(index, status.tag) {
            Some(slot) => {
                self.channels[index as usize].account.release(cost(status.len), &self.budget);
                self.deliver_eager(slot, status, first);
                Landing::Receive(slot)
            }
            None => self.keep_eager(index, header.tag(), header.len(), first)?,
        };
        self.refill_after(index, status.tag);
        Ok(landing)
    }

    /// Removes the oldest receive that accepts the message, and ends the probes that come before it.
    #[inline(always)]
    pub(super) fn match_posted(&mut self, index: u32, tag: Tag) -> Option<u32> {
        loop {
            let slot = self.posted.take(Key::new(index, tag))?;
            if self.ops[slot].manner != Manner::Probe {
                return Some(slot);
            }
            self.ops.succeed(slot);
        }
    }

    /// Ends the probes that accept an unexpected message, because that has changed. It must not have been claimed.
    #[inline(never)]
    pub(super) fn end_probes_for(&mut self, status: Status) {
        let receive = if self.closing { None } else { self.match_posted(status.peer.index, status.tag) };
        assert!(receive.is_none(), "only probes can accept a message that was left unexpected");
    }

    /// Books an envelope that came with `eager` of the message's `len` bytes.
    #[inline(always)]
    pub(super) fn envelope_arrived(&mut self, index: u32, tag: Tag, eager: usize, len: usize) -> Result<Status> {
        let channel = &mut self.channels[index as usize];
        let is_covered = match channel.uses_reserved_credit(tag) {
            true => channel.reserved.spend() && channel.account.spend_bytes(eager),
            false => channel.account.covers(eager).then(|| channel.account.spend(eager)).is_some(),
        };
        if !is_covered {
            return Err(overdrawn(eager));
        }
        channel.peer.0.traffic.messages_received.add(1);
        channel.peer.0.traffic.bytes_received.add(len);
        Ok(Status { peer: PeerId { index, serial: channel.serial }, tag, len })
    }

    #[inline(never)]
    fn keep_eager(&mut self, index: u32, tag: Tag, len: usize, first: Span<'_>) -> Result<Landing> {
        let status = Status { peer: self.peer(index).id(), tag, len };
        let payload = if self.closing { None } else { self.store.keep(len, first) };
        let Some(payload) = payload else {
            self.channels[status.peer.index as usize].account.release(cost(status.len), &self.budget);
            if self.closing {
                return Ok(Landing::Nowhere);
            }
            let size = Size(status.len as u64);
            let message = format!("was dropped: cannot allocate {size} to hold its message. Lower NEARWIRE_BUDGET");
            return Err(Error::new(ErrorKind::System, message));
        };
        self.ops.stats.bytes_held.add(status.len);
        Ok(Landing::Unexpected(self.keep_unexpected(status, payload)))
    }

    pub(super) fn keep_unexpected(&mut self, status: Status, payload: Payload) -> u32 {
        let is_rendezvous = matches!(payload, Payload::Rendezvous(_));
        let slot = self.store.insert(UnexpectedMessage { status, payload, is_claimed: status.tag.is_request() });
        let channel = &mut self.channels[status.peer.index as usize];
        channel.reserved.waiting += usize::from(channel.uses_reserved_credit(status.tag));
        if status.tag.is_request() {
            let protocol = match channel.terms.extended {
                true if status.tag.is_for_calls() => Protocol::Rpc,
                true if status.tag.is_for_collectives() => Protocol::Collectives,
                _ => Protocol::Rma,
            };
            self.requests[protocol as usize].push_back(Message::new(slot, status));
            self.mark_pending(status.peer.index);
        } else {
            self.unexpected.push(Key::new(status.peer.index, status.tag), slot);
        }
        self.peer(status.peer.index).0.traffic.messages_held.add(1);
        self.ops.stats.message_kept(slot, &status, is_rendezvous);
        self.unexpected_spaces |= 1 << (status.tag.space % 64);
        slot
    }

    fn incoming_place(&mut self, index: u32) -> Option<(&mut crate::buffer::Buffer, usize)> {
        match self.channels[index as usize].incoming.landing {
            Landing::Nowhere => None,
            Landing::Receive(slot) => {
                let op = &mut self.ops[slot];
                (op.stage != Stage::SendingFin).then_some((&mut op.buffer, op.moved))
            }
            Landing::Unexpected(slot) => match &mut self.store[slot].payload {
                Payload::Here { buffer, arrived } => Some((buffer, *arrived)),
                _ => None,
            },
        }
    }

    fn advance_incoming(&mut self, index: u32, len: usize) -> Result<()> {
        let incoming = &mut self.channels[index as usize].incoming;
        let landing = incoming.landing;
        incoming.remaining -= len;
        if incoming.remaining == 0 {
            // Before the bytes count as arrived, so that a corrupt message is never handed over. The landing stays, so
            // that the peer's ending finds its receive.
            verify(incoming.checksum.take())?;
            if std::mem::take(incoming).is_tracked {
                self.tell_of_arrival(index, landing);
            }
        }
        match landing {
            Landing::Nowhere => {}
            Landing::Receive(slot) => self.payload_arrived(slot, len),
            Landing::Unexpected(slot) => {
                let UnexpectedMessage { status, payload, is_claimed } = &mut self.store[slot];
                if let (Payload::Here { arrived, .. }, status) = (payload, *status) {
                    *arrived += len;
                    if *arrived == status.len && !*is_claimed {
                        self.end_probes_for(status);
                    }
                }
            }
        }
        Ok(())
    }

    /// Acts on a frame that a shortcut has found in its way, if that is a grant of credit. Otherwise it changes nothing.
    #[cold]
    pub fn take_grant(&mut self, index: u32, header: Header) -> bool {
        let is_grant = header.len() == 0 && (header.is(Kind::Credit) || header.is(Kind::ReservedCredit));
        is_grant && Control::decode(header, [][..].into()).and_then(|grant| self.control_arrived(index, grant)).is_ok()
    }

    fn control_arrived(&mut self, index: u32, control: Control) -> Result<()> {
        self.channels[index as usize].account.check_not_ahead()?;
        match control {
            Control::Rts(tag, rts) => self.rts_arrived(index, tag, rts)?,
            Control::Cts { send, receive, len, revocable } => self.cts_arrived(index, send, receive, len, revocable)?,
            Control::Fin { send } => self.fin_arrived(index, send)?,
            Control::Loan(tag, loan) => self.loan_arrived(index, tag, loan)?,
            Control::Map(offer) => self.map_arrived(index, offer)?,
            Control::Unmap(file) => self.unmap_arrived(index, file),
            Control::Mapped(file) => self.mapped_arrived(index, file),
            Control::Withdraw { send, .. } => self.withdraw_arrived(index, send),
            Control::Withdrawn { send } => self.withdrawn_arrived(index, send)?,
            Control::Declined { send, why } => self.declined_arrived(index, send, why)?,
            Control::Credit(credit) => self.credit_arrived(index, credit)?,
            Control::Memory { used, limit } => self.channels[index as usize].terms.memory = (used, limit),
            Control::Arrived { count, dropped } => self.hear_of_arrivals(index, count, dropped)?,
            Control::Bye => return Err(Error::new(ErrorKind::Closed, "closed its endpoint in order")),
        }
        Ok(())
    }
}

/// Bytes in shared memory could change between their checksum and their use. Calls `take` at least once.
#[inline(never)]
fn by_private_copies(bytes: Span<'_>, take: &mut dyn FnMut(Span<'_>) -> Result<()>) -> Result<()> {
    let mut copy = [0; 4096];
    (0..bytes.len().max(1)).step_by(copy.len()).try_for_each(|offset| {
        let len = Room::from(&mut copy[..]).fill(bytes.part(offset, usize::MAX));
        take(copy[..len].into())
    })
}

fn verify(checksum: Option<(crc32fast::Hasher, u32)>) -> Result<()> {
    match checksum.map(|(checksum, expected)| (checksum.finalize(), expected)) {
        Some((found, expected)) if found != expected => Err(corrupt(found, expected)),
        _ => Ok(()),
    }
}

pub(super) fn corrupt(found: u32, expected: u32) -> Error {
    let message = format!(
        "sent bytes that changed on the way: their checksum is {found:08x}, not {expected:08x}. \
         Check the network and the memory, and that no program writes a buffer while it is being sent"
    );
    Error::new(ErrorKind::Corrupt, message)
}

#[cold]
fn disconnected(reason: Span<'_>) -> Error {
    let mut bytes = Vec::new();
    reason.part(0, WHOLE_FRAME).append_to(&mut bytes);
    let reason = printable(&String::from_utf8_lossy(&bytes));
    Error::new(ErrorKind::Disconnected, format!("disconnected this endpoint: {reason}")).with_reason(&reason)
}

#[cold]
fn overdrawn(len: usize) -> Error {
    Error::protocol(format_args!("it sent a message of {len} bytes without the credit for it"))
}
