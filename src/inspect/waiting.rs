//! The operations and the messages that wait in an endpoint.

use std::{cmp::Reverse, fmt, time::Duration};

use super::lock::read_locked;
use crate::{
    Peer, PeerId, Tag,
    stats::{Activity, Record, Stats},
    wire::collective::Signature,
};

/// The space of the reserved tags with which a job's barrier signals.
pub(crate) const BARRIER_SPACE: u32 = 2;

/// An operation that has not ended.
///
/// An endpoint of release 1 tells nothing after the age. Its operations are all sends or receives of one tag in space 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitingOperation {
    /// Whether it waits to hand something over, and not for something to come.
    pub is_send: bool,
    /// Whom it waits for; `None` for a receive or a probe from any source, and for a collective.
    pub peer: Option<PeerId>,
    /// The 64 match bits of its tag. For a call this is the method, and for an access the offset.
    pub tag: u64,
    /// How long it has waited, to within a second.
    pub age: Duration,
    /// What it is.
    pub kind: OperationKind,
    /// The space of its tag.
    pub space: u32,
    /// The bits of `tag` that a message must agree with. All are set, except by a [`Filter`](crate::Filter).
    pub mask: u64,
    /// As `mask`, for `space`.
    pub space_mask: u32,
}

/// What a [`WaitingOperation`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OperationKind {
    /// A send.
    Send,
    /// A receive. Async receives that have the same source and filter count as one.
    Receive,
    /// A probe or a claim that waits for its message.
    Probe,
    /// A call that waits for its reply.
    Call,
    /// An access to a region, or a flush.
    Access,
    /// A signal in a job's barrier. The tag is the round.
    Barrier,
    /// Another send or receive of nearwire's own, such as a part of a call. The tag of a collective's is its group.
    Internal,
    /// A collective, which [`WaitingOperation::collective`] describes.
    Collective,
}

/// A collective that has not ended. It displays as its call, such as "allreduce (sum) of 10 f32".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitingCollective {
    /// Its group's id, which is the same on every rank.
    pub group: u64,
    /// How many collectives the group had before it.
    pub number: u32,
    signature: Signature,
}

impl fmt::Display for WaitingCollective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.signature.fmt(f)
    }
}

/// A message that has arrived and that no receive has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnexpectedMessage {
    /// Its source.
    pub peer: PeerId,
    /// The 64 match bits of its tag.
    pub tag: u64,
    /// The space of its tag.
    pub space: u32,
    /// The length of its payload.
    pub len: u64,
    /// How long ago it came, to within a second.
    pub age: Duration,
    /// Whether it came without its payload, for which the sender waits to be asked.
    pub is_rendezvous: bool,
    /// Whether it is nearwire's own, such as a barrier's signal. No receive of the program's matches it.
    pub is_internal: bool,
}

impl WaitingOperation {
    /// What it is, if it is a collective. Its tag, its space and their masks then mean nothing else.
    pub fn collective(&self) -> Option<WaitingCollective> {
        let signature = Signature { form: self.space as u16, word: self.tag };
        let collective = WaitingCollective { group: self.mask, number: self.space_mask, signature };
        (self.kind == OperationKind::Collective).then_some(collective)
    }

    pub(super) fn all(stats: &Stats) -> Vec<Self> {
        let listed = stats.operations.listed().filter_map(|(activity, record, filter)| {
            Some(Self {
                is_send: matches!(activity, Activity::Send | Activity::Access),
                peer: if record.peer == PeerId::NOBODY.index { None } else { Some(peer_of(stats, &record)?) },
                tag: record.tag.bits,
                age: age_of(stats, &record),
                kind: OperationKind::of(activity, record.tag),
                space: record.tag.space,
                mask: filter.bits_mask,
                space_mask: filter.space_mask,
            })
        });
        oldest_first(listed.collect(), |operation| operation.age)
    }
}

impl OperationKind {
    fn of(activity: Activity, tag: Tag) -> Self {
        match activity {
            Activity::Call => Self::Call,
            Activity::Access => Self::Access,
            Activity::Collective => Self::Collective,
            _ if tag.is_reserved() && tag.space == BARRIER_SPACE => Self::Barrier,
            _ if tag.is_reserved() => Self::Internal,
            Activity::Send => Self::Send,
            Activity::Receive => Self::Receive,
            Activity::Probe => Self::Probe,
        }
    }
}

impl UnexpectedMessage {
    pub(super) fn all(stats: &Stats) -> Vec<Self> {
        let listed = stats.unexpected().filter_map(|(record, len, is_rendezvous)| {
            let (peer, age, tag) = (peer_of(stats, &record)?, age_of(stats, &record), record.tag);
            Some(Self {
                peer,
                tag: tag.bits,
                space: tag.space,
                len,
                age,
                is_rendezvous,
                is_internal: tag.is_reserved(),
            })
        });
        oldest_first(listed.collect(), |message| message.age)
    }
}

fn peer_of(stats: &Stats, record: &Record) -> Option<PeerId> {
    read_locked(|| stats.peers(), |peers| peers.get(&record.peer).map(Peer::id))
}

fn age_of(stats: &Stats, record: &Record) -> Duration {
    Duration::from_secs(stats.seconds.get().saturating_sub(record.since.into()))
}

fn oldest_first<T>(mut items: Vec<T>, age: fn(&T) -> Duration) -> Vec<T> {
    items.sort_by_key(|item| Reverse(age(item)));
    items
}
