//! One direction of a link that loses all after some byte. TCP's own parser reads what comes before.

use std::{cell::RefCell, collections::VecDeque};

use fastrand::Rng;

use crate::{
    Result,
    buffer::Span,
    session::Unacknowledged,
    transport::{
        Fault,
        tcp::{mark_for, reader::ReadHalf},
    },
    wire::{Header, Inbox, Kind, Sent, Sink, WHOLE_FRAME},
};

pub(super) struct Link {
    rng: Rng,
    in_flight: VecDeque<u8>,
    /// How many more bytes get through.
    pub left: usize,
    reader: ReadHalf,
    /// All that it has taken of the session's stream.
    stream: Vec<u8>,
    /// The frame that is begun, and how much of its payload is still to be taken.
    pub begun: Option<(Header, usize)>,
    tickets: u64,
    delivered: u64,
    ahead: Option<Header>,
}

impl Link {
    pub fn new(rng: Rng, left: usize) -> Self {
        let (in_flight, reader, stream, begun, tickets, delivered, ahead) = Default::default();
        Self { rng, in_flight, left, reader, stream, begun, tickets, delivered, ahead }
    }

    pub fn is_cut(&self) -> bool {
        self.left == 0
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Lets some bytes arrive, or with `all` as many as still can.
    pub fn deliver(&mut self, inbox: &mut impl Inbox, all: bool) -> Result<()> {
        thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let most = self.in_flight.len().min(self.left);
        let arrived = Vec::from_iter(self.in_flight.drain(..if all { most } else { self.rng.usize(..=most) }));
        self.left -= arrived.len();
        self.delivered = if self.in_flight.is_empty() { self.tickets } else { self.delivered };
        let stream = RefCell::new(&arrived[..]);
        loop {
            match SCRATCH.with_borrow_mut(|scratch| self.reader.poll(&stream, inbox, scratch)) {
                Ok(true) => {}
                Err(Fault::Ended(error)) => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    /// As a NIC would have it, whose peer has `arrived` bytes of this link's part of the stream.
    pub fn unacknowledged(&mut self, arrived: usize) -> Unacknowledged {
        let acknowledged = if self.rng.bool() { arrived } else { self.rng.usize(..=arrived) };
        Unacknowledged {
            bytes: self.stream[acknowledged..].to_vec(),
            unsent: self.begun.map_or(0, |(_, unsent)| unsent),
        }
    }
}

impl Sink for Link {
    fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        assert_eq!(header.len(), payload.len());
        let expected = (*progress > 0).then(|| (header, payload.len() + 1 - *progress));
        assert_eq!(self.begun, expected, "a frame that is begun must be the next offered");
        if self.rng.u8(..4) == 0 {
            return Sent::Blocked;
        }
        if *progress == 0 {
            self.in_flight
                .extend(self.ahead.take().into_iter().flat_map(|ack| ack.with_mark(mark_for(ack)).to_bytes()));
            let bytes = header.with_mark(mark_for(header)).to_bytes();
            self.in_flight.extend(bytes);
            self.stream.extend(if header.is(Kind::Rest) { &[][..] } else { &bytes });
            *progress = 1;
        }
        let most = if payload.len() > WHOLE_FRAME { self.rng.usize(..2 * payload.len()) } else { usize::MAX };
        let (piece, before) = (payload.part(*progress - 1, most), self.stream.len());
        piece.append_to(&mut self.stream);
        self.in_flight.extend(&self.stream[before..]);
        *progress += piece.len();
        // A NIC's link learns only later that its peer has read all of a long frame.
        let is_unreported = payload.len() > WHOLE_FRAME && self.rng.bool();
        self.begun = Some((header, payload.len() + 1 - *progress)).filter(|&(_, unsent)| unsent > 0 || is_unreported);
        match self.begun {
            Some(_) => Sent::Blocked,
            None if self.rng.bool() => {
                self.delivered = self.tickets;
                Sent::Delivered
            }
            None => {
                self.tickets += 1;
                Sent::Buffered(self.tickets)
            }
        }
    }

    fn put_ahead(&mut self, header: Header) -> bool {
        self.ahead = Some(header);
        true
    }

    fn delivered(&self) -> u64 {
        self.delivered
    }

    fn is_narrow(&self) -> bool {
        false
    }
}
