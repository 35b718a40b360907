//! The life of a peer: known, dialled, linked, ended, forgotten.

use std::{
    collections::{HashMap, VecDeque},
    net::Shutdown,
    sync::Arc,
    time::Instant,
};

use super::{Endpoint, Event, close::out_of_reach, resolve::resolve};
use crate::{
    Address, Error, ErrorKind, Peer, PeerId, Result, Route, RouteKind,
    address::Identity,
    connect::{Caller, Command, Established, Report, Target, evidence::explain_death, liveness::explain_loss},
    link::{Fault, Link, Loopback},
    log::{log, printable},
    proto::Terms,
    sys::{cgroup::Memory, limits},
};

/// This many ended peers are remembered, so that a late receive still learns how they ended.
const ENDINGS_KEPT: usize = 4096;
/// The protocol's and the board's.
const OWN_HANDLES: usize = 2;

#[derive(Default)]
pub(super) struct Directory {
    by_identity: HashMap<Identity, u32>,
    /// Of peers that have not been dialled.
    addresses: HashMap<u32, Address>,
    ended: VecDeque<u32>,
    /// Dials by `host:port` that somebody waits for, with their outcomes.
    tickets: HashMap<u64, Option<Result<Peer>>>,
    last_ticket: u64,
}

/// A `host:port` that has been looked up, which may block.
pub(super) struct Dial(Target);

impl Dial {
    pub fn resolve(host_and_port: &str) -> Result<Self> {
        let text = printable(host_and_port.trim());
        Ok(Self(Target::HostAndPort(text.clone(), resolve(&text)?)))
    }
}

pub(super) fn late_dial(host_and_port: &str) -> Error {
    Error::new(ErrorKind::TimedOut, format!("the deadline passed while connecting to {}", printable(host_and_port)))
}

impl Endpoint {
    /// The peer at this address. It connects on first use, a receive from it included.
    ///
    /// An address gives the same peer each time, unless that could not be reached: then it gives a new one, to try again.
    pub fn connect(&mut self, address: &Address) -> Result<Peer> {
        self.check_not_inherited()?;
        let is_worth_retrying = |peer: &Peer| {
            let is_final = |ending: &Error| matches!(ending.kind(), ErrorKind::Closed | ErrorKind::Died);
            peer.ending().is_some_and(|ending| !is_final(ending)) && peer.0.traffic.messages_held.get() == 0
        };
        if let Some(peer) = self.find(address.identity()).filter(|peer| !is_worth_retrying(peer)) {
            return Ok(peer.clone());
        }
        let index = self.add_peer(address.identity());
        self.links[index].undialled = true;
        self.directory.addresses.insert(index, address.clone());
        Ok(self.proto.peer(index).clone())
    }

    /// Connects to the endpoint that listens at `host:port`, with the [job key](crate::Config::key).
    ///
    /// Only the listener can say who it is, so this waits for it, up to the [time-out](crate::Config::timeout) if it has
    /// not started yet. A server that has been restarted is a new peer.
    pub fn connect_to(&mut self, host_and_port: &str) -> Result<Peer> {
        self.forever().connect_to(host_and_port)
    }

    /// Connects to the peer now rather than on first use, and gives the route.
    pub fn establish(&mut self, peer: impl Into<PeerId>) -> Result<Route> {
        self.forever().establish(peer)
    }

    /// The peer with this id. `None` if it is another endpoint's, or ended long ago with no handle kept.
    pub fn peer(&self, id: PeerId) -> Option<Peer> {
        self.proto.knows(id).then(|| self.proto.peer(id.index).clone())
    }

    /// Every peer that the endpoint knows, those that ended lately included.
    pub fn peers(&self) -> Vec<Peer> {
        (0..self.links.count()).map(|index| self.proto.peer(index).clone()).collect()
    }

    pub(super) fn dial_and_wait(&mut self, host_and_port: &str, deadline: Option<Instant>) -> Result<Peer> {
        let ticket = self.start_dial(Dial::resolve(host_and_port)?)?;
        self.wait_until(deadline, |endpoint| endpoint.has_dialled(ticket));
        self.finish_dial(ticket).unwrap_or_else(|| Err(late_dial(host_and_port)))
    }

    pub(super) fn has_dialled(&self, ticket: u64) -> bool {
        matches!(self.directory.tickets.get(&ticket), Some(Some(_)))
    }

    /// Forgets the ticket, and gives its outcome if it has one.
    pub(super) fn finish_dial(&mut self, ticket: u64) -> Option<Result<Peer>> {
        self.directory.tickets.remove(&ticket).flatten()
    }

    pub(super) fn start_dial(&mut self, Dial(target): Dial) -> Result<u64> {
        self.check_not_inherited()?;
        self.directory.last_ticket += 1;
        let ticket = self.directory.last_ticket;
        self.directory.tickets.insert(ticket, None);
        self.common.commands.post(Command::Dial(Caller::Ticket(ticket), target));
        Ok(ticket)
    }

    fn find(&self, identity: Identity) -> Option<&Peer> {
        self.directory.by_identity.get(&identity).map(|&index| self.proto.peer(index))
    }

    fn add_peer(&mut self, identity: Identity) -> u32 {
        let index = self.forget_an_ended_peer().unwrap_or_else(|| {
            self.links.add_slot();
            self.links.count() - 1
        });
        let peer = Peer::new(PeerId::fresh(index as usize), identity);
        self.common.board.peers().insert(index, peer.clone());
        self.directory.by_identity.insert(identity, index);
        self.proto.add_peer(peer);
        index
    }

    fn forget_an_ended_peer(&mut self) -> Option<u32> {
        if self.directory.ended.len() <= ENDINGS_KEPT {
            return None;
        }
        let index = self.directory.ended.pop_front()?;
        let record = &self.proto.peer(index).0;
        if Arc::strong_count(record) > OWN_HANDLES || record.traffic.messages_held.get() > 0 {
            self.directory.ended.push_back(index);
            return None;
        }
        if self.directory.by_identity.get(&record.identity) == Some(&index) {
            self.directory.by_identity.remove(&record.identity);
        }
        Some(index)
    }

    /// The first use of a peer.
    #[cold]
    pub(super) fn dial(&mut self, index: u32) {
        self.links[index].undialled = false;
        let Some(address) = self.directory.addresses.remove(&index) else { return };
        if address.identity() == self.common.identity {
            return self.link_to_self(index);
        }
        let caller = Caller::Peer(self.proto.peer(index).id());
        self.common.commands.post(Command::Dial(caller, Target::Address(address)));
    }

    fn link_to_self(&mut self, index: u32) {
        match Loopback::new().map(Link::Loopback) {
            Ok(link) => {
                let (sizes, grant) = (link.sizes(), self.common.budget.first_grant());
                let (eager_limit, data_limit, checksum) = (sizes.eager, sizes.data_frame, self.common.config.checksum);
                let terms = Terms {
                    eager_limit,
                    data_limit,
                    checksum,
                    may_send: grant,
                    may_receive: grant,
                    ..Terms::default()
                };
                let route = Route {
                    kind: RouteKind::Loopback,
                    detail: "the peer is this endpoint".into(),
                    refusals: Vec::new(),
                };
                let record = &self.proto.peer(index).0;
                let _ = (record.profile.set(self.common.profile.clone()), record.route.set(route));
                self.proto.connected(index, terms);
                let _ = self.links.attach(index, link, None);
            }
            Err(error) => self.end(index, system_error("cannot have a link to itself", &error)),
        }
    }

    /// True if there were any.
    pub(super) fn read_reports(&mut self) -> bool {
        let reports = self.common.reports.collect();
        let any = !reports.is_empty();
        self.moves = self.moves.wrapping_add(any.into());
        for report in reports {
            match report {
                Report::Linked(established) => self.adopt(*established),
                Report::Dialled(Caller::Peer(peer), Err(error)) => self.dial_failed(peer, error),
                Report::Dialled(Caller::Peer(_), Ok(_)) => {}
                Report::Dialled(Caller::Ticket(ticket), outcome) => {
                    let outcome = outcome.and_then(|identity| self.peer_found_by_dial(identity));
                    self.directory.tickets.entry(ticket).and_modify(|waiting| *waiting = Some(outcome));
                }
                Report::OwnMemory(Memory { limit, used }) => {
                    let linked = (0..self.links.count()).filter(|&index| self.links[index].socket.is_some());
                    linked.for_each(|index| self.proto.report_memory(index, used, limit));
                }
                Report::RegionDropped { owner, key } => self.region_handle_dropped(owner, key),
                Report::HungUp(identity) => drop(self.linked_index(identity).map(|index| self.serve_ready(index))),
                Report::Unreachable(identity, error) => self.take_what_arrived_and_end(identity, error),
            }
        }
        any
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

    fn peer_found_by_dial(&mut self, identity: Identity) -> Result<Peer> {
        match self.find(identity) {
            Some(peer) => Ok(peer.clone()),
            None => self.connect(&self.address().clone()),
        }
    }

    fn dial_failed(&mut self, peer: PeerId, error: Error) {
        if self.proto.knows(peer) && !self.links.is_linked(peer.index) && self.proto.peer(peer.index).ending().is_none()
        {
            self.finish_peer(peer.index, error.concerning(peer));
        }
    }

    fn adopt(&mut self, Established { identity, profile, route, terms, link, socket, witness }: Established) {
        let known = self.find(identity).filter(|peer| peer.ending().is_none()).map(|peer| peer.id().index);
        let index = known.unwrap_or_else(|| self.add_peer(identity));
        let peer = self.proto.peer(index).clone();
        let _ = (peer.0.profile.set(profile), peer.0.route.set(route));
        self.directory.addresses.remove(&index);
        self.proto.connected(index, terms);
        self.links[index].witness = witness;
        self.events.push(Event::Arrived(peer));
        if let Err(error) = self.links.attach(index, link, Some(socket)) {
            self.end(index, system_error("was dropped, as its socket cannot be watched", &error));
        }
    }

    /// Ends a peer whose link has failed. Returns true, as that counts as progress.
    #[cold]
    pub(super) fn lose(&mut self, index: u32, fault: Fault) -> bool {
        self.proto.confirm(&self.links[index].link, index);
        let ending = match fault {
            Fault::Ended(error) => error,
            Fault::Lost(_) if self.has_parted_from(index) => out_of_reach(),
            Fault::Lost(cause) => explain_loss(cause).unwrap_or_else(|| {
                let (slot, (used, limit)) = (&self.links[index], self.proto.reported_memory(index));
                let reported = (limit > 0).then_some(Memory { limit, used });
                explain_death(slot.witness.as_deref(), slot.socket.as_deref(), reported)
            }),
        };
        self.end(index, ending);
        true
    }

    /// `ending` is worded to follow the peer's name.
    pub(super) fn end(&mut self, index: u32, ending: Error) {
        let peer = self.proto.peer(index);
        if peer.ending().is_none() {
            self.finish_peer(index, ending.said_of(peer).concerning(peer.id()));
        }
    }

    fn finish_peer(&mut self, index: u32, ending: Error) {
        let peer = self.proto.peer(index).clone();
        self.note_last_transfers(index);
        if let Some(socket) = self.links.detach(index) {
            // The background thread may hold the socket a little longer, and the peer should not have to wait.
            let _ = socket.shutdown(Shutdown::Both);
            if !self.closed {
                self.common.commands.post(Command::Release(peer.0.identity));
            }
        }
        self.directory.addresses.remove(&index);
        self.directory.ended.push_back(index);
        self.proto.end_peer(index, ending.clone());
        self.part_from_regions(index);
        match ending.kind() {
            ErrorKind::Closed => log!(DEBUG, "{ending}"),
            _ => {
                log!(WARN, "{ending}");
                self.common.board.peer_failed(&ending);
            }
        }
        self.events.push(Event::Ended(peer));
    }
}

fn system_error(what: &str, error: &std::io::Error) -> Error {
    Error::new(ErrorKind::System, format!("{what}: {}", limits::explain(error))).caused_by(error)
}
