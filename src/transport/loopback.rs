//! An endpoint's link to itself: a ring in its own memory.

use std::{io, sync::Arc};

use crate::{
    Result,
    buffer::Span,
    ring::{Assembler, Mapped, Placement, ReadOutcome, Reader, Writer, write_frame},
    sys::Mapping,
    wire::{Header, Inbox, Sent},
};

const RING: Placement = Placement { position_at: 0, at: 4096, len: 256 << 10, slots: 256 };

pub(crate) struct Loopback {
    writer: Writer<Mapped>,
    reader: Reader<Mapped>,
    assembler: Assembler,
}

impl Loopback {
    pub fn new() -> io::Result<Self> {
        let mapping = Arc::new(Mapping::private(RING.at + RING.len)?);
        let ring = || Mapped::new(&mapping, RING);
        Ok(Self { writer: Writer::new(ring()), reader: Reader::new(ring()), assembler: Assembler::default() })
    }

    pub fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        if write_frame(&mut self.writer, header, payload, progress) { Sent::Delivered } else { Sent::Blocked }
    }

    pub fn odometer(&self) -> u64 {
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
