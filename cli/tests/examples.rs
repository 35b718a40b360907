//! The examples, under `nearwire run`: on this node, and across two test nodes.

mod common;

use common::examples::{check_sums, example};
use common::{NEARWIRE, finish, nearwire};
use nearwire_testbed::{Bed, Node, Process, Shm};

fn run(ranks: u64, name: &str) -> String {
    finish(nearwire(&format!("run -n {ranks} --")).arg(example(name))).succeeded().stdout
}

/// Two nodes that share nothing, with one `run` each.
struct Cluster([Node; 2]);

impl Cluster {
    fn new(bed: &Bed) -> Self {
        Self(["node0", "node1"].map(|name| bed.node(name).shm(Shm::Size(256 << 20)).own_pids().start()))
    }

    fn start(&self, ranks_each: u64, command: &[&str]) -> [Process; 2] {
        [0, 1].map(|node| {
            let options =
                format!("run -n {ranks_each} --nodes 2 --node-index {node} --root {}:7400 --", self.0[0].address());
            let arguments: Vec<_> = options.split(' ').chain(command.iter().copied()).collect();
            let run = self.0[node].spawn("run").env("NEARWIRE_KEY", "a key").env("NEARWIRE_TIMEOUT", "10s");
            run.exec(NEARWIRE, &arguments)
        })
    }

    fn run(&self, ranks_each: u64, name: &str) -> String {
        // A node's user may not be allowed into the build directory.
        let (built, copy) = (example(name), format!("/dev/shm/{name}"));
        for node in &self.0 {
            node.inside(|| std::fs::copy(&built, &copy).unwrap());
        }
        self.start(ranks_each, &[&copy]).map(Process::finish).concat()
    }
}

#[test]
fn the_all_reduce_gives_right_sums() {
    assert_eq!(check_sums(&run(8, "allreduce"), 8), ["shm"; 8]);
    for size in [1, 2, 3] {
        check_sums(&run(size, "allreduce"), size);
    }
}

#[test]
fn the_all_reduce_gives_right_sums_across_two_nodes() {
    let Some(bed) = Bed::new() else { return };
    let output = Cluster::new(&bed).run(4, "allreduce");
    for node in check_sums(&output, 8).chunks(4) {
        assert!(node.iter().all(|used| used.starts_with("shm")) && node.contains(&"shm, tcp"), "{output}");
    }
}

#[test]
fn the_parameter_server_learns_from_many_clients() {
    assert_eq!(run(33, "parameter_server"), "1600 gradients gave the weights [2.00, -3.00, 0.50, 7.00]\n");
}

#[test]
fn a_rank_that_is_killed_ends_the_job_on_both_nodes() {
    let Some(bed) = Bed::new() else { return };
    for mut run in Cluster::new(&bed).start(2, &["sh", "-c", "[ $NEARWIRE_RANK = 2 ] && kill -KILL $$; sleep 600"]) {
        assert_eq!(run.wait().code(), Some(137));
        assert!(run.await_output("killed by SIGKILL").contains("rank 2"));
    }
}

#[track_caller]
fn check_table(output: &str, routes: &[&str]) {
    let expected = routes.iter().zip(1u64..).map(|(route, rank)| {
        let sum: u64 = (rank..16_384).step_by(100).flat_map(|row| row * 64..(row + 1) * 64).sum();
        format!("rank {rank}: sum {sum}, route {route}")
    });
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, expected.collect::<Vec<_>>());
}

#[test]
fn the_shared_table_is_read_in_place() {
    check_table(&run(4, "shared_table"), &["Mapped"; 3]);
}

#[test]
fn the_shared_table_is_fetched_from_another_node() {
    let Some(bed) = Bed::new() else { return };
    check_table(&Cluster::new(&bed).run(2, "shared_table"), &["Mapped", "Messages", "Messages"]);
}

#[track_caller]
fn check_batches(output: &str, first_reader: usize, in_place: [usize; 3]) {
    let sum = (0..24).sum::<u64>() << 20;
    let line = |(rank, count)| format!("rank {rank}: sum {sum}, {count} of 24 batches in place");
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, Vec::from_iter((first_reader..).zip(in_place).map(line)));
}

#[test]
fn the_data_loaders_batches_are_read_in_place_and_copied_to_another_node() {
    check_batches(&run(5, "data_loader"), 2, [24; 3]);
    let Some(bed) = Bed::new() else { return };
    check_batches(&Cluster::new(&bed).run(3, "data_loader"), 3, [0; 3]);
}
