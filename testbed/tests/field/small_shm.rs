//! "Bus error" in Docker: a /dev/shm that is small, full, read-only or missing.

use nearwire::{ErrorKind, RouteKind};
use nearwire_testbed::{Bed, Cgroup, Node, Resource, Shm, Spawn};

use crate::actor::{Actor, assert_mentions};

fn pair(first: &Node, second: &Node) -> [Actor; 2] {
    [Actor::start(first.spawn("a")), Actor::start(second.spawn("b"))]
}

#[test]
fn dockers_64_mib_holds_a_full_mesh() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").shm(Shm::Size(64 << 20)).start();
    let mut mesh: Vec<Actor> = Vec::new();
    for rank in 0..8 {
        let mut actor = Actor::start(node.spawn(format!("rank{rank}")));
        for other in &mut mesh {
            actor.connect(other, RouteKind::ShmFile);
        }
        mesh.push(actor);
    }
    let promised = 8 * ((2 << 20) + 7 * 4 * nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).unwrap().unwrap());
    assert!(node.shm_used() <= promised as u64, "{} bytes in use", node.shm_used());
}

#[test]
fn a_64_kib_shm_serves_until_it_is_full_and_then_memfd_does() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").shm(Shm::Size(64 << 10)).start();
    let mut server = Actor::start(node.spawn("server"));
    let mut clients: Vec<_> = (0..8).map(|rank| Actor::start(node.spawn(format!("client{rank}")))).collect();
    let mut route = String::new();
    for client in &mut clients {
        client.learn(&server);
        client.does("send server 1 8");
        server.does("recv any 1 8");
        client.exchange(&mut server);
        route = client.does("route server");
        assert!(route.starts_with("shm"), "{route}");
    }
    assert_mentions(&route, &["shm (memfd)", "cannot reserve", "free of 64 KiB", "--shm-size"]);
    assert_eq!(server.output().matches("using shm (memfd)").count(), 1, "one warning a cause: {}", server.output());
}

const UNUSABLE: [(Shm, &str); 3] =
    [(Shm::Full, "0 bytes free of 1 MiB"), (Shm::ReadOnly, "Read-only file system"), (Shm::Missing, "No such file")];

#[test]
fn an_unusable_shm_falls_back_to_memfd_and_says_what_to_change() {
    let Some(bed) = Bed::new() else { return };
    for (shm, cause) in UNUSABLE {
        let node = bed.node("node").shm(shm).start();
        let [mut a, mut b] = pair(&node, &node);
        assert_mentions(&a.connect(&mut b, RouteKind::Memfd), &[cause, "--shm-size"]);
        assert_mentions(&a.output(), &["WARN", cause, "--shm-size"]);
    }
}

#[test]
fn with_no_way_to_pass_a_memfd_it_takes_the_network() {
    let Some(bed) = Bed::new() else { return };
    for (shm, cause) in UNUSABLE {
        let first = bed.node("first").shm(shm).start();
        let second = if shm == Shm::Missing { bed.node("second").shm(shm) } else { bed.node("second").shm_of(&first) };
        let [mut a, mut b] = pair(&first, &second.start());
        assert_mentions(&a.connect(&mut b, RouteKind::Tcp), &[cause, "--shm-size"]);
    }
}

#[test]
fn a_fallback_that_routes_forbid_is_an_error_with_the_cause() {
    let Some(bed) = Bed::new() else { return };
    let first = bed.node("first").shm(Shm::Full).start();
    let b = Actor::start(bed.node("second").shm_of(&first).start().spawn("b"));
    let mut a = Actor::start(first.spawn("a").env("NEARWIRE_ROUTES", "shm"));
    a.learn(&b);
    assert_mentions(&a.fails("send b 1 8", ErrorKind::Refused), &["0 bytes free", "--shm-size", "NEARWIRE_ROUTES"]);
}

/// Two ranks that linked by a file on `node`, and that still pass large messages now that its /dev/shm is full.
pub fn link_and_then_fill_shm(node: &Node, confine: impl Fn(Spawn) -> Spawn) -> [Actor; 2] {
    // Without cross-memory reads, a large message wants more of /dev/shm than the link has so far.
    let [mut a, mut b] =
        ["a", "b"].map(|name| Actor::start(confine(node.spawn(name)).env("NEARWIRE_CROSS_MEMORY", "off")));
    a.learn(&b);
    a.does("send b 1 8");
    b.does("recv any 1 8");
    node.fill_shm();
    a.exchange(&mut b);
    assert!(a.does("route b").starts_with("shm (file)"));
    [a, b]
}

#[test]
fn filling_shm_after_connecting_harms_no_link() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").shm(Shm::Size(8 << 20)).start();
    let [mut a, _b] = link_and_then_fill_shm(&node, |spawn| spawn);
    assert!(!a.output().contains("Bad address"), "{}", a.output());
    Actor::start(node.spawn("c").env("NEARWIRE_CROSS_MEMORY", "off")).connect(&mut a, RouteKind::Memfd);
}

#[test]
fn a_file_size_limit_raises_no_signal() {
    let [mut a, mut b] = ["a", "b"].map(|name| Actor::start(Spawn::new(name).limit(Resource::RLIMIT_FSIZE, 8192)));
    assert_mentions(&a.connect(&mut b, RouteKind::Tcp), &["RLIMIT_FSIZE is 8 KiB", "ulimit -f"]);
}

#[test]
fn a_rank_near_its_cgroups_limit_is_not_killed_for_a_segment() {
    let Some(cgroup) = Cgroup::memory(32 << 20) else { return };
    // The usage includes up to 256 KiB that each CPU has charged ahead, and gives back when another group runs there.
    let mut server = Actor::start(Spawn::new("server").cgroup(&cgroup).cores(1));
    let mut client = Actor::start(Spawn::new("client"));
    let usage = ["memory.current", "memory.usage_in_bytes"].map(|file| cgroup.path().join(file));
    let used =
        || usage.iter().find_map(|path| std::fs::read_to_string(path).ok()).unwrap().trim().parse::<u64>().unwrap();
    // The kernel drops its caches before it kills, so those are no use of the limit.
    let cache = || {
        let stat = std::fs::read_to_string(cgroup.path().join("memory.stat")).unwrap();
        let lines = stat.lines().filter_map(|line| line.split_once(' '));
        let caches = lines.filter(|(key, _)| ["active_file", "inactive_file", "slab_reclaimable"].contains(key));
        caches.map(|(_, bytes)| bytes.parse::<u64>().unwrap()).sum()
    };
    while used().saturating_sub(cache()) < (32 << 20) - (704 << 10) {
        server.does("hoard 65536");
    }
    client.learn(&server);
    client.does("send server 1 8");
    server.does("recv any 1 8");
    assert_mentions(&client.does("route server"), &["its cgroup has", "a limit of 32 MiB", "--memory"]);
}
