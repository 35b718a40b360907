//! A connection between its creation and its proof.

use std::{io, sync::Arc, time::Duration};

use super::{
    VerbsLink,
    connection::Connection,
    nic::Nic,
    packet::RemoteBuffer,
    path::PortAddress,
    rails::{Rail, Rails},
    survey::LocalPort,
};
use crate::{
    Config,
    sys::Socket,
    sys::verbs::{Path, abi, locked_memory_limit},
};

/// Packet sequence numbers and queue pair numbers have 24 bits.
const LOW_24: u32 = 0xff_ffff;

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

pub struct PendingConnection {
    pub(super) connection: Connection,
    pub local: LocalPort,
    pub info: QueuePairInfo,
    far_page: Option<RemoteBuffer>,
    /// The identifier of the probe's last request.
    probe: u64,
}

impl PendingConnection {
    pub fn new(nic: &Arc<Nic>, local: &LocalPort, rail: Rail) -> Result<PendingConnection, String> {
        let connection = Connection::new(nic, rail)?;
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
        Ok(PendingConnection { connection, local: local.clone(), info, far_page: None, probe: 0 })
    }

    /// After a time-out, which means that the next hop has not answered, it may be called again.
    pub fn connect(
        &mut self,
        far: &PortAddress,
        theirs: &QueuePairInfo,
        config: &Config,
        timeout: Duration,
    ) -> io::Result<()> {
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
        self.connection.connect(&path, theirs.credits)
    }

    /// Starts the round trip, which needs the other end to be connected.
    pub fn probe(&mut self, theirs: &QueuePairInfo) {
        self.probe = self.connection.probe(theirs.probe_page.address, theirs.probe_page.key);
    }

    /// `None` until the round trip is over. Its completions stay in the mailbox, for the link to retire.
    pub fn outcome_of_probe(&self) -> Option<Result<(), String>> {
        if let Some(why) = &self.connection.fault {
            return Some(Err(why.clone()));
        }
        let nic = &self.connection.nic;
        let mut state = nic.lock();
        nic.reap(&mut state);
        let is_last = |done: &&abi::Wc| done.wr_id == self.probe || done.status != abi::WC_SUCCESS;
        let done = state.mailbox(self.info.queue_pair).completions.iter().find(is_last)?;
        Some(if done.status == abi::WC_SUCCESS {
            Ok(())
        } else {
            Err(nic.device().library.status_in_words(done.status))
        })
    }

    pub fn into_link(self, second: Option<PendingConnection>, control: Arc<Socket>) -> VerbsLink {
        let nics = [Some(self.info.probe_page), self.far_page].map(|it| it.map_or((0, 0), |it| (it.key, it.address)));
        let chunk = self.info.probe_page.len.min(second.as_ref().map_or(u32::MAX, |it| it.info.probe_page.len));
        VerbsLink::new(Rails::new(self.connection, second.map(|it| it.connection)), chunk as usize, nics, control)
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
