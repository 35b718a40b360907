//! The engine: the only code that holds both the protocols and the links. Every front end starts operations, makes
//! progress and waits through it.
//!
//! | part | owns |
//! |---|---|
//! | [`datapath`] | The protocols and the [`links`]. It moves frames between them. |
//! | [`peers`] | The connection manager, and each peer's life |
//! | [`wait`] | The wait loop. [`driver`] runs it for a lone caller, and [`leader`] for threads. |
//! | [`call`] | A blocking call, and the policy for deadlines and interrupts |
//! | [`deadlines`], [`lateness`] | The deadlines that nobody waits for, and the words for one that has passed |
//! | [`responder`], [`regions`], [`weak`] | What a program holds of a peer's call or of a region |
//! | [`buffers`] | Taking, sending and receiving shared buffers |
//! | [`collectives`] | Handles of groups, and the deadlines of collectives |
//! | [`close`] | Orderly close |
//!
//! # Rules
//!
//! 1. **A link is active or armed.** An active link is polled in every round. Any other has asked its peer for a
//!    doorbell, and is served when its descriptor is ready.
//! 2. **Whoever reads a control socket activates the link first.** A peer rings once for each arming, and any read may
//!    consume that byte. [`Links::activate`](links::Links::activate) is the only way to the calls that read.
//! 3. **Arm, fence, poll once more.** Only then may a link be deactivated, or a thread sleep. A link that has frames or
//!    a copy pending stays active. Any use of the engine undoes the arming for a sleep, so it must wake a sleeper.
//! 4. **A call that does not wait does bounded work.** Each step of a round stops once it has copied a
//!    [quantum](crate::proto::quota), and leaves the rest pending. The next round starts where this one stopped.
//!    Only a call that starts an operation may pass over all of its own argument, to copy it or for a checksum.
//!    And when a peer ends, the accesses that have come from it are applied first.
//! 5. **Every call serves every peer.** A call that may finish with no round is counted, and at least one in 256 makes
//!    a round that scans every link.
//! 6. **The library's own messages never wait for the program.** They have reserved tags, with credit of their own,
//!    and calls and RMA take theirs before the matcher sees them.
//! 7. **A peer ends in one place,** [`Datapath::end_with`]. Its link goes first, so that nothing can still reach the
//!    buffers that its operations give back.
//! 8. **A forked child moves nothing,** because the parent still uses every link.
//! 9. **An endpoint that has [failed](Common::fail) leaves nothing waiting.** Its mailbox stays flagged, so each later
//!    round ends whatever has been started since.

pub(crate) mod barriers;
pub(crate) mod buffers;
mod cadence;
pub(crate) mod call;
pub(crate) mod close;
pub(crate) mod collectives;
pub(crate) mod datapath;
mod deadlines;
pub(crate) mod dial;
pub(crate) mod driver;
mod events;
mod exports;
mod grace;
mod hosts;
mod interrupt;
pub(crate) mod lateness;
pub(crate) mod leader;
mod links;
pub(crate) mod pacer;
mod parting;
mod peers;
pub(crate) mod platform;
mod pull;
mod regions;
mod responder;
mod retired;
mod system;
pub(crate) mod threads;
pub mod wait;
mod weak;

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

pub use events::Event;
pub use interrupt::Interrupter;
pub(crate) use regions::OwnRegion;
pub use responder::{IncomingCall, Responder};

use self::{
    datapath::Datapath, deadlines::Deadlines, driver::HasEngine, grace::Grace, interrupt::Interrupts, pacer::Pacer,
    peers::Peers, regions::DropNotice, system::System, weak::WeakEngine,
};
use crate::{
    Access, Address, Config, Error, ErrorKind, Filter, Message, Payload, Peer, PeerId, Result, Source, Status, Tag,
    buffer::{Buffer, Span},
    config::start_logging,
    connect::{Common, Manager, Name},
    memory::Shared,
    proto::{
        Attempt, Destination, Limits, OpId, Ops, Owner, Place, SendMode, Tagged,
        rma::{Opening, Regime, Target, Work},
        rpc::{Outgoing, Reply, Taken},
    },
    stats::Pool,
    sys::{Moment, cgroup, clock::HEARTBEAT, fork::Birth, limits::system_error},
    transport::Link,
    wire::rma::{Description, Method},
};

/// How far closing has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Open,
    /// It cannot work any more, and nobody has begun to close it.
    Failed,
    Closing,
    Closed,
}

/// What a service's one wait finds.
pub(crate) enum News {
    /// This listed operation has ended, and must be collected.
    Ended(OpId),
    Call(IncomingCall),
    Event(Event),
}

/// An operation that could not be started gives its buffer back.
pub(crate) type Started = Result<OpId, (Error, Buffer)>;

pub(crate) struct Engine {
    path: Datapath<System>,
    peers: Peers,
    birth: Birth,
    life: Life,
    /// Counts the calls that moved something, so that those who share the engine see each other's.
    moves: u32,
    pacer: Pacer,
    deadlines: Deadlines,
    /// Of the collectives that have failed at their deadline, and still have transfers under way.
    graces: foldhash::HashMap<OpId, Grace>,
    /// Which kind of news [`next_news`](Self::next_news) looks for first.
    turn: u8,
    pub interrupts: Interrupts,
}

impl HasEngine for Engine {
    #[inline(always)]
    fn engine(&mut self) -> &mut Engine {
        self
    }
}

/// The engine and its peers.
impl Engine {
    pub fn open(config: Config) -> Result<Self> {
        start_logging()?;
        let manager = Manager::start(config)?;
        let (common, birth) = (manager.common.clone(), Birth::now());
        let system = System::new(common.clone()).map_err(|error| system_error("cannot open an endpoint", &error))?;
        let [a, b, c, d, ..] = common.identity.0;
        let mut tagged = Tagged::new(common.budget.clone(), common.stats.clone(), u32::from_le_bytes([a, b, c, d]));
        let free_memory = || cgroup::tightest_memory().map(|memory| memory.free() as usize);
        tagged.limits = Limits::new(common.config.recv_limit, common.config.budget, free_memory);
        tagged.buffers = Some(common.buffers.clone());
        Ok(Self {
            path: Datapath::new(tagged, system),
            peers: Peers::new(manager),
            birth,
            life: Life::Open,
            moves: 0,
            pacer: Pacer::default(),
            deadlines: Deadlines::default(),
            graces: Default::default(),
            turn: 0,
            interrupts: Interrupts::new(common.reports.doorbell.clone(), birth),
        })
    }

    #[inline(always)]
    pub fn common(&self) -> &Arc<Common> {
        self.peers.common()
    }

    pub fn address(&self) -> &Address {
        self.peers.address()
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.path.platform().as_fd()
    }

    #[inline(always)]
    pub fn birth(&self) -> Birth {
        self.birth
    }

    /// Fails once some handle has begun to close the engine, or it has failed.
    #[inline(always)]
    pub fn check_open(&self) -> Result<()> {
        if self.life == Life::Open { Ok(()) } else { Err(self.why_not_open()) }
    }

    #[cold]
    fn why_not_open(&self) -> Error {
        self.common().failure().cloned().unwrap_or_else(closed_here)
    }

    pub fn is_closed(&self) -> bool {
        self.life == Life::Closed
    }

    pub fn connect(&mut self, address: &Address) -> Result<Peer> {
        check_not_inherited(self.birth).map(|()| self.peers.connect(&mut self.path, address))
    }

    pub fn disconnect(&mut self, peer: PeerId, reason: &str) -> Result<()> {
        check_not_inherited(self.birth)?;
        // The peer's link may be waiting in the mailbox.
        self.attend();
        self.peer(peer).ok_or_else(unknown_peer)?;
        self.peers.disconnect(&mut self.path, peer.index, reason);
        self.conclude(true);
        Ok(())
    }

    pub fn peer(&self, id: PeerId) -> Option<&Peer> {
        self.path.tagged.knows(id).then(|| self.path.tagged.peer(id.index))
    }

    /// Checks the id, and starts connecting if this is the peer's first use.
    #[inline(always)]
    pub fn use_peer(&mut self, peer: PeerId) -> Result<&Peer> {
        check_not_inherited(self.birth)?;
        if !self.path.tagged.knows(peer) {
            return Err(unknown_peer());
        }
        self.peers.dial_if_new(&mut self.path, peer.index);
        Ok(self.path.tagged.peer(peer.index))
    }

    #[inline(always)]
    pub fn use_source(&mut self, source: Source) -> Result<Option<PeerId>> {
        match source {
            Source::Any => check_not_inherited(self.birth).map(|()| None),
            Source::Peer(peer) => self.use_peer(peer).map(|_| Some(peer)),
        }
    }

    /// Gives the ticket under which the outcome will be found.
    pub fn start_dial(&mut self, name: Arc<Name>) -> Result<u64> {
        check_not_inherited(self.birth).map(|()| self.peers.dials.start(name))
    }

    pub fn has_dialled(&self, ticket: u64) -> bool {
        self.peers.dials.has_outcome(ticket)
    }

    /// Forgets the ticket, and gives its outcome if it has one.
    pub fn finish_dial(&mut self, ticket: u64) -> Option<Result<Peer>> {
        self.peers.dials.finish(ticket)
    }

    pub fn next_event(&mut self, messages: Option<Filter>) -> Option<Event> {
        self.peers.events.next(&mut self.path.tagged, messages)
    }

    #[cfg(feature = "tokio")]
    pub fn has_event(&mut self, messages: Option<Filter>) -> bool {
        self.peers.events.has_next(&mut self.path.tagged, messages)
    }

    /// Has the peers that connect or end from now on listed, and the dials that get their outcome.
    #[cfg(feature = "tokio")]
    pub fn list_settled(&mut self) {
        self.peers.settled = Some(Vec::new());
    }

    #[cfg(feature = "tokio")]
    pub fn next_settled(&mut self) -> Option<crate::connect::Caller> {
        self.peers.settled.as_mut()?.pop()
    }

    /// Whether no event, request or message waits for the program.
    #[inline(always)]
    pub fn has_no_news(&mut self) -> bool {
        self.peers.events.first().is_none() && self.ops().oldest_listed().is_none() && !self.tagged().has_unexpected()
    }

    /// The three kinds take turns, so that none starves. A peer's arrival comes before its calls, and its ending after.
    pub fn next_news(&mut self, messages: Option<Filter>, with_requests: bool) -> Option<News> {
        (0..3).find_map(|_| {
            self.turn = (self.turn + 1) % 3;
            match (self.turn, self.peers.events.first()) {
                (0, _) => self.ops().oldest_listed().filter(|_| with_requests).map(News::Ended),
                (_, Some(Event::Ended(peer))) if peer.0.traffic.calls_waiting.get() > 0 => {
                    let index = peer.id().index;
                    let call = self.path.with_rpc(|rpc, cx| rpc.take_from(cx, index));
                    call.map(|call| News::Call(self.hand_over(call)))
                        .or_else(|| self.next_event(messages).map(News::Event))
                }
                (1, None) => self.take_call().map(News::Call),
                _ => self.next_event(messages).map(News::Event),
            }
        })
    }

    /// Gives up a peer's link. `why` is worded to follow the peer's name.
    #[cold]
    fn abandon(&mut self, index: u32, why: &str) {
        self.path.abandon(index, Error::new(ErrorKind::Abandoned, why));
        self.attend();
    }
}

/// Starting operations, and ending them early.
impl Engine {
    /// The one table of operations.
    #[inline(always)]
    pub fn ops(&mut self) -> &mut Ops {
        &mut self.path.tagged.ops
    }

    #[inline(always)]
    pub fn table(&self) -> &Ops {
        &self.path.tagged.ops
    }

    /// For probes, and whatever else needs the matcher and no link.
    #[inline(always)]
    pub fn tagged(&mut self) -> &mut Tagged {
        &mut self.path.tagged
    }

    /// Comes before a call that may finish with no round (rule 5).
    #[inline(always)]
    pub fn count_call(&mut self) {
        if self.path.count_call() {
            self.serve_everyone();
        }
    }

    #[cold]
    fn serve_everyone(&mut self) {
        self.progress();
    }

    /// As [`count_call`](Self::count_call). So a program that only sends learns at once that its peer has died.
    #[inline(always)]
    fn count_call_and_read_mail(&mut self) {
        self.count_call();
        if self.peers.has_mail() && !self.birth.is_inherited() {
            self.attend();
        }
    }

    #[inline(always)]
    fn may_take_shortcut(&self) -> bool {
        !self.birth.is_inherited() && !self.peers.has_mail()
    }

    /// See [`Datapath::send_directly`].
    #[inline(always)]
    pub fn send_directly(&mut self, peer: PeerId, tag: Tag, payload: Span<'_>) -> bool {
        self.may_take_shortcut() && self.path.send_directly(peer, tag, payload)
    }

    /// See [`Datapath::receive_directly`].
    #[inline(always)]
    pub fn receive_directly(
        &mut self,
        source: Source,
        filter: Filter,
        buffer: &mut [u8],
        must_stop: impl Fn() -> bool,
    ) -> Option<Status> {
        if self.may_take_shortcut() { self.path.receive_directly(source, filter, buffer, must_stop) } else { None }
    }

    /// Tries to put a message straight into its link, by the shortcut if it can.
    #[inline(always)]
    pub fn attempt_send(&mut self, peer: PeerId, tag: Tag, payload: Span<'_>) -> Result<Attempt> {
        #[inline(never)]
        fn otherwise(engine: &mut Engine, peer: PeerId, tag: Tag, payload: Span<'_>) -> Result<Attempt> {
            engine.attempt_any_send(peer, tag, payload)
        }
        if self.send_directly(peer, tag, payload) {
            Ok(Attempt::Delivered)
        } else {
            otherwise(self, peer, tag.for_slow_path(), payload)
        }
    }

    /// As [`attempt_send`](Self::attempt_send), once the shortcut has declined.
    #[inline(always)]
    pub fn attempt_any_send(&mut self, peer: PeerId, tag: Tag, payload: Span<'_>) -> Result<Attempt> {
        self.count_call_and_read_mail();
        self.use_peer(peer)?;
        Ok(self.path.attempt_send(peer.index, tag, payload))
    }

    /// Makes the operation for a send that `attempt` did not finish.
    #[inline(always)]
    pub fn continue_send(&mut self, status: Status, buffer: Buffer, owner: Owner, attempt: Attempt) -> OpId {
        self.path.send(status, buffer, SendMode::Standard, owner, attempt)
    }

    /// Starts a send that always gets an operation.
    #[inline]
    pub fn begin_send(&mut self, peer: PeerId, tag: Tag, buffer: Buffer, mode: SendMode, owner: Owner) -> Started {
        let attempt = if mode == SendMode::Standard && buffer.parts() == 1 {
            self.attempt_send(peer, tag, buffer.span_at(0, usize::MAX))
        } else {
            self.count_call();
            self.use_peer(peer).map(|_| Attempt::Nothing)
        };
        match attempt {
            Ok(attempt) => Ok(self.path.send(Status { peer, tag, len: buffer.len() }, buffer, mode, owner, attempt)),
            Err(error) => Err((error, buffer)),
        }
    }

    /// Sends a short message that has no ending, unless its envelope cannot leave at once. True if it did.
    #[inline]
    pub fn try_send(&mut self, peer: PeerId, tag: Tag, bytes: &[u8]) -> Result<bool> {
        match self.attempt_send(peer, tag, bytes.into())? {
            Attempt::Delivered => {}
            Attempt::Buffered(_) => self.path.tagged.mark_pending(peer.index),
            attempt => return self.try_send_a_copy(peer, tag.for_slow_path(), bytes, attempt),
        }
        Ok(true)
    }

    /// When the receiver's budget is spent, the envelope can still leave, and the copy waits here.
    #[cold]
    fn try_send_a_copy(&mut self, peer: PeerId, tag: Tag, bytes: &[u8], attempt: Attempt) -> Result<bool> {
        self.progress();
        if let Some(ending) = self.use_peer(peer)?.ending() {
            return Err(ending.clone());
        }
        let attempt =
            if attempt == Attempt::Nothing { self.path.attempt_send(peer.index, tag, bytes.into()) } else { attempt };
        if attempt == Attempt::Nothing && !self.path.tagged.may_keep(peer.index, Pool::Sends) {
            return Ok(false);
        }
        let copy = self.path.tagged.keep(peer.index, Pool::Sends, bytes.to_vec().into());
        let id = self.continue_send(Status { peer, tag, len: bytes.len() }, copy, Owner::NOBODY, attempt);
        let is_queued = self.path.tagged.is_queued(id);
        if is_queued {
            self.path.tagged.cancel(id);
        }
        Ok(!is_queued)
    }

    /// `source` comes from [`use_source`](Self::use_source).
    #[inline(always)]
    pub fn begin_receive(&mut self, source: Option<PeerId>, filter: Filter, into: impl Place, owner: Owner) -> OpId {
        let id = self.path.receive(source, filter, into, owner);
        // Afterwards, so that a message which the round takes in finds the receive.
        self.count_call();
        id
    }

    pub fn begin_claimed(&mut self, message: Message, into: Destination, owner: Owner) -> Result<OpId> {
        check_not_inherited(self.birth)?;
        self.count_call();
        self.path.receive_claimed(message, into, owner)
    }

    /// `buffer` is in one part.
    pub fn begin_access(&mut self, target: Target, work: Work, buffer: Buffer, owner: Owner) -> Started {
        self.count_call_and_read_mail();
        if let Err(error) = self.use_peer(target.peer) {
            return Err((error, buffer));
        }
        let (id, moved) = self.path.access(target, work, buffer, owner);
        self.conclude(moved);
        Ok(id)
    }

    /// Drops a claimed message, and lets its sender know.
    pub fn decline(&mut self, message: Message) -> Result<()> {
        check_not_inherited(self.birth)?;
        let index = message.status().peer.index;
        self.path.tagged.decline(message).map(|()| self.path.pump(index))
    }

    /// See [`Tagged::admit`].
    pub fn admit(&mut self, message: Message) -> Result<Message> {
        check_not_inherited(self.birth)?;
        self.path.tagged.admit(message).inspect_err(|_| _ = self.progress())
    }

    /// Refuses an [admitted](Self::admit) message for which no memory could be had, and gives the receive's error.
    pub fn refuse_for_memory(&mut self, message: Message) -> Error {
        let error = self.tagged().refuse_for_memory(message);
        self.progress();
        error
    }

    /// Refuses the messages that have arrived and that such a receive would get, and says how many there were.
    pub fn discard(&mut self, source: Source, filter: Filter) -> Result<usize> {
        let source = self.use_source(source)?;
        self.progress();
        let count = self.path.tagged.discard(source, filter);
        self.progress();
        Ok(count)
    }

    /// Withdraws any operation, if that is still possible.
    pub fn cancel(&mut self, id: OpId) {
        if !self.birth.is_inherited() {
            self.path.cancel(id);
            self.conclude(false);
        }
    }

    /// Ends an operation that could not be withdrawn, and all the others with its peer.
    pub fn give_up_link_of(&mut self, id: OpId) {
        self.path.peers_holding(id).into_iter().for_each(|index| self.give_up_link(index));
    }

    fn give_up_link(&mut self, index: u32) {
        if !self.birth.is_inherited() {
            let why = "was given up: an operation had to be withdrawn after it had set out, and the peer did not answer \
                       in time. Give a longer deadline, or use a request that owns its buffer";
            self.abandon(index, why);
        }
    }
}

/// Calls.
impl Engine {
    /// The shortcut for a blocking call to a busy local peer. If it gives the call's number,
    /// [`take_reply_directly`](Self::take_reply_directly) must follow.
    #[inline(always)]
    pub fn call_directly(&mut self, peer: PeerId, method: u32, payload: &Payload<'_>) -> Option<u64> {
        self.may_take_shortcut().then(|| self.path.call_directly(peer, method, true, payload))?
    }

    /// Gives the reply, or else the operation that awaits it.
    #[inline(always)]
    pub fn take_reply_directly(
        &mut self,
        (peer, method, number): (PeerId, u32, u64),
        must_stop: impl Fn() -> bool,
    ) -> Result<Vec<u8>, OpId> {
        let reply = self.path.take_reply_directly(peer, number, must_stop);
        reply.ok_or_else(|| self.path.with_rpc(|rpc, cx| rpc.await_reply(cx.tagged, peer, method, number, Owner::KEEP)))
    }

    /// True if the notification is in the ring.
    #[inline(always)]
    pub fn notify_directly(&mut self, peer: PeerId, method: u32, payload: &Payload<'_>) -> bool {
        self.may_take_shortcut() && self.path.call_directly(peer, method, false, payload).is_some()
    }

    /// With a deadline, the call fails then whether anybody waits for it or not.
    pub fn begin_call(&mut self, call: Outgoing<'_>, owner: Owner, deadline: Option<Moment>) -> Result<OpId> {
        self.count_call_and_read_mail();
        self.use_peer(call.peer)?;
        let id = self.path.with_rpc(|rpc, cx| rpc.begin(cx, call, owner));
        if let Some(deadline) = deadline {
            self.deadlines.add(&self.path.tagged.ops, self.peers.common(), id, deadline);
        }
        Ok(id)
    }

    #[cold]
    fn pass_deadlines(&mut self) {
        // A reply that came while the program computed is in time.
        self.path.round();
        for id in self.deadlines.take_late(&self.path.tagged.ops, self.peers.common()) {
            if self.table().group_of(id).is_some() {
                collectives::pass_deadline(self, id);
                continue;
            }
            let late = lateness::lateness_of(self, id);
            self.path.with_rpc(|rpc, cx| rpc.give_up(cx, id, late));
        }
    }

    /// See [`Datapath::take_call_directly`].
    #[inline(always)]
    pub fn take_call_directly(&mut self, must_stop: impl Fn() -> bool) -> Option<IncomingCall> {
        // Made before the wait, so that no round trip includes its locked instruction.
        let handle = self.may_take_shortcut().then(|| WeakEngine::new(self))?;
        self.path.take_call_directly(must_stop).map(|call| IncomingCall::new(call, handle))
    }

    fn hand_over(&self, call: Taken) -> IncomingCall {
        IncomingCall::new(call, WeakEngine::new(self))
    }

    /// Whether [`take_call`](Self::take_call) may find one.
    #[inline(always)]
    pub fn has_calls(&self) -> bool {
        self.path.rpc().has_calls()
    }

    #[inline]
    pub fn take_call(&mut self) -> Option<IncomingCall> {
        let is_due = self.has_calls() && !self.birth.is_inherited();
        let call = is_due.then(|| self.path.with_rpc(|rpc, cx| rpc.take(cx)))??;
        Some(self.hand_over(call))
    }

    #[inline(always)]
    pub fn reply(&mut self, mut responder: Responder, reply: Reply<'_>) -> Result<()> {
        check_not_inherited(self.birth)?;
        let Some((client, number)) = responder.take(self)? else { return Ok(()) };
        let sent = self.path.reply(client, number, reply);
        self.count_call();
        sent
    }
}

/// Regions.
impl Engine {
    pub fn add_region(&mut self, key: u64, memory: Shared, access: Access) -> Result<OwnRegion> {
        check_not_inherited(self.birth)?;
        // A region with this key may have been dropped.
        self.count_call_and_read_mail();
        let (view, file) = (memory.view.clone(), memory.file.clone());
        let serial = self.path.add_region(key, memory, access)?;
        let description = Description { serial, len: view.len() as u64, access, method: Method::File(0) };
        file.into_iter().for_each(|file| self.common().catalogue.list(key, description.clone(), file));
        Ok(OwnRegion { key, view, serial, drop_notice: DropNotice::new(self, None, key) })
    }

    /// Closes a region without waiting. Until it has no [users](Self::region_users), its memory is in use.
    pub fn begin_close_region(&mut self, region: &mut OwnRegion) -> Result<()> {
        check_not_inherited(self.birth)?;
        if !region.drop_notice.cancel(self) {
            return Err(Error::invalid("the region is another endpoint's"));
        }
        let openers = self.common().catalogue.withdraw(region.key);
        // Their links may be waiting in the mailbox.
        self.attend();
        self.peers.close_region(&mut self.path, region.key, &openers);
        Ok(())
    }

    /// The indices of the peers that can still touch a closed region's memory, if that is the program's.
    pub fn region_users(&mut self, region: &OwnRegion) -> Vec<u32> {
        if region.view.is_exposed() { self.path.rma().users_of(region.serial) } else { Vec::new() }
    }

    pub fn set_regime(&mut self, regime: Regime) {
        self.path.rma().set_regime(regime);
    }

    /// Whether a short put or atomic would set out only in a later call, because of a NIC.
    pub fn would_wait_for_nic(&mut self, target: Target, is_put: bool) -> bool {
        let (path, index) = (&mut self.path, target.peer.index);
        path.tagged.knows(target.peer)
            && path.capabilities(index).is_one_sided
            && (path.rma().would_wait_for_nic(target, is_put)
                || path.link(index).on_nic(|link| link.can_transfer_at_once()) == Some(false))
    }

    pub fn begin_open_region(&mut self, peer: PeerId, key: u64, owner: Owner) -> Result<(Arc<Opening>, OpId)> {
        let opening = Opening::new(peer, key, Box::new(DropNotice::new(self, Some(peer), key)));
        let started = self.begin_access(opening.start, Work::Open(opening.clone()), Buffer::default(), owner);
        started.map(|id| (opening, id)).map_err(|(error, _)| error)
    }

    /// Takes back the failure that a flush gave, when nobody was there to hear it.
    #[cfg(feature = "tokio")]
    pub fn restore_unreported_failure(&mut self, failure: Error) {
        if let Some(peer) = failure.peer().filter(|&peer| self.path.tagged.knows(peer)) {
            self.path.rma().restore_unreported_failure(peer.index, failure);
        }
    }
}

/// Making progress, and sleeping.
impl Engine {
    /// One round, for a caller that may not come again soon. True if anything moved.
    #[inline]
    pub fn progress(&mut self) -> bool {
        if self.birth.is_inherited() {
            return false;
        }
        let moved = (self.peers.has_mail() && self.attend()) | self.path.round();
        let moved = moved | self.path.scan_if_overdue(moved);
        self.conclude(moved)
    }

    #[inline(always)]
    pub fn is_unlinked(&self) -> bool {
        !self.peers.has_mail() && self.path.is_unlinked()
    }

    #[inline(always)]
    pub fn watch_rings(&self, spins: usize) {
        self.path.await_rings(spins);
    }

    /// One round, for a wait. All waits share this one copy of a round's code.
    #[inline(never)]
    pub fn round(&mut self) -> bool {
        let moved = (self.peers.has_mail() && self.attend()) | self.path.round();
        self.conclude(moved)
    }

    /// Follows whatever may have ended a peer or moved a frame. True if anything moved.
    #[inline(always)]
    fn conclude(&mut self, moved: bool) -> bool {
        self.moves = self.moves.wrapping_add(moved.into());
        moved | (self.path.has_notices() && self.attend())
    }

    #[cold]
    fn attend(&mut self) -> bool {
        let moved = self.peers.attend(&mut self.path);
        while std::mem::take(&mut self.peers.has_alarm_rung) {
            self.pass_deadlines();
            self.peers.attend(&mut self.path);
        }
        let has_just_failed = self.life == Life::Open && self.common().failure().is_some();
        if has_just_failed {
            self.life = Life::Failed;
        }
        self.moves = self.moves.wrapping_add((moved | has_just_failed).into());
        moved | has_just_failed
    }

    /// Differs from an earlier value if anything has moved since, whoever moved it.
    #[inline]
    pub fn moves(&self) -> u32 {
        self.moves
    }

    /// For a call that may have ended an operation with no round.
    #[cfg(feature = "tokio")]
    pub fn note_move(&mut self) {
        self.moves = self.moves.wrapping_add(1);
    }

    /// When cores are short, long messages are read from their senders' memory rather than waited for.
    #[inline]
    pub fn set_oversubscribed(&mut self, is_oversubscribed: bool) {
        self.path.tagged.prefers_pull = is_oversubscribed;
    }

    /// Arms the links, so that the [descriptor](Self::descriptor) becomes ready when there is something to do. False if
    /// something moved instead.
    fn arm(&mut self) -> bool {
        if self.birth.is_inherited() || self.round() {
            return false;
        }
        let is_armed = self.path.arm();
        !self.conclude(!is_armed)
    }

    /// Arms the links for a sleep that the engine cannot limit. False if something moved, or a wake-up may be lost.
    pub fn arm_for_program(&mut self) -> bool {
        self.arm() && self.path.sleep_limit().is_none() && self.common().failure().is_none()
    }

    /// Arms the links, and brings `until` forward if the sleep must end sooner. False if something moved instead.
    pub fn prepare_to_sleep(&mut self, until: &mut Option<Moment>) -> bool {
        let (trim, is_armed) = (self.path.trim(), self.arm());
        let limit = trim.into_iter().chain(self.path.sleep_limit()).fold(HEARTBEAT, Duration::min);
        *until = until.iter().copied().chain(Moment::after(limit)).min();
        is_armed
    }

    /// Sleeps, armed, and serves whatever woke it. True if anything moved.
    fn sleep(&mut self, until: Option<Moment>) -> bool {
        let moved = self.path.serve_descriptors(until.map(Moment::left));
        self.conclude(moved)
    }
}

/// The owner should have [closed](close::close) it.
impl Drop for Engine {
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            // Taking a link down could act on what the parent still uses.
            self.path.take_links().for_each(std::mem::forget);
        } else {
            // A panic may have cut the close short, and no peer may read a buffer once it is freed.
            self.path.take_links().for_each(Link::shut);
            self.common().buffers.close();
        }
    }
}

#[inline(always)]
pub(crate) fn check_not_inherited(birth: Birth) -> Result<()> {
    #[cold]
    fn inherited() -> Error {
        Error::invalid("this endpoint belongs to the process that forked this one. Open a new one")
    }
    if birth.is_inherited() { Err(inherited()) } else { Ok(()) }
}

#[cold]
pub(crate) fn closed_here() -> Error {
    Error::new(ErrorKind::Closed, "this endpoint has been closed, through one of its handles or by its runtime's end")
}

#[cold]
fn unknown_peer() -> Error {
    Error::invalid("this endpoint does not know the peer: it is another endpoint's, or ended long ago")
}
