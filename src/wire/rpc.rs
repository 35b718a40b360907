//! Calls and their replies, as messages with reserved tags. So they have the checksums of other messages, and long
//! ones take the same rendezvous.

use crate::Tag;

/// What a message of the protocol for calls is. A client gives each of its calls a number that it never uses again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Envelope {
    Call {
        number: u64,
        method: u32,
    },
    /// A call that wants no reply.
    Notification {
        method: u32,
    },
    Reply {
        number: u64,
    },
    /// A reply whose payload is the text of an error.
    Failure {
        number: u64,
        cause: Failure,
    },
    /// The server has taken or dropped this many more calls and notifications.
    Taken {
        count: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The server's program gave this code.
    Code(u32),
    /// It gave no answer: it has no such method, or it dropped the call.
    Unanswered,
    /// The call never reached it.
    Declined,
}

impl Envelope {
    #[inline(always)]
    pub fn to_tag(self) -> Tag {
        let (verb, bits, data) = match self {
            Self::Call { number, method } => (1, method.into(), number),
            Self::Notification { method } => (2, method.into(), 0),
            Self::Reply { number } => (3, 0, number),
            Self::Failure { number, cause: Failure::Code(code) } => (4, code.into(), number),
            Self::Failure { number, cause: Failure::Unanswered } => (4, 1 << 32, number),
            Self::Failure { number, cause: Failure::Declined } => (4, 2 << 32, number),
            Self::Taken { count } => (5, count, 0),
        };
        // Closing must tell of a lost notification, as no reply would.
        let expendable = if matches!(self, Self::Notification { .. }) { 0 } else { Tag::EXPENDABLE_SPACES };
        let space = Tag::REQUEST_SPACES | Tag::CALL_SPACES | expendable | verb;
        Tag { bits, data, space, flags: Tag::RESERVED | Tag::HAS_DATA }
    }

    /// `None` for a later version's message. The tag [is for calls](Tag::is_for_calls).
    #[inline(always)]
    pub fn from_tag(Tag { bits, data: number, space, .. }: Tag) -> Option<Self> {
        Some(match (space as u8, bits >> 32) {
            (1, _) => Self::Call { number, method: bits as u32 },
            (2, _) => Self::Notification { method: bits as u32 },
            (3, _) => Self::Reply { number },
            (4, 0) => Self::Failure { number, cause: Failure::Code(bits as u32) },
            (4, 2) => Self::Failure { number, cause: Failure::Declined },
            (4, _) => Self::Failure { number, cause: Failure::Unanswered },
            (5, _) => Self::Taken { count: bits },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{
        Header, Kind,
        recordings::{assert_recorded, recorded},
    };

    #[test]
    fn the_recorded_calls_and_replies_hold() {
        let number = 0x4e;
        for (name, envelope) in [
            ("call.call", Envelope::Call { number, method: 7 }),
            ("call.notification", Envelope::Notification { method: 7 }),
            ("call.reply", Envelope::Reply { number }),
            ("call.error", Envelope::Failure { number, cause: Failure::Code(404) }),
            ("call.unanswered", Envelope::Failure { number, cause: Failure::Unanswered }),
            ("call.declined", Envelope::Failure { number, cause: Failure::Declined }),
            ("call.taken", Envelope::Taken { count: 256 }),
        ] {
            assert_recorded(name, &Header::envelope(Kind::Eager, 0, envelope.to_tag()).to_bytes());
            let tag = Header::from_bytes(recorded(name).first_chunk().unwrap()).tag();
            assert!(tag.is_for_calls());
            assert_eq!(Envelope::from_tag(tag), Some(envelope));
        }
    }
}
