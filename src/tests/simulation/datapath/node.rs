//! One endpoint. It makes the calls on its datapath that the engine makes, a step at a time.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use fastrand::Rng;

use super::{
    link::SimulatedLink,
    platform::{Mail, Mailbox, SimulatedPlatform},
    wire::{Transport, Wires},
};
use crate::{
    Peer, PeerId,
    address::Identity,
    engine::datapath::Datapath,
    proto::{Budget, OpId, Tagged, Terms, rma::Opening},
    stats::Stats,
    tests::simulation::runner::Log,
};

/// Where a node is in the wait loop. Other nodes run between any two steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Polling,
    /// Its last round found nothing.
    AboutToArm,
    Asleep,
    Dead,
}

pub(super) struct Node {
    pub path: Datapath<SimulatedPlatform>,
    pub state: State,
    pub stats: Arc<Stats>,
    pub budget: Arc<Budget>,
    /// By node number, which is also the peer's index. They stay here when they have ended.
    pub links: BTreeMap<usize, (Wires, Terms)>,
    /// The numbers of the operations that have not ended.
    pub pending: HashMap<OpId, usize>,
    /// Of the peers' regions, open or being opened.
    pub handles: Vec<Arc<Opening>>,
    log: Log,
}

struct DropNotice {
    mailbox: Mailbox,
    owner: PeerId,
    key: u64,
}

impl Drop for DropNotice {
    fn drop(&mut self) {
        self.mailbox.post(Mail::HandleDropped { owner: self.owner, key: self.key });
    }
}

impl Node {
    pub fn new(rng: &mut Rng, peers: usize, log: Log) -> Self {
        let bytes = [0, 700, 6000, 1 << 20][rng.usize(..4)];
        let budget = Arc::new(Budget::new(bytes, [1, 2, 5, 1_000_000, 1_000_000][rng.usize(..5)]));
        let stats = Stats::shared();
        let tagged = Tagged::new(budget.clone(), stats.clone(), rng.u32(..));
        let mut path = Datapath::new(tagged, SimulatedPlatform::new(rng.fork()));
        (0..peers).for_each(|index| path.add_peer(Peer::new(PeerId::fresh(index), Identity([index as u8; 16]))));
        let (links, pending, handles) = Default::default();
        Self { path, state: State::Polling, stats, budget, links, pending, handles, log }
    }

    pub fn attach(&mut self, other: usize, wires: Wires, terms: Terms, rng: Rng) {
        if wires.transport != Transport::Loopback {
            self.path.platform_mut().watched.insert(other as u32, wires.clone());
        }
        self.path.attach(other as u32, SimulatedLink::new(wires.clone(), terms.checksum, rng, self.log.clone()), terms);
        self.links.insert(other, (wires, terms));
    }

    pub fn peer(&self, other: usize) -> PeerId {
        self.path.tagged.peer(other as u32).id()
    }

    pub fn has_ended(&self, other: usize) -> bool {
        self.path.tagged.peer(other as u32).ending().is_some()
    }

    pub fn is_at_envelope_cap(&self) -> bool {
        self.stats.messages_held.get() >= self.budget.envelope_cap as u64
    }

    pub fn new_handle(&mut self, other: usize, key: u64) -> Arc<Opening> {
        let (owner, mailbox) = (self.peer(other), self.path.platform().mailbox.clone());
        self.handles.push(Opening::new(owner, key, Box::new(DropNotice { mailbox, owner, key })));
        self.handles[self.handles.len() - 1].clone()
    }

    /// Comes before each call of the program's, which may cut a sleep short.
    pub fn begin_call(&mut self) {
        self.state = State::Polling;
        if self.path.count_call() {
            self.progress();
        }
    }

    /// A round for a program that does not wait.
    pub fn progress(&mut self) {
        let moved = self.attend() | self.path.round();
        self.path.scan_if_overdue(moved);
    }

    /// The next step of the wait loop. False if it sleeps on.
    pub fn wait(&mut self) -> bool {
        let quota = self.path.tagged.copied.quota();
        let before = self.state;
        self.state = match before {
            State::Polling if self.attend() | self.path.round() => State::Polling,
            State::Polling => State::AboutToArm,
            State::AboutToArm if self.path.arm() => State::Asleep,
            State::AboutToArm => {
                self.log.note("arming found work");
                State::Polling
            }
            State::Asleep if !self.path.platform().ready().is_empty() => {
                self.log.note("a sleeper was woken");
                self.path.serve_descriptors(None);
                State::Polling
            }
            State::Asleep | State::Dead => return false,
        };
        if self.path.tagged.copied.has_spent(quota) {
            self.log.note("a call spent its quota");
        }
        true
    }

    /// Acts on the mail. True if there was any.
    fn attend(&mut self) -> bool {
        while self.path.next_notice().is_some() {}
        let mut moved = false;
        while let Some(mail) = self.path.platform().mailbox.take() {
            match mail {
                Mail::HandleDropped { owner, key } => self.path.with_rma(|rma, cx| rma.release_dropped(cx, owner, key)),
                Mail::BackedOff { peer } => {
                    self.log.note("an export was retried");
                    self.path.with_rma(|rma, cx| rma.retry_open(cx, peer));
                }
            }
            moved = true;
        }
        moved
    }
}
