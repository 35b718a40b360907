//! What the loss of a peer means for the groups in which no transfer has met it.
//!
//! A program that has seen a loss may never enter its other groups again, and the ranks that wait in those may have no
//! link to the peer. So once a collective has failed by a loss, or survivors begin to meet, every group that lacks a rank
//! fails from its next collective on. Until then nothing is sent, as ranks also end when their job is over.

use super::{Collectives, Context, Host};
use crate::{ErrorKind, PeerId, wire::collective::Signature};

#[derive(Default)]
pub(super) struct Losses {
    /// Whether the groups must be searched for ranks that have ended.
    is_search_due: bool,
    /// Peers that have ended for every endpoint, though this one may know that only from a notice.
    reported: Vec<(PeerId, ErrorKind)>,
    /// Peers that have ended and left messages, which only a collective that is under way can still want.
    with_messages: Vec<PeerId>,
}

impl Losses {
    pub fn search(&mut self) {
        self.is_search_due = true;
    }

    /// A group has failed for lack of this peer.
    pub fn report(&mut self, peer: PeerId, how: ErrorKind) {
        self.search();
        // Any other way may concern one link alone.
        if matches!(how, ErrorKind::Died | ErrorKind::Closed | ErrorKind::Refused) && self.how_lost(peer).is_none() {
            self.reported.push((peer, how));
        }
    }

    pub fn how_lost(&self, peer: PeerId) -> Option<ErrorKind> {
        self.reported.iter().find(|&&(reported, _)| reported == peer).map(|&(_, how)| how)
    }

    #[inline]
    pub fn need_attention(&self) -> bool {
        self.is_search_due || !self.with_messages.is_empty()
    }
}

impl Collectives {
    /// Follows the review of a peer.
    pub(super) fn note_if_ended(&mut self, cx: &mut Context<'_, impl Host>, index: u32) {
        let peer = cx.tagged.peer(index);
        if peer.ending().is_some() && peer.0.traffic.messages_held.get() > 0 {
            self.commons.losses.with_messages.push(peer.id());
            self.attend_to_losses(cx);
        }
    }

    #[cold]
    pub(super) fn attend_to_losses(&mut self, cx: &mut Context<'_, impl Host>) {
        while std::mem::take(&mut self.commons.losses.is_search_due) {
            for slot in 0..self.groups.len() as u32 {
                if let Some(cause) = self.group(slot).and_then(|group| group.lacking_rank(&self.commons.losses)) {
                    self.change_group(cx, slot, |group, _| group.fail_from_next(cause));
                }
            }
        }
        self.commons.losses.reported.clear();
        self.commons.losses.with_messages.retain(|&peer| {
            let mut busy = self.groups.iter().flatten().filter(|group| !group.is_idle());
            let is_wanted = busy.any(|group| group.members.peers.iter().any(|member| member.id() == peer));
            if !is_wanted && cx.tagged.knows(peer) {
                cx.tagged.discard(Some(peer), Signature::any());
            }
            is_wanted
        });
    }
}
