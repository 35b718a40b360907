//! The endpoints and links of one run, and its course from start to end.

use std::{fmt, sync::Arc, time::Duration};

use fastrand::Rng;

use super::ledger::{Operation, Receive, Send, Wish};
use crate::{
    Message, Peer, PeerId,
    address::Identity,
    proto::{Budget, Grant, OpId, Tagged, Terms},
    stats::Stats,
    tests::simulation::{pipe::Pipe, runner::Log},
};

/// More rounds than the slowest links need to move all that a run sends.
const MOST_ROUNDS: usize = 100_000;
/// Enough to notice idle peers, and then to refill the windows that their credit had kept short.
const IDLE_SECONDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Running,
    /// Finishing its sends.
    Closing,
    /// Waiting for its goodbyes to leave.
    Leaving,
    Gone,
}

/// One endpoint's end of a link.
pub(super) struct End {
    pub terms: Terms,
    pub connected: bool,
    pub out: Pipe,
    /// The message whose eager frame is coming in.
    pub arriving: Option<usize>,
    /// The receive that the last data frame to come in was for.
    pub last_data_for: u64,
    /// Whether this end was given up with frames perhaps unread.
    pub cut_short: bool,
    /// Whether bytes on their way here were changed.
    pub tampered: bool,
}

pub(super) struct Node {
    pub proto: Tagged,
    pub stats: Arc<Stats>,
    pub budget: Arc<Budget>,
    pub budget_bytes: usize,
    pub life: Life,
    pub clock: Duration,
    /// By node number, which is also the peer's index.
    pub ends: Vec<End>,
    /// The naive matcher's two queues, oldest first.
    pub posted: Vec<usize>,
    pub held: Vec<usize>,
    pub claimed: Vec<(usize, Message)>,
    /// The posted probes that have not ended.
    pub probes: Vec<(OpId, Wish)>,
    /// Operations that are collected by id, and not from the queue of completions.
    pub kept: Vec<(OpId, Operation)>,
    pub lost_a_send_while_closing: bool,
}

impl Node {
    pub fn peer(&self, other: usize) -> PeerId {
        self.proto.peer(other as u32).id()
    }

    pub fn has_ended(&self, other: usize) -> bool {
        self.proto.peer(other as u32).ending().is_some()
    }

    /// The messages that have arrived and have no receive yet.
    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        self.held.iter().copied().chain(self.claimed.iter().map(|&(message, _)| message))
    }
}

pub(super) struct World {
    pub rng: Rng,
    pub nodes: Vec<Node>,
    pub sends: Vec<Send>,
    pub receives: Vec<Receive>,
    /// The node whose program makes no calls for now.
    pub computing: Option<usize>,
    log: Log,
}

impl World {
    pub fn new(seed: u64, log: Log) -> Self {
        let mut rng = Rng::with_seed(seed);
        let count = rng.usize(2..=4);
        let nodes = (0..count).map(|_| new_node(&mut rng, count)).collect();
        let mut world = Self { rng, nodes, sends: Vec::new(), receives: Vec::new(), computing: None, log };
        for first in 0..count {
            (first..count).for_each(|second| world.agree_terms(first, second));
        }
        world
    }

    fn agree_terms(&mut self, first: usize, second: usize) {
        let (eager_limit, data_limit) = (self.pick(&[40, 1100, 4000, 4000]), self.pick(&[700, 1500, 5000]));
        let (checksum, cross_memory) = (self.one_in(5), first != second && !self.one_in(3));
        let reserved_credit = !self.one_in(4);
        let extended = reserved_credit && !self.one_in(6);
        // No run sends enough to outgrow the usual first grant of envelopes.
        let most_envelopes = self.pick(&[2, usize::MAX]);
        let first_grant = |node: usize| {
            let grant = self.nodes[node].budget.first_grant();
            Grant { envelopes: grant.envelopes.min(most_envelopes), ..grant }
        };
        let grant = first_grant(first);
        let other_grant = if first == second { grant } else { first_grant(second) };
        for (node, other, may_receive, may_send) in
            [(first, second, grant, other_grant), (second, first, other_grant, grant)]
        {
            let terms = &mut self.nodes[node].ends[other].terms;
            (terms.eager_limit, terms.data_limit, terms.checksum) = (eager_limit, data_limit, checksum);
            (terms.may_send, terms.may_receive) = (may_send, may_receive);
            (terms.lends, terms.pulls) = (cross_memory, cross_memory);
            (terms.reserved_credit, terms.extended) = (reserved_credit, extended);
        }
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.rng.usize(..times) == 0
    }

    pub fn any_node(&mut self) -> usize {
        self.rng.usize(..self.nodes.len())
    }

    pub fn note(&mut self, situation: &'static str) {
        self.log.note(situation);
    }

    pub fn trace(&self, step: fmt::Arguments<'_>) {
        self.log.trace(step);
    }

    pub fn play(&mut self) {
        for _ in 0..self.rng.usize(1..=3) {
            self.improvise();
            if self.rng.bool() {
                self.come_to_rest();
            }
        }
        if self.rng.bool() {
            self.receive_everything();
            self.check_what_silent_peers_keep();
            for _ in 0..IDLE_SECONDS {
                (0..self.nodes.len()).for_each(|node| self.let_a_second_pass(node));
                self.come_to_rest();
            }
            self.check_that_credit_is_back();
        }
        (0..self.nodes.len()).for_each(|node| self.begin_close(node));
        self.come_to_rest();
        self.check_that_nothing_is_left();
    }

    /// Makes progress until there is none to make. Whatever has not ended by then needs an excuse.
    fn come_to_rest(&mut self) {
        self.move_all_that_can();
        self.check_that_nothing_hangs();
    }

    /// The node's program goes off to compute. What it has seen end must end for its peers too.
    pub fn compute(&mut self, node: usize) {
        self.computing = Some(node);
        self.move_all_that_can();
        self.check_that_nothing_waits_for(node);
        self.computing = None;
    }

    fn move_all_that_can(&mut self) {
        self.trace(format_args!("coming to rest, with {:?} computing", self.computing));
        self.set_calm(true);
        assert!((0..MOST_ROUNDS).any(|_| !self.round()), "frames go round for ever");
        self.set_calm(false);
    }

    fn set_calm(&mut self, calm: bool) {
        self.nodes.iter_mut().flat_map(|node| &mut node.ends).for_each(|end| end.out.calm = calm);
    }

    fn receive_everything(&mut self) {
        loop {
            self.come_to_rest();
            let receives = self.receives.len();
            for node in 0..self.nodes.len() {
                while !self.nodes[node].claimed.is_empty() {
                    self.receive_claimed(node);
                }
                while let Some(&message) = self.nodes[node].held.first() {
                    self.receive(
                        node,
                        if self.sends[message].tag.is_reserved() { Wish::RESERVED } else { Wish::ANYTHING },
                    );
                }
            }
            if self.receives.len() == receives {
                return assert!(self.sends.iter().all(|send| send.ending.is_some()), "a send outlasts every receive");
            }
        }
    }
}

fn new_node(rng: &mut Rng, peers: usize) -> Node {
    let budget_bytes = [0, 700, 6000, 40_000, 1 << 20][rng.usize(..5)];
    let budget = Arc::new(Budget::new(budget_bytes, [1, 2, 5, 16, 1_000_000][rng.usize(..5)]));
    let stats = Stats::shared();
    // Some generations wrap within the run.
    let mut proto = Tagged::new(budget.clone(), stats.clone(), u32::MAX - rng.u32(..100));
    (0..peers).for_each(|index| proto.add_peer(Peer::new(PeerId::fresh(index), Identity([index as u8; 16]))));
    let new_end = |_| End {
        terms: Terms::default(),
        connected: false,
        out: Pipe::new(rng.fork()),
        arriving: None,
        last_data_for: 0,
        cut_short: false,
        tampered: false,
    };
    Node {
        proto,
        stats,
        budget,
        budget_bytes,
        life: Life::Running,
        clock: Duration::ZERO,
        ends: (0..peers).map(new_end).collect(),
        posted: Vec::new(),
        held: Vec::new(),
        claimed: Vec::new(),
        probes: Vec::new(),
        kept: Vec::new(),
        lost_a_send_while_closing: false,
    }
}
