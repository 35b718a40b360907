//! Operations under way, and how the core's completions become libfabric's.

use nearwire::{
    Error, PeerId, Status, Tag,
    raw::{Completion, OpId},
};

use super::{
    Port, Shared, Space,
    queue::{Entry, Failure},
    report::Ticket,
};
use crate::abi::*;

pub(super) struct Pending {
    pub ticket: Ticket,
    pub id: OpId,
    pub detail: Detail,
}

pub(super) enum Detail {
    /// A send, or a one-sided operation that the core does in one.
    Outbound,
    /// An operation that takes more than that.
    Compound(Box<Compound>),
    Receive {
        room: usize,
    },
    /// A receive into part of a multi-receive buffer.
    Packed {
        buffer: u32,
        start: usize,
        room: usize,
    },
    /// A receive into nothing, which nobody hears of.
    Discard,
}

#[derive(Default)]
pub(super) struct Compound {
    /// How many of the core's operations have yet to end, besides one.
    pub others: usize,
    pub failure: Option<Error>,
    /// What they read in place of an inject's buffer.
    pub copy: Vec<u8>,
    /// A message to send once they have succeeded.
    pub notice: Option<(PeerId, Tag)>,
}

impl Pending {
    pub fn is_outbound(&self) -> bool {
        self.ticket.flags & (FI_SEND | FI_READ | FI_WRITE) != 0
    }

    /// A one-sided operation cannot, as part of it may have taken effect.
    pub fn can_be_cancelled(&self) -> bool {
        self.ticket.flags & (FI_SEND | FI_RECV) != 0
    }

    pub fn owes_notice(&self) -> bool {
        matches!(&self.detail, Detail::Compound(compound) if compound.notice.is_some())
    }
}

impl Port {
    /// True if anything moved.
    #[inline(always)]
    pub(super) fn progress(&mut self, shared: &mut Shared) -> bool {
        // What has already ended is reported without the delay of a poll.
        let (mut moved, mut completion) = (true, self.endpoint.raw().take_completion());
        if completion.is_none() {
            moved = self.endpoint.progress();
            completion = self.endpoint.raw().take_completion();
        }
        while let Some(ended) = completion {
            self.finish(shared, ended);
            (moved, completion) = (true, self.endpoint.raw().take_completion());
        }
        let held = self.endpoint.raw().take_held_spaces() & !Space::Tagged.bit();
        moved | ((held != 0 || self.backlog.is_directed) && self.serve_held(shared, held))
    }

    #[inline(never)]
    fn serve_held(&mut self, shared: &mut Shared, spaces: u64) -> bool {
        if spaces & Space::Written.bit() != 0 {
            self.report_writes(shared);
        }
        let mut moved = self.serve_backlog(shared);
        while let Some(completion) = self.endpoint.raw().take_completion() {
            self.finish_otherwise(shared, completion.context as usize, completion.result);
            moved = true;
        }
        moved || spaces != 0
    }

    #[inline(always)]
    fn finish(&mut self, shared: &mut Shared, Completion { context, result, .. }: Completion) {
        let key = context as usize;
        match (&self.pending[key], result) {
            (&Pending { ticket, detail: Detail::Receive { .. }, .. }, Ok(status)) => {
                self.pending.remove(key);
                self.reporter.succeed(shared, ticket, ticket.entry_for(status, self.peers.place_of(status.source())));
            }
            (_, result) => self.finish_otherwise(shared, key, result),
        }
    }

    #[inline(never)]
    fn finish_otherwise(&mut self, shared: &mut Shared, key: usize, result: Result<Status, Error>) {
        if let Detail::Compound(compound) = &mut self.pending[key].detail
            && compound.others > 0
        {
            compound.others -= 1;
            compound.failure = compound.failure.take().or(result.err());
            return;
        }
        let Pending { ticket, detail, .. } = self.pending.remove(key);
        let (entry, failure) = match detail {
            Detail::Outbound => (ticket.entry(), result.err().map(Failure::from)),
            Detail::Compound(compound) => match (compound.failure.or(result.err()), compound.notice) {
                (None, Some((peer, tag))) => return self.send_notice(shared, ticket, peer, tag),
                (failure, _) => (ticket.entry(), failure.map(Failure::from)),
            },
            Detail::Receive { room } => self.outcome_of_receive(ticket, room, result),
            Detail::Packed { buffer, start, room } => {
                let (mut entry, failure) = self.outcome_of_receive(ticket, room, result);
                entry.fields.buf = start;
                return self.packed(shared, buffer as usize, ticket, entry, failure);
            }
            Detail::Discard => return,
        };
        match failure {
            None => self.reporter.succeed(shared, ticket, entry),
            Some(failure) => self.reporter.fail(shared, entry, failure),
        }
    }

    fn outcome_of_receive(
        &self,
        ticket: Ticket,
        room: usize,
        result: Result<Status, Error>,
    ) -> (Entry, Option<Failure>) {
        let status = result.as_ref().map_or_else(Error::status, |&status| Some(status));
        let entry = status.map(|status| ticket.entry_for(status, self.peers.place_of(status.source())));
        let mut entry = entry.unwrap_or(ticket.entry());
        let overflow = entry.fields.len.saturating_sub(room);
        entry.fields.len -= overflow;
        (entry, result.err().map(|error| Failure { overflow, ..error.into() }))
    }

    /// Withdraws an operation with this context, if there is one and it is not too late.
    pub fn cancel(&mut self, shared: &mut Shared, context: usize) {
        if context == 0 || self.cancel_waiter(shared, context) {
            return;
        }
        // A message that has reached this side was reported as delivered, so it gets its receive first.
        self.endpoint.progress();
        self.progress(shared);
        let is_it = |pending: &Pending| pending.ticket.context == context && pending.can_be_cancelled();
        if let Some((_, pending)) = self.pending.iter().find(|(_, pending)| is_it(pending)) {
            self.endpoint.raw().cancel(pending.id);
            self.progress(shared);
        }
    }
}
