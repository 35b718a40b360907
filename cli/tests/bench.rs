//! `nearwire bench`, between real processes.

mod common;

use common::{NEARWIRE, Running, eventually, finish, is_gone, nearwire};
use nearwire_testbed::{Bed, Shm};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const YARDSTICK_ROWS: &str = "latency 8,fresh_latency 256,fresh_latency 4096,fresh_latency 65536,fresh_latency 1048576,\
    fresh_latency 67108864,rate 8,rate 256,stream 4096,stream 65536,stream 1048576";

#[test]
fn plain_prints_the_yardsticks_rows_on_each_route() {
    for route in ["shm", "tcp"] {
        let bench = finish(nearwire("bench --plain").env("NEARWIRE_ROUTES", route)).succeeded();
        let (rows, values): (Vec<_>, Vec<_>) = bench.stdout.lines().map(|line| line.rsplit_once(' ').unwrap()).unzip();
        assert_eq!(rows.join(","), YARDSTICK_ROWS);
        assert!(values.iter().all(|value| value.parse::<f64>().unwrap() > 0.0), "{bench:?}");
    }
}

#[test]
fn json_gives_the_route_and_the_chosen_rows() {
    for route in ["shm", "tcp"] {
        let mut bench = nearwire("bench --json --test fresh_latency,rate --sizes 0,3K");
        let report = finish(bench.env("NEARWIRE_ROUTES", route)).succeeded().json();
        assert_eq!(report["route"]["transport"], route);
        let rows = report["rows"].as_array().unwrap();
        let chosen: Vec<_> =
            rows.iter().map(|row| format!("{} {}", row["test"].as_str().unwrap(), row["bytes"])).collect();
        assert_eq!(chosen, ["fresh_latency 0", "fresh_latency 3072", "rate 0", "rate 3072"]);
        let [p50, max] = ["p50", "max"].map(|name| rows[1]["percentiles"][name].as_f64().unwrap());
        assert!(0.0 < p50 && p50 <= max);
    }
}

#[test]
fn shared_buffers_run_every_test_on_each_route() {
    for route in ["shm", "tcp"] {
        let mut bench = nearwire("bench --json --buffers shared --sizes 0,3K,2M");
        let report = finish(bench.env("NEARWIRE_ROUTES", route)).succeeded().json();
        assert!(report["route"]["transport"] == route && report["buffers"] == "shared", "{report:#}");
        assert_eq!(report["rows"].as_array().unwrap().len(), 12);
    }
    finish(nearwire("bench --buffers shared --sizes 2M").env("NEARWIRE_POOL_LIMIT", "1M"))
        .failed(1, "NEARWIRE_POOL_LIMIT");
}

#[test]
fn the_further_tests_and_the_safe_calls_run_when_asked_for() {
    for options in ["exchange,cold_latency", "rate,stream --calls scope", "rate,stream --calls requests"] {
        let report = finish(&mut nearwire(&format!("bench --json --sizes 0,70K --test {options}"))).succeeded().json();
        let rows = report["rows"].as_array().unwrap();
        assert!(rows.len() == 4 && rows[3]["value"].as_f64() > Some(0.0), "{report:#}");
    }
    finish(&mut nearwire("bench --test exchange --buffers shared")).failed(1, "plain buffers");
}

#[test]
fn the_table_says_why_better_routes_were_refused() {
    let table = finish(nearwire("bench --test latency").env("NEARWIRE_ROUTES", "tcp")).succeeded().stdout;
    assert!(
        ["route  tcp", "not shm", "NEARWIRE_ROUTES", "p99", "8 B"].iter().all(|part| table.contains(part)),
        "{table}"
    );
}

#[test]
fn bad_input_is_named() {
    finish(&mut nearwire("bench --sizes 4X")).failed(2, "such as 8 or 64K");
    finish(&mut nearwire("bench --sizes 9G")).failed(1, "up to 8 GiB");
    finish(&mut nearwire("bench --test speed")).failed(2, "fresh_latency");
    finish(&mut nearwire("bench --cpus 99999")).failed(1, "--cpus");
    finish(&mut nearwire("bench --connect nowhere")).failed(1, "nowhere");
    finish(nearwire("bench").env("NEARWIRE_ROUTES", "pigeon")).failed(1, "NEARWIRE_ROUTES");
}

fn collectives(ranks: usize, options: &str) -> common::Finished {
    let mut run = nearwire(&format!("run -n {ranks} --"));
    finish(run.args([NEARWIRE, "bench", "--collectives"]).args(options.split(' '))).succeeded()
}

#[test]
fn collectives_are_printed_once_in_each_form() {
    let plain = collectives(2, "--plain --sizes 8,1K").stdout;
    let (rows, values): (Vec<_>, Vec<_>) = plain.lines().map(|line| line.rsplit_once(' ').unwrap()).unzip();
    let expected = "barrier 0,allreduce 8,allreduce 1024,broadcast 8,broadcast 1024,allgather 8,allgather 1024";
    assert_eq!(rows.join(","), expected);
    assert!(values.iter().all(|value| value.parse::<f64>().unwrap() > 0.0), "{plain}");

    let report = collectives(3, "--json --sizes 12").json();
    let rows = report["rows"].as_array().unwrap();
    let chosen = Vec::from_iter(rows.iter().map(|row| format!("{} {}", row["test"].as_str().unwrap(), row["bytes"])));
    assert_eq!(chosen, ["barrier 0", "allreduce 12", "broadcast 12", "allgather 12"]);
    assert!(report["ranks"] == 3, "{report:#}");
    assert!(rows.iter().all(|row| row["unit"] == "us" && row["value"].as_f64().unwrap() > 0.0), "{report:#}");

    let table = collectives(2, "--sizes 1K").stdout;
    assert!(table.starts_with("ranks  2\n") && table.matches("1 KiB").count() == 3, "{table}");
    assert_eq!(table.matches("barrier").count(), 1, "{table}");
}

#[test]
fn bad_input_for_collectives_is_named() {
    finish(&mut nearwire("bench --collectives")).failed(1, "needs a job");
    finish(&mut nearwire("bench --collectives --sizes 8,6")).failed(1, "multiples of 4");
    finish(&mut nearwire("bench --collectives --sizes 9G")).failed(1, "up to 8 GiB");
    finish(&mut nearwire("bench --collectives --test rate")).failed(2, "cannot be used with");
}

#[test]
fn a_listener_says_how_to_reach_it_and_refuses_another_key() {
    let listener = Running::start(&mut nearwire("bench --listen 0"));
    let invitation = listener.line();
    let key = invitation.split_once("NEARWIRE_KEY=").unwrap().1.split_once(' ').unwrap().0;
    let arguments =
        format!("bench --test stream --sizes 4K --connect 127.0.0.1:{}", invitation.rsplit_once(':').unwrap().1);
    finish(nearwire(&arguments).env("NEARWIRE_KEY", "another")).failed(1, "key");
    assert!(finish(nearwire(&arguments).env("NEARWIRE_KEY", key)).succeeded().stdout.contains("GB/s"));
    listener.finish().succeeded();
}

/// A bench that goes on for minutes, and its second process.
fn long_bench() -> (Running, String) {
    let bench = Running::start(&mut nearwire(&format!("bench --plain --test rate --sizes 8{}", ",8".repeat(5000))));
    bench.line();
    let parent = format!("PPid:\t{}\n", bench.pid());
    let mut pids = std::fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let is_child =
        |pid: &String| std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|text| text.contains(&parent));
    (bench, pids.find(is_child).unwrap())
}

#[test]
fn the_death_of_either_process_ends_the_other() {
    let (bench, partner) = long_bench();
    kill(Pid::from_raw(partner.parse().unwrap()), Signal::SIGKILL).unwrap();
    bench.finish().failed(1, &format!("pid {partner}"));

    let (bench, partner) = long_bench();
    bench.signal(Signal::SIGKILL);
    eventually("the second process ends", || is_gone(&partner));
}

#[test]
fn it_stays_on_shared_memory_when_dev_shm_is_64_kib() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("small").shm(Shm::Size(64 << 10)).start();
    let bench = node.spawn("bench").env("NEARWIRE_ROUTES", "shm").deadline(common::DEADLINE);
    let table = bench.exec(NEARWIRE, &["bench"]).finish();
    assert!(table.contains("route  shm") && table.matches("GB/s").count() == 3, "{table}");
    assert!(node.shm_names().is_empty());
}

#[test]
fn it_runs_between_two_nodes() {
    let Some(bed) = Bed::new() else { return };
    let [here, there] = ["here", "there"].map(|name| bed.node(name).start());
    let listener = there.spawn("listener").env("NEARWIRE_KEY", "k").exec(NEARWIRE, &["bench", "--listen", "7400"]);
    listener.await_output("--connect there:7400");
    let arguments = ["bench", "--sizes", "8,256K", "--connect", &format!("{}:7400", there.address())];
    let table = here.spawn("bench").env("NEARWIRE_KEY", "k").exec(NEARWIRE, &arguments).finish();
    assert!(table.contains("route  tcp") && table.contains("host there"), "{table}");
    listener.finish();
}
