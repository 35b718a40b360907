//! Receives that may vanish at any moment, and so take a message only once all of it is here.
//!
//! Such a receive posts only a probe. It has a rendezvous payload prefetched, while the envelope keeps its place among
//! the unexpected messages. So one that vanishes leaves every message there, and in order.
//!
//! What vanished receives leave behind is bounded. Once a peer has its share of the [pool](Pool::Prefetches), its
//! prefetches are *revocable*: the sender keeps the payload until the message has been taken, so this side may drop its
//! copy and ask again. Of the revocable prefetches that no receive wants any more, each peer keeps one, so that a loop of
//! short time-outs still gets its message. A peer of release 1 cannot be asked twice, so its prefetches are only counted.

use super::{
    Message, OpId, Owner, Tagged,
    matching::Want,
    ops::{Manner, Stage},
    unexpected::{Payload, UnexpectedMessage},
};
use crate::{Filter, PeerId, Result, SharedBuffer, Status, buffer::Buffer, stats::Pool, wire::Control};

/// A search goes this far past a sender's partial message, for more of its payloads to fetch meanwhile.
const LOOK_AHEAD: usize = 16;

/// What a receive wants its message in. It gets whatever holds that, and makes any copy once it has let go of the engine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Vec,
    /// A prefetch makes a shared buffer.
    Any,
    /// As `Any`, and the message stays where it is, unless it has failed.
    Peek,
}

/// Names a revocable prefetch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Prefetch {
    message: u32,
    receive: OpId,
}

impl Tagged {
    /// Takes the oldest whole message that is accepted, unless an accepted one from the same sender is older.
    ///
    /// `receives` wait with this source and filter, so up to that many of the messages that it passes over are
    /// prefetched. A [posted probe](Self::post_probe) ends when one of them has come. The revocable
    /// prefetches are added to `started`, and must be [left](Self::leave_prefetch) once no such receive waits.
    pub fn take_complete(
        &mut self,
        source: Option<PeerId>,
        filter: Filter,
        (receives, form): (usize, Form),
        started: &mut Vec<Prefetch>,
    ) -> Option<Result<(Buffer, Status)>> {
        let want = Want::new(source.map(|peer| peer.index), filter);
        let Some(oldest) = self.unexpected.find(&want) else {
            return self.peer(source?.index).ending().cloned().map(Err);
        };
        let whole =
            if self.is_whole(oldest) { oldest } else { self.pass_over_partial(&want, (receives, form), started)? };
        if form == Form::Peek
            && let Some(buffer) = self.peek_payload(whole)
        {
            let status = self.store[whole].status;
            return Some(buffer.map(|buffer| (buffer, status)).ok_or_else(|| self.no_room_for(status)));
        }
        self.unexpected.remove(whole);
        Some(self.take_payload(whole).and_then(|(buffer, status)| {
            let needs_copy = form == Form::Vec && buffer.keeper().is_some();
            if needs_copy && !self.has_room_for(status) { Err(self.no_room_for(status)) } else { Ok((buffer, status)) }
        }))
    }

    /// A handle to a whole message's bytes, or else a copy if there is memory for one. `None` if it has failed.
    fn peek_payload(&self, slot: u32) -> Option<Option<Buffer>> {
        let UnexpectedMessage { status, payload, .. } = &self.store[slot];
        let buffer = match payload {
            Payload::Lent(loan) => return Some(Some(loan.clone().into_buffer())),
            _ if self.is_over_limit(*status) => return None,
            Payload::Tiny(bytes) => return Some(Some(bytes[..status.len].to_vec().into())),
            Payload::Here { buffer, arrived } if *arrived == status.len => buffer,
            &Payload::Prefetching(id) if !self.ops.has_failed(id) => &self.ops[self.ops.find(id)?].buffer,
            _ => return None,
        };
        let shared = buffer.keeper().cloned().and_then(SharedBuffer::of_keeper);
        Some(shared.map(SharedBuffer::into_buffer).or_else(|| buffer.packed()))
    }

    pub(super) fn is_whole(&self, slot: u32) -> bool {
        let UnexpectedMessage { status, payload, .. } = &self.store[slot];
        let is_here = match *payload {
            Payload::Tiny(_) | Payload::Lent(_) => true,
            Payload::Here { arrived, .. } => arrived == status.len,
            Payload::Prefetching(id) => !self.ops.is_pending(id),
            Payload::Rendezvous(_) => false,
        };
        is_here || self.peer(status.peer.index).ending().is_some()
    }

    /// So that one slow sender does not hold up the messages of others.
    #[inline(never)]
    fn pass_over_partial(
        &mut self,
        want: &Want,
        (receives, form): (usize, Form),
        started: &mut Vec<Prefetch>,
    ) -> Option<u32> {
        self.unexpected.index_for_candidates(want);
        let (mut slow_senders, mut passed, mut whole) = (foldhash::HashSet::default(), Vec::new(), None);
        for slot in self.unexpected.candidates(want, receives.min(LOOK_AHEAD)) {
            let sender = self.store[slot].status.peer.index;
            if slow_senders.contains(&sender) {
                passed.push(slot);
            } else if self.is_whole(slot) {
                whole = Some(slot);
                break;
            } else {
                slow_senders.insert(sender);
                if passed.len() < receives || !matches!(self.store[slot].payload, Payload::Rendezvous(_)) {
                    passed.push(slot);
                }
            }
        }
        if started.len() == started.capacity() {
            started.retain(|&prefetch| self.is_current(prefetch));
            started.reserve(started.len());
        }
        for slot in passed {
            if !self.is_whole(slot) {
                started.extend(self.prefetch(slot, form));
            }
        }
        whole
    }

    /// Gives the prefetch if it is revocable.
    fn prefetch(&mut self, slot: u32, form: Form) -> Option<Prefetch> {
        let UnexpectedMessage { status, ref payload, .. } = self.store[slot];
        let (index, channel) = (status.peer.index, &mut self.channels[status.peer.index as usize]);
        let &Payload::Rendezvous(rts) = payload else {
            return channel.spare_prefetch.take_if(|spare| spare.message == slot);
        };
        let is_revocable = channel.terms.extended && !self.may_keep(index, Pool::Prefetches);
        let receive = self.ops.begin(Stage::Posted, status, Owner::KEEP);
        let id = self.ops.id(receive);
        self.ops[receive].manner = if is_revocable { Manner::Revocable } else { Manner::Prefetch };
        self.store[slot].payload = Payload::Prefetching(id);
        self.make_buffer_as(form != Form::Vec, receive, status);
        self.answer_rts(receive, status, rts);
        // It could not be allocated, and has been declined.
        if self.ops[receive].stage == Stage::SendingFin {
            self.ops[receive].manner = Manner::Prefetch;
        }
        self.keep_buffer_of(id, Pool::Prefetches);
        is_revocable.then_some(Prefetch { message: slot, receive: id })
    }

    /// No receive wants this prefetch any more. It becomes its peer's spare one, unless the spare one is still coming.
    pub fn leave_prefetch(&mut self, prefetch: Prefetch) {
        if !self.is_current(prefetch) {
            return;
        }
        let index = self.store[prefetch.message].status.peer.index as usize;
        let spare = self.channels[index].spare_prefetch.filter(|&spare| self.is_current(spare));
        let (kept, dropped) = match spare {
            Some(spare) if self.ops.is_pending(spare.receive) => (spare, Some(prefetch)),
            _ => (prefetch, spare),
        };
        self.channels[index].spare_prefetch = Some(kept);
        if let Some(Prefetch { message, .. }) = dropped {
            self.revoke_prefetch(message);
            // A receive with another filter may be waiting for it.
            self.end_probes_for(self.store[message].status);
        }
    }

    fn is_current(&self, Prefetch { message, receive }: Prefetch) -> bool {
        self.store.get(message).is_some_and(|it| matches!(it.payload, Payload::Prefetching(id) if id == receive))
    }

    /// Drops the copy that a revocable prefetch has made, unless its sender has ended and cannot be asked again.
    pub(super) fn revoke_prefetch(&mut self, slot: u32) {
        if let (&Payload::Prefetching(id), Some(rts)) =
            (&self.store[slot].payload, self.store[slot].open_rts(&self.ops))
            && self.peer(self.store[slot].status.peer.index).ending().is_none()
        {
            self.stop_receive(id);
            self.store[slot].payload = Payload::Rendezvous(rts);
        }
    }

    /// Whether a claimed message's payload is coming or has come into a vector, and cannot be asked for again.
    pub fn is_prefetched(&self, message: &Message) -> bool {
        let found = self.store.get(message.slot).filter(|found| found.status == message.status);
        found.is_some_and(|found| matches!(found.payload, Payload::Prefetching(_)))
    }

    /// Makes a listed receive of the prefetch of a claimed message, which [has one](Self::is_prefetched).
    pub fn adopt_prefetch(&mut self, message: Message) -> OpId {
        let Payload::Prefetching(id) = self.release_unexpected(message.slot).payload else {
            unreachable!("the message is prefetched")
        };
        self.ops.list_when_ended(id);
        id
    }

    /// A message that has just been taken out of matching may have kept a receive from those behind it.
    pub(super) fn end_probes_behind(&mut self, slot: u32) {
        if !self.is_whole(slot) {
            self.end_probes_for(self.store[slot].status);
        }
    }

    /// Takes a message that [is whole](Self::is_whole) and out of matching. Its buffer may be longer than it.
    pub(super) fn take_payload(&mut self, slot: u32) -> Result<(Buffer, Status)> {
        if let Some(rts) = self.store[slot].open_rts(&self.ops) {
            self.tell(self.store[slot].status.peer.index, Control::Fin { send: rts.send });
        }
        let UnexpectedMessage { status, payload, .. } = self.release_unexpected(slot);
        let buffer = match payload {
            Payload::Tiny(_) | Payload::Here { .. } if self.is_over_limit(status) => {
                return Err(self.no_room_for(status));
            }
            Payload::Tiny(bytes) => bytes[..status.len].to_vec().into(),
            Payload::Here { buffer, arrived } if arrived == status.len => buffer,
            Payload::Lent(loan) => loan.into_buffer(),
            Payload::Prefetching(id) => {
                let outcome = self.ops.collect(id).expect("a whole message's fetch has ended");
                outcome.result.map(|_| outcome.buffer)?
            }
            _ => return Err(self.peer(status.peer.index).ending().expect("only an ending cuts a message").clone()),
        };
        Ok((buffer, status))
    }
}
