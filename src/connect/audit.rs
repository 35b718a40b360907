//! Noticing that the program has closed one of the endpoint's descriptors. Nothing else would: a closed descriptor
//! leaves its epoll with no event, so whoever waited for it would wait for ever.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    sync::Arc,
};

use super::{common::Common, reactor::TaskId};
use crate::sys::{Socket, descriptor::closed_by_program};

/// Each takes a system call, and an idle endpoint should cost the same however many peers it has.
const SOCKETS_A_TURN: usize = 64;

/// The listeners and the links' sockets, by the task that watches each.
#[derive(Default)]
pub(super) struct Audit {
    sockets: RefCell<BTreeMap<TaskId, Arc<Socket>>>,
    next: Cell<TaskId>,
}

/// A socket is audited for as long as this exists.
pub(super) struct Audited<'a>(&'a Audit, TaskId);

impl Drop for Audited<'_> {
    fn drop(&mut self) {
        self.0.sockets.borrow_mut().remove(&self.1);
    }
}

impl Audit {
    pub fn include(&self, task: TaskId, socket: &Arc<Socket>) -> Audited<'_> {
        self.sockets.borrow_mut().insert(task, socket.clone());
        Audited(self, task)
    }

    /// Checks the endpoint's own descriptors, and the sockets whose turn it is.
    pub fn check(&self, common: &Common) -> io::Result<()> {
        common.poller.check().and(common.commands.doorbell.check()).and(common.reports.doorbell.check())?;
        let (sockets, first) = (self.sockets.borrow(), self.next.get());
        let mut due = sockets.range(first..).chain(sockets.range(..first)).take(SOCKETS_A_TURN);
        due.try_for_each(|(&task, socket)| {
            self.next.set(task + 1);
            socket.is_intact().then_some(()).ok_or_else(closed_by_program)
        })
    }
}
