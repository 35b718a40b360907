//! Ranks with an endpoint each and a group of them all, and a line to the test that does not go through nearwire.

use std::time::{Duration, Instant};

use nearwire::{Address, Endpoint, Group, RouteKind};
use nearwire_testbed::{Process, Spawn, Test, Trap};

use crate::ways::{Way, patience};

/// Runs a function of a [`Rank`] as so many processes, on each chosen route that is among `on`.
macro_rules! crew {
    (on $names:expr; $size:expr, $body:expr) => {
        for way in $crate::ways::Way::chosen().into_iter().filter(|way| $names.contains(&way.name)) {
            super::crew::Crew::on(way, $size, |test| super::crew::Rank::play(test, $body)).finish();
        }
    };
    ($size:expr, $body:expr) => {
        crew!(on super::crew::ROUTES; $size, $body)
    };
}

/// The ways that differ in what a collective does. A checksum keeps it from reducing straight out of a ring.
pub const ROUTES: [&str; 4] = ["shm", "shm-checksum", "tcp", "rdma"];

pub struct Crew(pub Vec<Process>);

impl Crew {
    pub fn on(way: &Way, size: usize, body: fn(&mut Test)) -> Self {
        println!("on {}", way.name);
        Self::start((0..size).map(|rank| way.spawn(&format!("rank{rank}"))), body)
    }

    pub fn start(spawns: impl IntoIterator<Item = Spawn>, body: fn(&mut Test)) -> Self {
        let mut crew = Self(spawns.into_iter().map(|spawn| spawn.run(body)).collect());
        let addresses = crew.hear_all().join(" ");
        crew.say_to_all(&addresses);
        crew
    }

    pub fn say_to_all(&mut self, line: &str) {
        self.0.iter_mut().for_each(|rank| rank.say(line));
    }

    /// Listens to all in turn, so that any one's failure is seen at once.
    pub fn hear_all(&mut self) -> Vec<String> {
        let (start, mut lines) = (Instant::now(), vec![None; self.0.len()]);
        while lines.contains(&None) {
            assert!(start.elapsed() < 4 * patience(), "a rank is stuck; they have said {lines:?}");
            for (rank, line) in self.0.iter_mut().zip(&mut lines).filter(|(_, line)| line.is_none()) {
                *line = rank.hear_within(Duration::from_millis(10));
            }
        }
        lines.into_iter().flatten().collect()
    }

    /// Serves the ranks' meetings until they are done.
    pub fn finish(mut self) {
        loop {
            let lines = self.hear_all();
            assert!(lines.iter().all(|line| *line == lines[0]), "the ranks are out of step: {lines:?}");
            self.say_to_all("go on");
            if lines[0] == "done" {
                return self.0.into_iter().for_each(|rank| drop(rank.finish()));
            }
        }
    }
}

pub struct Rank<'a> {
    pub end: Endpoint,
    pub all: Group,
    pub test: &'a mut Test,
}

impl Rank<'_> {
    pub fn play(test: &mut Test, body: fn(&mut Rank<'_>)) {
        // Where Yama is on, this lets the others read this rank's memory.
        Trap::allow();
        let mut end = Endpoint::open().unwrap();
        test.say(end.address());
        let addresses = Vec::from_iter(test.hear().split(' ').map(|text| text.parse::<Address>().unwrap()));
        let peers = Vec::from_iter(addresses.iter().map(|address| end.connect(address).unwrap()));
        let mut rank = Rank { all: end.group(&peers).unwrap(), end, test };
        body(&mut rank);
        rank.assert_routes();
        rank.trade("done");
    }

    /// Waits for the others to come as far, and makes progress meanwhile.
    pub fn meet(&mut self) {
        self.trade("here");
    }

    fn trade(&mut self, line: &str) {
        self.test.say(line);
        while self.test.try_hear().is_none() {
            let _ = self.end.within(Duration::from_millis(5)).wait_for(|_| None::<()>);
        }
    }

    /// A group of the first ranks, if this is one of them.
    pub fn first(&mut self, size: usize) -> Option<Group> {
        (self.all.rank() < size).then(|| self.end.group(&self.all.peers()[..size]).unwrap())
    }

    /// Every link is of the way's kind. On test nodes there is no way, and the kind follows from the peer's node.
    fn assert_routes(&self) {
        let (own, way) = (&self.all.peers()[self.all.rank()], std::env::var("NEARWIRE_TEST_WAY").ok());
        for peer in self.all.peers().iter().filter(|peer| peer.id() != own.id()) {
            let is_near = peer.host() == nix::unistd::gethostname().unwrap().to_str();
            let by_node = if is_near { RouteKind::ShmFile } else { RouteKind::Tcp };
            let expected = way.as_ref().map_or(by_node, |name| Way::named(name).kind);
            assert!(peer.route().is_none_or(|route| route.kind() == expected), "{peer} is not on {expected:?}");
        }
    }
}
