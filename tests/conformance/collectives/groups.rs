//! Making groups, and their independence.

use nearwire::{ElementKind, Endpoint, ErrorKind, Filter, Group, Reduction, Source};

use crate::pair::{fails, mentions};

/// Each rank of `group` gives its rank in `all`.
pub fn members_of(end: &mut Endpoint, group: &Group, all: &Group) -> Vec<u8> {
    end.collective(group.allgather(vec![0; group.size()]).input([all.rank() as u8])).unwrap()
}

#[test]
fn a_split_sorts_each_colour_by_key_and_then_by_rank() {
    crew!(on ["shm", "tcp"]; 6, |rank| {
        let (end, all) = (&mut rank.end, &rank.all);
        let (color, key) = [(Some(7), 0), (Some(u64::MAX), 3), (Some(7), -1), (None, 0), (Some(7), 0), (Some(u64::MAX), 2)]
            [all.rank()];
        let Some(part) = end.split_group(all, color, key).unwrap() else { return assert_eq!(all.rank(), 3) };
        assert_eq!(members_of(end, &part, all), if color == Some(7) { vec![2, 0, 4] } else { vec![5, 1] });
        let alone = end.split_group(&part, part.rank() as u64, 0).unwrap().unwrap();
        assert_eq!(members_of(end, &alone, all), [all.rank() as u8]);
    });
}

#[test]
fn groups_are_independent_of_each_other_and_of_the_programs_messages() {
    crew!(3, |rank| {
        let (end, all) = (&mut rank.end, &rank.all);
        let anything = end.start_recv_vec(Source::Any, Filter::ANY);
        let groups = Vec::from_iter((0..12).map(|_| end.group(all.peers()).unwrap()));
        // Each rank takes the groups in an order of its own, and starts three collectives on each before it waits.
        let mut started = Vec::new();
        for number in (0..groups.len()).map(|at| (at * [1, 5, 7][all.rank()]) % groups.len()) {
            for (round, count) in [3, 9000, 1].into_iter().enumerate() {
                let value = (10 * number + round) as u64;
                let request = end.start_collective(groups[number].allreduce(vec![value; count], Reduction::Sum));
                started.push((request, vec![3 * value; count]));
            }
        }
        // A group lasts for as long as its collectives do.
        drop(groups);
        for (request, expected) in started.into_iter().rev() {
            let mut finished = end.wait(request).unwrap();
            assert!(finished.take_owned() == Some(expected), "{:?}", finished.result);
        }
        assert!(end.test(anything).unwrap().is_none());
        end.collective(all.barrier()).unwrap();
        end.send(&all.peers()[(all.rank() + 1) % 3], 0, b"mine").unwrap();
        assert_eq!(end.wait(anything).unwrap().into_bytes().unwrap(), b"mine");
    });
}

#[test]
fn a_long_collective_does_not_wait_for_another_groups_far_longer_one() {
    crew!(on ["tcp"]; 2, |rank| {
        let (end, all) = (&mut rank.end, &rank.all);
        let groups = [(); 2].map(|()| end.group(all.peers()).unwrap());
        groups.iter().for_each(|group| _ = end.collective(group.barrier()).unwrap());
        let longer = end.start_collective(groups[0].broadcast(vec![1_u8; 128 << 20], 0));
        end.collective(groups[1].broadcast(vec![2_u8; 2 << 20], 0)).unwrap();
        let finished = end.test(longer).unwrap();
        assert!(finished.is_none() || all.rank() == 0, "the longer one came first");
        finished.unwrap_or_else(|| end.wait(longer).unwrap()).result.unwrap();
    });
}

#[test]
fn bad_arguments_get_a_clear_error_and_leave_the_group_sound() {
    crew!(on ["shm"]; 2, |rank| {
        let (end, all, mut other) = (&mut rank.end, &rank.all, Endpoint::open().unwrap());
        let (own, peer) = (&all.peers()[all.rank()], &all.peers()[1 - all.rank()]);
        let refusals = [
            (end.group([peer]).map(drop), "this endpoint is not in the list"),
            (end.group([own, peer, peer]).map(drop), "in the list twice"),
            (other.group([own]).map(drop), "peer"),
            (other.collective(all.barrier()).map(drop), "another endpoint's"),
            (end.collective(all.broadcast([0_u8], 2)).map(drop), "its root is 2, and the group has the ranks 0 to 1"),
            (end.collective(all.allreduce([0_f32], Reduction::Xor)).map(drop), "'xor' is for integers"),
            (end.collective(all.allreduce([0; 2], Reduction::Sum).input([0_u8])).map(drop), "1 items in the input"),
            (end.collective(all.allgather([0_u8; 3])).map(drop), "3 items, which make no 2 even blocks"),
            (end.collective(all.allgather([0_u8; 3]).counts(&[3])).map(drop), "1 counts"),
            (end.collective(all.allgather([0_u8; 3]).counts(&[usize::MAX, 4])).map(drop), "the counts add up to"),
            (end.collective(all.broadcast([0_u8; 2], 0).counts(&[1, 1])).map(drop), "takes no counts"),
            (end.collective(all.broadcast([0_u8; 3], 0).of_kind(ElementKind::F16)).map(drop), "no whole number of f16"),
        ];
        refusals.into_iter().for_each(|(outcome, words)| mentions(fails(outcome, ErrorKind::InvalidInput), &[words]));
        let request = end.start_collective(all.broadcast(vec![5_u8], 2));
        let mut finished = end.wait(request).unwrap();
        assert_eq!(finished.take_owned(), Some(vec![5_u8]));
        fails(finished.result, ErrorKind::InvalidInput);
        assert_eq!(members_of(end, all, all), [0, 1]);
    });
}
