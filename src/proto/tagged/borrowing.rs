//! Receiving shared buffers that their sender has [lent](super::lending).
//!
//! A receive that wants a [`SharedBuffer`] gets the loan itself. Any other copies it, a piece a round, and needs nothing
//! more of the sender for that.

use std::sync::Arc;

use super::{
    Tagged,
    matching::{Key, Want},
    ops::{Manner, Stage},
    unexpected::Payload,
};
use crate::{
    Error, Filter, Result, SharedBuffer, Source, Status, Tag,
    log::{first_time, log},
    memory::pool::{BorrowedFile, MOST_FILES},
    proto::quota::QUANTUM,
    wire::{Control, FileOffer, Kind, Loan, Rts, WholeFrames},
};

/// The files of one peer's pool, by number. One that could not be mapped is `None`.
pub(super) type BorrowedFiles = Vec<(u64, Option<Arc<BorrowedFile>>)>;

impl Tagged {
    pub(super) fn map_arrived(&mut self, index: u32, offer: FileOffer) -> Result<()> {
        let channel = &mut self.channels[index as usize];
        if !channel.terms.lends_buffers() || channel.borrowed.len() == MOST_FILES {
            return Err(Error::protocol("it offered a file of its pool that it may not"));
        }
        channel.borrowed.push((offer.number, None));
        self.offered_file = Some(offer);
        Ok(())
    }

    /// Follows [`map_arrived`](Self::map_arrived) before any other frame.
    #[cold]
    pub(super) fn file_mapped(&mut self, index: u32, file: Result<Arc<BorrowedFile>, String>) {
        let channel = &mut self.channels[index as usize];
        match file {
            Ok(file) => {
                let offered = channel.borrowed.last_mut().expect("its offer has arrived");
                offered.1 = Some(file);
                let answer = Control::Mapped(offered.0);
                self.tell(index, answer);
            }
            Err(why) if first_time(&why) => {
                log!(WARN, "the shared buffers of {} come by copy, as this process {why}", channel.peer);
            }
            Err(_) => {}
        }
    }

    pub(super) fn unmap_arrived(&mut self, index: u32, file: u64) {
        self.channels[index as usize].borrowed.retain(|&(number, _)| number != file);
    }

    pub(super) fn loan_arrived(&mut self, index: u32, tag: Tag, loan: Loan) -> Result<()> {
        let file = self.channels[index as usize].borrowed.iter().find(|&&(number, _)| number == loan.file);
        let buffer = match file.filter(|_| tag.may_be_lent()) {
            Some((_, Some(file))) => file.buffer(loan.offset, loan.len, loan.number),
            Some((_, None)) => {
                return self.rts_arrived(index, tag, Rts { len: loan.len, send: loan.number, ..Rts::default() });
            }
            None => None,
        };
        let buffer = buffer.ok_or_else(|| Error::protocol("it lent a buffer that is not in its pool"))?;
        let status = self.envelope_arrived(index, tag, 0, buffer.len())?;
        match self.match_posted(index, tag) {
            Some(slot) => self.deliver_loan(slot, status, buffer),
            None if self.closing => {}
            None => drop(self.keep_unexpected(status, Payload::Lent(buffer))),
        }
        self.refill_after(index, tag);
        Ok(())
    }

    /// As [`receive_directly`](Self::receive_directly), for a loan that is wanted in place.
    #[inline(always)]
    pub fn borrow_directly(
        &mut self,
        index: u32,
        frames: &mut impl WholeFrames,
        source: Source,
        filter: Filter,
    ) -> Option<(SharedBuffer, Status)> {
        let (peer, want) = (self.peer(index).id(), Want::new(None, filter));
        if source != Source::Any && source != Source::Peer(peer) {
            return None;
        }
        frames.take_first(
            #[inline(always)]
            |header, payload| {
                let (tag, channel) = (header.tag(), &self.channels[index as usize]);
                let is_wanted = header.is(Kind::Loan) && !tag.is_reserved() && want.accepts(Key::new(index, tag));
                let loan = Loan::decode(payload).filter(|_| is_wanted && channel.account.covers(0))?;
                let (_, file) = channel.borrowed.iter().find(|&&(number, _)| number == loan.file)?;
                let buffer = file.as_ref()?.buffer(loan.offset, loan.len, loan.number)?;
                let status = self.envelope_arrived(index, tag, 0, buffer.len()).ok()?;
                self.refill_after(index, tag);
                Some((buffer, status))
            },
        )
    }

    pub(super) fn deliver_loan(&mut self, slot: u32, status: Status, loan: SharedBuffer) {
        match self.ops[slot].manner {
            Manner::NewShared => {
                self.ops[slot].buffer = loan.into_buffer();
                return self.finish_receive(slot, status);
            }
            manner if manner.allocates() => self.make_buffer(slot, status),
            _ => {}
        }
        let op = &mut self.ops[slot];
        (op.stage, op.status, op.moved, op.scanned) = (Stage::Copying, status, 0, 0);
        op.goal = status.len.min(op.buffer.len());
        self.copy_piece(slot, loan);
    }

    /// Goes on with the copies that take more than one round. They take turns. True if there was any.
    #[inline]
    pub fn copy_loans(&mut self) -> bool {
        let quota = self.copied.quota();
        let has_any = !self.copying.is_empty();
        while !self.copied.has_spent(quota)
            && let Some((slot, loan)) = self.copying.pop_front()
        {
            self.copy_piece(slot, loan);
        }
        has_any
    }

    #[inline(never)]
    fn copy_piece(&mut self, slot: u32, loan: SharedBuffer) {
        let op = &mut self.ops[slot];
        let (status, piece) = (op.status, loan.span().part(op.moved, QUANTUM.min(op.goal - op.moved)));
        op.buffer.write(op.moved, piece);
        op.moved += piece.len();
        self.copied.add(piece.len());
        if op.moved == op.goal {
            self.finish_receive(slot, status);
        } else {
            self.copying.push_back((slot, loan));
        }
        // So that the next round flushes, and comes back here.
        if !self.copying.is_empty() {
            self.mark_pending(status.peer.index);
        }
    }

    /// A copy outlives its sender. This fails those from a peer that has ended.
    pub fn stop_copying(&mut self, index: u32) {
        let Some(ending) = self.peer(index).ending().cloned() else { return };
        self.copying.retain(|&(slot, _)| {
            let is_stopped = self.ops[slot].status.peer.index == index;
            if is_stopped {
                self.ops.fail(slot, ending.clone());
            }
            !is_stopped
        });
    }
}
