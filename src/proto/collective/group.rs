//! One group at one rank: its collectives, which run one at a time in the order in which they were started.

use core::time::Duration;
use std::collections::VecDeque;

use foldhash::HashSet;

use super::{
    Context, Host, Members,
    failure::{Failure, hold_up},
    placement::Placement,
    roll::{Roll, Turn},
    run::{Fault, Progress, Run, Task, Workspace},
};
use crate::{
    Error, ErrorKind, Status, Tag,
    proto::{OpId, Outcome, Owner},
    wire::collective::{Cause, Kind, MOST_LISTED, News, Notice},
};

pub(super) struct Group {
    pub members: Members,
    /// The first collective learns it.
    pub placement: Option<Placement>,
    /// How many collectives the program has started. It wraps around, as ranks are never far apart.
    pub started: u32,
    run: Option<Run>,
    queue: VecDeque<Task>,
    roll: Roll,
    /// The earliest failure that other ranks have told of. It takes effect when this rank has come that far.
    told: Option<(u32, Cause)>,
    /// The ranks that have told of one.
    failed: HashSet<u32>,
    failure: Option<Failure>,
    /// Whether the program has let go of it.
    pub is_dropped: bool,
}

/// What all of an endpoint's groups share.
#[derive(Default)]
pub(super) struct Commons {
    /// The word by which this rank's node is known.
    pub node: u64,
    pub spare: Workspace,
}

fn is_after(one: u32, other: u32) -> bool {
    one.wrapping_sub(other).cast_signed() > 0
}

/// Running collectives.
impl Group {
    pub fn new(members: Members) -> Self {
        let placement = (members.peers.len() == 1).then(|| Placement::new(&[0]));
        let (queue, roll, failed) = Default::default();
        Self {
            members,
            placement,
            started: 0,
            run: None,
            queue,
            roll,
            told: None,
            failed,
            failure: None,
            is_dropped: false,
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.run.is_none() && self.queue.is_empty()
    }

    #[inline]
    pub fn is_sound(&self) -> bool {
        self.told.is_none() && self.failure.is_none()
    }

    /// [`advance`](Self::advance) must follow this, and each of the calls below that may change anything.
    pub fn push(&mut self, task: Task) {
        self.started = self.started.wrapping_add(1);
        self.queue.push_back(task);
    }

    /// True if its quota is spent, and it has more to do.
    pub fn advance(&mut self, cx: &mut Context<'_, impl Host>, commons: &mut Commons) -> bool {
        loop {
            if self.failure.is_some() {
                self.wind_down(cx);
                return false;
            }
            match self.run_some(cx, commons) {
                Ok(Progress::Done) => self.finish(cx, commons),
                Ok(Progress::Waiting) => return false,
                Ok(Progress::Busy) => return true,
                Err(fault) => self.fail(cx, fault),
            }
        }
    }

    fn run_some(&mut self, cx: &mut Context<'_, impl Host>, commons: &mut Commons) -> Result<Progress, Fault> {
        let run = match &mut self.run {
            Some(run) => run,
            None => {
                let Some(task) = self.queue.pop_front() else { return Ok(Progress::Waiting) };
                let run = self.run.insert(Run::new(task, std::mem::take(&mut commons.spare)));
                run.plan(self.placement.as_ref(), commons.node)?;
                self.check_ranks(cx)?;
                return self.run_some(cx, commons);
            }
        };
        loop {
            let progress = run.advance(cx, &self.members)?;
            let Some(placement) = matches!(progress, Progress::Done).then(|| run.learnt_placement()).flatten() else {
                return Ok(progress);
            };
            run.plan(Some(self.placement.insert(placement)), commons.node)?;
        }
    }

    fn finish(&mut self, cx: &mut Context<'_, impl Host>, commons: &mut Commons) {
        let Some(run) = self.run.take() else { return };
        let status = Status { peer: self.members.own_peer().id(), tag: Tag::new(0), len: run.task.shape.output.len };
        let id = run.task.id;
        (commons.spare, self.roll) = (run.into_workspace(), Roll::default());
        cx.tagged.ops.end_collective(id, Ok(status));
    }

    pub fn end_transfer(&mut self, cx: &mut Context<'_, impl Host>, place: usize, outcome: Outcome) {
        let run = self.run.as_mut().expect("a run outlasts its transfers");
        if let Err(fault) = run.end_transfer(&self.members, place, outcome) {
            self.fail(cx, fault);
        }
    }
}

/// Failing.
impl Group {
    /// Finds the faults that no transfer would show.
    fn check_ranks(&self, cx: &mut Context<'_, impl Host>) -> Result<(), Fault> {
        let Some(run) = &self.run else { return Ok(()) };
        if let Some((_, cause)) = self.told.as_ref().filter(|&&(number, _)| !is_after(number, run.task.number)) {
            return Err(Fault::Shared(cause.clone()));
        }
        // That is how a panic, a close or the endpoint's own failure ends everything.
        if let Some(ending) = self.members.own_peer().ending() {
            return Err(Fault::Local(ending.clone().said_of("failed:")));
        }
        let watched = if run.task.shape.kind == Kind::Shrink { &self.members.peers[..] } else { &[] };
        for (rank, peer) in (0..).zip(watched).filter(|&(rank, _)| rank != self.members.rank) {
            self.members.reach(cx, rank)?;
            peer.ending().map_or(Ok(()), |ending| Err(self.members.fault_of(rank, ending.clone())))?;
        }
        Ok(())
    }

    /// Some peer has connected or ended.
    pub fn review_ranks(&mut self, cx: &mut Context<'_, impl Host>, index: u32) {
        let Some(run) = &self.run else { return };
        let is_it = |&rank: &u32| self.members.peers[rank as usize].id().index == index;
        let partner = run.transfers().filter_map(|(_, step)| step.partner()).find(is_it);
        let is_supported = partner.map_or(Ok(()), |rank| self.members.reach(cx, rank).map(drop));
        // A link that is made ends nobody, and to look at all ranks for each would take quadratic time.
        let has_ended = cx.tagged.peer(index).ending().is_some();
        if let Err(fault) = is_supported.and_then(|()| if has_ended { self.check_ranks(cx) } else { Ok(()) }) {
            self.fail(cx, fault);
        }
    }

    /// Only the first fault counts.
    fn fail(&mut self, cx: &mut Context<'_, impl Host>, fault: Fault) {
        let Some(run) = self.run.as_ref().filter(|_| self.failure.is_none()) else { return };
        let (cause, culprit) = match fault {
            Fault::Shared(cause) => (cause, None),
            Fault::Local(error) => (Cause::GaveUp { rank: self.members.rank }, Some((run.task.id, error))),
        };
        let told = self.told.as_ref().filter(|(_, told)| *told == cause);
        let number =
            told.map(|&(number, _)| number).filter(|&it| is_after(run.task.number, it)).unwrap_or(run.task.number);
        let is_flat = self.placement.as_ref().is_some_and(|placement| placement.is_flat);
        let audience = if is_flat { run.task.shape.others().collect() } else { self.roll.ranks(true) };
        self.failure = Some(Failure { number, cause, culprit, is_urgent: false, audience: Some(audience) });
        run.transfers().for_each(|(id, _)| cx.tagged.cancel(id));
    }

    fn wind_down(&mut self, cx: &mut Context<'_, impl Host>) {
        let Some(failure) = &mut self.failure else { return };
        let run = self.run.take_if(|run| failure.wind_down(cx, &self.members, run, &self.failed));
        for Task { id, number, shape, .. } in run.map(|run| run.task).into_iter().chain(self.queue.drain(..)) {
            let error = failure.error_for(&self.members, (id, number, shape.signature));
            cx.tagged.ops.end_collective(id, Err(if cx.tagged.is_closing() { Error::cancelled() } else { error }));
        }
    }

    /// The program withdraws one of the collectives, or with none, all of them.
    pub fn give_up(&mut self, cx: &mut Context<'_, impl Host>, id: Option<OpId>) {
        let is_cause = self.failure.is_none();
        self.fail(cx, Fault::Shared(Cause::GaveUp { rank: self.members.rank }));
        if let Some(failure) = &mut self.failure {
            failure.is_urgent = true;
            failure.culprit = id.filter(|_| is_cause).map(|id| (id, Error::cancelled())).or(failure.culprit.take());
        }
    }

    pub fn hear(&mut self, cx: &mut Context<'_, impl Host>, Notice { number, sender, news, .. }: Notice) {
        let is_current = self.run.as_ref().is_some_and(|run| run.task.number == number);
        match news {
            News::RollCall if is_after(self.started, number) => {
                self.roll.is_called |= is_current;
                self.members.tell(cx, sender, number, News::Present, Owner::NOBODY);
            }
            News::Present if is_current => self.roll.mark_present(sender),
            News::RollCall | News::Present => {}
            News::Failed(cause) => {
                self.failed.insert(sender);
                if self.told.as_ref().is_none_or(|&(earliest, _)| is_after(earliest, number)) {
                    self.told = Some((number, cause));
                }
                if let Err(fault) = self.check_ranks(cx) {
                    self.fail(cx, fault);
                }
                if self.failure.as_ref().is_some_and(|failure| failure.audience.is_none()) {
                    self.members.discard_messages(cx.tagged);
                }
            }
        }
    }
}

/// Deadlines.
impl Group {
    /// See [`Collectives::deadline_passed`](super::Collectives::deadline_passed).
    pub fn deadline_passed(&mut self, cx: &mut Context<'_, impl Host>, id: OpId) -> Option<Duration> {
        if let Some(run) = self.run.as_ref().filter(|_| self.failure.is_none()) {
            let (rank, had_entered) = (self.members.rank, run.have_all_entered());
            let mut awaited = match run.knows_who_has_entered() {
                true => run.awaited(),
                false => match self.roll.turn(id, rank, self.members.peers.len()) {
                    Turn::Wait(pause) => return Some(pause),
                    Turn::Call(pause) => {
                        let ask = |to| _ = self.members.tell(cx, to, run.task.number, News::RollCall, Owner::NOBODY);
                        run.task.shape.others().for_each(ask);
                        return Some(pause);
                    }
                    Turn::Over => self.roll.ranks(false),
                },
            };
            let count = awaited.len() as u32;
            awaited.truncate(MOST_LISTED);
            self.fail(cx, Fault::Shared(Cause::Late { rank, had_entered, count, awaited }));
        }
        self.give_up(cx, None);
        None
    }

    /// The error of a wait that has ended while the collective goes on. It says only what is known without asking.
    pub fn lateness(&self) -> Option<Error> {
        let run = self.run.as_ref()?;
        let awaited = run.awaited();
        let hold_up = hold_up(run.have_all_entered(), &awaited, awaited.len() as u32);
        let doubt = if run.knows_who_has_entered() { "" } else { ", or waited in it for others" };
        let message = format!("the deadline passed in {}, and {hold_up}{doubt}", run.task.shape.signature);
        Some(Error::new(ErrorKind::TimedOut, message))
    }

    pub fn transfers(&self) -> impl Iterator<Item = OpId> {
        self.run.iter().flat_map(Run::transfers).map(|(id, _)| id)
    }
}
