//! The conditions of containers and shared clusters, in which other transports crashed or gave wrong bytes.

use nearwire::Transport::{Shm as Shared, Tcp};
use nearwire_testbed::seccomp::Verdict;
use nearwire_testbed::{Ip, Shm};
use nix::libc::{EPERM, SYS_process_vm_readv};

use crate::rig::{Cluster, Job, Mpi, Report};

const WORK: &str = "exchange one_sided";

/// Gives a rank a /dev/shm and a user namespace of its own, as rootless containers do, under the node's host name.
const OWN_SHM: &str = "unshare --map-current-user --keep-caps --mount \
                       sh -ec 'mount -t tmpfs -o size=1m shm /dev/shm; exec \"$@\"' -";

#[track_caller]
fn did_the_work(report: &Report) -> &Report {
    report.each_wrote("one_sided passed").each_counted("bytes_received", 20 << 20)
}

/// Intel MPI's start-up and Open MPI 5's windows share a file among a node's ranks, in /dev/shm unless this says otherwise.
fn job_without_dev_shm(mpi: Mpi) -> Job {
    Job::scenario(mpi, 4, WORK).env("I_MPI_SHM_FILE_PREFIX_4K", ".").env("OMPI_MCA_osc_rdma_backing_directory", ".")
}

fn with_shm(mpi: Mpi, shm: Shm) {
    let Some(cluster) = Cluster::shaped(1, |node, _| node.shm(shm)) else { return };
    let job = if shm == Shm::Full { job_without_dev_shm(mpi) } else { Job::scenario(mpi, 4, WORK) };
    did_the_work(&job.run(&cluster)).took_only(Shared);
}

on_each_mpi! {
    fn dev_shm_may_have_1_mib(mpi) {
        with_shm(mpi, Shm::Size(1 << 20));
    }
}

/// MPICH's own start-up needs a few pages there.
#[test]
fn dev_shm_may_be_full_or_missing() {
    for mpi in [Mpi::Open, Mpi::Open5, Mpi::Intel] {
        with_shm(mpi, Shm::Full);
        with_shm(mpi, Shm::Missing);
    }
}

on_each_mpi! {
    fn each_rank_may_have_its_own_dev_shm(mpi) {
        let Some(cluster) = Cluster::of(1) else { return };
        did_the_work(&job_without_dev_shm(mpi).under(OWN_SHM).run(&cluster)).took_only(Shared);
    }
}

on_each_mpi! {
    fn containers_that_share_only_a_network_share_memory(mpi) {
        let cluster = Cluster::shaped(2, |node, made| match made {
            [first] => node.network_of(first),
            _ => node,
        });
        let Some(cluster) = cluster else { return };
        did_the_work(&Job::scenario(mpi, 2, WORK).run(&cluster)).took_only(Shared);
    }
}

on_each_mpi! {
    fn dev_shm_may_be_wiped_and_filled_under_a_job(mpi) {
        let Some(cluster) = Cluster::of(1) else { return };
        let job = Job::scenario(mpi, 3, "rounds=2").start(&cluster);
        job.tell("round0");
        job.await_line(0, "round0 passed");
        cluster.nodes[0].wipe_shm();
        cluster.nodes[0].fill_shm();
        job.tell("round1");
        job.finish().each_counted("bytes_received", 8 << 20).took_only(Shared);
    }
}

on_each_mpi! {
    fn cross_memory_attach_may_be_refused(mpi) {
        let Some(cluster) = Cluster::of(1) else { return };
        // On one core, nearwire would rather read a long message than wait for its pieces.
        let job = Job::scenario(mpi, 2, WORK);
        let job = job.confined(|spawn| spawn.cores(1).seccomp(SYS_process_vm_readv, Verdict::Fail(EPERM)));
        did_the_work(&job.run(&cluster)).took_only(Shared);
    }
}

on_each_mpi! {
    fn nodes_may_have_the_same_docker0(mpi) {
        let Some(cluster) = Cluster::of(2) else { return };
        cluster.nodes.iter().for_each(|node| node.add_interface("docker0", "172.17.0.1/16"));
        did_the_work(&Job::scenario(mpi, 2, WORK).run(&cluster)).took_only(Tcp);
    }
}

on_each_mpi! {
    fn nodes_may_have_link_local_addresses_only(mpi) {
        let Some(cluster) = Cluster::shaped(2, |node, _| node.ip(Ip::V4LinkLocal)) else { return };
        did_the_work(&Job::scenario(mpi, 2, WORK).run(&cluster)).took_only(Tcp);
    }
}
