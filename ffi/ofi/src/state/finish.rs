//! How the core's completions become libfabric's.

use nearwire::{
    Error, Status,
    internals::libfabric,
    internals::libfabric::{is_unlinked, take_success},
    raw::Completion,
};

use super::{
    Port, Shared, Space,
    label::{Detail, Label, Packed},
    queue::{Entry, Failure},
    report::Ticket,
};
use crate::abi::*;

/// More than the messages that a peer may have on their way, and few enough that a flood cannot hold a call up.
const CATCH_UP_ROUNDS: usize = 4096;
/// More than a peer's ring holds, and little enough that a long transfer cannot hold a call up either.
const CATCH_UP_BYTES: usize = 4 << 20;

impl Port {
    /// True if anything moved.
    #[inline(always)]
    pub(super) fn progress(&mut self, shared: &mut Shared) -> bool {
        // What has already ended is reported without the delay of a poll. An endpoint with no link is the one that
        // Open MPI 5 keeps for one-sided calls, and polls between each message and its reply.
        let moved = self.endpoint.raw().has_completion() || (!is_unlinked(&self.endpoint) && self.endpoint.progress());
        let has_ended = self.endpoint.raw().has_completion();
        if has_ended {
            self.finish_all(shared);
        }
        let spaces = self.endpoint.raw().take_held_spaces() & !Space::Tagged.bit();
        moved | has_ended | ((spaces != 0 || self.backlog.is_directed) && self.serve_unexpected(shared, spaces))
    }

    /// One round takes in only some of what has arrived. This takes in all, unless `is_enough` or a bound comes first.
    pub(super) fn catch_up(&mut self, shared: &mut Shared, mut is_enough: impl FnMut(&mut Self) -> bool) {
        let before = libfabric::bytes_copied(&mut self.endpoint);
        for _ in 0..CATCH_UP_ROUNDS {
            let has_copied_enough = libfabric::bytes_copied(&mut self.endpoint).wrapping_sub(before) >= CATCH_UP_BYTES;
            if has_copied_enough || is_enough(self) || !self.progress(shared) {
                return;
            }
        }
    }

    #[inline(never)]
    fn serve_unexpected(&mut self, shared: &mut Shared, spaces: u64) -> bool {
        if spaces & Space::Written.bit() != 0 {
            self.report_writes(shared);
        }
        let moved = self.serve_backlog(shared) || spaces != 0;
        self.finish_all(shared);
        moved
    }

    #[inline(never)]
    fn finish_all(&mut self, shared: &mut Shared) {
        let is_receive = |label| matches!(Label(label).detail(), Detail::Receive { .. });
        loop {
            while let Some((context, status, label)) = take_success(&mut self.endpoint, is_receive) {
                let ticket = Label(label).ticket(context);
                let entry = ticket.entry_for(status, self.peers.place_of(status.source()));
                self.reporter.succeed_as(shared, FI_RECV, ticket, entry);
            }
            if !self.endpoint.raw().has_completion() {
                return;
            }
            self.finish_next(shared);
        }
    }

    #[inline(never)]
    fn finish_next(&mut self, shared: &mut Shared) {
        if let Some((Completion { context, result, .. }, label)) = libfabric::take_labelled(&mut self.endpoint) {
            self.finish(shared, context, Label(label), result);
        }
    }

    fn finish(&mut self, shared: &mut Shared, context: u64, label: Label, result: Result<Status, Error>) {
        let (ticket, mut detail) = (label.ticket(context), label.detail());
        if let Detail::Resident(key) = detail {
            (_, detail) = self.residences.remove(key);
        }
        if let Detail::Compound(compound) = detail
            && let compound = &mut self.compounds[compound]
            && compound.others > 0
        {
            compound.others -= 1;
            compound.failure = compound.failure.take().or(result.err());
            return;
        }
        let (entry, failure) = match detail {
            Detail::Outbound => (ticket.entry(), result.err().map(Failure::from)),
            Detail::Compound(compound) => {
                let compound = self.compounds.remove(compound);
                match (compound.failure.or(result.err()), compound.notice) {
                    (None, Some((peer, tag))) => return self.send_notice(shared, ticket, peer, tag),
                    (failure, _) => (ticket.entry(), failure.map(Failure::from)),
                }
            }
            Detail::Receive { room } => self.outcome_of_receive(ticket, room, result),
            Detail::Packed(key) => {
                let Packed { buffer, start, room } = self.packed.remove(key);
                let (mut entry, failure) = self.outcome_of_receive(ticket, room, result);
                entry.fields.buf = start;
                return self.report_packed(shared, buffer, ticket, entry, failure);
            }
            Detail::Discard | Detail::Resident(_) => return,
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
        // A message that has reached this side was reported as delivered, so it gets its receive first.
        self.catch_up(shared, |_| false);
        if context == 0 || self.cancel_waiter(shared, context) {
            return;
        }
        let is_it = |&(_, word, label): &(_, u64, u64)| word == context as u64 && Label(label).can_be_cancelled();
        let found = libfabric::operations(&self.endpoint).find(is_it);
        if let Some((id, ..)) = found {
            self.endpoint.raw().cancel(id);
        }
        self.finish_all(shared);
    }
}
