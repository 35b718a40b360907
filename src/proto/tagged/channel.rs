//! The protocol's state for one peer.

use std::collections::VecDeque;

use super::{
    OpId, Ops, Prefetch,
    credit::{Account, Allowance, Grant, ReservedCredit, cost},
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
    /// The longest data frame. Control frames pass between data frames.
    pub data_limit: usize,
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
    /// Whether this side tries to read rendezvous payloads from the peer's memory.
    pub pulls: bool,
    /// The peer's last report of the bytes that it uses, and of its limit, which is 0 if it has none.
    pub memory: (u64, u64),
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
    /// The receive in this slot ends when its FIN leaves.
    Fin(u32),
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

pub(super) struct Channel {
    /// A copy of the peer's serial, which spares the hot path a pointer.
    pub serial: u32,
    pub peer: Peer,
    pub terms: Terms,
    pub allowance: Allowance,
    pub account: Account,
    pub reserved: ReservedCredit,
    /// Sends whose envelope has not left, oldest first.
    pub queued: VecDeque<u32>,
    /// Users' sends that have left `queued` for want of an envelope, so that the library's can pass them.
    pub passed_over: VecDeque<u32>,
    pub outbox: VecDeque<Outgoing>,
    /// Matched sends with payload still to frame.
    pub streams: VecDeque<u32>,
    /// Sends that end when the link has delivered their ticket.
    pub unconfirmed: VecDeque<(u64, u32)>,
    /// The send of each tracked frame that has had no answer, oldest first. One that was pulled has ended.
    pub tracked: VecDeque<OpId>,
    /// Receives that have matched an RTS of this peer's.
    pub rendezvous: VecDeque<u32>,
    /// The one revocable prefetch that is kept though no receive wants it.
    pub spare_prefetch: Option<Prefetch>,
    pub incoming: Incoming,
    /// Whether the channel is in the list of those that need pumping.
    pub pending: bool,
    /// Whether a receive in `rendezvous` may be waiting to be pulled.
    pub pull_due: bool,
    /// Whether the peer is denied envelopes because too many are unexpected.
    pub pushed_back: bool,
    /// Sends whose RTS has had no answer.
    pub awaiting_cts: usize,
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
            queued: VecDeque::new(),
            passed_over: VecDeque::new(),
            outbox: VecDeque::new(),
            streams: VecDeque::new(),
            unconfirmed: VecDeque::new(),
            tracked: VecDeque::new(),
            rendezvous: VecDeque::new(),
            spare_prefetch: None,
            incoming: Incoming::default(),
            pending: false,
            pull_due: false,
            pushed_back: false,
            awaiting_cts: 0,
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
        self.queued.len() | self.passed_over.len() != 0
    }

    /// Whether a new send would be the next frame.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.queued.len() | self.passed_over.len() | self.outbox.len() == 0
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

/// Removes `slot` from a queue in which it is usually first.
pub(super) fn remove_from(queue: &mut VecDeque<u32>, slot: u32) {
    if let Some(place) = queue.iter().position(|&member| member == slot) {
        queue.remove(place);
    }
}
