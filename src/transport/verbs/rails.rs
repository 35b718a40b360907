//! A link's connections. The first carries all packets, puts and gets. A second, on other devices, only carries every
//! other chunk that is read. If either fails, so does the link.

use super::connection::Connection;
use crate::sys::verbs::abi;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rail {
    First,
    Second,
}

pub struct Rails {
    pub first: Connection,
    second: Option<Connection>,
}

impl Rails {
    pub fn new(first: Connection, second: Option<Connection>) -> Self {
        Self { first, second }
    }

    pub(super) fn count(&self) -> usize {
        self.each().count()
    }

    pub fn each(&self) -> impl Iterator<Item = &Connection> {
        [&self.first].into_iter().chain(&self.second)
    }

    /// A link that has one connection has it for either rail.
    pub fn get(&mut self, rail: Rail) -> &mut Connection {
        self.second.as_mut().filter(|_| rail == Rail::Second).unwrap_or(&mut self.first)
    }

    /// Retires the second connection's reads. `completions` is empty before and after.
    pub fn collect_second(&mut self, completions: &mut Vec<abi::Wc>) {
        self.second.iter_mut().for_each(|second| second.collect(completions));
        completions.clear();
        self.share_fault();
    }

    /// See [`Connection::look_for_fault`].
    pub fn look_for_fault(&mut self) {
        self.first.look_for_fault();
        self.second.iter_mut().for_each(Connection::look_for_fault);
        self.share_fault();
    }

    fn share_fault(&mut self) {
        if self.first.fault.is_none() {
            self.first.fault = self.second.as_ref().and_then(|second| second.fault.clone());
        }
    }

    pub fn halt(&mut self) {
        self.first.halt();
        self.second.as_mut().map(Connection::halt);
    }
}
