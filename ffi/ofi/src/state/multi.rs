//! Multi-receive buffers, into which untagged messages are packed one after another.
//!
//! A message's place depends on the lengths of those before it, so it is claimed first and received then. Plain
//! receives that were posted behind such a buffer wait here too, to keep their order.

use std::collections::VecDeque;

use nearwire::{Error, Source, Status, raw::Part};
use slab::Slab;

use super::{
    Lent, Port, Request, Shared, Space,
    label::{Detail, Packed},
    queue::{Entry, Failure},
    report::Ticket,
};
use crate::{
    abi::*,
    errno::{Result, refuse},
};

const UNTAGGED: nearwire::Tag = Space::Untagged.tag(0);

pub struct Backlog {
    /// `FI_OPT_MIN_MULTI_RECV`: a buffer with less room than this is released.
    pub least_room: usize,
    waiting: VecDeque<PostedReceive>,
    buffers: Slab<Buffer>,
    /// Whether a waiter may name a peer, whose end no arrival would announce.
    pub(super) is_directed: bool,
}

// SAFETY: the memory is lent on terms that do not depend on the thread.
unsafe impl Send for Backlog {}

impl Default for Backlog {
    fn default() -> Self {
        Self { least_room: 64, waiting: VecDeque::new(), buffers: Slab::new(), is_directed: false }
    }
}

struct PostedReceive {
    source: Source,
    ticket: Ticket,
    place: Place,
}

enum Place {
    Plain(Vec<Part>),
    Buffer(usize),
}

struct Buffer {
    context: usize,
    /// What is left of it.
    rest: Part,
    least_room: usize,
    is_fresh: bool,
    /// Messages that have a place and have not finished arriving.
    arriving: usize,
    /// Set once it takes no more messages: why, unless it is full.
    ending: Option<Option<Failure>>,
}

impl Port {
    pub fn receive_untagged(&mut self, shared: &mut Shared, request: Request, memory: Lent<'_>) -> Result {
        let is_multi = request.flags & FI_MULTI_RECV != 0;
        if !is_multi && self.backlog.waiting.is_empty() {
            return self.receive(shared, request, UNTAGGED.into(), memory);
        }
        // The next operation to start may be an earlier waiter's.
        self.residence = None;
        let (source, Request { context, .. }) = (self.source(shared, request.address)?, request);
        let place = match memory.parts() {
            parts if !is_multi => Place::Plain(parts.to_vec()),
            &[rest] => {
                let least_room = self.backlog.least_room;
                let buffer = Buffer { context, rest, least_room, is_fresh: true, arriving: 0, ending: None };
                Place::Buffer(self.backlog.buffers.insert(buffer))
            }
            _ => return Err(refuse(FI_EINVAL, "FI_MULTI_RECV takes a buffer of one part")),
        };
        self.backlog.waiting.push_back(PostedReceive { source, ticket: Ticket::new(request, FI_RECV), place });
        self.backlog.is_directed |= source != Source::Any;
        self.serve_backlog(shared);
        Ok(())
    }

    /// Gives the messages that have arrived to the waiters, oldest first. True if any waiter got one or ended.
    #[inline(never)]
    pub(super) fn serve_backlog(&mut self, shared: &mut Shared) -> bool {
        let (mut next, mut moved) = (0, false);
        while let Some(&PostedReceive { source, ref place, .. }) = self.backlog.waiting.get(next) {
            let is_free_to_post = next == 0 && matches!(place, Place::Plain(_));
            let served = match self.endpoint.raw().probe(source, UNTAGGED) {
                Ok(Some(message)) => self.serve(shared, next, Some(message)),
                Ok(None) if is_free_to_post => self.serve(shared, next, None),
                Ok(None) if source == Source::Any && !self.backlog.is_directed => break,
                Ok(None) => {
                    next += 1;
                    continue;
                }
                Err(ending) => Err(ending),
            };
            served.unwrap_or_else(|error| self.dismiss(shared, next, Some(error.into())));
            moved = true;
        }
        self.backlog.is_directed &= self.backlog.waiting.iter().any(|waiter| waiter.source != Source::Any);
        moved
    }

    fn serve(&mut self, shared: &mut Shared, at: usize, message: Option<Status>) -> std::result::Result<(), Error> {
        let PostedReceive { source, ticket, ref mut place } = self.backlog.waiting[at];
        let key = match place {
            Place::Buffer(key) => *key,
            Place::Plain(parts) => {
                let parts = std::mem::take(parts);
                // SAFETY: the memory was lent to this receive.
                self.post(source, UNTAGGED.into(), ticket, unsafe { Lent::new(&parts) })?;
                self.backlog.waiting.remove(at);
                return Ok(());
            }
        };
        let Buffer { rest, least_room, is_fresh, .. } = self.backlog.buffers[key];
        let len = message.map_or(0, |message| message.len());
        // A message is cut short only if a whole buffer is too short for it.
        if len <= rest.len || is_fresh {
            let Some(message) = self.endpoint.raw().claim(source, UNTAGGED)? else { return Ok(()) };
            let room = len.min(rest.len);
            let detail = Detail::Packed(self.packed.vacant_key());
            let place = [Part { len: room, ..rest }];
            // SAFETY: this part of the lent buffer is given to no other message.
            self.deliver(message, unsafe { Lent::new(&place) }, ticket, detail)?;
            self.packed.insert(Packed { buffer: key, start: rest.start as usize, room });
            let buffer = &mut self.backlog.buffers[key];
            buffer.rest = Part { start: rest.start.wrapping_add(room), len: rest.len - room };
            (buffer.is_fresh, buffer.arriving) = (false, buffer.arriving + 1);
            if buffer.rest.len >= least_room.max(1) {
                return Ok(());
            }
        }
        self.dismiss(shared, at, None);
        Ok(())
    }

    /// Ends a waiter. A buffer is released only once nothing more will be written to it.
    fn dismiss(&mut self, shared: &mut Shared, at: usize, failure: Option<Failure>) {
        match (self.backlog.waiting.remove(at), failure) {
            (Some(PostedReceive { place: Place::Buffer(key), .. }), failure) => {
                self.backlog.buffers[key].ending = Some(failure);
                self.release_if_done(shared, key);
            }
            (Some(PostedReceive { ticket, .. }), Some(failure)) => self.reporter.fail(shared, ticket.entry(), failure),
            _ => {}
        }
    }

    fn release_if_done(&mut self, shared: &mut Shared, key: usize) {
        if let Buffer { arriving: 0, ending: Some(_), .. } = self.backlog.buffers[key] {
            let Buffer { context, ending, .. } = self.backlog.buffers.remove(key);
            match ending.flatten() {
                None => self.reporter.announce(shared, Ticket { context, flags: FI_MULTI_RECV }.entry()),
                Some(failure) => {
                    let flags = FI_MSG | FI_RECV | FI_MULTI_RECV;
                    self.reporter.fail(shared, Ticket { context, flags }.entry(), failure);
                }
            }
        }
    }

    /// Reports a message that has arrived in a buffer. The last one's entry also releases the buffer.
    pub(super) fn report_packed(
        &mut self,
        shared: &mut Shared,
        key: usize,
        ticket: Ticket,
        mut entry: Entry,
        failure: Option<Failure>,
    ) {
        let buffer = &mut self.backlog.buffers[key];
        buffer.arriving -= 1;
        let has_entry = ticket.flags & FI_COMPLETION != 0 || failure.is_some();
        let releases = has_entry && matches!(buffer, Buffer { arriving: 0, ending: Some(None), .. });
        entry.fields.flags |= if releases { FI_MULTI_RECV } else { 0 };
        match failure {
            None => self.reporter.succeed(shared, ticket, entry),
            Some(failure) => self.reporter.fail(shared, entry, failure),
        }
        if releases { drop(self.backlog.buffers.remove(key)) } else { self.release_if_done(shared, key) }
    }

    /// False if no waiter has this context.
    pub(super) fn cancel_waiter(&mut self, shared: &mut Shared, context: usize) -> bool {
        let found = self.backlog.waiting.iter().position(|waiter| waiter.ticket.context == context);
        if let Some(at) = found {
            self.dismiss(shared, at, Some(Failure::plain(FI_ECANCELED)));
            self.serve_backlog(shared);
        }
        found.is_some()
    }
}
