//! Where an endpoint's completions go.

use std::collections::HashSet;

use nearwire::{Error, ErrorKind, PeerId, Status, raw::Severity};

use super::{
    Shared,
    queue::{Entry, Failure},
};
use crate::{abi::*, errno::Errno, host};

/// The kinds of operation that a counter can be bound for. Their flags are neighbours.
pub(super) const COUNTED: u64 = FI_READ | FI_WRITE | FI_RECV | FI_SEND;

/// What the caller says of one operation.
#[derive(Clone, Copy)]
pub struct Request {
    /// `FI_MSG`, `FI_TAGGED`, `FI_RMA` or `FI_ATOMIC`.
    pub class: u64,
    pub address: fi_addr_t,
    pub context: usize,
    pub flags: u64,
}

/// How an operation is reported when it ends.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub context: usize,
    /// The flags of its entry, and `FI_COMPLETION` if success makes one.
    pub flags: u64,
}

impl Ticket {
    #[inline(always)]
    pub fn new(request: Request, direction: u64) -> Self {
        Self { context: request.context, flags: request.class | direction | request.flags & FI_COMPLETION }
    }

    /// The word that the core hands back with the completion.
    #[inline(always)]
    pub fn word(self) -> u64 {
        self.context as u64
    }

    #[inline(always)]
    pub fn entry(self) -> Entry {
        let (op_context, flags) = (self.context, self.flags & !FI_COMPLETION);
        Entry { fields: fi_cq_tagged_entry { op_context, flags, ..Default::default() }, source: FI_ADDR_NOTAVAIL }
    }

    #[inline(always)]
    pub fn entry_for(self, message: Status, source: fi_addr_t) -> Entry {
        let (mut fields, data) = (self.entry().fields, message.tag().data());
        fields.flags |= if data.is_some() { FI_REMOTE_CQ_DATA } else { 0 };
        (fields.len, fields.tag, fields.data) = (message.len(), message.tag().bits(), data.unwrap_or(0));
        Entry { fields, source }
    }
}

/// The transmit or the receive side of an endpoint.
#[derive(Default)]
pub struct Side {
    pub(super) queue: Option<usize>,
    /// `FI_COMPLETION`, unless completions are selective.
    pub(super) implied: u64,
    /// The flags of the calls that take none.
    pub defaults: u64,
    /// Those of the defaults that are not meant for messages.
    pub one_sided_only: u64,
}

impl Side {
    /// The flags that count for an operation.
    #[inline(always)]
    pub fn flags(&self, given: Option<u64>) -> u64 {
        given.unwrap_or(self.defaults) | self.implied
    }
}

#[derive(Default)]
pub struct Reporter {
    pub transmit: Side,
    pub receive: Side,
    /// In the order of the bits of `COUNTED`.
    pub(super) counters: [Option<usize>; 4],
    /// The peers whose failures have been printed.
    blamed: HashSet<(Option<PeerId>, ErrorKind)>,
}

impl Reporter {
    #[inline(always)]
    pub(super) fn succeed(&self, shared: &mut Shared, ticket: Ticket, entry: Entry) {
        self.succeed_as(shared, ticket.flags, ticket, entry);
    }

    /// The hot path knows the ticket's `direction`, which saves looking it up.
    #[inline(always)]
    pub(super) fn succeed_as(&self, shared: &mut Shared, direction: u64, ticket: Ticket, entry: Entry) {
        if ticket.flags & FI_COMPLETION != 0
            && let Some(queue) = self.queue(direction)
        {
            shared.queues[queue].push(entry);
        }
        if let Some(counter) = self.counter(direction) {
            shared.counters[counter].successes = shared.counters[counter].successes.wrapping_add(1);
        }
    }

    /// Makes an entry that no counter counts.
    pub(super) fn announce(&self, shared: &mut Shared, entry: Entry) {
        if let Some(queue) = self.queue(entry.fields.flags) {
            shared.queues[queue].push(entry);
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, shared: &mut Shared, entry: Entry, failure: Failure) {
        if let Some(counter) = self.counter(entry.fields.flags) {
            shared.counters[counter].failures = shared.counters[counter].failures.wrapping_add(1);
        }
        self.announce_failure(shared, entry, failure);
    }

    pub(super) fn announce_failure(&mut self, shared: &mut Shared, entry: Entry, failure: Failure) {
        if let Some(cause) = &failure.cause {
            self.blame(cause);
        }
        if let Some(queue) = self.queue(entry.fields.flags) {
            shared.queues[queue].push_failure(entry, failure);
        }
    }

    /// MPI libraries show only an error's number, which names no peer. So its cause is printed, once for each.
    #[cold]
    pub(super) fn blame(&mut self, cause: &Error) -> Errno {
        if cause.kind() != ErrorKind::Truncated && self.blamed.insert((cause.peer(), cause.kind())) {
            host::log(Severity::Error, format_args!("an operation failed: {cause}"));
        }
        Errno::of(cause)
    }

    #[inline(always)]
    fn queue(&self, flags: u64) -> Option<usize> {
        if flags & (FI_SEND | FI_READ | FI_WRITE) == 0 { self.receive.queue } else { self.transmit.queue }
    }

    #[inline(always)]
    fn counter(&self, flags: u64) -> Option<usize> {
        *self.counters.get(counter_place(flags))?
    }
}

#[inline(always)]
pub(super) fn counter_place(flags: u64) -> usize {
    ((flags & COUNTED).trailing_zeros() - COUNTED.trailing_zeros()) as usize
}
