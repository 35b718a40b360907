//! The messages of a control connection, up to the moment when it becomes a link.
//!
//! Each is the magic, a kind, a spare byte, a 16-bit length and a body. A later version may add fields at the end of a
//! body. `Hello` and `Reject` keep their layout in every version, so that any two peers can say why they cannot talk.

use core::time::Duration;

use super::codec::{Reader, Writer};
use crate::{Address, Refusal, RouteKind, address::Identity, peer::Profile};

pub(crate) const OLDEST_VERSION: u8 = 1;
pub(crate) const NEWEST_VERSION: u8 = 1;
pub(crate) const PREFIX_LEN: usize = 8;
const MAGIC: [u8; 4] = *b"NWIR";
const LONGEST_BODY: usize = 16 << 10;
/// With its message's other bytes, this fits one TLS record.
pub(crate) const LONGEST_REPLAY: usize = 16_000;

pub(crate) type Nonce = [u8; 16];
pub(crate) type Token = [u8; 16];
pub(crate) type Mac = [u8; 32];

/// What entitles a dialler to get in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ticket {
    /// The secret in the address of the endpoint with this identity.
    Secret(Identity),
    Key,
    SameUser,
    /// Only in the blank `Hello` that asks for TLS with no certificates.
    Encryption,
    /// In a blank `Hello` it asks for TLS with certificates. Within that, it says that the dialler has no other proof.
    Certificate,
    /// The key of the dialler's session with the endpoint that has this identity.
    Session(Identity),
    /// A later version's, by its number. The dialler is told so, and may try another.
    Unknown(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Refused,
    /// Another connection between the two is being set up or taken down.
    TryAgain,
    /// The address is that of another endpoint.
    NotHere,
    /// The listener has hit a limit of its system's.
    Exhausted,
    /// The listener has no session with the dialler.
    Forgotten,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Setup {
    Hello {
        oldest: u8,
        newest: u8,
        identity: Identity,
        nonce: Nonce,
        ticket: Ticket,
    },
    Challenge {
        version: u8,
        identity: Identity,
        nonce: Nonce,
    },
    /// The dialler sends this first, and then the listener. The MAC covers the encoded [`Intro`].
    Proof {
        mac: Mac,
        intro: Vec<u8>,
    },
    Reject {
        verdict: Verdict,
        reason: String,
    },
    /// The listener has prepared this kind of route. What the details mean depends on the kind.
    Offer {
        kind: RouteKind,
        details: Vec<u8>,
    },
    Refuse(Refusal),
    Accept,
    /// TCP is chosen, and this is a Unix socket: dial again at this address.
    Redirect(Address),
    /// In place of a `Hello`: a linked peer, which gives its [token](Rejoin::token), asks for the file of a region.
    Fetch {
        identity: Identity,
        token: Token,
        key: u64,
    },
    /// The answer, with the owner's token and the region's encoded description. The descriptor comes with it.
    Region {
        token: Token,
        description: Vec<u8>,
    },
    Position(Position),
    /// The next bytes of a session's stream. The last such message is empty.
    Replay(Vec<u8>),
}

/// How far a session's last link had come, as its receiver has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub stream: u64,
    /// The sequence number of the next packet that its NIC would have taken.
    pub nic: Option<u32>,
}

/// What each side tells the other, once it is safe to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Intro {
    pub profile: Profile,
    pub boot_id: String,
    /// A bit for each transport that is allowed.
    pub transports: u8,
    pub wants_checksum: bool,
    pub has_barrier: bool,
    /// Whether the sender gives reserved tags a credit of their own.
    pub has_reserved_credit: bool,
    /// Whether the sender knows calls, and the frames that release 1 lacks.
    pub is_extended: bool,
    /// Whether the sender takes shared buffers in place, and its thread hands regions out.
    pub shares_memory: bool,
    /// Whether the sender tells of its RDMA devices, and takes a second path.
    pub stripes: bool,
    pub credit_bytes: u64,
    pub credit_envelopes: u64,
    /// The address of the cookie, or 0 if this side takes no part in cross-memory reads, and its value's complement.
    pub cookie: (u64, u64),
    /// What was refused on the connection that was redirected to this one.
    pub refusals: Vec<Refusal>,
    /// The bytes in use of its cgroup's memory limit, and that limit, which is 0 if there is none.
    pub memory: (u64, u64),
    /// Only from a sender that is extended.
    pub rejoin: Option<Rejoin>,
    /// The sender's `NEARWIRE_RESUME`, which may be 0, if it knows sessions. Only with `rejoin`.
    pub resume: Option<Duration>,
}

/// What lets two endpoints find each other again once their link has broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rejoin {
    /// The sender's TCP port, or 0 if it does not listen.
    pub port: u16,
    /// The same whenever the sender speaks to this identity, and known to nobody else.
    pub token: Token,
}

/// The details of an offer of shared memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SegmentOffer {
    pub len: u64,
    pub nonce: u128,
    pub directory: String,
    /// Empty if the descriptor comes with the message.
    pub name: String,
    /// The file's device and owner, which explain a failure to open it.
    pub device: u64,
    pub owner: u64,
}

/// The length of the body that follows, or `None` if these bytes do not start a message.
pub(crate) fn body_len(prefix: &[u8; PREFIX_LEN]) -> Option<usize> {
    let len = u16::from_le_bytes([prefix[6], prefix[7]]).into();
    (prefix.starts_with(&MAGIC) && len <= LONGEST_BODY).then_some(len)
}

impl Setup {
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Writer::default();
        let (code, _) = match self {
            Self::Hello { oldest, newest, identity, nonce, ticket } => {
                let (ticket, target) = match ticket {
                    Ticket::Secret(target) => (0, target.0),
                    Ticket::Key => (1, [0; 16]),
                    Ticket::SameUser => (2, [0; 16]),
                    Ticket::Encryption => (3, [0; 16]),
                    Ticket::Certificate => (4, [0; 16]),
                    Ticket::Session(target) => (5, target.0),
                    Ticket::Unknown(number) => (*number, [0; 16]),
                };
                (1, body.byte(*oldest).byte(*newest).fixed(&identity.0).fixed(nonce).byte(ticket).fixed(&target))
            }
            Self::Challenge { version, identity, nonce } => (2, body.byte(*version).fixed(&identity.0).fixed(nonce)),
            Self::Proof { mac, intro } => (3, body.fixed(mac).counted(intro)),
            Self::Reject { verdict, reason } => (4, body.byte(*verdict as u8).text(reason)),
            Self::Offer { kind, details } => (5, body.byte(*kind as u8).counted(details)),
            Self::Refuse(refusal) => (6, write_refusal(&mut body, refusal)),
            Self::Accept => (7, &mut body),
            Self::Redirect(address) => (8, body.fixed(&address.to_bytes())),
            Self::Fetch { identity, token, key } => (9, body.fixed(&identity.0).fixed(token).word(*key)),
            Self::Region { token, description } => (10, body.fixed(token).counted(description)),
            Self::Position(Position { stream, nic }) => (11, body.word(*stream).word(nic.map_or(u64::MAX, u64::from))),
            Self::Replay(bytes) => (12, body.counted(bytes)),
        };
        let mut message = Writer::default();
        message.fixed(&MAGIC).byte(code).byte(0).counted(&body.0);
        message.0
    }

    pub fn decode(message: &[u8]) -> Option<Self> {
        let (prefix, body) = message.split_first_chunk()?;
        let body = &mut Reader((body_len(prefix)? == body.len()).then_some(body)?);
        Some(match prefix[4] {
            1 => Self::Hello {
                oldest: body.byte()?,
                newest: body.byte()?,
                identity: Identity(body.fixed()?),
                nonce: body.fixed()?,
                ticket: read_ticket(body)?,
            },
            2 => Self::Challenge { version: body.byte()?, identity: Identity(body.fixed()?), nonce: body.fixed()? },
            3 => Self::Proof { mac: body.fixed()?, intro: body.counted()?.to_vec() },
            4 => {
                let verdicts =
                    [Verdict::Refused, Verdict::TryAgain, Verdict::NotHere, Verdict::Exhausted, Verdict::Forgotten];
                let verdict = verdicts.get(usize::from(body.byte()?)).copied().unwrap_or(Verdict::Refused);
                Self::Reject { verdict, reason: body.text()? }
            }
            5 => Self::Offer { kind: read_route_kind(body)?, details: body.counted()?.to_vec() },
            6 => Self::Refuse(read_refusal(body)?),
            7 => Self::Accept,
            8 => Self::Redirect(Address::from_bytes(&body.fixed::<{ Address::LEN }>()?).ok()?),
            9 => Self::Fetch { identity: Identity(body.fixed()?), token: body.fixed()?, key: body.word()? },
            10 => Self::Region { token: body.fixed()?, description: body.counted()?.to_vec() },
            11 => Self::Position(Position { stream: body.word()?, nic: body.word()?.try_into().ok() }),
            12 => Self::Replay(body.counted()?.to_vec()),
            _ => return None,
        })
    }
}

fn read_ticket(body: &mut Reader<'_>) -> Option<Ticket> {
    let (number, target) = (body.byte()?, Identity(body.fixed()?));
    let known = [
        Ticket::Secret(target),
        Ticket::Key,
        Ticket::SameUser,
        Ticket::Encryption,
        Ticket::Certificate,
        Ticket::Session(target),
    ];
    Some(known.get(usize::from(number)).copied().unwrap_or(Ticket::Unknown(number)))
}

fn read_route_kind(body: &mut Reader<'_>) -> Option<RouteKind> {
    RouteKind::BY_PREFERENCE.get(usize::from(body.byte()?)).copied()
}

fn write_refusal<'a>(body: &'a mut Writer, refusal: &Refusal) -> &'a mut Writer {
    body.byte(refusal.kind as u8)
        .byte(u8::from(refusal.surprising) | u8::from(refusal.may_pass) << 1)
        .text(&refusal.reason)
}

fn read_refusal(body: &mut Reader<'_>) -> Option<Refusal> {
    let (kind, flags) = (read_route_kind(body)?, body.byte()?);
    Some(Refusal { kind, surprising: flags != 0, may_pass: flags & 2 != 0, reason: body.text()? })
}

fn read_rejoin(body: &mut Reader<'_>) -> Option<Rejoin> {
    Some(Rejoin { port: u16::from_le_bytes(body.fixed()?), token: body.fixed()? })
}

impl Intro {
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Writer::default();
        body.text(&self.profile.host).word(self.profile.pid.into()).text(&self.profile.name).text(&self.boot_id);
        let features = [
            self.wants_checksum,
            self.has_barrier,
            self.has_reserved_credit,
            self.is_extended,
            self.shares_memory,
            self.resume.is_some(),
            self.stripes,
        ];
        body.byte(self.transports).byte(features.into_iter().rev().fold(0, |bits, has| bits << 1 | u8::from(has)));
        body.word(self.credit_bytes).word(self.credit_envelopes).word(self.cookie.0).word(self.cookie.1);
        self.refusals.iter().fold(body.byte(self.refusals.len() as u8), write_refusal);
        body.word(self.memory.0).word(self.memory.1);
        if let Some(Rejoin { port, token }) = &self.rejoin {
            body.fixed(&port.to_le_bytes()).fixed(token);
            self.resume.map(|patience| body.word(patience.as_nanos().div_ceil(1_000_000) as u64));
        }
        body.0
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let body = &mut Reader(bytes);
        let profile = Profile { host: body.text()?, pid: body.word()? as u32, name: body.text()? };
        let (boot_id, transports, flags) = (body.text()?, body.byte()?, body.byte()?);
        Some(Self {
            profile,
            boot_id,
            transports,
            wants_checksum: flags & 1 != 0,
            has_barrier: flags & 2 != 0,
            has_reserved_credit: flags & 4 != 0,
            is_extended: flags & 8 != 0,
            shares_memory: flags & 16 != 0,
            stripes: flags & 64 != 0,
            credit_bytes: body.word()?,
            credit_envelopes: body.word()?,
            cookie: (body.word()?, body.word()?),
            refusals: (0..body.byte()?).map(|_| read_refusal(body)).collect::<Option<_>>()?,
            memory: (body.word()?, body.word()?),
            rejoin: read_rejoin(body).filter(|_| flags & 8 != 0),
            resume: body.word().filter(|_| flags & (8 | 32) == 8 | 32).map(Duration::from_millis),
        })
    }
}

impl SegmentOffer {
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Writer::default();
        body.word(self.len).fixed(&self.nonce.to_le_bytes()).text(&self.directory).text(&self.name);
        body.word(self.device).word(self.owner);
        body.0
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let body = &mut Reader(bytes);
        let (len, nonce) = (body.word()?, u128::from_le_bytes(body.fixed()?));
        Some(Self {
            len,
            nonce,
            directory: body.text()?,
            name: body.text()?,
            device: body.word()?,
            owner: body.word()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_extended_intro_ends_with_a_port_and_a_token() {
        let rejoin = Some(Rejoin { port: 0x1b58, token: [7; 16] });
        let intro = Intro { is_extended: true, rejoin, ..Intro::default() };
        let without = Intro { rejoin: None, ..intro.clone() };
        assert_eq!(intro.encode(), [&without.encode()[..], &[0x58, 0x1b], &[7; 16]].concat());
        assert_eq!(Intro::decode(&intro.encode()), Some(intro.clone()));
        assert_eq!(Intro::decode(&Intro { is_extended: false, ..intro }.encode()), Some(Intro::default()));
    }
}
