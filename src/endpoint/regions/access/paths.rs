//! How an access whose turn has come is carried out: on a mapping, by the card, or by messages.

use super::{Flight, Path, Work};
use crate::{
    Access, Endpoint, Error, ErrorKind, Status, Target, View,
    buffer::Buffer,
    endpoint::regions::{
        handles::Way,
        request::{ANSWER, Description, RegionRequest, Verb, verdict_of},
    },
    memory::{Denial, Need},
    proto::{Destination, OpId, Outcome, Owner},
    transport::{AnyLink, verbs::Transfer},
};

impl Endpoint {
    pub(super) fn path_of(&self, flight: &Flight) -> Path {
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

    pub(super) fn access_mapping(&mut self, flight: &mut Flight, view: &View) -> Result<(), Denial> {
        let (mut buffer, offset) = (self.borrow_buffer(flight), flight.target.offset);
        match &mut flight.work {
            Work::Put(_) => view.put(offset, buffer.span_at(0, usize::MAX)),
            Work::Atomic { update, arguments, .. } => {
                view.update(offset, *update, arguments).map(|()| buffer.write(0, arguments[..flight.len].into()))
            }
            _ => view.get(offset, buffer.room_at(0, usize::MAX)),
        }
    }

    pub(super) fn give_to_card(&mut self, flight: &mut Flight, transfer: Transfer) {
        let (index, buffer) = (flight.target.peer.index, self.borrow_buffer(flight));
        self.links.heat(index);
        self.proto.mark_pending(index);
        if let AnyLink::Rdma(link) = &mut self.links[index].link {
            flight.transfer = link.transfer(transfer, buffer);
        }
    }

    pub(super) fn send_request(&mut self, flight: &mut Flight, owner: Owner) {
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
        flight.request =
            self.send_for_regions(peer.index, RegionRequest { verb, key, offset }.to_tag(), payload, owner);
        self.end_if_sent(flight);
    }

    fn end_if_sent(&mut self, flight: &mut Flight) {
        if flight.ends_locally() && flight.request.is_none() && flight.failure.is_none() {
            flight.operation.take().inspect(|&id| self.proto.ops.end_access(id, None));
        }
    }

    /// A flight's request or answer has ended.
    pub(in crate::endpoint::regions) fn resume_access(&mut self, index: u32, number: u32, id: OpId, outcome: Outcome) {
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

    pub(super) fn note_verdict(&self, flight: &mut Flight, verdict: Result<(), Denial>) {
        if let Err(denial) = verdict {
            let peer = self.proto.peer(flight.target.peer.index);
            let message = format!("{} at {peer} is denied: {denial}", flight.describe());
            flight.failure = Some(Error::new(ErrorKind::Denied, message).concerning(peer.id()));
        }
    }
}
