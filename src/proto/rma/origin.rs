//! This endpoint's accesses to one peer, which take effect in order.
//!
//! A mapping, a NIC and messages know nothing of each other. So an access that takes another path than the one before
//! it waits until that one has taken effect.

use std::{collections::VecDeque, sync::Arc};

use foldhash::{HashMap, HashSet};

use super::{
    Context, Host, Opening, Path, Role, Target, WINDOW, WORTH_WAITING, Work,
    opened::{Found, OpenedRegions, OpensUnderWay, Releases},
    operation::{RmaOperation, Summary},
};
use crate::{
    Access, Error, Status, View,
    buffer::Buffer,
    log::log,
    memory::{Denial, Need},
    proto::{OpId, Outcome, Tagged},
    wire::{
        Interruption,
        rma::{Description, verdict_of},
    },
};

/// The most opens that are under way with a local peer. The kernel allows a user only so many descriptors in flight.
const LOCAL_OPENS: usize = 32;

#[derive(Default)]
pub(super) struct OriginQueue {
    operations: VecDeque<RmaOperation>,
    /// How many of the operations have been started.
    started: usize,
    /// The number of the first operation.
    first: u32,
    /// The number of each operation that has outlasted the call which began it.
    numbers: HashMap<OpId, u32>,
    /// Of the operations that have not been started, how many write, and how many have been cancelled.
    unstarted_writes: usize,
    unstarted_voids: usize,
    /// If the NIC has what has been started, whether it writes.
    nic_writes: Option<bool>,
    transferred: u64,
    /// Whether the quota ran out with more to start.
    is_cut_short: bool,
    /// The first failure of an access whose caller's operation had already ended.
    pub unreported: Option<Error>,
    pub opens: OpensUnderWay,
    /// The key that is being fetched. The open that waits for it is the next to start, unless it has been cancelled.
    fetching: Option<u64>,
    /// The keys of the opens in the queue that an access has asked for. `None` until there has been one.
    opens_for_accesses: Option<HashSet<u64>>,
}

impl OriginQueue {
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    pub fn push(&mut self, target: Target, work: Work, buffer: Buffer, id: Option<OpId>) {
        self.unstarted_writes += usize::from(work.writes());
        self.operations.push_back(RmaOperation::new(target, work, buffer, id));
    }

    /// Opens the region ahead of an access to it. It stays open until its owner closes it.
    pub fn open_for_access(&mut self, Target { peer, key, .. }: Target) {
        if self.opens_for_accesses.get_or_insert_default().insert(key) {
            let opening = Opening::new(peer, key, Box::new(()));
            self.push(opening.start, Work::Open(opening), Buffer::default(), None);
        }
    }

    pub fn would_wait_for_nic(&self, is_write_for_nic: bool) -> bool {
        let is_nic_busy = self.started > 0 && self.nic_writes.is_some();
        self.started < self.operations.len() || (is_nic_busy && !(is_write_for_nic && self.nic_writes == Some(true)))
    }

    /// Releases wait their turn, and so leave only after the NIC has finished with the region.
    pub fn release(&mut self, releases: Option<Releases>) {
        let Some(Releases(target, count)) = releases else { return };
        (0..count).for_each(|_| self.push(target, Work::Release, Buffer::default(), None));
    }

    pub fn note_transfers(&mut self, host: &impl Host, index: u32) {
        self.transferred = host.transferred(index).unwrap_or(self.transferred);
    }

    /// Has the transfers that a broken link left undone wait for their turn again. A new link counts from 0.
    pub fn rewind(&mut self, tagged: &Tagged, Interruption { done, written, unknown }: Interruption) {
        let mut first_undone = None;
        for (place, operation) in self.operations.range_mut(..self.started).enumerate() {
            match std::mem::take(&mut operation.transfer) {
                transfer if transfer <= done => {}
                transfer if transfer <= unknown => operation.fail_in_doubt(tagged),
                transfer => {
                    operation.written += if transfer == done + 1 { written } else { 0 };
                    first_undone.get_or_insert(place);
                }
            }
        }
        for operation in self.operations.range(first_undone.unwrap_or(self.started)..self.started) {
            self.unstarted_writes += usize::from(operation.work.writes());
            self.unstarted_voids += usize::from(operation.is_void());
        }
        (self.started, self.transferred) = (first_undone.unwrap_or(self.started), 0);
    }

    /// Whether there is work that no message will announce.
    pub fn needs_polling(&self) -> bool {
        self.is_cut_short || self.is_front_copying() || (self.started > 0 && self.nic_writes.is_some())
    }

    fn is_front_copying(&self) -> bool {
        self.operations.front().is_some_and(|operation| operation.copying.is_some())
    }

    /// Ends the accesses that have taken effect, and starts those that can go. True if anything moved.
    pub fn advance(&mut self, cx: &mut Context<'_, impl Host>, opened: &OpenedRegions, index: u32) -> bool {
        self.note_transfers(cx.host, index);
        self.is_cut_short = false;
        let mut moved = false;
        while self.advance_front(cx, index) || self.start_next(cx, opened, index) {
            moved = true;
        }
        let number = self.first.wrapping_add(self.operations.len() as u32).wrapping_sub(1);
        if let Some(RmaOperation { id: Some(id), indexed_as: indexed_as @ None, .. }) = self.operations.back_mut() {
            self.numbers.insert(*indexed_as.insert(*id), number);
        }
        moved
    }

    fn advance_front(&mut self, cx: &mut Context<'_, impl Host>, index: u32) -> bool {
        let Some(front) = self.operations.front_mut().filter(|_| self.started > 0) else { return false };
        if front.request.is_some() || front.answer.is_some() {
            return false;
        }
        if front.copying.is_some() {
            let may_copy = cx.has_quota();
            if may_copy {
                front.copy_some(cx);
            }
            return may_copy;
        }
        if front.transfer > self.transferred {
            let Some(ending) = cx.ending(index) else { return false };
            front.failure = Some(ending.clone());
        }
        let failure = front.failure.take();
        match (front.id, &front.work) {
            (Some(_), Work::Flush) => front.end(cx.tagged, self.unreported.take().or(failure)),
            (Some(_), _) => front.end(cx.tagged, failure),
            (None, work) if work.writes() => self.unreported = self.unreported.take().or(failure),
            (None, _) => {}
        }
        if let Some(id) = front.indexed_as {
            self.numbers.remove(&id);
        }
        if front.is_counted_open {
            self.opens.remove(front.target.key);
        }
        if let (Work::Open(_), Some(keys)) = (&front.work, &mut self.opens_for_accesses) {
            keys.remove(&front.target.key);
        }
        self.operations.pop_front();
        (self.started, self.first) = (self.started - 1, self.first.wrapping_add(1));
        true
    }

    fn start_next(&mut self, cx: &mut Context<'_, impl Host>, opened: &OpenedRegions, index: u32) -> bool {
        let (is_alone, is_behind_copy) = (self.started == 0, self.is_front_copying());
        let Some(operation) = self.operations.get_mut(self.started) else { return false };
        if is_alone {
            self.nic_writes = None;
        }
        let (writes, is_void) = (operation.work.writes(), operation.is_void());
        if let Some(ending) = cx.ending(index) {
            operation.failure = Some(ending.clone());
        } else if is_behind_copy || self.started >= WINDOW {
            return false;
        } else if !cx.has_quota() {
            self.is_cut_short = true;
            return false;
        } else {
            let mut has_nic = cx.host.transferred(index).is_some();
            // A program that has opened nothing does not expect its short accesses to wait for the owner's answers.
            if let Some(keys) = self.opens_for_accesses.as_ref().filter(|_| !is_alone && self.nic_writes.is_none()) {
                if operation.len >= WORTH_WAITING && keys.contains(&operation.target.key) {
                    return false;
                }
                has_nic &= operation.len >= WORTH_WAITING;
            }
            match plan_for(operation, opened, has_nic, self.opens_for_accesses.is_none()) {
                Plan::Decided(verdict) => verdict.unwrap_or_else(|denial| operation.deny(cx.tagged, denial)),
                // `advance_front` does the copying.
                Plan::Mapping(view) if is_alone => operation.copying = Some((view.clone(), 0)),
                Plan::Nic { address, key } if is_alone || self.nic_writes == Some(writes) => {
                    self.nic_writes = Some(writes);
                    operation.give_to_nic(cx, address, key);
                }
                // Closing has cancelled the receives for earlier answers, and a new one would match those.
                Plan::Messages if cx.tagged.is_closing() && !matches!(operation.work, Work::Release) => {
                    operation.failure = Some(Error::cancelled());
                }
                Plan::Messages if self.nic_writes.is_none() => {
                    if matches!(operation.work, Work::Open(_)) {
                        if !cx.host.is_connected(index) || self.fetching.is_some() {
                            return false;
                        }
                        // Behind an open by message, it has to wait for the owner's program in any case.
                        let may_fetch = cx.tagged.hands_out_regions(index) && self.opens.count == 0;
                        if may_fetch && !std::mem::replace(&mut operation.was_fetched, true) {
                            self.opens.add(*self.fetching.insert(operation.target.key));
                            cx.host.fetch(index, operation.target.key);
                            return false;
                        }
                        if self.opens.count >= LOCAL_OPENS && cx.host.is_local(index) {
                            return false;
                        }
                        self.opens.add(operation.target.key);
                        operation.is_counted_open = true;
                    }
                    let number = self.first.wrapping_add(self.started as u32);
                    operation.send_request(cx, Role::Origin(number).owner(index));
                }
                _ => return false,
            }
        }
        self.started += 1;
        self.unstarted_writes -= usize::from(writes);
        self.unstarted_voids -= usize::from(is_void);
        true
    }

    /// The request or the answer of the operation with this number has ended.
    pub fn resume(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        opened: &mut OpenedRegions,
        number: u32,
        id: OpId,
        Outcome { result, buffer }: Outcome,
    ) {
        let place = number.wrapping_sub(self.first) as usize;
        let Some(operation) = self.operations.get_mut(place) else { return };
        if operation.request == Some(id) {
            return operation.request_ended(cx.tagged, result.map(drop), buffer);
        }
        if operation.answer.take_if(|&mut answer| answer == id).is_none() {
            return;
        }
        let (room, mut description) = (buffer.len(), Vec::new());
        match operation.work {
            Work::Get | Work::Atomic { .. } => operation.buffer = buffer,
            _ => description = buffer.into_vec(),
        }
        let Status { tag, len, .. } = match result {
            Ok(status) => status,
            Err(error) => {
                operation.failure.get_or_insert(error);
                return;
            }
        };
        let verdict = match (verdict_of(tag), &operation.work) {
            (Ok(()), Work::Open(opening)) => {
                let opening = opening.clone();
                self.finish_opening(cx, opened, &opening, &description[..len])
            }
            (Ok(()), _) if len != room => Err(Denial::Unsupported),
            (verdict, _) => verdict,
        };
        verdict.unwrap_or_else(|denial| self.operations[place].deny(cx.tagged, denial));
    }

    fn finish_opening(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        opened: &mut OpenedRegions,
        opening: &Arc<Opening>,
        description: &[u8],
    ) -> Result<(), Denial> {
        let (description, index) =
            (Description::decode(description).ok_or(Denial::Unsupported)?, opening.start.peer.index);
        let owner = cx.tagged.peer(index).to_string();
        let path = cx.host.import(index, &owner, &description).unwrap_or_else(Path::Messages);
        self.open_by(cx, opened, opening, &description, path)
    }

    /// If the region has been closed meanwhile, a message finds that out again.
    pub fn fetched(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        opened: &mut OpenedRegions,
        region: Option<(Description, Arc<View>)>,
    ) {
        let Some(key) = self.fetching.take() else { return };
        if let Some(RmaOperation { work: Work::Open(opening), was_fetched: true, .. }) =
            self.operations.get(self.started)
            && let Some((description, view)) = region
        {
            let _ = self.open_by(cx, opened, &opening.clone(), &description, Path::Mapped(view));
        }
        self.opens.remove(key);
    }

    fn open_by(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        opened: &mut OpenedRegions,
        opening: &Arc<Opening>,
        Description { serial, len, access, .. }: &Description,
        path: Path,
    ) -> Result<(), Denial> {
        let Target { peer, key, .. } = opening.start;
        if self.opens.is_revoked(key, *serial) {
            self.release(Some(Releases(Target::new(peer, key, *serial), 1)));
            return Err(Denial::NoSuchKey);
        }
        if let Path::Messages(why) = &path {
            log!(INFO, "messages serve a region, as {why}");
        }
        let found = opening.found.get_or_init(|| Found { serial: *serial, len: *len, access: *access, path });
        if cx.ending(peer.index).is_none() {
            self.release(opened.add(opening, found.clone()));
        }
        Ok(())
    }

    fn place_of(&self, id: OpId) -> Option<usize> {
        let place = self.numbers.get(&id)?.wrapping_sub(self.first) as usize;
        (self.operations[place].id == Some(id)).then_some(place)
    }

    pub fn cancel(&mut self, tagged: &mut Tagged, id: OpId) {
        let Some(place) = self.place_of(id) else { return };
        let operation = &mut self.operations[place];
        if operation.written > 0 {
            return;
        }
        if place < self.started {
            return operation.withdraw(tagged);
        }
        operation.end(tagged, Some(Error::cancelled()));
        self.numbers.remove(&id);
        self.unstarted_writes -= usize::from(operation.work.writes());
        (operation.work, operation.indexed_as) = (Work::Flush, None);
        self.unstarted_voids += 1;
        // Closing one gap would move every later operation, so gaps are closed once they are the most part.
        if 2 * self.unstarted_voids > self.operations.len() - self.started {
            self.close_gaps();
        }
    }

    fn close_gaps(&mut self) {
        for operation in self.operations.split_off(self.started).into_iter().filter(|it| !it.is_void()) {
            let number = self.first.wrapping_add(self.operations.len() as u32);
            self.numbers.extend(operation.indexed_as.map(|id| (id, number)));
            self.operations.push_back(operation);
        }
        self.unstarted_voids = 0;
    }

    pub fn stop_copying(&mut self, ending: Option<&Error>) {
        if let Some(front) = self.operations.front_mut().filter(|front| front.copying.is_some()) {
            (front.copying, front.failure) = (None, ending.cloned());
        }
    }

    pub fn is_copying(&self, id: OpId) -> bool {
        self.is_front_copying() && self.operations[0].id == Some(id)
    }

    pub fn summary(&self, tagged: &Tagged, id: OpId) -> Option<Summary> {
        self.place_of(id).map(|place| self.operations[place].summary(tagged))
    }

    pub fn have_writes_set_out(&self) -> bool {
        let is_copying_in = self.is_front_copying() && self.operations[0].work.writes();
        self.unstarted_writes == 0 && !is_copying_in && (self.started == 0 || self.nic_writes != Some(true))
    }
}

/// How one access is carried out.
enum Plan<'a> {
    /// It needs only its turn: it is a flush, is empty, has been fetched, or has been denied here.
    Decided(Result<(), Denial>),
    Mapping(&'a Arc<View>),
    Nic {
        address: u64,
        key: u32,
    },
    Messages,
}

/// Unless the program `has_handle`, the key may stand for a later region by now. Then only the NIC's accesses are judged
/// here, as the notices have been taken in for those.
fn plan_for<'a>(operation: &RmaOperation, opened: &'a OpenedRegions, has_nic: bool, has_handle: bool) -> Plan<'a> {
    let found = opened.get(operation.target).filter(|found| has_handle || !matches!(found.path, Path::Messages(_)));
    let (Some(need), Some(found)) = (operation.need(), found) else {
        return match &operation.work {
            Work::Flush => Plan::Decided(Ok(())),
            Work::Open(opening) if opening.found.get().is_some() => Plan::Decided(Ok(())),
            _ => Plan::Messages,
        };
    };
    // The owner alone can judge an alignment in memory that it has exposed.
    let verdict = Need { alignment: 1, ..need }.check(found.len, found.access == Access::ReadWrite);
    match (&found.path, &operation.work) {
        _ if verdict.is_err() || need.len == 0 => Plan::Decided(verdict),
        (Path::Mapped(view), _) => Plan::Mapping(view),
        (&Path::Nic { address, key }, Work::Put(_) | Work::Get) if has_nic => Plan::Nic { address, key },
        _ => Plan::Messages,
    }
}
