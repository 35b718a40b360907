//! Keeps to one connection for each identity, however many dials there are.

use std::{
    cell::RefCell,
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{common::Common, reactor::TaskId};
use crate::{address::Identity, proto::Grant};

/// A listener that has not proved its identity keeps others with that identity out for this long, or for the time-out.
const UNPROVEN_CLAIM: Duration = Duration::from_secs(10);

/// How far a connection to one identity has come. There is at most one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ConnectionState {
    /// This side has sent its proof as the dialler.
    Dialling,
    /// This side has checked a dialler's proof.
    Accepting,
    /// With the task that watches the link.
    Linked(TaskId),
}

#[derive(Clone, Copy)]
struct Connection {
    state: ConnectionState,
    /// The task that claimed the identity.
    holder: TaskId,
    /// When another connection may take this one's place. Set only while the listener has not proved its identity.
    expires: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Claims(RefCell<HashMap<Identity, Connection>>);

impl Claims {
    pub fn state(&self, identity: Identity) -> Option<ConnectionState> {
        let connection = self.0.borrow().get(&identity).copied()?;
        connection.expires.is_none_or(|expires| Instant::now() < expires).then_some(connection.state)
    }

    /// The identity must have no [state](Self::state).
    pub fn claim<'a>(
        &'a self,
        common: &'a Common,
        holder: TaskId,
        identity: Identity,
        state: ConnectionState,
    ) -> Claim<'a> {
        let expires =
            (state == ConnectionState::Dialling).then(|| Instant::now() + UNPROVEN_CLAIM.min(common.config.timeout));
        self.0.borrow_mut().insert(identity, Connection { state, holder, expires });
        Claim { claims: self, common, holder, identity, grant: common.budget.first_grant() }
    }

    pub fn is_accepting(&self) -> bool {
        self.0.borrow().values().any(|connection| connection.state == ConnectionState::Accepting)
    }

    /// Forgets the identity's link, if it has one, and gives the task that watches that.
    pub fn unlink(&self, identity: Identity) -> Option<TaskId> {
        let mut connections = self.0.borrow_mut();
        let ConnectionState::Linked(watcher) = connections.get(&identity)?.state else { return None };
        connections.remove(&identity).map(|_| watcher)
    }
}

/// The right to set up the one connection with an identity, and the credit set aside for it.
pub(super) struct Claim<'a> {
    claims: &'a Claims,
    common: &'a Common,
    holder: TaskId,
    pub identity: Identity,
    pub grant: Grant,
}

impl Claim<'_> {
    /// The identity and the credit are a link's from now on.
    pub fn link(self, watcher: TaskId) {
        let connection = Connection { state: ConnectionState::Linked(watcher), holder: self.holder, expires: None };
        self.claims.0.borrow_mut().insert(self.identity, connection);
        std::mem::forget(self);
    }

    /// The listener has proved itself, so the claim no longer expires. False if another has taken its place.
    pub fn confirm(&self) -> bool {
        let mut connections = self.claims.0.borrow_mut();
        let own = connections.get_mut(&self.identity).filter(|connection| connection.holder == self.holder);
        own.map(|connection| connection.expires = None).is_some()
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut connections = self.claims.0.borrow_mut();
        if connections.get(&self.identity).is_some_and(|connection| connection.holder == self.holder) {
            connections.remove(&self.identity);
        }
        self.common.budget.give_back(self.grant.bytes);
    }
}
