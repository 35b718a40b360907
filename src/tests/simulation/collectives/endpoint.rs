//! One endpoint. It makes the calls on its protocols that the datapath makes, so a forgotten mark is a hang.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fastrand::Rng;

use super::world::Event;
use crate::{
    Error, ErrorKind, Peer, PeerId, Route, RouteKind,
    address::Identity,
    buffer::Span,
    proto::{
        Budget, OpId, Pull, Tagged, Terms,
        collective::{Collectives, Context, Host},
    },
    stats::Stats,
    tests::simulation::{pipe::Pipe, runner::Log},
};

/// An endpoint's side of its links. An endpoint's number is its index as a peer.
pub(super) struct Links {
    /// With how many of its pieces have been given a time of arrival.
    pub outgoing: BTreeMap<usize, (Pipe, usize)>,
    /// Since the world last looked.
    pub used: BTreeSet<usize>,
    pub wanted: Vec<usize>,
    /// By peer, whether it is on this node.
    is_local: Vec<bool>,
    is_ideal: bool,
    rng: Rng,
}

impl Host for Links {
    type Link = Pipe;

    fn link(&mut self, index: u32) -> &mut Pipe {
        let peer = index as usize;
        self.used.insert(peer);
        let new = || {
            let pipe = Pipe::new(self.rng.fork());
            let pipe = if self.is_local[peer] { pipe.in_whole_numbers() } else { pipe };
            (if self.is_ideal { pipe.without_limits() } else { pipe }, 0)
        };
        &mut self.outgoing.entry(peer).or_insert_with(new).0
    }

    fn has_rings(&self, index: u32) -> bool {
        self.is_local[index as usize]
    }

    fn dial(&mut self, index: u32) {
        self.wanted.push(index as usize);
    }
}

pub(super) struct Endpoint {
    pub tagged: Tagged,
    collectives: Collectives,
    pub links: Links,
    pub stats: Arc<Stats>,
    pub budget: Arc<Budget>,
    pub node: u64,
    /// The peers that it has dialled, or that have dialled it. The terms are there until it has taken the link up.
    pub dialled: BTreeMap<usize, Option<Terms>>,
    /// The collectives that have not ended, each with its place in the ledger.
    pub pending: Vec<(OpId, usize)>,
    /// What happens once so many more arrivals have.
    pub after_arrivals: Option<(usize, Event)>,
    pub has_turn_coming: bool,
    pub is_dead: bool,
    /// Whether its program starts nothing more in the groups that it has.
    pub has_deserted: bool,
}

impl Endpoint {
    /// `nodes` has every endpoint's.
    pub fn new(own: usize, nodes: &[u64], is_ideal: bool, mut rng: Rng) -> Self {
        let bytes = if is_ideal { 1 << 40 } else { [0, 6000, 1 << 20, 64 << 20, 64 << 20][rng.usize(..5)] };
        let (budget, stats) = (Arc::new(Budget::new(bytes, 1_000_000)), Stats::shared());
        let mut tagged = Tagged::new(budget.clone(), stats.clone(), rng.u32(..));
        (0..nodes.len()).for_each(|peer| tagged.add_peer(Peer::new(PeerId::fresh(peer), Identity([peer as u8; 16]))));
        let (outgoing, used, wanted, collectives, dialled, pending) = Default::default();
        let is_local = nodes.iter().map(|&node| node == nodes[own]).collect();
        Self {
            tagged,
            collectives,
            links: Links { outgoing, used, wanted, is_local, is_ideal, rng },
            stats,
            budget,
            node: nodes[own],
            dialled,
            pending,
            after_arrivals: None,
            has_turn_coming: false,
            is_dead: false,
            has_deserted: false,
        }
    }

    pub fn peer(&self, peer: usize) -> &Peer {
        self.tagged.peer(peer as u32)
    }

    pub fn with_collectives<R>(&mut self, work: impl FnOnce(&mut Collectives, &mut Context<'_, Links>) -> R) -> R {
        work(&mut self.collectives, &mut Context::new(&mut self.tagged, &mut self.links))
    }

    /// Takes up the link, if it has been made and this has not been done.
    pub fn attach(&mut self, peer: usize) {
        let Some(terms) = self.dialled.get_mut(&peer).and_then(Option::take) else { return };
        let kind = if self.links.is_local[peer] { RouteKind::Memfd } else { RouteKind::Tcp };
        self.peer(peer).0.route.get_or_init(|| Route::new(kind, String::new(), Vec::new()));
        self.tagged.connected(peer as u32, terms);
        self.with_collectives(|all, cx| all.review_peer(cx, peer as u32));
    }

    pub fn end_peer(&mut self, peer: usize, how: ErrorKind) {
        let ending = Error::new(how, "is gone").concerning(self.peer(peer).id());
        let pipe = self.links.link(peer as u32);
        pipe.shut = true;
        self.tagged.confirm(pipe, peer as u32);
        self.tagged.end_peer(peer as u32, ending);
        self.with_collectives(|all, cx| all.review_peer(cx, peer as u32));
    }

    /// As `Datapath::flush`. True if it must be done again though nothing else happens.
    pub fn flush(&mut self, log: &Log) -> bool {
        if !self.tagged.has_pending() {
            return false;
        }
        let mut due = Vec::new();
        self.tagged.take_pending(&mut due);
        for index in due {
            self.pull(index, log);
            let pipe = self.links.link(index);
            self.tagged.pump(pipe, index);
            if !pipe.shut && (pipe.flush() | pipe.has_gathered()) {
                self.tagged.mark_pending(index);
            }
            self.tagged.confirm(pipe, index);
        }
        if self.collectives.has_work(&self.tagged) {
            self.with_collectives(|all, cx| all.serve(cx));
        }
        let is_blocked = |&index: &u32| {
            self.links.outgoing.get(&(index as usize)).is_some_and(|(pipe, _)| pipe.is_full() && !pipe.shut)
        };
        self.tagged.ops.has_ending_for_library() || !self.tagged.pending().iter().all(is_blocked)
    }

    /// Reads the payloads that no CTS has asked for.
    fn pull(&mut self, index: u32, log: &Log) {
        while let Some(Pull { receive, address, offset, end, buffer, .. }) = self.tagged.next_pull(index, false) {
            // SAFETY: the RTS is open, so its sender holds the payload. A dead endpoint keeps all its memory.
            buffer.write(offset, unsafe { Span::new((address as usize + offset) as *const u8, end - offset) });
            self.tagged.pulled(index, receive, end).expect("a payload stays as it is until it has been pulled");
            log.note("a payload was pulled");
        }
    }
}
