//! Jobs under the launchers of real MPI libraries. `.ci/run launchers` installs those and runs this, as root.

mod common;

use std::process::Command;

use common::examples::{check_sums, example};
use common::{finish, program};

fn peers() -> String {
    std::env::var("NEARWIRE_PEERS").expect("NEARWIRE_PEERS names the folder that install-peers has filled")
}

/// Runs `launcher` with only loopback, under loopback's name, and with a /dev/shm of its own.
fn isolated(launcher: &str) -> Command {
    let script = "ip link set lo up; hostname localhost; mount -t tmpfs tmpfs /dev/shm; exec \"$@\"";
    let mut command = program("unshare");
    // Open MPI's jobs share a folder in TMPDIR, and one that ends may remove it under one that starts.
    command.args(["-mnu", "sh", "-ec", script, "sh", launcher]).env("TMPDIR", "/dev/shm");
    command
}

/// MPICH's and Intel's.
fn pmi_launchers(ranks: u64) -> [Command; 2] {
    ["mpich5", "impi"].map(|name| {
        let home = format!("{}/{name}", peers());
        let mut command = isolated(&format!("{home}/bin/mpiexec"));
        command.env("PATH", format!("{home}/bin:{}", std::env::var("PATH").unwrap())).env("I_MPI_ROOT", home);
        command.args(["-n", &ranks.to_string()]);
        command
    })
}

/// Versions 4 and 5.
fn open_mpi_launchers(ranks: u64) -> [Command; 2] {
    ["mpirun.openmpi".into(), format!("{}/ompi5/bin/mpirun", peers())].map(|launcher| {
        let mut command = isolated(&launcher);
        command.args(["--allow-run-as-root", "--oversubscribe", "-n", &ranks.to_string()]);
        command
    })
}

#[test]
fn the_all_reduce_gives_right_sums_through_pmi() {
    // The table of 48 addresses takes several values of the store.
    for size in [1, 8, 48] {
        for mut mpiexec in pmi_launchers(size) {
            let job = finish(mpiexec.arg(example("allreduce"))).succeeded();
            check_sums(&job.stdout, size);
            assert_eq!(job.stderr, "");
        }
    }
}

#[test]
fn the_all_reduce_gives_right_sums_through_a_pmi_port() {
    let [mut mpich, _] = pmi_launchers(8);
    let script = "test -n \"$PMI_PORT\" -a -z \"$PMI_FD\" && exec \"$0\"";
    let job = finish(mpich.args(["-pmi-port", "sh", "-c", script, &example("allreduce")])).succeeded();
    check_sums(&job.stdout, 8);
}

#[test]
fn the_all_reduce_gives_right_sums_at_a_root() {
    for mut launcher in open_mpi_launchers(8).into_iter().chain(pmi_launchers(8)) {
        launcher.env("NEARWIRE_ROOT", "127.0.0.1:7400").env("NEARWIRE_KEY", "a key").arg(example("allreduce"));
        check_sums(&finish(&mut launcher).succeeded().stdout, 8);
    }
}

#[test]
fn open_mpi_without_a_root_says_what_to_set() {
    for mut mpirun in open_mpi_launchers(2) {
        finish(mpirun.arg(example("allreduce"))).failed(1, "Give each NEARWIRE_ROOT=host:port");
    }
}

#[test]
fn under_pmi_every_rank_that_arrives_lists_those_that_do_not() {
    for mut mpiexec in pmi_launchers(6) {
        let script = "case $PMI_RANK in 0|3|4) exit;; esac; exec \"$0\"";
        let job = finish(mpiexec.env("NEARWIRE_TIMEOUT", "3s").args(["sh", "-c", script, &example("allreduce")]));
        assert_ne!(job.status, Some(0));
        assert_eq!(job.stderr.matches("ERROR: ranks 0, 3-4 of 6 did not join the job").count(), 3, "{job:#?}");
    }
}
