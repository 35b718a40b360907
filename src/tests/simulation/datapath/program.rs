//! What programs do.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use super::{
    ledger::{Call, Operation, Region, Verb},
    model::operands,
    node::State,
    world::World,
};
use crate::{
    Access, AtomicOp, Error, ErrorKind, Filter, Status, Tag,
    proto::{
        Destination, Owner, SendMode,
        rma::{Target, Until, Work},
    },
    tests::simulation::memory::{Memory, content},
};

const KEYS: u64 = 3;
const LONGEST_MESSAGE: usize = 5000;

type Action = fn(&mut World, usize);

/// Each with its usual weight.
const ACTIONS: &[(Action, usize)] = &[
    (World::wait_a_little, 300),
    (World::wait_until_asleep, 100),
    (World::test, 30),
    (World::compute, 30),
    (World::run_nics, 60),
    (World::send_something, 60),
    (World::receive_something, 50),
    (World::greet_everyone, 20),
    (World::access_something, 100),
    (World::access_by_handle, 120),
    (World::work_while_opening, 8),
    (World::open_something, 50),
    (World::drop_handle, 10),
    (World::share_something, 15),
    (World::close_something, 6),
    (World::cancel_something, 25),
    (|world, node| world.nodes[node].path.tagged.prefers_pull ^= true, 3),
    (World::suffer, 1),
];

/// Choosing what to do.
impl World {
    /// A stretch of random actions. Each stretch has weights of its own, so that queues both fill and drain.
    pub fn improvise(&mut self, steps: usize) {
        let weights: Vec<usize> = ACTIONS.iter().map(|(_, weight)| weight * self.pick(&[0, 1, 1, 1, 2, 4])).collect();
        let total = weights.iter().sum::<usize>().max(1);
        for _ in 0..steps {
            let (node, mut lot) = (self.any_node(), self.rng.usize(..total));
            let drawn = weights.iter().position(|&weight| lot.checked_sub(weight).map(|left| lot = left).is_none());
            if let Some(drawn) = drawn.filter(|_| self.nodes[node].state != State::Dead) {
                ACTIONS[drawn].0(self, node);
            }
        }
    }

    /// Most of the traffic is between the first two nodes, so that its steps meet in many orders.
    fn any_node(&mut self) -> usize {
        let count = self.pick(&[2, 2, self.nodes.len()]);
        self.rng.usize(..count)
    }

    fn any_peer(&mut self, node: usize) -> usize {
        if node < 2 && !self.one_in(3) {
            return 1 - node;
        }
        self.rng.choice(self.nodes[node].links.keys()).copied().expect("every node has a link")
    }

    fn wait_a_little(&mut self, node: usize) {
        (0..self.pick(&[1, 1, 3])).for_each(|_| _ = self.wait(node));
    }

    fn wait_until_asleep(&mut self, node: usize) {
        (0..50).all(|_| self.wait(node));
    }

    fn test(&mut self, node: usize) {
        self.log.trace(format_args!("{node} makes progress"));
        self.nodes[node].state = State::Polling;
        self.nodes[node].progress();
        self.reap(node);
    }

    fn compute(&mut self, node: usize) {
        let time = Duration::from_millis(self.pick(&[1, 5, 11]));
        self.log.trace(format_args!("{node} computes for {time:?}"));
        self.nodes[node].path.platform_mut().elapsed += time;
    }

    fn run_nics(&mut self, node: usize) {
        self.nodes[node].links.values().for_each(|(wires, _)| _ = wires.run_nic(&self.log));
    }

    fn send_something(&mut self, node: usize) {
        let peer = self.any_peer(node);
        self.send(node, peer);
    }

    fn send(&mut self, node: usize, peer: usize) {
        let longest = self.pick(&[32, 1000, LONGEST_MESSAGE]);
        let len = self.rng.usize(..=longest);
        self.start(Call { node, peer, verb: Verb::Send, key: 0, range: 0..len });
    }

    fn receive_something(&mut self, node: usize) {
        let peer = self.any_peer(node);
        self.receive(node, peer);
    }

    pub fn receive(&mut self, node: usize, peer: usize) {
        self.start(Call { node, peer, verb: Verb::Receive, key: 0, range: 0..LONGEST_MESSAGE });
    }

    /// With so many links active, the idle ones are worth deactivating.
    fn greet_everyone(&mut self, node: usize) {
        for peer in Vec::from_iter(self.nodes[node].links.keys().copied()) {
            self.start(Call { node, peer, verb: Verb::Send, key: 0, range: 0..0 });
        }
    }

    fn access_something(&mut self, node: usize) {
        let (peer, key) = (self.any_peer(node), self.rng.u64(..KEYS));
        self.access(node, peer, key);
    }

    /// The peer and the key of a region that the node has opened.
    fn any_handle(&mut self, node: usize) -> Option<(usize, u64)> {
        let open: Vec<_> = self.nodes[node].handles.iter().filter(|handle| handle.found.get().is_some()).collect();
        self.rng.choice(open).map(|handle| (handle.start.peer.index as usize, handle.start.key))
    }

    fn access_by_handle(&mut self, node: usize) {
        match self.any_handle(node) {
            Some((peer, key)) => self.access(node, peer, key),
            None => self.open_something(node),
        }
    }

    fn access(&mut self, node: usize, peer: usize, key: u64) {
        let share = self.share_of(node);
        let (until, op) = (self.pick(&[Until::Local, Until::Remote]), self.pick(&[AtomicOp::Add, AtomicOp::Swap]));
        let verb = self.pick(&[
            Verb::Put(until),
            Verb::Put(until),
            Verb::Get,
            Verb::Get,
            Verb::Atomic(op, until),
            Verb::Flush,
        ]);
        let longest = self.pick(&[8, 64, 64, 1500, share.len(), share.len()]);
        let len = self.rng.usize(if longest > 8 { longest / 2 } else { 0 }..=longest);
        // Short accesses crowd together, so that their order matters.
        let offset = share.start + self.rng.usize(..=(share.len() - len).min(2 * len));
        let range = match verb {
            Verb::Flush => 0..0,
            Verb::Atomic(..) => offset / 8 * 8..offset / 8 * 8 + (len / 64).max(1) * 8,
            _ => offset..offset + len,
        };
        self.start(Call { node, peer, verb, key, range });
    }

    fn open_something(&mut self, node: usize) {
        let peer = self.any_peer(node);
        for _ in 0..self.pick(&[1, 1, 2]) {
            let key = self.rng.u64(..KEYS);
            self.start(Call { node, peer, verb: Verb::Open, key, range: 0..0 });
        }
    }

    /// The node uses a peer's region while another open is under way, on a link that goes idle in between. Chance alone
    /// seldom puts so many steps in a row. Any of them may be left out.
    fn work_while_opening(&mut self, node: usize) {
        let Some((peer, key)) = self.any_handle(node).filter(|&(peer, _)| self.nodes[peer].state != State::Dead) else {
            return;
        };
        let steps: [&dyn Fn(&mut Self); 10] = [
            &|world| world.greet_everyone(node),
            &|world| world.start(Call { node, peer, verb: Verb::Open, key, range: 0..0 }),
            &|world| world.wait_until_asleep(node),
            &|world| world.send(peer, node),
            &|world| world.wait_until_asleep(peer),
            &|world| world.access(node, peer, key),
            &|world| world.wait_until_asleep(node),
            &|world| world.send(peer, node),
            &|world| world.wait_a_little(peer),
            &|world| world.wait_a_little(node),
        ];
        for step in steps {
            if !self.one_in(10) {
                step(self);
            }
        }
    }

    fn drop_handle(&mut self, node: usize) {
        if let Some(place) = self.rng.choice(0..self.nodes[node].handles.len()) {
            let Target { peer, key, .. } = self.nodes[node].handles.remove(place).start;
            self.log.trace(format_args!("{node} drops a handle of region {key} of {}", peer.index));
        }
    }

    pub fn share_something(&mut self, owner: usize) {
        let key = self.rng.u64(..KEYS);
        if let Some(last) = self.regions.iter().rfind(|region| (region.owner, region.key) == (owner, key)) {
            if last.is_open() {
                return;
            }
            self.log.note("a region's key was used again");
        }
        let whole = self.share_of(self.nodes.len()).start;
        let len = if self.one_in(6) { self.rng.usize(1..whole) } else { whole };
        let access = if self.one_in(6) { Access::ReadOnly } else { Access::ReadWrite };
        self.log.trace(format_args!("{owner} shares region {key}: {len} bytes, {access:?}"));
        self.begin_call(owner);
        let (region, memory) = Region::new(owner, key, content(self.rng.usize(..), len), access, self.now);
        let serial = self.nodes[owner].path.add_region(key, memory, access).expect("the key is free");
        self.regions.push(Region { serial, ..region });
    }

    fn close_something(&mut self, owner: usize) {
        let key = self.rng.u64(..KEYS);
        self.close(|region| (region.owner, region.key) == (owner, key));
    }

    fn cancel_something(&mut self, node: usize) {
        let skipped = self.rng.usize(..4);
        let own = (0..self.operations.len()).rev().filter(|&number| self.operations[number].call.node == node);
        let Some(number) = own.into_iter().nth(skipped) else { return };
        self.log.trace(format_args!("{node} cancels #{number}"));
        self.begin_call(node);
        self.operations[number].is_cancel_asked = true;
        self.nodes[node].path.cancel(self.operations[number].id);
        self.reap(node);
    }

    fn suffer(&mut self, node: usize) {
        let peer = self.any_peer(node);
        if self.one_in(3) { self.die(node) } else { self.hang_up(node, peer) }
    }
}

/// Making the calls, as the engine makes them.
impl World {
    fn begin_call(&mut self, node: usize) {
        self.nodes[node].begin_call();
        self.reap(node);
        self.now += 1;
    }

    pub fn start(&mut self, call: Call) {
        let (&Call { node, peer, verb, key, .. }, number, len) = (&call, self.operations.len(), call.range.len());
        self.log.trace(format_args!("{node} starts #{number}: {call:?}"));
        self.begin_call(node);
        let mut memory = match verb {
            Verb::Send | Verb::Put(_) => Memory::holding(content(number, len)),
            Verb::Atomic(_, Until::Local) => Memory::scribbled(0),
            _ => Memory::scribbled(len),
        };
        let (this, pair) = (&mut self.nodes[node], &mut self.pairs[node][peer]);
        let (buffer, mut opening) = (memory.lend(1, &mut self.rng), Weak::new());
        let target = Target::new(this.peer(peer), key, call.range.start as u64);
        let work = match verb {
            Verb::Send | Verb::Receive => None,
            Verb::Put(until) => Some(Work::Put(until)),
            Verb::Get => Some(Work::Get),
            Verb::Atomic(op, until) => Some(Work::atomic(op, &operands(number, len), until).expect("the op suits")),
            Verb::Flush => Some(Work::Flush),
            Verb::Open => {
                let handle = this.new_handle(peer, key);
                opening = Arc::downgrade(&handle);
                pair.opened.push(key);
                Some(Work::Open(handle))
            }
        };
        let id = if let Some(work) = work {
            pair.accesses.push_back(number);
            this.path.access(target, work, buffer, Owner::LISTED).0
        } else if verb == Verb::Send {
            pair.unreceived.push(number);
            let status = Status { peer: target.peer, tag: Tag::new(0).with_data(number as u64), len };
            let attempt = this.path.attempt_send(peer as u32, status.tag, buffer.span_at(0, len));
            this.path.send(status, buffer, SendMode::Standard, Owner::LISTED, attempt)
        } else {
            this.path.receive(Some(target.peer), Filter::ANY, Destination::Buffer(buffer), Owner::LISTED)
        };
        this.pending.insert(id, number);
        let (started, heard_until) = (self.now, pair.heard_until);
        let (is_cancel_asked, result) = (false, None);
        self.operations.push(Operation { call, id, memory, started, heard_until, opening, is_cancel_asked, result });
        self.reap(node);
    }

    /// Closes the chosen regions, of those whose owners live.
    pub fn close(&mut self, is_chosen: impl Fn(&Region) -> bool) {
        for place in 0..self.regions.len() {
            let region @ &Region { owner, key, .. } = &self.regions[place];
            if region.is_open() && is_chosen(region) && self.nodes[owner].state != State::Dead {
                self.log.trace(format_args!("{owner} closes region {key}"));
                self.begin_call(owner);
                self.regions[place].life.end = self.now;
                self.nodes[owner].path.with_rma(|rma, cx| rma.close_region(cx, key));
                self.reap(owner);
            }
        }
    }

    fn hang_up(&mut self, node: usize, peer: usize) {
        self.log.trace(format_args!("{node} hangs up on {peer}"));
        self.nodes[node].state = State::Polling;
        self.nodes[node].path.end(peer as u32, Error::new(ErrorKind::Abandoned, "was given up"));
        self.reap(node);
    }

    /// To the others it is a kill. The node itself lets go of everything, which the referee checks.
    pub fn die(&mut self, node: usize) {
        Vec::from_iter(self.nodes[node].links.keys().copied()).into_iter().for_each(|peer| self.hang_up(node, peer));
        self.close(|region| region.owner == node);
        self.nodes[node].handles.clear();
        self.wait_until_asleep(node);
        self.nodes[node].state = State::Dead;
    }
}
