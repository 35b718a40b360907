//! The frame that is arriving: in packets, or as advertised chunks that are read straight into the user's buffer.

use std::collections::VecDeque;

use super::{
    connection::Connection,
    outbound::CHUNKS_IN_FLIGHT,
    packet::{Kind, RemoteBuffer},
    rails::{Rail, Rails},
};
use crate::{
    Error, Result,
    buffer::Span,
    memory::Pin,
    sys::verbs::{Access, abi},
    wire::{self, Header, Inbox},
};

struct Read {
    rail: Rail,
    /// It is over when that connection has completed this many requests.
    ticket: u64,
    len: usize,
    _pin: Pin,
}

#[derive(Default)]
pub struct Inbound {
    len: usize,
    /// Bytes of the payload that the inbox has.
    offset: usize,
    /// Bytes that the peer has advertised, whether they wait or are being read.
    advertised: usize,
    waiting: VecDeque<(RemoteBuffer, Rail)>,
    reads: VecDeque<Read>,
    /// The rest comes in packets, and advertisements that were already on their way are void.
    declined: bool,
    room_is_fixed: bool,
}

impl Inbound {
    pub fn first(&mut self, packet: Span<'_>, inbox: &mut impl Inbox) -> Result<()> {
        let header = packet.part(0, Header::LEN).to_array().filter(|_| self.offset == self.len);
        let header = Header::from_bytes(&header.ok_or_else(|| Error::protocol("a frame that is cut short"))?);
        let piece = packet.part(Header::LEN, usize::MAX);
        if piece.len() > header.len() {
            return Err(Error::protocol("a packet longer than its frame"));
        }
        (self.len, self.offset, self.declined) = (header.len(), piece.len(), false);
        // The room for an eager payload moves if a receive matches it on the way, so the NIC must not aim at it.
        self.room_is_fixed = header.is(wire::Kind::Data);
        inbox.frame(header, piece)
    }

    pub fn more(&mut self, piece: Span<'_>, inbox: &mut impl Inbox) -> Result<()> {
        if self.advertised > 0 || !(1..=self.len - self.offset).contains(&piece.len()) {
            return Err(Error::protocol("a packet outside any frame"));
        }
        self.offset += piece.len();
        inbox.more(piece)
    }

    pub fn queue_read(
        &mut self,
        remote: Option<RemoteBuffer>,
        rail: Rail,
        rails: usize,
        max_read: usize,
    ) -> Result<()> {
        if self.declined {
            return Ok(());
        }
        let most = max_read.min(self.len - self.offset - self.advertised);
        let remote = remote.filter(|remote| (1..=most).contains(&(remote.len as usize)));
        let remote = remote.filter(|_| self.waiting.len() + self.reads.len() < CHUNKS_IN_FLIGHT * rails);
        let remote = remote.filter(|_| (rail as usize) < rails);
        let remote = remote.ok_or_else(|| Error::protocol("an advertised chunk out of range"))?;
        self.advertised += remote.len as usize;
        self.waiting.push_back((remote, rail));
        Ok(())
    }

    pub fn is_reading(&self) -> bool {
        self.advertised > 0
    }

    /// Finishes the reads that are over, and starts those that wait. Says whether anything happened.
    pub fn advance(&mut self, rails: &mut Rails, inbox: &mut impl Inbox) -> Result<bool> {
        Ok(self.finish_reads(rails, inbox)? | self.start_reads(rails, inbox))
    }

    fn finish_reads(&mut self, rails: &mut Rails, inbox: &mut impl Inbox) -> Result<bool> {
        let count = self.reads.iter().take_while(|read| read.ticket <= rails.get(read.rail).completed).count();
        let connection = &mut rails.first;
        let bytes: usize = self.reads.iter().take(count).map(|read| read.len).sum();
        // The answer goes first: once the receive completes, this side may make no call for a long time.
        if count == 0 || !connection.stage(Kind::ReadDone, &((self.offset + bytes) as u32).to_le_bytes()) {
            return Ok(false);
        }
        connection.post();
        self.reads.drain(..count);
        (self.offset, self.advertised) = (self.offset + bytes, self.advertised - bytes);
        inbox.filled(bytes).map(|()| true)
    }

    fn start_reads(&mut self, rails: &mut Rails, inbox: &mut impl Inbox) -> bool {
        let mut started = false;
        while let Some(&(remote, rail)) = self.waiting.front().filter(|&&(_, rail)| rails.get(rail).can_post()) {
            let connection = rails.get(rail);
            let (ahead, len): (usize, _) = (self.reads.iter().map(|read| read.len).sum(), remote.len as usize);
            let room = inbox.room().filter(|room| self.room_is_fixed && room.len() >= ahead + len);
            // SAFETY: the range is inside the room, and nothing is read through the span.
            let place = room.map(|room| unsafe { Span::new(room.as_ptr().add(ahead), len) });
            // SAFETY: the inbox's room stays the user's buffer until it is filled, or the link is dropped.
            let pin = place.and_then(|place| unsafe { connection.nic.registrar.any(place, Access::LOCAL_WRITE) });
            let (Some(place), Some(pin)) = (place, pin) else {
                return self.decline(&mut rails.first) | started;
            };
            let key = pin.registration.local_key;
            // SAFETY: as above, and the pin is kept with the read.
            let Some(ticket) = (unsafe { connection.stage_one_sided(abi::WR_RDMA_READ, place.as_ptr(), key, remote) })
            else {
                break;
            };
            connection.post();
            self.waiting.pop_front();
            self.reads.push_back(Read { rail, ticket, len, _pin: pin });
            started = true;
        }
        started
    }

    /// Asks for the rest in packets, unless a read in flight may yet free locked memory or lead to more room.
    fn decline(&mut self, connection: &mut Connection) -> bool {
        self.declined =
            self.reads.is_empty() && connection.stage(Kind::ReadDeclined, &(self.offset as u32).to_le_bytes());
        if self.declined {
            self.waiting.clear();
            self.advertised = 0;
        }
        self.declined
    }
}
