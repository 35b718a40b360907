//! The core under the safe calls: raw buffers, and a word of the caller's that comes back with each completion.
//!
//! It is for runtimes and bindings that manage buffers themselves. [`send`](Raw::send) and [`recv`](Raw::recv) take one
//! range, for speed. Every other send and receive takes a list of [`Part`]s, which may be of one.
//!
//! # Safety
//!
//! Each call that starts an operation lends memory until the operation's [`Completion`] has been taken, or the
//! endpoint has been closed or dropped. For that long, a send's memory must stay readable and unchanged, and a
//! receive's must stay writable, with no Rust reference to it in use. Operations may share memory; what overlapping
//! receives leave in it is then unspecified. A pointer may be null if its length is 0. A list of parts is copied, and
//! need not outlast the call. A call that fails, or gives [`Posted::Done`], lends nothing and has no completion.

mod backoff;

use std::{fmt, sync::Arc, time::Instant};

pub use backoff::Backoff;

use super::{Region, RemoteRegion};
use crate::{
    Access, AtomicOp, Error, Filter, Message, PeerId, Result, ScalarKind, Source, Status, Tag, Target, View,
    buffer::{Buffer, RawSlice},
    engine::{
        Engine,
        call::{Call, without_buffer},
    },
    memory::{Shared, Update},
    proto::{Attempt, Destination, Notify, Owner, SendMode, rma::Work},
    sys::Moment,
};
pub use crate::{
    inspect::note::{Severity, note},
    proto::{OpId, rma::Until},
    status::Completion,
};

/// An endpoint's raw calls. [`Endpoint::raw`](crate::Endpoint::raw) gives them.
pub struct Raw<'a> {
    engine: &'a mut Engine,
    /// How the operations that it starts tell of their ending.
    notify: Notify,
}

/// What became of a send at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Posted {
    /// It has succeeded, and will have no completion.
    Done,
    /// It will have one completion.
    Pending(OpId),
}

/// One range of a scatter or gather list, laid out as `struct iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Part {
    /// The first byte.
    pub start: *mut u8,
    /// The number of bytes.
    pub len: usize,
}

/// # Safety
/// See the [module](self).
unsafe fn lend(parts: &[Part]) -> Result<Buffer> {
    // SAFETY: the caller lends each part.
    unsafe { Buffer::lent_parts(parts.iter().map(|part| (part.start.cast_const(), part.len))) }
}

/// A send for which the shortcut has declined.
#[inline(never)]
fn post_send(engine: &mut Engine, peer: PeerId, tag: Tag, slice: RawSlice, owner: Owner) -> Result<Posted> {
    let status = Status { peer, tag, len: slice.span().len() };
    Ok(match engine.attempt_any_send(peer, tag, slice.span())? {
        Attempt::Delivered => delivered(engine, status, owner),
        Attempt::Buffered(ticket) => Posted::Pending(engine.tagged().await_ticket(status, owner, ticket)),
        attempt => Posted::Pending(engine.continue_send(status, slice.into(), owner, attempt)),
    })
}

#[inline(always)]
fn delivered(engine: &mut Engine, status: Status, owner: Owner) -> Posted {
    match owner.notify {
        Notify::Queue => Posted::Done,
        _ => Posted::Pending(engine.ops().succeed_at_start(status, owner)),
    }
}

impl<'a> Raw<'a> {
    #[inline(always)]
    pub(crate) fn new(engine: &'a mut Engine, notify: Notify) -> Self {
        Self { engine, notify }
    }

    /// Starts the one operation of a blocking call.
    pub(super) fn start_for_call(engine: &mut Engine, start: impl FnOnce(Raw<'_>) -> Result<OpId>) -> Result<OpId> {
        let id = start(Raw::new(engine, Notify::Keep))?;
        let is_the_calls = engine.ops().notify_of(id) == Some(Notify::Keep);
        if is_the_calls {
            Ok(id)
        } else {
            Err(Error::invalid("the id is not that of an operation which the call started"))
        }
    }

    #[inline(always)]
    fn owner(&self, context: u64) -> Owner {
        Owner { notify: self.notify, context }
    }
}

/// Sends, receives and probes.
impl Raw<'_> {
    /// Starts a [`send`](crate::Endpoint::send).
    ///
    /// # Safety
    /// See the [module](self).
    #[inline(always)]
    pub unsafe fn send(
        &mut self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        start: *const u8,
        len: usize,
        context: u64,
    ) -> Result<Posted> {
        let (peer, tag, owner) = (peer.into(), tag.into(), self.owner(context));
        // SAFETY: the caller lends the memory.
        let slice = unsafe { RawSlice::new(start, len) };
        if self.engine.send_directly(peer, tag, slice.span()) {
            Ok(delivered(self.engine, Status { peer, tag, len }, owner))
        } else {
            post_send(self.engine, peer, tag.for_slow_path(), slice, owner)
        }
    }

    /// Starts a [`send_vectored`](crate::Endpoint::send_vectored).
    ///
    /// # Safety
    /// See the [module](self).
    pub unsafe fn send_vectored(
        &mut self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        parts: &[Part],
        context: u64,
    ) -> Result<OpId> {
        // SAFETY: the caller lends the memory.
        self.send_buffer(peer.into(), tag.into(), unsafe { lend(parts) }?, SendMode::Standard, context)
    }

    /// Starts a [`send_sync`](crate::Endpoint::send_sync) of the parts.
    ///
    /// # Safety
    /// See the [module](self).
    pub unsafe fn send_sync(
        &mut self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        parts: &[Part],
        context: u64,
    ) -> Result<OpId> {
        // SAFETY: the caller lends the memory.
        self.send_buffer(peer.into(), tag.into(), unsafe { lend(parts) }?, SendMode::Synchronous, context)
    }

    /// Starts a send of the parts that completes only once the peer's endpoint has taken all of the message in: to a
    /// receive, or to wait for one. The peer says so in the call that takes it in, or in a later one if its link back is
    /// full.
    ///
    /// # Safety
    /// See the [module](self).
    pub unsafe fn send_tracked(
        &mut self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        parts: &[Part],
        context: u64,
    ) -> Result<OpId> {
        // SAFETY: the caller lends the memory.
        self.send_buffer(peer.into(), tag.into(), unsafe { lend(parts) }?, SendMode::Tracked, context)
    }

    fn send_buffer(&mut self, peer: PeerId, tag: Tag, buffer: Buffer, mode: SendMode, context: u64) -> Result<OpId> {
        without_buffer(self.engine.begin_send(peer, tag, buffer, mode, self.owner(context)))
    }

    /// Starts a [`recv`](crate::Endpoint::recv).
    ///
    /// # Safety
    /// See the [module](self).
    #[inline(always)]
    pub unsafe fn recv(
        &mut self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        start: *mut u8,
        len: usize,
        context: u64,
    ) -> Result<OpId> {
        let source = self.engine.use_source(source.into())?;
        // SAFETY: the caller lends the memory.
        let slice = unsafe { RawSlice::new(start, len) };
        Ok(self.engine.begin_receive(source, filter.into(), slice, self.owner(context)))
    }

    /// Starts a [`recv_vectored`](crate::Endpoint::recv_vectored).
    ///
    /// # Safety
    /// See the [module](self).
    pub unsafe fn recv_vectored(
        &mut self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        parts: &[Part],
        context: u64,
    ) -> Result<OpId> {
        // SAFETY: the caller lends the memory.
        let (source, buffer) = (self.engine.use_source(source.into())?, unsafe { lend(parts) }?);
        Ok(self.engine.begin_receive(source, filter.into(), Destination::Buffer(buffer), self.owner(context)))
    }

    /// Starts a [`recv_claimed`](crate::Endpoint::recv_claimed) into the parts.
    ///
    /// # Safety
    /// See the [module](self).
    pub unsafe fn recv_claimed(&mut self, message: Message, parts: &[Part], context: u64) -> Result<OpId> {
        // SAFETY: the caller lends the memory.
        let buffer = unsafe { lend(parts) }?;
        self.engine.begin_claimed(message, Destination::Buffer(buffer), self.owner(context))
    }

    /// As [`try_probe`](crate::Endpoint::try_probe), and makes no progress.
    pub fn probe(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Option<Status>> {
        let source = self.engine.use_source(source.into())?;
        self.engine.tagged().probe(source, filter.into())
    }

    /// As [`try_claim`](crate::Endpoint::try_claim), and makes no progress.
    pub fn claim(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Option<Message>> {
        let source = self.engine.use_source(source.into())?;
        self.engine.tagged().claim(source, filter.into())
    }

    /// The [spaces](crate::Tag::in_space) in which a message has arrived and found no receive since the last call, as
    /// bit `space % 64` of a word. A loop that serves some space by probing need only probe when its bit is set.
    #[inline(always)]
    pub fn take_held_spaces(&mut self) -> u64 {
        std::mem::take(&mut self.engine.tagged().unexpected_spaces)
    }

    /// Says whether cores are short, which the endpoint otherwise learns in its own waits. If they are, it reads large
    /// messages from their senders' memory rather than wait for those to run.
    pub fn set_crowded(&mut self, is_crowded: bool) {
        self.engine.set_oversubscribed(is_crowded);
    }
}

/// Regions.
impl Raw<'_> {
    /// Makes a region of the program's own memory, with a key of its choice. Local peers cannot map it.
    ///
    /// The range may be any, even all of the address space from null on, which makes offsets addresses. An atomic that
    /// is not aligned is atomic only against others that this endpoint serves.
    ///
    /// # Safety
    /// Whatever part of the range a peer or the region's [view](Region::view) accesses must be fit for that, with no
    /// Rust reference to it in use. For peers this holds until [`close_region`](crate::Endpoint::close_region) has
    /// returned, or the endpoint has closed. Dropping the region does not wait for them.
    pub unsafe fn expose(&mut self, key: u64, start: *mut u8, len: usize, access: Access) -> Result<Region> {
        if access == Access::Frozen {
            return Err(Error::invalid(
                "exposed memory cannot be frozen. Make it read-only, or have nearwire reserve it",
            ));
        }
        // SAFETY: by this function's contract.
        let view = Arc::new(unsafe { View::of_exposed(start, len, access == Access::ReadWrite) });
        let file = Err("has exposed memory of its own, which no other process can map".into());
        self.engine.add_region(key, Shared { view, file }, access).map(Region)
    }

    /// Starts an [`open_region`](crate::Endpoint::open_region). The handle is empty until the operation has succeeded.
    pub fn open_region(&mut self, peer: impl Into<PeerId>, key: u64, context: u64) -> Result<(RemoteRegion, OpId)> {
        self.engine
            .begin_open_region(peer.into(), key, self.owner(context))
            .map(|(opening, id)| (RemoteRegion(opening), id))
    }

    /// Starts a [`put`](crate::Endpoint::put).
    ///
    /// # Safety
    /// As for a send: see the [module](crate::raw).
    pub unsafe fn put(
        &mut self,
        target: Target,
        start: *const u8,
        len: usize,
        until: Until,
        context: u64,
    ) -> Result<OpId> {
        // SAFETY: the caller lends the memory.
        self.access(target, Work::Put(until), unsafe { Buffer::lent(start, len) }, context)
    }

    /// Starts a [`get`](crate::Endpoint::get).
    ///
    /// # Safety
    /// As for a receive: see the [module](crate::raw).
    pub unsafe fn get(&mut self, target: Target, start: *mut u8, len: usize, context: u64) -> Result<OpId> {
        // SAFETY: the caller lends the memory.
        self.access(target, Work::Get, unsafe { Buffer::lent(start, len) }, context)
    }

    /// Starts an [`atomic`](crate::Endpoint::atomic) on `count` numbers.
    ///
    /// `operands` is not used by a load, and `expected` only by a comparison. Both are copied at once. Unless `results`
    /// is null it gets the numbers as they were, and the operation completes only then.
    ///
    /// # Safety
    /// Each pointer that is used must lead to `count` numbers, in any alignment. `results` is lent as for a receive:
    /// see the [module](crate::raw).
    #[expect(clippy::too_many_arguments, reason = "it mirrors the calls of the runtimes that it serves")]
    pub unsafe fn atomic(
        &mut self,
        target: Target,
        op: AtomicOp,
        kind: ScalarKind,
        count: usize,
        operands: *const u8,
        expected: *const u8,
        results: *mut u8,
        until: Until,
        context: u64,
    ) -> Result<OpId> {
        let update = Update::new(op, kind)?;
        let sources = match op {
            AtomicOp::Load => &[][..],
            AtomicOp::CompareSwap => &[operands, expected],
            _ => &[operands],
        };
        let (len, mut arguments) = (count.saturating_mul(kind.size()), Vec::new());
        if len > 0 && sources.iter().any(|source| source.is_null()) {
            return Err(Error::invalid("the atomic lacks its operands or its expected numbers"));
        }
        if arguments.try_reserve_exact(len.saturating_mul(sources.len().max(1))).is_err() {
            return Err(Error::invalid(format!("cannot allocate the operands of an atomic on {count} numbers")));
        }
        // SAFETY: the caller vouches for each pointer that is used.
        sources.iter().for_each(|&source| unsafe { RawSlice::new(source, len) }.span().append_to(&mut arguments));
        arguments.resize(arguments.len().max(len), 0);
        let (until, results_len) = if results.is_null() { (until, 0) } else { (Until::Remote, len) };
        // SAFETY: the caller lends the memory.
        let results = unsafe { Buffer::lent(results, results_len) };
        self.access(target, Work::Atomic { update, arguments, until }, results, context)
    }

    /// Starts a [`flush`](crate::Endpoint::flush).
    pub fn flush(&mut self, peer: impl Into<PeerId>, context: u64) -> Result<OpId> {
        self.access(Target::new(peer, 0, 0), Work::Flush, Buffer::default(), context)
    }

    fn access(&mut self, target: Target, work: Work, buffer: Buffer, context: u64) -> Result<OpId> {
        without_buffer(self.engine.begin_access(target, work, buffer, self.owner(context)))
    }
}

/// Completions, and ending operations early.
impl Raw<'_> {
    /// As [`Endpoint::cancel`](crate::Endpoint::cancel). It does nothing to an operation that has ended.
    pub fn cancel(&mut self, operation: OpId) {
        if self.is_the_programs(operation) {
            self.engine.cancel(operation);
        }
    }

    /// Ends an operation that [`cancel`](Self::cancel) has not withdrawn, by giving up the link to its peer.
    ///
    /// All that peer's operations then fail with [`Abandoned`](crate::ErrorKind::Abandoned). A blocking call does this
    /// when its deadline has passed and nothing has moved for a second. It does nothing to an operation that has ended.
    pub fn abandon(&mut self, operation: OpId) {
        if self.is_the_programs(operation) {
            self.engine.give_up_link_of(operation);
        }
    }

    /// An id can be made up, and must not reach an operation of a blocking call's or of the library's.
    fn is_the_programs(&self, operation: OpId) -> bool {
        matches!(self.engine.table().notify_of(operation), Some(Notify::Queue | Notify::List))
    }

    /// Whether [`take_completion`](Self::take_completion) would give one.
    #[inline(always)]
    pub fn has_completion(&self) -> bool {
        !self.engine.table().completions.is_empty()
    }

    /// Takes the oldest completion, and makes no progress.
    #[inline(always)]
    pub fn take_completion(&mut self) -> Option<Completion> {
        self.engine.ops().completions.pop().map(|(completion, _)| completion)
    }

    /// Takes the oldest completion, after making progress if there is none.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        if !self.has_completion() {
            self.engine.progress();
        }
        self.take_completion()
    }

    /// Takes the oldest completion, and waits for one if there is none. `None` if the deadline passes first, or the
    /// call is [interrupted](crate::Interrupter).
    #[inline(always)]
    pub fn wait_completion(&mut self, deadline: impl Into<Option<Instant>>) -> Option<Completion> {
        if !self.has_completion() {
            await_completion(self.engine, deadline.into().map(Moment::from));
        }
        self.take_completion()
    }
}

fn await_completion(engine: &mut Engine, deadline: Option<Moment>) {
    let has_one = |engine: &mut Engine| (!engine.table().completions.is_empty()).then_some(Ok(()));
    let _ = Call { driver: engine, deadline }.wait_uncounted("a completion", None, has_one);
}

impl<'a> fmt::Debug for Raw<'a> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Raw").field("address", self.engine.address()).finish_non_exhaustive()
    }
}
