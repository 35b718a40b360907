//! No operation does work in proportion to how many others wait, or once waited.
//!
//! Work is counted as the pages that an operation touches. So a scan is found wherever it is, and no time is asserted.

use std::{fs, hint::black_box, time::Instant};

use nearwire::{Access, Config, Endpoint, ErrorKind, Filter, Peer, RegionMemory, Source, Tag, Target, Transport};
use nearwire_testbed::Spawn;

use crate::{pair::fails, ways::patience};

const FEW: u64 = 300;
const MANY: u64 = 60_000;
/// A scan of one word for each of [`MANY`] would touch 117 pages of 4 KiB.
const SLACK_KIB: usize = 200;

/// The KiB of this process's private pages that `work` touches.
fn touched_by(work: impl FnOnce()) -> usize {
    let mut smaps = String::with_capacity(1 << 20);
    fs::write("/proc/self/clear_refs", "1").unwrap();
    // A page is marked only when the processor looks it up again. Unmapping this many makes it forget them all.
    RegionMemory::new(1 << 20).unwrap().fill(1);
    work();
    std::io::Read::read_to_string(&mut fs::File::open("/proc/self/smaps").unwrap(), &mut smaps).unwrap();
    let values = |name| smaps.lines().filter_map(move |line| line.strip_prefix(name)?.split_whitespace().next());
    let [touched, private] =
        ["Referenced:", "Anonymous:"].map(|name| values(name).map(|it| it.parse::<usize>().unwrap()));
    touched.zip(private).map(|(touched, private)| touched.min(private)).sum()
}

/// The least that one call of `step` touches. A few steps are dear, as they grow a table or build an index.
fn cost_of(mut step: impl FnMut(u64)) -> usize {
    (0..5).map(|number| touched_by(|| step(number))).min().unwrap()
}

/// `cost_among` makes that many things wait, and gives the [cost](cost_of) of a step among them.
#[track_caller]
fn assert_constant(cost_among: fn(u64) -> usize) {
    nix::sys::prctl::set_thp_disable(true).unwrap();
    let [few, many] = [FEW, MANY].map(cost_among);
    assert!(many <= few + SLACK_KIB, "a step touches {few} KiB among {FEW}, and {many} KiB among {MANY}");
}

/// Each test needs a process to itself.
macro_rules! constant {
    ($cost_among:expr) => {
        Spawn::new("rank").deadline(patience()).run(|_| assert_constant($cost_among)).finish()
    };
}

struct Ends {
    near: Endpoint,
    far: Endpoint,
    to_far: Peer,
    to_near: Peer,
}

fn open() -> Endpoint {
    Endpoint::with_config(Config::new().interfaces(["lo"]).routes([Transport::Shm])).unwrap()
}

fn reach(from: &mut Endpoint, to: &Endpoint) -> Peer {
    let peer = from.connect(to.address()).unwrap();
    assert_eq!(from.within(patience()).establish(&peer).unwrap().kind().transport(), Some(Transport::Shm));
    peer
}

impl Ends {
    /// They are never closed, as each would wait for the other to make progress.
    fn new() -> &'static mut Self {
        let (mut near, mut far) = (open(), open());
        let (to_far, to_near) = (reach(&mut near, &far), reach(&mut far, &near));
        Box::leak(Box::new(Self { near, far, to_far, to_near }))
    }

    fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            assert!(start.elapsed() < patience(), "the endpoints are stuck");
            self.near.progress();
            self.far.progress();
        }
    }

    fn send_to_near(&mut self, number: u64) {
        let send = self.far.start_send(&self.to_near, tag(number), Vec::new());
        self.run_until(|ends| ends.far.test(send).unwrap().is_some());
    }

    fn hold_at_near(&mut self, count: u64) {
        (0..count).for_each(|number| self.send_to_near(number));
        self.run_until(|ends| ends.to_far.counters().messages_held == count);
    }

    /// Opens the far end's regions with these keys.
    fn open_regions(&mut self, keys: impl Iterator<Item = u64>) -> Vec<nearwire::RemoteRegion> {
        let opened = Vec::from_iter(keys.map(|key| self.near.raw().open_region(&self.to_far, key, 0).unwrap().0));
        for _ in &opened {
            self.run_until(|ends| ends.near.raw().has_completion());
            self.near.raw().take_completion().unwrap().result.unwrap();
        }
        opened
    }

    fn expose_at_far(&mut self, key: u64) -> nearwire::Region {
        static BYTE: u8 = 0;
        // SAFETY: the byte lasts for ever, and peers only read it.
        unsafe { self.far.raw().expose(key, (&raw const BYTE).cast_mut(), 1, Access::ReadOnly) }.unwrap()
    }
}

fn tag(number: u64) -> Tag {
    Tag::new(number).in_space(5)
}

fn masked(number: u64) -> Filter {
    Filter::masked(tag(number), u32::MAX.into())
}

#[test]
fn the_count_of_pages_finds_a_scan() {
    let rank = Spawn::new("rank").run(|_| {
        let scan = |count| {
            let words = vec![1_u64; count as usize];
            cost_of(|_| _ = black_box(black_box(&words).iter().sum::<u64>()))
        };
        assert!(std::panic::catch_unwind(|| assert_constant(scan)).is_err());
    });
    rank.finish();
}

#[test]
fn a_message_finds_its_masked_receive() {
    constant!(|count| {
        let ends = Ends::new();
        let source = |number| if number % 2 == 0 { Source::Any } else { ends.to_far.id().into() };
        let receives = Vec::from_iter((0..count).map(|it| ends.near.start_recv(source(it), masked(it), Vec::new())));
        cost_of(|step| {
            let number = count - 1 - step;
            ends.send_to_near(number);
            ends.run_until(|ends| ends.near.test(receives[number as usize]).unwrap().is_some());
        })
    });
}

#[test]
fn a_masked_receive_or_probe_finds_its_message() {
    constant!(|count| {
        let ends = Ends::new();
        ends.hold_at_near(count);
        cost_of(|step| {
            let number = count - 1 - step;
            assert_eq!(ends.near.try_probe(Source::Any, Filter::space(6)).unwrap(), None);
            assert!(ends.near.try_probe(Source::Any, masked(number)).unwrap().is_some());
            let status = ends.near.within(patience()).recv(&ends.to_far, masked(number), &mut []).unwrap();
            assert_eq!(status.tag().bits(), number);
        })
    });
}

#[test]
fn a_receive_of_any_tag_passes_another_peers_messages() {
    constant!(|count| {
        let ends = Ends::new();
        ends.hold_at_near(count);
        let itself = ends.near.connect(&ends.near.address().clone()).unwrap();
        cost_of(|step| {
            ends.near.within(patience()).send(&itself, step, &[]).unwrap();
            assert_eq!(ends.near.within(patience()).recv(&itself, Filter::ANY, &mut []).unwrap().tag().bits(), step);
        })
    });
}

#[test]
fn a_receive_is_cancelled() {
    constant!(|count| {
        let mut end = open();
        let receives = Vec::from_iter((0..count).map(|_| end.start_recv(Source::Any, masked(1), Vec::new())));
        cost_of(|step| {
            let receive = receives[(count / 2 + step) as usize];
            end.cancel(receive);
            fails(end.within(patience()).wait(receive).unwrap().result, ErrorKind::Cancelled);
        })
    });
}

#[test]
fn a_rendezvous_send_is_withdrawn() {
    constant!(|count| {
        let ends = Ends::new();
        let sends = Vec::from_iter((0..count).map(|_| ends.far.start_send_sync(&ends.to_near, 1, Vec::new())));
        ends.run_until(|ends| ends.to_far.counters().messages_held == count);
        cost_of(|step| {
            let send = sends[(count - 1 - step) as usize];
            ends.far.cancel(send);
            ends.run_until(|ends| {
                ends.far.test(send).unwrap().map(|it| fails(it.result, ErrorKind::Cancelled)).is_some()
            });
        })
    });
}

#[test]
fn an_access_is_cancelled() {
    constant!(|count| {
        let ends = Ends::new();
        let target = Target::new(&ends.to_far, 1, 0);
        // The first 1,024 have set out.
        let puts = Vec::from_iter((0..2048 + count).map(|_| ends.near.start_put(target, Vec::new())));
        cost_of(|step| {
            let put = puts[(2048 + count / 2 + step) as usize];
            ends.near.cancel(put);
            fails(ends.near.test(put).unwrap().unwrap().result, ErrorKind::Cancelled);
        })
    });
}

#[test]
fn one_of_many_handles_of_a_region_is_dropped() {
    constant!(|count| {
        let ends = Ends::new();
        let _region = ends.expose_at_far(1);
        let mut handles = ends.open_regions((0..count).map(|_| 1));
        cost_of(|_| {
            handles.pop();
            ends.open_regions([1].into_iter());
        })
    });
}

#[test]
fn a_peer_ends_among_regions_that_it_never_opened() {
    constant!(|count| {
        let ends = Ends::new();
        let _regions = Vec::from_iter((0..count).map(|key| ends.expose_at_far(key)));
        let _handles = ends.open_regions(0..count);
        let mut others = Vec::from_iter((0..5).map(|_| {
            let other = open();
            let peers = [reach(&mut ends.near, &other), reach(&mut ends.far, &other)];
            (other, peers)
        }));
        cost_of(|_| {
            let (other, peers) = others.pop().unwrap();
            drop(other);
            ends.run_until(|_| peers.iter().all(|peer| peer.ending().is_some()));
        })
    });
}
