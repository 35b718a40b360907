//! The messages of collectives, which have reserved tags. The match bits of each are its group's id.

use std::fmt;

use super::{
    WHOLE_FRAME,
    codec::{Reader, Writer},
};
use crate::{ElementKind, ErrorKind, Filter, Reduction, Tag};

const COUNT_BITS: u32 = 40;
pub(crate) const MOST_ITEMS: usize = (1 << COUNT_BITS) - 1;
pub(crate) const MOST_RANKS: usize = 1 << (64 - COUNT_BITS);
/// As many ranks as a notice can list in one frame.
pub(crate) const MOST_LISTED: usize = WHOLE_FRAME / 4 - 3;
/// As many as it can list in 32 bytes, which need no credit.
pub(crate) const FEW_LISTED: usize = 5;

const SPACES: u32 = Tag::EXPENDABLE_SPACES | Tag::COLLECTIVE_SPACES;
const UNEVEN: u16 = 1 << 11;

/// In the order of their numbers on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Gather,
    Scatter,
    Allgather,
    ReduceScatter,
    Alltoall,
    /// A barrier that also fails if any rank ends meanwhile. Survivors meet in it.
    Shrink,
    /// The allgather with which a group is split.
    Split,
}

impl Kind {
    const NAMES: [(Self, &str); 11] = [
        (Self::Barrier, "barrier"),
        (Self::Broadcast, "broadcast"),
        (Self::Reduce, "reduce"),
        (Self::Allreduce, "allreduce"),
        (Self::Gather, "gather"),
        (Self::Scatter, "scatter"),
        (Self::Allgather, "allgather"),
        (Self::ReduceScatter, "reduce-scatter"),
        (Self::Alltoall, "alltoall"),
        (Self::Shrink, "shrink"),
        (Self::Split, "split"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    #[inline]
    pub fn reduces(self) -> bool {
        matches!(self, Self::Reduce | Self::Allreduce | Self::ReduceScatter)
    }

    #[inline]
    pub fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }
}

/// What all ranks must agree on. Every message of a collective carries its sender's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    /// The kind, the type, the reduction, and whether blocks are uneven.
    pub form: u16,
    /// The count of items, and above that the root or a checksum of uneven counts.
    pub word: u64,
}

impl Signature {
    #[inline]
    pub fn new(
        (kind, element, reduction): (Kind, ElementKind, Reduction),
        is_uneven: bool,
        count: usize,
        root: u32,
    ) -> Self {
        let form = kind as u16 | (element as u16) << 4 | (reduction as u16) << 8 | if is_uneven { UNEVEN } else { 0 };
        Self { form, word: count as u64 | u64::from(root) << COUNT_BITS }
    }

    #[inline]
    pub fn to_tag(self, group: u64) -> Tag {
        Tag { bits: group, data: self.word, space: SPACES | u32::from(self.form), flags: Tag::RESERVED | Tag::HAS_DATA }
    }

    #[inline]
    pub fn of_tag(tag: Tag) -> Self {
        Self { form: tag.space as u16, word: tag.data }
    }

    /// Accepts every message of the group's collectives, whatever its signature, and no notice.
    pub fn any_in(group: u64) -> Filter {
        Self::any_with(group, u64::MAX)
    }

    /// As [`any_in`](Self::any_in), for all groups.
    pub fn any() -> Filter {
        Self::any_with(0, 0)
    }

    #[inline]
    fn any_with(group: u64, mask: u64) -> Filter {
        Filter::masked(Self { form: 0, word: 0 }.to_tag(group), mask).with_space_mask(!u32::from(u16::MAX))
    }
}

/// Such as "reduce (sum) of 10 f32 to rank 2".
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = |shift: u32, bits: u32| usize::from(self.form >> shift) % (1 << bits);
        let Some((&(kind, name), element)) = Kind::NAMES.get(field(0, 4)).zip(ElementKind::ALL.get(field(4, 4))) else {
            return f.write_str("a later release's collective");
        };
        f.write_str(name)?;
        if kind.reduces() {
            write!(f, " ({})", Reduction::ALL[field(8, 3)])?;
        }
        let (count, root) = (self.word & MOST_ITEMS as u64, self.word >> COUNT_BITS);
        match (kind, self.form & UNEVEN != 0) {
            (Kind::Barrier | Kind::Shrink | Kind::Split, _) => Ok(()),
            (Kind::Broadcast | Kind::Reduce | Kind::Allreduce, _) => write!(f, " of {count} {element}"),
            (_, false) => write!(f, " of blocks of {count} {element}"),
            (Kind::Allgather | Kind::ReduceScatter, true) => {
                write!(f, " of {count} {element} in uneven blocks, whose counts have the checksum {root:#x}")
            }
            (_, true) => write!(f, " of uneven blocks of {element}"),
        }?;
        match kind {
            Kind::Broadcast | Kind::Scatter => write!(f, " from rank {root}"),
            Kind::Reduce | Kind::Gather => write!(f, " to rank {root}"),
            _ => Ok(()),
        }
    }
}

/// How a rank can be lost, in the order of their numbers on the wire. Any other way travels as the first.
pub(crate) const LOSSES: [(ErrorKind, &str); 7] = [
    (ErrorKind::Unreachable, "is out of reach"),
    (ErrorKind::Closed, "has closed its endpoint"),
    (ErrorKind::Died, "has died"),
    (ErrorKind::Refused, "cannot be connected to, and has probably ended"),
    (ErrorKind::Reset, "has lost its connection to that rank"),
    (ErrorKind::Disconnected, "has been disconnected"),
    (ErrorKind::Unsupported, "runs release 1, which has no collectives"),
];

/// Why a group has failed. Ranks are the group's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Lost {
        rank: u32,
        how: ErrorKind,
    },
    Mismatch([(u32, Signature); 2]),
    /// A block whose length only its two ranks know.
    Length {
        from: u32,
        to: u32,
        sent: u64,
        expected: u64,
    },
    GaveUp {
        rank: u32,
    },
    /// The rank's deadline passed while it waited for `count` ranks, of which these are the first.
    Late {
        rank: u32,
        had_entered: bool,
        count: u32,
        awaited: Vec<u32>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum News {
    /// Asks whether the receiver has entered the collective.
    RollCall,
    Present,
    /// The sender receives nothing more in the group.
    Failed(Cause),
    /// Answers that, whether the sender has the group or not. No message of the group's collectives follows it.
    Heard,
}

/// A message about a collective, which passes the matcher by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Notice {
    pub group: u64,
    /// The collective's, counted in its group.
    pub number: u32,
    pub sender: u32,
    pub news: News,
}

impl Notice {
    /// Release 1 would take a low verb for a region's.
    const FIRST_VERB: u32 = 64;

    pub fn encode(&self, most_listed: usize) -> (Tag, Vec<u8>) {
        let mut body = Writer::default();
        let mut put = |numbers: &[u32]| numbers.iter().for_each(|number| _ = body.fixed(&number.to_le_bytes()));
        let halves = |word: u64| [word as u32, (word >> 32) as u32];
        let verb = match self.news {
            News::RollCall => 0,
            News::Present => 1,
            News::Heard => 32,
            News::Failed(Cause::Lost { rank, how }) => {
                put(&[rank, LOSSES.iter().position(|&(kind, _)| kind == how).unwrap_or(0) as u32]);
                2
            }
            News::Failed(Cause::Mismatch(calls)) => {
                calls.iter().for_each(|&(rank, it)| put([[rank, it.form.into()], halves(it.word)].as_flattened()));
                3
            }
            News::Failed(Cause::Length { from, to, sent, expected }) => {
                put([[from, to], halves(sent), halves(expected)].as_flattened());
                4
            }
            News::Failed(Cause::GaveUp { rank }) => {
                put(&[rank]);
                5
            }
            News::Failed(Cause::Late { rank, had_entered, count, ref awaited }) => {
                put(&[rank, had_entered.into(), count]);
                put(&awaited[..awaited.len().min(most_listed)]);
                6
            }
        };
        let data = u64::from(self.sender) << 32 | u64::from(self.number);
        let space = Tag::REQUEST_SPACES | SPACES | (Self::FIRST_VERB + verb);
        (Tag { bits: self.group, data, space, flags: Tag::RESERVED | Tag::HAS_DATA }, body.0)
    }

    /// `None` for a later version's notice that tells of no failure. A failure counts even if its cause cannot be read.
    pub fn decode(tag: Tag, payload: &[u8]) -> Option<Self> {
        let sender = (tag.data >> 32) as u32;
        let news = match (tag.space & 0xff).checked_sub(Self::FIRST_VERB)? {
            0 => News::RollCall,
            1 => News::Present,
            verb @ 2..32 => News::Failed(Cause::decode(verb, payload).unwrap_or(Cause::GaveUp { rank: sender })),
            32 => News::Heard,
            _ => return None,
        };
        Some(Self { group: tag.bits, number: tag.data as u32, sender, news })
    }
}

impl Cause {
    fn decode(verb: u32, payload: &[u8]) -> Option<Self> {
        let body = &mut Reader(payload);
        let number = |body: &mut Reader<'_>| body.fixed().map(u32::from_le_bytes);
        let call =
            |body: &mut Reader<'_>| Some((number(body)?, Signature { form: number(body)? as u16, word: body.word()? }));
        Some(match verb {
            2 => Self::Lost { rank: number(body)?, how: LOSSES.get(number(body)? as usize).unwrap_or(&LOSSES[0]).0 },
            3 => Self::Mismatch([call(body)?, call(body)?]),
            4 => Self::Length { from: number(body)?, to: number(body)?, sent: body.word()?, expected: body.word()? },
            5 => Self::GaveUp { rank: number(body)? },
            6 => {
                let (rank, had_entered, count) = (number(body)?, number(body)? != 0, number(body)?);
                let awaited = std::iter::from_fn(|| number(body)).take(MOST_LISTED.min(count as usize)).collect();
                Self::Late { rank, had_entered, count, awaited }
            }
            _ => return None,
        })
    }
}
