//! Moving frames between the protocols and the links. It is generic over the platform, so the simulator runs it as it
//! ships. The [rules](super) that it keeps are numbered in the engine's module.

use std::{collections::VecDeque, time::Duration};

use super::{
    cadence::{Cadence, WEIGHT_PER_SCAN},
    exports::{Exports, RmaHost},
    hosts::{CollectiveHost, WatchedRings},
    links::Links,
    platform::{Platform, Ready},
    pull,
};
use crate::{
    Access, Error, ErrorKind, Filter, Message, Payload, Peer, PeerId, Result, SharedBuffer, Source, Status, Tag,
    buffer::{Buffer, Operands, Span},
    memory::Shared,
    proto::{
        Attempt, Destination, OpId, Owner, Place, Protocol, SendMode, Tagged, Terms,
        collective::{self, Collectives, HeadStart, Members, Shape},
        rma::{Context, Rma, Summary, Target, Work},
        rpc::{self, Reply, Rpc, Taken},
    },
    transport::{Capabilities, Export, Fault, Link},
    wire::Interruption,
};

/// About a microsecond, as a spin takes a cycle or two. After that the wait is long enough for its set-up not to matter.
const DIRECT_SPINS: usize = 2048;
/// A sleeper that holds a bulk ring or a wide window wakes this often, to give it back once it has lain idle.
const TRIM_EVERY: Duration = Duration::from_millis(600);
const SLEEP_WITHOUT_BARRIER: Duration = Duration::from_millis(2);

/// What the datapath has come across, and leaves to its owner.
pub(crate) enum Notice {
    /// The mailbox's doorbell has rung.
    Mail,
    /// The peer with this index has ended.
    Ended { index: u32 },
    /// A collective needs the peer with this index, which may not have been dialled.
    Wanted { index: u32 },
}

pub(crate) struct Datapath<P: Platform> {
    pub tagged: Tagged,
    links: Links<P>,
    cadence: Cadence,
    /// Whether the active links have been armed for a sleep.
    is_armed: bool,
    /// Whether the next round must serve descriptors: it follows a sleep, or a quota has left some in `ready`.
    must_scan: bool,
    ready: VecDeque<Ready>,
    notices: VecDeque<Notice>,
    /// After the links, so that no NIC reaches a region or a buffer that is gone.
    rma: Rma,
    exports: Exports,
    rpc: Rpc,
    collectives: Collectives,
    /// Once this side has finished its sends and is parting, a peer that has everything may hang up.
    pub is_parting: bool,
    /// A list of indices, kept for its capacity.
    spare_list: Vec<u32>,
}

/// Peers and their links.
impl<P: Platform> Datapath<P> {
    pub fn new(tagged: Tagged, platform: P) -> Self {
        Self {
            tagged,
            links: Links::new(platform),
            cadence: Cadence::default(),
            is_armed: false,
            must_scan: false,
            ready: VecDeque::new(),
            notices: VecDeque::new(),
            rma: Rma::default(),
            exports: Exports::default(),
            rpc: Rpc::default(),
            collectives: Collectives::default(),
            is_parting: false,
            spare_list: Vec::new(),
        }
    }

    pub fn platform(&self) -> &P {
        &self.links.platform
    }

    pub fn platform_mut(&mut self) -> &mut P {
        &mut self.links.platform
    }

    pub fn add_peer(&mut self, peer: Peer) {
        self.links.make_room_for(peer.id().index);
        self.tagged.add_peer(peer);
    }

    /// The platform must be watching the link's descriptors.
    pub fn attach(&mut self, index: u32, link: P::Link, terms: Terms) {
        self.tagged.connected(index, terms);
        self.links.attach(index, link);
        self.with_rpc(|rpc, cx| rpc.advance(cx, index));
        self.with_rma(|rma, cx| rma.advance_origin(cx, index));
        self.with_collectives(|all, cx| all.review_peer(cx, index));
    }

    /// Lets `change` put another connection under a link, or none. With another, it says what the last one's NIC has done.
    pub fn relink(&mut self, index: u32, change: impl FnOnce(&mut P::Link, &mut P) -> Option<Interruption>) {
        self.rma.note_last_transfers(&RmaHost { links: &mut self.links, exports: &mut self.exports }, index);
        if let Some(interruption) = self.links.change(index, change) {
            self.with_rma(|rma, cx| rma.restart_transfers(cx, index, interruption));
        }
        self.pump(index);
        self.serve_ready(index);
    }

    pub fn link(&mut self, index: u32) -> &mut P::Link {
        self.links.activate(index)
    }

    pub fn capabilities(&self, index: u32) -> Capabilities {
        self.links.get(index).capabilities()
    }

    /// See [`Link::progress_count`].
    pub fn progress_count(&self, index: u32) -> u64 {
        self.links.get(index).progress_count()
    }

    /// Whether the peer's side has all that was sent to it.
    pub fn has_everything(&self, index: u32) -> bool {
        !self.tagged.is_sending(index) && self.links.get(index).is_settled()
    }

    /// Ends a peer whose link has failed, or first has it probed. Returns true, as that counts as progress.
    #[cold]
    pub fn lose(&mut self, index: u32, fault: Fault) -> bool {
        self.tagged.confirm(self.links.get(index), index);
        let ending = match fault {
            Fault::Ended(error) => error,
            Fault::Lost(_) if self.is_parting && self.has_everything(index) => out_of_reach(),
            Fault::Lost(cause) => {
                let was_reset = cause.is_some();
                let ending = self.platform().explain_loss(index, cause, self.tagged.reported_memory(index));
                if self.links.platform.doubt(index, &ending, was_reset) {
                    self.detach(index);
                    return true;
                }
                ending
            }
        };
        self.end(index, ending);
        true
    }

    /// As [`end_with`](Self::end_with), for an ending that is worded to follow the peer's name.
    pub fn end(&mut self, index: u32, ending: Error) {
        self.end_with(index, ending.said_of(self.tagged.peer(index)));
    }

    /// The one way in which a peer ends, whatever the cause (rule 7). It does nothing to one that has ended.
    pub fn end_with(&mut self, index: u32, ending: Error) {
        let peer = self.tagged.peer(index);
        if peer.ending().is_none() {
            let ending = ending.concerning(peer.id());
            self.detach(index);
            self.tagged.end_peer(index, ending);
            self.with_rpc(|rpc, cx| rpc.end_peer(cx, index));
            self.with_rma(|rma, cx| rma.end_peer(cx, index));
            self.with_collectives(|all, cx| all.review_peer(cx, index));
            self.notices.push_back(Notice::Ended { index });
        }
    }

    /// Ends the link alone. Operations with the peer wait until it ends too.
    fn detach(&mut self, index: u32) {
        self.rma.note_last_transfers(&RmaHost { links: &mut self.links, exports: &mut self.exports }, index);
        self.links.detach(index);
    }

    /// As [`end`](Self::end), and no operation with the peer is left, even if it had ended before.
    pub fn abandon(&mut self, index: u32, ending: Error) {
        self.end(index, ending);
        self.tagged.stop_copying(index);
        self.with_rma(|rma, cx| rma.stop_copying(cx, index));
    }

    #[inline(always)]
    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    pub fn next_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    /// Takes the links out for good, when the engine is dropped.
    pub fn take_links(&mut self) -> impl Iterator<Item = P::Link> {
        self.links.take_all()
    }
}

pub(super) fn out_of_reach() -> Error {
    Error::new(ErrorKind::Closed, "is out of reach, because this endpoint has closed")
}

/// Starting and cancelling operations. The peer is one that the protocol knows.
impl<P: Platform> Datapath<P> {
    /// Counts a call that may finish with no round. True if it must make one (rule 5).
    #[inline(always)]
    pub fn count_call(&mut self) -> bool {
        self.cadence.count_call()
    }

    /// The shortcut for a short message to a busy local peer. True if it is in the ring. It makes no operation.
    #[inline(always)]
    pub fn send_directly(&mut self, peer: PeerId, tag: Tag, payload: Span<'_>) -> bool {
        let Some(rings) = self.links.active_rings(peer.index).filter(|_| !self.cadence.count_call()) else {
            return false;
        };
        let is_sent = self.tagged.send_directly(
            peer,
            tag,
            payload.len(),
            #[inline(always)]
            |header| rings.write_if_room(header, payload),
        );
        if is_sent {
            rings.announce_records();
        }
        is_sent
    }

    /// Tries to put a message straight into its link.
    #[inline(always)]
    pub fn attempt_send(&mut self, index: u32, tag: Tag, payload: Span<'_>) -> Attempt {
        self.tagged.attempt_send(self.links.activate(index), index, tag, payload)
    }

    /// Tries to lend a buffer at once. True if its envelope is in the ring.
    #[inline]
    pub fn attempt_loan(&mut self, index: u32, tag: Tag, buffer: &SharedBuffer) -> bool {
        self.tagged.attempt_loan(self.links.activate(index), index, tag, buffer)
    }

    /// Makes the operation for a send that `attempt` did not finish.
    #[inline(never)]
    pub fn send(&mut self, status: Status, buffer: Buffer, mode: SendMode, owner: Owner, attempt: Attempt) -> OpId {
        let id = self.tagged.send(status, buffer, mode, owner, attempt);
        if attempt == Attempt::Nothing {
            self.pump(status.peer.index);
        }
        id
    }

    /// The shortcut for a blocking receive while there is nothing else to do. It watches the active rings for a moment,
    /// and takes the next message if that is the one. `must_stop` cuts the moment short.
    #[inline(always)]
    pub fn receive_directly(
        &mut self,
        source: Source,
        filter: Filter,
        buffer: &mut [u8],
        must_stop: impl Fn() -> bool,
    ) -> Option<Status> {
        let index = self.watch_rings(self.tagged.is_at_rest(), must_stop)?;
        let rings = self.links.active_rings(index)?;
        let status = self.tagged.receive_directly(index, rings.whole_frames()?, source, filter, buffer.into())?;
        rings.publish_if_due();
        self.pump_if_pending(index);
        Some(status)
    }

    /// As [`receive_directly`](Self::receive_directly), for a shared buffer that is lent.
    #[inline(always)]
    pub fn borrow_directly(
        &mut self,
        source: Source,
        filter: Filter,
        must_stop: impl Fn() -> bool,
    ) -> Option<(SharedBuffer, Status)> {
        let index = self.watch_rings(self.tagged.is_at_rest(), must_stop)?;
        let rings = self.links.active_rings(index)?;
        let received = self.tagged.borrow_directly(index, rings.whole_frames()?, source, filter)?;
        rings.publish_if_due();
        self.pump_if_pending(index);
        Some(received)
    }

    /// The one active ring that gets a frame within a moment, unless a round is due.
    #[inline(always)]
    fn watch_rings(&mut self, is_at_rest: bool, must_stop: impl Fn() -> bool) -> Option<u32> {
        let spins = self.spins_for_shortcut(is_at_rest)?;
        self.links.await_rings(spins, must_stop)
    }

    /// How often a shortcut may look at the rings. `None` if a round is due.
    #[inline(always)]
    fn spins_for_shortcut(&mut self, is_at_rest: bool) -> Option<usize> {
        self.note_time_now_and_then();
        let needs_round = self.must_scan || self.links.round_weight() == WEIGHT_PER_SCAN;
        if needs_round || !is_at_rest || self.cadence.count_call() {
            return None;
        }
        Some(if self.tagged.prefers_pull { 1 } else { DIRECT_SPINS })
    }

    #[inline(always)]
    fn pump_if_pending(&mut self, index: u32) {
        if self.tagged.has_pending() {
            self.pump(index);
        }
    }

    #[inline(always)]
    pub fn receive(&mut self, source: Option<PeerId>, filter: Filter, into: impl Place, owner: Owner) -> OpId {
        let were_pending = self.tagged.pending().len();
        let id = self.tagged.receive(source, filter, into, owner);
        if self.tagged.pending().len() > were_pending {
            self.pump_newly_pending(were_pending);
        }
        id
    }

    pub fn receive_claimed(&mut self, message: Message, into: Destination, owner: Owner) -> Result<OpId> {
        let index = message.status().peer.index;
        self.tagged.receive_claimed(message, into, owner).inspect(|_| self.pump(index))
    }

    /// Withdraws any operation, if that is still possible.
    pub fn cancel(&mut self, id: OpId) {
        if self.tagged.ops.group_of(id).is_some() {
            return self.with_collectives(|all, cx| all.cancel(cx, id));
        }
        if self.tagged.ops.pending_call(id).is_some() {
            return self.with_rpc(|rpc, cx| rpc.give_up(cx, id, Error::cancelled()));
        }
        let peer = self.tagged.waits_for(id);
        match peer.filter(|_| self.tagged.ops.is_access(id)) {
            Some(peer) => self.with_rma(|rma, cx| rma.cancel(cx, peer.index, id)),
            None => self.tagged.cancel(id),
        }
        peer.inspect(|peer| self.pump(peer.index));
    }

    /// The indices of the peers without which a pending operation cannot end, even if it is withdrawn.
    pub fn peers_holding(&self, id: OpId) -> Vec<u32> {
        let operations = self.collectives.transfers(&self.tagged, id).unwrap_or_else(|| vec![id]);
        operations.into_iter().filter_map(|id| self.tagged.waits_for(id)).map(|peer| peer.index).collect()
    }

    /// Whether this side is copying the operation's bytes, and can finish it with no help from the peer.
    pub fn is_copying(&self, id: OpId) -> bool {
        self.tagged.is_pullable(id) || self.tagged.waits_for(id).is_some_and(|peer| self.rma.is_copying(peer.index, id))
    }

    /// Lets a peer hear what is due without waiting for the next round, which may be far off.
    pub fn pump(&mut self, index: u32) {
        self.tagged.pump(self.links.activate(index), index);
    }

    #[cold]
    fn pump_newly_pending(&mut self, from: usize) {
        for place in from..self.tagged.pending().len() {
            self.pump(self.tagged.pending()[place]);
        }
    }
}

/// Calls.
impl<P: Platform> Datapath<P> {
    #[inline(always)]
    pub fn rpc(&self) -> &Rpc {
        &self.rpc
    }

    pub(super) fn with_rpc<R>(&mut self, work: impl FnOnce(&mut Rpc, &mut rpc::Context<'_, Links<P>>) -> R) -> R {
        work(&mut self.rpc, &mut rpc::Context { tagged: &mut self.tagged, host: &mut self.links })
    }

    /// The shortcut for a short call to a busy local peer. See [`Rpc::call_directly`].
    #[inline(always)]
    pub fn call_directly(
        &mut self,
        peer: PeerId,
        method: u32,
        wants_reply: bool,
        payload: &Payload<'_>,
    ) -> Option<u64> {
        let is_due = self.tagged.knows(peer) && !self.cadence.count_call();
        let (rings, bytes) = (self.links.active_rings(peer.index).filter(|_| is_due)?, payload.span());
        let write = |header| rings.write_if_whole(header, bytes);
        let number = self.rpc.call_directly(&mut self.tagged, peer.index, (method, wants_reply, bytes.len()), write)?;
        rings.announce_records();
        Some(number)
    }

    /// As [`receive_directly`](Self::receive_directly), for the reply to the call that has just left directly.
    #[inline(always)]
    pub fn take_reply_directly(&mut self, peer: PeerId, number: u64, must_stop: impl Fn() -> bool) -> Option<Vec<u8>> {
        self.rpc.spare.prepare();
        let index = self.watch_rings(!self.tagged.has_pending(), must_stop).filter(|&index| index == peer.index)?;
        let rings = self.links.active_rings(index)?;
        let reply = self.rpc.take_reply_directly(&mut self.tagged, index, rings.whole_frames()?, number)?;
        rings.publish_if_due();
        self.pump_if_pending(index);
        Some(reply)
    }

    /// As [`receive_directly`](Self::receive_directly), for a peer's call.
    #[inline(always)]
    pub fn take_call_directly(&mut self, must_stop: impl Fn() -> bool) -> Option<Taken> {
        self.rpc.spare.prepare();
        let index = self.watch_rings(!self.tagged.has_pending() && !self.rpc.has_calls(), must_stop)?;
        let rings = self.links.active_rings(index)?;
        let call = self.rpc.take_directly(&mut self.tagged, index, rings.whole_frames()?)?;
        rings.publish_if_due();
        self.pump_if_pending(index);
        Some(call)
    }

    /// A reply to a client that has been forgotten goes nowhere.
    #[inline(always)]
    pub fn reply(&mut self, client: PeerId, number: u64, reply: Reply<'_>) -> Result<()> {
        if !self.tagged.knows(client) {
            return Ok(());
        }
        let (index, tag, bytes) = (client.index, reply.envelope(number).to_tag(), reply.payload().span());
        if let Some(rings) = self.links.active_rings(index)
            && self.tagged.send_reserved_directly(index, tag, bytes.len(), |header| rings.write_if_whole(header, bytes))
        {
            rings.announce_records();
            return Ok(());
        }
        self.with_rpc(|rpc, cx| rpc.reply(cx, index, number, reply))
    }

    /// Drops the peer's messages and calls that wait for the program.
    pub fn discard_from(&mut self, index: u32) {
        self.rpc.discard_calls_from(&mut self.tagged, index);
        self.tagged.discard(Some(self.tagged.peer(index).id()), Filter::ANY);
    }
}

/// Collectives.
impl<P: Platform> Datapath<P> {
    #[inline(always)]
    pub fn collectives(&self) -> &Collectives {
        &self.collectives
    }

    pub fn with_collectives<R>(
        &mut self,
        work: impl FnOnce(&mut Collectives, &mut collective::Context<'_, CollectiveHost<'_, P>>) -> R,
    ) -> R {
        let mut host = CollectiveHost { links: &mut self.links, notices: &mut self.notices };
        work(&mut self.collectives, &mut collective::Context::new(&mut self.tagged, &mut host))
    }

    /// The shortcut for a blocking collective while there is nothing else to do. See [`Collectives::open_directly`].
    #[inline(always)]
    pub fn open_directly(
        &mut self,
        members: &Members,
        shape: &Shape,
        operands: &mut Operands,
        (must_stop, pause): (impl Fn() -> bool, impl FnMut() -> bool),
    ) -> Option<HeadStart> {
        let is_at_rest = !self.tagged.has_unexpected() && !self.tagged.has_pending();
        let Some(spins) = self.spins_for_shortcut(is_at_rest) else { return Some(HeadStart::NONE) };
        // Ranks that copy more come further apart.
        let spins = if self.tagged.prefers_pull { spins } else { spins + shape.input_len().min(64 << 10) / 2 };
        let mut rings = WatchedRings { links: &mut self.links, spins, must_stop, pause };
        let head_start = self.collectives.open_directly((&mut self.tagged, &mut rings), members, shape, operands);
        // Credit may have become due. A collective that goes on must begin before anything else moves.
        if head_start.is_none() {
            self.flush_if_pending();
        }
        head_start
    }
}

/// Regions.
impl<P: Platform> Datapath<P> {
    pub fn rma(&mut self) -> &mut Rma {
        &mut self.rma
    }

    pub fn access_summary(&self, id: OpId) -> Option<Summary> {
        self.rma.summary(&self.tagged, id)
    }

    /// Whether RMA still has work for a peer, which may have ended.
    pub fn has_rma_with(&self, index: u32) -> bool {
        self.rma.has_queue_for(index)
    }

    pub fn with_rma<R>(&mut self, work: impl FnOnce(&mut Rma, &mut Context<'_, RmaHost<'_, P>>) -> R) -> R {
        let mut host = RmaHost { links: &mut self.links, exports: &mut self.exports };
        work(&mut self.rma, &mut Context::new(&mut self.tagged, &mut host))
    }

    /// Gives the region's serial number.
    pub fn add_region(&mut self, key: u64, memory: Shared, access: Access) -> Result<u64> {
        let serial = self.rma.add_region(key, memory.view.clone(), access)?;
        self.exports.insert(serial, Export::new(memory, access));
        Ok(serial)
    }

    /// Starts an access, and says whether anything else moved. `buffer` is in one part.
    pub fn access(&mut self, target: Target, work: Work, buffer: Buffer, owner: Owner) -> (OpId, bool) {
        // Nothing else would tell a program that only uses a mapping that the region has been closed.
        let moved = self.rma.bypasses_owner(target) && self.catch_up_with(target.peer.index);
        (self.with_rma(|rma, cx| rma.begin(cx, target, work, buffer, owner)), moved)
    }

    /// Takes in what this peer has sent, as far as that takes no waiting.
    fn catch_up_with(&mut self, index: u32) -> bool {
        let drained = self.links.drain(index, &mut self.tagged.inbox(index));
        drained.unwrap_or_else(|fault| self.lose(index, fault)) | self.flush_if_pending()
    }
}

/// Making progress. Each function says whether anything moved.
impl<P: Platform> Datapath<P> {
    /// One round: flushes what is pending, polls the active links, and now and then scans the others.
    #[inline(always)]
    pub fn round(&mut self) -> bool {
        let moved = (self.must_scan && self.serve_descriptors(Some(Duration::ZERO))) | self.serve_active_links();
        self.note_time_now_and_then();
        moved | (self.cadence.count_round(self.links.round_weight(), moved) && self.scan())
    }

    /// Whether there is no link, and nothing else is due.
    #[inline(always)]
    pub fn is_unlinked(&self) -> bool {
        self.links.active().is_empty() && !self.links.has_inactive() && !self.tagged.has_pending() && !self.must_scan
    }

    /// Spends up to so many looks at the active rings, unless a round has more to do than to poll those.
    #[inline(always)]
    pub fn await_rings(&self, spins: usize) {
        if !self.tagged.has_pending() && self.links.round_weight() < WEIGHT_PER_SCAN {
            self.links.await_rings(spins, || false);
        }
    }

    /// Follows a round for a caller that may not come again soon, and so cannot wait for its rounds to add up.
    #[inline]
    pub fn scan_if_overdue(&mut self, moved: bool) -> bool {
        // With no inactive link only upkeep can be late, and a loop that polls is spared most readings of the clock.
        let may_be_overdue = self.links.has_inactive() || (!moved && self.cadence.may_read_clock());
        may_be_overdue && self.note_time() && self.scan()
    }

    #[inline(always)]
    fn note_time_now_and_then(&mut self) {
        if self.links.has_inactive() && self.cadence.may_read_clock() {
            self.note_time();
        }
    }

    #[inline(never)]
    fn note_time(&mut self) -> bool {
        self.cadence.note_time(self.links.platform.now())
    }

    #[inline(always)]
    fn serve_active_links(&mut self) -> bool {
        let mut moved = self.flush_if_pending();
        let (mut next, had_receives, quota) = (0, self.tagged.has_receives(), self.tagged.copied.quota());
        while let Some(&index) = self.links.active().get(next) {
            next += 1;
            if self.poll(index) {
                moved = true;
                // The next receive starts with the next link. So peers take turns, and each message is copied once.
                let is_sated = || had_receives && !self.tagged.has_receives();
                if next < self.links.active().len() && (is_sated() || self.tagged.copied.has_spent(quota)) {
                    self.links.start_next_round_at(next);
                    break;
                }
            }
        }
        if moved {
            self.flush_if_pending();
        }
        moved
    }

    #[inline(always)]
    fn poll(&mut self, index: u32) -> bool {
        match self.links.poll(index, &mut self.tagged.inbox(index)) {
            Ok(moved) => moved || (self.tagged.may_pull_from(index) && self.pull_if_stalled(index)),
            Err(fault) => self.lose(index, fault),
        }
    }

    #[inline(never)]
    fn pull_if_stalled(&mut self, index: u32) -> bool {
        pull::has_stalled(&self.tagged, &mut self.links, index) && self.pull_from_stalled(index)
    }

    fn pull_from_stalled(&mut self, index: u32) -> bool {
        pull::pull(&mut self.tagged, &mut self.links, index, true).unwrap_or_else(|fault| self.lose(index, fault))
    }

    #[inline(always)]
    fn flush_if_pending(&mut self) -> bool {
        self.tagged.has_pending() && self.flush()
    }

    /// Sends what has become due on the pending channels, and then lets the other protocols act on what has arrived.
    #[inline(never)]
    fn flush(&mut self) -> bool {
        let (mut pending, mut moved, quota) = (std::mem::take(&mut self.spare_list), false, self.tagged.copied.quota());
        self.tagged.take_pending(&mut pending);
        let mut rest = pending.drain(..);
        while let Some(index) = rest.next() {
            moved |= self.flush_link(index).unwrap_or_else(|fault| self.lose(index, fault));
            if self.tagged.copied.has_spent(quota) {
                self.tagged.mark_pending_first(rest.by_ref());
            }
        }
        drop(rest);
        self.spare_list = pending;
        moved |= self.tagged.copy_loans();
        moved |= self.collectives.has_work(&self.tagged) && self.with_collectives(|all, cx| all.serve(cx));
        moved |= self.tagged.has_work_for(Protocol::Rpc) && self.with_rpc(|rpc, cx| rpc.serve(cx));
        moved | (self.rma.has_work(&self.tagged) && self.with_rma(|rma, cx| rma.serve(cx)))
    }

    fn flush_link(&mut self, index: u32) -> Result<bool, Fault> {
        let mut moved =
            self.tagged.may_pull_from(index) && pull::pull(&mut self.tagged, &mut self.links, index, false)?;
        let link = self.links.activate(index);
        moved |= self.tagged.pump(link, index);
        if link.flush()? {
            self.tagged.mark_pending(index);
        }
        Ok(moved | self.tagged.confirm(link, index))
    }

    /// Serves the inactive links that have something, and does the upkeep if that is due.
    #[inline(never)]
    fn scan(&mut self) -> bool {
        let mut moved = self.links.has_inactive() && self.serve_descriptors(Some(Duration::ZERO));
        let now = self.links.platform.now();
        if self.cadence.scan(now) {
            self.trim_links(now);
            self.tagged.keep_up(now);
            self.links.review_fences(now);
            moved |= self.deactivate_idle_links();
        }
        moved
    }

    /// Waits up to `timeout` for descriptors, and serves the links that they belong to. It undoes any arming.
    #[inline(never)]
    pub fn serve_descriptors(&mut self, timeout: Option<Duration>) -> bool {
        if self.ready.is_empty() {
            self.links.platform.wait(timeout, &mut self.ready);
        }
        if std::mem::take(&mut self.is_armed) {
            self.links.disarm();
        }
        let (mut moved, quota) = (false, self.tagged.copied.quota());
        while !self.tagged.copied.has_spent(quota)
            && let Some(ready) = self.ready.pop_front()
        {
            match ready {
                Ready::Mail => self.notices.push_back(Notice::Mail),
                Ready::Nics => moved |= self.serve_nics(),
                Ready::Link(index) => moved |= self.serve_ready(index),
            }
        }
        self.must_scan = !self.ready.is_empty();
        moved | self.flush_if_pending()
    }

    /// Serves the RDMA links that have had completions. Any that the quota leaves out is active, and so comes next.
    fn serve_nics(&mut self) -> bool {
        let quota = self.tagged.copied.quota();
        self.links.platform.arm_nics().into_iter().fold(false, |moved, index| {
            self.links.activate(index);
            moved | (self.tagged.copied.has_spent(quota) || self.poll(index))
        })
    }

    /// Serves a link whose socket has something, or has been closed.
    pub fn serve_ready(&mut self, index: u32) -> bool {
        let served = self.links.on_ready(index, &mut self.tagged.inbox(index));
        self.tagged.collect_returns(index);
        served.unwrap_or_else(|fault| self.lose(index, fault))
    }
}

/// Going idle (rule 3).
impl<P: Platform> Datapath<P> {
    fn may_deactivate(&self, index: u32) -> bool {
        !self.tagged.may_pull_from(index) && !self.tagged.is_channel_pending(index) && self.links.may_deactivate(index)
    }

    fn deactivate_idle_links(&mut self) -> bool {
        let is_idle = |this: &Self, index: u32| !this.links.was_busy(index) && this.may_deactivate(index);
        let idle: Vec<u32> = self.links.active().iter().copied().filter(|&index| is_idle(self, index)).collect();
        self.links.forget_activity();
        self.links.arm(&idle, &[]);
        // A link that stays active while it is armed gets one needless doorbell, and no harm is done.
        let moved = idle.iter().any(|&index| self.poll(index));
        if !moved {
            self.deactivate(idle);
        }
        moved
    }

    fn deactivate(&mut self, armed: Vec<u32>) {
        let chosen: foldhash::HashSet<u32> = armed.into_iter().filter(|&index| self.may_deactivate(index)).collect();
        self.links.deactivate(|index| chosen.contains(&index));
    }

    /// Arms every link, after a round that found nothing. False if something moved instead.
    pub fn arm(&mut self) -> bool {
        // A sleeper cannot tell that a sender has stalled, so it takes what it can first.
        if self
            .links
            .active()
            .to_vec()
            .into_iter()
            .any(|index| self.tagged.may_pull_from(index) && self.pull_from_stalled(index))
        {
            self.flush();
            return false;
        }
        let mut blocked = self.tagged.pending().to_vec();
        blocked.sort_unstable();
        blocked.iter().for_each(|&index| self.links.watch_for_room(index));
        let active = self.links.active().to_vec();
        self.links.arm(&active, &blocked);
        if self.serve_nics() | self.serve_active_links() | self.must_scan {
            self.links.disarm();
            return false;
        }
        self.deactivate(active);
        (self.is_armed, self.must_scan) = (true, true);
        true
    }

    /// Gives back idle memory and credit before a sleep, and says how long that may last for the sake of the rest.
    pub fn trim(&mut self) -> Option<Duration> {
        let now = self.links.platform.now();
        (self.trim_links(now) | self.tagged.keep_up(now)).then_some(TRIM_EVERY)
    }

    /// Not while parting. A link might send something, and a peer that exits with that unread resets the connection.
    fn trim_links(&mut self, now: Duration) -> bool {
        !self.is_parting && self.links.trim(now)
    }

    /// Whether a wait had better sleep at once.
    pub fn has_only_long_links_active(&self) -> bool {
        let active = self.links.active();
        !active.is_empty() && active.iter().all(|&index| self.capabilities(index).is_long)
    }

    /// How long a sleep may last, if a doorbell cannot be relied on to end it.
    pub fn sleep_limit(&self) -> Option<Duration> {
        self.links.may_miss_wakeups().then_some(SLEEP_WITHOUT_BARRIER)
    }
}
