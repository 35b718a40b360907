//! The endpoints that answered, joined to each other through their peers.

use std::collections::HashMap;
use std::time::Duration;

use nearwire::inspect::{PeerSnapshot, Sighting, Snapshot};
use nearwire::{Error, PeerId};

use crate::top::rates::Sample;
use crate::top::words::{tells_all, title};

/// An age is known to within a second, so one of this much has surely lasted for a second.
const LONG: Duration = Duration::from_secs(2);

pub struct Scene<'a> {
    pub parties: Vec<Party<'a>>,
    by_identity: HashMap<&'a str, usize>,
    /// The endpoints that told no identity, by the process id that their peers know. `None` for one of release 1.
    silent: HashMap<u32, Option<&'a Error>>,
    host: String,
}

/// An endpoint that answered.
pub struct Party<'a> {
    pub snapshot: &'a Snapshot,
    /// What sentences call it.
    pub name: String,
    links: HashMap<PeerId, Link<'a>>,
    /// Of the peers with one identity, the one that has not ended.
    by_identity: HashMap<&'a str, PeerId>,
    is_quiet: bool,
}

/// One endpoint's view of a peer.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub peer: &'a PeerSnapshot,
    /// Whether no message passed, either way, between the two looks.
    pub is_quiet: bool,
}

impl<'a> Scene<'a> {
    pub fn new(sample: &'a Sample) -> Self {
        let answered = |seen: &'a Sighting| Some(Party::new(sample, seen, seen.snapshot.as_ref().ok()?));
        let parties: Vec<_> = sample.endpoints.iter().filter_map(answered).collect();
        let identities = parties.iter().map(|party| party.snapshot.identity.as_deref());
        let by_identity = identities.zip(0..).filter_map(|(identity, number)| Some((identity?, number))).collect();
        let silent = sample.endpoints.iter().filter(|seen| !seen.snapshot.as_ref().is_ok_and(tells_all));
        // An endpoint's id starts with the process id in its own namespace.
        let silent =
            silent.filter_map(|seen| Some((seen.id.split_once('-')?.0.parse().ok()?, seen.snapshot.as_ref().err())));
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        Self { parties, by_identity, silent: silent.collect(), host }
    }

    /// The place in `parties` of the endpoint that a peer is.
    pub fn find(&self, peer: &PeerSnapshot) -> Option<usize> {
        self.by_identity.get(peer.identity.as_deref()?).copied()
    }

    pub fn name_of(&self, peer: &PeerSnapshot) -> String {
        match (self.find(peer), peer.host.as_ref().zip(peer.pid)) {
            (Some(number), _) => self.parties[number].name.clone(),
            (None, Some((host, pid))) => format!("{} ({host}, pid {pid})", title(peer.rank, &peer.name)),
            (None, None) => title(peer.rank, &peer.name),
        }
    }

    /// A sentence about a peer that [`find`](Self::find) does not find.
    pub fn why_unseen(&self, peer: &PeerSnapshot) -> String {
        let Some((host, pid)) = peer.host.as_ref().zip(peer.pid) else {
            return "That peer has not connected.".to_owned();
        };
        match self.silent.get(&pid) {
            _ if *host != self.host => format!("That peer cannot be seen from here: run this on {host} too."),
            Some(Some(error)) => format!("That peer cannot be seen, as it {error}."),
            Some(None) => "That peer cannot be seen into, as it runs release 1.".to_owned(),
            None => {
                "That peer cannot be seen: it has ended, is another user's, or was not among those asked.".to_owned()
            }
        }
    }
}

impl<'a> Party<'a> {
    fn new(sample: &Sample, seen: &Sighting, snapshot: &'a Snapshot) -> Self {
        let link = |peer| {
            let is_quiet = sample.rates(seen, peer).is_some_and(|it| it.messages_sent + it.messages_received == 0.0);
            Link { peer, is_quiet }
        };
        let links: HashMap<_, _> = snapshot.peers.iter().map(|peer| (peer.id, link(peer))).collect();
        let living = snapshot.peers.iter().filter(|peer| peer.ending.is_none());
        Self {
            snapshot,
            name: format!("{} (pid {})", title(snapshot.rank, &snapshot.name), seen.pid),
            is_quiet: links.values().all(|link| link.is_quiet),
            by_identity: living.filter_map(|peer| Some((peer.identity.as_deref()?, peer.id))).collect(),
            links,
        }
    }

    pub fn link(&self, peer: PeerId) -> Option<Link<'a>> {
        self.links.get(&peer).copied()
    }

    pub fn link_to(&self, other: &Party) -> Option<Link<'a>> {
        self.link(*self.by_identity.get(other.snapshot.identity.as_deref()?)?)
    }

    /// Tells what is held up from what a busy endpoint has in hand at any moment. `None` stands for any peer.
    pub fn is_held_up(&self, peer: Option<PeerId>, age: Duration) -> bool {
        age >= LONG || peer.map_or(self.is_quiet, |peer| self.link(peer).is_some_and(|link| link.is_quiet))
    }
}
