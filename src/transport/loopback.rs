//! An endpoint's link to itself: a ring in its own memory. A rendezvous payload is copied once, from buffer to buffer.

use std::{io, sync::Arc};

use crate::{
    Result,
    buffer::{Copier, Room, Span},
    ring::{Assembler, Mapped, Placement, ReadOutcome, Reader, Writer, write_frame},
    sys::Mapping,
    wire::{Header, Inbox, Sent},
};

const RING: Placement = Placement { position_at: 0, at: 4096, len: 256 << 10, slots: 256 };
/// The copier learns from pieces, whether or not the buffers are in the cache.
const PIECE: usize = 64 << 10;

pub(crate) struct Loopback {
    writer: Writer<Mapped>,
    reader: Reader<Mapped>,
    assembler: Assembler,
    copier: Copier,
}

impl Loopback {
    pub fn new() -> io::Result<Self> {
        let mapping = Arc::new(Mapping::private(RING.at + RING.len)?);
        let ring = || Mapped::new(&mapping, RING);
        Ok(Self {
            writer: Writer::new(ring()),
            reader: Reader::new(ring()),
            assembler: Assembler::default(),
            copier: Copier::default(),
        })
    }

    pub fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        if write_frame(&mut self.writer, header, payload, progress) { Sent::Delivered } else { Sent::Blocked }
    }

    /// Fills `room` from an address in an RTS that came over this link, and that has had no answer.
    pub fn read_peer(&self, address: u64, mut room: Room<'_>) -> usize {
        // SAFETY: this endpoint wrote the RTS, in private memory, and its payload covers the room. It is a user's send,
        // which keeps its buffer until the RTS is answered or this link is gone.
        let payload = unsafe { Span::new(std::ptr::with_exposed_provenance(address as usize), room.len()) };
        (0..payload.len()).step_by(PIECE).for_each(|at| self.copier.copy(room.part(at), payload.part(at, PIECE)));
        payload.len()
    }

    pub fn progress_count(&self) -> u64 {
        self.writer.records_written().into()
    }

    #[inline(never)]
    pub fn poll(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        let mut moved = false;
        while !matches!(self.assembler.step(&mut self.reader, inbox)?, ReadOutcome::Empty) {
            moved = true;
        }
        self.reader.publish();
        Ok(moved)
    }
}
