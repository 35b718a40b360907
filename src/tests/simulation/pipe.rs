//! One direction of a link. It takes every liberty that [`Sink`] and [`Inbox`] allow.

use std::collections::VecDeque;

use fastrand::Rng;

use crate::{
    Result,
    buffer::Span,
    wire::{Header, Inbox, Kind, Sent, Sink, WHOLE_FRAME, WholeFrames},
};

pub(super) struct Piece {
    /// Of the frame that this piece starts.
    pub header: Option<Header>,
    pub bytes: Vec<u8>,
    pub ends_frame: bool,
}

pub(super) struct Pipe {
    rng: Rng,
    /// In pieces.
    capacity: usize,
    /// Out of 8, how often the pipe blocks, and how often it gathers, for no reason.
    whims: (u8, u8),
    narrow: bool,
    /// Pieces are cut at multiples of this.
    grain: usize,
    /// Frames that the sender's side has copied, and loses if it ends.
    gathered: VecDeque<Piece>,
    tickets: u64,
    begun: Option<Header>,
    pub in_flight: VecDeque<Piece>,
    /// The envelopes that the pipe has begun to take, since the world last looked.
    pub launched: Vec<Header>,
    pub blocked_part_way: bool,
    /// Whether the sender's side is gone.
    pub shut: bool,
    /// Whether the pipe has stopped blocking for no reason.
    pub calm: bool,
}

impl Pipe {
    pub fn new(mut rng: Rng) -> Self {
        Self {
            capacity: [1, 3, 16, 1000][rng.usize(..4)],
            whims: ([0, 1, 4][rng.usize(..3)], [0, 0, 5][rng.usize(..3)]),
            narrow: rng.u8(..3) == 0,
            grain: 1,
            rng,
            gathered: VecDeque::new(),
            tickets: 0,
            begun: None,
            in_flight: VecDeque::new(),
            launched: Vec::new(),
            blocked_part_way: false,
            shut: false,
            calm: false,
        }
    }

    /// As a ring, which keeps no copies.
    pub fn without_gathering(self) -> Self {
        Self { whims: (self.whims.0, 0), ..self }
    }

    /// As a ring in every way that a reduction relies on: it cuts no number in two, and never asks for room to write in.
    pub fn in_whole_numbers(self) -> Self {
        Self { grain: 8, ..self.without_gathering() }
    }

    /// It takes every frame at once.
    pub fn without_limits(self) -> Self {
        Self { capacity: usize::MAX, whims: (0, 0), ..self }
    }

    pub fn is_full(&self) -> bool {
        self.in_flight.len() >= self.capacity
    }

    fn has_room(&mut self) -> bool {
        !self.is_full() && (self.calm || self.rng.u8(..8) >= self.whims.0)
    }

    /// Sends on some of what is gathered. True if any did go.
    pub fn flush(&mut self) -> bool {
        let before = self.gathered.len();
        while !self.gathered.is_empty() && self.has_room() {
            self.in_flight.extend(self.gathered.pop_front());
        }
        self.gathered.len() < before
    }

    pub fn has_gathered(&self) -> bool {
        !self.gathered.is_empty()
    }

    /// `progress` is 1 once the header is taken, and goes on to count the payload.
    fn take(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        let copy = |span: Span<'_>| {
            let mut bytes = Vec::new();
            span.append_to(&mut bytes);
            bytes
        };
        if *progress == 0 && self.gathered.len() < self.capacity && self.rng.u8(..8) < self.whims.1 {
            self.gathered.push_back(Piece { header: Some(header), bytes: copy(payload), ends_frame: true });
            self.tickets += 1;
            return Sent::Buffered(self.tickets);
        }
        self.flush();
        while self.gathered.is_empty() && self.has_room() {
            if *progress == 0 {
                *progress = 1;
                continue;
            }
            let offset = *progress - 1;
            let is_cut = payload.len() > WHOLE_FRAME && self.rng.u8(..4) > 0;
            let len = if is_cut { self.rng.usize(1..payload.len()).next_multiple_of(self.grain) } else { usize::MAX };
            let bytes = copy(payload.part(offset, len));
            *progress += bytes.len();
            let ends_frame = *progress > payload.len();
            self.in_flight.push_back(Piece { header: (offset == 0).then_some(header), bytes, ends_frame });
            if ends_frame {
                return Sent::Delivered;
            }
        }
        Sent::Blocked
    }

    /// Passes a piece on, by any of the ways that a link has. Only a link without checksums may skip bytes.
    pub fn hand_over(&mut self, piece: &Piece, inbox: &mut impl Inbox, may_skip: bool) -> Result<()> {
        let mut bytes = &piece.bytes[..];
        if let Some(header) = piece.header {
            let is_taken =
                bytes.len() == header.len() && self.rng.bool() && inbox.take_expected(&mut Lone(Some((header, bytes))));
            return if is_taken { Ok(()) } else { inbox.frame(header, bytes.into()) };
        }
        while !bytes.is_empty() && self.grain == 1 && self.rng.bool() {
            let len = match inbox.room() {
                Some(room) => room.fill(bytes.into()),
                None if may_skip => bytes.len(),
                None => break,
            };
            inbox.filled(len)?;
            bytes = &bytes[len..];
        }
        if bytes.is_empty() { Ok(()) } else { inbox.more(bytes.into()) }
    }
}

impl Sink for Pipe {
    fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        assert!(!self.shut, "a frame was sent on a link that has ended");
        assert_eq!(header.len(), payload.len());
        assert_eq!(self.begun, (*progress > 0).then_some(header), "a frame that is begun must be the next offered");
        let sent = self.take(header, payload, progress);
        let is_taken = sent != Sent::Blocked || *progress > 0;
        if self.begun.is_none() && is_taken && matches!(header.kind(), Some(Kind::Eager | Kind::Tracked | Kind::Rts)) {
            self.launched.push(header);
        }
        self.begun = (sent == Sent::Blocked && is_taken).then_some(header);
        self.blocked_part_way |= self.begun.is_some();
        sent
    }

    fn room_for_data(&mut self, wanted: usize) -> usize {
        match self.rng.u8(..4) {
            0 if !self.has_room() => 0,
            1 => self.rng.usize(1..=wanted).next_multiple_of(self.grain).min(wanted),
            _ => wanted,
        }
    }

    fn delivered(&self) -> u64 {
        self.tickets - self.gathered.len() as u64
    }

    fn is_narrow(&self) -> bool {
        self.narrow
    }
}

struct Lone<'a>(Option<(Header, &'a [u8])>);

impl WholeFrames for Lone<'_> {
    fn take_first<R>(&mut self, take: impl FnOnce(Header, Span<'_>) -> Option<R>) -> Option<R> {
        self.0.take().and_then(|(header, payload)| take(header, payload.into()))
    }
}
