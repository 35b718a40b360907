//! Ranks that disagree, die, are late or give up. Every rank gets an error that says so, and none hangs.

use std::time::Duration;

use nearwire::{Endpoint, ErrorKind, Group, Reduction, Result};
use nearwire_testbed::Test;

use super::{
    crew::{Crew, Rank},
    groups::members_of,
};
use crate::{
    pair::{fails, mentions},
    ways::Way,
};

const LONG: usize = 300_000;
/// On shared memory three ranks all talk to each other, and ten do not.
const SIZES: [usize; 2] = [3, 10];

/// A group that has learnt its ranks' nodes if `is_used`, and that has no link of its own yet otherwise.
fn group_of(rank: &mut Rank<'_>, size: usize, is_used: bool) -> Option<Group> {
    rank.first(size).inspect(|group| assert!(!is_used || rank.end.collective(group.barrier()).is_ok()))
}

#[test]
fn ranks_that_disagree_all_hear_who_called_what() {
    type Call = fn(&mut Endpoint, &Group, &mut [u32]) -> Result<()>;
    const ODD_CALLS: [(Call, &str); 6] = [
        (|end, group, _| end.collective(group.barrier()).map(drop), "called barrier"),
        (|end, group, data| end.collective(group.broadcast(&mut data[..5], 1)).map(drop), "broadcast"),
        (|end, group, data| end.collective(group.reduce(&mut data[..5], Reduction::Sum, 1)).map(drop), "rank 1"),
        (|end, group, data| end.collective(group.reduce(&mut data[..5], Reduction::Max, 0)).map(drop), "max"),
        (|end, group, data| end.collective(group.reduce(data, Reduction::Sum, 0)).map(drop), "300000 u32"),
        (|end, group, _| end.collective(group.reduce([0_i32; 5], Reduction::Sum, 0)).map(drop), "5 i32"),
    ];
    crew!(on ["shm", "tcp"]; 10, |rank| {
        for (size, turn) in SIZES.into_iter().flat_map(|size| (0..ODD_CALLS.len()).map(move |turn| (size, turn))) {
            let Some(group) = group_of(rank, size, turn % 2 == 0) else { continue };
            let ((odd_call, words), mut data) = (ODD_CALLS[turn], vec![7; LONG]);
            let outcome = match group.rank() {
                2 => odd_call(&mut rank.end, &group, &mut data),
                _ => rank.end.collective(group.reduce(&mut data[..5], Reduction::Sum, 0)).map(drop),
            };
            mentions(fails(outcome, ErrorKind::Mismatch), &["rank 2", ", but rank", words, "5 u32"]);
            assert!(data == [7; LONG]);
            mentions(fails(rank.end.collective(group.barrier()), ErrorKind::Mismatch), &["an earlier collective"]);
        }
        assert_eq!(members_of(&mut rank.end, &rank.all, &rank.all).len(), 10);
    });
}

#[test]
fn uneven_counts_that_disagree_fail_every_rank() {
    crew!(3, |rank| {
        let data = vec![0_u8; [6, 2, 4][rank.all.rank()]];
        let error = fails(rank.end.collective(rank.all.gather(data, 0).counts(&[1, 2, 3])), ErrorKind::Mismatch);
        mentions(error, &["rank 2", "has 4 bytes for rank 0", "which expects 3"]);
    });
}

/// Sums until a rank is lost, and then goes on without it.
fn outlive_rank_1(rank: &mut Rank<'_>) {
    let (count, size) = (rank.test.read(), rank.all.size());
    rank.end.collective(rank.all.barrier()).unwrap();
    rank.test.say("summing");
    let error = loop {
        match rank.end.collective(rank.all.allreduce(vec![1_u64; count], Reduction::Sum)) {
            Ok(sums) => assert!(sums == vec![size as u64; count]),
            Err(error) => break error,
        }
    };
    assert_eq!(error.peer().and_then(|peer| rank.all.rank_of(peer)), Some(1), "{error}");
    mentions(fails(Err::<(), _>(error), ErrorKind::Died), &["allreduce", "rank 1"]);
    let survivors = rank.end.shrink_group(&rank.all).unwrap();
    let expected = Vec::from_iter((0..size as u8).filter(|&other| other != 1));
    assert_eq!(members_of(&mut rank.end, &survivors, &rank.all), expected);
}

#[test]
fn a_rank_that_is_killed_fails_all_by_name_and_the_survivors_go_on() {
    let cases =
        [("shm", 2, 1), ("shm", 4, LONG), ("shm", 12, 1), ("shm", 10, LONG), ("tcp", 7, LONG), ("rdma", 3, LONG)];
    for (name, size, count) in cases {
        let Some(way) = Way::chosen().into_iter().find(|way| way.name == name) else { continue };
        let mut crew = Crew::on(way, size, |test: &mut Test| Rank::play(test, outlive_rank_1));
        crew.say_to_all(&count.to_string());
        crew.hear_all();
        crew.0.remove(1).kill();
        crew.finish();
    }
}

#[test]
fn a_deadline_lists_the_ranks_that_had_not_entered_on_every_rank() {
    crew!(on ["shm", "tcp"]; 10, |rank| {
        for (size, absent, words) in [(3, &[1][..], "rank 1 had not"), (10, &[4, 7, 8], "ranks 4, 7-8 had not")] {
            let group = group_of(rank, size, true);
            rank.meet();
            let call = |end: &mut Endpoint, group: &Group| {
                // Only one rank has a deadline, and the others hear of it.
                let limit = if group.rank() == 2 { Duration::from_secs(1) } else { Duration::MAX };
                let outcome = end.within(limit).collective(group.allreduce(vec![1_u64; LONG], Reduction::Sum));
                mentions(fails(outcome, ErrorKind::TimedOut), &["the deadline", words]);
            };
            let (late, in_time): (Vec<_>, Vec<_>) = group.iter().partition(|group| absent.contains(&group.rank()));
            in_time.into_iter().for_each(|group| call(&mut rank.end, group));
            rank.meet();
            late.into_iter().for_each(|group| call(&mut rank.end, group));
        }
    });
}

#[test]
fn a_rank_that_cancels_fails_the_others_by_name_and_gets_its_buffer_back() {
    crew!(3, |rank| {
        let call = |group| Group::allreduce(group, vec![1_u64; LONG], Reduction::Sum);
        let all = rank.all.clone();
        if all.rank() == 1 {
            let request = rank.end.start_collective(call(&all));
            rank.end.cancel(request);
            let mut finished = rank.end.wait(request).unwrap();
            assert!(finished.take_owned() == Some(vec![1_u64; LONG]));
            fails(finished.result, ErrorKind::Cancelled);
        }
        rank.meet();
        let aborted = fails(rank.end.collective(call(&all)), ErrorKind::Aborted);
        assert_eq!(aborted.peer().and_then(|peer| all.rank_of(peer)), Some(1));
        mentions(aborted, &["rank 1", "gave it up"]);
    });
}

#[test]
fn an_interrupt_ends_a_collective_that_waits() {
    crew!(on ["shm"]; 2, |rank| {
        if rank.all.rank() == 0 {
            rank.end.interrupter().interrupt();
            fails(rank.end.collective(rank.all.barrier()), ErrorKind::Interrupted);
        }
        rank.meet();
        mentions(fails(rank.end.collective(rank.all.barrier()), ErrorKind::Aborted), &["rank 0"]);
    });
}
