//! Jobs over Soft-RoCE, in a guest.

use nearwire::Transport::Rdma;

use crate::endings::{Moment, blamed_the_last_rank, job_with_a_death};
use crate::promises::{PROMISES, carried_the_exchange};
use crate::rig::{Job, Mpi, run_in_guest};

/// Takes the port down and up again. Before each step, the job must have gone on for two rounds on its latest route.
const FLAP: &str = r#"
    await() { until [ "$(sed -n "/$1/,\$p" rank0 2>/dev/null | grep -c 'round.* passed')" -ge 2 ]; do sleep 0.3; done; }
    await 'connected to peer'; ip link set rdma0 down
    await 'was resumed.* over tcp'; ip link set rdma0 up
    await 'was resumed.* over rdma'; touch stop"#;

fn promises_and_a_death(mpi: Mpi, more: &str) {
    let on = |job: Job, routes| job.env("NEARWIRE_ROUTES", routes);
    let [whole, broken, flapping] = run_in_guest([
        on(Job::scenario(mpi, 2, format!("{PROMISES} {more}")), "rdma"),
        on(job_with_a_death(mpi, 2, Moment::InAReceive), "rdma"),
        on(Job::scenario(mpi, 2, "until_told"), "rdma,tcp").beside(FLAP),
    ]);
    flapping.took_only(Rdma).each_wrote("over tcp").each_wrote("can now be reached over RDMA");
    flapping.each_wrote("until_told passed").each_wrote("the rank ended with status 0");
    carried_the_exchange(&whole).each_wrote("the rank ended with status 0").took_only(Rdma).had_no_warning();
    blamed_the_last_rank(&broken, "localhost").took_only(Rdma);
}

#[test]
fn the_promises_hold_a_killed_rank_is_named_and_a_port_may_flap() {
    promises_and_a_death(Mpi::Mpich, "passive_target");
}

#[test]
#[ignore = "boots three guests"]
fn the_other_libraries_do_the_same() {
    promises_and_a_death(Mpi::Open, "");
    promises_and_a_death(Mpi::Open5, "passive_target");
    promises_and_a_death(Mpi::Intel, "");
}
