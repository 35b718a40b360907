//! The two sides of one run, and their connection managers' part.

use std::sync::LazyLock;

use fastrand::Rng;

use super::link::Link;
use crate::{
    internals::fuzz::Recorder,
    session::{Bounds, Session},
    tests::simulation::runner::Log,
    wire::{Header, Kind, Sent},
};

const BOUNDS: Bounds =
    Bounds { window: 3000, acknowledge_every: 700, quantum: 1024, longest_copy: 1024, stored: 20_000 };
const MOST_STEPS: usize = 10_000;

/// A short frame of each kind that a stream can have, among long ones.
static SCRIPT: LazyLock<Vec<(Header, Vec<u8>)>> = LazyLock::new(|| {
    let kinds = (0..=255).filter_map(|number| Header([number << 16, 0, 0, 0]).kind());
    let kinds = kinds.filter(|kind| !matches!(kind, Kind::Ack | Kind::Rest | Kind::Bye | Kind::Disconnect));
    let mut frames = Vec::from_iter(kinds.zip([0, 8, 32].into_iter().cycle()));
    frames.insert(3, (Kind::Eager, 1024));
    frames.insert(9, (Kind::Eager, 1025));
    frames.insert(15, (Kind::Data, 2200));
    let mut rng = Rng::with_seed(0);
    let frame = |(kind, len)| (Header::new(kind, len, rng.u64(..), 0), Vec::from_iter((0..len).map(|_| rng.u8(..))));
    frames.into_iter().map(frame).collect()
});

pub(super) fn stream_len() -> usize {
    len_of(SCRIPT.len())
}

fn len_of(frames: usize) -> usize {
    SCRIPT[..frames].iter().map(|(_, payload)| Header::LEN + payload.len()).sum()
}

/// After how many of the first side's bytes each link is cut, and each replay. The later ones are whole.
pub(super) struct Cuts {
    pub links: Vec<usize>,
    pub replays: Vec<usize>,
}

struct Side {
    session: Session,
    inbox: Recorder,
    /// How many frames have left, and the progress of the next.
    sent: usize,
    progress: usize,
    last_ticket: u64,
    /// What it sends on, and where in its stream that began.
    link: Option<(Link, u64)>,
}

pub(super) struct World {
    rng: Rng,
    sides: [Side; 2],
    is_lossy: bool,
    later_is_lossy: bool,
    /// A NIC is not held to the window.
    has_nic: bool,
    cuts: Cuts,
    log: Log,
}

impl World {
    pub fn new(seed: u64, [is_lossy, later_is_lossy]: [bool; 2], cuts: Cuts, log: Log) -> Self {
        let side = || {
            let (inbox, sent, progress, last_ticket, link) = Default::default();
            Side { session: Session::new(BOUNDS, is_lossy), inbox, sent, progress, last_ticket, link }
        };
        let has_nic = !is_lossy || !later_is_lossy;
        let mut world =
            Self { rng: Rng::with_seed(seed), sides: [side(), side()], is_lossy, later_is_lossy, has_nic, cuts, log };
        let links = world.new_links();
        world.sides.iter_mut().zip(links).for_each(|(side, link)| side.link = Some((link, 0)));
        world
    }

    fn new_links(&mut self) -> [Link; 2] {
        [self.cuts.links.pop(), None].map(|cut| Link::new(self.rng.fork(), cut.unwrap_or(usize::MAX)))
    }

    /// Says how many links were cut, and how many replays.
    pub fn play(&mut self) -> (usize, usize) {
        let (mut links, mut replays) = (0, 0);
        for _ in 0..MOST_STEPS {
            let is_cut = self.sides[0].link.as_ref().is_some_and(|(link, _)| link.is_cut());
            if is_cut {
                // Both go on sending for a while, unaware.
                (0..[0, 3, 100][if self.cuts.replays.len() == 1 { 2 } else { self.rng.usize(..3) }])
                    .for_each(|turn| self.send(turn % 2));
                links += 1;
                replays += self.resume();
            } else if self.is_over() {
                return (links, replays);
            }
            let side = self.rng.usize(..2);
            if self.rng.bool() { self.send(side) } else { self.receive(side) }
        }
        panic!("the frames never all arrive");
    }

    fn is_over(&self) -> bool {
        let is_done = |side: &Side| {
            let link = side.link.as_ref().map(|(link, _)| link);
            side.sent == SCRIPT.len()
                && side.inbox.bytes.len() == stream_len()
                && link.is_some_and(Link::is_empty)
                && side.session.delivered(link) >= side.last_ticket
                && side.session.kept() < BOUNDS.acknowledge_every
        };
        self.sides.iter().all(is_done) && {
            let stream = SCRIPT.iter().flat_map(|(header, payload)| [&header.to_bytes()[..], payload].concat());
            let stream = Vec::from_iter(stream);
            assert!(self.sides.iter().all(|side| side.inbox.bytes == stream), "the stream has changed on its way");
            true
        }
    }

    fn send(&mut self, side: usize) {
        let Side { session, sent, progress, last_ticket, link, .. } = &mut self.sides[side];
        let Some((header, payload)) = SCRIPT.get(*sent) else { return };
        if session.is_window_full() {
            self.log.note("a full window blocked a frame");
        }
        let (mut link, before) = (link.as_mut().map(|(link, _)| link), session.kept());
        let lends = header.is(Kind::Eager) && self.rng.bool();
        let outcome = match lends {
            true => session.lend(link.as_deref_mut(), *header, payload.clone().into(), progress),
            false => session.send(link.as_deref_mut(), *header, payload[..].into(), progress),
        };
        match outcome {
            Sent::Blocked if session.kept() >= before + BOUNDS.quantum => {
                self.log.note("a long frame was copied in pieces")
            }
            Sent::Blocked => {}
            outcome => {
                if link.is_none() {
                    self.log.note("the peer had all of a frame that was still blocked");
                }
                if let Sent::Buffered(ticket) = outcome {
                    assert!(std::mem::replace(last_ticket, ticket) < ticket);
                    if lends && payload.len() > BOUNDS.longest_copy && self.is_lossy {
                        self.log.note("a payload was lent");
                    }
                }
                (*sent, *progress) = (*sent + 1, 0);
            }
        }
        if link.is_some_and(|link| link.begun.is_some_and(|(header, _)| header.is(Kind::Rest))) {
            self.log.note("a payload went on as a rest");
        }
        assert!(session.kept() < BOUNDS.window + Header::LEN + 2200 || self.has_nic);
    }

    fn receive(&mut self, side: usize) {
        let [own, other] = self.sides.get_disjoint_mut([side, 1 - side]).unwrap();
        own.session.deliver_stored(&mut own.inbox).unwrap();
        if self.rng.u8(..4) == 0 {
            own.session.copy_lent();
        }
        if let (Some((outgoing, _)), Some((incoming, _))) = (&mut own.link, &mut other.link) {
            own.session.receive(&mut own.inbox, |inbox| incoming.deliver(inbox, false)).unwrap();
            own.session.acknowledge(outgoing);
        }
    }

    /// Says how many replays were cut.
    fn resume(&mut self) -> usize {
        let mut cut_replays = 0;
        loop {
            self.retire();
            let Some(positions) = self.replay() else {
                cut_replays += 1;
                self.log.note("a replay was cut");
                continue;
            };
            for side in [0, 1] {
                let has = self.sides[1 - side].session.position() as usize;
                assert!(has >= len_of(self.sides[side].sent), "a frame that has left needs a further call");
            }
            // The dialler's last word may be lost.
            let is_one_sided = self.cuts.replays.len() > 1 && self.rng.bool();
            self.is_lossy = self.later_is_lossy;
            for (side, link) in self.new_links().into_iter().enumerate().take(if is_one_sided { 1 } else { 2 }) {
                self.sides[side].session.link_made(positions[side], self.is_lossy);
                self.sides[side].link = Some((link, positions[side]));
            }
            if !is_one_sided {
                return cut_replays;
            }
            self.log.note("only one side took up a link");
            (0..5).for_each(|_| self.send(0));
        }
    }

    fn retire(&mut self) {
        for side in [0, 1] {
            let [own, other] = self.sides.get_disjoint_mut([side, 1 - side]).unwrap();
            let Some((mut link, start)) = own.link.take() else { continue };
            link.deliver(&mut other.session.store(), self.rng.bool()).unwrap();
            if link.begun.is_some_and(|(header, _)| header.is(Kind::Rest)) {
                self.log.note("a rest was cut");
            }
            let arrived = (other.session.position() - start) as usize;
            let unacknowledged = (!self.is_lossy).then(|| link.unacknowledged(arrived));
            own.session.link_broke(&link, unacknowledged);
        }
    }

    /// Gives the positions at which both replays have ended, unless one is cut. The programs make calls meanwhile.
    fn replay(&mut self) -> Option<[u64; 2]> {
        let (mut left, mut positions) =
            (self.cuts.replays.pop().unwrap_or(usize::MAX), [1, 0].map(|it| self.sides[it].session.position()));
        for side in [0, 1] {
            loop {
                let bytes = self.sides[side].session.replay(positions[side], left.clamp(1, 777)).unwrap();
                if bytes.is_empty() {
                    break;
                }
                left = left.checked_sub(bytes.len())?;
                self.sides[1 - side].session.replayed(&bytes).unwrap();
                positions[side] += bytes.len() as u64;
                let (caller, call) = (self.rng.usize(..2), self.rng.u8(..3));
                [Self::send, Self::receive].get(usize::from(call)).inspect(|call| call(self, caller));
            }
            self.send(side);
        }
        Some(positions)
    }
}
