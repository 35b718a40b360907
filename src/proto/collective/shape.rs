//! One rank's call, checked: which of its bytes go to each rank, and where each rank's bytes belong.

use crate::{
    ElementKind, Error, Reduction, Result,
    buffer::{Area, Extent, Reducer},
    wire::collective::{Kind, MOST_ITEMS, Signature},
};

/// What the program has asked for. Counts are of items.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arguments<'a> {
    pub kind: Kind,
    pub element: ElementKind,
    pub reduction: Reduction,
    pub root: usize,
    pub counts: Option<&'a [usize]>,
    pub input_counts: Option<&'a [usize]>,
}

/// How a buffer is cut into a block for each rank. Lengths are in bytes.
#[derive(Clone)]
pub(super) enum Blocks {
    Even(usize),
    /// Where each starts, and the end of the last.
    Uneven(Box<[usize]>),
}

impl Blocks {
    #[inline]
    pub fn of(&self, whole: Extent, rank: u32) -> Extent {
        match (self, rank as usize) {
            (&Self::Even(len), rank) => whole.part(rank * len, len),
            (Self::Uneven(starts), rank) => whole.part(starts[rank], starts[rank + 1] - starts[rank]),
        }
    }

    pub fn longest(&self) -> usize {
        match self {
            &Self::Even(len) => len,
            Self::Uneven(starts) => starts.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0),
        }
    }

    /// Cuts a buffer of `len` bytes, which errors call `what`.
    #[inline]
    fn cut(len: usize, what: &str, counts: Option<&[usize]>, size: u32, item: usize) -> Result<Self, String> {
        let (items, size) = (len / item, size as usize);
        match counts {
            None if items.is_multiple_of(size) => Ok(Self::Even(len / size)),
            None => Err(format!(
                "its {what} has {items} items, which make no {size} even blocks. It must hold a block for every rank, and uneven ones need counts"
            )),
            Some(counts) => Self::cut_unevenly(items, what, counts, size, item),
        }
    }

    #[inline(never)]
    fn cut_unevenly(items: usize, what: &str, counts: &[usize], size: usize, item: usize) -> Result<Self, String> {
        let total: u128 = counts.iter().map(|&count| count as u128).sum();
        if counts.len() != size {
            return Err(format!("it has {} counts for its {what}, and the group has {size} ranks", counts.len()));
        } else if total != items as u128 {
            return Err(format!("its {what} has {items} items, and the counts add up to {total}"));
        }
        let ends = counts.iter().scan(0, |end, count| {
            *end += count * item;
            Some(*end)
        });
        Ok(Self::Uneven([0].into_iter().chain(ends).collect()))
    }
}

pub(crate) struct Shape {
    pub signature: Signature,
    pub(super) kind: Kind,
    pub(super) element: ElementKind,
    reduction: Reduction,
    pub(super) root: u32,
    pub(super) rank: u32,
    pub(super) size: u32,
    /// The two lie in the same area if the collective is in place. Either is empty on a rank that has no use for it.
    pub(super) input: Extent,
    pub(super) output: Extent,
    /// Of whichever has a block for each rank, and of an alltoall's output.
    pub(super) blocks: Blocks,
    /// An alltoall's, if they differ from its output's.
    input_blocks: Option<Blocks>,
    /// The bytes that the signature counts, which all ranks know.
    pub(super) agreed_len: usize,
    /// Whether each length is known only to the two ranks that it concerns.
    pub(super) is_pairwise: bool,
}

impl Shape {
    /// The lengths are those of the caller's buffers, in bytes.
    #[inline(always)]
    pub fn new(arguments: Arguments<'_>, (rank, size): (u32, u32), data: usize, input: Option<usize>) -> Result<Self> {
        let (data, input) = (Extent::whole(Area::Data, data), input.map(|len| Extent::whole(Area::Input, len)));
        Self::check(arguments, (rank, size), data, input)
            .map_err(|why| Error::invalid(format!("this {} cannot start: {why}", arguments.kind.name())))
    }

    #[inline(always)]
    fn check(
        call: Arguments<'_>,
        (rank, size): (u32, u32),
        data: Extent,
        input: Option<Extent>,
    ) -> Result<Self, String> {
        let Arguments { kind, element, reduction, root, counts, input_counts } = call;
        let (item, is_root, source) = (element.size(), root == rank as usize, input.unwrap_or(data));
        check_arguments(call, size, input.is_some(), data.len | source.len)?;
        let cut = |whole: Extent, counts| Blocks::cut(whole.len, name_of(whole), counts, size, item);
        let is_uneven = counts.is_some() || input_counts.is_some();
        // `own` is what the rank gives to itself. It must be as long in the input as in the output.
        let (blocks, input_blocks, input, output, own) = match kind {
            Kind::Barrier | Kind::Shrink | Kind::Allreduce => (Blocks::Even(data.len), None, source, data, data),
            Kind::Broadcast | Kind::Reduce if is_root => (Blocks::Even(data.len), None, source, data, data),
            Kind::Broadcast | Kind::Scatter if !is_root => {
                (Blocks::Even(data.len), None, Extent::EMPTY, data, Extent::EMPTY)
            }
            Kind::Reduce | Kind::Gather if !is_root => (Blocks::Even(source.len), None, source, Extent::EMPTY, source),
            Kind::Scatter | Kind::ReduceScatter => {
                let blocks = cut(source, counts)?;
                let output = input.map_or_else(|| blocks.of(data, rank), |_| data);
                check_own(blocks.of(source, rank), output, item)?;
                (blocks, None, source, output, source)
            }
            Kind::Alltoall => {
                let (blocks, input_blocks) = (cut(data, counts)?, cut(source, input_counts.or(counts))?);
                check_own(input_blocks.of(source, rank), blocks.of(data, rank), item)?;
                (blocks, Some(input_blocks), source, data, source)
            }
            _ => {
                let blocks = cut(data, counts)?;
                let own = blocks.of(data, rank);
                (blocks, None, input.unwrap_or(own), data, own)
            }
        };
        check_own(input, own, item)?;
        let is_pairwise = is_uneven && matches!(kind, Kind::Gather | Kind::Scatter | Kind::Alltoall);
        let (agreed_len, mark) = match (&blocks, counts) {
            _ if is_pairwise => (0, root as u32),
            (Blocks::Uneven(starts), Some(counts)) => (starts[size as usize], checksum(counts)),
            _ => (blocks.longest(), root as u32),
        };
        let signature = Signature::new((kind, element, reduction), is_uneven, agreed_len / item, mark);
        let root = root as u32;
        Ok(Self {
            signature,
            kind,
            element,
            reduction,
            root,
            rank,
            size,
            input,
            output,
            blocks,
            input_blocks,
            agreed_len,
            is_pairwise,
        })
    }

    /// What this rank has for another, or for itself.
    #[inline]
    pub(super) fn outgoing(&self, to: u32) -> Option<Extent> {
        match self.kind {
            Kind::Broadcast => (self.rank == self.root).then_some(self.input),
            Kind::Reduce | Kind::Gather => (to == self.root).then_some(self.input),
            Kind::Scatter if self.rank != self.root => None,
            Kind::Scatter | Kind::ReduceScatter | Kind::Alltoall => {
                Some(self.input_blocks.as_ref().unwrap_or(&self.blocks).of(self.input, to))
            }
            _ => Some(self.input),
        }
    }

    /// Where that belongs, or what it is reduced into.
    #[inline]
    pub(super) fn incoming(&self, from: u32) -> Option<Extent> {
        match self.kind {
            Kind::Broadcast | Kind::Scatter => (from == self.root).then_some(self.output),
            Kind::Reduce | Kind::Gather if self.rank != self.root => None,
            Kind::Gather | Kind::Allgather | Kind::Split | Kind::Alltoall => Some(self.blocks.of(self.output, from)),
            _ => Some(self.output),
        }
    }

    #[inline]
    pub fn input_len(&self) -> usize {
        self.input.len
    }

    /// The other ranks, in order.
    #[inline]
    pub(super) fn others(&self) -> impl Iterator<Item = u32> + use<> {
        let rank = self.rank;
        (0..self.size - 1).map(move |other| other + u32::from(other >= rank))
    }

    /// A collective that does not reduce can still merge vectors, each of which is zero outside its rank's block.
    #[inline]
    pub(super) fn reducer(&self) -> Reducer {
        Reducer::new(if self.kind.reduces() { self.reduction } else { Reduction::Or }, self.element)
    }

    #[inline]
    pub(super) fn is_average(&self) -> bool {
        self.reduction == Reduction::Average && self.size > 1
    }
}

/// `lengths` has the bits of both buffers' lengths.
#[inline(always)]
fn check_arguments(call: Arguments<'_>, size: u32, has_input: bool, lengths: usize) -> Result<(), String> {
    let Arguments { kind, element, reduction, root, counts, input_counts } = call;
    let has_blocks = !matches!(kind, Kind::Barrier | Kind::Broadcast | Kind::Reduce | Kind::Allreduce);
    Err(if kind.has_root() && root >= size as usize {
        format!("its root is {root}, and the group has the ranks 0 to {}", size - 1)
    } else if !reduction.takes(element) {
        format!("'{reduction}' is for integers, and not for {element}")
    } else if !lengths.is_multiple_of(element.size()) {
        format!("a buffer holds no whole number of {element}")
    } else if lengths / element.size() > MOST_ITEMS {
        format!("a buffer has more than {MOST_ITEMS} items")
    } else if counts.is_some() && !has_blocks {
        "it has no blocks, and so takes no counts".into()
    } else if input_counts.is_some() && !(kind == Kind::Alltoall && has_input) {
        "counts for the input are only for an alltoall that is not in place".into()
    } else if kind == Kind::Barrier && has_input {
        "it takes no input".into()
    } else {
        return Ok(());
    })
}

#[inline]
fn check_own(given: Extent, kept: Extent, item: usize) -> Result<(), String> {
    if given.len == kept.len {
        return Ok(());
    }
    Err(format!("this rank's share has {} items in the input, and {} in the buffer", given.len / item, kept.len / item))
}

fn name_of(whole: Extent) -> &'static str {
    if whole.area == Area::Input { "input" } else { "buffer" }
}

fn checksum(counts: &[usize]) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    counts.iter().for_each(|&count| checksum.update(&(count as u64).to_le_bytes()));
    checksum.finalize() & 0xff_ffff
}
