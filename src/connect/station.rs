//! The background thread: its state, and the tasks that last as long as it does.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Callee, Caller, Command, Common, Established, Report, accept,
    claims::{Claim, Claims},
    dial, evidence, inspection,
    listeners::Listeners,
    liveness,
    reactor::{Backoff, Reactor, TaskId},
};
use crate::{
    Address, Refusal,
    address::Identity,
    inspect::Responder,
    log::{first_time, log},
    sys::{
        Interest, Poller,
        cgroup::{self, Memory},
        host,
    },
    transport::{shm::LanePool, tcp::Flusher, verbs::Cards},
    wire::setup::Intro,
};

/// How long a closing endpoint lets accepted handshakes run on.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// Set-up waits this many times the time-out for a process whose kernel has accepted.
const PATIENCE: u32 = 10;

pub(super) struct Station {
    pub common: Arc<Common>,
    pub reactor: Reactor,
    pub local_address: Address,
    pub boot_id: String,
    pub lanes: Arc<LanePool>,
    pub flusher: Arc<Flusher>,
    pub cards: Cards,
    pub strangers: accept::Strangers,
    pub witnesses: evidence::Witnesses,
    /// This process's use of its memory limit, as peers were last told.
    pub memory: Cell<Option<Memory>>,
    pub claims: Claims,
    /// Dials by address, which a link made in any other way makes needless.
    dials: RefCell<HashMap<Identity, TaskId>>,
    /// From now on no dialler is admitted.
    pub stopping: Cell<bool>,
    stopped: Cell<bool>,
}

impl Station {
    pub fn run(common: Arc<Common>, poller: Poller, listeners: Listeners, responder: Option<Responder>) {
        let station = Rc::new(Self {
            reactor: Reactor::new(poller),
            local_address: listeners.local_address,
            boot_id: host::boot_id(),
            lanes: Arc::default(),
            cards: Cards::default(),
            flusher: Arc::new(Flusher::new(common.commands.bell.clone())),
            strangers: accept::Strangers::default(),
            witnesses: evidence::Witnesses::default(),
            memory: Cell::new(cgroup::tightest_memory()),
            claims: Claims::default(),
            dials: RefCell::default(),
            stopping: Cell::new(false),
            stopped: Cell::new(false),
            common,
        });
        let reactor = &station.reactor;
        let doors =
            listeners.sockets.into_iter().map(|listener| reactor.spawn(accept::serve(station.clone(), listener)));
        reactor.spawn(station.clone().obey(doors.collect()));
        reactor.spawn(station.clone().keep_time());
        if let Some(responder) = responder {
            reactor.spawn(inspection::serve(station.clone(), responder));
        }
        reactor.spawn(evidence::report_memory(station.clone()));
        while !station.stopped.get() {
            reactor.turn();
        }
        reactor.cancel_all();
        station.common.reports.post(Report::Stopped);
    }

    async fn obey(self: Rc<Self>, doors: Vec<TaskId>) {
        let commands = &self.common.commands;
        let is_woken = self.reactor.watch(&*commands.bell, Interest::Input).is_ok();
        let mut tick_at = None;
        loop {
            for command in commands.collect() {
                match command {
                    Command::Dial(caller, callee) => self.start_dial(caller, callee),
                    Command::Release(identity) => self.release(identity),
                    Command::BackOff { peer, waited } => drop(self.reactor.spawn(self.clone().back_off(peer, waited))),
                    Command::Stop => return self.stop(doors).await,
                }
            }
            let now = Instant::now();
            if tick_at.take_if(|at| *at <= now).is_some() {
                self.flusher.tick();
            }
            let pause = self.flusher.pause().or((!is_woken).then_some(Duration::from_millis(1)));
            tick_at = pause.map(|pause| tick_at.map_or(now + pause, |at: Instant| at.min(now + pause)));
            self.reactor.pause(tick_at).await;
        }
    }

    async fn back_off(self: Rc<Self>, peer: u32, waited: Duration) {
        self.reactor.sleep(Backoff::pause_after(waited)).await;
        self.common.reports.post(Report::BackedOff { peer });
    }

    async fn keep_time(self: Rc<Self>) {
        let opened = Instant::now();
        loop {
            self.reactor.sleep(Duration::from_secs(1)).await;
            self.common.stats.seconds.set(opened.elapsed().as_secs());
        }
    }

    async fn stop(&self, doors: Vec<TaskId>) {
        self.stopping.set(true);
        self.reactor.forget(&*self.common.commands.bell);
        doors.into_iter().chain(self.dials.take().into_values()).for_each(|task| self.reactor.cancel(task));
        let deadline = Instant::now() + STOP_GRACE;
        while Instant::now() < deadline && self.claims.is_accepting() {
            self.reactor.sleep(Duration::from_millis(1)).await;
        }
        self.stopped.set(true);
    }

    fn start_dial(self: &Rc<Self>, caller: Caller, callee: Callee) {
        let identity = match &callee {
            Callee::Address(address) => Some(address.identity()),
            Callee::HostAndPort(..) => None,
        };
        let station = self.clone();
        let task = self.reactor.spawn(async move {
            let outcome = dial::dial(&station, &callee).await;
            if let Some(identity) = identity {
                station.dials.borrow_mut().remove(&identity);
            }
            station.common.reports.post(Report::Dialled(caller, outcome));
        });
        self.dials.borrow_mut().extend(identity.map(|identity| (identity, task)));
    }

    fn release(&self, identity: Identity) {
        self.claims.unlink(identity).inspect(|&watcher| self.reactor.cancel(watcher));
    }

    pub fn patience(&self) -> Duration {
        self.common.config.timeout * PATIENCE
    }

    pub fn intro(&self, claim: &Claim<'_>, refusals: Vec<Refusal>) -> Intro {
        let Common { config, profile, beacon, has_barrier, .. } = &*self.common;
        let sign = if config.cross_memory { beacon.sign() } else { Default::default() };
        Intro {
            profile: profile.clone(),
            boot_id: self.boot_id.clone(),
            transports: config.transports,
            wants_checksum: config.checksum,
            has_barrier: *has_barrier,
            has_reserved_credit: true,
            credit_bytes: claim.grant.bytes as u64,
            credit_envelopes: claim.grant.envelopes as u64,
            beacon: (sign.address, sign.complement),
            refusals,
            memory: self.memory.get().map_or((0, 0), |memory| (memory.used, memory.limit)),
        }
    }

    /// Gives a finished link to the endpoint, and goes on watching it.
    pub fn hand_over(self: &Rc<Self>, claim: Claim<'_>, link: Established) {
        let (profile, route) = (&link.profile, &link.route);
        log!(INFO, "connected to peer {profile} over {route}");
        for refusal in route.refusals.iter().filter(|refusal| refusal.surprising && first_time(&refusal.reason)) {
            log!(WARN, "using {} with peer {profile}, {refusal}", route.kind);
        }
        self.reactor.forget(&*link.socket);
        let watcher = self.reactor.spawn(liveness::watch(self.clone(), claim.identity, link.socket.clone()));
        let dial = self.dials.borrow_mut().remove(&claim.identity);
        dial.inspect(|&dial| self.reactor.cancel(dial));
        claim.link(watcher);
        self.common.reports.post(Report::Linked(Box::new(link)));
    }
}
