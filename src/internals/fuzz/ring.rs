//! Both ends of a shared-memory link, with bulk rings and cells, in a segment that is being scribbled on.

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
    ring::CELL_LEN,
    sys::{Mapping, Socket},
    transport::shm::{
        LocalPeer, ShmLink,
        layout::{FULL_LEN, Side, reserved_len},
    },
    wire::{Header, Inbox, Kind, Sent, WholeFrames},
};

/// Where the positions, and each side's small ring and bulk ring, begin.
const PLACES: [usize; 5] = [0, 1024, 8704, 64 << 10, 1344 << 10];

/// Whatever is in the segment, a reader gives whole frames or a protocol error. Left alone, it gives what was sent.
pub fn ring(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let mut pair = Pair::new(if input.flag() { FULL_LEN } else { reserved_len() }, input.flag());
    if let Err(error) = pair.run(input) {
        assert!(pair.is_tainted() && error.kind() == ErrorKind::Protocol, "{error:?}");
    }
}

/// Both ends of a link, a third mapping of its segment, and the segment's file. The doorbell leads nowhere.
pub(crate) fn link_in_one_process(len: usize, has_cells: bool) -> ([ShmLink; 2], Mapping, File) {
    let file = File::from(memfd_create("link", MFdFlags::MFD_CLOEXEC).unwrap());
    file.set_len(len as u64).unwrap();
    let map = || Mapping::shared(&file, len).unwrap();
    let socket = Arc::new(Socket::new(socket2::Domain::UNIX).unwrap());
    let peer = LocalPeer { pid: 0, cookie: Default::default(), fencing: Default::default(), has_cells };
    let end = |side| ShmLink::new(map(), side, socket.clone(), peer, Arc::default());
    ([end(Side::Creator), end(Side::Opener)], map(), file)
}

struct Pair {
    links: [ShmLink; 2],
    segment: Mapping,
    /// What each side receives.
    frames: [Frames; 2],
    /// A frame that each side has not finished, and its progress.
    unfinished: [Option<(Header, usize)>; 2],
}

impl Pair {
    fn new(len: usize, has_cells: bool) -> Self {
        let (links, segment, _) = link_in_one_process(len, has_cells);
        Self { links, segment, frames: Default::default(), unfinished: [None; 2] }
    }

    fn is_tainted(&self) -> bool {
        self.frames[0].is_tainted
    }

    fn run(&mut self, input: &mut Input<'_>) -> Result<()> {
        let mut now = crate::sys::host::coarse_now();
        while !input.is_empty() {
            match (input.below(8), input.below(2)) {
                (0..3, side) => self.write(side, input.size(), input.byte().into())?,
                (3 | 4, side) => drop(self.links[side].poll(&mut self.frames[side])?),
                (5, side) => {
                    now += Duration::from_secs(2);
                    self.links[side].trim(now);
                }
                _ => self.scribble(input),
            }
        }
        for side in 0..2 {
            while !self.is_tainted() && !self.frames[side].expected.is_empty() {
                if self.unfinished[1 - side].is_some() {
                    self.write(1 - side, 0, 0)?;
                }
                assert!(self.links[side].poll(&mut self.frames[side])?, "a frame is stuck");
            }
            self.links[side].drain(&mut self.frames[side])?;
        }
        Ok(())
    }

    /// Goes on with the side's unfinished frame, or else starts one.
    fn write(&mut self, side: usize, len: usize, seed: u64) -> Result<()> {
        let (header, mut progress) = self.unfinished[side].take().unwrap_or_else(|| {
            let header = Header::new(if seed.is_multiple_of(3) { Kind::Data } else { Kind::Eager }, len, seed, !seed);
            self.frames[1 - side].expected.push_back(header);
            (header, 0)
        });
        if self.links[side].send(header, payload_of(header).into(), &mut progress) == Sent::Blocked {
            self.unfinished[side] = Some((header, progress));
        }
        self.links[side].check_reader()
    }

    fn scribble(&mut self, input: &mut Input<'_>) {
        let at = (PLACES[input.below(PLACES.len())] + 8 * input.size()) % self.segment.len();
        let word = self.segment.word(at);
        word.store(word.load(Relaxed) ^ input.number().rotate_left(16 * input.below(4) as u32), Relaxed);
        self.frames.iter_mut().for_each(|frames| frames.is_tainted = true);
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
    room: Vec<u8>,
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

    fn plain_room(&mut self) -> Option<Room<'_>> {
        self.room.resize(self.remaining.min(CELL_LEN), 0);
        self.remaining.is_multiple_of(2).then(|| Room::from(&mut self.room[..]))
    }

    fn filled(&mut self, len: usize) -> Result<()> {
        let room = std::mem::take(&mut self.room);
        self.more(room[..len].into())
    }

    fn is_sated(&self) -> bool {
        false
    }
}
