//! One operation: how far it has come, and who is to hear of its ending.

use crate::{Error, Status, buffer::Buffer, stats::Activity, wire::Rts};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    #[default]
    Vacant,
    /// A send whose envelope waits for the connection, for credit or for room.
    Queued,
    /// A send whose RTS has left.
    AwaitingCts,
    /// A rendezvous send that has asked for its envelope back.
    Withdrawing,
    /// A matched send with payload still to frame.
    Streaming,
    /// A send whose last frame is with the link or next for it.
    Leaving,
    /// A send that fails once the link has finished with its frame.
    Failing,
    /// A receive that has not matched.
    Posted,
    /// A matched receive whose eager payload is coming in.
    Arriving,
    /// A matched receive that will read the sender's memory, and has sent no CTS.
    Pulling,
    /// A matched receive that has sent its CTS.
    AwaitingData,
    /// A matched receive that copies a shared buffer which it has been lent.
    Copying,
    /// A receive that has its payload, and whose FIN waits for room in the link.
    SendingFin,
    /// An access to a region, which the RMA protocol ends.
    Accessing,
    /// A call, which the protocol for calls ends.
    Calling,
    /// A collective, which the protocol for those ends.
    Collective,
    /// Ended, and waiting for its owner.
    Finished,
}

/// How an operation's owner learns of its ending.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Notify {
    /// By a [`Completion`] in the queue.
    #[default]
    Queue,
    /// By asking for it with its id.
    Keep,
    /// As `Keep`, or from the list of finished operations.
    List,
    /// The library started it for a region, and takes it from a list of its own.
    Rma,
    /// As `Rma`, for a call.
    Rpc,
    /// As `Rma`, for a collective.
    Collectives,
    /// Not at all.
    Never,
}

/// One of the library's own protocols, which are built on tagged messages.
#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    Rma,
    Rpc,
    Collectives,
}

/// A queue for each [`Protocol`].
pub(in crate::proto::tagged) type ByProtocol<T> = [std::collections::VecDeque<T>; 3];

impl Notify {
    /// The protocol that started the operation, or `None` if the program did.
    pub fn protocol(self) -> Option<Protocol> {
        match self {
            Self::Rma => Some(Protocol::Rma),
            Self::Rpc => Some(Protocol::Rpc),
            Self::Collectives => Some(Protocol::Collectives),
            Self::Queue | Self::Keep | Self::List | Self::Never => None,
        }
    }
}

/// Who started an operation, and how it wants to be served.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Owner {
    pub notify: Notify,
    pub context: u64,
}

impl Owner {
    pub const KEEP: Self = Self { notify: Notify::Keep, context: 0 };
    pub const LISTED: Self = Self { notify: Notify::List, context: 0 };
    pub const NOBODY: Self = Self { notify: Notify::Never, context: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manner {
    Plain,
    /// A send that may not go eagerly.
    Synchronous,
    /// A send of a shared buffer, which is lent if that is possible.
    Lending,
    /// A receive whose buffer is made when it matches.
    NewVec,
    /// As `NewVec`, for a shared buffer.
    NewShared,
    /// As `NewVec`, for a payload that is [prefetched](crate::proto::tagged::prefetch).
    Prefetch,
    /// As `Prefetch`, and the sender keeps the payload until the message has been taken.
    Revocable,
    /// A receive that takes nothing. It ends when a message that it accepts may be waiting.
    Probe,
}

impl Manner {
    #[inline(always)]
    pub fn allocates(self) -> bool {
        matches!(self, Self::NewVec | Self::NewShared | Self::Prefetch | Self::Revocable)
    }
}

/// Tells a slot's operation from those before it, and chains the vacant slots.
pub(super) struct Tenancy {
    /// Odd, so that no id is 0.
    pub generation: u32,
    pub next_vacant: u32,
}

impl Tenancy {
    #[inline(always)]
    pub fn id(&self, slot: u32) -> u64 {
        u64::from(self.generation) << 32 | u64::from(slot)
    }

    /// Frees the slot, and gives its new stage.
    #[inline(always)]
    pub fn end(&mut self, slot: u32, first_vacant: &mut u32) -> Stage {
        self.next_vacant = std::mem::replace(first_vacant, slot);
        self.generation = self.generation.wrapping_add(2);
        Stage::Vacant
    }
}

/// What an eager message needs comes first, and fills two cache lines.
#[repr(C, align(64))]
pub(crate) struct Op {
    pub(super) tenancy: Tenancy,
    pub stage: Stage,
    pub(super) notify: Notify,
    pub manner: Manner,
    /// For a send, whether it waits to hear that its last frame has arrived.
    pub is_tracked: bool,
    pub(super) activity: Activity,
    pub(super) context: u64,
    pub buffer: Buffer,
    /// For a receive that has not matched, only the peer has a meaning: nobody stands for anyone.
    pub status: Status,
    pub(super) error: Option<Error>,
    /// A second word of the owner's.
    pub(super) label: u64,
    /// Payload bytes framed or received so far, of `goal`. For a collective, its group's slot.
    pub moved: usize,
    pub goal: usize,
    /// How far a receive has pulled its payload, or a send has computed the checksum for its RTS.
    pub scanned: usize,
    /// Of the payload up to there, on a link with checksums.
    pub checksum: u32,
    /// For a send, whether its last CTS was [revocable](crate::proto::tagged::prefetch).
    pub is_revocable: bool,
    /// The RTS that a receive has matched. A send keeps only [the peer's id](Self::peers_receive) here.
    pub remote: Rts,
}

// With an odd number of lines, a table of them uses every set of the cache.
const _: () = assert!(size_of::<Op>() == 3 * 64);

impl Op {
    /// The peer's id for the receive that a send streams to.
    pub fn peers_receive(&self) -> u64 {
        self.remote.send
    }

    pub fn set_peers_receive(&mut self, id: u64) {
        self.remote.send = id;
    }

    pub fn checksum_up_to(&mut self, end: usize) {
        let mut checksum = crc32fast::Hasher::new_with_initial(self.checksum);
        self.buffer.spans(self.scanned, end - self.scanned).for_each(|span| span.add_to(&mut checksum));
        (self.scanned, self.checksum) = (end, checksum.finalize());
    }

    pub fn is_send(&self) -> bool {
        use Stage::*;
        matches!(self.stage, Queued | AwaitingCts | Withdrawing | Streaming | Leaving | Failing)
    }
}

impl Op {
    /// Puts its slot at the head of the vacant ones.
    #[inline(always)]
    pub(super) fn vacate(&mut self, slot: u32, first_vacant: &mut u32) {
        self.stage = self.tenancy.end(slot, first_vacant);
        self.buffer.clear();
    }
}
