//! Receives that may vanish at any moment, and so take a message only once all of it is here.
//!
//! Such a receive posts only a probe. It has a rendezvous payload prefetched, while the envelope keeps its place among
//! the unexpected messages. So one that vanishes leaves every message there, and in order.

use super::{
    Owner, Tagged,
    matching::Want,
    ops::{Manner, Stage},
    unexpected::{Payload, UnexpectedMessage},
};
use crate::{Filter, PeerId, Result, Status};

/// A search goes this far past a sender's partial message, for more of its payloads to fetch meanwhile.
const LOOK_AHEAD: usize = 16;

impl Tagged {
    /// Takes the oldest whole message that is accepted, unless an accepted one from the same sender is older.
    ///
    /// `receives` wait with this source and filter, so up to that many of the messages that it passes over are
    /// prefetched. A [posted probe](Self::post_probe) ends when one of them has come.
    pub fn take_complete(
        &mut self,
        source: Option<PeerId>,
        filter: Filter,
        receives: usize,
    ) -> Option<Result<(Vec<u8>, Status)>> {
        let want = Want::new(source.map(|peer| peer.index), filter);
        let Some(oldest) = self.unexpected.find(&want) else {
            return self.peer(source?.index).ending().cloned().map(Err);
        };
        let whole = if self.is_whole(oldest) { oldest } else { self.pass_over_partial(&want, receives)? };
        Some(self.take(whole))
    }

    fn is_whole(&self, slot: u32) -> bool {
        let UnexpectedMessage { status, payload, .. } = &self.store[slot];
        let is_here = match *payload {
            Payload::Tiny(_) => true,
            Payload::Here { arrived, .. } => arrived == status.len,
            Payload::Prefetching(id) => !self.ops.is_pending(id),
            Payload::Rendezvous(_) => false,
        };
        is_here || self.peer(status.peer.index).ending().is_some()
    }

    /// So that one slow sender does not hold up the messages of others.
    #[inline(never)]
    fn pass_over_partial(&mut self, want: &Want, receives: usize) -> Option<u32> {
        self.unexpected.index_all();
        let (mut slow_senders, mut passed, mut whole) = (foldhash::HashSet::default(), Vec::new(), None);
        let mut held_from_others = self.ops.stats.messages_held.get();
        for slot in self.unexpected.indexed(want) {
            let sender = self.store[slot].status.peer.index;
            if slow_senders.contains(&sender) {
                if passed.len() < receives.min(LOOK_AHEAD) {
                    passed.push(slot);
                } else if held_from_others == 0 || !want.is_from_anyone() {
                    break;
                }
            } else if self.is_whole(slot) {
                whole = Some(slot);
                break;
            } else {
                slow_senders.insert(sender);
                held_from_others -= self.peer(sender).0.traffic.messages_held.get();
                if passed.len() < receives || !matches!(self.store[slot].payload, Payload::Rendezvous(_)) {
                    passed.push(slot);
                }
            }
        }
        for slot in passed {
            if !self.is_whole(slot) {
                self.prefetch(slot);
            }
        }
        whole
    }

    fn prefetch(&mut self, slot: u32) {
        let UnexpectedMessage { status, payload: Payload::Rendezvous(rts), .. } = self.store[slot] else { return };
        let receive = self.ops.begin(Stage::Posted, status, Owner::KEEP);
        self.ops[receive].manner = Manner::Prefetch;
        self.store[slot].payload = Payload::Prefetching(self.ops.id(receive));
        self.accept_rts(receive, status, rts);
    }

    fn take(&mut self, slot: u32) -> Result<(Vec<u8>, Status)> {
        self.unexpected.remove(slot);
        let UnexpectedMessage { status, payload, .. } = self.release_unexpected(slot);
        let mut bytes = match payload {
            Payload::Tiny(bytes) => bytes.to_vec(),
            Payload::Here { buffer, arrived } if arrived == status.len => buffer.into_vec(),
            Payload::Prefetching(id) => {
                let outcome = self.ops.collect(id).expect("a whole message's fetch has ended");
                outcome.result.map(|_| outcome.buffer.into_vec())?
            }
            _ => return Err(self.peer(status.peer.index).ending().expect("only an ending cuts a message").clone()),
        };
        bytes.truncate(status.len);
        Ok((bytes, status))
    }
}
