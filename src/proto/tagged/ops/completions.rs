//! The completion queue of the raw calls.

use std::collections::VecDeque;

use super::OpId;
use crate::{Error, PeerId, Status, proto::tagged::fifo::Fifo, status::Completion};

/// A [`Completion`] with nothing to drop. If the status names nobody, the operation has failed.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub context: u64,
    pub label: u64,
    pub id: u64,
    pub status: Status,
}

impl Default for Ending {
    fn default() -> Self {
        Self { context: 0, label: 0, id: 0, status: Status::NONE }
    }
}

#[derive(Default)]
pub(crate) struct Completions {
    endings: Fifo<Ending>,
    /// The errors of the endings that are failures, in the same order.
    failures: VecDeque<Error>,
}

impl Completions {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.endings.is_empty()
    }

    /// Whether a push would allocate.
    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.endings.is_full()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, ending: Ending) {
        self.endings.push(ending);
    }

    /// As [`push`](Self::push), for a queue that is not [full](Self::is_full).
    #[inline(always)]
    pub(super) fn push_within(&mut self, ending: Ending) {
        self.endings.push_within(ending);
    }

    /// Gives the error of the next ending to be pushed, whose status must name nobody.
    pub(super) fn explain_next(&mut self, error: Error) {
        self.failures.push_back(error);
    }

    /// An operation may end inside the call that starts it, and its completion is then among the newest.
    #[inline(never)]
    pub(super) fn set_label(&mut self, id: OpId, label: u64) {
        if let Some(ending) = self.endings.find_from_last(|ending| ending.id == id.0) {
            ending.label = label;
        }
    }

    /// The context, status and label of the oldest completion, if that is a success and `accepts` its label.
    #[inline(always)]
    pub fn pop_success(&mut self, accepts: impl FnOnce(u64) -> bool) -> Option<(u64, Status, u64)> {
        let &Ending { context, label, status, .. } = self.endings.first()?;
        let is_taken = status.peer != PeerId::NOBODY && accepts(label);
        self.endings.pop_if(|_| is_taken).then_some((context, status, label))
    }

    /// The oldest completion, with its label.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<(Completion, u64)> {
        let &Ending { context, label, status, .. } = self.endings.pop()?;
        let error = if status.peer == PeerId::NOBODY { self.failures.pop_front() } else { None };
        Some((Completion { context, result: error.map_or(Ok(status), Err) }, label))
    }
}
