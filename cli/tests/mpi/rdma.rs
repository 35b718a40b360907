//! Jobs over Soft-RoCE, in a guest.

use nearwire::Transport::Rdma;

use crate::endings::{Moment, blamed_the_last_rank, job_with_a_death};
use crate::promises::{PROMISES, carried_the_exchange};
use crate::rig::{Job, Mpi, run_in_guest};

fn promises_and_a_death(mpi: Mpi) {
    let jobs = [Job::scenario(mpi, 2, PROMISES), job_with_a_death(mpi, 2, Moment::InAReceive)];
    let [whole, broken] = run_in_guest(jobs.map(|job| job.env("NEARWIRE_ROUTES", "rdma")));
    carried_the_exchange(&whole).each_wrote("the rank ended with status 0").took_only(Rdma).had_no_warning();
    blamed_the_last_rank(&broken, "localhost").took_only(Rdma);
}

#[test]
fn the_promises_hold_and_a_killed_rank_is_named() {
    promises_and_a_death(Mpi::Mpich);
}

#[test]
#[ignore = "boots two guests"]
fn the_other_libraries_do_the_same() {
    promises_and_a_death(Mpi::Open);
    promises_and_a_death(Mpi::Intel);
}
