//! How the core's completions become libfabric's.

use nearwire::{Error, Status, raw::Completion};

use super::{
    Port, Shared, Space,
    pending::{Detail, Pending},
    queue::{Entry, Failure},
    report::Ticket,
};
use crate::abi::*;

/// More than the messages that a peer may have on their way, and few enough that a flood cannot hold a call up.
const CATCH_UP_ROUNDS: usize = 4096;

impl Port {
    /// True if anything moved.
    #[inline(always)]
    pub(super) fn progress(&mut self, shared: &mut Shared) -> bool {
        // What has already ended is reported without the delay of a poll.
        let moved = self.endpoint.raw().has_completion() || self.endpoint.progress();
        let has_ended = self.endpoint.raw().has_completion();
        if has_ended {
            self.finish_all(shared);
        }
        let spaces = self.endpoint.raw().take_held_spaces() & !Space::Tagged.bit();
        moved | has_ended | ((spaces != 0 || self.backlog.is_directed) && self.serve_unexpected(shared, spaces))
    }

    /// One round takes in only some of what has arrived. This takes in all, unless `is_enough` comes first.
    pub(super) fn catch_up(&mut self, shared: &mut Shared, mut is_enough: impl FnMut(&mut Self) -> bool) {
        for _ in 0..CATCH_UP_ROUNDS {
            if is_enough(self) || !self.progress(shared) {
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
        while let Some(Completion { context, result, .. }) = self.endpoint.raw().take_completion() {
            let key = context as usize;
            match (self.pending.get(key), result) {
                (Pending { ticket, detail: Detail::Receive { .. }, .. }, Ok(status)) => {
                    self.pending.remove(key);
                    let entry = ticket.entry_for(status, self.peers.place_of(status.source()));
                    self.reporter.succeed_as(shared, FI_RECV, ticket, entry);
                }
                (_, Ok(status)) => self.finish(shared, key, Ok(status)),
                (_, Err(error)) => self.finish(shared, key, Err(error)),
            }
        }
    }

    #[inline(never)]
    fn finish(&mut self, shared: &mut Shared, key: usize, result: Result<Status, Error>) {
        let Pending { ticket, detail, .. } = self.pending.get(key);
        if let Detail::Compound(compound) = detail
            && let compound = &mut self.compounds[compound]
            && compound.others > 0
        {
            compound.others -= 1;
            compound.failure = compound.failure.take().or(result.err());
            return;
        }
        self.pending.remove(key);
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
            Detail::Packed { buffer, start, room } => {
                let (mut entry, failure) = self.outcome_of_receive(ticket, room, result);
                entry.fields.buf = start;
                return self.packed(shared, buffer as usize, ticket, entry, failure);
            }
            Detail::Discard => return,
            Detail::Vacant(_) => unreachable!("an operation ends once"),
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
        let is_it = |pending: &&Pending| pending.ticket.context == context && pending.can_be_cancelled();
        if let Some(pending) = self.pending.iter().find(is_it) {
            self.endpoint.raw().cancel(pending.id);
        }
        self.finish_all(shared);
    }
}
