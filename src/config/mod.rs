//! An endpoint's settings.

mod environment;
mod interfaces;
pub(crate) mod text;
mod tls_files;

use std::{fmt, net::IpAddr, ops::RangeInclusive, path::PathBuf, time::Duration};

pub(crate) use environment::start_logging;
pub(crate) use interfaces::InterfaceFilter;
pub(crate) use text::trimmed;
pub(crate) use tls_files::TlsFiles;

use crate::{Error, Result, Transport, address::Secret};

/// An endpoint's settings. The defaults suit most programs.
///
/// Each setting has a `NEARWIRE_*` variable. [`Config::from_env`] reads those, and [`Config::new`] does not.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) name: Option<String>,
    /// A bit for each [`Transport`].
    pub(crate) transports: u8,
    pub(crate) listens: bool,
    pub(crate) interfaces: Vec<String>,
    pub(crate) advertised: Vec<String>,
    pub(crate) devices: Vec<String>,
    pub(crate) traffic_class: Option<u8>,
    pub(crate) service_level: u8,
    pub(crate) ports: Option<RangeInclusive<u16>>,
    pub(crate) key: Option<Key>,
    pub(crate) shm_dir: Option<PathBuf>,
    pub(crate) budget: usize,
    pub(crate) envelopes: usize,
    pub(crate) recv_limit: usize,
    pub(crate) pool_limit: usize,
    pub(crate) timeout: Duration,
    pub(crate) resume: Duration,
    pub(crate) checksum: bool,
    pub(crate) cross_memory: bool,
    pub(crate) encrypt: Option<bool>,
    pub(crate) tls: TlsFiles,
    /// The secret of the endpoint's address, if it is not to be a random one.
    pub(crate) secret: Option<Key<Secret>>,
    /// The port of the job's root, which a rank's endpoint leaves free.
    pub(crate) reserved_port: Option<u16>,
    /// For an endpoint on which a job meets, the root's addresses as far as they are known. The user has named the root,
    /// so it may be on a network that `interfaces` leaves out.
    pub(crate) root: Option<Vec<IpAddr>>,
}

#[derive(Clone)]
pub(crate) struct Key<T = Vec<u8>>(pub T);

impl<T> fmt::Debug for Key<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// Longer than any job, and short enough that no deadline overflows.
pub(crate) const LONGEST_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 86_400);

impl Default for Config {
    fn default() -> Self {
        Self {
            name: None,
            transports: Transport::ALL.iter().map(|transport| transport.bit()).sum(),
            listens: true,
            interfaces: Vec::new(),
            advertised: Vec::new(),
            devices: Vec::new(),
            traffic_class: None,
            service_level: 0,
            ports: None,
            key: None,
            shm_dir: Some("/dev/shm".into()),
            budget: 64 << 20,
            envelopes: 1_000_000,
            recv_limit: usize::MAX,
            pool_limit: 1 << 30,
            timeout: Duration::from_secs(60),
            resume: Duration::ZERO,
            checksum: false,
            cross_memory: true,
            encrypt: None,
            tls: TlsFiles::default(),
            secret: None,
            reserved_port: None,
            root: None,
        }
    }
}

impl Config {
    /// The defaults, whatever the environment says.
    pub fn new() -> Self {
        Self::default()
    }

    /// What peers call this endpoint in their errors and logs. By default, the program's name. `NEARWIRE_NAME`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Allows only these transports, so that a fallback to another is an error. `NEARWIRE_ROUTES`.
    pub fn routes(self, transports: impl IntoIterator<Item = Transport>) -> Self {
        Self { transports: transports.into_iter().fold(0, |bits, transport| bits | transport.bit()), ..self }
    }

    /// Whether peers can connect to this endpoint, as they can by default. When off, it opens no socket for them and
    /// only dials. Its links carry everything both ways, on every route. Its [address](crate::Endpoint::address) still
    /// names it to a peer that it has dialled, and any other is [refused](crate::ErrorKind::Refused) at once.
    /// `NEARWIRE_LISTEN`.
    pub fn listen(self, on: bool) -> Self {
        Self { listens: on, ..self }
    }

    /// Listens and dials on these interfaces alone, and puts only them in the address. Each is a name, a pattern such as
    /// `eth*`, an IP address or a subnet. A `^` leaves out its item and all after it. Items that this node lacks are
    /// passed over. By default, all. `NEARWIRE_INTERFACES`.
    pub fn interfaces(self, interfaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { interfaces: interfaces.into_iter().map(Into::into).collect(), ..self }
    }

    /// Puts these in the address in place of the interfaces' own, for an endpoint that peers reach through NAT or a
    /// published port. Each is a host, or `host:port` if the port differs too. For a [range](Self::ports) of ports, give
    /// the first of the published range. `NEARWIRE_ADVERTISE`.
    pub fn advertise(self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { advertised: hosts.into_iter().map(Into::into).collect(), ..self }
    }

    /// Keeps to this RDMA device, such as `mlx5_0`, or to a list such as `mlx5_0,mlx5_1`. By default, any may be used.
    /// `NEARWIRE_RDMA_DEVICE`.
    pub fn rdma_device(self, name: impl Into<String>) -> Self {
        Self { devices: text::list(&name.into()).map(String::from).collect(), ..self }
    }

    /// Marks this endpoint's RDMA packets with the class that the site keeps lossless. On RoCE it is the whole byte: four times
    /// the DSCP value, plus the ECN bits. By default, the port's own. `NEARWIRE_RDMA_TRAFFIC_CLASS`.
    pub fn rdma_traffic_class(self, class: u8) -> Self {
        Self { traffic_class: Some(class), ..self }
    }

    /// Sends RDMA packets at this service level, from 0 to 15. By default, 0. `NEARWIRE_RDMA_SERVICE_LEVEL`.
    pub fn rdma_service_level(self, level: u8) -> Self {
        Self { service_level: level, ..self }
    }

    /// Listens on this TCP port, for peers that [connect by `host:port`](crate::Endpoint::connect_to). With 0 the system
    /// picks one, which [`Address::port`](crate::Address::port) gives. `NEARWIRE_PORT`.
    pub fn port(self, port: u16) -> Self {
        self.ports(port..=port)
    }

    /// Listens on a free port of this range, as a firewall may require. `NEARWIRE_PORT`.
    pub fn ports(self, ports: RangeInclusive<u16>) -> Self {
        Self { ports: Some(ports), ..self }
    }

    /// The job key, which both sides of a connection by `host:port` must have. Make it long and random. Without one,
    /// such a connection works only for the same user on the same node. `NEARWIRE_KEY`.
    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(Key(key.into())), ..self }
    }

    /// The directory for shared memory, /dev/shm by default. `None` goes straight to a memfd. `NEARWIRE_SHM_DIR`.
    pub fn shm_dir(self, directory: Option<PathBuf>) -> Self {
        Self { shm_dir: directory, ..self }
    }

    /// The most bytes that payloads may take while they wait for a receive, 64 MiB by default. Past it, payloads
    /// stay with their senders. `NEARWIRE_BUDGET`.
    pub fn budget(self, bytes: usize) -> Self {
        Self { budget: bytes, ..self }
    }

    /// How many messages may wait for a receive before their senders must wait too, a million by default. Each peer
    /// may have up to 1,024 more on their way. `NEARWIRE_ENVELOPES`.
    pub fn envelopes(self, count: usize) -> Self {
        Self { envelopes: count, ..self }
    }

    /// The longest message for which a receive allocates, and the longest call or reply. A longer one fails with
    /// [`TooLarge`](crate::ErrorKind::TooLarge), as does its send if that still waits. By default only the cgroup's
    /// memory limit applies. `NEARWIRE_RECV_LIMIT`.
    pub fn recv_limit(self, bytes: usize) -> Self {
        Self { recv_limit: bytes, ..self }
    }

    /// The most memory that the pool of [shared buffers](crate::Endpoint::take_buffer) takes, 1 GiB by default. A buffer
    /// counts in whole pages. `NEARWIRE_POOL_LIMIT`.
    pub fn pool_limit(self, bytes: usize) -> Self {
        Self { pool_limit: bytes, ..self }
    }

    /// How long a peer's node may be out of reach, when connecting or later, and how long closing waits. 60 s by
    /// default. A peer that is only busy or stopped never times out. `NEARWIRE_TIMEOUT`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(LONGEST_TIMEOUT), ..self }
    }

    /// Makes a TCP link again if it is reset or its dialler changes its address, for up to this long. Nothing is lost,
    /// repeated or reordered. It is enough for one side to ask. By default this is zero, which is off. `NEARWIRE_RESUME`.
    pub fn resume(self, within: Duration) -> Self {
        Self { resume: within.min(LONGEST_TIMEOUT), ..self }
    }

    /// Checks every message with a CRC, from the sender's buffer on. A link has checksums if either side asks for
    /// them. `NEARWIRE_CHECKSUM`.
    pub fn checksum(self, on: bool) -> Self {
        Self { checksum: on, ..self }
    }

    /// Whether local peers may read large messages from each other's memory, as they do by default. When off,
    /// `process_vm_readv` is never called, by this process or on it. `NEARWIRE_CROSS_MEMORY`.
    pub fn cross_memory(self, on: bool) -> Self {
        Self { cross_memory: on, ..self }
    }

    /// Encrypts all that crosses a network with TLS 1.3, and needs no certificate for that. Each peer there must do so
    /// too. Shared memory stays as it is, and RDMA is not used. It needs the cargo feature `tls`. `NEARWIRE_ENCRYPT`.
    pub fn encrypt(self, on: bool) -> Self {
        Self { encrypt: Some(on), ..self }
    }

    /// The PEM file with this endpoint's certificate, and those of any intermediate authorities. With it and an
    /// [authority](Self::tls_ca), the endpoint [encrypts](Self::encrypt), and every peer must prove a
    /// [name](crate::Peer::certified_name). No [job key](Self::key) is needed then. `NEARWIRE_TLS_CERT`.
    pub fn tls_cert(self, path: impl Into<PathBuf>) -> Self {
        Self { tls: TlsFiles { cert: Some(path.into()), ..self.tls }, ..self }
    }

    /// The PEM file with the [certificate's](Self::tls_cert) private key. By default, the certificate's own file.
    /// `NEARWIRE_TLS_KEY`.
    pub fn tls_key(self, path: impl Into<PathBuf>) -> Self {
        Self { tls: TlsFiles { key: Some(path.into()), ..self.tls }, ..self }
    }

    /// The PEM file with the authorities that may issue peers' certificates. `NEARWIRE_TLS_CA`.
    pub fn tls_ca(self, path: impl Into<PathBuf>) -> Self {
        Self { tls: TlsFiles { ca: Some(path.into()), ..self.tls }, ..self }
    }

    /// The PEM file with the lists of the certificates that the [authorities](Self::tls_ca) have revoked. Like the other
    /// three files, it is read again for a new connection if it has changed. `NEARWIRE_TLS_CRL`.
    pub fn tls_crl(self, path: impl Into<PathBuf>) -> Self {
        Self { tls: TlsFiles { crl: Some(path.into()), ..self.tls }, ..self }
    }

    pub(crate) fn encrypts(&self) -> bool {
        self.encrypt == Some(true) || self.tls.is_any_set()
    }

    pub(crate) fn validate(&self) -> Result<()> {
        InterfaceFilter::parse(&self.interfaces)?;
        let faults = [
            (self.transports == 0, "routes: give at least one of shm, rdma and tcp"),
            (self.ports.as_ref().is_some_and(RangeInclusive::is_empty), "port: a range goes from low to high"),
            // A range only limits the choice, and may be set for a whole cluster.
            (
                !self.listens && self.ports.as_ref().is_some_and(|ports| ports.len() == 1),
                "port: NEARWIRE_PORT names one, and NEARWIRE_LISTEN is off",
            ),
            (self.key.as_ref().is_some_and(|key| key.0.is_empty()), "key: it must not be empty"),
            (self.service_level > 15, "rdma_service_level: it must be from 0 to 15"),
            (self.envelopes == 0, "envelopes: it must be at least 1"),
            (self.timeout.is_zero(), "timeout: it must be more than 0"),
            (self.tls.has_contents(), "tls: each NEARWIRE_TLS_ setting takes the path of a file, and not its contents"),
            (
                self.encrypt == Some(false) && self.tls.is_any_set(),
                "encrypt: NEARWIRE_ENCRYPT is off, and a NEARWIRE_TLS_ setting asks for it",
            ),
            (
                self.encrypts() && self.transports == Transport::Rdma.bit(),
                "routes: NEARWIRE_ROUTES allows only RDMA, which cannot be encrypted",
            ),
        ];
        match faults.iter().find(|(is_wrong, _)| *is_wrong) {
            Some((_, fault)) => Err(Error::invalid(format!("bad setting {fault}"))),
            None => Ok(()),
        }
    }
}
