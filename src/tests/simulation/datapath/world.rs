//! The endpoints and links of one run, and its course from start to end.

use std::{ops::Range, time::Duration};

use fastrand::Rng;

use super::{
    ledger::{Call, Operation, Pair, Region, Time, Verb},
    node::{Node, State},
    wire::{Transport, Wires},
};
use crate::{
    proto::{RESERVED_WINDOW, Terms, quota::QUANTUM},
    stats::Pool,
    tests::simulation::runner::Log,
};

/// More steps than the slowest links need to move all that a run sends.
const MOST_STEPS: usize = 1_000_000;

/// The costly ones go by the seed's number, so that any few hundred seeds have some of each.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Theme {
    /// A few nodes, all linked.
    Mesh,
    /// One node has so many rings that its idle ones are deactivated.
    Star,
    /// Accesses may be longer than a quantum.
    Large,
    /// Two nodes start more accesses than their credit covers.
    Flood,
}

pub(super) struct World {
    pub rng: Rng,
    pub log: Log,
    pub nodes: Vec<Node>,
    pub operations: Vec<Operation>,
    pub regions: Vec<Region>,
    /// By node, and then by peer.
    pub pairs: Vec<Vec<Pair>>,
    pub now: Time,
    theme: Theme,
    /// Whether steps are so slow that targets take their origins for far.
    is_far: bool,
}

impl World {
    pub fn new(seed: u64, log: Log) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (theme, count) = match seed {
            _ if seed % 200 == 199 => (Theme::Flood, 2),
            _ if seed % 25 == 24 => (Theme::Large, 2),
            _ if seed % 2 == 1 => (Theme::Mesh, rng.usize(2..=4)),
            _ => (Theme::Star, rng.usize(6..=7)),
        };
        let nodes = (0..count).map(|_| Node::new(&mut rng, count, log.clone())).collect();
        let pairs = (0..count).map(|_| (0..count).map(|_| Pair::default()).collect()).collect();
        let (operations, regions, is_far) = (Vec::new(), Vec::new(), seed.is_multiple_of(3));
        let mut world = Self { rng, log, nodes, operations, regions, pairs, now: 0, theme, is_far };
        for first in 0..if theme == Theme::Star { 1 } else { count } {
            (first..count).for_each(|second| world.link(first, second));
        }
        world
    }

    fn link(&mut self, first: usize, second: usize) {
        let theme = self.theme;
        let transport = match theme {
            _ if first == second => Transport::Loopback,
            Theme::Mesh | Theme::Large if self.is_far => self.pick(&[Transport::Socket, Transport::Nic]),
            Theme::Star if !self.one_in(4) => Transport::Ring,
            _ => self.pick(&[Transport::Ring, Transport::Socket, Transport::Nic]),
        };
        let cross_memory = transport == Transport::Ring && self.rng.bool();
        let reserved_credit = first == second || self.theme == Theme::Flood || !self.one_in(5);
        let terms = Terms {
            eager_limit: self.pick(&[40, 1100, 4000]),
            data_limit: self.pick(&if self.theme == Theme::Large { [QUANTUM / 8, 4 * QUANTUM] } else { [700, 5000] }),
            checksum: self.one_in(4),
            reserved_credit,
            extended: reserved_credit && !self.one_in(4),
            lends: cross_memory,
            pulls: cross_memory,
            ..Terms::default()
        };
        self.log.trace(format_args!("{first} and {second} are linked: {transport:?}, {terms:?}"));
        let (wires, grant) = (Wires::new(transport, &mut self.rng), self.nodes[first].budget.first_grant());
        let other_grant = if first == second { grant } else { self.nodes[second].budget.first_grant() };
        if first != second {
            let terms = Terms { may_send: grant, may_receive: other_grant, ..terms };
            self.nodes[second].attach(first, wires.reversed(), terms, self.rng.fork());
        }
        self.nodes[first].attach(
            second,
            wires,
            Terms { may_send: other_grant, may_receive: grant, ..terms },
            self.rng.fork(),
        );
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.rng.usize(..times) == 0
    }

    /// Each node with each of its peers.
    pub fn linked_pairs(&self) -> Vec<(usize, usize)> {
        let nodes = self.nodes.iter().enumerate();
        nodes.flat_map(|(node, this)| this.links.keys().map(move |&peer| (node, peer))).collect()
    }

    /// The bytes of any region that this node accesses, and no other does.
    pub fn share_of(&self, node: usize) -> Range<usize> {
        let len = if self.theme == Theme::Large { QUANTUM * 7 / 4 } else { 6000 };
        node * len..(node + 1) * len
    }

    pub fn play(&mut self) {
        for node in 0..self.nodes.len() {
            (0..4).for_each(|_| self.share_something(node));
        }
        if self.theme == Theme::Flood {
            self.flood();
        }
        for _ in 0..self.rng.usize(1..=3) {
            let steps = self.rng.usize(20..if self.theme == Theme::Large { 150 } else { 400 });
            self.improvise(steps);
            if self.rng.bool() {
                self.come_to_rest();
            }
        }
        if self.rng.bool() {
            self.receive_everything();
            self.close(|_| true);
            self.come_to_rest();
        }
        (0..self.nodes.len()).for_each(|node| self.die(node));
        self.come_to_rest();
        self.check_that_nothing_is_left();
    }

    fn flood(&mut self) {
        for node in [0, 1] {
            let key = self.regions.iter().find(|region| region.owner != node).expect("each node has a region").key;
            let start = self.share_of(node).start;
            for _ in 0..RESERVED_WINDOW * 9 / 8 {
                self.start(Call { node, peer: 1 - node, verb: Verb::Get, key, range: start..start + 8 });
            }
        }
        self.come_to_rest();
        self.log.note("two peers flooded each other");
    }

    /// The next step of the node's wait loop. False if it sleeps on.
    pub fn wait(&mut self, node: usize) -> bool {
        let (before, this) = (self.nodes[node].state, &mut self.nodes[node]);
        this.path.platform_mut().elapsed += Duration::from_micros(if self.is_far { 15_000 } else { 50 });
        let has_run = this.wait();
        if has_run {
            self.log.trace(format_args!("{node} waits: {before:?}, then {:?}", this.state));
            if this.stats.kept.get(Pool::Accesses) > 0 {
                self.log.note("a target held copies for a far origin");
            }
            self.reap(node);
        } else {
            self.check_that_it_will_wake(node);
        }
        has_run
    }

    /// Lets every node wait until all sleep. Whatever has not ended by then needs an excuse.
    fn come_to_rest(&mut self) {
        self.log.trace(format_args!("coming to rest"));
        let step = |world: &mut Self, node: usize| {
            let links = world.nodes[node].links.values();
            links.fold(false, |ran, (wires, _)| ran | wires.run_nic(&world.log)) | world.wait(node)
        };
        let rests = (0..MOST_STEPS).any(|_| !(0..self.nodes.len()).fold(false, |ran, node| ran | step(self, node)));
        assert!(rests, "the nodes never all sleep");
        self.check_at_rest();
    }

    fn receive_everything(&mut self) {
        for (node, peer) in self.linked_pairs() {
            if self.nodes[node].state != State::Dead {
                (0..self.pairs[peer][node].unreceived.len()).for_each(|_| self.receive(node, peer));
            }
        }
    }
}
