//! Accesses by messages on a long link. The two endpoints take turns on one thread, so that round trips can be counted.

use std::{thread, time::Duration};

use nearwire::{AtomicOp, Config, Endpoint, Peer, Region, Request, Target, Transport};

use crate::{pattern, sizes::MIB, ways::patience};

/// Too long to be eager.
const LONG: usize = MIB + 4096;
const ROUND_TRIP: Duration = Duration::from_millis(40);

struct LongLink {
    origin: Endpoint,
    target: Endpoint,
    to_target: Peer,
    region: Region,
    /// Of the target's, after any round trip.
    most_operations: u64,
}

impl LongLink {
    fn new(adjust: fn(Config) -> Config) -> Self {
        let open = || Endpoint::with_config(adjust(Config::new().interfaces(["lo"]).routes([Transport::Tcp]))).unwrap();
        let (mut origin, mut target) = (open(), open());
        let (to_target, to_origin) = (origin.connect(target.address()).unwrap(), target.connect(origin.address()));
        assert_eq!(origin.within(patience()).establish(&to_target).unwrap().kind().transport(), Some(Transport::Tcp));
        target.within(patience()).establish(&to_origin.unwrap()).unwrap();
        let region = target.create_region(LONG + 8).unwrap();
        Self { origin, target, to_target, region, most_operations: 0 }
    }

    fn at(&self, offset: usize) -> Target {
        Target::new(&self.to_target, self.region.key(), offset as u64)
    }

    /// Each side does all that it can without hearing from the other.
    fn round_trip(&mut self) {
        for end in [&mut self.origin, &mut self.target] {
            while (0..20).fold(false, |moved, _| moved | end.progress()) {}
            thread::sleep(ROUND_TRIP / 2);
        }
        self.most_operations = self.most_operations.max(self.target.snapshot().operations);
    }

    /// The requests' buffers, and the round trips that they took.
    fn finish(&mut self, requests: Vec<Request>) -> (Vec<Vec<u8>>, usize) {
        let (mut trips, mut buffers) = (0, Vec::new());
        for request in requests {
            let finished = loop {
                if let Some(finished) = self.origin.test(request).unwrap() {
                    break finished;
                }
                self.round_trip();
                trips += 1;
                assert!(trips < 1000, "the accesses do not end");
            };
            finished.result.unwrap();
            buffers.push(finished.buffer);
        }
        (buffers, trips)
    }

    /// The requests' buffers, and the most payloads that the target was asking for or sending at once.
    fn most_in_flight(&mut self, requests: Vec<Request>) -> (Vec<Vec<u8>>, u64) {
        self.most_operations = 0;
        (self.finish(requests).0, self.most_operations)
    }
}

#[test]
fn long_accesses_overlap_up_to_a_bound_and_keep_their_order() {
    const COUNT: u64 = 24;
    for adjust in [|config| config, |config: Config| config.checksum(true)] as [fn(Config) -> Config; 2] {
        let mut link = LongLink::new(adjust);
        let (start, flag) = (link.at(0), link.at(LONG));
        let puts = (0..COUNT).map(|seed| link.origin.start_put(start, pattern::make(seed, LONG))).collect();
        let (_, most) = link.most_in_flight(puts);
        assert!((12..=17).contains(&most), "{most} puts are in flight");

        let gets = (0..COUNT).map(|_| link.origin.start_get(start, vec![0; LONG])).collect();
        let (buffers, most) = link.most_in_flight(gets);
        assert!((12..=17).contains(&most), "{most} gets are in flight");
        buffers.iter().for_each(|bytes| pattern::check(COUNT - 1, LONG, bytes));

        let step = |seed| {
            let put = link.origin.start_put(start, pattern::make(seed, LONG));
            let add = link.origin.start_fetch_atomic(flag, AtomicOp::Add, &[1_u64]);
            [put, add, link.origin.start_get(start, vec![0; LONG])]
        };
        let mixed = (0..COUNT / 2).flat_map(step).collect();
        let (buffers, most) = link.most_in_flight(mixed);
        assert!(most >= 12, "{most} mixed accesses are in flight");
        for (step, seed) in buffers.chunks(3).zip(0_u64..) {
            assert_eq!(step[1], seed.to_ne_bytes());
            pattern::check(seed, LONG, &step[2]);
        }
    }
}

#[test]
fn long_atomics_overlap() {
    let mut link = LongLink::new(|config| config);
    let (start, ones) = (link.at(0), vec![1_u64; LONG / 8]);
    let adds = (0..10).map(|_| link.origin.start_fetch_atomic(start, AtomicOp::Add, &ones)).collect();
    let (buffers, most) = link.most_in_flight(adds);
    assert!(most >= 7, "{most} atomics are in flight");
    for (bytes, before) in buffers.iter().zip(0_u64..) {
        assert!(bytes.chunks(8).all(|number| number == before.to_ne_bytes()));
    }
}

#[test]
fn a_thousand_short_accesses_share_a_few_round_trips() {
    let mut link = LongLink::new(|config| config);
    let start = link.at(0);
    let step = |number: u64| {
        let put = link.origin.start_put(start, number.to_ne_bytes().repeat(8));
        [put, link.origin.start_atomic(start, AtomicOp::Add, &[1_u64]), link.origin.start_get(start, vec![0; 64])]
    };
    let requests = (0..333).flat_map(step).collect();
    let (buffers, trips) = link.finish(requests);
    assert!(trips <= 10, "{trips} round trips");
    buffers.chunks(3).zip(1_u64..).for_each(|(step, sum)| assert_eq!(step[2][..8], sum.to_ne_bytes()));
}

/// With no budget every payload goes by rendezvous, and so would cost a round trip of its own.
#[test]
fn accesses_that_lack_credit_share_their_round_trips() {
    let mut link = LongLink::new(|config| config.budget(0));
    let start = link.at(0);
    let step =
        |seed| [link.origin.start_put(start, pattern::make(seed, 500)), link.origin.start_get(start, vec![0; 500])];
    let requests = (0..100).flat_map(step).collect();
    let (buffers, trips) = link.finish(requests);
    assert!(trips <= 20, "{trips} round trips");
    buffers.chunks(2).zip(0..).for_each(|(step, seed)| pattern::check(seed, 500, &step[1]));
}

#[test]
fn a_put_that_was_fetched_ahead_leaves_a_closed_region_alone() {
    let mut link = LongLink::new(|config| config.budget(0));
    let (start, other) = (link.at(0), link.target.create_region(500).unwrap());
    let warm_up = (0..3).map(|_| link.origin.start_put(start, vec![1; 500])).collect();
    link.finish(warm_up);
    let doomed = link.target.create_region(500).unwrap();
    let [first, second] =
        [&other, &doomed].map(|it| link.origin.start_put(Target::new(&link.to_target, it.key(), 0), vec![1; 500]));
    let are_both_asked_for = (0..10).any(|_| {
        link.round_trip();
        link.target.snapshot().operations == 2
    });
    assert!(are_both_asked_for);
    let view = link.target.connect(&link.target.address().clone()).unwrap();
    let view = link.target.open_region(&view, doomed.key()).unwrap();
    link.target.close_region(doomed).unwrap();
    link.finish(vec![first]);
    link.round_trip();
    crate::pair::fails(link.origin.within(patience()).wait(second).unwrap().result, nearwire::ErrorKind::Denied);
    assert_eq!(view.view().unwrap().load::<u8>(0).unwrap(), 0);
}
