//! Loom models of the ring and of sleep and wake. They run the shipped code, on memory that loom can see.
//!
//! Loom has no `membarrier`, so the waker always makes its own fence here.

mod memory;
mod naps;
mod records;

use loom::thread::yield_now;

use self::memory::Watched;
use crate::{
    Result,
    buffer::{Room, Span},
    ring::{Assembler, Reader, Record, Step, Writer},
    wire::{Header, Inbox, Kind},
};

/// Explores every execution with up to this many preemptions, whatever the `LOOM_*` variables say of it.
fn explore(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}

fn ring(slots: u32, data_len: u32) -> (Writer<Watched>, Receiver) {
    let memory = Watched::new(slots, data_len);
    (Writer::new(memory.clone()), Receiver::new(memory))
}

/// Frames differ in every word and byte, so that a stale one shows.
fn frame(number: usize, len: usize) -> (Header, Vec<u8>) {
    let header = Header::new(Kind::Eager, len, number as u64, !(number as u64));
    (header, (0..len).map(|at| (at / 3 + number + 1) as u8).collect())
}

fn frames(lens: &[usize]) -> Vec<(Header, Vec<u8>)> {
    lens.iter().enumerate().map(|(number, &len)| frame(number, len)).collect()
}

fn push(writer: &mut Writer<Watched>, (header, payload): &(Header, Vec<u8>)) -> bool {
    writer.push(Record::Whole, *header, payload[..].into())
}

fn spin_until(mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        yield_now();
    }
}

struct Receiver {
    reader: Reader<Watched>,
    assembler: Assembler,
    frames: Frames,
}

impl Receiver {
    fn new(memory: Watched) -> Self {
        Self { reader: Reader::new(memory), assembler: Assembler::default(), frames: Frames::default() }
    }

    fn step(&mut self) -> Step {
        self.assembler.step(&mut self.reader, &mut self.frames).expect("the ring is sound")
    }

    /// Reads a record if there is one, and says whether there was.
    fn poll(&mut self) -> bool {
        !matches!(self.step(), Step::Empty)
    }
}

#[derive(Default)]
struct Frames(Vec<(Header, Vec<u8>)>);

impl Inbox for Frames {
    fn frame(&mut self, header: Header, first: Span<'_>) -> Result<()> {
        self.0.push((header.with_mark(0), Vec::new()));
        self.more(first)
    }

    fn more(&mut self, piece: Span<'_>) -> Result<()> {
        piece.append_to(&mut self.0.last_mut().expect("a frame has started").1);
        Ok(())
    }

    fn room(&mut self) -> Option<Room<'_>> {
        None
    }

    fn filled(&mut self, _: usize) -> Result<()> {
        unreachable!("a ring hands over all of its bytes")
    }

    fn is_sated(&self) -> bool {
        false
    }
}
