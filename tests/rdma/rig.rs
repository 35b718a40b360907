//! Ranks, devices and patterns.

use std::{fs, process::Command, time::Duration};

use nearwire::{Endpoint, Peer, RouteKind};
use nearwire_testbed::{Process, Resource, Spawn, Test};
use nix::unistd::{Uid, geteuid, setuid};

pub const MIB: usize = 1 << 20;

/// Has a rank use `rxe0`, under the default limit on locked memory.
pub fn limited(spawn: Spawn) -> Spawn {
    assert!(std::env::var_os("RDMA_GUEST").is_some(), "run this under tools/rdma-guest");
    spawn.limit(Resource::RLIMIT_MEMLOCK, 8 << 20).env("NEARWIRE_RDMA_DEVICE", "rxe0").env("NEARWIRE_LOG", "info")
}

/// A rank that takes no shared memory.
pub fn rank(name: &str) -> Spawn {
    limited(Spawn::new(name)).env("NEARWIRE_ROUTES", "rdma,tcp")
}

/// Gives up root, which is exempt from the limit, and opens an endpoint.
pub fn open() -> Endpoint {
    if geteuid().is_root() {
        setuid(Uid::from_raw(65534)).unwrap();
    }
    Endpoint::open().unwrap()
}

/// Passes addresses between two ranks that are in [`greet`].
pub fn introduce(first: &mut Process, second: &mut Process) {
    let (one, other) = (first.hear(), second.hear());
    first.say(other);
    second.say(one);
}

pub fn pair(first: fn(&mut Test), second: fn(&mut Test)) -> (Process, Process) {
    let (mut first, mut second) = (rank("first").run(first), rank("second").run(second));
    introduce(&mut first, &mut second);
    (first, second)
}

/// Swaps addresses through the test, and then greetings.
pub fn greet(test: &mut Test, endpoint: &mut Endpoint) -> Peer {
    test.say(endpoint.address());
    let peer = endpoint.connect(&test.read()).unwrap();
    endpoint.send(&peer, 0, b"hello").unwrap();
    let mut greeting = [0; 5];
    endpoint.recv(&peer, 0, &mut greeting).unwrap();
    assert_eq!(&greeting, b"hello");
    peer
}

pub fn meet(test: &mut Test) -> (Endpoint, Peer) {
    let mut endpoint = open();
    let peer = greet(test, &mut endpoint);
    assert_eq!(peer.route().unwrap().kind(), RouteKind::Rdma, "{}", peer.route().unwrap());
    (endpoint, peer)
}

/// A block of prime length, so that a misplaced page or chunk shows.
fn block(seed: u8) -> Vec<u8> {
    (0..4099_u32).map(|at| (at.wrapping_mul(2654435761) >> 24) as u8 ^ seed).collect()
}

pub fn fill(bytes: &mut [u8], seed: u8) {
    let block = block(seed);
    bytes.chunks_mut(block.len()).for_each(|chunk| chunk.copy_from_slice(&block[..chunk.len()]));
}

pub fn pattern(len: usize, seed: u8) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fill(&mut bytes, seed);
    bytes
}

#[track_caller]
pub fn check(bytes: &[u8], seed: u8) {
    let block = block(seed);
    let wrong = bytes.chunks(block.len()).position(|chunk| chunk != &block[..chunk.len()]);
    assert_eq!(wrong, None, "a wrong block in {} bytes", bytes.len());
}

/// One of the kernel's counts for a device.
pub fn counter(device: &str, name: &str) -> u64 {
    std::thread::sleep(Duration::from_millis(20)); // It keeps a reading for 10 ms.
    fs::read_to_string(format!("/sys/class/infiniband/{device}/ports/1/hw_counters/{name}"))
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

/// The memory that this process has pinned, in KiB.
pub fn pinned() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("VmPin:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn shell(script: &str) {
    assert!(std::env::var_os("RDMA_GUEST").is_some(), "run this under tools/rdma-guest");
    let status = Command::new("sh").args(["-ec", script]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").status();
    assert!(status.unwrap().success(), "{script}");
}

/// The devices `{name}0` and `{name}1`, on a pair of joined interfaces with the same names.
pub struct Cable(&'static str);

impl Cable {
    pub fn new(name: &'static str, subnet: u8) -> Self {
        shell(&format!(
            "ip link add {name}0 mtu 9000 type veth peer name {name}1 mtu 9000
             for end in 0 1; do
                 echo 1 >/proc/sys/net/ipv4/conf/{name}$end/accept_local
                 echo 1 >/proc/sys/net/ipv6/conf/{name}$end/disable_ipv6
                 ip address add 10.78.{subnet}.1$end/24 dev {name}$end
                 ip link set {name}$end up
             done
             for end in 0 1; do rdma link add {name}$end type rxe netdev {name}$end; done
             chmod a+rw /dev/infiniband/*"
        ));
        Self(name)
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        shell(&format!("rdma link delete {0}0; rdma link delete {0}1; ip link delete {0}0", self.0));
    }
}

/// Drops those of the packets that come in on the interface and match.
pub fn mute(interface: &str, matching: &str) {
    shell(&format!(
        "nft 'add table ip mute; add chain ip mute in {{ type filter hook input priority 0; }}
              add rule ip mute in iifname {interface} udp dport 4791 {matching} drop'"
    ));
}

pub fn unmute() {
    shell("nft delete table ip mute");
}
