//! How every collective begins: an exchange whose pattern depends only on the group.
//!
//! So ranks that have made different calls still hear from each other, and find that out. A rank that is through the
//! opening knows that all have entered, with its own signature. A short collective travels in the opening, and is then done.

use super::{
    circulant::Circle,
    placement::Placement,
    schedule::{Action, Schedule},
    shape::Shape,
};
use crate::{buffer::Extent, wire::collective::Kind};

/// The most bytes in a message of an opening. It is a whole record in any bulk ring.
pub(super) const SHORT: usize = 8 << 10;
/// The same for two ranks that both send. They are busy at the same time, so sending in pieces would gain them nothing.
pub(super) const SHORT_FOR_A_PAIR: usize = 64 << 10;
/// An opening's messages cost little to take in, so its trees are wide and low.
const RADIX: usize = 8;

/// A group's first collective starts by telling each rank the node of every other. Gives the place of their words, in
/// which the caller puts this rank's own.
pub(super) fn exchange_nodes(schedule: &mut Schedule, shape: &Shape) -> Extent {
    let words = schedule.scratch(8 * shape.size as usize);
    Circle::of_ranks(shape).allgather(schedule, |rank| [words.part(8 * rank, 8)]);
    words
}

/// A barrier on the same pattern follows. A rank that fails before it knows the nodes cannot tell who waits for it in the
/// opening proper, and after this barrier there is no such rank.
pub(super) fn confirm_nodes(schedule: &mut Schedule, shape: &Shape) {
    Circle::of_ranks(shape).barrier(schedule);
}

/// Whether the opening carries the whole collective. All ranks that have the same signature decide alike.
#[inline]
pub(super) fn is_short(shape: &Shape, placement: &Placement) -> bool {
    !shape.is_pairwise
        && if placement.is_flat {
            shape.agreed_len <= if shape.size == 2 && !shape.kind.has_root() { SHORT_FOR_A_PAIR } else { SHORT }
        } else {
            shape.kind != Kind::Alltoall && merged_len(shape) <= SHORT
        }
}

/// An opening that carries nothing.
pub(super) fn plan_empty(schedule: &mut Schedule, shape: &Shape, placement: &Placement) {
    if placement.is_flat {
        shape.others().for_each(|rank| schedule.send(rank, Extent::EMPTY));
        shape.others().for_each(|rank| schedule.receive(rank, Extent::EMPTY));
        schedule.end_round();
    } else {
        merge(schedule, shape.rank, placement, Extent::EMPTY);
    }
    schedule.agreed_at = schedule.agreed_at.min(schedule.steps.len());
}

/// Messages land in the scratch, so that ranks which disagree leave the caller's buffers as they were.
pub(super) fn plan_short(schedule: &mut Schedule, shape: &Shape, placement: &Placement) {
    if placement.is_flat {
        exchange(schedule, shape)
    } else {
        merge_all(schedule, shape, placement)
    }
    if shape.is_average() {
        schedule.work(shape.output, Action::Divide);
    }
}

/// Each rank sends every other what that needs of it, and combines what it gets in the order of the ranks.
fn exchange(schedule: &mut Schedule, shape: &Shape) {
    let slots = schedule.scratch(shape.agreed_len * shape.size as usize);
    let slot = |rank: u32| slots.part(rank as usize * shape.agreed_len, shape.incoming(rank).map_or(0, |it| it.len));
    shape.others().for_each(|rank| schedule.send(rank, shape.outgoing(rank).unwrap_or(Extent::EMPTY)));
    shape.others().for_each(|rank| schedule.receive(rank, slot(rank)));
    schedule.end_round();
    schedule.agreed_at = schedule.steps.len();
    let share = |rank| if rank == shape.rank { shape.outgoing(rank).unwrap_or(Extent::EMPTY) } else { slot(rank) };
    if shape.kind.reduces() && shape.size > 1 {
        (1..shape.size).fold(share(0), |so_far, rank| {
            let to = if rank == shape.size - 1 { shape.output } else { slot(0) };
            schedule.work(to, Action::Combine(so_far, share(rank)));
            to
        });
    } else {
        (0..shape.size).for_each(|rank| schedule.copy(shape.incoming(rank).unwrap_or(Extent::EMPTY), share(rank)));
    }
}

/// The length of one vector that has room for all ranks' shares.
#[inline]
fn merged_len(shape: &Shape) -> usize {
    match shape.kind {
        Kind::Gather | Kind::Scatter => shape.agreed_len.saturating_mul(shape.size as usize),
        _ => shape.input.len.max(shape.output.len),
    }
}

/// Any short collective is an allreduce of that vector, from which each rank then takes what it needs.
fn merge_all(schedule: &mut Schedule, shape: &Shape, placement: &Placement) {
    let vector = schedule.scratch(merged_len(shape));
    let place_of = |part: Extent| if part.len == vector.len { vector } else { shape.blocks.of(vector, shape.rank) };
    if shape.input.len < vector.len {
        schedule.work(vector, Action::Zero);
    }
    schedule.copy(place_of(shape.input).part(0, shape.input.len), shape.input);
    merge(schedule, shape.rank, placement, vector);
    schedule.agreed_at = schedule.steps.len();
    schedule.copy(shape.output, place_of(shape.output));
}

/// An allreduce up each team's tree, among the leaders by recursive doubling, and down again.
///
/// A short send has left the vector once it has started, so a receive of the same round may write there.
fn merge(schedule: &mut Schedule, rank: u32, placement: &Placement, vector: Extent) {
    let reduce_from = |schedule: &mut Schedule, other| {
        schedule.reduce(other, vector, vector);
        schedule.end_round();
    };
    let (team, teams) = (placement.team_of(rank), placement.teams());
    let (mut branch, doubling) = (placement.tree_in_team(rank, RADIX), 1 << teams.ilog2());
    // Leaders past the highest power of two hang from one below it.
    if branch.parent.is_none() {
        branch.parent = team.checked_sub(doubling).map(|host| placement.leader(host));
        branch.children.extend((team + doubling < teams).then(|| placement.leader(team + doubling)));
    }
    branch.children.iter().for_each(|&child| reduce_from(schedule, child));
    if let Some(parent) = branch.parent {
        schedule.send(parent, vector);
        schedule.receive(parent, vector);
        schedule.end_round();
    } else {
        for partner in (0..teams.ilog2()).map(|bit| placement.leader(team ^ 1 << bit)) {
            schedule.send(partner, vector);
            reduce_from(schedule, partner);
        }
    }
    branch.children.iter().rev().for_each(|&child| schedule.send(child, vector));
    schedule.end_round();
}
