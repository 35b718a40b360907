//! The naive model of regions: each origin's accesses to a peer are applied whole, one after another.
//!
//! Each origin has a share of every region to itself, so its own order settles every byte. Where an access races with
//! a close or a hang-up, the model allows each outcome that some order of the two would give.

use super::{
    ledger::{Call, Region, Time, Verb},
    wire::Transport,
    world::World,
};
use crate::{
    AtomicOp, Error, ErrorKind,
    memory::Denial,
    proto::{quota::QUANTUM, rma::Target},
    tests::simulation::memory::{content, is_scribbled},
};

/// An atomic's operands.
pub(super) fn operands(number: usize, len: usize) -> Vec<u64> {
    content(number, len).chunks_exact(8).map(|bytes| u64::from_ne_bytes(bytes.try_into().unwrap())).collect()
}

impl World {
    /// The regions that an access may have reached, and whether it may have found none.
    fn candidates(&self, number: usize) -> (Vec<usize>, bool) {
        let operation = &self.operations[number];
        let Call { node, peer, key, verb, .. } = operation.call;
        // An origin goes on using a region that it has opened until it hears of the close.
        let may_be_stale = verb != Verb::Open && self.pairs[node][peer].opened.contains(&key);
        let since = if may_be_stale { operation.heard_until } else { operation.started };
        let is_candidate = |region: &Region| (region.owner, region.key) == (peer, key) && region.life.end > since;
        let found: Vec<usize> = (0..self.regions.len()).filter(|&it| is_candidate(&self.regions[it])).collect();
        let was_always_open =
            |&it: &usize| self.regions[it].life.start < operation.started && self.regions[it].is_open();
        let may_find_none = !found.iter().any(was_always_open);
        (found, may_find_none)
    }

    /// The regions that would allow an access, and the denials that it may have met instead.
    fn verdicts(&self, number: usize) -> (Vec<usize>, Vec<Denial>) {
        let ((mut allowing, may_find_none), call) = (self.candidates(number), &self.operations[number].call);
        let denials = allowing.iter().filter_map(|&it| self.regions[it].denial_of(call));
        let denials = denials.chain(may_find_none.then_some(Denial::NoSuchKey)).collect();
        allowing.retain(|&it| self.regions[it].denial_of(call).is_none());
        (allowing, denials)
    }

    /// Judges an access whose ending is final. `bytes` are what its buffer held.
    pub fn judge_access(&mut self, number: usize, bytes: &[u8]) {
        let call = self.operations[number].call.clone();
        while let Some(earlier) = self.pairs[call.node][call.peer].accesses.pop_front().filter(|&it| it != number) {
            self.apply_deferred(earlier);
        }
        let (allowing, denials) = self.verdicts(number);
        match self.operations[number].result.clone().expect("the access has ended") {
            result if call.verb == Verb::Flush => self.judge_flush(number, result.err().map(|error| error.kind())),
            Err(error) if error.kind() != ErrorKind::Denied => {
                self.log.note("an access ended with its peer");
                self.forget(number, &allowing);
            }
            Err(error) => {
                assert!(matches!(call.verb, Verb::Put(_)) || is_scribbled(bytes), "#{number} is denied, and has bytes");
                self.judge_denial(number, &error, &denials);
            }
            Ok(()) if call.verb == Verb::Open => self.judge_open(number, &allowing),
            Ok(()) => self.judge_success(number, allowing, bytes),
        }
    }

    fn judge_success(&mut self, number: usize, mut allowing: Vec<usize>, bytes: &[u8]) {
        let call = self.operations[number].call.clone();
        assert!(!allowing.is_empty(), "#{number} succeeds, and should be denied: {call:?}");
        if !matches!(call.verb, Verb::Put(_)) {
            let could_give = |it: &Region| !it.is_known(&call.range) || it.expected[call.range.clone()] == *bytes;
            allowing.retain(|&it| could_give(&self.regions[it]));
            assert!(!allowing.is_empty(), "#{number} fetches the wrong bytes: {call:?}");
        }
        let [only] = allowing[..] else { return self.forget(number, &allowing) };
        self.apply(number, only);
        let (region, later) = (&self.regions[only], &self.pairs[call.node][call.peer].accesses);
        if region.is_known(&call.range) && !later.iter().any(|&it| self.operations[it].call.verb.writes()) {
            let has_taken_effect = region.actual[call.range.clone()] == region.expected[call.range.clone()];
            assert!(has_taken_effect, "#{number} has ended, and the region has other bytes: {call:?}");
        }
    }

    fn judge_denial(&self, number: usize, error: &Error, denials: &[Denial]) {
        self.log.note(match denials.iter().find(|denial| error.to_string().ends_with(&denial.to_string())) {
            Some(Denial::NoSuchKey) => "an access was denied for its key",
            Some(Denial::ReadOnly) => "an access was denied as read-only",
            Some(_) => "an access was denied as out of range",
            None => panic!("#{number} may be denied only for {denials:?}: {error}"),
        });
    }

    fn judge_flush(&mut self, number: usize, failure: Option<ErrorKind>) {
        let Call { node, peer, .. } = self.operations[number].call;
        let pair = &mut self.pairs[node][peer];
        if failure.is_none() {
            assert!(!pair.flush_must_fail, "flush #{number} hides the denial of a deferred access");
        } else if failure == Some(ErrorKind::Denied) {
            assert!(pair.flush_may_fail, "flush #{number} reports a denial, and there was none");
            self.log.note("a flush reported a deferred denial");
        }
        (pair.flush_may_fail, pair.flush_must_fail) = (false, false);
    }

    fn judge_open(&self, number: usize, candidates: &[usize]) {
        // The program may have dropped the handle already.
        let Some(opening) = self.operations[number].opening.upgrade() else { return };
        let found = opening.found.get().expect("an open that succeeds has found a region");
        let describes =
            |it: &Region| (it.serial, it.actual.len(), it.access) == (found.serial, found.len as usize, found.access);
        assert!(candidates.iter().any(|&it| describes(&self.regions[it])), "#{number} opens the wrong region");
    }

    /// Applies an access that ended before its outcome was known, and must have had it by now.
    pub fn apply_deferred(&mut self, number: usize) {
        let ((allowing, denials), operation) = (self.verdicts(number), &self.operations[number]);
        let Call { node, peer, verb, .. } = operation.call;
        assert!(verb.is_deferred() && operation.result.is_some(), "a later access has ended before #{number}");
        let pair = &mut self.pairs[node][peer];
        pair.flush_may_fail |= !denials.is_empty();
        pair.flush_must_fail |= allowing.is_empty();
        match allowing[..] {
            [only] if denials.is_empty() && !self.nodes[node].links[&peer].0.is_broken() => self.apply(number, only),
            _ => self.forget(number, &allowing),
        }
    }

    fn apply(&mut self, number: usize, region: usize) {
        let (Call { verb, range, .. }, region) = (&self.operations[number].call, &mut self.regions[region]);
        if !region.is_open() {
            self.log.note("an access raced with a close");
        }
        if range.len() > QUANTUM {
            self.log.note("an access longer than a quantum took effect");
        }
        if verb.writes() && !region.is_known(range) {
            region.unknown.push(range.clone());
        }
        let bytes = &mut region.expected[range.clone()];
        match verb {
            Verb::Put(_) | Verb::Atomic(AtomicOp::Swap, _) => bytes.copy_from_slice(content(number, range.len())),
            Verb::Atomic(..) => {
                for (place, operand) in bytes.chunks_exact_mut(8).zip(operands(number, range.len())) {
                    let sum = u64::from_ne_bytes((*place).try_into().unwrap()).wrapping_add(operand);
                    place.copy_from_slice(&sum.to_ne_bytes());
                }
            }
            _ => {}
        }
        if matches!(verb, Verb::Atomic(..)) && range.len() > QUANTUM / 8 {
            self.log.note("an atomic was applied in pieces");
        }
    }

    /// The access may have changed any of these regions, in whole or in part.
    fn forget(&mut self, number: usize, regions: &[usize]) {
        let call = &self.operations[number].call;
        if call.verb.writes() {
            regions.iter().for_each(|&it| self.regions[it].unknown.push(call.range.clone()));
            if self.nodes[call.node].links[&call.peer].0.is_broken() {
                self.pairs[call.node][call.peer].abandoned.push(number);
            }
        }
    }

    /// A write that set out before a hang-up may find a region that is shared after it.
    pub fn add_region(&mut self, mut region: Region) {
        for &number in self.pairs.iter().flat_map(|pairs| &pairs[region.owner].abandoned) {
            let call = &self.operations[number].call;
            if call.key == region.key && region.denial_of(call).is_none() {
                region.unknown.push(call.range.clone());
            }
        }
        self.regions.push(region);
    }

    /// The time by which the origin of an access that starts now must know of every close of the peer's.
    pub fn heard_until(&mut self, node: usize, target: Target) -> Time {
        let peer = target.peer.index as usize;
        let wires = &self.nodes[node].links[&peer].0;
        let is_all_in_the_ring = wires.transport == Transport::Ring
            && !wires.is_broken()
            && !self.nodes[peer].path.tagged.is_sending(node as u32);
        // An access through a mapping takes in what has arrived first.
        let is_mapped = self.nodes[node].path.rma().bypasses_owner(target);
        if is_all_in_the_ring && is_mapped { self.now } else { self.pairs[node][peer].heard_until }
    }

    /// Holds when all of the origin's accesses to the owner have had their effect. The model learns what it did not know.
    pub fn compare_regions(&mut self, origin: usize, owner: usize) {
        let share = self.share_of(origin);
        self.pairs[origin][owner].abandoned.clear();
        for region in self.regions.iter_mut().filter(|region| region.owner == owner) {
            for range in region.unknown.extract_if(.., |range| share.contains(&range.start)) {
                region.expected[range.clone()].copy_from_slice(&region.actual[range]);
            }
            let share = share.start.min(region.actual.len())..share.end.min(region.actual.len());
            let (key, is_right) = (region.key, region.actual[share.clone()] == region.expected[share]);
            assert!(is_right, "region {key} of {owner} does not hold what the accesses of {origin} should leave");
        }
    }
}
