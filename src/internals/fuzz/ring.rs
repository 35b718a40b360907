//! Both ends of a shared-memory link, with bulk rings, in a segment that is being scribbled on.

use std::{
    collections::VecDeque,
    fs::File,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::input::{Input, pattern};
use crate::{
    ErrorKind, Result,
    buffer::{Room, Span},
    sys::{Mapping, Socket},
    transport::shm::{
        LocalPeer, ShmLink,
        layout::{FULL_LEN, Side, reserved_len},
    },
    wire::{Header, Inbox, Kind, Sent, WholeFrames},
};

/// Where the positions, the small ring and the bulk ring that the creator writes begin.
const PLACES: [usize; 3] = [0, 1024, 64 << 10];

/// Whatever is in the segment, the reader gives whole frames or a protocol error. Left alone, it gives what was sent.
pub fn ring(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let mut pair = Pair::new(if input.flag() { FULL_LEN } else { reserved_len() });
    if let Err(error) = pair.run(input) {
        assert!(pair.frames.is_tainted && error.kind() == ErrorKind::Protocol, "{error:?}");
    }
}

struct Pair {
    writer: ShmLink,
    reader: ShmLink,
    segment: Mapping,
    frames: Frames,
    /// A frame that the writer has not finished, and its progress.
    unfinished: Option<(Header, usize)>,
}

impl Pair {
    fn new(len: usize) -> Self {
        let file = File::from(memfd_create("fuzz", MFdFlags::MFD_CLOEXEC).unwrap());
        file.set_len(len as u64).unwrap();
        let map = || Mapping::shared(&file, len).unwrap();
        // A doorbell that leads nowhere.
        let socket = Arc::new(Socket::new(socket2::Domain::UNIX).unwrap());
        let peer = LocalPeer { pid: 0, cookie: Default::default(), fencing: Default::default() };
        let [writer, reader] =
            [Side::Creator, Side::Opener].map(|side| ShmLink::new(map(), side, socket.clone(), peer, Arc::default()));
        Self { writer, reader, segment: map(), frames: Frames::default(), unfinished: None }
    }

    fn run(&mut self, input: &mut Input<'_>) -> Result<()> {
        let mut now = crate::sys::host::coarse_now();
        while !input.is_empty() {
            match input.below(8) {
                0..3 => self.write(input.size(), input.byte().into())?,
                3 | 4 => drop(self.reader.poll(&mut self.frames)?),
                5 => {
                    now += Duration::from_secs(2);
                    self.writer.trim(now);
                }
                _ => self.scribble(input),
            }
        }
        while !self.frames.is_tainted && !self.frames.expected.is_empty() {
            if self.unfinished.is_some() {
                self.write(0, 0)?;
            }
            assert!(self.reader.poll(&mut self.frames)?, "a frame is stuck");
        }
        self.reader.drain(&mut self.frames).map(drop)
    }

    /// Goes on with the unfinished frame, or else starts one.
    fn write(&mut self, len: usize, seed: u64) -> Result<()> {
        let (header, mut progress) = self.unfinished.take().unwrap_or_else(|| {
            let header = Header::new(Kind::Data, len, seed, !seed);
            self.frames.expected.push_back(header);
            (header, 0)
        });
        if self.writer.send(header, payload_of(header).into(), &mut progress) == Sent::Blocked {
            self.unfinished = Some((header, progress));
        }
        self.writer.check_reader()
    }

    fn scribble(&mut self, input: &mut Input<'_>) {
        let at = (PLACES[input.below(PLACES.len())] + 8 * input.size()) % self.segment.len();
        let word = self.segment.word(at);
        word.store(word.load(Relaxed) ^ input.number().rotate_left(16 * input.below(4) as u32), Relaxed);
        self.frames.is_tainted = true;
    }
}

fn payload_of(header: Header) -> &'static [u8] {
    pattern(header.arguments().0 as usize, header.len())
}

/// Holds the reader to the contract of a link.
#[derive(Default)]
struct Frames {
    expected: VecDeque<Header>,
    is_tainted: bool,
    payload: Vec<u8>,
    remaining: usize,
}

impl Inbox for Frames {
    fn take_expected(&mut self, frames: &mut impl WholeFrames) -> bool {
        let mut any = false;
        frames.take_while(|header, payload| {
            assert_eq!(payload.len(), header.len());
            let is_taken = header.arguments().0 % 4 != 0 && self.frame(header, payload).is_ok();
            any |= is_taken;
            is_taken
        });
        any
    }

    fn frame(&mut self, header: Header, first: Span<'_>) -> Result<()> {
        assert_eq!(self.remaining, 0, "a frame began inside another");
        assert!(self.is_tainted || self.expected.front() == Some(&header.with_mark(0)));
        self.remaining = header.len();
        self.payload.clear();
        self.more(first)
    }

    fn more(&mut self, piece: Span<'_>) -> Result<()> {
        self.remaining = self.remaining.checked_sub(piece.len()).expect("a piece fits its frame");
        piece.append_to(&mut self.payload);
        if self.remaining == 0 && !self.is_tainted {
            assert!(self.expected.pop_front().map(payload_of) == Some(&self.payload), "wrong bytes");
        }
        Ok(())
    }

    fn room(&mut self) -> Option<Room<'_>> {
        unreachable!("a ring hands over its own bytes")
    }

    fn filled(&mut self, _: usize) -> Result<()> {
        unreachable!("a ring hands over its own bytes")
    }

    fn is_sated(&self) -> bool {
        false
    }
}
