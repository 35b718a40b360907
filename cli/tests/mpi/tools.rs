//! Intel's benchmarks, and libfabric's own programs.

use std::fs;

use nearwire::Transport::{Shm, Tcp};
use nearwire_testbed::{Node, Process, eventually};

use crate::rig::{Cluster, Folder, Job, Mpi, Report, peers};

/// Runs every benchmark of the program, on messages of up to 4 MiB.
fn imb(cluster: &Cluster, program: &str, ranks: usize, last: &str, change: fn(Job) -> Job) -> Report {
    let (program, arguments) = (format!("{}/impi/bin/{program}", peers()), format!("-npmin {ranks} -iter 3"));
    let report = change(Job::command(Mpi::Intel, ranks, &program, &arguments)).run(cluster);
    for text in [&format!("# Benchmarking {last}"), " 4194304 ", "All processes entering MPI_Finalize"] {
        assert!(report.outputs[0].contains(text), "{program} did not write {text:?}");
    }
    report.each_counted("bytes_received", 100 << 20).took_only(Shm).had_no_warning();
    report
}

#[test]
fn imb_mpi1_runs_to_the_end_at_2_and_4_ranks() {
    let Some(cluster) = Cluster::of(1) else { return };
    for ranks in [2, 4] {
        imb(&cluster, "IMB-MPI1", ranks, "Barrier", |job| job);
    }
}

#[test]
fn imb_rma_runs_to_the_end_at_2_and_4_ranks() {
    let Some(cluster) = Cluster::of(1) else { return };
    for ranks in [2, 4] {
        imb(&cluster, "IMB-RMA", ranks, "Truly_passive_put", |job| job);
        imb(&cluster, "IMB-RMA", ranks, "Truly_passive_put", |job| job.env("MPIR_CVAR_CH4_OFI_ENABLE_RMA", 1))
            .each_counted("one_sided", 100);
    }
}

/// Debian's libfabric 1.17, and Intel's 2.4.
fn libfabrics() -> [String; 2] {
    ["/usr".into(), format!("{}/impi", peers())]
}

fn start(node: &Node, name: &str, provider: &Folder, home: &str, command: &str) -> Process {
    let (program, arguments) = command.split_once(' ').unwrap();
    let bin = if home == "/usr" { "bin" } else { "bin/libfabric" };
    let spawn = node.spawn(name).env("NEARWIRE_NAME", name).env("NEARWIRE_LOG", "info");
    let spawn = spawn.env("FI_PROVIDER_PATH", provider.root()).env("LD_LIBRARY_PATH", format!("{home}/lib"));
    spawn.exec(format!("{home}/{bin}/{program}"), &arguments.split(' ').collect::<Vec<_>>())
}

#[test]
fn fi_info_lists_the_provider_for_what_it_offers_only() {
    let Some(cluster) = Cluster::of(1) else { return };
    let provider = Folder::new();
    for home in libfabrics() {
        let fi_info =
            |hints| start(&cluster.nodes[0], "info", &provider, &home, &format!("fi_info -p nearwire {hints}"));
        let listing = fi_info("-v -c FI_TAGGED|FI_RMA|FI_ATOMIC").finish();
        assert!(listing.contains("prov_name: nearwire") && listing.contains("FI_EP_RDM"), "{listing}");
        let mut refused = fi_info("-t FI_EP_DGRAM");
        assert!(!refused.wait().success() && refused.output().contains("fi_getinfo: -61"));
    }
}

#[test]
fn fi_pingpong_checks_its_bytes_within_a_node_and_between_two() {
    let Some(cluster) = Cluster::of(2) else { return };
    let (provider, near) = (Folder::new(), &cluster.nodes[0]);
    let mut port = 7000;
    for home in libfabrics() {
        for (node, route, mode) in [(near, Shm, "tagged"), (&cluster.nodes[1], Tcp, "msg")] {
            port += 1;
            let command = format!("fi_pingpong -p nearwire -e rdm -m {mode} -c -I 5");
            let server = start(near, "rank0", &provider, &home, &format!("{command} -B {port}"));
            eventually("the server listens", || {
                let sockets = fs::read_to_string(format!("/proc/{}/net/tcp", server.pid()));
                server.status().is_some()
                    || sockets.is_ok_and(|text| text.contains(&format!(":{port:04X} 00000000:0000 0A")))
            });
            let client = start(node, "rank1", &provider, &home, &format!("{command} -P {port} node0"));
            Report::new(vec![server.finish(), client.finish()])
                .each_counted("bytes_received", 5 << 20)
                .took_only(route);
        }
    }
}
