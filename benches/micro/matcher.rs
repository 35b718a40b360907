//! The matcher alone. Each iteration fills a queue to a depth and empties it, so the throughput is matches a second.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use nearwire::{Filter, Tag, internals::bench::Matcher};

const SENDERS: u32 = 16;

struct Pattern {
    name: &'static str,
    depths: &'static [u32],
    is_reversed: bool,
    is_directed: bool,
    mask: u64,
}

const PATTERNS: [Pattern; 4] = [
    Pattern { name: "in_order", depths: &[1, 64, 65_536], is_reversed: false, is_directed: true, mask: u64::MAX },
    Pattern { name: "reversed", depths: &[64, 65_536], is_reversed: true, is_directed: true, mask: u64::MAX },
    Pattern { name: "reversed_any_source", depths: &[65_536], is_reversed: true, is_directed: false, mask: u64::MAX },
    Pattern { name: "reversed_masked", depths: &[64, 65_536], is_reversed: true, is_directed: true, mask: 0xffff_ffff },
];

type Side = fn(&mut Matcher, &Pattern, u32) -> Option<u32>;

fn receive(matcher: &mut Matcher, pattern: &Pattern, number: u32) -> Option<u32> {
    let filter = Filter::masked(Tag::new(number.into()), pattern.mask);
    matcher.receive(number, pattern.is_directed.then_some(number % SENDERS), filter)
}

fn arrive(matcher: &mut Matcher, _: &Pattern, number: u32) -> Option<u32> {
    matcher.arrive(number, number % SENDERS, Tag::new(number.into()))
}

fn measure(criterion: &mut Criterion, name: &str, fill: Side, empty: Side) {
    let mut group = criterion.benchmark_group(name);
    for pattern in &PATTERNS {
        for &depth in pattern.depths {
            group.throughput(Throughput::Elements(depth.into()));
            group.bench_function(BenchmarkId::new(pattern.name, depth), |bencher| {
                let mut matcher = Matcher::default();
                bencher.iter(|| {
                    (0..depth).for_each(|number| assert_eq!(fill(&mut matcher, pattern, black_box(number)), None));
                    for turn in 0..depth {
                        let number = if pattern.is_reversed { depth - 1 - turn } else { turn };
                        assert_eq!(empty(&mut matcher, pattern, black_box(number)), Some(number));
                    }
                });
            });
        }
    }
}

fn both_queues(criterion: &mut Criterion) {
    measure(criterion, "matcher/receives_first", receive, arrive);
    measure(criterion, "matcher/messages_first", arrive, receive);
}

criterion_group!(benches, both_queues);
criterion_main!(benches);
