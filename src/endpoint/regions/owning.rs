//! The life of this endpoint's own regions: shared, opened by peers, revoked, released.

use std::{
    os::{fd::AsFd, unix::fs::MetadataExt},
    sync::{Arc, Weak},
};

use foldhash::HashMap;

use super::{
    Region,
    handles::DropNotice,
    request::{Description, Reach, RegionRequest, Verb},
};
use crate::{
    Access, Endpoint, Error, ErrorKind, RegionMemory, Result, Timed, View,
    buffer::Buffer,
    memory::{Denial, Need, Shared},
    proto::Owner,
    sys::host,
    transport::{AnyLink, verbs::Exposure},
};

pub(super) struct Exposed {
    serial: u64,
    access: Access,
    /// Before `shared`, so that no card knows the memory when that goes.
    exposure: Exposure,
    shared: Shared,
    handle: Weak<DropNotice>,
    /// By peer index.
    holders: HashMap<u32, Holder>,
}

#[derive(Default)]
struct Holder {
    /// Each open is matched by one release.
    opens: usize,
    has_card_key: bool,
}

impl Exposed {
    fn card_holders(&self) -> impl Iterator<Item = u32> {
        self.holders.iter().filter(|(_, holder)| holder.has_card_key).map(|(&index, _)| index)
    }
}

impl Endpoint {
    /// Makes a region of `len` zero bytes, which peers may read and write.
    ///
    /// ```
    /// # use nearwire::{AtomicOp, Config, Endpoint};
    /// # let mut endpoint = Endpoint::with_config(Config::new().interfaces(["lo"]))?;
    /// # let owner = endpoint.connect(&endpoint.address().clone())?;
    /// let region = endpoint.create_region(4096)?;
    /// // Usually another process does this, with a key that came in a message.
    /// let remote = endpoint.open_region(&owner, region.key())?;
    /// endpoint.put(remote.at(8), b"hello")?;
    /// assert_eq!(endpoint.fetch_atomic(remote.at(0), AtomicOp::Add, 5_u64)?, 0);
    /// assert_eq!(region.view().load::<u64>(0)?, 5);
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn create_region(&mut self, len: usize) -> Result<Region> {
        self.share_region(RegionMemory::new(len)?, Access::ReadWrite)
    }

    /// Makes a region of this memory, with a random key.
    pub fn share_region(&mut self, memory: RegionMemory, access: Access) -> Result<Region> {
        let key =
            host::random().map_err(|error| Error::new(ErrorKind::System, format!("cannot share a region: {error}")))?;
        self.add_region(u64::from_le_bytes(key), memory.share(access)?, access)
    }

    /// Closes a region. Peers' later accesses are [denied](ErrorKind::Denied), and views that they hold stay usable.
    ///
    /// This waits only for [exposed](crate::raw::Raw::expose) memory, until no peer can touch it any more. That needs
    /// a call from each peer that has opened it over RDMA, or has a long access under way.
    pub fn close_region(&mut self, region: Region) -> Result<()> {
        self.forever().close_region(region)
    }

    pub(super) fn add_region(&mut self, key: u64, shared: Shared, access: Access) -> Result<Region> {
        self.check_not_inherited()?;
        self.close_if_dropped(key);
        if self.regions.exposed.contains_key(&key) {
            return Err(Error::invalid(format!("a region with the key {key:#x} is open already")));
        }
        self.regions.last_serial += 1;
        let (serial, view) = (self.regions.last_serial, shared.view.clone());
        let drop_notice = Arc::new(DropNotice::new(&self.common, None, key));
        let (handle, (exposure, holders)) = (Arc::downgrade(&drop_notice), Default::default());
        self.regions.exposed.insert(key, Exposed { serial, access, exposure, shared, handle, holders });
        Ok(Region { key, serial, view, drop_notice })
    }

    pub(super) fn close_if_dropped(&mut self, key: u64) {
        if self.regions.exposed.get(&key).is_some_and(|region| region.handle.strong_count() == 0) {
            self.revoke(key);
        }
    }

    fn revoke(&mut self, key: u64) {
        let Some(region) = self.regions.exposed.remove(&key) else { return };
        let notice = RegionRequest { verb: Verb::Revoke, key, offset: region.serial }.to_tag();
        for &index in region.holders.keys() {
            self.send_for_regions(index, notice, Buffer::default(), Owner::NOBODY);
        }
        // A card that refused an access would break its link, so the memory stays registered until it is released.
        if region.card_holders().next().is_some() {
            self.regions.closing.push(region);
        }
    }

    /// Closes a region without waiting. Until [`region_users`](Self::region_users) is empty, its memory is in use.
    pub(crate) fn begin_close_region(&mut self, region: Region) -> Result<ClosingRegion> {
        self.check_not_inherited()?;
        if !region.drop_notice.is_for(&self.common) {
            return Err(Error::invalid("the region is another endpoint's"));
        }
        self.revoke(region.key);
        Arc::into_inner(region.drop_notice).into_iter().for_each(DropNotice::cancel);
        Ok(ClosingRegion { serial: region.serial, view: region.view })
    }

    /// The indices of the peers that can still touch a closed region's memory, if that is the program's.
    pub(crate) fn region_users(&self, region: &ClosingRegion) -> Vec<u32> {
        let closing = self.regions.closing.iter().filter(|closing| closing.serial == region.serial);
        let served = self.regions.desks.iter().filter(|(_, desk)| desk.is_using(&region.view)).map(|(&index, _)| index);
        closing.flat_map(Exposed::card_holders).chain(served).filter(|_| region.view.is_exposed()).collect()
    }

    /// Gives up the links of a closed region's users, so that its memory is the program's again.
    pub(crate) fn evict_region_users(&mut self, region: &ClosingRegion) -> Result<()> {
        let users = self.region_users(region);
        let message = "was given up: it could still reach a closed region at the deadline. Give a longer deadline";
        users.iter().for_each(|&index| self.end(index, Error::new(ErrorKind::Abandoned, message)));
        users.first().and_then(|&index| self.proto.peer(index).ending().cloned()).map_or(Ok(()), Err)
    }

    /// The region's bytes, if a peer may use them so.
    pub(super) fn admit(&self, key: u64, need: Need) -> Result<Arc<View>, Denial> {
        let region = self.regions.exposed.get(&key).ok_or(Denial::NoSuchKey)?;
        region.shared.view.check(Need { writes: false, ..need })?;
        if need.writes && region.access != Access::ReadWrite {
            return Err(Denial::ReadOnly);
        }
        Ok(region.shared.view.clone())
    }

    /// Lets a peer open a region. `None`, with nothing changed, if its descriptor cannot go yet and the caller `may_retry`.
    pub(super) fn describe_region(
        &mut self,
        index: u32,
        key: u64,
        may_retry: bool,
    ) -> Result<Option<Description>, Denial> {
        let is_linked = self.links.is_linked(index);
        let region = self.regions.exposed.get_mut(&key).filter(|_| is_linked).ok_or(Denial::NoSuchKey)?;
        let (view, access) = (&region.shared.view, region.access);
        let reach = match (&self.links[index].link, &region.shared.file) {
            (AnyLink::Shm(link), Ok(file)) => match link.pass_descriptor(file.file().as_fd(), may_retry) {
                Ok(true) => Ok(Reach::File(file.file().metadata().map_or(0, |found| found.ino()))),
                Ok(false) => return Ok(None),
                Err(why) => Err(why),
            },
            (AnyLink::Shm(_) | AnyLink::Loopback(_), Err(why)) => Err(why.clone()),
            (AnyLink::Loopback(_), Ok(_)) => Ok(Reach::File(0)),
            (AnyLink::Rdma(_), _) if self.proto.has_checksums(index) => {
                Err("has a link with NEARWIRE_CHECKSUM, which a card's own accesses would bypass".into())
            }
            (AnyLink::Rdma(link), _) => {
                // SAFETY: the region keeps the view for as long as the exposure, which is writable only if the view is.
                unsafe { link.expose(&mut region.exposure, view.span(0, view.len())?, access == Access::ReadWrite) }
                    .map(|key| Reach::Card { address: view.as_ptr() as u64, key })
            }
            (AnyLink::Tcp(_) | AnyLink::Absent, _) => Err("is reached over TCP".into()),
        };
        let holder = region.holders.entry(index).or_default();
        holder.opens += 1;
        holder.has_card_key |= matches!(reach, Ok(Reach::Card { .. }));
        Ok(Some(Description {
            serial: region.serial,
            len: view.len() as u64,
            access,
            reach: reach.unwrap_or_else(Reach::Messages),
        }))
    }

    /// For an endpoint that has opened its own region.
    pub(super) fn own_view(&self, key: u64, serial: u64) -> Option<Arc<View>> {
        self.regions.exposed.get(&key).filter(|region| region.serial == serial).map(|region| region.shared.view.clone())
    }

    pub(super) fn release_arrived(&mut self, index: u32, key: u64, serial: u64) {
        let mut regions = self.regions.exposed.get_mut(&key).into_iter().chain(&mut self.regions.closing);
        if let Some(region) = regions.find(|region| region.serial == serial) {
            region.holders.entry(index).and_modify(|holder| holder.opens -= 1);
            region.holders.retain(|_, holder| holder.opens > 0);
        }
        self.regions.closing.retain(|region| region.card_holders().next().is_some());
    }

    pub(super) fn forget_holder(&mut self, index: u32) {
        for region in self.regions.exposed.values_mut().chain(&mut self.regions.closing) {
            region.holders.remove(&index);
        }
        self.regions.closing.retain(|region| region.card_holders().next().is_some());
    }
}

pub(crate) struct ClosingRegion {
    serial: u64,
    view: Arc<View>,
}

impl Timed<'_> {
    /// See [`Endpoint::close_region`]. At the deadline, the link of each peer that could still touch the memory is
    /// given up. So the memory is the program's again even if this fails with [`Abandoned`](ErrorKind::Abandoned).
    pub fn close_region(self, region: Region) -> Result<()> {
        let closing = self.endpoint.begin_close_region(region)?;
        self.endpoint.wait_until(self.deadline, |endpoint| endpoint.region_users(&closing).is_empty());
        self.endpoint.evict_region_users(&closing)
    }
}
