//! The protocol's state for one peer.

use std::collections::VecDeque;

use super::{
    OpId, Ops, Prefetch,
    borrowing::BorrowedFiles,
    credit::{Account, Allowance, Grant, ReservedCredit, cost},
    lending::Lending,
    list::{Links, List},
    ops::{Op, Stage},
    turns::Turns,
};
use crate::{
    Peer, Tag,
    buffer::Span,
    wire::{Control, Header},
};

/// What the handshake and the link have settled.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms {
    /// The longest eager payload.
    pub eager_limit: usize,
    /// The usual length of a data frame. Control frames pass between data frames.
    pub data_limit: usize,
    /// What data frames may grow to in the middle of a long payload, if that is more.
    pub long_data_limit: usize,
    pub checksum: bool,
    /// What the peer granted this side.
    pub may_send: Grant,
    /// What this side granted the peer, out of its budget.
    pub may_receive: Grant,
    /// Whether reserved tags have a credit of their own, which release 1 does not know.
    pub reserved_credit: bool,
    /// Whether the peer knows calls, and the frames that release 1 lacks. It implies `reserved_credit`.
    pub extended: bool,
    /// Whether an RTS says where its payload is.
    pub lends: bool,
    /// Whether it says that only of users' payloads, as a read of one that has gone would be more than void.
    pub allows_pull_only_of_users: bool,
    /// Whether this side tries to read rendezvous payloads from the peer's memory.
    pub pulls: bool,
    /// Whether the link can pass files, and the peer knows shared buffers.
    pub passes_files: bool,
    /// Whether the kernel says that the peer is a process of this one's user.
    pub is_own_user: bool,
    /// Whether the peer's connection manager hands out the files of its regions.
    pub hands_out_regions: bool,
    /// The peer's last report of the bytes that it uses, and of its limit, which is 0 if it has none.
    pub memory: (u64, u64),
}

impl Terms {
    /// A checksum would have to read all of a buffer, and could not vouch for it afterwards.
    #[inline]
    pub fn lends_buffers(&self) -> bool {
        self.passes_files && !self.checksum
    }
}

/// A frame that is committed to the link, and that nothing may overtake.
pub(super) struct Outgoing {
    pub header: Header,
    pub body: Body,
    pub progress: usize,
}

impl Outgoing {
    pub fn payload<'a>(&'a self, ops: &'a Ops) -> Span<'a> {
        self.body.span(self.header.len(), ops)
    }
}

impl Body {
    pub fn span<'a>(&'a self, len: usize, ops: &'a Ops) -> Span<'a> {
        match self {
            Self::Control(bytes) => Span::from(&bytes[..len]),
            Self::Fin(_) => Span::from(&[][..]),
            Self::Copy(bytes) => Span::from(&bytes[..]),
            Self::Payload { slot, offset } => ops[*slot].buffer.span_at(*offset, len),
        }
    }
}

pub(super) enum Body {
    Control([u8; 32]),
    Payload {
        slot: u32,
        offset: usize,
    },
    /// Bytes that were gathered from short parts, or the payload of a begun frame whose send has ended.
    Copy(Vec<u8>),
    /// This receive ends when the frame leaves, unless data frames have finished it first.
    Fin(OpId),
}

/// Where the rest of the current frame goes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Landing {
    #[default]
    Nowhere,
    Receive(u32),
    Unexpected(u32),
}

#[derive(Default)]
pub(super) struct Incoming {
    pub landing: Landing,
    pub remaining: usize,
    /// The running checksum, and what it must come to.
    pub checksum: Option<(crc32fast::Hasher, u32)>,
    pub is_tracked: bool,
}

/// The receives that have matched an RTS of one peer's, and lack some of its payload.
///
/// An operation's stage and the address in its RTS say where it is, so they change only while it is in none of these.
#[derive(Default)]
pub(super) struct Rendezvous {
    /// Those that have sent no CTS.
    pub pulling: Turns,
    /// Those that have sent a CTS, and may still be pulled.
    pub pullable: Turns,
    others: Turns,
}

impl Rendezvous {
    pub fn place_of(&mut self, op: &Op) -> &mut Turns {
        match op.stage {
            Stage::Pulling => &mut self.pulling,
            _ if op.remote.address != 0 => &mut self.pullable,
            _ => &mut self.others,
        }
    }

    pub fn insert(&mut self, links: &mut Links, slot: u32, op: &Op) {
        self.place_of(op).push(links, slot, op);
    }

    pub fn remove(&mut self, links: &mut Links, slot: u32, op: &Op) {
        self.place_of(op).remove(links, slot, op);
    }

    pub fn iter(&self, links: &Links) -> impl Iterator<Item = u32> {
        self.pulling.iter(links).chain(self.pullable.iter(links)).chain(self.others.iter(links))
    }
}

pub(super) struct Channel {
    /// A copy of the peer's serial, which spares the hot path a pointer.
    pub serial: u32,
    pub peer: Peer,
    pub terms: Terms,
    pub allowance: Allowance,
    pub account: Account,
    pub reserved: ReservedCredit,
    /// Sends whose envelope has not left, oldest first.
    pub queued: List,
    /// Users' sends that have left `queued` for want of an envelope, so that the library's can pass them.
    pub passed_over: List,
    /// Sends whose RTS has had no answer.
    pub awaiting_cts: List,
    /// A payload is framed only when this is empty, so only the first frame can have one.
    pub outbox: VecDeque<Outgoing>,
    /// Matched sends with payload still to frame.
    pub streams: Turns,
    /// The bytes of the envelopes and eager payloads that have left the queue since the last data frame.
    pub launched: usize,
    /// Sends that end when the link has delivered their ticket.
    pub unconfirmed: VecDeque<(u64, u32)>,
    /// The send of each tracked frame that has had no answer, oldest first. One that was pulled has ended.
    pub tracked: VecDeque<OpId>,
    pub rendezvous: Rendezvous,
    /// The one revocable prefetch that is kept though no receive wants it.
    pub spare_prefetch: Option<Prefetch>,
    pub incoming: Incoming,
    pub lending: Option<Box<Lending>>,
    pub borrowed: BorrowedFiles,
    /// Whether the channel is in the list of those that need pumping.
    pub pending: bool,
    /// The peer reads nothing after a goodbye, and more bytes would make its kernel reset the connection.
    pub said_bye: bool,
}

impl Channel {
    /// Until it has terms it has no credit, so nothing is sent.
    pub fn new(peer: Peer) -> Self {
        Self {
            serial: peer.id().serial,
            peer,
            terms: Terms::default(),
            allowance: Allowance::default(),
            account: Account::default(),
            reserved: ReservedCredit::default(),
            queued: List::default(),
            passed_over: List::default(),
            awaiting_cts: List::default(),
            outbox: VecDeque::new(),
            streams: Turns::default(),
            launched: 0,
            unconfirmed: VecDeque::new(),
            tracked: VecDeque::new(),
            rendezvous: Rendezvous::default(),
            spare_prefetch: None,
            incoming: Incoming::default(),
            lending: None,
            borrowed: Vec::new(),
            pending: false,
            said_bye: false,
        }
    }

    #[inline]
    pub fn seal(&self, header: Header, payload: Span<'_>) -> Header {
        if self.terms.checksum { header.with_checksum_of(payload) } else { header }
    }

    pub fn frame(&self, control: Control) -> Outgoing {
        let (header, body) = control.encode();
        Outgoing { header: self.seal(header, body[..header.len()].into()), body: Body::Control(body), progress: 0 }
    }

    #[inline(always)]
    pub fn has_queued(&self) -> bool {
        !(self.queued.is_empty() & self.passed_over.is_empty())
    }

    /// Whether a new send would be the next frame.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        !self.has_queued() & self.outbox.is_empty()
    }

    /// Removes a send whose envelope has not left.
    pub fn dequeue(&mut self, links: &mut Links, slot: u32) {
        (if self.passed_over.has_at_an_end(slot) { &mut self.passed_over } else { &mut self.queued })
            .remove(links, slot);
    }

    /// The frame that carries bytes of this send's buffer, if the link has not finished with one.
    pub fn frame_of(&mut self, send: u32) -> Option<&mut Outgoing> {
        self.outbox.front_mut().filter(|frame| matches!(frame.body, Body::Payload { slot, .. } if slot == send))
    }

    /// Every send and matched receive with the peer. Some may come twice, or have ended.
    pub fn operations(&self, links: &Links, ops: &Ops) -> Vec<OpId> {
        let framed = self.outbox.iter().filter_map(|frame| match frame.body {
            Body::Payload { slot, .. } => Some(ops.id(slot)),
            Body::Fin(id) => Some(id),
            _ => None,
        });
        let landing = if let Landing::Receive(slot) = self.incoming.landing { Some(slot) } else { None };
        let unconfirmed = self.unconfirmed.iter().map(|&(_, slot)| slot);
        let lists = [&self.awaiting_cts, &self.passed_over, &self.queued].into_iter().flat_map(|list| list.iter(links));
        let slots = unconfirmed.chain(self.streams.iter(links)).chain(lists).chain(landing);
        let listed = slots.chain(self.rendezvous.iter(links)).map(|slot| ops.id(slot));
        self.tracked.iter().copied().chain(framed).chain(listed).collect()
    }

    #[inline(always)]
    pub fn uses_reserved_credit(&self, tag: Tag) -> bool {
        tag.is_reserved() && self.terms.reserved_credit
    }

    #[inline(always)]
    pub fn has_envelope_for(&self, tag: Tag) -> bool {
        (if self.uses_reserved_credit(tag) { self.reserved.allowance } else { self.allowance.left.envelopes }) > 0
    }

    #[inline(always)]
    pub fn has_bytes_for(&self, len: usize) -> bool {
        cost(len) <= self.allowance.left.bytes
    }

    /// Books an envelope that has left with `eager` of the message's `len` bytes.
    #[inline(always)]
    pub fn envelope_left(&mut self, tag: Tag, eager: usize, len: usize) {
        if self.uses_reserved_credit(tag) {
            self.reserved.allowance -= 1;
            self.allowance.left.bytes -= cost(eager);
        } else {
            self.allowance.spend(eager);
        }
        self.peer.0.traffic.messages_sent.add(1);
        self.peer.0.traffic.bytes_sent.add(len);
    }
}
