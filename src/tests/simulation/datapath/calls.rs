//! A program's calls, made on the datapath as the engine makes them, and entered in the ledger.

use std::sync::{Arc, Weak};

use super::{
    ledger::{Call, Operation, Region, Verb},
    model::operands,
    node::State,
    world::World,
};
use crate::{
    Error, ErrorKind, Filter, Status, Tag,
    proto::{
        Destination, Owner, SendMode,
        rma::{Target, Until, Work},
    },
    tests::simulation::memory::{Memory, content},
};

impl World {
    pub fn begin_call(&mut self, node: usize) {
        self.nodes[node].begin_call();
        self.reap(node);
        self.now += 1;
    }

    pub fn start(&mut self, call: Call) {
        let (&Call { node, peer, verb, key, .. }, number, len) = (&call, self.operations.len(), call.range.len());
        self.log.trace(format_args!("{node} starts #{number}: {call:?}"));
        self.begin_call(node);
        let target = Target::new(self.nodes[node].peer(peer), key, call.range.start as u64);
        let (started, heard_until) = (self.now, self.heard_until(node, target));
        let mut memory = match verb {
            Verb::Send | Verb::Put(_) => Memory::holding(content(number, len)),
            Verb::Atomic(_, Until::Local) => Memory::scribbled(0),
            _ => Memory::scribbled(len),
        };
        let (this, pair) = (&mut self.nodes[node], &mut self.pairs[node][peer]);
        let (buffer, mut opening) = (memory.lend(1, &mut self.rng), Weak::new());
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
                self.nodes[owner].path.with_rma(|rma, cx| rma.close_region(cx, key, &[]));
                self.reap(owner);
            }
        }
    }

    pub fn hang_up(&mut self, node: usize, peer: usize) {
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
