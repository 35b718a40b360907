//! Arbitrary frames and bytes, through the TCP parser, into a protocol with sends and receives under way.

use std::{sync::Arc, time::Duration};

use super::{
    assert_printable,
    collective::Pair,
    input::{Input, pattern},
    stream::Pipe,
};
use crate::{
    Error, ErrorKind, Filter, Peer, PeerId, Result, Status, Tag,
    address::Identity,
    buffer::Span,
    proto::{Attempt, Budget, Destination, OpId, Owner, SendMode, Tagged, Terms},
    stats::Stats,
    wire::{Control, Credit, Decline, FileOffer, Header, Kind, Loan, Rts, Sent, Sink, WHOLE_FRAME},
};

/// The peer that the input speaks for.
pub(super) const BAD: u32 = 0;
/// The endpoint itself, which follows the protocol and has a tag space of its own.
pub(super) const GOOD: u32 = 1;
/// So small that credit runs out.
const BUDGET: usize = 48 << 10;
const MOST_STEPS: usize = 200;

/// Whatever one peer sends, every operation ends, the other's messages are right, and no credit or message is leaked.
pub fn frames(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let mut scene = Scene::new(input);
    for _ in 0..MOST_STEPS {
        if input.is_empty() {
            break;
        }
        if let Err(error) = scene.step(input) {
            let endings = [ErrorKind::Protocol, ErrorKind::Corrupt, ErrorKind::Closed, ErrorKind::Disconnected];
            assert!(endings.contains(&error.kind()), "{error:?}");
            assert_printable(&error);
            scene.end_peer(BAD, error);
        }
        scene.pair.serve(&mut scene.proto, &mut scene.to_bad);
    }
    scene.finish();
}

struct Scene {
    proto: Tagged,
    budget: Arc<Budget>,
    stats: Arc<Stats>,
    checksum: bool,
    now: Duration,
    from_bad: Pipe,
    to_bad: SlowLink,
    to_self: Pipe,
    pair: Pair,
    /// Operations that the bad peer can reach.
    exposed: Vec<OpId>,
    /// The good peer's sends, with their lengths, and the receives for the first of them.
    good_sends: Vec<(OpId, usize)>,
    good_receives: Vec<OpId>,
}

impl Scene {
    fn new(input: &mut Input<'_>) -> Self {
        let (budget, stats) = (Arc::new(Budget::new(BUDGET, 1 + input.below(64))), Stats::shared());
        let mut proto = Tagged::new(budget.clone(), stats.clone(), 0);
        let (checksum, lends, reserved_credit) = (input.flag(), input.flag(), input.flag());
        let extended = reserved_credit && input.flag();
        for index in [BAD, GOOD] {
            let (grant, pulls) = (budget.first_grant(), lends && index == BAD);
            proto.add_peer(Peer::new(PeerId::fresh(index as usize), Identity([index as u8; 16])));
            let sizes = Terms { eager_limit: 8 << 10, data_limit: 20 << 10, ..Terms::default() };
            let sizes = Terms { reserved_credit, extended, passes_files: extended, ..sizes };
            proto.connected(index, Terms { checksum, may_send: grant, may_receive: grant, lends, pulls, ..sizes });
        }
        let (now, from_bad, to_bad, to_self, exposed, good_sends, good_receives) = Default::default();
        let pair = Pair::new(&mut proto);
        Self {
            proto,
            budget,
            stats,
            checksum,
            now,
            from_bad,
            to_bad,
            to_self,
            pair,
            exposed,
            good_sends,
            good_receives,
        }
    }

    fn end_peer(&mut self, index: u32, ending: Error) {
        self.proto.end_peer(index, ending);
        self.pair.review(&mut self.proto, &mut self.to_bad, index);
    }

    /// An error is the bad peer's ending.
    fn step(&mut self, input: &mut Input<'_>) -> Result<()> {
        match input.below(19) {
            0 | 1 => self.send_to_bad(input),
            2 | 3 => self.receive_from_bad(input),
            4 => input.pick(&self.exposed).into_iter().for_each(|id| self.proto.cancel(id)),
            5 => self.send_to_good(input.size()),
            6 => self.receive_from_good(),
            7 => self.serve_good(input.size()),
            17 => self.pair.act(&mut self.proto, &mut self.to_bad, input),
            16 => {
                self.now += Duration::from_secs(1);
                self.proto.keep_up(self.now);
            }
            _ if self.proto.peer(BAD).ending().is_some() => {}
            8 => {
                (self.to_bad.room, self.to_bad.buffers) = (input.size(), input.flag());
                self.to_bad.delivered = self.to_bad.tickets;
                self.proto.pump(&mut self.to_bad, BAD);
            }
            9 => self.pull(input)?,
            10 => self.from_bad.bytes.extend(input.bytes()),
            _ => {
                let (header, payload) = self.any_frame(input);
                let is_sealed = self.checksum && input.byte() != u8::MAX;
                let header = if is_sealed { header.with_checksum_of(payload[..].into()) } else { header };
                self.from_bad.push(header, payload[..].into());
                let most = if input.flag() { input.size() } else { usize::MAX };
                self.from_bad.deliver(most, &mut self.proto.inbox(BAD))?;
            }
        }
        Ok(())
    }

    fn any_frame(&self, input: &mut Input<'_>) -> (Header, Vec<u8>) {
        let mut name = || match input.below(8) {
            0 => input.number(),
            1 => input.pick(&self.good_receives).map_or(0, OpId::to_bits),
            2 => input.pick(&self.good_sends).map_or(0, |(id, _)| id.to_bits()),
            _ => input.pick(&self.exposed).map_or(0, OpId::to_bits),
        };
        let (send, tag) = (name(), any_tag(input));
        let with_payload = |header: Header| (header, pattern(0, header.len().min(64 << 10)).to_vec());
        let control = match input.below(25) {
            22.. => return self.pair.any_frame(input),
            0 => return with_payload(Header::envelope(Kind::Eager, input.size(), tag)),
            1 | 2 => return with_payload(Header::new(Kind::Data, input.size(), send, input.number())),
            3 => return with_payload(Header([u64::from_le_bytes(input.array()), 0, send, input.number()])),
            4 | 5 => {
                let (len, address, pull) = (input.number(), input.number(), input.flag());
                Control::Rts(tag, Rts { len, send, address, checksum: 0, pull })
            }
            6 => Control::Cts { send, receive: input.number(), len: input.number(), revocable: input.flag() },
            7 => Control::Fin { send },
            8 => Control::Withdraw { tag, send },
            9 => Control::Withdrawn { send },
            10 => Control::Declined { send, why: Decline::Closing },
            11 => Control::Credit(Credit::Request { len: input.number(), behind: input.number() }),
            12 if input.flag() => Control::Credit(Credit::Reserved { envelopes: input.number() }),
            13 => return with_payload(Header::envelope(Kind::Tracked, input.size(), tag)),
            14 => return with_payload(Header::new(Kind::Data, input.size(), send, input.number()).with_option(true)),
            15 => Control::Arrived { count: input.number(), dropped: input.flag() },
            16 if input.flag() => Control::Credit(Credit::Cancel),
            16 => Control::Credit(Credit::Blocked),
            20 if input.flag() => Control::Unmap(input.byte().into()),
            20 if input.flag() => Control::Mapped(input.byte().into()),
            20 => Control::Map(FileOffer { number: input.byte().into(), inode: 0, len: input.number() }),
            21 => Control::Loan(tag, Loan { len: input.number(), number: send, file: input.byte().into(), offset: 0 }),
            17 => Control::Credit(Credit::Recall { bytes: input.number(), envelopes: input.number() }),
            18 => Control::Credit(Credit::Return { bytes: input.number(), envelopes: input.number() }),
            _ => Control::Credit(Credit::Grant {
                bytes: input.number(),
                envelopes: input.number(),
                answer: input.flag(),
            }),
        };
        let (header, body) = control.encode();
        (header, body[..header.len()].to_vec())
    }

    fn send_to_bad(&mut self, input: &mut Input<'_>) {
        let (tag, payload) = (any_tag(input), pattern(0, input.size()));
        let (mode, attempt) = match input.below(3) {
            1 => (SendMode::Synchronous, Attempt::Nothing),
            2 => (SendMode::Tracked, Attempt::Nothing),
            _ => (SendMode::Standard, self.proto.attempt_send(&mut self.to_bad, BAD, tag, payload.into())),
        };
        let status = Status { peer: self.proto.peer(BAD).id(), tag, len: payload.len() };
        self.exposed.push(self.proto.send(status, payload.to_vec().into(), mode, Owner::KEEP, attempt));
    }

    fn receive_from_bad(&mut self, input: &mut Input<'_>) {
        let source = input.flag().then(|| self.proto.peer(BAD).id());
        let filter = Filter::masked(any_tag(input), input.below(4) as u64);
        let into = if input.flag() { Destination::NewVec } else { Destination::Buffer(vec![0; input.size()].into()) };
        let claimed = if input.flag() { self.proto.claim(source, filter).ok().flatten() } else { None };
        self.exposed.push(match claimed {
            Some(message) => self.proto.receive_claimed(message, into, Owner::KEEP).unwrap(),
            None => self.proto.receive(source, filter, into, Owner::KEEP),
        });
    }

    fn pull(&mut self, input: &mut Input<'_>) -> Result<()> {
        let Some(pull) = self.proto.next_pull(BAD, input.flag()) else { return Ok(()) };
        assert!(pull.offset <= pull.end && pull.end <= pull.buffer.len());
        let (receive, end) = (pull.receive, pull.end);
        // A checksum of gigabytes would only be slow.
        if pull.end > 1 << 20 || input.flag() {
            self.proto.pull_failed(BAD, receive, input.flag());
            return Ok(());
        }
        self.from_bad.deliver(input.size(), &mut self.proto.inbox(BAD))?;
        self.proto.pulled(BAD, receive, end)
    }

    fn send_to_good(&mut self, len: usize) {
        let status = Status { peer: self.proto.peer(GOOD).id(), tag: GOOD_TAG, len };
        let payload = pattern(self.good_sends.len(), len).to_vec().into();
        self.good_sends
            .push((self.proto.send(status, payload, SendMode::Standard, Owner::KEEP, Attempt::Nothing), len));
    }

    fn receive_from_good(&mut self) {
        if self.good_receives.len() < self.good_sends.len() {
            let source = Some(self.proto.peer(GOOD).id());
            self.good_receives.push(self.proto.receive(source, GOOD_TAG.into(), Destination::NewVec, Owner::KEEP));
        }
    }

    fn serve_good(&mut self, most: usize) {
        self.proto.pump(&mut self.to_self, GOOD);
        self.to_self.deliver(most, &mut self.proto.inbox(GOOD)).expect("the good peer is not blamed");
    }

    fn finish(mut self) {
        self.good_sends.clone().iter().for_each(|_| self.receive_from_good());
        while self.proto.pump(&mut self.to_self, GOOD) || !self.to_self.bytes.is_empty() {
            self.serve_good(usize::MAX);
        }
        for (number, (&(send, len), &receive)) in self.good_sends.iter().zip(&self.good_receives).enumerate() {
            let [sent, received] = [send, receive].map(|id| self.proto.ops.collect(id).expect("a message is stuck"));
            assert_eq!((sent.result.unwrap().len, received.result.unwrap().len), (len, len));
            assert!(received.buffer.into_vec() == pattern(number, len), "wrong bytes");
        }
        for index in [BAD, GOOD] {
            self.end_peer(index, Error::new(ErrorKind::Died, "died"));
        }
        self.pair.finish(&mut self.proto);
        self.proto.begin_close();
        for id in self.exposed {
            assert!(self.proto.ops.collect(id).is_some(), "an operation never ended");
        }
        let Stats { operations, messages_held, bytes_held, .. } = &*self.stats;
        assert_eq!([operations.get(), messages_held.get(), bytes_held.get()], [0; 3]);
        assert!(self.budget.is_whole());
    }
}

const GOOD_TAG: Tag = Tag::new(0).in_space(1);

fn any_tag(input: &mut Input<'_>) -> Tag {
    Tag::new(input.below(4) as u64)
}

/// A link that takes as much as it has room for, and may hold on to it.
#[derive(Default)]
pub(super) struct SlowLink {
    room: usize,
    buffers: bool,
    tickets: u64,
    delivered: u64,
}

impl Sink for SlowLink {
    fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        assert_eq!(payload.len(), header.len());
        let rest = Header::LEN + payload.len() - *progress;
        if rest > self.room {
            if payload.len() > WHOLE_FRAME {
                *progress += std::mem::take(&mut self.room);
            }
            return Sent::Blocked;
        }
        self.room -= rest;
        self.tickets += 1;
        if self.buffers { Sent::Buffered(self.tickets) } else { Sent::Delivered }
    }

    fn delivered(&self) -> u64 {
        self.delivered
    }

    fn is_narrow(&self) -> bool {
        self.buffers
    }
}
