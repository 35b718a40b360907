//! The dialler's side of a segment. It never spins, so a wake-up that the endpoint omits fails the test.

use std::{
    fs::File,
    io::{IoSliceMut, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::{fs::FileExt, net::UnixStream},
    },
    sync::atomic::{AtomicU64, Ordering::SeqCst, fence},
};

use memmap2::MmapRaw;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

use crate::{
    fields::{Fields, words},
    frames::{Header, Link},
    setup::{self, OFFER},
};

const WHOLE: u64 = 0;
const HEAD: u64 = 1;
const MORE: u64 = 2;
const SWITCH: u64 = 3;

const THEIR_ARM_WORD: usize = 128;
const OUR_ARM_WORD: usize = 512;

/// The body of the next offer, and the file that came with it.
pub fn receive_offer(stream: &UnixStream) -> (Vec<u8>, File) {
    let (mut first, mut control) = ([0], nix::cmsg_space!(RawFd));
    let mut parts = [IoSliceMut::new(&mut first)];
    let message =
        recvmsg::<()>(stream.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC).unwrap();
    let Some(ControlMessageOwned::ScmRights(files)) = message.cmsgs().unwrap().next() else { panic!("no descriptor") };
    // SAFETY: the kernel has just made this descriptor.
    let file = unsafe { File::from_raw_fd(files[0]) };
    (setup::receive(&mut first.chain(stream), OFFER).body().to_vec(), file)
}

#[derive(Clone, Copy, Default)]
struct Ring {
    at: usize,
    len: usize,
    slots: usize,
    position_at: usize,
    records: usize,
    data_used: usize,
    published: (usize, usize),
}

impl Ring {
    fn new(at: usize, len: usize, slots: usize, position_at: usize) -> Self {
        Self { at, len, slots, position_at, ..Self::default() }
    }

    fn data_len(&self) -> usize {
        self.len - 64 * self.slots
    }

    /// Moves past a record, and gives the place of its slot, its mark less the record's kind, and the place of its piece.
    fn advance(&mut self, record: u64, piece_len: usize) -> (usize, u64, usize) {
        let (slot, lap) = self.next_slot();
        self.records += 1;
        if piece_len <= 32 && record != HEAD {
            return (slot, lap, slot + 32);
        }
        assert!(piece_len <= self.data_len() / 4);
        let len = piece_len.next_multiple_of(64);
        if self.data_used % self.data_len() + len > self.data_len() {
            self.data_used = self.data_used.next_multiple_of(self.data_len());
        }
        let piece = self.at + 64 * self.slots + self.data_used % self.data_len();
        self.data_used += len;
        (slot, lap, piece)
    }

    fn next_slot(&self) -> (usize, u64) {
        (self.at + self.records % self.slots * 64, ((self.records / self.slots + 1) * 4 % 65536) as u64)
    }
}

pub struct Segment {
    control: UnixStream,
    file: File,
    mapping: MmapRaw,
    writing: Ring,
    reading: Ring,
    parked: Option<Ring>,
    generation: u64,
    rung_for: u64,
    pub has_read_a_bulk_ring: bool,
}

impl Segment {
    pub fn open(control: UnixStream, file: &File, details: &[u8]) -> Self {
        let segment = Self {
            control,
            file: file.try_clone().unwrap(),
            mapping: MmapRaw::map_raw(file).unwrap(),
            writing: Ring::new(8704, 7680, 32, 256),
            reading: Ring::new(1024, 7680, 32, 640),
            parked: None,
            generation: 0,
            rung_for: 0,
            has_read_a_bulk_ring: false,
        };
        assert_eq!((Fields(details).number(8), segment.mapping.len()), (2_686_976, 2_686_976));
        assert_eq!(segment.read(0, 32), [b"nearwire", &words(&[1])[..], &details[8..24]].concat());
        segment
    }

    fn word(&self, at: usize) -> &AtomicU64 {
        assert!(at + 8 <= self.mapping.len());
        // SAFETY: every word that is named here is aligned, and this one is in the mapping.
        unsafe { AtomicU64::from_ptr(self.mapping.as_mut_ptr().add(at).cast()) }
    }

    fn read(&self, at: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.file.read_exact_at(&mut bytes, at as u64).unwrap();
        bytes
    }

    fn sleep_until(&mut self, wants_room: bool, is_ready: impl Fn(&Self) -> bool) {
        while !is_ready(self) {
            self.generation += 1;
            self.word(OUR_ARM_WORD).store(2 * self.generation + u64::from(wants_room), SeqCst);
            fence(SeqCst);
            if !is_ready(self) {
                let doorbell = self.control.read(&mut [0]);
                assert!(
                    matches!(doorbell, Ok(1)) || is_hang_up(&doorbell) && is_ready(self),
                    "no wake-up: {doorbell:?}"
                );
            }
            self.word(OUR_ARM_WORD).store(0, SeqCst);
        }
    }

    fn wake(&mut self, is_for_room: bool) {
        fence(SeqCst);
        let armed = self.word(THEIR_ARM_WORD).load(SeqCst);
        if armed != 0 && armed != self.rung_for && (!is_for_room || armed % 2 == 1) {
            self.rung_for = armed;
            // The endpoint may have closed since.
            let _ = self.control.write(&[0]);
        }
    }

    fn write_record(&mut self, record: u64, header: Header, piece: &[u8]) {
        let (slot, lap, piece_at) = self.writing.advance(record, piece.len());
        self.sleep_until(true, |segment| {
            let ring = segment.writing;
            let position = segment.word(ring.position_at).load(SeqCst) as usize;
            ring.records - (position & 0xffff_ffff) < ring.slots && ring.data_used - (position >> 32) <= ring.data_len()
        });
        let rest = words(&[header[1], header[2], header[3], piece.len() as u64]);
        self.file.write_all_at(&rest, slot as u64 + 8).and(self.file.write_all_at(piece, piece_at as u64)).unwrap();
        self.word(slot).store(header[0] | lap | record, SeqCst);
        self.wake(false);
    }

    fn read_record(&mut self) -> (u64, Header, Vec<u8>) {
        let (slot, lap) = self.reading.next_slot();
        self.sleep_until(false, |segment| segment.word(slot).load(SeqCst) & 0xfffc == lap);
        let [lead, second, third, fourth, inline] = [0, 8, 16, 24, 32].map(|at| self.word(slot + at).load(SeqCst));
        let record = lead & 3;
        let len = if record == HEAD { inline } else { lead >> 32 } as usize;
        let (_, _, piece_at) = self.reading.advance(record, len);
        let (piece, ring) = (self.read(piece_at, len), self.reading);
        let is_due = ring.records - ring.published.0 >= ring.slots / 4
            || ring.data_used - ring.published.1 >= ring.data_len() / 4;
        if is_due || record == SWITCH {
            self.reading.published = (ring.records, ring.data_used);
            self.word(ring.position_at).store((ring.records | ring.data_used << 32) as u64, SeqCst);
            self.wake(true);
        }
        if record != SWITCH {
            return (record, [lead & !0xffff, second, third, fourth], piece);
        }
        (self.reading, self.parked) = match third as usize {
            0 => (self.parked.unwrap(), None),
            len => (Ring::new(65_536, len, if len < 512 << 10 { 128 } else { 256 }, 768), Some(self.reading)),
        };
        self.has_read_a_bulk_ring = true;
        self.read_record()
    }
}

fn is_hang_up(read: &std::io::Result<usize>) -> bool {
    read.as_ref().map_or_else(|error| error.kind() == std::io::ErrorKind::ConnectionReset, |&len| len == 0)
}

impl Link for Segment {
    fn send(&mut self, header: Header, payload: &[u8]) {
        let longest = self.writing.data_len() / 4;
        if payload.len() <= longest {
            return self.write_record(WHOLE, header, payload);
        }
        self.write_record(HEAD, header, &payload[..longest]);
        for piece in payload[longest..].chunks(longest) {
            self.write_record(MORE, [(piece.len() as u64) << 32, 0, 0, 0], piece);
        }
    }

    fn receive(&mut self) -> (Header, Vec<u8>) {
        let (record, header, mut payload) = self.read_record();
        let len = (header[0] >> 32) as usize;
        assert_eq!(record, if payload.len() == len { WHOLE } else { HEAD });
        while payload.len() < len {
            let (record, _, piece) = self.read_record();
            assert_eq!(record, MORE);
            payload.extend(piece);
        }
        (header, payload)
    }
}
