//! What set-up needs of the NIC: the addresses on offer, and a connection that is not yet proved.

use std::{sync::Arc, time::Duration};

use super::{
    VerbsLink,
    connection::Connection,
    nic::{Nic, RECEIVE},
    packet::RemoteBuffer,
    path::PortAddress,
};
use crate::{
    Config, Error,
    log::printable,
    sys::Socket,
    sys::verbs::{Device, Path, abi, locked_memory_limit},
};

/// More addresses than this are not offered.
const MAX_ADDRESSES: usize = 32;
/// Packet sequence numbers and queue pair numbers have 24 bits.
const LOW_24: u32 = 0xff_ffff;

/// An address of this node, and how to use it.
#[derive(Clone)]
pub struct LocalPort {
    pub address: PortAddress,
    pub device: Arc<Device>,
    pub port: u8,
    gid_index: u8,
    partition_index: u16,
    max_message: usize,
    traffic_class: u8,
}

impl LocalPort {
    pub fn traffic_class(&self, config: &Config) -> u8 {
        config.traffic_class.unwrap_or(self.traffic_class)
    }
}

impl std::fmt::Display for LocalPort {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{} ({})", self.device.name, self.port, self.address)
    }
}

/// Why this node has no address to offer.
#[derive(Clone)]
pub struct Unavailable {
    pub why: String,
    /// Whether a user would expect RDMA to work here.
    pub has_devices: bool,
}

/// Fails, with the names that exist, if there are devices and `wanted` is not one. A node with none just falls back.
pub fn check_device_name(wanted: &str) -> crate::Result<()> {
    let names: Vec<_> = Device::all().unwrap_or_default().into_iter().map(|(name, _)| name).collect();
    if names.is_empty() || names.iter().any(|name| name == wanted) {
        return Ok(());
    }
    let (wanted, names) = (printable(wanted), names.join(", "));
    Err(Error::invalid(format!("NEARWIRE_RDMA_DEVICE cannot be \"{wanted}\": this node's RDMA devices are {names}")))
}

/// The addresses of the active ports, of one device or of all.
pub fn survey(wanted: Option<&str>) -> Result<Vec<LocalPort>, Unavailable> {
    let unavailable = |why| Unavailable { why, has_devices: wanted.is_some() };
    let (mut locals, mut reasons) = (Vec::new(), Vec::new());
    for (name, device) in
        Device::all().map_err(unavailable)?.into_iter().filter(|(name, _)| wanted.is_none_or(|wanted| wanted == name))
    {
        let ports = device.and_then(|device| {
            Nic::most_receives(&device.attributes)?;
            Ok((device.ports().map_err(|error| error.to_string())?, device))
        });
        let Ok((ports, device)) = ports.inspect_err(|why| reasons.push(format!("{name}: {why}"))) else { continue };
        for port in ports {
            if !port.active {
                let cure = if port.ethernet { "bring its interface up" } else { "check the cable and subnet manager" };
                reasons.push(format!("port {} of {name} is down; {cure}", port.number));
                continue;
            } else if port.gids.is_empty() {
                reasons.push(format!("port {} of {name} has no RoCE v2 GID; give it an IP address", port.number));
            }
            let addresses =
                port.gids.iter().flat_map(|gid| port.partitions.iter().map(move |partition| (gid, partition)));
            locals.extend(addresses.map(|(&(gid_index, gid), &(partition_index, partition))| LocalPort {
                address: PortAddress {
                    gid,
                    lid: if port.ethernet { 0 } else { port.lid },
                    mtu: port.mtu as u16,
                    gigabits: port.gigabits as u16,
                    needs_route_header: port.needs_route_header,
                    partition,
                },
                device: device.clone(),
                port: port.number,
                gid_index,
                partition_index,
                max_message: port.max_message,
                traffic_class: port.traffic_class,
            }));
        }
    }
    locals.sort_by_key(|local| local.address.lid == 0 && local.address.gid.is_unicast_link_local());
    locals.truncate(MAX_ADDRESSES);
    match (locals.is_empty(), reasons.is_empty()) {
        (false, _) => Ok(locals),
        (true, false) => Err(Unavailable { why: reasons.join("; "), has_devices: true }),
        (true, true) => {
            Err(unavailable("no RDMA device; load its driver, and in a container pass in /dev/infiniband".into()))
        }
    }
}

/// What one end tells the other of its queue pair.
#[derive(Clone, Copy)]
pub struct QueuePairInfo {
    queue_pair: u32,
    sequence: u32,
    credits: u8,
    reads: u8,
    /// Where the probe page is. Its length is that of the longest chunk that this end advertises or reads.
    probe_page: RemoteBuffer,
}

impl QueuePairInfo {
    pub fn encode(&self) -> Vec<u8> {
        let words = [self.queue_pair, self.sequence].map(u32::to_le_bytes);
        [words.as_flattened(), &[self.credits, self.reads], &self.probe_page.encode()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<QueuePairInfo> {
        let (queue_pair, bytes) = bytes.split_first_chunk()?;
        let (sequence, bytes) = bytes.split_first_chunk()?;
        let (&[credits, reads], probe_page) = bytes.split_first_chunk()?;
        let [queue_pair, sequence] = [queue_pair, sequence].map(|word| u32::from_le_bytes(*word) & LOW_24);
        let probe_page = RemoteBuffer::decode(*probe_page.first_chunk()?);
        (probe_page.len > 0 && reads > 0).then_some(QueuePairInfo { queue_pair, sequence, credits, reads, probe_page })
    }
}

/// A connection between its creation and its proof.
pub struct PendingConnection {
    connection: Connection,
    local: LocalPort,
    pub info: QueuePairInfo,
    far_page: Option<RemoteBuffer>,
}

impl PendingConnection {
    pub fn new(nic: &Arc<Nic>, local: &LocalPort) -> Result<PendingConnection, String> {
        let connection = Connection::new(nic)?;
        // Three chunks in each direction then take under half of the limit.
        let chunk = (locked_memory_limit() / 16).clamp(64 << 10, 2 << 20).min(local.max_message);
        let (address, key) = (nic.probe_page.at(0) as u64, nic.probe_page.registration.remote_key);
        let info = QueuePairInfo {
            queue_pair: connection.pair().number,
            sequence: getrandom::u32().map_err(|error| error.to_string())? & LOW_24,
            credits: connection.window.size() as u8,
            reads: connection.pair().reads_served(),
            probe_page: RemoteBuffer { address, key, len: chunk as u32 },
        };
        Ok(PendingConnection { connection, local: local.clone(), info, far_page: None })
    }

    pub fn connect(
        &mut self,
        far: &PortAddress,
        theirs: &QueuePairInfo,
        config: &Config,
        timeout: Duration,
    ) -> Result<(), String> {
        let LocalPort { address: near, port, gid_index, partition_index, .. } = self.local;
        let path = Path {
            port,
            partition_index,
            lid: far.lid,
            global: (near.needs_route_header || far.needs_route_header).then_some((gid_index, far.gid)),
            mtu: near.mtu.min(far.mtu).into(),
            traffic_class: self.local.traffic_class(config),
            service_level: config.service_level,
            queue_pair: theirs.queue_pair,
            send_sequence: self.info.sequence,
            receive_sequence: theirs.sequence,
            reads: theirs.reads,
            timeout,
        };
        self.info.probe_page.len = self.info.probe_page.len.min(theirs.probe_page.len);
        self.far_page = Some(theirs.probe_page);
        self.connection
            .connect(&path, theirs.credits)
            .map_err(|error| format!("the queue pair cannot connect: {error}"))
    }

    /// Starts the round trip, which needs the other end to be connected.
    pub fn probe(&mut self, theirs: &QueuePairInfo) {
        self.connection.probe(theirs.probe_page.address, theirs.probe_page.key);
    }

    /// Whether the round trip is over. Its completion stays in the mailbox, for the link to retire.
    pub fn is_proved(&self) -> Result<bool, String> {
        if let Some(why) = &self.connection.fault {
            return Err(why.clone());
        }
        let nic = &self.connection.nic;
        let mut state = nic.lock();
        nic.reap(&mut state);
        let mailbox = state.mailbox(self.info.queue_pair);
        match mailbox.completions.iter().find(|done| done.wr_id & RECEIVE == 0) {
            Some(done) if done.status != abi::WC_SUCCESS => Err(nic.device().library.status_in_words(done.status)),
            done => Ok(done.is_some()),
        }
    }

    pub fn into_link(self, control: Arc<Socket>) -> VerbsLink {
        let nics = [Some(self.info.probe_page), self.far_page].map(|it| it.map_or((0, 0), |it| (it.key, it.address)));
        VerbsLink::new(self.connection, self.info.probe_page.len as usize, nics, control)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::recordings::{assert_recorded, with_later_field};

    #[test]
    fn the_recorded_queue_pair_info_holds_with_later_fields() {
        let info = QueuePairInfo::decode(&with_later_field("rdma.terms")).unwrap();
        assert_eq!((info.queue_pair, info.sequence, info.credits, info.reads), (0x111, 0xab_cdef, 32, 16));
        assert_recorded("rdma.loan", &info.probe_page.encode());
        assert_recorded("rdma.terms", &info.encode());
    }
}
