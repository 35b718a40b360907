//! What a cancel, a deadline and a close need of the accesses under way.

use super::Work;
use crate::{Endpoint, Error, proto::OpId};

impl Endpoint {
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
