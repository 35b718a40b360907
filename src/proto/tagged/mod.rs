//! Tagged messages: matching, credit and rendezvous.
//!
//! Frames come in through [`Tagged::inbox`]. What that makes due waits until the caller [pumps](Tagged::pump) each
//! [pending](Tagged::take_pending) channel into its link.

mod arrive;
mod borrowing;
mod channel;
mod credit;
mod decline;
mod ending;
mod expected;
mod fifo;
mod lending;
mod library;
mod limits;
mod list;
pub(crate) mod matching;
mod ops;
#[cfg_attr(not(feature = "tokio"), allow(dead_code, reason = "only async receives can vanish"))]
pub(crate) mod prefetch;
mod receive;
mod rendezvous;
mod send;
mod tracking;
mod turns;
mod unexpected;
mod upkeep;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

pub(crate) use channel::Terms;
pub(crate) use credit::{Budget, Grant, RESERVED_WINDOW};
pub(crate) use ending::Summary;
pub(crate) use lending::BufferPools;
pub(crate) use library::Spare;
pub(crate) use limits::Limits;
pub use ops::OpId;
pub(crate) use ops::{Ended, Notify, Ops, Outcome, Owner, Protocol};
pub(crate) use prefetch::Prefetch;
pub(crate) use receive::{Destination, Place};
pub(crate) use rendezvous::Pull;
pub(crate) use send::{Attempt, SendMode};
pub use unexpected::Message;

use self::{
    channel::Channel,
    credit::{Account, Pools, ReservedCredit},
    list::Links,
    matching::{Posted, UnexpectedQueue},
    ops::ByProtocol,
    unexpected::Store,
    upkeep::Upkeep,
};
use super::quota::Meter;
use crate::{
    Error, Peer, PeerId, SharedBuffer,
    buffer::Copier,
    stats::Stats,
    wire::{Control, FileOffer},
};

pub(crate) struct Tagged {
    pub ops: Ops,
    /// By peer index.
    channels: Vec<Channel>,
    /// Of the operations in the channels' lists.
    links: Links,
    posted: Posted,
    unexpected: UnexpectedQueue,
    /// Unexpected messages that are for the library's own protocols, and so take no part in matching.
    requests: ByProtocol<Message>,
    pub limits: Limits,
    store: Store,
    budget: Arc<Budget>,
    pools: Pools,
    pending: Vec<u32>,
    /// The peers that are denied envelopes because too many messages are unexpected.
    pushed_back: BTreeSet<u32>,
    upkeep: Upkeep,
    /// Whether to read rendezvous payloads from the sender's memory rather than wait for it, as suits a node short of cores.
    pub prefers_pull: bool,
    /// The bytes of rendezvous messages that have matched, on either side, since the caller last took this.
    pub long_bytes: usize,
    /// Bit `space % 64` is set when a message finds no receive.
    pub unexpected_spaces: u64,
    pub copied: Meter,
    /// With none, every shared buffer is copied.
    pub buffers: Option<BufferPools>,
    /// Writes the copies that collectives stage in the pool.
    stager: Copier,
    /// What the latest frame offered, until its link has mapped that.
    offered_file: Option<FileOffer>,
    /// The receives that are copying a loan.
    copying: VecDeque<(u32, SharedBuffer)>,
    closing: bool,
    /// The first send to fail since closing began.
    undelivered: Option<Error>,
}

impl Tagged {
    /// `seed` sets this endpoint's operation ids apart from those of others.
    pub fn new(budget: Arc<Budget>, stats: Arc<Stats>, seed: u32) -> Self {
        Self {
            ops: Ops::new(stats, seed),
            channels: Vec::new(),
            links: Links::default(),
            posted: Posted::default(),
            unexpected: UnexpectedQueue::default(),
            requests: ByProtocol::default(),
            limits: Limits::default(),
            store: Store::default(),
            pools: Pools::new(&budget),
            budget,
            pending: Vec::new(),
            pushed_back: BTreeSet::new(),
            upkeep: Upkeep::default(),
            prefers_pull: false,
            long_bytes: 0,
            unexpected_spaces: 0,
            copied: Meter::default(),
            buffers: None,
            stager: Copier::default(),
            offered_file: None,
            copying: VecDeque::new(),
            closing: false,
            undelivered: None,
        }
    }

    /// The peer's index is the next unused one, or that of a peer which has ended and holds nothing.
    pub fn add_peer(&mut self, peer: Peer) {
        match self.channels.get_mut(peer.id().index as usize) {
            Some(channel) => *channel = Channel::new(peer),
            None => self.channels.push(Channel::new(peer)),
        }
    }

    pub fn connected(&mut self, index: u32, terms: Terms) {
        let channel = &mut self.channels[index as usize];
        (channel.terms, channel.allowance.left) = (terms, terms.may_send);
        channel.account = Account::new(terms.may_receive);
        channel.reserved = ReservedCredit::new();
        self.mark_pending(index);
    }

    /// How many peers there are, those that have ended included.
    pub fn peer_count(&self) -> u32 {
        self.channels.len() as u32
    }

    #[inline]
    pub fn knows(&self, peer: PeerId) -> bool {
        self.channels.get(peer.index as usize).is_some_and(|channel| channel.serial == peer.serial)
    }

    #[inline]
    pub fn peer(&self, index: u32) -> &Peer {
        &self.channels[index as usize].peer
    }

    #[inline]
    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty() | self.ops.has_ending_for_library()
    }

    /// Moves the indices of the channels that need pumping into `indices`, which is empty.
    pub fn take_pending(&mut self, indices: &mut Vec<u32>) {
        std::mem::swap(&mut self.pending, indices);
        indices.iter().for_each(|&index| self.channels[index as usize].pending = false);
    }

    pub fn is_channel_pending(&self, index: u32) -> bool {
        self.channels[index as usize].pending
    }

    /// The channels that need pumping.
    pub fn pending(&self) -> &[u32] {
        &self.pending
    }

    #[inline]
    pub fn mark_pending(&mut self, index: u32) {
        if !std::mem::replace(&mut self.channels[index as usize].pending, true) {
            self.pending.push(index);
        }
    }

    /// Puts back channels that [`take_pending`](Self::take_pending) gave and that had no turn, ahead of those that had.
    pub fn mark_pending_first(&mut self, indices: impl Iterator<Item = u32>) {
        let others = self.pending.len();
        indices.for_each(|index| self.mark_pending(index));
        self.pending.rotate_left(others);
    }

    /// Control frames wait behind no credit.
    fn tell(&mut self, index: u32, control: Control) {
        let channel = &mut self.channels[index as usize];
        if channel.peer.ending().is_none() && !channel.said_bye {
            let frame = channel.frame(control);
            channel.outbox.push_back(frame);
            self.mark_pending(index);
        }
    }
}
