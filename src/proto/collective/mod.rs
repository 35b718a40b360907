//! Groups and their collectives. `docs/collectives.md` describes them.
//!
//! A collective is checked into a [`Shape`], planned as a [schedule] that begins with an [opening], and carried out by a
//! [run]. Its messages are those of the tagged protocol, with reserved tags, so they take every route that others take.
//!
//! | what could grow | its bound |
//! |---|---|
//! | Messages for collectives that this rank has not entered | A few for each group, as no rank gets through an opening alone |
//! | Groups that have a collective under way | [`MOST_BUSY`] |
//! | Notices for groups that this rank does not have | [`MOST_EARLY_NOTICES`]. The oldest is dropped. |
//! | Lists of peers that groups have been made of | [`MOST_LISTS`] |

mod circulant;
mod direct;
mod failure;
mod group;
mod long;
mod losses;
mod members;
mod opening;
mod placement;
#[cfg(test)]
mod recorded;
mod roll;
mod run;
mod schedule;
mod shape;

use core::time::Duration;
use std::{collections::VecDeque, sync::Arc};

pub(crate) use direct::Rings;
use foldhash::HashMap;
pub(crate) use members::Members;
pub(crate) use run::HeadStart;
use sha2::{Digest, Sha256};
pub(crate) use shape::{Arguments, Shape};

use self::{
    group::{Commons, Group},
    run::Task,
};
use super::{Attempt, Message, OpId, Owner, Protocol, SendMode, Tagged, quota::Quota};
use crate::{
    Error, Peer, PeerId, Result, Status,
    buffer::{Buffer, Operands, Span},
    wire::{
        Sink, WHOLE_FRAME,
        collective::{Kind, MOST_RANKS, News, Notice, Signature},
    },
};

/// Each may have a message waiting at a peer, and these must not use up the credit that calls and regions need too.
const MOST_BUSY: usize = 1024;
const MOST_EARLY_NOTICES: usize = 4096;
const MOST_LISTS: usize = 1 << 20;

/// What collectives need of the links.
pub(crate) trait Host {
    type Link: Sink;

    /// The link on which a message is about to be sent.
    fn link(&mut self, index: u32) -> &mut Self::Link;

    /// Whether the peer's payloads can be reduced where they arrive, as they come in whole numbers.
    fn has_rings(&self, index: u32) -> bool;

    /// Has a peer connected to, unless that has begun.
    fn dial(&mut self, index: u32);
}

/// What one call into this protocol works with.
pub(crate) struct Context<'a, H> {
    tagged: &'a mut Tagged,
    host: &'a mut H,
    quota: Quota,
}

impl<'a, H: Host> Context<'a, H> {
    pub fn new(tagged: &'a mut Tagged, host: &'a mut H) -> Self {
        Self { quota: tagged.copied.quota(), tagged, host }
    }

    /// Gives the operation that goes on with the send, if one is needed. That has the bytes from `lend`, or else a copy.
    fn send(
        &mut self,
        status: Status,
        bytes: Span<'_>,
        lend: impl FnOnce() -> Option<Buffer>,
        owner: Owner,
    ) -> Option<OpId> {
        let index = status.peer.index;
        let attempt = self.tagged.attempt_send(self.host.link(index), index, status.tag, bytes);
        if attempt != Attempt::Nothing {
            self.tagged.copied.add(status.len);
        }
        let copy = || {
            let mut copy = Vec::new();
            bytes.append_to(&mut copy);
            copy.into()
        };
        match attempt {
            Attempt::Delivered => None,
            Attempt::Buffered(ticket) => Some(self.tagged.await_ticket(status, owner, ticket)),
            _ => Some(self.tagged.send(status, lend().unwrap_or_else(copy), SendMode::Standard, owner, attempt)),
        }
    }

    /// Lets the peer hear what is due without waiting for the next round.
    fn pump(&mut self, index: u32) {
        if self.tagged.has_frames_for(index) {
            self.tagged.pump(self.host.link(index), index);
        }
    }
}

#[derive(Default)]
pub(crate) struct Collectives {
    /// By slot.
    groups: Vec<Option<Box<Group>>>,
    vacant: Vec<u32>,
    slots_by_id: HashMap<u64, u32>,
    /// How many groups have a collective under way.
    busy: usize,
    /// The groups that have run out of quota, and so have more to do though nothing has happened.
    unfinished: VecDeque<u32>,
    /// How many groups each list of peers has made, by its digest.
    lists: HashMap<u64, u64>,
    /// Failures of groups that this rank has not made yet, or has dropped.
    early_notices: VecDeque<(PeerId, Notice)>,
    commons: Commons,
}

/// Making and dropping groups.
impl Collectives {
    /// Every rank must come to the same id with no message. That is a digest of the peers and of `nonce`, or else of how
    /// many groups this list has made before. `node` is the word by which this rank's node is known.
    pub fn make_group(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        (peers, rank): (Arc<[Peer]>, usize),
        nonce: Option<u64>,
        node: u64,
    ) -> Result<Members> {
        let digest_of = |digest: Sha256| u64::from_le_bytes(*digest.finalize().first_chunk().expect("it has 32 bytes"));
        let list = peers.iter().fold(Sha256::new(), |digest, peer| digest.chain_update(peer.0.identity.0));
        let key = digest_of(list.clone());
        if peers.len() > MOST_RANKS {
            return Err(Error::invalid(format!("a group has at most {MOST_RANKS} ranks")));
        } else if nonce.is_none() && self.lists.len() == MOST_LISTS && !self.lists.contains_key(&key) {
            return Err(Error::invalid(format!(
                "this endpoint has made groups of {MOST_LISTS} different lists of peers"
            )));
        }
        let count = || {
            let count = self.lists.entry(key).or_default();
            std::mem::replace(count, *count + 1)
        };
        let id = digest_of(
            list.chain_update([u8::from(nonce.is_some())]).chain_update(nonce.unwrap_or_else(count).to_le_bytes()),
        );
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.groups.push(None);
            self.groups.len() as u32 - 1
        });
        let members = Members { id, slot, rank: rank as u32, peers };
        self.groups[slot as usize] = Some(Box::new(Group::new(members.clone())));
        self.slots_by_id.insert(id, slot);
        self.commons.node = node;
        let (early, others) = std::mem::take(&mut self.early_notices).into_iter().partition(|(_, it)| it.group == id);
        self.early_notices = others;
        early.into_iter().for_each(|(source, notice)| self.hear(cx, source, notice));
        Ok(members)
    }

    /// The group lasts until its collectives have ended.
    pub fn drop_group(&mut self, cx: &mut Context<'_, impl Host>, slot: u32) {
        self.with_group(cx, slot, |group, _| group.is_dropped = true);
    }

    /// Makes a change to a group, and then does what has become possible.
    fn with_group<H: Host, R>(
        &mut self,
        cx: &mut Context<'_, H>,
        slot: u32,
        change: impl FnOnce(&mut Group, &mut Context<'_, H>) -> R,
    ) -> Option<R> {
        let result = self.change_group(cx, slot, change);
        if self.commons.losses.need_attention() {
            self.attend_to_losses(cx);
        }
        result
    }

    /// As [`with_group`](Self::with_group), but it leaves the other groups alone.
    fn change_group<H: Host, R>(
        &mut self,
        cx: &mut Context<'_, H>,
        slot: u32,
        change: impl FnOnce(&mut Group, &mut Context<'_, H>) -> R,
    ) -> Option<R> {
        let group = self.groups[slot as usize].as_mut()?;
        self.busy -= usize::from(!group.is_idle());
        let result = change(group, cx);
        if group.advance(cx, &mut self.commons) {
            if !self.unfinished.contains(&slot) {
                self.unfinished.push_back(slot);
            }
            cx.tagged.mark_pending(group.members.own_peer().id().index);
        }
        self.busy += usize::from(!group.is_idle());
        if group.is_dropped && group.is_idle() {
            group.leave(cx, &mut self.commons);
            self.slots_by_id.remove(&group.members.id);
            self.groups[slot as usize] = None;
            self.vacant.push(slot);
        }
        Some(result)
    }

    #[inline]
    fn group(&self, slot: u32) -> Option<&Group> {
        self.groups.get(slot as usize)?.as_deref()
    }
}

/// Starting collectives, and ending them early. `members` is of a group of this endpoint's.
impl Collectives {
    /// The [shortcut](direct). `None` if the collective is done, and otherwise [`begin`](Self::begin) must follow.
    #[inline(always)]
    pub fn open_directly(
        &mut self,
        (tagged, rings): (&mut Tagged, &mut impl Rings),
        members: &Members,
        shape: &Shape,
        operands: &mut Operands,
    ) -> Option<HeadStart> {
        let spare = &mut self.commons.spare.scratch;
        let needs_scratch = shape.size > 2 && shape.kind.reduces();
        let group = self.groups[members.slot as usize].as_mut().filter(|group| group.is_idle() && group.is_sound());
        let Some(group) = group.filter(|_| !needs_scratch || spare.reserve(opening::SHORT)) else {
            return Some(HeadStart::NONE);
        };
        if needs_scratch {
            std::mem::swap(spare, &mut operands.scratch);
        }
        let head_start = direct::open(group, tagged, rings, shape, operands);
        if needs_scratch {
            std::mem::swap(spare, &mut operands.scratch);
        }
        group.started = group.started.wrapping_add(head_start.is_none().into());
        head_start
    }

    /// Fails if the group could not have a collective under way too.
    #[inline]
    pub fn check_room(&self, members: &Members) -> Result<()> {
        if self.busy >= MOST_BUSY && self.group(members.slot).is_some_and(Group::is_idle) {
            return Err(Error::invalid(format!(
                "{MOST_BUSY} groups have collectives under way, which is the most that may"
            )));
        }
        Ok(())
    }

    /// The operation keeps `buffer` for its owner.
    pub fn begin(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        members: &Members,
        (shape, operands, head_start): (Shape, Operands, HeadStart),
        (buffer, owner): (Buffer, Owner),
    ) -> OpId {
        if shape.kind == Kind::Shrink {
            self.commons.losses.search();
        }
        let begun = self.with_group(cx, members.slot, |group, cx| {
            let number = group.started;
            let id =
                cx.tagged.ops.begin_collective((members.slot, members.id), (number, shape.signature), buffer, owner);
            group.push(Task { id, number, shape, operands, head_start });
            id
        });
        begun.expect("a group outlasts its handles")
    }

    /// Fails the collective and its group, on every rank.
    pub fn cancel(&mut self, cx: &mut Context<'_, impl Host>, id: OpId) {
        self.with_group_of(cx, id, |group, cx| group.give_up(cx, Some(id)));
    }

    /// Fails the collective and its group, once it is known who has not entered. Until then it says when to call again.
    pub fn deadline_passed(&mut self, cx: &mut Context<'_, impl Host>, id: OpId) -> Option<Duration> {
        self.with_group_of(cx, id, |group, cx| group.deadline_passed(cx, id)).flatten()
    }

    fn with_group_of<H: Host, R>(
        &mut self,
        cx: &mut Context<'_, H>,
        id: OpId,
        change: impl FnOnce(&mut Group, &mut Context<'_, H>) -> R,
    ) -> Option<R> {
        let result = self.with_group(cx, cx.tagged.ops.group_of(id)?, change);
        self.serve(cx);
        result
    }

    /// See [`Group::lateness`]. `None` unless the operation is a collective that has not ended.
    pub fn lateness(&self, tagged: &Tagged, id: OpId) -> Option<Error> {
        self.group(tagged.ops.group_of(id)?)?.lateness()
    }

    /// The sends and receives without whose endings a collective cannot end. `None` as for [`lateness`](Self::lateness).
    pub fn transfers(&self, tagged: &Tagged, id: OpId) -> Option<Vec<OpId>> {
        self.group(tagged.ops.group_of(id)?).map(|group| group.transfers().collect())
    }

    /// It follows the tagged protocol's beginning to close.
    pub fn begin_close(&mut self, cx: &mut Context<'_, impl Host>) {
        self.with_busy_groups(cx, |group, cx| group.give_up(cx, None));
    }
}

/// Making progress.
impl Collectives {
    #[inline]
    pub fn has_work(&self, tagged: &Tagged) -> bool {
        tagged.has_work_for(Protocol::Collectives) || !self.unfinished.is_empty()
    }

    /// Acts on the notices that have arrived and the transfers that have ended. True if anything moved.
    #[inline(never)]
    pub fn serve(&mut self, cx: &mut Context<'_, impl Host>) -> bool {
        let mut moved = !self.unfinished.is_empty();
        loop {
            // Notices first: a rank that fails may close next, and its notice has the true cause.
            if let Some(message) = cx.tagged.next_request(Protocol::Collectives) {
                self.take_notice(cx, message);
            } else if let Some((_, context, outcome)) = cx.tagged.ops.next_ending(Protocol::Collectives) {
                self.with_group(cx, (context >> 32) as u32, |group, cx| {
                    group.end_transfer(cx, context as u32 as usize, outcome)
                });
            } else if let Some(slot) = self.next_unfinished(cx) {
                self.with_group(cx, slot, |_, _| ());
            } else {
                return moved;
            }
            moved = true;
        }
    }

    /// Groups take turns at the quota. If that is spent, the next round must come here again.
    fn next_unfinished(&mut self, cx: &mut Context<'_, impl Host>) -> Option<u32> {
        match self.group(*self.unfinished.front()?) {
            Some(group) if cx.tagged.copied.has_spent(cx.quota) => {
                cx.tagged.mark_pending(group.members.own_peer().id().index);
                None
            }
            _ => self.unfinished.pop_front(),
        }
    }

    fn take_notice(&mut self, cx: &mut Context<'_, impl Host>, message: Message) {
        let Status { peer, tag, len } = message.status();
        // The tag alone tells of a failure, so nobody hangs if the payload cannot be had.
        let payload = if len > WHOLE_FRAME || !cx.tagged.has_settled(&message) {
            cx.tagged.decline(message).map(|()| Vec::new())
        } else {
            cx.tagged.take_settled(message)
        };
        let Some(notice) = Notice::decode(tag, &payload.unwrap_or_default()) else { return };
        // A rank that has finished may have messages on their way to one that fails. Its answer comes after the last.
        if notice.news == News::Heard {
            cx.tagged.discard(Some(peer), Signature::any_in(notice.group));
            return;
        }
        let answer =
            matches!(notice.news, News::Failed(_)).then_some(Notice { sender: 0, news: News::Heard, ..notice });
        self.hear(cx, peer, notice);
        if let Some((tag, _)) = answer.filter(|_| !cx.tagged.is_closing()).map(|answer| answer.encode(0)) {
            cx.send(Status { peer, tag, len: 0 }, [][..].into(), || None, Owner::NOBODY);
            cx.pump(peer.index);
        }
    }

    fn hear(&mut self, cx: &mut Context<'_, impl Host>, source: PeerId, notice: Notice) {
        if let Some(&slot) = self.slots_by_id.get(&notice.group) {
            self.with_group(cx, slot, |group, cx| {
                if group.members.peers.get(notice.sender as usize).is_some_and(|peer| peer.id() == source) {
                    group.hear(cx, notice);
                }
            });
        } else if matches!(notice.news, News::Failed(_)) {
            cx.tagged.discard(Some(source), Signature::any_in(notice.group));
            if self.early_notices.len() == MOST_EARLY_NOTICES {
                self.early_notices.pop_front();
            }
            self.early_notices.push_back((source, notice));
        }
    }

    /// A peer has connected, or it has ended and so have its tagged operations.
    pub fn review_peer(&mut self, cx: &mut Context<'_, impl Host>, index: u32) {
        self.with_busy_groups(cx, |group, cx| group.review_ranks(cx, index));
        self.note_if_ended(cx, index);
    }

    fn with_busy_groups<H: Host>(&mut self, cx: &mut Context<'_, H>, change: impl Fn(&mut Group, &mut Context<'_, H>)) {
        self.serve(cx);
        for slot in 0..if self.busy > 0 { self.groups.len() as u32 } else { 0 } {
            self.with_group(cx, slot, &change);
        }
        self.serve(cx);
    }
}
