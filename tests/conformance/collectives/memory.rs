//! The shared memory that collectives take, and how they do without it.

use std::fs::{self, File};

use nearwire::Reduction;
use nearwire_testbed::{Bed, Resource, Test};

use super::crew::{Crew, Rank};
use crate::ways::Way;

/// What promise 7 allows a rank for bulk rings, and for the pieces that it stages in its pool.
const RINGS: usize = 2 << 20;
const STAGED: usize = 4 << 20;

fn shared_memory() -> Option<&'static Way> {
    Way::chosen().into_iter().find(|way| way.name == "shm")
}

/// This process's share of the shared pages that it maps. All processes' shares add up to the pages that exist.
fn share_of_pages() -> usize {
    let figures = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = figures.lines().find_map(|line| line.strip_prefix("Pss_Shmem:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

/// So many groups each have collectives of these lengths under way at once. It reports the memory that is then in use.
fn use_groups(rank: &mut Rank<'_>, count: usize, lengths: &[usize]) {
    let (end, all) = (&mut rank.end, &rank.all);
    let groups = Vec::from_iter((0..count).map(|_| end.group(all.peers()).unwrap()));
    for &len in lengths {
        groups.iter().for_each(|group| _ = end.start_collective(group.allreduce(vec![1_u64; len], Reduction::Sum)));
    }
    for _ in 0..lengths.len() * count {
        let sums: Vec<u64> = end.wait_any().unwrap().take_owned().unwrap();
        assert_eq!((sums[0], sums[sums.len() - 1]), (all.size() as u64, all.size() as u64));
        assert!(end.snapshot().pool_bytes as usize <= STAGED);
    }
    let links = all.peers().iter().filter(|peer| peer.route().is_some()).count() - 1;
    assert!(links <= 4 * all.size().ilog2() as usize, "it has {links} links");
    rank.meet();
    let page = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).unwrap().unwrap() as usize;
    rank.test.say(format!("{} {}", share_of_pages(), RINGS + STAGED + links * page.max(16 << 10)));
    rank.test.hear();
}

fn assert_bounded(size: usize, body: fn(&mut Test)) {
    let Some(way) = shared_memory() else { return };
    let mut crew = Crew::on(way, size, body);
    crew.hear_all();
    crew.say_to_all("go on");
    let reports = crew.hear_all();
    let [used, allowed] = [0, 1].map(|field| {
        reports.iter().map(|line| line.split(' ').nth(field).unwrap().parse::<usize>().unwrap()).sum::<usize>() / size
    });
    println!("a rank has {} KiB of shared memory, and may have {}", used >> 10, allowed >> 10);
    assert!((1..=allowed).contains(&used));
    crew.say_to_all("go on");
    crew.finish();
}

#[test]
fn shared_memory_is_bounded_with_300_groups() {
    assert_bounded(4, |test| Rank::play(test, |rank| use_groups(rank, 300, &[1, 10_000])));
}

#[test]
#[ignore = "it takes the whole machine"]
fn shared_memory_is_bounded_at_128_ranks() {
    assert_bounded(128, |test| Rank::play(test, |rank| use_groups(rank, 2, &[1, 10_000, 200_000])));
}

/// Rank 0 broadcasts, and makes no call until the others are done too. Gives the ranks to which it was seen to lend.
fn broadcast_and_leave(rank: &mut Rank<'_>) -> Vec<usize> {
    let mut readers = Vec::new();
    for round in 1..=10_u8 {
        let bytes = vec![if rank.all.rank() == 0 { round } else { 0 }; 300_000];
        assert!(rank.end.collective(rank.all.broadcast(bytes, 0)).unwrap() == vec![round; 300_000]);
        readers.extend((0..rank.all.size()).filter(|&other| rank.all.peers()[other].counters().bytes_lent > 0));
        rank.test.say("here");
        rank.test.hear();
    }
    readers.sort_unstable();
    readers.dedup();
    readers
}

#[test]
fn a_piece_is_lent_to_each_rank_that_could_map_the_pool_and_copied_to_any_other() {
    fn play(rank: &mut Rank<'_>) {
        rank.end.collective(rank.all.barrier()).unwrap();
        let open = || File::open("/dev/null").ok().filter(|_| rank.all.rank() == 2);
        let _every_descriptor = Vec::from_iter(std::iter::from_fn(open));
        assert_eq!(broadcast_and_leave(rank), if rank.all.rank() == 0 { &[1, 3][..] } else { &[] });
    }
    let Some(way) = shared_memory() else { return };
    let spawns = (0..4).map(|rank| way.spawn(&format!("rank{rank}")).limit(Resource::RLIMIT_NOFILE, 128));
    Crew::start(spawns, |test| Rank::play(test, play)).finish();
}

#[test]
fn nothing_is_lent_to_a_rank_of_another_user() {
    fn play(rank: &mut Rank<'_>) {
        assert_eq!(broadcast_and_leave(rank), if rank.all.rank() == 0 { &[1][..] } else { &[] });
    }
    let Some((way, bed)) = shared_memory().and_then(|_| Some((Way::named("memfd"), Bed::new()?))) else { return };
    let node = bed.node("node").start();
    let other = bed.node("other").network_of(&node).other_user().start();
    let spawns = [&node, &node, &other].map(|node| node.spawn("rank").env("NEARWIRE_SHM_DIR", "none"));
    Crew::start(spawns.map(|spawn| spawn.env("NEARWIRE_TEST_WAY", way.name)), |test| Rank::play(test, play)).finish();
}
