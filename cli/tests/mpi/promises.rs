//! nearwire's promises, as an MPI program sees them on each route.

use nearwire::Transport::{Shm, Tcp};

use crate::rig::{Cluster, Job, Mpi, Report};

const MIB: u64 = 1 << 20;
pub const PROMISES: &str = "exchange one_sided silent_sender host_program";

#[track_caller]
pub fn carried_the_exchange(report: &Report) -> &Report {
    report.each_wrote("exchange passed").sent_without_waiting();
    report.each_counted("bytes_sent", 20 * MIB).each_counted("bytes_received", 20 * MIB)
}

on_each_mpi! {
    fn a_job_takes_shared_memory_within_its_two_nodes_and_tcp_between_them(mpi) {
        let Some(cluster) = Cluster::of(2) else { return };
        let report = Job::scenario(mpi, 4, PROMISES).run(&cluster);
        carried_the_exchange(&report).spanned_nodes_of(2).had_no_warning();
    }
}

on_each_mpi! {
    fn the_promises_hold_on_one_node(mpi) {
        let Some(cluster) = Cluster::of(1) else { return };
        let report = Job::scenario(mpi, 2, PROMISES).run(&cluster);
        carried_the_exchange(&report).took_only(Shm).had_no_warning();
    }
}

on_each_mpi! {
    fn a_flood_stays_within_the_budget_and_its_last_message_can_be_received_first(mpi) {
        for (nodes, route) in [(1, Shm), (2, Tcp)] {
            let Some(cluster) = Cluster::of(nodes) else { return };
            let report = Job::scenario(mpi, 2, "flood=64").env("NEARWIRE_BUDGET", "4M").run(&cluster);
            assert!(report.took_only(route).counter(1, "bytes_received") > 63 * MIB);
        }
    }
}

on_each_mpi! {
    fn checksums_change_no_result(mpi) {
        let Some(cluster) = Cluster::of(2) else { return };
        let report = Job::scenario(mpi, 4, "exchange one_sided").env("NEARWIRE_CHECKSUM", "on").run(&cluster);
        carried_the_exchange(&report).spanned_nodes_of(2).had_no_warning();
    }
}

on_each_mpi! {
    fn eight_ranks_share_one_core(mpi) {
        let Some(cluster) = Cluster::of(1) else { return };
        let report = Job::scenario(mpi, 8, "ring=1000").confined(|spawn| spawn.cores(1)).run(&cluster);
        report.each_counted("messages_received", 1000).took_only(Shm);
    }
}

fn swap_arrays(mpi: Mpi, ranks: usize, bytes: u64) {
    let Some(cluster) = Cluster::of(2) else { return };
    let report = Job::python(mpi, ranks, "sendrecv.py", format!("{bytes} 10")).run(&cluster);
    report.each_wrote("10 arrays were right").each_counted("bytes_received", 10 * bytes).spanned_nodes_of(ranks / 2);
}

/// The job that gave wrong bytes in the field.
#[test]
fn four_ranks_of_intel_mpi_on_two_nodes_swap_arrays_of_320_mb() {
    swap_arrays(Mpi::Intel, 4, 320_000_000);
}

#[test]
#[ignore = "takes minutes"]
fn four_ranks_of_the_other_libraries_swap_them_too() {
    swap_arrays(Mpi::Open, 4, 320_000_000);
    swap_arrays(Mpi::Mpich, 4, 320_000_000);
}

#[test]
#[ignore = "takes minutes"]
fn thirty_two_ranks_of_intel_mpi_on_two_nodes_swap_arrays_of_32_mb() {
    swap_arrays(Mpi::Intel, 32, 32_000_000);
}

on_each_mpi! {
    #[ignore = "takes 9 GB"]
    fn a_message_may_be_longer_than_4_gib(mpi) {
        for (nodes, route) in [(1, Shm), (2, Tcp)] {
            let Some(cluster) = Cluster::of(nodes) else { return };
            let report = Job::scenario(mpi, 2, "huge=4100").run(&cluster);
            assert!(report.took_only(route).counter(1, "bytes_received") >= 4100 * MIB);
        }
    }
}

#[test]
fn open_mpi_can_use_the_providers_own_one_sided_calls() {
    let Some(cluster) = Cluster::of(2) else { return };
    let job = Job::scenario(Mpi::Open, 2, "one_sided").env("OMPI_MCA_btl", "self,ofi").env("OMPI_MCA_osc", "rdma");
    job.run(&cluster).each_counted("one_sided", 6).took_only(Tcp).had_no_warning();
}

#[test]
fn open_mpi_4_takes_one_port_a_rank_and_5_takes_two() {
    let Some(cluster) = Cluster::of(1) else { return };
    for (mpi, ports, endpoints) in [(Mpi::Open, "7000-7001", 1), (Mpi::Open5, "7000-7003", 2)] {
        let report = Job::scenario(mpi, 2, "one_sided").env("NEARWIRE_PORT", ports).run(&cluster);
        assert_eq!(report.took_only(Shm).had_no_warning().outputs[0].matches("endpoint closed").count(), endpoints);
    }
}
