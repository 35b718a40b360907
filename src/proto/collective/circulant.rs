//! Reduce-scatter and allgather among any number of members, each in ⌈log₂ n⌉ rounds in which a member sends n − 1 parts.
//!
//! Members stand in a circle, and each has a part of the vector. Before a round of the reduce-scatter, a member has partial
//! results for the `held` parts from its own on. It passes the further half of those on, and so halves `held`, rounding up.
//! The allgather is the same, backwards. Jesper Larsson Träff described this pattern in 2024.

use std::ops::Range;

use super::{placement::Placement, schedule::Schedule, shape::Shape};
use crate::buffer::Extent;

#[derive(Clone, Copy)]
pub(super) struct Circle<'a> {
    own: usize,
    pub count: usize,
    /// With one, the members are the leaders of its teams. With none, they are the ranks.
    placement: Option<&'a Placement>,
}

impl<'a> Circle<'a> {
    pub fn of_ranks(shape: &Shape) -> Self {
        Self { own: shape.rank as usize, count: shape.size as usize, placement: None }
    }

    pub fn of_leaders(shape: &Shape, placement: &'a Placement) -> Self {
        Self { own: placement.team_of(shape.rank), count: placement.teams(), placement: Some(placement) }
    }

    /// The rank of the member this far ahead.
    fn ahead(self, distance: usize) -> u32 {
        let member = (self.own + distance) % self.count;
        self.placement.map_or(member as u32, |placement| placement.leader(member))
    }

    /// For each round of the reduce-scatter, how many parts are held before it and after it.
    fn rounds(self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let held = move |round: u32| self.count.div_ceil(1 << round);
        (0..self.count.next_power_of_two().ilog2()).map(move |round| (held(round), held(round + 1)))
    }

    /// Passes on the parts at these distances ahead, in as few extents as hold them.
    fn each_run<I: IntoIterator<Item = Extent>>(
        self,
        distances: Range<usize>,
        part: &impl Fn(usize) -> I,
        mut take: impl FnMut(Extent),
    ) {
        let extents = distances.flat_map(|distance| part((self.own + distance) % self.count));
        let last = extents.filter(|extent| extent.len > 0).reduce(|run, next| {
            if run.at + run.len == next.at {
                return Extent { len: run.len + next.len, ..run };
            }
            take(run);
            next
        });
        last.into_iter().for_each(take);
    }

    /// `part` gives a member's extents in `work`, which gets the results. `input` is laid out alike, and may be `work`.
    pub fn reduce_scatter<I: IntoIterator<Item = Extent>>(
        self,
        schedule: &mut Schedule,
        (input, work): (Extent, Extent),
        part: impl Fn(usize) -> I,
    ) {
        let mut source = input;
        for (held, kept) in self.rounds() {
            let in_source = |run: Extent| source.part(run.at - work.at, run.len);
            let (ahead, behind) = (self.ahead(kept), self.ahead(self.count - kept));
            self.each_run(0..held - kept, &part, |run| schedule.reduce(behind, run, in_source(run)));
            self.each_run(kept..held, &part, |run| schedule.send(ahead, in_source(run)));
            self.each_run(held - kept..kept, &part, |run| schedule.copy(run, in_source(run)));
            schedule.end_round();
            source = work;
        }
    }

    pub fn allgather<I: IntoIterator<Item = Extent>>(self, schedule: &mut Schedule, part: impl Fn(usize) -> I) {
        for (held, kept) in self.rounds().rev() {
            self.each_run(kept..held, &part, |run| schedule.receive(self.ahead(kept), run));
            self.each_run(0..held - kept, &part, |run| schedule.send(self.ahead(self.count - kept), run));
            schedule.end_round();
        }
    }

    /// The pattern of the allgather, with empty messages.
    pub fn barrier(self, schedule: &mut Schedule) {
        for (_, kept) in self.rounds().rev() {
            schedule.receive(self.ahead(kept), Extent::EMPTY);
            schedule.send(self.ahead(self.count - kept), Extent::EMPTY);
            schedule.end_round();
        }
    }
}
