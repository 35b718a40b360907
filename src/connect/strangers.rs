//! Accepted connections that have not yet authenticated.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use super::reactor::{Reactor, TaskId};
use crate::{stats::Stats, sys::Moment};

/// A stranger is not dropped to make room until it has had this long.
const STRANGER_GRACE: Duration = Duration::from_millis(500);

/// The tasks of connections that have not proved themselves, oldest first, with their time of arrival.
#[derive(Default)]
pub(super) struct Strangers(RefCell<BTreeMap<TaskId, Moment>>);

impl Strangers {
    pub fn insert(&self, task: TaskId) {
        self.0.borrow_mut().insert(task, Moment::now());
    }

    pub fn remove(&self, task: TaskId) {
        self.0.borrow_mut().remove(&task);
    }

    pub fn count(&self) -> usize {
        self.0.borrow().len()
    }

    /// False if none has had its grace.
    pub fn drop_oldest(&self, reactor: &Reactor, stats: &Stats) -> bool {
        let oldest = self
            .0
            .borrow_mut()
            .first_entry()
            .filter(|oldest| oldest.get().elapsed() > STRANGER_GRACE)
            .map(|oldest| oldest.remove_entry());
        oldest
            .inspect(|&(task, _)| {
                reactor.cancel(task);
                stats.strangers.add(1);
            })
            .is_some()
    }
}
