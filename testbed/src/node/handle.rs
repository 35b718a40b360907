//! A running node, and the faults that can be put on it.

use std::fs;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use super::mounts;
use super::network::Network;
use super::place::Place;
use crate::Spawn;

/// A node. It lasts until this handle and its ranks are dropped.
pub struct Node {
    pub(super) place: Arc<Place>,
    pub(super) switch: Network,
}

impl Node {
    /// A rank on this node, as an ordinary user with no capability.
    pub fn spawn(&self, name: impl Into<String>) -> Spawn {
        Spawn::at(Some(self.place.clone()), name.into())
    }

    /// Runs `work` as root, on a thread that has the node's files, network and hostname. Sockets that it opens stay
    /// on the node.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.place.inside(work)
    }

    /// The address of `eth0`.
    #[track_caller]
    pub fn address(&self) -> IpAddr {
        self.place.network.address.expect("a node that has an eth0")
    }

    /// Sets a sysctl of the node's network, such as `net.core.somaxconn`.
    pub fn sysctl(&self, name: &str, value: impl ToString) {
        assert!(name.starts_with("net."), "{name} would change the whole machine");
        let (path, value) = (format!("/proc/sys/{}", name.replace('.', "/")), value.to_string());
        self.inside(|| fs::write(path, value)).unwrap_or_else(|error| panic!("cannot set {name}: {error}"));
    }

    /// Runs `ip` commands on the node, one a line and without the word `ip`, and returns what they print.
    pub fn ip(&self, commands: &str) -> String {
        self.place.network.ip(commands)
    }

    /// Runs `tc` commands on the node, as [`ip`](Self::ip) does.
    pub fn tc(&self, commands: &str) -> String {
        self.place.network.tc(commands)
    }

    /// Runs an nftables script on the node, and returns what it prints.
    pub fn nft(&self, script: &str) -> String {
        self.place.network.nft(script)
    }

    /// Adds a running interface that leads nowhere, such as `docker0` with `172.17.0.1/16`. It is listed before `eth0`.
    pub fn add_interface(&self, name: &str, address: &str) {
        self.ip(&format!(
            "link add {name} type bridge
             link add {name}a type veth peer name {name}b
             link set {name} addrgenmode none
             link set {name}a addrgenmode none
             link set {name}b addrgenmode none
             link set {name}a master {name} up
             link set {name}b up
             address add {address} dev {name}
             link set {name} up"
        ));
        self.place.network.await_carrier(name);
    }

    /// Plugs a second device into the bed's bridge, such as `ib0` with `10.78.0.1/24`.
    pub fn add_device(&self, name: &str, address: &str) {
        let port = format!("port{}{name}", self.place.network.port);
        self.switch.ip(&format!(
            "link add {port} type veth peer name {name} netns {}
             link set {port} addrgenmode none
             link set {port} master br0 up",
            self.place.network.namespace.path()
        ));
        self.ip(&format!("link set {name} addrgenmode none\naddress add {address} dev {name}\nlink set {name} up"));
        self.switch.await_carrier(&port);
        self.place.network.await_carrier(name);
    }

    /// Joins this node to `other` by a cable of their own. Both call it `name`.
    pub fn add_cable(&self, other: &Self, name: &str, addresses: [&str; 2]) {
        self.ip(&format!("link add {name} type veth peer name {name} netns {}", other.network_path()));
        for (node, address) in [self, other].into_iter().zip(addresses) {
            node.ip(&format!("link set {name} addrgenmode none\naddress add {address} dev {name}\nlink set {name} up"));
        }
        [self, other].iter().for_each(|node| node.place.network.await_carrier(name));
    }

    /// A path that opens the node's network namespace.
    pub fn network_path(&self) -> String {
        self.place.network.namespace.path()
    }

    /// How many bytes a device of the node has sent.
    pub fn bytes_sent(&self, device: &str) -> u64 {
        let table =
            self.inside(|| fs::read_to_string("/proc/thread-self/net/dev")).expect("read the devices' counters");
        let counters = table.lines().find_map(|line| line.trim().strip_prefix(device)?.strip_prefix(':'));
        counters.and_then(|counters| counters.split_whitespace().nth(8)?.parse().ok()).expect("a device of that name")
    }

    /// Silently drops new TCP connections from other nodes, except to `ports`.
    pub fn allow_only_ports(&self, ports: RangeInclusive<u16>) {
        self.nft(&format!(
            "table inet firewall {{
                 chain input {{
                     type filter hook input priority 0
                     iifname eth0 tcp flags & (syn | ack) == syn tcp dport != {}-{} drop
                 }}
             }}",
            ports.start(),
            ports.end()
        ));
    }

    /// Has the bridge drop `percent` of the packets to and from this node, at random. Neither end is told.
    pub fn lose(&self, percent: u8) {
        let port = self.place.network.port;
        let mut script = format!(
            "add chain bridge faults port{port} {{ type filter hook forward priority 0; }}
             flush chain bridge faults port{port}\n"
        );
        let chance = if percent < 100 { format!("numgen random mod 100 < {percent}") } else { String::new() };
        for side in ["iifname", "oifname"].into_iter().filter(|_| percent > 0) {
            script += &format!("add rule bridge faults port{port} {side} port{port} {chance} drop\n");
        }
        self.switch.nft(&script);
    }

    /// Drops every packet to and from this node.
    pub fn cut(&self) {
        self.lose(100);
    }

    /// Ends a cut or a loss.
    pub fn heal(&self) {
        self.lose(0);
    }

    /// Gives the node its own text for a file that exists, such as /etc/hosts.
    pub fn replace_file(&self, path: &str, text: &str) {
        self.inside(|| mounts::replace_file(path, text));
    }

    /// Lets the node's ranks reach `directory` even if it lies in a closed one, such as root's home. The node then
    /// sees nothing else of the closed directory.
    pub fn reveal(&self, directory: &Path) {
        self.inside(|| mounts::reveal(directory));
    }

    /// Takes all the room that is left in /dev/shm, until [`wipe_shm`](Self::wipe_shm).
    pub fn fill_shm(&self) {
        self.inside(mounts::fill_shm);
    }

    /// Removes everything in /dev/shm, as systemd's `RemoveIPC` does, and returns how many names that was.
    pub fn wipe_shm(&self) -> usize {
        self.inside(|| {
            let paths = fs::read_dir("/dev/shm").expect("list /dev/shm").flatten().map(|entry| entry.path());
            paths.filter(|path| fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).is_ok()).count()
        })
    }

    /// The names that ranks have left in /dev/shm.
    pub fn shm_names(&self) -> Vec<String> {
        self.inside(|| {
            let entries = fs::read_dir("/dev/shm").into_iter().flatten().flatten();
            let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
            names.filter(|name| name != mounts::FILLER).collect()
        })
    }

    /// The bytes in use in /dev/shm, those of files without a name included.
    pub fn shm_used(&self) -> u64 {
        let usage = self.inside(|| nix::sys::statvfs::statvfs("/dev/shm")).expect("measure /dev/shm");
        (usage.blocks() - usage.blocks_free()) * usage.fragment_size()
    }
}
