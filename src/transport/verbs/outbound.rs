//! The frame that is leaving: copied into packets, or advertised chunk by chunk for the peer to read.

use std::collections::VecDeque;

use super::{
    SIZES,
    connection::Connection,
    packet::{Kind, PACKET, RemoteBuffer},
    rails::{Rail, Rails},
    timings::{Strategy, Timings, Trial},
};
use crate::{
    buffer::Span,
    memory::Pin,
    sys::verbs::Access,
    wire::{self, Header, Sent},
};

/// Chunks advertised at once for each rail: one is read while the next is registered by the peer, and the third by us.
pub const CHUNKS_IN_FLIGHT: usize = 3;
/// Until a link has timings, payloads are registered from this length on.
const FIRST_GUESS: usize = 128 << 10;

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
    next_rail: Rail,
    timings: Timings,
    /// A frame that is being timed. It ends when that many packets are acknowledged, which is known once it is staged.
    trial: Option<(Trial, Option<u64>)>,
    /// The packets sent up to the end of the latest long frame.
    last_long_frame: u64,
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
            next_rail: Rail::First,
            timings: Timings::new(FIRST_GUESS),
            trial: None,
            last_long_frame: 0,
        }
    }

    /// The payload must stay readable until the frame is no longer blocked, or the link is dropped.
    pub fn stage(&mut self, rails: &mut Rails, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        let is_long = payload.len() > SIZES.eager;
        if *progress == 0 {
            let connection = &mut rails.first;
            let (way, trial) = if is_long { self.choose(connection, payload) } else { (Strategy::Copy, None) };
            let zero_copy = way == Strategy::Register;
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
            self.trial = trial.map(|trial| (trial, None)).or(self.trial);
        }
        while self.offset < payload.len() {
            let rest = payload.part(self.offset, usize::MAX);
            let staged = match self.zero_copy {
                true => self.advertise(rails, rest.part(0, self.chunk_of(payload.len(), rails.count()))),
                false => self.copy(&mut rails.first, rest),
            };
            if !staged {
                return Sent::Blocked;
            }
            *progress += 1;
        }
        if !self.advertised.is_empty() {
            return Sent::Blocked;
        }
        self.unreported = None;
        let packets = rails.first.packets_sent;
        if is_long {
            self.last_long_frame = packets;
            self.trial = self.trial.map(|(trial, end)| (trial, end.or(Some(packets))));
            self.end_trial(&rails.first);
        }
        if self.copied { Sent::Buffered(packets) } else { Sent::Delivered }
    }

    fn choose(&mut self, connection: &Connection, payload: Span<'_>) -> (Strategy, Option<Trial>) {
        self.end_trial(connection);
        if connection.nic.registrar.resident(payload).is_some() {
            return (Strategy::Register, None);
        }
        let trial = (connection.acknowledged() >= self.last_long_frame).then(|| self.timings.begin(payload.len()));
        (trial.map_or_else(|| self.timings.best(payload.len()), |trial| trial.way), trial)
    }

    /// Notes the time, if the frame that is being timed has arrived.
    pub fn end_trial(&mut self, connection: &Connection) {
        if let Some((trial, _)) = self.trial.take_if(|(_, end)| end.is_some_and(|end| connection.acknowledged() >= end))
        {
            self.timings.end(trial);
        }
    }

    /// Rails share the locked memory of one, and each gets its part of a payload that would fit one chunk.
    fn chunk_of(&self, len: usize, rails: usize) -> usize {
        self.chunk.min(len).div_ceil(rails)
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

    fn advertise(&mut self, rails: &mut Rails, chunk: Span<'_>) -> bool {
        if self.advertised.len() == CHUNKS_IN_FLIGHT * rails.count() || !rails.first.can_send() {
            return false;
        }
        // SAFETY: the payload outlives a blocked frame, and the frame stays blocked while any of it is advertised.
        let Some(pin) = (unsafe { rails.get(self.next_rail).nic.registrar.any(chunk, Access::REMOTE_READ) }) else {
            // A chunk that the peer has read frees locked memory. With none out, the rest is copied.
            self.zero_copy = !self.advertised.is_empty();
            return !self.zero_copy;
        };
        let remote =
            RemoteBuffer { address: chunk.as_ptr() as u64, key: pin.registration.remote_key, len: chunk.len() as u32 };
        let (kind, after) = match self.next_rail {
            Rail::First if rails.count() == 1 => (Kind::Advertise, Rail::First),
            Rail::First => (Kind::Advertise, Rail::Second),
            Rail::Second => (Kind::AdvertiseSecond, Rail::First),
        };
        let staged = rails.first.stage(kind, &remote.encode());
        if staged {
            rails.first.post(); // The peer starts on this chunk while we register the next.
            self.next_rail = after;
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
