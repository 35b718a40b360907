//! mpi4py's own tests.

use std::time::Duration;

use nearwire::Transport::{Shm, Tcp};

use crate::rig::{Cluster, Job, Mpi, Report, mpi4py};

const POINT_TO_POINT: &str = "test_p2p_buf test_p2p_buf_matched test_p2p_buf_part test_p2p_obj test_p2p_obj_matched";
const COLLECTIVES: &str = "test_cco_buf test_cco_nb_buf test_cco_vec test_cco_nb_vec test_cco_obj test_cco_ngh_buf";
const ONE_SIDED: &str = "test_rma test_rma_nb test_win";

fn job(mpi: Mpi, ranks: usize, modules: &str) -> Job {
    // Faults of Open MPI 4.1. Cancelling a send, as in `testProbeCancel`, gives an error in some ranks.
    let flags = if mpi == Mpi::Open {
        "--thread-level single -x testCancel -x testProbeCancel -x testAlltoallwBottom"
    } else {
        ""
    };
    let arguments = format!("'{}/test/main.py' --no-builddir -q {flags} {modules}", mpi4py());
    let job = Job::command(mpi, ranks, &format!("{}/bin/python", mpi4py()), &arguments);
    job.env("MPI4PY_RC_RECV_MPROBE", mpi != Mpi::Open).deadline(Duration::from_secs(300 * ranks as u64))
}

/// Asserts that at least so many tests passed in each rank, not counting those that skipped.
#[track_caller]
fn passed(report: &Report, least: usize) -> &Report {
    let count = |output: &String| {
        let number_after = |text| output.rsplit_once(text)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
        number_after("\nRan ").unwrap_or(0_usize) - number_after("\nOK (skipped=").unwrap_or(0)
    };
    let fewest = report.each_wrote("\nOK").outputs.iter().map(count).min().unwrap();
    println!("{fewest} of mpi4py's tests passed");
    assert!(fewest >= least);
    report.each_counted("messages_received", 1000)
}

fn main_modules(mpi: Mpi, ranks: usize, nodes: usize) {
    let Some(cluster) = Cluster::of(nodes) else { return };
    let counts = match mpi {
        Mpi::Open => [145, 314, 150],
        Mpi::Open5 | Mpi::Mpich => [177, 322, 150],
        Mpi::Intel => [177, 322, 136],
    };
    for (modules, least) in [POINT_TO_POINT, COLLECTIVES, ONE_SIDED].into_iter().zip(counts) {
        let report = job(mpi, ranks, modules).run(&cluster);
        passed(&report, least).took_only(if nodes == 1 { Shm } else { Tcp }).had_no_warning();
        if matches!(mpi, Mpi::Mpich | Mpi::Open5) && modules == ONE_SIDED {
            report.each_counted("one_sided", 1000);
        }
    }
}

on_each_mpi! {
    fn the_main_modules_pass_at_2_ranks(mpi) {
        main_modules(mpi, 2, 1);
    }
}

on_each_mpi! {
    #[ignore = "takes minutes"]
    fn the_main_modules_pass_at_5_ranks(mpi) {
        main_modules(mpi, 5, 1);
    }
}

on_each_mpi! {
    #[ignore = "takes minutes"]
    fn the_main_modules_pass_between_two_nodes(mpi) {
        main_modules(mpi, 2, 2);
    }
}

/// `test_win` is left out: with this setting Intel MPI gives dynamic windows a wrong size, on `tcp` too.
#[test]
fn one_sided_calls_pass_with_intel_mpi_on_the_providers_own() {
    let Some(cluster) = Cluster::of(1) else { return };
    let report = job(Mpi::Intel, 2, "test_rma test_rma_nb").env("MPIR_CVAR_CH4_OFI_ENABLE_RMA", 1).run(&cluster);
    passed(&report, 44).each_counted("one_sided", 1000).took_only(Shm).had_no_warning();
}
