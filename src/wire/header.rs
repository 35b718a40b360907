//! The 32 bytes that start every frame, on every link.

use crate::{Tag, buffer::Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    /// An envelope with its payload.
    Eager = 1,
    /// An envelope whose payload stays with the sender.
    Rts = 2,
    Cts = 3,
    /// Part of a rendezvous payload: the receiver's operation, and the offset. With the option, it asks for an `Arrived`.
    Data = 4,
    Fin = 5,
    Withdraw = 6,
    Withdrawn = 7,
    Declined = 8,
    CreditRequest = 9,
    Credit = 10,
    Bye = 11,
    Memory = 12,
    /// As `Eager`, and asks for an `Arrived`.
    Tracked = 13,
    Arrived = 14,
    /// Only for a peer that has shown the feature.
    ReservedCredit = 15,
    /// The last frame to a peer that is being disconnected. Its payload is the reason. Only for an extended peer.
    Disconnect = 16,
    /// This and the next three are only for an extended peer.
    Blocked = 17,
    CreditRecall = 18,
    CreditReturn = 19,
    CreditCancel = 20,
    /// An envelope whose payload lies in the sender's pool. This and the next three are only for a peer that shares buffers.
    Loan = 21,
    Map = 22,
    Unmap = 23,
    Mapped = 24,
    /// A position in the stream that its sender has taken in. With the option, it asks for an `Ack`. This and the next
    /// are a session's own.
    Ack = 25,
    /// What a payload still lacked when the last link broke.
    Rest = 26,
}

impl Kind {
    const ALL: [Self; 26] = {
        use Kind::*;
        [
            Eager,
            Rts,
            Cts,
            Data,
            Fin,
            Withdraw,
            Withdrawn,
            Declined,
            CreditRequest,
            Credit,
            Bye,
            Memory,
            Tracked,
            Arrived,
            ReservedCredit,
            Disconnect,
            Blocked,
            CreditRecall,
            CreditReturn,
            CreditCancel,
            Loan,
            Map,
            Unmap,
            Mapped,
            Ack,
            Rest,
        ]
    };
}

/// | word | from the low bits up |
/// |---|---|
/// | 0 | the link's mark: 16, kind: 8, flags: 8, payload length: 32 |
/// | 1 | tag space: 32, checksum: 32 |
/// | 2, 3 | two arguments; in an envelope, the tag's match bits and data bits |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header(pub [u64; 4]);

impl Header {
    pub const LEN: usize = 32;
    const TAG_FLAGS: u32 = Tag::HAS_DATA | Tag::RESERVED;
    /// A flag whose meaning depends on the kind.
    const OPTION: u64 = 4 << 24;

    #[inline]
    pub fn new(kind: Kind, len: usize, first: u64, second: u64) -> Self {
        debug_assert!(u32::try_from(len).is_ok());
        Self([(kind as u64) << 16 | (len as u64) << 32, 0, first, second])
    }

    #[inline]
    pub fn envelope(kind: Kind, len: usize, tag: Tag) -> Self {
        let Self([lead, ..]) = Self::new(kind, len, 0, 0);
        Self([lead | u64::from(tag.flags) << 24, tag.space.into(), tag.bits, tag.data])
    }

    #[inline]
    pub fn is(self, kind: Kind) -> bool {
        self.kind_number() == kind as u8
    }

    /// Whether this is an eager frame with a user's tag. It is one comparison.
    #[inline]
    pub fn is_users_eager(self) -> bool {
        (self.0[0] >> 16) as u32 & (0xff | Tag::RESERVED << 8) == Kind::Eager as u32
    }

    #[inline]
    pub fn kind_number(self) -> u8 {
        (self.0[0] >> 16) as u8
    }

    pub fn kind(self) -> Option<Kind> {
        Kind::ALL.get(usize::from(self.kind_number()).wrapping_sub(1)).copied()
    }

    /// The payload's length.
    #[inline]
    pub fn len(self) -> usize {
        (self.0[0] >> 32) as usize
    }

    #[inline]
    pub fn tag(self) -> Tag {
        let [lead, space, bits, data] = self.0;
        Tag { bits, data, space: space as u32, flags: (lead >> 24) as u32 & Self::TAG_FLAGS }
    }

    #[inline]
    pub fn arguments(self) -> (u64, u64) {
        (self.0[2], self.0[3])
    }

    pub fn option(self) -> bool {
        self.0[0] & Self::OPTION != 0
    }

    /// Whether the sender wants to hear when all of this frame has been taken in.
    pub fn is_tracked(self) -> bool {
        self.is(Kind::Tracked) || self.is(Kind::Data) && self.option()
    }

    pub fn with_option(mut self, set: bool) -> Self {
        self.0[0] |= if set { Self::OPTION } else { 0 };
        self
    }

    #[inline]
    pub fn mark(self) -> u16 {
        self.0[0] as u16
    }

    #[inline]
    pub fn with_mark(mut self, mark: u16) -> Self {
        self.0[0] = self.0[0] & !0xffff | u64::from(mark);
        self
    }

    pub fn checksum(self) -> u32 {
        (self.0[1] >> 32) as u32
    }

    /// The checksum's state after the header, to which the payload is then added.
    pub fn begin_checksum(self) -> crc32fast::Hasher {
        let mut covered = self.with_mark(0);
        covered.0[1] &= u64::from(u32::MAX);
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&covered.to_bytes());
        checksum
    }

    pub fn with_checksum_of(mut self, payload: Span<'_>) -> Self {
        let mut checksum = self.begin_checksum();
        payload.add_to(&mut checksum);
        self.0[1] |= u64::from(checksum.finalize()) << 32;
        self
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        super::codec::words_to_bytes(self.0)
    }

    #[inline]
    pub fn from_bytes(bytes: &[u8; Self::LEN]) -> Self {
        Self(super::codec::bytes_to_words(bytes))
    }
}
