//! What an endpoint and its connection manager share.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, RawFd},
    sync::{Arc, OnceLock},
};

use super::{
    catalogue::Catalogue,
    mailbox::Mailbox,
    messages::{Command, Report},
};
use crate::{
    Config, Error,
    address::{Identity, Secret},
    log::log,
    memory::pool::BufferPool,
    peer::Profile,
    proto::{Budget, BufferPools},
    stats::Stats,
    sys::{Poller, barrier, cross_memory::Cookie, fork::Birth, host, limits::system_error},
    tls::Credentials,
};

/// What the endpoint and its background thread both know.
pub(crate) struct Common {
    pub config: Config,
    /// Present exactly if the endpoint encrypts.
    pub tls: Option<Credentials>,
    pub secret: Secret,
    pub identity: Identity,
    pub profile: Profile,
    pub budget: Arc<Budget>,
    pub stats: Arc<Stats>,
    /// Whether this process is registered for the barrier, and can make it.
    pub has_barrier: bool,
    pub cookie: Cookie,
    pub commands: Mailbox<Command>,
    pub reports: Arc<Mailbox<Report>>,
    /// The engine's, which the program knows as the endpoint's descriptor.
    pub poller: Poller,
    pub buffers: BufferPools,
    pub catalogue: Catalogue,
    failure: OnceLock<Error>,
}

fn new_pools(config: &Config, stats: &Arc<Stats>, reports: &Arc<Mailbox<Report>>) -> BufferPools {
    let (reports, birth) = (Arc::downgrade(reports), Birth::now());
    let notify = move || {
        reports.upgrade().filter(|_| !birth.is_inherited()).inspect(|reports| reports.post(Report::PoolChanged));
    };
    let shared = BufferPool::shared(config.pool_limit, stats.clone(), Arc::new(notify));
    BufferPools { shared, warm: BufferPool::private(stats.clone()) }
}

impl Common {
    /// It must come before the manager's thread: registering for the barrier takes milliseconds in a process that has threads.
    pub(super) fn new(config: Config, secret: Secret, tls: Option<Credentials>) -> io::Result<Self> {
        let name = config.name.clone().unwrap_or_else(host::program_name);
        let (commands, reports) = (Mailbox::new()?, Arc::new(Mailbox::new()?));
        let (identity, stats) = (Identity::of(&secret), Stats::shared());
        stats.identity.get_or_init(|| identity);
        Ok(Self {
            secret,
            identity,
            profile: Profile { host: host::name(), pid: std::process::id(), name },
            budget: Arc::new(Budget::new(config.budget, config.envelopes)),
            buffers: new_pools(&config, &stats, &reports),
            stats,
            has_barrier: barrier::register(),
            cookie: Cookie::new(u64::from_le_bytes(host::random()?)),
            commands,
            reports,
            poller: Poller::new()?,
            catalogue: Catalogue::default(),
            failure: OnceLock::new(),
            tls,
            config,
        })
    }

    /// Gives the endpoint up. The connection manager stops, and the engine ends every operation with this error.
    #[cold]
    pub fn fail(&self, why: &str, cause: &io::Error) {
        let failure = system_error(&format!("this endpoint has failed, as {why}"), cause);
        if self.failure.set(failure.clone()).is_ok() {
            log!(ERROR, "{failure}");
            self.reports.flag();
            self.reports.doorbell.ring();
            self.commands.doorbell.ring();
        }
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// The endpoint's descriptor, for a thread that sleeps without the engine. It is negative if it cannot be trusted.
    pub fn sleepers_descriptor(&self) -> RawFd {
        if self.failure().is_none() && self.poller.check().is_ok() { self.poller.as_fd().as_raw_fd() } else { -1 }
    }
}
