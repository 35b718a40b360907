//! What programs choose to do.

use std::time::Duration;

use super::{
    ledger::{Call, Region, Verb},
    node::State,
    world::World,
};
use crate::{
    Access, AtomicOp,
    proto::rma::{Target, Until},
    tests::simulation::memory::content,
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
    (World::test_now_and_then, 5),
    (World::run_nics, 60),
    (World::send_something, 60),
    (World::receive_something, 50),
    (World::greet_everyone, 20),
    (World::access_something, 100),
    (World::access_by_handle, 120),
    (World::access_in_a_burst, 12),
    (World::work_while_opening, 16),
    (World::open_something, 50),
    (World::drop_handle, 10),
    (World::share_something, 15),
    (World::close_something, 6),
    (World::cancel_something, 25),
    (|world, node| world.nodes[node].path.tagged.prefers_pull ^= true, 3),
    (World::suffer, 1),
];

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

    pub fn wait_until_asleep(&mut self, node: usize) {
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

    /// A program that polls for long leaves it to the upkeep to deactivate its idle links.
    fn test_now_and_then(&mut self, node: usize) {
        self.greet_everyone(node);
        for _ in 0..4 {
            let peer = self.rng.choice(self.nodes[node].links.keys()).copied().expect("every node has a link");
            if self.nodes[peer].state != State::Dead {
                self.send(peer, node);
            }
            self.compute(node);
            (0..12).for_each(|_| self.test(node));
        }
        self.wait_until_asleep(node);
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

    fn access_in_a_burst(&mut self, node: usize) {
        let (peer, key) = (self.any_peer(node), self.rng.u64(..KEYS));
        (0..self.rng.usize(3..10)).for_each(|_| self.access(node, peer, key));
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
        self.add_region(Region { serial, ..region });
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
