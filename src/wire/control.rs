//! The frames that steer messages, as opposed to those that carry their bytes.

use super::{
    Header, Kind,
    codec::{bytes_to_words, words_to_bytes},
};
use crate::{Error, Result, Tag, buffer::Span};

/// Request to send: a payload that waits in the sender's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rts {
    pub len: u64,
    /// The sender's name for the operation.
    pub send: u64,
    /// Where a local receiver may read it, or 0.
    pub address: u64,
    /// Of the whole payload, on a link with checksums.
    pub checksum: u32,
    /// The sender's advice to read it rather than send a CTS.
    pub pull: bool,
}

/// A payload that the receiver may read in a file of the sender's pool, until it gives the loan back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Loan {
    pub len: u64,
    pub number: u64,
    pub file: u64,
    pub offset: u64,
}

/// A file of the sender's pool, whose descriptor it has just passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileOffer {
    pub number: u64,
    pub inode: u64,
    pub len: u64,
}

/// Why a receiver will not take a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decline {
    /// Release 1 takes every other cause for this one.
    Closing = 0,
    /// Its program has declined or discarded the message. A later version's cause reads as this.
    ByProgram = 1,
    OverLimit = 2,
    NoMemory = 3,
}

impl Decline {
    fn from_number(number: u64) -> Self {
        [Self::Closing, Self::OverLimit, Self::NoMemory]
            .into_iter()
            .find(|&it| it as u64 == number)
            .unwrap_or(Self::ByProgram)
    }
}

/// The frames of flow control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Credit {
    /// The sender lacks the credit for a payload of this length. The payloads that wait behind it come to `behind`.
    Request { len: u64, behind: u64 },
    /// The sender has cancelled that send, and will ignore the bytes in the answer.
    Cancel,
    /// More credit, which may be the `answer` to a request.
    Grant { bytes: u64, envelopes: u64, answer: bool },
    /// More envelopes for reserved tags.
    Reserved { envelopes: u64 },
    /// The sender has run out of envelopes.
    Blocked,
    /// The sender is to return whatever it has beyond these.
    Recall { bytes: u64, envelopes: u64 },
    /// The answer to a recall: the sender has given these up.
    Return { bytes: u64, envelopes: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Control {
    Rts(Tag, Rts),
    /// The RTS has matched: send its first `len` bytes.
    Cts {
        send: u64,
        receive: u64,
        len: u64,
        /// The receiver may drop the bytes, so the RTS stays open for another answer.
        revocable: bool,
    },
    /// The receiver has all that it wants of the payload.
    Fin {
        send: u64,
    },
    /// The sender would like an RTS back. If it has matched, this gets no answer of its own.
    Withdraw {
        tag: Tag,
        send: u64,
    },
    Withdrawn {
        send: u64,
    },
    /// The receiver will not take the message.
    Declined {
        send: u64,
        why: Decline,
    },
    Credit(Credit),
    /// The sender's use of its memory limit, in case it is killed for it.
    Memory {
        used: u64,
        limit: u64,
    },
    /// The oldest `count` tracked frames that had no answer have been taken in, or `dropped` as the receiver is closing.
    Arrived {
        count: u64,
        dropped: bool,
    },
    Loan(Tag, Loan),
    Map(FileOffer),
    /// No further loan will lie in the file with this number.
    Unmap(u64),
    /// The answer to a `Map`, from a reader that could map that file.
    Mapped(u64),
    /// The last frame of an orderly close.
    Bye,
}

impl Loan {
    #[inline]
    pub fn encode(self, tag: Tag) -> (Header, [u8; 32]) {
        (Header::envelope(Kind::Loan, 32, tag), words_to_bytes([self.len, self.number, self.file, self.offset]))
    }

    #[inline]
    pub fn decode(payload: Span<'_>) -> Option<Self> {
        let [len, number, file, offset] = bytes_to_words(&payload.to_array()?);
        Some(Self { len, number, file, offset })
    }
}

impl Control {
    /// The header, and a block that starts with the payload.
    pub fn encode(self) -> (Header, [u8; 32]) {
        let bare = |kind, first, second| (Header::new(kind, 0, first, second), [0; 32]);
        match self {
            Self::Rts(tag, Rts { len, send, address, checksum, pull }) => (
                Header::envelope(Kind::Rts, 32, tag).with_option(pull),
                words_to_bytes([len, send, address, checksum.into()]),
            ),
            Self::Cts { send, receive, len, revocable } => {
                (Header::new(Kind::Cts, 8, send, receive).with_option(revocable), words_to_bytes([len, 0, 0, 0]))
            }
            Self::Fin { send } => bare(Kind::Fin, send, 0),
            Self::Withdraw { tag, send } => (Header::envelope(Kind::Withdraw, 8, tag), words_to_bytes([send, 0, 0, 0])),
            Self::Withdrawn { send } => bare(Kind::Withdrawn, send, 0),
            Self::Declined { send, why } => bare(Kind::Declined, send, why as u64),
            Self::Credit(Credit::Request { len, behind }) => bare(Kind::CreditRequest, len, behind),
            Self::Credit(Credit::Cancel) => bare(Kind::CreditCancel, 0, 0),
            Self::Credit(Credit::Grant { bytes, envelopes, answer }) => {
                (Header::new(Kind::Credit, 0, bytes, envelopes).with_option(answer), [0; 32])
            }
            Self::Credit(Credit::Reserved { envelopes }) => bare(Kind::ReservedCredit, envelopes, 0),
            Self::Credit(Credit::Blocked) => bare(Kind::Blocked, 0, 0),
            Self::Credit(Credit::Recall { bytes, envelopes }) => bare(Kind::CreditRecall, bytes, envelopes),
            Self::Credit(Credit::Return { bytes, envelopes }) => bare(Kind::CreditReturn, bytes, envelopes),
            Self::Memory { used, limit } => bare(Kind::Memory, used, limit),
            Self::Arrived { count, dropped } => (Header::new(Kind::Arrived, 0, count, 0).with_option(dropped), [0; 32]),
            Self::Loan(tag, loan) => loan.encode(tag),
            Self::Map(FileOffer { number, inode, len }) => {
                (Header::new(Kind::Map, 8, number, inode), words_to_bytes([len, 0, 0, 0]))
            }
            Self::Unmap(number) => bare(Kind::Unmap, number, 0),
            Self::Mapped(number) => bare(Kind::Mapped, number, 0),
            Self::Bye => bare(Kind::Bye, 0, 0),
        }
    }

    pub fn decode(header: Header, payload: Span<'_>) -> Result<Self> {
        Self::try_decode(header, payload).ok_or_else(|| {
            Error::protocol(format_args!("no frame has kind {} and {} bytes", header.kind_number(), header.len()))
        })
    }

    fn try_decode(header: Header, payload: Span<'_>) -> Option<Self> {
        let (first, second) = header.arguments();
        let word = || payload.to_array().map(u64::from_le_bytes);
        Some(match (header.kind()?, header.len()) {
            (Kind::Rts, 32) => {
                let [len, send, address, checksum] = bytes_to_words(&payload.to_array()?);
                Self::Rts(header.tag(), Rts { len, send, address, checksum: checksum as u32, pull: header.option() })
            }
            (Kind::Cts, 8) => Self::Cts { send: first, receive: second, len: word()?, revocable: header.option() },
            (Kind::Fin, 0) => Self::Fin { send: first },
            (Kind::Withdraw, 8) => Self::Withdraw { tag: header.tag(), send: word()? },
            (Kind::Withdrawn, 0) => Self::Withdrawn { send: first },
            (Kind::Declined, 0) => Self::Declined { send: first, why: Decline::from_number(second) },
            (Kind::CreditRequest, 0) => Self::Credit(Credit::Request { len: first, behind: second }),
            (Kind::CreditCancel, 0) => Self::Credit(Credit::Cancel),
            (Kind::Credit, 0) => {
                Self::Credit(Credit::Grant { bytes: first, envelopes: second, answer: header.option() })
            }
            (Kind::ReservedCredit, 0) => Self::Credit(Credit::Reserved { envelopes: first }),
            (Kind::Blocked, 0) => Self::Credit(Credit::Blocked),
            (Kind::CreditRecall, 0) => Self::Credit(Credit::Recall { bytes: first, envelopes: second }),
            (Kind::CreditReturn, 0) => Self::Credit(Credit::Return { bytes: first, envelopes: second }),
            (Kind::Memory, 0) => Self::Memory { used: first, limit: second },
            (Kind::Arrived, 0) => Self::Arrived { count: first, dropped: header.option() },
            (Kind::Loan, 32) => Self::Loan(header.tag(), Loan::decode(payload)?),
            (Kind::Map, 8) => Self::Map(FileOffer { number: first, inode: second, len: word()? }),
            (Kind::Unmap, 0) => Self::Unmap(first),
            (Kind::Mapped, 0) => Self::Mapped(first),
            (Kind::Bye, 0) => Self::Bye,
            _ => return None,
        })
    }
}
