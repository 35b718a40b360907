//! What one rank does in one collective: a list of steps, in rounds.
//!
//! The transfers of a round start in order and go on together, and the next round starts when all have ended. Two ranks
//! list the messages between them in the same order, so those need no numbers.

use crate::buffer::{Area, Extent};

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Send {
        to: u32,
        bytes: Extent,
    },
    Receive {
        from: u32,
        into: Extent,
    },
    /// Combines the message with `operand`. It is first put in `landing` if it cannot be read where it arrives.
    Reduce {
        from: u32,
        into: Extent,
        operand: Extent,
        landing: Extent,
    },
    Local(Work),
    /// The round goes on once its receives so far have ended. Its sends need not have.
    AwaitReceives,
    EndOfRound,
}

impl Step {
    pub fn partner(&self) -> Option<u32> {
        match *self {
            Self::Send { to: rank, .. } | Self::Receive { from: rank, .. } | Self::Reduce { from: rank, .. } => {
                Some(rank)
            }
            Self::Local(_) | Self::AwaitReceives | Self::EndOfRound => None,
        }
    }
}

/// A pass over memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub action: Action,
    pub to: Extent,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Copy(Extent),
    Combine(Extent, Extent),
    Zero,
    /// By the number of ranks.
    Divide,
}

#[derive(Default)]
pub(super) struct Schedule {
    pub steps: Vec<Step>,
    /// Once this many steps are done, all ranks are known to have made the same call.
    pub agreed_at: usize,
    pub scratch_len: usize,
    /// The scratch that lasts for the whole collective, and that with the current round's landings after it.
    kept_len: usize,
    used_len: usize,
}

impl Schedule {
    pub fn clear(&mut self) {
        self.steps.clear();
        (self.agreed_at, self.scratch_len, self.kept_len, self.used_len) = (usize::MAX, 0, 0, 0);
    }

    pub fn scratch(&mut self, len: usize) -> Extent {
        let extent = self.landing(len);
        self.kept_len = self.used_len;
        extent
    }

    fn landing(&mut self, len: usize) -> Extent {
        let at = self.used_len;
        self.used_len += len.next_multiple_of(64);
        self.scratch_len = self.scratch_len.max(self.used_len);
        Extent { area: Area::Scratch, at, len }
    }

    pub fn send(&mut self, to: u32, bytes: Extent) {
        self.steps.push(Step::Send { to, bytes });
    }

    pub fn receive(&mut self, from: u32, into: Extent) {
        self.steps.push(Step::Receive { from, into });
    }

    pub fn reduce(&mut self, from: u32, into: Extent, operand: Extent) {
        let landing = self.landing(into.len);
        self.steps.push(Step::Reduce { from, into, operand, landing });
    }

    /// Leaves out work that would change nothing.
    pub fn work(&mut self, to: Extent, action: Action) {
        if to.len > 0 && !matches!(action, Action::Copy(from) if from == to) {
            self.steps.push(Step::Local(Work { action, to }));
        }
    }

    pub fn copy(&mut self, to: Extent, from: Extent) {
        self.work(to, Action::Copy(from));
    }

    pub fn await_receives(&mut self) {
        self.used_len = self.kept_len;
        self.steps.push(Step::AwaitReceives);
    }

    pub fn end_round(&mut self) {
        self.used_len = self.kept_len;
        if !matches!(self.steps.last(), None | Some(Step::EndOfRound)) {
            self.steps.push(Step::EndOfRound);
        }
    }
}
