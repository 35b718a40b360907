//! One group at one rank: its collectives, which run one at a time in the order in which they were started.

use core::time::Duration;
use std::collections::VecDeque;

use foldhash::HashSet;

use super::{
    Context, Host, Members,
    failure::{Failure, hold_up, neighbours},
    losses::Losses,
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
    /// The earliest failure that other ranks or groups have told of. It takes effect when this rank has come that far.
    told: Option<(u32, Cause)>,
    /// The ranks that have told of one.
    failed: HashSet<u32>,
    /// A rank that has declined a message, and so has failed. The run stands still until its notice says why.
    decliner: Option<u32>,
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
    pub losses: Losses,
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
            decliner: None,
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
                self.wind_down(cx, commons);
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
            Some(_) if self.decliner.is_some() => return Ok(Progress::Waiting),
            Some(run) => run,
            None => {
                let Some(task) = self.queue.pop_front() else {
                    return self.check_told(self.started).map(|()| Progress::Waiting);
                };
                let run = self.run.insert(Run::new(task, std::mem::take(&mut commons.spare)));
                run.plan(self.placement.as_ref(), commons.node)?;
                self.check_ranks(cx)?;
                if self.placement.is_none() {
                    self.dial_ahead(cx)?;
                }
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

    /// So that a loss shows even while an earlier round waits for a rank that has not entered.
    #[cold]
    fn dial_ahead(&self, cx: &mut Context<'_, impl Host>) -> Result<(), Fault> {
        self.run.iter().flat_map(Run::partners).try_for_each(|rank| self.members.reach(cx, rank).map(drop))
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
        match run.end_transfer(&self.members, place, outcome) {
            // An answer may overtake the notice that was sent before it.
            Err(Fault::Shared(Cause::GaveUp { rank })) => {
                self.decliner = Some(rank);
                self.check_ranks(cx).unwrap_or_else(|fault| self.fail(cx, fault));
            }
            result => result.unwrap_or_else(|fault| self.fail(cx, fault)),
        }
    }
}

/// Failing.
impl Group {
    /// Finds the faults that no transfer would show.
    fn check_ranks(&self, cx: &mut Context<'_, impl Host>) -> Result<(), Fault> {
        let Some(run) = &self.run else { return Ok(()) };
        self.check_told(run.task.number)?;
        // That is how a panic, a close or the endpoint's own failure ends everything.
        if let Some(ending) = self.members.own_peer().ending() {
            return Err(Fault::Local(ending.clone().said_of("failed:")));
        }
        let check = |rank: u32| match self.members.peers[rank as usize].ending() {
            Some(ending) => Err(self.members.fault_of(rank, ending.clone())),
            None => Ok(()),
        };
        if run.task.shape.kind == Kind::Shrink {
            run.task.shape.others().try_for_each(|rank| self.members.reach(cx, rank).and_then(|_| check(rank)))?;
        }
        // A rank that has ended may have done its part, but not if it was still to be sent something.
        run.later_receivers().chain(self.decliner).try_for_each(check)
    }

    fn check_told(&self, number: u32) -> Result<(), Fault> {
        match &self.told {
            Some((earliest, cause)) if !is_after(*earliest, number) => Err(Fault::Shared(cause.clone())),
            _ => Ok(()),
        }
    }

    /// The loss of a rank, if the group knows of no failure yet.
    pub fn lacking_rank(&self, losses: &Losses) -> Option<Cause> {
        let is_in_doubt = self.is_sound() && self.members.own_peer().ending().is_none();
        let peers = if is_in_doubt { &self.members.peers[..] } else { &[] };
        (0..).zip(peers).filter(|&(rank, _)| rank != self.members.rank).find_map(|(rank, peer)| {
            let how = peer.ending().map(Error::kind).or_else(|| losses.how_lost(peer.id()))?;
            Some(Cause::Lost { rank, how })
        })
    }

    /// A rank that is lost may have finished the current collective. It has not finished the next, as that needs this one.
    pub fn fail_from_next(&mut self, cause: Cause) {
        self.told = Some((self.started.wrapping_sub(self.queue.len() as u32), cause));
    }

    /// The last that is done with a group. If it holds messages, their senders wait for a collective that will never come.
    pub fn leave(&mut self, cx: &mut Context<'_, impl Host>, commons: &mut Commons) {
        if self.members.discard_messages(cx.tagged) > 0 {
            self.fail(cx, Fault::Shared(Cause::GaveUp { rank: self.members.rank }));
            self.wind_down(cx, commons);
        }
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
        if self.failure.is_some() {
            return;
        }
        let (run, current) = (self.run.as_ref(), self.run.as_ref().map_or(self.started, |run| run.task.number));
        let (cause, culprit) = match fault {
            Fault::Shared(cause) => (cause, None),
            Fault::Local(error) => (Cause::GaveUp { rank: self.members.rank }, run.map(|run| (run.task.id, error))),
        };
        let told = self.told.as_ref().filter(|(_, told)| *told == cause);
        let number = told.map(|&(number, _)| number).filter(|&it| is_after(current, it)).unwrap_or(current);
        let audience = Some([neighbours(&self.members, self.placement.as_ref()), self.roll.ranks(true)].concat());
        self.failure = Some(Failure { number, cause, culprit, is_urgent: false, audience, is_reported: false });
        self.transfers().for_each(|id| cx.tagged.cancel(id));
    }

    fn wind_down(&mut self, cx: &mut Context<'_, impl Host>, commons: &mut Commons) {
        let Some(failure) = &mut self.failure else { return };
        if let (false, &Cause::Lost { rank, how }) = (std::mem::replace(&mut failure.is_reported, true), &failure.cause)
        {
            self.members.peers.get(rank as usize).inspect(|peer| commons.losses.report(peer.id(), how));
        }
        if self.run.is_none() {
            failure.pass_on(cx, &self.members);
        }
        let run = self.run.take_if(|run| failure.wind_down(cx, &self.members, run, &self.failed));
        for Task { id, number, shape, .. } in run.map(|run| run.task).into_iter().chain(self.queue.drain(..)) {
            let error = failure.error_for(&self.members, (id, number, shape.signature));
            cx.tagged.ops.end_collective(id, Err(if cx.tagged.is_closing() { Error::cancelled() } else { error }));
        }
    }

    /// The program withdraws one of the collectives, or with none, all of them.
    pub fn give_up(&mut self, cx: &mut Context<'_, impl Host>, id: Option<OpId>) {
        if self.is_idle() {
            return;
        }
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
            News::RollCall | News::Present | News::Heard => {}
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
