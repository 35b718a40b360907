//! The algorithms for collectives that are too long for their opening. `docs/collectives.md` lists what each costs.
//!
//! The numbers of a result are combined in an order that depends only on the placement and the length.

use super::{
    circulant::Circle,
    placement::{Branch, Placement},
    schedule::{Action, Schedule},
    shape::Shape,
};
use crate::{
    buffer::{Area, Extent},
    wire::collective::Kind,
};

/// A long vector is worked on in chunks. On one node a chunk is passed on while it is still in the core's cache.
const CHUNK_ON_A_NODE: usize = 512 << 10;
/// Across nodes, a chunk must be long beside the round trip with which each of its messages begins.
const CHUNK_ACROSS_NODES: usize = 4 << 20;
/// An allreduce's chunks grow with the number of teams, so that the part of each is at least this long.
const SHORTEST_PART: usize = 64 << 10;
/// Where every rank talks to every other, it does so with this many at a time.
const PARTNERS_PER_ROUND: u32 = 16;

pub(super) fn plan(schedule: &mut Schedule, shape: &Shape, placement: &Placement) {
    let chunk = if placement.is_one_node { CHUNK_ON_A_NODE } else { CHUNK_ACROSS_NODES };
    let mut planner = Planner { schedule, shape, placement, chunk };
    match shape.kind {
        _ if shape.size == 1 => planner.exchange(usize::MAX),
        Kind::Broadcast => planner.broadcast(),
        Kind::Reduce => planner.reduce(),
        Kind::Allreduce if placement.is_flat => planner.allreduce_directly(),
        Kind::Allreduce => planner.allreduce(),
        Kind::ReduceScatter if placement.is_flat => planner.reduce_scatter_directly(),
        Kind::ReduceScatter => planner.reduce_scatter(),
        Kind::Allgather | Kind::Split if placement.is_flat => planner.exchange(chunk),
        Kind::Allgather | Kind::Split => planner.allgather(),
        _ => planner.exchange(usize::MAX),
    }
}

struct Planner<'a> {
    schedule: &'a mut Schedule,
    shape: &'a Shape,
    placement: &'a Placement,
    chunk: usize,
}

/// The collectives.
impl Planner<'_> {
    fn broadcast(&mut self) {
        let &Shape { rank, root, input, output, .. } = self.shape;
        let bytes = if rank == root { input } else { output };
        // Chunks keep the levels of a tree busy at once, and can be staged. A pair needs neither.
        if self.shape.size == 2 {
            self.chunk = usize::MAX;
        }
        let branch = match self.placement.is_flat {
            true if rank == root => Branch { parent: None, children: self.shape.others().collect() },
            true => Branch { parent: Some(root), children: Vec::new() },
            false => self.placement.tree(rank, root),
        };
        self.spread(&branch, bytes);
        self.schedule.copy(output, bytes);
    }

    fn reduce(&mut self) {
        let &Shape { rank, root, output, .. } = self.shape;
        self.collect(&self.placement.tree(rank, root), (rank == root).then_some(output));
        self.divide(output);
    }

    fn allreduce(&mut self) {
        let &Shape { rank, output, .. } = self.shape;
        let (branch, circle) = (self.placement.tree_in_team(rank, 2), Circle::of_leaders(self.shape, self.placement));
        let sums = self.collect(&branch, Some(output));
        let len = self.chunk.max(SHORTEST_PART * circle.count);
        for at in (0..output.len).step_by(len).filter(|_| branch.parent.is_none()) {
            let (input, chunk) = (sums.part(at, len), output.part(at, len));
            let part_len = chunk.len.div_ceil(circle.count).next_multiple_of(64);
            let part = |team: usize| [chunk.part(team * part_len, part_len)];
            circle.reduce_scatter(self.schedule, (input, chunk), part);
            self.divide(part(self.placement.team_of(rank))[0]);
            circle.allgather(self.schedule, part);
        }
        self.spread(&branch, output);
    }

    /// For each chunk, every rank combines its part and gives that to all the others.
    fn allreduce_directly(&mut self) {
        let (&Shape { rank, size, input, output, .. }, len) = (self.shape, self.chunk);
        for at in (0..output.len).step_by(len) {
            let part_len = output.part(at, len).len.div_ceil(size as usize).next_multiple_of(64);
            let part = |whole: Extent, rank: u32| whole.part(at, len).part(rank as usize * part_len, part_len);
            let (own, partners) = (part(output, rank), self.partners());
            self.combine_parts(own, |rank| part(input, rank));
            for (ahead, behind) in partners {
                if part(output, behind).len > 0 {
                    self.schedule.receive(behind, part(output, behind));
                }
                if own.len > 0 {
                    self.schedule.send(ahead, own);
                }
            }
            self.schedule.end_round();
        }
    }

    fn reduce_scatter_directly(&mut self) {
        let (&Shape { input, output, ref blocks, .. }, len) = (self.shape, self.chunk);
        for at in (0..blocks.longest()).step_by(len) {
            self.combine_parts(output.part(at, len), |rank| blocks.of(input, rank).part(at, len));
        }
    }

    fn reduce_scatter(&mut self) {
        let (&Shape { rank, input, output, ref blocks, .. }, placement) = (self.shape, self.placement);
        let (branch, members) = (placement.tree_in_team(rank, 2), placement.members(placement.team_of(rank)));
        if rank == members[0] {
            let work = if input.area == Area::Data { input } else { self.schedule.scratch(input.len) };
            let sums = self.collect(&branch, Some(work));
            let part = |team| placement.members(team).iter().map(|&member| blocks.of(work, member));
            Circle::of_leaders(self.shape, placement).reduce_scatter(self.schedule, (sums, work), part);
            members[1..].iter().for_each(|&member| self.schedule.send(member, blocks.of(work, member)));
            self.schedule.copy(output, blocks.of(work, rank));
        } else {
            self.collect(&branch, None);
            self.schedule.receive(members[0], output);
        }
        self.schedule.end_round();
        self.divide(output);
    }

    fn allgather(&mut self) {
        let (&Shape { rank, input, output, ref blocks, .. }, placement) = (self.shape, self.placement);
        let members = placement.members(placement.team_of(rank));
        if rank == members[0] {
            members[1..].iter().for_each(|&member| self.schedule.receive(member, blocks.of(output, member)));
            self.schedule.copy(blocks.of(output, rank), input);
            self.schedule.end_round();
            let part = |team| placement.members(team).iter().map(|&member| blocks.of(output, member));
            Circle::of_leaders(self.shape, placement).allgather(self.schedule, part);
        } else {
            self.schedule.send(members[0], input);
            self.schedule.end_round();
        }
        self.spread(&placement.tree_in_team(rank, 2), output);
    }

    /// Each block goes straight to the rank that wants it, in pieces of up to `len` bytes.
    fn exchange(&mut self, len: usize) {
        let (shape, &Shape { rank, size, kind, input, .. }) = (self.shape, self.shape);
        let is_overwritten = kind == Kind::Alltoall && input.area == Area::Data && size > 1;
        let source = if is_overwritten { self.schedule.scratch(input.len) } else { input };
        self.schedule.work(source.part(0, if is_overwritten { source.len } else { 0 }), Action::Copy(input));
        for at in (0..shape.blocks.longest().max(1)).step_by(len) {
            // An empty message is what shows that both its ranks expect none.
            let piece = |block: Option<Extent>| Some(block?.part(at, len)).filter(|it| it.len > 0 || shape.is_pairwise);
            for ((ahead, behind), distance) in self.partners().zip(1..) {
                piece(shape.incoming(behind)).inspect(|&into| self.schedule.receive(behind, into));
                piece(shape.outgoing(ahead))
                    .inspect(|it| self.schedule.send(ahead, source.part(it.at - input.at, it.len)));
                if distance % PARTNERS_PER_ROUND == 0 {
                    self.schedule.end_round();
                }
            }
            piece(shape.incoming(rank))
                .zip(piece(shape.outgoing(rank)))
                .inspect(|&(to, from)| self.schedule.copy(to, from));
            self.schedule.end_round();
        }
    }
}

/// Their parts.
impl Planner<'_> {
    /// The rank at each distance ahead, with the one as far behind.
    fn partners(&self) -> impl Iterator<Item = (u32, u32)> + use<> {
        let &Shape { rank, size, .. } = self.shape;
        (1..size).map(move |distance| ((rank + distance) % size, (rank + size - distance) % size))
    }

    /// Sends every other rank its part at once, and combines this rank's with theirs, one after another.
    fn combine_parts(&mut self, into: Extent, part_of: impl Fn(u32) -> Extent) {
        let mut sends = self.partners().map(|(ahead, _)| (ahead, part_of(ahead))).filter(|(_, part)| part.len > 0);
        let mut sums = part_of(self.shape.rank);
        for (_, behind) in self.partners() {
            if into.len > 0 {
                self.schedule.reduce(behind, into, std::mem::replace(&mut sums, into));
            }
            sends.by_ref().for_each(|(ahead, part)| self.schedule.send(ahead, part));
            self.schedule.await_receives();
        }
        self.schedule.end_round();
        self.divide(into);
    }

    /// Reduces the inputs up a tree, into `work` if this rank has room for them all. Says where its results are.
    fn collect(&mut self, branch: &Branch, work: Option<Extent>) -> Extent {
        let (input, len) = (self.shape.input, self.chunk);
        let spare =
            self.schedule.scratch(if work.is_none() && !branch.children.is_empty() { len.min(input.len) } else { 0 });
        for at in (0..input.len).step_by(len) {
            let mut sums = input.part(at, len);
            let into = work.map_or(spare.part(0, sums.len), |work| work.part(at, len));
            for &child in &branch.children {
                self.schedule.reduce(child, into, std::mem::replace(&mut sums, into));
                self.schedule.end_round();
            }
            branch.parent.inspect(|&parent| self.schedule.send(parent, sums));
            self.schedule.end_round();
        }
        work.filter(|_| !branch.children.is_empty()).unwrap_or(input)
    }

    /// Passes the bytes down a tree. Each chunk leaves while the next comes in.
    fn spread(&mut self, branch: &Branch, bytes: Extent) {
        for chunk in (0..bytes.len).step_by(self.chunk).map(|at| bytes.part(at, self.chunk)) {
            branch.parent.inspect(|&parent| self.schedule.receive(parent, chunk));
            self.schedule.end_round();
            branch.children.iter().rev().for_each(|&child| self.schedule.send(child, chunk));
        }
        self.schedule.end_round();
    }

    fn divide(&mut self, sums: Extent) {
        if self.shape.is_average() {
            self.schedule.work(sums, Action::Divide);
        }
    }
}
