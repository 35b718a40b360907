//! Ranks that die or fall silent.

use std::time::Duration;

use nearwire::Transport::{Shm, Tcp};

use crate::rig::{Cluster, Job, Mpi, Report};

/// When a rank is killed, in the order of `programs/faults.c`.
#[derive(Clone, Copy)]
pub enum Moment {
    Idle,
    InASend,
    InAReceive,
    WithAChild,
}

pub fn job_with_a_death(mpi: Mpi, ranks: usize, moment: Moment) -> Job {
    Job::scenario(mpi, ranks, format!("death={}", moment as u8)).outliving_ranks()
}

/// Asserts that each other rank's operation failed, and that nearwire said because of whom.
#[track_caller]
pub fn blamed_the_last_rank<'a>(report: &'a Report, host: &str) -> &'a Report {
    let victim = report.outputs.len() - 1;
    let blame = format!("an operation failed: peer \"rank{victim}\" (host {host}, pid ");
    for (rank, output) in report.outputs[..victim].iter().enumerate() {
        let (_, after) = output.split_once(&blame).unwrap_or_else(|| panic!("rank {rank} did not write {blame:?}"));
        let cause = after.lines().next().unwrap();
        assert!(["died", "went away without closing"].iter().any(|text| cause.contains(text)), "{cause}");
        // Open MPI returns the error. The others abort, whatever the error handler.
        assert!(after.contains("the others went on") || after.contains("OFI poll failed"), "MPI saw no error");
    }
    report
}

on_each_mpi! {
    fn an_operation_on_a_killed_rank_fails_and_names_it(mpi) {
        for (nodes, route, host) in [(1, Shm, "node0"), (2, Tcp, "node1")] {
            for moment in [Moment::Idle, Moment::InASend, Moment::InAReceive, Moment::WithAChild] {
                let Some(cluster) = Cluster::of(nodes) else { return };
                let mut job = job_with_a_death(mpi, 2, moment).start(&cluster);
                blamed_the_last_rank(&job.wait(), host).took_only(route);
                let mut left = cluster.nodes.iter().flat_map(|node| node.shm_names());
                assert_eq!(left.find(|name| name.contains("nearwire")), None);
            }
        }
    }
}

#[test]
fn under_open_mpi_the_other_ranks_go_on_after_a_death() {
    let Some(cluster) = Cluster::of(2) else { return };
    let mut job = job_with_a_death(Mpi::Open, 4, Moment::Idle).start(&cluster);
    let report = job.wait();
    blamed_the_last_rank(&report, "node1");
    assert!(report.outputs[..3].iter().all(|output| output.contains("the others went on")));
}

on_each_mpi! {
    #[ignore = "waits out a time-out"]
    fn a_long_cut_fails_an_operation_and_names_the_rank_beyond_it(mpi) {
        let Some(cluster) = Cluster::of(2) else { return };
        let job = Job::scenario(mpi, 2, "rounds=2").env("NEARWIRE_TIMEOUT", "3s").start(&cluster);
        job.tell("round0");
        job.await_line(0, "round0 passed");
        job.await_line(1, "round0 passed");
        cluster.nodes[1].cut();
        job.tell("round1");
        let cause = job.await_line(0, "an operation failed: peer \"rank1\" (host node1, pid ");
        assert!(cause.contains("unreachable"), "{cause}");
    }
}

on_each_mpi! {
    fn a_short_cut_only_delays_a_job(mpi) {
        let Some(cluster) = Cluster::of(2) else { return };
        let job = Job::scenario(mpi, 2, "rounds=2").start(&cluster);
        job.tell("round0");
        job.await_line(0, "round0 passed");
        cluster.nodes[1].cut();
        job.tell("round1");
        job.await_line(0, "round1 began");
        std::thread::sleep(Duration::from_secs(1));
        cluster.nodes[1].heal();
        job.finish().each_counted("bytes_received", 4 << 20).took_only(Tcp).had_no_warning();
    }
}

on_each_mpi! {
    #[ignore = "waits out a time-out"]
    fn a_rank_that_is_stopped_past_the_time_out_is_not_dead(mpi) {
        let Some(cluster) = Cluster::of(2) else { return };
        let report = Job::scenario(mpi, 4, "stopped=5").env("NEARWIRE_TIMEOUT", "3s").run(&cluster);
        report.each_counted("bytes_received", 12 << 20).spanned_nodes_of(2).had_no_warning();
    }
}
