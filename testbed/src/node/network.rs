//! Network namespaces, set up with `ip` and `nft`.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::process::{Command, Stdio};

use nix::sched::CloneFlags;

use super::namespace::{Namespace, scratch_thread};

/// The addresses that a node has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ip {
    /// 10.77.0.N on `eth0`.
    V4,
    /// fd77::N on `eth0`, and no IPv4 at all.
    V6Only,
    /// 169.254.77.N on `eth0`.
    V4LinkLocal,
    /// fe80::N on `eth0`.
    V6LinkLocal,
    /// No `eth0`, like `docker run --network none`.
    LoopbackOnly,
    /// No `eth0`, and `lo` is down, like `unshare --net`.
    LoopbackDown,
}

impl Ip {
    fn address(self, port: u8) -> Option<IpAddr> {
        match self {
            Self::V4 => Some(Ipv4Addr::new(10, 77, 0, port).into()),
            Self::V4LinkLocal => Some(Ipv4Addr::new(169, 254, 77, port).into()),
            Self::V6Only => Some(Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, port.into()).into()),
            Self::V6LinkLocal => Some(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, port.into()).into()),
            Self::LoopbackOnly | Self::LoopbackDown => None,
        }
    }
}

#[derive(Clone)]
pub(super) struct Network {
    pub(super) namespace: Namespace,
    /// Its port on the bridge.
    pub(super) port: u8,
    pub(super) address: Option<IpAddr>,
}

impl Network {
    fn create(port: u8, address: Option<IpAddr>) -> Result<Self, String> {
        let namespace = scratch_thread(|| Namespace::create(CloneFlags::CLONE_NEWNET, "net"));
        Ok(Self { namespace: namespace.map_err(|errno| format!("cannot make a namespace: {errno}"))?, port, address })
    }

    pub(super) fn switch() -> Result<Self, String> {
        let switch = Self::create(0, None)?;
        switch
            .run("ip", "link add br0 type bridge mcast_snooping 0\nlink set br0 addrgenmode none\nlink set br0 up")?;
        switch.run("nft", "add table bridge faults")?;
        Ok(switch)
    }

    /// A new network, plugged into `port` of this switch unless `ip` says that it has no `eth0`.
    pub(super) fn plug(&self, port: u8, ip: Ip) -> Self {
        let network = Self::create(port, ip.address(port)).unwrap_or_else(|why| panic!("{why}"));
        if ip != Ip::LoopbackDown {
            network.ip("link set lo up");
        }
        let Some(address) = network.address else { return network };
        // Each `eth0` has an index of its own, as on real hosts: a link-local scope means nothing to another node.
        self.ip(&format!(
            "link add port{port} index {} type veth peer name eth0 index {} netns {}
             link set port{port} addrgenmode none
             link set port{port} master br0 up",
            2000 + u32::from(port),
            1000 + u32::from(port),
            network.namespace.path()
        ));
        let prefix = if address.is_ipv4() { "24" } else { "64 nodad" };
        network
            .ip(&format!("link set eth0 addrgenmode none\naddress add {address}/{prefix} dev eth0\nlink set eth0 up"));
        if ip == Ip::V6Only {
            network.ip("address del 127.0.0.1/8 dev lo");
        }
        // The kernel notices a carrier a little later. Until then the bridge drops the port's packets.
        self.await_carrier(&format!("port{port}"));
        network.await_carrier("eth0");
        network
    }

    pub(super) fn await_carrier(&self, interface: &str) {
        crate::eventually("a carrier", || self.ip(&format!("link show {interface}")).contains("state UP"));
    }

    pub(super) fn ip(&self, commands: &str) -> String {
        self.run("ip", commands).unwrap_or_else(|why| panic!("{why}"))
    }

    pub(super) fn tc(&self, commands: &str) -> String {
        self.run("tc", commands).unwrap_or_else(|why| panic!("{why}"))
    }

    pub(super) fn nft(&self, commands: &str) -> String {
        self.run("nft", commands).unwrap_or_else(|why| panic!("{why}"))
    }

    fn run(&self, tool: &str, script: &str) -> Result<String, String> {
        let output = scratch_thread(|| {
            self.namespace.enter()?;
            let mut command = Command::new(tool);
            command.args([if tool == "nft" { "-f" } else { "-batch" }, "-"]);
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            writeln!(child.stdin.take().expect("a pipe"), "{script}")?;
            child.wait_with_output()
        });
        let output = output.map_err(|error| format!("cannot run {tool} (install iproute2 and nftables): {error}"))?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(format!("{tool} refused {script:?}: {}", String::from_utf8_lossy(&output.stderr))),
        }
    }
}
