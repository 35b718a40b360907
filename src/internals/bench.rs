//! The ring and the matcher on their own, for the benchmarks in `benches/micro`.

use std::sync::Arc;

use crate::{
    Filter, Result, Tag,
    buffer::{Room, Span},
    proto::matching::{Key, Posted, UnexpectedQueue, Want},
    ring::{Assembler, Mapped, Placement, ReadOutcome, Reader, Writer, write_frame},
    sys::Mapping,
    wire::{Header, Inbox, Kind},
};

/// A ring of `len` bytes in all, in this process's memory.
pub fn ring(len: usize, slots: u32) -> (RingWriter, RingReader) {
    let placement = Placement { position_at: 0, at: 4096, len, slots };
    let mapping = Arc::new(Mapping::private(placement.at + len).expect("there is memory for a ring"));
    let memory = || Mapped::new(&mapping, placement);
    (
        RingWriter { writer: Writer::new(memory()), progress: 0 },
        RingReader { reader: Reader::new(memory()), assembler: Assembler::default(), filled: 0 },
    )
}

/// The writing side of a [`ring`].
pub struct RingWriter {
    writer: Writer<Mapped>,
    progress: usize,
}

impl RingWriter {
    /// Writes what fits. True once all of the frame is in; until then, offer the same payload again.
    #[inline]
    pub fn write(&mut self, payload: &[u8]) -> bool {
        let header = Header::envelope(Kind::Eager, payload.len(), Tag::new(0));
        let is_done = write_frame(&mut self.writer, header, payload.into(), &mut self.progress);
        if is_done {
            self.progress = 0;
        }
        is_done
    }
}

/// The reading side of a [`ring`].
pub struct RingReader {
    reader: Reader<Mapped>,
    assembler: Assembler,
    filled: usize,
}

impl RingReader {
    /// Reads what has come of one frame. True once all of it is in `buffer`.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> bool {
        let mut inbox = Filling { buffer, filled: &mut self.filled };
        loop {
            let step = self.assembler.step(&mut self.reader, &mut inbox).expect("the ring is sound");
            if matches!(step, ReadOutcome::Empty) {
                return false;
            }
            self.reader.publish_if_due();
            if matches!(step, ReadOutcome::Frame) {
                return true;
            }
        }
    }
}

struct Filling<'a> {
    buffer: &'a mut [u8],
    filled: &'a mut usize,
}

impl Inbox for Filling<'_> {
    #[inline]
    fn frame(&mut self, _: Header, first: Span<'_>) -> Result<()> {
        *self.filled = 0;
        self.more(first)
    }

    #[inline]
    fn more(&mut self, piece: Span<'_>) -> Result<()> {
        let len = Room::from(&mut self.buffer[*self.filled..]).fill(piece);
        self.filled(len)
    }

    fn room(&mut self) -> Option<Room<'_>> {
        Some((&mut self.buffer[*self.filled..]).into())
    }

    #[inline]
    fn filled(&mut self, len: usize) -> Result<()> {
        *self.filled += len;
        Ok(())
    }

    fn is_sated(&self) -> bool {
        false
    }
}

/// Both queues, joined as the protocol joins them. The caller numbers its receives and its messages from 0.
#[derive(Default)]
pub struct Matcher {
    posted: Posted,
    unexpected: UnexpectedQueue,
}

impl Matcher {
    /// The message that the receive gets. If there is none, it waits.
    #[inline]
    pub fn receive(&mut self, number: u32, source: Option<u32>, filter: Filter) -> Option<u32> {
        let want = Want::new(source, filter);
        let message = if self.unexpected.is_empty() { None } else { self.unexpected.find(&want) };
        match message {
            Some(message) => self.unexpected.remove(message),
            None => self.posted.push(want, number),
        }
        message
    }

    /// The receive that gets the message. If there is none, it waits.
    #[inline]
    pub fn arrive(&mut self, number: u32, source: u32, tag: Tag) -> Option<u32> {
        let key = Key::new(source, tag);
        let receive = self.posted.take(key);
        if receive.is_none() {
            self.unexpected.push(key, number);
        }
        receive
    }
}
