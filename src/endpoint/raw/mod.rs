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
mod polling;

use std::time::Instant;

pub use backoff::Backoff;

use super::Endpoint;
pub use super::regions::Until;
use crate::{
    Filter, Message, PeerId, Result, Source, Status, Tag,
    buffer::{Buffer, Loan},
    proto::{Attempt, Destination, Notify, Owner, SendMode},
};
pub use crate::{
    inspect::note::{Severity, note},
    proto::OpId,
    status::Completion,
};

/// An endpoint's raw calls. [`Endpoint::raw`] gives them.
#[derive(Debug)]
pub struct Raw<'a>(pub(super) &'a mut Endpoint);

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

impl Endpoint {
    /// The [raw calls](self).
    #[inline]
    pub fn raw(&mut self) -> Raw<'_> {
        Raw(self)
    }

    #[inline(never)]
    fn post_send(&mut self, peer: PeerId, tag: Tag, loan: Loan, context: u64) -> Result<Posted> {
        let (status, owner) = (Status { peer, tag, len: loan.span().len() }, owner(context));
        Ok(match self.attempt_any_send(peer, tag, loan.span())? {
            Attempt::Delivered => Posted::Done,
            Attempt::Buffered(ticket) => Posted::Pending(self.proto.await_ticket(status, owner, ticket)),
            attempt => Posted::Pending(self.continue_send(status, loan.into(), SendMode::Standard, owner, attempt)),
        })
    }
}

#[inline]
pub(super) fn owner(context: u64) -> Owner {
    Owner { notify: Notify::Queue, context }
}

/// # Safety
/// See the [module](self).
unsafe fn lend(parts: &[Part]) -> Result<Buffer> {
    // SAFETY: the caller lends each part.
    unsafe { Buffer::lent_parts(parts.iter().map(|part| (part.start.cast_const(), part.len))) }
}

impl Raw<'_> {
    /// Starts a [`send`](Endpoint::send).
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
        let (peer, tag) = (peer.into(), tag.into());
        // SAFETY: the caller lends the memory.
        let loan = unsafe { Loan::new(start, len) };
        if self.0.send_directly(peer, tag, loan.span()) {
            Ok(Posted::Done)
        } else {
            self.0.post_send(peer, tag.for_slow_path(), loan, context)
        }
    }

    /// Starts a [`send_vectored`](Endpoint::send_vectored).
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

    /// Starts a [`send_sync`](Endpoint::send_sync) of the parts.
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
        self.0.begin_send(peer, tag, buffer, mode, owner(context)).map_err(|(error, _)| error)
    }

    /// Starts a [`recv`](Endpoint::recv).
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
        let source = self.0.use_source(source.into())?;
        // SAFETY: the caller lends the memory.
        let loan = unsafe { Loan::new(start, len) };
        Ok(self.0.begin_receive(source, filter.into(), loan, owner(context)))
    }

    /// Starts a [`recv_vectored`](Endpoint::recv_vectored).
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
        let (source, buffer) = (self.0.use_source(source.into())?, unsafe { lend(parts) }?);
        Ok(self.0.begin_receive(source, filter.into(), Destination::Buffer(buffer), owner(context)))
    }

    /// Starts a [`recv_claimed`](Endpoint::recv_claimed) into the parts.
    ///
    /// # Safety
    /// See the [module](self).
    pub unsafe fn recv_claimed(&mut self, message: Message, parts: &[Part], context: u64) -> Result<OpId> {
        // SAFETY: the caller lends the memory.
        let buffer = unsafe { lend(parts) }?;
        self.0.begin_claimed(message, Destination::Buffer(buffer), owner(context))
    }

    /// As [`Endpoint::cancel`]. It does nothing to an operation that has ended.
    pub fn cancel(&mut self, operation: OpId) {
        if self.0.proto.ops.reports_to_queue(operation) {
            self.0.cancel_operation(operation);
        }
    }

    /// Ends an operation that [`cancel`](Self::cancel) has not withdrawn, by giving up the link to its peer.
    ///
    /// All that peer's operations then fail with [`Abandoned`](crate::ErrorKind::Abandoned). A blocking call does this
    /// one second after its deadline. It does nothing to an operation that has ended.
    pub fn abandon(&mut self, operation: OpId) {
        if !self.0.birth.is_inherited() && self.0.proto.ops.reports_to_queue(operation) {
            self.0.give_up_link_of(operation);
        }
    }

    /// Takes the oldest completion, and makes no progress.
    #[inline(always)]
    pub fn take_completion(&mut self) -> Option<Completion> {
        self.0.proto.ops.next_completion()
    }

    /// Takes the oldest completion, after making progress if there is none.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        if !self.0.proto.ops.has_completion() {
            self.0.progress();
        }
        self.take_completion()
    }

    /// Takes the oldest completion, and waits for one if there is none. `None` if the deadline passes first.
    #[inline(always)]
    pub fn wait_completion(&mut self, deadline: impl Into<Option<Instant>>) -> Option<Completion> {
        if !self.0.proto.ops.has_completion() {
            self.await_completion(deadline.into());
        }
        self.take_completion()
    }

    fn await_completion(&mut self, deadline: Option<Instant>) {
        if !self.0.birth.is_inherited() {
            self.0.wait_until(deadline, |endpoint| endpoint.proto.ops.has_completion());
        }
    }
}
