//! Collectives with typed buffers, from scopes, threads and tasks.

use std::{sync::Arc, time::Duration};

use half::{bf16, f16};
use nearwire::{AsyncEndpoint, Endpoint, ErrorKind, Group, Reduction, SharedEndpoint};

use super::{crew::Rank, groups::members_of};
use crate::pair::{fails, mentions};

/// Takes the rank's endpoint, which leaves it a fresh one.
fn take_endpoint(rank: &mut Rank<'_>) -> Endpoint {
    std::mem::replace(&mut rank.end, Endpoint::open().unwrap())
}

fn length_in(round: u64) -> usize {
    [1, 700, 30_000][round as usize % 3]
}

#[test]
fn a_scope_has_collectives_under_way_on_borrowed_buffers() {
    crew!(on ["shm", "tcp"]; 3, |rank| {
        let (end, all) = (&mut rank.end, &rank.all);
        let (other, own) = (end.group(all.peers()).unwrap(), all.rank() as f32);
        let (mut halves, mut brains) = (vec![f16::from_f32(own); 9000], [bf16::ZERO; 3]);
        let input = [bf16::from_f32(own)];
        let outcome = end.scope(|scope| {
            scope.collective(all.allreduce(&mut halves, Reduction::Average))?;
            scope.collective(other.allgather(&mut brains).input(&input)).map(drop)
        });
        outcome.unwrap();
        assert!(halves == [f16::ONE; 9000] && brains.map(bf16::to_f32) == [0.0, 1.0, 2.0]);
        assert_eq!(members_of(end, &other, all), [0, 1, 2]);
    });
}

#[test]
fn threads_use_a_group_each_at_once() {
    crew!(on ["shm", "tcp"]; 3, |rank| {
        let (end, all) = (&SharedEndpoint::new(take_endpoint(rank)), &rank.all);
        let groups = [end.group(all.peers()), end.split_group(all, 0, 0).map(Option::unwrap), end.shrink_group(all)];
        std::thread::scope(|threads| {
            for (number, group) in (1..).zip(groups) {
                let group = group.unwrap();
                threads.spawn(move || {
                    for round in 0..30 {
                        let sums = end.collective(group.allreduce(vec![number * round; length_in(round)], Reduction::Sum));
                        assert!(sums.unwrap() == vec![3 * number * round; length_in(round)]);
                    }
                });
            }
        });
    });
}

async fn sum_in_rounds(end: Arc<AsyncEndpoint>, group: Group, number: u64) {
    for round in 0..30 {
        let sums = end.collective(group.allreduce(vec![number * round; length_in(round)], Reduction::Sum)).await;
        assert!(sums.unwrap() == vec![3 * number * round; length_in(round)]);
    }
}

#[test]
fn tasks_use_a_group_each_at_once_and_hear_of_a_deadline() {
    crew!(on ["shm", "tcp"]; 3, |rank| {
        let (end, all) = (take_endpoint(rank), &rank.all);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        runtime.block_on(async {
            let end = Arc::new(AsyncEndpoint::new(end).unwrap());
            let split = end.split_group(all, 0, 0).await.unwrap().unwrap();
            let groups = [end.group(all.peers()).unwrap(), split, end.shrink_group(all).await.unwrap()];
            let spawn = |(number, group): (_, &Group)| tokio::spawn(sum_in_rounds(end.clone(), group.clone(), number));
            for task in Vec::from_iter((1..).zip(&groups).map(spawn)) {
                task.await.unwrap();
            }
            if all.rank() > 0 {
                let outcome = end.collective_within(groups[0].barrier(), Duration::from_secs(1)).await;
                mentions(fails(outcome, ErrorKind::TimedOut), &["rank 0 had not entered"]);
            }
            end.collective(all.barrier()).await.unwrap();
        });
    });
}
