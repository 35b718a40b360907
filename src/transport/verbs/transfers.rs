//! Puts and gets that the NIC does alone, in memory that the peer has registered.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use super::{
    VerbsLink,
    connection::{Connection, Sequence},
    outbound::CHUNKS_IN_FLIGHT,
    packet::{PACKET, RemoteBuffer},
    timings::{SHORTEST_REGISTERED, Strategy, Timings, Trial},
};
use crate::{
    buffer::{Buffer, Span},
    log::Size,
    memory::Pin,
    sys::verbs::{Access, abi, locked_memory_limit},
    wire::Interruption,
};

/// Until a link has timings, a transfer's memory is registered from this length on.
const FIRST_GUESS: usize = 64 << 10;

/// The far end of a transfer. It must have been checked, because a NIC that refuses an access breaks the link.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub address: u64,
    pub key: u32,
    pub writes: bool,
}

struct Piece {
    /// It is over when the connection has completed this many requests.
    ticket: u64,
    pin: Option<Pin>,
    is_last: bool,
    /// Where it starts in its transfer.
    offset: usize,
    /// The sequence numbers of its packets, if it writes.
    writes: Option<Range<u64>>,
}

/// The transfers of a link that has broken. A put must not be made twice, as its target may have changed the bytes since.
pub(crate) struct InDoubt {
    done: u64,
    sequence: Sequence,
    /// The pieces of puts that had not completed, oldest first, with no pins.
    pieces: Vec<Piece>,
    /// How much had been posted of a put that had more.
    offset: usize,
}

impl InDoubt {
    /// `expected` is the number of the next packet that the peer's NIC would have taken.
    pub fn resolve(&self, expected: Option<u32>) -> Interruption {
        let (mut done, unknown) = (self.done, 0);
        for Piece { is_last, offset, writes, .. } in &self.pieces {
            let Some((executed, packets)) = expected.and_then(|it| self.sequence.executed(it)).zip(writes.clone())
            else {
                let ends = self.pieces.iter().filter(|piece| piece.is_last).count() as u64;
                return Interruption { done, written: 0, unknown: done + ends + u64::from(self.offset > 0) };
            };
            if executed < packets.end {
                let written = offset + executed.saturating_sub(packets.start) as usize * self.sequence.mtu;
                return Interruption { done, written, unknown };
            }
            done += u64::from(*is_last);
        }
        Interruption { done, written: self.offset, unknown }
    }
}

pub(super) struct Transfers {
    waiting: VecDeque<(Transfer, Buffer)>,
    /// How much of the first that waits has been posted.
    offset: usize,
    /// Whether copying that one is quicker, or registering it has failed.
    must_copy: bool,
    pieces: VecDeque<Piece>,
    begun: u64,
    done: u64,
    timings: Timings,
    /// The oldest transfer, if it is being timed.
    trial: Option<Trial>,
}

impl Transfers {
    pub fn new() -> Self {
        let (waiting, offset, must_copy, pieces, begun, done, trial) = Default::default();
        Self { waiting, offset, must_copy, pieces, begun, done, timings: Timings::new(FIRST_GUESS), trial }
    }

    pub fn is_busy(&self) -> bool {
        self.done < self.begun
    }

    pub fn advance(&mut self, connection: &mut Connection, chunk: usize) {
        while let Some(piece) = self.pieces.front().filter(|piece| piece.ticket <= connection.completed) {
            self.done += u64::from(piece.is_last);
            self.trial.take_if(|_| piece.is_last).into_iter().for_each(|trial| self.timings.end(trial));
            self.pieces.pop_front();
        }
        while self.post_piece(connection, chunk).is_some() {}
        connection.post();
    }

    fn post_piece(&mut self, connection: &mut Connection, chunk: usize) -> Option<()> {
        let (far, buffer) = self.waiting.front().filter(|_| connection.can_post())?;
        let (opcode, access) = if far.writes {
            (abi::WR_RDMA_WRITE, Access::LOCAL_READ)
        } else {
            (abi::WR_RDMA_READ, Access::LOCAL_WRITE)
        };
        let mut near = buffer.span_at(self.offset, chunk);
        let registrar = &connection.nic.registrar;
        // A transfer that is being copied has been looked up already.
        let mut pin = (near.len() > PACKET && !self.must_copy).then(|| registrar.resident(near)).flatten();
        if pin.is_none() && self.offset == 0 && buffer.len() >= SHORTEST_REGISTERED {
            let trial = self.pieces.is_empty().then(|| self.timings.begin(buffer.len()));
            self.must_copy = trial.map_or_else(|| self.timings.best(buffer.len()), |trial| trial.way) == Strategy::Copy;
            self.trial = trial.or(self.trial);
        }
        if pin.is_none() && near.len() >= SHORTEST_REGISTERED && !self.must_copy {
            let pinned = self.pieces.iter().filter(|piece| piece.pin.is_some()).count();
            // SAFETY: the buffer is lent until the transfer is done or the link is dropped, and the pin goes by then.
            pin = (pinned < CHUNKS_IN_FLIGHT).then(|| unsafe { registrar.transient(near, access.brief()) })?;
            // A piece that ends frees locked memory.
            if pin.is_none() && pinned > 0 {
                return None;
            }
            self.must_copy = pin.is_none();
        }
        if pin.is_none() {
            near = near.part(0, PACKET);
        }
        let remote = RemoteBuffer {
            address: far.address.wrapping_add(self.offset as u64),
            key: far.key,
            len: near.len() as u32,
        };
        let (offset, writes, first_packet) = (self.offset, far.writes, connection.sequence.posted);
        // SAFETY: as above, and the pin is kept with the piece.
        let ticket = unsafe {
            match &pin {
                Some(pin) => connection.stage_one_sided(opcode, near.as_ptr(), pin.registration.local_key, remote),
                None => connection.stage_one_sided_copy(opcode, near.as_ptr().cast_mut(), remote),
            }
        }?;
        if pin.is_some() {
            connection.post(); // The NIC starts on this piece while we register the next.
        }
        self.offset += near.len();
        let is_last = self.offset == buffer.len();
        let writes = writes.then_some(first_packet..connection.sequence.posted);
        self.pieces.push_back(Piece { ticket, pin, is_last, offset, writes });
        if is_last {
            self.waiting.pop_front();
            (self.offset, self.must_copy) = (0, false);
        }
        Some(())
    }
}

/// A region's registrations, one for each device.
#[derive(Default)]
pub(crate) struct Exposure(Vec<Pin>);

impl VerbsLink {
    /// Starts a put from `buffer` or a get into it. That is done when [`transferred`](Self::transferred) reaches the result.
    ///
    /// The buffer is in one part, and not empty.
    pub fn transfer(&mut self, far: Transfer, buffer: Buffer) -> u64 {
        self.transfers.waiting.push_back((far, buffer));
        self.transfers.begun += 1;
        // Only `flush` retires pieces, so that whoever waits for them is in a round when they end.
        while self.transfers.post_piece(&mut self.rails.first, self.chunk).is_some() {}
        self.rails.first.post();
        self.transfers.begun
    }

    /// Whether the NIC would have a short transfer before [`transfer`](Self::transfer) returns.
    pub fn can_transfer_at_once(&self) -> bool {
        self.transfers.waiting.is_empty() && self.rails.first.can_post()
    }

    pub fn transferred(&self) -> u64 {
        self.transfers.done
    }

    /// For a link that has been [stopped](Self::stop). Puts and gets are never under way together, and a get is simply
    /// made again.
    pub fn transfers_in_doubt(&mut self) -> InDoubt {
        self.transfers.advance(&mut self.rails.first, self.chunk);
        let Transfers { waiting, offset, pieces, done, .. } = &mut self.transfers;
        let pieces = pieces.drain(..).filter(|piece| piece.writes.is_some()).map(|piece| Piece { pin: None, ..piece });
        let offset = if waiting.front().is_some_and(|(far, _)| far.writes) { *offset } else { 0 };
        InDoubt { done: *done, sequence: self.rails.first.sequence, pieces: pieces.collect(), offset }
    }

    /// The key with which this link's peer reaches `memory`. An error is worded to follow this process's name.
    ///
    /// # Safety
    /// The memory must be fit for the access, and the same in each call, for as long as the exposure lasts.
    pub unsafe fn expose(&self, exposure: &mut Exposure, memory: Span<'_>, is_writable: bool) -> Result<u32, String> {
        let device = self.rails.first.nic.device();
        if let Some(pin) = exposure.0.iter().find(|pin| Arc::ptr_eq(&pin.registration.device, device)) {
            return Ok(pin.registration.remote_key);
        }
        let access = if is_writable { Access::ALL } else { Access::REMOTE_READ };
        // SAFETY: by this function's contract.
        let pin = unsafe { self.rails.first.nic.registrar.transient(memory, access) }.ok_or_else(|| {
            let (size, limit) = (Size(memory.len() as u64), locked_memory_limit());
            if !device.library.fork_keeps_pages() {
                return "registers none of its program's memory, as a forked child would lose those pages here".into();
            } else if limit == usize::MAX {
                return format!("cannot register {size} with {}", device.name);
            }
            let limit = Size(limit as u64);
            format!(
                "cannot register {size} with {}. Regions and transfers share half of its RLIMIT_MEMLOCK of {limit}: \
                 raise `ulimit -l`, or give it CAP_IPC_LOCK",
                device.name
            )
        })?;
        let key = pin.registration.remote_key;
        exposure.0.push(pin);
        Ok(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peers_sequence_number_says_to_the_packet_how_far_puts_have_come() {
        const FIRST: u32 = (1 << 24) - 12;
        let piece = |packets, offset, is_last| Piece { ticket: 0, pin: None, is_last, offset, writes: Some(packets) };
        // The end of the eighth put, a send, all of the ninth, and the start of the tenth. The numbers wrap on the way.
        let pieces = vec![piece(10..13, 5000, true), piece(14..15, 0, true), piece(15..17, 0, false)];
        let sequence = Sequence { mtu: 1024, first: FIRST, posted: 17, completed: 10 };
        let in_doubt = InDoubt { done: 7, sequence, pieces, offset: 2048 };
        let after = |packets: Option<u32>| {
            let Interruption { done, written, unknown } = in_doubt.resolve(packets.map(|it| (FIRST + it) % (1 << 24)));
            (done, written, unknown)
        };
        let known = [(7, 5000), (7, 6024), (7, 7048), (8, 0), (8, 0), (9, 0), (9, 1024), (9, 2048)];
        assert_eq!(
            Vec::from_iter((10..=17).map(|it| after(Some(it)))),
            known.map(|(done, written)| (done, written, 0))
        );
        assert_eq!([None, Some(0), Some(9), Some(18)].map(after), [(7, 0, 10); 4]);
    }
}
