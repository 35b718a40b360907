//! What set-up needs of the card: the addresses on offer, and a connection that is not yet proved.

use std::{sync::Arc, time::Duration};

use super::{
    VerbsLink,
    card::{Card, RECEIVE},
    connection::Connection,
    packet::Loan,
    path::Door,
};
use crate::{
    Error,
    log::printable,
    sys::Socket,
    sys::verbs::{Device, Path, abi, locked_memory_limit},
};

/// More addresses than this are not offered.
const MAX_DOORS: usize = 32;
/// Packet sequence numbers and queue pair numbers have 24 bits.
const LOW_24: u32 = 0xff_ffff;

/// An address of this node, and how to use it.
#[derive(Clone)]
pub struct Local {
    pub door: Door,
    pub device: Arc<Device>,
    pub port: u8,
    gid_index: u8,
    partition_index: u16,
    max_message: usize,
}

impl std::fmt::Display for Local {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{} ({})", self.device.name, self.port, self.door)
    }
}

/// Why this node has no address to offer.
#[derive(Clone)]
pub struct Lack {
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
pub fn survey(wanted: Option<&str>) -> Result<Vec<Local>, Lack> {
    let lack = |why| Lack { why, has_devices: wanted.is_some() };
    let (mut locals, mut reasons) = (Vec::new(), Vec::new());
    for (name, device) in
        Device::all().map_err(lack)?.into_iter().filter(|(name, _)| wanted.is_none_or(|wanted| wanted == name))
    {
        let ports = device.and_then(|device| {
            Card::most_receives(&device.attributes)?;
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
            let doors = port.gids.iter().flat_map(|gid| port.partitions.iter().map(move |partition| (gid, partition)));
            locals.extend(doors.map(|(&(gid_index, gid), &(partition_index, partition))| Local {
                door: Door {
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
            }));
        }
    }
    locals.sort_by_key(|local| local.door.lid == 0 && local.door.gid.is_unicast_link_local());
    locals.truncate(MAX_DOORS);
    match (locals.is_empty(), reasons.is_empty()) {
        (false, _) => Ok(locals),
        (true, false) => Err(Lack { why: reasons.join("; "), has_devices: true }),
        (true, true) => Err(lack("no RDMA device; load its driver, and in a container pass in /dev/infiniband".into())),
    }
}

/// What one end tells the other of its queue pair.
#[derive(Clone, Copy)]
pub struct QueueTerms {
    queue_pair: u32,
    sequence: u32,
    credits: u8,
    reads: u8,
    /// Where the landmark is. Its length is that of the longest loan that this end makes or takes.
    landmark: Loan,
}

impl QueueTerms {
    pub fn encode(&self) -> Vec<u8> {
        let words = [self.queue_pair, self.sequence].map(u32::to_le_bytes);
        [words.as_flattened(), &[self.credits, self.reads], &self.landmark.encode()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<QueueTerms> {
        let (queue_pair, bytes) = bytes.split_first_chunk()?;
        let (sequence, bytes) = bytes.split_first_chunk()?;
        let (&[credits, reads], landmark) = bytes.split_first_chunk()?;
        let [queue_pair, sequence] = [queue_pair, sequence].map(|word| u32::from_le_bytes(*word) & LOW_24);
        let landmark = Loan::decode(*landmark.first_chunk()?);
        (landmark.len > 0 && reads > 0).then_some(QueueTerms { queue_pair, sequence, credits, reads, landmark })
    }
}

/// A connection between its creation and its proof.
pub struct Trial {
    wire: Connection,
    local: Local,
    pub terms: QueueTerms,
}

impl Trial {
    pub fn new(card: &Arc<Card>, local: &Local) -> Result<Trial, String> {
        let wire = Connection::new(card)?;
        // Three loans in each direction then take under half of the limit.
        let chunk = (locked_memory_limit() / 16).clamp(64 << 10, 2 << 20).min(local.max_message);
        let (address, key) = (card.landmark.at(0) as u64, card.landmark.registration.remote_key);
        let terms = QueueTerms {
            queue_pair: wire.pair().number,
            sequence: getrandom::u32().map_err(|error| error.to_string())? & LOW_24,
            credits: wire.window.size() as u8,
            reads: wire.pair().reads_served(),
            landmark: Loan { address, key, len: chunk as u32 },
        };
        Ok(Trial { wire, local: local.clone(), terms })
    }

    pub fn connect(&mut self, far: &Door, theirs: &QueueTerms, patience: Duration) -> Result<(), String> {
        let Local { door: near, port, gid_index, partition_index, .. } = self.local;
        let path = Path {
            port,
            partition_index,
            lid: far.lid,
            global: (near.needs_route_header || far.needs_route_header).then_some((gid_index, far.gid)),
            mtu: near.mtu.min(far.mtu).into(),
            queue_pair: theirs.queue_pair,
            send_sequence: self.terms.sequence,
            receive_sequence: theirs.sequence,
            reads: theirs.reads,
            patience,
        };
        self.terms.landmark.len = self.terms.landmark.len.min(theirs.landmark.len);
        self.wire.connect(&path, theirs.credits).map_err(|error| format!("the queue pair cannot connect: {error}"))
    }

    /// Starts the round trip, which needs the other end to be connected.
    pub fn probe(&mut self, theirs: &QueueTerms) {
        self.wire.probe(theirs.landmark.address, theirs.landmark.key);
    }

    /// Whether the round trip is over. Its completion stays in the mailbox, for the link to book.
    pub fn is_proved(&self) -> Result<bool, String> {
        if let Some(why) = &self.wire.fault {
            return Err(why.clone());
        }
        let card = &self.wire.card;
        let mut state = card.lock();
        card.reap(&mut state);
        let mailbox = state.mailbox(self.terms.queue_pair);
        match mailbox.completions.iter().find(|done| done.wr_id & RECEIVE == 0) {
            Some(done) if done.status != abi::WC_SUCCESS => Err(card.device().library.status_in_words(done.status)),
            done => Ok(done.is_some()),
        }
    }

    pub fn into_link(self, control: Arc<Socket>) -> VerbsLink {
        VerbsLink::new(self.wire, self.terms.landmark.len as usize, control)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::recordings::{assert_recorded, with_later_field};

    #[test]
    fn the_recorded_terms_hold_with_later_fields() {
        let terms = QueueTerms::decode(&with_later_field("rdma.terms")).unwrap();
        assert_eq!((terms.queue_pair, terms.sequence, terms.credits, terms.reads), (0x111, 0xab_cdef, 32, 16));
        assert_recorded("rdma.loan", &terms.landmark.encode());
        assert_recorded("rdma.terms", &terms.encode());
    }
}
