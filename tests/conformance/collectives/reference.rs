//! One call of a collective, with its inputs, and the result that a naive computation gives.

use half::{bf16, f16};
use nearwire::{ElementKind, Endpoint, Group, Reduction};

use crate::{pattern::mix, ways::patience};

/// Each rank's numbers repeat after this many, so a long result is quick to work out. No chunk is a multiple of it.
const PERIOD: usize = 61;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Broadcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce(Reduction),
    Allreduce(Reduction),
    ReduceScatter(Reduction),
}

pub const MOVING: [Kind; 5] = [Kind::Broadcast, Kind::Gather, Kind::Scatter, Kind::Allgather, Kind::Alltoall];
pub const REDUCING: [fn(Reduction) -> Kind; 3] = [Kind::Reduce, Kind::Allreduce, Kind::ReduceScatter];
pub const ELEMENTS: [ElementKind; 12] = {
    use ElementKind::*;
    [I8, U8, I16, U16, I32, U32, I64, U64, F16, Bf16, F32, F64]
};

fn is_float(element: ElementKind) -> bool {
    use ElementKind::*;
    matches!(element, F16 | Bf16 | F32 | F64)
}

pub fn reductions_of(element: ElementKind) -> &'static [Reduction] {
    use Reduction::*;
    &[Sum, Product, Min, Max, Average, And, Or, Xor][..if is_float(element) { 5 } else { 8 }]
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub kind: Kind,
    pub element: ElementKind,
    /// Of the items in a block, or in the longest if they are uneven.
    pub count: usize,
    /// It chooses the numbers, the root, and whether the call is uneven, in place or blocking.
    pub seed: u64,
}

/// The numbers.
impl Case {
    /// The sums and products of nine such are exact in every type, so their order cannot matter.
    fn float(&self, rank: usize, at: usize) -> f64 {
        [-2.0, -1.0, -0.5, 0.5, 1.0, 2.0][self.bits(rank, at) as usize % 6]
    }

    fn bits(&self, rank: usize, at: usize) -> u64 {
        mix(self.seed << 16 | (rank << 8 | at) as u64)
    }

    /// Cuts a number to the type, as that would read it.
    fn wrap(&self, number: i128) -> i128 {
        use ElementKind::*;
        let unused = 128 - 8 * self.element.size();
        let is_signed = matches!(self.element, I8 | I16 | I32 | I64);
        if is_signed { number << unused >> unused } else { ((number as u128) << unused >> unused) as i128 }
    }

    fn combine(&self, ranks: &[usize], reduction: Reduction, at: usize) -> Vec<u8> {
        if !is_float(self.element) {
            let numbers = ranks.iter().map(|&rank| self.wrap(self.bits(rank, at).into()));
            let result = numbers.reduce(|one, other| match reduction {
                Reduction::Product => self.wrap(one.wrapping_mul(other)),
                Reduction::Min => one.min(other),
                Reduction::Max => one.max(other),
                Reduction::And => one & other,
                Reduction::Or => one | other,
                Reduction::Xor => one ^ other,
                _ => self.wrap(one + other),
            });
            let divisor = if reduction == Reduction::Average { ranks.len() as i128 } else { 1 };
            return (result.unwrap() / divisor).to_le_bytes()[..self.element.size()].to_vec();
        }
        let numbers = ranks.iter().map(|&rank| self.float(rank, at));
        let result = match reduction {
            Reduction::Product => numbers.product(),
            Reduction::Min => numbers.fold(f64::MAX, f64::min),
            Reduction::Max => numbers.fold(f64::MIN, f64::max),
            Reduction::Average => numbers.sum::<f64>() / ranks.len() as f64,
            _ => numbers.sum(),
        };
        match self.element {
            ElementKind::F16 => f16::from_f64(result).to_le_bytes().to_vec(),
            ElementKind::Bf16 => bf16::from_f64(result).to_le_bytes().to_vec(),
            ElementKind::F32 => (result as f32).to_le_bytes().to_vec(),
            _ => result.to_le_bytes().to_vec(),
        }
    }

    /// So many items from `start` on, of these ranks' numbers combined.
    fn combined(&self, ranks: &[usize], reduction: Reduction, (start, count): (usize, usize)) -> Vec<u8> {
        let period = (start..start + count.min(PERIOD)).flat_map(|at| self.combine(ranks, reduction, at % PERIOD));
        let mut bytes = Vec::from_iter(period).repeat(count.div_ceil(PERIOD));
        bytes.truncate(count * self.element.size());
        bytes
    }

    fn numbers_of(&self, rank: usize, items: (usize, usize)) -> Vec<u8> {
        self.combined(&[rank], Reduction::Sum, items)
    }
}

/// The call.
impl Case {
    fn choice(&self, which: u64, of: usize) -> usize {
        mix(self.seed << 8 | which) as usize % of
    }

    fn is_in_place(&self) -> bool {
        self.choice(0, 2) == 0
    }

    fn is_uneven(&self) -> bool {
        self.choice(1, 3) == 0 && !matches!(self.kind, Kind::Broadcast | Kind::Reduce(_) | Kind::Allreduce(_))
    }

    /// How many items one rank has for another.
    fn count_between(&self, from: usize, to: usize) -> usize {
        let turn = match self.kind {
            _ if !self.is_uneven() => return self.count,
            Kind::Gather | Kind::Allgather => from,
            Kind::Alltoall if self.is_in_place() => from + to,
            Kind::Alltoall => from + 2 * to,
            _ => to,
        };
        [self.count, 0, self.count / 2][(turn + self.choice(2, 3)) % 3]
    }

    /// Where those lie in the sender's input, and how many they are.
    fn block(&self, from: usize, to: usize) -> (usize, usize) {
        let is_cut = matches!(self.kind, Kind::Scatter | Kind::ReduceScatter(_) | Kind::Alltoall);
        let before = (0..to).filter(|_| is_cut).map(|other| self.count_between(from, other));
        (before.sum(), self.count_between(from, to))
    }

    /// A rank's input, and its result if it gets one.
    fn input_and_result(&self, rank: usize, size: usize, root: usize) -> (Vec<u8>, Option<Vec<u8>>) {
        let (everyone, (start, count)) = (Vec::from_iter(0..size), self.block(rank, size - 1));
        let share_of = |from| self.numbers_of(from, self.block(from, rank));
        let result = match self.kind {
            Kind::Gather | Kind::Reduce(_) if rank != root => None,
            Kind::Broadcast | Kind::Scatter => Some(share_of(root)),
            Kind::Gather | Kind::Allgather | Kind::Alltoall => Some(Vec::from_iter((0..size).map(share_of)).concat()),
            Kind::Reduce(how) | Kind::Allreduce(how) | Kind::ReduceScatter(how) => {
                Some(self.combined(&everyone, how, self.block(0, rank)))
            }
        };
        let has_input = rank == root || !matches!(self.kind, Kind::Broadcast | Kind::Scatter);
        (self.numbers_of(rank, (0, if has_input { start + count } else { 0 })), result)
    }

    /// Makes the call, and compares its result with the reference.
    pub fn check(&self, end: &mut Endpoint, group: &Group) {
        let (rank, size, item) = (group.rank(), group.size(), self.element.size());
        let root = self.choice(3, size);
        let (input, result) = self.input_and_result(rank, size, root);
        let counts_out = Vec::from_iter((0..size).map(|to| self.count_between(rank, to)));
        let counts_in = Vec::from_iter((0..size).map(|from| self.count_between(from, rank)));
        let is_cut = matches!(self.kind, Kind::Scatter | Kind::ReduceScatter(_));
        let counts = if is_cut { &counts_out } else { &counts_in };
        let own_at = item * counts[..rank].iter().sum::<usize>();

        // In place, the longer of the input and the result is the buffer, and the other lies at the rank's block in it.
        let (mut data, mut result_at) = (vec![0xee; result.as_ref().map_or(0, Vec::len)], 0);
        if self.is_in_place() && input.len() > data.len() {
            (data, result_at) = (input.clone(), if is_cut { own_at } else { 0 });
        } else if self.is_in_place() {
            let is_gathered = matches!(self.kind, Kind::Gather | Kind::Allgather);
            data[if is_gathered && result.is_some() { own_at } else { 0 }..][..input.len()].copy_from_slice(&input);
        }

        let mut call = match self.kind {
            Kind::Broadcast => group.broadcast(data, root),
            Kind::Gather => group.gather(data, root),
            Kind::Scatter => group.scatter(data, root),
            Kind::Allgather => group.allgather(data),
            Kind::Alltoall => group.alltoall(data),
            Kind::Reduce(reduction) => group.reduce(data, reduction, root),
            Kind::Allreduce(reduction) => group.allreduce(data, reduction),
            Kind::ReduceScatter(reduction) => group.reduce_scatter(data, reduction),
        };
        call = call.of_kind(self.element);
        if self.is_uneven() {
            call = call.counts(counts);
        }
        if self.is_uneven() && self.kind == Kind::Alltoall && !self.is_in_place() {
            call = call.input_counts(&counts_out);
        }
        // Ranks choose for themselves, so that the shortcut meets the schedules.
        let (is_blocking, timed) = (self.choice(4 + rank as u64, 4) > 0, end.within(patience()));
        let outcome = match (is_blocking, self.is_in_place()) {
            (true, true) => timed.collective(call),
            (true, false) => timed.collective(call.input(&input)),
            (false, is_in_place) => {
                let request = match is_in_place {
                    true => timed.start_collective(call),
                    false => timed.start_collective(call.input(input.clone())),
                };
                let mut finished = end.wait(request).unwrap();
                let data = finished.take_owned::<Vec<u8>>().unwrap();
                finished.result.map(|_| data)
            }
        };
        let data = outcome.unwrap_or_else(|error| panic!("{self:?} on {size} ranks: {error}"));
        let expected = result.or(self.is_in_place().then_some(input)).unwrap_or_default();
        assert!(data[result_at..][..expected.len()] == expected, "{self:?} is wrong on rank {rank} of {size}");
    }
}
