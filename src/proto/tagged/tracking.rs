//! Sends that end only when their receiver says that it has taken them in.
//!
//! The last frame of such a send asks for that answer. Frames keep their order, so the answer is only a count.

use super::{
    Tagged,
    channel::{Landing, Outgoing},
};
use crate::{
    Error, Result,
    wire::{Control, Decline, Kind},
};

impl Tagged {
    /// All of a tracked frame has gone to `landing`. Answers that wait for the link are merged, so they cannot pile up.
    #[cold]
    pub(super) fn tell_of_arrival(&mut self, index: u32, landing: Landing) {
        let dropped = self.closing && landing == Landing::Nowhere;
        let outbox = &mut self.channels[index as usize].outbox;
        let can_merge =
            |last: &Outgoing| last.header.is(Kind::Arrived) && last.header.option() == dropped && last.progress == 0;
        let merged = if outbox.back().is_some_and(can_merge) { outbox.pop_back() } else { None };
        self.tell(index, Control::Arrived { count: merged.map_or(0, |last| last.header.arguments().0) + 1, dropped });
    }

    #[cold]
    pub(super) fn hear_of_arrivals(&mut self, index: u32, count: u64, dropped: bool) -> Result<()> {
        for _ in 0..count {
            let channel = &mut self.channels[index as usize];
            let id =
                channel.tracked.pop_front().ok_or_else(|| Error::protocol("it answered a frame that never asked"))?;
            let Some(slot) = self.ops.find(id).filter(|_| self.ops.is_pending(id)) else { continue };
            if channel.frame_of(slot).is_some() {
                // An RDMA link says that a frame has left only after the peer has read it. The send ends then.
                self.ops[slot].is_tracked = false;
            } else if dropped {
                self.fail(slot, self.declined(self.ops[slot].status, Decline::Closing));
            } else {
                self.ops.succeed(slot);
            }
        }
        Ok(())
    }
}
