//! Ending a run of plain receives with no call and no allocation, so that the run stays in registers.

use super::{Completions, Ending, Manner, Notify, Op, Ops, Stage};
use crate::{Status, buffer::Span, proto::tagged::fifo::Fifo, stats::Stats};

impl Ops {
    /// Whether the operation will have a completion.
    #[inline(always)]
    pub(in crate::proto::tagged) fn is_queued(&self, slot: u32) -> bool {
        self[slot].notify == Notify::Queue
    }

    #[inline(always)]
    pub(in crate::proto::tagged) fn plain_receives(&mut self) -> PlainReceives<'_> {
        let Self { table, first_vacant, completions, listed, has_listed_news, stats, .. } = self;
        PlainReceives { table, first_vacant, completions, listed, has_listed_news, stats }
    }
}

/// The table, for a run of receives that end at once.
pub(in crate::proto::tagged) struct PlainReceives<'a> {
    table: &'a mut [Op],
    first_vacant: &'a mut u32,
    completions: &'a mut Completions,
    listed: &'a mut Fifo<u64>,
    has_listed_news: &'a mut bool,
    stats: &'a Stats,
}

impl PlainReceives<'_> {
    /// Gives a receive its whole payload and ends it, as [`Ops::finish`] would. False, with nothing done, if that is
    /// not simple, or if the receive `IS_QUEUED` and has no completion, or the reverse.
    #[inline(always)]
    pub fn fill<const IS_QUEUED: bool>(&mut self, slot: u32, status: Status, payload: Span<'_>) -> bool {
        let Some(op) = self.table.get_mut(slot as usize) else { return false };
        let can_end = match IS_QUEUED {
            true => op.notify == Notify::Queue && !self.completions.is_full(),
            false => op.notify == Notify::Keep || (op.notify == Notify::List && !self.listed.is_full()),
        };
        if !can_end || op.manner != Manner::Plain {
            return false;
        }
        // A queued operation is vacated here, and must own nothing.
        let Some(room) = op.buffer.plain_room(payload.len(), !IS_QUEUED) else { return false };
        if IS_QUEUED {
            self.completions.push_within(Ending {
                context: op.context,
                label: op.label,
                id: op.tenancy.id(slot),
                status,
            });
            op.stage = op.tenancy.end(slot, self.first_vacant);
        } else {
            (op.stage, op.status) = (Stage::Finished, status);
            if op.notify == Notify::List {
                self.listed.push_within(op.tenancy.id(slot));
                *self.has_listed_news = true;
            }
        }
        self.stats.operation_ended(slot);
        room.fill(payload);
        true
    }
}
