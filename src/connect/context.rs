//! The state that all of the connection manager's tasks share.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use sha2::{Digest, Sha256};

use super::{
    audit::Audit,
    claims::{Claim, Claims, ConnectionState},
    common::Common,
    evidence::PeerProcesses,
    linger::Lingering,
    messages::{Established, LinkId, Report},
    reactor::{Reactor, TaskId},
    sessions::Sessions,
    strangers::Strangers,
};
use crate::{
    Address, Refusal,
    address::Identity,
    log::{first_time, log},
    sys::{
        Moment, Poller,
        cgroup::{self, Memory},
        host,
    },
    transport::{shm::BulkPool, tcp::Flusher, verbs::Nics},
    wire::setup::{Intro, Rejoin, Token},
};

/// Set-up waits this many times the time-out for a process whose kernel has accepted.
const SETUP_TIMEOUT_FACTOR: u32 = 10;

pub(super) struct Context {
    pub common: Arc<Common>,
    pub reactor: Rc<Reactor>,
    pub local_address: Address,
    /// The port at which other nodes find this endpoint.
    outer_port: u16,
    pub boot_id: String,
    /// What tokens are made from. Unlike the secret, it is in no address.
    token_key: Option<[u8; 16]>,
    pub bulk_pool: Arc<BulkPool>,
    pub flusher: Arc<Flusher>,
    pub nics: Nics,
    pub audit: Audit,
    pub strangers: Strangers,
    pub lingering: Rc<Lingering>,
    pub peer_processes: PeerProcesses,
    /// This process's use of its memory limit, as peers were last told.
    pub memory: Cell<Option<Memory>>,
    pub claims: Claims,
    pub sessions: Sessions,
    /// Dials by address, which a link made in any other way makes needless.
    pub dials: RefCell<HashMap<Identity, TaskId>>,
    /// Dials by `host:port`.
    pub tickets: RefCell<HashMap<u64, TaskId>>,
    /// Once this is set, only a dialler that has a session is admitted. Other handshakes may run on until then.
    pub drain_deadline: Cell<Option<Moment>>,
    /// From now on no dialler is admitted.
    pub stopping: Cell<bool>,
    pub stopped: Cell<bool>,
}

impl Context {
    pub fn new(common: Arc<Common>, poller: Poller, local_address: Address, outer_port: u16) -> Self {
        Self {
            reactor: Rc::new(Reactor::new(poller)),
            local_address,
            outer_port,
            boot_id: host::boot_id(),
            token_key: host::random().ok(),
            bulk_pool: Arc::default(),
            nics: Nics::new(common.config.devices.clone(), common.stats.clone()),
            flusher: Arc::new(Flusher::new(common.commands.doorbell.clone())),
            audit: Audit::default(),
            strangers: Strangers::default(),
            lingering: Rc::default(),
            peer_processes: PeerProcesses::default(),
            memory: Cell::new(cgroup::tightest_memory()),
            claims: Claims::default(),
            sessions: Sessions::default(),
            dials: RefCell::default(),
            tickets: RefCell::default(),
            drain_deadline: Cell::new(None),
            stopping: Cell::new(false),
            stopped: Cell::new(false),
            common,
        }
    }

    /// Claims the identity for the running task.
    pub fn claim(&self, identity: Identity, state: ConnectionState) -> Claim<'_> {
        self.claims.claim(&self.common, self.reactor.running(), identity, state)
    }

    /// Drops the dial by address to this identity, unless that is the running task.
    pub fn cancel_dial(&self, identity: Identity) {
        let dial = self.dials.borrow_mut().remove(&identity);
        dial.inspect(|&dial| self.reactor.cancel(dial));
    }

    /// Drops every dial that is under way, by address or by `host:port`.
    pub fn cancel_dials(&self) {
        let tasks = self.dials.take().into_values().chain(self.tickets.take().into_values());
        tasks.for_each(|task| self.reactor.cancel(task));
    }

    /// Gives the engine a link that has its claim.
    pub fn announce(&self, id: LinkId, link: Box<Established>) {
        let (profile, route) = (&link.profile, &link.route);
        log!(INFO, "connected to peer {profile} over {route}");
        for refusal in route.refusals.iter().filter(|refusal| refusal.surprising && first_time(&refusal.reason)) {
            log!(WARN, "using {} with peer {profile}, {refusal}", route.kind);
        }
        self.cancel_dial(id.identity);
        self.claims.set_confirmed(id, true);
        self.common.reports.post(Report::Linked(id, link));
    }

    pub fn setup_timeout(&self) -> Duration {
        self.common.config.timeout * SETUP_TIMEOUT_FACTOR
    }

    pub fn intro(&self, claim: &Claim<'_>, refusals: Vec<Refusal>) -> Intro {
        let Common { config, profile, cookie, has_barrier, .. } = &*self.common;
        let cookie = if config.cross_memory { cookie.reference() } else { Default::default() };
        Intro {
            profile: profile.clone(),
            boot_id: self.boot_id.clone(),
            transports: config.transports,
            wants_checksum: config.checksum,
            has_barrier: *has_barrier,
            has_reserved_credit: true,
            is_extended: true,
            shares_memory: true,
            stripes: true,
            credit_bytes: claim.grant.bytes as u64,
            credit_envelopes: claim.grant.envelopes as u64,
            cookie: (cookie.address, cookie.complement),
            refusals,
            memory: self.memory.get().map_or((0, 0), |memory| (memory.used, memory.limit)),
            rejoin: self.token_for(claim.identity).map(|token| Rejoin { port: self.outer_port, token }),
            resume: self.token_key.map(|_| config.resume),
        }
    }

    pub fn token_for(&self, identity: Identity) -> Option<Token> {
        let digest = Sha256::new().chain_update(self.token_key?).chain_update(identity.0).finalize();
        Some(std::array::from_fn(|at| digest[at]))
    }
}
