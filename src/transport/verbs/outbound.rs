//! The frame that is leaving: copied into packets, or advertised chunk by chunk for the peer to read.

use std::collections::VecDeque;

use super::{
    SIZES,
    connection::Connection,
    packet::{Kind, PACKET, RemoteBuffer},
};
use crate::{
    buffer::Span,
    memory::Pin,
    sys::verbs::Access,
    wire::{self, Header, Sent},
};

/// Chunks advertised at once: one is read while the next is registered by the peer, and the third by us.
pub const CHUNKS_IN_FLIGHT: usize = 3;
/// Below this, two copies cost less than two registrations.
const WORTH_REGISTERING: usize = 128 << 10;

pub struct Outbound {
    chunk: usize,
    /// Bytes of the payload that were sent or advertised.
    offset: usize,
    /// Bytes that the peer has read.
    taken: usize,
    zero_copy: bool,
    copied: bool,
    /// The payload's length, while the frame is begun and not yet reported as sent.
    unreported: Option<usize>,
    /// Each advertised chunk, with the offset of its end.
    advertised: VecDeque<(usize, Pin)>,
}

impl Outbound {
    pub fn new(chunk: usize) -> Outbound {
        Outbound {
            chunk,
            offset: 0,
            taken: 0,
            zero_copy: false,
            copied: false,
            unreported: None,
            advertised: VecDeque::new(),
        }
    }

    /// The payload must stay readable until the frame is no longer blocked, or the link is dropped.
    pub fn stage(
        &mut self,
        connection: &mut Connection,
        header: Header,
        payload: Span<'_>,
        progress: &mut usize,
    ) -> Sent {
        if *progress == 0 {
            let zero_copy = payload.len() >= WORTH_REGISTERING
                || payload.len() > SIZES.eager && Pin::resident(connection.nic.device(), payload).is_some();
            let first = if zero_copy { 0 } else { payload.len().min(PACKET - Header::LEN) };
            if !connection.stage_frame(
                Kind::First,
                (&header.to_bytes(), !header.is(wire::Kind::Rest)),
                payload.part(0, first),
            ) {
                return Sent::Blocked;
            }
            (self.offset, self.taken, self.zero_copy, self.copied, *progress) = (first, 0, zero_copy, !zero_copy, 1);
            self.unreported = Some(payload.len());
        }
        while self.offset < payload.len() {
            let rest = payload.part(self.offset, usize::MAX);
            let staged = if self.zero_copy { self.advertise(connection, rest) } else { self.copy(connection, rest) };
            if !staged {
                return Sent::Blocked;
            }
            *progress += 1;
        }
        if !self.advertised.is_empty() {
            return Sent::Blocked;
        }
        self.unreported = None;
        if self.copied { Sent::Buffered(connection.packets_sent) } else { Sent::Delivered }
    }

    /// Whether the peer has read the whole of a frame that still counts as blocked.
    pub fn is_read(&self) -> bool {
        self.unreported == Some(self.taken)
    }

    /// How much of a begun frame's payload is neither in a packet nor known to be read.
    pub fn unsent(&self) -> usize {
        self.unreported.map_or(0, |len| len - if self.advertised.is_empty() { self.offset } else { self.taken })
    }

    fn copy(&mut self, connection: &mut Connection, rest: Span<'_>) -> bool {
        let piece = rest.part(0, PACKET);
        let staged = connection.stage_frame(Kind::More, (&[], true), piece);
        if staged {
            (self.offset, self.copied) = (self.offset + piece.len(), true);
        }
        staged
    }

    fn advertise(&mut self, connection: &mut Connection, rest: Span<'_>) -> bool {
        if self.advertised.len() == CHUNKS_IN_FLIGHT || !connection.can_send() {
            return false;
        }
        let chunk = rest.part(0, self.chunk);
        // SAFETY: the payload outlives a blocked frame, and the frame stays blocked while any of it is advertised.
        let Some(pin) = (unsafe { Pin::any(connection.nic.device(), chunk, Access::REMOTE_READ) }) else {
            // A chunk that the peer has read frees locked memory. With none out, the rest is copied.
            self.zero_copy = !self.advertised.is_empty();
            return !self.zero_copy;
        };
        let remote =
            RemoteBuffer { address: chunk.as_ptr() as u64, key: pin.registration.remote_key, len: chunk.len() as u32 };
        let staged = connection.stage(Kind::Advertise, &remote.encode());
        if staged {
            connection.post(); // The peer starts on this chunk while we register the next.
            self.offset += chunk.len();
            self.advertised.push_back((self.offset, pin));
        }
        staged
    }

    /// The peer has read the payload up to `taken`, and perhaps declines to read more.
    pub fn answered(&mut self, taken: usize, declined: bool) -> Result<(), &'static str> {
        if self.advertised.is_empty() || !(self.taken..=self.offset).contains(&taken) {
            return Err("an answer for a chunk that was never advertised");
        }
        self.taken = taken;
        self.advertised.retain(|&(end, _)| end > taken && !declined);
        if declined {
            (self.offset, self.zero_copy) = (taken, false);
        }
        Ok(())
    }
}
