//! The life of this endpoint's own regions: shared, opened by peers, closed, released.

use std::sync::Arc;

use foldhash::HashMap;

use super::Host;
use crate::{
    Access, Error, Result, View,
    memory::{Denial, Need},
    wire::rma::{Description, Method},
};

#[derive(Default)]
pub(super) struct Regions {
    /// By key.
    open: HashMap<u64, Region>,
    /// By serial number, those that are closed and that a peer's NIC may still reach.
    closed: HashMap<u64, Region>,
    last_serial: u64,
}

struct Region {
    serial: u64,
    access: Access,
    view: Arc<View>,
    /// By peer index.
    holders: HashMap<u32, Holder>,
}

#[derive(Default)]
struct Holder {
    /// Each open is matched by one release.
    opens: usize,
    has_nic_key: bool,
}

impl Region {
    fn nic_holders(&self) -> impl Iterator<Item = u32> {
        self.holders.iter().filter(|(_, holder)| holder.has_nic_key).map(|(&index, _)| index)
    }
}

impl Regions {
    pub fn add(&mut self, key: u64, view: Arc<View>, access: Access) -> Result<u64> {
        if self.open.contains_key(&key) {
            return Err(Error::invalid(format!("a region with the key {key:#x} is open already")));
        }
        self.last_serial += 1;
        self.open.insert(key, Region { serial: self.last_serial, access, view, holders: HashMap::default() });
        Ok(self.last_serial)
    }

    /// The region's serial number and bytes, if a peer may use them so.
    pub fn admit(&self, key: u64, need: Need) -> Result<(u64, Arc<View>), Denial> {
        let region = self.open.get(&key).ok_or(Denial::NoSuchKey)?;
        region.view.check(Need { writes: false, ..need })?;
        if need.writes && region.access != Access::ReadWrite {
            return Err(Denial::ReadOnly);
        }
        Ok((region.serial, region.view.clone()))
    }

    /// Lets a peer open a region. `None`, with nothing changed, if the host cannot export it yet.
    pub fn describe(
        &mut self,
        host: &mut impl Host,
        index: u32,
        key: u64,
        has_checksums: bool,
        is_retry: bool,
    ) -> Result<Option<Description>, Denial> {
        let Region { serial, access, view, holders } = self.open.get_mut(&key).ok_or(Denial::NoSuchKey)?;
        Ok(host.export(index, *serial, has_checksums, is_retry).map(|method| {
            let holder = holders.entry(index).or_default();
            holder.opens += 1;
            holder.has_nic_key |= matches!(method, Method::Nic { .. });
            Description { serial: *serial, len: view.len() as u64, access: *access, method }
        }))
    }

    /// Gives the region's serial number, and the peers that hold it open.
    pub fn close(&mut self, host: &mut impl Host, key: u64) -> Option<(u64, Vec<u32>)> {
        let region = self.open.remove(&key)?;
        let (serial, mut holders) = (region.serial, Vec::from_iter(region.holders.keys().copied()));
        // In a fixed order, so that a simulation can be replayed.
        holders.sort_unstable();
        self.closed.insert(serial, region);
        self.unexport_if_released(host, serial);
        Some((serial, holders))
    }

    pub fn release(&mut self, host: &mut impl Host, index: u32, key: u64, serial: u64) {
        let open = self.open.get_mut(&key).filter(|region| region.serial == serial);
        let Some(Region { holders, .. }) = open.or(self.closed.get_mut(&serial)) else { return };
        if holders.get_mut(&index).is_some_and(|holder| {
            holder.opens -= 1;
            holder.opens == 0
        }) {
            holders.remove(&index);
            self.unexport_if_released(host, serial);
        }
    }

    pub fn forget_holder(&mut self, host: &mut impl Host, index: u32) {
        for region in self.open.values_mut().chain(self.closed.values_mut()) {
            region.holders.remove(&index);
        }
        for serial in Vec::from_iter(self.closed.keys().copied()) {
            self.unexport_if_released(host, serial);
        }
    }

    /// A NIC that refused an access would break its link, so a closed region stays registered until it is released.
    fn unexport_if_released(&mut self, host: &mut impl Host, serial: u64) {
        if self.closed.get(&serial).is_some_and(|region| region.nic_holders().next().is_none()) {
            self.closed.remove(&serial);
            host.unexport(serial);
        }
    }

    pub fn nic_holders_of_closed(&self, serial: u64) -> impl Iterator<Item = u32> {
        self.closed.get(&serial).into_iter().flat_map(Region::nic_holders)
    }
}
