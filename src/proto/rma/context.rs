//! What RMA works with: the tagged protocol, and a host that has the files, the NICs and the clock.

use super::Path;
use crate::proto::{
    Attempt, Destination, Message, Notify, OpId, Owner, SendMode, Tagged,
    quota::{QUANTUM, Quota},
};
use crate::{
    Error, Result, Status, Tag, View,
    buffer::Buffer,
    memory::{Denial, Update},
    stats::Pool,
    wire::{
        Sink,
        rma::{Description, Method},
    },
};
use core::time::Duration;

/// An atomic costs as much as copying this many bytes, or more.
const COST_OF_AN_ATOMIC: usize = 64;
/// A longer access is not copied to save a round trip. It takes long enough to make up for one.
pub(super) const LONGEST_COPY: usize = 8 << 20;

/// What RMA needs of the links and the system. A region is named by its serial number.
pub(crate) trait Host {
    type Link: Sink;

    /// The link on which a message is about to be sent.
    fn link(&mut self, index: u32) -> &mut Self::Link;

    /// Whether the link goes through no network.
    fn is_local(&self, index: u32) -> bool;

    fn is_connected(&self, index: u32) -> bool;

    /// Asks a peer that hands its regions out for one, which needs no call from its program. [`Rma::fetched`] follows.
    fn fetch(&mut self, index: u32, key: u64);

    /// A clock that may tick only every few milliseconds.
    fn now(&self) -> Duration;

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

    /// Lends the bytes of a put's buffer from `offset` on. The caller keeps the buffer until it has the loan back.
    fn rest_of(&self, buffer: &Buffer, offset: usize) -> Buffer;

    /// How many transfers the link has done, while it can make any.
    fn transferred(&self, index: u32) -> Option<u64>;
}

/// What became of a request or an answer at once.
pub(super) enum Sending {
    /// The link has taken all of it, so its buffer comes back.
    Done(Buffer),
    /// Its buffer comes back with this operation's outcome.
    Pending(OpId),
}

/// What one call into RMA works with.
pub(crate) struct Context<'a, H> {
    pub(super) tagged: &'a mut Tagged,
    pub(super) host: &'a mut H,
    quota: Quota,
}

impl<'a, H: Host> Context<'a, H> {
    pub fn new(tagged: &'a mut Tagged, host: &'a mut H) -> Self {
        Self { quota: tagged.copied.quota(), tagged, host }
    }

    pub(super) fn has_quota(&self) -> bool {
        !self.tagged.copied.has_spent(self.quota)
    }

    pub(super) fn renew_quota(&mut self) {
        self.quota = self.tagged.copied.quota();
    }

    pub(super) fn ending(&self, index: u32) -> Option<&Error> {
        self.tagged.peer(index).ending()
    }

    /// Sends a request or an answer.
    pub(super) fn send(&mut self, index: u32, tag: Tag, buffer: Buffer, owner: Owner) -> Sending {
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
    pub(super) fn receive(&mut self, request: Message, into: Destination, owner: Owner) {
        let index = request.status().peer.index;
        self.tagged.receive_claimed(request, into, owner).expect("a request stays until it is received or forgotten");
        self.tagged.pump(self.host.link(index), index);
    }

    /// Room for a copy that would save a round trip, if the bound on those allows it.
    pub(super) fn room_for_copy(&mut self, index: u32, len: usize) -> Option<Buffer> {
        let room = (len <= LONGEST_COPY && self.tagged.may_copy_access(index, len)).then(|| Buffer::zeroed(len))??;
        self.tagged.copied.add(len);
        Some(self.tagged.keep(index, Pool::Accesses, room))
    }

    /// Applies an atomic to the next numbers after `done` bytes, and says how many bytes are done then.
    pub(super) fn update_some(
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

/// What one of the library's own sends or receives is for. It is that operation's context word.
#[derive(Clone, Copy)]
pub(super) enum Role {
    /// The request or the answer of the origin's access with this number.
    Origin(u32),
    /// The request that the target is serving, or its answer.
    Serving,
    /// The payload of the later request with this number.
    FetchingAhead(u32),
    /// An answer that the target does not wait for.
    DetachedAnswer,
    /// A notice of closing, whose delivery stands for the peer's release.
    Revocation,
}

impl Role {
    /// A peer's index has 30 bits.
    pub(super) fn owner(self, peer: u32) -> Owner {
        let (kind, number): (u64, u32) = match self {
            Self::Origin(number) => (0, number),
            Self::Serving => (1, 0),
            Self::FetchingAhead(number) => (2, number),
            Self::DetachedAnswer => (3, 0),
            Self::Revocation => (3, 1),
        };
        Owner { notify: Notify::Rma, context: kind << 62 | u64::from(peer) << 32 | u64::from(number) }
    }

    /// With the peer's index.
    pub(super) fn from_context(context: u64) -> (Self, u32) {
        let role = match context >> 62 {
            0 => Self::Origin(context as u32),
            1 => Self::Serving,
            2 => Self::FetchingAhead(context as u32),
            _ if context as u32 == 0 => Self::DetachedAnswer,
            _ => Self::Revocation,
        };
        (role, (context << 2 >> 34) as u32)
    }
}
