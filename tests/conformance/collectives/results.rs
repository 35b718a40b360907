//! Every collective gives what a naive computation gives.

use nearwire::{ElementKind, Reduction};

use super::{
    crew::Rank,
    reference::{Case, ELEMENTS, Kind, MOVING, REDUCING, reductions_of},
};
use crate::{
    pattern::mix,
    ways::{is_brief, wants_all_cases},
};

/// The most that the first exchange of a collective carries.
const SHORT: usize = 8 << 10;
/// In bytes: the longest eager message on a node, a chunk there, the longest over TCP, and a chunk across nodes.
const THRESHOLDS: [usize; 4] = [64 << 10, 512 << 10, 1 << 20, 4 << 20];

fn kinds_on(element: ElementKind) -> impl Iterator<Item = Kind> + Clone {
    let reducing = REDUCING.into_iter().flat_map(move |kind| reductions_of(element).iter().copied().map(kind));
    MOVING.into_iter().chain(reducing)
}

/// Each kind, reduction and type, on each number of ranks, at lengths of 0, 1, odd, and on both sides of [`SHORT`].
///
/// It runs one case in `stride`, which is a prime so that every kind and type meets each length.
pub fn check_short(rank: &mut Rank<'_>, stride: usize) {
    let stride = if wants_all_cases() { 1 } else { stride };
    let groups = Vec::from_iter((1..=rank.all.size()).map(|size| rank.first(size)));
    let pairs = ELEMENTS.into_iter().flat_map(|element| kinds_on(element).map(move |kind| (kind, element)));
    let cases = groups.iter().flat_map(|group| {
        pairs.clone().flat_map(move |(kind, element)| {
            let fitting = SHORT / element.size();
            [0, 1, 37, fitting, fitting + 1].map(|count| (group, Case { kind, element, count, seed: 0 }))
        })
    });
    for (seed, (group, case)) in cases.enumerate().step_by(stride) {
        group.iter().for_each(|group| Case { seed: seed as u64, ..case }.check(&mut rank.end, group));
    }
}

/// Each kind just past each threshold, on so many ranks. Without optimisation only wide types are quick at these lengths.
pub fn check_long(rank: &mut Rank<'_>, sizes: &[usize], thresholds: &[usize]) {
    let all_sizes = Vec::from_iter(1..=rank.all.size());
    for &size in if wants_all_cases() { &all_sizes } else { sizes } {
        let Some(group) = rank.first(size) else { continue };
        for (&bytes, turn) in thresholds.iter().flat_map(|bytes| (0..8).map(move |turn| (bytes, turn))) {
            let seed = (bytes + 16 * size + turn) as u64;
            let elements = ELEMENTS.into_iter().filter(|element| bytes <= THRESHOLDS[0] || element.size() == 8);
            let element = elements.cycle().nth(mix(seed) as usize % 12).unwrap();
            let reduction = reductions_of(element)[mix(!seed) as usize % reductions_of(element).len()];
            let kind = MOVING.into_iter().chain(REDUCING.map(|kind| kind(reduction))).nth(turn).unwrap();
            Case { kind, element, count: bytes / element.size() + 3, seed }.check(&mut rank.end, &group);
        }
    }
}

#[test]
fn short_collectives_match_the_reference_on_one_to_nine_ranks() {
    crew!(9, |rank| check_short(rank, if is_brief() { 43 } else { 7 }));
}

#[test]
fn long_collectives_match_the_reference() {
    crew!(on ["shm", "tcp", "rdma"]; if is_brief() { 3 } else { 9 }, |rank| {
        if is_brief() {
            return check_long(rank, &[2, 3], &THRESHOLDS[..2]);
        }
        check_long(rank, &[1, 2, 3, 4, 5, 6, 7, 8, 9], &THRESHOLDS[..1]);
        check_long(rank, &[2, 3, 9], &THRESHOLDS[1..2]);
        check_long(rank, &[2, 3], &THRESHOLDS[2..]);
    });
}

#[test]
fn collectives_that_outgrow_the_cache_match_the_reference() {
    crew!(on ["shm"]; 3, |rank| {
        for (kind, seed) in [(Kind::Allgather, 1), (Kind::Allgather, 2), (Kind::Alltoall, 3)] {
            Case { kind, element: ElementKind::U8, count: (23 << 20) + 5, seed }.check(&mut rank.end, &rank.all);
        }
    });
}

/// Sums of these depend on their order, and a NaN or a zero's sign on which operand comes first.
fn awkward(seed: u64) -> f32 {
    match mix(seed) % 64 {
        0 => f32::from_bits(0x7fc0_0000 | mix(!seed) as u32),
        1..8 => 0.0,
        8..16 => -0.0,
        _ => (mix(!seed) as i32) as f32 / 1000.0,
    }
}

#[test]
fn every_rank_gets_the_same_bits_and_the_same_again() {
    crew!(on ["shm", "tcp"]; 9, |rank| {
        for size in [2, 3, 6, 9] {
            let Some(group) = rank.first(size) else { continue };
            for (count, reduction) in [(500, Reduction::Sum), (500, Reduction::Min), (20_000, Reduction::Average)] {
                let input = Vec::from_iter((0..count).map(|at| awkward(at << 8 | group.rank() as u64)));
                let blocking = rank.end.collective(group.allreduce(input.clone(), reduction)).unwrap();
                let request = rank.end.start_collective(group.allreduce(input, reduction));
                let started: Vec<f32> = rank.end.wait(request).unwrap().take_owned().unwrap();
                let own = crc32fast::hash(bytemuck::cast_slice(&blocking));
                assert_eq!(crc32fast::hash(bytemuck::cast_slice(&started)), own);
                let all = rank.end.collective(group.allgather(vec![0; size]).input([own])).unwrap();
                assert_eq!(all, vec![own; size], "{reduction} of {count} on {size} ranks");
            }
        }
    });
}
