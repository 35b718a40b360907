//! The one way in which a peer ends, whatever the cause.

use std::net::Shutdown;

use crate::{
    Endpoint, Error, ErrorKind, Event,
    connect::{Command, evidence::explain_death, liveness::explain_loss},
    endpoint::close::out_of_reach,
    log::log,
    sys::cgroup::Memory,
    transport::Fault,
};

impl Endpoint {
    /// Ends a peer whose link has failed. Returns true, as that counts as progress.
    #[cold]
    pub(in crate::endpoint) fn lose(&mut self, index: u32, fault: Fault) -> bool {
        self.proto.confirm(&self.links[index].link, index);
        let ending = match fault {
            Fault::Ended(error) => error,
            Fault::Lost(_) if self.has_parted_from(index) => out_of_reach(),
            Fault::Lost(cause) => explain_loss(cause).unwrap_or_else(|| {
                let (slot, (used, limit)) = (&self.links[index], self.proto.reported_memory(index));
                let reported = (limit > 0).then_some(Memory { limit, used });
                explain_death(slot.witness.as_deref(), slot.socket.as_deref(), reported)
            }),
        };
        self.end(index, ending);
        true
    }

    /// `ending` is worded to follow the peer's name.
    pub(in crate::endpoint) fn end(&mut self, index: u32, ending: Error) {
        let peer = self.proto.peer(index);
        if peer.ending().is_none() {
            self.finish_peer(index, ending.said_of(peer).concerning(peer.id()));
        }
    }

    pub(super) fn finish_peer(&mut self, index: u32, ending: Error) {
        let peer = self.proto.peer(index).clone();
        self.note_last_transfers(index);
        if let Some(socket) = self.links.detach(index) {
            // The background thread may hold the socket a little longer, and the peer should not have to wait.
            let _ = socket.shutdown(Shutdown::Both);
            if !self.closed {
                self.common.commands.post(Command::Release(peer.0.identity));
            }
        }
        self.directory.addresses.remove(&index);
        self.directory.ended.push_back(index);
        self.proto.end_peer(index, ending.clone());
        self.part_from_regions(index);
        match ending.kind() {
            ErrorKind::Closed => log!(DEBUG, "{ending}"),
            _ => {
                log!(WARN, "{ending}");
                self.common.stats.peer_failed(&ending);
            }
        }
        self.events.push(Event::Ended(peer));
    }
}
