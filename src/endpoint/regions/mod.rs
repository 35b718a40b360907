//! Regions and one-sided operations. `docs/regions.md` describes them.

mod access;
mod calls;
mod handles;
mod opening;
mod owning;
mod raw;
mod request;
mod serving;
mod waiting;

pub(super) use access::Work;
use foldhash::HashMap;
pub use handles::{Region, RegionRoute, RemoteRegion, Target};
pub use raw::Until;

use self::{access::Line, opening::Opened, owning::Exposed, serving::Desk};
use super::Endpoint;
use crate::{
    PeerId, Status, Tag,
    buffer::Buffer,
    proto::{Attempt, Notify, OpId, Owner, SendMode},
    transport::AnyLink,
};

#[derive(Default)]
pub(super) struct Regions {
    /// This endpoint's own, by key.
    exposed: HashMap<u64, Exposed>,
    /// Those that are closed, and that a peer's card may still reach.
    closing: Vec<Exposed>,
    last_serial: u64,
    /// Peers' requests, by peer index.
    desks: HashMap<u32, Desk>,
    /// Peers' regions, by peer index and key.
    opened: HashMap<(u32, u64), Opened>,
    /// This endpoint's accesses, by peer index.
    lines: HashMap<u32, Line>,
    /// The peers whose lines wait for a card.
    on_cards: Vec<u32>,
}

/// What one of the library's own sends or receives is for.
#[derive(Clone, Copy)]
enum Errand {
    Serving { peer: u32 },
    Accessing { peer: u32, flight: u32 },
}

impl Errand {
    const SERVING: u64 = 1 << 63;

    fn owner(self) -> Owner {
        let context = match self {
            Self::Serving { peer } => Self::SERVING | u64::from(peer) << 32,
            Self::Accessing { peer, flight } => u64::from(peer) << 32 | u64::from(flight),
        };
        Owner { notify: Notify::Library, context }
    }

    fn from_context(context: u64) -> Self {
        let peer = ((context & !Self::SERVING) >> 32) as u32;
        if context & Self::SERVING == 0 {
            Self::Accessing { peer, flight: context as u32 }
        } else {
            Self::Serving { peer }
        }
    }
}

impl Endpoint {
    #[inline]
    pub(super) fn regions_need_service(&self) -> bool {
        self.proto.has_work_for_regions() || !self.regions.on_cards.is_empty()
    }

    /// Serves peers' requests, and moves this endpoint's accesses on. True if anything moved. It ends no link.
    #[inline(never)]
    pub(super) fn serve_regions(&mut self) -> bool {
        let mut moved = false;
        for index in std::mem::take(&mut self.regions.on_cards) {
            moved |= self.advance_line(index);
        }
        loop {
            if let Some((id, context, outcome)) = self.proto.ops.next_of_library() {
                match Errand::from_context(context) {
                    Errand::Serving { peer } => self.resume_serving(peer, outcome),
                    Errand::Accessing { peer, flight } => self.resume_access(peer, flight, id, outcome),
                }
            } else if let Some(request) = self.proto.next_request() {
                self.take_request(request);
            } else {
                return moved;
            }
            moved = true;
        }
    }

    /// Called while the link that is about to end can still say what its card has done.
    pub(super) fn note_last_transfers(&mut self, index: u32) {
        if let (AnyLink::Rdma(link), Some(line)) = (&self.links[index].link, self.regions.lines.get_mut(&index)) {
            line.transferred = link.transferred();
        }
    }

    /// Called once the peer's link and its operations have ended.
    pub(super) fn part_from_regions(&mut self, index: u32) {
        self.regions.opened.retain(|&(peer, _), _| peer != index);
        self.retry_open(index);
        self.serve_regions();
        self.advance_line(index);
        self.forget_holder(index);
    }

    pub(super) fn region_handle_dropped(&mut self, owner: Option<PeerId>, key: u64) {
        match owner {
            Some(owner) => self.release_dropped(owner, key),
            None => self.close_if_dropped(key),
        }
    }

    /// Sends a request or an answer. `None` if the link has taken all of it, and so the buffer is free.
    fn send_for_regions(&mut self, index: u32, tag: Tag, buffer: Buffer, owner: Owner) -> Option<OpId> {
        self.links.heat(index);
        match self.proto.try_send(&mut self.links[index].link, index, tag, buffer.span_at(0, usize::MAX)) {
            Attempt::Delivered => None,
            Attempt::Buffered(_) => {
                self.proto.mark_pending(index);
                None
            }
            attempt => {
                let status = Status { peer: self.proto.peer(index).id(), tag, len: buffer.len() };
                Some(self.continue_send(status, buffer, SendMode::Standard, owner, attempt))
            }
        }
    }
}
