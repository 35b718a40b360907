//! From places in an address vector to an endpoint's peers, and back.

use foldhash::HashMap;
use nearwire::{Address, Peer, PeerId, Source};

use super::{Port, Shared};
use crate::{
    abi::*,
    errno::{Errno, Result},
};

#[derive(Default)]
pub(super) struct Peers {
    /// Filled in on first use. The handle keeps the id valid however long ago the peer ended.
    known: Vec<Option<(PeerId, Peer)>>,
    /// Only with `FI_SOURCE`.
    places: Option<HashMap<PeerId, fi_addr_t>>,
}

impl Peers {
    pub fn new(caps: u64) -> Self {
        Self { known: Vec::new(), places: (caps & FI_SOURCE != 0).then(HashMap::default) }
    }

    #[inline(always)]
    pub fn place_of(&self, peer: PeerId) -> fi_addr_t {
        match &self.places {
            None => FI_ADDR_NOTAVAIL,
            Some(places) => look_up(places, peer),
        }
    }

    pub fn forget(&mut self, at: fi_addr_t) {
        let forgotten = self.known.get_mut(at as usize).and_then(Option::take);
        if let (Some((id, _)), Some(places)) = (forgotten, &mut self.places)
            && places.get(&id) == Some(&at)
        {
            places.remove(&id);
        }
    }
}

#[inline(never)]
fn look_up(places: &HashMap<PeerId, fi_addr_t>, peer: PeerId) -> fi_addr_t {
    places.get(&peer).copied().unwrap_or(FI_ADDR_NOTAVAIL)
}

impl Port {
    #[inline(always)]
    pub(super) fn peer(&mut self, shared: &Shared, at: fi_addr_t) -> Result<PeerId> {
        match self.peers.known.get(at as usize) {
            Some(Some((id, _))) => Ok(*id),
            _ => self.first_use(shared, at),
        }
    }

    /// Whom a receive listens to. Without `FI_DIRECTED_RECV` its address means nothing.
    #[inline(always)]
    pub(super) fn source(&mut self, shared: &Shared, at: fi_addr_t) -> Result<Source> {
        if at == FI_ADDR_UNSPEC || self.caps & FI_DIRECTED_RECV == 0 {
            return self.check_enabled().map(|()| Source::Any);
        }
        self.peer(shared, at).map(Source::Peer)
    }

    /// No peer is known until the endpoint is enabled, so later uses need not check that.
    #[cold]
    fn first_use(&mut self, shared: &Shared, at: fi_addr_t) -> Result<PeerId> {
        self.check_enabled()?;
        let vector = &shared.vectors[self.vector.ok_or(Errno(FI_ENOAV))?];
        self.learn(at, vector.get(at)?)
    }

    /// An endpoint that reports sources must know a peer before it hears from it.
    pub(super) fn notice_address(&mut self, at: fi_addr_t, address: &Address) {
        if self.is_enabled && self.peers.places.is_some() {
            // It fails only in a forked child, where every call does.
            let _ = self.learn(at, address);
        }
    }

    fn learn(&mut self, at: fi_addr_t, address: &Address) -> Result<PeerId> {
        let peer = self.endpoint.connect(address)?;
        let (id, Peers { known, places }) = (peer.id(), &mut self.peers);
        known.resize(known.len().max(at as usize + 1), None);
        known[at as usize] = Some((id, peer));
        places.as_mut().map(|places| places.insert(id, at));
        Ok(id)
    }
}
