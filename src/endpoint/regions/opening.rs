//! Opening peers' regions, and letting go of them.

use std::sync::{Arc, OnceLock, Weak};

use super::{
    RemoteRegion, Target,
    access::Work,
    handles::{DropNotice, Found, Opening, Way},
    request::{Description, Reach},
};
use crate::{
    Endpoint, PeerId, Result, View,
    buffer::Buffer,
    log::log,
    memory::Denial,
    proto::{OpId, Owner},
    transport::AnyLink,
};

pub(super) struct Opened {
    pub found: Found,
    /// The owner expects one release for each.
    handles: Vec<Weak<Opening>>,
}

impl Endpoint {
    pub(crate) fn begin_open_region(&mut self, peer: PeerId, key: u64, owner: Owner) -> Result<(RemoteRegion, OpId)> {
        let start = Target::new(peer, key, 0);
        let drop_notice = DropNotice::new(&self.common, Some(peer), key);
        let opening = Arc::new(Opening { start, found: OnceLock::new(), _drop_notice: drop_notice });
        let begun = self.begin_access(start, Work::Open(opening.clone()), Buffer::default(), owner);
        begun.map(|id| (RemoteRegion(opening), id)).map_err(|(error, _)| error)
    }

    pub(super) fn description_arrived(
        &mut self,
        opening: &Arc<Opening>,
        description: Description,
    ) -> Result<(), Denial> {
        let Target { peer, key, .. } = opening.start;
        let way = self.way_to(opening.start, &description).unwrap_or_else(Way::Messages);
        let Description { serial, len, access, .. } = description;
        if self.regions.lines.get(&peer.index).is_some_and(|line| line.revoked.contains(&serial)) {
            self.release(peer, key, serial, 1);
            return Err(Denial::NoSuchKey);
        }
        if let Way::Messages(why) = &way {
            log!(INFO, "messages serve a region, as {why}");
        }
        let found = Found { serial, len, access, way };
        let _ = opening.found.set(found.clone());
        self.forget_opened(peer, key, |opened| opened.found.serial != serial);
        if self.links.is_linked(peer.index) {
            let opened = self.regions.opened.entry((peer.index, key));
            opened.or_insert(Opened { found, handles: Vec::new() }).handles.push(Arc::downgrade(opening));
        }
        Ok(())
    }

    /// An error says why messages must serve.
    fn way_to(&mut self, start: Target, description: &Description) -> Result<Way, String> {
        let owner = self.proto.peer(start.peer.index);
        match (&description.reach, &mut self.links[start.peer.index].link) {
            (Reach::Messages(why), _) => Err(format!("{owner} {why}")),
            (&Reach::Card { address, key }, AnyLink::Rdma(_)) => Ok(Way::Card { address, key }),
            (&Reach::File(inode), AnyLink::Shm(link)) => link
                .take_descriptor(inode)
                .and_then(|file| View::of_peers_file(file, description.len, description.access))
                .map(|view| Way::Mapped(Arc::new(view)))
                .map_err(|why| format!("this process {why}")),
            (Reach::File(_), AnyLink::Loopback(_)) => {
                self.own_view(start.key, description.serial).map(Way::Mapped).ok_or_else(|| "it has been closed".into())
            }
            _ => Err(format!("{owner} offered a way that its link does not have")),
        }
    }

    pub(super) fn revocation_arrived(&mut self, index: u32, key: u64, serial: u64) {
        // A description that waited for credit may come after this.
        if let Some(line) = self.regions.lines.get_mut(&index).filter(|line| line.is_opening(key)) {
            line.revoked.push(serial);
        }
        self.forget_opened(self.proto.peer(index).id(), key, |opened| opened.found.serial == serial);
        self.advance_line(index);
    }

    pub(super) fn release_dropped(&mut self, peer: PeerId, key: u64) {
        let Some(opened) = self.regions.opened.get_mut(&(peer.index, key)).filter(|_| self.proto.knows(peer)) else {
            return;
        };
        let dropped = opened.handles.extract_if(.., |handle| handle.strong_count() == 0).count();
        let serial = opened.found.serial;
        self.release(peer, key, serial, dropped);
        self.forget_opened(peer, key, |opened| opened.handles.is_empty());
        self.advance_line(peer.index);
    }

    /// From now on messages serve the key, and so its owner judges each access.
    fn forget_opened(&mut self, peer: PeerId, key: u64, is_over: impl FnOnce(&Opened) -> bool) {
        if self.regions.opened.get(&(peer.index, key)).is_some_and(is_over)
            && let Some(opened) = self.regions.opened.remove(&(peer.index, key))
        {
            self.release(peer, key, opened.found.serial, opened.handles.len());
        }
    }

    /// Releases wait in line, and so leave only after the card has finished with the region.
    fn release(&mut self, peer: PeerId, key: u64, serial: u64, count: usize) {
        let line = self.regions.lines.entry(peer.index).or_default();
        (0..count).for_each(|_| line.add(Target::new(peer, key, serial), Work::Release, None));
    }
}
