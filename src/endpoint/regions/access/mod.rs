//! This endpoint's accesses to peers' regions, from the call to their ending.
//!
//! Those to one peer take effect in order. A mapping, a card and messages know nothing of each other, so an access
//! that takes another path than the one before it waits until that has landed.

mod ending;
mod paths;

use std::{collections::VecDeque, sync::Arc};

use super::{
    Errand, Target, Until,
    handles::{Opening, Way},
};
use crate::{
    Endpoint, Error, Result, Status, Tag, View,
    buffer::Buffer,
    memory::{Denial, Need, Update},
    proto::{OpId, Owner},
    transport::{AnyLink, verbs::Transfer},
};

/// The operation's buffer is a put's source, or the place for what a get or an atomic fetches.
pub(crate) enum Work {
    Put(Until),
    Get,
    Atomic { update: Update, arguments: Vec<u8>, until: Until },
    Flush,
    Open(Arc<Opening>),
    Release,
}

enum Path {
    Mapped(Arc<View>),
    Card {
        address: u64,
        key: u32,
        writes: bool,
    },
    Messages,
    /// It needs nothing but its turn: it is a flush, or has been denied here.
    Nowhere(Result<(), Denial>),
}

struct Flight {
    target: Target,
    work: Work,
    /// The bytes of the region that it covers.
    len: usize,
    /// The caller's operation, until that has ended.
    operation: Option<OpId>,
    request: Option<OpId>,
    answer: Option<OpId>,
    /// It has landed when the card has done this many transfers.
    transfer: u64,
    failure: Option<Error>,
}

/// The accesses to one peer.
#[derive(Default)]
pub(super) struct Line {
    flights: VecDeque<Flight>,
    /// How many of the flights have set out.
    launched: usize,
    /// The number of the first flight.
    first: u32,
    /// If the card has what has set out, whether it writes.
    card_writes: Option<bool>,
    pub transferred: u64,
    /// The first failure of an access whose operation had already ended.
    unreported: Option<Error>,
    /// Serial numbers that were revoked while they were being opened.
    pub revoked: Vec<u64>,
}

impl Line {
    pub fn add(&mut self, target: Target, work: Work, operation: Option<(OpId, usize)>) {
        let (operation, len) = operation.unzip();
        let len = len.unwrap_or(0);
        self.flights.push_back(Flight {
            target,
            work,
            len,
            operation,
            request: None,
            answer: None,
            transfer: 0,
            failure: None,
        });
    }

    pub fn is_opening(&self, key: u64) -> bool {
        self.flights.iter().any(|flight| matches!(flight.work, Work::Open(_)) && flight.target.key == key)
    }

    fn may_take(&self, path: &Path) -> bool {
        self.launched == 0
            || match *path {
                Path::Mapped(_) => false,
                Path::Card { writes, .. } => self.card_writes == Some(writes),
                Path::Messages => self.card_writes.is_none(),
                Path::Nowhere(_) => true,
            }
    }
}

impl Flight {
    fn need(&self) -> Option<Need> {
        match &self.work {
            Work::Put(_) => Some(Need::bytes(self.target.offset, self.len, true)),
            Work::Get => Some(Need::bytes(self.target.offset, self.len, false)),
            Work::Atomic { update, arguments, .. } => Some(update.need(self.target.offset, arguments.len())),
            Work::Flush | Work::Open(_) | Work::Release => None,
        }
    }

    fn ends_locally(&self) -> bool {
        matches!(self.work, Work::Put(Until::Local) | Work::Atomic { until: Until::Local, .. })
    }

    fn describe(&self) -> String {
        let verb = match self.work {
            Work::Put(_) => "a put",
            Work::Get => "a get",
            Work::Atomic { .. } => "an atomic",
            Work::Flush => return "a flush".into(),
            Work::Open(_) | Work::Release => return "the opening of a region".into(),
        };
        format!("{verb} of {} bytes at offset {}", self.len, self.target.offset)
    }
}

impl Endpoint {
    /// `buffer` is in one part.
    pub(crate) fn begin_access(
        &mut self,
        target: Target,
        work: Work,
        buffer: Buffer,
        owner: Owner,
    ) -> Result<OpId, (Error, Buffer)> {
        if let Err(error) = self.use_peer(target.peer).and_then(|()| self.hear_of_revocations(target)) {
            return Err((error, buffer));
        }
        let len = match &work {
            Work::Atomic { update, arguments, .. } => update.target_len(arguments.len()),
            _ => buffer.len(),
        };
        let status = Status { peer: target.peer, tag: Tag::new(target.offset), len };
        let id = self.proto.ops.begin_access(status, buffer, owner);
        self.regions.lines.entry(target.peer.index).or_default().add(target, work, Some((id, len)));
        self.advance_line(target.peer.index);
        Ok(id)
    }

    /// Nothing else would tell a program that only uses a mapping that the region has been closed, or its owner is gone.
    fn hear_of_revocations(&mut self, target: Target) -> Result<()> {
        let opened = self.regions.opened.get(&(target.peer.index, target.key));
        if opened.is_some_and(|opened| !matches!(opened.found.way, Way::Messages(_))) {
            self.catch_up_with(target.peer.index);
        }
        self.use_peer(target.peer)
    }

    /// Ends the flights that have landed and launches those that can go. True if there were any.
    pub(super) fn advance_line(&mut self, index: u32) -> bool {
        let Some(line) = self.regions.lines.get_mut(&index) else { return false };
        let mut line = std::mem::take(line);
        if let AnyLink::Rdma(link) = &self.links[index].link {
            line.transferred = link.transferred();
        }
        let mut moved = false;
        while self.land_first(index, &mut line) || self.launch_next(index, &mut line) {
            moved = true;
        }
        if line.launched > 0 && line.card_writes.is_some() && !self.regions.on_cards.contains(&index) {
            self.regions.on_cards.push(index);
        }
        if line.flights.is_empty() {
            line.revoked.clear();
        }
        if self.proto.peer(index).ending().is_some() && line.flights.is_empty() {
            self.regions.lines.remove(&index);
        } else {
            self.regions.lines.insert(index, line);
        }
        moved
    }

    fn land_first(&mut self, index: u32, line: &mut Line) -> bool {
        let ending = self.proto.peer(index).ending();
        let has_landed = |flight: &Flight| {
            flight.request.is_none()
                && flight.answer.is_none()
                && (flight.transfer <= line.transferred || ending.is_some())
        };
        if line.launched == 0 || !has_landed(&line.flights[0]) {
            return false;
        }
        let Some(flight) = line.flights.pop_front() else { return false };
        (line.launched, line.first) = (line.launched - 1, line.first.wrapping_add(1));
        let failure = flight.failure.or_else(|| ending.filter(|_| flight.transfer > line.transferred).cloned());
        match (flight.operation, flight.work) {
            (Some(id), Work::Flush) => self.proto.ops.end_access(id, line.unreported.take().or(failure)),
            (Some(id), _) => self.proto.ops.end_access(id, failure),
            (None, Work::Put(_) | Work::Atomic { .. }) => line.unreported = line.unreported.take().or(failure),
            (None, _) => {}
        }
        true
    }

    fn launch_next(&mut self, index: u32, line: &mut Line) -> bool {
        let Some(path) = line.flights.get(line.launched).map(|flight| self.path_of(flight)) else { return false };
        if !line.may_take(&path) {
            return false;
        }
        let errand = Errand::Accessing { peer: index, flight: line.first.wrapping_add(line.launched as u32) };
        let flight = &mut line.flights[line.launched];
        if line.launched == 0 {
            line.card_writes = None;
        }
        line.launched += 1;
        let verdict = match path {
            _ if self.proto.peer(index).ending().is_some() => {
                flight.failure = self.proto.peer(index).ending().cloned();
                Ok(())
            }
            Path::Mapped(view) => self.access_mapping(flight, &view),
            Path::Card { address, key, writes } => {
                line.card_writes = Some(writes);
                self.give_to_card(flight, Transfer { address, key, writes });
                Ok(())
            }
            Path::Messages => {
                self.send_request(flight, errand.owner());
                Ok(())
            }
            Path::Nowhere(verdict) => verdict,
        };
        self.note_verdict(flight, verdict);
        true
    }
}
