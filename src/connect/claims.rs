//! Keeps to one link for each identity, and one connection that is being set up, however many dials there are.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{common::Common, messages::LinkId, reactor::TaskId};
use crate::{address::Identity, proto::Grant, sys::Moment, wire::setup::Token};

/// A listener that has not proved its identity keeps others with that identity out for this long, or for the time-out.
const UNPROVEN_CLAIM: Duration = Duration::from_secs(10);

/// How far the newest connection to one identity has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ConnectionState {
    /// This side has sent its proof as the dialler.
    Dialling,
    /// This side has checked a dialler's proof.
    Accepting,
    /// The dialler may have a link that this side has not heard it accept.
    Unconfirmed,
    Linked(LinkId),
}

#[derive(Clone, Copy)]
struct Connection {
    state: ConnectionState,
    /// The task that claimed the identity.
    holder: TaskId,
    /// When another connection may take this one's place. Set only while the listener has not proved its identity.
    expires: Option<Moment>,
}

/// What a peer has shown besides its identity, which anyone can state.
#[derive(PartialEq, Eq)]
pub(super) struct Proofs {
    pub token: Option<Token>,
    pub certified_name: Option<String>,
}

#[derive(Default)]
pub(super) struct Claims {
    connections: RefCell<HashMap<Identity, Connection>>,
    /// The links that are not known to be broken, each with what its peer showed.
    links: RefCell<HashMap<Identity, (LinkId, Proofs)>>,
    /// Those of them that are [unconfirmed](ConnectionState::Unconfirmed).
    unconfirmed: RefCell<HashSet<LinkId>>,
    accepting: Cell<usize>,
}

impl Claims {
    pub fn state(&self, identity: Identity) -> Option<ConnectionState> {
        let connection = self.connections.borrow().get(&identity).copied();
        let connection = connection.filter(|found| found.expires.is_none_or(|expires| !expires.has_passed()));
        let state_of = |link| match self.unconfirmed.borrow().contains(&link) {
            true => ConnectionState::Unconfirmed,
            false => ConnectionState::Linked(link),
        };
        let link = || self.links.borrow().get(&identity).map(|&(link, _)| state_of(link));
        connection.map(|connection| connection.state).or_else(link)
    }

    /// Whether a dialler may set a link up. An endpoint that dials has no link, so if this side has one, that is broken.
    /// But anyone can state an identity, and only the token shows that the dialler is the same endpoint.
    pub fn admits(&self, identity: Identity, proofs: &Proofs) -> bool {
        match self.state(identity) {
            Some(ConnectionState::Linked(_) | ConnectionState::Unconfirmed) => {
                proofs.token.is_some() && self.links.borrow()[&identity].1 == *proofs
            }
            state => state.is_none(),
        }
    }

    /// Whether there is a link with this identity, whose peer has proved another name.
    pub fn has_other_name(&self, identity: Identity, name: Option<&str>) -> bool {
        self.links.borrow().get(&identity).is_some_and(|(_, proofs)| proofs.certified_name.as_deref() != name)
    }

    /// Whether there is a link with this identity, whose peer gave this token.
    pub fn has_token(&self, identity: Identity, token: Token) -> bool {
        self.links.borrow().get(&identity).is_some_and(|(_, proofs)| proofs.token == Some(token))
    }

    /// No other connection with the identity may be being set up.
    pub fn claim<'a>(
        &'a self,
        common: &'a Common,
        holder: TaskId,
        identity: Identity,
        state: ConnectionState,
    ) -> Claim<'a> {
        let is_accepting = state == ConnectionState::Accepting;
        let expires = (!is_accepting).then(|| Moment::now() + UNPROVEN_CLAIM.min(common.config.timeout));
        self.connections.borrow_mut().insert(identity, Connection { state, holder, expires });
        self.accepting.set(self.accepting.get() + usize::from(is_accepting));
        Claim { claims: self, common, holder, is_accepting, identity, grant: common.budget.first_grant() }
    }

    pub fn is_connecting(&self, identity: Identity) -> bool {
        matches!(self.state(identity), Some(ConnectionState::Dialling | ConnectionState::Accepting))
    }

    pub fn is_accepting(&self) -> bool {
        self.accepting.get() > 0
    }

    pub fn has_unconfirmed(&self) -> bool {
        !self.unconfirmed.borrow().is_empty()
    }

    pub fn set_confirmed(&self, link: LinkId, is_confirmed: bool) {
        let mut unconfirmed = self.unconfirmed.borrow_mut();
        _ = if is_confirmed { unconfirmed.remove(&link) } else { unconfirmed.insert(link) };
    }

    /// Forgets the link, unless another has taken its place.
    pub fn unlink(&self, link: LinkId) {
        self.set_confirmed(link, true);
        let mut links = self.links.borrow_mut();
        if links.get(&link.identity).is_some_and(|&(known, _)| known == link) {
            links.remove(&link.identity);
        }
    }
}

/// The right to set up the one connection with an identity, and the credit set aside for it.
pub(super) struct Claim<'a> {
    claims: &'a Claims,
    common: &'a Common,
    holder: TaskId,
    pub is_accepting: bool,
    pub identity: Identity,
    pub grant: Grant,
}

impl Claim<'_> {
    /// The identity and the credit are a link's from now on.
    pub fn link(mut self, link: LinkId, proofs: Proofs) {
        self.claims.links.borrow_mut().insert(self.identity, (link, proofs));
        self.grant = Grant::default();
    }

    /// The listener has proved itself, so the claim no longer expires. False if another has taken its place.
    pub fn confirm(&self) -> bool {
        let mut connections = self.claims.connections.borrow_mut();
        let own = connections.get_mut(&self.identity).filter(|connection| connection.holder == self.holder);
        own.map(|connection| connection.expires = None).is_some()
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut connections = self.claims.connections.borrow_mut();
        if connections.get(&self.identity).is_some_and(|connection| connection.holder == self.holder) {
            connections.remove(&self.identity);
        }
        self.claims.accepting.set(self.claims.accepting.get() - usize::from(self.is_accepting));
        self.common.budget.give_back(self.grant.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_token_and_the_name_of_a_link_let_another_take_its_place() {
        let (claims, identity) = (Claims::default(), Identity([1; 16]));
        let (old, new) = (LinkId { identity, watcher: 1 }, LinkId { identity, watcher: 2 });
        let proofs = |token, name: &str| Proofs { token, certified_name: Some(name.into()) };
        let diallers = [(None, "a"), (Some([7; 16]), "a"), (Some([8; 16]), "a"), (Some([7; 16]), "b")];
        let admitted = || diallers.map(|(token, name)| claims.admits(identity, &proofs(token, name)));
        claims.links.borrow_mut().insert(identity, (old, proofs(None, "a")));
        assert_eq!(admitted(), [false; 4]);
        claims.links.borrow_mut().insert(identity, (new, proofs(Some([7; 16]), "a")));
        claims.unlink(old);
        assert_eq!(admitted(), [false, true, false, false]);
        claims.unlink(new);
        assert_eq!(admitted(), [true; 4]);
    }
}
