//! Messages that their receiver does not take, as each side sees that.

use std::fmt;

use super::{
    Message, OpId, Tagged,
    channel::Landing,
    matching::Want,
    ops::{Manner, Stage},
    unexpected::{Payload, UnexpectedMessage},
};
use crate::{
    Error, ErrorKind, Filter, Peer, PeerId, Result, Status,
    wire::{Control, Decline},
};

impl Tagged {
    /// Drops a claimed message. Its sender gets an error, if it still waits.
    pub fn decline(&mut self, message: Message) -> Result<()> {
        self.decline_because(message, Decline::ByProgram)
    }

    pub fn decline_because(&mut self, message: Message, why: Decline) -> Result<()> {
        self.check_claimed(message).map(|message| self.drop_unexpected(message.slot, why))
    }

    /// Declines every message that such a receive could get now, and says how many there were.
    pub fn discard(&mut self, source: Option<PeerId>, filter: Filter) -> usize {
        let (want, mut count) = (Want::new(source.map(|peer| peer.index), filter), 0);
        while let Some(slot) = self.unexpected.find(&want) {
            self.unexpected.remove(slot);
            self.end_probes_behind(slot);
            self.drop_unexpected(slot, Decline::ByProgram);
            count += 1;
        }
        count
    }

    /// Frees a message that has been taken out of matching, however much of it has come.
    pub(super) fn drop_unexpected(&mut self, slot: u32, why: Decline) {
        let UnexpectedMessage { status, payload, .. } = self.release_unexpected(slot);
        let index = status.peer.index;
        match payload {
            Payload::Tiny(_) | Payload::Lent(_) => {}
            Payload::Here { buffer, .. } => self.store.recycle(buffer),
            Payload::Rendezvous(rts) => self.tell(index, Control::Declined { send: rts.send, why }),
            Payload::Prefetching(id) => self.abandon_receive(id, why),
        }
        let incoming = &mut self.channels[index as usize].incoming;
        if incoming.landing == Landing::Unexpected(slot) {
            incoming.landing = Landing::Nowhere;
        }
    }

    /// Gives up a matched receive that owns its buffer, and has its sender stop.
    pub fn abandon_receive(&mut self, id: OpId, why: Decline) {
        let Some(slot) = self.ops.find(id) else { return };
        let (op, peer) = (&self.ops[slot], self.ops[slot].status.peer);
        let is_sender_waiting = match op.stage {
            Stage::Pulling => true,
            // Release 1 takes no answer after a CTS.
            Stage::AwaitingData => self.channels[peer.index as usize].terms.extended,
            Stage::Finished => op.manner == Manner::Revocable && peer != PeerId::NOBODY,
            _ => false,
        };
        if is_sender_waiting {
            self.tell(peer.index, Control::Declined { send: op.remote.send, why });
        }
        self.stop_receive(id);
    }

    /// Frees a matched receive that owns its buffer, with no word to its sender. Later data frames go nowhere.
    pub(super) fn stop_receive(&mut self, id: OpId) {
        self.ops.disown(id);
        let Some(slot) = self.ops.find(id).filter(|_| self.ops.is_pending(id)) else { return };
        let op = &mut self.ops[slot];
        op.manner = Manner::NewVec;
        if matches!(op.stage, Stage::Pulling | Stage::AwaitingData) {
            let channel = &mut self.channels[op.status.peer.index as usize];
            channel.rendezvous.remove(&mut self.links, slot, op);
            // A NIC may be writing the current frame to the buffer, so the receive ends with that frame.
            if channel.incoming.landing == Landing::Receive(slot) {
                (op.stage, op.goal) = (Stage::Arriving, op.moved + channel.incoming.remaining);
            } else {
                self.ops.succeed(slot);
            }
        }
    }

    /// The error of a send that its receiver has declined.
    pub(super) fn declined(&self, status: Status, why: Decline) -> Error {
        let kind = if why == Decline::Closing { ErrorKind::Closed } else { ErrorKind::Declined };
        Error::because(kind, Declined { peer: self.peer(status.peer.index).clone(), status, why })
            .concerning(status.peer)
    }
}

struct Declined {
    peer: Peer,
    status: Status,
    why: Decline,
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peer, status: Status { tag, len, .. }, why } = self;
        let what = if tag.is_for_calls() { "the call".into() } else { format!("the message with {tag:?}") };
        match why {
            Decline::Closing => write!(f, "{peer} closed its endpoint without receiving {what}"),
            Decline::ByProgram => write!(f, "{peer} declined {what}"),
            Decline::OverLimit => write!(f, "{peer} declined {what}: {len} bytes are over its NEARWIRE_RECV_LIMIT"),
            Decline::NoMemory => write!(f, "{peer} has no memory for the {len} bytes of {what}"),
        }
    }
}
