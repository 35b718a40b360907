//! Containers of a real runtime. `.ci/run podman` installs it and runs this, as root.
//!
//! Each host is a node of the test bed. So podman's bridge, its state and all its processes end with the test.

use std::fs;
use std::path::Path;

use nearwire::{Access, Endpoint, ErrorKind, Job, RegionMemory, RegionRoute, Source};
use nearwire_testbed::{Bed, Node, Process, Spawn, Test};
use nix::mount::{MsFlags, mount};
use serde_json::Value;

const NEARWIRE: &str = env!("CARGO_BIN_EXE_nearwire");
const GIB: usize = 1 << 30;
/// In the node's own /run.
const ROOTFS: &str = "/run/rootfs";
const PODMAN: &str = "podman --root /run/store --runroot /run/store --storage-driver vfs --cgroup-manager cgroupfs \
                      --events-backend none --runtime runc";

struct Host(Node);

impl Host {
    fn start(bed: &Bed, name: &str) -> Self {
        let node = bed.node(name).own_pids().root().start();
        node.inside(|| {
            for folder in ["/run", "/var/lib"] {
                mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
            }
            fs::create_dir_all(Path::new(ROOTFS).join("etc")).unwrap();
            for folder in ["bin", "lib", "lib64"] {
                std::os::unix::fs::symlink(format!("usr/{folder}"), Path::new(ROOTFS).join(folder)).unwrap();
            }
        });
        Self(node)
    }

    /// The image is this machine's /usr and the built programs. podman's own limits may be above what root can set here.
    fn command(flags: &str) -> Vec<String> {
        let programs = Path::new(NEARWIRE).parent().unwrap().display();
        let limits = ["nofile", "nproc"]
            .map(|name| if flags.contains(name) { String::new() } else { format!("--ulimit {name}=1024") });
        let run = format!("{PODMAN} run --rm --env-host --preserve-fds 1 -v /usr:/usr:ro {} {flags}", limits.join(" "));
        // The line to the test is a socket, for which podman has no stream but a spare descriptor.
        let outside = ["sh", "-c", r#"exec "$@" 3<&0 </dev/null"#, "-"]
            .into_iter()
            .chain(run.split_whitespace())
            .map(String::from);
        let inside = ["--rootfs", ROOTFS, "sh", "-c", r#"exec "$@" <&3"#, "-"].map(String::from);
        outside.chain([format!("--volume={programs}:{programs}:ro")]).chain(inside).collect()
    }

    fn spawn(&self, name: &str) -> Spawn {
        self.0.spawn(name).env("NEARWIRE_KEY", "job key")
    }

    fn run(&self, name: &str, flags: &str, body: fn(&mut Test)) -> Process {
        self.spawn(name).run_under(&Self::command(&format!("--name {name} {flags}")), body)
    }

    /// The status of one of `doctor`'s checks, for a job of this many ranks.
    fn verdict(&self, flags: &str, ranks: &str, check: &str) -> String {
        let command = Self::command(flags);
        let arguments = command[1..].iter().map(String::as_str).chain([NEARWIRE, "doctor", "--json", "--ranks", ranks]);
        let mut doctor = self.spawn("doctor").exec("/bin/sh", &arguments.collect::<Vec<_>>());
        doctor.wait();
        let report: Value = serde_json::from_str(&doctor.output()).unwrap();
        let finding = report["findings"].as_array().unwrap().iter().find(|finding| finding["check"] == check);
        finding.unwrap_or_else(|| panic!("no {check} in {report}"))["level"].as_str().unwrap().into()
    }
}

fn own_a_gibibyte(test: &mut Test) {
    assert!(fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t2"));
    let shm = nix::sys::statvfs::statvfs("/dev/shm").unwrap();
    assert!(shm.blocks() * shm.fragment_size() <= 64 << 20);
    let (mut endpoint, mut memory) = (Endpoint::open().unwrap(), RegionMemory::new(GIB).unwrap());
    memory.as_mut_slice::<u64>().chunks_mut(512).zip(0..).for_each(|(page, number)| page[0] = number);
    let region = endpoint.share_region(memory, Access::Frozen).unwrap();
    test.say(endpoint.address());
    test.say(region.key());
    loop {
        endpoint.watch(None).unwrap();
    }
}

/// Checks every page, and says by which routes.
fn read_the_gibibyte(test: &mut Test) {
    let mut endpoint = Endpoint::open().unwrap();
    let owner = endpoint.connect(&test.read()).unwrap();
    let (table, mut words) = (endpoint.open_region(&owner, test.read()).unwrap(), vec![0u64; 1 << 19]);
    for offset in (0..GIB as u64).step_by(size_of_val(&words[..])) {
        endpoint.get(table.at(offset), &mut words).unwrap();
        assert!(words.chunks(512).zip(offset / 4096..).all(|(page, number)| page[0] == number));
    }
    test.say(format_args!("{}, {}", owner.route().unwrap().kind(), table.route()));
}

#[test]
fn two_containers_share_a_gibibyte_by_default_and_map_it_with_the_documented_flag() {
    let Some(bed) = Bed::new() else { return };
    let host = Host::start(&bed, "host");
    let mut owner = host.run("owner", "", own_a_gibibyte);
    let (address, key) = (owner.hear(), owner.hear());
    for (flags, link, region) in [
        ("", "tcp", RegionRoute::Messages),
        // The reader has no room for a copy.
        ("--network container:owner --memory 256m", "shm (file)", RegionRoute::Mapped),
    ] {
        let mut reader = host.run("reader", flags, read_the_gibibyte);
        reader.say(&address);
        assert_eq!(reader.ask(&key), format!("{link}, {region}"));
        reader.finish();
    }
}

/// Answers one message, and then takes memory for as long as it is told to.
fn serve(test: &mut Test) {
    let mut endpoint = Endpoint::open().unwrap();
    test.say(endpoint.address());
    let (bytes, status) = endpoint.recv_vec(Source::Any, 1).unwrap();
    endpoint.send(status.source(), 2, &bytes).unwrap();
    let mut hoard = Vec::new();
    loop {
        hoard.push(vec![1u8; test.read::<usize>() << 20]);
        // Long enough to tell its peers of that.
        endpoint.within(std::time::Duration::from_millis(2500)).recv_vec(Source::Any, 1).unwrap_err();
    }
}

/// Says its route to the server, and then how that has ended.
fn ask(test: &mut Test) {
    let (mut endpoint, place, bytes) = (Endpoint::open().unwrap(), test.hear(), vec![7; 4 << 20]);
    let server = match place.parse() {
        Ok(address) => endpoint.connect(&address).unwrap(),
        Err(_) => endpoint.connect_to(&place).unwrap(),
    };
    endpoint.send(&server, 1, &bytes).unwrap();
    assert!(endpoint.recv_vec(&server, 2).unwrap().0 == bytes);
    test.say(server.route().unwrap().kind());
    let ending = endpoint.recv_vec(&server, 3).unwrap_err();
    assert_eq!(ending.kind(), ErrorKind::Died);
    test.say(ending);
}

#[test]
fn a_container_that_is_killed_for_memory_is_named_with_its_limit() {
    let Some(bed) = Bed::new() else { return };
    let host = Host::start(&bed, "host");
    for (flags, route) in [("", "tcp"), ("--ipc container:server", "shm (file)")] {
        let mut server = host.run("server", "--ipc shareable --memory 128m --memory-swap 128m", serve);
        let (address, mut client) = (server.hear(), host.run("client", flags, ask));
        assert_eq!(client.ask(address), route);
        server.say(100);
        server.say(100);
        let ending = client.hear();
        assert!(
            ending.contains("\"server\"") && ending.contains("in use of its cgroup's memory limit of 128 MiB"),
            "{ending}"
        );
        client.finish();
        assert_eq!(server.wait().code(), Some(137));
    }
}

#[test]
fn a_published_port_serves_another_host() {
    let Some(bed) = Bed::new() else { return };
    let [near, far] = ["near", "far"].map(|name| Host::start(&bed, name));
    let mut server = far.run("server", "-p 17000:7000 -e NEARWIRE_PORT=7000", serve);
    server.hear();
    assert_eq!(near.run("client", "", ask).ask(format_args!("{}:17000", far.0.address())), "tcp");
}

#[test]
fn a_job_runs_in_containers_on_two_hosts() {
    let Some(bed) = Bed::new() else { return };
    let hosts = ["near", "far"].map(|name| Host::start(&bed, name));
    let ranks = [0, 1].map(|rank| {
        let flags = format!(
            "-p 7400:7400 -p 17000:7000 -e NEARWIRE_PORT=7000 -e NEARWIRE_ADVERTISE={}:17000 -e NEARWIRE_RANK={rank} \
             -e NEARWIRE_SIZE=2 -e NEARWIRE_ROOT={}:7400",
            hosts[rank].0.address(),
            hosts[0].0.address()
        );
        hosts[rank].run("rank", &flags, |test| {
            let mut job = Job::from_env().unwrap();
            job.barrier().unwrap();
            test.say(job.ranks().peers()[1 - job.rank()].route().unwrap().kind());
            job.close().unwrap();
        })
    });
    for mut rank in ranks {
        rank.expect("tcp");
        rank.finish();
    }
}

#[test]
fn each_documented_limit_decides_what_doctor_finds() {
    let Some(bed) = Bed::new() else { return };
    let host = Host::start(&bed, "host");
    for (check, too_little, enough) in [
        ("shm directory", "", "--shm-size 1g"),
        ("descriptors", "--ulimit nofile=64", "--ulimit nofile=1024"),
        ("threads", "--pids-limit 100", "--pids-limit 1000"),
        ("memory", "--memory 128m", "--memory 2g"),
    ] {
        assert_ne!(host.verdict(too_little, "100", check), "ok", "{check}");
        assert_eq!(host.verdict(enough, "100", check), "ok", "{check}");
    }
}
