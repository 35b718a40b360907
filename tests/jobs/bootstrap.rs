//! Bootstrap at a root.

use nearwire::{Config, Endpoint, ErrorKind, Job};
use nearwire_testbed::{Spawn, eventually};

use crate::{Root, expect_error, finish, greet_everyone, join};

fn await_listening(root: &Root) {
    eventually("rank 0 listens", || std::net::TcpStream::connect(root.place()).is_ok());
}

#[test]
fn ranks_find_each_other_though_rank_0_comes_last() {
    let root = Root::new();
    let mut ranks: Vec<_> = (1..5).map(|rank| root.rank(rank, 5).run(join)).collect();
    ranks.iter().for_each(|rank| rank.await_blocked());
    ranks.insert(0, root.rank(0, 5).run(join));
    ranks.iter_mut().zip(0..).for_each(|(process, rank)| process.expect(&format!("rank {rank} of 5")));
    finish(ranks);
}

#[test]
fn nothing_connects_before_its_first_use() {
    let root = Root::new();
    let mut ranks = root.start(4, |test| {
        let mut job = Job::from_env().unwrap();
        let partner = job.peer(job.rank() ^ 1).unwrap();
        job.endpoint().send(partner, 1, &[]).unwrap();
        job.endpoint().recv(partner, 1, &mut []).unwrap();
        let peers = job.endpoint().peers();
        let names: Vec<_> = peers.iter().filter_map(|peer| peer.name()).collect();
        test.say(format!("{} {names:?}", peers.len()));
        test.idle();
    });
    for (process, partner) in ranks.iter_mut().zip([1, 0, 3, 2]) {
        let said = process.hear();
        assert!(said.starts_with("4 [") && said.ends_with(&format!(" rank {partner}\"]")), "{said}");
        assert!(!said.contains(','), "{said}");
    }
}

#[test]
fn one_job_can_follow_another_at_the_same_root() {
    finish(Root::new().start(4, |_| (0..10).for_each(|_| greet_everyone(&mut Job::from_env().unwrap()))));
}

#[test]
fn a_process_with_no_launcher_is_a_job_of_one() {
    let alone = Spawn::new("alone").run(|_| {
        let mut job = Job::from_env().unwrap();
        assert_eq!((job.rank(), job.size()), (0, 1));
        greet_everyone(&mut job);
        job.barrier().unwrap();
        assert_eq!(job.peer(1).unwrap_err().to_string(), "there is no rank 1: the job has 0 to 0");

        let mut other = Endpoint::open().unwrap();
        assert_eq!(job.rank_of(&job.ranks().peers()[0]), Some(0));
        let stranger = job.endpoint().connect(other.address()).unwrap();
        assert_eq!(job.rank_of(&stranger), None);
        let (_endpoint, mut ranks) = job.into_parts();
        assert_eq!(ranks.barrier(&mut other, None).unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(Job::join(Config::new(), 2, 2, "[::1]:1").unwrap_err().kind(), ErrorKind::InvalidInput);
    });
    alone.finish();
}

#[test]
fn every_rank_that_arrives_lists_those_that_do_not() {
    let root = Root::new();
    let mut ranks = vec![root.rank(0, 7).run(join)];
    await_listening(&root);
    // The shortest time-out is the job's.
    ranks.extend([root.rank(2, 7).run(join), root.rank(6, 7).env("NEARWIRE_TIMEOUT", "3s").run(join)]);
    ranks.iter_mut().for_each(|rank| expect_error(rank, &["TimedOut: ranks 1, 3-5 of 7 did not join"]));
}

#[test]
fn without_rank_0_the_others_name_it() {
    let root = Root::new();
    let mut rank = root.rank(1, 2).env("NEARWIRE_TIMEOUT", "300ms").run(join);
    expect_error(&mut rank, &["TimedOut: rank 0 of 2 did not answer at", &root.place().to_string()]);
}

#[test]
fn two_processes_with_one_rank_fail_the_job_and_are_named() {
    let root = Root::new();
    let mut ranks = [0, 1, 1].map(|rank| root.rank(rank, 3).run(join));
    let pids = [1, 2].map(|place| format!("pid {}", ranks[place].pid()));
    ranks.iter_mut().for_each(|rank| expect_error(rank, &["two processes are rank 1", &pids[0], &pids[1]]));
}

#[test]
fn a_second_rank_0_is_told_so() {
    let root = Root::new();
    let _first = root.rank(0, 2).run(join);
    await_listening(&root);
    expect_error(&mut root.rank(0, 2).run(join), &["no other process is rank 0"]);
}

#[test]
fn sizes_that_disagree_fail_the_job() {
    let root = Root::new();
    for mut rank in [root.rank(0, 2).run(join), root.rank(2, 3).run(join)] {
        expect_error(&mut rank, &["InvalidInput: the ranks disagree", "2 for rank 0, and 3 for", "rank 2"]);
    }
}

#[test]
fn a_wrong_key_is_refused_and_leaves_the_job_alone() {
    let root = Root::new();
    let mut first = root.rank(0, 2).run(join);
    expect_error(&mut root.rank(1, 2).env("NEARWIRE_KEY", "another").run(join), &["Refused: cannot join the job"]);
    root.rank(1, 2).run(join).expect("rank 1 of 2");
    first.expect("rank 0 of 2");
}

#[test]
fn a_rank_that_dies_while_it_waits_can_be_started_again() {
    let root = Root::new();
    let mut first = root.rank(0, 3).env("NEARWIRE_LOG", "info").run(join);
    let mut doomed = root.rank(1, 3).run(join);
    first.await_output("connected to peer");
    doomed.await_blocked();
    doomed.kill();
    first.await_output("WARN");
    let others = [1, 2].map(|rank| root.rank(rank, 3).run(join));
    first.expect("rank 0 of 3");
    finish(others);
}

#[test]
fn the_death_of_rank_0_fails_those_that_wait_for_it() {
    let root = Root::new();
    let mut first = root.rank(0, 3).run(join);
    let mut second = root.rank(1, 3).env("NEARWIRE_LOG", "info").run(join);
    second.await_output("connected to peer");
    first.kill();
    expect_error(&mut second, &["Died: rank 0 did not say whether the job has begun"]);
}
