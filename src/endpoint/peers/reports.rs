//! What the background thread has to tell: links, failed dials and losses.

use crate::{
    Endpoint, Error, Event, Peer, PeerId, Result,
    address::Identity,
    connect::{Caller, Established, Report},
    sys::{cgroup::Memory, limits::system_error},
};

impl Endpoint {
    /// True if there were any.
    pub(in crate::endpoint) fn read_reports(&mut self) -> bool {
        let reports = self.common.reports.collect();
        let any = !reports.is_empty();
        self.moves = self.moves.wrapping_add(any.into());
        for report in reports {
            match report {
                Report::Linked(established) => self.adopt(*established),
                Report::Dialled(Caller::Peer(peer), Err(error)) => self.dial_failed(peer, error),
                Report::Dialled(Caller::Peer(_), Ok(_)) | Report::Stopped => {}
                Report::Dialled(Caller::Ticket(ticket), outcome) => {
                    let outcome = outcome.and_then(|identity| self.peer_found_by_dial(identity));
                    self.directory.tickets.entry(ticket).and_modify(|waiting| *waiting = Some(outcome));
                }
                Report::OwnMemory(Memory { limit, used }) => {
                    let linked = (0..self.links.count()).filter(|&index| self.links[index].socket.is_some());
                    linked.for_each(|index| self.proto.report_memory(index, used, limit));
                }
                Report::RegionDropped { owner, key } => self.region_handle_dropped(owner, key),
                Report::BackedOff { peer } => self.retry_open(peer),
                Report::HungUp(identity) => drop(self.linked_index(identity).map(|index| self.serve_ready(index))),
                Report::Unreachable(identity, error) => self.take_what_arrived_and_end(identity, error),
            }
        }
        any
    }

    fn adopt(&mut self, Established { identity, profile, route, terms, link, socket, process }: Established) {
        let known = self.find(identity).filter(|peer| peer.ending().is_none()).map(|peer| peer.id().index);
        let index = known.unwrap_or_else(|| self.add_peer(identity));
        let peer = self.proto.peer(index).clone();
        let _ = (peer.0.profile.set(profile), peer.0.route.set(route));
        self.directory.addresses.remove(&index);
        self.proto.connected(index, terms);
        self.links[index].witness = process;
        self.events.push(Event::Arrived(peer));
        if let Err(error) = self.links.attach(index, link, Some(socket)) {
            self.end(index, system_error("was dropped, as its socket cannot be watched", &error));
        }
    }

    fn dial_failed(&mut self, peer: PeerId, error: Error) {
        if self.proto.knows(peer) && !self.links.is_linked(peer.index) && self.proto.peer(peer.index).ending().is_none()
        {
            self.finish_peer(peer.index, error.concerning(peer));
        }
    }

    fn peer_found_by_dial(&mut self, identity: Identity) -> Result<Peer> {
        match self.find(identity) {
            Some(peer) => Ok(peer.clone()),
            None => self.connect(&self.address().clone()),
        }
    }

    fn linked_index(&self, identity: Identity) -> Option<u32> {
        self.directory.by_identity.get(&identity).copied().filter(|&index| self.links.is_linked(index))
    }

    fn take_what_arrived_and_end(&mut self, identity: Identity, error: Error) {
        let Some(index) = self.linked_index(identity) else { return };
        while self.serve_ready(index) {}
        if self.links.is_linked(index) {
            self.end(index, error);
        }
    }
}
