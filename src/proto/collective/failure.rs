//! How a group fails, and the errors that say why.
//!
//! A rank that learns of a failure leaves its collective in these steps:
//!
//! 1. It withdraws its transfers, and waits for the receives that have matched, since their senders are still at work.
//! 2. It tells every rank that might wait for it. So a rank that waits for another gets its message, its notice, or the
//!    news of its ending, and none hangs.
//! 3. It waits for its sends. One to a rank whose notice has come needs no answer, as that rank takes nothing more.
//!
//! A rank that is in no collective takes the second step too. So the news passes through those that have finished, or
//! will never enter, to those that wait beyond them.

use foldhash::HashSet;

use super::{
    Arguments, Context, Host, Members, Shape, opening,
    placement::Placement,
    run::Run,
    schedule::{Schedule, Step},
};
use crate::{
    ElementKind, Error, ErrorKind, Reduction,
    buffer::Extent,
    log::Ranks,
    proto::{OpId, Owner},
    wire::collective::{Cause, Kind, LOSSES, News, Signature},
};

pub(super) struct Failure {
    /// The collective in which it came about.
    pub number: u32,
    pub cause: Cause,
    /// An operation that ends with an error of its own: the one that was cancelled, or that met a local fault.
    pub culprit: Option<(OpId, Error)>,
    /// Whether the program wants the collective to end now, even if some notices have not left.
    pub is_urgent: bool,
    /// Ranks that are to be told besides the schedule's. `None` once all have been.
    pub audience: Option<Vec<u32>>,
    /// Whether the endpoint's other groups have been told of a loss.
    pub is_reported: bool,
}

/// The ranks that may wait for this one in an opening, and those with which it learnt the nodes. It has links to them all
/// after the first collective, and the latter lead round a rank that makes no progress.
pub(super) fn neighbours(members: &Members, placement: Option<&Placement>) -> Vec<u32> {
    let (kind, element, reduction) = (Kind::Barrier, ElementKind::U8, Reduction::Sum);
    let barrier = Arguments { kind, element, reduction, root: 0, counts: None, input_counts: None };
    let shape = Shape::new(barrier, (members.rank, members.peers.len() as u32), 0, None).expect("it is a barrier");
    let mut schedule = Schedule::default();
    opening::confirm_nodes(&mut schedule, &shape);
    placement.inspect(|placement| opening::plan_empty(&mut schedule, &shape, placement));
    schedule.steps.iter().filter_map(Step::partner).collect()
}

fn each_once(mut ranks: Vec<u32>) -> Vec<u32> {
    ranks.sort_unstable();
    ranks.dedup();
    ranks
}

impl Failure {
    /// Takes the next of the [steps](self) if it can. True once the run holds no memory of its caller's.
    pub fn wind_down(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        members: &Members,
        run: &mut Run,
        failed: &HashSet<u32>,
    ) -> bool {
        if run.transfers().any(|(_, step)| !matches!(step, Step::Send { .. })) {
            return false;
        }
        let is_detached = |cx: &mut Context<'_, _>, id, step: Step, may_leave_copy: bool| {
            let is_unwanted = step.partner().is_some_and(|rank| failed.contains(&rank));
            (may_leave_copy || is_unwanted) && cx.tagged.detach_send(id, is_unwanted)
        };
        if let Some(mut audience) = self.audience.take() {
            run.retain_transfers(|id, step| !is_detached(cx, id, step, true));
            audience.extend(run.partners());
            for to in each_once(audience) {
                let (news, owner) = (News::Failed(self.cause.clone()), members.owner(run.next_place()));
                let telling = members.tell(cx, to, self.number, news, owner);
                telling.into_iter().for_each(|id| run.track(id, Step::Send { to, bytes: Extent::EMPTY }));
            }
            members.discard_messages(cx.tagged);
        }
        run.retain_transfers(|id, step| !is_detached(cx, id, step, self.is_urgent));
        run.transfers().next().is_none()
    }

    /// As [`wind_down`](Self::wind_down), on a rank that is in no collective.
    pub fn pass_on(&mut self, cx: &mut Context<'_, impl Host>, members: &Members) {
        let Some(audience) = self.audience.take() else { return };
        for to in each_once(audience) {
            members.tell(cx, to, self.number, News::Failed(self.cause.clone()), Owner::NOBODY);
        }
        members.discard_messages(cx.tagged);
    }

    pub fn error_for(&self, members: &Members, (id, number, call): (OpId, u32, Signature)) -> Error {
        if let Some((_, error)) = self.culprit.as_ref().filter(|&&(culprit, _)| culprit == id) {
            return if error.kind() == ErrorKind::Cancelled {
                error.clone()
            } else {
                error.clone().said_of(format_args!("{call}"))
            };
        }
        let earlier = if number == self.number { "" } else { ", as an earlier collective of its group did" };
        explain(&self.cause, members).said_of(format_args!("{call} failed{earlier}:"))
    }
}

fn explain(cause: &Cause, members: &Members) -> Error {
    let name = |rank: u32| match members.peers.get(rank as usize) {
        _ if rank == members.rank => format!("rank {rank} (this one)"),
        Some(peer) if peer.route().is_some() => format!("rank {rank} ({peer})"),
        _ => format!("rank {rank}"),
    };
    match *cause {
        Cause::Lost { rank, how } => {
            let peer = members.peers.get(rank as usize);
            let error = peer
                .and_then(|peer| peer.ending().cloned())
                .map(|ending| ending.said_of(format_args!("it lacks rank {rank}:")));
            let (kind, how) = LOSSES.into_iter().find(|&(kind, _)| kind == how).unwrap_or(LOSSES[0]);
            let error = error.unwrap_or_else(|| Error::new(kind, format!("it lacks {}, which {how}", name(rank))));
            peer.into_iter().fold(error, |error, peer| error.concerning(peer.id()))
        }
        Cause::Mismatch([(one, its_call), (other, others_call)]) => {
            let message = format!("{} called {its_call}, but {} called {others_call}", name(one), name(other));
            Error::new(ErrorKind::Mismatch, message)
        }
        Cause::Length { from, to, sent, expected } => {
            let message = format!("{} has {sent} bytes for {}, which expects {expected}", name(from), name(to));
            Error::new(ErrorKind::Mismatch, message)
        }
        Cause::GaveUp { rank } => {
            let message =
                format!("{} gave it up, as its call was cancelled or interrupted, or failed there", name(rank));
            members
                .peers
                .get(rank as usize)
                .into_iter()
                .fold(Error::new(ErrorKind::Aborted, message), |it, peer| it.concerning(peer.id()))
        }
        Cause::Late { rank, had_entered, count, ref awaited } => {
            let whose =
                if rank == members.rank { "the deadline".into() } else { format!("the deadline of {}", name(rank)) };
            Error::new(ErrorKind::TimedOut, format!("{whose} passed, and {}", hold_up(had_entered, awaited, count)))
        }
    }
}

/// Says whom a collective waited for: `count` ranks, of which these are the first.
pub(super) fn hold_up(had_entered: bool, awaited: &[u32], count: u32) -> String {
    let ranks = Ranks { first: &Vec::from_iter(awaited.iter().map(|&rank| rank as usize)), count: count as usize };
    match (count, had_entered) {
        (0, _) => "every rank had entered it".into(),
        (_, true) => format!("every rank had entered it, but it still waited for {ranks}"),
        (_, false) => format!("{ranks} had not entered it"),
    }
}
