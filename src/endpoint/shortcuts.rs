//! A short message to or from a busy local peer, with no operation made. Whatever is not that simple takes the full path.

use super::Endpoint;
use crate::{Filter, PeerId, Source, Status, Tag, buffer::Span, transport::AnyLink};

/// About a microsecond, as a spin takes a cycle or two. After that the wait is long enough for its set-up not to matter.
const DIRECT_SPINS: usize = 2048;

impl Endpoint {
    /// True if the message is in its peer's ring.
    #[inline(always)]
    pub(super) fn send_directly(&mut self, peer: PeerId, tag: Tag, payload: Span<'_>) -> bool {
        if self.birth.is_inherited() || self.common.reports.has_mail() {
            return false;
        }
        let Some(slot) = self.links.get_mut(peer.index).filter(|slot| slot.hot) else { return false };
        let AnyLink::Shm(link) = &mut slot.link else { return false };
        let is_sent = self.proto.send_directly(
            peer,
            tag,
            payload.len(),
            #[inline(always)]
            |header| link.write_if_room(header, payload),
        );
        if is_sent {
            slot.active = true;
            link.announce_records();
        }
        is_sent
    }

    /// While the endpoint has nothing else to do, watches its busy rings for a moment, and takes the next message
    /// if it is the one that is wanted. `must_stop` cuts the moment short.
    #[inline(always)]
    pub(super) fn receive_directly(
        &mut self,
        source: Source,
        filter: Filter,
        buffer: &mut [u8],
        must_stop: impl Fn() -> bool,
    ) -> Option<Status> {
        let is_calm = !self.birth.is_inherited() && !self.links.armed && !self.common.reports.has_mail();
        if !(is_calm && self.proto.is_at_rest() && self.links.count_shortcut()) {
            return None;
        }
        let index = self.links.await_ring(if self.pacer.is_crowded() { 1 } else { DIRECT_SPINS }, must_stop)?;
        let slot = self.links.get_mut(index)?;
        let AnyLink::Shm(link) = &mut slot.link else { return None };
        let status = self.proto.receive_directly(index, link.whole_frames()?, source, filter, buffer.into())?;
        slot.active = true;
        link.publish_if_due();
        if self.proto.has_pending() {
            self.pump(index);
        }
        Some(status)
    }
}
