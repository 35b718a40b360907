//! The naive matcher, and the promises that are checked against it.

use super::{
    ledger::{Ending, Operation, Place, Send},
    world::{Life, World},
};
use crate::{
    ErrorKind, Result, Status,
    proto::SendMode,
    tests::simulation::memory::{Memory, content, is_scribbled},
};

impl World {
    /// As its receiver must see it.
    pub fn status_of(&self, message: usize) -> Status {
        let send = &self.sends[message];
        Status { peer: self.nodes[send.to].peer(send.from), tag: send.tag, len: send.len }
    }

    fn has_reserved_credit(&self, send: &Send) -> bool {
        send.tag.is_reserved() && self.nodes[send.from].ends[send.to].terms.reserved_credit
    }

    pub fn pair(&mut self, receive: usize, message: usize) {
        self.trace(format_args!("  receive {receive} must get #{message}"));
        let send = &mut self.sends[message];
        let was_waiting = std::mem::replace(&mut send.place, Place::Matched) != Place::OnItsWay;
        self.receives[receive].message = Some(message);
        let (node, from) = (&self.nodes[send.to], send.from);
        if send.is_all_there && node.has_ended(from) {
            self.note("a message was received after its sender had gone");
        } else if was_waiting && node.ends[from].arriving == Some(message) {
            self.note("a message was received while it was coming in");
        }
    }

    pub fn envelope_arrived(&mut self, message: usize, offered_at: Option<u64>) {
        self.sends[message].offered_at = offered_at;
        let send = &self.sends[message];
        assert_eq!(send.place, Place::OnItsWay, "#{message} arrives twice");
        assert_ne!(send.ending, Some(Ending::Cancelled), "#{message} arrives though it was cancelled");
        let is_overtaken = |earlier: &Send| {
            let has_arrived = !matches!(earlier.place, Place::Queued | Place::OnItsWay);
            (earlier.from, earlier.to) == (send.from, send.to)
                && !has_arrived
                && earlier.ending != Some(Ending::Cancelled)
        };
        let mut overtaken = self.sends[..message].iter().filter(|&earlier| is_overtaken(earlier)).peekable();
        let has_passed = overtaken.peek().is_some();
        let may_pass = |earlier: &Send| self.has_reserved_credit(send) && !earlier.tag.is_reserved();
        assert!(overtaken.all(may_pass), "#{message} overtakes a message");
        if has_passed {
            self.note("a reserved tag passed a send that lacked an envelope");
        }
        let send = &self.sends[message];
        let node = &mut self.nodes[send.to];
        if let Some(place) = node.posted.iter().position(|&receive| self.receives[receive].wish.accepts(send)) {
            let receive = node.posted.remove(place);
            self.pair(receive, message);
        } else if node.life == Life::Running {
            node.held.push(message);
            let (bytes, cap) = (node.waiting().map(|it| self.sends[it].weight()).sum(), node.budget.envelope_cap);
            assert!(node.budget_bytes >= bytes, "{bytes} bytes wait, and the budget is {}", node.budget_bytes);
            let on_their_way = node.ends.len() * cap.min(1024) + cap / 4;
            let capped = self.nodes[send.to].waiting().filter(|&it| !self.has_reserved_credit(&self.sends[it]));
            assert!(capped.count() <= cap + on_their_way, "too many envelopes wait for a cap of {cap}");
            self.sends[message].place = Place::Held;
        } else {
            self.sends[message].place = Place::Dropped;
        }
    }

    pub fn withdrawal_arrived(&mut self, message: usize) {
        let send = &mut self.sends[message];
        assert!(send.cancel_asked);
        if send.place == Place::Held {
            send.place = Place::Withdrawn;
            self.nodes[send.to].held.retain(|&other| other != message);
        } else {
            self.note("a withdrawal came too late");
        }
    }

    /// Collects and judges every operation of the node's that has ended. It follows each call on the protocol.
    pub fn reap(&mut self, node: usize) {
        self.watch_links(node);
        self.reap_probes(node);
        while let Some((completion, _)) = self.nodes[node].proto.ops.completions.pop() {
            self.judge(Operation::from_context(completion.context), completion.result, Vec::new());
        }
        let mut kept = std::mem::take(&mut self.nodes[node].kept);
        kept.retain(|&(id, operation)| {
            let outcome = self.nodes[node].proto.ops.collect(id);
            outcome.map(|outcome| self.judge(operation, outcome.result, outcome.buffer.into_vec())).is_none()
        });
        let this = &mut self.nodes[node];
        this.kept = kept;
        assert_eq!(this.proto.ops.oldest_listed(), None, "an operation is listed that was collected");
        assert_eq!(this.stats.messages_held.get(), this.waiting().count() as u64, "messages held at {node}");
    }

    /// A probe may end with nothing to find, but must not wait while there is something.
    fn reap_probes(&mut self, at: usize) {
        for (id, wish) in std::mem::take(&mut self.nodes[at].probes) {
            let node = &mut self.nodes[at];
            match node.proto.ops.collect_result(id) {
                Some(Ok(_)) => self.note("a posted probe ended"),
                Some(Err(_)) => {}
                None => {
                    let found = node.held.iter().find(|&&message| wish.accepts(&self.sends[message]));
                    assert_eq!(found, None, "a posted probe waits beside its message");
                    assert!(!wish.source.is_some_and(|source| node.has_ended(source)), "a probe outlasts its source");
                    node.probes.push((id, wish));
                }
            }
        }
    }

    fn judge(&mut self, operation: Operation, result: Result<Status>, new_vec: Vec<u8>) {
        self.trace(format_args!("  {operation:?} ends: {result:?}"));
        let (ending, place) = match operation {
            Operation::Send(number) => (self.judge_send(number, result), &mut self.sends[number].ending),
            Operation::Receive(number) => {
                (self.judge_receive(number, result, new_vec), &mut self.receives[number].ending)
            }
        };
        assert_eq!(place.replace(ending), None, "{operation:?} ends twice");
    }

    fn judge_send(&mut self, number: usize, result: Result<Status>) -> Ending {
        let send = &mut self.sends[number];
        assert!(send.memory.take_back() == content(number, send.len), "the buffer of #{number} was written");
        let Send { from, to, tag, len, place, .. } = *send;
        match result {
            Ok(status) => {
                assert_eq!(status, Status { peer: self.nodes[from].peer(to), tag, len });
                assert_ne!(place, Place::Queued, "#{number} is done without having left");
                let waits_for_a_match = send.mode == SendMode::Synchronous || send.offered_at.is_some();
                assert!(!waits_for_a_match || place == Place::Matched, "#{number} is done while {place:?}");
                if send.mode == SendMode::Tracked && send.offered_at.is_none() {
                    assert!(send.is_all_there, "#{number} is done before it has all arrived");
                    self.note("a tracked send was answered");
                }
                Ending::Done
            }
            Err(error) if error.kind() == ErrorKind::Cancelled => {
                assert!(send.cancel_asked, "nobody cancelled #{number}");
                assert!(matches!(place, Place::Queued | Place::Withdrawn), "#{number} is cancelled while {place:?}");
                if place == Place::Withdrawn {
                    self.note("an offer was withdrawn");
                }
                Ending::Cancelled
            }
            Err(error) => {
                if error.kind() == ErrorKind::Declined {
                    assert_eq!(place, Place::Refused, "#{number}: {error}");
                    self.note("a refusal failed its send");
                } else if !self.nodes[from].has_ended(to) {
                    assert_eq!((error.kind(), place), (ErrorKind::Closed, Place::Dropped), "#{number}: {error}");
                    self.note("an offer was declined");
                }
                self.nodes[from].lost_a_send_while_closing |= self.nodes[from].life != Life::Running;
                Ending::Failed
            }
        }
    }

    fn judge_receive(&mut self, number: usize, result: Result<Status>, new_vec: Vec<u8>) -> Ending {
        let receive = &mut self.receives[number];
        let is_new_vec = receive.memory.is_none();
        let bytes = receive.memory.as_mut().map_or(new_vec, Memory::take_back);
        let node = &mut self.nodes[receive.at];
        let Some(message) = receive.message else {
            node.posted.retain(|&other| other != number);
            let error = result.expect_err("a receive succeeds that has no message");
            assert!(is_scribbled(&bytes), "receive {number} was written without a message");
            if receive.withdrawn {
                assert_eq!(error.kind(), ErrorKind::Cancelled);
                self.note("a receive was cancelled");
                return Ending::Cancelled;
            }
            assert!(receive.wish.source.is_some_and(|source| node.has_ended(source)), "receive {number}: {error}");
            return Ending::Failed;
        };
        let send = &self.sends[message];
        let status = match result {
            Ok(status) => {
                assert!(bytes.len() == send.len || (bytes.len() > send.len && !is_new_vec));
                Some(status)
            }
            Err(error) if error.kind() == ErrorKind::Truncated => {
                assert!(bytes.len() < send.len && !is_new_vec, "receive {number}: {error}");
                error.status()
            }
            Err(error) => {
                assert_ne!(error.kind(), ErrorKind::Cancelled, "receive {number} is cancelled after its match");
                assert!(node.has_ended(send.from) && !send.is_all_there, "receive {number}: {error}");
                let is_lost = send.ending == Some(Ending::Done) && !node.ends[send.from].cut_short;
                assert!(!is_lost, "#{message} was done, and yet its receive fails: {error}");
                return Ending::Failed;
            }
        };
        assert_eq!(status, Some(self.status_of(message)), "receive {number} has the wrong message");
        let (payload, rest) = bytes.split_at(send.len.min(bytes.len()));
        assert!(payload == content(message, payload.len()), "receive {number} has wrong bytes for #{message}");
        assert!(is_scribbled(rest), "receive {number} was written past its message");
        if payload.len() < send.len {
            self.note("a receive was truncated");
        }
        Ending::Done
    }

    /// Holds when no frame can move.
    pub fn check_that_nothing_hangs(&mut self) {
        for (number, receive) in self.receives.iter().enumerate().filter(|(_, receive)| receive.ending.is_none()) {
            let source_is_gone = receive.wish.source.is_some_and(|source| self.nodes[receive.at].has_ended(source));
            assert!(receive.message.is_none() && !receive.withdrawn && !source_is_gone, "receive {number} hangs");
        }
        let mut pushed_back = false;
        for (number, send) in self.sends.iter().enumerate() {
            let receiver = &self.nodes[send.to];
            if send.ending.is_some() {
                let is_lost = send.ending == Some(Ending::Done) && send.place == Place::OnItsWay;
                assert!(!is_lost || receiver.ends[send.from].cut_short, "#{number} was done, and never arrived");
                continue;
            }
            let has_excuse = match send.place {
                Place::Held => send.offered_at.is_some() && !send.cancel_asked,
                Place::Claimed => send.offered_at.is_some(),
                Place::Queued => {
                    pushed_back = true;
                    !self.has_reserved_credit(send)
                        && receiver.waiting().count() >= receiver.budget.envelope_cap
                        && receiver.waiting().any(|message| self.sends[message].from == send.from)
                }
                _ => false,
            };
            assert!(has_excuse && !self.nodes[send.from].has_ended(send.to), "#{number} hangs while {:?}", send.place);
        }
        if pushed_back {
            self.note("a sender was pushed back");
        }
    }

    /// Holds when no frame can move without a call by `node`.
    pub fn check_that_nothing_waits_for(&self, node: usize) {
        for (number, receive) in self.receives.iter().enumerate() {
            let Some(message) = receive.message else { continue };
            let send = &self.sends[message];
            if send.from == node && send.to != node && send.ending == Some(Ending::Done) {
                assert!(receive.ending.is_some(), "#{message} is done, and receive {number} waits for its sender");
            }
            if send.to == node && send.from != node && receive.ending == Some(Ending::Done) {
                // The answer to a tracked send is the one frame that may be left waiting for room in the link.
                let is_excused =
                    send.mode == SendMode::Tracked && self.nodes[node].proto.is_channel_pending(send.from as u32);
                assert!(
                    send.ending.is_some() || is_excused,
                    "receive {number} is done, and #{message} waits for its receiver"
                );
            }
        }
    }

    /// Holds when no message waits, though no peer has been given time to return credit.
    pub fn check_what_silent_peers_keep(&self) {
        for (number, node) in self.nodes.iter().enumerate() {
            // Credit that was granted for a send which was then cancelled takes a recall.
            let was_cancelled = |send: &Send| send.to == number && send.ending == Some(Ending::Cancelled);
            let kept = node.budget.beyond_bases();
            assert!(kept <= node.budget_bytes / 4 || self.sends.iter().any(was_cancelled), "{number} is {kept} short");
        }
    }

    /// Holds when no message has waited or moved for some seconds.
    pub fn check_that_credit_is_back(&mut self) {
        for (number, node) in self.nodes.iter_mut().enumerate() {
            if node.ends.iter().all(|end| end.terms.extended) && node.life == Life::Running {
                assert_eq!(node.budget.beyond_bases(), 0, "idle peers keep bytes of the budget of {number}");
                assert!(!node.proto.keep_up(node.clock), "{number} is idle, and cannot sleep for good");
            }
        }
    }

    /// Holds when every endpoint has closed.
    pub fn check_that_nothing_is_left(&self) {
        assert!(self.sends.iter().all(|send| send.ending.is_some() && send.memory.is_scribbled()));
        for (number, receive) in self.receives.iter().enumerate() {
            assert!(receive.ending.is_some(), "receive {number} never ended");
            assert!(receive.memory.as_ref().is_none_or(Memory::is_scribbled), "receive {number} was written late");
        }
        for node in &self.nodes {
            assert_eq!(node.life, Life::Gone);
            let stats = &node.stats;
            assert_eq!([stats.operations.get(), stats.messages_held.get(), stats.bytes_held.get()], [0; 3]);
            assert!(node.budget.is_whole(), "the budget is not whole");
        }
    }
}
