//! One access at its origin, and the three ways of carrying it out.

use std::{fmt, mem::take, sync::Arc};

use super::{Context, Host, Opening, Sending};
use crate::{
    AtomicOp, Error, ErrorKind, Peer, PeerId, Result, Scalar, View,
    buffer::Buffer,
    memory::{Denial, Need, Update, as_bytes},
    proto::{Destination, OpId, Owner, Tagged, quota::QUANTUM},
    wire::rma::{ANSWER, Description, Request, Verb},
};

/// A place in a peer's region.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Target {
    pub(crate) peer: PeerId,
    pub(crate) key: u64,
    pub(crate) offset: u64,
}

impl Target {
    /// The byte at `offset` in the region that has this key. Unless the region has been
    /// [opened](crate::Endpoint::open_region), messages serve it.
    pub fn new(peer: impl Into<PeerId>, key: u64, offset: u64) -> Self {
        Self { peer: peer.into(), key, offset }
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("peer", &self.peer).field("offset", &self.offset).finish_non_exhaustive()
    }
}

/// When a put or an atomic completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Until {
    /// As soon as its buffer is free. A later failure is given by a flush.
    Local,
    /// When it has taken effect in the region.
    Remote,
}

/// What an access does. Its buffer is a put's source, or the place for what a get or an atomic fetches.
pub(crate) enum Work {
    Put(Until),
    Get,
    Atomic { update: Update, arguments: Vec<u8>, until: Until },
    Flush,
    Open(Arc<Opening>),
    Release,
}

impl Work {
    pub fn atomic<T: Scalar>(op: AtomicOp, operands: &[T], until: Until) -> Result<Self> {
        Ok(Self::Atomic { update: Update::without_comparison::<T>(op)?, arguments: as_bytes(operands).to_vec(), until })
    }

    pub fn comparison<T: Scalar>(expected: T, new: T) -> Self {
        let arguments = as_bytes(&[new, expected]).to_vec();
        Self::Atomic { update: Update::comparison::<T>(), arguments, until: Until::Remote }
    }

    /// The bytes of the region that it covers.
    pub(super) fn len(&self, buffer: &Buffer) -> usize {
        match self {
            Self::Atomic { update, arguments, .. } => update.target_len(arguments.len()),
            _ => buffer.len(),
        }
    }

    pub(super) fn writes(&self) -> bool {
        matches!(self, Self::Put(_) | Self::Atomic { .. })
    }
}

/// An access in its origin's queue. In the table of operations it has the caller's, and up to two of RMA's own.
pub(super) struct RmaOperation {
    pub target: Target,
    pub work: Work,
    pub len: usize,
    /// The caller's. It is away while the request or the answer uses it.
    pub buffer: Buffer,
    /// The caller's operation, until that has ended.
    pub id: Option<OpId>,
    /// The id under which its queue can look it up.
    pub indexed_as: Option<OpId>,
    /// Whether its queue counts it among the opens under way.
    pub is_counted_open: bool,
    /// For an open, whether the owner's connection manager has been asked.
    pub was_fetched: bool,
    /// The send and the receive that carry it, until each has ended.
    pub request: Option<OpId>,
    pub answer: Option<OpId>,
    /// It has taken effect when the NIC has done this many transfers.
    pub transfer: u64,
    /// The bytes of a put that a NIC had written when its link broke. They are not written again.
    pub written: usize,
    /// The mapping that it is being copied through, and how many bytes are done.
    pub copying: Option<(Arc<View>, usize)>,
    pub failure: Option<Error>,
}

impl RmaOperation {
    pub fn new(target: Target, work: Work, buffer: Buffer, id: Option<OpId>) -> Self {
        let (len, (request, answer, transfer, copying, failure)) = (work.len(&buffer), Default::default());
        let (indexed_as, is_counted_open, was_fetched) = (None, false, false);
        Self {
            target,
            work,
            len,
            buffer,
            id,
            indexed_as,
            is_counted_open,
            was_fetched,
            request,
            answer,
            transfer,
            written: 0,
            copying,
            failure,
        }
    }

    /// Whether it only keeps a place in its queue.
    pub fn is_void(&self) -> bool {
        self.id.is_none() && matches!(self.work, Work::Flush)
    }

    pub fn need(&self) -> Option<Need> {
        match &self.work {
            Work::Put(_) | Work::Get => Some(Need::bytes(self.target.offset, self.len, self.work.writes())),
            Work::Atomic { update, arguments, .. } => Some(update.need(self.target.offset, arguments.len())),
            Work::Flush | Work::Open(_) | Work::Release => None,
        }
    }

    /// Copies the next piece through the mapping.
    pub fn copy_some(&mut self, cx: &mut Context<'_, impl Host>) {
        let Some((view, done)) = self.copying.take() else { return };
        let (offset, len) = (self.target.offset + done as u64, QUANTUM.min(self.len - done));
        let reached = match &mut self.work {
            Work::Atomic { update, arguments, .. } => cx
                .update_some((&view, self.target.offset), *update, arguments, done)
                .inspect(|&end| self.buffer.write(done, arguments[done..end].into())),
            work => {
                cx.tagged.copied.add(len);
                match work {
                    Work::Put(_) => view.put(offset, self.buffer.span_at(done, len)),
                    _ => view.get(offset, self.buffer.room_at(done, len)),
                }
                .map(|()| done + len)
            }
        };
        match reached {
            Ok(done) => self.copying = (done < self.len).then_some((view, done)),
            Err(denial) => self.deny(cx.tagged, denial),
        }
    }

    pub fn give_to_nic(&mut self, cx: &mut Context<'_, impl Host>, address: u64, key: u32) {
        let (index, address) = (self.target.peer.index, address.wrapping_add(self.target.offset + self.written as u64));
        let rest = cx.host.rest_of(&self.buffer, self.written);
        self.transfer = cx.host.transfer(index, address, key, self.work.writes(), &rest);
    }

    /// Posts the receive for the answer, and sends the request.
    pub fn send_request(&mut self, cx: &mut Context<'_, impl Host>, owner: Owner) {
        let (Target { peer, key, .. }, offset) = (self.target, self.target.offset + self.written as u64);
        let own = if self.written > 0 { cx.host.rest_of(&self.buffer, self.written) } else { take(&mut self.buffer) };
        let (verb, payload, answer) = match &mut self.work {
            Work::Put(_) => (Verb::Put, own, Some(Buffer::default())),
            Work::Get => (Verb::Get, (self.len as u64).to_le_bytes().to_vec().into(), Some(own)),
            Work::Atomic { update, arguments, .. } => {
                (Verb::Atomic { update: *update, fetches: own.len() > 0 }, take(arguments).into(), Some(own))
            }
            Work::Open(_) => (Verb::Open, Buffer::default(), Some(vec![0; Description::ROOM].into())),
            Work::Release | Work::Flush => (Verb::Release, Buffer::default(), None),
        };
        self.answer = answer.map(|into| cx.tagged.receive(Some(peer), ANSWER.into(), Destination::Buffer(into), owner));
        match cx.send(peer.index, Request { verb, key, offset }.to_tag(), payload, owner) {
            Sending::Done(payload) => self.request_ended(cx.tagged, Ok(()), payload),
            Sending::Pending(request) => self.request = Some(request),
        }
    }

    pub fn request_ended(&mut self, tagged: &mut Tagged, result: Result<()>, payload: Buffer) {
        self.request = None;
        self.failure = self.failure.take().or(result.err());
        if matches!(self.work, Work::Put(_)) && self.written == 0 {
            self.buffer = payload;
        }
        let ends_locally = matches!(self.work, Work::Put(Until::Local) | Work::Atomic { until: Until::Local, .. });
        if ends_locally && self.failure.is_none() {
            self.end(tagged, None);
        }
    }

    /// Withdraws an access that has been started, if that is still possible. Its place in the queue stays.
    ///
    /// Any access can be withdrawn until its request leaves. One that changes nothing can be until its answer matches.
    pub fn withdraw(&mut self, tagged: &mut Tagged) {
        if self.request.is_some_and(|request| tagged.is_queued(request)) {
            let [payload, room] = [self.request.take(), self.answer.take()].map(|part| {
                let buffer = part.and_then(|id| tagged.take_back_buffer(id));
                part.inspect(|&id| tagged.cancel(id));
                buffer.unwrap_or_default()
            });
            self.buffer = match self.work {
                Work::Put(_) => payload,
                Work::Get | Work::Atomic { .. } => room,
                _ => Buffer::default(),
            };
            self.work = Work::Flush;
        } else if matches!(self.work, Work::Get) {
            let Some(buffer) = self.answer.and_then(|answer| tagged.take_back_buffer(answer)) else { return };
            self.buffer = buffer;
        } else if !matches!(self.work, Work::Flush | Work::Open(_)) {
            return;
        }
        self.end(tagged, Some(Error::cancelled()));
    }

    pub fn fail_in_doubt(&mut self, tagged: &Tagged) {
        let access = self.summary(tagged);
        let message = format!(
            "{access} may or may not have taken effect: its RDMA link broke, and the peer's NIC does not say how far it had come"
        );
        self.failure = Some(Error::new(ErrorKind::Reset, message).concerning(self.target.peer));
    }

    /// Ends the caller's operation, unless that has ended.
    pub fn end(&mut self, tagged: &mut Tagged, failure: Option<Error>) {
        if let Some(id) = self.id.take() {
            tagged.ops.end_access(id, take(&mut self.buffer), failure);
        }
    }

    pub fn deny(&mut self, tagged: &Tagged, denial: Denial) {
        let cause = Denied { access: self.summary(tagged), denial };
        self.failure = Some(Error::because(ErrorKind::Denied, cause).concerning(self.target.peer));
    }

    pub fn summary(&self, tagged: &Tagged) -> Summary {
        let name = match self.work {
            Work::Put(_) => "a put",
            Work::Get => "a get",
            Work::Atomic { .. } => "an atomic",
            Work::Flush => "a flush",
            Work::Open(_) | Work::Release => "the opening of a region",
        };
        let range = self.need().map(|_| (self.len, self.target.offset));
        Summary { name, range, peer: tagged.peer(self.target.peer.index).clone() }
    }
}

/// What an access is, for an error.
pub(crate) struct Summary {
    name: &'static str,
    /// The length and the offset.
    range: Option<(usize, u64)>,
    peer: Peer,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.range {
            Some((len, offset)) => write!(f, "{} of {len} bytes at offset {offset} at {}", self.name, self.peer),
            None => write!(f, "{} at {}", self.name, self.peer),
        }
    }
}

struct Denied {
    access: Summary,
    denial: Denial,
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is denied: {}", self.access, self.denial)
    }
}
