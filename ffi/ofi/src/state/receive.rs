//! Receives, peeks and claims.

use nearwire::{Filter, Message, Source};

use super::{Lent, Port, Request, Shared, label::Detail, queue::Failure, report::Ticket};
use crate::{
    abi::*,
    errno::{Result, refuse},
};

impl Port {
    #[inline(always)]
    pub fn receive(&mut self, shared: &Shared, request: Request, filter: Filter, memory: Lent<'_>) -> Result {
        let source = self.source(shared, request.address)?;
        Ok(self.post(source, filter, Ticket::new(request, FI_RECV), memory)?)
    }

    #[inline(always)]
    pub(super) fn post(
        &mut self,
        source: Source,
        filter: Filter,
        ticket: Ticket,
        memory: Lent,
    ) -> nearwire::Result<()> {
        let word = ticket.word();
        // SAFETY: the memory is lent.
        let id = unsafe {
            match memory.parts() {
                [part] => self.endpoint.raw().recv(source, filter, part.start, part.len, word),
                parts => self.endpoint.raw().recv_vectored(source, filter, parts, word),
            }
        }?;
        self.label(id, ticket, Detail::Receive { room: memory.len() });
        Ok(())
    }

    /// `FI_PEEK`, alone or with `FI_CLAIM` or `FI_DISCARD`. Its answer is always an entry, and is not counted.
    pub fn peek(&mut self, shared: &mut Shared, request: Request, filter: Filter) -> Result {
        let (source, ticket) = (self.source(shared, request.address)?, Ticket::new(request, FI_RECV));
        let takes = request.flags & (FI_CLAIM | FI_DISCARD);
        if takes == FI_CLAIM && (request.context == 0 || self.claimed.contains_key(&request.context)) {
            return Err(refuse(FI_EINVAL, "FI_PEEK | FI_CLAIM needs a context that holds no other claim"));
        }
        self.catch_up(shared, |port| !matches!(port.endpoint.raw().probe(source, filter), Ok(None)));
        let found = match takes {
            0 => self.endpoint.raw().probe(source, filter).map(|found| found.map(|status| (status, None))),
            _ => (self.endpoint.raw().claim(source, filter))
                .map(|found| found.map(|message| (message.status(), Some(message)))),
        };
        match found {
            Ok(Some((status, message))) => {
                match message {
                    Some(message) if takes == FI_CLAIM => drop(self.claimed.insert(request.context, message)),
                    Some(message) => self.discard(message)?,
                    None => {}
                }
                self.reporter.announce(shared, ticket.entry_for(status, self.peers.place_of(status.source())));
            }
            Ok(None) => self.reporter.announce_failure(shared, ticket.entry(), Failure::plain(FI_ENOMSG)),
            Err(ending) => self.reporter.announce_failure(shared, ticket.entry(), ending.into()),
        }
        Ok(())
    }

    /// `FI_CLAIM` without `FI_PEEK`. The context alone says which message.
    pub fn receive_claimed(&mut self, shared: &mut Shared, request: Request, memory: Lent<'_>) -> Result {
        let Some(message) = self.claimed.remove(&request.context) else {
            return Err(refuse(FI_EINVAL, "FI_CLAIM needs the context of a peek that claimed a message"));
        };
        let (ticket, status) = (Ticket::new(request, FI_RECV), message.status());
        if request.flags & FI_DISCARD == 0 {
            return Ok(self.deliver(message, memory, ticket, Detail::Receive { room: memory.len() })?);
        }
        self.discard(message)?;
        self.reporter.announce(shared, ticket.entry_for(status, self.peers.place_of(status.source())));
        Ok(())
    }

    pub(super) fn deliver(
        &mut self,
        message: Message,
        to: Lent,
        ticket: Ticket,
        detail: Detail,
    ) -> nearwire::Result<()> {
        let word = ticket.word();
        // SAFETY: the memory is lent.
        let id = unsafe { self.endpoint.raw().recv_claimed(message, to.parts(), word) }?;
        self.label(id, ticket, detail);
        Ok(())
    }

    pub(super) fn discard(&mut self, message: Message) -> nearwire::Result<()> {
        self.deliver(message, Lent::NOTHING, Ticket { context: 0, flags: 0 }, Detail::Discard)
    }
}
