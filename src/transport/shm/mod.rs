//! The link between two processes that share memory: a ring each way, and the control socket as a doorbell.

mod bulk;
mod descriptors;
mod last_frame;
pub(crate) mod layout;

use std::{
    io,
    sync::{
        Arc,
        atomic::{Ordering, fence},
    },
    time::Duration,
};

pub(crate) use bulk::BulkPool;

use self::{bulk::BulkRing, descriptors::Descriptors, layout::Side};
use super::{Fault, Sizes};
use crate::{
    Error, Result,
    buffer::{Room, Span},
    ring::{
        Assembler, CELL_LEN, Cause, Cells, Fencing, Mapped, ReadOutcome, Reader, Record, Sleeper, Waker, Writer,
        write_frame, write_in_cell,
    },
    sys::{
        Mapping, Socket,
        cross_memory::{self, CookieRef},
    },
    wire::{Header, Inbox, Kind, Sent, WHOLE_FRAME, WholeFrames},
};

pub(super) const SIZES: Sizes = Sizes { eager: 64 << 10, data_frame: 32 << 10, long_data_frame: 128 << 10 };
/// How far ahead a run of sends fetches its slots.
const SLOTS_AHEAD: u32 = 4;
/// So that one busy peer cannot keep the others waiting.
const RECORDS_PER_POLL: usize = 64;
/// More than the small ring and the largest bulk ring hold together.
const RECORDS_PER_DRAIN: usize = 512;

/// What the handshake learnt about the other process.
#[derive(Clone, Copy)]
pub(crate) struct LocalPeer {
    pub pid: i32,
    pub cookie: CookieRef,
    pub fencing: Fencing,
    pub has_cells: bool,
}

pub(crate) struct ShmLink {
    writer: Writer<Mapped>,
    reader: Reader<Mapped>,
    assembler: Assembler,
    waker: Waker,
    written_at_last_read: u32,
    mapping: Arc<Mapping>,
    side: Side,
    cold: Box<Cold>,
}

/// What a small message does not touch.
struct Cold {
    bulk: BulkRing,
    /// The small ring, while the peer writes to its bulk ring.
    parked_reader: Option<Reader<Mapped>>,
    sleeper: Sleeper,
    socket: Arc<Socket>,
    descriptors: Descriptors,
    peer: LocalPeer,
}

impl ShmLink {
    pub fn new(mapping: Mapping, side: Side, socket: Arc<Socket>, peer: LocalPeer, pool: Arc<BulkPool>) -> Self {
        let mapping = Arc::new(mapping);
        let cells = peer.has_cells.then(|| Arc::new(Cells::new(mapping.clone())));
        let bulk = BulkRing::new(pool, mapping.clone(), side, cells.clone());
        Self {
            writer: Writer::new(Mapped::new(&mapping, side.ring()).with_cells(&cells)),
            reader: Reader::new(Mapped::new(&mapping, side.other().ring()).with_cells(&cells)),
            assembler: Assembler::default(),
            waker: Waker::new(peer.fencing),
            written_at_last_read: 0,
            mapping,
            side,
            cold: Box::new(Cold {
                bulk,
                parked_reader: None,
                sleeper: Sleeper::new(peer.fencing),
                socket,
                descriptors: Descriptors::default(),
                peer,
            }),
        }
    }

    #[inline(always)]
    pub fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        if payload.len() <= WHOLE_FRAME && write_frame(&mut self.writer, header, payload, progress) {
            self.wake(Cause::Records);
            return Sent::Delivered;
        }
        self.send_long_or_blocked(header, payload, progress)
    }

    /// A frame of up to [`WHOLE_FRAME`]. If it is written, [`announce_records`](Self::announce_records) must follow.
    #[inline(always)]
    pub fn write_if_room(&mut self, header: Header, payload: Span<'_>) -> bool {
        // In a run of sends, the caller's own stores queue behind each slot's miss.
        if self.writer.records_written() != self.written_at_last_read {
            self.writer.prepare(SLOTS_AHEAD);
        }
        self.writer.push_if_known_to_fit(Record::Whole, header, payload)
    }

    /// As [`write_if_room`](Self::write_if_room), for a caller that loses much if this declines. So it looks at the
    /// reader's position, and takes any payload that is one record in the ring that is in use.
    #[inline(always)]
    pub fn write_if_whole(&mut self, header: Header, payload: Span<'_>) -> bool {
        payload.len() <= self.writer.longest_piece() && self.writer.push(Record::Whole, header, payload)
    }

    #[inline(always)]
    pub fn announce_records(&mut self) {
        self.wake(Cause::Records);
    }

    #[inline(never)]
    fn send_long_or_blocked(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        let (bulk, writer) = (&mut self.cold.bulk, &mut self.writer);
        let records_before = writer.records_written();
        let mut switched = *progress == 0 && bulk.count_payload(payload.len()) && bulk.switch_to_bulk(writer);
        let mut done = (*progress == 0 && write_in_cell(writer, header, payload))
            || write_frame(writer, header, payload, progress);
        if !done && bulk.switch_to_bulk(writer) {
            switched = true;
            done = write_frame(writer, header, payload, progress);
        }
        if switched || writer.records_written() != records_before {
            self.wake(Cause::Records);
        }
        if done { Sent::Delivered } else { Sent::Blocked }
    }

    /// A receiver that has read a payload from this process's memory may leave its data frames in the ring for long.
    /// So each is one record, which never waits half written, and they leave room for other frames.
    pub fn room_for_data(&mut self, wanted: usize) -> usize {
        let room = self.writer.spare_room(wanted);
        if room > 0 || !self.cold.bulk.switch_to_bulk(&mut self.writer) {
            return room;
        }
        self.wake(Cause::Records);
        self.writer.spare_room(wanted)
    }

    #[inline(always)]
    fn wake(&mut self, cause: Cause) {
        if self.waker.must_ring(self.mapping.word(self.side.other().arm_word_at()), cause) {
            self.ring_doorbell();
        }
    }

    /// A full socket already holds a doorbell, and a broken one is noticed by reading.
    #[cold]
    fn ring_doorbell(&self) {
        let _ = self.cold.socket.write(&[0]);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.reader.is_empty()
    }

    #[inline(always)]
    pub fn poll(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        if self.is_empty() { Ok(false) } else { self.take_records(inbox) }
    }

    /// What has arrived, unless a frame is half read. If any is taken, [`publish_if_due`](Self::publish_if_due) must follow.
    #[inline(always)]
    pub fn whole_frames(&mut self) -> Option<&mut impl WholeFrames> {
        // In a dialogue a reply is next, and its line can travel while this message is matched.
        let written = self.writer.records_written();
        if std::mem::replace(&mut self.written_at_last_read, written) != written {
            self.writer.prepare(0);
        }
        self.assembler.is_between_frames().then_some(&mut self.reader)
    }

    #[inline(always)]
    pub fn publish_if_due(&mut self) {
        if self.reader.publish_if_due() {
            self.wake(Cause::Room);
        }
    }

    #[inline(never)]
    fn take_records(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        let Some(frames) = self.whole_frames() else { return self.take_any_records(inbox) };
        if !inbox.take_expected(frames) {
            return self.take_any_records(inbox);
        }
        self.publish_if_due();
        Ok(true)
    }

    #[inline(never)]
    fn take_any_records(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        for taken in 0..RECORDS_PER_POLL {
            match self.step(inbox)? {
                ReadOutcome::Empty => return Ok(taken > 0),
                ReadOutcome::Piece => {
                    let has_ended = self.assembler.take_rest_of_cell(&mut self.reader, inbox)?;
                    self.publish_if_due();
                    if has_ended && inbox.is_sated() {
                        break;
                    }
                }
                ReadOutcome::Frame if inbox.is_sated() => break,
                _ => {}
            }
        }
        Ok(true)
    }

    /// Takes in at least all that was in the rings when it was called. True if there was anything.
    #[inline(never)]
    pub fn drain(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        for taken in 0..RECORDS_PER_DRAIN {
            if let ReadOutcome::Empty = self.step(inbox)? {
                return Ok(taken > 0);
            }
            // More than the rings hold, so the rest has come since.
            if inbox.bytes_taken() > layout::FULL_LEN / 2 + CELL_LEN {
                break;
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn step(&mut self, inbox: &mut impl Inbox) -> Result<ReadOutcome> {
        let step = self.assembler.step(&mut self.reader, inbox)?;
        if let ReadOutcome::Switch(bulk_len, cell_len) = step {
            self.follow_switch(bulk_len as usize, cell_len as usize)?;
        } else {
            inbox.take_file(|offer| self.map_pool_file(offer));
            self.publish_if_due();
        }
        Ok(step)
    }

    #[cold]
    fn follow_switch(&mut self, bulk_len: usize, cell_len: usize) -> Result<()> {
        let fits = |len| self.side.other().bulk(len).filter(|bulk| bulk.at + bulk.len <= self.mapping.len());
        let bulk = fits(bulk_len).filter(|_| [0, CELL_LEN].contains(&cell_len) && fits(bulk_len + cell_len).is_some());
        let (cells, theirs) = (self.cold.bulk.cells.clone(), self.side.other() as usize);
        if cells.as_ref().is_some_and(|cells| cells.remove(theirs)) {
            self.mapping.word(self.side.cell_left_at()).store(1, Ordering::Relaxed);
        }
        self.reader.publish();
        self.wake(Cause::Room);
        match (self.cold.parked_reader.take(), bulk) {
            (Some(small), None) if bulk_len == 0 => self.reader = small,
            (None, Some(bulk)) => {
                self.mapping.reserve(bulk.at, bulk.len + cell_len).map_err(|error| {
                    Error::protocol(format_args!("it moved to a bulk ring that has no pages: {error}"))
                })?;
                if let Some(cells) = cells.as_ref().filter(|_| cell_len > 0) {
                    cells.add(theirs, bulk.at + bulk.len, false);
                }
                let reader = Reader::new(Mapped::new(&self.mapping, bulk).with_cells(&cells));
                self.cold.parked_reader = Some(std::mem::replace(&mut self.reader, reader));
            }
            _ => {
                return Err(Error::protocol(format_args!("its ring is corrupt, with a bulk ring of {bulk_len} bytes")));
            }
        }
        Ok(())
    }

    pub fn on_ready(&mut self, inbox: &mut impl Inbox) -> Result<bool, Fault> {
        // Reads to the end, because a hang-up is reported only once.
        let lost = match self.cold.descriptors.drain(&self.cold.socket) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(self.poll(inbox)?),
            last => last.err(),
        };
        self.drain(inbox)?;
        let last = last_frame::read(&self.mapping, self.side.other());
        if let Some((header, payload)) = last.filter(|(header, _)| header.is(Kind::Disconnect)) {
            inbox.frame(header, payload[..].into())?;
        }
        Err(Fault::Lost(lost))
    }

    /// The peer finds the frame when the control socket has closed, after all that is in the rings.
    pub fn send_last(&self, header: Header, payload: &[u8]) {
        last_frame::write(&self.mapping, self.side, header, payload);
    }

    #[inline]
    pub fn check_reader(&self) -> Result<()> {
        if self.writer.reader_lied() {
            return Err(Error::protocol("its ring is corrupt, with a position past what was written"));
        }
        Ok(())
    }

    pub fn progress_count(&self) -> u64 {
        let words = [self.side, self.side.other()].into_iter().flat_map(Side::progress_at);
        words.map(|at| self.mapping.word(at).load(Ordering::Relaxed)).fold(0, u64::wrapping_add)
    }

    pub fn is_narrow(&self) -> bool {
        self.cold.bulk.is_unavailable()
    }

    pub fn arm(&mut self, wants_room: bool) {
        self.cold.sleeper.announce(self.mapping.word(self.side.arm_word_at()), wants_room);
    }

    pub fn disarm(&mut self) {
        self.cold.sleeper.retract(self.mapping.word(self.side.arm_word_at()));
    }

    /// See [`Sleeper::waive`].
    pub fn waive_fences(&mut self, waives: bool) {
        self.cold.sleeper.waive(self.mapping.word(self.side.arm_word_at()), waives);
    }

    /// See [`Sleeper::take_debt`].
    pub fn take_barrier_debt(&mut self) -> bool {
        self.cold.sleeper.take_debt()
    }

    pub fn trim(&mut self, now: Duration) -> bool {
        if self.cold.bulk.keep_up(&mut self.writer, now) {
            self.wake(Cause::Records);
        }
        self.cold.bulk.is_held()
    }

    /// Fills the start of `room` from `address` in the peer's memory, and says how much it filled.
    ///
    /// 0 means that the peer no longer lends those bytes. An error means that no later read will work either.
    pub fn read_peer(&self, address: u64, room: Room<'_>) -> io::Result<usize> {
        let LocalPeer { pid, cookie, .. } = self.cold.peer;
        let len = cross_memory::read(pid, cookie, address, room)?;
        // So that a sender past its deadline sees that its bytes move.
        self.mapping.word(self.side.reads_at()).fetch_add(1, Ordering::Relaxed);
        // Pairs with the fence in `revoke`: if the read saw the buffer reused, this load sees the flag.
        fence(Ordering::SeqCst);
        let revoked = self.mapping.word(self.side.other().revoked_at()).load(Ordering::Relaxed) != 0;
        Ok(if revoked { 0 } else { len })
    }

    /// Withdraws every buffer that was lent to the peer.
    pub fn revoke(&self) {
        self.mapping.word(self.side.revoked_at()).store(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }
}
