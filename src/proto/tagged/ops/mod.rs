//! The table of operations, and the one place where each of them ends.

mod completions;
mod op;
mod plain;

use std::{
    ops::{Index, IndexMut},
    sync::Arc,
};

pub(super) use op::ByProtocol;
pub(crate) use op::{Manner, Notify, Op, Owner, Protocol, Stage};

use self::{
    completions::{Completions, Ending},
    op::Tenancy,
};
use super::fifo::Fifo;
use crate::{
    Error, ErrorKind, Result, Status,
    buffer::Buffer,
    stats::{Activity, Stats},
    status::Completion,
    wire::Rts,
};

/// Names an operation that was started. Once that has ended, the id names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OpId(u64);

impl OpId {
    /// The id as one word, which is never 0.
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The reverse of [`to_bits`](Self::to_bits).
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

const NO_SLOT: u32 = u32::MAX;

/// What an owner collects.
pub(crate) struct Outcome {
    pub result: Result<Status>,
    pub buffer: Buffer,
}

/// An operation that has ended and left its list, and must now be collected.
#[must_use]
pub(crate) struct Ended<'a> {
    op: &'a mut Op,
    first_vacant: &'a mut u32,
    pub id: OpId,
}

impl Ended<'_> {
    #[inline(always)]
    pub fn activity(&self) -> Activity {
        self.op.activity
    }

    #[inline(always)]
    pub fn buffer(&mut self) -> &mut Buffer {
        &mut self.op.buffer
    }

    #[inline(always)]
    pub fn collect(self) -> Completion {
        let Self { op, first_vacant, id } = self;
        op.vacate(id.0 as u32, first_vacant);
        Completion { context: op.context, result: op.error.take().map_or(Ok(op.status), Err) }
    }
}

pub(crate) struct Ops {
    table: Vec<Op>,
    first_vacant: u32,
    pub completions: Completions,
    /// May also hold operations that were since collected by id.
    listed: Fifo<u64>,
    /// How many operations that notify by the list have not been collected.
    listed_count: usize,
    /// Whether one has been listed since this was last taken.
    has_listed_news: bool,
    /// The library's own operations that have ended.
    endings: ByProtocol<u32>,
    /// How many those are, which every round looks at.
    library_endings: usize,
    /// Differs between endpoints, so that one's ids mean nothing to another.
    first_generation: u32,
    pub(super) stats: Arc<Stats>,
}

impl Ops {
    pub(super) fn new(stats: Arc<Stats>, first_generation: u32) -> Self {
        Self {
            table: Vec::new(),
            first_vacant: NO_SLOT,
            completions: Completions::default(),
            listed: Fifo::default(),
            listed_count: 0,
            has_listed_news: false,
            endings: ByProtocol::default(),
            library_endings: 0,
            first_generation: first_generation | 1,
            stats,
        }
    }

    /// The operation's buffer owns nothing, and must be set.
    #[inline(always)]
    pub(super) fn begin(&mut self, stage: Stage, status: Status, owner: Owner) -> u32 {
        self.begin_as(if stage == Stage::Posted { Activity::Receive } else { Activity::Send }, stage, status, owner)
    }

    /// As [`begin`](Self::begin), for what `nearwire top` is to show as neither a send nor a receive.
    #[inline(always)]
    pub(super) fn begin_as(&mut self, activity: Activity, stage: Stage, status: Status, owner: Owner) -> u32 {
        let slot = self.vacant_slot();
        self.stats.operation_began(slot, activity, status.peer.index, status.tag);
        self.occupy(slot, activity, stage, status, owner);
        slot
    }

    #[inline(always)]
    fn vacant_slot(&mut self) -> u32 {
        if self.first_vacant == NO_SLOT { self.grow() } else { self.first_vacant }
    }

    #[inline(always)]
    fn occupy(&mut self, slot: u32, activity: Activity, stage: Stage, status: Status, owner: Owner) {
        let op = &mut self.table[slot as usize];
        self.first_vacant = op.tenancy.next_vacant;
        (op.stage, op.status, op.manner, op.activity) = (stage, status, Manner::Plain, activity);
        (op.notify, op.context, op.label) = (owner.notify, owner.context, 0);
        self.listed_count += usize::from(owner.notify == Notify::List);
    }

    /// An operation that could not be started, for an owner that takes its errors as endings.
    #[cold]
    pub fn fail_at_start(&mut self, activity: Activity, error: Error, buffer: Buffer, owner: Owner) -> OpId {
        let slot = self.begin_as(activity, Stage::Queued, Status::NONE, owner);
        self[slot].buffer = buffer;
        let id = self.id(slot);
        self.fail(slot, error);
        id
    }

    /// An operation that has succeeded already, for an owner that wants an ending all the same.
    #[inline(always)]
    pub fn succeed_at_start(&mut self, status: Status, owner: Owner) -> OpId {
        if !matches!(owner.notify, Notify::Keep | Notify::List) {
            let slot = self.begin(Stage::Leaving, status, owner);
            let id = self.id(slot);
            self.finish(slot, status);
            return id;
        }
        // It is never pending, so the statistics need not hear of it.
        let slot = self.vacant_slot();
        self.occupy(slot, Activity::Send, Stage::Finished, status, owner);
        let id = self.id(slot);
        if owner.notify == Notify::List {
            self.list(id);
        }
        id
    }

    /// As [`succeed_at_start`](Self::succeed_at_start), for an owner that is to get this vector back.
    #[inline(always)]
    pub fn succeed_at_start_with(&mut self, status: Status, owner: Owner, bytes: Vec<u8>) -> OpId {
        let id = self.succeed_at_start(status, owner);
        self[id.0 as u32].buffer.own(bytes);
        id
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.table.push(Op {
            tenancy: Tenancy { generation: self.first_generation, next_vacant: NO_SLOT },
            stage: Stage::Vacant,
            notify: Notify::Never,
            manner: Manner::Plain,
            is_tracked: false,
            activity: Activity::Send,
            is_revocable: false,
            context: 0,
            buffer: Buffer::default(),
            status: Status::NONE,
            moved: 0,
            goal: 0,
            scanned: 0,
            checksum: 0,
            label: 0,
            remote: Rts::default(),
            error: None,
        });
        self.table.len() as u32 - 1
    }

    #[inline]
    pub(super) fn id(&self, slot: u32) -> OpId {
        OpId(self[slot].tenancy.id(slot))
    }

    /// The slot of an operation that has not been collected.
    #[inline]
    pub(super) fn find(&self, id: OpId) -> Option<u32> {
        let op = self.table.get(id.0 as u32 as usize)?;
        (op.tenancy.generation == (id.0 >> 32) as u32 && op.stage != Stage::Vacant).then_some(id.0 as u32)
    }

    /// False if no operation, however long ago it ended, can have had this id.
    pub(super) fn is_in_range(&self, id: OpId) -> bool {
        (id.0 as u32 as usize) < self.table.len()
    }

    /// The slots of operations that have not ended and pass `test`.
    pub(super) fn pending(&self, test: impl Fn(&Op) -> bool) -> Vec<u32> {
        let is_pending = |op: &Op| !matches!(op.stage, Stage::Vacant | Stage::Finished);
        (0..self.table.len() as u32).filter(|&slot| is_pending(&self[slot]) && test(&self[slot])).collect()
    }

    pub(super) fn succeed(&mut self, slot: u32) {
        self.finish(slot, self[slot].status);
    }

    #[cold]
    pub(super) fn fail(&mut self, slot: u32, error: Error) {
        self[slot].error = None;
        match self[slot].notify {
            Notify::Queue => self.completions.explain_next(error),
            Notify::Never => {}
            _ => self[slot].error = Some(error),
        }
        self.finish(slot, Status::NONE);
    }

    /// The send keeps its buffer until [`finish_failing`](Self::finish_failing), or another ending.
    pub(super) fn begin_failing(&mut self, slot: u32, error: Error) {
        (self[slot].stage, self[slot].error) = (Stage::Failing, Some(error));
    }

    pub(super) fn finish_failing(&mut self, slot: u32) -> Option<Error> {
        self[slot].error.take()
    }

    #[inline(always)]
    pub(super) fn finish(&mut self, slot: u32, status: Status) {
        self.stats.operation_ended(slot);
        let op = &mut self.table[slot as usize];
        if op.notify == Notify::Queue {
            self.completions.push(Ending { context: op.context, label: op.label, id: op.tenancy.id(slot), status });
            return self.vacate(slot);
        }
        (op.stage, op.status) = (Stage::Finished, status);
        if op.notify != Notify::Keep {
            self.list_or_forget(slot);
        }
    }

    #[inline(never)]
    fn list_or_forget(&mut self, slot: u32) {
        let notify = self[slot].notify;
        match notify.protocol() {
            Some(protocol) => {
                self.endings[protocol as usize].push_back(slot);
                self.library_endings += 1;
            }
            None if notify == Notify::Never => self.vacate(slot),
            None => self.list(self.id(slot)),
        }
    }

    #[inline(always)]
    fn list(&mut self, id: OpId) {
        if self.listed.len() > 2 * self.table.len() {
            self.sweep_list();
        }
        self.listed.push(id.0);
        self.has_listed_news = true;
    }

    #[cold]
    fn sweep_list(&mut self) {
        for _ in 0..self.listed.len() {
            let id = self.listed.pop().copied().filter(|&id| self.find(OpId(id)).is_some());
            id.into_iter().for_each(|id| self.listed.push(id));
        }
    }

    #[inline(always)]
    fn vacate(&mut self, slot: u32) {
        self.table[slot as usize].vacate(slot, &mut self.first_vacant);
    }

    #[inline]
    pub fn is_pending(&self, id: OpId) -> bool {
        self.find(id).is_some_and(|slot| self[slot].stage != Stage::Finished)
    }

    /// How the owner of an operation that has not been collected learns of its ending.
    #[inline]
    pub fn notify_of(&self, id: OpId) -> Option<Notify> {
        self.find(id).map(|slot| self[slot].notify)
    }

    #[inline(always)]
    pub fn set_label(&mut self, id: OpId, label: u64) {
        match self.find(id) {
            Some(slot) => self[slot].label = label,
            None => self.completions.set_label(id, label),
        }
    }

    /// The id, the context and the label of each pending operation that will have a completion.
    pub fn awaiting_completion(&self) -> impl Iterator<Item = (OpId, u64, u64)> {
        let slots = self.pending(|op| op.notify == Notify::Queue).into_iter();
        slots.map(|slot| (self.id(slot), self[slot].context, self[slot].label))
    }

    /// The word that comes back with the operation's ending.
    pub fn set_context(&mut self, id: OpId, context: u64) {
        if let Some(slot) = self.find(id) {
            self[slot].context = context;
        }
    }

    /// Has a kept operation notify by the list instead, unless it has ended.
    pub(super) fn list_when_ended(&mut self, id: OpId) {
        if let Some(slot) = self.find(id).filter(|_| self.is_pending(id)) {
            self[slot].notify = Notify::List;
            self.listed_count += 1;
        }
    }

    /// Nobody will collect this operation. Gives its outcome if it has ended, unless it is in a list of the library's.
    pub fn disown(&mut self, id: OpId) -> Option<Outcome> {
        let slot = self.find(id)?;
        let notify = self[slot].notify;
        if self.is_pending(id) {
            self[slot].notify = Notify::Never;
            self.listed_count -= usize::from(notify == Notify::List);
        }
        if notify.protocol().is_some() { None } else { self.collect(id) }
    }

    pub fn has_failed(&self, id: OpId) -> bool {
        self.find(id).is_some_and(|slot| self[slot].error.is_some())
    }

    pub fn was_cancelled(&self, id: OpId) -> bool {
        self.find(id)
            .and_then(|slot| self[slot].error.as_ref())
            .is_some_and(|error| error.kind() == ErrorKind::Cancelled)
    }

    /// Hands over a kept operation that has ended.
    #[inline(always)]
    pub fn collect(&mut self, id: OpId) -> Option<Outcome> {
        let slot = self.find(id).filter(|&slot| self[slot].stage == Stage::Finished)?;
        let buffer = std::mem::take(&mut self[slot].buffer);
        Some(Outcome { result: self.collect_result(id)?, buffer })
    }

    /// As [`collect`](Self::collect), for an owner that does not want the buffer.
    #[inline(always)]
    pub fn collect_result(&mut self, id: OpId) -> Option<Result<Status>> {
        self.collect_completion(id).map(|completion| completion.result)
    }

    /// As [`collect_result`](Self::collect_result), with the context.
    #[inline(always)]
    pub fn collect_completion(&mut self, id: OpId) -> Option<Completion> {
        self.ended(id).map(Ended::collect)
    }

    /// A kept or listed operation, if it has ended.
    #[inline(always)]
    pub fn ended(&mut self, id: OpId) -> Option<Ended<'_>> {
        let slot = self.find(id).filter(|&slot| self[slot].stage == Stage::Finished)?;
        if self[slot].notify == Notify::List {
            self.listed_count -= 1;
            // Or a sweep of the list would have to fetch the operation again.
            if !self.listed.pop_if(|&first| first == id.0) {
                self.listed.pop_last_if(|&last| last == id.0);
            }
        }
        Some(Ended { op: &mut self.table[slot as usize], first_vacant: &mut self.first_vacant, id })
    }

    /// As [`ended`](Self::ended), for the [oldest that is listed](Self::oldest_listed).
    #[inline(always)]
    pub fn oldest_ended(&mut self) -> Option<Ended<'_>> {
        let (id, slot) = loop {
            let id = OpId(*self.listed.pop()?);
            if let Some(slot) = self.find(id) {
                break (id, slot);
            }
        };
        self.listed_count -= 1;
        Some(Ended { op: &mut self.table[slot as usize], first_vacant: &mut self.first_vacant, id })
    }

    #[inline]
    pub fn listed_count(&self) -> usize {
        self.listed_count
    }

    pub fn take_listed_news(&mut self) -> bool {
        std::mem::take(&mut self.has_listed_news)
    }

    /// The listed operation that ended first, of those not yet collected.
    #[inline(always)]
    pub fn oldest_listed(&mut self) -> Option<OpId> {
        while self.find(OpId(*self.listed.first()?)).is_none() {
            self.listed.pop();
        }
        self.listed.first().copied().map(OpId)
    }

    /// Takes that operation off the list, and gives it with its context. It must still be collected by its id.
    #[cfg(feature = "tokio")]
    pub fn unlist_oldest(&mut self) -> Option<(OpId, u64)> {
        let id = self.oldest_listed()?;
        self.listed.pop();
        Some((id, self[id.0 as u32].context))
    }

    #[inline]
    pub fn has_ending_for_library(&self) -> bool {
        self.library_endings != 0
    }

    #[inline]
    pub fn has_ending_for(&self, protocol: Protocol) -> bool {
        !self.endings[protocol as usize].is_empty()
    }

    /// Collects the protocol's operation that ended first, with its id and its context.
    pub fn next_ending(&mut self, protocol: Protocol) -> Option<(OpId, u64, Outcome)> {
        let slot = self.endings[protocol as usize].pop_front()?;
        self.library_endings -= 1;
        let (id, context) = (self.id(slot), self[slot].context);
        Some((id, context, self.collect(id)?))
    }
}

impl Index<u32> for Ops {
    type Output = Op;

    #[inline]
    fn index(&self, slot: u32) -> &Op {
        &self.table[slot as usize]
    }
}

impl IndexMut<u32> for Ops {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut Op {
        &mut self.table[slot as usize]
    }
}
