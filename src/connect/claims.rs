//! Keeps to one connection for each identity, however many dials there are.

use std::{
    cell::RefCell,
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{reactor::TaskId, station::Station};
use crate::{address::Identity, proto::Grant};

/// A listener that has not proved its identity keeps others with that identity out for this long, or for the time-out.
const UNPROVEN_CLAIM: Duration = Duration::from_secs(10);

/// How far a connection to one identity has come. There is at most one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// This side has sent its proof as the dialler.
    Dialling,
    /// This side has checked a dialler's proof.
    Accepting,
    /// With the task that watches the link.
    Linked(TaskId),
}

#[derive(Clone, Copy)]
struct Connection {
    standing: Standing,
    /// The task that claimed the identity.
    holder: TaskId,
    /// While the identity is only a listener's word, when another connection may take this one's place.
    lapses: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Claims(RefCell<HashMap<Identity, Connection>>);

impl Claims {
    pub fn is_accepting(&self) -> bool {
        self.0.borrow().values().any(|connection| connection.standing == Standing::Accepting)
    }

    /// Forgets the identity's link, if it has one, and gives the task that watches that.
    pub fn unlink(&self, identity: Identity) -> Option<TaskId> {
        let mut connections = self.0.borrow_mut();
        let Standing::Linked(watcher) = connections.get(&identity)?.standing else { return None };
        connections.remove(&identity).map(|_| watcher)
    }
}

impl Station {
    pub fn standing(&self, identity: Identity) -> Option<Standing> {
        let connection = self.claims.0.borrow().get(&identity).copied()?;
        connection.lapses.is_none_or(|lapses| Instant::now() < lapses).then_some(connection.standing)
    }

    /// The identity must have no standing.
    pub fn claim(&self, identity: Identity, standing: Standing) -> Claim<'_> {
        let holder = self.reactor.running();
        let lapses =
            (standing == Standing::Dialling).then(|| Instant::now() + UNPROVEN_CLAIM.min(self.common.config.timeout));
        self.claims.0.borrow_mut().insert(identity, Connection { standing, holder, lapses });
        Claim { station: self, holder, identity, grant: self.common.budget.first_grant() }
    }
}

/// The right to set up the one connection with an identity, and the credit set aside for it.
pub(super) struct Claim<'a> {
    station: &'a Station,
    holder: TaskId,
    pub identity: Identity,
    pub grant: Grant,
}

impl Claim<'_> {
    /// The identity and the credit are a link's from now on.
    pub fn link(self, watcher: TaskId) {
        let connection = Connection { standing: Standing::Linked(watcher), holder: self.holder, lapses: None };
        self.station.claims.0.borrow_mut().insert(self.identity, connection);
        std::mem::forget(self);
    }

    /// The listener has proved itself, so the claim no longer lapses. False if another has taken its place.
    pub fn confirm(&self) -> bool {
        let mut connections = self.station.claims.0.borrow_mut();
        let own = connections.get_mut(&self.identity).filter(|connection| connection.holder == self.holder);
        own.map(|connection| connection.lapses = None).is_some()
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut connections = self.station.claims.0.borrow_mut();
        if connections.get(&self.identity).is_some_and(|connection| connection.holder == self.holder) {
            connections.remove(&self.identity);
        }
        self.station.common.budget.give_back(self.grant.bytes);
    }
}
