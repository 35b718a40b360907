//! Remote memory access: puts, gets and atomics on regions. `docs/regions.md` describes them.
//!
//! The *origin* starts an access, and the *target* owns the region. A [`Target`] is a place in such a region. An access that neither a mapping nor a NIC can
//! serve is a request and an answer with reserved tags. Files, NICs and time are behind [`Host`].

mod backlog;
mod context;
mod distance;
mod opened;
mod operation;
mod origin;
mod peer_list;
mod regions;
mod target;

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;
pub(crate) use opened::{Opening, Path};
pub(crate) use operation::{Summary, Work};
pub use operation::{Target, Until};

pub(crate) use self::context::{Context, Host};
use self::{
    context::{Role, Sending},
    opened::OpenedRegions,
    origin::OriginQueue,
    peer_list::PeerList,
    regions::Regions,
    target::TargetQueue,
};
use super::{Attempt, Destination, Message, OpId, Owner, Protocol, SendMode, Tagged, tagged::RESERVED_WINDOW};
use crate::{
    Access, Error, PeerId, Result, Status, Tag, View,
    buffer::Buffer,
    wire::{
        Interruption,
        rma::{Description, Request, Verb},
    },
};

/// The most accesses to one peer that are under way at once. Their requests wait at the target with their credit spent.
/// If they could spend it all, two peers that flood each other would have none left for their answers.
const WINDOW: usize = RESERVED_WINDOW / 4;

/// A shorter access does not wait to go by the NIC, where [accesses open regions](Regime::OpenedByAccess).
const WORTH_WAITING: usize = 16 << 10;

/// How an endpoint's regions come to be reached by a NIC.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Regime {
    /// The program opens a peer's region, and closing one waits until its peers have let go.
    #[default]
    OpenedByProgram,
    /// For libfabric, which has no such call. The first put or get over RDMA opens the region. It is an error there to use
    /// a closed one, so closing waits at most until the peers' NICs have the notice.
    OpenedByAccess,
    /// For libfabric, where the program may change the pages under a region. A NIC would go on with the old ones.
    MessagesOnly,
}

#[derive(Default)]
pub(crate) struct Rma {
    regime: Regime,
    /// The key and the serial number for each [`Role::Revocation`].
    revocations: HashMap<OpId, (u64, u64)>,
    regions: Regions,
    opened: OpenedRegions,
    /// By peer index.
    origins: HashMap<u32, OriginQueue>,
    targets: HashMap<u32, TargetQueue>,
    /// The peers whose queue has work that no message will announce: a NIC's transfers, or what a quota has cut short.
    /// Their channels are kept pending, so that the next round comes back to them.
    unfinished_origins: PeerList,
    unfinished_targets: PeerList,
    /// Includes each peer to which a write has still to set out.
    writers: BTreeSet<u32>,
    /// A region's serial number, with a peer whose request uses its memory.
    users: BTreeSet<(u64, u32)>,
    /// The peers for which `users` may be out of date.
    changed_users: PeerList,
}

/// Making progress.
impl Rma {
    #[inline]
    pub fn has_work(&self, tagged: &Tagged) -> bool {
        tagged.has_work_for(Protocol::Rma) || !self.unfinished_origins.is_empty() || !self.unfinished_targets.is_empty()
    }

    pub fn has_queue_for(&self, index: u32) -> bool {
        self.origins.contains_key(&index) || self.targets.contains_key(&index)
    }

    /// Serves peers' requests, and moves this endpoint's accesses on. True if anything moved. It ends no link.
    #[inline(never)]
    pub fn serve(&mut self, cx: &mut Context<'_, impl Host>) -> bool {
        let mut moved = false;
        for index in self.unfinished_origins.take() {
            moved |= self.advance_origin(cx, index);
        }
        // This endpoint's own accesses must not use up its peers' share.
        cx.renew_quota();
        for index in self.unfinished_targets.take() {
            moved |= self.advance_target(cx, index);
        }
        moved | self.serve_arrivals(cx)
    }

    /// Hands each request that has arrived, and each of RMA's own operations that has ended, to its queue.
    fn serve_arrivals(&mut self, cx: &mut Context<'_, impl Host>) -> bool {
        let mut moved = false;
        loop {
            if let Some((id, context, outcome)) = cx.tagged.ops.next_ending(Protocol::Rma) {
                let (role, peer) = Role::from_context(context);
                if let Role::Origin(number) = role {
                    self.origins.entry(peer).or_default().resume(cx, &mut self.opened, number, id, outcome);
                    self.advance_origin(cx, peer);
                } else if let Role::Revocation = role {
                    let (key, serial) = self.revocations.remove(&id).expect("it was noted when it began");
                    self.regions.remove_holder(cx.host, peer, key, serial);
                } else {
                    let queue = self.targets.entry(peer).or_default();
                    match role {
                        Role::FetchingAhead(number) => queue.backlog.fetched(number, outcome),
                        Role::DetachedAnswer => {
                            drop(outcome);
                            queue.detached_answer_ended(cx, &self.regions, peer);
                        }
                        _ => queue.resume(cx, &mut self.regions, peer, outcome),
                    }
                    self.advance_target(cx, peer);
                }
            } else if let Some(request) = cx.tagged.next_request(Protocol::Rma) {
                self.take_request(cx, request);
            } else {
                return moved;
            }
            moved = true;
        }
    }

    fn take_request(&mut self, cx: &mut Context<'_, impl Host>, message: Message) {
        let Status { peer, tag, len } = message.status();
        let discard = Destination::Buffer(Buffer::default());
        match Request::from_tag(tag) {
            // A revocation must take effect before any later message is received, so it waits behind nothing.
            Some(Request { verb: Verb::Revoke, key, offset: serial }) => {
                cx.receive(message, discard, Owner::NOBODY);
                let queue = self.origins.entry(peer.index).or_default();
                queue.opens.note_revocation(key, serial);
                queue.release(self.opened.revoke(peer, key, serial).filter(|_| len == 0));
                self.advance_origin(cx, peer.index);
            }
            // A later version's notice expects no answer, and would take one for that of its next request.
            None if tag.is_expendable() => cx.receive(message, discard, Owner::NOBODY),
            _ => {
                self.targets.entry(peer.index).or_default().backlog.push(message);
                self.advance_target(cx, peer.index);
            }
        }
    }

    pub fn advance_origin(&mut self, cx: &mut Context<'_, impl Host>, index: u32) -> bool {
        let Some(queue) = self.origins.get_mut(&index) else { return false };
        let moved = queue.advance(cx, &self.opened, index);
        if queue.is_empty() && cx.ending(index).is_some() {
            self.origins.remove(&index);
            self.writers.remove(&index);
            return moved;
        }
        if !queue.have_writes_set_out() {
            self.writers.insert(index);
        }
        if queue.needs_polling() {
            self.unfinished_origins.add(index);
            cx.tagged.mark_pending(index);
        }
        moved
    }

    fn advance_target(&mut self, cx: &mut Context<'_, impl Host>, index: u32) -> bool {
        let Some(queue) = self.targets.get_mut(&index) else { return false };
        let moved = queue.advance(cx, &mut self.regions, index);
        self.changed_users.add(index);
        if queue.is_idle() && cx.ending(index).is_some() {
            queue.record_use(&mut self.users, index);
            self.targets.remove(&index);
        } else if queue.needs_polling() {
            self.unfinished_targets.add(index);
            cx.tagged.mark_pending(index);
        }
        moved
    }

    /// Applies the peer's requests that are here, past any quota.
    fn drain_target(&mut self, cx: &mut Context<'_, impl Host>, index: u32) {
        loop {
            cx.renew_quota();
            self.advance_target(cx, index);
            self.serve_arrivals(cx);
            if !self.targets.get(&index).is_some_and(TargetQueue::needs_polling) {
                return;
            }
        }
    }

    /// Must come while the link that is about to end can still say what its NIC has done.
    pub fn note_last_transfers(&mut self, host: &impl Host, index: u32) {
        self.origins.entry(index).and_modify(|queue| queue.note_transfers(host, index));
    }

    /// The peer has a new link. What the last one's NIC has left undone starts again.
    pub fn restart_transfers(&mut self, cx: &mut Context<'_, impl Host>, index: u32, interruption: Interruption) {
        self.origins.entry(index).and_modify(|queue| queue.rewind(cx.tagged, interruption));
        self.advance_origin(cx, index);
    }

    /// Must come once the peer's link and its tagged operations have ended. Whoever then sees the ending also sees all
    /// that the peer has put, and may free exposed memory.
    pub fn end_peer(&mut self, cx: &mut Context<'_, impl Host>, index: u32) {
        self.opened.forget_peer(index);
        self.retry_open(cx, index);
        self.drain_target(cx, index);
        self.advance_origin(cx, index);
        self.regions.forget_holder(cx.host, index);
    }
}

/// The origin's side.
impl Rma {
    /// Whether accesses to the target pass its owner by, and so would not show that it has closed the region.
    pub fn bypasses_owner(&self, target: Target) -> bool {
        self.opened.get(target).is_some_and(|found| !matches!(found.path, Path::Messages(_)))
    }

    /// Whether a short put or atomic would have to wait for earlier accesses that the NIC has or is to get.
    pub fn would_wait_for_nic(&self, target: Target, is_put: bool) -> bool {
        let is_for_nic = is_put && self.bypasses_owner(target);
        self.origins.get(&target.peer.index).is_some_and(|queue| queue.would_wait_for_nic(is_for_nic))
    }

    /// `buffer` is in one part.
    pub fn begin(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        target: Target,
        work: Work,
        buffer: Buffer,
        owner: Owner,
    ) -> OpId {
        let status = Status { peer: target.peer, tag: Tag::new(target.offset), len: work.len(&buffer) };
        let id = cx.tagged.ops.begin_access(status, owner);
        let (index, queue) = (target.peer.index, self.origins.entry(target.peer.index).or_default());
        // Release 1 would register memory whose pages may change, and wait for this side when it closes the region.
        if self.regime == Regime::OpenedByAccess
            && matches!(work, Work::Put(_) | Work::Get)
            && self.opened.get(target).is_none()
            && cx.host.transferred(index).is_some()
            && cx.tagged.is_extended(index) == Some(true)
        {
            queue.open_for_access(target);
        }
        queue.push(target, work, buffer, Some(id));
        self.advance_origin(cx, target.peer.index);
        id
    }

    pub fn cancel(&mut self, cx: &mut Context<'_, impl Host>, index: u32, id: OpId) {
        self.origins.entry(index).and_modify(|queue| queue.cancel(cx.tagged, id));
        self.advance_origin(cx, index);
    }

    /// The answer to [`Host::fetch`]. With no region, the open goes on by a message.
    pub fn fetched(&mut self, cx: &mut Context<'_, impl Host>, index: u32, region: Option<(Description, Arc<View>)>) {
        self.origins.entry(index).and_modify(|queue| queue.fetched(cx, &mut self.opened, region));
        self.advance_origin(cx, index);
    }

    /// A copy through a mapping outlives its peer. This fails it, once the peer has ended.
    pub fn stop_copying(&mut self, cx: &mut Context<'_, impl Host>, index: u32) {
        self.origins.entry(index).and_modify(|queue| queue.stop_copying(cx.ending(index)));
        self.advance_origin(cx, index);
    }

    /// Whether the access is being copied through a mapping, which needs nothing of the peer.
    pub fn is_copying(&self, index: u32, id: OpId) -> bool {
        self.origins.get(&index).is_some_and(|queue| queue.is_copying(id))
    }

    /// What a pending access is, for an error.
    pub fn summary(&self, tagged: &Tagged, id: OpId) -> Option<Summary> {
        self.origins.get(&tagged.waits_for(id)?.index)?.summary(tagged, id)
    }

    /// The program has dropped a handle of the peer's region.
    pub fn release_dropped(&mut self, cx: &mut Context<'_, impl Host>, peer: PeerId, key: u64) {
        self.origins.entry(peer.index).or_default().release(self.opened.release_dropped(peer, key));
        self.advance_origin(cx, peer.index);
    }

    /// Whether every access that changes something is with its link, or done.
    pub fn have_writes_set_out(&mut self) -> bool {
        while self.writers.first().is_some_and(|index| self.origins[index].have_writes_set_out()) {
            self.writers.pop_first();
        }
        self.writers.is_empty()
    }

    /// The failure of an access that no flush has reported.
    pub fn take_unreported_failure(&mut self) -> Option<Error> {
        self.origins.values_mut().find_map(|queue| queue.unreported.take())
    }

    /// Takes back the failure that a flush gave, when nobody was there to hear it.
    #[cfg(feature = "tokio")]
    pub fn restore_unreported_failure(&mut self, index: u32, failure: Error) {
        self.origins.entry(index).and_modify(|queue| queue.unreported = Some(failure));
    }
}

/// The target's side.
impl Rma {
    /// Must come before the first region.
    pub fn set_regime(&mut self, regime: Regime) {
        (self.regime, self.regions.may_move) = (regime, regime == Regime::MessagesOnly);
    }

    /// Gives the region's serial number, under which the host must be ready to export it.
    pub fn add_region(&mut self, key: u64, view: Arc<View>, access: Access) -> Result<u64> {
        self.regions.add(key, view, access)
    }

    /// Tells each peer that has opened the region, or has `fetched` it. Until [`users_of`](Self::users_of) is empty, its
    /// memory is in use.
    pub fn close_region(&mut self, cx: &mut Context<'_, impl Host>, key: u64, fetched: &[u32]) {
        let Some((serial, holders)) = self.regions.close(cx.host, key) else { return };
        let holders = BTreeSet::from_iter(holders.into_iter().chain(fetched.iter().copied()));
        let notice = Request { verb: Verb::Revoke, key, offset: serial }.to_tag();
        for index in holders {
            if self.regime == Regime::OpenedByProgram {
                cx.send(index, notice, Buffer::default(), Owner::NOBODY);
                continue;
            }
            // The payload says that no release is wanted. One that waited for credit would hold up its sender's closing.
            let status = Status { peer: cx.tagged.peer(index).id(), tag: notice, len: 1 };
            let owner = Role::Revocation.owner(index);
            let id = cx.tagged.send(status, vec![0].into(), SendMode::Standard, owner, Attempt::Nothing);
            self.revocations.insert(id, (key, serial));
            cx.tagged.pump(cx.host.link(index), index);
            // It may now have to wait for the peer's program, which closing must not.
            if cx.tagged.is_queued(id) {
                self.regions.remove_holder(cx.host, index, key, serial);
            }
        }
    }

    /// The indices of the peers that can still touch a closed region's memory.
    pub fn users_of(&mut self, serial: u64) -> Vec<u32> {
        for index in self.changed_users.take() {
            self.targets.entry(index).and_modify(|queue| queue.record_use(&mut self.users, index));
        }
        let served = self.users.range((serial, 0)..=(serial, u32::MAX)).map(|&(_, index)| index);
        self.regions.nic_holders_of_closed(serial).chain(served).collect()
    }

    /// Takes up the peer's open again, if that waits for the host.
    pub fn retry_open(&mut self, cx: &mut Context<'_, impl Host>, index: u32) {
        self.targets.entry(index).and_modify(|queue| queue.retry_open(cx, &mut self.regions, index));
        self.advance_target(cx, index);
    }

    /// Applies the requests that are here, and forgets the rest. The tagged protocol must begin to close next.
    pub fn begin_close(&mut self, cx: &mut Context<'_, impl Host>) {
        self.serve_arrivals(cx);
        self.unfinished_targets.take().into_iter().for_each(|index| self.drain_target(cx, index));
        self.targets.values_mut().for_each(TargetQueue::forget_requests);
    }
}
