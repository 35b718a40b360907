//! Dials by `host:port`, as their callers and the engine see them.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::interrupt::Delivered;
use crate::{
    Peer, Result,
    connect::{Callee, Caller, Command, Common, Name},
};

/// A dial by `host:port` outlives its wait, so that short deadlines still connect in the end. Only this many do, as each
/// holds a socket for as long as a stopped server leaves it in its backlog.
const MOST_UNAWAITED_DIALS: usize = 16;

/// The caller takes turns at [looking the name up](Self::look_up), for which it must not hold the engine, and at
/// [waiting](super::call::Call::dial).
pub(crate) struct Dial {
    pub(super) name: Arc<Name>,
    /// How long the last lookup holds.
    pub(super) pause: Duration,
    /// Once it has started, its ticket and the interrupts that came before it.
    pub(super) started: Option<(u64, Delivered)>,
}

impl Dial {
    pub fn new(host_and_port: &str) -> Result<Self> {
        Ok(Self { name: Arc::new(Name::parse(host_and_port)?), pause: Duration::ZERO, started: None })
    }

    pub fn look_up(&mut self) {
        self.pause = self.name.look_up();
    }
}

/// The dials that the connection manager has been asked for, each under a ticket.
pub(super) struct Dials {
    common: Arc<Common>,
    /// Those that somebody waits for, with their outcomes.
    awaited: HashMap<u64, Option<Result<Peer>>>,
    unawaited: VecDeque<u64>,
    last_ticket: u64,
}

impl Dials {
    pub fn new(common: Arc<Common>) -> Self {
        Self { common, awaited: HashMap::new(), unawaited: VecDeque::new(), last_ticket: 0 }
    }

    /// Gives the ticket under which the outcome will be found.
    pub fn start(&mut self, name: Arc<Name>) -> u64 {
        self.last_ticket += 1;
        self.awaited.insert(self.last_ticket, None);
        self.common.commands.post(Command::Dial(Caller::Ticket(self.last_ticket), Callee::HostAndPort(name)));
        self.last_ticket
    }

    pub fn settle(&mut self, ticket: u64, outcome: Result<Peer>) {
        self.awaited.entry(ticket).and_modify(|waiting| *waiting = Some(outcome));
    }

    pub fn has_outcome(&self, ticket: u64) -> bool {
        matches!(self.awaited.get(&ticket), Some(Some(_)))
    }

    /// Forgets the ticket, and gives its outcome if it has one.
    pub fn finish(&mut self, ticket: u64) -> Option<Result<Peer>> {
        let outcome = self.awaited.remove(&ticket)?;
        if outcome.is_none() {
            self.unawaited.push_back(ticket);
            let excess = self.unawaited.len().saturating_sub(MOST_UNAWAITED_DIALS);
            self.unawaited.drain(..excess).for_each(|old| self.common.commands.post(Command::CancelTicket(old)));
        }
        outcome
    }
}
