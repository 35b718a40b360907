//! Sending shared buffers: as *loans* to a peer that can map the pool, and else as any other message.
//!
//! A loan costs an envelope, and its send ends once that is in the ring. A receiver that could not map the file treats the
//! loan as an RTS. Its answer then *reopens* the send, which from there on is a rendezvous that nobody waits for.

use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::{
    OpId, Owner, Tagged,
    channel::Channel,
    ops::{Manner, Stage},
};
use crate::{
    Peer, SharedBuffer, Status, Tag,
    buffer::{Room, Span},
    memory::pool::{Arena, BufferPool},
    wire::{Control, FileOffer, Header, Loan, Sent, Sink},
};

/// An endpoint's two pools.
#[derive(Clone)]
pub(crate) struct BufferPools {
    pub shared: Arc<BufferPool>,
    /// For receives that allocate a [`SharedBuffer`].
    pub warm: Arc<BufferPool>,
}

impl BufferPools {
    /// The links must have ended.
    pub fn close(&self) {
        self.shared.close();
        self.warm.close();
    }
}

/// What one peer has been given of the pool. The pool itself keeps the loans.
#[derive(Default)]
pub(super) struct Lending {
    files: Vec<OfferedFile>,
    /// The sends that were reopened, by their loans' numbers. A peer that has any gets no further loan.
    reopened: HashMap<u64, OpId>,
}

struct OfferedFile {
    number: u64,
    arena: Weak<Arena>,
    /// Whether the peer has said that it could map the file.
    is_mapped: bool,
}

impl Lending {
    #[inline]
    fn offer_of(&self, file: u64) -> Option<&OfferedFile> {
        self.files.iter().find(|offered| offered.number == file)
    }
}

/// What became of an attempt to lend a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lent {
    Done,
    /// The link has no room.
    Blocked,
    /// The peer has not been given the buffer's file.
    Unmapped,
    /// It must be copied.
    Impossible,
}

impl Tagged {
    /// Lends a buffer, if it has credit and is next. It makes no operation.
    #[inline]
    pub fn attempt_loan(&mut self, link: &mut impl Sink, index: u32, tag: Tag, buffer: &SharedBuffer) -> bool {
        let channel = &self.channels[index as usize];
        channel.is_clear() && channel.has_envelope_for(tag) && self.lend(link, index, tag, buffer) == Lent::Done
    }

    /// A copy of the library's own payload in the pool, if that can be had at once and might be lent to this peer.
    ///
    /// A reader can reach all of a file, and the program has not asked to share any. So the peer must be of its own user.
    pub fn stage(&mut self, index: u32, payload: Span<'_>) -> Option<SharedBuffer> {
        let pools = self.buffers.as_ref().filter(|_| self.may_stage_for(index))?;
        let mut copy = pools.shared.take_spare(payload.len())?;
        self.stager.copy(Room::from(&mut copy[..]), payload);
        self.copied.add(payload.len());
        Some(copy.freeze())
    }

    fn may_stage_for(&self, index: u32) -> bool {
        let Channel { terms, peer, .. } = &self.channels[index as usize];
        terms.lends_buffers() && terms.is_own_user && peer.ending().is_none()
    }

    /// As [`attempt_loan`](Self::attempt_loan), for such a copy. The peer must be known to have mapped its file, so that
    /// it needs nothing more of this side. Till then this only offers it the file.
    pub fn attempt_staged(&mut self, link: &mut impl Sink, index: u32, tag: Tag, copy: &SharedBuffer) -> bool {
        let pool = self.buffers.as_ref().filter(|_| self.may_stage_for(index)).map(|pools| &pools.shared);
        let Some(file) = pool.and_then(|pool| pool.slot_of(copy)?.arena().file()) else { return false };
        match self.channels[index as usize].lending.as_ref().and_then(|lending| lending.offer_of(file.number)) {
            Some(offered) => offered.is_mapped && self.attempt_loan(link, index, tag, copy),
            None => {
                self.offer_file_of(link, index, copy);
                false
            }
        }
    }

    /// The channel has an envelope, and nothing in its outbox.
    #[inline]
    fn lend(&mut self, link: &mut impl Sink, index: u32, tag: Tag, buffer: &SharedBuffer) -> Lent {
        let channel = &mut self.channels[index as usize];
        let Some(pool) = self.buffers.as_ref().map(|pools| &pools.shared) else { return Lent::Impossible };
        let slot = pool.slot_of(buffer).filter(|_| channel.terms.lends_buffers() && tag.may_be_lent());
        let Some((slot, file)) = slot.and_then(|slot| Some((slot, slot.arena().file()?.number))) else {
            return Lent::Impossible;
        };
        match &channel.lending {
            Some(lending) if !lending.reopened.is_empty() => return Lent::Impossible,
            Some(lending) if lending.offer_of(file).is_some() => {}
            _ => return Lent::Unmapped,
        }
        let Some(number) = pool.lend(index, buffer) else { return Lent::Impossible };
        let (header, body) = Loan { len: buffer.len() as u64, number, file, offset: slot.offset() as u64 }.encode(tag);
        if link.send(header, body[..].into(), &mut 0) == Sent::Blocked {
            pool.recall(index, number);
            return Lent::Blocked;
        }
        channel.envelope_left(tag, 0, buffer.len());
        Lent::Done
    }

    /// Tries the queued send that is next. False if the link is blocked. If it must be copied, it becomes a plain send.
    #[inline(never)]
    pub(super) fn launch_loan(&mut self, link: &mut impl Sink, index: u32, slot: u32) -> bool {
        let op = &self.ops[slot];
        let buffer = op.buffer.keeper().cloned().and_then(SharedBuffer::of_keeper).expect("its buffer is a shared one");
        match self.lend(link, index, op.status.tag, &buffer) {
            Lent::Done => {
                let channel = &mut self.channels[index as usize];
                channel.dequeue(&mut self.links, slot);
                channel.launched = channel.launched.saturating_add(Header::LEN);
                self.ops.succeed(slot);
            }
            Lent::Blocked => return false,
            Lent::Unmapped if self.offer_file_of(link, index, &buffer).is_some() => {}
            Lent::Unmapped | Lent::Impossible => self.ops[slot].manner = Manner::Plain,
        }
        true
    }

    #[cold]
    fn offer_file_of(&mut self, link: &mut impl Sink, index: u32, buffer: &SharedBuffer) -> Option<()> {
        let pool = self.buffers.as_ref()?.shared.clone();
        let arena = pool.slot_of(buffer)?.arena();
        let (number, (inode, returns)) = (arena.file()?.number, link.pass_file(arena.file()?)?);
        // So that the peer never has more files than a pool may.
        self.withdraw_closed_files_from(index);
        let channel = &mut self.channels[index as usize];
        if channel.lending.is_none() {
            pool.add_reader(channel.peer.clone(), returns);
        }
        let offered = OfferedFile { number, arena: Arc::downgrade(arena), is_mapped: false };
        channel.lending.get_or_insert_default().files.push(offered);
        self.tell(index, Control::Map(FileOffer { number, inode, len: arena.len() as u64 }));
        Some(())
    }

    pub(super) fn mapped_arrived(&mut self, index: u32, number: u64) {
        let files = self.channels[index as usize].lending.iter_mut().flat_map(|lending| &mut lending.files);
        files.for_each(|file| file.is_mapped |= file.number == number);
    }

    /// Has readers unmap the files that the pool has closed.
    pub fn withdraw_closed_files(&mut self) {
        let readers = self.buffers.as_ref().map(|pools| pools.shared.readers_to_tell());
        readers.into_iter().flatten().for_each(|index| self.withdraw_closed_files_from(index));
    }

    fn withdraw_closed_files_from(&mut self, index: u32) {
        let Some(lending) = &mut self.channels[index as usize].lending else { return };
        let closed: Vec<_> = lending.files.extract_if(.., |file| file.arena.strong_count() == 0).collect();
        closed.into_iter().for_each(|file| self.tell(index, Control::Unmap(file.number)));
    }

    /// The peer has rung its doorbell, as it does when it drops a buffer for which somebody waits.
    pub fn collect_returns(&mut self, index: u32) {
        self.lenders_pool(index).inspect(|pool| pool.collect_from(index));
    }

    /// The pool, if it has lent anything to this peer.
    pub(super) fn lenders_pool(&self, index: u32) -> Option<&BufferPool> {
        self.channels[index as usize].lending.as_ref().and(self.buffers.as_ref()).map(|pools| &*pools.shared)
    }

    /// The send that an answer names. A loan's number is below every operation's id.
    #[inline]
    pub(super) fn send_named(&mut self, index: u32, send: u64) -> u64 {
        if send >> 32 == 0 { self.reopen(index, send).map_or(send, OpId::to_bits) } else { send }
    }

    #[cold]
    fn reopen(&mut self, index: u32, loan: u64) -> Option<OpId> {
        if let Some(&id) = self.channels[index as usize].lending.as_ref()?.reopened.get(&loan) {
            return Some(id);
        }
        let buffer = self.lenders_pool(index)?.recall(index, loan)?;
        let status = Status { peer: self.peer(index).id(), tag: Tag::new(0), len: buffer.len() };
        let slot = self.ops.begin(Stage::AwaitingCts, status, Owner::NOBODY);
        self.ops[slot].buffer = buffer.into_buffer();
        self.ops[slot].is_tracked = false;
        let (channel, id) = (&mut self.channels[index as usize], self.ops.id(slot));
        channel.awaiting_cts.push(&mut self.links, slot);
        channel.lending.as_mut()?.reopened.insert(loan, id);
        Some(id)
    }

    /// The bytes of the pool that each peer keeps in use, by holding them or by not having received them. Most first.
    pub fn holders(&self) -> Vec<(Peer, u64)> {
        let mut held = Vec::from_iter(self.channels.iter().map(|channel| channel.peer.0.traffic.bytes_lent.get()));
        for op in self.ops.pending(|op| op.is_send()).into_iter().map(|slot| &self.ops[slot]) {
            let buffer = op.buffer.keeper().cloned().and_then(SharedBuffer::of_keeper);
            if buffer.zip(self.buffers.as_ref()).is_some_and(|(it, pools)| pools.shared.slot_of(&it).is_some()) {
                held[op.status.peer.index as usize] += op.status.len as u64;
            }
        }
        let holders = self.channels.iter().zip(held).filter(|&(_, bytes)| bytes > 0);
        let mut holders = Vec::from_iter(holders.map(|(channel, bytes)| (channel.peer.clone(), bytes)));
        holders.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
        holders
    }
}
