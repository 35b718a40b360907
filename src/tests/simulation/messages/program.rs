//! What programs do, made into calls on the protocol in the way that an endpoint makes them.

use std::time::Duration;

use super::{
    ledger::{Ending, LONGEST_MESSAGE, Operation, Place, RESERVED_TAG, Receive, Send, Wish},
    world::{Life, World},
};
use crate::{
    Error, ErrorKind, Filter, Status, Tag,
    proto::{Attempt, Destination, Notify, OpId, Owner, SendMode},
    tests::simulation::memory::{Memory, content},
    wire::WHOLE_FRAME,
};

type Action = fn(&mut World, usize);

/// Each with its usual weight.
const ACTIONS: &[(Action, usize)] = &[
    (World::send, 100),
    (World::receive_something, 80),
    (World::probe_or_claim, 20),
    (World::post_or_cancel_probe, 15),
    (World::receive_claimed, 10),
    (World::refuse_claimed, 4),
    (World::discard, 4),
    (World::let_a_second_pass, 15),
    (World::cancel_send, 20),
    (World::cancel_receive, 10),
    (World::poll_something, 250),
    (|world, node| _ = world.settle(node), 150),
    (World::pull_from_stalled_peer, 40),
    (|world, node| world.nodes[node].proto.prefers_pull ^= true, 3),
    (World::compute, 4),
    (World::suffer, 2),
];

impl World {
    /// A stretch of random actions. Each stretch has weights of its own, so that queues both fill and drain.
    pub fn improvise(&mut self) {
        let weights: Vec<usize> = ACTIONS.iter().map(|(_, weight)| weight * self.pick(&[0, 1, 1, 1, 2, 4])).collect();
        let total = weights.iter().sum::<usize>().max(1);
        for _ in 0..self.rng.usize(20..600) {
            let (node, mut lot) = (self.any_node(), self.rng.usize(..total));
            let drawn = weights.iter().position(|&weight| lot.checked_sub(weight).map(|left| lot = left).is_none());
            match (self.nodes[node].life, drawn) {
                (Life::Running, Some(drawn)) => ACTIONS[drawn].0(self, node),
                (Life::Gone, _) => {}
                _ => {
                    self.poll_something(node);
                    self.settle(node);
                    self.go_on_closing(node);
                }
            }
        }
    }

    fn any_tag(&mut self) -> Tag {
        if self.one_in(8) {
            return RESERVED_TAG;
        }
        Tag::new(self.pick(&[0, 0, 1, 2, u64::MAX])).in_space(self.pick(&[0, 0, 0, 0, u32::MAX]))
    }

    fn any_wish(&mut self) -> Wish {
        let filter = Filter::masked(self.any_tag(), self.pick(&[u64::MAX, u64::MAX, 1, 0]));
        let filter = filter.with_space_mask(self.pick(&[u32::MAX, u32::MAX, 0]));
        Wish { source: self.rng.bool().then(|| self.any_node()), filter }
    }

    fn any_owner(&mut self, operation: Operation) -> Owner {
        Owner { notify: self.pick(&[Notify::Queue, Notify::Keep, Notify::List]), context: operation.to_context() }
    }

    fn started(&mut self, node: usize, id: OpId, owner: Owner) {
        if owner.notify != Notify::Queue {
            self.nodes[node].kept.push((id, Operation::from_context(owner.context)));
        }
    }

    fn send(&mut self, from: usize) {
        let (number, to) = (self.sends.len(), self.any_node());
        let terms = self.nodes[from].ends[to].terms;
        let len = if self.rng.bool() {
            self.pick(&[1, 32, WHOLE_FRAME, terms.eager_limit, terms.data_limit]) + self.rng.usize(..3) - 1
        } else {
            let longest = self.pick(&[300, 4000, LONGEST_MESSAGE]);
            self.rng.usize(..=longest)
        };
        let tag = self.any_tag().with_data(number as u64);
        let mode =
            if self.one_in(3) { self.pick(&[SendMode::Synchronous, SendMode::Tracked]) } else { SendMode::Standard };
        let (parts, owner) = (self.pick(&[1, 1, 1, 2, 5]), self.any_owner(Operation::Send(number)));
        self.trace(format_args!("{from} sends #{number} to {to}: {len} bytes, {tag:?}, {mode:?}"));
        let mut memory = Memory::holding(content(number, len));
        let buffer = memory.lend(parts, &mut self.rng);
        self.sends.push(Send {
            from,
            to,
            tag,
            len,
            mode,
            memory,
            id: None,
            place: Place::Queued,
            offered_at: None,
            is_all_there: false,
            cancel_asked: false,
            ending: None,
        });
        let node = &mut self.nodes[from];
        let status = Status { peer: node.peer(to), tag, len };
        let attempt = match mode != SendMode::Standard || buffer.parts() > 1 {
            true => Attempt::Nothing,
            false => node.proto.attempt_send(&mut node.ends[to].out, to as u32, tag, buffer.span_at(0, len)),
        };
        let id = node.proto.send(status, buffer, mode, owner, attempt);
        self.sends[number].id = Some(id);
        self.started(from, id, owner);
        if self.rng.bool() {
            self.pump(from, to);
        }
        self.reap(from);
    }

    fn any_destination(&mut self) -> (Option<Memory>, Destination, Owner) {
        let mut owner = self.any_owner(Operation::Receive(self.receives.len()));
        if self.one_in(5) {
            owner.notify = Notify::Keep;
            return (None, Destination::NewVec, owner);
        }
        let short = self.rng.usize(..4000);
        let mut memory = Memory::scribbled(self.pick(&[0, short, LONGEST_MESSAGE, LONGEST_MESSAGE, LONGEST_MESSAGE]));
        let buffer = memory.lend(self.pick(&[1, 1, 2, 9]), &mut self.rng);
        (Some(memory), Destination::Buffer(buffer), owner)
    }

    fn receive_something(&mut self, at: usize) {
        let wish = self.any_wish();
        self.receive(at, wish);
    }

    pub fn receive(&mut self, at: usize, wish: Wish) {
        let (number, (memory, into, owner)) = (self.receives.len(), self.any_destination());
        self.trace(format_args!("{at} posts receive {number}: {wish:?}"));
        let node = &mut self.nodes[at];
        let id = node.proto.receive(wish.source.map(|source| node.peer(source)), wish.filter, into, owner);
        self.receives.push(Receive { at, wish, memory, id, message: None, withdrawn: false, ending: None });
        self.started(at, id, owner);
        match self.oldest_held(at, wish) {
            Some(place) => {
                let message = self.nodes[at].held.remove(place);
                self.pair(number, message);
            }
            None => self.nodes[at].posted.push(number),
        }
        self.reap(at);
    }

    fn oldest_held(&self, at: usize, wish: Wish) -> Option<usize> {
        self.nodes[at].held.iter().position(|&message| wish.accepts(&self.sends[message]))
    }

    fn probe_or_claim(&mut self, at: usize) {
        let (wish, claims) = (self.any_wish(), self.rng.bool());
        let place = self.oldest_held(at, wish);
        let expected = match place.map(|place| self.nodes[at].held[place]) {
            Some(message) => Ok(Some(self.status_of(message))),
            None if wish.source.is_some_and(|source| self.nodes[at].has_ended(source)) => Err(()),
            None => Ok(None),
        };
        self.trace(format_args!("{at} probes for {wish:?}, claiming {claims}"));
        let node = &mut self.nodes[at];
        let source = wish.source.map(|source| node.peer(source));
        if !claims {
            return assert_eq!(node.proto.probe(source, wish.filter).map_err(drop), expected);
        }
        let claim = node.proto.claim(source, wish.filter).map_err(drop);
        assert_eq!(claim.as_ref().map(|claim| claim.as_ref().map(|it| it.status())).map_err(drop), expected);
        if let (Ok(Some(handle)), Some(place)) = (claim, place) {
            let message = node.held.remove(place);
            node.claimed.push((message, handle));
            self.sends[message].place = Place::Claimed;
        }
    }

    /// As a blocking probe does, once it has found nothing.
    fn post_or_cancel_probe(&mut self, at: usize) {
        let (wish, cancels) = (self.any_wish(), self.one_in(4));
        let node = &mut self.nodes[at];
        let source = wish.source.map(|source| node.peer(source));
        if let Some(&(id, _)) = node.probes.first().filter(|_| cancels) {
            node.proto.cancel(id);
            assert!(!node.proto.ops.is_pending(id), "a posted probe can always be cancelled");
        } else if matches!(node.proto.probe(source, wish.filter), Ok(None)) {
            node.probes.push((node.proto.post_probe(source, wish.filter, Owner::KEEP), wish));
            self.trace(format_args!("{at} posts a probe: {wish:?}"));
        }
        self.reap(at);
    }

    pub fn receive_claimed(&mut self, at: usize) {
        let Some(place) = self.rng.choice(0..self.nodes[at].claimed.len()) else { return };
        let (message, handle) = self.nodes[at].claimed.remove(place);
        let (number, (memory, into, owner)) = (self.receives.len(), self.any_destination());
        let id = self.nodes[at].proto.receive_claimed(handle, into, owner).expect("the claim is this endpoint's");
        let wish = Wish::ANYTHING;
        self.receives.push(Receive { at, wish, memory, id, message: None, withdrawn: false, ending: None });
        self.started(at, id, owner);
        self.note("a claimed message was received");
        self.pair(number, message);
        self.reap(at);
    }

    fn refuse_claimed(&mut self, at: usize) {
        let Some(place) = self.rng.choice(0..self.nodes[at].claimed.len()) else { return };
        let (message, handle) = self.nodes[at].claimed.remove(place);
        self.nodes[at].proto.decline(handle).expect("the claim is this endpoint's");
        self.refused(message);
        self.reap(at);
    }

    fn discard(&mut self, at: usize) {
        let wish = self.any_wish();
        let node = &mut self.nodes[at];
        let count = node.proto.discard(wish.source.map(|source| node.peer(source)), wish.filter);
        let (accepted, others): (Vec<_>, _) =
            node.held.iter().partition(|&&message| wish.accepts(&self.sends[message]));
        assert_eq!(count, accepted.len(), "how many messages {wish:?} discards");
        node.held = others;
        accepted.into_iter().for_each(|message| self.refused(message));
        self.reap(at);
    }

    fn refused(&mut self, message: usize) {
        self.trace(format_args!("#{message} is refused"));
        let send = &mut self.sends[message];
        send.place = Place::Refused;
        if self.nodes[send.to].ends[send.from].arriving == Some(message) {
            self.note("a refused message was coming in");
        }
    }

    pub fn let_a_second_pass(&mut self, at: usize) {
        self.trace(format_args!("{at} does its upkeep"));
        let node = &mut self.nodes[at];
        node.clock += Duration::from_secs(1);
        node.proto.keep_up(node.clock);
    }

    /// One of the latest few that pass `test`, ended or not.
    fn any_recent(&mut self, count: usize, test: impl Fn(&Self, usize) -> bool) -> Option<usize> {
        let skipped = self.rng.usize(..5);
        (0..count).rev().filter(|&number| test(self, number)).nth(skipped)
    }

    fn cancel_send(&mut self, node: usize) {
        let found = self.any_recent(self.sends.len(), |world, number| world.sends[number].from == node);
        let Some(number) = found else { return };
        self.trace(format_args!("{node} cancels #{number}"));
        let send = &mut self.sends[number];
        let was_queued = send.place == Place::Queued && send.ending.is_none();
        send.cancel_asked = true;
        self.nodes[node].proto.cancel(send.id.expect("the send has started"));
        self.reap(node);
        if was_queued {
            assert_eq!(self.sends[number].ending, Some(Ending::Cancelled), "#{number} had not left");
            self.note("a queued send was cancelled");
        }
    }

    fn cancel_receive(&mut self, node: usize) {
        let found = self.any_recent(self.receives.len(), |world, number| world.receives[number].at == node);
        let Some(number) = found else { return };
        self.trace(format_args!("{node} cancels receive {number}"));
        let receive = &mut self.receives[number];
        let was_posted = self.nodes[node].posted.contains(&number);
        receive.withdrawn |= was_posted;
        self.nodes[node].proto.cancel(receive.id);
        self.reap(node);
        assert!(!was_posted || self.receives[number].ending.is_some(), "receive {number} had not matched");
    }

    /// An end of some kind, or a flipped bit.
    fn suffer(&mut self, node: usize) {
        let other = self.any_node();
        let given_up = Error::new(ErrorKind::Abandoned, "was given up");
        match self.rng.u8(..6) {
            0 => {
                self.begin_close(node);
                self.vanish(node);
            }
            1 => self.begin_close(node),
            2 => self.end_link(node, other, given_up),
            _ => (0..self.nodes.len()).for_each(|other| self.tamper(other, node)),
        }
    }

    pub fn begin_close(&mut self, at: usize) {
        if self.nodes[at].life != Life::Running {
            return;
        }
        self.trace(format_args!("{at} begins to close"));
        let node = &mut self.nodes[at];
        node.life = Life::Closing;
        node.posted.iter().for_each(|&receive| self.receives[receive].withdrawn = true);
        node.waiting().for_each(|message| self.sends[message].place = Place::Dropped);
        node.held.clear();
        node.claimed.clear();
        node.proto.begin_close();
        self.reap(at);
    }
}
