//! A group's ranks, and how to reach them.

use std::sync::Arc;

use super::{Context, Host, run::Fault};
use crate::{
    Error, ErrorKind, Peer, PeerId, Status,
    proto::{Notify, OpId, Owner, Tagged},
    wire::collective::{Cause, FEW_LISTED, MOST_LISTED, News, Notice, Signature},
};

#[derive(Clone)]
pub(crate) struct Members {
    /// The same on every rank.
    pub id: u64,
    /// The group's place in this endpoint's table.
    pub slot: u32,
    pub rank: u32,
    pub peers: Arc<[Peer]>,
}

impl Members {
    pub fn own_peer(&self) -> &Peer {
        &self.peers[self.rank as usize]
    }

    /// For a transfer with this place in its round.
    pub(super) fn owner(&self, place: usize) -> Owner {
        Owner { notify: Notify::Collectives, context: u64::from(self.slot) << 32 | place as u64 }
    }

    /// Has the rank dialled if it has no link yet. It may have ended, as what it sent before that can still be received.
    pub(super) fn reach(&self, cx: &mut Context<'_, impl Host>, rank: u32) -> Result<PeerId, Fault> {
        let peer = &self.peers[rank as usize];
        match cx.tagged.is_extended(peer.id().index) {
            _ if peer.ending().is_some() => {}
            None => cx.host.dial(peer.id().index),
            Some(false) => return Err(Fault::Shared(Cause::Lost { rank, how: ErrorKind::Unsupported })),
            Some(true) => {}
        }
        Ok(peer.id())
    }

    /// What it means that a transfer with this rank has failed.
    pub(super) fn fault_of(&self, rank: u32, error: Error) -> Fault {
        match error.kind() {
            ErrorKind::Declined => Fault::Shared(Cause::GaveUp { rank }),
            ErrorKind::Cancelled => Fault::Local(error),
            how => Fault::Shared(Cause::Lost { rank, how }),
        }
    }

    /// Gives the operation that holds the notice, if that could not leave at once.
    pub(super) fn tell(
        &self,
        cx: &mut Context<'_, impl Host>,
        to: u32,
        number: u32,
        news: News,
        owner: Owner,
    ) -> Option<OpId> {
        let is_gone = |peer: &Peer| peer.ending().is_some();
        if to == self.rank || cx.tagged.is_closing() || is_gone(self.own_peer()) || is_gone(&self.peers[to as usize]) {
            return None;
        }
        let (peer, notice) = (self.reach(cx, to).ok()?, Notice { group: self.id, number, sender: self.rank, news });
        // A notice must not wait for a rendezvous, as its sender is about to leave.
        let is_eager = |(tag, payload): &(_, Vec<u8>)| cx.tagged.can_send_at_once(peer.index, *tag, payload.len());
        let (tag, payload) =
            Some(notice.encode(MOST_LISTED)).filter(is_eager).unwrap_or_else(|| notice.encode(FEW_LISTED));
        let id = cx.send(Status { peer, tag, len: payload.len() }, payload[..].into(), || None, owner);
        cx.pump(peer.index);
        id
    }

    /// Drops the messages of the group's collectives that no receive has taken, and says how many there were.
    pub(super) fn discard_messages(&self, tagged: &mut Tagged) -> usize {
        tagged.discard(None, Signature::any_in(self.id))
    }
}
