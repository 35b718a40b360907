//! Remote memory access: puts, gets and atomics on regions. `docs/regions.md` describes them.
//!
//! The *origin* starts an access, and the *target* owns the region. A [`Target`] is a place in such a region. An access that neither a mapping nor a NIC can
//! serve is a request and an answer with reserved tags. Files, NICs and time are behind [`Host`].

mod opened;
mod operation;
mod origin;
mod regions;
mod target;

use std::sync::Arc;

use foldhash::HashMap;
pub(crate) use opened::{Opening, Path};
pub(crate) use operation::{Summary, Work};
pub use operation::{Target, Until};

use self::{opened::OpenedRegions, origin::OriginQueue, regions::Regions, target::TargetQueue};
use super::{
    Attempt, Destination, Message, Notify, OpId, Owner, SendMode, Tagged,
    quota::{QUANTUM, Quota},
};
use crate::{
    Access, Error, PeerId, Result, Status, Tag, View,
    buffer::Buffer,
    memory::{Denial, Update},
    wire::{
        Sink,
        rma::{Description, Method, Request, Verb},
    },
};

/// An atomic costs as much as copying this many bytes, or more.
const COST_OF_AN_ATOMIC: usize = 64;

/// What RMA needs of the links and the system. A region is named by its serial number.
pub(crate) trait Host {
    type Link: Sink;

    /// The link on which a message is about to be sent.
    fn link(&mut self, index: u32) -> &mut Self::Link;

    /// Lets the peer reach one of this endpoint's regions. `None` if that must wait for [`Rma::retry_open`].
    fn export(&mut self, index: u32, serial: u64, has_checksums: bool, is_retry: bool) -> Option<Method>;

    /// No peer's NIC will reach the region again.
    fn unexport(&mut self, serial: u64);

    /// Takes up what the peer has exported. An error says why messages must serve, and may name the `owner`.
    fn import(&mut self, index: u32, owner: &str, description: &Description) -> Result<Path, String>;

    /// Has the NIC write `buffer` to the peer's memory, or read into it. That is done when
    /// [`transferred`](Self::transferred) reaches the result. The caller keeps the buffer until then, or until the
    /// link has ended.
    fn transfer(&mut self, index: u32, address: u64, key: u32, writes: bool, buffer: &Buffer) -> u64;

    /// How many transfers the link has done, while it lasts.
    fn transferred(&self, index: u32) -> Option<u64>;
}

/// What became of a request or an answer at once.
enum Sending {
    /// The link has taken all of it, so its buffer comes back.
    Done(Buffer),
    /// Its buffer comes back with this operation's outcome.
    Pending(OpId),
}

/// What one call into RMA works with.
pub(crate) struct Context<'a, H> {
    tagged: &'a mut Tagged,
    host: &'a mut H,
    quota: Quota,
}

impl<'a, H: Host> Context<'a, H> {
    pub fn new(tagged: &'a mut Tagged, host: &'a mut H) -> Self {
        Self { quota: tagged.copied.quota(), tagged, host }
    }

    fn has_quota(&self) -> bool {
        !self.tagged.copied.has_spent(self.quota)
    }

    fn renew_quota(&mut self) {
        self.quota = self.tagged.copied.quota();
    }

    fn ending(&self, index: u32) -> Option<&Error> {
        self.tagged.peer(index).ending()
    }

    /// Sends a request or an answer.
    fn send(&mut self, index: u32, tag: Tag, buffer: Buffer, owner: Owner) -> Sending {
        let link = self.host.link(index);
        let attempt = self.tagged.attempt_send(link, index, tag, buffer.span_at(0, usize::MAX));
        if attempt != Attempt::Nothing {
            self.tagged.copied.add(buffer.len());
        }
        match attempt {
            Attempt::Delivered => return Sending::Done(buffer),
            Attempt::Buffered(_) => {
                self.tagged.mark_pending(index);
                return Sending::Done(buffer);
            }
            Attempt::Nothing | Attempt::Begun(_) => {}
        }
        let status = Status { peer: self.tagged.peer(index).id(), tag, len: buffer.len() };
        let id = self.tagged.send(status, buffer, SendMode::Standard, owner, attempt);
        self.tagged.pump(link, index);
        Sending::Pending(id)
    }

    /// Receives a request's payload, and lets a CTS leave at once.
    fn receive(&mut self, request: Message, into: Destination, owner: Owner) {
        let index = request.status().peer.index;
        self.tagged.receive_claimed(request, into, owner).expect("a request stays until it is received or forgotten");
        self.tagged.pump(self.host.link(index), index);
    }

    /// Applies an atomic to the next numbers after `done` bytes, and says how many bytes are done then.
    fn update_some(
        &mut self,
        (view, offset): (&View, u64),
        update: Update,
        arguments: &mut [u8],
        done: usize,
    ) -> Result<usize, Denial> {
        let (len, size) = (update.target_len(arguments.len()), update.kind.size());
        let end = len.min(done + QUANTUM / COST_OF_AN_ATOMIC * size);
        self.tagged.copied.add((end - done) / size * COST_OF_AN_ATOMIC);
        if end - done == len {
            return view.update(offset, update, arguments).map(|()| len);
        }
        let (operands, expected) = arguments.split_at_mut(len);
        let mut piece = [&operands[done..end], expected.get(done..end).unwrap_or_default()].concat();
        view.update(offset + done as u64, update, &mut piece)?;
        operands[done..end].copy_from_slice(&piece[..end - done]);
        Ok(end)
    }
}

/// The queue that one of the library's own sends or receives belongs to. It is that operation's context word.
#[derive(Clone, Copy)]
enum Role {
    Target { peer: u32 },
    Origin { peer: u32, number: u32 },
}

impl Role {
    const TARGET: u64 = 1 << 63;

    fn owner(self) -> Owner {
        let context = match self {
            Self::Target { peer } => Self::TARGET | u64::from(peer) << 32,
            Self::Origin { peer, number } => u64::from(peer) << 32 | u64::from(number),
        };
        Owner { notify: Notify::Library, context }
    }

    fn from_context(context: u64) -> Self {
        let peer = ((context & !Self::TARGET) >> 32) as u32;
        if context & Self::TARGET == 0 { Self::Origin { peer, number: context as u32 } } else { Self::Target { peer } }
    }
}

#[derive(Default)]
pub(crate) struct Rma {
    regions: Regions,
    opened: OpenedRegions,
    /// By peer index.
    origins: HashMap<u32, OriginQueue>,
    targets: HashMap<u32, TargetQueue>,
    unfinished_origins: Unfinished,
    unfinished_targets: Unfinished,
}

/// The peers whose queue has work that no message will announce: a NIC's transfers, or what a quota has cut short.
#[derive(Default)]
struct Unfinished(Vec<u32>);

impl Unfinished {
    /// The peer's channel is kept pending, so that the next round comes back to it.
    fn add(&mut self, tagged: &mut Tagged, index: u32) {
        tagged.mark_pending(index);
        if !self.0.contains(&index) {
            self.0.push(index);
        }
    }

    /// A quota may reach only the first, so they take turns at that.
    fn take(&mut self) -> Vec<u32> {
        if !self.0.is_empty() {
            self.0.rotate_left(1);
        }
        std::mem::take(&mut self.0)
    }
}

/// Making progress.
impl Rma {
    #[inline]
    pub fn has_work(&self, tagged: &Tagged) -> bool {
        tagged.has_work_for_library() || !self.unfinished_origins.0.is_empty() || !self.unfinished_targets.0.is_empty()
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
            if let Some((id, context, outcome)) = cx.tagged.ops.next_of_library() {
                match Role::from_context(context) {
                    Role::Target { peer } => {
                        self.targets.entry(peer).or_default().resume(cx, &mut self.regions, peer, outcome);
                        self.advance_target(cx, peer);
                    }
                    Role::Origin { peer, number } => {
                        self.origins.entry(peer).or_default().resume(cx, &mut self.opened, number, id, outcome);
                        self.advance_origin(cx, peer);
                    }
                }
            } else if let Some(request) = cx.tagged.next_request() {
                self.take_request(cx, request);
            } else {
                return moved;
            }
            moved = true;
        }
    }

    fn take_request(&mut self, cx: &mut Context<'_, impl Host>, message: Message) {
        let Status { peer, tag, .. } = message.status();
        let discard = Destination::Buffer(Buffer::default());
        match Request::from_tag(tag) {
            // A revocation must take effect before any later message is received, so it waits behind nothing.
            Some(Request { verb: Verb::Revoke, key, offset: serial }) => {
                cx.receive(message, discard, Owner::NOBODY);
                let queue = self.origins.entry(peer.index).or_default();
                queue.note_revocation(key, serial);
                queue.release(self.opened.revoke(peer, key, serial));
                self.advance_origin(cx, peer.index);
            }
            // A later version's notice expects no answer, and would take one for that of its next request.
            None if tag.is_expendable() => cx.receive(message, discard, Owner::NOBODY),
            _ => {
                self.targets.entry(peer.index).or_default().push(message);
                self.advance_target(cx, peer.index);
            }
        }
    }

    fn advance_origin(&mut self, cx: &mut Context<'_, impl Host>, index: u32) -> bool {
        let Some(queue) = self.origins.get_mut(&index) else { return false };
        let moved = queue.advance(cx, &self.opened, index);
        if queue.is_empty() && cx.ending(index).is_some() {
            self.origins.remove(&index);
        } else if queue.needs_polling() {
            self.unfinished_origins.add(cx.tagged, index);
        }
        moved
    }

    fn advance_target(&mut self, cx: &mut Context<'_, impl Host>, index: u32) -> bool {
        let Some(queue) = self.targets.get_mut(&index) else { return false };
        let moved = queue.advance(cx, &self.regions, index);
        if queue.is_idle() && cx.ending(index).is_some() {
            self.targets.remove(&index);
        } else if queue.needs_polling() {
            self.unfinished_targets.add(cx.tagged, index);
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
        self.origins.entry(target.peer.index).or_default().push(target, work, buffer, Some(id));
        self.advance_origin(cx, target.peer.index);
        id
    }

    pub fn cancel(&mut self, cx: &mut Context<'_, impl Host>, index: u32, id: OpId) {
        self.origins.entry(index).and_modify(|queue| queue.cancel(cx.tagged, id));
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
    pub fn have_writes_set_out(&self) -> bool {
        self.origins.values().all(OriginQueue::have_writes_set_out)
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
    /// Gives the region's serial number, under which the host must be ready to export it.
    pub fn add_region(&mut self, key: u64, view: Arc<View>, access: Access) -> Result<u64> {
        self.regions.add(key, view, access)
    }

    /// Tells each peer that has opened the region. Until [`users_of`](Self::users_of) is empty, its memory is in use.
    pub fn close_region(&mut self, cx: &mut Context<'_, impl Host>, key: u64) {
        let Some((serial, holders)) = self.regions.close(cx.host, key) else { return };
        let notice = Request { verb: Verb::Revoke, key, offset: serial }.to_tag();
        for index in holders {
            cx.send(index, notice, Buffer::default(), Owner::NOBODY);
        }
    }

    /// The indices of the peers that can still touch a closed region's memory.
    pub fn users_of(&self, serial: u64) -> Vec<u32> {
        let served = self.targets.iter().filter(|(_, queue)| queue.is_using(serial)).map(|(&index, _)| index);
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
