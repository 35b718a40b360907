//! Loom models of the ring, of sleep and wake, of giving buffers back, and of threads that share an endpoint. They run the shipped code, on memory that loom can see.
//!
//! Loom has no `membarrier`, so the waker always makes its own fence here.

mod doorbells;
mod leader;
mod memory;
mod records;
mod returns;

use loom::thread::yield_now;

use self::memory::Watched;
use super::specimens::{Frames, frame, frames};
use crate::{
    ring::{Assembler, ReadOutcome, Reader, Record, Writer},
    wire::Header,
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

    fn step(&mut self) -> ReadOutcome {
        self.assembler.step(&mut self.reader, &mut self.frames).expect("the ring is sound")
    }

    /// Reads a record if there is one, and says whether there was.
    fn poll(&mut self) -> bool {
        !matches!(self.step(), ReadOutcome::Empty)
    }
}
