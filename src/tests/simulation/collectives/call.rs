//! A call of a collective as the manual describes it: what each rank gives, what it gets, and where those lie.

use std::ops::Range;

use fastrand::Rng;

use super::numbers;
use crate::{
    ElementKind, Reduction,
    buffer::Operands,
    proto::collective::{Arguments, Shape},
    tests::simulation::memory::Memory,
    wire::collective::Kind,
};

pub(super) const KINDS: [Kind; 9] = {
    use Kind::*;
    [Barrier, Broadcast, Reduce, Allreduce, Gather, Scatter, Allgather, ReduceScatter, Alltoall]
};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Call {
    pub kind: Kind,
    pub element: ElementKind,
    pub reduction: Reduction,
    pub root: usize,
    pub is_in_place: bool,
    pub is_uneven: bool,
    /// The items in each rank's block. A vector that has no blocks is as long as all of them.
    pub counts: Vec<usize>,
}

/// One rank's buffers for one call.
pub(super) struct Buffers {
    /// What the rank gives.
    pub given: Vec<u8>,
    pub data: Memory,
    pub input: Option<Memory>,
    /// The result's place in `data`.
    pub output: Range<usize>,
}

impl Call {
    /// Its whole vector has about `bytes`.
    pub fn any(kind: Kind, size: usize, bytes: usize, rng: &mut Rng) -> Self {
        // Unoptimised arithmetic takes its time by the item.
        let is_quick = |element: &ElementKind| element.size() == 8 || size * bytes / element.size() < 20_000;
        let element = rng.choice(Vec::from_iter(ElementKind::ALL.into_iter().filter(is_quick))).unwrap();
        let reductions = Reduction::ALL.into_iter().filter(|reduction| reduction.takes(element));
        let reduction = if kind.reduces() { rng.choice(Vec::from_iter(reductions)).unwrap() } else { Reduction::Sum };
        let root = if kind.has_root() { rng.usize(..size) } else { 0 };
        let (is_in_place, counts) = (rng.bool(), vec![0; size]);
        let mut call = Self { kind, element, reduction, root, is_in_place, is_uneven: false, counts };
        let items = if matches!(kind, Kind::Barrier | Kind::Shrink) { 0 } else { bytes.div_ceil(element.size()) };
        call.is_uneven = call.has_blocks() && rng.bool();
        if call.has_blocks() && !call.is_uneven {
            call.counts.fill(items.div_ceil(size));
        } else {
            // Some cuts coincide, so that some blocks are empty.
            let mut cuts = Vec::from_iter((1..size).map(|_| rng.usize(..=items)).chain([0, items]));
            (1..size - 1).for_each(|place| cuts[place] = cuts[place - usize::from(rng.u8(..5) == 0)]);
            cuts.sort_unstable();
            call.counts = cuts.windows(2).map(|cut| cut[1] - cut[0]).collect();
        }
        call
    }

    pub fn has_blocks(&self) -> bool {
        matches!(self.kind, Kind::Gather | Kind::Scatter | Kind::Allgather | Kind::ReduceScatter | Kind::Alltoall)
    }

    /// Whether each length is known only to the two ranks that it concerns.
    pub fn is_pairwise(&self) -> bool {
        self.is_uneven && matches!(self.kind, Kind::Gather | Kind::Scatter | Kind::Alltoall)
    }

    /// The whole vector's, in bytes.
    pub fn len(&self) -> usize {
        self.counts.iter().sum::<usize>() * self.element.size()
    }

    pub fn block(&self, rank: usize) -> Range<usize> {
        let start = self.counts[..rank].iter().sum::<usize>() * self.element.size();
        start..start + self.counts[rank] * self.element.size()
    }

    /// The items that an alltoall moves between two ranks. In place, as many come as go.
    pub fn count_between(&self, from: usize, to: usize) -> usize {
        if self.is_in_place { self.counts[from].max(self.counts[to]) } else { self.counts[to] }
    }

    fn counts_from(&self, from: usize) -> Vec<usize> {
        (0..self.counts.len()).map(|to| self.count_between(from, to)).collect()
    }

    fn counts_to(&self, to: usize) -> Vec<usize> {
        (0..self.counts.len()).map(|from| self.count_between(from, to)).collect()
    }

    /// The bytes that a rank gives and gets. `None` if it has no part in that.
    fn lengths(&self, rank: usize) -> (Option<usize>, Option<usize>) {
        let (whole, own) = (Some(self.len()), Some(self.block(rank).len()));
        let at_root = whole.filter(|_| rank == self.root);
        let total = |counts: Vec<usize>| Some(counts.iter().sum::<usize>() * self.element.size());
        match self.kind {
            Kind::Barrier | Kind::Shrink => (None, None),
            Kind::Broadcast => (at_root, whole),
            Kind::Reduce => (whole, at_root),
            Kind::Allreduce => (whole, whole),
            Kind::Gather => (own, at_root),
            Kind::Scatter => (at_root, own),
            Kind::Allgather | Kind::Split => (own, whole),
            Kind::ReduceScatter => (whole, own),
            Kind::Alltoall => (total(self.counts_from(rank)), total(self.counts_to(rank))),
        }
    }

    pub fn buffers(&self, rank: usize, rng: &mut Rng) -> Buffers {
        let (gives, gets) = self.lengths(rank);
        let (given_len, output_len) = (gives.unwrap_or(0), gets.unwrap_or(0));
        let element = if self.kind.reduces() { self.element } else { ElementKind::U8 };
        let given = numbers::operands(element, self.reduction, given_len / element.size(), rng);
        if !self.is_in_place {
            let input = gives.map(|_| Memory::holding(&given));
            return Buffers { given, data: Memory::scribbled(output_len), input, output: 0..output_len };
        }
        let mut data = Memory::scribbled(given_len.max(output_len)).take_back();
        let place = |len: usize| if len == data.len() || len == 0 { 0..len } else { self.block(rank) };
        let (input, output) = (place(given_len), place(output_len));
        data[input].copy_from_slice(&given);
        Buffers { given, data: Memory::holding(&data), input: None, output }
    }

    pub fn prepare(&self, rank: usize, buffers: &mut Buffers) -> (Shape, Operands) {
        let &Self { kind, element, reduction, root, is_uneven, .. } = self;
        let (counts, input_counts) = match kind {
            Kind::Alltoall => (self.counts_to(rank), (!self.is_in_place).then(|| self.counts_from(rank))),
            _ => (self.counts.clone(), None),
        };
        let (counts, input_counts) = (is_uneven.then_some(&counts[..]), input_counts.as_deref().filter(|_| is_uneven));
        let arguments = Arguments { kind, element, reduction, root, counts, input_counts };
        let (data, input) = (buffers.data.as_raw(), buffers.input.as_mut().map(Memory::as_raw));
        let place = (rank as u32, self.counts.len() as u32);
        let shape = Shape::new(arguments, place, data.len(), input.map(|input| input.len())).unwrap();
        // SAFETY: the memory lasts for the whole run and never moves, and is looked at only once its operation has ended.
        (shape, unsafe { Operands::new(data, input.map_or(&[][..] as *const [u8], |input| input.cast_const()), None) })
    }

    /// What a rank gets of a collective that does not reduce, given what each gave.
    pub fn moved_to(&self, rank: usize, given: &[&[u8]]) -> Vec<u8> {
        let (width, mut bytes) = (self.element.size(), Vec::new());
        match self.kind {
            _ if self.lengths(rank).1.is_none() => {}
            Kind::Broadcast => bytes.extend_from_slice(given[self.root]),
            Kind::Scatter => bytes.extend_from_slice(&given[self.root][self.block(rank)]),
            Kind::Alltoall => {
                for (from, given) in given.iter().enumerate() {
                    let start: usize = (0..rank).map(|to| self.count_between(from, to)).sum();
                    bytes.extend_from_slice(&given[start * width..][..self.count_between(from, rank) * width]);
                }
            }
            _ => bytes = given.concat(),
        }
        bytes
    }
}
