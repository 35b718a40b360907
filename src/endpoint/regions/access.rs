//! This endpoint's accesses to peers' regions, from the call to their ending.
//!
//! Those to one peer take effect in order. A mapping, a card and messages know nothing of each other, so an access
//! that takes another path than the one before it waits until that has landed.

use std::{collections::VecDeque, sync::Arc};

use super::{
    Errand, Target, Until,
    handles::{Opening, Way},
    request::{ANSWER, Description, Request, Verb, verdict_of},
};
use crate::{
    Access, Endpoint, Error, ErrorKind, Result, Status, Tag, View,
    buffer::Buffer,
    link::{Link, verbs::Transfer},
    proto::{Destination, OpId, Outcome, Owner},
    region::{Denial, Need, Update},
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
        if let Link::Rdma(link) = &self.links[index].link {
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

    fn path_of(&self, flight: &Flight) -> Path {
        let Target { peer, key, offset } = flight.target;
        let (Some(need), Some(opened)) = (flight.need(), self.regions.opened.get(&(peer.index, key))) else {
            return if matches!(flight.work, Work::Flush) { Path::Nowhere(Ok(())) } else { Path::Messages };
        };
        // The owner alone can judge an alignment in memory that it has exposed.
        let verdict = Need { alignment: 1, ..need }.check(opened.found.len, opened.found.access == Access::ReadWrite);
        match (&opened.found.way, &flight.work) {
            _ if verdict.is_err() || need.len == 0 => Path::Nowhere(verdict),
            (Way::Mapped(view), _) => Path::Mapped(view.clone()),
            (&Way::Card { address, key }, Work::Put(_) | Work::Get) => {
                Path::Card { address: address.wrapping_add(offset), key, writes: need.writes }
            }
            _ => Path::Messages,
        }
    }

    /// The buffer of the flight's operation, for another operation or the card to use.
    fn borrow_buffer(&self, flight: &Flight) -> Buffer {
        let bytes =
            flight.operation.and_then(|id| self.proto.ops.buffer_of(id)).map(|buffer| buffer.span_at(0, usize::MAX));
        // SAFETY: the operation ends only once its request, its answer and the card have finished with the buffer.
        bytes.map_or_else(Buffer::default, |bytes| unsafe { Buffer::lent(bytes.as_ptr(), bytes.len()) })
    }

    fn access_mapping(&mut self, flight: &mut Flight, view: &View) -> Result<(), Denial> {
        let (mut buffer, offset) = (self.borrow_buffer(flight), flight.target.offset);
        match &mut flight.work {
            Work::Put(_) => view.put(offset, buffer.span_at(0, usize::MAX)),
            Work::Atomic { update, arguments, .. } => {
                view.update(offset, *update, arguments).map(|()| buffer.write(0, arguments[..flight.len].into()))
            }
            _ => view.get(offset, buffer.room_at(0, usize::MAX)),
        }
    }

    fn give_to_card(&mut self, flight: &mut Flight, transfer: Transfer) {
        let (index, buffer) = (flight.target.peer.index, self.borrow_buffer(flight));
        self.links.heat(index);
        self.proto.stir(index);
        if let Link::Rdma(link) = &mut self.links[index].link {
            flight.transfer = link.transfer(transfer, buffer);
        }
    }

    fn send_request(&mut self, flight: &mut Flight, owner: Owner) {
        let (Target { peer, key, offset }, own) = (flight.target, self.borrow_buffer(flight));
        let (verb, payload, answer) = match &mut flight.work {
            Work::Put(_) => (Verb::Put, own, Some(Buffer::default())),
            Work::Get => (Verb::Get, (flight.len as u64).to_le_bytes().to_vec().into(), Some(own)),
            Work::Atomic { update, arguments, .. } => {
                (Verb::Atomic { update: *update, fetches: own.len() > 0 }, std::mem::take(arguments).into(), Some(own))
            }
            Work::Open(_) => (Verb::Open, Buffer::default(), Some(vec![0; Description::ROOM].into())),
            Work::Release | Work::Flush => (Verb::Release, Buffer::default(), None),
        };
        flight.answer =
            answer.map(|into| self.begin_receive(Some(peer), ANSWER.into(), Destination::Buffer(into), owner));
        flight.request = self.send_for_regions(peer.index, Request { verb, key, offset }.to_tag(), payload, owner);
        self.end_if_sent(flight);
    }

    fn end_if_sent(&mut self, flight: &mut Flight) {
        if flight.ends_locally() && flight.request.is_none() && flight.failure.is_none() {
            flight.operation.take().inspect(|&id| self.proto.ops.end_access(id, None));
        }
    }

    fn note_verdict(&self, flight: &mut Flight, verdict: Result<(), Denial>) {
        if let Err(denial) = verdict {
            let peer = self.proto.peer(flight.target.peer.index);
            let message = format!("{} at {peer} is denied: {denial}", flight.describe());
            flight.failure = Some(Error::new(ErrorKind::Denied, message).concerning(peer.id()));
        }
    }

    /// A flight's request or answer has ended.
    pub(super) fn resume_access(&mut self, index: u32, number: u32, id: OpId, outcome: Outcome) {
        let Some(line) = self.regions.lines.get_mut(&index) else { return };
        let place = number.wrapping_sub(line.first) as usize;
        let Some(slot) = line.flights.get_mut(place) else { return };
        let mut flight =
            Flight { work: std::mem::replace(&mut slot.work, Work::Flush), failure: slot.failure.take(), ..*slot };
        let is_answer = flight.answer.take_if(|&mut answer| answer == id).is_some();
        flight.request.take_if(|&mut request| request == id);
        match outcome.result {
            Ok(status) if is_answer => self.take_answer(&mut flight, status, outcome.buffer),
            Ok(_) => self.end_if_sent(&mut flight),
            Err(error) => drop(flight.failure.get_or_insert(error)),
        }
        if let Some(line) = self.regions.lines.get_mut(&index) {
            line.flights[place] = flight;
        }
        self.advance_line(index);
    }

    fn take_answer(&mut self, flight: &mut Flight, status: Status, buffer: Buffer) {
        let verdict = verdict_of(status.tag).and_then(|()| match &flight.work {
            Work::Open(opening) => {
                let description = Description::decode(&buffer.into_vec()[..status.len]).ok_or(Denial::Unsupported)?;
                self.description_arrived(opening, description)
            }
            _ if status.len == buffer.len() => Ok(()),
            _ => Err(Denial::Unsupported),
        });
        self.note_verdict(flight, verdict);
    }

    /// An access can be withdrawn until it sets out. One that changes nothing can be, until its answer has matched.
    pub(in crate::endpoint) fn cancel_access(&mut self, index: u32, id: OpId) {
        let Some(line) = self.regions.lines.get_mut(&index) else { return };
        let Some(place) = line.flights.iter().position(|flight| flight.operation == Some(id)) else { return };
        let flight = &mut line.flights[place];
        let is_withdrawn = match flight.work {
            _ if place >= line.launched => line.flights.remove(place).is_some(),
            _ if flight.request.is_some_and(|request| self.proto.is_queued(request)) => {
                [flight.request, flight.answer].into_iter().flatten().for_each(|part| self.proto.cancel(part));
                (flight.work, flight.operation) = (Work::Flush, None);
                true
            }
            Work::Flush | Work::Open(_) => flight.operation.take().is_some(),
            Work::Get => {
                flight.answer.is_some_and(|answer| self.proto.take_back_buffer(answer))
                    && flight.operation.take().is_some()
            }
            _ => false,
        };
        if is_withdrawn {
            self.proto.ops.end_access(id, Some(Error::cancelled()));
            self.advance_line(index);
        }
    }

    pub(in crate::endpoint) fn describe_access(&self, index: u32, id: OpId) -> Option<String> {
        let flight = self.regions.lines.get(&index)?.flights.iter().find(|flight| flight.operation == Some(id))?;
        Some(format!("{} at {}, which serves it only while it is in a call", flight.describe(), self.proto.peer(index)))
    }

    /// Whether every access that changes something is with its link, or done.
    pub(in crate::endpoint) fn accesses_have_set_out(&self) -> bool {
        self.regions.lines.values().all(|line| {
            let mut waiting = line.flights.iter().skip(if line.card_writes.is_some() { 0 } else { line.launched });
            !waiting.any(|flight| matches!(flight.work, Work::Put(_) | Work::Atomic { .. }))
        })
    }

    /// Takes back the failure that a flush gave, when nobody was there to hear it.
    #[cfg(feature = "tokio")]
    pub(in crate::endpoint) fn restore_unreported_failure(&mut self, failure: Error) {
        let peer = failure.peer().filter(|&peer| self.proto.knows(peer));
        if let Some(line) = peer.and_then(|peer| self.regions.lines.get_mut(&peer.index)) {
            line.unreported = Some(failure);
        }
    }

    /// The failure of an access that no flush has reported.
    pub(in crate::endpoint) fn take_unreported_failure(&mut self) -> Option<Error> {
        self.regions.lines.values_mut().find_map(|line| line.unreported.take())
    }
}
