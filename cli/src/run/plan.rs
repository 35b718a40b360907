//! What each rank is told about its job, and where it runs.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use nix::sched::CpuSet;
use socket2::{Domain, Socket, Type};

use super::Options;
use crate::{cpus, key};
use nearwire::internals::settings;

pub struct Plan {
    /// The ranks on this node.
    pub ranks: Range<u32>,
    size: u32,
    pub node: u32,
    pub nodes: u32,
    pub root: String,
    pub key: String,
    /// The CPUs of each rank on this node; empty when they are not bound.
    bindings: Vec<CpuSet>,
    /// Whether they are bound, and no two share a CPU.
    pub are_apart: bool,
    _reserved_port: Option<Socket>,
}

impl Plan {
    pub fn new(options: &Options) -> Result<Self> {
        let (nodes, node) = (u32::from(options.nodes.unwrap_or(1)), u32::from(options.node.unwrap_or(0)));
        ensure!(node < nodes, "--node-index is {node}, but with --nodes {nodes} it takes 0 to {}", nodes - 1);

        let inherited_root = || options.nodes.and(settings::variable("NEARWIRE_ROOT"));
        let (root, reserved_port) = match options.root.clone().or_else(inherited_root) {
            Some(root) => (checked_root(&root)?, None),
            None => {
                ensure!(nodes == 1, "a job across nodes needs --root HOST:PORT, an address of node 0 and a free port");
                let (socket, port) = reserve_port().context("cannot find a free port for rank 0; give --root")?;
                (format!("127.0.0.1:{port}"), Some(socket))
            }
        };
        let key = match key::from_env() {
            Some(key) => key,
            None => {
                ensure!(nodes == 1, "a job across nodes needs the same secret in {} on every node", key::VARIABLE);
                key::generate()?
            }
        };
        let (bindings, are_apart) = bindings(options)?;
        Ok(Self {
            ranks: node * options.ranks..(node + 1) * options.ranks,
            size: nodes * options.ranks,
            node,
            nodes,
            root,
            key,
            bindings,
            are_apart,
            _reserved_port: reserved_port,
        })
    }

    pub fn environment(&self, rank: u32) -> [(&'static str, String); 5] {
        [
            ("NEARWIRE_RANK", rank.to_string()),
            ("NEARWIRE_LOCAL_RANK", (rank - self.ranks.start).to_string()),
            ("NEARWIRE_SIZE", self.size.to_string()),
            ("NEARWIRE_ROOT", self.root.clone()),
            (key::VARIABLE, self.key.clone()),
        ]
    }

    pub fn binding(&self, rank: u32) -> Option<CpuSet> {
        self.bindings.get((rank - self.ranks.start) as usize).copied()
    }
}

fn checked_root(root: &str) -> Result<String> {
    let root = root.trim();
    let valid =
        root.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && matches!(port.parse(), Ok(1u16..)));
    ensure!(valid, "the root is {root:?}, but --root and NEARWIRE_ROOT take HOST:PORT, such as node0:7400");
    Ok(root.to_owned())
}

/// Binds a port without listening. The kernel then hands it to nobody else, yet rank 0 can ask for it by number.
fn reserve_port() -> Result<(Socket, u16)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into())?;
    socket.set_reuse_address(true)?;
    let port = socket.local_addr()?.as_socket().context("the socket has no port")?.port();
    Ok((socket, port))
}

fn bindings(options: &Options) -> Result<(Vec<CpuSet>, bool)> {
    let Some(each) = options.cpus_per_rank.map(usize::from).or(options.bind.then_some(1)) else {
        return Ok((Vec::new(), false));
    };
    let (allowed, ranks) = (cpus::allowed()?, options.ranks as usize);
    let are_apart = ranks * each <= allowed.len();
    if !are_apart {
        complain!("nearwire run: the ranks want {} CPUs and may use {}, so they share", ranks * each, allowed.len());
    }
    Ok(((0..ranks).map(|index| cpus::share(&allowed, index, each)).collect::<Result<_>>()?, are_apart))
}
