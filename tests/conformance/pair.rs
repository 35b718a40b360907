//! Two ranks with an endpoint each, and a line between them that does not go through nearwire.

use std::{
    fmt::{Debug, Display},
    time::{Duration, Instant},
};

use nearwire::{Address, Config, Endpoint, Error, ErrorKind, Peer, PeerId, Result};
use nearwire_testbed::{Process, Spawn, Test, Trap};

use crate::{
    pattern,
    ways::{Way, patience},
};

/// Runs two functions of a connected [`Side`] against each other, on each chosen route.
///
/// A first argument, if there are three, adjusts both ranks' [`Spawn`].
/// With `on [...];` first, it runs only on those of the chosen routes, for a test that takes long or cares little.
macro_rules! pair {
    (on $names:expr; $first:expr, $second:expr $(,)?) => {
        $crate::pair::run(
            $crate::ways::Way::chosen().into_iter().filter(|way| $names.contains(&way.name)),
            |spawn| spawn,
            [
                |test| $crate::pair::Side::play(test, true, $first),
                |test| $crate::pair::Side::play(test, false, $second),
            ],
        )
    };
    ($first:expr, $second:expr $(,)?) => {
        pair!(|spawn| spawn, $first, $second)
    };
    ($adjust:expr, $first:expr, $second:expr $(,)?) => {
        $crate::pair::run(
            $crate::ways::Way::chosen(),
            $adjust,
            [
                |test| $crate::pair::Side::play(test, true, $first),
                |test| $crate::pair::Side::play(test, false, $second),
            ],
        )
    };
}

const DONE: &str = "done";
const GLANCE: Duration = Duration::from_millis(2);

pub fn run(
    ways: impl IntoIterator<Item = &'static Way>,
    adjust: fn(Spawn) -> Spawn,
    [first, second]: [fn(&mut Test); 2],
) {
    for way in ways {
        println!("on {}", way.name);
        let mut ranks = [adjust(way.spawn("first")).run(first), adjust(way.spawn("second")).run(second)];
        loop {
            let [from_first, from_second] = hear_both(&mut ranks);
            assert_eq!(from_first == DONE, from_second == DONE, "the ranks are out of step");
            ranks[0].say(&from_second);
            ranks[1].say(&from_first);
            if from_first == DONE {
                break;
            }
        }
        ranks.into_iter().for_each(|rank| drop(rank.finish()));
    }
}

/// Listens to both in turn, so that either one's failure is seen at once.
fn hear_both(ranks: &mut [Process; 2]) -> [String; 2] {
    let (start, mut lines) = (Instant::now(), [None, None]);
    while lines.contains(&None) {
        assert!(start.elapsed() < patience(), "a rank is stuck; the two have said {lines:?}");
        for (rank, line) in ranks.iter_mut().zip(&mut lines).filter(|(_, line)| line.is_none()) {
            *line = rank.hear_within(10 * GLANCE);
        }
    }
    lines.map(Option::unwrap)
}

pub struct Side<'a> {
    pub end: Endpoint,
    pub peer: PeerId,
    pub way: &'static Way,
    pub is_first: bool,
    test: &'a mut Test,
}

impl Side<'_> {
    pub fn play(test: &mut Test, is_first: bool, body: fn(&mut Side<'_>)) {
        // Where Yama is on, this also lets the peer read this rank's memory.
        Trap::allow();
        let mut end = Endpoint::open().unwrap();
        test.say(end.address());
        let peer = end.connect(&test.read()).unwrap().id();
        let mut side = Side { end, peer, way: Way::of_this_rank(), is_first, test };
        assert_eq!(side.end.establish(peer).unwrap().kind(), side.way.kind);
        side.meet();
        body(&mut side);
        side.trade(DONE);
    }

    /// Waits for the other side to come as far, and makes progress meanwhile.
    pub fn meet(&mut self) {
        self.trade("here");
    }

    /// As [`meet`](Self::meet), and gives the other side a line for its own.
    pub fn trade(&mut self, line: impl Display) -> String {
        self.test.say(line);
        loop {
            match self.test.try_hear() {
                Some(line) => return line,
                None => self.serve_for(GLANCE),
            }
        }
    }

    /// As [`meet`](Self::meet), with no call to nearwire, like a program that computes.
    pub fn meet_idle(&mut self) {
        self.trade_idle("here");
    }

    pub fn trade_idle(&mut self, line: impl Display) -> String {
        self.test.say(line);
        self.test.hear()
    }

    /// Makes progress for this long, and receives nothing.
    pub fn serve_for(&mut self, time: Duration) {
        const UNUSED_TAG: u64 = 0x1d1e_1d1e;
        fails(self.end.within(time).probe(nearwire::Source::Any, UNUSED_TAG), ErrorKind::TimedOut);
    }

    /// Makes progress until the endpoint's snapshot passes `test`.
    #[track_caller]
    pub fn await_state(&mut self, test: impl Fn(&nearwire::inspect::Snapshot) -> bool) {
        let waited = self.end.within(patience() / 2).wait_for(|end| test(&end.snapshot()).then_some(()));
        assert!(waited.is_ok(), "the endpoint stays at {:#?}", self.end.snapshot());
    }

    /// Another endpoint on each side, and its handle for the other, which has not been dialled.
    pub fn fresh(&mut self, adjust: fn(Config) -> Config) -> (Endpoint, Peer) {
        let mut end = Endpoint::with_config(adjust(Config::from_env().unwrap())).unwrap();
        let address: Address = self.trade_idle(end.address()).parse().unwrap();
        let peer = end.connect(&address).unwrap();
        (end, peer)
    }

    pub fn counters(&self) -> nearwire::inspect::Counters {
        self.end.peer(self.peer).unwrap().counters()
    }

    #[track_caller]
    pub fn assert_route(&self, peer: &Peer) {
        assert_eq!(peer.route().expect("a connected peer").kind(), self.way.kind);
    }

    /// Sends the pattern that belongs to `tag`.
    #[track_caller]
    pub fn give(&mut self, tag: u64, len: usize) {
        self.end.send(self.peer, tag, &pattern::make(tag, len)).unwrap();
    }

    /// Receives and checks what [`give`](Self::give) sent.
    #[track_caller]
    pub fn take(&mut self, tag: u64, len: usize) {
        let mut buffer = vec![0; len];
        let status = self.end.recv(self.peer, tag, &mut buffer).unwrap();
        assert_eq!((status.source(), status.tag().bits(), status.len()), (self.peer, tag, len));
        pattern::check(tag, len, &buffer);
    }
}

#[track_caller]
pub fn fails<T>(result: Result<T>, kind: ErrorKind) -> Error {
    let Err(error) = result else { panic!("it succeeded, and should have failed as {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    error
}

#[track_caller]
pub fn mentions(text: impl Display + Debug, words: &[&str]) {
    for word in words {
        assert!(text.to_string().contains(word), "{word:?} is missing from {text:?}");
    }
}

/// Collects this many requests, in any order.
#[track_caller]
pub fn all_succeed(end: &mut Endpoint, count: usize) {
    for _ in 0..count {
        end.wait_any().unwrap().result.unwrap();
    }
}
