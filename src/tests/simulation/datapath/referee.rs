//! The promises that are checked as operations end, when every node sleeps, and at the end of a run.

use super::{
    ledger::{Call, Verb},
    node::State,
    world::World,
};
use crate::{
    ErrorKind, Status,
    proto::{Outcome, rma::Path},
    tests::simulation::memory::{content, is_scribbled},
};

impl World {
    /// Collects and judges the node's operations that have ended, in that order. It follows each call on the datapath.
    pub fn reap(&mut self, node: usize) {
        while let Some(id) = self.nodes[node].path.tagged.ops.oldest_listed() {
            let this = &mut self.nodes[node];
            let outcome = this.path.tagged.ops.collect(id).expect("a listed operation has ended");
            let number = this.pending.remove(&id).expect("an operation ends once");
            self.judge(number, outcome);
        }
    }

    fn judge(&mut self, number: usize, Outcome { result, buffer }: Outcome) {
        self.log.trace(format_args!("  #{number} ends: {result:?}"));
        let operation = &mut self.operations[number];
        let Call { node, peer, verb, .. } = operation.call;
        assert!(operation.memory.is_lent_as(&buffer), "#{number} does not give its buffer back");
        let bytes = operation.memory.take_back();
        let is_source = matches!(verb, Verb::Send | Verb::Put(_));
        assert!(!is_source || bytes == content(number, bytes.len()), "the buffer of #{number} was written");
        operation.result = Some(result.clone().map(drop));
        match result {
            Err(error) if error.kind() == ErrorKind::Cancelled => {
                assert!(operation.is_cancel_asked, "nobody cancelled #{number}");
                assert!(is_source || is_scribbled(&bytes), "#{number} is cancelled, and has bytes");
                self.pairs[node][peer].accesses.retain(|&other| other != number);
                self.pairs[node][peer].unreceived.retain(|&other| other != number);
                self.log.note(if verb.is_access() { "an access was cancelled" } else { "a message was cancelled" });
            }
            Err(error) => {
                let is_denied = verb.is_access() && error.kind() == ErrorKind::Denied;
                assert!(is_denied || self.nodes[node].has_ended(peer), "#{number} fails for no reason: {error}");
                if verb.is_access() {
                    self.judge_access(number, &bytes);
                }
            }
            Ok(status) if verb == Verb::Receive => self.judge_receive(number, status, &bytes),
            Ok(_) if verb == Verb::Send || verb.is_deferred() => {}
            Ok(_) => {
                self.judge_access(number, &bytes);
                let is_queued = |&send: &usize| self.nodes[node].path.tagged.is_queued(self.operations[send].id);
                if self.pairs[node][peer].unreceived.iter().filter(|&&send| send < number).any(is_queued) {
                    self.log.note("an access passed a send that lacked an envelope");
                }
            }
        }
    }

    fn judge_receive(&mut self, receive: usize, status: Status, bytes: &[u8]) {
        let Call { node, peer, .. } = self.operations[receive].call;
        let send = status.tag.data().expect("a message carries its number") as usize;
        let pair = &mut self.pairs[peer][node];
        let place = pair.unreceived.iter().position(|&other| other == send);
        pair.unreceived.remove(place.unwrap_or_else(|| panic!("#{receive} gets #{send}, which is not on its way")));
        let is_in_order =
            |&(other_send, other_receive): &(usize, usize)| (other_send < send) == (other_receive < receive);
        assert!(pair.matches.iter().all(is_in_order), "#{receive} gets #{send} out of order");
        pair.matches.push((send, receive));
        let (payload, rest) = bytes.split_at(self.operations[send].call.range.len());
        let is_right = status.len == payload.len() && payload == content(send, payload.len()) && is_scribbled(rest);
        assert!(is_right, "#{receive} has wrong bytes for #{send}");
        let heard_until = &mut self.pairs[node][peer].heard_until;
        *heard_until = self.operations[send].started.max(*heard_until);
    }

    /// Holds at any time.
    pub fn check_that_it_will_wake(&self, node: usize) {
        let this = &self.nodes[node];
        if this.state == State::Asleep && this.path.platform().ready().is_empty() {
            for (&peer, (wires, _)) in &this.links {
                assert!(
                    this.has_ended(peer) || !wires.has_frames(),
                    "a wake-up was lost: {node} sleeps with no descriptor ready, and frames from {peer} lie unread"
                );
            }
        }
    }

    /// Without reserved credit, the library's messages wait for envelopes as the program's do.
    fn may_be_held_up(&self, node: usize, peer: usize) -> bool {
        let (wires, terms) = &self.nodes[node].links[&peer];
        !terms.reserved_credit
            && !wires.is_broken()
            && [node, peer].iter().any(|&it| self.nodes[it].is_at_envelope_cap())
    }

    /// Holds when every node sleeps, and nothing will wake one.
    pub fn check_at_rest(&mut self) {
        for (node, peer) in self.linked_pairs() {
            let is_broken = self.nodes[node].links[&peer].0.is_broken();
            assert_eq!(self.nodes[node].has_ended(peer), is_broken, "{node} sleeps through the hang-up of {peer}");
            let may_be_held_up = self.may_be_held_up(node, peer);
            let pending = self.nodes[node].pending.values().filter(|&&it| self.operations[it].call.peer == peer);
            let has_excuse = |number: usize| match self.operations[number].call.verb {
                _ if is_broken => false,
                Verb::Send => self.pairs[node][peer].unreceived.contains(&number),
                Verb::Receive => self.pairs[peer][node].unreceived.is_empty(),
                _ => false,
            };
            if let Some(&number) = pending.filter(|&&number| !has_excuse(number)).min() {
                assert!(may_be_held_up, "#{number} hangs: {:?}", self.operations[number].call);
                self.log.note("a release-1 peer was held up");
            }
            if !may_be_held_up {
                while let Some(number) = self.pairs[node][peer].accesses.pop_front() {
                    self.apply_deferred(number);
                }
                self.compare_regions(node, peer);
                self.pairs[node][peer].heard_until = self.now;
                self.check_exports_of(node);
            }
        }
    }

    fn check_exports_of(&self, owner: usize) {
        if !self.nodes[owner].links.keys().any(|&peer| self.may_be_held_up(owner, peer)) {
            for region in self.regions.iter().filter(|region| region.owner == owner && !region.is_open()) {
                // A handle of the node's own region holds the very view that was exported.
                let paths = self.nodes[owner].handles.iter().filter_map(|handle| Some(&handle.found.get()?.path));
                let own = paths.filter(
                    |path| matches!(path, Path::Mapped(view) if view.as_ptr().cast_const() == region.actual.as_ptr()),
                );
                assert_eq!(
                    region.export.strong_count(),
                    own.count(),
                    "closed region {} of {owner} is still held",
                    region.key
                );
            }
        }
    }

    /// Holds when every node has died.
    pub fn check_that_nothing_is_left(&mut self) {
        for (number, operation) in self.operations.iter().enumerate() {
            assert!(operation.result.is_some(), "#{number} never ended");
            assert!(operation.memory.is_scribbled(), "the buffer of #{number} was written after its end");
        }
        for (node, peer) in self.linked_pairs() {
            assert!(!self.nodes[node].path.has_rma_with(peer as u32), "{node} keeps a queue for {peer}");
            assert_eq!(self.nodes[node].stats.kept.total(), 0, "{node} keeps a copy");
            assert_eq!(self.nodes[node].stats.operations.get(), 0, "{node} keeps an operation of the library's");
        }
    }
}
