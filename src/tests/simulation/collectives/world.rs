//! The endpoints of one run, the links between them, and the events that move both on in virtual time.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use super::{
    endpoint::Endpoint,
    program::{Entry, Group},
};
use crate::{
    ErrorKind,
    proto::{Grant, Terms},
    tests::simulation::runner::Log,
    wire::{Control, Kind},
};

/// More than the slowest links need to move all that a run sends.
const MOST_EVENTS: usize = 20_000_000;
/// What every message takes on ideal links, where nothing else takes any time.
pub(super) const ROUND: Duration = Duration::from_millis(1);

/// Each happens at one endpoint.
#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Turn,
    Attach {
        peer: usize,
    },
    Arrive {
        peer: usize,
        pieces: usize,
    },
    HangUp {
        peer: usize,
        how: ErrorKind,
    },
    Die,
    /// The program starts its next collective in this group.
    Enter {
        group: usize,
    },
    Cancel {
        entry: usize,
    },
    Deadline {
        entry: usize,
    },
}

pub(super) struct World {
    pub rng: Rng,
    pub log: Log,
    pub endpoints: Vec<Endpoint>,
    pub groups: Vec<Group>,
    /// The ledger. It is dropped after the endpoints, as it has their buffers.
    pub entries: Vec<Entry>,
    pub now: Duration,
    /// By time, and then in the order in which they were made.
    events: BTreeMap<(Duration, usize), (usize, Event)>,
    events_made: usize,
    /// Ideal links take any message eagerly, and deliver it one [`ROUND`] later.
    is_ideal: bool,
    /// Every message that ideal links have taken: from whom, to whom, and its length.
    pub messages: Vec<(usize, usize, usize)>,
    /// Whether a program starts nothing more after its first error.
    pub deserts: bool,
    /// Whether a program exits, with no goodbye, as soon as all its collectives have ended.
    pub exits: bool,
}

impl World {
    pub fn new(size: usize, is_ideal: bool, mut rng: Rng, log: Log) -> Self {
        let count = [1, 2, size.div_ceil(8), size.div_ceil(3), size, rng.usize(1..=size)][rng.usize(..6)];
        let mut nodes = Vec::from_iter((0..size).map(|rank| (rank * count / size) as u64));
        match rng.u8(..3) {
            0 => rng.shuffle(&mut nodes),
            1 => nodes.fill_with(|| rng.u64(..count as u64)),
            _ => {}
        }
        log.trace(format_args!("the nodes are {nodes:?}"));
        let endpoints = (0..size).map(|own| Endpoint::new(own, &nodes, is_ideal, rng.fork())).collect();
        let (groups, entries, now, events, events_made, messages, deserts, exits) = Default::default();
        Self { rng, log, endpoints, groups, entries, now, events, events_made, is_ideal, messages, deserts, exits }
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.rng.usize(..times) == 0
    }

    /// Less than 2^`digits` µs, and as likely to have one number of digits as another.
    pub fn delay(&mut self, digits: u32) -> Duration {
        let limit = if self.is_ideal { 1 } else { 1 << self.rng.u32(..=digits) };
        Duration::from_micros(self.rng.u64(..limit))
    }

    pub fn after(&mut self, delay: Duration, at: usize, event: Event) {
        self.events_made += 1;
        self.events.insert((self.now + delay, self.events_made), (at, event));
    }

    pub fn within(&mut self, digits: u32, at: usize, event: Event) {
        let delay = self.delay(digits);
        self.after(delay, at, event);
    }

    /// Goes on until nothing more will happen.
    pub fn come_to_rest(&mut self) {
        while let Some(((time, _), (at, event))) = self.events.pop_first() {
            assert!(self.events_made < MOST_EVENTS, "the endpoints never come to rest");
            self.now = time;
            if !self.endpoints[at].is_dead {
                self.log.trace(format_args!("{time:?}, at {at}: {event:?}"));
                self.act(at, event);
            }
        }
    }

    fn act(&mut self, at: usize, event: Event) {
        let mut needs_turn = true;
        match event {
            Event::Turn => {
                self.endpoints[at].has_turn_coming = false;
                needs_turn = self.endpoints[at].flush(&self.log);
            }
            Event::Attach { peer } => self.endpoints[at].attach(peer),
            Event::Arrive { peer, pieces } => {
                self.take_in(at, peer, pieces);
                match self.endpoints[at].after_arrivals.take() {
                    Some((0, event)) => self.within(8, at, event),
                    later => self.endpoints[at].after_arrivals = later.map(|(left, event)| (left - 1, event)),
                }
            }
            Event::HangUp { peer, how } => {
                self.take_in(at, peer, usize::MAX);
                self.endpoints[at].end_peer(peer, how);
            }
            Event::Die => return self.die(at),
            Event::Enter { group } => self.enter(at, group),
            Event::Cancel { entry } => self.cancel(at, entry),
            Event::Deadline { entry } => self.pass_deadline(at, entry),
        }
        self.reap(at);
        self.follow_up(at, needs_turn);
    }

    /// Follows anything that an endpoint does.
    pub fn follow_up(&mut self, at: usize, needs_turn: bool) {
        std::mem::take(&mut self.endpoints[at].links.wanted).into_iter().for_each(|peer| self.dial(at, peer));
        std::mem::take(&mut self.endpoints[at].links.used).into_iter().for_each(|peer| self.carry(at, peer));
        if needs_turn {
            self.wake(at);
        }
    }

    fn wake(&mut self, at: usize) {
        let endpoint = &mut self.endpoints[at];
        if endpoint.tagged.has_pending() && !std::mem::replace(&mut endpoint.has_turn_coming, true) {
            self.within(8, at, Event::Turn);
        }
    }

    fn dial(&mut self, at: usize, peer: usize) {
        if self.endpoints[at].dialled.contains_key(&peer) {
            return;
        } else if self.endpoints[peer].is_dead {
            self.log.note("a dial was refused");
            self.endpoints[at].dialled.insert(peer, None);
            return self.within(14, at, Event::HangUp { peer, how: ErrorKind::Refused });
        }
        let pulls = self.endpoints[at].node == self.endpoints[peer].node && self.rng.bool();
        let terms = Terms {
            eager_limit: if self.is_ideal { usize::MAX } else { [1104, 64 << 10, 1 << 20][self.rng.usize(..3)] },
            data_limit: [16 << 10, 256 << 10][self.rng.usize(..2)],
            checksum: self.one_in(8),
            reserved_credit: true,
            extended: true,
            lends: pulls,
            pulls,
            ..Terms::default()
        };
        let grants = [at, peer].map(|side| {
            let grant = self.endpoints[side].budget.first_grant();
            if self.is_ideal { Grant { bytes: 1 << 30, ..grant } } else { grant }
        });
        for (at, peer, may_receive, may_send) in [(at, peer, grants[0], grants[1]), (peer, at, grants[1], grants[0])] {
            self.endpoints[at].dialled.insert(peer, Some(Terms { may_receive, may_send, ..terms }));
            self.within(14, at, Event::Attach { peer });
        }
    }

    /// Gives the new pieces in a pipe their times of arrival.
    fn carry(&mut self, from: usize, to: usize) {
        let (pipe, timed) = self.endpoints[from].links.outgoing.get_mut(&to).expect("it was used");
        let mut left = pipe.in_flight.len() - std::mem::replace(timed, pipe.in_flight.len());
        let launched = std::mem::take(&mut pipe.launched);
        if self.is_ideal {
            self.messages.extend(launched.iter().map(|header| (from, to, header.len())));
            return self.after(ROUND, to, Event::Arrive { peer: from, pieces: left });
        }
        while left > 0 {
            let pieces = self.rng.usize(1..=left);
            self.within(12, to, Event::Arrive { peer: from, pieces });
            left -= pieces;
        }
    }

    fn take_in(&mut self, at: usize, peer: usize, pieces: usize) {
        self.endpoints[at].attach(peer);
        let Ok([to, from]) = self.endpoints.get_disjoint_mut([at, peer]) else { return };
        let Some((pipe, timed)) = from.links.outgoing.get_mut(&at) else { return };
        let may_skip = !to.tagged.has_checksums(peer as u32);
        for _ in 0..pieces.min(pipe.in_flight.len()) {
            let piece = pipe.in_flight.pop_front().expect("it was counted");
            *timed -= 1;
            let rts = piece.header.filter(|header| header.is(Kind::Rts));
            if let Some(Ok(Control::Rts(_, rts))) = rts.map(|header| Control::decode(header, piece.bytes[..].into()))
                && rts.len <= 1024
            {
                self.log.note("a short message went by rendezvous");
            }
            pipe.hand_over(&piece, &mut to.tagged.inbox(peer as u32), may_skip).expect("every frame is sound");
        }
        self.wake(peer);
    }

    /// What it has put in its pipes still arrives.
    fn die(&mut self, at: usize) {
        self.endpoints[at].is_dead = true;
        for peer in Vec::from_iter(self.endpoints[at].dialled.keys().copied()) {
            self.within(14, peer, Event::HangUp { peer: at, how: ErrorKind::Died });
        }
    }

    pub fn survivors(&self) -> Vec<usize> {
        (0..self.endpoints.len()).filter(|&at| !self.endpoints[at].is_dead).collect()
    }
}
