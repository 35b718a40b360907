//! Carrying a schedule out, with sends and receives of the tagged protocol.

use std::{collections::VecDeque, ops::RangeInclusive};

use super::{
    Context, Host, Members, long, opening,
    placement::Placement,
    schedule::{Action, Schedule, Step, Work},
    shape::Shape,
};
use crate::{
    Error, ErrorKind, SharedBuffer, Status,
    buffer::{Buffer, Extent, Operands, Reducer, Scratch},
    log::Size,
    proto::{Destination, OpId, Outcome, Tagged, quota::QUANTUM},
    wire::collective::{Cause, Signature},
};

/// What is kept for the next collective. Past these, allocating costs little beside the work.
const MOST_KEPT_SCRATCH: usize = 8 << 20;
const MOST_KEPT_STEPS: usize = 1024;
/// The low bits of a node's word give the latest version of the schedules that its rank knows. There is only version 0.
const VERSION_BITS: u32 = 8;
/// A shorter message costs less to copy twice than to lend.
const STAGED_LENGTHS: RangeInclusive<usize> = 2 << 10..=QUANTUM;

/// A collective that the program has started.
pub(super) struct Task {
    pub id: OpId,
    pub number: u32,
    pub shape: Shape,
    pub operands: Operands,
    pub head_start: HeadStart,
}

/// How far the [shortcut](super::direct) has come with an opening.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HeadStart {
    /// It has made this many of the sends.
    Sent(u32),
    /// It is through an opening that carries nothing.
    Agreed,
}

impl HeadStart {
    pub const NONE: Self = Self::Sent(0);
}

/// The memory of a run, which the next one uses again.
#[derive(Default)]
pub(super) struct Workspace {
    schedule: Schedule,
    /// The transfers of the current round, each with its step until it has ended.
    round: Vec<Option<(OpId, Step)>>,
    /// Work that must be done before the next step.
    work: VecDeque<Work>,
    pub scratch: Scratch,
}

pub(super) enum Progress {
    Done,
    Waiting,
    /// Its quota is spent.
    Busy,
}

/// Why a run cannot go on.
pub(super) enum Fault {
    Shared(Cause),
    /// The other ranks are only told that this one has given up.
    Local(Error),
}

pub(super) struct Run {
    pub task: Task,
    space: Workspace,
    next: usize,
    pending: usize,
    /// How many of the pending transfers are receives. It is not kept up after a failure.
    receiving: usize,
    /// The latest send's bytes in shared memory, which further sends of the same bytes lend too.
    staged: Option<(Extent, SharedBuffer)>,
    /// While the ranks tell each other their nodes, the place of those.
    nodes: Option<Extent>,
    /// Whether the opening is the only exchange so far, and has a message from every rank.
    hears_from_all: bool,
}

/// Planning.
impl Run {
    pub fn new(mut task: Task, mut space: Workspace) -> Self {
        task.operands.scratch = std::mem::take(&mut space.scratch);
        Self { task, space, next: 0, pending: 0, receiving: 0, staged: None, nodes: None, hears_from_all: false }
    }

    /// With no placement it plans to learn that, for which `node` is this rank's word.
    pub fn plan(&mut self, placement: Option<&Placement>, node: u64) -> Result<(), Fault> {
        let (schedule, shape) = (&mut self.space.schedule, &self.task.shape);
        schedule.clear();
        self.next = 0;
        self.hears_from_all = shape.size == 2 || (self.nodes.is_none() && placement.is_some_and(|it| it.is_flat));
        if self.nodes.take().is_some() {
            opening::confirm_nodes(schedule, shape);
        }
        match placement {
            None => self.nodes = Some(opening::exchange_nodes(schedule, shape)),
            Some(placement) if opening::is_short(shape, placement) => opening::plan_short(schedule, shape, placement),
            Some(placement) => {
                match self.task.head_start {
                    HeadStart::Agreed => schedule.agreed_at = 0,
                    HeadStart::Sent(_) => opening::plan_empty(schedule, shape, placement),
                }
                long::plan(schedule, shape, placement);
                // So that all ranks fail if any two disagree about a length.
                if shape.is_pairwise {
                    opening::plan_empty(schedule, shape, placement);
                }
            }
        }
        schedule.end_round();
        if !self.task.operands.scratch.reserve(schedule.scratch_len) {
            let size = Size(schedule.scratch_len as u64);
            return Err(Fault::Local(Error::new(ErrorKind::System, format!("cannot allocate {size} to work in"))));
        }
        if let Some(nodes) = self.nodes {
            self.task
                .operands
                .room(nodes.part(8 * shape.rank as usize, 8))
                .fill((node << VERSION_BITS).to_le_bytes()[..].into());
        }
        Ok(())
    }

    /// What a run that is [done](Progress::Done) has learnt, if that was its purpose. It must then plan again.
    pub fn learnt_placement(&self) -> Option<Placement> {
        let mut bytes = Vec::new();
        self.task.operands.span(self.nodes?).append_to(&mut bytes);
        let nodes = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word) >> VERSION_BITS);
        Some(Placement::new(&Vec::from_iter(nodes)))
    }

    /// No transfer is pending.
    pub fn into_workspace(self) -> Workspace {
        let (mut space, scratch) = (self.space, self.task.operands.scratch);
        space.round.clear();
        space.work.clear();
        if space.schedule.steps.len() > MOST_KEPT_STEPS {
            space = Workspace::default();
        }
        Workspace { scratch: if scratch.len() <= MOST_KEPT_SCRATCH { scratch } else { space.scratch }, ..space }
    }
}

/// Making progress.
impl Run {
    pub fn advance(&mut self, cx: &mut Context<'_, impl Host>, members: &Members) -> Result<Progress, Fault> {
        loop {
            if cx.tagged.copied.has_spent(cx.quota) {
                return Ok(Progress::Busy);
            }
            if let Some(work) = self.space.work.pop_front() {
                self.work(cx.tagged, work);
                continue;
            }
            match self.space.schedule.steps.get(self.next) {
                None => return Ok(Progress::Done),
                Some(Step::EndOfRound) if self.pending > 0 => return Ok(Progress::Waiting),
                Some(Step::EndOfRound) => {
                    self.space.round.clear();
                    self.staged = None;
                }
                Some(Step::AwaitReceives) if self.receiving > 0 => return Ok(Progress::Waiting),
                Some(Step::AwaitReceives) => {}
                Some(&Step::Local(work)) => self.work(cx.tagged, work),
                Some(&transfer) => self.start(cx, members, transfer)?,
            }
            self.next += 1;
        }
    }

    /// Does up to a quantum, and leaves the rest to come next.
    fn work(&mut self, tagged: &mut Tagged, Work { action, to }: Work) {
        let Task { shape, operands, .. } = &self.task;
        let (now, rest) = (to.part(0, QUANTUM), |extent: Extent| extent.part(QUANTUM, usize::MAX));
        let action = match action {
            Action::Copy(from) => {
                operands.copy(now, from);
                Action::Copy(rest(from))
            }
            Action::Combine(one, other) => {
                shape.reducer().combine(operands.room(now), operands.span(one), operands.span(other));
                Action::Combine(rest(one), rest(other))
            }
            Action::Zero => {
                operands.zero(now);
                action
            }
            Action::Divide => {
                Reducer::divide(shape.element, operands.room(now), shape.size);
                action
            }
        };
        tagged.copied.add(now.len);
        if now != to {
            self.space.work.push_front(Work { action, to: rest(to) });
        }
    }

    fn start(&mut self, cx: &mut Context<'_, impl Host>, members: &Members, step: Step) -> Result<(), Fault> {
        let (peer, owner) = (members.reach(cx, step.partner().unwrap_or(0))?, members.owner(self.space.round.len()));
        if matches!(step, Step::Send { bytes, .. } if self.lend_staged(cx, members, peer.index, bytes)) {
            return Ok(());
        }
        // A checksum is found to be wrong only when all of its message has been used.
        let reads_in_place = cx.host.has_rings(peer.index) && !cx.tagged.has_checksums(peer.index);
        let have_all_entered = self.have_all_entered();
        let Task { shape, operands, head_start, .. } = &mut self.task;
        let mut receive = |buffer| {
            Some(cx.tagged.receive(Some(peer), Signature::any_in(members.id), Destination::Buffer(buffer), owner))
        };
        let id = match (step, head_start) {
            (Step::Send { .. }, HeadStart::Sent(count @ 1..)) => {
                *count -= 1;
                None
            }
            (Step::Send { bytes, .. }, _) => {
                let status = Status { peer, tag: shape.signature.to_tag(members.id), len: bytes.len };
                // An opening's send never holds its memory, so a collective can end while a rank has not entered it.
                let lend = || (have_all_entered && bytes.len > opening::SHORT).then(|| operands.lend_to_send(bytes));
                cx.send(status, operands.span(bytes), lend, owner)
            }
            (Step::Reduce { into, operand, landing, .. }, _) if reads_in_place => {
                receive(operands.lend_to_reduce(shape.reducer(), into, operand, landing))
            }
            (Step::Receive { into, .. } | Step::Reduce { landing: into, .. }, _) => {
                receive(operands.lend_to_receive(into))
            }
            (Step::Local(_) | Step::AwaitReceives | Step::EndOfRound, _) => None,
        };
        cx.pump(peer.index);
        id.into_iter().for_each(|id| self.track(id, step));
        Ok(())
    }

    /// Lends a copy of the bytes in shared memory, if that is better and can be done. They are then copied in once
    /// however many ranks read them, and wait there for a rank that has no core just now.
    fn lend_staged(&mut self, cx: &mut Context<'_, impl Host>, members: &Members, index: u32, bytes: Extent) -> bool {
        let Task { shape, operands, .. } = &self.task;
        // Through a ring, a pair's receiver copies out while its sender copies in.
        let suits_ring = shape.size == 2 && (bytes.len <= opening::SHORT_FOR_A_PAIR || shape.kind.has_root());
        if suits_ring || !self.have_all_entered() || !STAGED_LENGTHS.contains(&bytes.len) {
            return false;
        }
        if self.staged.as_ref().is_none_or(|&(staged, _)| staged != bytes) {
            self.staged = cx.tagged.stage(index, operands.span(bytes)).map(|copy| (bytes, copy));
        }
        let Some((_, copy)) = &self.staged else { return false };
        cx.pump(index);
        cx.tagged.attempt_staged(cx.host.link(index), index, shape.signature.to_tag(members.id), copy)
    }

    /// `id` was started with the context of the next place in the round.
    pub fn track(&mut self, id: OpId, step: Step) {
        self.space.round.push(Some((id, step)));
        self.pending += 1;
        self.receiving += usize::from(!matches!(step, Step::Send { .. }));
    }

    pub fn next_place(&self) -> usize {
        self.space.round.len()
    }

    pub fn end_transfer(&mut self, members: &Members, place: usize, outcome: Outcome) -> Result<(), Fault> {
        let (_, step) = self.space.round[place].take().expect("a transfer ends once");
        self.pending -= 1;
        self.receiving -= usize::from(!matches!(step, Step::Send { .. }));
        let (from, status) = match (step.partner().unwrap_or(0), outcome.result) {
            (from, Ok(status)) => (from, status),
            (from, Err(error)) => match error.status().filter(|_| error.kind() == ErrorKind::Truncated) {
                Some(status) => (from, status),
                None => return Err(members.fault_of(from, error)),
            },
        };
        match step {
            Step::Receive { into, .. } => self.check(from, status, into),
            Step::Reduce { into, operand, landing, .. } => {
                self.check(from, status, into)?;
                let combining = Work { action: Action::Combine(operand, landing), to: into };
                self.space.work.extend((!Buffer::is_reducing(&outcome.buffer)).then_some(combining));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn check(&self, from: u32, status: Status, into: Extent) -> Result<(), Fault> {
        let (shape, theirs) = (&self.task.shape, Signature::of_tag(status.tag));
        if theirs != shape.signature {
            let mut calls = [(from, theirs), (shape.rank, shape.signature)];
            calls.sort_by_key(|&(rank, _)| rank);
            return Err(Fault::Shared(Cause::Mismatch(calls)));
        }
        if status.len != into.len {
            let (sent, expected) = (status.len as u64, into.len as u64);
            return Err(Fault::Shared(Cause::Length { from, to: shape.rank, sent, expected }));
        }
        Ok(())
    }
}

/// What a failure needs to know.
impl Run {
    /// The transfers that have not ended.
    pub fn transfers(&self) -> impl Iterator<Item = (OpId, Step)> {
        self.space.round.iter().flatten().copied()
    }

    /// Forgets the transfers that `keep` declines, which nobody may hear of again.
    pub fn retain_transfers(&mut self, mut keep: impl FnMut(OpId, Step) -> bool) {
        for entry in &mut self.space.round {
            self.pending -= usize::from(entry.take_if(|&mut (id, step)| !keep(id, step)).is_some());
        }
    }

    /// Every rank that the schedule names, some more than once.
    pub fn partners(&self) -> impl Iterator<Item = u32> {
        self.space.schedule.steps.iter().filter_map(Step::partner)
    }

    /// The rank of each send that has not started.
    pub fn later_receivers(&self) -> impl Iterator<Item = u32> {
        let sends = self.space.schedule.steps[self.next..].iter().filter(|step| matches!(step, Step::Send { .. }));
        let made = if let HeadStart::Sent(count) = self.task.head_start { count as usize } else { 0 };
        sends.skip(made).filter_map(Step::partner)
    }

    pub fn have_all_entered(&self) -> bool {
        self.next >= self.space.schedule.agreed_at
    }

    /// Whether the ranks that it [waits for](Self::awaited) are all those that have not entered, or all have.
    pub fn knows_who_has_entered(&self) -> bool {
        self.hears_from_all || self.have_all_entered()
    }

    /// The ranks that hold the current round up, in order.
    pub fn awaited(&self) -> Vec<u32> {
        let is_awaited = |step: &Step| self.have_all_entered() || !matches!(step, Step::Send { .. });
        let mut ranks =
            Vec::from_iter(self.transfers().map(|(_, step)| step).filter(is_awaited).flat_map(|it| it.partner()));
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    }
}
