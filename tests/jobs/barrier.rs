//! The barrier.

use std::time::{Duration, Instant};

use nearwire::{AsyncEndpoint, ErrorKind, Filter, Job, SharedEndpoint, Source};
use nearwire_testbed::Test;

use crate::{Root, expect_error, finish};

const BRIEFLY: Duration = Duration::from_millis(50);

/// Does as it is told, and says how that went.
fn obey(test: &mut Test) {
    let mut job = Job::from_env().unwrap();
    test.say("joined");
    loop {
        let outcome = match test.hear().as_str() {
            "barrier" => job.barrier(),
            "briefly" => job.barrier_within(BRIEFLY),
            _ => return job.close().unwrap(),
        };
        report(test, outcome);
    }
}

fn obedient(size: usize) -> Vec<nearwire_testbed::Process> {
    let mut ranks = Root::new().start(size, obey);
    ranks.iter_mut().for_each(|rank| rank.expect("joined"));
    ranks
}

#[test]
fn nobody_passes_until_the_last_has_entered() {
    for size in [2, 3, 4, 7] {
        let mut ranks = obedient(size);
        for last in 0..size {
            (0..size).filter(|&rank| rank != last).for_each(|rank| ranks[rank].say("barrier"));
            std::thread::sleep(Duration::from_millis(30));
            ranks.iter_mut().for_each(|rank| assert_eq!(rank.hear_within(Duration::ZERO), None));
            ranks[last].say("barrier");
            ranks.iter_mut().for_each(|rank| rank.expect("passed"));
        }
    }
}

#[test]
fn a_barrier_that_timed_out_is_resumed_and_not_entered_twice() {
    let mut ranks = obedient(2);
    for _ in 0..2 {
        assert_eq!(ranks[0].ask("briefly"), "TimedOut: the deadline passed in a barrier: rank 1 has not entered it");
    }
    ranks.iter_mut().for_each(|rank| rank.say("barrier"));
    ranks.iter_mut().for_each(|rank| rank.expect("passed"));
    assert!(ranks[1].ask("briefly").contains("rank 0 has not entered"));
}

#[test]
fn a_lost_rank_fails_the_barrier_on_all_and_even_on_those_with_no_link_to_it() {
    for (is_linked, is_killed, kind) in [(true, true, "Died"), (true, false, "Closed"), (false, true, "Refused")] {
        let mut ranks = obedient(10);
        if is_linked {
            ranks.iter_mut().for_each(|rank| rank.say("barrier"));
            ranks.iter_mut().for_each(|rank| rank.expect("passed"));
        }
        let mut lost = ranks.remove(4);
        if is_killed {
            lost.kill()
        } else {
            lost.say("close")
        }
        lost.wait();
        for _ in 0..2 {
            ranks.iter_mut().for_each(|rank| rank.say("barrier"));
            ranks.iter_mut().for_each(|rank| expect_error(rank, &[&format!("{kind}: the barrier lacks rank 4")]));
        }
    }
}

#[test]
fn no_receive_sees_the_barrier_and_a_rank_may_close_straight_after_it() {
    for route in ["shm", "tcp"] {
        let root = Root::new();
        let ranks = (0..5).map(|rank| {
            root.rank(rank, 5).env("NEARWIRE_ROUTES", route).run(|_| {
                let mut job = Job::from_env().unwrap();
                let anything = job.endpoint().start_recv_vec(Source::Any, Filter::ANY);
                (0..100).for_each(|_| job.barrier().unwrap());
                assert_eq!(job.endpoint().finished().count(), 0);
                job.endpoint().cancel(anything);
                assert_eq!(job.endpoint().wait_any().unwrap().result.unwrap_err().kind(), ErrorKind::Cancelled);
                let routes = job.ranks().peers().iter().filter_map(|peer| peer.route()?.kind().transport());
                let routes: Vec<_> = routes.map(|route| route.to_string()).collect();
                assert_eq!(routes, vec![std::env::var("NEARWIRE_ROUTES").unwrap(); 4]);
                job.close().unwrap();
            })
        });
        finish(ranks.collect::<Vec<_>>());
    }
}

fn report(test: &mut Test, outcome: nearwire::Result<()>) {
    test.say(outcome.map_or_else(|error| format!("{error:?}"), |()| "passed".into()));
}

/// As [`obey`], while another thread waits for a message.
fn obey_among_threads(test: &mut Test) {
    let (endpoint, mut ranks) = Job::from_env().unwrap().into_parts();
    let (endpoint, own) = (SharedEndpoint::new(endpoint), ranks.peer(ranks.rank()).unwrap());
    let other = endpoint.clone();
    let receiver = std::thread::spawn(move || other.recv_vec(Source::Any, Filter::ANY));
    test.say("joined");
    loop {
        let outcome = match test.hear().as_str() {
            "barrier" => ranks.barrier_shared(&endpoint, None),
            "briefly" => ranks.barrier_shared(&endpoint, Instant::now() + BRIEFLY),
            _ => break,
        };
        report(test, outcome);
    }
    endpoint.send(own, 1, b"last").unwrap();
    assert_eq!(receiver.join().unwrap().unwrap().0, b"last");
    endpoint.close().unwrap();
    assert_eq!(ranks.barrier_shared(&endpoint, None).unwrap_err().kind(), ErrorKind::Closed);
}

/// As [`obey`], while another task waits for a message.
fn obey_among_tasks(test: &mut Test) {
    let (endpoint, mut ranks) = Job::from_env().unwrap().into_parts();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (endpoint, own) = (AsyncEndpoint::new(endpoint).unwrap(), ranks.peer(ranks.rank()).unwrap());
        let other = endpoint.clone();
        let receiver = tokio::spawn(async move { other.recv_vec(Source::Any, Filter::ANY).await });
        test.say("joined");
        loop {
            match test.hear().as_str() {
                "barrier" => report(test, ranks.barrier_async(&endpoint).await),
                "briefly" => match tokio::time::timeout(BRIEFLY, ranks.barrier_async(&endpoint)).await {
                    Ok(outcome) => report(test, outcome),
                    Err(_) => test.say("TimedOut"),
                },
                _ => break,
            }
        }
        endpoint.send(own, 1, b"last").await.unwrap();
        assert_eq!(receiver.await.unwrap().unwrap().0, b"last");
        endpoint.close().await.unwrap();
        assert_eq!(ranks.barrier_async(&endpoint).await.unwrap_err().kind(), ErrorKind::Closed);
    });
}

#[test]
fn threads_and_tasks_enter_the_same_barrier_resume_it_and_hear_of_a_loss() {
    let root = Root::new();
    let bodies: [fn(&mut Test); 3] = [obey_among_threads, obey_among_tasks, obey];
    let mut ranks: Vec<_> = (0..3).map(|rank| root.rank(rank, 3).run(bodies[rank])).collect();
    ranks.iter_mut().for_each(|rank| rank.expect("joined"));
    for first in [0, 1].repeat(3) {
        ranks[first].say("briefly");
        expect_error(&mut ranks[first], &["TimedOut"]);
        ranks.iter_mut().for_each(|rank| rank.say("barrier"));
        ranks.iter_mut().for_each(|rank| rank.expect("passed"));
    }
    let mut lost = ranks.remove(2);
    ranks.iter_mut().for_each(|rank| rank.say("barrier"));
    lost.kill();
    ranks.iter_mut().for_each(|rank| expect_error(rank, &["Died: the barrier lacks rank 2"]));
    ranks.iter_mut().for_each(|rank| rank.say("close"));
    finish(ranks);
}
