//! The deadlines of calls and collectives that nobody waits for.

use crate::{
    connect::{Command, Common},
    proto::{OpId, Ops},
    sys::Moment,
};
use std::{cmp::Reverse, collections::BinaryHeap};

/// The connection manager rings an alarm at the earliest, so a round reads no clock for them.
#[derive(Default)]
pub(super) struct Deadlines {
    /// With the bits of the operations' ids. Those that have ended are swept out whenever the heap has doubled.
    heap: BinaryHeap<Reverse<(Moment, u64)>>,
    len_after_sweep: usize,
    alarm: Option<Moment>,
}

impl Deadlines {
    pub fn add(&mut self, ops: &Ops, common: &Common, id: OpId, deadline: Moment) {
        if self.heap.len() >= 2 * self.len_after_sweep.max(32) {
            self.heap.retain(|&Reverse((_, id))| ops.is_pending(OpId::from_bits(id)));
            self.heap.shrink_to(2 * self.heap.len().max(32));
            self.len_after_sweep = self.heap.len();
        }
        self.heap.push(Reverse((deadline, id.to_bits())));
        self.set_alarm(common, deadline);
    }

    fn set_alarm(&mut self, common: &Common, at: Moment) {
        if self.alarm.is_none_or(|alarm| at < alarm) {
            self.alarm = Some(at);
            common.commands.post(Command::Alarm(at));
        }
    }

    /// Follows the alarm. Gives the pending operations that are late, and sets the alarm for the next.
    pub fn take_late(&mut self, ops: &Ops, common: &Common) -> Vec<OpId> {
        let (now, mut late) = (Moment::now(), Vec::new());
        self.alarm = None;
        while let Some(&Reverse((deadline, id))) = self.heap.peek() {
            let id = Some(OpId::from_bits(id)).filter(|&id| ops.is_pending(id));
            if id.is_some() && deadline > now {
                self.set_alarm(common, deadline);
                break;
            }
            late.extend(id);
            self.heap.pop();
        }
        late
    }
}
