//! The life of a peer: known, dialled, linked, ended, forgotten.

mod dialling;
mod ending;
mod reports;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

pub(super) use dialling::{Dial, late_dial};

use super::Endpoint;
use crate::{Address, Error, ErrorKind, Peer, PeerId, Result, Route, address::Identity};

/// This many ended peers are remembered, so that a late receive still learns how they ended.
const ENDINGS_KEPT: usize = 4096;
/// The protocol's and the stats's.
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

    fn find(&self, identity: Identity) -> Option<&Peer> {
        self.directory.by_identity.get(&identity).map(|&index| self.proto.peer(index))
    }

    fn add_peer(&mut self, identity: Identity) -> u32 {
        let index = self.forget_an_ended_peer().unwrap_or_else(|| {
            self.links.add_slot();
            self.links.count() - 1
        });
        let peer = Peer::new(PeerId::fresh(index as usize), identity);
        self.common.stats.peers().insert(index, peer.clone());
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
}
