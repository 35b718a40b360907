//! The life of a peer: known, dialled, linked, ended, forgotten. It is the engine's side of the connection manager.

use std::{collections::HashMap, io, sync::Arc};

use super::{
    datapath::{Datapath, Notice, out_of_reach},
    dial::Dials,
    events::{Event, Events},
    retired::Retired,
    system::{Remote, System},
};
use crate::{
    Address, Error, ErrorKind, Peer, PeerId, Route, RouteKind,
    address::Identity,
    connect::{Callee, Caller, Command, Common, Established, LinkId, Manager, Place, Report, liveness::explain_reset},
    log::{log, printable},
    proto::{Terms, rpc::Reply},
    sys::{Moment, cgroup::Memory, fork, limits::system_error},
    tls::Credentials,
    transport::{AnyLink, Change, Loopback, ResumableLink},
    wire::LONGEST_REASON,
};

/// The protocol's and the stats'.
const OWN_HANDLES: usize = 2;

type Path = Datapath<System>;

pub(super) struct Peers {
    common: Arc<Common>,
    manager: Manager,
    has_manager_stopped: bool,
    has_drained: bool,
    by_identity: HashMap<Identity, u32>,
    /// By index, the address of each peer that has been neither dialled nor linked.
    undialled: Vec<Option<Box<Address>>>,
    /// By index, the peers that are tried again after a death, and that death. It stands if the dial is refused.
    deaths: HashMap<u32, Error>,
    retired: Retired,
    /// Whether the mailbox's doorbell has rung since the mail was collected.
    has_rung: bool,
    pub dials: Dials,
    pub events: Events,
    /// Set by the alarm that the engine has asked for.
    pub has_alarm_rung: bool,
    /// The peers that have connected or ended, and the dials that have an outcome, if a front end collects those.
    pub settled: Option<Vec<Caller>>,
}

/// Knowing and dialling.
impl Peers {
    pub fn new(manager: Manager) -> Self {
        Self {
            common: manager.common.clone(),
            dials: Dials::new(manager.common.clone()),
            manager,
            has_manager_stopped: false,
            has_drained: false,
            by_identity: HashMap::new(),
            undialled: Vec::new(),
            deaths: HashMap::new(),
            retired: Retired::default(),
            has_rung: false,
            events: Events::default(),
            has_alarm_rung: false,
            settled: None,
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
        let known = self.find(path, address.identity());
        if let Some(peer) = known.filter(|peer| !is_worth_retrying(peer)) {
            return peer.clone();
        }
        let death = known.and_then(Peer::ending).filter(|ending| ending.kind() == ErrorKind::Died).cloned();
        let index = self.add(path, address.identity());
        self.deaths.extend(death.map(|death| (index, death)));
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
        self.events.make_room_for(self.undialled.len() - self.retired.len());
        index
    }

    fn forget_an_ended_peer(&mut self, path: &Path) -> Option<u32> {
        let index = self.retired.take(|index| {
            let record = &path.tagged.peer(index).0;
            Arc::strong_count(record) > OWN_HANDLES
                || record.traffic.messages_held.get() > 0
                || record.traffic.calls_waiting.get() > 0
                || path.has_rma_with(index)
        })?;
        let record = &path.tagged.peer(index).0;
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
            long_data_limit: sizes.long_data_frame,
            checksum: self.common.config.checksum,
            may_send: grant,
            may_receive: grant,
            reserved_credit: true,
            extended: true,
            lends: true,
            allows_pull_only_of_users: true,
            pulls: true,
            ..Terms::default()
        };
        let detail = "the peer is this endpoint".into();
        let record = &path.tagged.peer(index).0;
        let _ = record.profile.set(self.common.profile.clone());
        let _ = record.route.set(Route::new(RouteKind::Loopback, detail, Vec::new()));
        let _ = self.common.tls.as_ref().and_then(Credentials::own_name).map(|name| record.certified_name.set(name));
        path.attach(index, link, terms);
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

    /// Starts no link with a new peer. Those that there are can still be resumed.
    pub fn drain(&self) {
        self.common.commands.post(Command::Drain);
    }

    /// Whether every link that [`drain`](Self::drain) has let through has been adopted.
    pub fn has_drained(&self) -> bool {
        self.has_drained || self.has_manager_stopped
    }

    /// Stops listening and dialling. Handshakes that the other side may think complete are finished first.
    pub fn begin_stopping(&self, linger_until: Moment) {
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
        let mut moved = false;
        self.has_rung |= self.has_mail();
        loop {
            moved |= self.take_notices(path);
            if !std::mem::take(&mut self.has_rung) {
                return moved | self.end_all_if_failed(path);
            }
            for report in self.common.reports.collect() {
                self.act_on(path, report);
                moved = true;
            }
        }
    }

    /// True if that has ended anything.
    fn end_all_if_failed(&mut self, path: &mut Path) -> bool {
        let Some(failure) = self.common.failure() else { return false };
        self.common.reports.flag();
        (0..path.tagged.peer_count()).for_each(|index| path.end_with(index, failure.clone()));
        path.tagged.fail_receives(failure) | self.take_notices(path)
    }

    /// True if a peer has ended.
    fn take_notices(&mut self, path: &mut Path) -> bool {
        let mut has_ended = false;
        while let Some(notice) = path.next_notice() {
            match notice {
                Notice::Mail => self.has_rung = true,
                Notice::Wanted { index } => self.dial_if_new(path, index),
                Notice::Ended { index } => {
                    self.note_ending(path, index);
                    has_ended = true;
                }
            }
        }
        has_ended
    }

    fn act_on(&mut self, path: &mut Path, report: Report) {
        let linked = |path: &Path, link: LinkId| {
            self.by_identity.get(&link.identity).copied().filter(|&index| path.platform().has_link(index, link))
        };
        match report {
            Report::Linked(link, established) => self.adopt(path, link, *established),
            Report::Dialled(Caller::Peer(peer), Err(error))
                if path.tagged.knows(peer) && path.tagged.peer(peer.index).route().is_none() =>
            {
                let death = self.deaths.remove(&peer.index).filter(|_| error.kind() == ErrorKind::Refused);
                path.end_with(peer.index, death.unwrap_or(error));
            }
            Report::Dialled(Caller::Peer(_), _) => {}
            Report::Dialled(Caller::Ticket(ticket), outcome) => {
                // A listener that is not known is this endpoint itself.
                let outcome = outcome.map(|identity| match self.find(path, identity) {
                    Some(peer) => peer.clone(),
                    None => self.connect(path, &self.address().clone()),
                });
                self.dials.settle(ticket, outcome);
                self.note_settled(Caller::Ticket(ticket));
            }
            Report::HungUp(link) => drop(linked(path, link).map(|index| path.serve_ready(index))),
            Report::Unreachable(link, error) => {
                if let Some(index) = linked(path, link) {
                    take_in_the_rest(path, index);
                    path.end(index, error);
                }
            }
            Report::Changed(link) => linked(path, link).into_iter().for_each(|index| follow_change(path, index)),
            Report::Lost(link, fault) => {
                if let Some(index) = linked(path, link) {
                    path.link(index).resumable().map(ResumableLink::give_up);
                    follow_change(path, index);
                    // It had everything before this side said goodbye.
                    path.lose(index, if path.tagged.has_said_bye(index) { out_of_reach().into() } else { fault });
                }
            }
            Report::Probed { peer, is_alive } if path.tagged.knows(peer) => {
                if let Some(death) = take_doubt(path, peer.index) {
                    path.end(peer.index, if is_alive { explain_reset() } else { death });
                }
            }
            Report::Probed { .. } => {}
            Report::OwnMemory(Memory { limit, used }) => {
                path.platform().linked().into_iter().for_each(|index| path.tagged.report_memory(index, used, limit));
            }
            Report::RegionDropped { key, openers } => self.close_region(path, key, &openers),
            Report::OpeningDropped { owner, key } if path.tagged.knows(owner) => {
                path.with_rma(|rma, cx| rma.release_dropped(cx, owner, key));
            }
            Report::Fetched { peer, region } if path.tagged.knows(peer) => {
                path.with_rma(|rma, cx| rma.fetched(cx, peer.index, region));
            }
            Report::OpeningDropped { .. } | Report::Fetched { .. } => {}
            Report::BackedOff { peer } => path.with_rma(|rma, cx| rma.retry_open(cx, peer)),
            Report::CallDropped { client, number } => {
                let _ = path.reply(client, number, Reply::none("its program dropped the call"));
            }
            Report::GroupDropped { slot } => path.with_collectives(|all, cx| all.drop_group(cx, slot)),
            Report::PoolChanged => path.tagged.withdraw_closed_files(),
            Report::Alarm => self.has_alarm_rung = true,
            Report::Drained => self.has_drained = true,
            Report::Stopped => {
                self.manager.stop();
                self.has_manager_stopped = true;
                path.platform_mut()
                    .doubts
                    .take()
                    .into_iter()
                    .flatten()
                    .for_each(|(index, death)| path.end(index, death));
            }
        }
    }

    /// `openers` have fetched the region, and their links have been adopted.
    pub fn close_region(&self, path: &mut Path, key: u64, openers: &[Identity]) {
        let openers = openers.iter().filter_map(|opener| self.by_identity.get(opener).copied());
        let linked = Vec::from_iter(openers.filter(|&index| path.capabilities(index).is_connected));
        path.with_rma(|rma, cx| rma.close_region(cx, key, &linked));
    }

    fn adopt(&mut self, path: &mut Path, id: LinkId, established: Established) {
        let Established { place, profile, route, certified_name, terms, mut link, socket, remote, process } =
            established;
        if let Some(index) = self.find(path, id.identity).filter(|old| old.route().is_some()).map(|old| old.id().index)
        {
            self.supersede(path, index);
        }
        let known = self.find(path, id.identity).filter(|peer| peer.ending().is_none()).map(|peer| peer.id().index);
        let index = known.unwrap_or_else(|| self.add(path, id.identity));
        let peer = path.tagged.peer(index).clone();
        // Before the route, by which another thread sees that the peer has connected.
        let _ = certified_name.map(|name| peer.0.certified_name.set(name));
        let _ = (peer.0.profile.set(profile), peer.0.route.set(route), remote.map(|at| peer.0.ip.set(at.ip())));
        let _ = peer.0.is_local.set(place == Place::Local);
        self.undialled[index as usize] = None;
        self.deaths.remove(&index);
        let watched =
            path.platform_mut().watch(&mut link, socket, Remote { peer: peer.id(), link: id, place, process });
        self.note_settled(Caller::Peer(peer.id()));
        self.events.push(Event::Arrived(peer));
        path.attach(index, link, terms);
        if let Err(error) = watched {
            path.end(index, unwatchable(&error));
        }
    }

    /// Ends a peer whose endpoint has a new link to this one, unless it has ended. Its event comes before the new one's.
    fn supersede(&mut self, path: &mut Path, index: u32) {
        take_in_the_rest(path, index);
        path.end(index, explain_reset());
        self.take_notices(path);
    }

    fn note_ending(&mut self, path: &mut Path, index: u32) {
        take_doubt(path, index);
        self.deaths.remove(&index);
        let peer = path.tagged.peer(index);
        self.undialled[index as usize] = None;
        self.retired.push(index);
        match peer.ending() {
            Some(ending) if ending.kind() == ErrorKind::Disconnected => log!(INFO, "{ending}"),
            Some(ending) if ending.kind() != ErrorKind::Closed => {
                log!(WARN, "{ending}");
                let _no_fork = fork::hold_off();
                self.common.stats.peer_failed(ending);
            }
            ending => drop(ending.inspect(|ending| log!(DEBUG, "{ending}"))),
        }
        self.note_settled(Caller::Peer(peer.id()));
        self.events.push(Event::Ended(peer.clone()));
    }

    fn note_settled(&mut self, caller: Caller) {
        self.settled.iter_mut().for_each(|settled| settled.push(caller));
    }
}

/// Whether dialling its address again may give a link.
fn is_worth_retrying(peer: &Peer) -> bool {
    match peer.ending().map(Error::kind) {
        None | Some(ErrorKind::Closed) => false,
        // From afar, a firewall that resets the probe too looks like a death. A program that learns the address late
        // must still find the messages that the peer left.
        Some(ErrorKind::Died) => peer.0.is_local.get() != Some(&true) && peer.0.traffic.messages_held.get() == 0,
        Some(_) => true,
    }
}

/// Takes up what the connection manager has made of a resumable link.
fn follow_change(path: &mut Path, index: u32) {
    let (peer, mut watched) = (path.tagged.peer(index).clone(), Ok(()));
    path.relink(index, |link, system| {
        let Change { link: new, news } = link.resumable()?.adopt()?;
        news.into_iter().for_each(|(count, route)| peer.0.note_resumed(count, route));
        let (socket, interruption) = new.unzip();
        watched = system.rewatch(index, link, socket);
        interruption
    });
    watched.unwrap_or_else(|error| path.end(index, unwatchable(&error)));
}

fn unwatchable(error: &io::Error) -> Error {
    system_error("was dropped, as its socket cannot be watched", error)
}

/// What has arrived on a link that is about to end can still be received, and may say why it ends.
fn take_in_the_rest(path: &mut Path, index: u32) {
    /// Far more than a link holds. The bound is for a peer that goes on sending.
    const MOST_READS: usize = 16 << 10;
    let _ = (0..MOST_READS).all(|_| path.serve_ready(index));
}

fn take_doubt(path: &mut Path, index: u32) -> Option<Error> {
    path.platform_mut().doubts.as_mut()?.remove(&index)
}
