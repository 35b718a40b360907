//! Accesses to regions, as messages with reserved tags. So they have the checksums of other messages, and long ones
//! take the same rendezvous.
//!
//! The owner applies and answers each peer's requests in order, so an answer needs no name.

use super::codec::{Reader, Writer};
use crate::{
    Access, AtomicOp, ScalarKind, Tag,
    memory::{Denial, Update},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    /// The payload is the bytes.
    Put,
    /// The payload is the length, as one word.
    Get,
    /// The payload is the [arguments](Update::target_len).
    Atomic { update: Update, fetches: bool },
    /// The answer is a [`Description`].
    Open,
    /// The sender no longer uses the region that it opened. This has no answer.
    Release,
    /// The owner has closed a region that the receiver opened, and waits for its release.
    Revoke,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub verb: Verb,
    pub key: u64,
    /// In a release or a revocation, the [serial number](Description::serial).
    pub offset: u64,
}

impl Request {
    /// The key goes in the data bits, which `nearwire top` does not show.
    pub fn to_tag(self) -> Tag {
        let [verb, op, kind] = match self.verb {
            Verb::Put => [1, 0, 0],
            Verb::Get => [2, 0, 0],
            Verb::Atomic { update, fetches } => [3 + u8::from(fetches), update.op as u8, update.kind as u8],
            Verb::Open => [5, 0, 0],
            Verb::Release => [6, 0, 0],
            Verb::Revoke => [7, 0, 0],
        };
        let is_notice = matches!(self.verb, Verb::Release | Verb::Revoke);
        let space = Tag::REQUEST_SPACES | if is_notice { Tag::EXPENDABLE_SPACES } else { 0 };
        reserved(Tag::new(self.offset).in_space(space | u32::from_le_bytes([verb, op, kind, 0])).with_data(self.key))
    }

    pub fn from_tag(tag: Tag) -> Option<Self> {
        let verb = match tag.space.to_le_bytes() {
            [1, ..] => Verb::Put,
            [2, ..] => Verb::Get,
            [verb @ (3 | 4), op, kind, _] => {
                let (op, kind) = (AtomicOp::ALL.get(usize::from(op))?, ScalarKind::ALL.get(usize::from(kind))?);
                Verb::Atomic { update: Update::new(*op, *kind).ok()?, fetches: verb == 4 }
            }
            [5, ..] => Verb::Open,
            [6, ..] => Verb::Release,
            [7, ..] => Verb::Revoke,
            _ => return None,
        };
        Some(Self { verb, key: tag.data, offset: tag.bits })
    }
}

const fn reserved(tag: Tag) -> Tag {
    Tag { flags: tag.flags | Tag::RESERVED, ..tag }
}

pub(crate) const ANSWER: Tag = reserved(Tag::new(0).in_space(Tag::EXPENDABLE_SPACES));

pub(crate) fn answer_tag(verdict: Result<(), Denial>) -> Tag {
    ANSWER.with_data(match verdict {
        Ok(()) => 0,
        Err(Denial::NoSuchKey) => 1,
        Err(Denial::OutOfRange(len)) => 2 | len.min(u64::MAX >> 8) << 8,
        Err(Denial::ReadOnly) => 3,
        Err(Denial::Misaligned) => 4,
        Err(Denial::NoMemory) => 5,
        Err(Denial::Unsupported) => 6,
    })
}

pub(crate) fn verdict_of(answer: Tag) -> Result<(), Denial> {
    Err(match answer.data as u8 {
        0 => return Ok(()),
        1 => Denial::NoSuchKey,
        2 => Denial::OutOfRange(answer.data >> 8),
        3 => Denial::ReadOnly,
        4 => Denial::Misaligned,
        5 => Denial::NoMemory,
        _ => Denial::Unsupported,
    })
}

/// How the peer that opens a region can reach it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// With the reason, worded to follow the owner's name.
    Messages(String),
    /// The descriptor of the file with this inode has been sent on the control socket.
    File(u64),
    Nic {
        address: u64,
        key: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Description {
    /// Greater than that of every earlier region with the same key.
    pub serial: u64,
    pub len: u64,
    pub access: Access,
    pub method: Method,
}

/// In the order of their numbers on the wire.
const ACCESSES: [Access; 3] = [Access::ReadWrite, Access::ReadOnly, Access::Frozen];

impl Description {
    /// More than any description takes.
    pub const ROOM: usize = 4096;

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Writer::default();
        bytes.word(self.serial).word(self.len).byte(self.access as u8);
        match &self.method {
            Method::Messages(why) => bytes.byte(0).text(why),
            Method::File(inode) => bytes.byte(1).word(*inode),
            Method::Nic { address, key } => bytes.byte(2).word(*address).word((*key).into()),
        };
        bytes.0
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut bytes = Reader(bytes);
        let (serial, len, access) = (bytes.word()?, bytes.word()?, *ACCESSES.get(usize::from(bytes.byte()?))?);
        let method = match bytes.byte()? {
            0 => Method::Messages(bytes.text()?),
            1 => Method::File(bytes.word()?),
            2 => Method::Nic { address: bytes.word()?, key: bytes.word()?.try_into().ok()? },
            _ => Method::Messages("offers a method that this version does not know".into()),
        };
        Some(Self { serial, len, access, method })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{
        Header, Kind,
        recordings::{assert_recorded, recorded, with_later_field},
    };

    #[test]
    fn requests_verdicts_and_descriptions_survive_the_wire() {
        let updates =
            AtomicOp::ALL.iter().flat_map(|&op| ScalarKind::ALL.iter().flat_map(move |&kind| Update::new(op, kind)));
        let atomics = updates.flat_map(|update| [false, true].map(|fetches| Verb::Atomic { update, fetches }));
        for verb in [Verb::Put, Verb::Get, Verb::Open, Verb::Release, Verb::Revoke].into_iter().chain(atomics) {
            let request = Request { verb, key: u64::MAX - 1, offset: 1 << 40 };
            assert!(request.to_tag().is_request());
            assert_eq!(Request::from_tag(request.to_tag()), Some(request));
        }
        use Denial::*;
        for denial in [NoSuchKey, OutOfRange(1 << 40), ReadOnly, Misaligned, NoMemory, Unsupported] {
            assert_eq!(verdict_of(answer_tag(Err(denial))), Err(denial));
        }
        let methods = [Method::Messages("why".into()), Method::File(7), Method::Nic { address: 1 << 47, key: 9 }];
        for (method, access) in methods.into_iter().zip(ACCESSES) {
            let description = Description { serial: 3, len: 1 << 33, access, method };
            let bytes = description.encode();
            assert_eq!(Description::decode(&bytes), Some(description));
            assert!((0..bytes.len()).all(|len| Description::decode(&bytes[..len]).is_none()));
        }
    }

    #[track_caller]
    fn recorded_tag(name: &str, tag: Tag) -> Tag {
        let name = format!("region.{name}");
        assert_recorded(&name, &Header::envelope(Kind::Eager, 0, tag).to_bytes());
        Header::from_bytes(recorded(&name).first_chunk().unwrap()).tag()
    }

    #[test]
    fn the_recorded_requests_verdicts_and_descriptions_hold() {
        let update = Update::new(AtomicOp::Add, ScalarKind::U64).unwrap();
        for (name, verb) in [
            ("put", Verb::Put),
            ("get", Verb::Get),
            ("atomic", Verb::Atomic { update, fetches: false }),
            ("fetching-atomic", Verb::Atomic { update, fetches: true }),
            ("open", Verb::Open),
            ("release", Verb::Release),
            ("revoke", Verb::Revoke),
        ] {
            let request = Request { verb, key: 0x4b, offset: 64 };
            assert_eq!(Request::from_tag(recorded_tag(name, request.to_tag())), Some(request));
        }
        for (name, verdict) in [
            ("done", Ok(())),
            ("no-such-key", Err(Denial::NoSuchKey)),
            ("out-of-range", Err(Denial::OutOfRange(4096))),
            ("read-only", Err(Denial::ReadOnly)),
            ("misaligned", Err(Denial::Misaligned)),
            ("no-memory", Err(Denial::NoMemory)),
            ("unsupported", Err(Denial::Unsupported)),
        ] {
            assert_eq!(verdict_of(recorded_tag(name, answer_tag(verdict))), verdict);
        }
        for (name, access, method) in [
            ("region.by-messages", Access::ReadWrite, Method::Messages("far".into())),
            ("region.by-file", Access::ReadOnly, Method::File(77)),
            ("region.by-card", Access::Frozen, Method::Nic { address: 0x7f00_0000_4000, key: 0x1234 }),
        ] {
            let description = Description { serial: 3, len: 4096, access, method };
            assert_recorded(name, &description.encode());
            assert_eq!(Description::decode(&with_later_field(name)), Some(description));
        }
    }

    #[test]
    fn the_recorded_numbers_of_atomics_hold() {
        use {AtomicOp::*, ScalarKind::*};
        let ops = [Load, Swap, CompareSwap, Add, Min, Max, And, Or, Xor].map(|op| op as u8);
        assert_eq!(ops, [0, 1, 2, 3, 4, 5, 6, 7, 8]);
        let kinds = [I8, U8, I16, U16, I32, U32, I64, U64, F32, F64].map(|kind| kind as u8);
        assert_eq!(kinds, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
    }
}
