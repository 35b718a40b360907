//! Sends.

use std::hint::black_box;

use nearwire::{
    Endpoint, Peer, PeerId, RouteKind, Tag, TrySend,
    raw::{OpId, Part, Posted},
};

use super::{
    Lent, Port, Request, Shared,
    label::{Compound, Detail},
    report::Ticket,
};
use crate::{
    abi::*,
    errno::{Errno, Result, refuse},
};

pub const INJECT_SIZE: usize = Endpoint::TRY_SEND_LIMIT;

/// The levels of completion that may ask more of a send than that it has left.
const LEVELS: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;

/// What a send must have done before it completes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Left,
    Arrived,
    Matched,
}

impl Port {
    #[inline(always)]
    pub fn send(&mut self, shared: &mut Shared, request: Request, tag: Tag, memory: Lent<'_>) -> Result {
        let (peer, ticket) = (self.peer(shared, request.address)?, Ticket::new(request, FI_SEND));
        let word = ticket.word();
        shared.linger.has_sent = true;
        let posted = match (request.flags & (FI_INJECT | LEVELS), memory.parts()) {
            // SAFETY: the memory is lent.
            (0, [part]) => unsafe { self.endpoint.raw().send(peer, tag, part.start, part.len, word) }?,
            (FI_INJECT, [_]) if request.flags & FI_COMPLETION == 0 => {
                self.inject(peer, tag, memory.slices().next().unwrap_or_default())?
            }
            // Copies, so that the paths above can keep theirs in registers.
            _ => return self.send_otherwise(shared, black_box(request), peer, black_box(tag), memory),
        };
        self.sent(shared, ticket, posted, Detail::Outbound);
        Ok(())
    }

    /// A send of several parts, one with a level of completion, or an inject that has an entry. That last is an
    /// operation on a copy, as [`inject`](Self::inject) may succeed while the payload waits here for its receive.
    #[inline(never)]
    fn send_otherwise(
        &mut self,
        shared: &mut Shared,
        request: Request,
        peer: PeerId,
        tag: Tag,
        memory: Lent,
    ) -> Result {
        let (word, mut detail, level) = (request.context as u64, Detail::Outbound, self.level(request.flags, peer));
        self.tracked_sends += u64::from(level == Level::Arrived);
        let start = |port: &mut Self, memory: Lent<'_>| -> Result<OpId> {
            // SAFETY: the memory is lent, or is a copy that lasts as long as the operation.
            Ok(unsafe {
                match level {
                    Level::Left => port.endpoint.raw().send_vectored(peer, tag, memory.parts(), word),
                    Level::Arrived => port.endpoint.raw().send_tracked(peer, tag, memory.parts(), word),
                    Level::Matched => port.endpoint.raw().send_sync(peer, tag, memory.parts(), word),
                }
            }?)
        };
        let posted = match request.flags & FI_INJECT {
            FI_INJECT if request.flags & FI_COMPLETION == 0 && level == Level::Left => {
                self.inject(peer, tag, &injected_copy(memory)?)?
            }
            0 => Posted::Pending(start(self, memory)?),
            _ => {
                let mut copy = injected_copy(memory)?;
                let part = [Part { start: copy.as_mut_ptr(), len: copy.len() }];
                // SAFETY: the operation keeps the copy.
                let id = start(self, unsafe { Lent::new(&part) })?;
                detail = Detail::Compound(self.compounds.insert(Compound { copy, ..Compound::default() }));
                Posted::Pending(id)
            }
        };
        self.sent(shared, Ticket::new(request, FI_SEND), posted, detail);
        Ok(())
    }

    /// A message that has left is with its receiver on every route but TCP, where it may still be in this node's socket.
    fn level(&mut self, flags: u64, peer: PeerId) -> Level {
        let may_be_tcp = |peer: Peer| peer.route().is_none_or(|route| route.kind() == RouteKind::Tcp);
        match flags & LEVELS {
            0 => Level::Left,
            FI_TRANSMIT_COMPLETE if !self.endpoint.peer(peer).is_none_or(may_be_tcp) => Level::Left,
            _ if flags & FI_MATCH_COMPLETE != 0 => Level::Matched,
            _ => Level::Arrived,
        }
    }

    /// With no completion to wait for, the caller may never call again, so the message must leave now or not at all.
    #[inline(always)]
    fn inject(&mut self, peer: PeerId, tag: Tag, bytes: &[u8]) -> Result<Posted> {
        check_injectable(bytes.len())?;
        match self.endpoint.try_send(peer, tag, bytes) {
            Ok(TrySend::Sent) => Ok(Posted::Done),
            Ok(TrySend::WouldBlock) => Err(Errno::AGAIN),
            Err(ending) => Err(self.reporter.blame(&ending)),
        }
    }

    #[inline(always)]
    pub(super) fn sent(&mut self, shared: &mut Shared, ticket: Ticket, posted: Posted, detail: Detail) {
        match posted {
            Posted::Done => self.reporter.succeed(shared, ticket, ticket.entry()),
            Posted::Pending(id) => self.label(id, ticket, detail),
        }
    }
}

#[inline(always)]
pub(super) fn check_injectable(len: usize) -> Result {
    if len <= INJECT_SIZE { Ok(()) } else { Err(too_long(len)) }
}

#[cold]
fn too_long(len: usize) -> Errno {
    refuse(FI_EMSGSIZE, format_args!("an inject takes up to {INJECT_SIZE} bytes, not {len}"))
}

/// The parts, joined, for an operation that must hand its memory back at once.
pub(super) fn injected_copy(memory: Lent<'_>) -> Result<Vec<u8>> {
    check_injectable(memory.len())?;
    let mut copy = Vec::with_capacity(memory.len());
    memory.slices().for_each(|slice| copy.extend_from_slice(slice));
    Ok(copy)
}
