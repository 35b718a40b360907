//! `nearwire doctor`, on healthy nodes and on nodes with one thing wrong.

mod common;

use std::os::unix::process::CommandExt;

use common::{NEARWIRE, Running, finish, nearwire, shell};
use nearwire_testbed::seccomp::Verdict;
use nearwire_testbed::{Bed, Cgroup, Process, Resource, Shm, Spawn, move_mount};
use nix::libc;
use serde_json::Value;

#[track_caller]
fn assert_finding(report: &Value, check: &str, level: &str, parts: &[&str]) {
    let finding = report["findings"].as_array().unwrap().iter().find(|finding| finding["check"] == check).unwrap();
    assert!(finding["level"] == level && parts.iter().all(|part| finding.to_string().contains(part)), "{finding:#}");
}

fn examine(spawn: Spawn, options: &str) -> Value {
    let arguments = format!("doctor --json {options}");
    report_of(spawn.exec(NEARWIRE, &arguments.split_whitespace().collect::<Vec<_>>()))
}

/// The report, after a check that the exit status agrees with it.
fn report_of(mut doctor: Process) -> Value {
    let (status, output) = (doctor.wait(), doctor.output());
    let line = output.lines().find(|line| line.starts_with('{')).unwrap_or_else(|| panic!("{status}: {output}"));
    let report: Value = serde_json::from_str(line).unwrap();
    assert_eq!(status.code(), Some(if report["fits"] == true { 0 } else { 1 }), "{output}");
    report
}

#[test]
fn it_exchanges_messages_on_each_route_and_shows_no_key() {
    let doctor = finish(nearwire("doctor --json").env("NEARWIRE_KEY", "hush-hush")).succeeded();
    assert!(!doctor.stdout.contains("hush"));
    assert_finding(&doctor.json(), "route shm", "ok", &["\"shm (", "every byte"]);
    assert_finding(&doctor.json(), "route tcp", "ok", &["\"tcp, ", "every byte"]);
}

#[test]
fn it_counts_the_pools_of_shared_buffers_against_the_cgroup() {
    let Some(cgroup) = Cgroup::memory(256 << 20) else { return };
    let examine = |limit| examine(Spawn::new("doctor").cgroup(&cgroup).env("NEARWIRE_POOL_LIMIT", limit), "--ranks 4");
    assert_finding(&examine("16M"), "shared buffers", "ok", &["grow to 16 MiB", "4 ranks to 64 MiB\""]);
    assert_finding(&examine("128M"), "shared buffers", "ok", &["4 ranks to 512 MiB", "is free", "NEARWIRE_POOL_LIMIT"]);
}

#[test]
fn a_warning_fails_only_a_strict_run() {
    let [lenient, strict] =
        ["doctor", "doctor --strict"].map(|doctor| finish(nearwire(doctor).env("NEARWIRE_SHM_DIR", "/no/such/place")));
    assert_eq!((lenient.status, strict.status), (Some(0), Some(1)));
    assert!(lenient.stdout.contains("fix: host: mkdir -p /no/such/place"), "{lenient:?}");
}

#[test]
fn a_bad_setting_is_a_failure_and_a_route_left_out_is_not_tried() {
    let bad = examine(Spawn::new("doctor").env("NEARWIRE_BUDGET", "plenty"), "");
    assert_finding(&bad, "settings", "failure", &["NEARWIRE_BUDGET"]);
    let limited = examine(Spawn::new("doctor").env("NEARWIRE_ROUTES", "TCP"), "");
    assert_finding(&limited, "route shm", "ok", &["not tried"]);
    assert_finding(&limited, "route tcp", "ok", &["every byte"]);
}

#[test]
fn quoted_settings_count_as_they_do_for_the_library() {
    let report = examine(Spawn::new("doctor").env("NEARWIRE_ROUTES", "''").env("NEARWIRE_SHM_DIR", "\"none\""), "");
    assert_finding(&report, "route shm", "ok", &["memfd", "every byte"]);
    assert_finding(&report, "shm directory", "ok", &["not used"]);
}

#[test]
fn settings_that_say_how_other_hosts_find_the_program_break_no_local_check() {
    let behind_nat = [("NEARWIRE_PORT", "27000-27100"), ("NEARWIRE_ADVERTISE", "192.0.2.1:17000")];
    for (settings, said) in [(&behind_nat[..], "peers would dial"), (&[("NEARWIRE_LISTEN", "off")], "only dials")] {
        let spawn = settings.iter().fold(Spawn::new("doctor"), |spawn, (name, value)| spawn.env(name, value));
        let report = examine(spawn, "");
        assert_finding(&report, "endpoint", "ok", &[said]);
        ["route shm", "route tcp"].iter().for_each(|check| assert_finding(&report, check, "ok", &["every byte"]));
    }
}

#[test]
fn an_unknown_interface_is_a_failure() {
    let report = examine(Spawn::new("doctor").env("NEARWIRE_INTERFACES", "nonesuch0"), "");
    assert_finding(&report, "endpoint", "failure", &["nonesuch0"]);
}

#[test]
fn shared_memory_works_with_loopback_down() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("sandbox").start();
    node.ip("link set lo down");
    let report = examine(node.spawn("doctor"), "");
    assert_finding(&report, "interfaces", "warning", &["ip link set lo up"]);
    assert_finding(&report, "route shm", "ok", &["every byte"]);
}

#[test]
fn too_few_descriptors_for_the_job_give_the_ulimit() {
    let soft = finish(&mut shell("ulimit -n 256; ulimit -Sn 64; $0 doctor --json --ranks 100"));
    assert_eq!(soft.status, Some(1));
    assert_finding(&soft.json(), "descriptors", "failure", &["limit is 64", "\"ulimit -n 256\""]);
    let hard = examine(Spawn::new("doctor").limit(Resource::RLIMIT_NOFILE, 64), "--ranks 100");
    assert_finding(&hard, "descriptors", "failure", &["hard limit is 64", "--ulimit nofile=1024"]);
}

#[test]
fn filtered_system_calls_are_found_by_trying() {
    for (verdict, says) in [(Verdict::Fail(libc::EPERM), "not permitted"), (Verdict::Kill, "NEARWIRE_CROSS_MEMORY=off")]
    {
        let doctor =
            Spawn::new("doctor").env("NEARWIRE_CROSS_MEMORY", "off").seccomp(libc::SYS_process_vm_readv, verdict);
        assert_finding(&examine(doctor, ""), "cross-memory attach", "warning", &[says]);
    }
    let doctor = Spawn::new("doctor").env("NEARWIRE_SHM_DIR", "none");
    let report = examine(doctor.seccomp(libc::SYS_memfd_create, Verdict::Fail(libc::EPERM)), "");
    assert_finding(&report, "memfd", "warning", &["seccomp"]);
    assert_finding(&report, "route shm", "warning", &["not permitted"]);
}

#[test]
fn a_parent_that_ignores_sigchld_changes_no_finding() {
    let doctor = finish(&mut shell("exec env --ignore-signal=CHLD $0 doctor --json")).succeeded();
    assert_finding(&doctor.json(), "memfd", "ok", &["sealed"]);
    assert_finding(&doctor.json(), "route shm", "ok", &["every byte"]);
}

#[test]
fn it_is_a_failure_when_no_route_works() {
    let doctor = Spawn::new("doctor").env("NEARWIRE_SHM_DIR", "none").env("NEARWIRE_ROUTES", "shm");
    let report = examine(doctor.seccomp(libc::SYS_memfd_create, Verdict::Fail(libc::EPERM)), "");
    assert_finding(&report, "route shm", "failure", &["memfd"]);
}

#[test]
fn a_small_or_broken_dev_shm_names_shm_size() {
    let Some(bed) = Bed::new() else { return };
    for (shm, says) in [
        (Shm::Size(64 << 10), "64 KiB free"),
        (Shm::Full, "No space"),
        (Shm::ReadOnly, "Read-only"),
        (Shm::Missing, "No such file"),
    ] {
        let node = bed.node("container").shm(shm).start();
        let report = examine(node.spawn("doctor"), "");
        assert_finding(&report, "shm directory", "warning", &[says, "--shm-size=256m", "emptyDir"]);
        assert_finding(&report, "route shm", "ok", &["every byte"]);
    }
}

#[test]
fn dockers_dev_shm_suits_a_small_job_only() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("container").shm(Shm::Size(64 << 20)).start();
    node.sysctl("net.core.somaxconn", 16);
    let [small, large] = ["--ranks 8", "--ranks 64"].map(|ranks| examine(node.spawn("doctor"), ranks));
    for (check, fix) in [("shm directory", "--shm-size"), ("somaxconn", "sysctl net.core.somaxconn=4096")] {
        assert_finding(&small, check, "ok", &[]);
        assert_finding(&large, check, "warning", &[fix]);
    }
    assert!(node.shm_names().is_empty());
}

#[test]
fn a_cgroups_limits_bound_the_job() {
    let (Some(memory), Some(pids)) = (Cgroup::memory(128 << 20), Cgroup::pids(40)) else { return };
    let [small, large] =
        ["", "--ranks 100"].map(|ranks| examine(Spawn::new("doctor").cgroup(&memory).cgroup(&pids), ranks));
    assert_eq!(small["fits"], true, "{small:#}");
    assert_finding(&large, "memory", "failure", &["128 MiB", "--memory="]);
    assert_finding(&large, "threads", "failure", &["limit is 40", "--pids-limit="]);
}

#[test]
fn a_cgroup_is_found_wherever_it_is_mounted() {
    let (Some(memory), Some(pids)) = (Cgroup::memory(128 << 20), Cgroup::pids(40)) else { return };
    for (cgroup, check, says) in [(memory, "memory", "free of a limit of 128 MiB"), (pids, "threads", "limit is 40")] {
        let mut doctor = Spawn::new("doctor").cgroup(&cgroup).run(|test| {
            move_mount("/sys/fs/cgroup", &test.hear(), "/sys/fs/cgroup/an odd place");
            panic!("{}", nearwire("doctor --json --ranks 100").exec());
        });
        doctor.say(cgroup.path().display());
        assert_finding(&report_of(doctor), check, "failure", &[says]);
    }
}

#[test]
fn what_a_cgroup_holds_already_is_not_there_for_the_job() {
    let Some(cgroup) = Cgroup::memory(128 << 20) else { return };
    let mut neighbour = Spawn::new("neighbour").cgroup(&cgroup).run(|test| {
        let _held = nearwire::RegionMemory::new(64 << 20).unwrap();
        test.say("holding");
        test.idle()
    });
    neighbour.expect("holding");
    // They share 80 MiB.
    let report = examine(Spawn::new("doctor").cgroup(&cgroup), "--ranks 32");
    assert_finding(&report, "memory", "failure", &["free of a limit of 128 MiB", "--memory=256m"]);
}

/// Gives the options that reach it.
fn start_listener() -> (Running, String) {
    let listener = Running::start(nearwire("doctor --listen 0").env("NEARWIRE_KEY", "k"));
    let invitation = std::iter::repeat_with(|| listener.line()).find(|line| line.contains("--connect")).unwrap();
    (listener, format!("--connect 127.0.0.1:{}", invitation.rsplit_once(':').unwrap().1))
}

#[test]
fn it_checks_the_path_to_a_listener_or_all_paths() {
    for more in ["", " --all-paths"] {
        let (listener, options) = start_listener();
        let [wrong, right] =
            ["other", "k"].map(|key| examine(Spawn::new("doctor").env("NEARWIRE_KEY", key), &(options.clone() + more)));
        assert_finding(&wrong, "path", "failure", &["the same NEARWIRE_KEY"]);
        assert_finding(&right, "path", "ok", &["every byte"]);
        assert_eq!(right.to_string().contains("that host"), !more.is_empty());
        if !more.is_empty() {
            assert_finding(&right, "path tcp", "ok", &["\"tcp, ", "1 MiB one way", "a get by messages"]);
        }
        listener.finish().succeeded();
    }
}

#[test]
#[ignore = "adds an RDMA device: run it as root under tools/rdma-guest"]
fn it_tries_each_pair_of_rdma_devices() {
    assert!(std::env::var_os("RDMA_GUEST").is_some(), "run this under tools/rdma-guest");
    let unplugged = "PATH=/usr/sbin:/usr/bin:/sbin:/bin; set -e; ip link add rdma1 type dummy
                     for link in rdma0 rdma1; do echo 1 >/proc/sys/net/ipv6/conf/$link/disable_ipv6; done
                     ip address add 203.0.113.1/24 dev rdma1; ip link set rdma1 up; rdma link add rxe1 type rxe netdev rdma1";
    finish(&mut shell(unplugged)).succeeded();
    let (listener, options) = start_listener();
    let doctor = Spawn::new("doctor").env("NEARWIRE_KEY", "k").env("NEARWIRE_RDMA_DEVICE", "rxe0");
    let report = examine(doctor.limit(Resource::RLIMIT_MEMLOCK, 64 << 10), &(options + " --all-paths"));
    assert_finding(&report, "locked memory", "ok", &["under CAP_IPC_LOCK"]);
    assert_finding(&report, "route rdma", "ok", &["\"rdma, ", "every byte"]);
    assert_finding(&report, "this host", "ok", &["libibverbs.so.1.", "flushes in time: yes", "its position: yes"]);
    assert_finding(&report, "that host", "ok", &["rxe0: port 1: RoCE v2 198.51.100.1", "rxe1: vendor"]);
    assert_finding(&report, "path rdma", "ok", &["rxe0 to rxe0: rdma", "every byte", "a get by the NIC"]);
    let last = report["findings"].as_array().unwrap().last().unwrap();
    let detail = last["detail"].as_str().unwrap();
    assert!(
        last["level"] == "warning" && detail.starts_with("rxe0 to rxe1") && detail.contains("not answer"),
        "{last}"
    );
    listener.finish().succeeded();
}

#[test]
fn a_firewall_between_two_nodes_is_named() {
    let Some(bed) = Bed::new() else { return };
    let [here, there] = ["here", "there"].map(|name| bed.node(name).start());
    there.allow_only_ports(7400..=7400);
    let listener = there.spawn("listener").env("NEARWIRE_KEY", "k").exec(NEARWIRE, &["doctor", "--listen", "7400"]);
    listener.await_output("--connect");
    let doctor = || here.spawn("doctor").env("NEARWIRE_KEY", "k");
    let blocked = examine(doctor().env("NEARWIRE_TIMEOUT", "2"), &format!("--connect {}:7401", there.address()));
    assert_finding(&blocked, "path", "failure", &["port 7401 through its firewall"]);
    let open = examine(doctor(), &format!("--connect {}:7400", there.address()));
    assert_finding(&open, "path", "ok", &["\"tcp, "]);
    listener.finish();
}
