//! Empty messages of nearwire's own, which no batch of a user's requests or completions shows.

use super::Endpoint;
use crate::{
    Error, PeerId, Result, Status, Tag,
    buffer::Buffer,
    proto::{Destination, OpId, Owner, SendMode},
};

impl Endpoint {
    /// Whether the peer can be used on this endpoint, in this process. It does not start connecting.
    pub(crate) fn check_peer(&self, peer: PeerId) -> Result<()> {
        self.check_not_inherited()?;
        if self.proto.knows(peer) { Ok(()) } else { Err(Error::invalid("this is not the job's endpoint")) }
    }

    pub(crate) fn start_signal(&mut self, peer: PeerId, tag: Tag) -> Result<OpId> {
        self.begin_send(peer, tag, Vec::new().into(), SendMode::Standard, Owner::KEEP).map_err(|(error, _)| error)
    }

    pub(crate) fn expect_signal(&mut self, peer: PeerId, tag: Tag) -> Result<OpId> {
        let source = self.use_source(peer.into())?;
        Ok(self.begin_receive(source, tag.into(), Destination::Buffer(Buffer::default()), Owner::KEEP))
    }

    /// `None` while it is pending. It makes no progress.
    pub(crate) fn collect_signal(&mut self, id: OpId) -> Option<Result<Status>> {
        if self.proto.ops.is_pending(id) { None } else { self.proto.ops.collect_result(id) }
    }
}
