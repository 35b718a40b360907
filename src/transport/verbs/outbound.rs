//! The frame that is leaving: copied into packets, or lent chunk by chunk for the peer to read.

use std::collections::VecDeque;

use super::{
    SIZES,
    connection::Connection,
    packet::{Kind, Loan, PACKET},
    pin::Pin,
};
use crate::{
    buffer::Span,
    sys::verbs::Access,
    wire::{Header, Sent},
};

/// Chunks on loan at once: one is read while the next is registered by the peer, and the third by us.
pub const LOANS: usize = 3;
/// Below this, two copies cost less than two registrations.
const WORTH_REGISTERING: usize = 128 << 10;

pub struct Outbound {
    chunk: usize,
    /// Bytes of the payload that were sent or lent.
    offset: usize,
    /// Bytes that the peer has read.
    taken: usize,
    lending: bool,
    copied: bool,
    /// The payload's length, while the frame is begun and not yet reported as sent.
    unreported: Option<usize>,
    /// Each chunk on loan, with the offset of its end.
    loans: VecDeque<(usize, Pin)>,
}

impl Outbound {
    pub fn new(chunk: usize) -> Outbound {
        Outbound { chunk, offset: 0, taken: 0, lending: false, copied: false, unreported: None, loans: VecDeque::new() }
    }

    /// The payload must stay readable until the frame is no longer blocked, or the link is dropped.
    pub fn stage(&mut self, wire: &mut Connection, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        if *progress == 0 {
            let lending = payload.len() >= WORTH_REGISTERING
                || payload.len() > SIZES.eager && Pin::resident(wire.card.device(), payload).is_some();
            let first = if lending { 0 } else { payload.len().min(PACKET - Header::LEN) };
            if !wire.stage_with(Kind::First, &header.to_bytes(), payload.part(0, first)) {
                return Sent::Blocked;
            }
            (self.offset, self.taken, self.lending, self.copied, *progress) = (first, 0, lending, !lending, 1);
            self.unreported = Some(payload.len());
        }
        while self.offset < payload.len() {
            let rest = payload.part(self.offset, usize::MAX);
            let staged = if self.lending { self.lend(wire, rest) } else { self.copy(wire, rest) };
            if !staged {
                return Sent::Blocked;
            }
            *progress += 1;
        }
        if !self.loans.is_empty() {
            return Sent::Blocked;
        }
        self.unreported = None;
        if self.copied { Sent::Buffered(wire.packets_sent) } else { Sent::Delivered }
    }

    /// Whether the peer has read the whole of a frame that still counts as blocked.
    pub fn is_read(&self) -> bool {
        self.unreported == Some(self.taken)
    }

    fn copy(&mut self, wire: &mut Connection, rest: Span<'_>) -> bool {
        let piece = rest.part(0, PACKET);
        let staged = wire.stage_with(Kind::More, &[], piece);
        if staged {
            (self.offset, self.copied) = (self.offset + piece.len(), true);
        }
        staged
    }

    fn lend(&mut self, wire: &mut Connection, rest: Span<'_>) -> bool {
        if self.loans.len() == LOANS || !wire.can_send() {
            return false;
        }
        let chunk = rest.part(0, self.chunk);
        // SAFETY: the payload outlives a blocked frame, and the frame stays blocked while any of it is on loan.
        let Some(pin) = (unsafe { Pin::any(wire.card.device(), chunk, Access::REMOTE_READ) }) else {
            // A loan that comes back frees locked memory. With none out, the rest is copied.
            self.lending = !self.loans.is_empty();
            return !self.lending;
        };
        let loan = Loan { address: chunk.as_ptr() as u64, key: pin.registration.remote_key, len: chunk.len() as u32 };
        let staged = wire.stage(Kind::Lend, &loan.encode());
        if staged {
            wire.post(); // The peer starts on this chunk while we register the next.
            self.offset += chunk.len();
            self.loans.push_back((self.offset, pin));
        }
        staged
    }

    /// The peer has read the payload up to `taken`, and perhaps declines to read more.
    pub fn answered(&mut self, taken: usize, declined: bool) -> Result<(), &'static str> {
        if self.loans.is_empty() || !(self.taken..=self.offset).contains(&taken) {
            return Err("an answer to a loan that was never made");
        }
        self.taken = taken;
        self.loans.retain(|&(end, _)| end > taken && !declined);
        if declined {
            (self.offset, self.lending) = (taken, false);
        }
        Ok(())
    }
}
