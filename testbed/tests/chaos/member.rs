//! A rank of the mesh. It panics at a wrong byte, a held buffer that changes, a message or a call out of
//! order, an atomic that is lost or repeated, or an ending that the test did not cause.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use nearwire::{
    AtomicOp, Config, Error, ErrorKind, Filter, Finished, IncomingCall, Next, Operation, Peer, PeerId, Request,
    RouteKind, SharedBuffer, SharedEndpoint, Tag, Target,
};
use nearwire_testbed::Test;

use crate::{
    dice::Dice,
    groups::{Failure, Groups},
    payloads::{LONGEST, payload},
    service::Service,
};

const TICK: Duration = Duration::from_millis(15);
const SENDS_IN_FLIGHT: usize = 8;
/// Far less than a member sends, so that a buffer which is not held is soon written again.
const POOL_LIMIT: usize = 2 * LONGEST;
/// How many received buffers a member holds, so that faults find it holding some.
const HELD: usize = 12;
/// A member's region has a counter for each of so many others.
const COUNTERS: u64 = 1 << 16;
const EVICTED: &str = "evicted";

/// What a member knows of another.
struct Other {
    peer: Peer,
    region_key: u64,
    sent: u64,
    calls: u32,
    atomics: u64,
    received: u64,
    /// Its sends, calls and atomics that have not ended.
    sending: usize,
    is_receiving: bool,
    /// The latest audit that it had heard of when it sent a message.
    audit: u64,
    /// How many of its link's resumptions have been reported.
    resumptions: u64,
}

enum Task {
    Send,
    Receive,
    /// A call of this method, whose server sends the payload back.
    Call {
        method: u32,
        has_deadline: bool,
    },
    /// An addition of 1, which must find this number.
    Atomic(u64),
}

struct Member<'a> {
    test: &'a mut Test,
    number: u64,
    endpoint: SharedEndpoint,
    service: Service,
    others: BTreeMap<u64, Other>,
    tasks: HashMap<Request, (u64, Task)>,
    groups: Groups,
    /// The members that the test has said will end, and how.
    fates: BTreeMap<u64, ErrorKind>,
    /// Of those, the ones that the others disconnect.
    evicted: BTreeSet<u64>,
    /// The method of each client's latest call.
    latest_calls: HashMap<PeerId, u32>,
    /// With the sender's number and the serial number.
    held: VecDeque<(u64, u64, SharedBuffer)>,
    /// The audit for which it has found all of its pool free.
    pool_audit: u64,
    audit: u64,
    owes_report: bool,
    must_close: bool,
    /// Since the last report.
    messages: usize,
    bytes: usize,
    in_place: usize,
    replies: usize,
    atomics: usize,
}

/// The name in a member's certificate.
pub fn name(number: u64) -> String {
    format!("member-{number}")
}

pub fn run(test: &mut Test) {
    let number = test.read();
    let endpoint = SharedEndpoint::with_config(Config::from_env().unwrap().pool_limit(POOL_LIMIT)).unwrap();
    let (region, service) = (endpoint.create_region(8 * COUNTERS as usize).unwrap(), Service::start(number));
    test.say(format_args!("{} {} {}", endpoint.address(), region.key(), service.address()));
    let mut dice = Dice(number);
    // Such a member is away for part of each tick, and its thread serves the others meanwhile.
    let computes = number % 2 == 1;
    if computes {
        endpoint.start_background_progress().unwrap();
    }
    let (others, tasks) = Default::default();
    let mut member = Member {
        test,
        number,
        endpoint,
        service,
        others,
        tasks,
        groups: Groups::default(),
        fates: BTreeMap::new(),
        evicted: BTreeSet::new(),
        latest_calls: HashMap::new(),
        replies: 0,
        atomics: 0,
        audit: 0,
        owes_report: false,
        must_close: false,
        messages: 0,
        bytes: 0,
        in_place: 0,
        held: VecDeque::new(),
        pool_audit: 0,
    };
    while !member.must_close {
        member.send_burst(&mut dice);
        // A collective takes memory of the pool, which an audit must find free.
        if member.pool_audit == member.audit {
            member.endpoint.with(|endpoint| member.groups.start_idle(endpoint));
        }
        let away = if computes { TICK * dice.below(4) as u32 / 4 } else { Duration::ZERO };
        std::thread::sleep(away);
        member.work_until(Instant::now() + TICK - away);
        member.listen();
        member.check_service();
        member.report_if_well();
    }
    member.test.say("closing");
    // Peers may die, or close, before they have everything.
    if let Err(error) = member.endpoint.close() {
        assert!(is_an_ending(&error, member.evicted.contains(&number)), "{error:?}");
    }
    if let Err(error) = member.service.close() {
        assert!(is_an_ending(&error, false), "{error:?}");
    }
    // Their senders have had time to fill their pools again.
    std::thread::sleep(TICK);
    member.held.drain(..).for_each(|held| check_held(number, held));
}

/// A link that is broken when one side disconnects is not resumed, so the other side sees only that it was reset.
fn is_an_ending(error: &Error, is_evicted: bool) -> bool {
    match error.kind() {
        ErrorKind::Died | ErrorKind::Closed | ErrorKind::Refused => true,
        ErrorKind::Disconnected | ErrorKind::Reset => is_evicted,
        _ => false,
    }
}

fn check_held(to: u64, (from, serial, buffer): (u64, u64, SharedBuffer)) {
    assert!(buffer[..] == *payload(from, to, serial), "buffer {serial} of member {from} changed while it was held");
}

impl Member<'_> {
    fn listen(&mut self) {
        while let Some(line) = self.test.try_hear() {
            let words: Vec<_> = line.split(' ').collect();
            let number = words[1].parse().unwrap();
            match words[0] {
                "joins" => {
                    let peer = self.endpoint.connect(&words[2].parse().unwrap()).unwrap();
                    let other = Other {
                        peer,
                        region_key: words[3].parse().unwrap(),
                        sent: 0,
                        calls: 0,
                        atomics: 0,
                        received: 0,
                        sending: 0,
                        is_receiving: true,
                        audit: 0,
                        resumptions: 0,
                    };
                    self.others.insert(number, other);
                    self.receive_from(number);
                    self.service.talk_to(number, &words[4].parse().unwrap());
                }
                "group" => {
                    let own = self.endpoint.connect(self.endpoint.address()).unwrap();
                    let peer = |number| self.others.get(&number).map_or(&own, |other| &other.peer).clone();
                    let ranks =
                        words[1..].iter().map(|word| word.parse().unwrap()).map(|number| (number, peer(number)));
                    self.groups.add(&self.endpoint, ranks.collect());
                }
                "dies" => _ = self.fates.insert(number, ErrorKind::Died),
                "closes" => _ = self.fates.insert(number, ErrorKind::Closed),
                "evict" => self.evict(number),
                "shrink" => {
                    self.groups.shrink(&self.endpoint, |number| self.fates.contains_key(number));
                    self.test.say("shrunk");
                }
                "audit" => {
                    (self.audit, self.owes_report) = (number, true);
                    self.service.begin_audit(number);
                }
                "close" => self.must_close = true,
                _ => panic!("cannot follow {line:?}"),
            }
        }
    }

    /// One that has not linked yet would come back as a new peer, whose messages nobody takes.
    fn evict(&mut self, number: u64) {
        self.evicted.insert(number);
        if let Some(other) = self.others.get(&number).filter(|other| other.peer.route().is_some()) {
            self.endpoint.disconnect(&other.peer, EVICTED).unwrap();
        }
    }

    fn receive_from(&mut self, number: u64) {
        let Other { peer, received, .. } = &self.others[&number];
        let request = self.endpoint.with(|endpoint| match received % 4 {
            0 => endpoint.start_recv_vec(peer, Filter::ANY),
            _ => endpoint.start_recv_buffer(peer, Filter::ANY),
        });
        self.tasks.insert(request, (number, Task::Receive));
    }

    /// Those that have gone get messages too: over TCP, that is how a death behind a cut comes to light.
    fn send_burst(&mut self, dice: &mut Dice) {
        let chosen = dice.below(self.others.len().max(1));
        let Some((&number, other)) = self.others.iter_mut().nth(chosen) else { return };
        for _ in (other.sending..SENDS_IN_FLIGHT).take(if other.is_receiving { 1 + dice.below(4) } else { 0 }) {
            let bytes = payload(self.number, number, other.sent).to_vec();
            let tag = Tag::new(other.sent).with_data(self.audit);
            // It lends nothing until an audit has found its pool free.
            let may_lend = self.pool_audit == self.audit;
            let request = self.endpoint.with(|endpoint| match dice.below(8) {
                0 => endpoint.start_send_sync(&other.peer, tag, bytes),
                1..5 if may_lend => match endpoint.within(Duration::ZERO).take_buffer(bytes.len()) {
                    Ok(mut buffer) => {
                        buffer.copy_from_slice(&bytes);
                        endpoint.start_send_buffer(&other.peer, tag, &buffer.freeze())
                    }
                    Err(full) if full.kind() == ErrorKind::TimedOut => endpoint.start_send(&other.peer, tag, bytes),
                    Err(error) => panic!("{error}"),
                },
                _ => endpoint.start_send(&other.peer, tag, bytes),
            });
            self.tasks.insert(request, (number, Task::Send));
            other.sent += 1;
            other.sending += 1;
        }
        if other.is_receiving && other.sending < SENDS_IN_FLIGHT {
            let (request, task) = self.endpoint.with(|endpoint| {
                if dice.below(2) == 0 {
                    other.calls += 1;
                    let deadline =
                        (dice.below(4) == 0).then(|| Instant::now() + Duration::from_millis(dice.below(5) as u64));
                    let (method, has_deadline) = (other.calls, deadline.is_some());
                    let bytes = payload(self.number, number, method.into());
                    (
                        endpoint.until(deadline).start_call(&other.peer, method, bytes),
                        Task::Call { method, has_deadline },
                    )
                } else {
                    other.atomics += 1;
                    let counter = Target::new(&other.peer, other.region_key, self.number % COUNTERS * 8);
                    (endpoint.start_fetch_atomic(counter, AtomicOp::Add, &[1_u64]), Task::Atomic(other.atomics - 1))
                }
            });
            self.tasks.insert(request, (number, task));
            other.sending += 1;
        }
    }

    fn work_until(&mut self, deadline: Instant) {
        while let Ok(next) = self.endpoint.until(deadline).wait_next(None) {
            match next {
                Next::Finished(finished) if finished.operation == Operation::Collective => {
                    self.groups.finish(finished).unwrap_or_else(|failure| self.check_group_failure(failure));
                }
                Next::Finished(finished) => self.check(finished),
                Next::Call(call) => self.serve(call),
                _ => {}
            }
        }
        self.others.retain(|_, other| other.is_receiving || other.sending > 0);
    }

    /// A call whose deadline has passed may never come, but none comes twice or late.
    fn serve(&mut self, call: IncomingCall) {
        assert!(self.latest_calls.insert(call.source, call.method) < Some(call.method), "a call is out of order");
        self.endpoint.reply(call.responder, call.payload).unwrap();
    }

    fn check(&mut self, mut finished: Finished) {
        let (shared, Finished { request, result, buffer, .. }) = (finished.take_shared(), finished);
        let buffer = shared.as_deref().unwrap_or(&buffer);
        let (number, task) = self.tasks.remove(&request).expect("a request ends once");
        let may_time_out = matches!(task, Task::Call { has_deadline: true, .. });
        if let Some(error) = result.as_ref().err().filter(|error| !may_time_out || error.kind() != ErrorKind::TimedOut)
        {
            self.check_ending(number, error);
        }
        let other = self.others.get_mut(&number).unwrap();
        other.sending -= usize::from(!matches!(task, Task::Receive));
        match (task, result) {
            (Task::Receive, Err(_)) => other.is_receiving = false,
            (Task::Send, _) | (_, Err(_)) => {}
            (Task::Call { method, .. }, Ok(_)) => {
                assert!(buffer == payload(self.number, number, method.into()), "a wrong reply from {}", other.peer);
                self.replies += 1;
            }
            (Task::Atomic(expected), Ok(_)) => {
                assert_eq!(buffer, expected.to_ne_bytes(), "a wrong count at {}", other.peer);
                self.atomics += 1;
            }
            (Task::Receive, Ok(status)) => {
                assert_eq!(status.tag().bits(), other.received, "out of order, from {}", other.peer);
                let expected = payload(number, self.number, other.received);
                assert!(buffer == expected, "wrong bytes in {status:?}, from {}", other.peer);
                (other.received, other.audit) = (other.received + 1, status.tag().data().unwrap());
                (self.messages, self.bytes) = (self.messages + 1, self.bytes + buffer.len());
                self.in_place += usize::from(shared.as_ref().is_some_and(SharedBuffer::is_in_place));
                self.held.extend(shared.map(|shared| (number, status.tag().bits(), shared)));
                self.receive_from(number);
            }
        }
        let excess = self.held.len().saturating_sub(HELD);
        self.held.drain(..excess).for_each(|held| check_held(self.number, held));
    }

    fn check_group_failure(&mut self, Failure { error, members, named }: Failure) {
        self.listen();
        let is_doomed = |number: &u64| self.fates.contains_key(number);
        let is_explained = named.as_ref().map_or(members.iter().any(is_doomed), is_doomed);
        // An evicted rank has lost the others, and may tell them so.
        let has_evicted = members.iter().any(|it| self.evicted.contains(it));
        let is_a_loss = is_an_ending(&error, has_evicted) || error.kind() == ErrorKind::Aborted;
        assert!((is_explained || has_evicted) && is_a_loss, "a false failure of the group of {members:?}: {error:?}");
    }

    fn check_ending(&mut self, number: u64, error: &Error) {
        self.listen();
        if error.kind() == ErrorKind::Disconnected && [number, self.number].iter().any(|it| self.evicted.contains(it)) {
            return assert_eq!(error.reason(), Some(EVICTED), "{error}");
        }
        let peer = &self.others[&number].peer;
        let is_tcp = peer.route().is_some_and(|route| route.kind() == RouteKind::Tcp);
        if !(error.kind() == ErrorKind::Reset && is_tcp && self.evicted.contains(&self.number)) {
            self.check_fate(number, peer, error);
        }
    }

    fn check_service(&mut self) {
        for (number, peer, error) in self.service.endings() {
            self.listen();
            self.check_fate(number, &peer, &error);
        }
    }

    fn check_fate(&self, number: u64, peer: &Peer, error: &Error) {
        let fate = self.fates.get(&number).copied();
        // A member may link and die before this one hears that it has joined. Its death then stands for the refused dial.
        let is_as_linked = peer.route().is_some() || error.kind() == ErrorKind::Died;
        let expected = if is_as_linked { fate } else { fate.and(Some(ErrorKind::Refused)) };
        assert_eq!(Some(error.kind()), expected, "a false ending of member {number}: {error}");
    }

    /// The peers of both endpoints, each with its member's number.
    fn peers(&self) -> impl Iterator<Item = (u64, &Peer)> {
        self.others.iter().map(|(&number, other)| (number, &other.peer)).chain(self.service.peers())
    }

    /// Every buffer must come back, whether its reader has dropped it, closed or died. Only the latest group may be left.
    fn report_if_well(&mut self) {
        if self.pool_audit < self.audit && self.endpoint.within(Duration::ZERO).take_buffer(POOL_LIMIT).is_ok() {
            self.pool_audit = self.audit;
        }
        let is_due = self.owes_report && self.pool_audit == self.audit && self.groups.count() == 1;
        let has_heard = self.others.values().all(|other| other.audit >= self.audit) && self.service.passes_audit();
        if is_due
            && has_heard
            && self.groups.checked > 0
            && self.peers().all(|(number, _)| !self.fates.contains_key(&number))
        {
            let is_certified = std::env::var_os("NEARWIRE_TLS_CERT").is_some();
            for (number, peer) in self.peers() {
                assert_eq!(peer.certified_name(), is_certified.then(|| name(number)).as_deref());
            }
            let routes: BTreeSet<_> =
                self.peers().map(|(_, peer)| format!("{:?}", peer.route().unwrap().kind())).collect();
            let routes = Vec::from_iter(routes).join(" ");
            let unreported = |other: &mut Other| {
                let count = other.peer.counters().resumptions;
                count - std::mem::replace(&mut other.resumptions, count)
            };
            let resumptions: u64 = self.others.values_mut().map(unreported).sum();
            let counts = [
                &mut self.messages,
                &mut self.bytes,
                &mut self.in_place,
                &mut self.replies,
                &mut self.atomics,
                &mut self.groups.checked,
                &mut self.service.take_checked(),
            ];
            let counts = counts.map(|count| std::mem::take(count).to_string()).join(" ");
            self.test.say(format_args!("{counts} {resumptions} {routes}"));
            self.owes_report = false;
        }
    }
}
