//! The commonest cases, on paths of their own: a short message that can leave at once, and a whole one that the oldest
//! receive wants and has room for.
//!
//! These paths cannot fail, so they need few registers. If they decline, they have changed nothing.

use super::{
    Tagged,
    credit::cost,
    matching::{Key, Want},
};
use crate::{
    Filter, PeerId, Source, Status, Tag,
    buffer::Room,
    wire::{Header, Kind, WHOLE_FRAME, WholeFrames},
};

impl Tagged {
    /// True if it took any.
    #[inline(always)]
    pub(super) fn take_expected(&mut self, index: u32, frames: &mut impl WholeFrames) -> bool {
        if self.channels[index as usize].terms.checksum || !self.posted.is_plain_queue() {
            return false;
        }
        // One loop for both kinds of owner would run out of registers.
        match self.posted.oldest().map(|slot| self.ops.is_queued(slot)) {
            Some(true) => self.take_run::<true>(index, frames),
            Some(false) => self.take_run::<false>(index, frames),
            None => false,
        }
    }

    #[inline(always)]
    fn take_run<const IS_QUEUED: bool>(&mut self, index: u32, frames: &mut impl WholeFrames) -> bool {
        let channel = &mut self.channels[index as usize];
        let (peer, account, posted) =
            (PeerId { index, serial: channel.serial }, &mut channel.account, &mut self.posted);
        let (mut receives, mut count, mut bytes, mut spent) = (self.ops.plain_receives(), 0, 0, 0);
        frames.take_while(
            #[inline(always)]
            |header, payload| {
                let status = Status { peer, tag: header.tag(), len: payload.len() };
                let is_taken = header.is_users_eager()
                    && account.covers(status.len)
                    && posted.take_oldest_if(
                        Key::new(index, status.tag),
                        #[inline(always)]
                        |slot| receives.fill::<IS_QUEUED>(slot, status, payload),
                    );
                if is_taken {
                    account.spend(status.len);
                    (count, bytes, spent) = (count + 1, bytes + status.len, spent + cost(status.len));
                }
                is_taken
            },
        );
        if count > 0 {
            self.book_arrivals(index, count, bytes, spent);
        }
        count > 0
    }

    /// Whether no receive and no message waits, and nothing is due.
    #[inline(always)]
    pub fn is_at_rest(&self) -> bool {
        self.posted.is_empty() && self.unexpected.is_empty() && !self.has_pending()
    }

    /// A receive that takes the first frame or nothing. The protocol must be [at rest](Self::is_at_rest).
    #[inline(always)]
    pub fn receive_directly(
        &mut self,
        index: u32,
        frames: &mut impl WholeFrames,
        source: Source,
        filter: Filter,
        room: Room<'_>,
    ) -> Option<Status> {
        let channel = self.channels.get_mut(index as usize).filter(|channel| !channel.terms.checksum)?;
        let (peer, want) = (PeerId { index, serial: channel.serial }, Want::new(None, filter));
        if source != Source::Any && source != Source::Peer(peer) {
            return None;
        }
        let status = frames.take_first(
            #[inline(always)]
            |header, payload| {
                let status = Status { peer, tag: header.tag(), len: payload.len() };
                let is_wanted = header.is_users_eager() && want.accepts(Key::new(index, status.tag));
                (is_wanted && status.len <= room.len() && channel.account.covers(status.len)).then(|| {
                    room.fill(payload);
                    status
                })
            },
        )?;
        channel.account.spend(status.len);
        self.book_arrivals(index, 1, status.len, cost(status.len));
        Some(status)
    }

    /// True if the message could go, and `write` has put it in the link.
    #[inline(always)]
    pub fn send_directly(&mut self, peer: PeerId, tag: Tag, len: usize, write: impl FnOnce(Header) -> bool) -> bool {
        let Some(channel) = self.channels.get_mut(peer.index as usize) else { return false };
        let is_plain = channel.serial == peer.serial && !channel.terms.checksum && len <= WHOLE_FRAME;
        let is_next = !tag.is_reserved() && channel.is_clear();
        let is_sent =
            is_plain && is_next && channel.allowance.covers(len) && write(Header::envelope(Kind::Eager, len, tag));
        if is_sent {
            channel.envelope_left(tag, len, len);
        }
        is_sent
    }

    #[inline(always)]
    fn book_arrivals(&mut self, index: u32, count: usize, bytes: usize, spent: usize) {
        let channel = &mut self.channels[index as usize];
        channel.peer.0.traffic.messages_received.add(count);
        channel.peer.0.traffic.bytes_received.add(bytes);
        channel.account.release(spent, &self.budget);
        self.copied.add(bytes);
        self.refill_if_low(index);
    }
}
