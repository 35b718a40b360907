//! Rounds and bytes, measured on ideal links and held to bounds that do not depend on how the algorithms are tuned.
//!
//! All ranks enter at once and every message takes one [`ROUND`], so the time to the last ending is the longest causal
//! chain of messages. A binary tree that enters each node once reaches every rank in
//! ⌈log₂ nodes⌉ + ⌈log₂ ranks of the fullest node⌉ rounds.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{
    call::{Call, KINDS},
    world::{ROUND, World},
};
use crate::{tests::simulation::runner::Log, wire::collective::Kind};

/// Up to this many bytes in all, a collective must take no more rounds than a barrier.
const SHORT: usize = 2 << 10;
/// From this many on, it must send no more bytes than it has to. No chunk may be shorter than twice this.
const LONG: usize = 32 << 10;
/// What rounding up to whole cache lines may add to one part of one chunk.
const ROUNDING: usize = 128;
/// So few ranks on one node may spend bytes to save rounds.
const FEW: usize = 16;

pub(super) fn measure(seed: u64, log: Log) {
    let mut rng = Rng::with_seed(seed);
    let size = match seed % 20 {
        9 => 200,
        19 => rng.usize(40..200),
        turn if turn % 2 == 0 => rng.usize(10..40),
        _ => rng.usize(1..10),
    };
    let mut world = World::new(size, true, rng, log);
    let group = world.add_group(&Vec::from_iter(0..size), &[]);
    let nodes = Vec::from_iter(world.endpoints.iter().map(|endpoint| endpoint.node));
    let layout = Layout { distinct: nodes.iter().copied().collect(), nodes };
    let mut calls = vec![Call::any(Kind::Barrier, size, 0, &mut world.rng)];
    for kind in KINDS.into_iter().filter(|&kind| size < 40 || kind != Kind::Alltoall) {
        let long = world.rng.usize(LONG..if size < 10 { 8 * LONG } else { LONG * 9 / 8 });
        calls.extend([8, long].map(|bytes| Call::any(kind, size, bytes, &mut world.rng)));
    }
    for (number, call) in calls.into_iter().enumerate() {
        world.log.trace(format_args!("measuring {call:?}"));
        let (start, first_entry) = (world.now, world.entries.len());
        for part in &mut world.groups[group].parts {
            // The second is never made. It keeps the group from being dropped.
            part.calls.splice(number.., [call.clone(), call.clone()]);
            part.stops_at = number + 1;
        }
        world.start(group);
        world.come_to_rest();
        let ends = world.entries[first_entry..].iter().map(|entry| entry.ending.as_ref().expect("a rank hangs").0);
        let rounds = (ends.max().unwrap() - start).div_duration_f64(ROUND).round() as usize;
        // A group's first collective begins with an allgather and a barrier, to learn the nodes.
        let most = layout.most_rounds(&call) + if number == 0 { 2 * log2(size) } else { 0 };
        assert!((usize::from(size > 1)..=most).contains(&rounds), "{rounds} rounds, and not {most}, for {call:?}");
        let messages = std::mem::take(&mut world.messages);
        if number > 0 {
            layout.check_traffic(&call, &messages, &world.log);
        }
    }
    world.check_endings(|_, _| false);
    world.check_that_nothing_is_left();
}

fn log2(count: usize) -> usize {
    count.next_power_of_two().ilog2() as usize
}

struct Layout {
    /// By rank.
    nodes: Vec<u64>,
    distinct: BTreeSet<u64>,
}

impl Layout {
    fn ranks_on(&self, node: u64) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(move |&rank| self.nodes[rank] == node)
    }

    fn most_rounds(&self, call: &Call) -> usize {
        let fullest = self.distinct.iter().map(|&node| self.ranks_on(node).count()).max().unwrap();
        // To a root and back. That is what it takes to agree on the call, and what each chunk may take.
        let barrier = 2 * (log2(self.distinct.len()) + log2(fullest));
        let body = match call.kind {
            Kind::Alltoall => self.nodes.len() - 1,
            _ if call.len() <= SHORT && !call.is_pairwise() => 0,
            _ => barrier * call.len().div_ceil(2 * LONG).max(1),
        };
        // Lengths that only two ranks know take a second agreement.
        barrier + body + if call.is_pairwise() { barrier } else { 0 }
    }

    fn check_traffic(&self, call: &Call, messages: &[(usize, usize, usize)], log: &Log) {
        let (size, count, len) = (self.nodes.len(), self.distinct.len(), call.len());
        let crossing = Vec::from_iter(messages.iter().filter(|&&(from, to, _)| self.nodes[from] != self.nodes[to]));
        let leaving = |node: u64| crossing.iter().filter(move |it| self.nodes[it.0] == node).map(|it| it.2);
        let entering = |node: u64| crossing.iter().filter(move |it| self.nodes[it.1] == node).map(|it| it.2);
        if call.kind == Kind::Barrier {
            assert!(messages.iter().all(|&(.., len)| len == 0), "a barrier has sent bytes");
            let most = self.distinct.iter().map(|&node| leaving(node).count()).max().unwrap();
            assert!(most <= 2 * log2(count), "{most} messages of a barrier leave one of {count} nodes");
        }
        if len < LONG || (count == 1 && size <= FEW) {
            return;
        }
        let total: usize = messages.iter().map(|&(.., len)| len).sum();
        match call.kind {
            Kind::Broadcast | Kind::Reduce => assert_eq!(total, (size - 1) * len, "the bytes of {call:?}"),
            Kind::Allreduce => assert_eq!(total, 2 * (size - 1) * len, "the bytes of {call:?}"),
            _ => {}
        }
        // On one node, each rank's own bytes are what must be balanced.
        if count == 1 {
            return self.with_a_node_each().check_shares(call, messages);
        }
        log.note("bytes were counted across nodes");
        self.check_shares(call, messages);
        for &node in &self.distinct {
            let (out, into) = (leaving(node).sum::<usize>(), entering(node).sum::<usize>());
            let (own, is_roots) = (self.blocks_on(node, call), node == self.nodes[call.root]);
            let (found, least) = match call.kind {
                Kind::Broadcast => (into, if is_roots { 0 } else { len }),
                Kind::Reduce => (out, if is_roots { 0 } else { len }),
                Kind::Gather => (out, if is_roots { 0 } else { own }),
                Kind::Scatter => (into, if is_roots { 0 } else { own }),
                Kind::Alltoall => {
                    let others = || (0..size).filter(|&rank| self.nodes[rank] != node);
                    let items = self.ranks_on(node).flat_map(|to| others().map(move |it| call.count_between(it, to)));
                    (into, items.sum::<usize>() * call.element.size())
                }
                _ => continue,
            };
            assert_eq!(found, least, "the bytes that cross at node {node} of {count}, in {call:?}");
        }
    }

    fn with_a_node_each(&self) -> Self {
        let nodes = 0..self.nodes.len() as u64;
        Self { nodes: nodes.clone().collect(), distinct: nodes.collect() }
    }

    fn blocks_on(&self, node: u64, call: &Call) -> usize {
        self.ranks_on(node).map(|rank| call.counts[rank] * call.element.size()).sum()
    }

    /// The collectives with no root, in which every node has a like share of the work.
    fn check_shares(&self, call: &Call, messages: &[(usize, usize, usize)]) {
        let (count, len) = (self.distinct.len(), call.len());
        let (mut out, mut into) = (vec![0; self.nodes.len().max(2)], vec![0; self.nodes.len().max(2)]);
        for &(from, to, len) in messages.iter().filter(|&&(from, to, _)| self.nodes[from] != self.nodes[to]) {
            out[self.nodes[from] as usize] += len;
            into[self.nodes[to] as usize] += len;
        }
        for &node in &self.distinct {
            let (out, into, others) = (out[node as usize], into[node as usize], len - self.blocks_on(node, call));
            let most = 2 * (count - 1) * (len.div_ceil(count) + ROUNDING * len.div_ceil(2 * LONG));
            let holds = match call.kind {
                Kind::Allreduce => out <= most && into <= most,
                Kind::Allgather => into == others,
                Kind::ReduceScatter => out == others,
                _ => true,
            };
            assert!(holds, "{out} bytes leave node {node} of {count}, and {into} enter it, in {call:?}");
        }
    }
}
