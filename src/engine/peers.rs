//! The life of a peer: known, dialled, linked, ended, forgotten. It is the engine's side of the connection manager.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use super::{
    datapath::{Datapath, Notice},
    events::{Event, Events},
    platform::System,
    resolve::Dial,
};
use crate::{
    Address, Error, ErrorKind, Peer, PeerId, Result, Route, RouteKind,
    address::Identity,
    connect::{Callee, Caller, Command, Common, Established, Manager, Report},
    log::{log, printable},
    proto::{Terms, rpc::Reply},
    sys::{cgroup::Memory, fork, limits::system_error},
    transport::{AnyLink, LONGEST_REASON, Loopback},
};

/// This many ended peers are remembered, so that a late receive still learns how they ended.
const ENDINGS_KEPT: usize = 4096;
/// The protocol's and the stats'.
const OWN_HANDLES: usize = 2;

type Path = Datapath<System>;

pub(super) struct Peers {
    common: Arc<Common>,
    manager: Manager,
    has_manager_stopped: bool,
    by_identity: HashMap<Identity, u32>,
    /// By index, the address of each peer that has been neither dialled nor linked.
    undialled: Vec<Option<Box<Address>>>,
    ended: VecDeque<u32>,
    /// Dials by `host:port` that somebody waits for, with their outcomes.
    tickets: HashMap<u64, Option<Result<Peer>>>,
    last_ticket: u64,
    pub events: Events,
    /// Set by the alarm that the engine has asked for.
    pub has_alarm_rung: bool,
}

/// Knowing and dialling.
impl Peers {
    pub fn new(manager: Manager) -> Self {
        Self {
            common: manager.common.clone(),
            manager,
            has_manager_stopped: false,
            by_identity: HashMap::new(),
            undialled: Vec::new(),
            ended: VecDeque::new(),
            tickets: HashMap::new(),
            last_ticket: 0,
            events: Events::default(),
            has_alarm_rung: false,
        }
    }

    #[inline(always)]
    pub fn common(&self) -> &Arc<Common> {
        &self.common
    }

    pub fn address(&self) -> &Address {
        &self.manager.address
    }

    pub fn connect(&mut self, path: &mut Path, address: &Address) -> Peer {
        let is_worth_retrying = |peer: &Peer| {
            let is_final = |ending: &Error| matches!(ending.kind(), ErrorKind::Closed | ErrorKind::Died);
            peer.ending().is_some_and(|ending| !is_final(ending)) && peer.0.traffic.messages_held.get() == 0
        };
        if let Some(peer) = self.find(path, address.identity()).filter(|peer| !is_worth_retrying(peer)) {
            return peer.clone();
        }
        let index = self.add(path, address.identity());
        self.undialled[index as usize] = Some(Box::new(address.clone()));
        path.tagged.peer(index).clone()
    }

    fn find<'a>(&self, path: &'a Path, identity: Identity) -> Option<&'a Peer> {
        self.by_identity.get(&identity).map(|&index| path.tagged.peer(index))
    }

    fn add(&mut self, path: &mut Path, identity: Identity) -> u32 {
        let index = self.forget_an_ended_peer(path).unwrap_or_else(|| {
            self.undialled.push(None);
            path.tagged.peer_count()
        });
        let peer = Peer::new(PeerId::fresh(index as usize), identity);
        let _no_fork = fork::hold_off();
        self.common.stats.peers().insert(index, peer.clone());
        self.by_identity.insert(identity, index);
        path.add_peer(peer);
        index
    }

    fn forget_an_ended_peer(&mut self, path: &Path) -> Option<u32> {
        if self.ended.len() <= ENDINGS_KEPT {
            return None;
        }
        let index = self.ended.pop_front()?;
        let record = &path.tagged.peer(index).0;
        if Arc::strong_count(record) > OWN_HANDLES || record.traffic.messages_held.get() > 0 || path.has_rma_with(index)
        {
            self.ended.push_back(index);
            return None;
        }
        if self.by_identity.get(&record.identity) == Some(&index) {
            self.by_identity.remove(&record.identity);
        }
        Some(index)
    }

    /// Starts connecting if this is the peer's first use.
    #[inline(always)]
    pub fn dial_if_new(&mut self, path: &mut Path, index: u32) {
        if self.undialled[index as usize].is_some() {
            self.dial(path, index);
        }
    }

    #[cold]
    fn dial(&mut self, path: &mut Path, index: u32) {
        let Some(address) = self.undialled[index as usize].take() else { return };
        if address.identity() == self.common.identity {
            self.link_to_self(path, index);
        } else {
            let caller = Caller::Peer(path.tagged.peer(index).id());
            self.common.commands.post(Command::Dial(caller, Callee::Address(*address)));
        }
    }

    fn link_to_self(&mut self, path: &mut Path, index: u32) {
        let link = match Loopback::new() {
            Ok(link) => AnyLink::Loopback(link),
            Err(error) => return path.end(index, system_error("cannot have a link to itself", &error)),
        };
        let (sizes, grant) = (link.sizes(), self.common.budget.first_grant());
        let terms = Terms {
            eager_limit: sizes.eager,
            data_limit: sizes.data_frame,
            checksum: self.common.config.checksum,
            may_send: grant,
            may_receive: grant,
            reserved_credit: true,
            extended: true,
            ..Terms::default()
        };
        let detail = "the peer is this endpoint".into();
        let record = &path.tagged.peer(index).0;
        let _ = record.profile.set(self.common.profile.clone());
        let _ = record.route.set(Route { kind: RouteKind::Loopback, detail, refusals: Vec::new() });
        path.attach(index, link, terms);
    }

    /// Gives the ticket under which the outcome will be found.
    pub fn start_dial(&mut self, dial: Dial) -> u64 {
        self.last_ticket += 1;
        self.tickets.insert(self.last_ticket, None);
        self.common.commands.post(Command::Dial(Caller::Ticket(self.last_ticket), dial.into_callee()));
        self.last_ticket
    }

    pub fn has_dialled(&self, ticket: u64) -> bool {
        matches!(self.tickets.get(&ticket), Some(Some(_)))
    }

    /// Forgets the ticket, and gives its outcome if it has one.
    pub fn finish_dial(&mut self, ticket: u64) -> Option<Result<Peer>> {
        self.tickets.remove(&ticket).flatten()
    }

    /// Ends the peer, tells it why, and drops its messages. [`attend`](Self::attend) must follow.
    pub fn disconnect(&mut self, path: &mut Path, index: u32, reason: &str) {
        let cut = (0..=LONGEST_REASON).rfind(|&len| reason.is_char_boundary(len)).unwrap_or(0);
        let (peer, frames) = (path.tagged.peer(index).clone(), path.tagged.last_frames(index, &reason[..cut]));
        if !path.platform_mut().end_with_frames(index, frames) && peer.ending().is_none() {
            self.common.commands.post(Command::CancelDial(peer.0.identity));
        }
        let reason = printable(&reason[..cut]);
        let ending = Error::new(ErrorKind::Disconnected, format!("was disconnected by this endpoint: {reason}"));
        path.discard_from(index);
        path.abandon(index, ending.with_reason(&reason));
    }

    /// Stops listening and dialling. Handshakes that the other side may think complete are finished first.
    pub fn begin_stopping(&self, linger_until: Instant) {
        self.manager.begin_stop(linger_until);
    }

    /// Whether the connection manager has stopped. Its last links have then been adopted, and its thread joined.
    pub fn has_stopped(&self) -> bool {
        self.has_manager_stopped
    }
}

/// Hearing from the connection manager and from the datapath.
impl Peers {
    #[inline(always)]
    pub fn has_mail(&self) -> bool {
        self.common.reports.has_mail()
    }

    /// Acts on every report and notice. True if there was more than a doorbell.
    #[cold]
    pub fn attend(&mut self, path: &mut Path) -> bool {
        let (mut moved, mut has_rung) = (false, self.has_mail());
        loop {
            // Endings first, so that a peer's events stay in order when it connects again.
            while let Some(notice) = path.next_notice() {
                match notice {
                    Notice::Mail => has_rung = true,
                    Notice::Ended { index, .. } => {
                        self.note_ending(path, index);
                        moved = true;
                    }
                }
            }
            if !std::mem::take(&mut has_rung) {
                return moved;
            }
            for report in self.common.reports.collect() {
                self.act_on(path, report);
                moved = true;
            }
        }
    }

    fn act_on(&mut self, path: &mut Path, report: Report) {
        let is_linked = |path: &Path, index: u32| path.capabilities(index).is_connected;
        let linked = |identity| self.by_identity.get(&identity).copied().filter(|&index| is_linked(path, index));
        match report {
            Report::Linked(established) => self.adopt(path, *established),
            Report::Dialled(Caller::Peer(peer), Err(error))
                if path.tagged.knows(peer) && !is_linked(path, peer.index) =>
            {
                path.end_with(peer.index, error);
            }
            Report::Dialled(Caller::Peer(_), _) => {}
            Report::Dialled(Caller::Ticket(ticket), outcome) => {
                // A listener that is not known is this endpoint itself.
                let outcome = outcome.map(|identity| match self.find(path, identity) {
                    Some(peer) => peer.clone(),
                    None => self.connect(path, &self.address().clone()),
                });
                self.tickets.entry(ticket).and_modify(|waiting| *waiting = Some(outcome));
            }
            Report::HungUp(identity) => drop(linked(identity).map(|index| path.serve_ready(index))),
            Report::Unreachable(identity, error) => {
                if let Some(index) = linked(identity) {
                    // What has arrived can still be received.
                    while path.serve_ready(index) {}
                    path.end(index, error);
                }
            }
            Report::OwnMemory(Memory { limit, used }) => {
                for index in 0..path.tagged.peer_count() {
                    if path.capabilities(index).has_descriptor {
                        path.tagged.report_memory(index, used, limit);
                    }
                }
            }
            Report::RegionDropped { owner: None, key } => path.with_rma(|rma, cx| rma.close_region(cx, key)),
            Report::RegionDropped { owner: Some(peer), key } if path.tagged.knows(peer) => {
                path.with_rma(|rma, cx| rma.release_dropped(cx, peer, key));
            }
            Report::RegionDropped { .. } => {}
            Report::BackedOff { peer } => path.with_rma(|rma, cx| rma.retry_open(cx, peer)),
            Report::CallDropped { client, number } => {
                let _ = path.reply(client, number, Reply::none("its program dropped the call"));
            }
            Report::Alarm => self.has_alarm_rung = true,
            Report::Stopped => {
                self.manager.stop();
                self.has_manager_stopped = true;
            }
        }
    }

    fn adopt(&mut self, path: &mut Path, established: Established) {
        let Established { identity, profile, route, terms, link, socket, remote, process } = established;
        let known = self.find(path, identity).filter(|peer| peer.ending().is_none()).map(|peer| peer.id().index);
        let index = known.unwrap_or_else(|| self.add(path, identity));
        let peer = path.tagged.peer(index).clone();
        let _ = (peer.0.profile.set(profile), peer.0.route.set(route), remote.map(|at| peer.0.ip.set(at.ip())));
        self.undialled[index as usize] = None;
        self.events.push(Event::Arrived(peer));
        let watched = path.platform_mut().watch(index, identity, &link, socket, process);
        path.attach(index, link, terms);
        if let Err(error) = watched {
            path.end(index, system_error("was dropped, as its socket cannot be watched", &error));
        }
    }

    fn note_ending(&mut self, path: &Path, index: u32) {
        let peer = path.tagged.peer(index);
        self.undialled[index as usize] = None;
        self.ended.push_back(index);
        match peer.ending() {
            Some(ending) if ending.kind() == ErrorKind::Disconnected => log!(INFO, "{ending}"),
            Some(ending) if ending.kind() != ErrorKind::Closed => {
                log!(WARN, "{ending}");
                let _no_fork = fork::hold_off();
                self.common.stats.peer_failed(ending);
            }
            ending => drop(ending.inspect(|ending| log!(DEBUG, "{ending}"))),
        }
        self.events.push(Event::Ended(peer.clone()));
    }
}
